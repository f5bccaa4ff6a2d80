//! Puts a handler's [`Call`] together, and runs its small functions: `key`, `when` and `exhausted`.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use anyhow::{Result, anyhow};
use serde_json::value::RawValue;

use super::{Case, Entry, Mark, State, decide::Run};
use crate::{
    event::{Envelope, Unreadable},
    handler::{Call, CallStates, Role, permanent},
    limits::check_id,
    manifest::{Registered, Registry},
};

impl Case<'_> {
    pub(super) fn call(self, run: &Run) -> Result<Call> {
        let (own, registry) = (self.handler(), &self.context.registry);
        let event = &self.delivery.event;
        let inputs = match &self.history.parts {
            Some(parts) => parts.inputs.clone(),
            None => {
                let input = |entry: &&Entry| entry.event(registry.step_of(own), &event.saga);
                Arc::new(run.undone_inputs.iter().map(input).collect())
            }
        };
        let names = (own.spec.saga_states.iter()).filter_map(|(_, name)| name.clone().ok());
        let stored = names.map(|name| (name, self.history.states.get(name).cloned()));
        Ok(Call {
            saga_states: (!own.spec.saga_states.is_empty())
                .then(|| Arc::new(CallStates::new(stored))),
            inputs,
            done: run.done.map(Entry::events).transpose()?,
            key: (!run.key.is_empty()).then(|| run.key.to_owned()),
            kind: self.history.head.as_ref().map(|head| head.kind.clone()),
            attempt: self.attempt(run.key),
            ..bare_call(registry, own, event)
        })
    }

    fn attempt(self, key: &str) -> u32 {
        let (own, row) = (self.handler(), self.row());
        let before = if own.is_outside() {
            // The row's count leaves out free attempts, and any of those may have landed.
            let is_call = |entry: &&Entry| {
                entry.mark == Mark::Called
                    && entry.key == key
                    && entry.cause.is(&self.delivery.event)
            };
            self.history.of(&own.id).filter(is_call).count() as u32
        } else {
            row.map_or(0, |row| row.attempts)
        };
        before + u32::from(row.is_none_or(|row| row.state != State::Calling))
    }

    /// Checks what a run depends on, and asks the handler's `when`.
    pub(super) fn is_wanted(self, call: &Call) -> Result<bool> {
        let (own, event) = (self.handler(), &self.delivery.event);
        // A compensation needs nothing of its trigger, and must not fail for it.
        if own.spec.role != Role::Compensation {
            json(event)?;
        }
        if self.delivery.key.is_none() {
            find_key(&self.context.registry, own, event)?;
        }
        (own.spec.when.as_ref()).map_or(Ok(true), |when| caught(|| when(call)))
    }
}

/// A call that knows nothing of its saga's history.
fn bare_call(registry: &Registry, own: &Registered, event: &Arc<Envelope>) -> Call {
    Call {
        event: event.clone(),
        inputs: Arc::default(),
        done: None,
        handler: own.id.clone(),
        undoes: own.spec.undoes.clone(),
        key: None,
        kind: None,
        once: own.runs_once(),
        attempt: 1,
        service: registry.service.clone(),
        states: registry.states.clone(),
        saga_states: None,
    }
}

/// The key that a keyed step runs for. It says what to read of the saga's history.
pub(crate) fn find_key(
    registry: &Registry,
    own: &Registered,
    event: &Arc<Envelope>,
) -> Result<Option<String>> {
    let Some(key) = &own.spec.key else {
        return Ok(None);
    };
    let key = caught(|| key(&bare_call(registry, own, event)))?;
    check_id("step's key", &key).map_err(permanent)?;
    Ok(Some(key))
}

/// An event's data, if it is JSON.
pub(super) fn json(event: &Envelope) -> Result<&str> {
    let unreadable = |error: serde_json::Error| Unreadable {
        name: event.name.clone(),
        reason: error.to_string(),
    };
    let data = serde_json::from_slice::<&RawValue>(&event.data);
    Ok(data.map_err(unreadable)?.get())
}

/// Runs users' code, and turns its panic into an error.
pub(crate) fn caught<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

pub(crate) fn panicked(panic: &(dyn Any + Send)) -> anyhow::Error {
    let text = (panic.downcast_ref::<&str>().copied())
        .or_else(|| panic.downcast_ref::<String>().map(|text| &**text));
    anyhow!("the handler panicked: {}", text.unwrap_or("no message"))
}
