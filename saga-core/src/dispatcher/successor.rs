//! A worker can take its next event before its commit, so that one round trip ends a transaction and
//! starts the next. That is worth it for handlers that have a transaction for each event.

use std::sync::OnceLock;

use tokio::time::Instant;

use super::{Dispatcher, Disposition, Job, lane::Fill, lane_index};
use crate::delivery::Queue;

impl Dispatcher {
    /// Gives `job` its lane's next delivery as its successor, if the shares would let that lane have the
    /// worker again, and no other lane is starved of it. Returns whether it did.
    pub fn take_successor(&mut self, job: &Job, now: Instant) -> bool {
        let lane = job.lane();
        let runs_alone =
            |n: usize| self.handlers[n].runs_alone && lane == lane_index(n, Queue::Main);
        let is_ready = (self.lanes[lane].first()).is_some_and(|next| !next.delivery.is_abandoned());
        if !(job.handler.is_some_and(runs_alone) && is_ready) {
            return false;
        }
        // Lanes are asked as if the job had ended, since one may wait for its very worker or slot.
        self.occupy(job, -1);
        let is_starved = |n: usize| {
            let other = &self.lanes[n];
            (other.transactions == 0 || other.has_stalled(now))
                && other.is_due(now, usize::MAX)
                && self.allowance(n) > 0
        };
        let mut others = (0..self.lanes.len()).filter(|n| *n != lane);
        let is_allowed = self.allowance(lane) > 0 && !others.any(is_starved);
        self.occupy(job, 1);
        let next = is_allowed.then(|| self.lanes[lane].take(now, &mut Fill::up_to(1)).pop());
        (next.flatten()).is_some_and(|next| job.successor.set(next.delivery).is_ok())
    }

    /// Ends a job that has committed, and gives the job of its successor if it has one.
    pub fn finish_and_go_on(
        &mut self,
        mut job: Job,
        dispositions: Vec<Disposition>,
        now: Instant,
    ) -> Option<Job> {
        let next = job.successor.take().map(|delivery| Job {
            deliveries: vec![delivery],
            was_too_large: false,
            successor: OnceLock::new(),
            parts: job.parts.clone(),
            ..job
        });
        self.finish(job, dispositions, now);
        next.inspect(|next| self.occupy(next, 1))
    }
}
