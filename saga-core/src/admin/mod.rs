//! Looks into one service's sagas, and mends them. Get an [`Admin`] from
//! [`Sagas::admin`](crate::Sagas::admin).
//!
//! A service knows only its own part of a saga. The `saga` command merges the parts.

mod audit;
mod dead;
mod digest;
mod handlers;
mod look;
mod session;
mod settle;

use std::sync::Arc;

pub use crate::admin_types::*;
use crate::{engine::Engine, kafka::Link, store};

/// One service's part of its sagas, for operators. It is cheap to clone.
///
/// Reading takes no lock. Each change to a saga takes its lock, and is journaled.
#[derive(Clone)]
pub struct Admin {
    engine: Arc<Engine>,
    link: Option<Arc<Link>>,
}

/// Why an [`Admin`] did not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// The request is wrong in itself.
    #[error("{0}")]
    Invalid(String),
    /// The request does not fit the state of what it names. Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The database or Kafka is away or too slow. Every request can safely be made again.
    #[error("{0}")]
    Unavailable(String),
    /// Anything else.
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

type Result<T> = std::result::Result<T, AdminError>;

impl From<sqlx::Error> for AdminError {
    fn from(error: sqlx::Error) -> Self {
        match store::code(&error).as_deref() {
            _ if store::is_outage(&error) => {
                Self::Unavailable("the database does not answer".to_owned())
            }
            Some("57014") => {
                Self::Unavailable("the database took too long: ask for less".to_owned())
            }
            Some("22021") => Self::Invalid("text cannot hold a NUL character".to_owned()),
            Some("22008") => Self::Invalid("a time is out of range".to_owned()),
            _ => Self::Failed(error.into()),
        }
    }
}

impl From<serde_json::Error> for AdminError {
    fn from(error: serde_json::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl crate::Sagas {
    /// The operator's handle: inspects this service's sagas, and mends them.
    pub fn admin(&self) -> Admin {
        Admin {
            engine: self.engine.clone(),
            link: self.link.clone(),
        }
    }
}

fn invalid(error: impl std::fmt::Display) -> AdminError {
    AdminError::Invalid(format!("{error:#}"))
}

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(AdminError::Refused(why.into()))
}

fn check_saga(id: &str) -> Result<()> {
    crate::limits::check_id("saga id", id).map_err(invalid)
}

fn rows(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(50) {
        rows @ 1..=MAX_ROWS => Ok(rows),
        _ => Err(invalid(format_args!(
            "one request takes from 1 to the limit of {MAX_ROWS} rows"
        ))),
    }
}

impl By {
    /// What the journal says of the action.
    fn note(&self, did: &str) -> Result<String> {
        use crate::limits::{MAX_ERROR_BYTES, check_id};
        check_id("operator's name", &self.who).map_err(invalid)?;
        match &self.reason {
            None => Ok(format!("{did}by {}", self.who)),
            Some(reason) if reason.len() > MAX_ERROR_BYTES || reason.contains('\0') => {
                Err(invalid(format_args!(
                    "the reason must have at most {MAX_ERROR_BYTES} bytes, and no NUL"
                )))
            }
            Some(reason) => Ok(format!("{did}by {}: {reason}", self.who)),
        }
    }
}
