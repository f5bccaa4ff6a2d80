//! `saga.pending`, as an operator sees and changes it.

use sqlx::{Postgres, SqlStr, postgres::PgArguments, query::QueryAs, types::Json};

use super::{PAYLOAD_BYTES, TROUBLED, all, micros};
use crate::store::Db;
use crate::{
    admin_types::{Causes, Cursor, Filter, Letter, MAX_ROWS, Trouble},
    store::claims::{CLAIMED, ClaimedRow},
};

/// At most this many letters are sorted into groups, since that takes a pattern match for each.
const GROUPED: usize = 20_000;

/// The id of the [`Cause`](crate::admin_types::Cause) of `l`, given its `gist`.
fn cause(gist: &str) -> String {
    format!(
        "lpad(to_hex(hashtextextended(concat_ws(' ', l.trouble, l.handler, {gist}), 0)), 16, '0')"
    )
}

const RETRYABLE: &str = "l.trouble <> 'orphaned'";
/// A compensation is never given up: it is settled. Nor is a flow's step, without which its saga
/// would neither go on nor be undone: it is retried.
const DISCARDABLE: &str = "l.trouble IN ('dead', 'unreadable') AND l.handler NOT LIKE 'undo:%'
    AND NOT (l.stuck AND l.handler IN (SELECT m.id FROM saga.handlers m WHERE m.manifest ? 'managed'))";

/// The letters that a [`Filter`] means.
#[derive(Clone, Copy)]
pub(crate) struct Matching<'a> {
    pub absent: &'a [String],
    pub filter: &'a Filter,
}

impl<'a> Matching<'a> {
    /// What follows `FROM`. It takes the first nine parameters.
    fn sql() -> String {
        format!(
            "saga.letters($1) l WHERE {TROUBLED} AND ($2 IS NULL OR l.letter = lower($2)) AND ($3 IS NULL OR l.saga = $3)
             AND ($4 IS NULL OR $4 IN (l.handler, l.label)) AND ($5 IS NULL OR l.trouble = $5)
             AND ($6 IS NULL OR strpos(lower(l.error), lower($6)) > 0) AND ($7 IS NULL OR {} = $7)
             AND ($8 IS NULL OR l.at >= saga.from_micros($8)) AND ($9 IS NULL OR l.at <= saga.from_micros($9))",
            cause("saga.gist(l.error)")
        )
    }

    fn query<T>(self, sql: SqlStr) -> QueryAs<'a, Postgres, T, PgArguments>
    where
        T: for<'r> sqlx::FromRow<'r, sqlx::postgres::PgRow>,
    {
        let Self { absent, filter } = self;
        sqlx::query_as(sql)
            .bind(absent)
            .bind(&filter.id)
            .bind(&filter.saga)
            .bind(&filter.handler)
            .bind(filter.trouble.map(Trouble::as_str))
            .bind(&filter.error)
            .bind(&filter.cause)
            .bind(micros(filter.since))
            .bind(micros(filter.until))
    }

    pub async fn causes(self, db: &mut Db<'_>) -> sqlx::Result<Causes> {
        let sql = format!(
            "WITH found AS MATERIALIZED (SELECT l.id, l.trouble, l.stuck, l.handler, l.label, l.at, left(l.error, 300) AS error FROM {}),
             errors AS (
                 SELECT trouble, handler, label, error, count(*), min(at), max(at)
                 FROM (SELECT * FROM found ORDER BY at DESC LIMIT {GROUPED}) f GROUP BY 1, 2, 3, 4
             ), groups AS (
                 SELECT trouble, handler, label, saga.gist(error) AS gist, sum(count) AS count, min(min) AS oldest, max(max) AS newest,
                     CASE WHEN count(*) = 1 THEN min(error) END AS error
                 FROM errors GROUP BY 1, 2, 3, 4 ORDER BY 5 DESC, 7 DESC LIMIT {MAX_ROWS}
             )
             SELECT json_build_object('total', count(*), 'newest', max(l.at),
                 'retryable', count(*) FILTER (WHERE {RETRYABLE}), 'discardable', count(*) FILTER (WHERE {DISCARDABLE}),
                 'causes', (
                     SELECT coalesce(json_agg(json_build_object('id', {}, 'trouble', l.trouble, 'handler', l.handler,
                         'label', l.label, 'error', coalesce(l.error, l.gist), 'count', l.count, 'oldest', l.oldest, 'newest', l.newest
                     ) ORDER BY l.count DESC, l.newest DESC), '[]') FROM groups l
                 ))
             FROM found l",
            Self::sql(),
            cause("l.gist")
        );
        let (Json(causes),) = self
            .query(db.sql(sql))
            .fetch_one(&mut *db.connection)
            .await?;
        Ok(causes)
    }

