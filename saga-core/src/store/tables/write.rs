//! Writes the rows that have changed, and of those only the columns that have.

use std::collections::BTreeMap;

use sqlx::Row;

use super::{Borrowed, Layout, TableRows};
use crate::{
    rows::{Change, Field, Table},
    store::{
        Db,
        statement::{BoundType, Statement, Values},
    },
};

const CTID: BoundType = BoundType {
    oid: 27,
    array_oid: 1010,
    cast: "",
};

/// A statement with more is not kept prepared. There are too many such combinations to meet one again.
const FEW_QUERIES: usize = 6;

/// In the order in which they run, so that a unique value can pass from one row to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verb {
    Delete,
    Update,
    Insert,
}

/// The rows of one query: its verb, its table, and the fields that it writes besides the key.
/// Each row is its key, then those fields, and then its ctid unless it is new.
type Groups<'a> = BTreeMap<(Verb, usize, Vec<usize>), Vec<&'a dyn Field>>;

impl TableRows {
    /// Writes the changes so far. Returns whether there were any.
    pub async fn write(&self, db: &mut Db<'_>) -> sqlx::Result<bool> {
        self.write_with(db, Statement::new(true)).await
    }

    /// Adds the changes to `statement`, and runs that unless it is empty. Returns whether it ran.
    pub(in crate::store) async fn write_with(
        &self,
        db: &mut Db<'_>,
        mut statement: Statement,
    ) -> sqlx::Result<bool> {
        let (order, mut counts) = (self.in_lock_order(), Vec::new());
        let groups = self.groups(&order)?;
        statement.is_reusable &= groups.len() <= FEW_QUERIES;
        for ((verb, n, fields), cells) in groups {
            let (rows, layout) = (&self.set.tables[order[n]], self.layout(order[n]));
            let all = rows.row_type.key.iter().chain(&fields);
            let mut types: Vec<_> = all.map(|n| layout.columns[*n].bound_type()).collect();
            types.extend((verb != Verb::Insert).then_some(CTID));
            let values = Borrowed { types, cells };
            let sql = query(verb, rows, layout, &fields, &values, &mut statement)?;
            let name = statement.with(&sql);
            let place = statement.select(format!("(SELECT count(*) FROM {name})"));
            counts.push((place, values.len(), &layout.table));
        }
        if statement.is_empty() {
            return Ok(false);
        }
        let result = statement.run(db).await?;
        for (place, expected, table) in counts {
            let written: i64 = result.try_get(place)?;
            if written != expected as i64 {
                return Err(sqlx::Error::InvalidArgument(format!(
                    "{written} of {expected} changed rows of `{table}` were written: either one event changed a row \
                     through two structs, or a trigger or a policy skipped the write"
                )));
            }
        }
        Ok(true)
    }

    fn groups(&self, order: &[usize]) -> sqlx::Result<Groups<'_>> {
        let mut groups = Groups::new();
        for (n, table) in order.iter().enumerate() {
            let (rows, columns) = (&self.set.tables[*table], &self.layout(*table).columns);
            for (key, slot) in &rows.by_key {
                let (verb, ctid, row, fields) = match rows.slots[*slot].change(rows.row_type)? {
                    None => continue,
                    Some(Change::Delete(ctid)) => (Verb::Delete, Some(ctid), None, Vec::new()),
                    Some(Change::Update(ctid, row, fields)) => {
                        (Verb::Update, Some(ctid), Some(row), fields)
                    }
                    Some(Change::Insert(row, nulls)) => {
                        let is_left_out = |n: &usize| {
                            rows.row_type.key.contains(n)
                                || columns[*n].is_generated
                                || columns[*n].is_not_null && nulls.contains(n)
                        };
                        let fields = (0..columns.len()).filter(|n| !is_left_out(n));
                        (Verb::Insert, None, Some(row), fields.collect())
                    }
                };
                let values: Vec<_> = (row
                    .iter()
                    .flat_map(|row| fields.iter().map(|n| row.field(*n))))
                .collect();
                let cells = groups.entry((verb, n, fields)).or_default();
                cells.extend(key.iter().map(|part| part as &dyn Field));
                cells.extend(values);
                cells.extend(ctid.map(|ctid| ctid as &dyn Field));
            }
        }
        Ok(groups)
    }
}

/// Binds one group's values, and gives its query.
fn query(
    verb: Verb,
    rows: &Table,
    layout: &Layout,
    fields: &[usize],
    values: &Borrowed,
    statement: &mut Statement,
) -> sqlx::Result<String> {
    let (source, key, table) = (statement.bind(values)?, rows.row_type.key, &layout.table);
    let names: Vec<_> = (key.iter().chain(fields).map(|n| &*layout.columns[*n].name)).collect();
    let mut pairs =
        (names.iter().zip(&source.columns)).map(|(name, value)| format!("{name} = {value}"));
    let has_key = Vec::from_iter(
        pairs
            .by_ref()
            .take(key.len())
            .map(|pair| format!("t.{pair}")),
    )
    .join(" AND ");
    // The ctid saves a second search. IS TRUE keeps the planner from searching all the same.
    let found = match (source.columns.last(), layout.is_partitioned) {
        (Some(ctid), false) => format!("WHERE t.ctid = {ctid} AND ({has_key}) IS TRUE"),
        _ => format!("WHERE {has_key}"),
    };
    let from = source.clause("FROM");
    let query = match verb {
        Verb::Delete => format!("DELETE FROM {table} t {} {found}", source.clause("USING")),
        Verb::Update => format!(
            "UPDATE {table} t SET {} {from} {found}",
            Vec::from_iter(pairs).join(",")
        ),
        Verb::Insert => format!(
            "INSERT INTO {table} ({}) SELECT {} {from}",
            names.join(","),
            source.columns.join(",")
        ),
    };
    Ok(query + " RETURNING 1")
}
