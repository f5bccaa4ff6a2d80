//! Locks rows by their keys, and reads them.

use std::collections::BTreeSet;

use sqlx::{Row, postgres::PgRow};

use super::{Borrowed, Layout, TableRows};
use crate::{
    rows::{EncodedKey, Field, Place, Stored, Table},
    store::{Db, statement::Statement},
};

/// How often keys are read again while other transactions keep inserting and deleting their rows.
const ROUNDS: usize = 10;

/// Some slots of one table, in the order of their keys.
type Wanted<'a> = Vec<(&'a EncodedKey, usize)>;

impl TableRows {
    /// Locks and reads those of these rows that are unread. Every transaction takes tables in the
    /// order of their names and rows in the order of their keys, so that they do not deadlock.
    ///
    /// A statement that waits for a lock gets that row as its holder left it, but does not see what the
    /// holder inserted. So a key counts as absent only if no row was locked with it or after it.
    pub async fn read(&mut self, db: &mut Db<'_>, places: &BTreeSet<Place>) -> sqlx::Result<()> {
        for round in 1..=ROUNDS {
            let mut absent = Vec::new();
            for table in self.in_lock_order() {
                let is_unread = |place| places.contains(&place) && self.set.slot(place).is_unread();
                let wanted = self.wanted(table, is_unread);
                let found = self.select(db, table, &wanted, "").await?;
                let slots: Vec<_> = wanted.into_iter().map(|(_, slot)| slot).collect();
                let rows = &mut self.set.tables[table];
                let mut stored: Vec<_> = slots.iter().map(|_| Stored::Absent).collect();
                for row in &found {
                    let (n, ctid) = address(row)?;
                    stored[n] = match ctid.map(|ctid| (ctid, (rows.row_type.read)(row))) {
                        Some((ctid, Ok(fields))) => Stored::Present(ctid, fields),
                        Some((_, Err(why))) => Stored::Unreadable(why),
                        // It was deleted while this waited for it, and may have been inserted anew.
                        None if round < ROUNDS => Stored::Unread,
                        None => Stored::Unreadable(
                            "it can be seen but not locked, as under row security".to_owned(),
                        ),
                    };
                }
                for (slot, stored) in slots.into_iter().zip(stored) {
                    absent.extend(matches!(stored, Stored::Absent).then_some((table, slot)));
                    rows.slots[slot].stored = stored;
                }
                if !found.is_empty() && round < ROUNDS {
                    for (table, slot) in absent.drain(..) {
                        self.set.tables[table].slots[slot].stored = Stored::Unread;
                    }
                }
            }
            if !places.iter().any(|place| self.set.slot(*place).is_unread()) {
                break;
            }
        }
        Ok(())
    }

    /// Those of these rows of one table that another transaction has locked. It locks the others.
    pub async fn find_locked(
        &self,
        db: &mut Db<'_>,
        table: usize,
        places: &BTreeSet<Place>,
    ) -> sqlx::Result<Vec<Place>> {
        let (wanted, mut locked) = (
            self.wanted(table, |place| places.contains(&place)),
            Vec::new(),
        );
        for row in self.select(db, table, &wanted, "SKIP LOCKED").await? {
            if let (n, None) = address(&row)? {
                locked.push((table, wanted[n].1));
            }
        }
        Ok(locked)
    }

    /// The places of the tables that can be read.
    pub fn in_lock_order(&self) -> Vec<usize> {
        let matching = (0..self.tables.len()).filter(|n| self.tables[*n].layout.is_some());
        let mut tables: Vec<_> = matching.collect();
        tables.sort_by_key(|n| (&self.layout(*n).table, self.set.tables[*n].row_type.name));
        tables
    }

    fn wanted(&self, table: usize, is_wanted: impl Fn(Place) -> bool) -> Wanted<'_> {
        let all = self.set.tables[table]
            .by_key
            .iter()
            .map(|(key, slot)| (key, *slot));
        all.filter(|(_, slot)| is_wanted((table, *slot))).collect()
    }

    /// Gives a row for each key that exists: its fields, its ctid, and its place in `wanted` from 1.
    /// All but the last are null if it could not be locked, so that it never seems absent.
    async fn select(
        &self,
        db: &mut Db<'_>,
        table: usize,
        wanted: &Wanted<'_>,
        option: &str,
    ) -> sqlx::Result<Vec<PgRow>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        let (rows, layout) = (&self.set.tables[table], self.layout(table));
        let key = || rows.row_type.key.iter().map(|n| &layout.columns[*n]);
        let parts = wanted.iter().flat_map(|(key, _)| key.iter());
        let mut statement = Statement::new(false);
        let arrays = statement.bind_arrays(&Borrowed {
            types: key().map(|column| column.bound_type()).collect(),
            cells: parts.map(|part| part as &dyn Field).collect(),
        })?;
        let names = (0..arrays.len())
            .map(|n| format!("k{n},"))
            .collect::<String>();
        let fields = (layout.columns.iter()).map(|own| format!("t.{}{},", own.name, own.read_as));
        let lock = if rows.is_mutable {
            "NO KEY UPDATE"
        } else {
            "SHARE"
        };
        let search = search(rows, layout);
        let sql = format!(
            "SELECT r.*, w.n FROM unnest({}) WITH ORDINALITY w ({names}n)
             LEFT JOIN LATERAL (SELECT {}t.ctid AS saga_ctid {search} FOR {lock} {option}) r ON true
             WHERE r.saga_ctid IS NOT NULL OR (SELECT true {search})",
            arrays.join(","),
            String::from_iter(fields),
        );
        statement.run_as(db, sql).await
    }
}

/// The clauses that find the row of the key in `w`.
///
/// While any transaction on the server stays open, the index keeps all of a busy row's versions, with
/// the newest last. So it is scanned backwards, which the planner does for a range but not for `=`.
/// Partitions are pruned better with `=`.
fn search(rows: &Table, layout: &Layout) -> String {
    let mut order = String::new();
    let condition = |(n, field): (usize, &usize)| {
        let column = &layout.columns[*field];
        let (name, value) = (&column.name, format!("w.k{n}{}", column.bound_type().cast));
        if n != layout.last_in_index || layout.is_partitioned {
            return format!("t.{name} = {value}");
        }
        order = format!("ORDER BY t.{name} DESC");
        format!("t.{name} BETWEEN {value} AND {value}")
    };
    let conditions: Vec<_> = rows
        .row_type
        .key
        .iter()
        .enumerate()
        .map(condition)
        .collect();
    format!(
        "FROM {} t WHERE {} {order} LIMIT 1",
        layout.table,
        conditions.join(" AND ")
    )
}

/// A result's place among the wanted rows, and its ctid if it is locked.
fn address(row: &PgRow) -> sqlx::Result<(usize, Option<crate::rows::Ctid>)> {
    let n: i64 = row.try_get_unchecked(row.len() - 1)?;
    Ok((n as usize - 1, row.try_get_unchecked(row.len() - 2)?))
}
