//! Workloads that make trouble, and measure what it costs the sagas that have no part in it.

mod bad_data;
mod healthy;
mod job_shop;
mod locked;
mod long_saga;
mod open_loop;
mod overload;
mod restart;
mod suspect;
mod trial;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::future::{join_all, try_join_all};

pub use self::overload::{Body, Prefer};
use self::{job_shop::Event, locked::Row, trial::Trial};
use crate::{
    contender::{Contender, Program},
    deployment::Deployment,
    options::Options,
    report::{Findings, Report, TroubleTable},
    servers::Servers,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Trouble {
    /// A tenth of the orders want a stock row that an open transaction holds
    Locked,
    /// A tenth of the orders want an account row that an open transaction holds
    LockedAccount,
    /// 2,000 sagas break a constraint
    BadData,
    /// One saga has 10,000 events from Kafka for a 200 ms handler
    LongSaga,
    /// A 250 ms step has a backlog of 2,000 across a clean restart
    Restart,
    /// The process was killed three times on the same Kafka records
    Suspect,
    /// The process was killed three times on the same stored events
    SuspectRows,
    /// Orders come at three times the capacity
    Overload,
}

impl Trouble {
    /// The contenders that were named, or else one for each kind of handler that it applies to.
    pub fn contenders(self, named: &[Contender]) -> Result<Vec<Contender>> {
        let usual = match self {
            Self::Overload => "saga",
            Self::Locked | Self::LockedAccount => "saga saga-plain saga-batched saga-flow",
            // A flow's local steps take nothing from Kafka.
            Self::Suspect => "jobs-function jobs-batch jobs-plain jobs-batched jobs-call",
            _ => "jobs-function jobs-batch jobs-plain jobs-batched jobs-flow jobs-call",
        };
        if named.is_empty() {
            return usual.split(' ').map(str::parse).collect();
        }
        let on_shop = matches!(self, Self::Overload | Self::Locked | Self::LockedAccount);
        for Contender { name, program, .. } in named {
            ensure!(
                program.peer().is_none() && on_shop != (*program == Program::JobShop),
                "{name} cannot run {}, which is for contenders such as {usual}",
                self.name()
            );
        }
        Ok(named.to_vec())
    }

    fn name(self) -> String {
        let value = self.to_possible_value();
        value.map_or_else(String::new, |value| value.get_name().into())
    }

    fn title(self) -> String {
        let value = self.to_possible_value();
        let help = value.as_ref().and_then(|value| value.get_help());
        format!("{}: {}", self.name(), help.cloned().unwrap_or_default())
    }

    async fn run(self, mut trial: Trial<'_>) -> Findings {
        let result = match self {
            Self::Locked => locked::run(&mut trial, Row::Stock).await,
            Self::LockedAccount => locked::run(&mut trial, Row::Account).await,
            Self::BadData => bad_data::run(&mut trial).await,
            Self::LongSaga => long_saga::run(&mut trial).await,
            Self::Restart => restart::run(&mut trial).await,
            Self::Suspect => suspect::run(&mut trial, Event::SlowRecord).await,
            Self::SuspectRows => suspect::run(&mut trial, Event::SlowRow).await,
            Self::Overload => unreachable!("an overload has no healthy orders beside it"),
        };
        trial.finish(result)
    }
}

/// Starts every contender afresh for each run, so that no trouble reaches the next one.
struct Launcher<'a> {
    servers: &'a mut Servers,
    logs: &'a Path,
    started: usize,
}

impl Launcher<'_> {
    async fn start(&mut self, contender: &Contender) -> Result<Deployment> {
        eprintln!("Starting {} ...", contender.name);
        self.started += 1;
        let started = Deployment::start(contender, self.started, self.servers, self.logs).await;
        started.with_context(|| format!("cannot start {}", contender.name))
    }
}

/// Adds a table to the report as each trouble ends.
pub async fn make(
    options: &Options,
    servers: &mut Servers,
    logs: &Path,
    report: &mut Report,
) -> Result<()> {
    let launcher = &mut Launcher {
        servers,
        logs,
        started: 0,
    };
    for &trouble in &options.troubles {
        let contenders = trouble.contenders(&options.contenders)?;
        let rows = match trouble {
            Trouble::Overload => overload::run_all(options, launcher, &contenders).await?,
            _ => beside_healthy_orders(trouble, options, launcher, &contenders).await?,
        };
        for row in &rows {
            eprintln!("{}: {}", trouble.name(), row.verdict());
        }
        let title = trouble.title();
        report.troubles.push(TroubleTable { title, rows });
    }
    Ok(())
}

async fn beside_healthy_orders(
    trouble: Trouble,
    options: &Options,
    launcher: &mut Launcher<'_>,
    contenders: &[Contender],
) -> Result<Vec<Findings>> {
    let mut rows = Vec::new();
    for group in contenders.chunks(if options.in_turn { 1 } else { contenders.len() }) {
        let mut deployments = Vec::new();
        for contender in group {
            deployments.push(launcher.start(contender).await?);
        }
        // All are warm before any is measured, since they share the machine.
        let prepare = |deployment| Trial::prepare(options, launcher.servers, deployment);
        let trials = try_join_all(deployments.into_iter().map(prepare)).await?;
        eprintln!("Running {} for {} s ...", trouble.name(), options.seconds);
        rows.extend(join_all(trials.into_iter().map(|trial| trouble.run(trial))).await);
    }
    Ok(rows)
}
