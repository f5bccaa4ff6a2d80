//! Lists of sagas, and one saga's journal.

use std::collections::BTreeMap;

use jiff::Timestamp;
use sqlx::{query_scalar, types::Json};

use super::{PAYLOAD_BYTES, TROUBLED, all, micros};
use crate::admin_types::{Cursor, Entry, ListQuery, MAX_COUNT, MAX_ROWS, Status, Summary};
use crate::store::Db;

/// A head's status, as [`Status`] names it.
pub(super) const STATUS: &str =
    "CASE h.status WHEN 'purged' THEN 'forgotten' ELSE h.status::text END";

const REFUSED: &str = "SELECT a.saga FROM saga.set_aside a WHERE a.error IS NOT NULL";

fn stuck() -> String {
    format!(
        "SELECT l.saga FROM saga.letters($1) l WHERE {TROUBLED} AND l.stuck UNION ALL {REFUSED}"
    )
}

pub(crate) async fn summaries(
    db: &mut Db<'_>,
    absent: &[String],
    ids: &[String],
) -> sqlx::Result<Vec<Summary>> {
    let sql = format!(
        "SELECT json_build_object('id', h.id, 'kind', h.kind, 'status', {STATUS}, 'started', h.started_at,
             'ended', h.ended_at, 'stuck', t.stuck, 'undoing', t.undoing)
         FROM saga.find_heads($2) h, saga.trouble(h.id, $1) t"
    );
    all(query_scalar(db.sql(sql)).bind(absent).bind(ids), db).await
}

/// The ids of the first `most` sagas for `query`, with perhaps some more, in no order.
pub(crate) async fn candidates(
    db: &mut Db<'_>,
    absent: &[String],
    query: &ListQuery,
    most: usize,
) -> sqlx::Result<Vec<String>> {
    let (before, order) = match query.prefix {
        Some(_) => (
            "h.id >= $8 AND h.id < $8 || chr(1114111) AND ($7 IS NULL OR h.id < $7)",
            "h.id DESC",
        ),
        None => (
            "($7 IS NULL OR (h.started_at, h.id) < (saga.from_micros($6), $7))",
            "h.started_at DESC, h.id DESC",
        ),
    };
    let among = |which: &str| {
        format!(
            "(SELECT h.id FROM saga.heads h WHERE {which} AND ($3 IS NULL OR h.kind = $3) AND {before}
                 AND ($4 IS NULL OR h.started_at >= saga.from_micros($4)) AND ($5 IS NULL OR h.started_at <= saga.from_micros($5))
             ORDER BY {order} LIMIT {most})"
        )
    };
    let wanted = "h.status <> 'purged' AND h.status = ANY ($2::text[]::saga.status[])";
    let by_status = match query.prefix {
        Some(_) if query.status.is_none() => among(wanted),
        // A short prefix has many sagas, so a rare status is found sooner from its own index.
        Some(_) => format!(
            "(WITH few AS MATERIALIZED (
                 SELECT f.id FROM saga.statuses_and_kinds() s, LATERAL (
                     SELECT h.id FROM saga.heads h WHERE h.status <> 'purged' AND h.status = s.status AND h.kind = s.kind
                     ORDER BY h.started_at LIMIT {MAX_COUNT}
                 ) f WHERE s.status::text = ANY ($2::text[]) LIMIT {MAX_COUNT}
             ) {} UNION {})",
            among("h.id = ANY (ARRAY(SELECT id FROM few WHERE starts_with(id, $8)))"),
            among(&format!("(SELECT count(*) FROM few) = {MAX_COUNT} AND {wanted}")),
        ),
        None => format!(
            "SELECT id FROM saga.newest({most}, $2, $3, saga.from_micros($4), saga.from_micros(least($5, $6)),
                 CASE WHEN $6 = least($5, $6) THEN $7 END)"
        ),
    };
    let sql = match query.status {
        Some(Status::Stuck) => among(&format!("h.id = ANY (ARRAY({}))", stuck())),
        Some(Status::Compensating) => {
            let undoing =
                "h.id = ANY (ARRAY(SELECT p.saga FROM saga.pending p WHERE p.due IS NOT NULL
                AND p.handler = ANY (ARRAY(SELECT id FROM saga.handlers WHERE id LIKE 'undo:%'))))";
            format!("{by_status} UNION {}", among(undoing))
        }
        _ => by_status,
    };
    let statuses: Vec<_> = query
        .local_statuses()
        .iter()
        .map(|status| status.as_str())
        .collect();
    let after = query.after.as_ref();
    query_scalar(db.sql(sql))
        .bind(absent)
        .bind(statuses)
        .bind(&query.kind)
        .bind(micros(query.since))
        .bind(micros(query.until))
        .bind(after.map(|Cursor(started, _)| started))
        .bind(after.map(|Cursor(_, id)| id))
        .bind(&query.prefix)
        .fetch_all(&mut *db.connection)
        .await
}

