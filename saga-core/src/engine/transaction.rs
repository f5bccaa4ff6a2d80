//! One transaction: read, decide, run the handler, write, commit.

use std::{sync::Arc, time::Duration};

use super::{
    Engine,
    classify::{Aborted, Fault, failure},
    commit::Committed,
    session::Session,
};
use crate::{
    delivery::{Deferral, Delivery, HandlerResult, Origin, Queue, SubmitError, Target},
    dispatcher::Job,
    handler::{Answer, Call, Stop},
    manifest::is_compensation,
    store::{self, Db, Read, SagaRead, in_time},
    transition::{Context, History, JoinParts, Transition, transition, wants},
};

/// The timeout of a transaction that runs no handler.
const NO_HANDLER_TIMEOUT: Duration = Duration::from_secs(10);

/// About the most of the journal's large entries that one transaction reads.
const HISTORY_BYTES: usize = 1 << 20;

/// One delivery on its way through a transaction.
pub(super) struct Item<'a> {
    pub delivery: &'a Delivery,
    /// None if another transaction has its saga's lock.
    pub state: Option<(&'a History, Transition<'a>)>,
    /// The call to make after the commit.
    pub later_call: Option<Call>,
}

impl Engine {
    /// The whole path of a job. If it fails, nothing was written, or it is not known whether.
    pub(super) async fn run_job(
        &self,
        session: &mut Session<'_>,
        job: &Job,
    ) -> Result<Committed, Aborted> {
        // 1. Read.
        let histories = in_time(self.read(session, job)).await?;
        let context = in_time(self.context(&mut session.db)).await?;

        // 2. Decide which handlers are to run.
        let mut items: Vec<_> = (job.deliveries.iter().zip(&histories))
            .map(|(delivery, history)| self.decide(&context, history.as_ref(), delivery))
            .collect();

        // 3. Run them.
        let ran = self.run_handlers(session, &items).await?;

        // 4. Decide what their results change.
        let blamed = ran.answers.iter().map(|(n, _)| *n).collect();
        for (n, answer) in ran.answers {
            self.take_answer(&context, &mut items[n], answer);
        }

        // 5 and 6. Write and commit.
        let committed = self
            .commit(session, job, &context, items, &ran.rows, blamed)
            .await?;
        self.joins.keep(job, histories);
        Ok(Committed {
            ran_out_of_time: ran.out_of_time,
            ..committed
        })
    }

    /// Locks the job's sagas, and gives the history of each that it gets.
    async fn read(
        &self,
        session: &mut Session<'_>,
        job: &Job,
    ) -> sqlx::Result<Vec<Option<History>>> {
        let parts: Vec<_> = (job.deliveries.iter())
            .map(|delivery| self.joins.take(&self.registry, delivery))
            .collect();
        let sagas = job
            .deliveries
            .iter()
            .zip(&parts)
            .map(|(delivery, parts)| SagaRead {
                id: &delivery.event.saga,
                wants: wants(
                    &self.registry,
                    delivery,
                    parts.as_ref().map_or(0, JoinParts::read_from),
                ),
                wants_states: (self.registry.own(&delivery.target))
                    .is_some_and(|own| !own.spec.saga_states.is_empty()),
                timer: match delivery.origin {
                    Origin::Row {
                        claim, is_timer, ..
                    } => is_timer.then_some(claim.id),
                    _ => None,
                },
            });
        // A trigger closes the stored events of its steps, which may be timers.
        let is_trigger = |delivery: &Delivery| {
            delivery.key.is_none() && is_compensation(self.registry.identity(&delivery.target))
        };
        let handler = job.handler.map(|n| &self.registry.handlers[n]);
        let read = Read {
            sagas: sagas.collect(),
            all_timers: job.deliveries.iter().any(is_trigger),
            timeout: (handler.filter(|own| !own.is_outside()))
                .map_or(NO_HANDLER_TIMEOUT, |own| own.spec.timeout),
            most_bytes: HISTORY_BYTES,
        };
        let mut histories = match session.begin(self.mode_of(job)).await? {
            Some(now) => vec![Some(History {
                now,
                ..History::default()
            })],
            None => {
                let snapshot = store::lock_and_read(&mut session.db, &read).await?;
                session.pid = snapshot.pid;
                snapshot.histories
            }
        };
        for ((delivery, parts), history) in job.deliveries.iter().zip(parts).zip(&mut histories) {
            if let (Some(parts), Some(own)) = (parts, self.registry.own(&delivery.target)) {
                history.take_if(|history| !parts.complete(own, &delivery.event.saga, history));
            }
        }
        Ok(histories)
    }

