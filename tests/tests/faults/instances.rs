//! Several instances of one service.

use std::thread;

use anyhow::Result;
use e2e::Role::{self, Inventory, Order, Payment};
use e2e::{Plan, Servers, Shop, Trade, together, unique, until};
use serde_json::json;
use stack::Port;

#[test]
fn five_instances_start_on_an_empty_database_at_once() -> Result<()> {
    let shop = Shop::closed()?;
    // None can begin to migrate until all have come that far.
    let database = shop.db(Inventory);
    let mut gate = database.hold("begin; create schema saga")?;
    let mut instances = together(5, |_| {
        let mut instance = shop.another(Inventory)?;
        instance.spawn().map(|()| instance)
    })?;
    until("all to wait", 5, || {
        database.connections("wait_event_type = 'Lock'")
    })?;
    gate.execute("rollback")?;
    for (count, instance) in (1..).zip(&mut instances) {
        instance.wait_for("/readyz")?;
        assert_eq!(shop.through(instance).receive("P1", 1)?["available"], count);
        assert!(
            !instance.log().contains("ERROR"),
            "{instance} logged an error"
        );
        instance.ensure_sound()?;
    }
    assert_eq!(shop.db(Inventory).count("saga.migrations")?, 2);
    shop.topics.wait_for_members(Inventory, 5).map(drop)
}

#[test]
fn a_service_creates_its_topics_with_six_partitions() -> Result<()> {
    let mut shop = Shop::with_settings(&Servers::shared()?, &[])?;
    shop.start(&[Payment])?;
    for role in Role::ALL {
        until("a topic", 6, || {
            Ok(shop.topics.replicas(&role.topic())?.len())
        })?;
    }
    Ok(())
}

#[test]
fn a_waiting_client_hears_what_another_instance_decides() -> Result<()> {
    let mut shop = Shop::open()?;
    // This one cannot reach Kafka, so the other both sends its events and hears the answers.
    let (mut deaf, nowhere) = (shop.another(Order)?, Port::reserve()?);
    deaf.set("KAFKA_BROKERS", nowhere.address()).start()?;
    let (basket, orders) = (shop.basket()?, deaf.api.clone());
    let post = |quantity| {
        orders
            .post("/orders", basket.order(quantity, "299.00"))
            .wait(60)
            .expect(201)
    };
    assert_eq!(post(2)?["status"], "confirmed");
    assert_eq!(post(9)?["reason"], "out_of_stock");

    shop[Payment].stop()?;
    let cancelled = thread::scope(|scope| {
        let waiting = scope.spawn(|| post(3));
        until("the stock to be taken", 5, || shop.available(&basket.sku))?;
        let pending = shop.orders.get("/orders?status=pending").expect(200)?;
        shop.cancel(pending["orders"][0]["id"].as_str().unwrap())?;
        waiting.join().unwrap()
    })?;
    assert_eq!(cancelled["reason"], "requested");
    shop.start(&[Payment])?;
    shop.wait_until_idle()?;
    shop.check(&basket, 8, "701.00")
}

#[test]
fn one_key_sent_to_two_instances_at_once_counts_once() -> Result<()> {
    let shop = Shop::open()?;
    let (mut order, mut inventory) = (shop.another(Order)?, shop.another(Inventory)?);
    order.start()?;
    inventory.start()?;
    let (basket, fronts) = (
        shop.basket()?,
        [shop.clone(), shop.through(&order).through(&inventory)],
    );
    for _ in 0..10 {
        let key = unique("key");
        let answers = together(6, |index| {
            let (front, path) = (
                &fronts[index % 2],
                format!("/stock/{}/receipts", basket.sku),
            );
            front
                .stock
                .post(&path, json!({ "quantity": 3 }))
                .key(&key)
                .expect(200)?;
            front
                .orders
                .post("/orders", basket.order(1, "1.00"))
                .key(&key)
                .wait(60)
                .expect(201)
        })?;
        assert_eq!(answers.iter().find(|answer| **answer != answers[0]), None);
    }
    shop.settles_at(&basket, 30, "990.00")
}

#[test]
fn a_rolling_restart_under_load_fails_no_request_and_no_saga() -> Result<()> {
    let mut shop = Shop::open()?;
    let (mut twins, mut front) = (Vec::new(), shop.clone());
    for role in Role::ALL {
        let mut twin = shop.another(role)?;
        twin.start()?;
        front = front.through(&twin);
        twins.push(twin);
    }
    let trade = Trade::start(Plan::default(), vec![shop.clone(), front])?;
    for twin in &mut twins {
        for instance in [&mut shop[twin.role], twin] {
            trade.confirm_more(20)?;
            instance.stop()?;
            instance.start()?;
        }
    }
    trade.confirm_more(20)?;
    trade.finish(&shop)?;
    crate::ensure_no_attempt_spent(&shop)
}
