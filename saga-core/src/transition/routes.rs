//! Which handlers take which events, in this build and in every other.

use std::collections::HashMap;

use serde::Deserialize;

use crate::{
    delivery::Target,
    event::{Ending, Envelope, EventType},
    manifest::{Manifest, Registry},
};

/// A handler that some build has, and that is not retired.
#[derive(Deserialize)]
pub(crate) struct Declared {
    pub id: String,
    pub paused: bool,
    pub takes: Vec<Vec<EventType>>,
    pub only_for: Option<String>,
}

#[derive(Default)]
struct Route {
    topic: Option<String>,
    targets: Vec<Target>,
    starts: Option<String>,
    ends: Option<Ending>,
}

#[derive(Default)]
pub(crate) struct Routes {
    by_name: HashMap<String, Vec<Route>>,
    paused: Vec<String>,
    /// The kind of saga that a handler is limited to, by its identity.
    only_for: HashMap<String, String>,
}

impl Routes {
    pub fn new(registry: &Registry, manifest: &Manifest, declared: &[Declared]) -> Self {
        let mut routes = Self::default();
        for (n, own) in registry.handlers.iter().enumerate() {
            own.spec
                .takes
                .iter()
                .flatten()
                .for_each(|event| routes.add(event, Some(Target::Own(n))));
            let only_for = own.spec.only_for.clone();
            (routes.only_for).extend(only_for.map(|kind| (own.id.to_string(), kind)));
        }
        manifest
            .watches
            .iter()
            .for_each(|event| routes.add(event, None));
        for handler in declared {
            let own = registry.find(&handler.id).map(|n| &registry.handlers[n]);
            for event in handler.takes.iter().flatten() {
                // Another build may have given a handler of this one a new event, or a new name for one.
                for name in event
                    .names()
                    .filter(|name| own.is_none_or(|own| own.type_named(name).is_none()))
                {
                    let event = EventType {
                        name: name.to_owned().into(),
                        formerly: Vec::new(),
                        ..event.clone()
                    };
                    routes.add(&event, Some(Target::OtherBuild(handler.id.as_str().into())));
                }
            }
            let only_for = handler.only_for.clone().filter(|_| own.is_none());
            (routes.only_for).extend(only_for.map(|kind| (handler.id.clone(), kind)));
            routes
                .paused
                .extend(handler.paused.then(|| handler.id.clone()));
        }
        routes
    }

    fn add(&mut self, event: &EventType, target: Option<Target>) {
        for name in event.names() {
            let routes = self.by_name.entry(name.to_owned()).or_default();
            let n = routes
                .iter()
                .position(|route| route.topic.as_deref() == event.topic.as_deref());
            let n = n.unwrap_or_else(|| {
                let (topic, starts) = (
                    event.topic.as_deref().map(Into::into),
                    event.starts.as_deref().map(Into::into),
                );
                routes.push(Route {
                    topic,
                    targets: Vec::new(),
                    starts,
                    ends: event.ends,
                });
                routes.len() - 1
            });
            routes[n].targets.extend(target.clone());
        }
    }

    fn route(&self, event: &Envelope) -> Option<&Route> {
        self.by_name
            .get(&event.name)?
            .iter()
            .find(|route| route.topic == event.topic)
    }

    /// Whether any build takes or watches this type.
    pub fn has(&self, topic: &str, name: &str) -> bool {
        let mut routes = self.by_name.get(name).into_iter().flatten();
        routes.any(|route| route.topic.as_deref() == Some(topic))
    }

    pub fn targets(&self, event: &Envelope) -> &[Target] {
        self.route(event).map_or(&[], |route| &route.targets)
    }

    /// Adds what its type says of an event, if its sender left that out.
    pub fn complete(&self, event: &mut Envelope) {
        if let Some(route) = self.route(event) {
            event.ends = event.ends.or(route.ends);
            event.kind = event.kind.take().or_else(|| route.starts.clone());
        }
    }

    pub fn only_for(&self, handler: &str) -> Option<&str> {
        self.only_for.get(handler).map(String::as_str)
    }

    /// Whether a handler has no business with a saga of this kind, which is empty if it is not known.
    pub fn excludes(&self, handler: &str, kind: &str) -> bool {
        !kind.is_empty() && self.only_for(handler).is_some_and(|own| own != kind)
    }

    pub fn is_paused(&self, handler: &str) -> bool {
        self.paused.iter().any(|paused| paused == handler)
    }
}
