//! `saga.handlers`, as an operator sees and changes it.

use jiff::Timestamp;
use serde::Deserialize;
use sqlx::query_scalar;

use super::all;
use crate::store::Db;
use crate::{
    admin_types::{HandlerOverview, HandlerState, MAX_COUNT, RECENT_SAGAS},
    delivery::CLAIM_TIME,
    manifest::HandlerManifest,
};

#[derive(Deserialize)]
pub(crate) struct Known {
    pub manifest: HandlerManifest,
    pub state: HandlerState,
    pub since: Timestamp,
}

/// What people see the handler with this identity as.
pub(crate) fn label<'a>(known: &'a [Known], handler: &'a str) -> &'a str {
    let found = known.iter().find(|known| known.manifest.id == handler);
    found.map_or(handler, |known| known.manifest.full_label())
}

/// Every handler that any build has declared.
pub(crate) async fn known(db: &mut Db<'_>) -> sqlx::Result<Vec<Known>> {
    all(
        query_scalar(db.sql("SELECT to_json(h) FROM saga.handlers h ORDER BY h.id")),
        db,
    )
    .await
}

/// Changes a handler's state, and has every instance read the handlers anew.
pub(crate) async fn set_state(
    db: &mut Db<'_>,
    handler: &str,
    state: HandlerState,
) -> sqlx::Result<bool> {
    let sql = "
        WITH changed AS (
            UPDATE saga.handlers SET state = $2::saga.handler_state
            WHERE id = $1 AND state::text NOT IN ($2, 'retired') RETURNING 1
        )
        UPDATE saga.service SET version = version + 1, changed_at = saga.now() WHERE EXISTS (SELECT FROM changed)";
    let done = sqlx::query(db.sql(sql))
        .bind(handler)
        .bind(state.as_str())
        .execute(&mut *db.connection)
        .await?;
    Ok(done.rows_affected() > 0)
}

/// `own` are this build's handlers.
pub(crate) async fn overviews(db: &mut Db<'_>, own: &[&str]) -> sqlx::Result<Vec<HandlerOverview>> {
    // A row that an instance has claimed is still waiting, though it is not due.
    let claim = CLAIM_TIME.as_secs();
    let sql = format!(
        "WITH recent AS MATERIALIZED (
             SELECT j.handler, j.outcome, count(*) FROM saga.newest({RECENT_SAGAS}) n,
                 LATERAL (SELECT handler, outcome FROM saga.journal WHERE saga = n.id ORDER BY seq LIMIT 200) j
             GROUP BY 1, 2
         )
         SELECT json_build_object('manifest', h.manifest, 'state', h.state, 'since', h.since, 'in_build', h.id = ANY ($1),
             'recent', (SELECT coalesce(json_object_agg(r.outcome, r.count), '{{}}') FROM recent r WHERE r.handler = h.id),
             'waiting', least(due.all, {MAX_COUNT}),
             'waits', (SELECT coalesce(json_object_agg(w.cause, least(w.count, {MAX_COUNT})), '{{}}') FROM (VALUES
                 ('locked', stored.locked), ('backlog', due.backlog), ('suspect', due.suspect), ('behind', stored.behind), ('retry', f.retry)
             ) w (cause, count) WHERE w.count > 0),
             'failing', least(f.failing, {MAX_COUNT}), 'dead', f.dead, 'failing_since', f.since, 'error', f.error)
         FROM saga.handlers h, LATERAL (
             SELECT count(*) FILTER (WHERE d.is_due) AS all, count(*) FILTER (WHERE q = 'suspect') AS suspect,
                 count(*) FILTER (WHERE q <> 'suspect' AND d.in_backlog AND h.state = 'active' AND h.id = ANY ($1)) AS backlog
             FROM unnest(enum_range(NULL::saga.queue)) q, LATERAL (
                 SELECT p.due <= (SELECT saga.now()) AS is_due, saga.in_backlog(p, (SELECT saga.now())) AS in_backlog FROM saga.pending p
                 WHERE p.handler = h.id AND p.queue = q AND p.due <= (SELECT saga.now()) + {claim} * interval '1 s'
                 ORDER BY p.due LIMIT {MAX_COUNT}
             ) d
         ) due, LATERAL (
             SELECT count(*) FILTER (WHERE r = 'lock') AS locked, count(*) FILTER (WHERE r = 'behind') AS behind
             FROM unnest('{{lock,behind}}'::saga.wait_reason[]) r, LATERAL (
                 SELECT FROM saga.pending p WHERE p.handler = h.id AND p.reason = r ORDER BY p.created_at LIMIT {MAX_COUNT}
             ) w
         ) stored, LATERAL (
             SELECT coalesce(sum(c.count) FILTER (WHERE s <> 'dead'), 0) AS failing, coalesce(sum(c.count) FILTER (WHERE s = 'dead'), 0) AS dead,
                 sum(c.count) FILTER (WHERE s = 'retry') AS retry, min(c.since) AS since, (array_agg(last.error ORDER BY last.created_at DESC))[1] AS error
             FROM unnest(enum_range(NULL::saga.pending_state)) s, LATERAL (
                 SELECT p.error, p.created_at FROM saga.pending p WHERE p.error IS NOT NULL AND p.state = s AND p.handler = h.id
                 ORDER BY p.created_at DESC LIMIT 1
             ) last, LATERAL (
                 SELECT count(*), min(created_at) AS since FROM (
                     SELECT p.created_at FROM saga.pending p WHERE p.error IS NOT NULL AND p.state = s AND p.handler = h.id
                     ORDER BY p.created_at LIMIT {MAX_COUNT}
                 ) o
             ) c
         ) f ORDER BY array_position($1, h.id), h.id"
    );
    all(query_scalar(db.sql(sql)).bind(own), db).await
}

/// How many records could not be read.
pub(crate) async fn unreadable(db: &mut Db<'_>) -> sqlx::Result<u64> {
    let sql = "SELECT count(*) FROM saga.pending WHERE saga = ''";
    query_scalar(db.sql(sql))
        .fetch_one(&mut *db.connection)
        .await
        .map(i64::unsigned_abs)
}
