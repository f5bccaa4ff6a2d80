//! The end of a transaction: its writes, its commit, and all that follows from that.

use std::time::Duration;

use super::{
    Engine,
    classify::{Aborted, Fault},
    lock_watch::MAX_LOCK_WAIT,
    session::{Mode, Next, Session},
    transaction::Item,
    worker::OutsideCall,
};
use crate::{
    delivery::{Delivery, Origin},
    dispatcher::{Disposition, Job},
    handler::Code,
    signals::GATHER,
    store::{TransactionChanges, claims::ClaimedRow, in_time, tables::TableRows},
    telemetry::trace,
    transition::{Context, Mark, SagaChanges, Transition},
};

#[derive(Default)]
pub(super) struct Committed {
    /// One for each of the job's deliveries.
    pub dispositions: Vec<Disposition>,
    pub calls: Vec<OutsideCall>,
    pub ran_out_of_time: bool,
}

impl Engine {
    /// `ran` are the deliveries whose handler has run in this transaction.
    pub(super) async fn commit(
        &self,
        session: &mut Session<'_>,
        job: &Job,
        context: &Context,
        items: Vec<Item<'_>>,
        rows: &TableRows,
        mut ran: Vec<usize>,
    ) -> Result<Committed, Aborted> {
        let mut writes = TransactionChanges::default();
        for item in &items {
            if let Some((_, Transition::Write(changes))) = &item.state {
                writes.add(changes);
            }
        }
        let (pid, mode, next) = (
            session.pid,
            self.mode_of(job),
            self.next_after(session, job, &items),
        );
        if let Some(successor) = job.successor.get() {
            writes.name_next(&successor.event.saga);
        }
        // Closing the guard is the check.
        session.is_in_handler = false;
        let write = async {
            self.check_routes(&mut session.db, context).await?;
            let write = async {
                let moved = writes
                    .write(&mut session.db, mode == Mode::Guarded, rows)
                    .await?;
                session.commit(next).await.map(|()| moved)
            };
            in_time(write)
                .await
                .map_err(|error| self.fault_of_write(rows, error))
        };
        // A deferred constraint can make the commit itself wait for a lock.
        let moved = match self.interrupt_if_blocked(pid, MAX_LOCK_WAIT, write).await {
            (Ok(moved), _) => moved,
            (Err(fault), blocker) => {
                let code = job.handler.map(|n| &self.registry.handlers[n].spec.code);
                // Each earlier event of a plain handler was checked as it ended.
                if matches!(
                    (&fault, code),
                    (Fault::EndedTransaction, Some(Code::Plain(_)))
                ) {
                    ran.drain(..ran.len().saturating_sub(1));
                }
                let fault = blocker.map_or(fault, |blocker| Fault::Blocked(Some(blocker)));
                return Err(Aborted::blaming(fault, ran));
            }
        };

        let (mut committed, mut follow_ups) = (Committed::default(), Vec::new());
        for item in items {
            let disposition = self.dispose(job, item, &mut follow_ups, &mut committed.calls);
            committed.dispositions.push(disposition);
        }
        self.pass_on_work(&writes, follow_ups, moved);
        Ok(committed)
    }

    /// Chooses what follows the commit, and may take the job's successor. A handler's sagas tend to be all
    /// new or all known, so the next saga is locked early only if this job's saga was new.
    fn next_after(&self, session: &Session, job: &Job, items: &[Item]) -> Next<'_> {
        let was_new = |item: &Item| {
            item.state
                .as_ref()
                .is_some_and(|(history, _)| history.head.is_none())
        };
        let goes_on = session.goes_on && !self.database.is_asked_back();
        let mut dispatcher = self.dispatcher.lock();
        match job.handler {
            Some(n)
                if goes_on
                    && items.iter().all(was_new)
                    && dispatcher.take_successor(job, self.now()) =>
            {
                Next::Lock(&self.registry.handlers[n])
            }
            _ if dispatcher.has_more_like(job) => Next::Begin(self.mode_of(job)),
            _ => Next::Nothing,
        }
    }

    fn dispose(
        &self,
        job: &Job,
        item: Item,
        follow_ups: &mut Vec<Delivery>,
        calls: &mut Vec<OutsideCall>,
    ) -> Disposition {
        let mut changes = match item.state {
            None => return Disposition::SagaBusy,
            // Its batch ended before its turn.
            Some((_, Transition::Run(_))) => return Disposition::RunAgain(Duration::ZERO),
            Some((_, Transition::Refuse(error))) => return Disposition::Finished(Err(error)),
            Some((_, Transition::Write(changes))) => changes,
        };
        self.report(&changes, &item.delivery.span);
        follow_ups.append(&mut changes.follow_ups);
        let (Some(claim), Some(call), Some(slot)) =
            (changes.attempt, item.later_call, job.call_slot())
        else {
            return Disposition::Finished(Ok(changes.reply));
        };
        let Delivery { event, target, .. } = item.delivery;
        let delivery = Delivery {
            key: Some(call.key().unwrap_or_default().to_owned()),
            queue: item.delivery.queue,
            counted: true,
            span: item.delivery.span.clone(),
            ..Delivery::new(event.clone(), target.clone(), Origin::written(claim))
        };
        if self
            .registry
            .own(target)
            .is_some_and(|own| own.is_outside())
        {
            calls.push(OutsideCall {
                slot,
                delivery,
                call,
            });
            Disposition::Calling
        } else {
            Disposition::Counted(Box::new(delivery))
        }
    }

    /// Tells the metrics, the log, the circuit breakers and those who wait for a saga's end of
    /// changes that have committed.
    pub(crate) fn report(&self, changes: &SagaChanges, span: &tracing::Span) {
        for entry in &changes.entries {
            let Some(n) = self.registry.find(entry.handler) else {
                continue;
            };
            self.meters.handler(n).count(entry.mark);
            let (saga, handler) = (changes.saga, self.registry.handlers[n].full_label());
            let error = entry.note.as_deref().unwrap_or_default();
            match entry.mark {
                Mark::Done | Mark::Rejected => self.close_breaker(n, changes.history.now),
                Mark::Failed => tracing::warn!(
                    saga,
                    handler,
                    attempt = changes.attempts(),
                    error,
                    "an attempt failed"
                ),
                Mark::GaveUp => {
                    tracing::warn!(saga, handler, error, "a step gave up, and rejected")
                }
                Mark::Dead => {
                    tracing::error!(saga, handler, error, "an event became a dead letter")
                }
                _ => {}
            }
            if matches!(entry.mark, Mark::Failed | Mark::Dead | Mark::GaveUp) {
                trace::failed(span, error);
            }
        }
        if let Some(delay) = changes.due_in() {
            self.signals.due_in(delay);
        }
        if changes.finishes_undoing() {
            self.meters.undone(changes.age());
        }
        if let Some((ending, events)) = changes.ending() {
            self.meters.ended(ending, changes.age());
            self.waiters.ended(changes.saga, ending, events);
        }
    }

    /// Wakes the relay for a committed transaction's events, and delivers the rows that it claimed.
    pub(crate) fn pass_on_work(
        &self,
        writes: &TransactionChanges,
        follow_ups: Vec<Delivery>,
        moved: Vec<ClaimedRow>,
    ) {
        for (topic, urgent) in writes.topics() {
            self.signals
                .publish(topic, if urgent { Duration::ZERO } else { GATHER });
        }
        self.submit(follow_ups);
        self.submit_rows(moved, false);
    }
}
