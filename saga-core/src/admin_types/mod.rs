//! What the admin API takes and gives. The `saga` command reads the same types.

mod action;
mod audit;
mod letter;
mod saga;
mod service;

use std::{fmt, str::FromStr};

pub use action::*;
pub use audit::*;
use jiff::Timestamp;
pub use letter::*;
pub use saga::*;
use serde::{Deserialize, Serialize};
pub use service::*;

use crate::named::named;
pub use crate::transition::Mark as Outcome;

/// The most rows in one answer, and the most sagas in one request.
pub const MAX_ROWS: usize = 500;

/// An answer, with the name of the service that gave it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Served<T> {
    /// The service's name.
    pub service: String,
    /// Its answer.
    pub value: T,
}

/// A place in a list. The next page holds what comes after it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Cursor(pub i64, pub String);

impl Cursor {
    /// The place of `id` in a list that is ordered by time.
    pub fn at(time: Timestamp, id: &str) -> Self {
        Self(time.as_microsecond(), id.to_owned())
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('.')
            .filter(|(_, id)| !id.contains('\0'))
            .and_then(|(number, id)| Some(Self(number.parse().ok()?, id.to_owned())))
            .ok_or("expected the `next` of an earlier page")
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
