//! All that one transaction writes, as one statement.

use super::{
    Db,
    cells::Cells,
    claims::ClaimedRow,
    heads, journal,
    outbox::{self, OutboxRows, Outgoing},
    pending,
    statement::Statement,
    states,
    tables::TableRows,
};
use crate::transition::{LineMove, SagaChanges};

#[derive(Default)]
pub(crate) struct TransactionChanges {
    pub(super) new_heads: Cells,
    pub(super) changed_heads: Cells,
    pub(super) entries: Cells,
    pub(super) new_pending: Cells,
    pub(super) changed_pending: Cells,
    pub(super) removed_pending: Cells,
    pub(super) cancelled_timers: Cells,
    pub(super) states: Cells,
    pub(super) outbox: OutboxRows,
    line_moves: Vec<(String, LineMove)>,
    sagas: usize,
    next_saga: Option<String>,
}

impl TransactionChanges {
    pub fn add(&mut self, changes: &SagaChanges) {
        self.sagas += 1;
        self.add_head(changes);
        self.add_states(changes);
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

    /// Names the saga of the connection's next transaction, for [`lock_next_if_new`](super::lock_next_if_new).
    pub fn name_next(&mut self, saga: &str) {
        self.next_saga = Some(saga.to_owned());
    }

    /// Writes them with the changes to the application's `rows`, and leaves the commit to the caller.
    /// Returns the pending rows that reached the front of their lines.
    ///
    /// `COMMIT` reports no error in a transaction that has failed or ended, but closing the guard
    /// does. So if the transaction is `guarded`, this runs a statement even with nothing to write.
    pub async fn write(
        &self,
        db: &mut Db<'_>,
        guarded: bool,
        rows: &TableRows,
    ) -> sqlx::Result<Vec<ClaimedRow>> {
        let (schema, mut statement) = (db.schema, Statement::new(self.sagas == 1));
        if guarded {
            statement.select(schema.rewrite("saga.close_guard()").into_owned());
        }
        if let Some(saga) = &self.next_saga {
            let (setting, saga) = (schema.rewrite("saga.next"), statement.add(saga)?);
            statement.select(format!("set_config('{setting}', {saga}, false)"));
        }
        for (function, cells) in [
            ("saga.update_heads", &self.changed_heads),
            ("saga.remove_pending", &self.removed_pending),
            ("saga.update_pending", &self.changed_pending),
            ("saga.cancel_timers", &self.cancelled_timers),
            (states::SAVE, &self.states),
        ] {
            cells.call(function, schema, &mut statement)?;
        }
        // These run last, since nothing reads them. So a cancel spares the timers that are set with it.
        for (insert, cells) in [
            (&heads::INSERT, &self.new_heads),
            (&journal::INSERT, &self.entries),
            (&pending::INSERT, &self.new_pending),
            (&outbox::INSERT, &self.outbox.rows()),
        ] {
            cells.insert(insert, schema, &mut statement)?;
        }
        rows.write_with(db, statement).await?;
        pending::move_lines(db, &self.line_moves).await
    }
}
