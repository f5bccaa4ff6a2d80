//! What a file of events and handlers needs, for `use saga_core::prelude::*`.

// Only the derive, since sqlx has a trait of this name too.
#[doc(no_inline)]
pub use saga_core_macros::Row;
#[doc(no_inline)]
pub use serde::{Deserialize, Serialize};

#[doc(no_inline)]
pub use crate::{
    Called, Cancel, Event, Meta, OneOf, Outcome, Result, Rows, SagaState, Sagas, Service, State,
    Timer, Trigger, Tx, compensation, handler, permanent, reject, retry_after, sqlx, step,
};
