//! What a service takes and emits, as its handlers' signatures say.

mod check;
mod graph;
mod registry;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use check::{Finding, Report, Rule, check};
pub use graph::{EventNode, Graph, HandlerNode};
pub(crate) use registry::{Registered, Registry, is_compensation};

use crate::{
    event::{EventType, Shapes},
    handler::Role,
};

/// A service's part in its sagas. One in another language writes this by hand, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// Its name, which is the source of its events.
    pub service: String,
    /// Its handlers.
    #[serde(default)]
    pub handlers: Vec<HandlerManifest>,
    /// Events whose topics it reads without a handler, to see sagas end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watches: Vec<EventType>,
    /// Events that its application emits outside any handler.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub emits: Vec<EventType>,
}

/// One handler of a [`Manifest`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HandlerManifest {
    /// Its stored identity.
    pub id: String,
    /// What people see it as.
    pub label: String,
    /// What it is to its saga.
    pub role: Role,
    /// One list for each event that it waits for: the types that can fill that place.
    pub takes: Vec<Vec<EventType>>,
    /// What it emits when it succeeds: one list for each result.
    #[serde(default)]
    pub emits: Shapes,
    /// What it emits when it rejects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rejects: Shapes,
    /// For a compensation, the identity of its step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
    /// Whether it is an outside call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outside: bool,
    /// Whether it runs once per key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keyed: bool,
    /// Whether it is [managed](crate::spec::Spec::managed), as a flow's are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub managed: bool,
    /// The kind of saga that it is [limited to](crate::spec::Spec::only_for).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_for: Option<String>,
    /// For a compensation, the name of its [receipt](crate::spec::Spec::receipt).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// How often it is tried again after its first failure.
    #[serde(default)]
    pub retries: u32,
}

impl HandlerManifest {
    /// What people see it as outside its saga, as in metrics. That is its label, unless it is
    /// managed: flows share labels such as `start`, and their identities name the flow.
    pub fn full_label(&self) -> &str {
        if self.managed { &self.id } else { &self.label }
    }
}

impl Manifest {
    /// The events that it takes or watches.
    pub fn inputs(&self) -> impl Iterator<Item = &EventType> {
        self.handlers
            .iter()
            .flat_map(|handler| handler.takes.iter().flatten())
            .chain(&self.watches)
    }

    /// The events that it can emit.
    pub fn outputs(&self) -> impl Iterator<Item = &EventType> {
        let shapes = self
            .handlers
            .iter()
            .flat_map(|own| own.emits.iter().chain(&own.rejects));
        shapes
            .flatten()
            .map(|output| &output.event)
            .chain(&self.emits)
    }

    /// The topics that it reads.
    pub fn reads(&self) -> BTreeSet<&str> {
        self.inputs()
            .filter_map(|event| event.topic.as_deref())
            .collect()
    }

    /// The topics that it writes.
    pub fn writes(&self) -> BTreeSet<&str> {
        self.outputs()
            .filter_map(|event| event.topic.as_deref())
            .collect()
    }
}
