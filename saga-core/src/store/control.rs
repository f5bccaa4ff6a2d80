//! The control connection, on which the scheduler, the lock watch and the health check take turns.
//!
//! It is kept while the engine has work, so that neither handlers nor the application can leave
//! those three without a connection.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::{
    sync::{Mutex, MutexGuard},
    time::timeout,
};

use super::{
    Autocommit, BEGIN, Database, Db, PooledConnection, Share, database::ACQUIRE, in_time, timed_out,
};

pub(crate) struct Control {
    database: Database,
    kept: Mutex<Option<PooledConnection>>,
    keeping: AtomicBool,
    committing: AtomicBool,
}

/// One turn on the control connection. Unless it is [finished](Self::finish), that is closed.
pub(crate) struct ControlTurn<'a> {
    control: &'a Control,
    kept: MutexGuard<'a, Option<PooledConnection>>,
    connection: Autocommit,
}

impl Control {
    pub fn new(database: Database) -> Self {
        Self {
            database,
            kept: Mutex::default(),
            keeping: AtomicBool::new(false),
            committing: AtomicBool::new(false),
        }
    }

    async fn take(
        &self,
    ) -> sqlx::Result<(MutexGuard<'_, Option<PooledConnection>>, PooledConnection)> {
        let kept = timeout(ACQUIRE, self.kept.lock()).await;
        let mut kept = kept.map_err(|_| timed_out("the database did not answer"))?;
        let connection = match kept.take() {
            Some(connection) => connection,
            None => self.database.acquire(Some(Share::Control), true).await?,
        };
        self.committing.store(false, Relaxed);
        Ok((kept, connection))
    }

    pub async fn turn(&self) -> sqlx::Result<ControlTurn<'_>> {
        let (kept, connection) = self.take().await?;
        let connection = Autocommit::new(connection).await?;
        Ok(ControlTurn {
            control: self,
            kept,
            connection,
        })
    }

    /// Says whether to keep the connection between turns.
    pub fn keep(&self, keeping: bool) {
        self.keeping.store(keeping, Relaxed);
        if !keeping && let Ok(mut kept) = self.kept.try_lock() {
            kept.take().into_iter().for_each(PooledConnection::release);
        }
    }

    fn put_back(&self, kept: &mut Option<PooledConnection>, connection: PooledConnection) {
        match self.keeping.load(Relaxed) {
            true => *kept = Some(connection),
            false => connection.release(),
        }
    }

    /// Commits a write. Only that shows a missing standby, or a server that is read-only.
    pub async fn heartbeat(&self) -> sqlx::Result<()> {
        let (mut kept, mut connection) = self.take().await?;
        let write = format!(
            "{BEGIN}; INSERT INTO saga.heartbeats VALUES (pg_backend_pid());
             DELETE FROM saga.heartbeats WHERE pid = pg_backend_pid()"
        );
        in_time(connection.db().run(write)).await?;
        self.committing.store(true, Relaxed);
        in_time(connection.db().run("COMMIT")).await?;
        self.committing.store(false, Relaxed);
        self.put_back(&mut kept, connection);
        Ok(())
    }

    /// Whether a heartbeat has sent its commit, and the connection has not been free since.
    pub fn is_committing(&self) -> bool {
        self.committing.load(Relaxed)
    }
}

impl ControlTurn<'_> {
    pub fn db(&mut self) -> Db<'_> {
        self.connection.db()
    }

    pub async fn finish(mut self) -> sqlx::Result<()> {
        let connection = self.connection.finish().await?;
        self.control.put_back(&mut self.kept, connection);
        Ok(())
    }
}
