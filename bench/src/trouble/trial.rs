//! One contender's run of one trouble, beside healthy orders.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::healthy::Healthy;
use crate::{
    deployment::Deployment,
    options::Options,
    report::{Findings, Goal},
    servers::Servers,
};

const HEALTHY_P99_MS: Goal = Goal::Under(1_000.0);
pub const POLL: Duration = Duration::from_millis(250);

pub struct Trial<'a> {
    pub servers: &'a Servers,
    pub deployment: Deployment,
    pub healthy: Healthy,
    pub findings: Findings,
    /// How long healthy orders are timed.
    pub length: Duration,
    /// The longest wait for anything after that.
    pub patience: Duration,
}

impl<'a> Trial<'a> {
    /// Stocks the contender, and warms it up with healthy orders that are not timed.
    pub async fn prepare(
        options: &Options,
        servers: &'a Servers,
        deployment: Deployment,
    ) -> Result<Self> {
        let patience = Duration::from_secs(options.patience);
        let mut healthy = Healthy::open(&deployment, options.seed, patience).await?;
        let warmed = healthy.place(&deployment.shop, Duration::from_secs(options.warm));
        (warmed.await).with_context(|| format!("{} failed its warm-up", deployment.name))?;
        healthy.latency.reset();
        Ok(Self {
            servers,
            findings: Findings::new(&deployment.name),
            deployment,
            healthy,
            length: Duration::from_secs(options.seconds),
            patience,
        })
    }

    /// Times healthy orders for the run's length.
    pub async fn place_healthy(&mut self) -> Result<()> {
        self.healthy.place(&self.deployment.shop, self.length).await
    }

    /// Adds the latency of the healthy orders, however the run went.
    pub fn finish(mut self, result: Result<()>) -> Findings {
        let (findings, latency) = (&mut self.findings, &self.healthy.latency);
        // A crash explains more than the broken connection that it caused.
        findings.check(result.or_else(|error| self.deployment.ensure_alive().and(Err(error))));
        if !latency.is_empty() {
            let ms = |quantile| latency.value_at_quantile(quantile) as f64 / 1e3;
            findings.note("healthy sagas", latency.len() as f64);
            findings.note("p50, ms", ms(0.5));
            findings.judge("p99, ms", ms(0.99), HEALTHY_P99_MS);
            findings.note("max, ms", ms(1.0));
        }
        self.findings
    }
}

/// Polls until nothing is `left`, and returns how long that took.
pub async fn wait_until_none(
    what: &str,
    limit: Duration,
    mut left: impl AsyncFnMut() -> Result<i64>,
) -> Result<Duration> {
    let (start, mut last) = (Instant::now(), None);
    let poll = async {
        while *last.insert(left().await?) > 0 {
            tokio::time::sleep(POLL).await;
        }
        Ok(start.elapsed())
    };
    let polled = tokio::time::timeout(limit, poll).await;
    polled.ok().with_context(|| match last {
        Some(count) => format!("{what} after {limit:?}: {count}"),
        None => format!("{what} could not be counted in {limit:?}"),
    })?
}
