//! What is bought and supplied, as a pure function of the seed and an order's number.

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// What an order asks for on average.
const MEAN_ITEMS: u64 = 4;
const MEAN_CENTS: u64 = 5_000;

/// The shape of a [`Trade`](super::Trade).
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub seed: u64,
    /// Each places its next order once it has the last one's outcome, or has waited for it.
    pub clients: usize,
    /// The number of SKUs, and of customers.
    pub names: u64,
    /// The most orders a second.
    pub pace: Option<u32>,
    /// The seconds in `Prefer: wait`.
    pub wait: u64,
}

impl Default for Plan {
    /// A light trade, which leaves the machine to the test.
    fn default() -> Self {
        Self {
            seed: 1,
            clients: 16,
            names: 4,
            pace: Some(100),
            wait: 30,
        }
    }
}

/// The body of an order.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Order {
    pub customer_id: String,
    pub items: Vec<Item>,
    pub amount: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Item {
    pub sku: String,
    pub quantity: u64,
}

pub(super) struct Purchase {
    pub order: Order,
    pub cents: u64,
    /// The customer cancels it at once, and so races the saga.
    pub regretted: bool,
}

/// A receipt and a deposit.
pub(super) struct Supply {
    pub sku: String,
    pub items: u64,
    pub customer: String,
    pub cents: u64,
}

impl Plan {
    pub(super) fn purchase(&self, number: u64) -> Purchase {
        let mut rng = Rng::with_seed(Rng::with_seed(self.seed).u64(..) ^ number).fork();
        let items = (0..rng.u8(1..=3))
            .map(|_| Item {
                sku: format!("P{}", rng.u64(..self.names)),
                quantity: rng.u64(1..=3),
            })
            .collect();
        let (customer_id, cents) = (
            format!("U{}", rng.u64(..self.names)),
            rng.u64(1..2 * MEAN_CENTS),
        );
        let order = Order {
            customer_id,
            items,
            amount: money(cents),
        };
        Purchase {
            order,
            cents,
            regretted: rng.u8(..20) == 0,
        }
    }

    /// One receipt and one deposit come with this many orders. Each costs a transaction of its own
    /// where orders share theirs, so a large trade gets fewer and larger supplies.
    fn orders_per_supply(&self) -> u64 {
        (self.names / 4).max(32)
    }

    /// The first round supplies every name once, before any order.
    pub(super) fn supply(&self, turn: u64) -> Supply {
        let name = turn % self.names;
        // A quarter of the names get far less than is asked of them, so they run out all the time.
        let percent = if name.is_multiple_of(4) { 30 } else { 100 };
        let share = |mean| self.orders_per_supply() * mean * percent / 100;
        let (sku, customer) = (format!("P{name}"), format!("U{name}"));
        Supply {
            sku,
            items: share(MEAN_ITEMS),
            customer,
            cents: share(MEAN_CENTS),
        }
    }

    /// The supply that comes just before an order, if any.
    pub(super) fn turn_before(&self, number: u64) -> Option<u64> {
        let turn = number / self.orders_per_supply();
        (number.is_multiple_of(self.orders_per_supply()) && turn >= self.names).then_some(turn)
    }

    /// How many supplies have been made once this many orders are placed.
    pub(super) fn turns(&self, orders: u64) -> u64 {
        orders.div_ceil(self.orders_per_supply()).max(self.names)
    }
}

pub(super) fn money(cents: impl Into<i128>) -> String {
    let cents = cents.into();
    format!(
        "{}{}.{:02}",
        if cents < 0 { "-" } else { "" },
        cents.abs() / 100,
        cents.abs() % 100
    )
}
