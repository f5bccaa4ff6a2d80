//! What routes can reach of their service.

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::{FromRef, FromRequestParts},
    http::request::Parts,
};
use saga_core::Sagas;
use sqlx::PgConnection;
use tokio_util::sync::CancellationToken;

use crate::{Problem, limits::QUERY_TIMEOUT, request::Waiters};

/// The state of a service's routes. A route takes `State<Sagas>` or [`Db`] from it.
#[derive(Clone)]
pub struct AppState(Arc<(Sagas, Waiters)>);

impl AppState {
    /// Requests that wait for a saga are released when `stopping` is cancelled.
    pub(crate) fn new(sagas: Sagas, stopping: CancellationToken) -> Self {
        Self(Arc::new((sagas, Waiters::new(stopping))))
    }

    pub(crate) fn sagas(&self) -> &Sagas {
        &self.0.0
    }

    pub(crate) fn waiters(&self) -> &Waiters {
        &self.0.1
    }
}

impl FromRef<AppState> for Sagas {
    fn from_ref(state: &AppState) -> Self {
        state.sagas().clone()
    }
}

/// The service's database, for a route's own queries.
#[derive(Clone)]
pub struct Db(pub(crate) Sagas);

impl Db {
    /// Runs `work` in a transaction, which commits if it succeeds.
    ///
    /// If the database is away or too slow, or a row stays locked, this gives a 503 within the
    /// limits. See [`Sagas::transaction`] for how it keeps the service's other work going.
    pub async fn run<T, E: Into<Problem>>(
        &self,
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, E>,
    ) -> Result<T, Problem> {
        // Even one statement needs it behind a pooler, as sqlx prepares and runs it in two trips.
        let result = self.0.transaction(QUERY_TIMEOUT, work).await;
        result.map_err(Problem::of_transaction)?.map_err(Into::into)
    }
}

impl FromRequestParts<AppState> for Db {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, state: &AppState) -> Result<Self, Infallible> {
        Ok(Self(state.sagas().clone()))
    }
}
