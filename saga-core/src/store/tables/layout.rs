//! How a struct maps onto its table, by what the catalogue says.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use sqlx::{AssertSqlSafe, Column as _, Postgres, Row, Type, postgres::PgTypeInfo, types::Json};

use crate::{
    rows::{FieldType, RowType},
    store::{Db, statement::BoundType},
};

const TEXT_OIDS: (u32, u32) = (25, 1009);

/// What `saga.describe_table` gives.
#[derive(Deserialize)]
struct Described {
    name: String,
    partitioned: bool,
    /// Why no struct can stand for its rows.
    obstacle: Option<String>,
    has_triggers: bool,
    references: Vec<Reference>,
    unique: Vec<UniqueIndex>,
    columns: Vec<DescribedColumn>,
}

/// A foreign key that points at the table.
#[derive(Deserialize)]
struct Reference {
    columns: Vec<i16>,
    acts_on_delete: bool,
    acts_on_update: bool,
}

#[derive(Deserialize)]
struct UniqueIndex {
    name: String,
    columns: Vec<i16>,
    of_partition: bool,
}

#[derive(Deserialize)]
struct DescribedColumn {
    number: i16,
    name: String,
    not_null: bool,
    computed: bool,
    always_identity: bool,
    #[serde(rename = "type")]
    type_name: String,
    oid: u32,
    array_oid: u32,
    takes_text: bool,
    exact: bool,
}

/// A struct that fits its table.
pub(crate) struct Layout {
    /// The table, quoted where that is needed.
    pub(super) table: String,
    pub(super) is_partitioned: bool,
    /// One for each field.
    pub(super) columns: Vec<Column>,
    /// The part of the key that comes last in its index.
    pub(super) last_in_index: usize,
    /// The unique indexes on the key, including those of partitions.
    pub(super) key_indexes: Vec<String>,
    /// Whether a write can change rows besides those that it names, or has to be seen by a trigger.
    pub(super) writes_have_effects: bool,
    /// The same for a delete alone.
    pub(super) deletes_have_effects: bool,
    /// Whether the table computes one of the fields from the others.
    pub(super) has_computed_fields: bool,
}

pub(super) struct Column {
    /// Quoted.
    pub name: String,
    /// The cast with which it is read.
    pub read_as: String,
    pub is_not_null: bool,
    /// Whether an insert has to leave it to the table.
    pub is_generated: bool,
    oids: (u32, u32),
    cast: String,
}

impl Column {
    pub fn bound_type(&self) -> BoundType<'_> {
        BoundType {
            oid: self.oids.0,
            array_oid: self.oids.1,
            cast: &self.cast,
        }
    }

    fn new(field: &FieldType, column: &DescribedColumn, info: &PgTypeInfo) -> Result<Self> {
        let cast = format!("::{}", column.type_name);
        let is_text = (field.fits)(&<str as Type<Postgres>>::type_info());
        let (read_as, oids, cast) = match () {
            // An array names the type of its elements, so one of text cannot pass for one of varchar.
            () if (field.fits)(info) && column.array_oid == 0 => {
                let own = (field.sql_type)().oid().map_or(column.oid, |oid| oid.0);
                (cast.clone(), (own, 0), cast)
            }
            () if (field.fits)(info) => (cast.clone(), (column.oid, column.array_oid), cast),
            // sqlx knows a statement by its text, so that has to show how the value is bound.
            () if is_text && column.takes_text => {
                ("::text".to_owned(), TEXT_OIDS, format!("::text{cast}"))
            }
            () => bail!(
                "the column `{}` is of type {}, which does not fit the field's `{}`: use {}",
                column.name,
                column.type_name,
                (field.rust_type)(),
                suggest_type(column, info),
            ),
        };
        Ok(Self {
            name: format!("\"{}\"", column.name.replace('"', "\"\"")),
            is_not_null: column.not_null,
            is_generated: column.computed || column.always_identity,
            read_as,
            oids,
            cast,
        })
    }
}