    /// Newest first.
    pub async fn page(self, db: &mut Db<'_>, most: usize) -> sqlx::Result<Vec<Letter>> {
        let rows = format!(
            "{} AND ($11 IS NULL OR (l.at, l.letter) < (saga.from_micros($10), $11))",
            Self::sql()
        );
        let after = self.filter.after.as_ref();
        let query = self.query(db.sql(in_full(&rows, "l.at DESC, l.letter DESC", most)));
        let query = query
            .bind(after.map(|Cursor(at, _)| at))
            .bind(after.map(|Cursor(_, id)| id));
        let rows: Vec<(Json<Letter>,)> = query.fetch_all(&mut *db.connection).await?;
        Ok(rows.into_iter().map(|(Json(letter),)| letter).collect())
    }

    /// The next sagas after `after` that have a letter to retry, or to `discard`.
    pub async fn sagas(
        self,
        db: &mut Db<'_>,
        discard: bool,
        after: &str,
        most: usize,
    ) -> sqlx::Result<Vec<String>> {
        let which = if discard { DISCARDABLE } else { RETRYABLE };
        let sql = format!(
            "SELECT DISTINCT l.saga FROM {} AND {which} AND l.saga > $10 ORDER BY 1 LIMIT {most}",
            Self::sql()
        );
        let rows: Vec<(String,)> = self
            .query(db.sql(sql))
            .bind(after)
            .fetch_all(&mut *db.connection)
            .await?;
        Ok(rows.into_iter().map(|(saga,)| saga).collect())
    }

    /// Those letters of these sagas, by saga.
    pub async fn rows(
        self,
        db: &mut Db<'_>,
        discard: bool,
        sagas: &[String],
    ) -> sqlx::Result<Vec<ClaimedRow>> {
        let which = if discard { DISCARDABLE } else { RETRYABLE };
        let sql = format!(
            "SELECT {CLAIMED} FROM (SELECT l.* FROM {} AND {which} AND l.saga = ANY ($10)) l, {ROW} ORDER BY p.saga, p.created_at",
            Self::sql()
        );
        self.query(db.sql(sql))
            .bind(sagas)
            .fetch_all(&mut *db.connection)
            .await
    }

    /// The next records that could not be read, in the order in which they came.
    pub async fn unreadable(
        self,
        db: &mut Db<'_>,
        after: Option<i64>,
        most: usize,
    ) -> sqlx::Result<Vec<Unreadable>> {
        let sql = format!(
            "SELECT p.id, saga.to_micros(p.created_at) AS stored, p.source AS topic, p.event_id AS position, p.attributes, p.data
             FROM (SELECT l.* FROM {} AND l.saga = '') l, {ROW}
             WHERE $10 IS NULL OR p.created_at > saga.from_micros($10) ORDER BY p.created_at LIMIT {most}",
            Self::sql()
        );
        self.query(db.sql(sql))
            .bind(after)
            .fetch_all(&mut *db.connection)
            .await
    }
}

/// The whole row of `l`, as `p`.
const ROW: &str = "LATERAL (SELECT * FROM saga.pending f WHERE f.saga = l.saga AND f.line = l.line AND f.id = l.id OFFSET 0) p";

/// The first `most` of `rows` as [`Letter`]s. Only these are read in full.
fn in_full(rows: &str, order: &str, most: usize) -> String {
    format!(
        "SELECT json_build_object('id', l.letter, 'saga', l.saga, 'handler', l.handler, 'label', l.label, 'key', l.key,
             'waiting', l.waiting, 'trouble', l.trouble, 'source', l.source, 'event_id', l.event_id, 'event_type', l.event_type,
             'at', l.at, 'due', l.due, 'attempts', l.attempts, 'error', l.error,
             'blocked_by', split_part(l.blocker, ' ', 1)::integer, 'bytes', octet_length(l.data),
             'attributes', CASE WHEN l.fits THEN l.attributes::json END,
             'data', CASE WHEN l.fits AND l.data IS NOT NULL
                 THEN json_build_object('base64', replace(encode(l.data, 'base64'), chr(10), '')) END)
         FROM (
             SELECT l.*, p.key, p.source, p.event_id, p.event_type, p.attempts, p.blocker, p.attributes, p.data,
                 sum(size) OVER (ORDER BY {order}) - size < {PAYLOAD_BYTES} AS fits
             FROM (SELECT l.* FROM {rows} ORDER BY {order} LIMIT {most}) l, {ROW},
                 LATERAL (SELECT coalesce(octet_length(p.data), 0) + octet_length(p.attributes)) s (size)
         ) l ORDER BY {order}"
    )
}

