use saga_core::{Event, Meta, Result, permanent};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Id, Lines, Money};

/// An order was placed, and is pending.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "order.events", starts = "order")]
pub struct OrderCreated {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// The account that pays.
    pub customer_id: Id,
    /// What is ordered.
    pub items: Lines,
    /// What it costs in all.
    pub amount: Money,
}

/// An order has its stock and is paid.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "order.events", ends = completed)]
pub struct OrderConfirmed {
    /// The order's id, which is also its saga's.
    pub order_id: String,
}

/// An order was given up. Whoever holds its stock or money gives that back.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "order.events", ends = compensated)]
pub struct OrderCancelled {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// Why.
    #[serde(default)]
    pub reason: Reason,
}

/// All of an order's stock was taken.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "inventory.events")]
pub struct StockDeducted {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// The account that pays.
    pub customer_id: Id,
    /// What was taken.
    pub items: Lines,
    /// What the order costs in all.
    pub amount: Money,
}

impl From<OrderCreated> for StockDeducted {
    fn from(
        OrderCreated {
            order_id,
            customer_id,
            items,
            amount,
        }: OrderCreated,
    ) -> Self {
        Self {
            order_id,
            customer_id,
            items,
            amount,
        }
    }
}

/// None of an order's stock was taken.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "inventory.events")]
pub struct StockRejected {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// Why.
    #[serde(default)]
    pub reason: Reason,
    /// The first SKU that was short or unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sku: Option<Id>,
}

impl StockRejected {
    /// The refusal of `order` because of one of its SKUs.
    pub fn of(order: &OrderCreated, sku: &Id, reason: Reason) -> Self {
        Self {
            order_id: order.order_id.clone(),
            reason,
            sku: Some(sku.clone()),
        }
    }
}

/// An order's stock was put back.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "inventory.events")]
pub struct StockRestored {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// Why the order failed.
    #[serde(default)]
    pub reason: Reason,
}

/// An order was charged.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "payment.events")]
pub struct PaymentCompleted {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// The account that paid.
    pub customer_id: Id,
    /// What it paid.
    pub amount: Money,
}

impl From<StockDeducted> for PaymentCompleted {
    fn from(order: StockDeducted) -> Self {
        Self {
            order_id: order.order_id,
            customer_id: order.customer_id,
            amount: order.amount,
        }
    }
}

/// An order could not be charged.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "payment.events")]
pub struct PaymentFailed {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// Why.
    #[serde(default)]
    pub reason: Reason,
}

impl PaymentFailed {
    /// The failure to charge `order`.
    pub fn of(order: StockDeducted, reason: Reason) -> Self {
        Self {
            order_id: order.order_id,
            reason,
        }
    }
}

/// An order's charge was paid back.
#[derive(Clone, Debug, PartialEq, Event, Serialize, Deserialize, JsonSchema)]
#[event(topic = "payment.events")]
pub struct PaymentRefunded {
    /// The order's id, which is also its saga's.
    pub order_id: String,
    /// The account that was paid.
    pub customer_id: Id,
    /// What it got back.
    pub amount: Money,
}

impl From<PaymentCompleted> for PaymentRefunded {
    fn from(
        PaymentCompleted {
            order_id,
            customer_id,
            amount,
        }: PaymentCompleted,
    ) -> Self {
        Self {
            order_id,
            customer_id,
            amount,
        }
    }
}

/// Why an order failed. A reader takes a reason that it does not know as `other`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    utoipa::ToSchema,
    sqlx::Type,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Reason {
    /// There is too little of a SKU.
    OutOfStock,
    /// A SKU has never been received.
    UnknownSku,
    /// The account holds too little.
    InsufficientFunds,
    /// The account has never had a deposit.
    UnknownAccount,
    /// The order was still pending at its deadline.
    Deadline,
    /// Someone cancelled it.
    Requested,
    /// None of these.
    #[default]
    #[serde(other)]
    Other,
}

/// Fails for good if an event names an order other than its saga's. Only the saga's own lock and
/// history make a step run once, so such an event must change nothing.
pub fn check_order_id(order_id: &str, meta: &Meta) -> Result<()> {
    if order_id == meta.saga_id() {
        return Ok(());
    }
    let saga_id = meta.saga_id();
    Err(permanent(anyhow::anyhow!(
        "order_id is {order_id:?}, but the saga's id is {saga_id:?}"
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn order(quantity: Value, amount: Value) -> serde_json::Result<OrderCreated> {
        let items = json!([{ "sku": "P1", "quantity": quantity, "colour": "red" }]);
        from_value(json!({
            "order_id": "1", "customer_id": "U1", "items": items, "amount": amount, "note": "new",
        }))
    }

    #[test]
    fn new_fields_and_reasons_are_tolerated() {
        assert_eq!(order(json!(2), json!("5")).unwrap().amount.cents(), 500);
        for data in [
            json!({ "order_id": "1" }),
            json!({ "order_id": "1", "reason": "fraud" }),
        ] {
            assert_eq!(
                from_value::<PaymentFailed>(data).unwrap().reason,
                Reason::Other
            );
        }
    }

    #[test]
    fn values_that_would_create_stock_or_money_are_unreadable() {
        assert!(order(json!(-2), json!("5")).is_err());
        assert!(order(json!(i64::MAX), json!("5")).is_err());
        assert!(order(json!(2), json!("-5")).is_err());
        assert!(order(json!(2), json!("184467440737095516.17")).is_err());
    }
}
