//! Batch handlers. Unlike the other kinds they have no `exhausted`, so bad data is a dead letter.

use saga_core::{Handler, prelude::*, spec::Spec};

use crate::{
    BATCH,
    events::{Done, Slow, Tick, Work},
};

pub fn specs() -> [Spec; 3] {
    // A full batch of 500 slow jobs would outlast the handler's own timeout.
    [work::spec(), slow::spec().batch(BATCH), tick::spec()]
}

#[step]
async fn work(items: Vec<(Work, Meta)>, tx: &mut Tx) -> Result<Vec<Done>> {
    for (Work(job), meta) in &items {
        job.run("work", meta.saga_id(), tx).await?;
    }
    Ok(items.iter().map(|_| Done).collect())
}

#[step]
async fn slow(items: Vec<(Slow, Meta)>, tx: &mut Tx) -> Result<Vec<Done>> {
    for (event, meta) in &items {
        event.job().run("slow", meta.saga_id(), tx).await?;
    }
    Ok(items.iter().map(|_| Done).collect())
}

#[handler]
async fn tick(items: Vec<(Tick, Meta)>, tx: &mut Tx) -> Result<Vec<()>> {
    for (Tick(job), meta) in &items {
        job.run("tick", meta.saga_id(), tx).await?;
    }
    Ok(vec![(); items.len()])
}
