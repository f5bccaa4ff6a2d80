//! The orders that have no part in a trouble, and should not notice it.

use std::time::Duration;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;

use crate::{
    contender::Program,
    deployment::Deployment,
    http::Request,
    ledger::{Ledger, Shop},
    load::{self, Load},
    workload::{CUSTOMERS, Fate, Order, Pace, SKUS, Workload},
};

pub const PER_SECOND: f64 = 100.0;
/// No healthy order wants this SKU. It sorts last, so an order locks its other rows before it.
pub const SPARE_SKU: usize = SKUS - 1;
/// No healthy order comes from this customer.
pub const SPARE_CUSTOMER: usize = CUSTOMERS - 1;

pub struct Healthy {
    pub deck: Vec<Order>,
    requests: Vec<Request>,
    /// The job shop has no stock or money.
    pub ledger: Option<Ledger>,
    pub placed: usize,
    /// In microseconds, from the time at which each order was due.
    pub latency: Histogram<u64>,
    patience: Duration,
}

impl Healthy {
    pub async fn open(deployment: &Deployment, seed: u64, patience: Duration) -> Result<Self> {
        let shape = Workload::Calm.shape();
        let mut deck = shape.deck(seed);
        deck.retain(|order| {
            order.customer != SPARE_CUSTOMER && order.lines.iter().all(|line| line.0 != SPARE_SKU)
        });
        let (requests, ledger) = if deployment.program == Some(Program::JobShop) {
            // Its orders have no content, and all are confirmed.
            deck.retain(|order| order.fate == Fate::Confirmed);
            deck.truncate(1);
            (vec![Request::post("/orders".into(), "{}")], None)
        } else {
            let ledger = Ledger::open(&deployment.shop, shape.catalogue()).await?;
            let requests = deck.iter().map(|order| ledger.request(order)).collect();
            (requests, Some(ledger))
        };
        Ok(Self {
            deck,
            requests,
            ledger,
            placed: 0,
            latency: Histogram::new(3)?,
            patience,
        })
    }

    /// Places orders on schedule for this long, and waits for their outcomes.
    pub async fn place(&mut self, shop: &Shop, length: Duration) -> Result<()> {
        let pace = Pace::PerSecond(PER_SECOND);
        let connections = load::connect(&shop.orders, pace).await?;
        let mut load = Load::new(&self.deck, &self.requests, length)?;
        load.drain = self.patience;
        let start = load.start_clock();
        let result = load.run(connections, pace).await;
        self.latency.add(&*load.latency.borrow())?;
        // Leaving out the orders that never ended would flatter a stalled contender. Each has
        // waited at least since the last was due.
        let waited = start.elapsed().saturating_sub(length);
        let unended = load.placed.get() as u64 - load.finished.get();
        if unended > 0 && !waited.is_zero() {
            self.latency.record_n(waited.as_micros() as u64, unended)?;
        }
        self.placed += load.placed.get();
        if let Some(ledger) = &mut self.ledger {
            ledger.book(&self.deck, load.placed.get());
        }
        result.context("healthy orders")
    }
}
