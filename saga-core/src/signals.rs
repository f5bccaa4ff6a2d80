//! Wakes the relay and the scheduler after a commit in this process. The scheduler polls for both.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// How often the tables are polled for what another process or plain SQL has written.
pub(crate) const POLL: Duration = Duration::from_millis(250);

/// How long events that no saga waits for may be delayed, so that they can go with others.
pub(crate) const GATHER: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Signals {
    topics: Mutex<Vec<(String, Duration)>>,
    pub relay: Notify,
    due: Mutex<Option<Instant>>,
    pub scheduler: Notify,
    expected: Mutex<Option<Instant>>,
}

impl Signals {
    /// This topic has new rows in the outbox. They can wait until `max_delay` after its last round.
    pub fn publish(&self, topic: &str, max_delay: Duration) {
        let mut known = self.topics.lock();
        match known.iter_mut().find(|(known, _)| known == topic) {
            Some((_, least)) => *least = max_delay.min(*least),
            None => known.push((topic.to_owned(), max_delay)),
        }
        self.relay.notify_one();
    }

    pub fn take_topics(&self) -> Vec<(String, Duration)> {
        std::mem::take(&mut self.topics.lock())
    }

    /// A pending row is due after `delay`.
    pub fn due_in(&self, delay: Duration) {
        let (at, mut due) = (Instant::now() + delay.min(POLL), self.due.lock());
        if delay < POLL && due.is_none_or(|due| at < due) {
            *due = Some(at);
            self.scheduler.notify_one();
        }
    }

    pub fn take_due(&self) -> Option<Instant> {
        self.due.lock().take()
    }

    /// The application has emitted in a transaction of its own, whose commit cannot be seen from
    /// here. So the tables are polled more often for a while.
    pub fn expect(&self) {
        *self.expected.lock() = Some(Instant::now());
        self.scheduler.notify_one();
    }

    /// The time from one poll to the next.
    pub fn poll_interval(&self) -> Duration {
        self.expected.lock().map_or(POLL, |at| {
            at.elapsed().clamp(Duration::from_millis(3), POLL)
        })
    }
}
