//! The order saga as one flow of local steps over one database, with no Kafka. It serves the part
//! of the shop's HTTP contract that the benchmark uses.

mod steps;

use std::process::ExitCode;

use axum::{
    Extension,
    extract::State,
    http::StatusCode,
    routing::{get, post},
};
use order_svc::{
    commands::PlaceOrder,
    orders::{self, Order, Status},
};
use saga_core::{Sagas, Service, flow::Flow};
use saga_web::{Db, IdempotencyKey, Json, NoSettings, Path, Problem, Wait};
use sqlx::migrate::{Migration, Migrator};
use uuid::Uuid;

fn main() -> anyhow::Result<ExitCode> {
    let flow = steps::flow(std::env::var("BATCH").map_or(Ok(60), |batch| batch.parse())?)?;
    let routes = (inventory_svc::routes().merge(payment_svc::routes()))
        .route("/orders", post(post_order).layer(Extension(flow.clone())))
        .route("/orders/{id}", get(get_order));
    let service = Service::new("shop").flow(&flow).migrations(migrations());
    Ok(saga_web::app!(port = 8081).run(routes, |_: NoSettings| service))
}

/// The three services' tables together.
fn migrations() -> Migrator {
    let mut all: Vec<Migration> = Vec::new();
    for service in [
        order_svc::migrations(),
        inventory_svc::migrations(),
        payment_svc::migrations(),
    ] {
        for mut migration in service.migrations.into_owned() {
            migration.version = all.len() as i64 + 1;
            if all.iter().all(|other| other.checksum != migration.checksum) {
                all.push(migration);
            }
        }
    }
    Migrator::with_migrations(all)
}

async fn post_order(
    State(sagas): State<Sagas>,
    Extension(flow): Extension<Flow>,
    key: IdempotencyKey,
    wait: Wait,
    Json(posted): Json<PlaceOrder>,
) -> Result<(StatusCode, Json<Order>), Problem> {
    let id = key.saga_id(&sagas);
    let saga_id = id.to_string();
    let end = wait.for_end(&saga_id);
    flow.start(&sagas, &saga_id, &posted).await?;
    let mut order = Order::pending(id, posted);
    let Some(ended) = end.await else {
        return Ok((StatusCode::ACCEPTED, Json(order)));
    };
    order.reason = flow
        .finished(ended)?
        .failure
        .map(|failure| steps::reason(Some(&failure)));
    order.status = order
        .reason
        .map_or(Status::Confirmed, |_| Status::Cancelled);
    Ok((StatusCode::CREATED, Json(order)))
}

async fn get_order(db: Db, Path(id): Path<Uuid>) -> Result<Json<Order>, Problem> {
    let order = db.run(async move |db| orders::find(db, id).await).await?;
    order
        .map(Json)
        .ok_or_else(|| Problem::not_found("there is no such order"))
}
