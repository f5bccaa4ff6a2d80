//! This build's handlers, checked against each other.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use super::HandlerManifest;
use crate::{
    event::{Envelope, EventType},
    handler::{Code, MAX_BATCH, MAX_SAVEPOINTS, Role, Spec, States, undo_of},
    limits::check_id,
};

pub(crate) struct Registered {
    pub id: Arc<str>,
    /// The identity of its compensation, whether or not it has one.
    pub undo: String,
    pub spec: Spec,
}

/// A service has one handler of each identity.
impl PartialEq for Registered {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl std::fmt::Debug for Registered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.id)
    }
}

impl Registered {
    pub fn label(&self) -> &str {
        self.spec.label.as_deref().unwrap_or(&self.id)
    }

    /// See [`HandlerManifest::full_label`].
    pub fn full_label(&self) -> &str {
        if self.spec.managed {
            &self.id
        } else {
            self.label()
        }
    }

    pub fn is_outside(&self) -> bool {
        matches!(self.spec.code, Code::Outside(_))
    }

    /// Whether it is given the transaction.
    pub fn runs_sql(&self) -> bool {
        matches!(self.spec.code, Code::Plain(_) | Code::Batch(_))
    }

    pub fn can_reject(&self) -> bool {
        !self.spec.rejects.is_empty()
    }

    pub fn is_join(&self) -> bool {
        self.spec.takes.len() > 1
    }

    /// Whether it runs once per saga or key, and not once per event.
    pub fn runs_once(&self) -> bool {
        self.spec.role != Role::Handler || self.is_join()
    }

    pub fn lease(&self) -> Duration {
        self.spec
            .lease
            .unwrap_or(self.spec.timeout.saturating_mul(2))
    }

    /// The most events in one of its transactions.
    pub fn batch(&self) -> usize {
        self.spec.batch.unwrap_or(match self.spec.code {
            Code::Function(_) | Code::Batch(_) => MAX_BATCH,
            Code::Plain(_) | Code::Outside(_) => 1,
        })
    }

    pub fn takes(&self, event: &Envelope) -> bool {
        let mut types = self.spec.takes.iter().flatten();
        types.any(|own| own.matches(event.topic.as_deref(), &event.name))
    }

    pub fn type_named(&self, name: &str) -> Option<&EventType> {
        self.spec
            .takes
            .iter()
            .flatten()
            .find(|own| own.names().any(|own| own == name))
    }

    pub fn manifest(&self) -> HandlerManifest {
        HandlerManifest {
            id: self.id.to_string(),
            label: self.label().to_owned(),
            role: self.spec.role,
            takes: self.spec.takes.clone(),
            emits: self.spec.emits.clone(),
            rejects: self.spec.rejects.clone(),
            undoes: self.spec.undoes.as_deref().map(str::to_owned),
            outside: self.is_outside(),
            keyed: self.spec.key.is_some(),
            managed: self.spec.managed,
            only_for: self.spec.only_for.clone(),
            receipt: self.spec.receipt.clone(),
            retries: self.spec.retries,
        }
    }

