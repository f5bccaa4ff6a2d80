//! `saga.states`: the values of [`SagaState`](crate::SagaState).

use super::{Db, TransactionChanges};
use crate::transition::SagaChanges;

pub(super) const SAVE: &str = "saga.save_states";

impl TransactionChanges {
    pub(super) fn add_states(&mut self, changes: &SagaChanges) {
        for (name, value) in &changes.states {
            (self.states).push([
                changes.saga.into(),
                name.as_str().into(),
                value.as_str().into(),
            ]);
        }
    }
}

/// All the values of these sagas: each with the place of its saga, and its name.
pub(crate) async fn read(
    db: &mut Db<'_>,
    sagas: &[&str],
) -> sqlx::Result<Vec<(i32, String, String)>> {
    let query = sqlx::query_as(db.sql("SELECT * FROM saga.read_states($1)"));
    query.bind(sagas).fetch_all(&mut *db.connection).await
}
