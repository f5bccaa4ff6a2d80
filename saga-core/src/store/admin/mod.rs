//! The admin API's SQL. Rows come as JSON in the shape of its types.

pub(crate) mod actions;
pub(crate) mod audit;
pub(crate) mod handlers;
pub(crate) mod letters;
pub(crate) mod sagas;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use sqlx::{Postgres, postgres::PgArguments, query::QueryScalar, types::Json};

use crate::store::Db;

/// Each query is planned for its own parameters, many of which are null, and uses its index
/// whatever the statistics say. The limit is under the one for a connection that hangs.
pub(crate) const SETTINGS: &str = "SET LOCAL statement_timeout = '8s'; SET LOCAL jit = off; \
    SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = off; \
    SET LOCAL max_parallel_workers_per_gather = 0;";

/// Begins a transaction that sees one moment, and takes no lock.
pub(crate) async fn begin_reading(db: &mut Db<'_>) -> sqlx::Result<()> {
    db.run(format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {SETTINGS}"
    ))
    .await
}

/// Past this many bytes of payloads, an answer leaves the rest out.
const PAYLOAD_BYTES: i64 = 4_000_000;

type Query<'q, T> = QueryScalar<'q, Postgres, T, PgArguments>;

async fn all<T: DeserializeOwned + Send + Unpin + 'static>(
    query: Query<'_, Json<T>>,
    db: &mut Db<'_>,
) -> sqlx::Result<Vec<T>> {
    Ok(query
        .fetch_all(&mut *db.connection)
        .await?
        .into_iter()
        .map(|Json(row)| row)
        .collect())
}

fn micros(time: Option<Timestamp>) -> Option<i64> {
    time.map(Timestamp::as_microsecond)
}

/// The rows of `saga.letters($1)` that need an operator, as `l`. The first part names two indexes.
const TROUBLED: &str =
    "(l.error IS NOT NULL OR l.handler = ANY ($1) AND l.due IS NOT NULL) AND l.trouble IS NOT NULL";
