//! Deliveries that are ready for one handler, and how many may run at once.

use std::{collections::VecDeque, ops::Range, time::Duration};

use tokio::time::Instant;

use super::{Delivery, tempo::Tempo};
use crate::{
    handler::{Code, MAX_BATCH},
    manifest::Registered,
};

/// The most data in one transaction. It takes about twenty times that in memory.
pub(super) const BATCH_BYTES: usize = 512 << 10;

/// A batch that has run this long no longer keeps the next from starting.
const STALLED: Duration = Duration::from_millis(250);

/// How long endings wait for each other. Nothing waits for them.
const LINGER: Duration = Duration::from_millis(100);

/// A batch of at least `REST_AFTER` deliveries that took long says that the machine is busy. The
/// next then gathers for as long again, within `REST`, so that fewer transactions do the work.
const REST_AFTER: usize = 8;
const REST: Range<Duration> = Duration::from_millis(5)..Duration::from_millis(25);

const OUTSIDE_CALLS: usize = 32;

pub(super) struct Lane {
    pub ready: VecDeque<Delivery>,
    pub running: usize,
    limit: usize,
    batch: usize,
    /// One batch at a time, unless it stalls: what arrives meanwhile forms the next.
    paced: bool,
    pub tempo: Tempo,
    linger: Duration,
    /// Each delivery counts towards the limit, and not each transaction.
    pub outside: bool,
    started: Instant,
    rests_until: Instant,
    /// Its last transaction ran no handler, so the next only sorts out duplicates and fences.
    pub screen: bool,
    /// Deliveries taken since the queue last checked on it.
    pub taken: usize,
    pub slow: bool,
    /// Its claimed rows that are in memory.
    pub rows: usize,
    /// Its local events that came straight from the transactions that emitted them.
    pub direct: usize,
}

impl Lane {
    fn new(limit: usize, batch: usize, paced: bool) -> Self {
        Self {
            ready: VecDeque::new(),
            running: 0,
            limit,
            batch,
            paced,
            tempo: Tempo::default(),
            linger: Duration::ZERO,
            outside: false,
            started: Instant::now(),
            rests_until: Instant::now(),
            screen: false,
            taken: 0,
            slow: false,
            rows: 0,
            direct: 0,
        }
    }

    /// For deliveries that run no handler.
    pub fn books() -> Self {
        Self::new(2, MAX_BATCH, true)
    }

    pub fn endings() -> Self {
        Self {
            linger: LINGER,
            ..Self::books()
        }
    }

    pub fn suspects() -> Self {
        Self::new(1, 1, false)
    }

    /// By default a handler leaves a third of the workers to the others.
    pub fn of(handler: &Registered, workers: usize) -> Self {
        let share = (workers * 2).div_ceil(3).min(workers - 1).max(1);
        match (
            &handler.spec.code,
            handler.spec.concurrency,
            handler.batch(),
        ) {
            (Code::Outside(_), limit, _) => Self {
                outside: true,
                ..Self::new(limit.unwrap_or(OUTSIDE_CALLS), MAX_BATCH, false)
            },
            (_, Some(limit), batch) => Self::new(limit, batch, false),
            (_, None, 1) => Self::new(share, 1, false),
            (Code::Plain(_), None, batch) => Self::new(share, batch, true),
            (_, None, batch) => Self::new(share.min(4), batch, true),
        }
    }

    /// How many claimed rows keep it busy.
    pub fn appetite(&self) -> usize {
        if self.outside {
            2 * self.limit
        } else {
            (2 * self.batch).max(8 * self.limit)
        }
    }

    /// The size of its batches, if they are to run side by side.
    fn spread(&self) -> Option<usize> {
        let size = self.tempo.spread().filter(|_| self.paced)?;
        Some(size.min(self.batch))
    }

    fn is_paced(&self) -> bool {
        self.paced && self.spread().is_none()
    }

    pub fn can_start(&self, now: Instant, hurry: bool) -> bool {
        let Some(first) = self.ready.front() else {
            return false;
        };
        self.running < self.limit
            && (self.running == 0 || !self.is_paced() || now >= self.started + STALLED)
            && (hurry
                || now >= self.rests_until.max(first.queued_at + self.linger)
                || self.ready.len() >= self.batch)
    }

    /// Its transaction of `size` deliveries has ended.
    pub fn rest(&mut self, size: usize) {
        let now = Instant::now();
        let took = now.saturating_duration_since(self.started);
        if self.is_paced() && size >= REST_AFTER && took >= REST.start {
            self.rests_until = now + took.min(REST.end);
        }
    }

    /// The next transaction's deliveries, and whether it is only to screen them.
    pub fn take(&mut self, now: Instant, most: usize) -> (Vec<Delivery>, bool) {
        let screen = self.screen && self.batch == 1 && self.ready.len() > 1;
        let mut most = most.min(match () {
            () if screen => MAX_BATCH,
            () if self.outside => self.batch.min(self.limit - self.running),
            () => self.spread().unwrap_or(self.batch),
        });
        let (mut count, mut bytes) = (0, 0);
        for delivery in &self.ready {
            most = most.min(delivery.cap);
            if count >= most || bytes > BATCH_BYTES {
                break;
            }
            count += 1;
            bytes += delivery.event.data.len();
        }
        self.running += if self.outside { count } else { 1 };
        self.taken += count;
        self.started = now;
        (self.ready.drain(..count).collect(), screen && count > 1)
    }
}
