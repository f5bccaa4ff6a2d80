//! What an audit reads: the tables in the order of their sagas' ids, and how far sending is.

use futures_util::stream::BoxStream;
use sqlx::{Row, postgres::PgRow, query_scalar, types::Json};

use super::{
    all,
    sagas::{OUTBOX_FRONT, STATUS},
};
use crate::store::Db;
use crate::{
    admin_types::{Duty, Sending},
    transition::Micros,
};

/// More sagas than this with events set aside are not named.
const MOST_ASIDE: usize = 10_000;

/// Sagas after one id, up to another, and among some if those are given.
#[derive(Clone, Copy)]
pub(crate) struct Range<'a> {
    pub after: &'a str,
    pub last: &'a str,
    pub ids: Option<&'a [String]>,
}

/// The next heads: id, status, and end or else start. Tombstones are found only by their `ids`.
pub(crate) async fn heads(
    db: &mut Db<'_>,
    after: &str,
    ids: Option<&[String]>,
    most: usize,
) -> sqlx::Result<Vec<(String, String, Micros)>> {
    let heads = ids.map_or("saga.heads", |_| "saga.find_heads($2)");
    let sql = format!(
        "SELECT h.id, {STATUS}, saga.to_micros(coalesce(h.ended_at, h.started_at)) FROM {heads} h
         WHERE h.id COLLATE \"C\" > $1 ORDER BY h.id COLLATE \"C\" LIMIT {most}"
    );
    sqlx::query_as(db.sql(sql))
        .bind(after)
        .bind(ids)
        .fetch_all(&mut *db.connection)
        .await
}

/// A row of the journal, borrowed, since an audit reads millions.
pub(crate) struct EntryRow<'a> {
    pub saga: &'a str,
    pub seq: i32,
    pub at: Micros,
    pub outcome: &'a str,
    pub handler: &'a str,
    pub key: &'a str,
    pub source: &'a str,
    pub event_id: &'a str,
    pub event_type: &'a str,
    pub emitted: Option<&'a str>,
}

impl<'a> EntryRow<'a> {
    pub fn new(row: &'a PgRow) -> sqlx::Result<Self> {
        Ok(Self {
            saga: row.try_get_unchecked(0)?,
            seq: row.try_get_unchecked(1)?,
            at: row.try_get_unchecked(2)?,
            outcome: row.try_get_unchecked(3)?,
            handler: row.try_get_unchecked(4)?,
            key: row.try_get_unchecked(5)?,
            source: row.try_get_unchecked(6)?,
            event_id: row.try_get_unchecked(7)?,
            event_type: row.try_get_unchecked(8)?,
            emitted: row.try_get_unchecked(9)?,
        })
    }
}

/// The next `most` [`EntryRow`]s. Those of the saga `range.after` count from after `seq`.
pub(crate) fn entries<'a>(
    db: &'a mut Db<'_>,
    range: Range<'a>,
    seq: i32,
    most: usize,
) -> BoxStream<'a, sqlx::Result<PgRow>> {
    let sql = "
        SELECT saga, seq, saga.to_micros(at), outcome::text, handler, key, source, event_id, event_type, emitted
        FROM saga.journal WHERE (saga, seq) > ($1, $2) AND saga <= $3 AND ($4 IS NULL OR saga = ANY ($4))
        ORDER BY saga, seq LIMIT $5";
    let query = sqlx::query(db.sql(sql))
        .bind(range.after)
        .bind(seq)
        .bind(range.last);
    query
        .bind(range.ids)
        .bind(most as i64)
        .fetch(&mut *db.connection)
}

#[derive(sqlx::FromRow)]
pub(crate) struct PendingRow {
    pub saga: String,
    pub handler: String,
    pub source: String,
    pub event_id: String,
    pub event_type: String,
    pub stuck: bool,
    /// It is at the front, and will run with no help.
    pub working: bool,
}

pub(crate) async fn pending(
    db: &mut Db<'_>,
    absent: &[String],
    range: Range<'_>,
) -> sqlx::Result<Vec<PendingRow>> {
    let sql = "
        SELECT l.saga, l.handler, p.source, p.event_id, p.event_type, l.stuck,
            l.line = 'front' AND l.state <> 'dead' AND NOT l.stuck AS working
        FROM saga.letters($1) l JOIN saga.pending p USING (saga, line, id)
        WHERE l.saga > $2 AND l.saga <= $3 AND p.saga > $2 AND p.saga <= $3 AND ($4 IS NULL OR l.saga = ANY ($4))";
    let query = sqlx::query_as(db.sql(sql))
        .bind(absent)
        .bind(range.after)
        .bind(range.last);
    query.bind(range.ids).fetch_all(&mut *db.connection).await
}

pub(crate) async fn now(db: &mut Db<'_>) -> sqlx::Result<Micros> {
    query_scalar(db.sql("SELECT saga.to_micros(saga.now())"))
        .fetch_one(&mut *db.connection)
        .await
}

pub(crate) async fn duties(db: &mut Db<'_>) -> sqlx::Result<Vec<Duty>> {
    let sql = "
        SELECT json_build_object('handler', d.handler, 'label', h.manifest->'label', 'topic', d.topic, 'name', d.name,
            'since', saga.to_micros(d.since))
        FROM saga.duties d JOIN saga.handlers h ON h.id = d.handler ORDER BY d.handler, d.topic, d.name";
    all(query_scalar(db.sql(sql)), db).await
}

/// From when each topic is read, by its name in Kafka.
pub(crate) async fn topics(db: &mut Db<'_>) -> sqlx::Result<Vec<(String, Micros)>> {
    let sql = "SELECT name, saga.to_micros(greatest(first_seen, start)) FROM saga.topics";
    sqlx::query_as(db.sql(sql))
        .fetch_all(&mut *db.connection)
        .await
}

/// Call it in a transaction that sees one moment: an event moves from one table to the other.
pub(crate) async fn sending(db: &mut Db<'_>) -> sqlx::Result<Sending> {
    let sql = format!(
        "SELECT json_build_object('mark', (SELECT last_value FROM saga.outbox_order),
             'oldest', (SELECT coalesce(json_object_agg(t.topic, o.id), '{{}}') FROM {OUTBOX_FRONT}),
             'aside', (SELECT CASE WHEN count(*) <= {MOST_ASIDE} THEN coalesce(json_agg(saga), '[]') END
                 FROM (SELECT DISTINCT saga FROM saga.set_aside LIMIT {MOST_ASIDE} + 1) a))"
    );
    let Json(sending) = query_scalar(db.sql(sql))
        .fetch_one(&mut *db.connection)
        .await?;
    Ok(sending)
}

/// The entries of a saga that emitted any of these events, in order: time, cause and events.
pub(crate) async fn emitting(
    db: &mut Db<'_>,
    saga: &str,
    ids: &[&str],
) -> sqlx::Result<Vec<(Micros, String, String)>> {
    // An id may also match inside an event's data. The caller reads the events to be sure.
    let sql = "
        SELECT saga.to_micros(j.at), j.event_id, j.emitted FROM saga.journal j
        WHERE j.saga = $1 AND EXISTS (SELECT FROM unnest($2::text[]) id WHERE strpos(j.emitted, to_json(id)::text) > 0)
        ORDER BY j.seq";
    sqlx::query_as(db.sql(sql))
        .bind(saga)
        .bind(ids)
        .fetch_all(&mut *db.connection)
        .await
}
