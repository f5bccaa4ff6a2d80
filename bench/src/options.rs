//! The command line.

use std::{collections::HashSet, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{Parser, builder::ArgPredicate, value_parser};
use url::Url;

use crate::{
    contender::{Contender, Program},
    trouble::{Body, Prefer, Trouble},
    workload::{Rate, Workload},
};

const DAY: u64 = 24 * 60 * 60;

/// Measures implementations of the order saga side by side, and checks every result.
#[derive(Parser)]
#[command(name = "cargo xtask bench", after_help = Contender::help())]
pub struct Options {
    /// What to start and measure [default: saga watermill, or nothing with --url]
    #[arg(value_name = "CONTENDER")]
    pub contenders: Vec<Contender>,

    /// [default: busy,flood,hot,calm, or only rate with --rate]
    #[arg(short, long, alias = "workload", value_delimiter = ',')]
    pub workloads: Vec<Workload>,

    /// Instead, workloads that make trouble, each with contenders and goals of its own
    #[arg(short, long, value_delimiter = ',')]
    #[arg(conflicts_with_all = ["workloads", "rate", "rounds", "interval", "url"])]
    pub troubles: Vec<Trouble>,

    /// Gives the contenders their trouble one after another, not side by side
    #[arg(long, requires = "troubles")]
    pub in_turn: bool,

    /// The longest wait for sagas to end after a trouble
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u64).range(1..=DAY))]
    pub patience: u64,

    /// The sizes of order that overload is run with
    #[arg(long, value_delimiter = ',', default_value = "small")]
    pub body: Vec<Body>,

    /// Whether overload's clients wait for the outcome. It is run with each
    #[arg(long, value_delimiter = ',', default_value = "none")]
    pub prefer: Vec<Prefer>,

    /// Adds the rate workload: orders a second (500), or a share of Watermill's busy median (80%)
    #[arg(long)]
    pub rate: Option<Rate>,

    /// Times that each contender runs each workload
    #[arg(short, long, default_value_t = 3, value_parser = value_parser!(u32).range(1..=1_000))]
    pub rounds: u32,

    /// Measured seconds in one run; 60 with --troubles
    #[arg(default_value_if("troubles", ArgPredicate::IsPresent, "60"))]
    #[arg(short, long, default_value_t = 10, value_parser = value_parser!(u64).range(1..=DAY))]
    pub seconds: u64,

    /// Prints the rate of every so many seconds within a run
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=DAY))]
    pub interval: Option<u64>,

    /// Decides the orders
    #[arg(long, default_value_t = 1)]
    pub seed: u64,

    /// Load for each contender before the first round
    #[arg(long, value_name = "SECONDS", default_value_t = 3, value_parser = value_parser!(u64).range(..=DAY))]
    pub warm: u64,

    /// The same for each Spring contender
    #[arg(long, value_name = "SECONDS", default_value_t = 150, value_parser = value_parser!(u64).range(..=DAY))]
    pub warm_spring: u64,

    /// The least load on Kafka before the first round [default: 30, or 0 with --kafka]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(..=DAY))]
    pub warm_kafka: Option<u64>,

    /// Afterwards, prints the bytes that the library has stored for each order
    #[arg(long, conflicts_with = "troubles")]
    pub storage: bool,

    /// Adds 1 ms to every round trip to PostgreSQL, for all contenders
    #[arg(long, conflicts_with = "url")]
    pub postgres_delay: bool,

    /// A running PostgreSQL, as a role that may create databases, instead of a new one
    #[arg(long, value_name = "URL")]
    pub postgres: Option<Url>,

    /// A running Kafka instead of a new one
    #[arg(long, value_name = "BROKERS")]
    pub kafka: Option<String>,

    /// Also measures a running implementation: the URLs of order, inventory and payment, or one for all
    #[arg(long, value_delimiter = ',')]
    pub url: Vec<Url>,

    /// The bearer token for --url
    #[arg(long, env = "API_TOKEN", hide_env_values = true)]
    pub token: Option<String>,

    /// The folder for the table, the JSON, the chart and the logs [default: target/bench/results]
    #[arg(short, long, value_name = "FOLDER")]
    pub out: Option<PathBuf>,
}

impl Options {
    /// Fills in the defaults that depend on other options, and refuses what cannot work.
    pub fn settle(mut self) -> Result<Self> {
        ensure!(
            matches!(self.url.len(), 0 | 1 | 3),
            "--url takes one URL, or three: order, inventory and payment"
        );
        if self.contenders.is_empty() && self.url.is_empty() && self.troubles.is_empty() {
            self.contenders = ["saga", "watermill"]
                .into_iter()
                .map(str::parse)
                .collect::<Result<_>>()?;
        }
        let mut names = HashSet::new();
        for Contender { name, .. } in &self.contenders {
            ensure!(names.insert(name), "the contender {name} is named twice");
        }
        if !self.troubles.is_empty() {
            self.all_contenders()?;
            return Ok(self);
        }
        ensure!(
            !self.storage || !self.contenders.iter().any(|one| one.snapshot),
            "--storage needs vacuum, which +snapshot holds up"
        );
        for Contender { name, program, .. } in &self.contenders {
            ensure!(*program != Program::JobShop, "{name} needs --troubles");
        }
        match self.rate {
            None if self.workloads.is_empty() => {
                self.workloads = vec![
                    Workload::Busy,
                    Workload::Flood,
                    Workload::Hot,
                    Workload::Calm,
                ];
            }
            None => ensure!(
                !self.workloads.contains(&Workload::Rate),
                "the rate workload needs --rate"
            ),
            Some(Rate::PerSecond(_)) => self.workloads.push(Workload::Rate),
            Some(Rate::PercentOfWatermill(_)) => {
                ensure!(
                    names.iter().any(|name| *name == "watermill"),
                    "--rate as a percentage needs the contender watermill"
                );
                self.workloads.extend([Workload::Busy, Workload::Rate]);
            }
        }
        // `busy` comes first: `rate` may need its median, and memory that `flood` takes is not given back.
        self.workloads.sort();
        self.workloads.dedup();
        Ok(self)
    }

    /// Every contender that some workload will start.
    pub fn all_contenders(&self) -> Result<Vec<Contender>> {
        let mut all = self.contenders.clone();
        for trouble in &self.troubles {
            all.extend(trouble.contenders(&self.contenders)?);
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settle(line: &str) -> Result<Options> {
        Options::try_parse_from(format!("bench {line}").split_whitespace())?.settle()
    }

    #[test]
    fn a_share_of_watermill_measures_busy_first() {
        let workloads = settle("-w hot --rate 80%").unwrap().workloads;
        assert_eq!(workloads, [Workload::Busy, Workload::Hot, Workload::Rate]);
    }

    #[test]
    fn what_cannot_work_is_refused_by_name() {
        for (line, cause) in [
            ("saga --rate 80%", "needs the contender watermill"),
            ("-w rate", "needs --rate"),
            ("saga saga", "named twice"),
            (
                "--url http://localhost:1,http://localhost:2",
                "one URL, or three",
            ),
            ("jobs-plain", "needs --troubles"),
            ("saga -t bad-data", "jobs-plain"),
            ("watermill -t locked", "saga-plain"),
            ("--rounds 0", "--rounds"),
        ] {
            let error = settle(line).err().unwrap().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
