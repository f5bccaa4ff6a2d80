//! What is ordered, and how fast.

use std::str::FromStr;

use clap::ValueEnum;
use serde::Serialize;

pub const SKUS: usize = 1_000;
pub const CUSTOMERS: usize = 2_000;
/// What each SKU and account starts with: more than any run can spend.
pub const STOCK: i64 = 500_000_000;
pub const CENTS: i64 = 100_000_000 * 100;

/// Clients deal from one deck of orders, round and round. This bounds its memory.
const DECK_LINES: usize = 200_000;
const DECK_ORDERS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// 256 clients
    Busy,
    /// 1,024 clients
    Flood,
    /// 256 clients, every order for one SKU
    Hot,
    /// A fixed 200 orders a second
    Calm,
    /// The fixed rate that --rate gives
    Rate,
    /// 256 clients, 20 lines an order
    Long,
    /// 256 clients, 20 lines an order from 20,000 SKUs
    Wide,
    /// 256 clients, orders of about 9 kB
    Large,
    /// 16 clients, the largest orders that the shop takes: about 150 kB
    Huge,
    /// 256 clients, 30% out of stock and 60% declined
    Failing,
    /// No orders: CPU at rest
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pace {
    /// Each client posts its next order when it has the outcome of the last.
    Clients(usize),
    PerSecond(f64),
}

impl Pace {
    pub const BUSY: Self = Self::Clients(256);
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// SKUs in the whole workload, and in one order.
    skus: usize,
    skus_per_order: usize,
    lines: usize,
    /// SKU names are padded to this length.
    sku_length: usize,
    out_of_stock_percent: usize,
    declined_percent: usize,
}

/// The SKUs that a shop is stocked with. Workloads that have the same catalogue share their stock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Catalogue {
    pub skus: usize,
    pub sku_length: usize,
}

impl Workload {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// `None` for the workload whose rate is a setting.
    pub fn pace(self) -> Option<Pace> {
        match self {
            Self::Rate => None,
            Self::Idle => Some(Pace::Clients(0)),
            Self::Calm => Some(Pace::PerSecond(200.0)),
            Self::Huge => Some(Pace::Clients(16)),
            Self::Flood => Some(Pace::Clients(1_024)),
            Self::Busy | Self::Hot | Self::Long | Self::Wide | Self::Large | Self::Failing => {
                Some(Pace::BUSY)
            }
        }
    }

    pub fn shape(self) -> Shape {
        let usual = Shape {
            skus: SKUS,
            skus_per_order: 2,
            lines: 2,
            sku_length: 0,
            out_of_stock_percent: 5,
            declined_percent: 10,
        };
        match self {
            Self::Hot => Shape {
                skus: 1,
                skus_per_order: 1,
                lines: 1,
                ..usual
            },
            Self::Long => Shape {
                skus_per_order: 20,
                lines: 20,
                ..usual
            },
            Self::Wide => Shape {
                skus: 20 * SKUS,
                ..Self::Long.shape()
            },
            Self::Large => Shape {
                lines: 100,
                sku_length: 64,
                ..usual
            },
            Self::Huge => Shape {
                lines: 1_000,
                sku_length: 128,
                ..usual
            },
            Self::Failing => Shape {
                out_of_stock_percent: 30,
                declined_percent: 60,
                ..usual
            },
            Self::Busy | Self::Flood | Self::Calm | Self::Rate | Self::Idle => usual,
        }
    }
}

/// The value of `--rate`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rate {
    PerSecond(f64),
    PercentOfWatermill(f64),
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = text.strip_suffix('%');
        match percent.unwrap_or(text).trim().parse() {
            Ok(n) if (1.0..=1_000.0).contains(&n) && percent.is_some() => {
                Ok(Self::PercentOfWatermill(n))
            }
            Ok(n) if (1.0..=100_000.0).contains(&n) && percent.is_none() => Ok(Self::PerSecond(n)),
            _ => Err(
                "give orders a second (1 to 100000), or a share of Watermill's busy rate (1% to 1000%)",
            ),
        }
    }
}

