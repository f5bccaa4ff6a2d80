//! Plain handlers, which also serve as those with `batch = N`.

use saga_core::{Handler, prelude::*, spec::Spec};

use crate::{
    events::{Done, Place, Refused, Slow, Tick, Work},
    job::Job,
};

pub fn specs() -> [Spec; 3] {
    [work::spec(), slow::spec(), tick::spec()]
}

#[handler]
pub async fn place(_: Place, _: &mut Tx) -> Work {
    Work(Job::QUICK)
}

#[handler]
pub async fn note_refusal(_: Refused, meta: Meta, tx: &mut Tx) -> Result<()> {
    Job::QUICK.run("refused", meta.saga_id(), tx).await
}

#[step(exhausted = |_, _| Refused)]
async fn work(Work(job): Work, meta: Meta, tx: &mut Tx) -> Outcome<Done, Refused> {
    job.run("work", meta.saga_id(), tx).await?;
    Ok(Done)
}

#[step]
async fn slow(event: Slow, meta: Meta, tx: &mut Tx) -> Result<Done> {
    event.job().run("slow", meta.saga_id(), tx).await?;
    Ok(Done)
}

#[handler]
pub async fn tick(Tick(job): Tick, meta: Meta, tx: &mut Tx) -> Result<()> {
    job.run("tick", meta.saga_id(), tx).await
}
