//! `/orders` answers as the shop's does. The other routes let the benchmark make trouble.

use std::sync::atomic::Ordering::Relaxed;

use axum::{
    Extension,
    extract::State,
    routing::{get, post},
};
use saga_core::{Ending, Sagas};
use saga_web::{Db, Json, Path, Problem, Routes, Wait};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    events::{Place, SlowRecord, SlowRow, Work},
    flows::Flows,
    job::{BEGUN, HURRY, Job},
};

/// With `flows`, every saga is started as one of them.
pub fn routes(flows: Option<Flows>) -> Routes {
    Routes::new()
        .route("/orders", post(post_order))
        .route("/orders/{id}", get(get_order))
        .route("/jobs", post(post_jobs))
        .route("/jobs/begun", get(async || Json(BEGUN.load(Relaxed))))
        .route("/jobs/hurry", post(async || HURRY.store(true, Relaxed)))
        .layer(Extension(flows))
}

#[derive(Serialize)]
struct Order {
    id: String,
    status: &'static str,
}

/// Starts a healthy saga.
async fn post_order(
    State(sagas): State<Sagas>,
    Extension(flows): Extension<Option<Flows>>,
    wait: Wait,
    Json(_): Json<serde_json::Value>,
) -> Result<Json<Order>, Problem> {
    let id = Uuid::now_v7().to_string();
    let end = wait.for_end(&id);
    match flows {
        Some(flows) => drop(flows.work.start(&sagas, &id, &Job::QUICK).await?),
        None => drop(sagas.submit(&id, Place).await?),
    }
    let status = match end.await.map(|ended| ended.ending) {
        None => "pending",
        Some(Some(Ending::Completed)) => "confirmed",
        Some(_) => "cancelled",
    };
    Ok(Json(Order { id, status }))
}

async fn get_order(db: Db, Path(id): Path<String>) -> Result<Json<Order>, Problem> {
    let find = sqlx::query_scalar("SELECT step FROM effects WHERE saga = $1").bind(id.clone());
    let step: Option<String> = db
        .run(async move |db| find.fetch_optional(db).await)
        .await?;
    let status = match step.as_deref() {
        None => "pending",
        Some("work") => "confirmed",
        Some(_) => "cancelled",
    };
    Ok(Json(Order { id, status }))
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Event {
    Work,
    SlowRecord,
    SlowRow,
}

#[derive(Deserialize)]
struct Jobs {
    event: Event,
    job: Job,
    sagas: u8,
}

/// Starts some sagas in one transaction, each with the same job.
async fn post_jobs(
    State(sagas): State<Sagas>,
    Extension(flows): Extension<Option<Flows>>,
    Json(jobs): Json<Jobs>,
) -> Result<(), Problem> {
    let (mut tx, job) = (sagas.pool().begin().await?, jobs.job);
    for _ in 0..jobs.sagas {
        let id = &Uuid::now_v7().to_string();
        match (&flows, jobs.event) {
            (Some(flows), Event::Work) => drop(flows.work.start_in(&mut tx, id, &job).await?),
            (Some(flows), _) => drop(flows.slow.start_in(&mut tx, id, &job).await?),
            (None, Event::Work) => sagas.emit(&mut tx, id, Work(job)).await?,
            (None, Event::SlowRecord) => sagas.emit(&mut tx, id, SlowRecord(job)).await?,
            (None, Event::SlowRow) => sagas.emit(&mut tx, id, SlowRow(job)).await?,
        }
    }
    Ok(tx.commit().await?)
}
