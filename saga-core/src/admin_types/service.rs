use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Status, named};
use crate::manifest::HandlerManifest;

/// Counts of sagas and of waiting events stop here, so that they are quick. Show it as `10000+`.
pub const MAX_COUNT: u64 = 10_000;

/// A handler's recent outcomes are counted over this many of the newest sagas.
pub const RECENT_SAGAS: u64 = 1_000;

/// How a service is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    /// Its connection to Kafka, in words.
    pub kafka: String,
    /// The kinds of its sagas.
    pub kinds: Vec<String>,
    /// Its sagas by their status here, up to [`MAX_COUNT`] each. The stuck are counted twice.
    pub sagas: BTreeMap<Status, u64>,
    /// How many sagas the handlers' `recent` covers: at most [`RECENT_SAGAS`].
    pub recent_sagas: u64,
    /// Its records that could not be read.
    pub unreadable: u64,
    /// Every handler that any of its builds has declared.
    pub handlers: Vec<HandlerOverview>,
}

named! {
    /// Whether a handler runs.
    pub HandlerState {
        /// It does.
        Active = "active",
        /// Its events wait.
        Paused = "paused",
        /// It is gone for good, and its events are no longer stored.
        Retired = "retired",
    }
}

/// How a handler is doing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HandlerOverview {
    /// What it is.
    pub manifest: HandlerManifest,
    /// Whether it runs.
    pub state: HandlerState,
    /// When it began.
    pub since: Timestamp,
    /// Whether the build that answered has it.
    pub in_build: bool,
    /// Its entries in the newest sagas' journals, by outcome.
    pub recent: BTreeMap<super::Outcome, u64>,
    /// Its events that are due and have not run, up to [`MAX_COUNT`].
    pub waiting: u64,
    /// Its events that are held up, by cause, up to [`MAX_COUNT`] each.
    #[serde(default)]
    pub waits: BTreeMap<super::Waiting, u64>,
    /// Its events that failed and will run again, up to [`MAX_COUNT`].
    pub failing: u64,
    /// Its dead letters, up to [`MAX_COUNT`].
    pub dead: u64,
    /// When the oldest of the failing and the dead was stored.
    pub failing_since: Option<Timestamp>,
    /// The error of the newest of them.
    pub error: Option<String>,
}
