//! The one layer around all routes: the guard, panics, and the request metric.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use tracing::Instrument;

use crate::{Guard, Problem, probes, telemetry::REQUEST_SECONDS};

/// The metric's label for a request that has matched no route.
const NO_ROUTE: &str = "none";

/// Puts `router` behind the guard. A path that it does not have is answered with `otherwise`.
pub(crate) fn wrap(router: Router, guard: &Guard, otherwise: Problem) -> Router {
    let not_allowed = |method: Method| async move {
        let detail = format!("this path does not take {method}: see the Allow header");
        Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
    };
    router
        .fallback(|| async { otherwise })
        .method_not_allowed_fallback(not_allowed)
        .layer(from_fn_with_state(Arc::new(guard.clone()), around))
        // Builds each route's service now, and not for every request.
        .with_state(())
}

/// Puts the routes that `router` has behind the guard, so that it can be merged into another.
pub(crate) fn guarded(router: Router, guard: &Guard) -> Router {
    router.route_layer(from_fn_with_state(Arc::new(guard.clone()), around))
}

async fn around(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    let start = Instant::now();
    let method = method_label(request.method());
    let route = request
        .extensions()
        .get()
        .map_or(NO_ROUTE, MatchedPath::as_str)
        .to_owned();

    let access = if guard.needs_token() && probes::is_open(&route) {
        Ok(())
    } else {
        let access = guard.check(request.method(), request.headers());
        access.map(|access| _ = request.extensions_mut().insert(access))
    };
    let span = crate::otlp::request_span(method, &route, request.headers());
    let response = match access {
        Ok(()) => AssertUnwindSafe(next.run(request).instrument(span))
            .catch_unwind()
            .await
            .unwrap_or_else(|_| {
                Problem::internal(format_args!("{method} {route} panicked")).into_response()
            }),
        Err(problem) => problem.into_response(),
    };
    finish(response, method, route, start)
}

/// Answers a request that the server refuses before it reaches a route.
pub(crate) fn refuse(method: &Method, problem: Problem, start: Instant) -> Response {
    let (method, route) = (method_label(method), NO_ROUTE.to_owned());
    finish(problem.into_response(), method, route, start)
}

fn finish(mut response: Response, method: &'static str, route: String, start: Instant) -> Response {
    // Answers quote users' text, which a browser must never take for a page.
    let no_sniffing = HeaderValue::from_static("nosniff");
    response
        .headers_mut()
        .insert(header::X_CONTENT_TYPE_OPTIONS, no_sniffing);

    let status = response.status().as_str().to_owned();
    metrics::histogram!(REQUEST_SECONDS, "method" => method, "route" => route, "status" => status)
        .record(start.elapsed());
    response
}

/// A client can invent methods, and labels must be few.
fn method_label(method: &Method) -> &'static str {
    let known = ["POST", "GET", "HEAD", "PUT", "PATCH", "DELETE", "OPTIONS"];
    known
        .into_iter()
        .find(|name| method == name)
        .unwrap_or("other")
}
