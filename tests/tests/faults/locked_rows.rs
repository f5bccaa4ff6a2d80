//! Someone leaves a transaction open on one account's row.

use std::time::Duration;

use anyhow::Result;
use e2e::Role::Payment;
use e2e::{Basket, Session, Shop, eventually, together};
use serde_json::json;

use crate::connections::{POOL, ensure_within_pool};
use crate::ensure_no_attempt_spent;

fn lock_account(shop: &Shop, basket: &Basket) -> Result<Session> {
    shop.db(Payment).hold(&format!(
        "set application_name = 'test'; begin; select from accounts where id = '{}' for update",
        basket.customer
    ))
}

#[test]
fn only_that_customers_orders_wait() -> Result<()> {
    let shop = Shop::open()?;
    let (locked, healthy) = (shop.basket()?, shop.basket()?);
    shop.receive(&healthy.sku, 90)?;
    let lock = lock_account(&shop, &locked)?;
    let mut waiting = Vec::new();
    for _ in 0..10 {
        waiting.push(shop.place(&locked.order(1, "1.00"))?);
        together(9, |_| shop.buy(&healthy.order(1, "1.00"), "confirmed"))?;
    }
    for id in &waiting {
        assert_eq!(shop.outcome(id)?, "pending");
    }

    drop(lock);
    for id in &waiting {
        shop.wait_for(id, "confirmed")?;
    }
    shop.check(&locked, 0, "990.00")?;
    shop.check(&healthy, 10, "910.00")?;
    ensure_no_attempt_spent(&shop)
}

#[test]
fn its_deposits_get_503_and_leave_no_connection_behind() -> Result<()> {
    let mut shop = Shop::closed()?;
    shop[Payment].set("DATABASE_CONNECTIONS", POOL).start()?;
    let locked = Basket::unknown();
    shop.deposit(&locked.customer, "1.00")?;
    let lock = lock_account(&shop, &locked)?;
    let path = format!("/accounts/{}/deposits", locked.customer);
    let deposit = || shop.accounts.post(&path, json!({ "amount": "1.00" }));
    for _ in 0..2 {
        together(2 * POOL, |_| deposit().expect(503))?;
    }
    ensure_within_pool(&shop, Payment)?;
    shop.deposit(&Basket::unknown().customer, "1.00")?;

    drop(lock);
    assert_eq!(deposit().expect(200)?["balance"], "2.00");
    Ok(())
}

#[test]
fn clients_that_hang_up_on_it_leave_no_connection_behind() -> Result<()> {
    let mut shop = Shop::closed()?;
    shop[Payment].set("DATABASE_CONNECTIONS", POOL).start()?;
    let locked = Basket::unknown();
    shop.deposit(&locked.customer, "1.00")?;
    let _lock = lock_account(&shop, &locked)?;
    let path = format!("/accounts/{}/deposits", locked.customer);
    for _ in 0..4 {
        let answers = together(POOL, |_| {
            let deposit = shop.accounts.post(&path, json!({ "amount": "1.00" }));
            Ok(deposit.timeout(Duration::from_millis(200)).send())
        })?;
        assert!(answers.iter().flatten().all(|answer| answer.status == 503));
    }
    ensure_within_pool(&shop, Payment)?;
    eventually("another account's deposit", || {
        shop.deposit(&Basket::unknown().customer, "1.00").map(drop)
    })
}
