//! What every service needs around [`saga_core`]: settings, probes, metrics, authentication,
//! problem documents, idempotency keys, an OpenAPI document and a clean shutdown.
//!
//! ```no_run
//! use axum::extract::State;
//! use saga_core::prelude::*;
//! use saga_web::{IdempotencyKey, Json, NoSettings, Problem, Routes};
//! use utoipa_axum::routes;
//!
//! #[derive(Event, Serialize, Deserialize, utoipa::ToSchema)]
//! #[serde(deny_unknown_fields)]
//! struct SignUp {
//!     email: String,
//! }
//!
//! #[handler]
//! async fn sign_up(user: SignUp, tx: &mut Tx) -> Result<()> {
//!     sqlx::query("INSERT INTO users VALUES ($1)").bind(user.email).execute(tx).await?;
//!     Ok(())
//! }
//!
//! #[utoipa::path(post, path = "/users", params(IdempotencyKey), request_body = SignUp)]
//! async fn post_user(
//!     State(sagas): State<Sagas>,
//!     key: IdempotencyKey,
//!     Json(user): Json<SignUp>,
//! ) -> Result<Json<String>, Problem> {
//!     let id = key.saga_id(&sagas).to_string();
//!     key.submit(&sagas, &id, user).await?;
//!     Ok(Json(id))
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     let routes = Routes::new().routes(routes!(post_user));
//!     let service = |_: NoSettings| Service::new("users").handle::<sign_up>();
//!     saga_web::app!(port = 8080).run(routes, service)
//! }
//! ```

#![warn(missing_docs)]

mod admin;
#[cfg(feature = "jemalloc")]
mod allocator;
mod app;
mod guard;
mod idempotency;
pub mod limits;
mod middleware;
mod oneshot;
mod openapi;
mod otlp;
mod probes;
mod problem;
mod request;
mod server;
mod settings;
mod state;
mod telemetry;

pub use admin::admin_routes;
pub use app::{App, serve};
pub use guard::{Access, Guard};
pub use idempotency::{IdempotencyKey, with_idempotency_keys};
pub use problem::Problem;
pub use request::{Json, NoBody, Object, PageSize, Path, Query, Wait};
pub use server::listen;
pub use settings::{NoSettings, address, duration};
pub use state::{AppState, Db};

/// A service's own routes, with their OpenAPI description.
pub type Routes = utoipa_axum::router::OpenApiRouter<AppState>;
