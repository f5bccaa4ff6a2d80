//! Those who wait for a saga to end.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};

use crate::event::{Effects, Emitted, Ending, Event};

/// The shortest and the longest time between two looks at one saga in the database.
const SOONEST: Duration = Duration::from_millis(4);
const LATEST: Duration = Duration::from_millis(250);

/// How a saga ended, as this service saw it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ended {
    /// Its ending, or `None` if it has been purged since.
    pub ending: Option<Ending>,
    /// What the handler that ended it emitted. Empty if another service ended it.
    pub effects: Effects,
}

impl Ended {
    /// The first `E` among those events, if any.
    pub fn get<E: Event>(&self) -> anyhow::Result<Option<E>> {
        self.effects.get()
    }
}

struct Waiting {
    senders: Vec<oneshot::Sender<Ended>>,
    since: Instant,
    look: Instant,
}

/// An ending in this process wakes them at once. One in another is found by polling.
#[derive(Default)]
pub(crate) struct Waiters {
    inner: Mutex<Inner>,
    pub first: Notify,
}

#[derive(Default)]
struct Inner {
    sagas: HashMap<String, Waiting>,
    /// A moving average of how long a wait takes when it ends in this process.
    usual: Duration,
    /// A moving average of the share of waits that a poll ends, because other instances are at work.
    found: f32,
}

impl Inner {
    fn has_company(&self) -> bool {
        self.found > 0.05
    }
}

impl Waiters {
    pub fn wait(&self, saga: &str) -> oneshot::Receiver<Ended> {
        let (sender, receiver) = oneshot::channel();
        let (since, mut inner) = (Instant::now(), self.inner.lock());
        let first_look = if inner.has_company() {
            inner.usual * 3 / 4
        } else {
            inner.usual * 2 + 10 * SOONEST
        };
        if inner.sagas.is_empty() {
            self.first.notify_one();
        }
        let waiting = Waiting {
            senders: Vec::new(),
            since,
            look: since + first_look.max(SOONEST),
        };
        inner
            .sagas
            .entry(saga.to_owned())
            .or_insert(waiting)
            .senders
            .push(sender);
        receiver
    }

    /// Whether anybody waits.
    pub fn any(&self) -> bool {
        let live = |waiting: &Waiting| waiting.senders.iter().any(|own| !own.is_closed());
        self.inner.lock().sagas.values().any(live)
    }

    /// The saga ended in this process.
    pub fn ended(&self, saga: &str, ending: Ending, events: &[Emitted]) {
        let mut inner = self.inner.lock();
        if let Some(waiting) = inner.sagas.remove(saga) {
            inner.usual = (inner.usual * 15 + waiting.since.elapsed().min(2 * LATEST)) / 16;
            inner.found *= 7.0 / 8.0;
            waiting.wake(Ended {
                ending: Some(ending),
                effects: events.iter().cloned().collect(),
            });
        }
    }

    /// A poll found that the saga has ended.
    pub fn found(&self, saga: &str, ended: Ended) {
        let mut inner = self.inner.lock();
        if let Some(waiting) = inner.sagas.remove(saga) {
            inner.found = (inner.found * 7.0 + 1.0) / 8.0;
            waiting.wake(ended);
        }
    }

    /// The sagas to look up now, and how long to rest afterwards: `None` if nobody waits.
    pub fn due(&self) -> (Vec<String>, Option<Duration>) {
        let (now, mut inner) = (Instant::now(), self.inner.lock());
        let mut due = Vec::new();
        inner.sagas.retain(|saga, waiting| {
            if waiting.look <= now {
                waiting.senders.retain(|sender| !sender.is_closed());
                waiting.look = now + ((now - waiting.since) / 5).clamp(SOONEST, LATEST);
                due.push(saga.clone());
            }
            !waiting.senders.is_empty()
        });
        let rest = if inner.has_company() {
            (inner.usual / 8).max(SOONEST)
        } else {
            10 * SOONEST
        };
        (due, (!inner.sagas.is_empty()).then_some(rest))
    }
}

impl Waiting {
    fn wake(self, ended: Ended) {
        let copies = std::iter::repeat_n(ended, self.senders.len());
        self.senders
            .into_iter()
            .zip(copies)
            .for_each(|(sender, ended)| _ = sender.send(ended));
    }
}
