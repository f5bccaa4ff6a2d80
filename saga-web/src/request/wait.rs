use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, HeaderName, request::Parts},
    response::{IntoResponseParts, ResponseParts},
};
use saga_core::Ended;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use utoipa::openapi::path::{Parameter, ParameterIn};

use crate::{
    AppState, Problem,
    limits::{MAX_WAIT, MAX_WAITING_REQUESTS},
};

/// The requests that wait in this instance.
pub(crate) struct Waiters {
    seats: Arc<Semaphore>,
    stopping: CancellationToken,
}

impl Waiters {
    pub fn new(stopping: CancellationToken) -> Self {
        Self {
            seats: Arc::new(Semaphore::new(MAX_WAITING_REQUESTS)),
            stopping,
        }
    }

    fn seat(&self) -> Result<OwnedSemaphorePermit, Problem> {
        self.seats.clone().try_acquire_owned().map_err(|_| {
            let detail = format!(
                "the limit of {MAX_WAITING_REQUESTS} waiting requests is reached, and nothing \
                 was changed: try again, or do not wait"
            );
            Problem::unavailable(detail).field("Prefer")
        })
    }
}

/// A request's `Prefer: wait=SECONDS` (RFC 7240). As part of an answer, it is
/// `Preference-Applied`.
pub struct Wait(Option<Granted>);

struct Granted {
    seconds: u64,
    until: Instant,
    state: AppState,
    _seat: OwnedSemaphorePermit,
}

impl Wait {
    /// Starts to watch for a saga's end, so call it before the saga starts. The future gives
    /// `None` if the client does not want to wait, its time is up, or the service is stopping.
    pub fn for_end<'a>(&'a self, saga_id: &'a str) -> impl Future<Output = Option<Ended>> + 'a {
        let watch = self
            .0
            .as_ref()
            .map(|wait| (wait, wait.state.sagas().ended(saga_id)));
        async move {
            let (wait, end) = watch?;
            tokio::select! {
                biased;
                ended = end => Some(ended),
                () = tokio::time::sleep_until(wait.until) => None,
                () = wait.state.waiters().stopping.cancelled() => None,
            }
        }
    }
}

impl FromRequestParts<AppState> for Wait {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &AppState) -> Result<Self, Problem> {
        let Some(seconds @ 1..) = preferred_wait(&parts.headers) else {
            return Ok(Self(None));
        };
        let seat = state.waiters().seat()?;
        let until = Instant::now() + Duration::from_secs(seconds);
        Ok(Self(Some(Granted {
            seconds,
            until,
            state: state.clone(),
            _seat: seat,
        })))
    }
}

impl IntoResponseParts for Wait {
    type Error = Infallible;

    fn into_response_parts(self, mut parts: ResponseParts) -> Result<ResponseParts, Infallible> {
        if let Some(Ok(applied)) = self
            .0
            .map(|wait| format!("wait={}", wait.seconds).try_into())
        {
            parts
                .headers_mut()
                .insert(HeaderName::from_static("preference-applied"), applied);
        }
        Ok(parts)
    }
}

impl utoipa::IntoParams for Wait {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let text = format!("`wait=10` waits up to 10 s for the outcome. At most {MAX_WAIT:?}.");
        vec![crate::openapi::header("Prefer", text, |schema| {
            schema.examples(["wait=10"])
        })]
    }
}

/// The seconds of the first `wait`. As the RFC asks, one that cannot be read is ignored.
fn preferred_wait(headers: &HeaderMap) -> Option<u64> {
    let lists = headers.get_all("prefer").iter().map(|list| list.as_bytes());
    let value = lists.flat_map(split_list).find_map(|preference| {
        let mut words = preference
            .split(|&byte| byte == b';')
            .next()?
            .splitn(2, |&b| b == b'=');
        let is_wait = words.next()?.trim_ascii().eq_ignore_ascii_case(b"wait");
        is_wait.then(|| words.next().unwrap_or_default())
    })?;
    let digits = str::from_utf8(value).ok()?.trim().trim_matches('"');
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX).min(MAX_WAIT.as_secs()))
}

/// Splits at the commas that are outside quoted strings.
fn split_list(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    list.split(move |&byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = quoted,
            b'"' => quoted = !quoted,
            _ => {}
        }
        byte == b',' && !quoted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_too_many_is_refused_until_another_stops_waiting() {
        let waiters = Waiters::new(CancellationToken::new());
        let mut seats: Vec<_> = (0..2_000).map(|_| waiters.seat().unwrap()).collect();
        let problem = waiters.seat().unwrap_err();
        assert_eq!(problem.status(), 503);
        assert!(
            problem
                .detail()
                .starts_with("Prefer: the limit of 2000 waiting")
        );
        seats.pop();
        assert!(waiters.seat().is_ok());
    }

    #[test]
    fn prefer_is_read_as_the_rfc_writes_it() {
        let cases: [(&[&str], _); 13] = [
            (&[], None),
            (&["wait=10"], Some(10)),
            (&["respond-async, WAIT = 5"], Some(5)),
            (&["wait=\"7\"; x=y"], Some(7)),
            (&["handling=lenient", "wait=3", "wait=4"], Some(3)),
            (&[r#"note="a\", wait=1", wait=2"#], Some(2)),
            (&["return=minimal; wait=9"], None),
            (&["wait=99999999999999999999999"], Some(60)),
            (&["wait=0"], Some(0)),
            (&["wait"], None),
            (&["wait=-1"], None),
            (&["wait=soon, wait=2"], None),
            (&["await=2"], None),
        ];
        for (lines, seconds) in cases {
            let header = |line: &&str| (HeaderName::from_static("prefer"), line.parse().unwrap());
            assert_eq!(
                preferred_wait(&lines.iter().map(header).collect()),
                seconds,
                "{lines:?}"
            );
        }
    }
}
