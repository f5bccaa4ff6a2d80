//! `SHUTDOWN_GRACE` bounds how long a stop waits for work that is under way.

use anyhow::Result;
use e2e::Role::Inventory;
use e2e::{Shop, until};

use crate::{Feed, ensure_no_attempt_spent};

const HANG: &str = "
    create function hang() returns trigger language plpgsql as $$ begin
        perform pg_sleep(3600);
        return null;
    end $$;
    create trigger hang after update on stock execute function hang()";

#[test]
fn a_handler_that_outlasts_a_short_grace_is_cut_off_and_runs_again() -> Result<()> {
    let mut shop = Shop::closed()?;
    shop[Inventory].set("SHUTDOWN_GRACE", "1s").start()?;
    let mut feed = Feed::new(&shop)?;
    shop.db(Inventory).execute(HANG)?;
    feed.more(&shop, 1)?;
    until("the handler to hang", 1, || {
        shop.db(Inventory).connections("wait_event = 'PgSleep'")
    })?;
    // This allows less than the default grace.
    shop[Inventory].stop()?;

    shop.db(Inventory).execute(
        "select pg_terminate_backend(pid) from pg_stat_activity
         where datname = current_database() and wait_event = 'PgSleep';
         drop function hang cascade",
    )?;
    shop[Inventory].start()?;
    feed.finish(&shop)?;
    ensure_no_attempt_spent(&shop)
}

#[test]
fn a_grace_that_is_no_time_is_named() -> Result<()> {
    let mut shop = Shop::closed()?;
    let said = shop[Inventory].set("SHUTDOWN_GRACE", "soon").refusal()?;
    assert!(said.contains("SHUTDOWN_GRACE"), "{said}");
    Ok(())
}
