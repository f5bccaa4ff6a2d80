//! Runs a SQL statement as an action or an undo.

use std::sync::Arc;

use anyhow::anyhow;
use serde_json::value::RawValue;
use sqlx::{AssertSqlSafe, Row, TypeInfo, ValueRef, types::Json};

use super::{Context, Outcome};
use crate::{Stop, Tx};

/// The SQLSTATE with which SQL rejects a step: `RAISE SQLSTATE 'SG001' USING MESSAGE = '…'`.
pub const REJECTED: &str = "SG001";

/// The SQLSTATE of a plain `RAISE`.
const RAISED: &str = "P0001";

pub(super) async fn run(
    statement: Arc<str>,
    context: Context,
    tx: &mut Tx,
) -> Outcome<Box<RawValue>> {
    let query = sqlx::query(AssertSqlSafe(statement))
        .bind(context.saga_id())
        .bind(Json(&context.values));
    // All rows, since an error may come after the first.
    let rows = query.fetch_all(tx).await.map_err(stop)?;
    let Some(row) = rows.first().filter(|row| !row.is_empty()) else {
        return Ok(Box::default());
    };
    let value = row.try_get_raw(0)?;
    if value.is_null() || !matches!(value.type_info().name(), "JSON" | "JSONB") {
        return Ok(Box::default());
    }
    Ok(row.try_get::<Json<_>, _>(0)?.0)
}

fn stop(error: sqlx::Error) -> Stop<String> {
    let Some(raised) = error.as_database_error() else {
        return Stop::Failed(error.into());
    };
    let message = raised.message();
    match &*raised.code().unwrap_or_default() {
        REJECTED => Stop::Rejected(message.to_owned()),
        RAISED => Stop::Failed(anyhow!("{message}")),
        // The engine tells bad data, a deadlock and the like by their codes.
        _ => Stop::Failed(error.into()),
    }
}
