//! The application's rows, as plain functions read and change them in memory.

mod collection;
mod row;
mod set;

pub use collection::Rows;
pub(crate) use row::BadRow;
pub use row::{Field, FieldType, Fields, Row, RowType};
pub(crate) use set::{Change, Ctid, EncodedKey, Place, Stored, Table};
pub use set::{Named, RowSet};
