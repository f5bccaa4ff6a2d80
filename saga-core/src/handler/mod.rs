//! Handlers: what they are given, what they answer, and how they are declared.

mod arguments;
mod body;
mod call;
pub mod glue;
mod inputs;
mod macros;
mod outcome;
mod saga_state;
mod spec;

pub use arguments::{Called, Meta, State, Trigger};
pub use body::Body;
pub(crate) use body::{BatchFn, Code, Decision, PlainFn};
pub use call::Call;
pub(crate) use call::States;
pub(crate) use inputs::Inputs;
pub use macros::{Event, OneOf, Row, compensation, handler, step};
pub(crate) use outcome::{Advice, Advised};
pub use outcome::{Answer, Outcome, Stop, permanent, reject, retry_after};
pub(crate) use saga_state::CallStates;
pub use saga_state::{SagaState, StateValue};
pub(crate) use spec::{MAX_BATCH, MAX_SAVEPOINTS, undo_of};
pub use spec::{Role, Spec};

/// The transaction that a handler runs in. Pass it to sqlx as `&mut *tx`.
pub type Tx = sqlx::PgConnection;

/// A function that `#[step]`, `#[compensation]` or `#[handler]` was put on.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handler",
    note = "put `#[step]`, `#[compensation]` or `#[handler]` on the function, and name it here"
)]
pub trait Handler {
    /// The handler as a value.
    fn spec() -> Spec;
}
