//! How much waits in memory, and what becomes of the rest.
//!
//! A source (Kafka, the pending table, commands), a handler and a saga each have a budget. A source
//! over its budget is not read. A handler's or a saga's excess is *spilled*: a record is stored in
//! the pending table, and a row goes back to it. A command that does not fit is refused.

use std::time::Duration;

use tokio::time::Instant;

use super::{Dispatcher, HANDLER_LANES, SUSPECTS, lane_index};
use crate::{
    delivery::{Delivery, Queue, SubmitError, Target},
    limits::{MAX_WAITING_COMMAND_BYTES, MAX_WAITING_COMMANDS, MAX_WAITING_COMMANDS_OF_SAGA},
};

/// A handler is behind when a delivery has been ready for this long. It then keeps in memory what
/// it can do in `BACKLOG_PERIODS` such periods, going by the last one.
pub(super) const PERIOD: Duration = Duration::from_millis(500);
const BACKLOG_PERIODS: usize = 4;

/// However slow their handler is, this many commands may wait for it, so that a burst is not refused.
const FEW_COMMANDS: usize = 1_024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budgets {
    /// For records, and again for rows.
    pub source_bytes: usize,
    /// New local events go straight to a handler while less than this waits for it.
    pub handler_bytes: usize,
    /// A limit on every handler's [prefetch](Dispatcher::prefetch).
    pub most_prefetch: usize,
    pub saga_events: usize,
    pub saga_bytes: usize,
}

impl Default for Budgets {
    fn default() -> Self {
        Self {
            source_bytes: 16 << 20,
            handler_bytes: 1 << 20,
            most_prefetch: usize::MAX,
            saga_events: 32,
            saga_bytes: 2 << 20,
        }
    }
}

/// What each source has in memory, from its arrival until it is finished.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Usage {
    pub record_bytes: usize,
    pub row_bytes: usize,
    pub command_bytes: usize,
    pub commands: usize,
    /// Deliveries whose attempt has been counted: above all, the answers of outside calls.
    pub attempts: usize,
}

impl Usage {
    pub fn count(&mut self, delivery: &Delivery, sign: isize) {
        let bytes = match delivery.claim() {
            Some(_) => &mut self.row_bytes,
            None if delivery.is_command() => &mut self.command_bytes,
            None => &mut self.record_bytes,
        };
        *bytes = bytes.strict_add_signed(sign * delivery.bytes() as isize);
        if delivery.counted {
            self.attempts = self.attempts.strict_add_signed(sign);
        }
        if delivery.is_command() {
            self.commands = self.commands.strict_add_signed(sign);
        }
    }
}

impl Dispatcher {
    /// Whether the consumer may hand over more records.
    pub fn has_room_for_records(&self) -> bool {
        self.usage.record_bytes < self.budgets.source_bytes
    }

    /// For each handler, whether a new local event can go straight to it. Else it waits in its table.
    pub fn room_for_local_events(&self, now: Instant) -> Vec<bool> {
        let has_room = !self.stopping && self.usage.row_bytes < self.budgets.source_bytes;
        let fits = |handler| {
            let lane = lane_index(handler, Queue::Main);
            self.lanes[lane].bytes < self.budgets.handler_bytes
                && !self.is_over_budget(lane, 0, now)
        };
        (0..self.handlers.len())
            .map(|handler| has_room && fits(handler))
            .collect()
    }

    /// How many more due rows to claim from a handler's queue: none until there is room for a good many.
    pub fn room_for_rows(&self, handler: usize, queue: Queue) -> usize {
        let index = lane_index(handler, queue);
        let (lane, prefetch) = (&self.lanes[index], self.prefetch(index));
        // Other handlers' rows must not use up the budget of one that has none.
        let budget = self.budgets.source_bytes * if lane.scheduled == 0 { 2 } else { 1 };
        let has_room = self.usage.row_bytes < budget;
        match !self.stopping && has_room && lane.scheduled <= prefetch / 2 {
            true => prefetch - lane.scheduled,
            false => 0,
        }
    }

    /// The sagas for which no more rows should be claimed for now.
    pub fn crowded_sagas(&self) -> Vec<String> {
        self.sagas.crowded.iter().cloned().collect()
    }

    pub fn is_crowded(&self, saga: &str) -> bool {
        self.sagas.crowded.contains(saga)
    }

    /// A handler whose circuit breaker is open gets one row at a time.
    pub fn has_room_for_probe(&self, handler: usize) -> bool {
        let lanes =
            [Queue::Main, Queue::Retry].map(|queue| &self.lanes[lane_index(handler, queue)]);
        !self.stopping
            && lanes
                .iter()
                .all(|lane| lane.scheduled + lane.transactions == 0)
    }

    /// How many ready deliveries keep a lane busy.
    fn prefetch(&self, lane: usize) -> usize {
        let (limit, outside) = match lane.checked_sub(HANDLER_LANES) {
            Some(n) => (
                self.handlers[n / 2].concurrency,
                self.handlers[n / 2].outside,
            ),
            None => (1, false),
        };
        let prefetch = match outside {
            true => limit.saturating_mul(2),
            false => (2 * self.lanes[lane].batch).max(8 * limit.min(self.workers)),
        };
        prefetch.min(self.budgets.most_prefetch)
    }

    /// How many deliveries a lane keeps in memory, if it is behind.
    fn backlog_budget(&self, index: usize, now: Instant) -> Option<usize> {
        let lane = &self.lanes[index];
        let is_behind = now >= lane.first()?.since + PERIOD;
        let finished = lane.finished[0].max(lane.finished[1]);
        is_behind.then(|| self.prefetch(index).max(BACKLOG_PERIODS * finished))
    }

    fn is_over_budget(&self, lane: usize, at_least: usize, now: Instant) -> bool {
        (self.backlog_budget(lane, now))
            .is_some_and(|most| self.lanes[lane].len() >= most.max(at_least))
    }

    pub fn submit_command(&mut self, command: Delivery, now: Instant) -> Result<(), SubmitError> {
        if self.stopping {
            return Err(SubmitError::Unavailable(
                "the service is stopping".to_owned(),
            ));
        }
        let is_behind =
            |handler| self.is_over_budget(lane_index(handler, Queue::Main), FEW_COMMANDS, now);
        if self.usage.commands >= MAX_WAITING_COMMANDS
            || self.usage.command_bytes + command.bytes() > MAX_WAITING_COMMAND_BYTES
            || self.sagas.commands(&command.event.saga) >= MAX_WAITING_COMMANDS_OF_SAGA
            || matches!(command.target, Target::Own(handler) if is_behind(handler))
        {
            return Err(SubmitError::Busy);
        }
        self.submit(command, now);
        Ok(())
    }

    /// Spills what each handler that is behind has beyond its budget. What the scheduler claimed is
    /// within the prefetch, and stays: or else new events would starve the stored ones.
    pub(super) fn spill_backlogs(&mut self, now: Instant) {
        for lane in SUSPECTS..self.lanes.len() {
            let Some(budget) = self.backlog_budget(lane, now) else {
                continue;
            };
            let excess = self.lanes[lane].remove_where(budget, |waiting| {
                can_spill(&waiting.delivery) && !waiting.delivery.is_scheduled()
            });
            for waiting in excess {
                self.spill(waiting.delivery, now);
            }
        }
    }
}

/// Whether nothing is lost if it leaves memory.
pub(super) fn can_spill(delivery: &Delivery) -> bool {
    let has_begun = delivery.result.is_some() || delivery.counted;
    !has_begun && !delivery.is_command() && delivery.target != Target::NoHandler
}
