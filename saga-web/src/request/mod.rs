//! Extractors whose refusals are problem documents that name the field.

pub(crate) mod body;
mod json;
mod params;
mod wait;

pub use json::{Json, NoBody, Object};
pub use params::{PageSize, Path, Query};
pub use wait::Wait;
pub(crate) use wait::Waiters;
