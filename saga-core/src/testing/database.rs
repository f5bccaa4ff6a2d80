//! A database for one service, which lasts as long as its test.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::{Context, Result};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, Decode, FromRow, PgConnection, PgPool, Postgres,
    Type,
    postgres::{PgConnectOptions, PgPoolOptions, PgRow},
};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{Service, manifest::Manifest, store::testing as store};

const URL: &str = "SAGA_TEST_DATABASE_URL";

/// Tests run on every core, and a server takes 100 connections by default.
static SEATS: Semaphore = Semaphore::const_new(20);

/// How many seeds leave their dead rows in a database before it is vacuumed.
const VACUUM_EVERY: u32 = 40;

pub(super) struct Database {
    pub pool: PgPool,
    /// The kit's own connection. It also shows other runs that the database is in use.
    pub db: PgConnection,
    pub manifest: Manifest,
    shape: String,
    uses: u32,
    _created: Created,
}

impl Database {
    pub async fn create(service: &Service) -> Result<Self> {
        let manifest = service.manifest()?;
        let created = Created::new().await?;
        let options = created.server.clone().database(&created.name);
        let options = options.options([("synchronous_commit", "off"), ("jit", "off")]);
        let mut db = options.connect().await?;
        let pool = PgPoolOptions::new()
            .max_connections(8)
            .test_before_acquire(false)
            .connect_with(options)
            .await?;
        let mut service = service.clone();
        if service.migrations.is_none() {
            // The test has yet to create the tables that the start would check.
            service.specs.iter_mut().for_each(|spec| spec.rows.clear());
        }
        service.engine(pool.clone()).await?;
        store::install(&mut db).await?;
        Ok(Self {
            shape: store::shape(&mut db).await?,
            pool,
            db,
            manifest,
            uses: 0,
            _created: created,
        })
    }

    /// Makes it as good as new, unless a test has changed more than its rows.
    pub async fn renew(mut self) -> Result<Option<Self>> {
        if store::shape(&mut self.db).await? != self.shape {
            return Ok(None);
        }
        store::reset(&mut self.db).await?;
        self.uses += 1;
        if self.uses.is_multiple_of(VACUUM_EVERY) {
            store::vacuum(&mut self.db).await?;
        }
        Ok(Some(self))
    }
}

/// Drops the database.
struct Created {
    server: PgConnectOptions,
    name: String,
    _seat: Option<SemaphorePermit<'static>>,
}

impl Created {
    async fn new() -> Result<Self> {
        static SWEPT: AtomicBool = AtomicBool::new(false);
        let server = server(std::env::var(URL).ok())?;
        // Tests that each need several seats could otherwise wait for each other for ever.
        let seat = tokio::time::timeout(Duration::from_secs(10), SEATS.acquire()).await;
        let mut db = (server.connect().await)
            .with_context(|| format!("cannot connect to the PostgreSQL server in {URL}"))?;
        if !SWEPT.swap(true, Ordering::Relaxed) {
            for name in store::leftovers(&mut db).await? {
                store::drop_database(&mut db, &name).await?;
            }
        }
        let name = (store::create_database(&mut db).await)
            .with_context(|| format!("the role in {URL} cannot create a database"))?;
        let created = Self {
            server,
            name,
            _seat: seat.ok().and_then(Result::ok),
        };
        db.close().await?;
        Ok(created)
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        let remove = async {
            let mut db = self.server.connect().await?;
            store::drop_database(&mut db, &self.name).await?;
            db.close().await
        };
        // The test's runtime is about to stop, and cannot be blocked on from inside.
        let on_its_own = || -> Result<()> {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            Ok(runtime.enable_all().build()?.block_on(remove)?)
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(on_its_own).join()) {
            eprintln!(
                "the database {} is left for a later run: {error}",
                self.name
            );
        }
    }
}

fn server(url: Option<String>) -> Result<PgConnectOptions> {
    let url = url.filter(|url| !url.is_empty()).with_context(|| {
        format!(
            "{URL} is not set. Set it to a PostgreSQL server where tests may create databases, \
             such as postgres://postgres@localhost/postgres"
        )
    })?;
    let pool = crate::pool(&url, 1).with_context(|| format!("{URL} is not valid"))?;
    Ok(PgConnectOptions::clone(&pool.connect_options()))
}

/// A service's database, from [`Kit::db`](super::Kit::db). A statement that fails panics.
#[derive(Clone, Debug)]
pub struct Db(pub(super) PgPool);

impl Db {
    /// Runs one or more statements.
    pub async fn run(&self, sql: &str) {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        checked(sql, query.execute(&self.0).await);
    }

    /// The first column of the first row.
    pub async fn value<T>(&self, sql: &str) -> T
    where
        T: for<'r> Decode<'r, Postgres> + Type<Postgres> + Send + Unpin,
    {
        let query = sqlx::query_scalar(AssertSqlSafe(sql));
        checked(sql, query.fetch_one(&self.0).await)
    }

    /// Every row, as a tuple or a type with `FromRow`.
    pub async fn rows<T>(&self, sql: &str) -> Vec<T>
    where
        T: for<'r> FromRow<'r, PgRow> + Send + Unpin,
    {
        let query = sqlx::query_as(AssertSqlSafe(sql));
        checked(sql, query.fetch_all(&self.0).await)
    }

    /// The service's pool, for bound parameters and the application's own queries.
    pub fn pool(&self) -> &PgPool {
        &self.0
    }
}

fn checked<T>(sql: &str, result: sqlx::Result<T>) -> T {
    result.unwrap_or_else(|error| panic!("{error}\n  in: {sql}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_bad_url_is_named() {
        for url in [None, Some(""), Some("localhost:5432")] {
            let error = server(url.map(str::to_owned)).unwrap_err().to_string();
            assert!(
                error.starts_with("SAGA_TEST_DATABASE_URL is not"),
                "{error}"
            );
        }
    }

    #[tokio::test]
    async fn a_database_goes_with_its_test_and_an_abandoned_one_is_swept() -> Result<()> {
        let created = Created::new().await?;
        let (options, name) = (created.server.clone(), created.name.clone());
        let mut server = options.connect().await?;
        let old = format!("saga_kit_1000000000_{}", uuid::Uuid::new_v4().simple());
        let rename = format!("ALTER DATABASE {name} RENAME TO {old}");

        assert!(!store::leftovers(&mut server).await?.contains(&name));
        let rename = sqlx::raw_sql(sqlx::AssertSqlSafe(rename));
        rename.execute(&mut server).await?;
        let listed = store::leftovers(&mut server).await?.contains(&old);
        let exists = async |server: &mut PgConnection, name: &str| {
            let sql = "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)";
            let query = sqlx::query_scalar::<_, bool>(sql).bind(name.to_owned());
            query.fetch_one(server).await
        };
        // Another run may have swept it already.
        assert!(listed || !exists(&mut server, &old).await?);
        store::drop_database(&mut server, &old).await?;

        let created = Created::new().await?;
        let name = created.name.clone();
        assert!(exists(&mut server, &name).await?);
        drop(created);
        assert!(!exists(&mut server, &name).await?);
        Ok(())
    }
}
