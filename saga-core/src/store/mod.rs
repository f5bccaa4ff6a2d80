//! All of the library's SQL, one module for each table. No policy.

pub(crate) mod admin;
mod connection;
mod facts;
pub(crate) mod gauges;
pub(crate) mod grants;
pub(crate) mod handlers;
pub(crate) mod heads;
mod history;
pub(crate) mod journal;
mod literal;
pub(crate) mod migrate;
pub(crate) mod outbox;
pub(crate) mod pending;
mod rows;
pub(crate) mod script;
pub(crate) mod testing;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod topics;
pub(crate) mod unsent;
mod writes;

pub(crate) use connection::{Held, Pinned, code, in_time, logs_statements, probe};
pub use connection::{is_outage, pool};
pub(crate) use history::{Opening, enter};
use sqlx::{AssertSqlSafe, PgConnection};
pub(crate) use writes::{Closing, Writes};

/// History is read after the lock is taken, which only works with a snapshot for each statement.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// Opens the savepoint that one event's handler runs under.
pub(crate) const SAVEPOINT: &str = "SAVEPOINT saga_event;";
/// Keeps the writes since [`SAVEPOINT`].
pub(crate) const KEEP: &str = "RELEASE saga_event;";
/// Undoes them. Without the release, savepoints would nest.
pub(crate) const UNDO: &str = "ROLLBACK TO saga_event;RELEASE saga_event;";
/// Keeps a transaction that holds other events' row locks from waiting into a deadlock.
pub(crate) const NO_LONG_WAITS: &str = "SET LOCAL lock_timeout='5ms';";
/// Fails with 34000 if the transaction that set the guard is gone.
pub(crate) const CHECK_GUARD: &str = "CLOSE saga_guard";

/// Runs statements whose results do not matter, in one round trip.
pub(crate) async fn run<S>(db: &mut PgConnection, sql: S) -> sqlx::Result<()>
where
    AssertSqlSafe<S>: sqlx::SqlSafeStr,
{
    sqlx::raw_sql(AssertSqlSafe(sql))
        .execute(db)
        .await
        .map(drop)
}
