//! Plain functions. One cannot wait, so the slow jobs are left to handlers with a transaction.

use saga_core::{Handler, prelude::*, spec::Spec};

use crate::{
    events::{Done, Refused, Work},
    plain,
};

pub fn specs() -> [Spec; 3] {
    let [_, slow, tick] = plain::specs();
    [work::spec(), slow, tick]
}

#[derive(Row)]
#[row(table = "effects", key = key)]
struct Effect {
    key: String,
    saga: String,
    step: String,
    quantity: i32,
}

/// A second run is refused, so that the books show it.
#[step(exhausted = |_, _| Refused)]
fn work(
    Work(job): Work,
    meta: Meta,
    #[key(saga_id)] effect: &mut Option<Effect>,
) -> Outcome<Done, Refused> {
    let new = Effect {
        key: meta.saga_id().to_owned(),
        saga: meta.saga_id().to_owned(),
        step: "work".to_owned(),
        quantity: job.quantity.try_into().map_err(permanent)?,
    };
    match effect.replace(new) {
        None => Ok(Done),
        Some(_) => Err(permanent(anyhow::anyhow!("the job was done before")))?,
    }
}
