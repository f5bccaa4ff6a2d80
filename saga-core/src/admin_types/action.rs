use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Cursor, Filter};

/// Who acts, and why. It is recorded with the action, as the caller states it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct By {
    /// The operator's name.
    pub who: String,
    /// Their reason.
    pub reason: Option<String>,
}

/// A retry or a discard of the next batch of dead letters.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bulk {
    /// Which are meant. Its `after` is the last batch's `next`.
    pub filter: Filter,
    /// Who acts.
    pub by: By,
}

/// What one batch of an action came to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// How many it acted on.
    pub done: u64,
    /// How many records still cannot be read.
    pub unreadable: u64,
    /// How many it left, because their sagas were at work. Doing it again gets them.
    pub busy: u64,
    /// Where the next batch starts, if there may be more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Cursor>,
}

/// A pause, a resumption or a retirement.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HandlerAction {
    /// The handler's identity.
    pub handler: String,
    /// In a retirement, the last batch's `next`.
    pub after: Option<Cursor>,
    /// Who acts.
    pub by: By,
}

/// Closes a compensation, or a failing timer, whose work was done by hand.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settle {
    /// The saga.
    pub saga: String,
    /// The id of its stored event.
    pub letter: String,
    /// The types to emit. The default is what the handler emits, if that leaves no choice.
    pub events: Option<Vec<String>>,
    /// The data of each of those events. Only a flow's receipt needs none.
    #[serde(default)]
    pub data: Vec<Box<RawValue>>,
    /// Only works out what would be emitted.
    #[serde(default)]
    pub dry_run: bool,
    /// Who acts.
    pub by: By,
}

/// An event that a settlement emits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    /// Its type.
    #[serde(rename = "type")]
    pub name: String,
    /// Its data.
    pub data: Box<RawValue>,
}

/// Erases a saga's data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Forget {
    /// The saga.
    pub saga: String,
    /// Who acts.
    pub by: By,
}

/// Sends events again, from the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resend {
    /// Each event's saga and id.
    pub events: Vec<(String, String)>,
    /// Who acts.
    pub by: By,
}

/// An operator's action, as the service recorded it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    /// When.
    pub at: Timestamp,
    /// What: `retry`, `discard`, `settle`, `forget`, `pause`, `resume`, `retire` or `resend`.
    pub action: String,
    /// On what.
    pub subject: String,
    /// Who.
    pub who: String,
    /// Why.
    pub reason: Option<String>,
}
