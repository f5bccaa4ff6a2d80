//! Dead letters, compensations done by hand, and handlers that are gone.

use std::{io::Write, process::Stdio};

use anyhow::Result;
use e2e::{Record, until};
use serde_json::json;

use crate::{
    hotel::Hotel,
    shell::{SAGA, each},
};

#[test]
fn dead_letters_are_grouped_retried_and_discarded() -> Result<()> {
    let hotel = Hotel::open()?;
    let mut shell = hotel.shell();
    hotel.set_broken(true);
    for (saga, room) in [("a", "R1001"), ("b", "R1002")] {
        hotel.send(saga, "Book", json!({ "room": room }))?;
        shell.until_status(saga, "stuck")?;
    }
    hotel.send("b", "Book", json!({ "room": "R1003" }))?;
    shell.until("show b", "/pending/1/waiting", "behind")?;
    shell.run("list --status stuck")?;
    shell.run("dead")?;
    shell.run("dead list")?;
    shell.run("show b")?;
    let letter = &each(&shell.json("dead list --saga a")?["letters"], "id")[0];
    shell.run(&format!("dead show {letter}"))?;

    hotel.set_broken(false);
    shell.run("dead retry --error KEY --dry-run")?;
    shell.run("dead retry --handler release")?;
    shell.run("dead retry --handler relaese")?;
    shell.run("dead retry --older-than 1h")?;
    shell.run("dead retry --service nowhere")?;
    shell.run(&format!("dead retry {letter} --reason mended"))?;
    hotel.emits("a", &["Reserved"])?;
    shell.run(&format!("dead retry {letter}"))?;
    shell.run("dead discard --handler reserve")?;
    shell.run("dead discard --handler reserve --yes")?;
    assert_eq!(hotel.emits("b", &["Reserved"])?["room"], "R1003");
    shell.run("show a --data")?;
    shell.run("show b")?;
    shell.run("actions")?;
    shell.check("dead")
}

#[test]
fn a_bulk_action_goes_through_many_batches_and_ends_if_they_fail_again() -> Result<()> {
    let hotel = Hotel::open()?;
    let shell = hotel.shell();
    hotel.set_broken(true);
    let book = |n| {
        Record::event(
            &format!("s{n}"),
            "Book",
            &json!({ "room": format!("R{n:04}") }),
        )
    };
    hotel.place.topics.write("trips", (0..230).map(book))?;
    let cause = &each(
        &shell.until("dead", "/causes/0/count", 230)?["causes"],
        "id",
    )[0];

    let first = shell.json("dead list -n 200")?;
    let rest = shell.json(&format!(
        "dead list --after {}",
        first["next"].as_str().unwrap_or("")
    ))?;
    let mut sagas = [
        each(&first["letters"], "saga"),
        each(&rest["letters"], "saga"),
    ]
    .concat();
    sagas.sort();
    sagas.dedup();
    assert_eq!((sagas.len(), &rest["next"]), (230, &json!(null)));

    assert_eq!(shell.json("dead retry")?["result"]["done"], 230);
    shell.until("dead", "/total", 230)?;
    hotel.set_broken(false);
    assert_eq!(
        shell.json(&format!("dead retry --cause {cause}"))?["result"]["done"],
        230
    );
    until("the steps", 230, || {
        hotel.db().count("saga.journal where outcome = 'done'")
    })?;
    assert_eq!(hotel.db().count("saga.pending")?, 0);
    Ok(())
}

#[test]
fn discarding_conflicting_content_leaves_the_step_that_ran() -> Result<()> {
    let hotel = Hotel::open()?;
    let shell = hotel.shell();
    hotel.send("a", "Book", json!({ "room": "first" }))?;
    hotel.send("a", "Book", json!({ "room": "second" }))?;
    shell.until("dead", "/total", 1)?;
    assert_eq!(shell.json("show a")?["status"], "running");
    assert_eq!(shell.json("dead discard --yes")?["result"]["done"], 1);

    hotel.send("a", "Book", json!({ "room": "first" }))?;
    shell.until("show a", "/entries/3/outcome", "skipped")?;
    hotel.send("a", "Abort", json!({ "why": "rain" }))?;
    assert_eq!(
        hotel.emits("a", &["Reserved", "Released"])?["room"],
        "first"
    );
    Ok(())
}

#[test]
fn an_unreadable_record_is_kept_byte_for_byte_and_read_again() -> Result<()> {
    let hotel = Hotel::open()?;
    let mut shell = hotel.shell();
    hotel.set_broken(true);
    let bytes = b"\xff\x00\x1b[2J".to_vec();
    let record = Record {
        key: Some("k".into()),
        value: Some(bytes.clone()),
        ..Record::default()
    };
    for (topic, total) in [("legacy", 1), ("trips", 2)] {
        hotel.place.topics.write(topic, [record.clone()])?;
        shell.until("dead", "/total", total)?;
    }
    let letter = &each(&shell.json("dead list --error decoder")?["letters"], "id")[0];
    assert_eq!(
        shell.output(&format!("dead show {letter} --raw"))?.stdout,
        bytes
    );
    shell.run("dead list")?;
    shell.run(&format!("dead show {letter}"))?;
    hotel.set_broken(false);
    shell.run("dead retry")?;
    shell.run("show k")?;
    shell.run("dead discard --trouble unreadable --yes --reason junk")?;
    shell.run("dead")?;
    shell.run("actions")?;
    shell.check("unreadable")
}

