//! What the sender of a command gets back.

use crate::event::{Effects, Event};

pub(crate) type SubmitResult = Result<Reply, SubmitError>;

/// The result of a command, once it has committed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Reply {
    /// Whether its step rejected it.
    pub rejected: bool,
    /// Whether it had been submitted before, so that this is the journal's result.
    pub repeated: bool,
    /// Whether its handler passed it over: its compensation came first, or its `when` said no.
    pub skipped: bool,
    /// What its handler emitted. Empty if that is an outside call or a join that runs later.
    pub effects: Effects,
}

impl Reply {
    /// The first `E` that its handler emitted, if any.
    pub fn get<E: Event>(&self) -> anyhow::Result<Option<E>> {
        self.effects.get()
    }
}

/// Why a command has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SubmitError {
    /// The command or an id is past a limit, or no handler takes it.
    #[error("{0:#}")]
    Invalid(anyhow::Error),
    /// Its idempotency key was used, or its step has run, with other content.
    #[error("the same command was submitted before, with other content")]
    Conflict,
    /// Its saga has ended and was purged.
    #[error("the saga has ended and was purged")]
    Forgotten,
    /// Too many commands are waiting, and nothing was changed. The limits are
    /// [a number](crate::limits::MAX_WAITING_COMMANDS), [a size](crate::limits::MAX_WAITING_COMMAND_BYTES),
    /// [a number for each saga](crate::limits::MAX_WAITING_COMMANDS_OF_SAGA), and what the handler can
    /// do in about two seconds.
    #[error(
        "too many commands are waiting: the limit is {} in all, {} for one saga, {} MB, or about two seconds of their handler's work",
        crate::limits::MAX_WAITING_COMMANDS,
        crate::limits::MAX_WAITING_COMMANDS_OF_SAGA,
        crate::limits::MAX_WAITING_COMMAND_BYTES >> 20
    )]
    Busy,
    /// The database is away, the handler is paused or the service is stopping. The command may
    /// have committed: submit it again with the same idempotency key.
    #[error("{0}")]
    Unavailable(String),
    /// Its handler failed, and nothing was written. Commands are not retried.
    #[error("{0:#}")]
    Failed(anyhow::Error),
}
