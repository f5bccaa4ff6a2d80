//! The hotel's choreographed sagas. Each is named after the state in which the release leaves it.

use anyhow::{Result, ensure};
use e2e::Database;

use crate::ledger::{self, add_fault, wait_for_entries};
use crate::stored::{wait_for_pending, wait_for_status};
use crate::system::System;

/// Enough for more than 32 journal entries, past which a saga's history is read in another way.
const MANY_ROOMS: usize = 20;
const NOTES: [&str; 3] = ["note 1", "note 2", "note 3"];

fn emit(db: &Database, saga: &str, event: &str, data: &str) -> Result<()> {
    db.execute(&format!("SELECT saga.emit('{saga}', '{event}', '{data}')"))
}

fn request(db: &Database, saga: &str, rooms: usize) -> Result<()> {
    emit(db, saga, "Requested", &format!(r#"{{"rooms": {rooms}}}"#))
}

/// Starts a stay, and waits until its rooms are held and the join lacks only its approval.
fn hold(db: &Database, saga: &str, rooms: usize) -> Result<()> {
    request(db, saga, rooms)?;
    wait_for_entries(db, saga, rooms)?;
    wait_for_pending(db, saga, &[])
}

fn approve(db: &Database, saga: &str) -> Result<()> {
    emit(db, saga, "Approved", "{}")
}

fn cancel(db: &Database, saga: &str) -> Result<()> {
    emit(db, saga, "Cancelled", "{}")
}

/// Leaves sagas in the states that last.
pub fn stage(system: &System) -> Result<()> {
    let db = &system.hotel.db;
    for saga in ["stay-ended", "stay-purged"] {
        hold(db, saga, 1)?;
        approve(db, saga)?;
        wait_for_status(db, saga, "completed")?;
    }
    system.saga("forget stay-purged --yes")?;

    hold(db, "stay-joining", 2)?;
    hold(db, "stay-long", MANY_ROOMS)?;
    hold(db, "stay-long-to-cancel", MANY_ROOMS)?;
    ensure!(db.count("saga.journal WHERE saga = 'stay-long'")? > 32);

    for (saga, fault, pending) in [
        ("stay-retrying", "error", "retry"),
        ("stay-dead", "permanent", "dead"),
    ] {
        hold(db, saga, 1)?;
        add_fault(db, saga, NOTES[0], fault)?;
        for number in 1..=NOTES.len() {
            emit(db, saga, "Noted", &format!(r#"{{"number": {number}}}"#))?;
        }
        approve(db, saga)?;
        wait_for_pending(db, saga, &["behind", "behind", "behind", pending])?;
    }

    hold(db, "stay-half-undone", 3)?;
    add_fault(db, "stay-half-undone", "release 2", "error")?;
    cancel(db, "stay-half-undone")?;
    wait_for_entries(db, "stay-half-undone", 5)?;
    wait_for_pending(db, "stay-half-undone", &["retry"])
}

/// Leaves sagas in the states that pass within seconds, so the service must be killed next.
pub fn stage_last(db: &Database) -> Result<()> {
    for (saga, call, entries) in [
        ("stay-calling", "charge", 3),
        ("stay-calling-once", "send key", 4),
    ] {
        hold(db, saga, 1)?;
        add_fault(db, saga, call, "hang")?;
        approve(db, saga)?;
        wait_for_entries(db, saga, entries)?;
    }
    hold(db, "stay-timer", 1)?;
    db.execute("SELECT saga.emit('stay-timer', 'Approved', delay => '15 s')")
}

/// Requires that the kill came in time, and adds a saga that no handler has seen.
pub fn stage_stopped(db: &Database) -> Result<()> {
    wait_for_pending(db, "stay-calling", &["calling"])?;
    wait_for_pending(db, "stay-calling-once", &["calling"])?;
    wait_for_pending(db, "stay-timer", &["timer"])?;
    request(db, "stay-queued", 1)?;
    approve(db, "stay-queued")
}

/// Does what the waiting sagas need from an operator or the application.
pub fn finish(system: &System) -> Result<()> {
    let db = &system.hotel.db;
    // Its fault is gone, but neither a dead letter nor what waits behind it may run by itself.
    wait_for_status(db, "stay-retrying", "completed")?;
    wait_for_status(db, "stay-dead", "stuck")?;
    ledger::check(db, "stay-dead", ["hold 1"])?;
    system.saga("dead retry --saga stay-dead")?;

    // Nobody knows whether this call took effect, so the operator gives the saga up.
    wait_for_status(db, "stay-calling-once", "stuck")?;
    cancel(db, "stay-calling-once")?;

    approve(db, "stay-joining")?;
    // The step has run for the last room, which only an entry past the 32nd can tell.
    let last_room = format!(r#"{{"room": {MANY_ROOMS}}}"#);
    emit(db, "stay-long", "RoomWanted", &last_room)?;
    approve(db, "stay-long")?;
    cancel(db, "stay-long-to-cancel")
}

/// Waits for every saga's end, and requires that each thing was done exactly once.
pub fn check(db: &Database) -> Result<()> {
    let each = |verb, rooms| (1..=rooms).map(move |room| format!("{verb} {room}"));
    for (saga, rooms, others) in [
        ("stay-ended", 1, &[][..]),
        ("stay-queued", 1, &[]),
        ("stay-timer", 1, &[]),
        ("stay-joining", 2, &[]),
        ("stay-long", MANY_ROOMS, &[]),
        ("stay-retrying", 1, &NOTES),
        ("stay-dead", 1, &NOTES),
        // The call that was cut off is made again.
        ("stay-calling", 1, &["charge"]),
    ] {
        wait_for_status(db, saga, "completed")?;
        let confirm = format!("confirm {rooms}");
        let rest = [others, &[&confirm, "charge", "send key"]].concat();
        let rest = rest.into_iter().map(String::from);
        ledger::check(db, saga, each("hold", rooms).chain(rest))?;
    }
    for saga in ["stay-retrying", "stay-dead"] {
        let entries = ledger::entries(db, saga)?;
        let in_order = entries[1..5] == [&NOTES[..], &["confirm 1"]].concat();
        ensure!(in_order, "{saga} ran out of order: {entries:?}");
    }

    let calls = ["charge", "send key", "undo charge", "undo send key"];
    let once = [&["confirm 1"], &calls[..]].concat();
    for (saga, rooms, others) in [
        ("stay-half-undone", 3, &[][..]),
        ("stay-long-to-cancel", MANY_ROOMS, &[]),
        ("stay-calling-once", 1, &once),
    ] {
        wait_for_status(db, saga, "compensated")?;
        let rooms = each("hold", rooms).chain(each("release", rooms));
        ledger::check(
            db,
            saga,
            rooms.chain(others.iter().map(ToString::to_string)),
        )?;
    }

    let refusal = request(db, "stay-purged", 1).map_err(|error| format!("{error:#}"));
    let refused = matches!(&refusal, Err(why) if why.contains("was purged"));
    ensure!(refused, "a purged saga was started again: {refusal:?}");
    Ok(())
}
