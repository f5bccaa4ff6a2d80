//! The stock and money that a shop should hold, and the check that it does.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::json;

use crate::{
    http::{Endpoint, Request},
    workload::{CENTS, CUSTOMERS, Catalogue, Fate, Order, STOCK},
};

const CONNECTIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);

/// Where an implementation of the contract answers. Orders are spread over its instances.
pub struct Shop {
    pub orders: Vec<Endpoint>,
    pub inventory: Endpoint,
    pub payment: Endpoint,
}

pub struct Ledger {
    /// Starts every name, so that nothing already in the shop is touched.
    tag: String,
    sku_length: usize,
    stock: Vec<i64>,
    cents: Vec<i64>,
}

#[derive(Deserialize)]
struct Stock {
    available: i64,
}

#[derive(Deserialize)]
struct Account {
    balance: String,
}

impl Ledger {
    fn new(Catalogue { skus, sku_length }: Catalogue) -> Self {
        Self {
            tag: crate::unique_name(),
            sku_length,
            stock: vec![STOCK; skus],
            cents: vec![CENTS; CUSTOMERS],
        }
    }

    /// Creates new SKUs and accounts in the shop.
    pub async fn open(shop: &Shop, catalogue: Catalogue) -> Result<Self> {
        let ledger = Self::new(catalogue);
        let receipt = json!({ "quantity": STOCK }).to_string();
        let deposit = json!({ "amount": money(CENTS) }).to_string();
        let receipts = (0..catalogue.skus)
            .map(|n| Request::post(format!("/stock/{}/receipts", ledger.sku(n)), &receipt));
        let deposits = (0..CUSTOMERS).map(|n| {
            Request::post(
                format!("/accounts/{}/deposits", ledger.customer(n)),
                &deposit,
            )
        });
        tokio::try_join!(
            send_all(&shop.inventory, receipts),
            send_all(&shop.payment, deposits)
        )?;
        Ok(ledger)
    }

    pub fn sku(&self, n: usize) -> String {
        format!("{:-<1$}", format!("{}P{n:04}", self.tag), self.sku_length)
    }

    pub fn customer(&self, n: usize) -> String {
        format!("{}U{n:04}", self.tag)
    }

    pub fn request(&self, order: &Order) -> Request {
        let line = |&(sku, quantity)| json!({ "sku": self.sku(sku), "quantity": quantity });
        let items: Vec<_> = order.lines.iter().map(line).collect();
        let body = json!({ "customer_id": self.customer(order.customer), "items": items, "amount": money(order.cents) });
        Request::post("/orders".into(), &body.to_string())
    }

    /// Books the first `placed` orders dealt from the deck.
    pub fn book(&mut self, deck: &[Order], placed: usize) {
        for order in deck.iter().cycle().take(placed) {
            self.book_times(order, 1);
        }
    }

    /// Books an order that was placed so many times.
    pub fn book_times(&mut self, order: &Order, times: i64) {
        if order.fate == Fate::Confirmed {
            self.cents[order.customer] -= times * order.cents;
            for &(sku, quantity) in &order.lines {
                self.stock[sku] -= times * quantity;
            }
        }
    }

    /// Fails unless the shop agrees on every stock level and balance.
    pub async fn audit(&self, shop: &Shop) -> Result<()> {
        let (stock, accounts) = tokio::try_join!(
            send_all(
                &shop.inventory,
                (0..self.stock.len()).map(|n| Request::get(format!("/stock/{}", self.sku(n))))
            ),
            send_all(
                &shop.payment,
                (0..CUSTOMERS).map(|n| Request::get(format!("/accounts/{}", self.customer(n))))
            ),
        )?;
        self.compare(&stock, &accounts)
    }

    fn compare(&self, stock: &[Vec<u8>], accounts: &[Vec<u8>]) -> Result<()> {
        let mut wrong = Vec::new();
        for (n, &expected) in self.stock.iter().enumerate() {
            let Stock { available } =
                serde_json::from_slice(&stock[n]).with_context(|| self.sku(n))?;
            if available != expected {
                wrong.push(format!(
                    "SKU {} has {available}, not {expected}",
                    self.sku(n)
                ));
            }
        }
        for (n, expected) in self.cents.iter().map(|&cents| money(cents)).enumerate() {
            let Account { balance } =
                serde_json::from_slice(&accounts[n]).with_context(|| self.customer(n))?;
            if balance != expected {
                wrong.push(format!(
                    "account {} has {balance}, not {expected}",
                    self.customer(n)
                ));
            }
        }
        ensure!(
            wrong.is_empty(),
            "{} wrong, first: {}",
            wrong.len(),
            wrong[0]
        );
        Ok(())
    }
}

fn money(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

/// The bodies of the answers, in the order of the requests.
async fn send_all(
    endpoint: &Endpoint,
    requests: impl Iterator<Item = Request>,
) -> Result<Vec<Vec<u8>>> {
    let requests: Vec<_> = requests.collect();
    let shares = requests
        .chunks(requests.len().div_ceil(CONNECTIONS))
        .map(async |share| {
            let (mut connection, mut bodies) = (endpoint.connection(), Vec::new());
            for request in share {
                let body = tokio::time::timeout(PATIENCE, connection.send(request)).await;
                bodies.push(
                    body.context("a stock or account request got no answer")??
                        .to_vec(),
                );
            }
            anyhow::Ok(bodies)
        });
    Ok(try_join_all(shares).await?.concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workload::{SKUS, Workload};

    /// Books five orders, two of them confirmed, and compares with a shop that reports these for SKU 3 and account 7.
    fn check(available: i64, balance: &str) -> Result<()> {
        let order = |fate| Order {
            fate,
            customer: 7,
            lines: vec![(3, 2), (3, 1)],
            cents: 1_025,
        };
        let mut ledger = Ledger::new(Workload::Busy.shape().catalogue());
        ledger.book(
            &[Fate::Confirmed, Fate::Declined, Fate::OutOfStock].map(order),
            5,
        );
        let level = |available: i64| json!({ "available": available }).to_string().into_bytes();
        let account = |balance: &str| json!({ "balance": balance }).to_string().into_bytes();
        let (mut stock, mut accounts) = (
            vec![level(STOCK); SKUS],
            vec![account("100000000.00"); CUSTOMERS],
        );
        (stock[3], accounts[7]) = (level(available), account(balance));
        ledger.compare(&stock, &accounts)
    }

    #[test]
    fn only_confirmed_orders_cost_stock_and_money() {
        check(STOCK - 6, "99999979.50").unwrap();
    }

    #[test]
    fn one_cent_is_caught() {
        let error = check(STOCK - 6, "99999979.51").unwrap_err().to_string();
        assert!(
            error.ends_with("U0007 has 99999979.51, not 99999979.50"),
            "{error}"
        );
    }

    #[test]
    fn one_item_is_caught() {
        let error = check(STOCK - 7, "99999979.50").unwrap_err().to_string();
        assert!(
            error.starts_with("1 wrong") && error.contains("P0003"),
            "{error}"
        );
    }

    #[test]
    fn long_names_have_the_length_asked_for() {
        assert_eq!(
            Ledger::new(Workload::Large.shape().catalogue())
                .sku(3)
                .len(),
            64
        );
    }
}
