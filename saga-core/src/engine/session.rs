//! A worker's connection, and how its transactions begin and end.

use sqlx::Row;

use super::Engine;
use crate::{
    dispatcher::Job,
    store::{BEGIN, Db, OPEN_GUARD, PIN_PLANS, locks::Pid},
};

/// Whose statements a transaction runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// Also a handler's, which must not commit it.
    Guarded,
    /// Only the library's.
    Library,
}

impl Mode {
    pub fn begin(self) -> String {
        match self {
            Self::Guarded => format!("{BEGIN};{OPEN_GUARD}"),
            Self::Library => format!("{BEGIN};{PIN_PLANS}"),
        }
    }
}

impl Engine {
    pub(super) fn mode_of(&self, job: &Job) -> Mode {
        match job
            .handler
            .is_some_and(|n| self.registry.handlers[n].runs_sql())
        {
            true => Mode::Guarded,
            false => Mode::Library,
        }
    }
}

pub(super) struct Session<'a> {
    pub db: Db<'a>,
    /// The server process of the current transaction. Behind a pooler, each may have another.
    pub pid: Pid,
    /// Whether a handler has had the transaction since the library last checked on it.
    pub is_in_handler: bool,
    /// Set if a transaction has begun that no job has used yet.
    fresh: Option<Mode>,
}

impl<'a> Session<'a> {
    /// For a connection on which a transaction has just begun.
    pub fn begun(db: Db<'a>, mode: Mode) -> Self {
        Self {
            db,
            pid: 0,
            is_in_handler: false,
            fresh: Some(mode),
        }
    }

    pub async fn begin(&mut self, mode: Mode) -> sqlx::Result<()> {
        self.is_in_handler = false;
        match self.fresh.take() {
            None => self.db.run(mode.begin()).await,
            Some(fresh) if fresh == mode => Ok(()),
            Some(_) => self.start_over(mode).await.map(drop),
        }
    }

    /// Rolls back and begins again. Gives the new transaction's process.
    pub async fn start_over(&mut self, mode: Mode) -> sqlx::Result<Pid> {
        let sql = self
            .db
            .sql(format!("ROLLBACK;{};SELECT pg_backend_pid()", mode.begin()));
        let rows = sqlx::raw_sql(sql)
            .fetch_all(&mut *self.db.connection)
            .await?;
        rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)
    }

    /// If another job is likely to follow, its transaction begins in the same round trip.
    pub async fn commit(&mut self, next: Option<Mode>) -> sqlx::Result<()> {
        match next {
            Some(mode) => self.db.run(format!("COMMIT;{}", mode.begin())).await?,
            None => self.db.run("COMMIT").await?,
        }
        self.fresh = next;
        Ok(())
    }

    /// Ends a transaction that began in vain. If it stayed open, the next handler would get an old `now()`.
    pub async fn rest(&mut self) -> sqlx::Result<()> {
        match self.fresh.take() {
            Some(_) => self.db.run("ROLLBACK").await,
            None => Ok(()),
        }
    }
}
