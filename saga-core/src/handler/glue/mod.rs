//! What the macros expand to. It is not part of the API, and can change in any release.
//!
//! The messages of these traits are what users see when a signature is wrong. Their impls are
//! marked `do_not_recommend`, so that the compiler stops at that message.

mod inputs;
mod restore;
mod results;
mod rows;
#[cfg(test)]
mod tests;
mod undo;
mod variants;

pub use std::{
    assert, boxed::Box, option::Option, result::Result::Ok, time::Duration, vec, vec::Vec,
};

pub use inputs::{Context, Input, Part, key};
pub use results::{Answers, Batch, Rejects, each};
pub use rows::{Column, KeyPart, ToKey, optional_row, required_row};
pub use undo::{Done, Step, Takes, step, takes};
pub use variants::{Variant, longest};
