//! Rows on their way to a table, or to a function that takes an array for each column.
//!
//! Each column is bound as one array, so a statement's text does not depend on the number of rows.

use std::{fmt::Write, ops::Range};

use sqlx::{
    Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo, types::Oid},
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

/// A cell whose content lies in its [`Rows`].
enum Kept {
    Text(Option<Range<usize>>),
    Int(Option<i64>),
    Time(Option<Micros>),
    Bytes(Range<usize>),
}

impl Cell<'_> {
    /// Writes it as an element of a binary array: its length first, or -1 if it is null.
    fn write_binary(self, to: &mut Vec<u8>) {
        let mut put = |bytes: &[u8]| {
            to.extend((bytes.len() as i32).to_be_bytes());
            to.extend_from_slice(bytes);
        };
        match self {
            Self::Text(Some(text)) => put(text.as_bytes()),
            Self::Int(Some(number)) => put(&number.to_be_bytes()),
            Self::Time(Some(micros)) => put(&(micros - YEAR_2000).to_be_bytes()),
            Self::Bytes(bytes) => put(bytes),
            Self::Text(None) | Self::Int(None) | Self::Time(None) => {
                to.extend((-1_i32).to_be_bytes())
            }
        }
    }

    /// The OIDs of its type, and of an array of that.
    fn oids(self) -> (i32, u32) {
        match self {
            Self::Text(_) => (25, 1009),
            Self::Int(_) => (20, 1016),
            Self::Time(_) => (1184, 1185),
            Self::Bytes(_) => (17, 1001),
        }
    }
}

/// One column of some rows, to bind as an array. There is at least one row.
pub(super) struct Column<'a>(&'a Rows, usize);

impl Column<'_> {
    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        (0..self.0.len()).map(|row| self.0.cell(row, self.1))
    }

    fn oids(&self) -> (i32, u32) {
        self.0.cell(0, self.1).oids()
    }
}

impl Type<Postgres> for Column<'_> {
    fn type_info() -> PgTypeInfo {
        <Vec<String> as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Column<'_> {
    fn encode_by_ref(&self, to: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        // One dimension, flags, the elements' type, the length and the first index.
        for word in [1, 0, self.oids().0, self.0.len() as i32, 1] {
            to.extend(word.to_be_bytes());
        }
        self.cells().for_each(|cell| cell.write_binary(to));
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(PgTypeInfo::with_oid(Oid(self.oids().1)))
    }
}

/// An `INSERT` of rows.
pub(super) struct Insert {
    /// The table and its columns.
    pub into: &'static str,
    /// Their values, with a `?` for each cell of a row.
    pub values: &'static str,
}

#[derive(Default)]
pub(super) struct Rows {
    width: usize,
    cells: Vec<Kept>,
    text: String,
    bytes: Vec<u8>,
}

impl Rows {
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

    fn cell(&self, row: usize, column: usize) -> Cell<'_> {
        match &self.cells[row * self.width + column] {
            Kept::Text(place) => Cell::Text(place.clone().map(|place| &self.text[place])),
            Kept::Int(number) => Cell::Int(*number),
            Kept::Time(micros) => Cell::Time(*micros),
            Kept::Bytes(place) => Cell::Bytes(&self.bytes[place.clone()]),
        }
    }

    /// About what they take as arrays.
    pub fn size(&self) -> usize {
        self.text.len() + self.bytes.len() + 6 * self.cells.len()
    }

    pub fn len(&self) -> usize {
        self.cells.len().checked_div(self.width).unwrap_or(0)
    }

    pub fn columns(&self) -> impl ExactSizeIterator<Item = Column<'_>> {
        (0..self.width).map(|n| Column(self, n))
    }

    /// Writes them as the placeholders that follow the first `bound`.
    pub fn write_placeholders(&self, sql: &mut String, bound: usize) {
        for n in 1..=self.width {
            let _ = write!(sql, "{}${}", if n == 1 { "" } else { "," }, bound + n);
        }
    }

    /// Writes an insert from the placeholders that follow the first `bound`.
    pub fn write_insert(&self, sql: &mut String, insert: &Insert, bound: usize) {
        sql.extend(["INSERT INTO ", insert.into, " SELECT "]);
        for (n, text) in insert.values.split('?').enumerate() {
            if n > 0 {
                let _ = write!(sql, "c{n}");
            }
            sql.push_str(text);
        }
        for n in 1..=self.width {
            let opener = if n == 1 { " FROM (SELECT " } else { "," };
            let _ = write!(sql, "{opener}unnest(${}) c{n}", bound + n);
        }
        sql.push_str(") cells");
    }
}
