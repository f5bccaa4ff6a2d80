//! The shop's sagas. Each order has a SKU, an account and an idempotency key that are named after the
//! state in which the release leaves it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use e2e::Role::{self, Inventory, Order, Payment};
use e2e::{Basket, Record, Shop, until};
use serde_json::json;
use stack::Port;

use crate::requests::Requests;
use crate::stored::{wait_for_pending, wait_for_status};
use crate::system::System;

/// Each order's name, the items and money that it asks for, and its outcome in the end. Each has 10
/// items and 1000.00 to draw on.
const ORDERS: [(&str, i64, &str, &str); 12] = [
    ("confirmed", 2, "100.00", "confirmed"),
    ("purged", 2, "100.00", "confirmed"),
    ("rejected", 11, "100.00", "out_of_stock"),
    ("compensated", 2, "1000.01", "insufficient_funds"),
    ("dead", 2, "100.00", "confirmed"),
    ("half-undone", 2, "100.00", "requested"),
    ("undo-paused", 2, "1000.01", "insufficient_funds"),
    ("paused", 2, "100.00", "confirmed"),
    ("too-large", 2, "100.00", "unknown_sku"),
    ("unread", 2, "100.00", "confirmed"),
    ("unsent", 2, "100.00", "confirmed"),
    ("overdue", 2, "100.00", "deadline"),
];
/// What the books say after an order that was confirmed, and after one that was not.
const SOLD: (i64, &str) = (8, "900.00");
const UNSOLD: (i64, &str) = (10, "1000.00");

const UNREADABLE: &[u8] = b"\xff\x00 is no event";

fn basket(name: &str) -> Basket {
    Basket {
        sku: name.into(),
        customer: name.into(),
    }
}

/// Places one of [`ORDERS`], and returns its id.
fn place(shop: &Shop, requests: &mut Requests, name: &str) -> Result<String> {
    let order = ORDERS.iter().find(|order| order.0 == name);
    let (_, items, amount, _) = order.context("no such order")?;
    let mut order = basket(name).order(*items, amount);
    if name == "too-large" {
        // Random names, which compression cannot bring under the topic's limit.
        let line = |_| json!({"sku": e2e::unique("P"), "quantity": items});
        order["items"] = (0..60).map(line).collect();
    }
    requests.post(shop, "/orders", name, order)?;
    requests.order_id(name)
}

/// Leaves sagas in the states that last.
pub fn stage(system: &System, requests: &mut Requests) -> Result<()> {
    let shop = &system.shop;
    for (name, ..) in ORDERS {
        let (items, money) = (json!({"quantity": UNSOLD.0}), json!({"amount": UNSOLD.1}));
        requests.post(shop, &format!("/stock/{name}/receipts"), name, items)?;
        requests.post(shop, &format!("/accounts/{name}/deposits"), name, money)?;
    }
    for name in ["confirmed", "purged", "rejected", "compensated"] {
        shop.ending(&place(shop, requests, name)?)?;
    }
    shop.wait_until_idle()?;
    system.saga(&format!("forget {} --yes", requests.order_id("purged")?))?;

    let inventory = shop.db(Inventory);
    inventory.execute("ALTER TABLE stock ADD CONSTRAINT broken CHECK (sku <> 'dead') NOT VALID")?;
    wait_for_pending(inventory, &place(shop, requests, "dead")?, &["dead"])?;
    inventory.execute("ALTER TABLE stock DROP CONSTRAINT broken")?;

    // This order is cancelled after its payment. The money comes back, and the stock has yet to.
    system.saga("pause restore_stock")?;
    system.saga("pause confirm_order")?;
    let id = place(shop, requests, "half-undone")?;
    wait_for_pending(shop.db(Order), &id, &["paused", "timer"])?;
    shop.cancel(&id)?;
    system.saga("resume confirm_order")?;
    shop.topics.wait_for(Payment, &id, "PaymentRefunded")?;
    wait_for_pending(inventory, &id, &["paused"])?;
    let id = place(shop, requests, "undo-paused")?;
    wait_for_pending(inventory, &id, &["paused"])?;

    // Kafka refuses this order's event and takes the next one's, so the first is set aside.
    let topic = Order.topic();
    shop.topics.configure(&topic, "max.message.bytes", "1200")?;
    until("the limit", "1200", || {
        shop.topics.setting(&topic, "max.message.bytes")
    })?;
    let too_large = place(shop, requests, "too-large")?;

    system.saga("pause charge --service payment")?;
    let id = place(shop, requests, "paused")?;
    wait_for_pending(shop.db(Payment), &id, &["paused"])?;
    wait_for_status(shop.db(Order), &too_large, "stuck")?;

    let unreadable = Record {
        key: Some("unreadable".into()),
        value: Some(UNREADABLE.into()),
        ..Record::default()
    };
    shop.topics.write(&topic, [unreadable])?;
    shop.catch_up()
}

