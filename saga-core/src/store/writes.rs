//! All that one transaction writes to the library's tables, as one statement with bound arrays.

use std::fmt::Write;

use sqlx::{Arguments, postgres::PgArguments};

use super::{
    Db,
    claims::ClaimedRow,
    heads, journal,
    outbox::{self, OutboxRows, Outgoing},
    pending,
    rows::{Insert, Rows},
};
use crate::transition::{LineMove, SagaChanges};

#[derive(Default)]
pub(crate) struct TransactionChanges {
    pub(super) new_heads: Rows,
    pub(super) changed_heads: Rows,
    pub(super) entries: Rows,
    pub(super) new_pending: Rows,
    pub(super) changed_pending: Rows,
    pub(super) removed_pending: Rows,
    pub(super) cancelled_timers: Rows,
    pub(super) outbox: OutboxRows,
    line_moves: Vec<(String, LineMove)>,
}

impl TransactionChanges {
    pub fn add(&mut self, changes: &SagaChanges) {
        self.add_head(changes);
        for (seq, entry) in (changes.history.last_seq + 1..).zip(&changes.entries) {
            self.add_entry(changes.saga, seq, entry);
            for event in &entry.emitted {
                if let Some(topic) = &event.topic {
                    let outgoing = Outgoing::new(changes.saga, &changes.head, event);
                    self.add_outgoing(topic, &outgoing.caused_by(entry.event));
                }
            }
        }
        self.add_pending(changes);
        let moves = changes.line_moves().into_iter();
        (self.line_moves).extend(moves.map(|line| (changes.saga.to_owned(), line)));
    }

    /// Writes them, and leaves the commit to the caller. Returns the rows that reached the front of
    /// their lines.
    ///
    /// `COMMIT` reports no error in a transaction that has failed or ended, but closing the guard
    /// does. So if the transaction is `guarded`, this runs a statement even with nothing to write.
    pub async fn write(&self, db: &mut Db<'_>, guarded: bool) -> sqlx::Result<Vec<ClaimedRow>> {
        let outbox = self.outbox.rows();
        let mut inserts = vec![
            (&heads::INSERT, &self.new_heads),
            (&journal::INSERT, &self.entries),
            (&pending::INSERT, &self.new_pending),
            (&outbox::INSERT, &outbox),
        ];
        let mut calls = vec![
            ("saga.update_heads", &self.changed_heads),
            ("saga.remove_pending", &self.removed_pending),
            ("saga.update_pending", &self.changed_pending),
            ("saga.cancel_timers", &self.cancelled_timers),
        ];
        inserts.retain(|(_, rows)| rows.len() > 0);
        calls.retain(|(_, rows)| rows.len() > 0);
        if guarded || !inserts.is_empty() || !calls.is_empty() {
            let all = || (inserts.iter().map(|own| own.1)).chain(calls.iter().map(|own| own.1));
            let mut arguments = PgArguments::default();
            arguments.reserve(64, all().map(Rows::size).sum::<usize>() + 2048);
            for column in all().flat_map(Rows::columns) {
                arguments.add(column).map_err(sqlx::Error::Encode)?;
            }
            let query = sqlx::query_with(db.sql(statement(&inserts, &calls, guarded)), arguments);
            query.execute(&mut *db.connection).await?;
        }
        pending::move_lines(db, &self.line_moves).await
    }
}

/// PostgreSQL runs the inserts last, since nothing reads them. So a cancel spares the timers that
/// are set with it.
fn statement(inserts: &[(&Insert, &Rows)], calls: &[(&str, &Rows)], guarded: bool) -> String {
    let (mut sql, mut bound) = (String::with_capacity(2048), 0);
    for (insert, rows) in inserts {
        let opener = if bound == 0 { "WITH" } else { "," };
        let _ = write!(sql, "{opener} i{bound} AS (");
        rows.write_insert(&mut sql, insert, bound);
        sql.push(')');
        bound += rows.columns().len();
    }
    sql.extend(["SELECT ", if guarded { "saga.close_guard()" } else { "1" }]);
    for (function, rows) in calls {
        sql.extend([",", function, "("]);
        rows.write_placeholders(&mut sql, bound);
        sql.push(')');
        bound += rows.columns().len();
    }
    sql
}
