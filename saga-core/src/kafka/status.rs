//! Kafka's state, as readiness reports it. Each change is logged once.

use std::{collections::BTreeMap, fmt};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

/// How a service stands with Kafka.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum KafkaState {
    /// The service has no topics.
    Unused,
    /// Kafka has neither answered nor failed yet.
    Connecting,
    /// Kafka answers, and has the service's topics.
    Connected,
    /// Events cannot flow, or some cannot. The service keeps trying.
    Down {
        /// What is wrong.
        reason: String,
    },
}

impl fmt::Display for KafkaState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unused => f.write_str("unused"),
            Self::Connecting => f.write_str("connecting"),
            Self::Connected => f.write_str("connected"),
            Self::Down { reason } => write!(f, "down: {reason}"),
        }
    }
}

/// What can be wrong with Kafka. A problem can cause those that are listed after it, so the state
/// names the first one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum KafkaProblem {
    SignIn,
    Unreachable,
    Topics,
    Consumer,
}

pub(super) struct Status(Mutex<Inner>);

struct Inner {
    /// The state if there is no problem.
    base: KafkaState,
    problems: BTreeMap<KafkaProblem, String>,
    last_answer: Option<Instant>,
    last_disconnect: Option<String>,
    last_warnings: BTreeMap<String, String>,
    logs: bool,
}

impl Status {
    pub fn new() -> Self {
        let base = KafkaState::Connecting;
        Self(Mutex::new(Inner {
            base,
            problems: BTreeMap::new(),
            last_answer: None,
            last_disconnect: None,
            last_warnings: BTreeMap::new(),
            logs: true,
        }))
    }

    /// For a caller that reports the problems itself.
    pub fn silent() -> Self {
        let status = Self::new();
        status.0.lock().logs = false;
        status
    }

    pub fn has(&self, problem: KafkaProblem) -> bool {
        self.0.lock().problems.contains_key(&problem)
    }

    pub fn state(&self) -> KafkaState {
        let inner = self.0.lock();
        let reason = inner.problems.values().next().cloned();
        reason.map_or_else(|| inner.base.clone(), |reason| KafkaState::Down { reason })
    }

    /// When Kafka last answered, unless something is wrong.
    pub fn answered(&self) -> Option<Instant> {
        let inner = self.0.lock();
        inner.last_answer.filter(|_| inner.problems.is_empty())
    }

    /// Logs the problem, unless it or its cause is known already.
    pub fn report(&self, problem: KafkaProblem, reason: String) {
        let mut inner = self.0.lock();
        if inner
            .problems
            .range(..=problem.min(KafkaProblem::Unreachable))
            .next()
            .is_none()
        {
            // The text of a connection's problem differs with each attempt, and is not compared.
            if inner.logs && inner.problems.get(&problem) != Some(&reason) {
                tracing::warn!("{reason}");
            }
        }
        inner.problems.insert(problem, reason);
    }

    pub fn clear(&self, problem: KafkaProblem) {
        self.0.lock().problems.remove(&problem);
    }

    pub fn unused(&self) {
        self.0.lock().base = KafkaState::Unused;
    }

    pub fn reached(&self) {
        let mut inner = self.0.lock();
        let problems = inner.problems.len();
        inner
            .problems
            .retain(|problem, _| *problem > KafkaProblem::Unreachable);
        if inner.problems.len() < problems || inner.base != KafkaState::Connected {
            tracing::info!("connected to Kafka");
        }
        inner.base = KafkaState::Connected;
        inner.last_answer = Some(Instant::now());
        inner.last_disconnect = None;
    }

    /// One lost connection is routine, but says why if no broker answers afterwards.
    pub fn disconnected(&self, why: &str) {
        self.0.lock().last_disconnect = Some(why.to_owned());
        // In TLS 1.3, a broker refuses the client only after the handshake.
        if why.contains("SSL alert") {
            self.certificate_refused(why);
        }
    }

    pub fn certificate_refused(&self, why: &str) {
        self.report(
            KafkaProblem::SignIn,
            format!(
                "cannot set up TLS with Kafka: {why}. Check the client's certificate: \
                 ssl.certificate.location and ssl.key.location"
            ),
        );
    }

    /// Whether a warning of librdkafka differs from its last of that kind. Each retry repeats it.
    pub fn is_news(&self, facility: &str, line: &str) -> bool {
        let warnings = &mut self.0.lock().last_warnings;
        warnings.insert(facility.into(), line.into()).as_deref() != Some(line)
    }

    pub fn unreachable(&self, brokers: &str) {
        let why = self.0.lock().last_disconnect.clone();
        let why = why.as_deref().unwrap_or("no answer");
        let hint = if why.contains("by peer") {
            ". If the broker expects TLS or SASL, check security.protocol"
        } else {
            ""
        };
        self.report(
            KafkaProblem::Unreachable,
            format!("cannot reach Kafka at {brokers}: {why}{hint}"),
        );
    }
}
