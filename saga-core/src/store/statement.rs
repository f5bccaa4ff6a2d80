//! One statement that writes to several tables, with all of its values bound.

use std::fmt::Write;

use sqlx::{
    Arguments, AssertSqlSafe, Connection, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgRow, PgTypeInfo, types::Oid},
};

use super::Db;

/// Rows of values to bind. There is at least one.
pub(super) trait Values {
    fn len(&self) -> usize;
    fn width(&self) -> usize;
    fn type_of(&self, column: usize) -> BoundType<'_>;
    fn encode(
        &self,
        row: usize,
        column: usize,
        to: &mut PgArgumentBuffer,
    ) -> Result<IsNull, BoxDynError>;
}

#[derive(Clone, Copy)]
pub(super) struct BoundType<'a> {
    pub oid: u32,
    /// That of an array of it. Zero if it is an array itself.
    pub array_oid: u32,
    /// What follows each value in the statement: nothing, or a cast.
    pub cast: &'a str,
}

/// How a query gets at some bound rows.
pub(super) struct Source {
    /// An expression for each column.
    pub columns: Vec<String>,
    /// What they are selected from, unless they are one row of plain parameters.
    table: Option<String>,
}

impl Source {
    /// The clause that brings the rows in, if they need one: `keyword` is `FROM` or `USING`.
    pub fn clause(&self, keyword: &str) -> String {
        (self.table.as_ref()).map_or_else(String::new, |table| format!("{keyword} {table}"))
    }
}

pub(super) struct Statement {
    with: String,
    select: Vec<String>,
    arguments: PgArguments,
    /// Whether a lone row is bound as plain parameters, which cost the server less than arrays. In a
    /// batch, that would make too many different statements to keep prepared.
    is_small: bool,
    /// Whether the same text is likely to come again.
    pub is_reusable: bool,
}

impl Statement {
    pub fn new(is_small: bool) -> Self {
        Self {
            with: String::new(),
            select: Vec::new(),
            arguments: PgArguments::default(),
            is_small,
            is_reusable: true,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.with.is_empty() && self.select.is_empty()
    }

    /// Binds rows. As an array for each column, they give the same text however many they are.
    pub fn bind(&mut self, values: &dyn Values) -> sqlx::Result<Source> {
        let columns = || 0..values.width();
        let lone = self.is_small && values.len() == 1;
        // `unnest` would flatten an array of arrays.
        let has_arrays = columns().any(|n| values.type_of(n).array_oid == 0);
        let names = || columns().map(|n| format!("c{n}"));
        let table = if lone {
            let columns = self.bind_row(values, 0)?;
            return Ok(Source {
                columns,
                table: None,
            });
        } else if has_arrays {
            self.is_reusable &= values.len() == 1;
            let rows = (0..values.len()).map(|row| Ok(self.bind_row(values, row)?.join(",")));
            let rows = rows.collect::<sqlx::Result<Vec<_>>>()?.join("),(");
            format!(
                "(VALUES ({rows})) v ({})",
                Vec::from_iter(names()).join(",")
            )
        } else {
            let arrays = self
                .bind_arrays(values)?
                .into_iter()
                .zip(names())
                .enumerate();
            let unnest =
                |(n, (array, name))| format!("unnest({array}){} {name}", values.type_of(n).cast);
            format!(
                "(SELECT {}) v",
                Vec::from_iter(arrays.map(unnest)).join(",")
            )
        };
        Ok(Source {
            columns: names().map(|name| format!("v.{name}")).collect(),
            table: Some(table),
        })
    }

    /// Binds an array for each column, and gives their placeholders.
    pub fn bind_arrays(&mut self, values: &dyn Values) -> sqlx::Result<Vec<String>> {
        let bind = |column| {
            self.add(Bound {
                values,
                column,
                row: None,
            })
        };
        (0..values.width()).map(bind).collect()
    }

    fn bind_row(&mut self, values: &dyn Values, row: usize) -> sqlx::Result<Vec<String>> {
        let bind = |column| {
            let placeholder = self.add(Bound {
                values,
                column,
                row: Some(row),
            })?;
            Ok(placeholder + values.type_of(column).cast)
        };
        (0..values.width()).map(bind).collect()
    }

    /// Binds one value, and gives its placeholder.
    pub fn add<'q>(
        &mut self,
        value: impl Encode<'q, Postgres> + Type<Postgres>,
    ) -> sqlx::Result<String> {
        self.arguments.add(value).map_err(sqlx::Error::Encode)?;
        Ok(format!("${}", self.arguments.len()))
    }

    /// Adds a query that changes a table, and gives its name. PostgreSQL runs it when its result is
    /// first read, or else last.
    pub fn with(&mut self, query: &str) -> String {
        let name = format!("saga_{}", self.arguments.len());
        let opener = if self.with.is_empty() { "WITH" } else { "," };
        let _ = write!(self.with, "{opener} {name} AS ({query})");
        name
    }

    /// Adds a column to the result, and gives its place. Columns are evaluated in order.
    pub fn select(&mut self, expression: String) -> usize {
        self.select.push(expression);
        self.select.len() - 1
    }

    pub async fn run(self, db: &mut Db<'_>) -> sqlx::Result<PgRow> {
        let sql = format!("{}SELECT {}", self.with, self.select.join(","));
        self.run_as(db, sql)
            .await?
            .pop()
            .ok_or(sqlx::Error::RowNotFound)
    }

    /// Runs another text with the values that have been bound.
    pub async fn run_as(self, db: &mut Db<'_>, sql: String) -> sqlx::Result<Vec<PgRow>> {
        // With its cache turned off, sqlx loses a persistent statement while it looks up an enum type.
        let is_kept = self.is_reusable && db.connection.cached_statements_size() > 0;
        let query = sqlx::query_with(AssertSqlSafe(sql), self.arguments).persistent(is_kept);
        query.fetch_all(&mut *db.connection).await
    }
}

/// One value or, with no row, a whole column as an array.
struct Bound<'a> {
    values: &'a dyn Values,
    column: usize,
    row: Option<usize>,
}

impl Type<Postgres> for Bound<'_> {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }
}

impl Encode<'_, Postgres> for Bound<'_> {
    fn encode_by_ref(&self, to: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let Self {
            values,
            column,
            row,
        } = *self;
        if let Some(row) = row {
            return values.encode(row, column, to);
        }
        // One dimension, flags, the elements' type, the length and the first index.
        for word in [1, 0, values.type_of(column).oid, values.len() as u32, 1] {
            to.extend_from_slice(&word.to_be_bytes());
        }
        for row in 0..values.len() {
            // Each element has its length before it, which is -1 for null.
            to.extend_from_slice(&(-1_i32).to_be_bytes());
            let start = to.len();
            if !values.encode(row, column, to)?.is_null() {
                let length = i32::try_from(to.len() - start)?;
                to[start - 4..start].copy_from_slice(&length.to_be_bytes());
            }
        }
        Ok(IsNull::No)
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        let BoundType { oid, array_oid, .. } = self.values.type_of(self.column);
        let oid = if self.row.is_some() { oid } else { array_oid };
        Some(PgTypeInfo::with_oid(Oid(oid)))
    }
}
