//! The library's SQL and its connections. No policy.
//!
//! Events' data and sagas' ids are always bound, and never part of a statement's text, where the
//! server's log and `pg_stat_activity` would show them.

mod abandoned;
pub(crate) mod admin;
mod cells;
pub(crate) mod claims;
mod connection;
mod control;
mod database;
mod errors;
pub(crate) mod functions;
pub(crate) mod gauges;
pub(crate) mod grants;
pub(crate) mod handlers;
pub(crate) mod heads;
mod history;
pub(crate) mod journal;
pub(crate) mod locks;
pub(crate) mod migrate;
pub(crate) mod outbox;
pub(crate) mod pending;
mod schema;
pub(crate) mod script;
mod statement;
pub(crate) mod states;
pub(crate) mod tables;
pub(crate) mod testing;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod topics;
pub(crate) mod unsent;
mod writes;

pub(crate) use connection::{Autocommit, PooledConnection};
pub(crate) use control::Control;
pub use database::pool;
pub(crate) use database::{Database, Share};
pub use errors::is_outage;
pub(crate) use errors::{code, in_time, is_outage_code, timed_out};
pub(crate) use history::{Read, SERVER_MARGIN, SagaRead, lock_and_read, lock_next_if_new};
pub(crate) use schema::{Db, Schema};
pub(crate) use writes::TransactionChanges;

/// History is read after the lock is taken, which only works with a snapshot for each statement.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// For a transaction that runs no SQL of a handler's. Its plans are made once for each connection,
/// perhaps while a table is small, and must still use an index when that is large.
pub(crate) const PIN_PLANS: &str = "SET LOCAL enable_seqscan = off;SET LOCAL jit = off;\
    SET LOCAL plan_cache_mode = force_generic_plan";

/// Makes a `COMMIT` fail until [`TransactionChanges::write`] closes the guard.
pub(crate) const OPEN_GUARD: &str =
    "DECLARE saga_guard NO SCROLL CURSOR WITH HOLD FOR SELECT saga.forbid_commit()";
/// Fails with 34000 if the transaction that opened the guard is gone.
pub(crate) const CHECK_GUARD: &str = "CLOSE saga_guard";

/// Opens the savepoint that one event's handler runs under.
pub(crate) const SAVEPOINT: &str = "SAVEPOINT saga_event;";
/// Keeps the writes since [`SAVEPOINT`].
pub(crate) const KEEP: &str = "RELEASE saga_event;";
/// Undoes them. Without the release, savepoints would nest.
pub(crate) const UNDO: &str = "ROLLBACK TO saga_event;RELEASE saga_event;";

/// A name from the service's code or settings as a literal, which no session setting reads otherwise.
fn quote(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
