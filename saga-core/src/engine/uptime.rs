//! When this instance could send a command and read its reply.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::Engine;
use crate::{
    delivery::{Deferral, Delivery, HandlerResult},
    transition::{History, micros},
};

/// Kafka is asked every two seconds. A longer silence than this was an outage.
const SILENCE: Duration = Duration::from_secs(5);

/// How long the link must have stood before a reply is given up, unless its timeout is shorter.
/// The group has to form again, and a new process knows nothing of earlier outages.
const SETTLE: Duration = Duration::from_secs(30);

/// The least time by which a reply's deadline is put off.
const PUT_OFF: Duration = Duration::from_millis(250);

const MOST_SPANS: usize = 1_000;

pub(crate) struct Uptime {
    /// What came before is unknown, and counts as up, or each deploy would restart a long timeout.
    origin: Instant,
    /// From the first to the last of each unbroken row of Kafka's answers.
    spans: VecDeque<(Instant, Instant)>,
    up: bool,
}

impl Uptime {
    pub fn new(origin: Instant) -> Self {
        Self {
            origin,
            spans: VecDeque::new(),
            up: false,
        }
    }

    /// Takes the time of Kafka's last answer, or `None` while events cannot flow. Only time
    /// between answers counts, since an outage is noticed some seconds after it began.
    pub fn observe(&mut self, answered: Option<Instant>) {
        let was_up = std::mem::replace(&mut self.up, answered.is_some());
        let Some(at) = answered else { return };
        match self.spans.back_mut() {
            Some((_, last)) if was_up && at - *last <= SILENCE => *last = at,
            _ => self.spans.push_back((at, at)),
        }
        if self.spans.len() > MOST_SPANS
            && let Some((_, end)) = self.spans.pop_front()
        {
            self.origin = end;
        }
    }

    /// What is left at `now` of a `timeout` that began `age` ago.
    pub fn left(&self, timeout: Duration, age: Duration, now: Instant) -> Duration {
        let since = |time: Instant| (now - time).min(age);
        let spans = self
            .spans
            .iter()
            .map(|(from, to)| since(*from) - since(*to));
        let spent = age - since(self.origin) + spans.sum::<Duration>();
        let steady = self.spans.back().filter(|_| self.up);
        let steady = steady.map_or(Duration::ZERO, |(from, to)| *to - *from);
        let settling = timeout.min(SETTLE).saturating_sub(steady);
        timeout.saturating_sub(spent).max(settling)
    }
}

impl Engine {
    /// Defers a [reply's deadline](crate::spec::Spec::reply_deadline) that an outage has taken time from.
    pub(super) fn reply_deadline(
        &self,
        delivery: &Delivery,
        history: &History,
    ) -> Option<HandlerResult> {
        let (timer, timeout) = self
            .registry
            .own(&delivery.target)?
            .spec
            .reply_deadline
            .as_ref()?;
        let is_deadline = delivery.claim().is_some() && delivery.event.name == *timer;
        let set = delivery.event.time.filter(|_| is_deadline)?;
        let age = Duration::from_micros((history.now - set.as_microsecond()).max(0) as u64);
        let left = (self.uptime.lock().as_ref()?).left(*timeout, age, Instant::now());
        let until = Deferral::Until(history.now + micros(left.max(PUT_OFF)));
        (!left.is_zero()).then_some(HandlerResult::Deferred(until))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_with_a_link_counts() {
        let (born, secs) = (Instant::now(), Duration::from_secs);
        let mut uptime = Uptime::new(born);
        let answer = |uptime: &mut Uptime, from, to| {
            (from..=to).for_each(|at| uptime.observe(Some(born + secs(at))));
        };
        let left = |uptime: &Uptime, timeout, age, now| {
            (uptime.left(secs(timeout), secs(age), born + secs(now))).as_secs()
        };
        // After a restart, whatever is overdue waits for the link, and no longer than it must.
        assert_eq!(left(&uptime, 30, 900, 0), 30);
        answer(&mut uptime, 0, 10);
        assert_eq!(left(&uptime, 600, 900, 10), 20);
        answer(&mut uptime, 10, 100);
        assert_eq!(left(&uptime, 600, 900, 100), 0);
        assert_eq!(left(&uptime, 30, 30, 100), 0);

        // Kafka has gone, which is noticed later.
        assert_eq!(left(&uptime, 3, 3, 104), 3);
        uptime.observe(None);
        assert_eq!(left(&uptime, 30, 30, 120), 30);
        answer(&mut uptime, 1_000, 1_050);
        assert_eq!(left(&uptime, 600, 960, 1_050), 540);
        assert_eq!(left(&uptime, 30, 960, 1_050), 0);

        // The process was frozen.
        answer(&mut uptime, 2_000, 2_001);
        assert_eq!(left(&uptime, 30, 960, 2_001), 29);
    }
}
