//! How many workers and calls each lane may have at once.

use tokio::time::Instant;

use super::{CallSlot, Dispatcher, HANDLER_LANES, Job, SUSPECTS};
use crate::{
    delivery::Target,
    handler::{Code, MAX_BATCH},
    manifest::{Registered, is_compensation},
};

/// The default `concurrency` of an outside call.
const OUTSIDE_CALLS: usize = 32;

/// Each batch holds a lock for every saga in it, and the server's lock table is small and shared.
const LARGE_BATCHES: usize = 4;

pub(super) struct Handler {
    /// The most transactions at once or, if it is `outside`, the most calls.
    pub concurrency: usize,
    pub slots: usize,
    pub batch: usize,
    pub outside: bool,
    /// Whether it is a plain function.
    pub is_function: bool,
    /// Whether each of its events has a transaction to itself.
    pub runs_alone: bool,
    pub is_compensation: bool,
}

impl Handler {
    pub fn new(own: &Registered) -> Self {
        let (concurrency, batch) = match own.spec.code {
            Code::Plain(_) => (usize::MAX, own.batch()),
            Code::Function(_) | Code::Batch(_) => (LARGE_BATCHES, own.batch()),
            Code::Outside(_) => (OUTSIDE_CALLS, MAX_BATCH),
        };
        Self {
            concurrency: own.spec.concurrency.unwrap_or(concurrency),
            slots: 0,
            batch,
            outside: own.is_outside(),
            runs_alone: own.runs_sql() && batch == 1,
            is_function: matches!(own.spec.code, Code::Function(_)),
            is_compensation: is_compensation(&own.id),
        }
    }
}

impl Dispatcher {
    /// The handler that a lane's next transaction would run.
    pub(super) fn handler_of(&self, lane: usize) -> Option<usize> {
        match self.lanes[lane].first()?.delivery.target {
            Target::Own(handler) if lane >= SUSPECTS => Some(handler),
            _ => None,
        }
    }

    /// How many deliveries a lane may start now, as far as the shares go.
    pub(super) fn allowance(&self, index: usize) -> usize {
        let (lane, free) = (&self.lanes[index], self.workers - self.busy_workers);
        let is_retries = index >= HANDLER_LANES && (index - HANDLER_LANES) % 2 == 1;
        // The more workers a lane has, the more must be free for it to get another. So a main lane
        // gets about two thirds of them.
        let share = if is_retries || index < SUSPECTS {
            free / 2
        } else {
            2 * free
        };
        // The last worker is kept for a handler that has none.
        let has_worker = match index.checked_sub(HANDLER_LANES) {
            Some(n) => lane.transactions + self.lanes[HANDLER_LANES + (n ^ 1)].transactions > 0,
            None => lane.transactions > 0,
        };
        if free <= usize::from(has_worker) || lane.transactions >= share.max(1) {
            return 0;
        }
        let Some(handler) = self.handler_of(index).map(|n| &self.handlers[n]) else {
            return usize::MAX;
        };
        let lane_slots = match index {
            SUSPECTS => 1,
            _ if is_retries => handler.concurrency.div_ceil(2),
            _ => handler.concurrency,
        };
        match (handler.concurrency - handler.slots).min(lane_slots - lane.slots) {
            slots if handler.outside || slots == 0 => slots,
            _ => usize::MAX,
        }
    }

    pub(super) fn next_lane(&self, now: Instant) -> Option<(usize, usize)> {
        let in_turn = (1..=self.lanes.len()).map(|n| (self.last_lane + n) % self.lanes.len());
        (in_turn.filter(|lane| self.lanes[*lane].len() > 0))
            .map(|lane| (lane, self.allowance(lane)))
            .find(|(lane, most)| {
                *most > 0 && self.lanes[*lane].is_due(now, *most) && !self.awaits_shared(*lane, now)
            })
    }

    /// Counts a job's worker and its slots as taken or, with a `sign` of -1, as free again.
    pub(super) fn occupy(&mut self, job: &Job, sign: isize) {
        self.busy_workers = self.busy_workers.strict_add_signed(sign);
        if job.is_shared {
            self.shared.running = self.shared.running.strict_add_signed(sign);
        }
        for part in &job.parts {
            let lane = &mut self.lanes[part.lane];
            lane.transactions = lane.transactions.strict_add_signed(sign);
            if let Some(slot) = part.slot() {
                let calls = self.handlers[slot.handler].outside.then_some(part.size);
                self.occupy_slots(slot, sign * calls.unwrap_or(1) as isize);
            }
        }
    }

    pub(super) fn occupy_slots(&mut self, CallSlot { lane, handler }: CallSlot, count: isize) {
        for slots in [
            &mut self.lanes[lane].slots,
            &mut self.handlers[handler].slots,
        ] {
            *slots = slots.strict_add_signed(count);
        }
    }
}
