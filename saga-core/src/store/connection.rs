//! A connection from the pool, which goes back only if its user says that it is clean.

use sqlx::{Connection, PgConnection, Postgres, pool::PoolConnection};
use tokio::sync::OwnedSemaphorePermit;

use super::{BEGIN, Database, Db, abandoned, in_time};

/// One that is dropped may be in a transaction or a query, so it is [closed](abandoned::close).
/// Only [`release`](Self::release) gives it back to the pool.
pub(crate) struct PooledConnection {
    database: Database,
    connection: Option<PoolConnection<Postgres>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl PooledConnection {
    pub(super) fn new(
        database: Database,
        connection: PoolConnection<Postgres>,
        permit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self {
            database,
            connection: Some(connection),
            permit,
        }
    }

    pub fn db(&mut self) -> Db<'_> {
        let connection = self.connection.as_deref_mut();
        (self.database.schema).on(connection.expect("only `release` takes the connection"))
    }

    pub fn raw(&mut self) -> &mut PgConnection {
        self.db().connection
    }

    pub fn release(mut self) {
        self.connection = None;
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            abandoned::close(self.database.clone(), connection, self.permit.take());
        }
    }
}

/// A connection for statements that need no transaction.
///
/// sqlx prepares a statement in one round trip, and runs it in the next. A pooler that does not
/// track prepared statements, for which the cache is turned off, could lend the session out in
/// between. So while nothing is cached, a transaction keeps the session.
pub(crate) struct Autocommit {
    connection: PooledConnection,
    begun: bool,
}

impl Autocommit {
    pub async fn new(mut connection: PooledConnection) -> sqlx::Result<Self> {
        let begun = connection.raw().cached_statements_size() == 0;
        if begun {
            in_time(connection.db().run(BEGIN)).await?;
        }
        Ok(Self { connection, begun })
    }

    pub fn db(&mut self) -> Db<'_> {
        self.connection.db()
    }

    /// The statements are committed once this returns.
    pub async fn finish(mut self) -> sqlx::Result<PooledConnection> {
        if self.begun {
            in_time(self.db().run("COMMIT")).await?;
        }
        Ok(self.connection)
    }

    pub async fn release(self) -> sqlx::Result<()> {
        self.finish().await.map(PooledConnection::release)
    }
}
