//! The PostgreSQL and Kafka that all contenders share.

use std::{net::ToSocketAddrs, time::Duration};

use anyhow::{Context, Result, anyhow};
use rdkafka::{
    ClientConfig,
    admin::{AdminClient, AdminOptions},
    client::DefaultClientContext,
};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use url::Url;

use crate::{contender::Contender, delay::Proxy, options::Options, proc};

/// Tells the benchmark's own connections from a contender's.
pub const APPLICATION: &str = "saga-bench";
const DELAY: Duration = Duration::from_millis(1);
const KAFKA_TIMEOUT: Duration = Duration::from_secs(15);
const POSTGRES_SETTINGS: [(&str, &str); 3] = [
    ("shared_buffers", "2GB"),
    // Every contender keeps its pools open.
    ("max_connections", "1000"),
    // Otherwise a fast contender starts checkpoints that the next one pays for.
    ("max_wal_size", "8GB"),
];

#[derive(Default)]
pub struct Servers {
    /// Starts the names of this run's databases and topics.
    pub prefix: String,
    postgres: Option<Url>,
    pub brokers: Option<String>,
    pub proxy: Option<Proxy>,
    databases: Vec<String>,
    own_postgres: Option<stack::Postgres>,
    own_kafka: Option<stack::Kafka>,
}

impl Servers {
    /// Starts those that the contenders need and the options do not give.
    pub async fn start(options: &Options, contenders: &[Contender]) -> Result<Self> {
        let mut servers = Self {
            prefix: format!("bench_{}", crate::unique_name()),
            postgres: options.postgres.clone(),
            brokers: options.kafka.clone(),
            ..Self::default()
        };
        if servers.postgres.is_none() && !contenders.is_empty() {
            let builder = POSTGRES_SETTINGS
                .iter()
                .fold(stack::Postgres::builder(), |builder, (name, value)| {
                    builder.setting(name, value)
                });
            let postgres = stack::step("Starting PostgreSQL", || builder.start())?;
            servers.postgres = Some(postgres.url().parse()?);
            servers.own_postgres = Some(postgres);
        }
        if servers.brokers.is_some() {
            servers.topics().context("cannot reach --kafka")?;
        } else if contenders
            .iter()
            .any(|contender| contender.program.uses_kafka())
        {
            let kafka = stack::step("Starting Kafka", || {
                stack::Kafka::builder().full_speed().start()
            })?;
            servers.brokers = Some(kafka.brokers());
            servers.own_kafka = Some(kafka);
        }
        if options.postgres_delay {
            servers.proxy =
                Some(Proxy::start(servers.url()?.socket_addrs(|| Some(5432))?, DELAY).await?);
        }
        Ok(servers)
    }

    fn url(&self) -> Result<Url> {
        self.postgres.clone().context("there is no PostgreSQL")
    }

    /// Known only for a server on this machine whose process this user may inspect.
    pub fn postgres_pid(&self) -> Option<u32> {
        let address = || proc::listener(&self.postgres.as_ref()?.socket_addrs(|| Some(5432)).ok()?);
        self.own_postgres
            .as_ref()
            .map_or_else(address, |own| own.pids().ok()?.first().copied())
    }

    pub fn kafka_pids(&self) -> Vec<u32> {
        let brokers = self.brokers.iter().flat_map(|brokers| brokers.split(','));
        brokers
            .filter_map(|broker| proc::listener(broker.trim().to_socket_addrs().ok()?.as_slice()))
            .collect()
    }

    /// The server's version, and the settings that most change the figures.
    pub async fn describe_postgres(&self) -> Result<Option<String>> {
        if self.postgres.is_none() {
            return Ok(None);
        }
        let query = "select string_agg(name || ' ' || current_setting(name), ', ')
            from unnest(array['server_version', 'fsync', 'synchronous_commit', 'shared_buffers', 'max_wal_size']) name";
        Ok(sqlx::query_scalar(query)
            .fetch_one(&mut self.connect(None).await?)
            .await?)
    }

    pub async fn connect(&self, database: Option<&str>) -> Result<PgConnection> {
        let mut url = self.url()?;
        database
            .into_iter()
            .for_each(|database| url.set_path(database));
        url.query_pairs_mut()
            .append_pair("application_name", APPLICATION);
        PgConnection::connect(url.as_str())
            .await
            .context("cannot connect to PostgreSQL")
    }

    pub async fn execute(&self, database: Option<&str>, sql: &str) -> Result<()> {
        let mut connection = self.connect(database).await?;
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&mut connection)
            .await?;
        Ok(connection.close().await?)
    }

    /// Returns the URL for a contender, which goes through the delay if there is one.
    pub async fn create_database(&mut self, name: &str) -> Result<String> {
        self.databases.push(name.into());
        self.execute(None, &format!("create database {name}"))
            .await
            .context("cannot create a database")?;
        let mut url = self.url()?;
        url.set_path(name);
        if let Some(Proxy { address, .. }) = self.proxy {
            (url.set_ip_host(address.ip())
                .and_then(|()| url.set_port(Some(address.port()))))
            .map_err(|()| anyhow!("--postgres-delay needs a host in --postgres"))?;
        }
        Ok(url.into())
    }

    /// A client, and the topics of this run.
    fn topics(&self) -> Result<(AdminClient<DefaultClientContext>, Vec<String>)> {
        let brokers = self.brokers.as_ref().context("there is no Kafka")?;
        let admin: AdminClient<_> = ClientConfig::new()
            .set("bootstrap.servers", brokers)
            .create()?;
        let metadata = admin.inner().fetch_metadata(None, KAFKA_TIMEOUT)?;
        let names = metadata
            .topics()
            .iter()
            .map(|topic| topic.name().to_owned());
        let topics = names
            .filter(|name| name.starts_with(&self.prefix))
            .collect();
        Ok((admin, topics))
    }

    /// Stops its own servers, and removes this run's databases and topics from the others.
    pub async fn close(self) -> Result<()> {
        if self.own_postgres.is_none() {
            for name in &self.databases {
                self.execute(
                    None,
                    &format!("drop database if exists {name} with (force)"),
                )
                .await?;
            }
        }
        if self.own_kafka.is_none() && self.brokers.is_some() {
            let (admin, topics) = self.topics()?;
            let options = AdminOptions::new().request_timeout(Some(KAFKA_TIMEOUT));
            for topic in &topics {
                for deleted in admin.delete_topics(&[topic], &options).await? {
                    deleted.map_err(|(topic, error)| {
                        anyhow!("cannot delete the topic {topic}: {error}")
                    })?;
                }
            }
        }
        Ok(())
    }
}
