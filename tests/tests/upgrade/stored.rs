//! Waits for a saga to reach a state in one service's database.

use anyhow::Result;
use e2e::{Database, until};

/// Waits for this status in the view `saga.sagas`.
pub fn wait_for_status(db: &Database, saga: &str, status: &str) -> Result<()> {
    let sql = format!("SELECT status FROM saga.sagas WHERE saga_id = '{saga}'");
    until(&format!("the status of {saga}"), [status], || {
        texts(db, &sql)
    })
}

/// Waits until the saga's stored events wait for these things, in the words of `saga show` and in
/// alphabetical order. It calls an internal function of format 1, so it is only for the release.
pub fn wait_for_pending(db: &Database, saga: &str, reasons: &[&str]) -> Result<()> {
    let sql = format!("SELECT waiting FROM saga.letters('{{}}') WHERE saga = '{saga}' ORDER BY 1");
    until(&format!("the stored events of {saga}"), reasons, || {
        texts(db, &sql)
    })
}

/// The rows of a query with one column of text.
pub fn texts(db: &Database, sql: &str) -> Result<Vec<String>> {
    let rows = db.rows::<(String,)>(sql)?;
    Ok(rows.into_iter().map(|(text,)| text).collect())
}
