//! What a service knows of one saga, as read under its lock.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use serde_json::Value;

use super::JoinParts;
use crate::{
    delivery::Queue,
    event::{Emitted, Ending, Envelope},
    manifest::Registered,
    named::named,
};

/// Microseconds since 1970, by the database's clock.
pub(crate) type Micros = i64;

named! {
    /// `saga.status`.
    pub(crate) Status {
        Running = "running",
        Compensating = "compensating",
        Completed = "completed",
        Compensated = "compensated",
        Purged = "purged",
    }
}

named! {
    /// What an entry of the journal records.
    pub Mark {
        /// The handler succeeded.
        Done = "done",
        /// The step said no.
        Rejected = "rejected",
        /// The step ran out of attempts, and emitted its rejection for that.
        GaveUp = "gave_up",
        /// A part of a join arrived.
        Noted = "noted",
        /// There was nothing to do.
        Skipped = "skipped",
        /// A compensation was triggered, so its step starts no more.
        Fenced = "fenced",
        /// An outside call was about to be made.
        Called = "called",
        /// An attempt failed, and another follows.
        Failed = "failed",
        /// The event became a dead letter.
        Dead = "dead",
        /// The application emitted events in a transaction of its own.
        Emitted = "emitted",
        /// An operator had the event run again or, with no handler, sent again.
        Retried = "retried",
        /// An operator gave the event up.
        Discarded = "discarded",
        /// An operator did the handler's work by hand.
        Settled = "settled",
    }
}

named! {
    /// `saga.pending_state`, where each is explained.
    pub(crate) State { Queued = "queued", Held = "held", Calling = "calling", Retry = "retry", Dead = "dead" }
}

named! {
    /// `saga.line`.
    pub(crate) Line { Front = "front", Undos = "undos", Events = "events" }
}

named! {
    /// `saga.wait_reason`, where each is explained.
    pub(crate) WaitReason { Behind = "behind", Backlog = "backlog", Lock = "lock" }
}

impl Status {
    pub fn ending(self) -> Option<Ending> {
        match self {
            Self::Completed => Some(Ending::Completed),
            Self::Compensated => Some(Ending::Compensated),
            _ => None,
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Running | Self::Compensating)
    }
}

impl From<Ending> for Status {
    fn from(ending: Ending) -> Self {
        match ending {
            Ending::Completed => Self::Completed,
            Ending::Compensated => Self::Compensated,
        }
    }
}

impl Mark {
    /// Whether its handler has finished with its event.
    pub(crate) fn closes(self) -> bool {
        !matches!(
            self,
            Self::Called | Self::Failed | Self::Dead | Self::Retried
        )
    }

    /// Whether a handler that runs once has had its run.
    pub(crate) fn is_run(self) -> bool {
        matches!(
            self,
            Self::Done | Self::Rejected | Self::GaveUp | Self::Called
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Head {
    pub kind: String,
    pub status: Status,
    pub started: Micros,
}

/// Names a delivered event.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cause {
    pub source: String,
    pub id: String,
    pub name: String,
}

impl Cause {
    pub fn of(event: &Envelope) -> Self {
        Self {
            source: event.source.clone(),
            id: event.id.clone(),
            name: event.name.clone(),
        }
    }

    pub fn is(&self, event: &Envelope) -> bool {
        self.id == event.id && self.source == event.source
    }
}

/// A row of the journal.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub seq: i64,
    pub at: Micros,
    pub handler: String,
    pub key: String,
    pub mark: Mark,
    pub cause: Cause,
    pub data: Option<String>,
    pub emitted: Option<String>,
}

impl Entry {
    /// What it emitted.
    pub fn events(&self) -> anyhow::Result<Vec<Emitted>> {
        let events = self.emitted.as_deref().unwrap_or("[]");
        crate::event::decode(&self.cause.name, events.as_bytes())
    }

    /// The event that `taker` took, as far as the journal has it.
    pub(super) fn event(&self, taker: &Registered, saga: &str) -> Arc<Envelope> {
        let Cause { source, id, name } = self.cause.clone();
        let topic = taker.type_named(&name).and_then(|own| own.topic.as_deref());
        Arc::new(Envelope {
            saga: saga.to_owned(),
            topic: topic.map(str::to_owned),
            data: self.data.clone().map(Bytes::from).unwrap_or_default(),
            source,
            id,
            name,
            ..Envelope::default()
        })
    }

    pub(super) fn has_data(&self, event: &Envelope) -> bool {
        (self.data.as_ref()).is_some_and(|data| same_json(data.as_bytes(), &event.data))
    }
}

/// Whether two texts are the same JSON, spacing and the order of fields aside.
pub(super) fn same_json(one: &[u8], other: &[u8]) -> bool {
    let parse = |data: &[u8]| serde_json::from_slice::<Value>(data).ok();
    one == other || parse(one).is_some_and(|one| Some(one) == parse(other))
}

/// A row of `saga.pending`, without its payload.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PendingRow {
    pub id: i64,
    pub handler: String,
    pub key: Option<String>,
    pub timer: Option<String>,
    pub cause: Cause,
    pub state: State,
    pub holds: Option<Line>,
    pub queue: Queue,
    pub reason: Option<WaitReason>,
    /// When it was stored, if it has failed.
    pub failing_since: Option<Micros>,
    pub attempts: u32,
    pub crashes: u32,
    pub version: i32,
}

impl PendingRow {
    /// Whether it is a timer that has not fired.
    pub fn is_waiting_timer(&self) -> bool {
        self.timer.is_some() && self.state == State::Queued
    }
}

#[derive(Clone, Default)]
pub(crate) struct History {
    pub now: Micros,
    pub head: Option<Head>,
    /// Where the head is stored, which saves a search when it changes.
    pub ctid: String,
    /// Those that were [wanted](super::Want), oldest first.
    pub entries: Vec<Entry>,
    pub last_seq: i64,
    /// The rows at the front. Timers that have not fired are among them only if they were asked for.
    pub rows: Vec<PendingRow>,
    /// The lines that have rows.
    pub lines: Vec<Line>,
    /// The saga's states as JSON by name, if the delivery's handler takes any.
    pub states: BTreeMap<String, String>,
    /// Set if the delivery is for a join.
    pub parts: Option<JoinParts>,
}

impl History {
    pub fn of<'a>(&'a self, handler: &str) -> impl DoubleEndedIterator<Item = &'a Entry> {
        (self.entries.iter()).filter(move |entry| entry.handler == handler)
    }

    pub fn row(&self, id: i64) -> Option<&PendingRow> {
        self.rows.iter().find(|row| row.id == id)
    }

    pub fn is_purged(&self) -> bool {
        (self.head.as_ref()).is_some_and(|head| head.status == Status::Purged)
    }

    /// Whether a trigger has reached this compensation, even if it has not run.
    pub(super) fn is_triggered(&self, compensation: &str) -> bool {
        let is_trigger = |row: &PendingRow| row.handler == compensation && !row.is_waiting_timer();
        self.of(compensation).next().is_some() || self.rows.iter().any(is_trigger)
    }

    /// Whether `event` must wait its turn. Its own other handlers do not hold it up.
    pub(super) fn holds_up(&self, event: &Envelope) -> bool {
        (self.rows.iter()).any(|row| row.holds == Some(Line::Events) && !row.cause.is(event))
    }
}
