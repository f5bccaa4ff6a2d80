//! The run itself: trade, strike, and audit.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::{Plan, Progress, ProxiedKafka, Trade, together};
use stack::{Postgres, step};

use crate::Options;
use crate::fleet::{FEWEST_NAMES, Fleet};
use crate::probe::Probe;
use crate::report::Recoveries;
use crate::schedule::{self, Fault};

const PROGRESS_EVERY: Duration = Duration::from_secs(5);
/// After this many orders, chance cannot explain an outcome that never came.
const ENOUGH_FOR_SCARCITY: u64 = 2_000;

pub fn weather(options: &Options, postgres: Postgres, kafka: ProxiedKafka) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    println!("seed {seed}");
    let fleet = step("Starting two of each service", || {
        Fleet::start(postgres, kafka)
    })?;
    trade(options, seed, &fleet).with_context(|| format!("with --seed {seed}"))?;
    fleet.discard();
    Ok(())
}

fn trade(options: &Options, seed: u64, fleet: &Fleet) -> Result<()> {
    let names = (options.orders / 2_000).clamp(FEWEST_NAMES, 500);
    let plan = Plan {
        seed,
        clients: options.clients.into(),
        names,
        pace: None,
        wait: 10,
    };
    let probe = Probe::new(&fleet.fronts)?;
    let trade = Trade::start(plan, fleet.fronts.clone())?;
    let started = Instant::now();
    let recoveries = thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        let progress = trade.progress();
        scope.spawn(move || show_progress(progress, options.orders, &ended));
        strike_all(options, seed, fleet, &trade, &probe)
    })?;
    let (retries, time) = (trade.progress().retries.load(Relaxed), started.elapsed());
    let outcomes = step("Checking every order, SKU and account", || {
        let books = trade.stop()?;
        fleet.shop.wait_until_idle()?;
        fleet.ensure_sound()?;
        probe.audit()?;
        books.audit(&fleet.fronts[0])
    })?;
    let orders: u64 = outcomes.values().sum();
    for outcome in ["confirmed", "out_of_stock", "insufficient_funds"] {
        let seen = orders < ENOUGH_FOR_SCARCITY || outcomes.contains_key(outcome);
        ensure!(seen, "no order ended as {outcome}: {outcomes:?}");
    }
    println!("\n{recoveries}\n");
    for (outcome, count) in &outcomes {
        println!("{count:>10} {outcome}");
    }
    println!(
        "\n{orders} orders, {} faults and {retries} retried requests in {time:.0?}.",
        options.faults
    );
    println!("Every order ended, stock and money match exactly, and there is no dead letter.");
    Ok(())
}

/// Spreads the rounds evenly over the orders.
fn strike_all(
    options: &Options,
    seed: u64,
    fleet: &Fleet,
    trade: &Trade,
    probe: &Probe,
) -> Result<Recoveries> {
    let rounds = schedule::rounds(seed, options.faults.into(), options.overlap.into());
    let (share, mut recoveries) = (
        options.orders / (rounds.len() as u64 + 1),
        Recoveries::default(),
    );
    let reach = |orders| {
        trade.accept_more(u64::saturating_sub(
            orders,
            trade.progress().accepted.load(Relaxed),
        ))
    };
    for (number, round) in (1..).zip(&rounds) {
        reach(share * number)?;
        trade.confirm_more(options.clients.into())?;
        let names: Vec<_> = round.iter().map(|fault| fault.kind.name()).collect();
        println!("round {number} of {}: {}", rounds.len(), names.join(", "));
        let time = strike(fleet, probe, round).with_context(|| format!("after {round:?}"))?;
        println!("round {number}: work resumed in {time:.1?}");
        recoveries.add(round, time);
        fleet.ensure_sound()?;
    }
    reach(options.orders)?;
    Ok(recoveries)
}

fn strike(fleet: &Fleet, probe: &Probe, round: &[Fault]) -> Result<Duration> {
    if let [fault] = round {
        let mut recovery = Duration::ZERO;
        fleet.strike(*fault, || probe.time().map(|time| recovery = time))?;
        return Ok(recovery);
    }
    together(round.len(), |index| {
        sleep(round[index].delay);
        fleet.strike(round[index], || Ok(()))
    })?;
    probe.time()
}

fn show_progress(progress: &Progress, orders: u64, ended: &mpsc::Receiver<()>) {
    let mut before = 0;
    while ended.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
        let now = progress.accepted.load(Relaxed);
        println!(
            "{now:>10} of {orders} orders, {} a second",
            (now - before) / PROGRESS_EVERY.as_secs()
        );
        before = now;
    }
}
