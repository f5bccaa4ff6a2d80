//! `saga.pending`: deliveries that run later.

use std::time::Duration;

use sqlx::PgConnection;

use super::{
    Writes,
    rows::{Cell, Insert},
};
use crate::{
    decide::{Line, Micros, Slot, micros},
    event::{Due, Envelope},
    wire::Record,
};

/// How long a row is left to the instance that took it.
pub(crate) const CLAIM: Duration = Duration::from_secs(10);

pub(super) const INSERT: Insert = Insert {
    into: "saga.pending (created_at, saga, id, line, holds, state, handler, key, timer, attempts, due, \
        error, failed_at, source, event_id, event_type, attributes, data)",
    values: "saga.now(), ?, coalesce(?, nextval('saga.line_order')), ?::saga.line, ?::saga.line, \
        ?::saga.pending_state, ?, ?, ?, ?, coalesce(?, saga.now() + ? * interval '1 us'), \
        ?, CASE ? WHEN 1 THEN saga.now() END, ?, ?, ?, ?, ?",
};

/// A time, or else microseconds from now.
fn due_cells(due: Option<Due>) -> [Cell<'static>; 2] {
    match due {
        Some(Due::At(time)) => [Cell::Time(Some(time.as_microsecond())), Cell::Int(None)],
        Some(Due::After(delay)) => [Cell::Time(None), micros(delay).into()],
        None => [Cell::Time(None), Cell::Int(None)],
    }
}

impl Writes {
    /// A row in a line takes its id from the sequence, and not from `slot`.
    pub fn add_pending(
        &mut self,
        event: &Envelope,
        line: Line,
        slot: &Slot,
        due: Option<Due>,
        error: Option<&str>,
    ) {
        let [at, delay] = due_cells(due);
        self.new_pending.push([
            event.saga.as_str().into(),
            Cell::Int((line == Line::Front).then_some(slot.id)),
            line.as_str().into(),
            Cell::Text(slot.holds.map(Line::as_str)),
            slot.state.as_str().into(),
            slot.handler.as_str().into(),
            Cell::Text(slot.key.as_deref()),
            Cell::Text(slot.timer.as_deref()),
            i64::from(slot.attempts).into(),
            at,
            delay,
            Cell::Text(error),
            i64::from(error.is_some()).into(),
            event.source.as_str().into(),
            event.id.as_str().into(),
            event.name.as_str().into(),
            attributes(event).as_str().into(),
            Cell::Bytes(&event.data),
        ]);
    }

    /// With no `error`, the last one stays.
    pub fn change_pending(
        &mut self,
        saga: &str,
        slot: &Slot,
        due: Option<Due>,
        error: Option<&str>,
    ) {
        let [at, delay] = due_cells(due);
        self.changed_pending.push([
            saga.into(),
            slot.id.into(),
            Cell::Text(slot.holds.map(Line::as_str)),
            slot.state.as_str().into(),
            Cell::Text(slot.key.as_deref()),
            i64::from(slot.attempts).into(),
            i64::from(slot.crashes).into(),
            at,
            delay,
            Cell::Text(error),
        ]);
    }

    pub fn remove_pending(&mut self, saga: &str, id: i64) {
        self.removed_pending.push([saga.into(), id.into()]);
    }

    pub fn advance_line(&mut self, saga: &str, line: Line) {
        self.lines.push((saga.to_owned(), line));
    }
}

/// What of an event has no column of its own.
fn attributes(event: &Envelope) -> String {
    let (saga, source, id, name) = Default::default();
    let rest = Envelope {
        saga,
        source,
        id,
        name,
        ..event.clone()
    };
    serde_json::to_string(&rest).expect("an envelope is plain data")
}

/// `saga.claimed`.
#[derive(Debug, sqlx::FromRow)]
pub(crate) struct Claimed {
    pub saga: String,
    pub id: i64,
    pub turn: i32,
    pub claims: i32,
    pub crashes: i32,
    pub handler: String,
    pub key: Option<String>,
    source: String,
    event_id: String,
    event_type: String,
    attributes: String,
    data: Option<Vec<u8>>,
}

