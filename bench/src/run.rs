//! One run: load, measure, check.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::sleep_until;

use crate::{
    deployment::Deployment,
    figures::Figures,
    ledger::Ledger,
    load::{self, Load},
    meter::{Meter, Split},
    workload::{Pace, Workload},
};

const SAMPLES_PER_SECOND: u64 = 4;

#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub title: &'a str,
    pub workload: Workload,
    pub pace: Pace,
    pub seed: u64,
    /// Has no lead-in, and its figures mean nothing.
    pub warm_up: bool,
    pub seconds: u64,
    pub interval: Option<u64>,
}

impl Run<'_> {
    /// An error means that the run is void.
    pub async fn measure(&self, deployment: &mut Deployment, meter: &Meter) -> Result<Figures> {
        let result = self.load_and_audit(deployment, meter).await;
        // A crash explains more than the broken connection that it caused.
        deployment.ensure_alive()?;
        result
    }

    async fn load_and_audit(&self, deployment: &mut Deployment, meter: &Meter) -> Result<Figures> {
        let bar = ProgressBar::new(self.seconds)
            .with_style(ProgressStyle::with_template(
                "{prefix} {bar:20} {pos}/{len} s {msg}",
            )?)
            .with_prefix(self.title.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let (shape, shop) = (self.workload.shape(), &deployment.shop);
        // Put back only after a clean audit, so that one void run does not void the next.
        let mut ledger = match deployment.ledgers.remove(&shape.catalogue()) {
            Some(ledger) => ledger,
            None => {
                bar.set_message("stocking");
                Ledger::open(shop, shape.catalogue()).await?
            }
        };
        let deck = shape.deck(self.seed);
        let requests: Vec<_> = deck.iter().map(|order| ledger.request(order)).collect();
        let connections = load::connect(&shop.orders, self.pace).await?;

        let load = Load::new(&deck, &requests, Duration::from_secs(self.seconds))?;
        let watch = async { Ok(self.watch(&load, meter, &bar).await) };
        let ((), mut figures) = tokio::try_join!(load.run(connections, self.pace), watch)?;

        bar.set_message("checking");
        ledger.book(&deck, load.placed.get());
        ledger.audit(shop).await?;
        deployment.ledgers.insert(shape.catalogue(), ledger);
        let latency = load.latency.borrow();
        [figures.p50_ms, figures.p99_ms] =
            [0.5, 0.99].map(|quantile| latency.value_at_quantile(quantile) as f64 / 1e3);

        let timed = self.workload != Workload::Idle && !self.warm_up;
        ensure!(
            !timed || (figures.sagas_per_second > 0.0 && !latency.is_empty()),
            "no saga ended in the measured time"
        );
        Ok(figures)
    }

    /// Everything but latency, which is known only when the last order has ended.
    async fn watch(&self, load: &Load<'_>, meter: &Meter, bar: &ProgressBar) -> Figures {
        let mark = || (Instant::now(), load.finished.get());
        let rate_since = |(time, finished): (Instant, u64)| {
            (load.finished.get() - finished) as f64 / time.elapsed().as_secs_f64()
        };
        let mut figures = Figures::default();
        if !self.warm_up {
            load.lead_in(self.pace).await;
        }
        let start = load.start_clock();
        let (first, before) = (mark(), meter.read());
        let mut last = first;
        for sample in 1..=self.seconds * SAMPLES_PER_SECOND {
            sleep_until(
                (start + Duration::from_millis(sample * 1_000 / SAMPLES_PER_SECOND)).into(),
            )
            .await;
            meter.sample_memory(&mut figures.peak_rss_mb);
            let second = sample / SAMPLES_PER_SECOND;
            bar.set_position(second);
            bar.set_message(format!("{:.0} sagas/s", rate_since(first)));
            if self
                .interval
                .is_some_and(|interval| sample.is_multiple_of(interval * SAMPLES_PER_SECOND))
            {
                let rate = rate_since(std::mem::replace(&mut last, mark()));
                bar.suspend(|| eprintln!("  {}, to {second} s: {rate:.0} sagas/s", self.title));
                figures.intervals.push(rate);
            }
        }
        let (seconds, sagas) = (
            first.0.elapsed().as_secs_f64(),
            (load.finished.get() - first.1) as f64,
        );
        let usage = meter.read().since(&before);
        let scale = |split: &Split, factor: f64| {
            split
                .iter()
                .map(|(&part, cpu)| (part, cpu.max(0.0) * factor))
                .collect()
        };
        figures.sagas_per_second = sagas / seconds;
        figures.cpu_percent_of_core = scale(&usage.parts, 100.0 / seconds);
        figures.backends_percent_of_core = scale(&usage.backends, 100.0 / seconds);
        if sagas > 0.0 {
            figures.cpu_us_per_saga = scale(&usage.parts, 1e6 / sagas);
        }
        figures
    }
}
