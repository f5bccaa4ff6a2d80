//! Writes `saga.outbox`: events that Kafka has not acknowledged.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    TransactionChanges,
    cells::{Cells, Insert},
};
use crate::{
    event::{Emitted, Ending, Envelope},
    transition::{Head, Micros},
};

pub(super) const INSERT: Insert = Insert {
    into: "saga.outbox (topic, events)",
    values: "?, ?",
};

/// A row grows to about this size, so that the relay reads a bounded amount.
const ROW_BYTES: usize = 256 * 1024;

/// An event in the column `events`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outgoing<'a> {
    #[serde(borrow)]
    pub saga: Cow<'a, str>,
    #[serde(borrow)]
    pub id: Cow<'a, str>,
    #[serde(borrow, rename = "type")]
    pub name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends: Option<Ending>,
    /// When it was first emitted, if that is not when its row was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Micros>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracestate: Option<Cow<'a, str>>,
    #[serde(borrow)]
    pub data: &'a RawValue,
}

impl<'a> Outgoing<'a> {
    pub fn new(saga: &'a str, head: &'a Head, event: &'a Emitted) -> Self {
        Self {
            saga: saga.into(),
            id: event.id.as_str().into(),
            name: event.name.as_ref().into(),
            cause: None,
            kind: (!head.kind.is_empty()).then(|| head.kind.as_str().into()),
            started: Some(head.started),
            ends: event.ends,
            time: None,
            traceparent: None,
            tracestate: None,
            data: &event.data,
        }
    }

    pub(super) fn caused_by(self, cause: &'a Envelope) -> Self {
        Self {
            cause: Some(cause.id.as_str().into()),
            traceparent: cause.traceparent.as_deref().map(Into::into),
            tracestate: cause.tracestate.as_deref().map(Into::into),
            ..self
        }
    }

    pub fn envelope(&self, source: &str, topic: &str, written: Micros) -> Envelope {
        let text = |text: &Option<Cow<str>>| text.as_deref().map(str::to_owned);
        let time = |micros| Timestamp::from_microsecond(micros).ok();
        Envelope {
            saga: self.saga.to_string(),
            source: source.to_owned(),
            id: self.id.to_string(),
            name: self.name.to_string(),
            topic: Some(topic.to_owned()),
            time: time(self.time.unwrap_or(written)),
            cause: text(&self.cause),
            kind: text(&self.kind),
            started: self.started.and_then(time),
            ends: self.ends,
            traceparent: text(&self.traceparent),
            tracestate: text(&self.tracestate),
            data: bytes::Bytes::copy_from_slice(self.data.get().as_bytes()),
        }
    }
}

/// The outbox rows of one transaction: each topic with a JSON array.
#[derive(Default)]
pub(super) struct OutboxRows(Vec<OutboxRow>);

struct OutboxRow {
    topic: String,
    events: Vec<u8>,
    /// Whether a saga waits for one of them, as it does for all but the news of its completion.
    urgent: bool,
}

impl OutboxRows {
    pub fn rows(&self) -> Cells {
        let mut rows = Cells::default();
        for OutboxRow { topic, events, .. } in &self.0 {
            rows.push([
                topic.as_str().into(),
                str::from_utf8(events).expect("JSON is UTF-8").into(),
            ]);
        }
        rows
    }
}

impl TransactionChanges {
    pub fn add_outgoing(&mut self, topic: &str, event: &Outgoing) {
        let rows = &mut self.outbox.0;
        let last = rows.iter().rposition(|own| own.topic == topic);
        let n = last
            .filter(|n| rows[*n].events.len() < ROW_BYTES)
            .unwrap_or_else(|| {
                rows.push(OutboxRow {
                    topic: topic.to_owned(),
                    events: Vec::with_capacity(512),
                    urgent: false,
                });
                rows.len() - 1
            });
        let OutboxRow { events, urgent, .. } = &mut rows[n];
        *urgent |= event.ends != Some(Ending::Completed);
        let opener = if events.pop().is_some() { b',' } else { b'[' };
        events.push(opener);
        serde_json::to_writer(&mut *events, event).expect("an event is plain data");
        events.push(b']');
    }

    /// The topics that it has events for, and whether those are urgent.
    pub fn topics(&self) -> impl Iterator<Item = (&str, bool)> {
        self.outbox
            .0
            .iter()
            .map(|row| (row.topic.as_str(), row.urgent))
    }
}
