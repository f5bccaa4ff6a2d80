use std::{fmt, marker::PhantomData};

use axum::{
    body::Bytes,
    extract::{FromRequest, Request},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::body;
use crate::{Problem, limits::CLIENT_TIMEOUT};

/// A JSON object as a request's body, or any JSON as an answer.
///
/// `Content-Type` is not looked at, so `curl -d` works as it is. Put
/// `#[serde(deny_unknown_fields)]` on `T`, so that a misspelt field is refused by name.
#[derive(Clone, Debug)]
pub struct Json<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Json<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        parse(&read(request).await?).map(Self)
    }
}

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        axum::Json(self.0).into_response()
    }
}

/// The body of a request that takes no fields: nothing, or `{}`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoBody {}

impl<S: Send + Sync> FromRequest<S> for NoBody {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let body = read(request).await?;
        if body.trim_ascii().is_empty() {
            Ok(Self {})
        } else {
            parse(&body)
        }
    }
}

/// A struct that is read only from an object. Serde alone also takes an array of its fields.
#[derive(Clone, Debug)]
pub struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }

        from.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

async fn read(request: Request) -> Result<Bytes, Problem> {
    if request
        .headers()
        .get(header::CONTENT_ENCODING)
        .is_some_and(|name| name != "identity")
    {
        let problem = Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "send the body uncompressed",
        );
        return Err(problem.field("Content-Encoding"));
    }
    // This crate's server has received the body already. An application's own server has not.
    let mut body = request.into_body();
    let read = async {
        let read = body::receive(&mut body, |_| Ok(())).await;
        if read.is_err() {
            body::discard(&mut body).await;
        }
        read
    };
    let read = tokio::time::timeout(CLIENT_TIMEOUT, read).await;
    read.unwrap_or_else(|_| Err(body::too_slow()))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    // Tracking the path costs time, so only a body that has failed pays for it.
    serde_json::from_slice(body)
        .map(|Object(value)| value)
        .map_err(|_| explain::<T>(body))
}

fn explain<T: DeserializeOwned>(body: &[u8]) -> Problem {
    if body.trim_ascii().is_empty() {
        return Problem::bad_request("the body is empty: send a JSON object");
    }
    if let Err(error) = str::from_utf8(body) {
        return Problem::bad_request(format_args!("the body is not UTF-8: {error}"));
    }
    if let Err(error) = serde_json::from_slice::<IgnoredAny>(body) {
        return Problem::bad_request(format_args!("the body is not JSON in UTF-8: {error}"));
    }
    let mut json = serde_json::Deserializer::from_slice(body);
    let Err(error) = serde_path_to_error::deserialize::<_, Object<T>>(&mut json) else {
        return Problem::internal("a body was refused at first, and then read");
    };
    let place = format!(
        " at line {} column {}",
        error.inner().line(),
        error.inner().column()
    );
    let message = error.inner().to_string();
    let message = message.strip_suffix(&place).unwrap_or(&message);
    at_path(Problem::invalid(message), error.path())
}

/// Names the field that serde's message is about.
pub(super) fn at_path(problem: Problem, path: &serde_path_to_error::Path) -> Problem {
    // For these two, the path ends at the object that holds the field.
    let inner = ["missing field `", "duplicate field `"]
        .iter()
        .find_map(|start| problem.detail().strip_prefix(start)?.strip_suffix('`'));
    let outer = path.iter().next().map(|_| path.to_string());
    let field = outer
        .as_deref()
        .into_iter()
        .chain(inner)
        .collect::<Vec<_>>()
        .join(".");
    if field.is_empty() {
        problem
    } else {
        problem.field(field)
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use serde_json::json;

    use super::*;
    use crate::limits::MAX_BODY_BYTES;

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Basket {
        items: Vec<Object<Item>>,
    }

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Item {
        count: u8,
    }

    #[test]
    fn a_byte_order_mark_and_spacing_do_not_matter() {
        let body = "\u{feff} {\r\n\t\"items\" : [{\"count\": 2}] }\r\n";
        assert_eq!(
            parse::<Basket>(body.as_bytes()).unwrap().items[0].0.count,
            2
        );
    }

    #[test]
    fn a_wrong_body_is_refused_with_its_field_named() {
        for (body, status, field) in [
            ("", 400, None),
            ("items=1", 400, None),
            (r#"{"items":[]} {}"#, 400, None),
            (r#"{"items":1,"#, 400, None),
            ("[[]]", 422, None),
            ("{}", 422, Some("items")),
            (r#"{"items":[],"items":[]}"#, 422, Some("items")),
            (r#"{"items":[],"itemz":1}"#, 422, Some("itemz")),
            (r#"{"items":[[1]]}"#, 422, Some("items[0]")),
            (r#"{"items":[{"count":1},{}]}"#, 422, Some("items[1].count")),
            (r#"{"items":[{"count":"1"}]}"#, 422, Some("items[0].count")),
            (
                r#"{"items":[{"count":1e999}]}"#,
                422,
                Some("items[0].count"),
            ),
            (
                r#"{"items":[{"count":1,"size":1}]}"#,
                422,
                Some("items[0].size"),
            ),
        ] {
            let problem = json!(parse::<Basket>(body.as_bytes()).unwrap_err());
            assert_eq!(problem["status"], status, "{body}: {problem}");
            assert_eq!(problem["field"].as_str(), field, "{body}: {problem}");
        }
    }

    #[test]
    fn deep_nesting_is_refused_without_recursion() {
        let body = format!(r#"{{"items":{}"#, "[".repeat(MAX_BODY_BYTES));
        assert_eq!(parse::<Basket>(body.as_bytes()).unwrap_err().status(), 400);
    }

    #[tokio::test]
    async fn a_body_is_refused_one_byte_past_the_limit_with_or_without_a_length() {
        let chunked = |bytes: usize| {
            Body::from_stream(futures_util::stream::iter([anyhow::Ok(vec![b' '; bytes])]))
        };
        assert!(read(Request::new(chunked(MAX_BODY_BYTES))).await.is_ok());
        for body in [
            chunked(MAX_BODY_BYTES + 1),
            vec![b' '; MAX_BODY_BYTES + 1].into(),
        ] {
            assert_eq!(read(Request::new(body)).await.unwrap_err().status(), 413);
        }
    }
}
