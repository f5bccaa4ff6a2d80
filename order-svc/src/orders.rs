//! The table `orders`.

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use saga_core::{Row, Tx};
use schemas::{Id, Line, Lines, Money, Reason};
use serde::{Deserialize, Serialize};
use sqlx::{Row as _, postgres::PgRow};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::commands::PlaceOrder;

/// A page of long orders ends early, once its lines take this many bytes.
const MAX_PAGE_BYTES: usize = 1 << 20;

/// Where an order stands. It leaves `pending` once, for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum Status {
    Pending,
    Confirmed,
    Cancelled,
}

/// An order.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Order {
    /// Also the id of its saga.
    pub id: Uuid,
    pub status: Status,
    /// Present if it is cancelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<Reason>,
    pub customer_id: Id,
    #[schema(value_type = Vec<Line>)]
    pub items: Lines,
    pub amount: Money,
}

/// Some orders, newest first.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct Page {
    pub orders: Vec<Order>,
    /// Pass it as `after` to get the next page. Null on the last one.
    #[schema(required)]
    pub next: Option<String>,
}

impl Order {
    /// A new order.
    pub fn pending(
        id: Uuid,
        PlaceOrder {
            customer_id,
            items,
            amount,
        }: PlaceOrder,
    ) -> Self {
        Self {
            id,
            status: Status::Pending,
            reason: None,
            customer_id,
            items,
            amount,
        }
    }

    fn from_row(row: &PgRow) -> Result<Self> {
        Ok(Self {
            id: row.try_get("id")?,
            status: row.try_get("status")?,
            reason: row.try_get("reason")?,
            customer_id: row.try_get("customer_id")?,
            items: serde_json::from_str(row.try_get("items")?)?,
            amount: Money::from_cents(row.try_get("amount_cents")?).context("a bad amount")?,
        })
    }
}

/// An order as it is first stored. The table makes it pending.
#[derive(Debug, Row)]
#[row(table = "orders", key = id)]
pub struct PlacedOrder {
    pub id: Uuid,
    pub customer_id: Id,
    /// JSON, which is only ever read whole.
    pub items: String,
    pub amount_cents: i64,
}

impl PlacedOrder {
    pub fn new(id: Uuid, posted: &PlaceOrder) -> Result<Self> {
        Ok(Self {
            id,
            customer_id: posted.customer_id.clone(),
            items: serde_json::to_string(&posted.items)?,
            amount_cents: posted.amount.cents(),
        })
    }
}

/// The part of an order that changes.
#[derive(Debug, Row)]
#[row(table = "orders", key = id)]
pub struct OrderState {
    pub id: Uuid,
    pub status: Status,
    pub reason: Option<Reason>,
}

/// Reads an order.
pub async fn find(db: &mut Tx, id: Uuid) -> Result<Option<Order>> {
    let find = sqlx::query(
        "SELECT id, status::text, reason, customer_id, items, amount_cents FROM find_order($1)",
    );
    find.bind(id)
        .fetch_optional(db)
        .await?
        .as_ref()
        .map(Order::from_row)
        .transpose()
}

/// Reads up to `size` orders that are older than the one numbered `after`.
pub async fn list(
    db: &mut Tx,
    status: Option<Status>,
    after: Option<i64>,
    size: u32,
) -> Result<Page> {
    let list = sqlx::query(
        "SELECT number, id, status::text, reason, customer_id, items, amount_cents
         FROM list_orders($1::order_status, $2, $3)",
    );
    // One more, to learn whether a next page exists.
    let list = list
        .bind(status)
        .bind(after.unwrap_or(i64::MAX))
        .bind(i64::from(size) + 1);
    let mut rows = list.fetch(db);
    let (mut page, mut bytes, mut last) = (Page::default(), 0, 0_i64);
    while let Some(row) = rows.try_next().await? {
        if page.orders.len() == size as usize || bytes >= MAX_PAGE_BYTES {
            page.next = Some(last.to_string());
            continue;
        }
        bytes += row.try_get::<&str, _>("items")?.len();
        last = row.try_get("number")?;
        page.orders.push(Order::from_row(&row)?);
    }
    Ok(page)
}
