//! `saga.heads`: each saga's kind and status.

use sqlx::PgConnection;

use super::{
    Writes,
    literal::{write_array, write_element, write_string},
    rows::{Cell, Insert},
};
use crate::decide::{Head, History, Micros, Status};

pub(super) const INSERT: Insert = Insert {
    into: "saga.heads (id, kind, status, started_at, ended_at)",
    values: "?, ?, ?::saga.status, ?, ?",
};

/// Heads that change, by what they become. Those of one batch are mostly alike.
#[derive(Default)]
pub(super) struct Changes(Vec<Change>);

struct Change {
    kind: String,
    status: Status,
    ended: Option<Micros>,
    places: Vec<String>,
}

impl Changes {
    /// Writes a statement for each.
    pub fn write(&self, sql: &mut String) {
        for change in &self.0 {
            sql.push_str("SELECT saga.change_heads(");
            write_array(sql, change.places.iter().map(String::as_str), write_element);
            sql.push(',');
            write_string(sql, &change.kind);
            sql.extend([",'", change.status.as_str(), "',"]);
            sql.push_str(&change.ended.map_or("NULL".to_owned(), |at| at.to_string()));
            sql.push_str(");");
        }
    }
}

impl Writes {
    /// Writes the head of a saga that had this `history`.
    pub fn put_head(&mut self, saga: &str, head: &Head, history: &History) {
        let Head {
            kind,
            status,
            started,
        } = head;
        let ended = status.ending().map(|_| history.now);
        if history.head.is_none() {
            return self.new_heads.push([
                saga.into(),
                kind.as_str().into(),
                status.as_str().into(),
                Cell::Time(Some(*started)),
                Cell::Time(ended),
            ]);
        }
        let (changes, place) = (&mut self.changed_heads.0, history.place.clone());
        let alike =
            |own: &&mut Change| (&own.kind, own.status, own.ended) == (kind, *status, ended);
        match changes.iter_mut().find(alike) {
            Some(change) => change.places.push(place),
            None => changes.push(Change {
                kind: kind.clone(),
                status: *status,
                ended,
                places: vec![place],
            }),
        }
    }
}

/// Those of `sagas` that have ended, each with the events of the entry that ended it here.
pub(crate) async fn ended(
    db: &mut PgConnection,
    sagas: &[String],
) -> sqlx::Result<Vec<(String, Option<Status>, Option<String>)>> {
    let rows: Vec<(String, String, Option<String>)> =
        sqlx::query_as("SELECT * FROM saga.ended($1)")
            .bind(sagas)
            .fetch_all(db)
            .await?;
    Ok(rows
        .into_iter()
        .map(|(saga, status, emitted)| (saga, Status::parse(&status), emitted))
        .collect())
}

/// Where a pass of [`purge`] stands.
#[derive(Clone, Debug, sqlx::FromRow)]
pub(crate) struct PurgeCursor {
    pub status: String,
    pub kind: String,
    pub started: Micros,
    pub id: String,
    /// How many sagas the last call purged.
    pub purged: i64,
}

/// Looks at the next `most` sagas that are old enough, and purges those that are safe to.
/// Gives `None` at the end of the pass.
pub(crate) async fn purge(
    db: &mut PgConnection,
    retention: Micros,
    most: i32,
    after: Option<&PurgeCursor>,
) -> sqlx::Result<Option<PurgeCursor>> {
    let mut tx = sqlx::Connection::begin_with(db, super::BEGIN).await?;
    let cursor = sqlx::query_as("SELECT * FROM saga.purge($1, $2, $3::saga.status, $4, $5, $6)")
        .bind(retention)
        .bind(most)
        .bind(after.map_or("completed", |at| &at.status))
        .bind(after.map_or("", |at| &at.kind))
        .bind(after.map(|at| at.started))
        .bind(after.map_or("", |at| &at.id))
        .fetch_optional(&mut *tx)
        .await?;
    tx.commit().await?;
    Ok(cursor)
}
