//! A service keeps within its pool, and makes do with the connections that the server has left.

use anyhow::{Result, ensure};
use e2e::Role::{self, Inventory, Order};
use e2e::{Basket, Servers, Session, Shop, eventually, together, until};
use stack::Postgres;

use crate::{Feed, ensure_no_attempt_spent};

/// A `DATABASE_CONNECTIONS` that a few requests can use up.
pub const POOL: usize = 8;

/// Waits out a moment's overlap, and requires that the server then has at most [`POOL`]
/// connections from the service. Call it while their queries are still stuck.
pub fn ensure_within_pool(shop: &Shop, role: Role) -> Result<()> {
    let own = "backend_type = 'client backend' and application_name <> 'test'";
    eventually("the connections to fit the pool", || {
        let open = shop.db(role).connections(own)?;
        ensure!(open <= POOL as i64, "{role} has {open} connections");
        Ok(())
    })
}

const CLIENTS: usize = 32;
const REQUESTS: usize = 20;

/// A service with the default pool of 16, on a server whose other clients leave it 5 connections.
fn crowded(role: Role) -> Result<(Postgres, Shop, Vec<Session>)> {
    const ALL: usize = 12;
    let postgres = (Postgres::builder().setting("fsync", "off"))
        .setting("max_connections", ALL)
        .start()?;
    let mut shop = Shop::on(&Servers {
        database_url: postgres.url(),
        ..Servers::shared()?
    })?;
    let others = (5..ALL).map(|_| shop.db(role).hold("select"));
    let others = others.collect::<Result<_>>()?;
    shop.start(&[role])?;
    Ok((postgres, shop, others))
}

/// Requires that the service is ready and has spent no attempt. Reading that takes a connection.
fn ensure_unharmed(shop: &mut Shop, role: Role, others: Vec<Session>) -> Result<()> {
    shop[role].api.get("/readyz").expect(200)?;
    drop(others);
    shop[role].stop()?;
    ensure_no_attempt_spent(shop)
}

#[test]
fn records_and_requests_share_five_free_connections() -> Result<()> {
    let (_postgres, mut shop, others) = crowded(Inventory)?;
    let (mut feed, basket) = (Feed::new(&shop)?, Basket::unknown());
    feed.more(&shop, 2_000)?;
    together(CLIENTS, |_| {
        (0..REQUESTS).try_for_each(|_| shop.receive(&basket.sku, 1).map(drop))
    })?;
    assert_eq!(shop.available(&basket.sku)?, (CLIENTS * REQUESTS) as i64);
    until("every order's item", Feed::STOCK - feed.fed, || {
        shop.available(&feed.basket.sku)
    })?;
    ensure_unharmed(&mut shop, Inventory, others)
}

#[test]
fn commands_and_requests_share_five_free_connections() -> Result<()> {
    let (_postgres, mut shop, others) = crowded(Order)?;
    let order = Basket::unknown().order(1, "1.00");
    together(CLIENTS, |_| {
        (0..REQUESTS).try_for_each(|_| {
            assert_eq!(shop.outcome(&shop.place(&order)?)?, "pending");
            Ok(())
        })
    })?;
    until("a record for every order", true, || {
        let sent: i64 = shop.topics.ends("order.events")?.iter().sum();
        Ok(sent >= (CLIENTS * REQUESTS) as i64)
    })?;
    ensure_unharmed(&mut shop, Order, others)
}
