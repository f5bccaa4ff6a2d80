//! A batch has the result of its events one by one, in some order.

use std::{
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use anyhow::anyhow;
use saga_core::{Handler, permanent, prelude::*};

use crate::{
    database::until,
    script::Script,
    world::{World, many},
};

#[derive(Event, Serialize, Deserialize)]
struct Take {
    k: String,
}

#[derive(Event, Serialize, Deserialize)]
struct Taken;

#[derive(Event, Serialize, Deserialize)]
struct SoldOut;

#[step(retries = 0)]
async fn take(
    orders: Vec<Take>,
    script: State<Script>,
    tx: &mut Tx,
) -> Result<Vec<Outcome<Taken, SoldOut>>> {
    script.act(&format!("batch {}", orders.len())).await?;
    let stock = sqlx::query_scalar("SELECT available FROM stock FOR UPDATE");
    let mut available: i32 = stock.fetch_one(&mut *tx).await?;
    let decide = |order: &Take| match (&*order.k, available) {
        ("bad", _) => Err(permanent(anyhow!("a bad order")).into()),
        (_, 0) => reject(SoldOut),
        _ => {
            available -= 1;
            Ok(Taken)
        }
    };
    let results = orders.iter().map(decide).collect();
    let update = sqlx::query("UPDATE stock SET available = $1").bind(available);
    update.execute(&mut *tx).await?;
    let poisoned = orders.iter().any(|order| order.k == "poison");
    anyhow::ensure!(!poisoned, "poison");
    Ok(results)
}

#[tokio::test]
async fn a_batch_with_poison_a_bad_item_and_too_much_demand_sells_exactly_its_stock() {
    let world = World::new().await;
    world
        .sql("CREATE TABLE stock AS SELECT 10 AS available")
        .await;
    let instance = world.start([take::spec()]).await;
    let mut orders = many("s", 30, "Take");
    for (place, k) in [(2, "bad"), (7, "poison")] {
        orders.insert(place, (k.into(), format!("Take {k}")));
    }
    instance.tell_each(orders).await;
    assert_eq!(world.dead_letter("bad").await, "a bad order");
    assert_eq!(world.dead_letter("poison").await, "poison");
    let outcomes = "SELECT outcome, count(*) FROM saga.journal
        WHERE outcome <> 'emitted' GROUP BY 1 ORDER BY 1";
    world
        .expect(outcomes, &["done 10", "rejected 20", "dead 2"])
        .await;
    assert_eq!(world.sql("TABLE stock").await, ["0"]);
    assert_eq!(world.script.tries("batch")[0], "batch 32");
}

#[tokio::test]
async fn slow_events_of_a_plain_handler_with_a_batch_still_run_side_by_side() {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    static MOST: AtomicUsize = AtomicUsize::new(0);

    #[handler(batch = 60)]
    async fn dawdle(_: Take, _: &mut Tx) {
        MOST.fetch_max(RUNNING.fetch_add(1, SeqCst) + 1, SeqCst);
        // Longer than a batch takes further events for, and shorter than one that has stalled.
        tokio::time::sleep(Duration::from_millis(110)).await;
        RUNNING.fetch_sub(1, SeqCst);
    }

    let world = World::new().await;
    let instance = world.start([dawdle::spec()]).await;
    instance.tell_each(many("s", 200, "Take")).await;
    until("events at once", true, async || MOST.load(SeqCst) >= 3).await;
}
