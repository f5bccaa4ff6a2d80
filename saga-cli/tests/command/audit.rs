//! Events that are lost, and events that only look it.

use anyhow::{Result, ensure};
use e2e::{Role, Servers, Shop, runtime, until};
use rdkafka::{
    ClientConfig, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions},
};
use serde_json::json;

use crate::shell::{Shell, each};

/// Deletes every record that a service has published so far.
fn delete_records(shop: &Shop, writer: Role) -> Result<()> {
    let brokers = Servers::shared()?.brokers;
    let admin: AdminClient<_> = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .create()?;
    let (topic, mut ends) = (writer.topic(), TopicPartitionList::new());
    for (partition, end) in (0..).zip(shop.topics.ends(&topic)?) {
        ends.add_partition_offset(
            &format!("{}{topic}", shop.topics.prefix()),
            partition,
            Offset::Offset(end),
        )?;
    }
    let deleted = runtime().block_on(admin.delete_records(&ends, &AdminOptions::new()))?;
    Ok(deleted
        .elements()
        .iter()
        .try_for_each(|partition| partition.error())?)
}

fn sent(shop: &Shop, role: Role) -> Result<()> {
    until("an empty outbox", 0, || shop.db(role).count("saga.outbox"))
}

#[test]
fn deleted_records_are_named_and_sent_again_to_no_second_effect() -> Result<()> {
    let mut shop = Shop::open()?;
    let mut shell = Shell::of(&shop);
    let basket = shop.basket()?;
    shop.buy(&basket.order(1, "1.00"), "confirmed")?;
    shop.wait_until_idle()?;

    // Payment alone misses a cancellation, and inventory an order.
    shell.json("pause confirm_order")?;
    let charged = shop.place(&basket.order(2, "20.00"))?;
    shop.topics
        .wait_for(Role::Payment, &charged, "PaymentCompleted")?;
    shop[Role::Payment].stop()?;
    shop.cancel(&charged)?;
    shell.json("resume confirm_order")?;
    shop.topics
        .wait_for(Role::Inventory, &charged, "StockRestored")?;
    shop[Role::Inventory].stop()?;
    let stranded = shop.place(&basket.order(3, "300.00"))?;
    sent(&shop, Role::Order)?;
    until("the order's stored events", 1, || {
        shop.db(Role::Order).count("saga.pending")
    })?;
    shell.run("audit")?;
    delete_records(&shop, Role::Order)?;
    shop.start(&[Role::Inventory, Role::Payment])?;

    shell.run("audit --wait 80s")?;
    shell.run(&format!("forget {charged} --yes"))?;
    shell.run("audit --repair --dry-run --limit 1")?;
    shell.run("audit --repair --wait 80s --reason retention")?;
    shop.wait_for(&stranded, "confirmed")?;
    shop.settles_at(&basket, 6, "699.00")?;
    shell.run("audit --repair")?;
    shell.run(&format!("show {stranded}"))?;
    let cancellations = shop.topics.of_saga(Role::Order, &charged)?;
    let [again] = &cancellations[..] else {
        panic!("{cancellations:?}")
    };
    assert_eq!(
        shell.json(&format!("show {charged}"))?["status"],
        "compensated"
    );
    assert_eq!(again.name(), "OrderCancelled");
    shell.check("audit")
}

#[test]
fn a_saga_that_only_some_services_have_purged_is_no_fault() -> Result<()> {
    let shop = Shop::open()?;
    let basket = shop.basket()?;
    shop.buy(&basket.order(1, "1.00"), "confirmed")?;
    shop.wait_until_idle()?;
    let erased = "saga.erase(array(select id from saga.heads)) n where n = 1";
    until("a purged saga", 1, || {
        shop.db(Role::Inventory).count(erased)
    })?;
    let report = Shell::of(&shop).json("audit")?;
    assert_eq!(
        (&report["sagas"], &report["faults"]),
        (&json!(1), &json!(0))
    );
    Ok(())
}

#[test]
fn an_event_on_its_way_is_never_named() -> Result<()> {
    let shop = Shop::open()?;
    let shell = Shell::of(&shop);
    let basket = shop.basket()?;
    let undecided = |why: &str| {
        let report = shell.json("audit --repair --wait 1s")?;
        let fine = report["faults"] == 0 && report["sent"] == 0;
        ensure!(
            fine && each(&report["undecided"], "why") == [why],
            "{report:#}"
        );
        Ok(())
    };
    let relay = shop
        .db(Role::Order)
        .hold("select pg_advisory_lock(7361, hashtext('order.events'))")?;
    let id = shop.place(&basket.order(1, "1.00"))?;
    // Without the saga's lock, the service can neither handle its record nor store it.
    let lock = format!("select pg_advisory_lock(saga.lock_key('{id}'))");
    let saga = shop.db(Role::Inventory).hold(&lock)?;
    undecided("order has not sent all of its outbox")?;
    drop(relay);
    sent(&shop, Role::Order)?;
    undecided("inventory is 1 record behind")?;
    drop(saga);
    shop.wait_for(&id, "confirmed")?;

    std::thread::scope(|scope| {
        let amounts = ["1.00", "9999.00"].iter().cycle().take(150);
        let trade = scope.spawn(|| {
            shop.receive(&basket.sku, 1_000)?;
            amounts
                .into_iter()
                .try_for_each(|amount| shop.place(&basket.order(1, amount)).map(drop))
        });
        loop {
            assert_eq!(shell.json("audit")?["findings"], json!([]));
            if trade.is_finished() {
                return trade.join().expect("it does not panic");
            }
        }
    })
}