impl Claimed {
    /// Takes its event out of it.
    pub fn take_event(&mut self) -> serde_json::Result<Envelope> {
        use std::mem::take;
        let rest = serde_json::from_str(&self.attributes)?;
        Ok(Envelope {
            saga: take(&mut self.saga),
            source: take(&mut self.source),
            id: take(&mut self.event_id),
            name: take(&mut self.event_type),
            data: self.data.take().unwrap_or_default().into(),
            ..rest
        })
    }
}

pub(super) async fn advance_lines(
    db: &mut PgConnection,
    lines: &[(String, Line)],
) -> sqlx::Result<Vec<Claimed>> {
    if lines.is_empty() {
        return Ok(Vec::new());
    }
    let (sagas, lines): (Vec<_>, Vec<_>) = lines
        .iter()
        .map(|(saga, line)| (&**saga, line.as_str()))
        .collect();
    let query = sqlx::query_as("SELECT * FROM saga.advance_lines($1, $2, $3)");
    query
        .bind(sagas)
        .bind(lines)
        .bind(micros(CLAIM))
        .fetch_all(db)
        .await
}

/// Takes up to so many due rows of each handler.
pub(crate) async fn claim(
    db: &mut PgConnection,
    rooms: &[(&str, usize)],
) -> sqlx::Result<Vec<Claimed>> {
    let rooms = rooms.iter().map(|(handler, room)| (*handler, *room as i64));
    let (handlers, rooms): (Vec<_>, Vec<_>) = rooms.collect();
    let query = sqlx::query_as("SELECT * FROM saga.claim($1, $2, $3)");
    let query = query.bind(handlers).bind(rooms).bind(micros(CLAIM));
    query.fetch_all(db).await
}

/// Takes one of the oldest, or `newest`, due rows of a handler that backs off.
pub(crate) async fn claim_probe(
    db: &mut PgConnection,
    handler: &str,
    newest: bool,
) -> sqlx::Result<Option<Claimed>> {
    let query = sqlx::query_as("SELECT * FROM saga.claim_probe($1, $2, $3)");
    let query = query.bind(handler).bind(newest).bind(micros(CLAIM));
    query.fetch_optional(db).await
}

#[derive(Debug, sqlx::FromRow)]
pub(crate) struct Outlook {
    pub now: Micros,
    /// The version of the table of handlers.
    pub version: i64,
    pub writable: bool,
    /// For each handler, when its next row is due.
    pub due: Vec<Option<Micros>>,
    /// The topics that have something to send.
    pub topics: Vec<String>,
}

pub(crate) async fn outlook(
    db: &mut PgConnection,
    handlers: &[&str],
    ahead: Duration,
) -> sqlx::Result<Outlook> {
    sqlx::query_as(
        "SELECT *, ARRAY(SELECT saga.outbox_topics()) AS topics FROM saga.next_due($1, $2)",
    )
    .bind(handlers)
    .bind(micros(ahead))
    .fetch_one(db)
    .await
}

/// Stores a record that could not be read as a dead letter, once for its place and content.
pub(crate) async fn add_unreadable(
    db: &mut PgConnection,
    (topic, position): (&str, &str),
    record: &Record,
    error: &str,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO saga.pending (saga, handler, line, state, id, created_at, failed_at,
             source, event_id, event_type, attributes, data, error)
         VALUES ('', '', 'front', 'dead', hashtextextended(concat_ws(' ', $1, $2, $3, sha256($4)), 0) | (1::int8 << 63),
             saga.now(), saga.now(), $1, $2, '', $3, $4, $5)
         ON CONFLICT DO NOTHING",
    )
    .bind(topic)
    .bind(position)
    .bind(record.head_json())
    .bind(record.value.as_deref())
    .bind(error)
    .execute(db)
    .await
    .map(drop)
}
