//! Measures a contender's capacity, and then offers it three times as much.

use std::{
    slice,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::ValueEnum;
use sqlx::PgConnection;
use tokio::time::sleep;

use super::{
    Launcher, open_loop,
    trial::{POLL, wait_until_none},
};
use crate::{
    contender::Contender,
    deployment::Deployment,
    ledger::Ledger,
    meter::{Meter, Split},
    options::Options,
    report::{Findings, Goal},
    rounds::warm_seconds,
    run::Run,
    servers::Servers,
    workload::{CENTS, Fate, Order, Workload},
};

const TIMES_CAPACITY: f64 = 3.0;
/// A run in which much less was sent has not shown what it is meant to.
const SENT: Goal = Goal::AtLeast(2.7);
const CAPACITY_SECONDS: u64 = 10;
const MEMORY_MB: Goal = Goal::Under(150.0);
const REFUSAL_P99_MS: Goal = Goal::Under(1_000.0);
const FINISHED_PERCENT: Goal = Goal::AtLeast(80.0);
const IMPLAUSIBLE_PERCENT: f64 = 150.0;
/// A 503 does not say whether its order was stored, so the books go by the shop's own rows. Each
/// order of the deck has an amount of its own, from here up, above those of any other workload.
const FIRST_CENTS: i64 = 10_000;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Body {
    /// The orders of flood
    Small,
    /// About 9 kB
    Large,
    /// About 150 kB
    Huge,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Prefer {
    /// An order is answered once it is stored
    None,
    /// Prefer: wait=10
    Wait,
}

pub async fn run_all(
    options: &Options,
    launcher: &mut Launcher<'_>,
    contenders: &[Contender],
) -> Result<Vec<Findings>> {
    let mut rows = Vec::new();
    for contender in contenders {
        // Kafka needs its long warm-up only once.
        let mut warm = warm_seconds(options, &[Some(contender.program)])[0];
        for &body in &options.body {
            for &prefer in &options.prefer {
                let mut deployment = launcher.start(contender).await?;
                let variant = format!("{body:?}, prefer {prefer:?}").to_lowercase();
                let title = format!("{}, {variant}", contender.name);
                let mut overload = Overload {
                    options,
                    servers: launcher.servers,
                    meter: Meter::new(launcher.servers, slice::from_ref(&deployment), 0),
                    deployment: &mut deployment,
                    workload: match body {
                        Body::Small => Workload::Flood,
                        Body::Large => Workload::Large,
                        Body::Huge => Workload::Huge,
                    },
                    prefer,
                    findings: Findings::new(&title),
                };
                let result = overload.run(&title, warm).await;
                let mut findings = overload.findings;
                // A crash explains more than the broken connection that it caused.
                findings.check(deployment.ensure_alive().and(result));
                rows.push(findings);
                warm = options.warm;
            }
        }
    }
    Ok(rows)
}

struct Overload<'a> {
    options: &'a Options,
    servers: &'a Servers,
    deployment: &'a mut Deployment,
    meter: Meter,
    workload: Workload,
    prefer: Prefer,
    findings: Findings,
}

impl Overload<'_> {
    async fn run(&mut self, title: &str, warm: u64) -> Result<()> {
        eprintln!("Measuring the capacity of {title} ...");
        let capacity = self.capacity(title, warm).await.context("no capacity")?;
        self.findings.note("capacity, sagas/s", capacity);

        let shape = self.workload.shape();
        let ledger = self.deployment.ledgers.remove(&shape.catalogue());
        let mut ledger = ledger.context("no ledger")?;
        let mut deck = shape.deck(self.options.seed);
        for (cents, order) in (FIRST_CENTS..).zip(&mut deck) {
            order.cents += cents - order.cents % CENTS;
        }
        let database = self.deployment.database("order")?;
        let mut orders = self.servers.connect(Some(database)).await?;
        eprintln!(
            "Offering {:.0} orders a second ...",
            TIMES_CAPACITY * capacity
        );
        let accepted = self.flood(capacity, &deck, &ledger, &mut orders).await?;

        let total: i64 = accepted.iter().sum();
        let left = async || {
            let (stored, ended) = count(&mut orders).await?;
            Ok(stored.max(total) - ended)
        };
        let patience = Duration::from_secs(self.options.patience);
        let drained = wait_until_none("accepted orders that had not ended", patience, left).await?;
        self.findings.note("drained in, s", drained.as_secs_f64());
        book(&mut ledger, &deck, accepted, &mut orders).await?;
        ledger.audit(&self.deployment.shop).await
    }

    /// The rate at which clients get their outcomes when each waits for its last one.
    async fn capacity(&mut self, title: &str, warm: u64) -> Result<f64> {
        let run = Run {
            title,
            workload: self.workload,
            pace: self.workload.pace().context("no pace")?,
            seed: self.options.seed,
            warm_up: false,
            seconds: CAPACITY_SECONDS.min(self.options.seconds),
            interval: None,
        };
        let warm_up = Run {
            warm_up: true,
            seconds: warm,
            ..run
        };
        warm_up.measure(self.deployment, &self.meter).await?;
        let figures = run.measure(self.deployment, &self.meter).await?;
        Ok(figures.sagas_per_second)
    }

    /// Returns how often each order of the deck was accepted.
    async fn flood(
        &mut self,
        capacity: f64,
        deck: &[Order],
        ledger: &Ledger,
        orders: &mut PgConnection,
    ) -> Result<Vec<i64>> {
        let request = |order| match self.prefer {
            Prefer::None => ledger.request(order).without_waiting(),
            Prefer::Wait => ledger.request(order),
        };
        let requests: Vec<_> = deck.iter().map(request).collect();
        let [length, patience] =
            [self.options.seconds, self.options.patience].map(Duration::from_secs);
        let (endpoints, rate) = (&self.deployment.shop.orders, TIMES_CAPACITY * capacity);
        let (start, before, mut memory) = (Instant::now(), self.meter.read(), Split::new());
        let watch = async {
            while start.elapsed() < length {
                sleep(POLL.min(length.saturating_sub(start.elapsed()))).await;
                self.meter.sample_memory(&mut memory);
            }
            let (seconds, usage) = (
                start.elapsed().as_secs_f64(),
                self.meter.read().since(&before),
            );
            let (_, ended) = count(orders).await?;
            anyhow::Ok((ended as f64 / seconds, usage.parts["load"] / seconds))
        };
        let offer = open_loop::offer(endpoints, &requests, rate, length, patience);
        let (answers, watched) = tokio::join!(offer, watch);

        let (findings, (finished, own_cores)) = (&mut self.findings, watched?);
        let percent = 100.0 * finished / capacity;
        findings.judge("finished, % of capacity", percent, FINISHED_PERCENT);
        if percent > IMPLAUSIBLE_PERCENT {
            findings.check(Err(anyhow!(
                "the capacity was measured too low, so this was no overload"
            )));
        }
        for (service, megabytes) in memory {
            findings.judge(&format!("{service}, MB"), megabytes, MEMORY_MB);
        }
        findings.note("load, % of a core", 100.0 * own_cores);
        let answers = answers?;
        let (sent, refusals) = (answers.sent as f64, &answers.refusals);
        let times_capacity = sent / length.as_secs_f64() / capacity;
        findings.judge("sent ÷ capacity", times_capacity, SENT);
        findings.note("503s, %", 100.0 * refusals.len() as f64 / sent);
        if !refusals.is_empty() {
            let p99 = refusals.value_at_quantile(0.99) as f64 / 1e3;
            findings.judge("p99 of 503s, ms", p99, REFUSAL_P99_MS);
        }
        Ok(answers.accepted)
    }
}

