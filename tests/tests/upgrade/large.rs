//! The upgrade of a database with 2,000,000 sagas shows its progress, and survives being killed.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use e2e::Database;
use stack::{Process, Scratch};

use crate::finishing::start_and_finish;
use crate::fixture::Fixture;
use crate::roles::Roles;
use crate::stored::{texts, wait_for_status};
use crate::system::LocalService;

/// How long the work on so many rows may take on a very busy machine.
const PATIENCE: Duration = Duration::from_secs(900);

/// The program that upgrades the database.
#[derive(Clone, Copy)]
enum Upgrader {
    Service,
    Psql,
}

#[test]
#[ignore = "long: stores 2,000,000 sagas"]
fn a_service_that_is_killed_while_it_upgrades_loses_nothing() -> Result<()> {
    kill_and_repeat(Upgrader::Service)
}

#[test]
#[ignore = "long: stores 2,000,000 sagas"]
fn psql_that_is_killed_while_it_upgrades_loses_nothing() -> Result<()> {
    kill_and_repeat(Upgrader::Psql)
}

fn kill_and_repeat(upgrader: Upgrader) -> Result<()> {
    let (fixture, roles, files) = (
        Fixture::committed(),
        Roles::create()?,
        Scratch::new("large")?,
    );
    let mut system = fixture.restore(&roles)?;
    let (hotel, db) = (&system.hotel, &system.hotel.db);
    fill(db)?;
    let (old_schema, sagas) = (schema(db)?, bulk_sagas(db)?);
    let counts: Vec<_> = sagas.iter().map(|(count, _)| *count).collect();
    assert_eq!(counts, [2_000_000, 2_000_000, 1_000_000]);

    let mut command = match upgrader {
        Upgrader::Service => hotel.instance.command()?,
        Upgrader::Psql => roles.psql(&hotel.instance, db, &files.path().join("upgrade.sql"))?,
    };
    // The upgrade cannot record itself while this lock is held. So however fast it is, the kill
    // comes after its work and before its commit.
    let lock = db.hold("BEGIN; LOCK saga.migrations IN SHARE MODE")?;
    let mut killed = Process::spawn(&mut command, files.path().join("killed"))?;
    let blocked = "pg_locks WHERE relation = 'saga.migrations'::regclass AND NOT granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
    let is_ready = || hotel_is_ready(hotel);
    killed.wait_until(PATIENCE, || {
        db.count(blocked).is_ok_and(|waiting| waiting > 0) || is_ready()
    })?;
    ensure!(!is_ready(), "the service found nothing to upgrade");
    upgrader.wait_for_progress(&killed)?;
    killed.kill()?;
    drop(lock);
    e2e::until("the killed upgrade's connection to close", 0, || {
        db.connections(&format!("usename = '{}'", roles.owner))
    })?;
    ensure!(schema(db)? == old_schema, "half an upgrade was committed");

    let mut second = Process::spawn(&mut command, files.path().join("second"))?;
    match upgrader {
        Upgrader::Service => second.wait_until(PATIENCE, is_ready)?,
        Upgrader::Psql => ensure!(second.wait(PATIENCE)?.success(), "{}", second.log()),
    }
    second.stop(PATIENCE)?;
    ensure!(schema(db)? != old_schema, "nothing was upgraded");

    start_and_finish(&mut system, &fixture)?;
    let db = &system.hotel.db;
    assert_eq!(bulk_sagas(db)?, sagas);
    wait_for_status(db, "bulk-1999998", "completed")?;
    wait_for_status(db, "bulk-1999999", "running")
}

impl Upgrader {
    /// A service reports again and again. A script can only report between its statements.
    fn wait_for_progress(self, process: &Process) -> Result<()> {
        let (words, lines) = match self {
            Self::Service => ("upgrading the database", 3),
            Self::Psql => ("saga upgrade", 1),
        };
        e2e::eventually("reports of progress", || {
            let log = process.log();
            ensure!(log.matches(words).count() >= lines, "it said: {log}");
            Ok(())
        })
    }
}

fn hotel_is_ready(hotel: &LocalService) -> bool {
    let answer = hotel.instance.api.get("/readyz").send();
    answer.is_ok_and(|answer| answer.status == 200)
}

/// Goes through psql, because it can take longer than a test's own queries may.
fn fill(db: &Database) -> Result<()> {
    let mut psql = Command::new(stack::postgres_bin_dir()?.join("psql"));
    psql.args(["-X", "-c", include_str!("large.sql"), db.url()]);
    stack::output(&mut psql).map(drop)
}

/// The migrations, columns and functions of the schema `saga`.
fn schema(db: &Database) -> Result<Vec<String>> {
    let sql = "
        SELECT version::text FROM saga.migrations
        UNION ALL SELECT table_name || '.' || column_name FROM information_schema.columns
            WHERE table_schema = 'saga'
        UNION ALL SELECT proname || md5(prosrc) FROM pg_proc WHERE pronamespace = 'saga'::regnamespace
        ORDER BY 1";
    texts(db, sql)
}

/// The number and a checksum of the added sagas, their journal entries and their timers.
fn bulk_sagas(db: &Database) -> Result<Vec<(i64, i64)>> {
    let mut sums = Vec::new();
    for (table, id, columns) in [
        ("heads", "id", "kind, status, started_at, ended_at"),
        ("journal", "saga", "seq, at, outcome, emitted"),
        (
            "pending",
            "saga",
            "handler, due, event_id, event_type, data",
        ),
    ] {
        sums.extend(db.rows::<(i64, i64)>(&format!(
            "SELECT count(*), sum(hashtext(({id}, {columns})::text)) FROM saga.{table}
             WHERE {id} LIKE 'bulk-%'"
        ))?);
    }
    Ok(sums)
}
