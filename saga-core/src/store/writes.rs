//! All that one transaction writes to the library's tables.

use std::fmt::Write;

use sqlx::{Arguments, AssertSqlSafe, PgConnection, postgres::PgArguments};

use super::{
    CHECK_GUARD,
    heads::{self, Changes},
    journal,
    outbox::{self, Batches},
    pending::{self, Claimed},
    rows::{Insert, Rows},
    run,
};
use crate::decide::Line;

/// Up to this size, reading literals costs less than the round trip that they save.
const LITERAL_BYTES: usize = 4_000;

#[derive(Default)]
pub(crate) struct Writes {
    pub(super) new_heads: Rows,
    pub(super) changed_heads: Changes,
    pub(super) entries: Rows,
    pub(super) new_pending: Rows,
    pub(super) changed_pending: Rows,
    pub(super) removed_pending: Rows,
    pub(super) outbox: Batches,
    pub(super) lines: Vec<(String, Line)>,
}

/// How a transaction is to end.
#[derive(Default)]
pub(crate) struct Closing {
    /// Statements to run before the writes.
    pub first: &'static str,
    /// Whether [`enter`](super::enter) set the guard. `COMMIT` reports no error in a transaction
    /// that has failed or ended, but closing the guard does.
    pub guarded: bool,
    /// Whether statements may be logged, and so must not hold events' data.
    pub logged: bool,
}

/// The tables' functions to call, and then the rows to insert.
struct Statements<'a> {
    calls: Vec<(&'static str, &'a Rows)>,
    inserts: Vec<(&'static Insert, &'a Rows)>,
}

impl Writes {
    /// Writes and commits. Returns the rows that reached the front of their lines.
    pub async fn commit(
        &self,
        db: &mut PgConnection,
        closing: Closing,
    ) -> sqlx::Result<Vec<Claimed>> {
        let outbox = self.outbox.rows();
        let mut all = Statements {
            calls: vec![
                ("saga.remove_pending", &self.removed_pending),
                ("saga.change_pending", &self.changed_pending),
            ],
            inserts: vec![
                (&heads::INSERT, &self.new_heads),
                (&journal::INSERT, &self.entries),
                (&pending::INSERT, &self.new_pending),
                (&outbox::INSERT, &outbox),
            ],
        };
        all.calls.retain(|(_, rows)| rows.len() > 0);
        all.inserts.retain(|(_, rows)| rows.len() > 0);
        let bytes = all.size();
        let most = if closing.logged { 0 } else { LITERAL_BYTES };

        let mut sql = String::with_capacity(1024 + bytes.min(most));
        let mut advanced = Vec::new();
        if bytes <= most && self.lines.is_empty() {
            sql.push_str(closing.first);
            if closing.guarded {
                sql.extend([CHECK_GUARD, ";"]);
            }
            all.write_literals(&mut sql);
        } else {
            if !closing.first.is_empty() {
                run(db, closing.first).await?;
            }
            let query =
                sqlx::query_with(AssertSqlSafe(all.bound(closing.guarded)), all.arguments()?);
            query.execute(&mut *db).await?;
            advanced = pending::advance_lines(db, &self.lines).await?;
        }
        self.changed_heads.write(&mut sql);
        run(db, sql + "COMMIT").await?;
        Ok(advanced)
    }
}

impl Statements<'_> {
    /// In the order of [`bound`](Self::bound)'s placeholders.
    fn rows(&self) -> impl Iterator<Item = &Rows> {
        let inserts = self.inserts.iter().map(|(_, rows)| *rows);
        inserts.chain(self.calls.iter().map(|(_, rows)| *rows))
    }

    fn size(&self) -> usize {
        self.rows().map(Rows::size).sum()
    }

    fn arguments(&self) -> sqlx::Result<PgArguments> {
        let mut arguments = PgArguments::default();
        arguments.reserve(64, self.size() + 2048);
        for column in self.rows().flat_map(Rows::columns) {
            arguments.add(column).map_err(sqlx::Error::Encode)?;
        }
        Ok(arguments)
    }

    fn write_literals(&self, sql: &mut String) {
        for (function, rows) in &self.calls {
            sql.extend(["SELECT ", function, "("]);
            rows.write_arrays(sql);
            sql.push_str(");");
        }
        for (insert, rows) in &self.inserts {
            rows.write_insert(sql, insert);
            sql.push(';');
        }
    }

    /// All as one statement. PostgreSQL runs the inserts last, since nothing reads them.
    fn bound(&self, guarded: bool) -> String {
        let (mut sql, mut bound) = (String::new(), 0);
        for (insert, rows) in &self.inserts {
            let _ = write!(
                sql,
                "{} i{bound} AS (",
                if bound == 0 { "WITH" } else { "," }
            );
            rows.write_bound_insert(&mut sql, insert, bound);
            sql.push(')');
            bound += rows.columns().len();
        }
        sql.extend(["SELECT ", if guarded { "saga.allow_commit()" } else { "1" }]);
        for (function, rows) in &self.calls {
            sql.extend([",", function, "("]);
            rows.write_placeholders(&mut sql, bound);
            sql.push(')');
            bound += rows.columns().len();
        }
        sql
    }
}