    fn check(&self, states: &States) -> Result<()> {
        let spec = &self.spec;
        let step = spec.role == Role::Step;
        check_id("identity", &self.id)?;
        ensure!(
            !spec.takes.is_empty() && spec.takes.iter().all(|place| !place.is_empty()),
            "it takes no event"
        );
        ensure!(
            spec.undoes.is_some() || !is_compensation(&self.id),
            "a name cannot start with `undo:`"
        );
        ensure!(
            spec.undoes.is_none() || !self.is_join(),
            "a compensation takes one list of triggers"
        );
        ensure!(
            spec.undoes.is_none() || spec.when.is_none(),
            "a compensation cannot have `when`"
        );
        ensure!(step || spec.rejects.is_empty(), "only a step can reject");
        ensure!(
            step || spec.exhausted.is_none(),
            "only a step can have `exhausted`"
        );
        ensure!(step || spec.key.is_none(), "only a step can have a `key`");
        ensure!(
            spec.key.is_none() || !self.is_join(),
            "a join runs once per saga, so it cannot have a `key`"
        );
        ensure!(!spec.timeout.is_zero(), "its `timeout` is zero");
        ensure!(!spec.backoff.is_zero(), "its `backoff` is zero");
        ensure!(spec.concurrency != Some(0), "its `concurrency` is zero");
        ensure!(
            self.lease() > spec.timeout,
            "its `lease` must be longer than its `timeout`"
        );
        let most = match spec.code {
            Code::Plain(_) => MAX_SAVEPOINTS,
            Code::Function(_) | Code::Batch(_) => MAX_BATCH,
            Code::Outside(_) => 1,
        };
        ensure!(
            (1..=most).contains(&self.batch()),
            "its `batch` must be from 1 to {most}"
        );
        let types: Vec<_> = spec.takes.iter().flatten().collect();
        for (n, event) in types.iter().enumerate() {
            let name = &event.name;
            ensure!(
                types[..n].iter().all(|other| other.name != *name),
                "it takes {name} twice"
            );
        }
        if let Some((_, name)) = spec.needs.iter().find(|(id, _)| !states.contains_key(id)) {
            bail!("it needs a `{name}`: give the service one with `.state(…)`");
        }
        Ok(())
    }
}

pub(crate) struct Registry {
    pub service: Arc<str>,
    pub handlers: Vec<Registered>,
    pub states: Arc<States>,
}

impl Registry {
    pub fn new(service: &str, specs: &[Spec], states: States) -> Result<Self> {
        check_id("service name", service)?;
        let register = |spec: &Spec| {
            let id = spec.identity();
            Registered {
                undo: undo_of(&id),
                id: id.into(),
                spec: spec.clone(),
            }
        };
        let handlers = specs.iter().map(register).collect();
        let registry = Self {
            service: service.into(),
            handlers,
            states: Arc::new(states),
        };
        for (n, own) in registry.handlers.iter().enumerate() {
            registry
                .check(n)
                .with_context(|| format!("the handler `{}` is not valid", own.label()))?;
        }
        Ok(registry)
    }

    fn check(&self, n: usize) -> Result<()> {
        let own = &self.handlers[n];
        own.check(&self.states)?;
        if let Some(twin) = self.handlers[..n].iter().find(|other| other.id == own.id) {
            let fix = match own.spec.role {
                Role::Compensation => "a step has one compensation, which can have many triggers",
                _ => "give the newer one `name = \"…\"`",
            };
            bail!(
                "`{}` has the same identity, `{}`: {fix}",
                twin.label(),
                own.id
            );
        }
        for (type_id, name) in &own.spec.saga_states {
            let name = name.clone().map_err(anyhow::Error::msg)?;
            check_id("state's name", name)?;
            let mut all = self
                .handlers
                .iter()
                .flat_map(|other| &other.spec.saga_states);
            ensure!(
                !all.any(|(other_id, other)| *other == Ok(name) && other_id != type_id),
                "two types of saga state are called `{name}`: give one `#[serde(rename = \"…\")]`"
            );
        }
        if let Some(step) = &own.spec.undoes {
            let found = self
                .find(step)
                .is_some_and(|n| self.handlers[n].spec.role == Role::Step);
            ensure!(found, "the service lacks the step that it undoes, `{step}`");
        }
        Ok(())
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.handlers.iter().position(|own| *own.id == *id)
    }

    pub fn step_of(&self, compensation: &Registered) -> &Registered {
        let step = self
            .handlers
            .iter()
            .find(|own| *own.undo == *compensation.id);
        step.expect("`new` checked that each compensation has its step")
    }

    /// The compensations that `event` triggers, each with its step.
    pub fn triggered_by<'a>(
        &'a self,
        event: &Envelope,
    ) -> impl Iterator<Item = (&'a Registered, &'a Registered)> {
        let undos = self
            .handlers
            .iter()
            .filter(|own| own.spec.undoes.is_some() && own.takes(event));
        undos.map(|undo| (undo, self.step_of(undo)))
    }
}

pub(crate) fn is_compensation(identity: &str) -> bool {
    identity.starts_with("undo:")
}