    pub(crate) async fn context(&self, db: &mut Db<'_>) -> sqlx::Result<Context> {
        let routes = self.routes.fresh(db).await?;
        Ok(Context {
            registry: self.registry.clone(),
            routes,
            has_room: self.dispatcher.lock().room_for_local_events(self.now()),
        })
    }

    /// Makes a delivery's transition. That is [`Transition::Run`] only if its handler is to run in
    /// this transaction.
    fn decide<'a>(
        &self,
        context: &'a Context,
        history: Option<&'a History>,
        delivery: &'a Delivery,
    ) -> Item<'a> {
        let mut later_call = None;
        let state = history.map(|history| {
            let with = |result| self.transition(context, history, delivery, result);
            let known = delivery
                .result
                .clone()
                .or_else(|| self.reply_deadline(delivery, history));
            let decided = match with(known) {
                // The call could not be put together, as when its event cannot be decoded.
                Transition::Run(Err(error)) if delivery.is_command() => {
                    Transition::Refuse(SubmitError::Failed(error))
                }
                Transition::Run(Err(error)) => with(Some(HandlerResult::Failed(failure(&error)))),
                // The circuit breaker is open, so the event is stored.
                Transition::Run(Ok(_)) if !self.breaker_admits(delivery, history.now) => {
                    with(Some(HandlerResult::Deferred(Deferral::HandlerAway)))
                }
                // This transaction only records the attempt, and the handler runs after it.
                Transition::Run(Ok(call)) if self.counts_attempt_first(delivery) => {
                    later_call = Some(call);
                    with(Some(HandlerResult::Starting))
                }
                decided => decided,
            };
            (history, decided)
        });
        Item {
            delivery,
            state,
            later_call,
        }
    }

    /// Whether the attempt must be on record even if the process dies during it.
    fn counts_attempt_first(&self, delivery: &Delivery) -> bool {
        let is_outside = (self.registry.own(&delivery.target)).is_some_and(|own| own.is_outside());
        is_outside || delivery.queue == Queue::Suspect && !delivery.counted
    }

    fn take_answer<'a>(&self, context: &'a Context, item: &mut Item<'a>, answer: Answer) {
        let Some((history, decided)) = &mut item.state else {
            unreachable!("only a saga that was read can run")
        };
        let states = match (&*decided, &answer) {
            (Transition::Run(Ok(call)), Ok(_)) => call.changed_states().unwrap_or_default(),
            _ => Vec::new(),
        };
        *decided = match answer {
            Err(Stop::Failed(error)) if item.delivery.is_command() => {
                Transition::Refuse(SubmitError::Failed(error))
            }
            answer => self.transition(context, history, item.delivery, Some(result_of(answer))),
        };
        if let Transition::Write(changes) = decided {
            changes.states = states;
        }
    }

    /// The transition function, with the circuit breaker's word on a failure.
    fn transition<'a>(
        &self,
        context: &'a Context,
        history: &'a History,
        delivery: &'a Delivery,
        mut result: Option<HandlerResult>,
    ) -> Transition<'a> {
        if let (Some(HandlerResult::Failed(failure)), Target::Own(n)) =
            (&mut result, &delivery.target)
        {
            let row = delivery.claim().and_then(|claim| history.row(claim.id));
            let (spec, failing_since) = (
                &self.registry.handlers[*n].spec,
                row.and_then(|row| row.failing_since),
            );
            failure.excused = (self.breakers[*n].lock()).excuses(
                spec,
                &delivery.event.saga,
                failure.kind,
                failing_since,
                history.now,
            );
        }
        transition(context, history, delivery, result)
    }

    /// Fails if the handlers have changed since `context` was made, as they may during a slow
    /// handler. Its local events must reach every build's handlers, so it has to run again.
    pub(super) async fn check_routes(
        &self,
        db: &mut Db<'_>,
        context: &Context,
    ) -> Result<(), Fault> {
        let routes = in_time(self.routes.fresh(db))
            .await
            .map_err(Fault::of_library)?;
        match Arc::ptr_eq(&routes, &context.routes) {
            true => Ok(()),
            false => Err(Fault::Conflict(anyhow::anyhow!(
                "the handlers kept changing while it ran"
            ))),
        }
    }
}

pub(super) fn result_of(answer: Answer) -> HandlerResult {
    let answered = |rejected, effects| HandlerResult::Answered { rejected, effects };
    match answer {
        Ok(effects) => answered(false, effects),
        Err(Stop::Rejected(effects)) => answered(true, effects),
        Err(Stop::Failed(error)) => HandlerResult::Failed(failure(&error)),
    }
}
