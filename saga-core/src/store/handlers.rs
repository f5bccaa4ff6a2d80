//! `saga.service`, `saga.handlers` and `saga.event_types`: what the builds have declared.

use sqlx::types::Json;

use super::Db;
use crate::{
    event::Ending,
    manifest::{HandlerManifest, Manifest},
    transition::Declared,
};

/// Records the service's name unless it has one, and returns the one that stands.
pub(crate) async fn claim_database(db: &mut Db<'_>, name: &str) -> sqlx::Result<String> {
    let insert = sqlx::query(
        db.sql("INSERT INTO saga.service (name, format) VALUES ($1, 2) ON CONFLICT DO NOTHING"),
    );
    insert.bind(name).execute(&mut *db.connection).await?;
    sqlx::query_scalar(db.sql("SELECT name FROM saga.service"))
        .fetch_one(&mut *db.connection)
        .await
}

/// Records this build's handlers and events. A retired handler that it has is active again.
///
/// An older build, which restarts or is rolled back to, keeps the events that a newer one gave
/// its handlers, so that those are stored and not dropped.
pub(crate) async fn declare(db: &mut Db<'_>, manifest: &Manifest) -> sqlx::Result<()> {
    sqlx::query(db.sql("WITH own AS (
             SELECT m, m->>'id' AS id, coalesce(h.seen, '{}') AS seen, m->'takes' = ANY (h.seen) AS older, (
                 SELECT jsonb_agg(e) FROM jsonb_path_query(h.manifest, '$.takes[*][*]') e
                 WHERE h.state <> 'retired' AND NOT m->'takes' @> jsonb_build_array(jsonb_build_array(e))
             ) AS more
             FROM jsonb_array_elements($1) m LEFT JOIN saga.handlers h ON h.id = m->>'id'
         ), changed AS (
             INSERT INTO saga.handlers AS h (id, manifest, seen)
             SELECT id, CASE WHEN older AND more IS NOT NULL THEN jsonb_set(m, '{takes,0}', m#>'{takes,0}' || more) ELSE m END,
                 CASE WHEN older THEN seen ELSE array_append(seen, m->'takes') END
             FROM own
             ON CONFLICT (id) DO UPDATE SET manifest = excluded.manifest, seen = excluded.seen,
                 state = CASE h.state WHEN 'retired' THEN 'active' ELSE h.state END,
                 since = CASE h.state WHEN 'retired' THEN excluded.since ELSE h.since END
             WHERE h.manifest <> excluded.manifest OR h.state = 'retired'
             RETURNING 1
         )
         UPDATE saga.service SET version = version + 1, changed_at = saga.now() WHERE EXISTS (SELECT FROM changed)"))
    .bind(Json(&manifest.handlers))
    .execute(&mut *db.connection)
    .await?;

    let local = manifest.inputs().filter(|event| event.topic.is_none());
    let (names, topics, starts, ends): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        (manifest.outputs().chain(local))
            .map(|event| {
                let topic = event.topic.as_deref().unwrap_or_default();
                (
                    &*event.name,
                    topic,
                    event.starts.as_deref(),
                    event.ends.map(Ending::as_str),
                )
            })
            .collect();
    let query = sqlx::query(db.sql(
        "INSERT INTO saga.event_types SELECT DISTINCT ON (name, topic) *
         FROM unnest($1::text[], $2::text[], $3::text[], $4::text[]) e (name, topic)
         ON CONFLICT (name, topic) DO UPDATE SET starts = excluded.starts, ends = excluded.ends",
    ));
    query
        .bind(names)
        .bind(topics)
        .bind(starts)
        .bind(ends)
        .execute(&mut *db.connection)
        .await
        .map(drop)
}

/// Forgets the events that only other builds gave a handler. Says whether there were any.
pub(crate) async fn narrow(db: &mut Db<'_>, own: &HandlerManifest) -> sqlx::Result<bool> {
    let narrow = sqlx::query(db.sql("WITH changed AS (
             UPDATE saga.handlers SET manifest = $1, seen = ARRAY[$1->'takes']
             WHERE id = $1->>'id' AND manifest->'takes' <> $1->'takes' RETURNING 1
         )
         UPDATE saga.service SET version = version + 1, changed_at = saga.now() WHERE EXISTS (SELECT FROM changed)"));
    Ok(narrow
        .bind(Json(own))
        .execute(&mut *db.connection)
        .await?
        .rows_affected()
        > 0)
}

/// Microseconds since the handlers last changed, unless this is the first build ever.
pub(crate) async fn changed_ago(db: &mut Db<'_>) -> sqlx::Result<Option<i64>> {
    let sql = "SELECT saga.to_micros(saga.now()) - saga.to_micros(changed_at) FROM saga.service WHERE version > 1";
    sqlx::query_scalar(db.sql(sql))
        .fetch_optional(&mut *db.connection)
        .await
}

pub(crate) async fn version(db: &mut Db<'_>) -> sqlx::Result<i64> {
    sqlx::query_scalar(db.sql("SELECT version FROM saga.service"))
        .fetch_one(&mut *db.connection)
        .await
}

pub(crate) async fn declared(db: &mut Db<'_>) -> sqlx::Result<Vec<Declared>> {
    let sql = "SELECT coalesce(json_agg(h ORDER BY h.id), '[]') FROM (
            SELECT id, state = 'paused' AS paused, manifest->'takes' AS takes, manifest->'only_for' AS only_for
            FROM saga.handlers WHERE state <> 'retired'
        ) h";
    let Json(declared) = sqlx::query_scalar(db.sql(sql))
        .fetch_one(&mut *db.connection)
        .await?;
    Ok(declared)
}
