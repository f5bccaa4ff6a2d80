//! Timers run on the database's clock, and outlive processes.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use e2e::Role::{self, Inventory, Order, Payment};
use e2e::{Instance, Shop};

/// A little over an hour, which is as far ahead as Kafka accepts a record's time.
const SKEW_MINUTES: i64 = 65;

/// The library that moves a process's clock.
static SKEW: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join("skew.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/skew.c");
    let mut cc = Command::new("cc");
    cc.args([
        "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", source, "-ldl", "-o",
    ]);
    stack::output(cc.arg(&library)).expect("cannot compile skew.c");
    library
});

/// Starts an instance whose wall clock is wrong.
fn start_skewed(instance: &mut Instance, minutes: i64) -> Result<()> {
    instance
        .set("LD_PRELOAD", SKEW.display())
        .set("SKEW_SECONDS", 60 * minutes)
        .start()?;
    let answer = instance.api.get("/healthz").send()?;
    let its_time = jiff::fmt::rfc2822::parse(answer.header("date"))?.timestamp();
    let off = its_time.duration_since(jiff::Timestamp::now()).as_mins();
    assert!(
        (off - minutes).abs() <= 2,
        "its clock is off by {off} minutes"
    );
    Ok(())
}

fn a_wrong_clock_changes_nothing(minutes: i64) -> Result<()> {
    let mut shop = Shop::closed()?;
    // By a clock that is an hour ahead, both have passed at once.
    shop.set("RETENTION", "30m");
    shop[Order].set("ORDER_DEADLINE", "30m");
    start_skewed(&mut shop[Order], minutes)?;
    let basket = e2e::Basket::unknown();
    let waiting = shop.place(&basket.order(2, "299.00"))?;

    // By a clock that is an hour behind, this one is far off.
    shop[Order].kill()?;
    start_skewed(shop[Order].set("ORDER_DEADLINE", "300ms"), minutes)?;
    let post = |shop: &Shop| {
        shop.orders
            .post("/orders", basket.order(1, "1.00"))
            .key("k")
            .wait(60)
            .expect(201)
    };
    let expired = post(&shop)?;
    assert_eq!(expired["reason"], "deadline");

    // Each start looks for what is due and what is old.
    shop[Order].kill()?;
    start_skewed(&mut shop[Order], minutes)?;
    sleep(Duration::from_secs(1));
    assert_eq!(shop.outcome(&waiting)?, "pending");
    assert_eq!(post(&shop)?, expired);
    let due = "saga.pending where due between now() + '25 min' and now() + '30 min'";
    assert_eq!(shop.db(Order).count(due)?, 1);
    assert_eq!(shop.db(Order).count("saga.tombstones")?, 0);

    // Its events are new to services whose clocks are right.
    shop.start(&[Inventory, Payment])?;
    shop.wait_for(&waiting, "unknown_sku")?;
    shop.wait_until_idle()
}

#[test]
fn a_clock_an_hour_ahead_changes_nothing() -> Result<()> {
    a_wrong_clock_changes_nothing(SKEW_MINUTES)
}

#[test]
fn a_clock_an_hour_behind_changes_nothing() -> Result<()> {
    a_wrong_clock_changes_nothing(-SKEW_MINUTES)
}

#[test]
fn a_deadline_that_passes_with_no_instance_running_fires_once() -> Result<()> {
    let mut shop = Shop::closed()?;
    shop[Order].set("ORDER_DEADLINE", "2s").start()?;
    let id = shop.place(&e2e::Basket::unknown().order(1, "1.00"))?;
    shop[Order].kill()?;
    sleep(Duration::from_secs(2));

    let mut other = shop.another(Order)?;
    other.spawn()?;
    shop.start(&[Order])?;
    shop.wait_for(&id, "deadline")?;
    shop.start(&Role::ALL[1..])?;
    shop.wait_until_idle()?;
    assert_eq!(
        shop.topics.story(Order, &id)?,
        ["OrderCreated", "OrderCancelled"]
    );
    Ok(())
}

#[test]
fn a_key_is_forgotten_after_the_retention_time() -> Result<()> {
    let mut shop = Shop::closed()?;
    shop[Inventory].set("RETENTION", "1s").start()?;
    let receipt = || {
        shop.stock
            .post("/stock/P1/receipts", r#"{"quantity":5}"#)
            .key("k")
    };
    e2e::until("the key to count again", 10, || {
        Ok(receipt().expect(200)?["available"].clone())
    })
}
