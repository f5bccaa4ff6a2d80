//! Starts the contenders, warms them up and measures them in turn.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{
    contender::Program,
    deployment::Deployment,
    figures::Figures,
    meter::Meter,
    options::Options,
    report::{Report, Row, Table},
    run::Run,
    servers::Servers,
    workload::{Pace, Rate, Workload},
};

const WARM_KAFKA: u64 = 30;

/// Adds a table to the report as each workload ends.
pub async fn compete(
    options: &Options,
    servers: &mut Servers,
    logs: &Path,
    report: &mut Report,
) -> Result<()> {
    let mut all = Vec::new();
    if !options.url.is_empty() {
        all.push(Deployment::attach(&options.url, options.token.as_deref()).await?);
    }
    for (number, contender) in (1..).zip(&options.contenders) {
        eprintln!("Starting {} ...", contender.name);
        let started = Deployment::start(contender, number, servers, logs).await;
        all.push(started.with_context(|| format!("cannot start {}", contender.name))?);
    }
    warm_up(options, servers, &mut all).await?;
    for &workload in &options.workloads {
        let pace = pace(workload, options.rate, report)?;
        report
            .workloads
            .push(measure(options, servers, &mut all, workload, pace).await);
    }
    let is_ours = |one: &&Deployment| one.program.is_some_and(|program| program.peer().is_none());
    for one in all.iter().filter(|_| options.storage).filter(is_ours) {
        let [kept, purged] = crate::storage::per_order(servers, one).await?;
        println!(
            "{}: {kept} bytes for each order, and {purged} after the purge",
            one.name
        );
    }
    Ok(())
}

fn pace(workload: Workload, rate: Option<Rate>, report: &Report) -> Result<Pace> {
    let fixed = match rate {
        Some(Rate::PerSecond(rate)) => Some(rate),
        Some(Rate::PercentOfWatermill(percent)) => (report.median(Workload::Busy, "watermill"))
            .map(|busy| (busy.sagas_per_second * percent / 100.0).round().max(1.0)),
        None => None,
    };
    workload
        .pace()
        .or(fixed.map(Pace::PerSecond))
        .context("--rate needs a valid busy run of watermill")
}

/// Seconds for each contender. Those that use Kafka share what it needs beyond their own warm-ups.
pub fn warm_seconds(options: &Options, programs: &[Option<Program>]) -> Vec<u64> {
    let own = |program: &Option<Program>| {
        if *program == Some(Program::Spring) {
            options.warm_spring
        } else {
            options.warm
        }
    };
    let on_kafka = |program: &&Option<Program>| program.is_some_and(Program::uses_kafka);
    let kafka = options.warm_kafka.unwrap_or(if options.kafka.is_some() {
        0
    } else {
        WARM_KAFKA
    });
    let lacking = kafka.saturating_sub(programs.iter().filter(on_kafka).map(own).sum());
    let users = programs.iter().filter(on_kafka).count() as u64;
    programs
        .iter()
        .map(|program| {
            own(program)
                + if on_kafka(&program) {
                    lacking.div_ceil(users)
                } else {
                    0
                }
        })
        .collect()
}

async fn warm_up(options: &Options, servers: &Servers, all: &mut [Deployment]) -> Result<()> {
    let programs: Vec<_> = all.iter().map(|deployment| deployment.program).collect();
    for (n, seconds) in warm_seconds(options, &programs)
        .into_iter()
        .enumerate()
        .filter(|(_, seconds)| *seconds > 0)
    {
        let title = &format!("Warming {}", all[n].name);
        eprintln!("{title} for {seconds} s ...");
        let run = Run {
            title,
            workload: Workload::Busy,
            pace: Pace::BUSY,
            seed: !options.seed,
            warm_up: true,
            seconds,
            interval: None,
        };
        let meter = Meter::new(servers, all, n);
        run.measure(&mut all[n], &meter)
            .await
            .with_context(|| format!("{} failed its warm-up", all[n].name))?;
    }
    Ok(())
}

async fn measure(
    options: &Options,
    servers: &Servers,
    all: &mut [Deployment],
    workload: Workload,
    pace: Pace,
) -> Table {
    let mut rows: Vec<_> = all
        .iter()
        .map(|one| Row::new(&one.name, one.program.and_then(Program::peer).is_some()))
        .collect();
    for round in 0..options.rounds {
        // Each round starts with the next contender, so that none always has the same place.
        for n in (0..all.len())
            .map(|turn| (turn + round as usize) % rows.len())
            .collect::<Vec<_>>()
        {
            let title = &format!(
                "{} {}/{} {}",
                workload.name(),
                round + 1,
                options.rounds,
                all[n].name
            );
            let seed = options.seed.wrapping_add(round.into());
            let run = Run {
                title,
                workload,
                pace,
                seed,
                warm_up: false,
                seconds: options.seconds,
                interval: options.interval,
            };
            let meter = Meter::new(servers, all, n);
            let result = run.measure(&mut all[n], &meter).await;
            match &result {
                Ok(_) if workload == Workload::Idle => eprintln!("{title}: done"),
                Ok(Figures {
                    sagas_per_second,
                    p50_ms,
                    p99_ms,
                    ..
                }) => {
                    eprintln!(
                        "{title}: {sagas_per_second:.0} sagas/s, p50 {p50_ms:.1} ms, p99 {p99_ms:.1} ms"
                    );
                }
                Err(error) => eprintln!("{title}: VOID: {error:#}"),
            }
            rows[n].add(result);
        }
    }
    Table {
        workload,
        pace,
        rows,
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn kafka_is_warmed_by_those_that_use_it() {
        let seconds = |line: &str, programs: [Program; 3]| {
            warm_seconds(&Options::parse_from(line.split(' ')), &programs.map(Some))
        };
        let usual = [Program::Services, Program::Watermill, Program::Dbos];
        assert_eq!(seconds("bench", usual), [15, 15, 3]);
        assert_eq!(seconds("bench --kafka localhost:9092", usual), [3, 3, 3]);
        assert_eq!(
            seconds("bench", [Program::Services, Program::Spring, Program::Dbos]),
            [3, 150, 3]
        );
    }
}
