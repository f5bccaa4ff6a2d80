//! From a call to a function's arguments.

use std::{any::type_name, ops::Deref};

use anyhow::{Context as _, Result};

use crate::{
    event::{Envelope, Event, EventType, Unreadable},
    handler::{Call, Meta, SagaState, Spec, State, StateValue, Trigger},
};

/// An event, or an enum of events.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event",
    label = "not an event",
    note = "derive `Event` for it, or `OneOf` if it is an enum with an event in each variant"
)]
pub trait Input: Sized + Send + 'static {
    /// The types that it can be read from.
    fn types() -> Vec<EventType>;

    /// Reads `event`, if it is of one of those types.
    fn read(event: &Envelope) -> Option<Result<Self>>;
}

#[diagnostic::do_not_recommend]
impl<E: Event> Input for E {
    fn types() -> Vec<EventType> {
        vec![EventType::of::<E>()]
    }

    fn read(event: &Envelope) -> Option<Result<Self>> {
        event.is::<E>().then(|| event.decode())
    }
}

/// An argument that holds events: the latest of its type, or as a `Vec` all of them.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    label = "not an event",
    note = "for an event, derive `Event`, or `OneOf` on an enum with an event in each variant",
    note = "for a row, write `#[key(..)] row: &mut {Self}`",
    note = "for a value that handlers share, take `State<{Self}>`",
    note = "`State<T>`, `SagaState<T>`, `Meta`, `Trigger`, `&mut Tx` and a batch's `Vec` are known by these names, \
            so write them without an alias"
)]
pub trait Part: Sized + Send + 'static {
    /// The types that fill its place.
    fn types() -> Vec<EventType>;

    /// Reads it from the call's inputs from `first` on, given what was read from those before.
    fn read_on(earlier: Option<Self>, call: &Call, first: usize) -> Result<Self>;

    /// Reads it from the call's inputs.
    fn read(call: &Call) -> Result<Self> {
        Self::read_on(None, call, 0)
    }

    /// Reads it for a `when`, which only looks at it. The next arrival then reads on from here.
    fn lend(call: &Call) -> Result<Lent<'_, Self>> {
        let (earlier, count) = call.inputs.take_decoded().unzip();
        let value = Some(Self::read_on(earlier, call, count.unwrap_or(0))?);
        Ok(Lent { value, call })
    }
}

/// An argument that goes back to its call's inputs when it is dropped.
pub struct Lent<'a, P: Part> {
    value: Option<P>,
    call: &'a Call,
}

impl<P: Part> Deref for Lent<'_, P> {
    type Target = P;

    fn deref(&self) -> &P {
        self.value.as_ref().expect("only `drop` takes it")
    }
}

impl<P: Part> Drop for Lent<'_, P> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            self.call.inputs.keep_decoded(value, &self.call.event);
        }
    }
}

#[diagnostic::do_not_recommend]
impl<I: Input> Part for I {
    fn types() -> Vec<EventType> {
        I::types()
    }

    fn read_on(earlier: Option<Self>, call: &Call, first: usize) -> Result<Self> {
        let latest = call.inputs_from(first).rev().find_map(I::read);
        (latest.or(earlier.map(Ok))).unwrap_or_else(|| Err(missing::<I>(call)))
    }
}

#[diagnostic::do_not_recommend]
impl<I: Input> Part for Vec<I> {
    fn types() -> Vec<EventType> {
        I::types()
    }

    fn read_on(earlier: Option<Self>, call: &Call, first: usize) -> Result<Self> {
        let mut events = earlier.unwrap_or_default();
        for event in call.inputs_from(first).filter_map(I::read) {
            events.push(event?);
        }
        if events.is_empty() {
            Err(missing::<I>(call))
        } else {
            Ok(events)
        }
    }
}

/// The stored inputs are from a build in which the handler took other events.
fn missing<I: Input>(call: &Call) -> anyhow::Error {
    let wanted: Vec<_> = I::types().into_iter().map(|event| event.name).collect();
    let stored: Vec<_> = call.inputs().map(|event| &*event.name).collect();
    let reason = format!("it is not among the stored inputs [{}]", stored.join(", "));
    Unreadable {
        name: wanted.join(" or "),
        reason,
    }
    .into()
}

/// An argument that is not an event.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    label = "not the type from `saga_core`",
    note = "write `saga_core::State`, `saga_core::Meta` or `saga_core::Trigger`"
)]
pub trait Context: Sized {
    /// Adds what it needs from the service.
    fn declare(spec: Spec) -> Spec {
        spec
    }

    /// Takes it from the call.
    fn read(call: &Call) -> Result<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> Context for State<T> {
    fn declare(spec: Spec) -> Spec {
        spec.needs::<T>()
    }

    fn read(call: &Call) -> Result<Self> {
        let state = call.state().map(Self);
        state.with_context(|| format!("the service has no state of type {}", type_name::<T>()))
    }
}

#[diagnostic::do_not_recommend]
impl<T: StateValue> Context for SagaState<T> {
    fn declare(spec: Spec) -> Spec {
        spec.saga_state::<T>()
    }

    fn read(call: &Call) -> Result<Self> {
        call.saga_state()
    }
}

#[diagnostic::do_not_recommend]
impl Context for Meta {
    fn read(call: &Call) -> Result<Self> {
        Ok(Self::of(call))
    }
}

#[diagnostic::do_not_recommend]
impl Context for Trigger {
    fn read(call: &Call) -> Result<Self> {
        Ok(Self(call.event.clone()))
    }
}

/// Applies a step's `key`, which may borrow from the event.
pub fn key<'a, E, K: ToString>(event: &'a E, key: impl FnOnce(&'a E) -> K) -> String {
    key(event).to_string()
}
