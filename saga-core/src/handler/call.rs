//! What one handler is given for one saga.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

use super::{CallStates, Inputs, SagaState, StateValue};
use crate::event::{Emitted, Envelope};

/// The values given to `Service::state`, by type.
pub(crate) type States = HashMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// Everything that a handler can ask for. The macros turn it into a function's arguments.
#[derive(Clone)]
pub struct Call {
    pub(crate) event: Arc<Envelope>,
    pub(crate) inputs: Arc<Inputs>,
    pub(crate) done: Option<Vec<Emitted>>,
    pub(crate) handler: Arc<str>,
    pub(crate) undoes: Option<Arc<str>>,
    pub(crate) key: Option<String>,
    pub(crate) kind: Option<String>,
    pub(crate) once: bool,
    pub(crate) attempt: u32,
    pub(crate) service: Arc<str>,
    pub(crate) states: Arc<States>,
    /// None if its handler declares none.
    pub(crate) saga_states: Option<Arc<CallStates>>,
}

impl Call {
    /// The event that is being delivered: for a compensation, its trigger.
    pub fn event(&self) -> &Envelope {
        &self.event
    }

    /// The events that the handler takes, oldest first: one, or a join's parts. For a
    /// compensation, those that its step took.
    pub fn inputs(&self) -> impl DoubleEndedIterator<Item = &Envelope> {
        self.inputs_from(0)
    }

    pub(super) fn inputs_from(&self, first: usize) -> impl DoubleEndedIterator<Item = &Envelope> {
        let own = self.undoes.is_none().then_some(&self.event);
        (self.inputs.events[first..].iter().chain(own)).map(|event| &**event)
    }

    /// For a compensation, what its step emitted. `None` if the step is an outside call whose
    /// outcome is unknown.
    pub fn done(&self) -> Option<&[Emitted]> {
        self.done.as_deref()
    }

    /// The key of a keyed step, also for its compensation.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The kind of its saga, if an earlier event has told this service.
    pub fn saga_kind(&self) -> Option<&str> {
        self.kind.as_deref().filter(|kind| !kind.is_empty())
    }

    /// The number of this attempt, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// A UUID that is the same for every attempt at this piece of work, and for no other.
    pub fn idempotency_key(&self) -> String {
        self.key_of(&self.handler)
    }

    /// For a compensation, the idempotency key that its step had.
    pub fn step_idempotency_key(&self) -> Option<String> {
        self.undoes.as_deref().map(|step| self.key_of(step))
    }

    /// The value of this type that the service was given.
    pub fn state<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        self.states.get(&TypeId::of::<T>())?.clone().downcast().ok()
    }

    /// The saga's state of this type, which the handler must have [declared](super::Spec::saga_state).
    /// Changes count if it is dropped before the handler returns, and never in an outside call.
    pub fn saga_state<T: StateValue>(&self) -> anyhow::Result<SagaState<T>> {
        SagaState::read(&self.saga_states.clone().unwrap_or_default())
    }

    /// The states that its handler has changed, as JSON by name.
    pub(crate) fn changed_states(&self) -> anyhow::Result<Vec<(String, String)>> {
        (self.saga_states.as_ref()).map_or(Ok(Vec::new()), |states| states.changes())
    }

    fn key_of(&self, handler: &str) -> String {
        let Envelope {
            saga, source, id, ..
        } = &*self.event;
        let (source, id) = if self.once {
            ("", "")
        } else {
            (&**source, &**id)
        };
        let key = self.key().unwrap_or_default();
        crate::ids::derive(&[&self.service, saga, handler, key, source, id]).to_string()
    }
}
