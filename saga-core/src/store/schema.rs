//! The schema that holds the library's tables and functions.

use std::borrow::Cow;

use sqlx::{AssertSqlSafe, PgConnection, SqlSafeStr, SqlStr};

/// The library's SQL is written for this schema, and [rewritten](Schema::sql) for any other.
const DEFAULT: &str = "saga";

/// A schema's name: a lower-case identifier that needs no quotes.
#[derive(Clone, Debug)]
pub(crate) struct Schema(pub &'static str);

impl Default for Schema {
    fn default() -> Self {
        Self(DEFAULT)
    }
}

impl Schema {
    /// Puts this schema's name before every object that `sql` names as `saga.object`.
    pub fn rewrite(&self, sql: impl Into<Cow<'static, str>>) -> Cow<'static, str> {
        let sql = sql.into();
        if self.0 == DEFAULT {
            return sql;
        }
        let is_name = |letter: char| letter.is_alphanumeric() || letter == '_';
        let mut pieces = sql.split("saga.");
        let mut rewritten = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let qualifies = piece.starts_with(is_name) && !rewritten.ends_with(is_name);
            rewritten.extend([if qualifies { self.0 } else { DEFAULT }, ".", piece]);
        }
        rewritten.into()
    }

    /// A statement of the library's, for this schema. It must hold no text from outside.
    pub fn sql(&self, sql: impl Into<Cow<'static, str>>) -> SqlStr {
        match self.rewrite(sql) {
            Cow::Borrowed(sql) => sql.into_sql_str(),
            Cow::Owned(sql) => AssertSqlSafe(sql).into_sql_str(),
        }
    }

    pub fn on<'a>(&'a self, connection: &'a mut PgConnection) -> Db<'a> {
        Db {
            connection,
            schema: self,
        }
    }
}

/// A connection, and the schema that the library's statements on it are for.
pub(crate) struct Db<'a> {
    pub connection: &'a mut PgConnection,
    pub schema: &'a Schema,
}

impl Db<'_> {
    pub fn sql(&self, sql: impl Into<Cow<'static, str>>) -> SqlStr {
        self.schema.sql(sql)
    }

    /// Runs statements that have no parameters and no results, in one round trip.
    pub async fn run(&mut self, sql: impl Into<Cow<'static, str>>) -> sqlx::Result<()> {
        let statements = sqlx::raw_sql(self.sql(sql));
        statements.execute(&mut *self.connection).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_qualified_names_are_rewritten() {
        assert_eq!(
            Schema("shop")
                .rewrite("SELECT p.saga, of_saga.id FROM saga.pending p -- a saga. 'saga.x'"),
            "SELECT p.saga, of_saga.id FROM shop.pending p -- a saga. 'shop.x'"
        );
    }
}
