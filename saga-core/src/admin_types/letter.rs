use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Cursor, named};

named! {
    /// Why a stored event needs an operator.
    pub Trouble {
        /// Its handler has given up.
        Dead = "dead",
        /// It is a record that could not be read, and so has no saga or handler.
        Unreadable = "unreadable",
        /// Its compensation or timer fails, and keeps trying.
        Failing = "failing",
        /// No running build has its handler.
        Orphaned = "orphaned",
    }
}

named! {
    /// What a stored event waits for.
    pub Waiting {
        /// It runs as soon as there is room.
        Due = "due",
        /// It is a timer that has not fired.
        Timer = "timer",
        /// An earlier event of its saga is unfinished.
        Behind = "behind",
        /// Its handler is paused.
        Paused = "paused",
        /// Its handler needs a lock that another transaction holds.
        Locked = "locked",
        /// Its handler, or its saga, has more work than it can do at once.
        Backlog = "backlog",
        /// It may have crashed a process, so it waits for its turn among other such events.
        Suspect = "suspect",
        /// Its handler is backing off or in another build, or a call's lease runs.
        Held = "held",
        /// An attempt is under way.
        Calling = "calling",
        /// It failed, and runs again when due.
        Retry = "retry",
        /// It waits for an operator.
        Dead = "dead",
    }
}

/// One stored event for one handler.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Letter {
    /// Names it among those of all services.
    pub id: String,
    /// Its saga, or empty if it could not be read.
    pub saga: String,
    /// Its handler's identity, or empty if it could not be read.
    pub handler: String,
    /// What people see its handler as.
    pub label: String,
    /// The key that its step runs for, or its compensation undoes.
    pub key: Option<String>,
    /// What it waits for.
    pub waiting: Waiting,
    /// Why it needs an operator, if it does.
    pub trouble: Option<Trouble>,
    /// Its source or, if it could not be read, its topic.
    pub source: String,
    /// Its event's id or, if it could not be read, `partition/offset`.
    pub event_id: String,
    /// Its event's type, or empty if it could not be read.
    pub event_type: String,
    /// When it last failed, or else when it was stored.
    pub at: Timestamp,
    /// When it runs next.
    pub due: Option<Timestamp>,
    /// The attempts that it has had.
    pub attempts: u32,
    /// Its last error.
    pub error: Option<String>,
    /// If it is [locked](Waiting::Locked), the PostgreSQL process that holds the lock, where known.
    pub blocked_by: Option<i32>,
    /// The event's other attributes, or the key and headers of a record that could not be read.
    pub attributes: Option<Box<RawValue>>,
    /// The size of its data. None for a record that has no value.
    pub bytes: Option<u64>,
    /// Its data. In a long list of large events, only the first have this and `attributes`.
    pub data: Option<Payload>,
}

impl Letter {
    /// Whether its handler is a compensation.
    pub fn is_compensation(&self) -> bool {
        crate::manifest::is_compensation(&self.handler)
    }

    /// Its place in a list of dead letters.
    pub fn cursor(&self) -> Cursor {
        Cursor::at(self.at, &self.id)
    }
}

/// Bytes as JSON: a string if they are UTF-8, and `{"base64": …}` if not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Spelled", try_from = "Spelled")]
pub struct Payload(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelled {
    Text(String),
    Binary { base64: String },
}

impl From<Payload> for Spelled {
    fn from(Payload(bytes): Payload) -> Self {
        let binary = |error: std::string::FromUtf8Error| Self::Binary {
            base64: BASE64_STANDARD.encode(error.as_bytes()),
        };
        String::from_utf8(bytes).map_or_else(binary, Self::Text)
    }
}

impl TryFrom<Spelled> for Payload {
    type Error = base64::DecodeError;

    fn try_from(spelled: Spelled) -> Result<Self, Self::Error> {
        match spelled {
            Spelled::Text(text) => Ok(Self(text.into_bytes())),
            Spelled::Binary { base64 } => BASE64_STANDARD.decode(base64).map(Self),
        }
    }
}

/// Which dead letters are meant. With nothing set, all of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// Only this service's.
    pub service: Option<String>,
    /// Only the one with this id.
    pub id: Option<String>,
    /// Only this saga's.
    pub saga: Option<String>,
    /// Only those of the handler with this identity or label.
    pub handler: Option<String>,
    /// Only those with this trouble.
    pub trouble: Option<Trouble>,
    /// Only those whose error contains this text, in any case.
    pub error: Option<String>,
    /// Only those of the [`Cause`] with this id.
    pub cause: Option<String>,
    /// Only those that last failed at this time or later.
    pub since: Option<Timestamp>,
    /// Only those that last failed at this time or earlier.
    pub until: Option<Timestamp>,
    /// In a list or a bulk action, where the last answer ended.
    pub after: Option<Cursor>,
    /// In a list, the most to give. The default is 50.
    pub limit: Option<usize>,
}

/// A service's dead letters, grouped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Causes {
    /// How many match the filter. If they are very many, the groups hold only some.
    pub total: u64,
    /// How many of them a retry acts on: all but the orphaned.
    pub retryable: u64,
    /// How many of them a discard acts on: the dead and the unreadable, but no compensation.
    pub discardable: u64,
    /// When the last of them failed. As a filter's `until`, it leaves out any that come later.
    pub newest: Option<Timestamp>,
    /// The groups, largest first.
    pub causes: Vec<Cause>,
}

/// Dead letters of one handler whose errors differ only in ids and long numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cause {
    /// Selects this group in a [`Filter`].
    pub id: String,
    /// What is wrong with them.
    pub trouble: Trouble,
    /// Their handler's identity, or empty.
    pub handler: String,
    /// What people see that handler as.
    pub label: String,
    /// Their error, with `…` for what may differ. Empty if they never ran.
    pub error: String,
    /// How many they are.
    pub count: u64,
    /// When the first failed.
    pub oldest: Timestamp,
    /// When the last failed.
    pub newest: Timestamp,
}

impl Cause {
    /// Whether their handler is a compensation.
    pub fn is_compensation(&self) -> bool {
        crate::manifest::is_compensation(&self.handler)
    }
}
