//! A slow step has a backlog, and its service is stopped cleanly and started again.

use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;

use super::{
    job_shop::{Event, Job, JobShop},
    trial::Trial,
};
use crate::report::Goal;

const BACKLOG: usize = 2_000;
/// Outside calls run 32 at once, and would finish the backlog before a much later restart.
const BEFORE_RESTART: Duration = Duration::from_secs(5);
const JOB: Job = Job {
    quantity: 1,
    millis: 250,
};

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut shop = JobShop::of(trial).await?;
    // A backlog in Kafka and one in the database come back in different ways.
    for event in [Event::SlowRecord, Event::SlowRow] {
        shop.start(BACKLOG / 2, event, JOB).await?;
    }
    // No order is due while nothing listens: that time is reported by itself.
    let before = BEFORE_RESTART.min(trial.length / 2);
    trial.healthy.place(&trial.deployment.shop, before).await?;
    let stopped = Instant::now();
    trial.deployment.stop(Signal::SIGTERM).await?;
    trial.deployment.start_again().await?;
    trial
        .findings
        .note("restart, s", stopped.elapsed().as_secs_f64());
    let left = BACKLOG as i64 - shop.done("slow").await?;
    trial
        .findings
        .judge("backlog at restart", left as f64, Goal::AtLeast(1.0));
    trial
        .healthy
        .place(&trial.deployment.shop, trial.length - before)
        .await?;
    let left = BACKLOG as i64 - shop.done("slow").await?;
    trial.findings.note("backlog at end", left as f64);
    shop.drain("slow", BACKLOG).await?;
    shop.audit(trial, "slow", BACKLOG, 0).await
}
