//! The process is killed three times while it has the same events in hand. They are then suspected
//! of crashing it, though they are only slow.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use super::{
    job_shop::{Event, Job, JobShop},
    trial::{Trial, wait_until_none},
};

const KILLS: usize = 3;
const SUSPECTS: usize = 20;
const JOB: Job = Job {
    quantity: 1,
    millis: 1_000,
};
/// Time for the other events to follow the first into the process.
const BEFORE_KILL: Duration = Duration::from_secs(1);
/// Kafka keeps a dead consumer's partitions from the next for its session timeout of 10 s. That is
/// the cost of any crash, and not of a suspect, so it passes before healthy orders are timed.
const LAST_DOWNTIME: Duration = Duration::from_secs(12);

pub async fn run(trial: &mut Trial<'_>, event: Event) -> Result<()> {
    let mut shop = JobShop::of(trial).await?;
    let deployment = &mut trial.deployment;
    deployment.stop(Signal::SIGTERM).await?;
    deployment.set("HANG", Some("true"));
    for kill in 0..KILLS {
        deployment.start_again().await?;
        if kill == 0 {
            shop.start(SUSPECTS, event, JOB).await?;
        }
        shop.wait_for_slow_job().await?;
        sleep(BEFORE_KILL).await;
        deployment.stop(Signal::SIGKILL).await?;
    }
    sleep(LAST_DOWNTIME).await;
    deployment.set("HANG", None);
    deployment.start_again().await?;

    let limit = trial.length + trial.patience;
    let left = async || Ok(SUSPECTS as i64 - shop.done("slow").await?);
    let suspects = wait_until_none("suspects that had not ended", limit, left);
    let (healthy, suspects) = tokio::join!(trial.place_healthy(), suspects);
    trial.findings.check(healthy);
    trial
        .findings
        .note("last suspect ended, s", suspects?.as_secs_f64());
    shop.audit(trial, "slow", SUSPECTS, 0).await
}
