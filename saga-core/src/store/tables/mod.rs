//! The application's tables, as far as plain functions name their rows.

mod layout;
mod read;
mod write;

use std::sync::Arc;

pub(crate) use layout::Layout;
use sqlx::{encode::IsNull, error::BoxDynError, postgres::PgArgumentBuffer};

use super::statement::{BoundType, Values};
use crate::rows::{Field, Place, RowSet, Table};

/// The rows of one transaction, with the layout of each of their tables.
#[derive(Default)]
pub(crate) struct TableRows {
    pub set: RowSet,
    tables: Vec<Mapped>,
    /// Whether none of its events is being run again after a conflict.
    is_first_run: bool,
}

struct Mapped {
    /// None if the struct does not match its table. Then no event that names it runs.
    layout: Option<Arc<Layout>>,
    /// Whether each event's changes to it are written at once, and all rows are read anew afterwards.
    is_written_through: bool,
}

impl TableRows {
    /// `layouts` has one for each table of `set`.
    pub fn new(set: RowSet, layouts: Vec<Option<Arc<Layout>>>, is_first_run: bool) -> Self {
        let all = || {
            (set.tables.iter().zip(&layouts))
                .filter_map(|(rows, layout)| Some((rows, layout.as_deref()?)))
        };
        let mapped = |(rows, layout): (&Table, &Option<Arc<Layout>>)| Mapped {
            is_written_through: layout.as_deref().is_some_and(|layout| {
                layout.writes_have_effects || all().any(|other| may_overlap((rows, layout), other))
            }),
            layout: layout.clone(),
        };
        let tables = set.tables.iter().zip(&layouts).map(mapped).collect();
        Self {
            set,
            tables,
            is_first_run,
        }
    }

    fn layout(&self, table: usize) -> &Layout {
        let layout = self.tables[table].layout.as_deref();
        layout.expect("only tables that match their structs are read and written")
    }

    /// Whether only the table can say what one of these rows now is: it has been inserted or deleted,
    /// or has fields that follow from others.
    pub fn must_write_before(&self, named: &[Place]) -> bool {
        named.iter().any(|place| {
            let slot = self.set.slot(*place);
            slot.is_inserted()
                || slot.is_deleted()
                || slot.is_touched() && self.layout(place.0).has_computed_fields
        })
    }

    /// Whether one of these rows is of a table that has to see each event's changes by themselves.
    pub fn is_written_through(&self, named: &[Place]) -> bool {
        named
            .iter()
            .any(|(table, _)| self.tables[*table].is_written_through)
    }

    /// Whether the event that named these rows has made changes whose effects the library cannot foresee.
    pub fn must_write_after(&self, named: &[Place]) -> bool {
        named.iter().any(|place| {
            let slot = self.set.slot(*place);
            slot.is_touched() && self.tables[place.0].is_written_through
                || slot.is_deleted() && self.layout(place.0).deletes_have_effects
        })
    }

    /// Whether `error` means that another transaction has inserted one of the rows meanwhile.
    /// The server may report that for another unique index than the key's, so on a first run any counts.
    pub fn lost_race(&self, error: &sqlx::Error) -> bool {
        let violated = (error.as_database_error()).filter(|error| error.is_unique_violation());
        let mut indexes =
            (self.tables.iter().flat_map(|own| &own.layout)).flat_map(|own| &own.key_indexes);
        (violated.and_then(|error| error.constraint()))
            .is_some_and(|name| self.is_first_run || indexes.any(|index| index == name))
    }
}

/// Whether two structs may stand for the same row.
fn may_overlap(one: (&Table, &Layout), other: (&Table, &Layout)) -> bool {
    fn key<'a>((rows, layout): (&'a Table, &'a Layout)) -> impl Iterator<Item = (&'a str, u32)> {
        let columns = rows.row_type.key.iter().map(|n| &layout.columns[*n]);
        columns.map(|column| (&*column.name, column.bound_type().oid))
    }
    !std::ptr::eq(one.0, other.0)
        && one.1.table == other.1.table
        && (!key(one).eq(key(other))
            || one
                .0
                .by_key
                .keys()
                .any(|key| other.0.by_key.contains_key(key)))
}

/// Rows to bind, whose cells lie in a [`RowSet`].
struct Borrowed<'a> {
    types: Vec<BoundType<'a>>,
    cells: Vec<&'a dyn Field>,
}

impl Values for Borrowed<'_> {
    fn len(&self) -> usize {
        self.cells.len() / self.types.len()
    }

    fn width(&self) -> usize {
        self.types.len()
    }

    fn type_of(&self, column: usize) -> BoundType<'_> {
        self.types[column]
    }

    fn encode(
        &self,
        row: usize,
        column: usize,
        to: &mut PgArgumentBuffer,
    ) -> Result<IsNull, BoxDynError> {
        self.cells[row * self.types.len() + column].encode(to)
    }
}
