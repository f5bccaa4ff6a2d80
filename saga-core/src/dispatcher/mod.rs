//! Decides what runs next. It is a state machine with no I/O, and the time is passed in.
//!
//! A delivery first waits for its saga's earlier ones ([`sagas`]). It is then ready, in the
//! [`lane`] of those that it can share a transaction with. Lanes take turns at the workers, within
//! their [`shares`], and each turn is a [`job`]. Plain functions run in [`shared`] jobs.
//! What does not fit its [`budgets`] leaves memory.

mod budgets;
mod job;
mod lane;
mod sagas;
mod shared;
mod shares;
mod successor;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

pub(crate) use budgets::Budgets;
pub(crate) use job::{CallSlot, Disposition, Job};

use self::{
    budgets::{PERIOD, Usage, can_spill},
    lane::Lane,
    sagas::SagaQueues,
    shared::SharedJobs,
    shares::Handler,
};
use crate::{
    delivery::{
        Blocker, CLAIM_TIME, Claim, Deferral, Delivery, HandlerResult, Queue, SubmitError,
        SubmitResult, Target,
    },
    handler::MAX_BATCH,
    manifest::Registry,
};

// The first three lanes run no handler.
/// Answers and failures to record.
const RESULTS: usize = 0;
/// Deliveries to store.
const SPILLS: usize = 1;
const ENDINGS: usize = 2;
const SUSPECTS: usize = 3;
/// From here on, each handler has two lanes: its main queue and its retries.
const HANDLER_LANES: usize = 4;

/// Nothing waits for the news that another service has ended a saga, so it can gather.
const ENDINGS_DELAY: Duration = Duration::from_millis(100);

struct Waiting {
    delivery: Delivery,
    /// When it became ready.
    since: Instant,
}

pub(crate) struct Dispatcher {
    budgets: Budgets,
    usage: Usage,
    workers: usize,
    busy_workers: usize,
    handlers: Vec<Handler>,
    sagas: SagaQueues,
    lanes: Vec<Lane>,
    last_lane: usize,
    shared: SharedJobs,
    delayed: Vec<(Instant, Waiting)>,
    /// Commands that wait for a lock. They have given up their saga's turn.
    blocked: Vec<(Blocker, Delivery)>,
    /// The rows in memory, each with its saga and the time of its claim's last renewal.
    claims: HashMap<Claim, (String, Instant)>,
    /// Rows that were spilled, and whose claims have yet to be given back.
    released: Vec<(String, Claim)>,
    period_start: Instant,
    stopping: bool,
}

impl Dispatcher {
    pub fn new(registry: &Registry, workers: usize, budgets: Budgets, now: Instant) -> Self {
        let handlers: Vec<_> = registry.handlers.iter().map(Handler::new).collect();
        let common = [MAX_BATCH, MAX_BATCH, MAX_BATCH, 1];
        let own = handlers.iter().flat_map(|handler| [handler.batch; 2]);
        let mut lanes: Vec<_> = common.into_iter().chain(own).map(Lane::new).collect();
        lanes[ENDINGS].max_delay = ENDINGS_DELAY;
        Self {
            budgets,
            usage: Usage::default(),
            workers,
            busy_workers: 0,
            handlers,
            sagas: SagaQueues::default(),
            lanes,
            last_lane: 0,
            shared: SharedJobs::default(),
            delayed: Vec::new(),
            blocked: Vec::new(),
            claims: HashMap::new(),
            released: Vec::new(),
            period_start: now,
            stopping: false,
        }
    }

    /// The one way in: records, commands, timers and retries all come through here.
    pub fn submit(&mut self, delivery: Delivery, now: Instant) {
        if let Some(claim) = delivery.claim() {
            // A claim that could not be renewed runs out, and its row is then claimed again.
            let saga = delivery.event.saga.clone();
            if self.claims.insert(claim, (saga, now)).is_some() && delivery.result.is_none() {
                return;
            }
        }
        self.usage.count(&delivery, 1);
        let first = self.sagas.admit(delivery, &self.budgets);
        self.take_turn(first, now);
    }

