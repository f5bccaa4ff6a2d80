//! How a handler ends: it succeeds, rejects or fails.

use std::{error::Error as StdError, fmt, time::Duration};

use crate::event::Effects;

/// The result of a step: `T` if it succeeded, `R` if it [rejected](reject), or an error.
pub type Outcome<T, R> = Result<T, Stop<R>>;

/// The result of a handler that was built at run time.
pub type Answer = Outcome<Effects, Effects>;

/// Why a step did not succeed. `?` makes one from any error.
#[derive(Debug)]
pub enum Stop<R> {
    /// A business no. The step's writes are undone, `R` is emitted, and nothing is retried.
    Rejected(R),
    /// A failure. The step's writes are undone, and it is retried.
    Failed(anyhow::Error),
}

impl<R, E: Into<anyhow::Error>> From<E> for Stop<R> {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

/// Ends a step with a business no: its writes are undone, and `event` is emitted.
pub fn reject<T, R>(event: R) -> Outcome<T, R> {
    Err(Stop::Rejected(event))
}

/// Marks an error that trying again cannot mend. Its event becomes a dead letter at once.
/// Compensations and timers never give up, so they are retried all the same.
///
/// ```
/// # fn check(known: bool) -> saga_core::Result<()> {
/// if !known {
///     return Err(saga_core::permanent(anyhow::anyhow!("no such order")));
/// }
/// # Ok(()) }
/// # assert_eq!(check(false).unwrap_err().to_string(), "no such order");
/// ```
pub fn permanent(error: impl Into<anyhow::Error>) -> anyhow::Error {
    Advised {
        advice: Advice::Permanent,
        error: error.into(),
    }
    .into()
}

/// Marks an error with the time to wait before the next attempt, as from `Retry-After`.
pub fn retry_after(delay: Duration, error: impl Into<anyhow::Error>) -> anyhow::Error {
    Advised {
        advice: Advice::RetryAfter(delay),
        error: error.into(),
    }
    .into()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Advice {
    Permanent,
    RetryAfter(Duration),
}

#[derive(Debug)]
pub(crate) struct Advised {
    pub advice: Advice,
    pub error: anyhow::Error,
}

impl fmt::Display for Advised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.error)
    }
}

impl StdError for Advised {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.error.source()
    }
}
