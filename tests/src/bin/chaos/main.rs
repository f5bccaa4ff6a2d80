//! Two instances of each service trade while their processes, servers and links fail.

mod backlog;
mod fleet;
mod probe;
mod report;
mod schedule;
mod storm;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, value_parser};
use e2e::ProxiedKafka;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use stack::{Kafka, Postgres};

/// Trades over scarce stock and money while services, PostgreSQL and Kafka are killed, frozen and
/// cut off, rows are locked and commits hang. Then checks that every order has ended and that the
/// books match exactly.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Options {
    /// Fixes the orders and the faults, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The fewest orders to place
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    orders: u64,
    /// How many faults to inject
    #[arg(long, default_value_t = 40)]
    faults: u16,
    /// The most faults at once. With 1, each fault's recovery is timed alone
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u16).range(1..=64))]
    overlap: u16,
    /// How many Kafka brokers to run
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=9))]
    brokers: u8,
    /// How many customers order at once
    #[arg(long, default_value_t = 1_024, value_parser = value_parser!(u16).range(1..=8_192))]
    clients: u16,
    /// Instead, measure how a service drains this many events from Kafka, its outbox and pending
    #[arg(long, value_name = "EVENTS", value_parser = value_parser!(u32).range(1_000..))]
    #[arg(conflicts_with_all = ["seed", "orders", "faults", "overlap", "clients"])]
    backlog: Option<u32>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> Result<()> {
    // Each client holds connections, here and in the services, which inherit the limit.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    let files = most.min(1 << 16);
    setrlimit(Resource::RLIMIT_NOFILE, files, most)?;
    let (postgres, kafka) = stack::step("Starting PostgreSQL and Kafka", || servers(options))?;
    match options.backlog {
        Some(events) => backlog::measure(&postgres, &kafka, events),
        None => storm::weather(options, postgres, kafka),
    }
}

fn servers(options: &Options) -> Result<(Postgres, ProxiedKafka)> {
    // A killed process loses nothing that it gave the kernel, so syncing would prove nothing.
    let postgres = (Postgres::builder().setting("fsync", "off"))
        .setting("shared_buffers", "1GB")
        .setting("max_connections", 400)
        .start()?;
    let kafka = match cfg!(debug_assertions) {
        true => Kafka::builder(),
        false => Kafka::builder()
            .full_speed()
            .property("offsets.topic.num.partitions", 3),
    };
    Ok((
        postgres,
        ProxiedKafka::start(kafka, options.brokers.into())?,
    ))
}
