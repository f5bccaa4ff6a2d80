//! Once its database is upgraded, the release can do nothing more, whether it still runs or restarts.

use std::{thread::sleep, time::Duration};

use anyhow::{Result, ensure};
use e2e::Role::{self, Inventory, Order, Payment};
use e2e::{Basket, Instance, Plan, Shop, Trade};
use stack::Port;

use crate::release;
use crate::stored::texts;
use crate::system::use_shop_programs;

/// The constraint that the release breaks when it starts on an upgraded database.
const FENCE: &str = "database_needs_saga_core_0_2_or_later";
/// Long enough for the release to be given all partitions, and to poll its tables many times.
const WATCH: Duration = Duration::from_secs(20);

#[test]
#[ignore = "long: builds the first release"]
fn the_release_does_nothing_after_an_upgrade_under_load() -> Result<()> {
    let mut shop = Shop::closed()?;
    let [order, inventory, payment] = Role::ALL.map(|role| shop.another(role));
    let mut new = [order?, inventory?, payment?];
    let upgraded = (new.iter()).fold((*shop).clone(), |front, instance| front.through(instance));
    use_shop_programs(&mut shop, &release::build()?);
    shop.start(&Role::ALL)?;
    let basket = shop.basket()?;

    // Orders stall on the partitions that the release holds, so clients must not wait for long.
    let plan = Plan {
        wait: 1,
        ..Plan::default()
    };
    let trade = Trade::start(plan, vec![(*shop).clone(), upgraded.clone()])?;
    trade.confirm_more(200)?;
    trade.repeat_server_errors();
    new.iter_mut().try_for_each(Instance::start)?;
    trade.accept_more(100)?;
    let books = trade.stop()?;

    // The new build leaves work of each kind: a record in Kafka, one in the outbox, and a timer.
    new[Inventory as usize].stop()?;
    new[Payment as usize].stop()?;
    let unread = upgraded.place(&basket.order(1, "1.00"))?;
    shop.topics.wait_for(Order, &unread, "OrderCreated")?;
    new[Order as usize].stop()?;
    let overdue = place_without_kafka(&shop, &basket)?;

    let before = effects(&shop)?;
    let answer = shop.orders.post("/orders", basket.order(1, "1.00")).send();
    let accepted = answer.is_ok_and(|answer| answer.status < 500);
    ensure!(!accepted, "the release took an order");
    sleep(WATCH);
    assert_eq!(effects(&shop)?, before, "the running release went on");

    for role in Role::ALL {
        // It may have exited by itself, which is as good.
        shop[role].process()?.stop(e2e::PATIENCE)?;
        let said = shop[role].refusal()?;
        ensure!(said.contains(FENCE), "{role} said: {said}");
    }
    assert_eq!(effects(&shop)?, before, "the restarted release went on");

    // With payment still stopped, the deadline is sure to come first.
    new[Order as usize].start()?;
    upgraded.wait_for(&overdue, "deadline")?;
    new[Inventory as usize].start()?;
    new[Payment as usize].start()?;
    shop.wait_until_idle()?;
    upgraded.wait_for(&unread, "confirmed")?;
    upgraded.check(&basket, 9, "999.00")?;
    books.audit(&upgraded)?;
    new.iter_mut().try_for_each(Instance::ensure_sound)
}

/// Places an order whose event stays in the outbox, and whose deadline passes during [`WATCH`].
fn place_without_kafka(shop: &Shop, basket: &Basket) -> Result<String> {
    let (mut order, no_kafka) = (shop.another(Order)?, Port::reserve()?);
    order.set("KAFKA_BROKERS", no_kafka.address());
    order.set("ORDER_DEADLINE", "10s").start()?;
    let id = shop.through(&order).place(&basket.order(1, "1.00"))?;
    order.kill()?;
    Ok(id)
}

/// All that changes when a service handles, emits or publishes an event.
fn effects(shop: &Shop) -> Result<Vec<String>> {
    let mut effects = Vec::new();
    for (role, own) in Role::ALL.into_iter().zip(["orders", "stock", "accounts"]) {
        for table in [own, "saga.journal", "saga.outbox"] {
            let sql = format!(
                "SELECT concat_ws(' ', '{role} {table}', count(*), sum(hashtext(t::text))) FROM {table} t"
            );
            effects.extend(texts(shop.db(role), &sql)?);
        }
        let (topic, stored) = (role.topic(), shop.db(role).count("saga.pending")?);
        effects.push(format!("{role} saga.pending {stored}"));
        effects.push(format!("{topic} {:?}", shop.topics.ends(&topic)?));
    }
    Ok(effects)
}
