//! Many sagas at once break a constraint, in the step that the healthy ones use.

use std::time::Instant;

use anyhow::Result;

use super::{
    job_shop::{Event, Job, JobShop},
    trial::{Trial, wait_until_none},
};

const SAGAS: usize = 2_000;
/// One breaks a CHECK (SQLSTATE 23514), and the other does not fit its column (22003).
const BAD_QUANTITIES: [i64; 2] = [-1, i64::MAX];

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut shop = JobShop::of(trial).await?;
    let (start, limit) = (Instant::now(), trial.length + trial.patience);
    let bad = async {
        for quantity in BAD_QUANTITIES {
            let job = Job {
                quantity,
                millis: 0,
            };
            shop.start(SAGAS / BAD_QUANTITIES.len(), Event::Work, job)
                .await?;
        }
        let left =
            async || Ok(SAGAS as i64 - shop.done("refused").await? - shop.dead_letters().await?);
        wait_until_none("bad sagas that were neither rejected nor dead", limit, left).await?;
        anyhow::Ok(start.elapsed())
    };
    let (healthy, bad) = tokio::join!(trial.place_healthy(), bad);
    trial.findings.check(healthy);
    trial
        .findings
        .note("last rejected or dead, s", bad?.as_secs_f64());
    let dead = shop.dead_letters().await?;
    trial.findings.note("dead letters", dead as f64);
    let rejected = SAGAS.saturating_sub(dead as usize);
    shop.audit(trial, "refused", rejected, dead).await
}
