//! PostgreSQL restarts under a handler that hides the type of sqlx's error.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{fmt, thread::sleep, time::Duration};

use anyhow::anyhow;
use e2e::{runtime, until};
use saga_core::prelude::*;
use stack::Postgres;

#[derive(Event, Serialize, Deserialize)]
struct Charge;

/// What `#[error(transparent)]` makes: an error that leaves the one inside out of its causes.
#[derive(Debug)]
struct Transparent(sqlx::Error);

impl fmt::Display for Transparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Transparent {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

struct Script {
    wrap: fn(sqlx::Error) -> anyhow::Error,
    has_run: AtomicBool,
}

/// Its first run lasts until the server goes away.
#[handler(name = "charge", retries = 0)]
async fn charge(_: Charge, script: State<Script>, tx: &mut Tx) -> Result<()> {
    if !script.has_run.swap(true, SeqCst) {
        let wait = sqlx::query("select pg_sleep(3600)").execute(tx);
        wait.await.map_err(script.wrap)?;
    }
    Ok(())
}

fn spends_no_attempt(wrap: fn(sqlx::Error) -> anyhow::Error, away: Duration) -> Result<()> {
    let mut postgres = Postgres::builder().setting("fsync", "off").start()?;
    let has_run = AtomicBool::new(false);
    let service = Service::new("test").handle::<charge>();
    let service = service.state(Script { wrap, has_run });
    let start = async { service.start(saga_core::pool(&postgres.url(), 8)?).await };
    let _running = runtime().block_on(start)?;
    postgres.sql("postgres", "select saga.emit('s', 'Charge')")?;
    let asleep = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'";
    let read = |postgres: &Postgres, sql| Ok(postgres.sql("postgres", sql)?.trim().to_owned());
    until("the handler to run", "1", || read(&postgres, asleep))?;

    postgres.stop()?;
    sleep(away);
    postgres.start_again()?;
    let outcomes = "select outcome from saga.journal where handler = 'charge'";
    until("an outcome", false, || {
        Ok(read(&postgres, outcomes)?.is_empty())
    })?;
    assert_eq!(read(&postgres, outcomes)?, "done");
    Ok(())
}

/// One restart is over before a wait for a connection would be, and the other is not.
const RESTARTS: [Duration; 2] = [Duration::ZERO, Duration::from_secs(4)];

#[test]
fn a_restart_in_a_transparent_error_spends_no_attempt() -> Result<()> {
    (RESTARTS.into_iter())
        .try_for_each(|away| spends_no_attempt(|error| Transparent(error).into(), away))
}

#[test]
fn a_restart_as_text_spends_no_attempt() -> Result<()> {
    (RESTARTS.into_iter()).try_for_each(|away| spends_no_attempt(|error| anyhow!("{error}"), away))
}
