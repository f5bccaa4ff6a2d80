//! A worker's connection, and how its transactions begin and end.

use futures_util::TryStreamExt;
use sqlx::{Either, Row};

use super::Engine;
use crate::{
    dispatcher::Job,
    manifest::Registered,
    store::{BEGIN, Db, OPEN_GUARD, PIN_PLANS, SAVEPOINT, lock_next_if_new, locks::Pid},
    transition::Micros,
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

/// What follows a commit in the same round trip.
pub(super) enum Next<'a> {
    Nothing,
    /// Another job is likely, so its transaction begins.
    Begin(Mode),
    /// The next job is known. It is one event for this handler, and its saga is likely to be new. So that
    /// saga is locked too, and if it is new, the handler can start at once.
    Lock(&'a Registered),
}

/// A transaction that has begun, and that no job has used yet.
#[derive(Clone, Copy, PartialEq)]
enum Fresh {
    Begun(Mode),
    /// It has locked a new saga at this time.
    Locked(Micros),
    /// Its saga was busy or not new, or a statement failed, so it has to be rolled back.
    Spoilt,
}

pub(super) struct Session<'a> {
    pub db: Db<'a>,
    /// The server process of the current transaction. Behind a pooler, each may have another.
    pub pid: Pid,
    /// Whether a handler has had the transaction since the library last checked on it.
    pub is_in_handler: bool,
    /// Whether a lone event's handler that can reject has its savepoint already.
    pub has_savepoint: bool,
    /// Whether its worker goes on with further jobs.
    pub goes_on: bool,
    fresh: Option<Fresh>,
}

impl<'a> Session<'a> {
    /// For a connection on which a transaction has just begun.
    pub fn begun(db: Db<'a>, mode: Mode, goes_on: bool) -> Self {
        Self {
            db,
            pid: 0,
            is_in_handler: false,
            has_savepoint: false,
            goes_on,
            fresh: Some(Fresh::Begun(mode)),
        }
    }

    /// Gives the time if the transaction has its job's saga locked already, and that saga is new.
    pub async fn begin(&mut self, mode: Mode) -> sqlx::Result<Option<Micros>> {
        let fresh = self.fresh.take();
        (self.is_in_handler, self.has_savepoint) = (false, matches!(fresh, Some(Fresh::Locked(_))));
        match fresh {
            None => self.db.run(mode.begin()).await?,
            Some(Fresh::Locked(now)) => return Ok(Some(now)),
            Some(fresh) if fresh == Fresh::Begun(mode) => {}
            Some(_) => _ = self.start_over(mode).await?,
        }
        Ok(None)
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

    pub async fn commit(&mut self, next: Next<'_>) -> sqlx::Result<()> {
        let (sql, mut fresh) = match next {
            Next::Nothing => return self.db.run("COMMIT").await,
            Next::Begin(mode) => (mode.begin(), Fresh::Begun(mode)),
            Next::Lock(handler) => {
                let (begin, lock) = (
                    Mode::Guarded.begin(),
                    lock_next_if_new(handler.spec.timeout),
                );
                let savepoint = if handler.can_reject() { SAVEPOINT } else { "" };
                (format!("{begin};{lock};{savepoint}"), Fresh::Spoilt)
            }
        };
        let statements = sqlx::raw_sql(self.db.sql(format!("COMMIT;{sql}")));
        let mut results = statements.fetch_many(&mut *self.db.connection);
        results.try_next().await?;
        // It has committed. Whatever goes wrong from here on is left for the next job to find.
        let rest = results.try_for_each(|result| {
            if let Either::Right(row) = result {
                fresh = row
                    .get::<Option<_>, _>(0)
                    .map_or(Fresh::Spoilt, Fresh::Locked);
            }
            std::future::ready(Ok(()))
        });
        if let Err(error) = rest.await {
            tracing::debug!(%error, "the next transaction could not begin with a commit");
            fresh = Fresh::Spoilt;
        }
        self.fresh = Some(fresh);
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
