//! Runs users' code, which may fail, hang or panic.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use anyhow::anyhow;
use futures_util::FutureExt;
use sqlx::PgConnection;
use tokio::time::Instant;
use tracing::Instrument;

use super::{Engine, fault::Fault};
use crate::{
    handler::{Answer, Call, Code, Stop, permanent},
    manifest::Registered,
    store::{self, KEEP, NO_LONG_WAITS, SAVEPOINT, UNDO, in_time},
};

/// A plain handler with `batch = N` takes no further event this long after its first one ended.
/// Only the first can wait long for a row, and having got it, the batch should make use of it.
const BATCH_TIME: Duration = Duration::from_millis(100);

/// A handler's answers, in a transaction that is still open.
#[derive(Default)]
pub(super) struct Ran {
    /// For the first calls. Any others have not run.
    pub answers: Vec<Answer>,
    /// What is still to be sent before anything is recorded.
    pub tail: &'static str,
}

/// The transaction is lost, through the call at `culprit` if that is known.
pub(super) struct Stopped {
    pub fault: Fault,
    pub culprit: Option<usize>,
}

/// Whether its calls run under savepoints: to undo a rejection, or one event of several.
pub(super) fn needs_savepoint(handler: &Registered) -> bool {
    matches!(handler.spec.code, Code::Plain(_))
        && (handler.batch() > 1 || !handler.spec.rejects.is_empty())
}

impl Engine {
    pub(super) async fn invoke(
        &self,
        db: &mut PgConnection,
        n: usize,
        calls: &[Call],
    ) -> Result<Ran, Stopped> {
        let handler = &self.registry.handlers[n];
        let code = match &handler.spec.code {
            Code::Plain(code) => code,
            Code::Outside(_) => unreachable!("an outside call runs after its transaction"),
            Code::Batch(code) => {
                let stop = |fault| Stopped {
                    fault,
                    culprit: None,
                };
                let answers = self
                    .guarded(n, calls, async { code(calls, db).await })
                    .await
                    .map_err(stop)?;
                let answers = answers.map_err(|error| stop(Fault::of_handler(error)))?;
                let (got, asked) = (answers.len(), calls.len());
                if got != asked {
                    return Err(stop(Fault::Broken(anyhow!(
                        "the handler gave {got} results for {asked} events"
                    ))));
                }
                // It has written for what it answered, so that cannot fail alone.
                let checked = answers.iter().try_for_each(|answer| check(handler, answer));
                checked.map_err(|error| stop(Fault::Broken(error)))?;
                return Ok(Ran { answers, tail: "" });
            }
        };

        let mut first_ended = None;
        let mut ran = Ran::default();
        for (n_th, call) in calls.iter().enumerate() {
            let stop = |fault| Stopped {
                fault,
                culprit: Some(n_th),
            };
            let (one, began) = (std::slice::from_ref(call), Instant::now());
            let answer = self
                .guarded(n, one, async { code(call, db).await })
                .await
                .map_err(stop)?;
            let answer = checked(handler, answer);
            ran.tail = match answer {
                Err(Stop::Failed(error)) => match Fault::of_handler(error) {
                    // Its neighbours may be why. It comes first in the next transaction, and is judged there.
                    Fault::Clash(_) | Fault::Broken(_) if n_th > 0 => {
                        in_time(store::run(db, UNDO))
                            .await
                            .map_err(|error| stop(Fault::of_ours(error)))?;
                        return Ok(Ran { tail: "", ..ran });
                    }
                    fault => return Err(stop(fault)),
                },
                Err(Stop::Rejected(_)) => UNDO,
                Ok(_) if needs_savepoint(handler) => KEEP,
                Ok(_) => "",
            };
            ran.answers.push(answer);
            if n_th + 1 == calls.len() {
                break;
            }
            let age = first_ended.get_or_insert_with(Instant::now).elapsed();
            let too_old = self.timed && age > BATCH_TIME;
            if !too_old {
                let no_long_waits = if n_th == 0 { NO_LONG_WAITS } else { "" };
                in_time(store::run(
                    db,
                    [ran.tail, no_long_waits, SAVEPOINT].concat(),
                ))
                .await
                .map_err(|error| stop(Fault::of_ours(error)))?;
            }
            if self.timed {
                self.queue.lock().took(n, n_th, began.elapsed());
            }
            if too_old {
                break;
            }
        }
        Ok(ran)
    }

    pub(crate) async fn invoke_outside(&self, n: usize, call: &Call) -> Answer {
        let handler = &self.registry.handlers[n];
        let Code::Outside(code) = &handler.spec.code else {
            unreachable!("only an outside call has an intent")
        };
        match self
            .guarded(n, std::slice::from_ref(call), async { code(call).await })
            .await
        {
            Ok(answer) => checked(handler, answer),
            Err(Fault::Broken(error)) => Err(Stop::Failed(error)),
            Err(_) => Err(Stop::Failed(timed_out(handler.spec.timeout))),
        }
    }

    async fn guarded<T>(
        &self,
        n: usize,
        calls: &[Call],
        code: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        let handler = &self.registry.handlers[n];
        let limit = handler.spec.timeout;
        let started = Instant::now();
        let code =
            AssertUnwindSafe(code.instrument(self.tracer.call(handler, calls))).catch_unwind();
        let result = tokio::time::timeout(limit, code).await;
        self.meters.handler(n).took(started.elapsed());
        result
            .map_err(|_| Fault::Timeout(limit))?
            .map_err(|panic| Fault::Broken(panicked(&*panic)))
    }
}

/// Runs one of a handler's small functions: its `key`, `when` or `exhausted`.
pub(super) fn probe<T>(code: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

pub(super) fn timed_out(limit: Duration) -> anyhow::Error {
    anyhow!(
        "the handler did not finish within its timeout of {}",
        humantime::format_duration(limit)
    )
}

fn panicked(panic: &(dyn Any + Send)) -> anyhow::Error {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| panic.downcast_ref::<String>().map(|text| &**text));
    anyhow!("the handler panicked: {}", text.unwrap_or("no message"))
}

/// Turns an answer that could not be recorded into a failure.
fn checked(handler: &Registered, answer: Answer) -> Answer {
    check(handler, &answer)?;
    answer
}

fn check(handler: &Registered, answer: &Answer) -> anyhow::Result<()> {
    match answer {
        Err(Stop::Rejected(_)) if handler.spec.rejects.is_empty() => Err(permanent(anyhow!(
            "the handler rejected, but its spec declares no rejection"
        ))),
        Ok(effects) | Err(Stop::Rejected(effects)) => effects.check().map_err(permanent),
        Err(Stop::Failed(_)) => Ok(()),
    }
}
