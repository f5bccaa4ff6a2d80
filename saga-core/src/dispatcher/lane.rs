//! Deliveries that are ready to run, and that can share a transaction.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::Waiting;
use crate::delivery::Delivery;

/// The most memory that the deliveries of one transaction take. Running it takes many times that.
pub(super) const BATCH_BYTES: usize = 768 << 10;

/// A batch that has run this long no longer keeps the next from starting.
pub(super) const STALLED: Duration = Duration::from_millis(100);

/// How full a transaction is, as deliveries are taken for it.
pub(super) struct Fill {
    most: usize,
    count: usize,
    bytes: usize,
}

impl Fill {
    pub fn up_to(most: usize) -> Self {
        Self {
            most,
            count: 0,
            bytes: 0,
        }
    }

    /// Counts a delivery, if it fits.
    fn add(&mut self, delivery: &Delivery) -> bool {
        let most = self.most.min(delivery.max_batch);
        let fits = self.count < most && self.bytes < BATCH_BYTES;
        if fits {
            *self = Self {
                most,
                count: self.count + 1,
                bytes: self.bytes + delivery.bytes(),
            };
        }
        fits
    }
}

pub(super) struct Lane {
    ready: VecDeque<Waiting>,
    /// The memory that the ready deliveries take, and how many of them the scheduler claimed.
    pub bytes: usize,
    pub scheduled: usize,
    /// Its transactions, and how much of its handler's `concurrency` those and its calls use.
    pub transactions: usize,
    pub slots: usize,
    last_start: Option<Instant>,
    /// The most deliveries in its next transaction.
    pub batch: usize,
    max_batch: usize,
    /// Whether its last batch failed, or took too long.
    pub is_troubled: bool,
    /// How long a delivery waits for others to share its transaction.
    pub max_delay: Duration,
    /// How many deliveries it finished in the last period, and so far in this one.
    pub finished: [usize; 2],
}

impl Lane {
    pub fn new(batch: usize) -> Self {
        Self {
            ready: VecDeque::new(),
            bytes: 0,
            scheduled: 0,
            transactions: 0,
            slots: 0,
            last_start: None,
            batch,
            max_batch: batch,
            is_troubled: false,
            max_delay: Duration::ZERO,
            finished: [0, 0],
        }
    }

    pub fn len(&self) -> usize {
        self.ready.len()
    }

    pub fn first(&self) -> Option<&Waiting> {
        self.ready.front()
    }

    /// One that has been in a transaction before goes `first`, to keep its place.
    pub fn push(&mut self, waiting: Waiting, first: bool) {
        self.bytes += waiting.delivery.bytes();
        self.scheduled += usize::from(waiting.delivery.is_scheduled());
        match first {
            true => self.ready.push_front(waiting),
            false => self.ready.push_back(waiting),
        }
    }

    fn uncount(&mut self, removed: &[Waiting]) {
        for Waiting { delivery, .. } in removed {
            self.bytes -= delivery.bytes();
            self.scheduled -= usize::from(delivery.is_scheduled());
        }
    }

    /// Removes those that match, apart from the first `keep`.
    pub fn remove_where(&mut self, keep: usize, remove: impl Fn(&Waiting) -> bool) -> Vec<Waiting> {
        if !self.ready.iter().skip(keep).any(&remove) {
            return Vec::new();
        }
        let (removed, kept): (Vec<_>, Vec<_>) = self.ready.drain(keep..).partition(remove);
        self.ready.extend(kept);
        self.uncount(&removed);
        removed
    }

    /// A batch is whatever arrived while the last one ran, so the next one starts when that has ended
    /// or stalled. Transactions that have to be small, since only `most` may start or larger ones
    /// went wrong, run side by side instead.
    pub fn is_due(&self, now: Instant, most: usize) -> bool {
        let Some(first) = self.first() else {
            return false;
        };
        let size = most.min(self.batch).min(first.delivery.max_batch);
        let is_full = self.len() >= size || self.bytes >= BATCH_BYTES;
        let is_small = size < self.max_batch.max(2);
        let has_gathered = now >= first.since + self.max_delay;
        is_full && is_small
            || (is_full || has_gathered) && (self.transactions == 0 || self.has_stalled(now))
    }

    /// Whether it has started no transaction for a while.
    pub fn has_stalled(&self, now: Instant) -> bool {
        self.last_start.is_none_or(|start| now >= start + STALLED)
    }

    /// Whether it has a whole transaction's worth by itself.
    pub fn is_full(&self) -> bool {
        self.len() >= self.max_batch || self.bytes >= BATCH_BYTES
    }

    /// Sizes the next batch by how one of `size` deliveries has ended. Events that are slow, or
    /// that fail, are better run in small batches.
    pub fn end_batch(&mut self, size: usize, finished: usize, was_too_large: bool) {
        self.finished[1] += finished;
        self.is_troubled = was_too_large;
        self.batch = match (was_too_large, finished) {
            (true, 0) => size.div_ceil(2),
            (true, _) => finished,
            (false, _) => self.batch.max(2 * finished).min(self.max_batch),
        };
    }

    /// Its deliveries for the next transaction.
    pub fn take(&mut self, now: Instant, fill: &mut Fill) -> Vec<Waiting> {
        let candidates = self.ready.iter().take(self.batch);
        let count = candidates
            .take_while(|next| fill.add(&next.delivery))
            .count();
        let taken: Vec<_> = self.ready.drain(..count).collect();
        self.uncount(&taken);
        self.last_start = Some(now);
        taken
    }
}

impl Waiting {
    pub(super) fn new(delivery: Delivery, now: Instant) -> Self {
        Self {
            delivery,
            since: now,
        }
    }
}
