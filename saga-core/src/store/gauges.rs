//! Figures about the tables, for metrics.

use std::time::Duration;

use super::Db;
use crate::transition::micros;

/// Each gauge's name, its label if it has one, and its value.
pub(crate) async fn read(
    db: &mut Db<'_>,
    overdue: Duration,
) -> sqlx::Result<Vec<(String, Option<String>, f64)>> {
    sqlx::query_as(db.sql("SELECT * FROM saga.gauges($1)"))
        .bind(micros(overdue))
        .fetch_all(&mut *db.connection)
        .await
}
