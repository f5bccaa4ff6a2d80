//! Customers who compete for scarce stock and money, and retry each request with its key.

mod books;
mod client;
mod plan;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use crate::front::Front;
use crate::shop::Shop;
use crate::wait::{eventually, runtime};
pub use books::Books;
use client::{Market, Receipt};
pub use plan::Plan;

/// What the clients have seen so far.
#[derive(Debug, Default)]
pub struct Progress {
    /// Orders that the shop accepted.
    pub accepted: AtomicU64,
    /// Orders that were confirmed while their client waited.
    pub confirmed: AtomicU64,
    /// Requests that had to be sent again.
    pub retries: AtomicU64,
    /// No more orders are begun: the trade was stopped, or a client failed.
    pub stopping: AtomicBool,
}

/// Clients at work in the background, in a shop where nobody else orders `P…` for `U…`.
pub struct Trade {
    market: Arc<Market>,
    clients: JoinSet<Result<Vec<Receipt>>>,
}

impl Trade {
    /// A light trade with one instance of each service.
    pub fn with(shop: &Front) -> Result<Self> {
        Self::start(Plan::default(), vec![shop.clone()])
    }

    /// Supplies the shop and starts the clients. A request that fails goes to the next front.
    pub fn start(plan: Plan, fronts: Vec<Front>) -> Result<Self> {
        let _inside = runtime().enter();
        let market = Arc::new(Market::new(plan, fronts));
        (0..plan.names).try_for_each(|turn| runtime().block_on(market.supply(turn)))?;
        let clients = (0..plan.clients).map(|_| market.clone().client()).collect();
        Ok(Self { market, clients })
    }

    /// From now on, a client repeats a request that gets a 500, as it does one that gets a 503.
    pub fn repeat_server_errors(&self) {
        self.market.repeats_server_errors.store(true, Relaxed);
    }

    /// Its counters.
    pub fn progress(&self) -> &Progress {
        &self.market.progress
    }

    /// Waits until this many more orders are confirmed, which takes all three services.
    pub fn confirm_more(&self, orders: u64) -> Result<()> {
        self.wait_for_more("confirmed", &self.progress().confirmed, orders)
    }

    /// Waits until this many more orders are accepted.
    pub fn accept_more(&self, orders: u64) -> Result<()> {
        self.wait_for_more("accepted", &self.progress().accepted, orders)
    }

    fn wait_for_more(&self, what: &str, counter: &AtomicU64, orders: u64) -> Result<()> {
        let goal = counter.load(Relaxed) + orders;
        // A slow machine is no fault, so each order renews the patience.
        while let seen = counter.load(Relaxed)
            && seen < goal
            && !self.progress().stopping.load(Relaxed)
        {
            eventually(&format!("an order to be {what}"), || {
                let moved = counter.load(Relaxed) > seen || self.progress().stopping.load(Relaxed);
                ensure!(moved, "trade has stalled after {seen}");
                Ok(())
            })?;
        }
        self.ensure_no_failure()
    }

    /// Fails if a client has had an answer that breaks the contract.
    pub fn ensure_no_failure(&self) -> Result<()> {
        let failure = self.market.failure.get();
        ensure!(
            failure.is_none(),
            "a client failed: {}",
            failure.map_or("", String::as_str)
        );
        Ok(())
    }

    /// Lets each client finish its order, and returns their records.
    pub fn stop(mut self) -> Result<Books> {
        self.progress().stopping.store(true, Relaxed);
        let clients = runtime().block_on(std::mem::take(&mut self.clients).join_all());
        self.ensure_no_failure()?;
        let receipts = clients.into_iter().collect::<Result<Vec<_>>>()?;
        Books::new(self.market.plan, receipts.into_iter().flatten())
    }

    /// Stops, waits until the shop is idle, and checks every order, SKU and account.
    pub fn finish(self, shop: &Shop) -> Result<()> {
        let books = self.stop()?;
        shop.wait_until_idle()?;
        books.audit(shop).map(drop)
    }
}