/// A saga's stored events: those at the front, then each line in its order.
pub(crate) async fn of_saga(
    db: &mut Db<'_>,
    absent: &[String],
    saga: &str,
) -> sqlx::Result<Vec<Letter>> {
    let sql = in_full(
        "saga.letters($1) l WHERE l.saga = $2",
        "l.line, l.at, l.id",
        MAX_ROWS,
    );
    all(sqlx::query_scalar(db.sql(sql)).bind(absent).bind(saga), db).await
}

/// The stored event of `saga` with this [`Letter::id`].
pub(crate) async fn find(
    db: &mut Db<'_>,
    saga: &str,
    letter: &str,
) -> sqlx::Result<Option<ClaimedRow>> {
    let sql = format!(
        "SELECT {CLAIMED} FROM saga.letters('{{}}') l, {ROW} WHERE l.saga = $1 AND l.letter = $2"
    );
    sqlx::query_as(db.sql(sql))
        .bind(saga)
        .bind(letter)
        .fetch_optional(&mut *db.connection)
        .await
}

/// A record that could not be read.
#[derive(sqlx::FromRow)]
pub(crate) struct Unreadable {
    pub id: i64,
    pub stored: i64,
    pub topic: String,
    pub position: String,
    pub attributes: String,
    pub data: Option<Vec<u8>>,
}

/// Removes records that could not be read, and gives the ids of those that were still there.
pub(crate) async fn remove_unreadable(db: &mut Db<'_>, ids: &[i64]) -> sqlx::Result<Vec<i64>> {
    let sql = "DELETE FROM saga.pending WHERE saga = '' AND line = 'front' AND id = ANY ($1) RETURNING id";
    sqlx::query_scalar(db.sql(sql))
        .bind(ids)
        .fetch_all(&mut *db.connection)
        .await
}

pub(crate) async fn still_unreadable(
    db: &mut Db<'_>,
    ids: &[i64],
    errors: &[String],
) -> sqlx::Result<()> {
    let sql = "UPDATE saga.pending p SET error = c.error, failed_at = saga.now(), attempts = p.attempts + 1
               FROM unnest($1::bigint[], $2::text[]) c (id, error) WHERE p.saga = '' AND p.line = 'front' AND p.id = c.id";
    sqlx::query(db.sql(sql))
        .bind(ids)
        .bind(errors)
        .execute(&mut *db.connection)
        .await
        .map(drop)
}

/// The next sagas after `after` that have an event stored for `handler`.
pub(crate) async fn sagas_of_handler(
    db: &mut Db<'_>,
    handler: &str,
    after: &str,
    most: usize,
) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT DISTINCT saga FROM saga.pending WHERE handler = $1 AND saga > $2 ORDER BY saga LIMIT $3";
    sqlx::query_scalar(db.sql(sql))
        .bind(handler)
        .bind(after)
        .bind(most as i64)
        .fetch_all(&mut *db.connection)
        .await
}

/// The events of `handler` in these sagas, whose locks are held, by saga. Those in lines are
/// deleted here, since `SagaChanges` knows only the rows at the front.
pub(crate) async fn take_of_handler(
    db: &mut Db<'_>,
    handler: &str,
    sagas: &[String],
) -> sqlx::Result<Vec<ClaimedRow>> {
    let sql = format!("WITH lined AS (DELETE FROM saga.pending WHERE saga = ANY ($2) AND handler = $1 AND line <> 'front')
               SELECT {CLAIMED} FROM saga.pending p WHERE saga = ANY ($2) AND handler = $1 ORDER BY saga, line, id");
    sqlx::query_as(db.sql(sql))
        .bind(handler)
        .bind(sagas)
        .fetch_all(&mut *db.connection)
        .await
}

/// A saga, among these or all, in which `handler` is a triggered compensation whose step stands.
pub(crate) async fn saga_to_undo(
    db: &mut Db<'_>,
    handler: &str,
    sagas: Option<&[String]>,
) -> sqlx::Result<Option<String>> {
    let sql = "
        SELECT p.saga FROM saga.pending p
        WHERE p.handler = $1 AND starts_with($1, 'undo:') AND ($2::text[] IS NULL OR p.saga = ANY ($2))
            AND (p.timer IS NULL OR p.state <> 'queued' OR p.due <= saga.now()) AND EXISTS (
                SELECT FROM saga.journal j
                WHERE j.saga = p.saga AND $1 IN (j.handler, 'undo:' || j.handler) AND j.key = coalesce(p.key, j.key)
                GROUP BY j.key HAVING bool_or(j.handler <> $1 AND j.outcome IN ('done', 'called'))
                    AND NOT bool_or(j.outcome = 'rejected' OR j.handler = $1 AND j.outcome IN ('done', 'settled'))
            ) LIMIT 1";
    let query = sqlx::query_scalar(db.sql(sql)).bind(handler).bind(sagas);
    query.fetch_optional(&mut *db.connection).await
}
