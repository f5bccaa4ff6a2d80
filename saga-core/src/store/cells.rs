//! Rows on their way to one of the library's tables, or to a function that takes an array for each column.

use std::ops::Range;

use sqlx::{encode::IsNull, error::BoxDynError, postgres::PgArgumentBuffer};

use super::{
    Schema,
    statement::{BoundType, Statement, Values},
};
use crate::transition::Micros;

/// PostgreSQL counts time from the start of 2000.
const YEAR_2000: Micros = 946_684_800_000_000;

#[derive(Clone, Copy)]
pub(crate) enum Cell<'a> {
    Text(Option<&'a str>),
    Int(Option<i64>),
    Time(Option<Micros>),
    Bytes(&'a [u8]),
}

impl<'a> From<&'a str> for Cell<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text))
    }
}

impl From<i64> for Cell<'_> {
    fn from(number: i64) -> Self {
        Self::Int(Some(number))
    }
}

/// A cell whose content lies in its [`Cells`].
enum Kept {
    Text(Option<Range<usize>>),
    Int(Option<i64>),
    Time(Option<Micros>),
    Bytes(Range<usize>),
}

/// An `INSERT` of rows.
pub(super) struct Insert {
    /// The table and its columns.
    pub into: &'static str,
    /// Their values, with a `?` for each cell of a row.
    pub values: &'static str,
}

#[derive(Default)]
pub(super) struct Cells {
    width: usize,
    cells: Vec<Kept>,
    text: String,
    bytes: Vec<u8>,
}

impl Cells {
    pub fn push<const N: usize>(&mut self, row: [Cell; N]) {
        self.width = N;
        self.cells.extend(row.map(|cell| match cell {
            Cell::Text(text) => Kept::Text(text.map(|text| {
                self.text.push_str(text);
                self.text.len() - text.len()..self.text.len()
            })),
            Cell::Int(number) => Kept::Int(number),
            // Any time before 1970 is as good as another.
            Cell::Time(micros) => Kept::Time(micros.map(|micros| micros.max(0))),
            Cell::Bytes(bytes) => {
                self.bytes.extend_from_slice(bytes);
                Kept::Bytes(self.bytes.len() - bytes.len()..self.bytes.len())
            }
        }));
    }

    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    /// Adds an insert of these rows to `statement`, if there are any.
    pub fn insert(
        &self,
        insert: &Insert,
        schema: &Schema,
        statement: &mut Statement,
    ) -> sqlx::Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let source = statement.bind(self)?;
        let mut sql = format!("INSERT INTO {} SELECT ", insert.into);
        let cells = source.columns.iter().map(String::as_str).chain([" "]);
        sql.extend(insert.values.split('?').zip(cells).flat_map(<[_; 2]>::from));
        statement.with(&schema.rewrite(sql + &source.clause("FROM")));
        Ok(())
    }

    /// Adds a call of `function` with their columns, if there are any rows.
    pub fn call(
        &self,
        function: &'static str,
        schema: &Schema,
        statement: &mut Statement,
    ) -> sqlx::Result<()> {
        if !self.is_empty() {
            let arrays = statement.bind_arrays(self)?.join(",");
            statement.select(format!("{}({arrays})", schema.rewrite(function)));
        }
        Ok(())
    }
}

impl Values for Cells {
    fn len(&self) -> usize {
        self.cells.len() / self.width
    }

    fn width(&self) -> usize {
        self.width
    }

    fn type_of(&self, column: usize) -> BoundType<'_> {
        let (oid, array_oid) = match self.cells[column] {
            Kept::Text(_) => (25, 1009),
            Kept::Int(_) => (20, 1016),
            Kept::Time(_) => (1184, 1185),
            Kept::Bytes(_) => (17, 1001),
        };
        BoundType {
            oid,
            array_oid,
            cast: "",
        }
    }

    fn encode(
        &self,
        row: usize,
        column: usize,
        to: &mut PgArgumentBuffer,
    ) -> Result<IsNull, BoxDynError> {
        match &self.cells[row * self.width + column] {
            Kept::Text(Some(place)) => to.extend_from_slice(&self.text.as_bytes()[place.clone()]),
            Kept::Int(Some(number)) => to.extend_from_slice(&number.to_be_bytes()),
            Kept::Time(Some(micros)) => to.extend_from_slice(&(micros - YEAR_2000).to_be_bytes()),
            Kept::Bytes(place) => to.extend_from_slice(&self.bytes[place.clone()]),
            Kept::Text(None) | Kept::Int(None) | Kept::Time(None) => return Ok(IsNull::Yes),
        }
        Ok(IsNull::No)
    }
}
