//! Sorts each error, once, into what is to be done about it.

use std::time::Duration;

use sqlx::error::DatabaseError;

use crate::{
    delivery::{Blocker, Failure, FailureKind},
    event::Unreadable,
    handler::{Advice, Advised},
    limits::clean_error,
    rows::BadRow,
    store,
};

/// A transaction that did not commit, or may not have.
pub(super) struct Aborted {
    pub fault: Fault,
    /// The places in the job of the deliveries that may be to blame. Empty if no handler ran.
    pub blamed: Vec<usize>,
    /// Whether each of those would meet the fault by itself. Otherwise only a lone one is known to.
    pub each_is_at_fault: bool,
}

impl Aborted {
    pub fn blaming(fault: Fault, blamed: Vec<usize>) -> Self {
        Self {
            each_is_at_fault: blamed.len() == 1,
            fault,
            blamed,
        }
    }
}

impl From<sqlx::Error> for Aborted {
    fn from(error: sqlx::Error) -> Self {
        Self::blaming(Fault::of_library(error), Vec::new())
    }
}

#[derive(Debug)]
pub(super) enum Fault {
    /// The database is away, or else the handler broke its connection.
    Outage(anyhow::Error),
    DiskFull,
    /// Above all, the server's lock table is full, so the batch is too large for now.
    OutOfMemory,
    /// It needs a lock that another transaction holds, which may be known.
    Blocked(Option<Blocker>),
    /// A deadlock or the like. Running again is free.
    Conflict(anyhow::Error),
    /// A migration has changed a table under a prepared statement.
    StaleStatement,
    EndedTransaction,
    Timeout(Duration),
    /// The handler's own error or panic; or a statement of the library's that the database refused.
    Failed(anyhow::Error),
}

/// A handler that turns an error into text drops its code. These are PostgreSQL's words for the
/// errors that must still cost it nothing, and for the usual kinds of bad data.
const CODES_BY_TEXT: [(&str, &str); 13] = [
    ("deadlock detected", "40P01"),
    ("could not serialize access", "40001"),
    ("canceling statement due to lock timeout", "55P03"),
    ("could not obtain lock on", "55P03"),
    ("cached plan must not change result type", "0A000"),
    ("No space left on device", "53100"),
    ("violates not-null constraint", "23502"),
    ("violates foreign key constraint", "23503"),
    ("violates unique constraint", "23505"),
    ("violates check constraint", "23514"),
    ("value too long for type", "22001"),
    ("out of range", "22003"),
    ("invalid input syntax", "22P02"),
];

/// The error that the server raised, if `cause` is that. A transparent wrapper hides the
/// `sqlx::Error` itself, but not its source.
fn raised<'a>(cause: &'a (dyn std::error::Error + 'static)) -> Option<&'a dyn DatabaseError> {
    let direct = cause
        .downcast_ref()
        .and_then(sqlx::Error::as_database_error);
    direct.or_else(|| {
        cause
            .downcast_ref::<Box<dyn DatabaseError>>()
            .map(|source| &**source)
    })
}

fn sqlstate(error: &anyhow::Error) -> Option<String> {
    if let Some(raised) = error.chain().find_map(raised) {
        return raised.code().map(Into::into);
    }
    let text = format!("{error:#}");
    let (_, from_server) = text.split_once("error returned from database: ")?;
    let known = CODES_BY_TEXT
        .iter()
        .find(|(words, _)| from_server.contains(words));
    known.map(|(_, code)| (*code).to_owned())
}

impl Fault {
    /// For an error from a handler.
    pub fn of_handler(error: anyhow::Error) -> Self {
        let is_outage = error
            .chain()
            .filter_map(|cause| cause.downcast_ref())
            .any(store::is_outage);
        match sqlstate(&error).as_deref() {
            Some("53100") => Self::DiskFull,
            Some("53200") => Self::OutOfMemory,
            Some("55P03") => Self::Blocked(None),
            Some("40001" | "40P01") => Self::Conflict(error),
            Some("0A000") if format!("{error:#}").contains("cached plan") => Self::StaleStatement,
            Some("0A000" | "26000") => Self::Conflict(error),
            code if is_outage || code.is_some_and(store::is_outage_code) => Self::Outage(error),
            _ => Self::Failed(error),
        }
    }

    /// For an error from a statement of the library's, in a transaction that a handler may have used.
    pub fn of_library(error: sqlx::Error) -> Self {
        let constraint = error
            .as_database_error()
            .and_then(|error| error.constraint());
        let raced = matches!(constraint, Some("journal_pkey" | "heads_pkey"));
        match store::code(&error).as_deref() {
            // No transaction, no such savepoint, or no guard.
            Some("25P01" | "3B001" | "34000") => Self::EndedTransaction,
            Some("25P02") => Self::Failed(anyhow::anyhow!(
                "the handler went on after a SQL error, which had aborted its transaction: return the error with `?`"
            )),
            Some("23505") if raced => Self::Conflict(anyhow::Error::new(error).context(
                "the saga was written to during its handler: return its events, and do not `emit` them",
            )),
            _ => Self::of_handler(error.into()),
        }
    }
}

/// An error, with what its author said about retrying.
pub(super) fn failure(error: &anyhow::Error) -> Failure {
    let advised = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<Advised>());
    let kind = match advised.map(|advised| advised.advice) {
        _ if error.is::<Unreadable>() => FailureKind::Unreadable,
        _ if error.is::<EndedTransaction>() => FailureKind::EndedTransaction,
        _ if error.is::<BadRow>() => FailureKind::BadData,
        Some(Advice::Permanent) => FailureKind::Permanent,
        Some(Advice::RetryAfter(delay)) => FailureKind::Transient(Some(delay)),
        // A data exception, or a constraint that is violated.
        None if sqlstate(error)
            .is_some_and(|code| code.starts_with("22") || code.starts_with("23")) =>
        {
            FailureKind::BadData
        }
        None => FailureKind::Transient(None),
    };
    let mut text = String::new();
    let describe = |cause: &(dyn std::error::Error + 'static)| {
        // sqlx would add a line number of PostgreSQL's own source, which misleads.
        raised(cause).map(|raised| {
            format!(
                "{} (SQLSTATE {})",
                raised.message(),
                raised.code().unwrap_or_default()
            )
        })
    };
    for cause in error.chain() {
        let raised = describe(cause);
        let (last, cause) = (
            raised.is_some(),
            raised.unwrap_or_else(|| cause.to_string()),
        );
        // Many errors repeat their source in their own text.
        if !text.ends_with(&cause) {
            text.extend([if text.is_empty() { "" } else { ": " }, &cause]);
        }
        if last {
            break;
        }
    }
    Failure {
        kind,
        error: clean_error(&text),
        excused: false,
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the handler ended its transaction itself, with COMMIT or ROLLBACK. Its writes before that are undone, \
     but any after it stand: check them before you retry"
)]
pub(super) struct EndedTransaction;
