//! A worker can take its next event before its commit, so that one round trip ends a transaction and
//! starts the next. That is worth it for handlers that have a transaction for each event.

use std::sync::OnceLock;

use tokio::time::Instant;

use super::{
    Dispatcher, Disposition, Job,
    lane::{Fill, Lane},
    lane_index,
};
use crate::delivery::Queue;

impl Dispatcher {
    /// Gives `job` its lane's next delivery as its successor, if the shares would let that lane have the
    /// worker again. Returns whether it did.
    pub fn take_successor(&mut self, job: &Job, now: Instant) -> bool {
        let lane = job.lane();
        let runs_alone =
            |n: usize| self.handlers[n].runs_alone && lane == lane_index(n, Queue::Main);
        // A lane that has no worker goes first: there may be no other, or no connection for one.
        let has_no_worker = |other: &Lane| other.transactions == 0 && other.is_due(now, usize::MAX);
        let keeps_none_waiting = || {
            let mut all = self.lanes.iter().enumerate();
            !all.any(|(n, other)| {
                has_no_worker(other) && (self.busy_workers == self.workers || self.allowance(n) > 0)
            })
        };
        let is_ready = (self.lanes[lane].first()).is_some_and(|next| !next.delivery.is_abandoned());
        if !(job.handler.is_some_and(runs_alone) && is_ready && keeps_none_waiting()) {
            return false;
        }
        self.occupy(job, -1);
        let is_allowed = self.allowance(lane) > 0;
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