#[test]
fn a_compensation_is_settled_only_with_the_data_that_is_given() -> Result<()> {
    let hotel = Hotel::open()?;
    let mut shell = hotel.shell();
    for saga in ["a", "b", "c", "d"] {
        hotel.send(saga, "Book", json!({ "room": format!("room-{saga}") }))?;
    }
    until("the steps", 4, || hotel.db().count("saga.journal"))?;
    hotel.set_broken(true);
    for saga in ["a", "b", "c"] {
        hotel.send(saga, "Abort", json!({ "why": format!("rain-{saga}") }))?;
        shell.until_status(saga, "stuck")?;
    }
    shell.run("show a")?;
    shell.run("dead discard --yes")?;
    shell.run("audit a")?;
    shell.run("forget a --yes")?;
    shell.run("settle a --yes")?;
    shell.run("settle a --event Reserved --yes")?;
    shell.run(r#"settle a --data {"room":"room-a","why":"by-hand"} --reason phoned --yes"#)?;
    assert_eq!(
        hotel.emits("a", &["Reserved", "Released"])?["why"],
        "by-hand"
    );
    shell.run("settle a --yes")?;
    shell.run("show a")?;

    hotel.set_broken(false);
    shell.run("dead retry --saga b")?;
    hotel.emits("b", &["Reserved", "Released"])?;
    // Another saga's event says nothing about this one's amounts.
    shell.run("settle c --yes")?;
    let settle = r#"settle c --data {"room":"room-c","why":"rain-c"}"#;
    shell.run(&format!("{settle} --dry-run"))?;
    shell.run(&format!("{settle} --yes"))?;
    let emitted = hotel.emits("c", &["Reserved", "Released"])?;
    assert_eq!(emitted, json!({ "room": "room-c", "why": "rain-c" }));

    // Two triggers wait for a paused compensation. Neither undoes the step again.
    shell.run("pause release")?;
    hotel.send("d", "Abort", json!({ "why": "hail" }))?;
    hotel.send("d", "Abort", json!({ "why": "hail" }))?;
    shell.until("show d", "/pending/1/waiting", "paused")?;
    shell.run("list --status compensating")?;
    shell.run("settle d --no-event --yes")?;
    shell.run("settle d --no-event --yes")?;
    shell.run("resume release")?;
    shell.until_status("d", "compensated")?;
    shell.run("show d")?;
    shell.run("audit")?;
    shell.check("settle")
}

#[test]
fn retiring_a_handler_frees_the_sagas_behind_its_events() -> Result<()> {
    let hotel = Hotel::open()?;
    let mut shell = hotel.shell();
    hotel.send("a", "Review", json!({}))?;
    hotel.send("a", "Review", json!({}))?;
    hotel.send("a", "Book", json!({ "room": "R1" }))?;
    shell.until("show a", "/pending/2/label", "reserve")?;
    shell.until_status("a", "stuck")?;
    shell.run("dead")?;
    shell.run("show a")?;
    shell.run("handlers")?;
    shell.run("dead retry")?;
    shell.run("retire reserve --yes")?;
    shell.run("retire thank --dry-run")?;
    shell.run("retire thank --yes --reason gone")?;
    hotel.emits("a", &["Reserved"])?;
    shell.run("resume thank")?;

    hotel.send("a", "Review", json!({}))?;
    hotel.send("a", "Leave", json!({}))?;
    shell.until_status("a", "completed")?;
    shell.run("show a")?;
    shell.check("retire")
}

#[test]
fn on_a_terminal_it_has_colour_and_asks_before_it_discards() -> Result<()> {
    let hotel = Hotel::open()?;
    let mut shell = hotel.shell();
    shell.settings.push(("TERM", "xterm".to_owned()));
    hotel.set_broken(true);
    hotel.send("a", "Book", json!({ "room": "R1" }))?;
    shell.until_status("a", "stuck")?;
    for (answer, left) in [("\n", 1), ("y\n", 0)] {
        let mut terminal = shell.program("script");
        terminal
            .env("SAGA", SAGA)
            .args(["-qc", r#""$SAGA" dead discard"#, "/dev/null"]);
        let mut script = terminal
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut keys = script.stdin.take().expect("it is piped");
        keys.write_all(answer.as_bytes())?;
        let screen = String::from_utf8(script.wait_with_output()?.stdout)?;
        assert!(screen.contains("Discard 1 dead letter?"), "{screen}");
        assert!(
            screen.contains("\u{1b}[1m") && !screen.contains("\u{1b}[2J"),
            "{screen:?}"
        );
        assert_eq!(shell.json("dead")?["total"], left);
    }
    Ok(())
}
