//! The earlier events that a call is given: a join's parts, or what a compensation's step took.

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

use parking_lot::Mutex;

use crate::event::Envelope;

#[derive(Default)]
pub(crate) struct Inputs {
    pub events: Vec<Arc<Envelope>>,
    /// A join's `when` is asked at each arrival. Keeping its arguments from one call to the next
    /// saves decoding every part again each time.
    decoded: Mutex<HashMap<TypeId, Decoded>>,
}

/// An argument, as it was read from the first `count` events, of which `last` was the last.
struct Decoded {
    value: Box<dyn Any + Send>,
    count: usize,
    last: Arc<Envelope>,
}

impl Inputs {
    /// The argument of this type that was kept, and how many of the events it was read from.
    pub fn take_decoded<T: 'static>(&self) -> Option<(T, usize)> {
        let Decoded { value, count, last } = self.decoded.lock().remove(&TypeId::of::<T>())?;
        // The event that was being delivered then may not have become a part.
        let own = self.events.get(count - 1)?;
        ((&own.source, &own.id) == (&last.source, &last.id)).then_some(())?;
        Some((*value.downcast().ok()?, count))
    }

    /// Keeps an argument that was read from all of the events, and then from `delivered`.
    pub fn keep_decoded<T: Send + 'static>(&self, value: T, delivered: &Arc<Envelope>) {
        let decoded = Decoded {
            value: Box::new(value),
            count: self.events.len() + 1,
            last: delivered.clone(),
        };
        self.decoded.lock().insert(TypeId::of::<T>(), decoded);
    }
}

impl Clone for Inputs {
    fn clone(&self) -> Self {
        self.events.iter().cloned().collect()
    }
}

impl FromIterator<Arc<Envelope>> for Inputs {
    fn from_iter<I: IntoIterator<Item = Arc<Envelope>>>(events: I) -> Self {
        Self {
            events: events.into_iter().collect(),
            decoded: Mutex::default(),
        }
    }
}
