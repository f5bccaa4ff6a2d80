use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Cursor, Letter, Outcome, named};
use crate::event::Emitted;

named! {
    /// Where a saga stands.
    pub Status {
        /// It has not ended, and nothing is being undone.
        Running = "running",
        /// Its steps are being undone.
        Compensating = "compensating",
        /// It did what it set out to do.
        Completed = "completed",
        /// It was given up, and its steps are undone.
        Compensated = "compensated",
        /// It waits for an operator.
        Stuck = "stuck",
        /// It ended, and only its tombstone is left.
        Forgotten = "forgotten",
    }
}

/// What one service knows of a saga, in brief.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The saga's id.
    pub id: String,
    /// Its kind, or empty if no event has told.
    pub kind: String,
    /// What its events here say. This is never [`Status::Stuck`].
    pub status: Status,
    /// When it started.
    pub started: Timestamp,
    /// When this service saw it end.
    pub ended: Option<Timestamp>,
    /// Whether something here waits for an operator.
    pub stuck: bool,
    /// Whether a compensation here has yet to finish.
    pub undoing: bool,
}

/// Which sagas to list. They come newest first or, with a `prefix`, by falling id.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListQuery {
    /// Only of this kind.
    pub kind: Option<String>,
    /// Only those that may have this status, once all services are heard.
    pub status: Option<Status>,
    /// Only those that started at this time or later.
    pub since: Option<Timestamp>,
    /// Only those that started at this time or earlier.
    pub until: Option<Timestamp>,
    /// Only those whose id starts like this.
    pub prefix: Option<String>,
    /// Where the last page ended.
    pub after: Option<Cursor>,
    /// The most to give. The default is 50.
    pub limit: Option<usize>,
}

impl ListQuery {
    /// The statuses in one service that do not rule out the wanted one.
    pub(crate) fn local_statuses(&self) -> &'static [Status] {
        use Status::*;
        match self.status {
            None => &[Running, Compensating, Completed, Compensated],
            Some(Running) => &[Running],
            Some(Compensating) => &[Running, Compensating],
            Some(Completed) => &[Completed],
            Some(Compensated) => &[Compensated],
            Some(Stuck | Forgotten) => &[],
        }
    }

    /// Where a service lists `saga` for this query, if it does.
    pub fn place_of(&self, saga: &Summary) -> Option<Cursor> {
        let listed = self.local_statuses().contains(&saga.status)
            || self.status == Some(Status::Stuck) && saga.stuck
            || self.status == Some(Status::Compensating) && saga.undoing;
        let fits = self.kind.as_ref().is_none_or(|kind| *kind == saga.kind)
            && self.since.is_none_or(|since| since <= saga.started)
            && self.until.is_none_or(|until| saga.started <= until);
        (listed && fits).then(|| self.cursor(saga))
    }

    /// The place of `saga` in this query's order.
    pub fn cursor(&self, saga: &Summary) -> Cursor {
        match self.prefix {
            Some(_) => Cursor(0, saga.id.clone()),
            None => Cursor::at(saga.started, &saga.id),
        }
    }
}

/// All that one service knows of a saga.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Story {
    /// None if the service has never heard of it.
    pub summary: Option<Summary>,
    /// A page of its journal, oldest first.
    pub entries: Vec<Entry>,
    /// Whether the journal goes on after the last of these.
    pub more: bool,
    /// Its stored events: timers, retries, dead letters, and what waits behind those.
    pub pending: Vec<Letter>,
    /// The values that its handlers keep as `SagaState`, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub state: BTreeMap<String, Box<RawValue>>,
    /// For each topic that refuses one of its events, Kafka's reason.
    pub refused: BTreeMap<String, String>,
    /// For each topic on which the service is behind with sending, since when.
    pub unsent: BTreeMap<String, Timestamp>,
}

/// An entry of the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Its number among the saga's entries in this service, from 1.
    pub seq: i64,
    /// When it was written.
    pub at: Timestamp,
    /// What happened.
    pub outcome: Outcome,
    /// The handler's identity, or empty. A compensation's starts with `undo:`.
    pub handler: String,
    /// What people see the handler as.
    pub label: String,
    /// The key of a keyed step or its compensation, or empty.
    pub key: String,
    /// The source of the event that was delivered.
    pub source: String,
    /// That event's id.
    pub event_id: String,
    /// That event's type.
    pub event_type: String,
    /// That event's data.
    pub data: Option<Box<RawValue>>,
    /// The events and timers that came of it.
    pub emitted: Vec<Emitted>,
    /// An error, the reason for a skip, or an operator's name and reason.
    pub note: Option<String>,
}

impl Entry {
    /// Whether its handler is a compensation.
    pub fn is_compensation(&self) -> bool {
        crate::manifest::is_compensation(&self.handler)
    }
}