/// An order's outcome is decided by its content alone, whatever runs beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Confirmed,
    OutOfStock,
    Declined,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    pub fate: Fate,
    pub customer: usize,
    /// SKU and quantity.
    pub lines: Vec<(usize, i64)>,
    pub cents: i64,
}

impl Shape {
    pub fn catalogue(&self) -> Catalogue {
        Catalogue {
            skus: self.skus.max(SKUS),
            sku_length: self.sku_length,
        }
    }

    /// Orders in exactly this shape's proportions, shuffled.
    pub fn deck(&self, seed: u64) -> Vec<Order> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut deck: Vec<Order> = (0..DECK_ORDERS.min(DECK_LINES / self.lines))
            .map(|n| match n % 100 {
                n if n < self.out_of_stock_percent => Fate::OutOfStock,
                n if n < self.out_of_stock_percent + self.declined_percent => Fate::Declined,
                _ => Fate::Confirmed,
            })
            .map(|fate| self.order(fate, &mut rng))
            .collect();
        rng.shuffle(&mut deck);
        deck
    }

    fn order(&self, fate: Fate, rng: &mut fastrand::Rng) -> Order {
        let mut skus = Vec::new();
        while skus.len() < self.skus_per_order {
            let sku = rng.usize(..self.skus);
            if !skus.contains(&sku) {
                skus.push(sku);
            }
        }
        let mut order = Order {
            fate,
            customer: rng.usize(..CUSTOMERS),
            lines: skus
                .iter()
                .cycle()
                .take(self.lines)
                .map(|&sku| (sku, rng.i64(1..=3)))
                .collect(),
            cents: rng.i64(100..10_000),
        };
        match fate {
            Fate::Confirmed => {}
            Fate::OutOfStock => order.lines[rng.usize(..self.lines)].1 = STOCK + 1,
            Fate::Declined => order.cents += CENTS,
        }
        order
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn the_mix_is_exact() {
        for (workload, expected) in [
            (Workload::Busy, [85, 5, 10]),
            (Workload::Large, [85, 5, 10]),
            (Workload::Failing, [10, 30, 60]),
        ] {
            let deck = workload.shape().deck(1);
            let percent =
                |fate| 100 * deck.iter().filter(|order| order.fate == fate).count() / deck.len();
            assert_eq!(
                [Fate::Confirmed, Fate::OutOfStock, Fate::Declined].map(percent),
                expected
            );
        }
    }

    #[test]
    fn only_failing_orders_ask_for_too_much() {
        for order in Workload::Long.shape().deck(1) {
            let short = order.lines.iter().any(|&(_, quantity)| quantity > STOCK);
            assert_eq!(short, order.fate == Fate::OutOfStock);
            assert_eq!(order.cents > CENTS, order.fate == Fate::Declined);
        }
    }

    #[test]
    fn hot_has_one_sku_and_busy_has_all() {
        let skus = |workload: Workload| {
            let lines = workload
                .shape()
                .deck(1)
                .into_iter()
                .flat_map(|order| order.lines);
            lines.map(|(sku, _)| sku).collect::<HashSet<_>>().len()
        };
        assert_eq!((skus(Workload::Hot), skus(Workload::Busy)), (1, SKUS));
    }

    #[test]
    fn the_seed_decides_the_orders() {
        let shape = Workload::Busy.shape();
        assert!(shape.deck(7) == shape.deck(7));
        assert!(shape.deck(7) != shape.deck(8));
    }

    #[test]
    fn a_rate_is_a_number_or_a_percentage() {
        assert_eq!("500".parse(), Ok(Rate::PerSecond(500.0)));
        assert_eq!("80%".parse(), Ok(Rate::PercentOfWatermill(80.0)));
        for bad in ["0", "-5", "NaN", "inf", "%", "fast"] {
            assert!(bad.parse::<Rate>().is_err(), "{bad}");
        }
    }
}