fn suggest_type(column: &DescribedColumn, info: &PgTypeInfo) -> String {
    const USUAL: [FieldType; 6] = [
        FieldType::of::<i16>(""),
        FieldType::of::<i32>(""),
        FieldType::of::<i64>(""),
        FieldType::of::<f32>(""),
        FieldType::of::<f64>(""),
        FieldType::of::<bool>(""),
    ];
    match USUAL.iter().find(|usual| (usual.fits)(info)) {
        Some(usual) => format!("`{}`", (usual.rust_type)()),
        None if column.takes_text => "`String`, or the type that sqlx maps to it".to_owned(),
        None => "the type that sqlx maps to it".to_owned(),
    }
}

impl Layout {
    /// The inner error says how the struct differs from its table.
    pub async fn of(db: &mut Db<'_>, row_type: &RowType) -> sqlx::Result<Result<Self>> {
        let query = sqlx::query_scalar(db.sql("SELECT saga.describe_table($1)"));
        let described: Option<Json<Described>> = query
            .bind(row_type.table)
            .fetch_one(&mut *db.connection)
            .await?;
        let layout = match described {
            None => Err(anyhow::anyhow!("there is no such table")),
            Some(Json(Described {
                obstacle: Some(why),
                ..
            })) => Err(anyhow::Error::msg(why)),
            Some(Json(table)) => {
                // Only sqlx can tell whether a Rust type fits a column, and it wants to see a result.
                let nulls = (table.columns.iter()).map(|column| {
                    let is_read = row_type
                        .fields
                        .iter()
                        .any(|field| field.column == column.name);
                    format!("NULL::{}", if is_read { &column.type_name } else { "text" })
                });
                let sql = format!("SELECT {}", Vec::from_iter(nulls).join(","));
                let row = sqlx::query(AssertSqlSafe(sql))
                    .persistent(false)
                    .fetch_one(&mut *db.connection)
                    .await?;
                let types: Vec<_> = row.columns().iter().map(|own| own.type_info()).collect();
                Self::new(row_type, table, &types)
            }
        };
        let RowType { name, table, .. } = row_type;
        Ok(layout
            .with_context(|| format!("the struct `{name}` does not match the table `{table}`")))
    }

    fn new(row_type: &RowType, table: Described, types: &[&PgTypeInfo]) -> Result<Self> {
        let (mut columns, mut described) = (Vec::new(), Vec::new());
        for field in row_type.fields {
            let Some(n) = table
                .columns
                .iter()
                .position(|own| own.name == field.column)
            else {
                let names: Vec<_> = table.columns.iter().map(|own| &*own.name).collect();
                bail!(
                    "there is no column `{}`, only {}",
                    field.column,
                    names.join(", ")
                );
            };
            columns.push(Column::new(field, &table.columns[n], types[n])?);
            described.push(&table.columns[n]);
        }

        let key: Vec<_> = row_type.key.iter().map(|n| described[*n]).collect();
        let is_in_key = |number: &i16| key.iter().any(|own| own.number == *number);
        let is_on_key = |index: &&UniqueIndex| {
            index.columns.len() == key.len() && index.columns.iter().all(is_in_key)
        };
        let names = || Vec::from_iter(key.iter().map(|own| &*own.name)).join(", ");
        let Some(index) = table
            .unique
            .iter()
            .filter(is_on_key)
            .find(|own| !own.of_partition)
        else {
            bail!(
                "its key ({}) is not the table's primary key, and has no unique index",
                names()
            );
        };
        ensure!(
            key.iter().all(|own| own.array_oid != 0),
            "its key ({}) holds an array",
            names()
        );

        let cascades = |reference: &Reference| {
            reference.acts_on_update && !reference.columns.iter().all(is_in_key)
        };
        Ok(Self {
            last_in_index: (key
                .iter()
                .position(|own| Some(&own.number) == index.columns.last()))
            .unwrap_or(0),
            key_indexes: table
                .unique
                .iter()
                .filter(is_on_key)
                .map(|own| own.name.clone())
                .collect(),
            // Two keys that differ here may be one row there, so a write may change what another key names.
            writes_have_effects: table.has_triggers
                || table.references.iter().any(cascades)
                || key.iter().any(|own| !own.exact),
            deletes_have_effects: table.references.iter().any(|own| own.acts_on_delete),
            has_computed_fields: described.iter().any(|own| own.computed),
            is_partitioned: table.partitioned,
            table: table.name,
            columns,
        })
    }
}