    /// Makes ready a delivery whose saga's turn has come. If that delivery leaves memory instead, the turn
    /// passes to the saga's next one.
    fn take_turn(&mut self, mut next: Option<Delivery>, now: Instant) {
        while let Some(mut delivery) = next {
            let leaves = delivery.claim().is_some() && self.stopping && can_spill(&delivery);
            if leaves || delivery.is_abandoned() {
                self.release_claim(&delivery);
                next = self.remove(&delivery);
                continue;
            }
            // A suspect is stored before anything runs for it, so that its partition moves on.
            let is_excess = self.stopping
                || delivery.queue == Queue::Suspect
                || self
                    .sagas
                    .is_over_budget(&delivery.event.saga, &self.budgets);
            if is_excess && delivery.is_record() && can_spill(&delivery) {
                delivery.result = Some(HandlerResult::Deferred(Deferral::Backlog));
            }
            return self.lanes[lane_of(&delivery)].push(Waiting::new(delivery, now), false);
        }
    }

    /// Moves a ready delivery out of memory.
    fn spill(&mut self, mut delivery: Delivery, now: Instant) {
        let next = if delivery.is_record() {
            delivery.result = Some(HandlerResult::Deferred(Deferral::Backlog));
            Some(delivery)
        } else {
            self.release_claim(&delivery);
            self.remove(&delivery)
        };
        self.take_turn(next, now);
    }

    fn release_claim(&mut self, delivery: &Delivery) {
        let claim = delivery.claim();
        (self.released).extend(claim.map(|claim| (delivery.event.saga.clone(), claim)));
    }

    /// Stops counting a delivery that is in no lane, and gives its saga's next one.
    fn remove(&mut self, delivery: &Delivery) -> Option<Delivery> {
        self.uncount(delivery);
        self.sagas.next(&delivery.event.saga)
    }

    fn uncount(&mut self, delivery: &Delivery) {
        for one in delivery.followers.iter().chain([delivery]) {
            self.usage.count(one, -1);
        }
        if let Some(claim) = delivery.claim() {
            self.claims.remove(&claim);
        }
    }

    fn settle(&mut self, delivery: Delivery, answer: SubmitResult, now: Instant) {
        let next = self.remove(&delivery);
        delivery.settle(answer);
        self.take_turn(next, now);
    }

    /// Puts a delivery back at the front of its lane.
    fn run_again(&mut self, waiting: Waiting, now: Instant) {
        if self.stopping && can_spill(&waiting.delivery) {
            return self.spill(waiting.delivery, now);
        }
        self.lanes[lane_of(&waiting.delivery)].push(waiting, true);
    }

    /// Lets time pass. Nothing is spilled unless the database is `healthy`, since all is slow then.
    pub fn tick(&mut self, now: Instant, healthy: bool) {
        let due: Vec<_> = self.delayed.extract_if(.., |(at, _)| *at <= now).collect();
        for (_, waiting) in due.into_iter().rev() {
            self.run_again(Waiting::new(waiting.delivery, now), now);
        }
        if healthy {
            self.spill_backlogs(now);
        }
        if now >= self.period_start + PERIOD {
            self.period_start = now;
            (self.lanes.iter_mut()).for_each(|lane| lane.finished = [lane.finished[1], 0]);
            self.refuse_commands(Delivery::is_abandoned, "its caller has left", now);
        }
    }

    /// Answers the commands that match and are not running with [`SubmitError::Unavailable`].
    pub fn refuse_commands(
        &mut self,
        matches: impl Fn(&Delivery) -> bool,
        why: &str,
        now: Instant,
    ) {
        let refusal = || Err(SubmitError::Unavailable(why.to_owned()));
        let refuse =
            |waiting: &Waiting| waiting.delivery.is_command() && matches(&waiting.delivery);
        for Waiting { delivery, .. } in self.remove_where(refuse) {
            self.settle(delivery, refusal(), now);
        }
        for (_, command) in self.blocked.extract_if(.., |(_, command)| matches(command)) {
            self.usage.count(&command, -1);
            command.settle(refusal());
        }
    }

