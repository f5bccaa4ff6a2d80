//! A value that a service keeps for each saga.

use std::{
    any::type_name,
    collections::BTreeMap,
    fmt,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::limits::MAX_EVENT_BYTES;

/// What a [`SagaState`] can hold.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a saga's state",
    label = "cannot be stored",
    note = "put `#[derive(Default, Serialize, Deserialize)]` on it"
)]
pub trait StateValue: Default + Serialize + DeserializeOwned + Send + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Default + Serialize + DeserializeOwned + Send + 'static> StateValue for T {}

/// A value of type `T` that the service keeps for each saga, until the saga is purged. It starts as
/// `T::default()`. Changes commit with the handler, and are discarded if that rejects or fails.
///
/// ```
/// use saga_core::prelude::*;
/// # #[derive(Event, Serialize, Deserialize)] struct CourierDeclined;
/// # #[derive(Event, Serialize, Deserialize)] struct OfferAgain;
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct Search { declined: u32 }
///
/// #[handler]
/// fn declined(_: CourierDeclined, search: &mut SagaState<Search>) -> Option<OfferAgain> {
///     search.declined += 1;
///     (search.declined < 3).then_some(OfferAgain)
/// }
///
/// let mut search = SagaState::new(Search { declined: 2 });
/// assert!(declined(CourierDeclined, &mut search).is_none());
/// ```
///
/// `T` is a struct or an enum, and is stored as JSON under its name. If you rename the type, keep that name with
/// `#[serde(rename = "Search")]`. Give new fields `#[serde(default)]`.
pub struct SagaState<T: StateValue> {
    value: T,
    /// Where it goes when it is dropped, if it may have changed.
    home: Option<(Arc<CallStates>, &'static str)>,
    is_changed: bool,
}

impl<T: StateValue> SagaState<T> {
    /// Wraps `value`, to call a handler directly.
    pub fn new(value: T) -> Self {
        Self {
            value,
            home: None,
            is_changed: false,
        }
    }

    pub(super) fn read(states: &Arc<CallStates>) -> Result<Self> {
        let name = state_name::<T>()?;
        let stored = states.stored.get(name).with_context(|| {
            format!("the handler's spec does not declare the state `{name}`: add `.saga_state::<{name}>()`")
        })?;
        let decode =
            |json: &String| crate::event::decode(&format!("state {name}"), json.as_bytes());
        Ok(Self {
            value: stored.as_ref().map(decode).transpose()?.unwrap_or_default(),
            home: Some((states.clone(), name)),
            is_changed: false,
        })
    }
}

impl<T: StateValue> Deref for SagaState<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: StateValue> DerefMut for SagaState<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.is_changed = true;
        &mut self.value
    }
}

impl<T: StateValue> Drop for SagaState<T> {
    fn drop(&mut self) {
        if let Some((states, name)) = self
            .home
            .take()
            .filter(|_| self.is_changed && !std::thread::panicking())
        {
            states.changed.lock().insert(name, encode(&self.value));
        }
    }
}

impl<T: StateValue + fmt::Debug> fmt::Debug for SagaState<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

/// A value that could not be read again, such as a NaN, would fail every later handler of its saga.
fn encode<T: StateValue>(value: &T) -> Result<String> {
    let json = serde_json::to_string(value)?;
    let bytes = json.len();
    ensure!(
        bytes <= MAX_EVENT_BYTES,
        "it has {bytes} bytes, and the limit is {MAX_EVENT_BYTES}"
    );
    serde_json::from_str::<T>(&json).context("it could not be read again")?;
    Ok(json)
}

/// The name that values of this type are stored under, if serde has one for it. Rust's own name for a
/// type would change with its module, and with the compiler.
pub(crate) fn state_name<T: StateValue>() -> Result<&'static str> {
    serde_name::trace_name::<T>().with_context(|| {
        format!(
            "a saga's state is stored under serde's name for its type, and `{}` has none: wrap it in a struct, \
             as in `struct Count(u32)`",
            type_name::<T>()
        )
    })
}

/// The states that one call can take, as JSON by name.
#[derive(Default)]
pub(crate) struct CallStates {
    /// None for one that the saga has not stored yet.
    stored: BTreeMap<&'static str, Option<String>>,
    changed: Mutex<BTreeMap<&'static str, Result<String>>>,
}

impl CallStates {
    pub fn new(stored: impl Iterator<Item = (&'static str, Option<String>)>) -> Self {
        Self {
            stored: stored.collect(),
            changed: Mutex::default(),
        }
    }

    /// The values that the handler has changed. Fails if one of them cannot be stored.
    pub fn changes(&self) -> Result<Vec<(String, String)>> {
        let mut changes = Vec::new();
        for (name, value) in &*self.changed.lock() {
            match value {
                Err(error) => bail!("the state `{name}` cannot be stored: {error:#}"),
                Ok(json) if self.stored[name].as_ref() == Some(json) => {}
                Ok(json) => changes.push(((*name).to_owned(), json.clone())),
            }
        }
        Ok(changes)
    }
}