/// How many of the overload's orders are stored, and how many of those have ended.
async fn count(orders: &mut PgConnection) -> Result<(i64, i64)> {
    let counts = sqlx::query_as(
        "select count(*), count(*) filter (where status <> 'pending') from orders
         where amount_cents % $1 >= $2",
    );
    Ok(counts
        .bind(CENTS)
        .bind(FIRST_CENTS)
        .fetch_one(orders)
        .await?)
}

/// Books the stored orders. Each must have ended as its content says, and none that was accepted
/// may be missing.
async fn book(
    ledger: &mut Ledger,
    deck: &[Order],
    mut missing: Vec<i64>,
    orders: &mut PgConnection,
) -> Result<()> {
    let groups = sqlx::query_as::<_, (i64, bool, i64)>(
        "select amount_cents % $1 - $2, status = 'confirmed', count(*) from orders
         where amount_cents % $1 >= $2 group by 1, 2",
    );
    for (card, confirmed, times) in groups
        .bind(CENTS)
        .bind(FIRST_CENTS)
        .fetch_all(orders)
        .await?
    {
        let order = &deck[card as usize];
        ensure!(
            confirmed == (order.fate == Fate::Confirmed),
            "{times} orders did not end as {:?}, which their content makes them",
            order.fate
        );
        ledger.book_times(order, times);
        missing[card as usize] -= times;
    }
    let lost: i64 = missing.iter().filter(|&&count| count > 0).sum();
    ensure!(lost == 0, "{lost} accepted orders are lost");
    Ok(())
}
