//! Where the next poll starts to look in each queue.
//!
//! While any transaction on the server stays open, vacuum cannot remove finished rows, and a poll
//! from the start would walk past them all. So a poll can go on from where the last one found its
//! first row. A row that is written with an earlier time is found by the next full poll.

use std::time::Duration;

use tokio::time::Instant;

use crate::transition::Micros;

/// Full polls get at most one part in so many of the time. That is nearly every poll, unless they are slow.
const FULL_POLL_SHARE: u32 = 20;

/// The longest time between full polls, however slow one was.
const LONGEST_GAP: Duration = Duration::from_secs(5);

/// A row's due time is taken a little before it commits.
const MARGIN: Micros = 1_000_000;

#[derive(Default)]
pub(crate) struct Bookmarks {
    since: Vec<Option<Micros>>,
    next_full_poll: Option<Instant>,
}

impl Bookmarks {
    /// For a poll that starts now. It is empty for a full poll.
    pub fn since(&self, now: Instant) -> &[Option<Micros>] {
        match Some(now) >= self.next_full_poll {
            true => &[],
            false => &self.since,
        }
    }

    /// The bookmark of the `n`th queue.
    pub fn of(&self, n: usize) -> Option<Micros> {
        self.since[n]
    }

    /// Takes in the first due times that a poll found, at the database's time `polled`.
    pub fn update(
        &mut self,
        due: &[Option<Micros>],
        polled: Micros,
        started: Instant,
        ended: Instant,
    ) {
        if self.since(started).is_empty() {
            self.next_full_poll =
                Some(started + (FULL_POLL_SHARE * (ended - started)).min(LONGEST_GAP));
        }
        // A time before 1970 may not be exact as a number, so such a queue is read from its start.
        let bookmark = |due: &Option<Micros>| {
            Some(due.unwrap_or(polled).min(polled) - MARGIN).filter(|time| *time > 0)
        };
        self.since = due.iter().map(bookmark).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_full_polls_are_rare_and_the_others_miss_no_row_that_was_seen() {
        let (mut bookmarks, start) = (Bookmarks::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        assert!(bookmarks.since(start).is_empty());
        let due = [None, Some(5 * MARGIN), Some(99 * MARGIN), Some(-1)];
        bookmarks.update(&due, 10 * MARGIN, start, at(50));
        let expected = [Some(9 * MARGIN), Some(4 * MARGIN), Some(9 * MARGIN), None];
        assert_eq!(bookmarks.since(at(999)), expected);
        bookmarks.update(&due, 11 * MARGIN, at(900), at(990));
        assert!(bookmarks.since(at(1_000)).is_empty());
    }
}
