//! What the relay reads and changes: `saga.outbox`, and `saga.set_aside` for what Kafka refused.

use std::collections::HashSet;

use sqlx::{AssertSqlSafe, Row, postgres::PgRow};

use super::{BEGIN, Db, quote};
use crate::transition::Micros;

/// [`take`] stops past this many bytes. `sql/outbox.sql` has it too.
pub(crate) const TAKE_BYTES: usize = 2_000_000;

pub(crate) async fn topics(db: &mut Db<'_>) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar(db.sql("SELECT * FROM saga.outbox_topics()"))
        .fetch_all(&mut *db.connection)
        .await
}

/// Lets later reads of the outbox start past the rows that have been sent.
pub(crate) async fn raise_floor(db: &mut Db<'_>) -> sqlx::Result<()> {
    db.run(format!("{BEGIN}; SELECT saga.raise_outbox_floor(); COMMIT"))
        .await
}

/// A row of either table.
pub(crate) struct UnsentRow<'a> {
    pub id: i64,
    pub at: Micros,
    pub aside: bool,
    pub events: &'a str,
}

/// A topic's oldest rows, read under its lock in a transaction that is still open.
pub(crate) struct Taken(Vec<PgRow>);

impl Taken {
    fn has(&self, part: &str) -> bool {
        self.0
            .first()
            .is_some_and(|row| row.get_unchecked::<&str, _>(0) == part)
    }

    /// Whether another relay has the lock.
    pub fn is_busy(&self) -> bool {
        self.has("b")
    }

    /// Whether the topic has rows set aside, due or not.
    pub fn has_aside(&self) -> bool {
        self.has("a")
    }

    pub fn rows(&self) -> impl Iterator<Item = UnsentRow<'_>> {
        self.0.iter().filter_map(|row| {
            Some(UnsentRow {
                id: row.get_unchecked::<Option<_>, _>(1)?,
                at: row.get_unchecked(2),
                aside: row.get_unchecked::<&str, _>(0) == "r",
                events: row.get_unchecked(3),
            })
        })
    }
}

pub(crate) async fn take(db: &mut Db<'_>, topic: &str, most: usize) -> sqlx::Result<Taken> {
    // With no parameters, the two statements share a round trip.
    let call = db.schema.rewrite("saga.lock_and_read_outbox");
    let sql = format!("{BEGIN};SELECT * FROM {call}({},{most})", quote(topic));
    sqlx::raw_sql(AssertSqlSafe(sql))
        .fetch_all(&mut *db.connection)
        .await
        .map(Taken)
}

/// Deletes these rows of the outbox, and commits.
pub(crate) async fn finish(db: &mut Db<'_>, topic: &str, ids: &[i64]) -> sqlx::Result<()> {
    if ids.is_empty() {
        return db.run("COMMIT").await;
    }
    let call = db.schema.rewrite("saga.remove_outbox");
    let sql = format!("SELECT {call}({},ARRAY{ids:?});COMMIT", quote(topic));
    let statements = sqlx::raw_sql(AssertSqlSafe(sql));
    statements.execute(&mut *db.connection).await.map(drop)
}

/// Those of `sagas` that have rows set aside.
pub(crate) async fn sagas_aside(
    db: &mut Db<'_>,
    topic: &str,
    sagas: &[&str],
) -> sqlx::Result<HashSet<String>> {
    let query = sqlx::query_scalar(db.sql("SELECT * FROM saga.sagas_aside($1, $2)"));
    Ok(query
        .bind(topic)
        .bind(sagas)
        .fetch_all(&mut *db.connection)
        .await?
        .into_iter()
        .collect())
}

#[derive(Default)]
pub(crate) struct AsideChanges<'a> {
    /// Rows that were sent again: saga, id, and the error if that failed.
    pub tried: Vec<(&'a str, i64, Option<String>)>,
    /// Events to add, in order: saga, time, a JSON array of the one event, and its error.
    pub added: Vec<(&'a str, Micros, String, Option<String>)>,
}

pub(crate) async fn change_aside(
    db: &mut Db<'_>,
    topic: &str,
    changes: AsideChanges<'_>,
) -> sqlx::Result<()> {
    if changes.tried.is_empty() && changes.added.is_empty() {
        return Ok(());
    }
    let tried: (Vec<_>, Vec<_>, Vec<_>) = changes.tried.into_iter().collect();
    let added: (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = changes.added.into_iter().collect();
    let query =
        sqlx::query(db.sql("SELECT saga.change_aside($1, $2, $3, $4, $5, $6, $7, $8)")).bind(topic);
    let query = query.bind(tried.0).bind(tried.1).bind(tried.2);
    query
        .bind(added.0)
        .bind(added.1)
        .bind(added.2)
        .bind(added.3)
        .execute(&mut *db.connection)
        .await
        .map(drop)
}
