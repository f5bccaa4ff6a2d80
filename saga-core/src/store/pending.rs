//! `saga.pending`: deliveries that run later.

use super::{
    Db, TransactionChanges,
    cells::{Cell, Insert},
    claims::{CLAIMED, ClaimedRow},
};
use crate::{
    delivery::CLAIM_TIME,
    event::{Due, Envelope},
    transition::{Line, LineMove, RowWrite, SagaChanges, WaitReason, micros},
    wire::Record,
};

pub(super) const INSERT: Insert = Insert {
    into: "saga.pending (created_at, saga, id, line, overtakes, holds, state, handler, key, timer, queue, reason, blocker, \
        attempts, due, error, failed_at, source, event_id, event_type, attributes, data)",
    values: "saga.now(), ?, coalesce(?, nextval('saga.pending_order')), ?::saga.line, ? = 1, ?::saga.line, \
        ?::saga.pending_state, ?, ?, ?, ?::saga.queue, ?::saga.wait_reason, ?, \
        ?, coalesce(?, saga.now() + ? * interval '1 us'), ?, CASE ? WHEN 1 THEN saga.now() END, ?, ?, ?, ?, ?",
};

/// A time, or else microseconds from now.
fn due_cells(due: Option<Due>) -> [Cell<'static>; 2] {
    match due {
        Some(Due::At(time)) => [Cell::Time(Some(time.as_microsecond())), Cell::Int(None)],
        Some(Due::After(delay)) => [Cell::Time(None), micros(delay).into()],
        None => [Cell::Time(None), Cell::Int(None)],
    }
}

impl TransactionChanges {
    pub(super) fn add_pending(&mut self, changes: &SagaChanges) {
        let saga = changes.saga.into();
        for (event, write) in &changes.added {
            self.insert_row(event, write);
        }
        for write in &changes.updated {
            self.update_row(saga, write);
        }
        for id in &changes.removed {
            self.removed_pending.push([saga, (*id).into()]);
        }
        for timer in &changes.cancelled {
            for name in timer.event.names() {
                let key = Cell::Text(timer.key.as_deref());
                self.cancelled_timers.push([saga, name.into(), key]);
            }
        }
    }

    /// A row in a line takes its id from the sequence, which gives the line its order.
    fn insert_row(&mut self, event: &Envelope, write: &RowWrite) {
        let (row, [at, delay]) = (&write.row, due_cells(write.due));
        self.new_pending.push([
            event.saga.as_str().into(),
            Cell::Int((write.line == Line::Front).then_some(row.id)),
            write.line.as_str().into(),
            i64::from(write.overtakes).into(),
            Cell::Text(row.holds.map(Line::as_str)),
            row.state.as_str().into(),
            row.handler.as_str().into(),
            Cell::Text(row.key.as_deref()),
            Cell::Text(row.timer.as_deref()),
            row.queue.as_str().into(),
            Cell::Text(row.reason.map(WaitReason::as_str)),
            Cell::Text(write.blocker.as_deref()),
            i64::from(row.attempts).into(),
            at,
            delay,
            Cell::Text(write.error.as_deref()),
            i64::from(write.error.is_some()).into(),
            event.source.as_str().into(),
            event.id.as_str().into(),
            event.name.as_str().into(),
            attributes(event).as_str().into(),
            Cell::Bytes(&event.data),
        ]);
    }

    fn update_row(&mut self, saga: Cell, write: &RowWrite) {
        let (row, [at, delay]) = (&write.row, due_cells(write.due));
        self.changed_pending.push([
            saga,
            row.id.into(),
            Cell::Text(row.holds.map(Line::as_str)),
            row.state.as_str().into(),
            Cell::Text(row.key.as_deref()),
            row.queue.as_str().into(),
            Cell::Text(row.reason.map(WaitReason::as_str)),
            Cell::Text(write.blocker.as_deref()),
            i64::from(row.attempts).into(),
            i64::from(row.crashes).into(),
            at,
            delay,
            Cell::Text(write.error.as_deref()),
        ]);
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

/// Returns the rows that reached the front, claimed by this instance.
pub(super) async fn move_lines(
    db: &mut Db<'_>,
    moves: &[(String, LineMove)],
) -> sqlx::Result<Vec<ClaimedRow>> {
    if moves.is_empty() {
        return Ok(Vec::new());
    }
    let columns = (moves.iter()).map(|(saga, own)| (&**saga, own.line.as_str(), own.stalled));
    let (sagas, lines, stalled): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
    let sql = format!("SELECT {CLAIMED} FROM saga.move_lines($1, $2, $3, $4) p");
    let query = sqlx::query_as(db.sql(sql)).bind(sagas).bind(lines);
    let query = query.bind(stalled).bind(micros(CLAIM_TIME));
    query.fetch_all(&mut *db.connection).await
}

/// Stores a record that could not be read as a dead letter, once for its place and content.
pub(crate) async fn add_unreadable(
    db: &mut Db<'_>,
    (topic, position): (&str, &str),
    record: &Record,
    error: &str,
) -> sqlx::Result<()> {
    sqlx::query(db.sql("INSERT INTO saga.pending (saga, handler, line, state, id, created_at, failed_at,
             source, event_id, event_type, attributes, data, error)
         VALUES ('', '', 'front', 'dead', hashtextextended(concat_ws(' ', $1, $2, $3, sha256($4)), 0) | (1::int8 << 63),
             saga.now(), saga.now(), $1, $2, '', $3, $4, $5)
         ON CONFLICT DO NOTHING"))
    .bind(topic)
    .bind(position)
    .bind(record.head_json())
    .bind(record.value.as_deref())
    .bind(error)
    .execute(&mut *db.connection)
    .await
    .map(drop)
}
