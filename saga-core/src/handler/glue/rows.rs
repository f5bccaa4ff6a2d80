//! From the expressions in `#[key(..)]` to keys, and from rows to a function's arguments.

use std::marker::PhantomData;

use anyhow::{Context, Result, anyhow};
use sqlx::{Decode, Encode, Postgres, Type, postgres::PgRow};
use uuid::Uuid;

use crate::{
    handler::permanent,
    rows::{BadRow, Field, FieldType, Row, Rows},
};

/// A value that names the key `K`, or a part of a key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot name a row by a key of type `{K}`",
    label = "not a `{K}`",
    note = "give a `{K}` or a reference to one. A key of several columns takes a value for each, \
            in the order of `#[row(key = (..))]`, as in `#[key(line.depot, line.sku)]`",
    note = "an iterator of such keys gives tuples that own their parts, as in `(line.depot, line.sku.clone())`",
    note = "`#[key(..)]` names one row, and `#[keys(..)]` takes an iterator of keys"
)]
pub trait ToKey<K> {
    /// Makes the key.
    fn to_key(&self) -> Result<K>;
}

#[diagnostic::do_not_recommend]
impl<K: Clone> ToKey<K> for K {
    fn to_key(&self) -> Result<K> {
        Ok(self.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<K: Clone> ToKey<K> for &K {
    fn to_key(&self) -> Result<K> {
        Ok((*self).clone())
    }
}

#[diagnostic::do_not_recommend]
impl ToKey<String> for &str {
    fn to_key(&self) -> Result<String> {
        Ok((*self).to_owned())
    }
}

#[diagnostic::do_not_recommend]
impl ToKey<Uuid> for &str {
    fn to_key(&self) -> Result<Uuid> {
        let uuid = Uuid::try_parse(self).with_context(|| format!("the key {self:?} is not a UUID"));
        uuid.map_err(permanent)
    }
}

/// One part of a key of several columns. Its type is settled before its value is looked at, so that
/// the compiler reports a value of another type with [`ToKey`]'s message.
pub struct KeyPart<K>(PhantomData<K>);

impl<K> KeyPart<K> {
    /// The part that this function takes out of a key.
    pub fn picked_by<Key>(_: fn(&Key) -> &K) -> Self {
        Self(PhantomData)
    }

    /// Makes it from a value.
    pub fn of(self, value: &impl ToKey<K>) -> Result<K> {
        value.to_key()
    }
}

/// The row of an argument that names one, whether or not it exists.
pub fn optional_row<R: Row>(rows: &mut Rows<R>) -> &mut Option<R> {
    rows.only()
}

/// The row of an argument that cannot do without it.
pub fn required_row<R: Row>(rows: &mut Rows<R>) -> Result<&mut R> {
    rows.only().as_mut().ok_or_else(|| {
        let table = R::row_type().table;
        let name = R::row_type().name;
        anyhow!(BadRow(format!(
            "the table `{table}` has no row with the key that this event names. A handler that can do \
             without it takes `Option<&mut {name}>`"
        )))
    })
}

/// A type that a row's field can have.
#[diagnostic::on_unimplemented(
    message = "a row cannot have a field of type `{Self}`",
    label = "sqlx cannot store this",
    note = "use a type that sqlx maps to the column, such as `i64` for bigint. PostgreSQL has no unsigned integers",
    note = "for a type of your own, put `#[derive(Clone, sqlx::Type)]` on it, or wrap it in `sqlx::types::Json`"
)]
pub trait Column: Sized {
    /// See [`FieldType::of`].
    const TYPE: FieldType;

    /// See [`FieldType::read`].
    fn read(field: &FieldType, row: &PgRow, place: usize) -> Result<Self, String>;

    /// Clones it.
    fn duplicate(&self) -> Self;

    /// It, as a value to bind.
    fn as_field(&self) -> &dyn Field;
}

#[diagnostic::do_not_recommend]
impl<T> Column for T
where
    T: Type<Postgres>
        + for<'q> Encode<'q, Postgres>
        + for<'r> Decode<'r, Postgres>
        + Clone
        + Send
        + Sync,
{
    const TYPE: FieldType = FieldType::of::<T>("");

    fn read(field: &FieldType, row: &PgRow, place: usize) -> Result<Self, String> {
        field.read(row, place)
    }

    fn duplicate(&self) -> Self {
        self.clone()
    }

    fn as_field(&self) -> &dyn Field {
        self
    }
}
