//! The routes that every service has, and that answer before its database does.

use std::sync::{Arc, OnceLock};

use axum::{
    body::Bytes,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use metrics_exporter_prometheus::PrometheusHandle;
use saga_core::Sagas;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::Json;

pub(crate) struct Probes {
    /// Set once the database is migrated.
    pub sagas: OnceLock<Sagas>,
    pub metrics: PrometheusHandle,
    pub openapi: Bytes,
}

/// Whether a path needs no token.
pub(crate) fn is_open(path: &str) -> bool {
    matches!(path, "/healthz" | "/readyz")
}

pub(crate) fn routes() -> OpenApiRouter<Arc<Probes>> {
    OpenApiRouter::new()
        .routes(routes!(healthz))
        .routes(routes!(readyz))
        .routes(routes!(prometheus))
        .routes(routes!(openapi))
}

#[derive(Serialize, ToSchema)]
struct Liveness {
    /// Always true.
    alive: bool,
}

/// Says that the process runs.
#[utoipa::path(get, path = "/healthz", responses((status = 200, description = "It runs.", body = Liveness)))]
async fn healthz() -> Json<Liveness> {
    Json(Liveness { alive: true })
}

#[derive(Serialize, ToSchema)]
struct Readiness {
    /// Whether the database is migrated and commits writes.
    ready: bool,
    /// `starting`, `up` or `down`.
    database: &'static str,
    /// Why it is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    reason: Option<String>,
    /// `unused`, `connecting`, `connected`, `down` with the reason, or `unknown`.
    kafka: String,
}

/// Says whether the service can take requests. Kafka's state does not change the status.
#[utoipa::path(get, path = "/readyz", responses(
    (status = 200, description = "The database is migrated and commits writes.", body = Readiness),
    (status = 503, description = "It is not, or does not.", body = Readiness),
))]
async fn readyz(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    let (database, reason, kafka) = match probes.sagas.get() {
        None => ("starting", None, None),
        Some(sagas) => {
            let health = sagas.health().await;
            let reason = health.database.err();
            let database = if reason.is_some() { "down" } else { "up" };
            (database, reason, Some(health.kafka))
        }
    };
    let kafka = kafka.map_or_else(|| "unknown".to_owned(), |state| state.to_string());
    let ready = database == "up";
    let status = if ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    let retry = (!ready).then_some([(header::RETRY_AFTER, "1")]);
    (
        status,
        retry,
        Json(Readiness {
            ready,
            database,
            reason,
            kafka,
        }),
    )
}

/// Metrics, in Prometheus's text format.
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "The metrics.", body = String)))]
async fn prometheus(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    (
        [(
            header::CONTENT_TYPE,
            "text/plain; version=0.0.4; charset=utf-8",
        )],
        probes.metrics.render(),
    )
}

/// This document.
#[utoipa::path(get, path = "/openapi.json", responses((status = 200, description = "OpenAPI 3.1.", body = Object)))]
async fn openapi(State(probes): State<Arc<Probes>>) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "application/json")],
        probes.openapi.clone(),
    )
}
