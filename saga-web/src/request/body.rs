//! Receives a request's body, within the limit on its size.

use axum::{
    body::{Body, Bytes, HttpBody},
    http::StatusCode,
};
use http_body_util::{BodyExt, Limited};

use crate::{
    Problem,
    limits::{BUSY_CLIENT_TIMEOUT, CLIENT_TIMEOUT, MAX_BODY_BYTES},
};

/// So much of a refused body is read and dropped. Closing the connection on a client that is
/// still sending would reset it before it has read why.
pub(crate) const DISCARDED_BYTES: usize = 8 * MAX_BODY_BYTES;

/// Reads the whole body. `make_room` gets the size of each part as it arrives, and may refuse it.
pub(crate) async fn receive(
    body: &mut Body,
    mut make_room: impl FnMut(usize) -> Result<(), Problem>,
) -> Result<Bytes, Problem> {
    let mut received = Vec::new();
    // The declared length counts only against the limit. Memory is taken for what has arrived, or
    // a client could claim it by declaring a body that it never sends.
    check_size(body.size_hint().lower())?;
    while let Some(frame) = body.frame().await {
        let broke_off = |error| Problem::bad_request(format_args!("the body broke off: {error}"));
        let Ok(part) = frame.map_err(broke_off)?.into_data() else {
            continue;
        };
        check_size((received.len() + part.len()) as u64)?;
        make_room(part.len())?;
        if received.is_empty() && body.is_end_stream() {
            return Ok(part);
        }
        received.extend_from_slice(&part);
    }
    Ok(received.into())
}

/// Reads and drops the rest of a refused body, and says whether it reached the end.
pub(crate) async fn discard(body: &mut Body) -> bool {
    if body.size_hint().lower() > DISCARDED_BYTES as u64 {
        return false;
    }
    let mut rest = Limited::new(body, DISCARDED_BYTES);
    loop {
        match rest.frame().await {
            Some(Ok(_)) => {}
            Some(Err(_)) => return false,
            None => return true,
        }
    }
}

pub(crate) fn too_slow() -> Problem {
    let detail = format!(
        "the body did not arrive within the limit of {CLIENT_TIMEOUT:?}, or of \
         {BUSY_CLIENT_TIMEOUT:?} while the service is busy"
    );
    Problem::new(StatusCode::REQUEST_TIMEOUT, detail)
}

pub(crate) fn check_size(bytes: u64) -> Result<(), Problem> {
    if bytes <= MAX_BODY_BYTES as u64 {
        return Ok(());
    }
    let detail = format!("the body is over the limit of {MAX_BODY_BYTES} bytes");
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail))
}
