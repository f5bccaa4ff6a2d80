//! Plain functions run no SQL of their own, so several of them can share a transaction.

use tokio::time::Instant;

use super::{Dispatcher, lane::STALLED, lane_index};
use crate::delivery::Queue;

#[derive(Default)]
pub(super) struct SharedJobs {
    pub running: usize,
    pub last_start: Option<Instant>,
}

impl Dispatcher {
    /// Whether a lane has new events for a plain function. One that is in trouble runs by itself.
    pub(super) fn can_share(&self, index: usize) -> bool {
        let lane = &self.lanes[index];
        let is_function =
            |n: usize| self.handlers[n].is_function && index == lane_index(n, Queue::Main);
        self.handler_of(index).is_some_and(is_function)
            && !lane.is_troubled
            && lane
                .first()
                .is_some_and(|first| first.delivery.max_batch == usize::MAX)
    }

    /// Whether a lane should leave its deliveries to the next shared job. As in a single lane, that
    /// takes whatever arrived while the last one ran.
    pub(super) fn awaits_shared(&self, lane: usize, now: Instant) -> bool {
        let has_stalled = (self.shared.last_start).is_none_or(|start| now >= start + STALLED);
        self.shared.running > 0
            && !has_stalled
            && self.can_share(lane)
            && !self.lanes[lane].is_full()
    }

    /// The lanes that can add their deliveries to a shared job now, in turn from the one after `lead`.
    pub(super) fn guests_of(&self, lead: usize) -> Vec<usize> {
        let in_turn = (1..self.lanes.len()).map(|n| (lead + n) % self.lanes.len());
        let is_free =
            |lane: &usize| self.lanes[*lane].transactions == 0 && self.allowance(*lane) > 0;
        in_turn
            .filter(|lane| self.can_share(*lane))
            .filter(is_free)
            .collect()
    }
}
