//! The results, as JSON, Markdown and a chart.

mod chart;
mod findings;
mod markdown;

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde::Serialize;

pub use self::findings::{Findings, Goal, TroubleTable};
use crate::{
    figures::Figures,
    options::Options,
    proc,
    workload::{Pace, Workload},
};

#[derive(Default, Serialize)]
pub struct Report {
    started: String,
    hardware: String,
    postgres: Option<String>,
    postgres_delay: bool,
    debug_build: bool,
    rounds: u32,
    seconds: u64,
    seed: u64,
    pub workloads: Vec<Table>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub troubles: Vec<TroubleTable>,
}

#[derive(Serialize)]
pub struct Table {
    pub workload: Workload,
    pub pace: Pace,
    pub rows: Vec<Row>,
}

#[derive(Default, Serialize)]
pub struct Row {
    contender: String,
    peer: bool,
    /// Of the valid runs.
    median: Option<Figures>,
    runs: Vec<Figures>,
    /// Why each other run is void.
    void: Vec<String>,
}

impl Row {
    pub fn new(contender: &str, peer: bool) -> Self {
        Self {
            contender: contender.into(),
            peer,
            ..Self::default()
        }
    }

    pub fn add(&mut self, run: Result<Figures>) {
        match run {
            Ok(figures) => self.runs.push(figures),
            Err(error) => self.void.push(format!("{error:#}")),
        }
        self.median = Figures::median(&self.runs);
    }

    fn label(&self) -> String {
        match self.void.len() {
            0 => self.contender.clone(),
            void => format!("{} ({void} void)", self.contender),
        }
    }
}

impl Table {
    fn title(&self) -> String {
        let name = self.workload.name();
        match self.pace {
            Pace::Clients(0) => format!("{name}: no orders"),
            Pace::Clients(clients) => format!("{name}: {clients} clients"),
            Pace::PerSecond(rate) => format!("{name}: {rate} orders a second"),
        }
    }

    /// The figure that contenders are compared by, and its unit.
    fn headline(&self) -> (fn(&Figures) -> f64, &'static str) {
        let busiest = |figures: &Figures| {
            let services = figures.peak_rss_mb.keys();
            services
                .map(|service| figures.percent_with_backends(service))
                .fold(0.0, f64::max)
        };
        match self.pace {
            Pace::Clients(0) => (
                busiest,
                "% of a core, busiest service with its connections; less is better",
            ),
            Pace::Clients(_) => (
                |figures| figures.sagas_per_second,
                "sagas a second; more is better",
            ),
            Pace::PerSecond(_) => (|figures| figures.p99_ms, "p99 in ms; less is better"),
        }
    }
}

impl Report {
    pub fn new(options: &Options, postgres: Option<String>) -> Self {
        Self {
            started: format!("{:.0}", jiff::Timestamp::now()),
            hardware: hardware(),
            postgres,
            postgres_delay: options.postgres_delay,
            debug_build: cfg!(debug_assertions),
            rounds: options.rounds,
            seconds: options.seconds,
            seed: options.seed,
            workloads: Vec::new(),
            troubles: Vec::new(),
        }
    }

    pub fn median(&self, workload: Workload, contender: &str) -> Option<&Figures> {
        let table = self
            .workloads
            .iter()
            .find(|table| table.workload == workload)?;
        table
            .rows
            .iter()
            .find(|row| row.contender == contender)?
            .median
            .as_ref()
    }

    pub fn void_runs(&self) -> usize {
        self.workloads
            .iter()
            .flat_map(|table| &table.rows)
            .map(|row| row.void.len())
            .sum()
    }

    /// The runs of a trouble that missed a goal or went wrong.
    pub fn failures(&self) -> usize {
        let rows = self.troubles.iter().flat_map(|table| &table.rows);
        rows.filter(|row| !row.passed()).count()
    }

    fn method(&self) -> String {
        let Self {
            rounds,
            seconds,
            seed,
            started,
            ..
        } = self;
        let delay = if self.postgres_delay {
            " 1 ms of delay to PostgreSQL."
        } else {
            ""
        };
        let build = if self.debug_build {
            " Debug build: not for comparison."
        } else {
            ""
        };
        let runs = if self.troubles.is_empty() {
            format!("Medians of {rounds} ×")
        } else {
            "Single runs of".into()
        };
        format!("{runs} {seconds} s, seed {seed}, {started}.{delay}{build}")
    }

    /// Writes the files, and returns the Markdown.
    pub fn write(&self, folder: &Path) -> Result<String> {
        let markdown = markdown::render(self);
        let mut files = vec![
            ("md", markdown.clone()),
            ("json", serde_json::to_string_pretty(self)?),
        ];
        if !self.workloads.is_empty() {
            files.push(("svg", chart::render(self)));
        }
        for (name, text) in files {
            let path = folder.join("results").with_extension(name);
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(markdown)
    }
}

fn hardware() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let model =
        proc::value("/proc/cpuinfo", "model name").unwrap_or_else(|| std::env::consts::ARCH.into());
    let memory = proc::bytes("/proc/meminfo", "MemTotal").unwrap_or_default() / f64::from(1 << 30);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!(
        "{cores} cores of {model}, {memory:.0} GiB, Linux {}",
        kernel.trim()
    )
}

/// Three significant digits or more.
fn number(value: f64) -> String {
    let decimals = [10.0, 100.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    fn report(pace: Pace) -> Report {
        let figures = |sagas_per_second, p99_ms| {
            Ok(Figures {
                sagas_per_second,
                p50_ms: 5.0,
                p99_ms,
                ..Figures::default()
            })
        };
        let mut rows = vec![
            Row::new("saga+A=<b>|c", false),
            Row::new("watermill", true),
            Row::new("dbos", true),
        ];
        rows[0].add(figures(900.0, 10.0));
        rows[1].add(figures(300.0, 40.0));
        rows[2].add(Err(anyhow!("1 wrong")));
        Report {
            workloads: vec![Table {
                workload: Workload::Busy,
                pace,
                rows,
            }],
            ..Report::default()
        }
    }

    #[test]
    fn ratios_are_of_rate_or_at_a_fixed_rate_of_p99() {
        for (pace, ratio) in [(Pace::BUSY, "3.00"), (Pace::PerSecond(200.0), "0.25")] {
            let text = markdown::render(&report(pace));
            let row = text.lines().find(|line| line.contains("900")).unwrap();
            let cells: Vec<_> = row
                .split(" | ")
                .map(|cell| cell.trim_matches([' ', '|']))
                .collect();
            assert_eq!(
                cells,
                [r"saga+A=\<b>\|c", "900", "5.00", "10.0", ratio],
                "{text}"
            );
        }
    }

    #[test]
    fn a_void_run_has_a_reason_and_no_figure() {
        let report = report(Pace::BUSY);
        assert_eq!(report.void_runs(), 1);
        assert!(report.median(Workload::Busy, "dbos").is_none());
        assert!(markdown::render(&report).contains("- Void run of dbos: 1 wrong"));
    }

    #[test]
    fn names_stay_text_in_the_chart() {
        let svg = chart::render(&report(Pace::BUSY));
        assert!(
            svg.contains("saga+A=&lt;b&gt;|c") && svg.contains("dbos (1 void)"),
            "{svg}"
        );
    }
}
