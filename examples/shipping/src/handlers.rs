//! Shipping's events, and its part in the order saga.

use saga_core::prelude::*;
use schemas::{OrderCancelled, OrderConfirmed, OrderCreated};

/// An order's goods are in a box. It has no topic, so it stays inside this service.
#[derive(Event, Serialize, Deserialize)]
pub struct ParcelPacked {
    pub order_id: String,
}

/// An order has left the warehouse.
#[derive(Event, Serialize, Deserialize)]
#[event(topic = "shipping.events")]
pub struct ParcelShipped {
    pub order_id: String,
    pub units: i64,
}

/// A row of the table `parcels`.
#[derive(Row)]
#[row(table = "parcels", key = order_id)]
pub struct Parcel {
    order_id: String,
    customer_id: String,
    units: i64,
    status: String,
}

/// Packs an order while the shop is still deciding on it.
#[step]
pub fn pack(
    order: OrderCreated,
    #[key(order.order_id)] parcel: &mut Option<Parcel>,
) -> ParcelPacked {
    *parcel = Some(Parcel {
        order_id: order.order_id.clone(),
        customer_id: order.customer_id.to_string(),
        units: order.items.iter().map(|line| line.quantity.get()).sum(),
        status: "packed".into(),
    });
    ParcelPacked {
        order_id: order.order_id,
    }
}

/// Unpacks what was packed for an order that is cancelled.
#[compensation(undoes = pack, on = [OrderCancelled])]
pub fn unpack(packed: ParcelPacked, #[key(packed.order_id)] parcel: &mut Parcel) {
    parcel.status = "unpacked".into();
}

/// Ships an order that is both packed and confirmed, whichever comes first.
#[handler]
pub fn ship(
    packed: ParcelPacked,
    _: OrderConfirmed,
    #[key(packed.order_id)] parcel: &mut Parcel,
) -> ParcelShipped {
    parcel.status = "shipped".into();
    ParcelShipped {
        order_id: packed.order_id,
        units: parcel.units,
    }
}
