//! `saga.heads`: each saga's kind and status.

use super::{
    Db, TransactionChanges,
    cells::{Cell, Insert},
};
use crate::transition::{Micros, SagaChanges, Status};

pub(super) const INSERT: Insert = Insert {
    into: "saga.heads (id, kind, status, started_at, ended_at)",
    values: "?, ?, ?::saga.status, ?, ?",
};

impl TransactionChanges {
    pub(super) fn add_head(&mut self, changes: &SagaChanges) {
        let (head, history) = (&changes.head, changes.history);
        let (kind, status) = (head.kind.as_str().into(), head.status.as_str().into());
        let ended = Cell::Time(head.status.ending().map(|_| history.now));
        match &history.head {
            None => {
                let started = Cell::Time(Some(head.started));
                (self.new_heads).push([changes.saga.into(), kind, status, started, ended]);
            }
            Some(before) if before == head => {}
            Some(_) => {
                (self.changed_heads).push([history.ctid.as_str().into(), kind, status, ended])
            }
        }
    }
}

/// Those of `sagas` that have ended, each with the events of the entry that ended it here.
pub(crate) async fn ended(
    db: &mut Db<'_>,
    sagas: &[String],
) -> sqlx::Result<Vec<(String, Option<Status>, Option<String>)>> {
    let rows: Vec<(String, String, Option<String>)> =
        sqlx::query_as(db.sql("SELECT * FROM saga.ended($1)"))
            .bind(sagas)
            .fetch_all(&mut *db.connection)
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
    db: &mut Db<'_>,
    retention: Micros,
    most: i32,
    after: Option<&PurgeCursor>,
) -> sqlx::Result<Option<PurgeCursor>> {
    db.run(super::BEGIN).await?;
    let cursor =
        sqlx::query_as(db.sql("SELECT * FROM saga.purge($1, $2, $3::saga.status, $4, $5, $6)"))
            .bind(retention)
            .bind(most)
            .bind(after.map_or("completed", |at| &at.status))
            .bind(after.map_or("", |at| &at.kind))
            .bind(after.map(|at| at.started))
            .bind(after.map_or("", |at| &at.id))
            .fetch_optional(&mut *db.connection)
            .await?;
    db.run("COMMIT").await?;
    Ok(cursor)
}
