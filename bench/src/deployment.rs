//! A contender that is running.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use stack::{Process, free_port};
use url::Url;

use crate::{
    contender::{Contender, Program},
    http::{Endpoint, Request},
    ledger::{Ledger, Shop},
    proc,
    programs::{self, SERVICES},
    servers::Servers,
    workload::Catalogue,
};

const START: Duration = Duration::from_secs(180);
const STOP: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
/// The role of a process or database that holds all three services.
const WHOLE: &str = "shop";

pub struct Deployment {
    pub name: String,
    /// `None` for one that was already running.
    pub program: Option<Program>,
    pub shop: Shop,
    /// Each with its role: a service's name, or `shop`.
    pub pids: Vec<(&'static str, u32)>,
    pub databases: Vec<(&'static str, String)>,
    /// A ledger lasts from run to run, as opening one takes a while.
    pub ledgers: HashMap<Catalogue, Ledger>,
    /// Starts the names of its topics.
    pub topic_prefix: String,
    children: Vec<Child>,
    /// Every instance of every service.
    endpoints: Vec<Endpoint>,
    /// Sessions that each keep a transaction open.
    snapshots: Vec<sqlx::PgConnection>,
}

struct Child {
    process: Process,
    command: Command,
    log: PathBuf,
}

impl Deployment {
    /// An implementation that answers at one URL, or at three.
    pub async fn attach(urls: &[Url], token: Option<&str>) -> Result<Self> {
        let endpoints = urls
            .iter()
            .map(|url| Endpoint::new(url, token))
            .collect::<Result<Vec<_>>>()?;
        for endpoint in &endpoints {
            endpoint.connection().open().await?;
        }
        let found = endpoints
            .iter()
            .zip(SERVICES)
            .filter_map(|(endpoint, role)| Some((role, proc::listener(&endpoint.addresses)?)));
        let mut pids: Vec<_> = found.collect();
        pids.dedup_by_key(|(_, pid)| *pid);
        if let [(role, _)] = &mut pids[..] {
            *role = WHOLE;
        }
        let nth = |n: usize| endpoints[n % endpoints.len()].clone();
        Ok(Self {
            name: "url".into(),
            program: None,
            shop: Shop {
                orders: vec![nth(0)],
                inventory: nth(1),
                payment: nth(2),
            },
            pids,
            databases: Vec::new(),
            ledgers: HashMap::new(),
            topic_prefix: String::new(),
            children: Vec::new(),
            snapshots: Vec::new(),
            endpoints,
        })
    }

    /// Starts the `number`th contender on new databases and topics, and waits until it is ready.
    pub async fn start(
        contender: &Contender,
        number: usize,
        servers: &mut Servers,
        logs: &Path,
    ) -> Result<Self> {
        let prefix = format!("{}_{number}", servers.prefix);
        let roles: &[&str] = if contender.program.is_one_service() {
            &[WHOLE]
        } else {
            &SERVICES
        };
        let databases: Vec<_> = roles
            .iter()
            .map(|&role| (role, format!("{prefix}_{role}")))
            .collect();
        let mut urls = Vec::new();
        for (_, database) in &databases {
            urls.push(servers.create_database(database).await?);
        }

        let topic_prefix = format!("{prefix}-");
        let Plan { commands, ports } =
            plan(contender, &urls, servers.brokers.as_deref(), &topic_prefix)?;
        let (mut pids, mut children) = (Vec::new(), Vec::new());
        for (n, (role, mut command)) in commands.into_iter().enumerate() {
            let base = contender.name.split('+').next().unwrap_or_default();
            let log = logs.join(format!(
                "{number}-{base}-{role}-{}.log",
                n % contender.instances + 1
            ));
            fs::write(&log, "")?;
            let process = Process::spawn(&mut command, &log)?;
            pids.push((role, process.pid()));
            children.push(Child {
                process,
                command,
                log,
            });
        }

        let token = contender
            .env
            .iter()
            .rfind(|(name, _)| name == "API_TOKEN")
            .map(|(_, token)| token.as_str());
        let endpoint =
            |port: &u16| Endpoint::new(&format!("http://127.0.0.1:{port}").parse()?, token);
        let shop = Shop {
            orders: ports[0].iter().map(endpoint).collect::<Result<_>>()?,
            inventory: endpoint(&ports[1][0])?,
            payment: endpoint(&ports[2][0])?,
        };
        let (name, program) = (contender.name.clone(), Some(contender.program));
        let mut deployment = Self {
            name,
            program,
            shop,
            pids,
            databases,
            ledgers: HashMap::new(),
            topic_prefix,
            children,
            snapshots: Vec::new(),
            endpoints: ports
                .iter()
                .flatten()
                .map(endpoint)
                .collect::<Result<_>>()?,
        };
        deployment.wait_until_ready().await?;
        if contender.history {
            deployment.store_history(servers).await?;
        }
        for (_, database) in deployment.databases.iter().filter(|_| contender.snapshot) {
            let mut session = servers.connect(Some(database)).await?;
            let hold =
                sqlx::raw_sql("begin isolation level repeatable read; select from saga.service");
            hold.execute(&mut session).await?;
            deployment.snapshots.push(session);
        }
        Ok(deployment)
    }

    /// Sends a signal to every process, and waits until all have ended.
    pub async fn stop(&mut self, signal: Signal) -> Result<()> {
        self.ensure_alive()?;
        for child in &self.children {
            child.process.signal(signal)?;
        }
        let start = Instant::now();
        for child in &mut self.children {
            while child.process.exit_status()?.is_none() {
                ensure!(
                    start.elapsed() < STOP,
                    "a process still runs {STOP:?} after {signal}"
                );
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }

    /// Sets an environment variable for the next start, or takes it away.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        for child in &mut self.children {
            match value {
                Some(value) => child.command.env(name, value),
                None => child.command.env_remove(name),
            };
        }
    }

    /// Starts the stopped processes on the same ports, and waits until they are ready.
    pub async fn start_again(&mut self) -> Result<()> {
        for (child, (_, pid)) in self.children.iter_mut().zip(&mut self.pids) {
            child.process = Process::spawn(&mut child.command, &child.log)?;
            *pid = child.process.pid();
        }
        self.wait_until_ready().await
    }

    /// The name of a service's database, or of the only one.
    pub fn database(&self, service: &str) -> Result<&str> {
        let found = (self.databases.iter()).find(|(role, _)| [service, WHOLE].contains(role));
        Ok(&found
            .with_context(|| format!("{service} has no database"))?
            .1)
    }

    async fn wait_until_ready(&mut self) -> Result<()> {
        for endpoint in self.endpoints.clone() {
            self.wait_for(&endpoint).await?;
        }
        Ok(())
    }

    async fn wait_for(&mut self, endpoint: &Endpoint) -> Result<()> {
        let (probe, mut connection, start) = (
            Request::get("/readyz".into()),
            endpoint.connection(),
            Instant::now(),
        );
        while !matches!(
            tokio::time::timeout(Duration::from_secs(10), connection.send(&probe)).await,
            Ok(Ok(_))
        ) {
            self.ensure_alive()?;
            ensure!(
                start.elapsed() < START,
                "not ready after {START:?}: see {} and the logs beside it",
                self.children[0].log.display()
            );
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        for Child { process, log, .. } in &mut self.children {
            if let Some(status) = process.exit_status()? {
                let text = process.log();
                bail!(
                    "a process ended ({status}): {:?} is the last line of {}",
                    text.lines().last().unwrap_or_default(),
                    log.display()
                );
            }
        }
        Ok(())
    }

    async fn store_history(&self, servers: &Servers) -> Result<()> {
        let script = programs::history()?;
        for (role, database) in &self.databases {
            eprintln!("Storing the history of {role} ...");
            // A database with such a past was vacuumed and written out long ago.
            for sql in [&script, "vacuum analyze", "checkpoint"] {
                servers
                    .execute(Some(database), sql)
                    .await
                    .with_context(|| format!("cannot store the history of {role}"))?;
            }
        }
        Ok(())
    }
}

struct Plan {
    commands: Vec<(&'static str, Command)>,
    /// Of every instance of order, inventory and payment.
    ports: [Vec<u16>; 3],
}

fn plan(
    contender: &Contender,
    databases: &[String],
    brokers: Option<&str>,
    topic_prefix: &str,
) -> Result<Plan> {
    let program = contender.program;
    let command = |argument: &str, settings: &[(&str, &str)]| {
        let mut command = programs::command(program, argument)?;
        if let Some(brokers) = brokers.filter(|_| program.uses_kafka()) {
            command
                .env("KAFKA_BROKERS", brokers)
                .env("TOPIC_PREFIX", topic_prefix);
        }
        command
            .envs(settings.iter().copied())
            .envs(contender.env.iter().cloned());
        anyhow::Ok(command)
    };
    let instances = || {
        (0..contender.instances)
            .map(|_| free_port())
            .collect::<Result<Vec<_>>>()
    };
    let ports = match instances()? {
        ports if program.is_one_service() => [ports.clone(), ports.clone(), ports],
        ports => [ports, instances()?, instances()?],
    };
    if program == Program::Dbos {
        let list = format!("{},{},{}", ports[0][0], ports[1][0], ports[2][0]);
        let names = ["ORDERS_DB", "INVENTORY_DB", "PAYMENT_DB"].into_iter();
        let settings: Vec<_> = names
            .zip(databases.iter().map(String::as_str))
            .chain([("PORTS", &*list)])
            .collect();
        return Ok(Plan {
            commands: vec![(WHOLE, command(WHOLE, &settings)?)],
            ports,
        });
    }
    if program == Program::Watermill {
        stack::output(&mut command("create-topics", &[])?)?;
    }
    let mut commands = Vec::new();
    for ((service, database), ports) in SERVICES.into_iter().zip(databases).zip(&ports) {
        let role = if program.is_one_service() {
            WHOLE
        } else {
            service
        };
        for port in ports {
            let settings = [
                ("DATABASE_URL", database.as_str()),
                ("HTTP_ADDR", &format!("127.0.0.1:{port}")),
            ];
            commands.push((role, command(role, &settings)?));
        }
    }
    Ok(Plan { commands, ports })
}
