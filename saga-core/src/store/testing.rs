//! The testing kit's statements. They run only in databases that it has created.

use std::borrow::Cow;

use serde::Deserialize;
use sqlx::{PgConnection, types::Json};

use super::Schema;
use crate::transition::Micros;

async fn run(db: &mut PgConnection, sql: impl Into<Cow<'static, str>>) -> sqlx::Result<()> {
    Schema::default().on(db).run(sql).await
}

/// Creates a database whose name says when it was made.
pub(crate) async fn create_database(server: &mut PgConnection) -> sqlx::Result<String> {
    let sql = "SELECT format('saga_kit_%s_%s', date_part('epoch', now())::bigint, md5(gen_random_uuid()::text))";
    let name: String = sqlx::query_scalar(sql).fetch_one(&mut *server).await?;
    let create = format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'");
    run(server, create).await?;
    Ok(name)
}

pub(crate) async fn drop_database(server: &mut PgConnection, name: &str) -> sqlx::Result<()> {
    let sql = format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)");
    run(server, sql).await
}

/// This role's databases from [`create_database`] that are not new, and have no connection.
pub(crate) async fn leftovers(server: &mut PgConnection) -> sqlx::Result<Vec<String>> {
    let sql = "SELECT datname::text FROM pg_database d
               WHERE substring(datname FROM '^saga_kit_([0-9]{10})_[0-9a-f]{32}$')::bigint < date_part('epoch', now()) - 300
                   AND pg_get_userbyid(datdba) = current_user
                   AND NOT EXISTS (SELECT FROM pg_stat_activity a WHERE a.datid = d.oid)";
    sqlx::query_scalar(sql).fetch_all(server).await
}

/// Replaces the clock, and takes note of what the migrations left.
pub(crate) async fn install(db: &mut PgConnection) -> sqlx::Result<()> {
    run(db, include_str!("testing.sql")).await
}

/// Something that changes with the set of tables, functions and triggers.
pub(crate) async fn shape(db: &mut PgConnection) -> sqlx::Result<String> {
    let query = sqlx::query_scalar("SELECT saga_test.shape()");
    query.fetch_one(db).await
}

/// Puts every row back as [`install`] found it.
pub(crate) async fn reset(db: &mut PgConnection) -> sqlx::Result<()> {
    run(db, "SELECT saga_test.reset()").await
}

pub(crate) async fn vacuum(db: &mut PgConnection) -> sqlx::Result<()> {
    run(db, "VACUUM").await
}

pub(crate) async fn set_clock(db: &mut PgConnection, now: Micros) -> sqlx::Result<()> {
    let query = sqlx::query("SELECT setval('saga_test.clock', $1)");
    query.bind(now).execute(db).await.map(drop)
}

/// When a service next has something to do.
#[derive(Default, sqlx::FromRow)]
pub(crate) struct Agenda {
    pub row: Option<Micros>,
    pub timer: Option<Micros>,
    pub relay: Option<Micros>,
    /// The entries that were added since the last look.
    pub news: Json<Vec<News>>,
}

/// A row of the journal.
#[derive(Deserialize)]
pub(crate) struct News {
    pub saga: String,
    pub handler: String,
    pub key: String,
    pub outcome: String,
    pub event_id: String,
    pub event_type: String,
    pub emitted: Option<String>,
    pub note: Option<String>,
}

/// What has failed 100 times is woken ever more rarely, so that days still pass at once.
pub(crate) async fn look(db: &mut PgConnection) -> sqlx::Result<Agenda> {
    let sql = "WITH told AS (DELETE FROM saga_test.news RETURNING *)
               SELECT saga.to_micros(min(p.due + CASE WHEN p.attempts < 100 THEN 0 ELSE 2 ^ least(p.attempts - 100, 30) END
                       * interval '1 s')) AS row,
                   saga.to_micros(min(p.due) FILTER (WHERE p.timer IS NOT NULL)) AS timer,
                   least((SELECT 0 FROM saga.outbox LIMIT 1), (SELECT saga.to_micros(min(due)) FROM saga.set_aside)) AS relay,
                   (SELECT coalesce(json_agg(entry ORDER BY n), '[]') FROM told) AS news
               FROM saga.pending p JOIN saga.handlers h ON h.id = p.handler AND h.state = 'active'";
    sqlx::query_as(sql).fetch_one(db).await
}

/// Takes `attempts` and the crashes back from a row that is still has this version.
pub(crate) async fn spare_call(
    db: &mut PgConnection,
    (saga, id, version): (&str, i64, i32),
    attempts: i32,
) -> sqlx::Result<()> {
    let sql = "UPDATE saga.pending SET attempts = attempts - $4, crashes = 0
               WHERE saga = $1 AND id = $2 AND version = $3 AND state = 'calling'";
    let query = sqlx::query(sql).bind(saga).bind(id).bind(version);
    query.bind(attempts).execute(db).await.map(drop)
}

/// Takes back the failed attempt that this entry tells of.
pub(crate) async fn spare_failure(db: &mut PgConnection, entry: &News) -> sqlx::Result<()> {
    let sql = "UPDATE saga.pending SET attempts = attempts - 1
               WHERE saga = $1 AND handler = $2 AND event_id = $3 AND coalesce(key, '') = $4
                   AND state = 'retry' AND attempts > 0";
    let query = sqlx::query(sql).bind(&entry.saga).bind(&entry.handler);
    let query = query.bind(&entry.event_id).bind(&entry.key);
    query.execute(db).await.map(drop)
}

/// Keeps rows that were taken before a crash from being suspected of causing it.
pub(crate) async fn clear_claims(db: &mut PgConnection) -> sqlx::Result<()> {
    run(db, "UPDATE saga.pending SET claims = 0 WHERE claims > 0").await
}

/// A pending row, unless it is a timer that is not due.
#[derive(sqlx::FromRow)]
pub(crate) struct Unfinished {
    pub saga: String,
    pub handler: String,
    pub event_type: String,
    pub state: String,
    pub attempts: i32,
    pub error: Option<String>,
}

pub(crate) async fn unfinished(db: &mut PgConnection) -> sqlx::Result<Vec<Unfinished>> {
    let sql = "SELECT saga, handler, event_type, state::text, attempts, error FROM saga.pending
               WHERE (timer IS NOT NULL AND state = 'queued' AND due > saga.now()) IS NOT TRUE
               ORDER BY saga, line, created_at, handler, key, event_id";
    sqlx::query_as(sql).fetch_all(db).await
}

/// Each saga with its status: those that are kept, and those of `also` that were purged.
pub(crate) async fn heads(
    db: &mut PgConnection,
    also: &[String],
) -> sqlx::Result<Vec<(String, String)>> {
    let sql = "SELECT id, status::text FROM (TABLE saga.heads UNION SELECT * FROM saga.purged_heads($1)) h";
    sqlx::query_as(sql).bind(also).fetch_all(db).await
}
