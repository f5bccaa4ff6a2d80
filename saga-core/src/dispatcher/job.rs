//! A job, from when a worker takes it until its deliveries are finished or handed back.

use std::{sync::OnceLock, time::Duration};

use tokio::time::Instant;

use super::{
    Dispatcher, ENDINGS, SPILLS, Waiting,
    lane::{BATCH_BYTES, Fill},
};
use crate::{
    delivery::{Blocker, Delivery, Reply, SubmitResult, Target},
    handler::MAX_BATCH,
    manifest::is_compensation,
};

/// The first and the longest wait for a saga whose lock another transaction has.
const BUSY: [Duration; 2] = [Duration::from_millis(4), Duration::from_millis(250)];

/// The deliveries of one transaction. No two are of one saga.
pub(crate) struct Job {
    /// The handler that it may run, or the first of several plain functions. With none, it only records.
    pub handler: Option<usize>,
    pub deliveries: Vec<Delivery>,
    /// Set if its handler failed, or took so long that the transaction ended before the last of them.
    pub was_too_large: bool,
    /// The delivery that its worker is to run next, if that was [taken](Dispatcher::take_successor) early.
    pub successor: OnceLock<Delivery>,
    /// Where its deliveries are from, in their order. Only a shared job has more than one part.
    pub(super) parts: Vec<Part>,
    pub(super) is_shared: bool,
}

#[derive(Clone)]
pub(super) struct Part {
    pub lane: usize,
    handler: Option<usize>,
    pub size: usize,
}

/// What becomes of a delivery when its job has ended.
pub(crate) enum Disposition {
    Finished(SubmitResult),
    /// Its attempt is committed. The delivery of that attempt is to run next, in a transaction.
    Counted(Box<Delivery>),
    /// Its attempt is committed, and goes on as an outside call. End that with [`Dispatcher::end_call`].
    Calling,
    RunAgain(Duration),
    /// Another transaction has its saga's lock.
    SagaBusy,
    /// It is a command, which cannot be stored, so it waits here for this transaction to end.
    Blocked(Blocker),
}

/// An outside call's share of its handler's `concurrency`.
#[derive(Clone, Copy)]
pub(crate) struct CallSlot {
    pub(super) lane: usize,
    pub(super) handler: usize,
}

impl Part {
    pub fn slot(&self) -> Option<CallSlot> {
        let (lane, handler) = (self.lane, self.handler?);
        Some(CallSlot { lane, handler })
    }
}

impl Job {
    pub(super) fn lane(&self) -> usize {
        self.parts[0].lane
    }

    pub fn call_slot(&self) -> Option<CallSlot> {
        self.parts[0].slot()
    }
}

impl Dispatcher {
    pub fn has_job(&self, now: Instant) -> bool {
        self.next_lane(now).is_some()
    }

    /// Whether a worker that finishes its job now would find another of the same kind.
    pub fn has_more_like(&self, job: &Job) -> bool {
        job.lane() != ENDINGS && self.lanes[job.lane()].len() > 0
            || job.is_shared && (0..self.lanes.len()).any(|lane| self.can_share(lane))
    }

    /// The next job, of at most `most` deliveries. Call [`finish`](Self::finish) after it.
    pub fn take(&mut self, now: Instant, most: usize) -> Option<Job> {
        loop {
            let (lane, allowed) = self.next_lane(now)?;
            let is_shared = self.can_share(lane);
            let guests = if is_shared {
                self.guests_of(lane)
            } else {
                Vec::new()
            };
            let mut fill = Fill::up_to(most.min(allowed).min(MAX_BATCH));
            let (mut parts, mut deliveries) = (Vec::new(), Vec::new());
            for lane in [lane].into_iter().chain(guests) {
                let handler = self.handler_of(lane);
                let taken = self.lanes[lane].take(now, &mut fill);
                let taken = self.without_abandoned(taken, now);
                let size = taken.len();
                parts.extend((size > 0).then_some(Part {
                    lane,
                    handler,
                    size,
                }));
                deliveries.extend(taken);
            }
            let Some(first) = parts.first() else { continue };
            let mut job = Job {
                handler: first.handler,
                deliveries,
                was_too_large: false,
                successor: OnceLock::new(),
                parts,
                is_shared,
            };
            if is_shared {
                self.shared.last_start = Some(now);
            }
            self.add_followers(&mut job);
            self.occupy(&job, 1);
            self.last_lane = lane;
            return Some(job);
        }
    }

