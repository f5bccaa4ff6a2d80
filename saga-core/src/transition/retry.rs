//! What follows a failed attempt.

use std::time::Duration;

use super::{Micros, PendingRow};
use crate::{
    delivery::{Failure, FailureKind},
    handler::Spec,
    limits::MAX_DELAY,
    manifest::Registered,
};

#[derive(Debug, PartialEq)]
pub(super) enum AfterFailure {
    Retry(Duration),
    /// Emit the step's rejection for exhausted retries.
    GiveUp,
    DeadLetter,
}

/// `attempts` and `crashes` include this one. Compensations and timers never give up.
pub(super) fn after_failure(
    own: &Registered,
    failure: &Failure,
    never_gives_up: bool,
    attempts: u32,
    crashes: u32,
) -> AfterFailure {
    let spec = &own.spec;
    let is_last = match failure.kind {
        FailureKind::EndedTransaction => return AfterFailure::DeadLetter,
        // One crash says nothing about the handler that happened to be running.
        FailureKind::CutOff if crashes > spec.retries.max(2) => return AfterFailure::DeadLetter,
        // It must not be made again, and it may have succeeded. Only a person can find out.
        FailureKind::CutOff if own.is_outside() && spec.retries == 0 => {
            return AfterFailure::DeadLetter;
        }
        _ if never_gives_up || failure.excused => false,
        FailureKind::CutOff => false,
        FailureKind::Unreadable => return AfterFailure::DeadLetter,
        FailureKind::Permanent => true,
        FailureKind::Transient(_) | FailureKind::BadData => attempts > spec.retries,
    };
    match failure.kind {
        _ if is_last && spec.exhausted.is_some() => AfterFailure::GiveUp,
        _ if is_last => AfterFailure::DeadLetter,
        FailureKind::Transient(Some(delay)) => AfterFailure::Retry(delay),
        _ => AfterFailure::Retry(backoff(spec, attempts)),
    }
}

/// Adds up to an eighth, so that events that failed together do not come back together. A row's id
/// is a hash or a serial number, and either spreads them.
pub(super) fn jitter(delay: Duration, row: &PendingRow) -> Duration {
    let thousandths = row
        .id
        .wrapping_add(row.attempts.into())
        .wrapping_mul(37)
        .rem_euclid(125);
    delay.saturating_add((delay / 1000).saturating_mul(thousandths as u32))
}

/// The wait after this many failures in a row.
pub(crate) fn backoff(spec: &Spec, failures: u32) -> Duration {
    let factor = 2u32.saturating_pow(failures.saturating_sub(1));
    spec.backoff
        .saturating_mul(factor)
        .min(spec.max_backoff.max(spec.backoff))
}

pub(crate) fn micros(delay: Duration) -> Micros {
    delay.min(MAX_DELAY).as_micros() as Micros
}
