//! Short runs of the `chaos` program.

use std::process::Command;

use anyhow::Result;

fn chaos(arguments: &str) -> Result<String> {
    stack::output(Command::new(env!("CARGO_BIN_EXE_chaos")).args(arguments.split(' ')))
}

#[test]
fn the_books_match_after_a_storm() -> Result<()> {
    // One fault comes alone, and then a storm has one of every kind.
    let report = chaos("--seed 1 --orders 2000 --faults 14 --overlap 13 --clients 64")?;
    assert!(
        report.contains("14 faults") && report.contains("match exactly"),
        "{report}"
    );
    Ok(())
}

#[test]
#[ignore = "long: three brokers and 40 faults"]
fn the_books_match_after_storms_on_three_brokers() -> Result<()> {
    let report = chaos("--orders 20000 --faults 40 --brokers 3 --clients 128")?;
    assert!(
        report.contains("40 faults") && report.contains("match exactly"),
        "{report}"
    );
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "long: drains six backlogs"]
fn backlogs_drain() -> Result<()> {
    let report = chaos("--backlog 20000")?;
    assert!(
        ["Kafka", "outbox", "pending"]
            .iter()
            .all(|place| report.contains(place)),
        "{report}"
    );
    Ok(())
}