/// Leaves events on their way, in Kafka and in the outbox, and kills the services.
pub fn stage_last(shop: &mut Shop, requests: &mut Requests) -> Result<()> {
    shop[Inventory].kill()?;
    let id = place(shop, requests, "unread")?;
    shop.topics.wait_for(Order, &id, "OrderCreated")?;
    until("the outbox to empty", 0, || {
        shop.db(Order).count("saga.outbox")
    })?;
    shop[Payment].kill()?;
    shop[Order].kill()?;

    let no_kafka = Port::reserve()?;
    shop[Order].set("KAFKA_BROKERS", no_kafka.address());
    for (name, deadline) in [("unsent", "99y"), ("overdue", "15s")] {
        shop[Order].set("ORDER_DEADLINE", deadline).start()?;
        let id = place(shop, requests, name)?;
        shop[Order].kill()?;
        wait_for_pending(shop.db(Order), &id, &["timer"])?;
    }
    ensure!(shop.db(Order).count("saga.outbox")? == 2);
    Ok(())
}

/// Requires that what waited for an operator still does, and then lets it go on.
pub fn finish(system: &System, requests: &Requests) -> Result<()> {
    let shop = &system.shop;
    // Nothing can be paid while `charge` is paused, so this deadline wins whenever it fires.
    shop.wait_for(&requests.order_id("overdue")?, "deadline")?;
    for name in ["unread", "unsent"] {
        shop.settles_at(&basket(name), SOLD.0, UNSOLD.1)?;
    }
    for name in ["paused", "half-undone", "undo-paused"] {
        shop.check(&basket(name), SOLD.0, UNSOLD.1)?;
    }
    let dead = requests.order_id("dead")?;
    wait_for_status(shop.db(Inventory), &dead, "stuck")?;
    shop.check(&basket("dead"), UNSOLD.0, UNSOLD.1)?;
    for reader in Order.others() {
        let letters = shop[reader].api.get("/saga/dead?trouble=unreadable");
        let letters = letters.expect(200)?;
        let kept = json!(saga_core::admin::Payload(UNREADABLE.into())).to_string();
        ensure!(letters.to_string().contains(&kept), "{reader}: {letters}");
    }

    // These repeats meet events that are still stored, and the later ones meet finished sagas.
    repeat_everything(shop, requests)?;
    system.saga(&format!("dead retry --saga {dead}"))?;
    system.saga("resume charge --service payment")?;
    system.saga("resume restore_stock")?;
    for (name, ..) in ORDERS {
        shop.ending(&requests.order_id(name)?)?;
    }
    repeat_everything(shop, requests)?;
    system.saga("dead discard --trouble unreadable --yes")?;
    Ok(())
}

/// Delivers every record again, and makes every request again.
fn repeat_everything(shop: &Shop, requests: &Requests) -> Result<()> {
    for topic in Role::ALL.map(Role::topic) {
        shop.topics.write(&topic, shop.topics.read(&topic)?)?;
    }
    requests.repeat(shop, "purged")?;
    shop.catch_up()
}

/// Waits until the shop is idle, and requires that each thing was done exactly once.
pub fn check(shop: &Shop, requests: &Requests) -> Result<()> {
    shop.wait_until_idle()?;
    ensure!(shop.db(Order).count("orders")? == i64::try_from(ORDERS.len())?);
    for (name, _, _, outcome) in ORDERS {
        let id = requests.order_id(name)?;
        shop.wait_for(&id, outcome).context(name)?;
        let ((stock, money), status) = match outcome {
            "confirmed" => (SOLD, "completed"),
            _ => (UNSOLD, "compensated"),
        };
        shop.check(&basket(name), stock, money).context(name)?;
        for db in Role::ALL.map(|role| shop.db(role)) {
            if name == "purged" {
                let known = db.count(&format!("saga.sagas WHERE saga_id = '{id}'"))?;
                ensure!(known == 0, "the purged saga is back in {}", db.name());
            } else {
                wait_for_status(db, &id, status).context(name)?;
            }
        }
    }

    // An event may be sent again, but only under its first id.
    let mut ids = BTreeMap::<_, BTreeSet<_>>::new();
    for topic in Role::ALL.map(Role::topic) {
        for record in shop.topics.read(&topic)? {
            let event = (record.saga().to_owned(), record.name().to_owned());
            let id = record.header("ce_id").to_owned();
            ids.entry(event).or_default().insert(id);
        }
    }
    ids.retain(|_, ids| ids.len() > 1);
    ensure!(ids.is_empty(), "events were emitted twice: {ids:?}");
    Ok(())
}
