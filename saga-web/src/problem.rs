//! Errors as RFC 9457 problem documents.

use std::fmt::Display;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use saga_core::SubmitError;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

/// A message can quote the client's input, which can be as long as a body.
const MAX_TEXT_BYTES: usize = 400;

/// Why a request failed, as an RFC 9457 problem document.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`: the status says what kind of problem it is.
    r#type: &'static str,
    /// The name of the status.
    title: &'static str,
    /// The HTTP status.
    #[schema(value_type = u16)]
    #[serde(serialize_with = "status_as_number")]
    status: StatusCode,
    /// What went wrong, and what to do about it.
    detail: String,
    /// The field, parameter or header at fault, such as `items[0].quantity`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    field: Option<String>,
}

fn status_as_number<S: serde::Serializer>(status: &StatusCode, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u16(status.as_u16())
}

impl Problem {
    /// A problem with any status.
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        let title = status.canonical_reason().unwrap_or("Error");
        Self {
            r#type: "about:blank",
            title,
            status,
            detail: shorten(detail),
            field: None,
        }
    }

    /// 400: the request cannot be read.
    pub fn bad_request(detail: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// 404.
    pub fn not_found(detail: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    /// 409: the request does not fit the state of what it names.
    pub fn conflict(detail: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, detail)
    }

    /// 422: the body was read, and its content is wrong.
    pub fn invalid(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    /// 503, with `Retry-After`.
    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    /// 500. The error goes to the log, and not to the client.
    pub fn internal(error: impl Display) -> Self {
        tracing::error!(error = format!("{error:#}"), "a request failed");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the request failed: see the service's log",
        )
    }

    /// Names the field at fault, also at the front of the detail.
    pub fn field(self, field: impl Display) -> Self {
        let field = shorten(field);
        Self {
            detail: format!("{field}: {}", self.detail),
            field: Some(field),
            ..self
        }
    }

    /// Its HTTP status.
    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// What went wrong.
    pub fn detail(&self) -> &str {
        &self.detail
    }

    pub(crate) fn database_away() -> Self {
        Self::unavailable(format_args!("the database does not answer. {RETRY}"))
    }

    /// For an error from around a route's own queries: a limit, a lost connection or the commit.
    pub(crate) fn of_transaction(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Io(limit) if limit.kind() == std::io::ErrorKind::TimedOut => {
                Self::unavailable(format_args!("{limit}. {RETRY}"))
            }
            other => other.into(),
        }
    }

    pub(crate) fn key_reused() -> Self {
        Self::invalid("this key was already used here with another body")
            .field(crate::idempotency::HEADER)
    }
}

const QUERY_CANCELED: &str = "57014";

const RETRY: &str = "A POST may still take effect: try again with the same Idempotency-Key";

/// Cuts the middle out of a long text, since a message's advice is at its end.
fn shorten(text: impl Display) -> String {
    let text = text.to_string();
    if text.len() <= MAX_TEXT_BYTES {
        return text;
    }
    let head = text.floor_char_boundary(MAX_TEXT_BYTES / 2);
    let tail = text.ceil_char_boundary(text.len() - MAX_TEXT_BYTES / 2);
    format!("{}…{}", &text[..head], &text[tail..])
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let media_type = [(header::CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE))];
        let mut response = (self.status, media_type, axum::Json(&self)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE => (header::RETRY_AFTER, "1"),
            _ => return response,
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        anyhow::Error::from(error).into()
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        let raised = |cause: &(dyn std::error::Error + 'static)| {
            let error = cause.downcast_ref::<sqlx::Error>()?.as_database_error()?;
            error.code().map(String::from)
        };
        if error.chain().find_map(raised).as_deref() == Some(QUERY_CANCELED) {
            return Self::unavailable(format_args!(
                "a query took too long, or waited for a lock. {RETRY}"
            ));
        }
        if error
            .chain()
            .filter_map(|cause| cause.downcast_ref())
            .any(saga_core::is_outage)
        {
            tracing::debug!(%error, "a request found the database away");
            return Self::database_away();
        }
        Self::internal(error)
    }
}

impl From<SubmitError> for Problem {
    fn from(error: SubmitError) -> Self {
        match error {
            SubmitError::Invalid(error) => Self::invalid(format_args!("{error:#}")),
            SubmitError::Conflict => Self::key_reused(),
            SubmitError::Forgotten => Self::conflict(
                "this saga has ended and its history is purged; a new one needs a new Idempotency-Key",
            ),
            SubmitError::Busy => Self::unavailable(format_args!("{error}. Nothing was changed")),
            SubmitError::Unavailable(why) => Self::unavailable(format_args!("{why}. {RETRY}")),
            other => Self::internal(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_quotation_keeps_its_start_and_its_advice() {
        let problem = Problem::invalid(format!("got {}, expected a number", "é".repeat(100_000)));
        assert!(problem.detail.len() < 2 * MAX_TEXT_BYTES);
        assert!(problem.detail.starts_with("got é") && problem.detail.ends_with("a number"));
    }

    #[test]
    fn an_outage_asks_for_a_retry_and_other_errors_stay_private() {
        let outage = Problem::from(anyhow::Error::from(sqlx::Error::PoolTimedOut).context("read"));
        let response = outage.into_response();
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers()["retry-after"], "1");
        assert_eq!(response.headers()["content-type"], MEDIA_TYPE);

        let fault = Problem::from(sqlx::Error::ColumnNotFound("private".into()));
        assert_eq!(fault.status, 500);
        assert!(!fault.detail.contains("private"));
    }
}