    fn without_abandoned(&mut self, taken: Vec<Waiting>, now: Instant) -> Vec<Delivery> {
        let mut deliveries = Vec::with_capacity(taken.len());
        for Waiting { delivery, .. } in taken {
            match delivery.is_abandoned() {
                true => self.settle(delivery, Ok(Reply::default()), now),
                false => deliveries.push(delivery),
            }
        }
        deliveries
    }

    /// A record that is spilled takes its saga's later records with it, to keep their order.
    fn add_followers(&mut self, job: &mut Job) {
        let fits_line = |record: &Delivery| match &record.target {
            Target::Own(n) => !self.handlers[*n].is_compensation,
            Target::OtherBuild(id) => !is_compensation(id),
            Target::NoHandler => false,
        };
        let (mut bytes, is_spill) = (0, job.lane() == SPILLS);
        for delivery in job.deliveries.iter_mut().filter(|_| is_spill) {
            let leads = delivery.is_record() && fits_line(delivery);
            if leads && delivery.followers.is_empty() && bytes < BATCH_BYTES {
                delivery.followers = self.sagas.take_records(delivery, fits_line);
                bytes += delivery
                    .followers
                    .iter()
                    .map(Delivery::bytes)
                    .sum::<usize>();
            }
        }
    }

    /// Ends a job, with a disposition for each of its deliveries.
    pub fn finish(&mut self, mut job: Job, dispositions: Vec<Disposition>, now: Instant) {
        self.occupy(&job, -1);
        if let Some(successor) = job.successor.take() {
            self.run_again(Waiting::new(successor, now), now);
        }
        let mut ended = job.deliveries.into_iter().zip(dispositions);
        for part in &job.parts {
            let finished = self.finish_part(part, ended.by_ref().take(part.size), now);
            self.lanes[part.lane].end_batch(part.size, finished, job.was_too_large);
        }
    }

    /// Returns how many of the deliveries are finished.
    fn finish_part(
        &mut self,
        part: &Part,
        ended: impl Iterator<Item = (Delivery, Disposition)>,
        now: Instant,
    ) -> usize {
        let (slot, mut again, mut finished) = (part.slot(), Vec::new(), 0);
        for (delivery, disposition) in ended {
            finished += usize::from(matches!(
                disposition,
                Disposition::Finished(_) | Disposition::Calling
            ));
            let wait = match disposition {
                Disposition::Finished(answer) => {
                    self.settle(delivery, answer, now);
                    continue;
                }
                Disposition::Calling => {
                    self.occupy_slots(slot.expect("only a handler makes calls"), 1);
                    self.settle(delivery, Ok(Reply::default()), now);
                    continue;
                }
                Disposition::Counted(attempt) => {
                    self.uncount(&delivery);
                    self.usage.count(&attempt, 1);
                    let saga = delivery.event.saga.clone();
                    self.claims
                        .extend(attempt.claim().map(|claim| (claim, (saga, now))));
                    delivery.settle(Ok(Reply::default()));
                    again.push(*attempt);
                    continue;
                }
                Disposition::Blocked(blocker) => {
                    let next = self.sagas.next(&delivery.event.saga);
                    self.blocked.push((blocker, delivery));
                    self.take_turn(next, now);
                    continue;
                }
                Disposition::SagaBusy => {
                    let times = self.sagas.was_busy(&delivery.event.saga);
                    (BUSY[0] * times).min(BUSY[1])
                }
                Disposition::RunAgain(wait) => wait,
            };
            match wait.is_zero() {
                true => again.push(delivery),
                false => self.delayed.push((now + wait, Waiting::new(delivery, now))),
            }
        }
        // They were ahead of all that is in their lane, so they are at least as old.
        let since = self.lanes[part.lane]
            .first()
            .map_or(now, |first| first.since);
        for delivery in again.into_iter().rev() {
            self.run_again(Waiting { delivery, since }, now);
        }
        finished
    }

    /// Ends an outside call. Its `result` is a delivery that has yet to be recorded.
    pub fn end_call(&mut self, slot: CallSlot, result: Delivery, now: Instant) {
        self.occupy_slots(slot, -1);
        self.submit(result, now);
    }
}
