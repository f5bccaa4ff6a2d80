//! `Idempotency-Key`: a POST that is sent again takes effect once, and gets its first answer.

mod store;

use axum::{
    extract::{FromRequestParts, MatchedPath, RawPathParams},
    http::{HeaderMap, request::Parts},
};
use saga_core::{Event, Reply, Sagas, SubmitError, spec::Emitted};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use sqlx::PgConnection;
use utoipa::openapi::path::{Parameter, ParameterIn};
use uuid::Uuid;

pub(crate) use store::purge;
pub use store::with_idempotency_keys;

use crate::{
    Db, Problem,
    limits::{COMMAND_TIMEOUT, MAX_KEY_BYTES},
};

pub(crate) const HEADER: &str = "Idempotency-Key";

/// A request's `Idempotency-Key`, if it has one. A key belongs to its path.
#[derive(Clone, Debug)]
pub struct IdempotencyKey(Option<Uuid>);

impl IdempotencyKey {
    /// The id for the saga that this request starts: always the same for one key, else new.
    pub fn saga_id(&self, sagas: &Sagas) -> Uuid {
        self.0
            .map_or_else(Uuid::now_v7, |key| sagas.id_for(&key.to_string()))
    }

    /// Submits a command. A repeat gets the first reply, and other content is a 422.
    pub async fn submit<E: Event>(
        &self,
        sagas: &Sagas,
        saga_id: &str,
        command: E,
    ) -> Result<Reply, Problem> {
        let event = Emitted::of(&command).map_err(SubmitError::Invalid)?;
        // Otherwise every waiting request would keep its data twice.
        drop(command);
        let key = self.0.map(|key| key.to_string());
        let submit = sagas.submit_event(saga_id, key.as_deref(), event);
        let late = || format!("the command did not finish within {COMMAND_TIMEOUT:?}");
        let reply = tokio::time::timeout(COMMAND_TIMEOUT, submit).await;
        Ok(reply.unwrap_or_else(|_| Err(SubmitError::Unavailable(late())))?)
    }

    /// Runs `work` in a transaction that also stores the key and the result. A repeat gets that
    /// result, and one with other `content` is a 422. If `work` fails, the key stays unused.
    ///
    /// The service's migrations must go through [`with_idempotency_keys`].
    pub async fn transact<T: Serialize + DeserializeOwned>(
        &self,
        db: &Db,
        content: &(impl Serialize + Sync),
        work: impl AsyncFnOnce(&mut PgConnection) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        // Through `Value`, whose objects are sorted, so that a map's order does not matter.
        let content = serde_json::to_value(content).map_err(Problem::internal)?;
        let content = digest([content.to_string().as_bytes()]);
        let key = self.0;
        db.run(async move |tx| {
            if let Some(key) = key
                && let Some(first) = store::claim(tx, key, content).await?
            {
                if first.content != content {
                    return Err(Problem::key_reused());
                }
                return serde_json::from_str(&first.result).map_err(Problem::internal);
            }
            let result = work(tx).await?;
            if let Some(key) = key {
                let json = serde_json::to_string(&result).map_err(Problem::internal)?;
                store::complete(tx, key, &json).await?;
            }
            Ok(result)
        })
        .await
    }
}

impl<S: Send + Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Some(key) = read(&parts.headers)?.map(<[u8]>::to_vec) else {
            return Ok(Self(None));
        };
        // The route and its decoded parameters, since one path can be escaped in many ways.
        let params = RawPathParams::from_request_parts(parts, state).await;
        let params = params.map_err(|error| Problem::bad_request(error.body_text()))?;
        let route = parts
            .extensions
            .get::<MatchedPath>()
            .map_or("", MatchedPath::as_str);
        let path = [route]
            .into_iter()
            .chain(params.iter().map(|(_, value)| value));
        Ok(Self(Some(digest(path.map(str::as_bytes).chain([&*key])))))
    }
}

impl utoipa::IntoParams for IdempotencyKey {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        let text = "Makes the request safe to repeat. The same key with another body is a 422.";
        vec![crate::openapi::header(HEADER, text.to_owned(), |schema| {
            schema
                .min_length(Some(1))
                .max_length(Some(MAX_KEY_BYTES))
                .pattern(Some(KEY_PATTERN))
        })]
    }
}

/// HTTP drops the spaces around a value, so a key needs something else.
const KEY_PATTERN: &str = r"[^ \t]";

fn read(headers: &HeaderMap) -> Result<Option<&[u8]>, Problem> {
    let refuse = |detail: String| Err(Problem::bad_request(detail).field(HEADER));
    let mut keys = headers.get_all("idempotency-key").iter();
    let Some(key) = keys.next() else {
        return Ok(None);
    };
    if keys.any(|other| other != key) {
        return refuse("send one key, not several".to_owned());
    }
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return refuse(format!(
            "a key has from 1 to {MAX_KEY_BYTES} bytes, not {}",
            key.len()
        ));
    }
    // The IETF draft puts the key in quotes, and most clients do not.
    Ok(Some(match key.as_bytes() {
        [b'"', inner @ .., b'"'] if !inner.is_empty() => inner,
        bare => bare,
    }))
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Uuid {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    let hash = hash.finalize();
    Uuid::from_bytes(std::array::from_fn(|index| hash[index]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(lines: &[&str]) -> Result<Option<Vec<u8>>, Problem> {
        let headers = lines
            .iter()
            .map(|line| (HEADER.parse().unwrap(), line.parse().unwrap()));
        Ok(read(&headers.collect())?.map(<[u8]>::to_vec))
    }

    #[test]
    fn a_key_is_the_same_with_quotes_or_sent_twice() {
        assert_eq!(key(&[]).unwrap(), None);
        for lines in [&["a-1"][..], &["\"a-1\""], &["a-1", "a-1"]] {
            assert_eq!(key(lines).unwrap().unwrap(), b"a-1");
        }
    }

    #[test]
    fn an_empty_long_or_ambiguous_key_is_refused() {
        assert!(key(&[&"k".repeat(MAX_KEY_BYTES)]).is_ok());
        for lines in [&[""][..], &[&"k".repeat(MAX_KEY_BYTES + 1)], &["a", "b"]] {
            assert!(
                key(lines)
                    .unwrap_err()
                    .detail()
                    .starts_with("Idempotency-Key: ")
            );
        }
    }

    #[test]
    fn a_path_cannot_run_into_its_key() {
        assert_ne!(digest([&b"P1"[..], b"23"]), digest([&b"P12"[..], b"3"]));
    }
}