#[test]
fn an_empty_cluster_strands_no_saga() -> Result<()> {
    let mut kafka = stack::Kafka::builder().start()?;
    let mut shop = Shop::on(&Servers {
        brokers: kafka.brokers(),
        ..Servers::shared()?
    })?;
    shop.start(&Role::ALL)?;
    let (shell, basket) = (Shell::of(&shop), shop.basket()?);
    shop.buy(&basket.order(1, "1.00"), "confirmed")?;
    shop.wait_until_idle()?;
    shop[Role::Payment].stop()?;
    let mut ids = Vec::new();
    for amount in ["10.00", "9999.00", "100.00"] {
        ids.push(shop.place(&basket.order(2, amount))?);
    }
    shop.cancel(&ids[2])?;
    until("inventory's steps", 4, || {
        shop.db(Role::Inventory).count("saga.heads")
    })?;
    shell.until(
        &format!("show {}", ids[2]),
        "/services/1/status",
        "compensated",
    )?;
    sent(&shop, Role::Order)?;
    sent(&shop, Role::Inventory)?;

    kafka.wipe()?;
    kafka.start_again()?;
    shop.start(&[Role::Payment])?;
    let mut named = each(&shell.json("audit --wait 80s")?["findings"], "saga");
    named.dedup();
    assert_eq!(named, ids);
    let report = shell.json("audit --repair --wait 80s")?;
    assert_eq!(report["repaired"], report["faults"], "{report:#}");
    for (id, status) in ids.iter().zip(["completed", "compensated", "compensated"]) {
        shell.until_status(id, status)?;
    }
    until("stock and money", (7, "989.00".to_owned()), || {
        shop.holdings(&basket)
    })?;
    assert_eq!(shell.json("audit")?["faults"], 0);
    Ok(())
}

#[test]
fn a_restored_backup_catches_up_and_repeats_nothing_elsewhere() -> Result<()> {
    let mut shop = Shop::open()?;
    let (mut shell, basket) = (Shell::of(&shop), shop.basket()?);
    shop.buy(&basket.order(1, "1.00"), "confirmed")?;
    shop.wait_until_idle()?;
    let name = shop
        .db(Role::Inventory)
        .rows::<(String,)>("select current_database()::text")?
        .remove(0)
        .0;
    let offline = |shop: &mut Shop, statements: &[String]| {
        shop[Role::Inventory].stop()?;
        statements
            .iter()
            .try_for_each(|sql| shop.db(Role::Order).execute(sql))?;
        shop.start(&[Role::Inventory])
    };
    offline(
        &mut shop,
        &[format!("create database {name}_backup template {name}")],
    )?;
    shop.buy(&basket.order(2, "20.00"), "confirmed")?;
    shop.buy(&basket.order(3, "9999.00"), "insufficient_funds")?;
    shop.wait_until_idle()?;
    let restore = [
        format!("drop database {name} with (force)"),
        format!("alter database {name}_backup rename to {name}"),
    ];
    offline(&mut shop, &restore)?;
    shop.check(&basket, 9, "979.00")?;

    shell.run("audit --wait 80s")?;
    shell.run("audit --repair --wait 80s")?;
    shop.settles_at(&basket, 7, "979.00")?;
    shell.run("audit")?;
    shell.check("restore")
}

#[test]
fn an_event_is_not_given_to_a_handler_that_began_after_it() -> Result<()> {
    let mut shop = Shop::open()?;
    let (shell, basket) = (Shell::of(&shop), shop.basket()?);
    shell.json("pause deduct_stock")?;
    let id = shop.place(&basket.order(1, "1.00"))?;
    shop.catch_up()?;
    shop[Role::Inventory].stop()?;
    shop[Role::Payment].stop()?;
    shop.cancel(&id)?;
    sent(&shop, Role::Order)?;
    delete_records(&shop, Role::Order)?;
    shop.db(Role::Payment)
        .execute("update saga.duties set since = now()")?;
    shop.start(&[Role::Inventory])?;
    // Nobody can tell whether the service that is away would take it as new work.
    let refused = shell.text("audit --repair --wait 80s")?;
    assert!(
        refused.contains("or add --force") && refused.ends_with("[exit 2]\n"),
        "{refused}"
    );
    shop.start(&[Role::Payment])?;

    let held = shell.json("audit --repair --wait 80s")?;
    assert_eq!(
        each(&held["findings"], "fault"),
        ["never_handled", "end_never_seen"],
        "{held:#}"
    );
    assert_eq!(held["sent"], 0);
    let forced = shell.json("audit --repair --force --wait 80s")?;
    assert_eq!([&forced["sent"], &forced["repaired"]], [1, 2], "{forced:#}");
    Ok(())
}
