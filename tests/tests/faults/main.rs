//! Shops of native processes, with settings of their own, while things go wrong.

mod access;
mod chaos;
#[cfg(target_os = "linux")]
mod clock;
mod commits;
mod connections;
mod database;
mod failing_commits;
mod grace;
mod history;
mod instances;
mod kafka_away;
mod locked_rows;
mod operators;
#[cfg(target_os = "linux")]
mod overload;
mod pooler;
mod rebalances;
mod relay;
mod server_log;
mod settings;
mod shutdown;
mod stages;
mod telemetry;
mod unreadable;
mod wrapped_outages;

use anyhow::Result;
use e2e::{Basket, Link, ProxiedKafka, Proxy, Role, Servers, Shop, until};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use stack::{Kafka, Postgres};

/// A Kafka that tests may break, one test at a time.
fn private_kafka() -> Result<MappedMutexGuard<'static, ProxiedKafka>> {
    static KAFKA: Mutex<Option<ProxiedKafka>> = Mutex::new(None);
    let mut slot = KAFKA.lock();
    let mut kafka = slot
        .take()
        .map_or_else(|| ProxiedKafka::start(Kafka::builder(), 1), Ok)?;
    // The last test may have failed midway.
    kafka.cluster.start_again()?;
    kafka.proxies.set(Link::Up);
    Ok(MutexGuard::map(slot, |slot| slot.insert(kafka)))
}

/// A closed shop on that Kafka. Its services go through the proxies, and the test does not.
fn shop_behind_proxies(kafka: &ProxiedKafka) -> Result<Shop> {
    let mut shop = Shop::on(&Servers {
        brokers: kafka.cluster.brokers(),
        ..Servers::shared()?
    })?;
    shop.set("KAFKA_BROKERS", &kafka.proxies.brokers());
    Ok(shop)
}

/// A PostgreSQL that the test may break, and a closed shop on it.
fn shop_on_own_postgres() -> Result<(Postgres, Shop)> {
    let postgres = Postgres::builder().setting("fsync", "off").start()?;
    let shop = Shop::on(&Servers {
        database_url: postgres.url(),
        ..Servers::shared()?
    })?;
    Ok((postgres, shop))
}

/// Requires that no handler has spent an attempt.
fn ensure_no_attempt_spent(shop: &Shop) -> Result<()> {
    shop.ensure_none("saga.journal where outcome in ('failed', 'dead', 'gave_up')")
}

/// Orders that the test feeds to the inventory service alone, each for one item.
struct Feed {
    basket: Basket,
    fed: i64,
    /// Spaces after each order's JSON.
    padding: usize,
}

impl Feed {
    const STOCK: i64 = 1_000_000;
    /// More than an instance takes in before it pauses its partitions.
    const FLOOD: i64 = 8_000;

    fn new(shop: &Shop) -> Result<Self> {
        let basket = Basket::unknown();
        shop.receive(&basket.sku, Self::STOCK)?;
        Ok(Self {
            basket,
            fed: 0,
            padding: 0,
        })
    }

    /// An inventory service that has joined its group, the proxy to its database, and its feed.
    fn with_proxied_database() -> Result<(Shop, Proxy, Self)> {
        let mut shop = Shop::closed()?;
        let proxy = shop.proxy_database(Role::Inventory)?;
        shop.start(&[Role::Inventory])?;
        let feed = Self::new(&shop)?;
        shop.topics.wait_for_members(Role::Inventory, 1)?;
        Ok((shop, proxy, feed))
    }

    fn more(&mut self, shop: &Shop, orders: i64) -> Result<()> {
        self.fed += orders;
        let order = |_| {
            let mut record = self.basket.created();
            record
                .value
                .get_or_insert_default()
                .extend(vec![b' '; self.padding]);
            record
        };
        shop.topics.write("order.events", (0..orders).map(order))
    }

    /// Waits until all are read, and requires that each took its item once.
    fn finish(&self, shop: &Shop) -> Result<()> {
        shop.topics
            .wait_until_read(Role::Inventory, "order.events")?;
        until("nothing stored", 0, || {
            shop.db(Role::Inventory)
                .count("saga.pending where state <> 'dead'")
        })?;
        assert_eq!(
            Self::STOCK - shop.available(&self.basket.sku)?,
            self.fed,
            "items taken"
        );
        Ok(())
    }
}
