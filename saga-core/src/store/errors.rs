//! Deadlines for statements, and what an error says about the database.

use std::{io, time::Duration};

/// The longest wait for one of the library's statements. sqlx has no read timeout.
pub(super) const STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether `error` means that the database is away, full or read-only, so that only waiting helps.
pub fn is_outage(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Io, PoolClosed, PoolTimedOut, WorkerCrashed};
    matches!(error, Io(_) | PoolTimedOut | PoolClosed | WorkerCrashed)
        || code(error).is_some_and(|code| is_outage_code(&code))
}

pub(crate) fn is_outage_code(code: &str) -> bool {
    let classes = ["08", "53", "57P", "58", "25006", "25P03", "25P04"];
    classes.iter().any(|class| code.starts_with(class))
}

/// The error's SQLSTATE.
pub(crate) fn code(error: &sqlx::Error) -> Option<std::borrow::Cow<'_, str>> {
    error.as_database_error()?.code()
}

/// An error that counts as an outage.
pub(crate) fn timed_out(why: &'static str) -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, why).into()
}

/// Gives up on `statement` when the database seems gone. Its connection is then of no use.
pub(crate) async fn in_time<T>(
    statement: impl Future<Output = sqlx::Result<T>>,
) -> sqlx::Result<T> {
    tokio::time::timeout(STATEMENT_TIMEOUT, statement)
        .await
        .unwrap_or_else(|_| Err(timed_out("the database did not answer")))
}
