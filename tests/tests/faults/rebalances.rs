//! Partitions change hands.

use anyhow::Result;
use e2e::Role::{self, Inventory, Payment};
use e2e::{Link, Shop, Trade};

use crate::{Feed, ensure_no_attempt_spent};

#[test]
fn instances_come_and_go_while_events_are_in_flight() -> Result<()> {
    let mut shop = Shop::closed()?;
    shop.set("PARTITIONS", "6");
    shop.start(&Role::ALL)?;
    let trade = Trade::with(&shop)?;
    let mut extras = [shop.another(Inventory)?, shop.another(Payment)?];
    for killed in [false, true] {
        for extra in &mut extras {
            extra.start()?;
            shop.topics.wait_for_members(extra.role, 2)?;
        }
        trade.confirm_more(50)?;
        for extra in &mut extras {
            if killed {
                extra.kill().map(drop)
            } else {
                extra.stop()
            }?;
        }
        trade.confirm_more(20)?;
    }
    trade.finish(&shop)?;
    ensure_no_attempt_spent(&shop)
}

#[test]
fn partitions_that_change_hands_while_paused_are_resumed() -> Result<()> {
    let (shop, proxy, mut feed) = Feed::with_proxied_database()?;

    // The first instance fills up and pauses. It gives a partition away, and gets it back.
    proxy.set(Link::BlackHole);
    feed.more(&shop, Feed::FLOOD)?;
    let mut other = shop.another(Inventory)?;
    other.start()?;
    shop.topics.wait_for_members(Inventory, 2)?;
    let (front, sku) = (shop.through(&other), &feed.basket.sku);
    e2e::until("the other to take over", true, || {
        Ok(front.available(sku)? < Feed::STOCK)
    })?;
    other.stop()?;
    shop.topics.wait_for_members(Inventory, 1)?;
    let committed: i64 = shop
        .topics
        .committed(Inventory, "order.events")?
        .iter()
        .sum();
    let stored = shop.db(Inventory).count("saga.pending")?;
    let handled = shop
        .db(Inventory)
        .count("saga.journal where outcome = 'done'")?;
    assert!(
        committed <= stored + handled,
        "{committed} are committed, {stored} stored and {handled} handled"
    );

    proxy.set(Link::Up);
    feed.more(&shop, 100)?;
    feed.finish(&shop)?;
    ensure_no_attempt_spent(&shop)
}

#[test]
fn a_partition_that_left_while_paused_is_read_when_it_comes_back_later() -> Result<()> {
    let (shop, proxy, mut feed) = Feed::with_proxied_database()?;
    feed.more(&shop, 20)?;
    feed.finish(&shop)?;

    proxy.set(Link::BlackHole);
    feed.more(&shop, 20)?;
    // Longer than an instance waits before it pauses.
    std::thread::sleep(std::time::Duration::from_secs(3));
    feed.more(&shop, 20)?;
    std::thread::sleep(std::time::Duration::from_secs(2));
    let mut other = shop.another(Inventory)?;
    other.start()?;
    let (front, sku) = (shop.through(&other), feed.basket.sku.clone());
    e2e::until("the other to take over", true, || {
        Ok(front.available(&sku)? < Feed::STOCK - 20)
    })?;
    proxy.set(Link::Up);
    feed.finish(&shop)?;

    other.stop()?;
    feed.more(&shop, 100)?;
    feed.finish(&shop)
}

#[test]
fn an_instance_that_dies_with_events_in_hand_has_committed_none_of_them() -> Result<()> {
    let mut shop = Shop::closed()?;
    shop.start(&[Inventory])?;
    let mut feed = Feed::new(&shop)?;
    let lock = shop
        .db(Inventory)
        .hold("begin; select from stock for update")?;
    feed.more(&shop, 200)?;
    e2e::until("a handler to wait", true, || {
        Ok(shop.db(Inventory).connections("wait_event_type = 'Lock'")? > 0)
    })?;
    // Long enough for several commits of offsets.
    std::thread::sleep(std::time::Duration::from_secs(1));
    shop[Inventory].kill()?;
    drop(lock);
    shop.start(&[Inventory])?;
    feed.finish(&shop)
}
