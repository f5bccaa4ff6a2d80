//! The books of the hotel and the worker, and the faults that hold their sagas in mid-way.

use anyhow::{Result, ensure};
use e2e::{Database, until};

use crate::stored::texts;

pub fn create(db: &Database) -> Result<()> {
    db.execute(include_str!("ledger.sql"))
}

/// Makes a handler misbehave when it writes this entry for this saga.
pub fn add_fault(db: &Database, saga: &str, entry: &str, kind: &str) -> Result<()> {
    db.execute(&format!(
        "INSERT INTO faults VALUES ('{saga}', '{entry}', '{kind}')"
    ))
}

pub fn remove_faults(db: &Database) -> Result<()> {
    db.execute("DELETE FROM faults")
}

/// A saga's entries, in the order in which they were written.
pub fn entries(db: &Database, saga: &str) -> Result<Vec<String>> {
    let sql = format!("SELECT entry FROM ledger WHERE saga = '{saga}' ORDER BY number");
    texts(db, &sql)
}

/// Waits until a saga has this many entries.
pub fn wait_for_entries(db: &Database, saga: &str, count: usize) -> Result<()> {
    until(&format!("the entries of {saga}"), count, || {
        Ok(entries(db, saga)?.len())
    })
}

/// Requires that a saga has exactly these entries, in any order.
pub fn check(db: &Database, saga: &str, wanted: impl IntoIterator<Item: ToString>) -> Result<()> {
    let mut wanted: Vec<_> = wanted.into_iter().map(|entry| entry.to_string()).collect();
    let mut found = entries(db, saga)?;
    wanted.sort();
    found.sort();
    ensure!(found == wanted, "{saga} has {found:?}, not {wanted:?}");

    // The other system relies on a call's key being the same in each attempt and in its undo.
    let sql = format!(
        "SELECT replace(entry, 'undo ', '') FROM ledger WHERE saga = '{saga}'
         GROUP BY 1 HAVING count(DISTINCT key) > 1"
    );
    let changed = texts(db, &sql)?;
    ensure!(changed.is_empty(), "{saga} changed the key of {changed:?}");
    Ok(())
}
