//! Runs users' code, which may fail, hang, panic or wait for a lock.

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::anyhow;
use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    Engine,
    classify::{Aborted, Fault},
    lock_watch::MAX_LOCK_WAIT,
    session::Session,
    transaction::Item,
};
use crate::{
    delivery::Target,
    handler::{Answer, BatchFn, Call, Code, PlainFn, Stop, permanent},
    manifest::Registered,
    store::{KEEP, SAVEPOINT, UNDO, in_time, locks::Pid, tables::TableRows},
    transition::{Transition, panicked},
};

/// A transaction takes no further event once its events have run for this long. With `batch = N`, that
/// counts from the end of the first: only that one can wait long for a row, and having got it, the
/// batch should make use of it.
pub(super) const BATCH_TIME: Duration = Duration::from_millis(100);

/// A handler's answers, in a transaction that is still open.
#[derive(Default)]
pub(super) struct Ran {
    /// Each with the place of its delivery in the job. Those that have none have not run.
    pub answers: Vec<(usize, Answer)>,
    pub out_of_time: bool,
    /// The rows of plain functions, with the changes that have yet to be written.
    pub rows: TableRows,
}

/// A delivery whose handler is to run.
pub(super) struct Runnable<'a> {
    /// Its place in the job.
    pub place: usize,
    pub handler: usize,
    pub call: &'a Call,
    pub reruns: u32,
}

