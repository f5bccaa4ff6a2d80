#![doc = include_str!("../README.md")]
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Declare events | [`macro@Event`], [`OneOf`], [`Timer`] |
//! | Write handlers | [`macro@handler`], [`step`], [`compensation`] |
//! | Give them rows and state | [`macro@Row`], [`Rows`], [`SagaState`] |
//! | Run them | [`Service`], [`Kafka`] |
//! | Start a saga, wake it or wait for it | [`Sagas`] |
//! | Test them | [`testing`] |

#![warn(missing_docs)]

extern crate self as saga_core;

pub mod admin;
mod admin_types;
mod delivery;
mod dispatcher;
mod engine;
mod event;
pub mod flow;
mod handler;
mod ids;
mod kafka;
pub mod limits;
pub mod manifest;
mod named;
pub mod prelude;
mod relay;
mod retention;
mod rows;
mod sagas;
mod scheduler;
mod service;
mod signals;
mod store;
mod telemetry;
pub mod testing;
mod transition;
mod wire;

pub use anyhow::{self, Result};
pub use delivery::{Reply, SubmitError};
pub use engine::Ended;
pub use event::{Cancel, Ending, Envelope, Event, Timer};
#[doc(hidden)]
pub use handler::glue as __private;
pub use handler::{
    Called, Event, Meta, OneOf, Row, SagaState, State, Trigger, compensation, handler, step,
};
pub use handler::{Handler, Outcome, Stop, Tx, permanent, reject, retry_after};
pub use jiff::Timestamp;
pub use kafka::{Kafka, KafkaState, OAuthToken, StartFrom};
pub use rows::{Row, Rows};
pub use sagas::{Health, Sagas};
pub use service::{Running, Service};
pub use sqlx;
pub use store::{is_outage, pool};
pub use telemetry::trace::TraceContext;
pub use wire::Record;

/// What the macros are sugar for: handlers as values, which can be built at run time.
pub mod spec {
    pub use crate::event::{Due, Effects, Emit, Emitted, EventType, Output, Shapes, TimerId};
    pub use crate::handler::{Answer, Body, Call, Role, Spec, StateValue};
    pub use crate::rows::{Field, FieldType, Fields, Named, RowSet, RowType};
}
