//! Runs what the macros expand to on calls made by hand, as the engine would.

mod arguments;
mod results;
mod stored;
mod transaction;

use std::{fmt::Debug, sync::Arc};

use futures_util::FutureExt;

use crate::{
    Envelope, Handler, Stop,
    event::Unreadable,
    handler::Code,
    prelude::*,
    spec::{Answer, Call, Effects, Emit, Emitted},
};

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
struct Room(u32);

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
#[event(formerly = "Reserved")]
struct Booked(u32);

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
struct Said(String);

#[derive(Debug, PartialEq, Event, Serialize, Deserialize)]
struct Deadline;

fn envelope(event: &impl Event) -> Envelope {
    Envelope::new("saga-1", "test", "event-1", event).unwrap()
}

/// A `Room` whose data is not a number.
fn garbled() -> Envelope {
    Envelope {
        data: "true".into(),
        ..envelope(&Room(0))
    }
}

fn call(event: Envelope, earlier: &[Envelope]) -> Call {
    Call {
        saga_states: None,
        event: Arc::new(event),
        inputs: Arc::new(earlier.iter().cloned().map(Arc::new).collect()),
        done: None,
        handler: "book".into(),
        undoes: None,
        key: None,
        kind: None,
        once: true,
        attempt: 1,
        service: "travel".into(),
        states: Arc::default(),
    }
}

/// The call of a compensation whose step took `Room(7)`, set off by `Deadline`.
fn undo(done: Option<Vec<Emitted>>) -> Call {
    let call = call(envelope(&Deadline), &[envelope(&Room(7))]);
    Call {
        done,
        handler: "undo:book".into(),
        undoes: Some("book".into()),
        ..call
    }
}

fn stored(done: impl Emit) -> Vec<Emitted> {
    done.into_effects().unwrap().events
}

/// Runs an outside call that awaits nothing.
fn run<H: Handler>(call: &Call) -> Answer {
    let Code::Outside(code) = H::spec().code else {
        panic!("not an outside call")
    };
    code(call).now_or_never().unwrap()
}

fn said(effects: Effects) -> String {
    effects.get::<Said>().unwrap().unwrap().0
}

fn failure<T: Debug>(answer: Outcome<T, Effects>) -> anyhow::Error {
    match answer {
        Err(Stop::Failed(error)) => error,
        other => panic!("not a failure: {other:?}"),
    }
}

#[track_caller]
fn assert_unreadable<T: Debug>(result: Result<T>, part: &str) {
    let error = result.unwrap_err();
    assert!(
        error.is::<Unreadable>() && error.to_string().contains(part),
        "{error}"
    );
}
