//! Lets a request through to its route once its whole body is in memory, or refuses it cheaply.

use std::{sync::Arc, time::Instant};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    http::{HeaderValue, StatusCode, header, request::Parts},
    response::Response,
};
use tower_service::Service;

use super::{
    Server,
    budget::{Budget, Priority, Reservation, cost},
};
use crate::{Problem, limits::MAX_REQUEST_MEMORY, middleware, probes, request::body};

/// What the server makes of a request.
pub(super) struct Answer {
    pub response: Response,
    /// The request's memory, to be kept until the response is sent. A refusal has none.
    pub reservation: Option<Reservation>,
    /// Whether the connection must close after this response.
    pub is_last: bool,
}

pub(super) async fn answer(server: &Server, request: Request) -> Answer {
    let start = Instant::now();
    let (head, mut body) = request.into_parts();
    let budget = &server.budget;
    let received = budget.wait_for_client(receive(budget, &head, &mut body));
    let (mut response, reservation, is_read) = match received.await {
        Some(Ok((body, mut reservation))) => {
            let call = (server.router)().call(Request::from_parts(head, body));
            let Ok(response) = call.await;
            reservation.cover_answer(response.body().size_hint().lower() as usize);
            (response, Some(reservation), true)
        }
        Some(Err(problem)) => {
            // A body that broke off has no end to reach, though it yields nothing more.
            let is_broken = problem.status() == StatusCode::BAD_REQUEST;
            let is_read = !is_broken && discard(budget, &head, &mut body).await;
            (
                middleware::refuse(&head.method, problem, start),
                None,
                is_read,
            )
        }
        None => {
            let response = middleware::refuse(&head.method, body::too_slow(), start);
            (response, None, false)
        }
    };
    // What is left of an unread body must never be taken for the next request.
    let is_last = !is_read || server.stopping.is_cancelled();
    if is_last {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(header::CONNECTION, close);
    }
    Answer {
        response,
        reservation,
        is_last,
    }
}

async fn receive(
    budget: &Arc<Budget>,
    head: &Parts,
    body: &mut Body,
) -> Result<(Body, Reservation), Problem> {
    let mut size = head_size(head);
    let is_probe = body.is_end_stream() && is_probe(head.uri.path());
    let priority = |size| match is_probe {
        true => Priority::Probe,
        false => Priority::of_size(size),
    };
    // A body that would not fit now is refused before any of it is kept. One that is past the
    // limit on its size must get its 413, which no retry changes.
    let declared = body.size_hint().lower();
    body::check_size(declared)?;
    let whole = size + declared as usize;
    if !budget.has_room(cost(whole), priority(whole)) {
        return Err(no_room());
    }
    let mut reservation = budget.reservation();
    let mut make_room = |bytes| {
        size += bytes;
        let fits = reservation.grow_to(cost(size), priority(size));
        fits.then_some(()).ok_or_else(no_room)
    };
    make_room(0)?;
    let bytes = body::receive(body, make_room).await?;
    Ok((bytes.into(), reservation))
}

/// Reads the rest of a refused body, so that the client need not connect again for its next
/// request. Says whether it reached the end.
async fn discard(budget: &Budget, head: &Parts, body: &mut Body) -> bool {
    if body.is_end_stream() {
        return true;
    }
    // Reading would tell a client that waits for `100 Continue` to send what is not wanted.
    if head.headers.contains_key(header::EXPECT) {
        return false;
    }
    let Some(_permit) = budget.discard_permit() else {
        return false;
    };
    budget.wait_for_client(body::discard(body)).await == Some(true)
}

fn is_probe(path: &str) -> bool {
    probes::is_open(path) || path == "/metrics"
}

fn head_size(head: &Parts) -> usize {
    let target = (head.uri.path_and_query()).map_or(0, |target| target.as_str().len());
    let headers = (head.headers.iter()).map(|(name, value)| name.as_str().len() + value.len());
    target + headers.sum::<usize>()
}

fn no_room() -> Problem {
    Problem::unavailable(format_args!(
        "the limit of {} MiB for requests under way is reached, and nothing was changed",
        MAX_REQUEST_MEMORY >> 20
    ))
}
