//! One service's database, as its operator sees it.

use anyhow::{Context, Result};
use reqwest::Url;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Connection, FromRow, PgConnection};

use crate::instance::Instance;
use crate::proxy::Proxy;
use crate::wait::{PATIENCE, runtime};

/// A database that a shop has created.
pub struct Database {
    url: Url,
    name: String,
}

impl Database {
    /// Creates an empty database, which the caller must [remove](Self::remove).
    pub fn create(server_url: &str, name: String) -> Result<Self> {
        let mut url = Url::parse(server_url).context("the database URL is not a URL")?;
        url.set_path(&name);
        Session::open(server_url)?.execute(&format!("create database {name}"))?;
        Ok(Self { url, name })
    }

    /// Drops a database, whoever is connected to it.
    pub fn remove(server_url: &str, name: &str) -> Result<()> {
        Session::open(server_url)?.execute(&format!("drop database if exists {name} with (force)"))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// Its server's `host:port`.
    pub fn address(&self) -> String {
        let host = self.url.host_str().unwrap_or("localhost");
        format!("{host}:{}", self.url.port().unwrap_or(5432))
    }

    /// Its URL through a proxy or a pooler on a loopback port, in the clear.
    pub fn url_through(&self, port: u16) -> String {
        let login = &self
            .url
            .authority()
            .rsplit_once('@')
            .map_or("postgres", |(login, _)| login);
        format!(
            "postgres://{login}@127.0.0.1:{port}/{}?sslmode=disable",
            self.name
        )
    }

    /// Puts a proxy between an instance and this database, from its next start.
    pub fn proxy_for(&self, instance: &mut Instance) -> Result<Proxy> {
        let proxy = Proxy::to(self.address())?;
        instance.set("DATABASE_URL", self.url_through(proxy.port().number()));
        Ok(proxy)
    }

    /// Runs statements on a connection of their own.
    pub fn execute(&self, sql: &str) -> Result<()> {
        self.hold(sql).map(drop)
    }

    /// Runs statements, and keeps their connection, and so their locks, until the result is dropped.
    pub fn hold(&self, sql: &str) -> Result<Session> {
        let mut session = Session::open(self.url())?;
        session.execute(sql)?;
        Ok(session)
    }

    /// The rows of a query, as tuples.
    pub fn rows<T>(&self, sql: &str) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let mut session = Session::open(self.url())?;
        let query = sqlx::query_as(AssertSqlSafe(sql));
        run(query.fetch_all(session.connection())).with_context(|| format!("{}: {sql}", self.name))
    }

    /// `select count(*) from {rows}`.
    pub fn count(&self, rows: &str) -> Result<i64> {
        Ok(self.rows::<(i64,)>(&format!("select count(*) from {rows}"))?[0].0)
    }

    /// How many of its connections meet a condition on `pg_stat_activity`.
    pub fn connections(&self, condition: &str) -> Result<i64> {
        self.count(&format!(
            "pg_stat_activity
             where datname = current_database() and pid <> pg_backend_pid() and {condition}"
        ))
    }
}

/// An open connection.
pub struct Session(Option<PgConnection>);

impl Session {
    /// Connects to the database at this URL.
    pub fn open(url: &str) -> Result<Self> {
        let connection = run(PgConnection::connect(url)).context("cannot reach PostgreSQL")?;
        Ok(Self(Some(connection)))
    }

    fn connection(&mut self) -> &mut PgConnection {
        self.0.as_mut().expect("it is open until it is dropped")
    }

    /// Runs statements.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        let statements = sqlx::raw_sql(AssertSqlSafe(sql));
        run(statements.execute(self.connection()))
            .with_context(|| format!("{sql:.2000}"))
            .map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(connection) = self.0.take() {
            // The server may be gone, which is as good.
            let _ = run(connection.close());
        }
    }
}

fn run<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    runtime().block_on(async { Ok(tokio::time::timeout(PATIENCE, work).await??) })
}
