//! Measures implementations of the order saga side by side. `README.md` has the method.

mod contender;
mod delay;
mod deployment;
mod figures;
mod http;
mod ledger;
mod load;
mod meter;
mod options;
mod proc;
mod programs;
mod report;
mod rounds;
mod run;
mod servers;
mod storage;
mod timer;
mod trouble;
mod workload;

use std::fs;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{options::Options, report::Report, servers::Servers};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse().settle()?;
    ensure!(
        cfg!(target_os = "linux"),
        "the benchmark needs Linux, for /proc"
    );
    // `flood` alone takes the usual 1,024 open files, here and in the order service.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let out = options
        .out
        .clone()
        .unwrap_or(programs::work_folder()?.join("results"));
    let logs = out.join("logs");
    fs::create_dir_all(&logs).with_context(|| format!("cannot create {}", logs.display()))?;
    let contenders = options.all_contenders()?;
    contenders.iter().try_for_each(programs::prepare)?;

    let mut servers = Servers::start(&options, &contenders).await?;
    let mut report = Report::new(&options, servers.describe_postgres().await?);
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let measure = async {
        if options.troubles.is_empty() {
            rounds::compete(&options, &mut servers, &logs, &mut report).await
        } else {
            trouble::make(&options, &mut servers, &logs, &mut report).await
        }
    };
    let measured = tokio::select! {
        measured = measure => measured,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("terminated")),
    };
    let closed = servers
        .close()
        .await
        .context("cannot remove this run's databases and topics");
    // Workloads that ended are worth keeping, whatever came after.
    if !report.workloads.is_empty() || !report.troubles.is_empty() {
        println!("\n{}", report.write(&out)?);
        eprintln!("Wrote the results to {}", out.display());
    }
    measured.and(closed)?;
    ensure!(report.void_runs() == 0, "void runs: {}", report.void_runs());
    ensure!(report.failures() == 0, "failed runs: {}", report.failures());
    Ok(())
}

/// Keeps one run's databases, topics, SKUs and accounts apart from any other's. Never seeded.
fn unique_name() -> String {
    format!("{:08x}", fastrand::u32(..))
}
