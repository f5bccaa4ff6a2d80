//! Counts the memory that requests take, and decides how long a slow client may keep its part.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep},
};

use crate::limits::{
    BUSY_CLIENT_TIMEOUT, CLIENT_TIMEOUT, MAX_REQUEST_MEMORY, REQUEST_COPIES, REQUEST_OVERHEAD_BYTES,
};

/// A request whose head and body are larger than this is among the first to be refused.
const SMALL_REQUEST_BYTES: usize = 2 * 1024;

/// The most refused requests whose bodies are being read, so that their connections can be kept.
const MAX_DISCARDS: usize = 128;

/// Who may use how much of the memory. Each leaves some to the next, so that large orders do not
/// keep out a cancel or an operator, and no load makes a probe fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Priority {
    Large,
    Small,
    Probe,
}

impl Priority {
    /// That of a request of this many bytes.
    pub fn of_size(bytes: usize) -> Self {
        match bytes {
            ..=SMALL_REQUEST_BYTES => Self::Small,
            _ => Self::Large,
        }
    }

    fn ceiling(self) -> usize {
        match self {
            Self::Large => MAX_REQUEST_MEMORY / 16 * 14,
            Self::Small => MAX_REQUEST_MEMORY / 16 * 15,
            Self::Probe => MAX_REQUEST_MEMORY,
        }
    }
}

/// The memory that a request of this many bytes counts as.
pub(super) fn cost(bytes: usize) -> usize {
    REQUEST_OVERHEAD_BYTES + REQUEST_COPIES * bytes
}

pub(super) struct Budget {
    used: AtomicUsize,
    discards: Semaphore,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            used: AtomicUsize::new(0),
            discards: Semaphore::new(MAX_DISCARDS),
        }
    }
}

impl Budget {
    /// A reservation of nothing yet.
    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation {
            budget: self.clone(),
            bytes: 0,
        }
    }

    /// Whether so many more bytes would fit now.
    pub fn has_room(&self, bytes: usize, priority: Priority) -> bool {
        self.used.load(Relaxed) + bytes <= priority.ceiling()
    }

    /// Permission to read and drop one refused body.
    pub fn discard_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.discards.try_acquire().ok()
    }

    /// Runs `work`, which waits for a client. Gives `None` if that client is too slow.
    pub async fn wait_for_client<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let too_slow = async {
            let deadline = Instant::now() + CLIENT_TIMEOUT;
            loop {
                sleep(BUSY_CLIENT_TIMEOUT).await;
                let is_busy = self.used.load(Relaxed) > MAX_REQUEST_MEMORY / 2;
                if is_busy || Instant::now() >= deadline {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            value = work => Some(value),
            () = too_slow => None,
        }
    }
}

/// A part of the budget, which is given back when it is dropped.
pub(super) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    /// Grows to `bytes` in all, and says whether there was room.
    pub fn grow_to(&mut self, bytes: usize, priority: Priority) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let add = |used: usize| Some(used + more).filter(|used| *used <= priority.ceiling());
        let fits = self.budget.used.fetch_update(Relaxed, Relaxed, add).is_ok();
        if fits {
            self.bytes += more;
        }
        fits
    }

    /// Counts an answer, even past the limit: its request has taken effect and cannot be refused.
    pub fn cover_answer(&mut self, bytes: usize) {
        let more = (REQUEST_OVERHEAD_BYTES + bytes).saturating_sub(self.bytes);
        self.budget.used.fetch_add(more, Relaxed);
        self.bytes += more;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::MAX_WAITING_REQUESTS;

    /// Admits requests of this size until one is refused.
    fn fill(budget: &Arc<Budget>, bytes: usize, priority: Priority) -> Vec<Reservation> {
        let admit = || {
            let mut reservation = budget.reservation();
            (reservation.grow_to(cost(bytes), priority)).then_some(reservation)
        };
        std::iter::from_fn(admit).collect()
    }

    #[test]
    fn each_priority_leaves_room_for_the_next_and_all_of_it_comes_back() {
        let budget = Arc::default();
        let held = [Priority::Large, Priority::Small, Priority::Probe]
            .map(|priority| fill(&budget, 100, priority));
        assert!(held.iter().all(|requests| requests.len() > 100));
        assert!(budget.used.load(Relaxed) <= MAX_REQUEST_MEMORY);
        drop(held);
        assert_eq!(budget.used.load(Relaxed), 0);
    }

    #[test]
    fn there_is_room_for_a_thousand_requests_of_ten_kilobytes_or_all_small_ones_that_wait() {
        let room = |bytes| fill(&Arc::default(), bytes, Priority::of_size(bytes)).len();
        assert!(room(10_000) >= 1_024);
        assert!(room(SMALL_REQUEST_BYTES) > MAX_WAITING_REQUESTS);
    }

    #[test]
    fn a_large_answer_keeps_new_requests_out_until_it_is_sent() {
        let budget = Arc::<Budget>::default();
        let mut reservation = budget.reservation();
        reservation.cover_answer(MAX_REQUEST_MEMORY);
        assert!(!budget.has_room(cost(0), Priority::Small));
        drop(reservation);
        assert!(budget.has_room(cost(0), Priority::Small));
    }
}
