//! `saga.journal`: what happened to each saga.

use serde_json::json;

use super::{
    Db, TransactionChanges,
    cells::{Cell, Insert},
};
use crate::{
    event::{Effects, Envelope},
    transition::NewEntry,
};

pub(super) const INSERT: Insert = Insert {
    into: "saga.journal (at, saga, seq, handler, key, outcome, source, event_id, event_type, data, emitted, note)",
    values: "saga.now(), ?, ?, ?, ?, ?::saga.outcome, ?, ?, ?, ?, ?, ?",
};

impl TransactionChanges {
    pub(super) fn add_entry(&mut self, saga: &str, seq: i64, entry: &NewEntry) {
        let emitted = (!entry.emitted.is_empty())
            .then(|| serde_json::to_string(&entry.emitted).expect("events are plain data"));
        let [source, event_id, event_type] = entry.cause();
        self.entries.push([
            saga.into(),
            seq.into(),
            entry.handler.into(),
            entry.key.as_str().into(),
            entry.mark.as_str().into(),
            source.into(),
            event_id.into(),
            event_type.into(),
            Cell::Text(entry.data),
            Cell::Text(emitted.as_deref()),
            Cell::Text(entry.note.as_deref()),
        ]);
    }
}

/// Records events in the application's own transaction, with the trace context of `trace`.
pub(crate) async fn emit(
    db: &mut Db<'_>,
    saga: &str,
    effects: &Effects,
    trace: &Envelope,
) -> anyhow::Result<()> {
    let mut events = Vec::new();
    for event in &effects.events {
        let bare = crate::event::Emitted {
            data: Default::default(),
            ..event.clone()
        };
        let mut attributes: serde_json::Map<_, _> =
            serde_json::from_str(&serde_json::to_string(&bare)?)?;
        attributes.remove("data");
        events.push(serde_json::to_string(&attributes)?);
    }
    let cancels = effects
        .cancels
        .iter()
        .map(|timer| json!({ "names": timer.event.names().collect::<Vec<_>>(), "key": timer.key }));
    sqlx::query(db.sql("SELECT saga.add_events($1, $2::json[], $3, $4::json, $5::json)"))
        .bind(saga)
        .bind(events)
        .bind(
            effects
                .events
                .iter()
                .map(|event| event.data.get())
                .collect::<Vec<_>>(),
        )
        .bind(cancels.collect::<serde_json::Value>().to_string())
        .bind(
            json!({ "traceparent": trace.traceparent, "tracestate": trace.tracestate }).to_string(),
        )
        .execute(&mut *db.connection)
        .await?;
    Ok(())
}
