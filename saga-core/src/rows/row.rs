//! A struct that stands for a row, and its fields.

use std::{
    any::{Any, type_name},
    panic::{AssertUnwindSafe, catch_unwind},
};

use sqlx::{
    Decode, Encode, Postgres, Row as _, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgRow, PgTypeInfo},
};

/// A struct for some of a table's columns. Implement it with [`#[derive(Row)]`](macro@crate::Row).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a row",
    label = "not a row",
    note = "put `#[derive(Row)]` and `#[row(table = \"accounts\", key = id)]` on `{Self}`"
)]
pub trait Row: Fields + Sized {
    /// The type of its key field, or a tuple of several.
    type Key: Clone + Ord + Send + 'static;

    /// Its table and its fields.
    fn row_type() -> &'static RowType;

    /// Its key.
    fn key(&self) -> Self::Key;

    /// The parts of a key, in the order of [`RowType::key`].
    fn key_fields(key: &Self::Key) -> Vec<&dyn Field>;

    /// A copy for one event, which is thrown away unless that event succeeds.
    fn duplicate(&self) -> Self;
}

/// A row of any type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a row",
    label = "not a row",
    note = "put `#[derive(Row)]` on `{Self}`"
)]
pub trait Fields: Any + Send + Sync {
    /// The field at this place in [`RowType::fields`].
    fn field(&self, place: usize) -> &dyn Field;
}

/// What a [`Row`] says about its table.
pub struct RowType {
    /// The struct's name.
    pub name: &'static str,
    /// The table's name, as it would be written in SQL.
    pub table: &'static str,
    /// Its fields, in order.
    pub fields: &'static [FieldType],
    /// The places of the fields that make its key.
    pub key: &'static [usize],
    /// Reads the struct from the first columns of a result, with [`FieldType::read`].
    pub read: fn(&PgRow) -> Result<Box<dyn Fields>, String>,
}

/// What a field says about its column.
pub struct FieldType {
    /// The column's name, exactly as the table has it.
    pub column: &'static str,
    /// The name of the field's type.
    pub rust_type: fn() -> &'static str,
    /// The SQL type that it is written as.
    pub sql_type: fn() -> PgTypeInfo,
    /// Whether it can hold a column of this type.
    pub fits: fn(&PgTypeInfo) -> bool,
}

impl FieldType {
    /// A field of type `T`.
    pub const fn of<T: Type<Postgres>>(column: &'static str) -> Self {
        Self {
            column,
            rust_type: type_name::<T>,
            sql_type: T::type_info,
            fits: T::compatible,
        }
    }

    /// Reads the field from the column at `place`, whose type has been checked.
    pub fn read<T: for<'r> Decode<'r, Postgres>>(
        &self,
        row: &PgRow,
        place: usize,
    ) -> Result<T, String> {
        let decode = || T::decode(row.try_get_raw(place)?);
        without_panic(decode)
            .map_err(|cause| format!("the column `{}` cannot be read: {cause}", self.column))
    }
}

/// A value that sqlx can bind.
pub trait Field: Send + Sync {
    /// Writes it in PostgreSQL's binary format.
    fn encode(&self, to: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError>;
}

impl<T: for<'q> Encode<'q, Postgres> + Send + Sync> Field for T {
    fn encode(&self, to: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        without_panic(|| self.encode_by_ref(to))
    }
}

/// A type's own `Encode` and `Decode` run outside its handler, where a panic would stop the service.
fn without_panic<T>(code: impl FnOnce() -> Result<T, BoxDynError>) -> Result<T, BoxDynError> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|_| Err("its type's code panicked".into()))
}

/// A row is missing, or cannot be read. That may pass, but it is no sign of an outage.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct BadRow(pub String);

/// A field's bytes, or `None` if it is null. Fields are compared by these, so they need no `PartialEq`.
pub(super) fn encoded(field: &dyn Field) -> Result<Option<Vec<u8>>, BoxDynError> {
    let mut buffer = PgArgumentBuffer::default();
    let is_null = Field::encode(field, &mut buffer)?.is_null();
    Ok((!is_null).then(|| std::mem::take(&mut *buffer)))
}
