//! What the relay reads and changes: `saga.outbox`, and `saga.set_aside` for what Kafka refused.

use std::{collections::HashSet, fmt::Write};

use sqlx::{AssertSqlSafe, PgConnection, Row, postgres::PgRow};

use super::{
    BEGIN,
    literal::{quote, write_array},
    run,
};
use crate::decide::Micros;

/// [`take`] stops past this many bytes. The migration has it too.
pub(crate) const TAKE_BYTES: usize = 2_000_000;

pub(crate) async fn topics(db: &mut PgConnection) -> sqlx::Result<Vec<String>> {
    sqlx::query_scalar("SELECT * FROM saga.outbox_topics()")
        .fetch_all(db)
        .await
}

/// A row of either table.
pub(crate) struct Stored<'a> {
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

    pub fn rows(&self) -> impl Iterator<Item = Stored<'_>> {
        self.0.iter().filter_map(|row| {
            Some(Stored {
                id: row.get_unchecked::<Option<_>, _>(1)?,
                at: row.get_unchecked(2),
                aside: row.get_unchecked::<&str, _>(0) == "r",
                events: row.get_unchecked(3),
            })
        })
    }
}

pub(crate) async fn take(db: &mut PgConnection, topic: &str, most: usize) -> sqlx::Result<Taken> {
    let sql = format!(
        "{BEGIN};SELECT * FROM saga.take_outbox({},{most})",
        quote(topic)
    );
    sqlx::raw_sql(AssertSqlSafe(sql))
        .fetch_all(db)
        .await
        .map(Taken)
}

/// Deletes these rows of the outbox, and commits.
pub(crate) async fn finish(db: &mut PgConnection, topic: &str, ids: &[i64]) -> sqlx::Result<()> {
    if ids.is_empty() {
        return run(db, "COMMIT").await;
    }
    let mut sql = format!("SELECT saga.remove_outbox({},", quote(topic));
    write_array(&mut sql, ids, |sql, id| _ = write!(sql, "{id}"));
    run(db, sql + ");COMMIT").await
}

/// Those of `sagas` that have rows set aside.
pub(crate) async fn sagas_aside(
    db: &mut PgConnection,
    topic: &str,
    sagas: &[&str],
) -> sqlx::Result<HashSet<String>> {
    let query = sqlx::query_scalar("SELECT * FROM saga.sagas_aside($1, $2)");
    Ok(query
        .bind(topic)
        .bind(sagas)
        .fetch_all(db)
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
    db: &mut PgConnection,
    topic: &str,
    changes: AsideChanges<'_>,
) -> sqlx::Result<()> {
    if changes.tried.is_empty() && changes.added.is_empty() {
        return Ok(());
    }
    let tried: (Vec<_>, Vec<_>, Vec<_>) = changes.tried.into_iter().collect();
    let added: (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = changes.added.into_iter().collect();
    let query = sqlx::query("SELECT saga.change_aside($1, $2, $3, $4, $5, $6, $7, $8)").bind(topic);
    let query = query.bind(tried.0).bind(tried.1).bind(tried.2);
    query
        .bind(added.0)
        .bind(added.1)
        .bind(added.2)
        .bind(added.3)
        .execute(db)
        .await
        .map(drop)
}