/// How many sagas have each status, up to [`MAX_COUNT`].
pub(crate) async fn counts(
    db: &mut Db<'_>,
    absent: &[String],
) -> sqlx::Result<BTreeMap<Status, u64>> {
    let sql = format!(
        "SELECT json_build_array(s.status, least(sum((
             SELECT count(*) FROM (
                 SELECT FROM saga.heads h WHERE h.status <> 'purged' AND h.status = s.status AND h.kind = s.kind
                 ORDER BY h.started_at LIMIT {MAX_COUNT}
             ) f
         )), {MAX_COUNT})) FROM saga.statuses_and_kinds() s GROUP BY s.status
         UNION ALL
         SELECT json_build_array('stuck', count(*)) FROM (SELECT DISTINCT * FROM ({}) a LIMIT {MAX_COUNT}) f",
        stuck()
    );
    let counts: Vec<(Status, u64)> = all(query_scalar(db.sql(sql)).bind(absent), db).await?;
    Ok(counts.into_iter().collect())
}

pub(crate) async fn kinds(db: &mut Db<'_>) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT DISTINCT kind FROM saga.statuses_and_kinds() WHERE kind <> '' ORDER BY kind";
    query_scalar(db.sql(sql))
        .fetch_all(&mut *db.connection)
        .await
}

/// A page of a saga's journal, and whether there is more.
pub(crate) async fn entries(
    db: &mut Db<'_>,
    saga: &str,
    after: i64,
) -> sqlx::Result<(Vec<Entry>, bool)> {
    let sql = format!(
        "SELECT CASE WHEN j.n <= {MAX_ROWS} AND j.before < {PAYLOAD_BYTES} THEN json_build_object(
             'seq', j.seq, 'at', j.at, 'outcome', j.outcome, 'handler', j.handler,
             'label', coalesce((SELECT h.manifest->>'label' FROM saga.handlers h WHERE h.id = j.handler), j.handler),
             'key', j.key, 'source', j.source, 'event_id', j.event_id, 'event_type', j.event_type,
             'data', j.data::json, 'emitted', coalesce(j.emitted, '[]')::json, 'note', j.note) END
         FROM (
             SELECT f.*, row_number() OVER w AS n, sum(size) OVER w - size AS before FROM (
                 SELECT *, coalesce(octet_length(data), 0) + coalesce(octet_length(emitted), 0) AS size
                 FROM saga.journal WHERE saga = $1 AND seq > $2 ORDER BY seq LIMIT {MAX_ROWS} + 1
             ) f WINDOW w AS (ORDER BY seq)
         ) j ORDER BY j.seq"
    );
    let query = query_scalar(db.sql(sql)).bind(saga).bind(after);
    let rows: Vec<Option<Json<Entry>>> = query.fetch_all(&mut *db.connection).await?;
    let more = rows.iter().any(Option::is_none);
    Ok((
        rows.into_iter()
            .flatten()
            .map(|Json(entry)| entry)
            .collect(),
        more,
    ))
}

/// For each topic that refuses an event of `saga`, Kafka's reason.
pub(crate) async fn refused(db: &mut Db<'_>, saga: &str) -> sqlx::Result<BTreeMap<String, String>> {
    let sql = "SELECT topic, error FROM saga.set_aside WHERE saga = $1 AND error IS NOT NULL";
    let rows: Vec<(String, String)> = sqlx::query_as(db.sql(sql))
        .bind(saga)
        .fetch_all(&mut *db.connection)
        .await?;
    Ok(rows.into_iter().collect())
}

/// The first row of each topic in the outbox, as `t.topic`, `o.id` and `o.at`.
pub(super) const OUTBOX_FRONT: &str = "saga.outbox_topics() t (topic), LATERAL (
    SELECT f.id, f.at FROM saga.outbox f WHERE f.topic = t.topic AND f.id >= (SELECT saga.least_outbox_id()) ORDER BY f.id LIMIT 1) o";

/// The topics whose oldest event has waited unusually long, and since when.
pub(crate) async fn unsent(db: &mut Db<'_>) -> sqlx::Result<BTreeMap<String, Timestamp>> {
    let sql = format!(
        "SELECT json_build_array(t.topic, o.at) FROM {OUTBOX_FRONT} WHERE o.at < saga.now() - interval '5 s'"
    );
    let rows: Vec<(String, Timestamp)> = all(query_scalar(db.sql(sql)), db).await?;
    Ok(rows.into_iter().collect())
}

/// Erases a saga that has ended and has nothing pending. Says whether it did.
pub(crate) async fn erase(db: &mut Db<'_>, saga: &str) -> sqlx::Result<bool> {
    query_scalar(db.sql("SELECT saga.erase(ARRAY[$1]) = 1"))
        .bind(saga)
        .fetch_one(&mut *db.connection)
        .await
}
