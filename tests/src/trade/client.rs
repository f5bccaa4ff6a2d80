//! One customer's loop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};
use uuid::Uuid;

use super::Progress;
use super::plan::{Plan, money};
use crate::front::Front;
use crate::http::{Answer, Request};
use crate::wait::PATIENCE;

/// How long past its `Prefer: wait` a request may go unanswered, as it does by a frozen service.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Pending,
    Confirmed,
    Cancelled,
}

/// The last that a client was told of an order.
#[derive(Debug, Deserialize)]
pub(super) struct Receipt {
    pub id: Uuid,
    pub status: Status,
    #[serde(skip)]
    pub number: u64,
}

/// What the clients share.
pub(super) struct Market {
    pub plan: Plan,
    pub progress: Progress,
    pub failure: OnceLock<String>,
    /// Whether a 500 is repeated as a 503 is, and not a failure.
    pub repeats_server_errors: AtomicBool,
    fronts: Vec<Front>,
    next: AtomicU64,
    pace: Option<Mutex<Interval>>,
}

impl Market {
    pub fn new(plan: Plan, fronts: Vec<Front>) -> Self {
        let pace = plan.pace.map(|orders| {
            let mut ticks = interval(Duration::from_secs(1) / orders);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Mutex::new(ticks)
        });
        let (progress, failure, next) = Default::default();
        Self {
            plan,
            progress,
            failure,
            repeats_server_errors: false.into(),
            fronts,
            next,
            pace,
        }
    }

    pub async fn client(self: Arc<Self>) -> Result<Vec<Receipt>> {
        let mut receipts = Vec::new();
        while !self.progress.stopping.load(Relaxed) {
            if let Some(pace) = &self.pace {
                pace.lock().await.tick().await;
            }
            let number = self.next.fetch_add(1, Relaxed);
            receipts.push(self.buy(number).await.inspect_err(|error| {
                self.failure
                    .get_or_init(|| format!("order number {number}: {error:#}"));
                self.progress.stopping.store(true, Relaxed);
            })?);
        }
        Ok(receipts)
    }

    pub async fn supply(&self, turn: u64) -> Result<()> {
        let supply = self.plan.supply(turn);
        let path = format!("/stock/{}/receipts", supply.sku);
        let receipt = |front: &Front| front.stock.post(&path, json!({ "quantity": supply.items }));
        self.insist(turn, receipt)
            .await?
            .expect(200)
            .context(path)?;
        let (path, amount) = (
            format!("/accounts/{}/deposits", supply.customer),
            money(supply.cents),
        );
        let deposit = |front: &Front| front.accounts.post(&path, json!({ "amount": amount }));
        self.insist(turn, deposit)
            .await?
            .expect(200)
            .context(path)?;
        Ok(())
    }

    async fn buy(&self, number: u64) -> Result<Receipt> {
        if let Some(turn) = self.plan.turn_before(number) {
            self.supply(turn).await?;
        }
        let purchase = self.plan.purchase(number);
        let body = serde_json::to_string(&purchase.order)?;
        let post = |front: &Front| match purchase.regretted {
            true => front.orders.post("/orders", &body),
            false => front.orders.post("/orders", &body).wait(self.plan.wait),
        };
        let mut receipt: Receipt = self.insist(number, post).await?.success()?;
        if purchase.regretted {
            let path = format!("/orders/{}/cancel", receipt.id);
            let answer = self
                .insist(number + 1, |front| front.orders.post(&path, ""))
                .await?;
            receipt.status = match answer.status {
                409 => Status::Confirmed,
                _ => answer
                    .expect(200)
                    .map(|_| Status::Cancelled)
                    .context(path)?,
            };
        }
        self.progress.accepted.fetch_add(1, Relaxed);
        self.progress
            .confirmed
            .fetch_add((receipt.status == Status::Confirmed).into(), Relaxed);
        Ok(Receipt { number, ..receipt })
    }

    fn repeats(&self, status: u16) -> bool {
        status == 503 || status == 500 && self.repeats_server_errors.load(Relaxed)
    }

    /// Sends a request, with `key` as its idempotency key, until there is an answer to keep.
    async fn insist(&self, key: u64, request: impl Fn(&Front) -> Request) -> Result<Answer> {
        let (started, mut attempt) = (Instant::now(), 0);
        let timeout = Duration::from_secs(self.plan.wait) + SILENCE;
        loop {
            let front = &self.fronts[(key + attempt) as usize % self.fronts.len()];
            let error = match request(front)
                .key(&key.to_string())
                .timeout(timeout)
                .call()
                .await
            {
                Ok(answer) if !self.repeats(answer.status) => return Ok(answer),
                Ok(answer) => anyhow!(answer.text()),
                Err(error) => error,
            };
            if started.elapsed() > 2 * PATIENCE {
                return Err(error.context(format!("{attempt} retries did not help")));
            }
            self.progress.retries.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(50 * attempt.min(10))).await;
            attempt += 1;
        }
    }
}
