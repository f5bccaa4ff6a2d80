//! The table `stock`.

use saga_core::{Row, Tx};
use schemas::{Id, Quantity};
use sqlx::Result;

/// The most that receipts can raise a SKU to: the largest integer that every JSON reader keeps
/// exact. The column holds a thousand times more, so stock that is put back always fits.
pub const MAX_AVAILABLE: i64 = (1 << 53) - 1;

/// How many there are of a SKU.
#[derive(Debug, Row)]
#[row(table = "stock", key = sku)]
pub struct Stock {
    pub sku: Id,
    pub available: i64,
}

impl Stock {
    /// None of this SKU.
    pub fn empty(sku: &Id) -> Self {
        Self {
            sku: sku.clone(),
            available: 0,
        }
    }
}

/// Adds a receipt, and gives the new level. Does nothing if that would pass [`MAX_AVAILABLE`].
pub async fn receive(tx: &mut Tx, sku: &Id, quantity: Quantity) -> Result<Option<i64>> {
    let add = sqlx::query_scalar(
        "INSERT INTO stock (sku, available) VALUES ($1, $2)
         ON CONFLICT (sku) DO UPDATE SET available = stock.available + $2
         WHERE stock.available + $2 <= $3
         RETURNING available",
    );
    add.bind(sku.as_str())
        .bind(quantity.get())
        .bind(MAX_AVAILABLE)
        .fetch_optional(tx)
        .await
}

/// How many there are of a SKU, if it exists.
pub async fn available(db: &mut Tx, sku: &Id) -> Result<Option<i64>> {
    let read = sqlx::query_scalar("SELECT available FROM stock WHERE sku = $1");
    read.bind(sku.as_str()).fetch_optional(db).await
}
