//! How an order starts, and the four ways in which it ends.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use saga_core::prelude::*;
use schemas::{
    OrderCancelled, OrderConfirmed, OrderCreated, PaymentCompleted, Reason, StockRejected,
    StockRestored, check_order_id,
};
use uuid::Uuid;

use crate::{
    commands::{CancelOrder, OrderOverdue, PlaceOrder},
    orders::{OrderState, PlacedOrder, Status},
};

/// How long an order may stay pending.
pub struct Deadline(pub Duration);

/// The event that ends an order, or nothing if it had ended before.
pub type Ending<E> = Option<(E, Cancel<OrderOverdue>)>;

/// Stores an order as pending, and sets its deadline.
#[handler]
pub fn place_order(
    posted: PlaceOrder,
    meta: Meta,
    State(deadline): State<Deadline>,
    #[key(order_id(saga_id)?)] order: &mut Option<PlacedOrder>,
) -> Result<(OrderCreated, Timer<OrderOverdue>)> {
    ensure!(order.is_none(), "this order has been placed before");
    *order = Some(PlacedOrder::new(order_id(meta.saga_id())?, &posted)?);
    let created = OrderCreated {
        order_id: meta.saga_id().to_owned(),
        customer_id: posted.customer_id,
        items: posted.items,
        amount: posted.amount,
    };
    Ok((created, Timer::after(deadline.0, OrderOverdue)))
}

/// Confirms an order that is paid, if it is still pending.
#[handler]
pub fn confirm_order(
    paid: PaymentCompleted,
    meta: Meta,
    #[key(order_id(saga_id)?)] order: Option<&mut OrderState>,
) -> Result<Ending<OrderConfirmed>> {
    check_order_id(&paid.order_id, &meta)?;
    let Some(order) = if_pending(order, &meta)? else {
        return Ok(None);
    };
    order.status = Status::Confirmed;
    let order_id = paid.order_id;
    Ok(Some((OrderConfirmed { order_id }, Cancel::all())))
}

/// Inventory holds nothing for an order, and never will.
#[derive(OneOf)]
pub enum NoStock {
    Rejected(StockRejected),
    Restored(StockRestored),
}

/// Cancels an order that got no stock, or lost it because its payment failed.
#[handler]
pub fn reject_order(
    no_stock: NoStock,
    meta: Meta,
    #[key(order_id(saga_id)?)] order: Option<&mut OrderState>,
) -> Result<Ending<OrderCancelled>> {
    let (order_id, reason) = match no_stock {
        NoStock::Rejected(event) => (event.order_id, event.reason),
        NoStock::Restored(event) => (event.order_id, event.reason),
    };
    check_order_id(&order_id, &meta)?;
    cancel(order, &meta, reason)
}

/// Cancels an order on request.
#[handler]
pub fn cancel_order(
    _: CancelOrder,
    meta: Meta,
    #[key(order_id(saga_id)?)] order: Option<&mut OrderState>,
) -> Result<Ending<OrderCancelled>> {
    cancel(order, &meta, Reason::Requested)
}

/// Cancels an order at its deadline.
#[handler]
pub fn expire_order(
    _: OrderOverdue,
    meta: Meta,
    #[key(order_id(saga_id)?)] order: Option<&mut OrderState>,
) -> Result<Ending<OrderCancelled>> {
    cancel(order, &meta, Reason::Deadline)
}

/// Cancels an order, if it is still pending.
fn cancel(
    order: Option<&mut OrderState>,
    meta: &Meta,
    reason: Reason,
) -> Result<Ending<OrderCancelled>> {
    let Some(order) = if_pending(order, meta)? else {
        return Ok(None);
    };
    (order.status, order.reason) = (Status::Cancelled, Some(reason));
    let order_id = meta.saga_id().to_owned();
    Ok(Some((OrderCancelled { order_id, reason }, Cancel::all())))
}

/// An order leaves `pending` once, so of two endings that race, only the first counts.
fn if_pending<'a>(
    order: Option<&'a mut OrderState>,
    meta: &Meta,
) -> Result<Option<&'a mut OrderState>> {
    let order = order.ok_or_else(|| no_such_order(meta.saga_id()))?;
    Ok((order.status == Status::Pending).then_some(order))
}

/// A saga's order. Another spelling of the same UUID is another saga, with another history.
fn order_id(saga_id: &str) -> Result<Uuid> {
    let is_canonical =
        |id: &Uuid| id.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == saga_id;
    Uuid::try_parse(saga_id)
        .ok()
        .filter(is_canonical)
        .ok_or_else(|| no_such_order(saga_id))
}

fn no_such_order(id: &str) -> anyhow::Error {
    permanent(anyhow!("there is no order {id:?}"))
}
