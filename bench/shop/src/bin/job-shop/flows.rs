//! The same work as flows of local steps.

use saga_core::{
    Result, Tx,
    flow::{Context, Flow, Outcome, Step},
};

use crate::job::Job;

#[derive(Clone)]
pub struct Flows {
    pub work: Flow,
    pub slow: Flow,
}

impl Flows {
    pub fn new() -> Result<Self> {
        let steps = [
            Step::local("open", open).undo(note_refusal),
            Step::local("work", work),
        ];
        Ok(Self {
            work: Flow::new("work", steps)?,
            slow: Flow::new("slow", [Step::local("slow", slow)])?,
        })
    }
}

/// It is there to be undone, so that a compensated flow leaves a row.
async fn open(_: Context, _: &mut Tx) -> Outcome<()> {
    Ok(())
}

async fn note_refusal(context: Context, tx: &mut Tx) -> Result<()> {
    Job::QUICK.run("refused", context.saga_id(), tx).await
}

async fn work(context: Context, tx: &mut Tx) -> Outcome<()> {
    let job: Job = context.parse()?;
    Ok(job.run("work", context.saga_id(), tx).await?)
}

async fn slow(context: Context, tx: &mut Tx) -> Outcome<()> {
    let job: Job = context.parse()?;
    Ok(job.run("slow", context.saga_id(), tx).await?)
}