    /// Removes those that match from among the deliveries whose saga's turn it is.
    fn remove_where(&mut self, remove: impl Fn(&Waiting) -> bool) -> Vec<Waiting> {
        let ready = (self.lanes.iter_mut()).flat_map(|lane| lane.remove_where(0, &remove));
        let delayed = self.delayed.extract_if(.., |(_, waiting)| remove(waiting));
        ready.chain(delayed.map(|own| own.1)).collect()
    }

    /// The transactions that commands wait for.
    pub fn blockers(&self) -> impl Iterator<Item = &Blocker> {
        self.blocked.iter().map(|(blocker, _)| blocker)
    }

    /// Lets the commands run again whose blocker has ended.
    pub fn unblock(&mut self, has_ended: impl Fn(&Blocker) -> bool, now: Instant) {
        let free: Vec<_> = self
            .blocked
            .extract_if(.., |(blocker, _)| has_ended(blocker))
            .collect();
        for (_, command) in free {
            let first = self.sagas.admit(command, &self.budgets);
            self.take_turn(first, now);
        }
    }

    /// The claims that would otherwise run out soon. They count as renewed from now.
    pub fn claims_to_renew(&mut self, now: Instant) -> Vec<(String, Claim)> {
        let old =
            (self.claims.iter_mut()).filter(|(_, (_, renewed))| now >= *renewed + CLAIM_TIME / 3);
        let renew = |(claim, (saga, renewed)): (&Claim, &mut (String, Instant))| {
            *renewed = now;
            (saga.clone(), *claim)
        };
        old.map(renew).collect()
    }

    pub fn has_released(&self) -> bool {
        !self.released.is_empty()
    }

    /// The claims to give back.
    pub fn take_released(&mut self) -> Vec<(String, Claim)> {
        std::mem::take(&mut self.released)
    }

    /// Takes no more commands, and spills all that has not begun, for other instances to take.
    pub fn stop(&mut self, now: Instant) {
        self.stopping = true;
        self.lanes[ENDINGS].max_delay = Duration::ZERO;
        for waiting in self.remove_where(|waiting| can_spill(&waiting.delivery)) {
            self.spill(waiting.delivery, now);
        }
    }

    /// Drops every delivery that is not running. Commands learn at once that they get no answer.
    pub fn abandon(&mut self) {
        self.stopping = true;
        self.remove_where(|_| true);
        self.blocked.clear();
        self.sagas = SagaQueues::default();
    }

    /// Whether it has no delivery. Outside calls may still be under way.
    pub fn is_empty(&self) -> bool {
        self.sagas.is_empty() && self.blocked.is_empty()
    }

    pub fn has_records(&self) -> bool {
        self.usage.record_bytes > 0
    }

    pub fn has_commands(&self) -> bool {
        self.usage.commands > 0
    }

    pub fn has_transactions(&self) -> bool {
        self.busy_workers > 0
    }

    /// Whether an outside call is under way, or its answer has yet to be recorded.
    pub fn has_calls(&self) -> bool {
        self.usage.attempts > 0 || self.handlers.iter().any(|own| own.outside && own.slots > 0)
    }
}

fn lane_index(handler: usize, queue: Queue) -> usize {
    match queue {
        Queue::Main => HANDLER_LANES + 2 * handler,
        Queue::Retry => HANDLER_LANES + 2 * handler + 1,
        Queue::Suspect => SUSPECTS,
    }
}

fn lane_of(delivery: &Delivery) -> usize {
    match (&delivery.target, &delivery.result) {
        (Target::NoHandler, _) => ENDINGS,
        (Target::Own(handler), None) => lane_index(*handler, delivery.queue),
        (Target::OtherBuild(_), _) | (_, Some(HandlerResult::Deferred(_))) => SPILLS,
        (_, Some(_)) => RESULTS,
    }
}