impl Engine {
    pub(super) async fn run_handlers(
        &self,
        session: &mut Session<'_>,
        items: &[Item<'_>],
    ) -> Result<Ran, Aborted> {
        let runnable = (items.iter().enumerate()).filter_map(|(place, item)| {
            match (&item.state, &item.delivery.target) {
                (Some((_, Transition::Run(Ok(call)))), &Target::Own(handler)) => Some(Runnable {
                    place,
                    handler,
                    call,
                    reruns: item.delivery.reruns,
                }),
                _ => None,
            }
        });
        let events: Vec<_> = runnable.collect();
        let Some(own) = events
            .first()
            .map(|first| &self.registry.handlers[first.handler])
        else {
            return Ok(Ran::default());
        };
        session.is_in_handler = own.runs_sql();
        match &own.spec.code {
            Code::Function(_) => self.run_functions(session, &events).await,
            Code::Plain(code) => self.run_one_by_one(session, &**code, &events).await,
            Code::Batch(code) => self.run_together(session, &**code, &events).await,
            Code::Outside(_) => unreachable!("an outside call runs after its transaction"),
        }
    }

    async fn run_together(
        &self,
        session: &mut Session<'_>,
        code: &BatchFn,
        events: &[Runnable<'_>],
    ) -> Result<Ran, Aborted> {
        let (places, calls): (Vec<_>, Vec<_>) = events
            .iter()
            .map(|own| (own.place, own.call.clone()))
            .unzip();
        let (pid, handler) = (session.pid, events[0].handler);
        let own = &self.registry.handlers[handler];
        let run = async {
            let run = async { code(&calls, session.db.connection).await };
            let answers = self
                .in_transaction(handler, &calls, (pid, MAX_LOCK_WAIT), run)
                .await?;
            let answers = answers.map_err(Fault::of_handler)?;
            let (got, asked) = (answers.len(), calls.len());
            if got != asked {
                return Err(Fault::Failed(anyhow!(
                    "the handler gave {got} results for {asked} events"
                )));
            }
            // It has written for what it answered, so that cannot fail alone.
            let mut answered = calls.iter().zip(&answers);
            (answered.try_for_each(|(call, answer)| check(own, call, answer)))
                .map_err(Fault::Failed)?;
            Ok(answers)
        };
        match run.await {
            Ok(answers) => Ok(Ran {
                answers: places.into_iter().zip(answers).collect(),
                ..Ran::default()
            }),
            Err(fault) => Err(Aborted::blaming(fault, places)),
        }
    }

    /// Each call runs under a savepoint, if that is needed to undo a rejection or one event of several.
    async fn run_one_by_one(
        &self,
        session: &mut Session<'_>,
        code: &PlainFn,
        events: &[Runnable<'_>],
    ) -> Result<Ran, Aborted> {
        let (pid, own) = (session.pid, &self.registry.handlers[events[0].handler]);
        let has_savepoints = events.len() > 1 || own.can_reject() && !session.has_savepoint;
        let (mut ran, mut first_ended) = (Ran::default(), None);
        // What ends the savepoint of the call before. The commit keeps the last one's writes anyway.
        let mut end_savepoint = "";
        for &Runnable {
            place,
            handler,
            call,
            ..
        } in events
        {
            let is_first = ran.answers.is_empty();
            if has_savepoints {
                let statements = [end_savepoint, SAVEPOINT].concat();
                let blamed = ran.answers.last().map(|(before, _)| *before);
                run_between_calls(session, statements, blamed).await?;
            }
            // A later event holds the rows of those before it, so it must not wait at all.
            let max_wait = if is_first {
                MAX_LOCK_WAIT
            } else {
                Duration::ZERO
            };
            let run = async { code(call, session.db.connection).await };
            let answer = self
                .in_transaction(handler, std::slice::from_ref(call), (pid, max_wait), run)
                .await;
            let answer = answer.and_then(|answer| match checked(own, call, answer) {
                Err(Stop::Failed(error)) => Err(Fault::of_handler(error)),
                answer => Ok(answer),
            });
            match answer {
                Ok(answer) => {
                    end_savepoint = if answer.is_ok() { KEEP } else { UNDO };
                    ran.answers.push((place, answer));
                }
                // Its neighbours may be why. It comes first in the next transaction, and is judged there.
                Err(Fault::Blocked(_) | Fault::Conflict(_) | Fault::Failed(_)) if !is_first => {
                    return run_between_calls(session, UNDO.to_owned(), Some(place))
                        .await
                        .map(|()| ran);
                }
                Err(fault) => return Err(Aborted::blaming(fault, vec![place])),
            }
            let first_ended = *first_ended.get_or_insert_with(|| self.now());
            ran.out_of_time = self.now() > first_ended + BATCH_TIME;
            if ran.out_of_time {
                break;
            }
        }
        if end_savepoint == UNDO {
            let blamed = ran.answers.last().map(|(last, _)| *last);
            run_between_calls(session, UNDO.to_owned(), blamed).await?;
        }
        Ok(ran)
    }

    /// Runs a handler on a transaction. If the library interrupts its wait for a lock, whatever it
    /// makes of that error is discarded: above all a rejection.
    async fn in_transaction<T>(
        &self,
        handler: usize,
        calls: &[Call],
        (pid, max_wait): (Pid, Duration),
        code: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        match self
            .interrupt_if_blocked(pid, max_wait, self.guarded(handler, calls, code))
            .await
        {
            // Only the end of its transaction clears up after a handler that was cut off.
            (Err(Fault::Timeout(limit)), _) => Err(Fault::Timeout(limit)),
            (_, Some(blocker)) => Err(Fault::Blocked(Some(blocker))),
            (result, None) => result,
        }
    }

    pub(crate) async fn call_outside(&self, handler: usize, call: &Call) -> Answer {
        let own = &self.registry.handlers[handler];
        let Code::Outside(code) = &own.spec.code else {
            unreachable!("only an outside call has an intent")
        };
        match self
            .guarded(handler, std::slice::from_ref(call), async {
                code(call).await
            })
            .await
        {
            Ok(answer) => checked(own, call, answer),
            Err(Fault::Failed(error)) => Err(Stop::Failed(error)),
            Err(_) => Err(Stop::Failed(timed_out(own.spec.timeout))),
        }
    }

    /// Runs a plain function in its span, and measures it.
    pub(super) fn timed<T>(&self, event: &Runnable, code: impl FnOnce() -> T) -> T {
        let (own, started) = (&self.registry.handlers[event.handler], Instant::now());
        let result = self
            .tracer
            .call(own, std::slice::from_ref(event.call))
            .in_scope(code);
        self.meters.handler(event.handler).took(started.elapsed());
        result
    }

    async fn guarded<T>(
        &self,
        handler: usize,
        calls: &[Call],
        code: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        let own = &self.registry.handlers[handler];
        let (limit, started) = (own.spec.timeout, Instant::now());
        let code = AssertUnwindSafe(code.instrument(self.tracer.call(own, calls))).catch_unwind();
        let result = tokio::time::timeout(limit, code).await;
        let took = started.elapsed();
        self.meters.handler(handler).took(took);
        // In a process that was frozen, the handler may meet the server's own timeout first.
        let server_gave_up =
            !own.is_outside() && took >= limit.saturating_add(crate::store::SERVER_MARGIN);
        let result = result
            .ok()
            .filter(|_| !server_gave_up)
            .ok_or(Fault::Timeout(limit))?;
        result.map_err(|panic| Fault::Failed(panicked(&*panic)))
    }
}

/// An error here shows what the call before has done to the transaction.
async fn run_between_calls(
    session: &mut Session<'_>,
    statements: String,
    blamed: Option<usize>,
) -> Result<(), Aborted> {
    in_time(session.db.run(statements))
        .await
        .map_err(|error| Aborted::blaming(Fault::of_library(error), blamed.into_iter().collect()))
}

pub(super) fn timed_out(limit: Duration) -> anyhow::Error {
    anyhow!(
        "the handler did not finish within its timeout of {}",
        humantime::format_duration(limit)
    )
}

/// Turns an answer that could not be recorded into a failure.
pub(super) fn checked(handler: &Registered, call: &Call, answer: Answer) -> Answer {
    check(handler, call, &answer)?;
    answer
}

fn check(handler: &Registered, call: &Call, answer: &Answer) -> anyhow::Result<()> {
    match answer {
        Err(Stop::Rejected(_)) if !handler.can_reject() => Err(permanent(anyhow!(
            "the handler rejected, but its spec declares no rejection"
        ))),
        Ok(effects) => call
            .changed_states()
            .and(effects.check())
            .map_err(permanent),
        Err(Stop::Rejected(effects)) => effects.check().map_err(permanent),
        Err(Stop::Failed(_)) => Ok(()),
    }
}
