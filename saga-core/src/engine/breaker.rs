//! Each handler's circuit breaker, which opens when the handler fails for saga after saga.

use std::time::Duration;

use super::Engine;
use crate::{
    delivery::{Delivery, FailureKind, Target},
    handler::Spec,
    transition::{Micros, backoff, micros},
};

/// How many sagas must fail in a row.
const SAGAS: usize = 20;

/// The first wait between probes is short, in case only those sagas were at fault. The longest is
/// how late a recovery is noticed.
const PROBE_WAITS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(5)];

#[derive(Default)]
pub(crate) struct Breaker {
    /// The sagas that have failed since the last success.
    failed: Vec<String>,
    last_success: Option<Micros>,
    probes: u32,
    next_probe: Micros,
}

impl Breaker {
    fn is_open(&self) -> bool {
        self.failed.len() >= SAGAS
    }

    /// When the handler may next be tried, if the breaker is open.
    pub fn next_probe(&self) -> Option<Micros> {
        self.is_open().then_some(self.next_probe)
    }

    /// Probes come from either end of its rows in turn, so that a run of sagas that always fail
    /// does not hide that the handler works for those after them.
    pub fn probes_newest(&self) -> bool {
        self.probes % 2 == 1
    }

    /// Whether to run the handler now. While the breaker is open, that is one probe now and then.
    fn admits(&mut self, spec: &Spec, now: Micros) -> bool {
        match self.next_probe() {
            None => true,
            Some(at) if now < at => false,
            Some(_) => {
                self.wait(spec, now);
                true
            }
        }
    }

    /// Takes in a failure, and says whether it is part of an outage, and so spends no attempt.
    ///
    /// A saga that has been failing since before the handler's last success has trouble of its own.
    pub(super) fn excuses(
        &mut self,
        spec: &Spec,
        saga: &str,
        kind: FailureKind,
        failing_since: Option<Micros>,
        now: Micros,
    ) -> bool {
        if !matches!(kind, FailureKind::Transient(_)) {
            return false;
        }
        let is_own = failing_since.is_some() && failing_since <= self.last_success;
        if !self.is_open() && !is_own && !self.failed.iter().any(|other| other == saga) {
            self.failed.push(saga.to_owned());
            if self.is_open() {
                tracing::warn!(
                    handler = spec.identity(),
                    "a handler failed for {SAGAS} sagas in a row, and backs off"
                );
                self.wait(spec, now);
            }
        }
        self.is_open()
    }

    /// Returns whether it had been open.
    pub fn close(&mut self) -> bool {
        let was_open = self.is_open();
        self.failed.clear();
        self.probes = 0;
        was_open
    }

    fn wait(&mut self, spec: &Spec, now: Micros) {
        let [first, longest] = PROBE_WAITS;
        let wait = first
            .saturating_mul(2u32.saturating_pow(self.probes))
            .min(longest);
        self.probes = self.probes.saturating_add(1);
        self.next_probe = now + micros(backoff(spec, self.probes).min(wait));
    }
}

impl Engine {
    /// Commands go past an open breaker, and so does an attempt that has been counted.
    pub(super) fn breaker_admits(&self, delivery: &Delivery, now: Micros) -> bool {
        match delivery.target {
            Target::Own(n) if !delivery.is_command() && !delivery.counted => self.breakers[n]
                .lock()
                .admits(&self.registry.handlers[n].spec, now),
            _ => true,
        }
    }

    /// Takes in a success that has committed. Until then, it can still fail.
    pub(super) fn close_breaker(&self, handler: usize, now: Micros) {
        let mut breaker = self.breakers[handler].lock();
        breaker.last_success = Some(now);
        if breaker.close() {
            let handler = self.registry.handlers[handler].full_label();
            tracing::info!(handler, "a handler works again");
            self.signals.due_in(Duration::ZERO);
        }
    }
}
