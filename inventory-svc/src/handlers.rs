//! Inventory's step in the order saga, and its undo.

use saga_core::prelude::*;
use schemas::{
    Line, OrderCancelled, OrderCreated, PaymentFailed, Reason, StockDeducted, StockRejected,
    StockRestored, check_order_id,
};

use crate::stock::Stock;

/// Takes all of an order's stock, or none: a rejection discards what has been taken so far.
#[step]
pub fn deduct_stock(
    order: OrderCreated,
    meta: Meta,
    #[keys(order.items.skus())] stock: &mut Rows<Stock>,
) -> Outcome<StockDeducted, StockRejected> {
    check_order_id(&order.order_id, &meta)?;
    for Line { sku, quantity } in order.items.iter() {
        match stock.get_mut(sku) {
            Some(stock) if stock.available >= quantity.get() => stock.available -= quantity.get(),
            Some(_) => return reject(StockRejected::of(&order, sku, Reason::OutOfStock)),
            None => return reject(StockRejected::of(&order, sku, Reason::UnknownSku)),
        }
    }
    Ok(order.into())
}

/// Puts back what was taken, and passes on why. A SKU that someone has deleted comes back.
#[compensation(undoes = deduct_stock, on = [PaymentFailed, OrderCancelled])]
pub fn restore_stock(
    taken: StockDeducted,
    why: Trigger,
    #[keys(taken.items.skus())] stock: &mut Rows<Stock>,
) -> StockRestored {
    for Line { sku, quantity } in taken.items.iter() {
        stock
            .get_or_insert_with(sku, || Stock::empty(sku))
            .available += quantity.get();
    }
    StockRestored {
        order_id: taken.order_id,
        reason: reason_of(&why),
    }
}

/// A trigger whose data cannot be read must not keep the stock from coming back.
pub fn reason_of(trigger: &Trigger) -> Reason {
    #[derive(Deserialize)]
    struct Why {
        reason: Reason,
    }
    trigger
        .event()
        .decode()
        .map_or(Reason::Other, |why: Why| why.reason)
}

#[cfg(test)]
mod tests {
    use saga_core::{Envelope, Stop};
    use serde_json::json;

    use super::*;

    /// What is left of five of the SKU `A`, or why the order is refused.
    fn deduct(lines: &[(&str, i64)]) -> Result<i64, (String, Reason)> {
        let line = |(sku, quantity): &(&str, i64)| json!({ "sku": sku, "quantity": quantity });
        let items: Vec<_> = lines.iter().map(line).collect();
        let order = json!({ "order_id": "1", "customer_id": "U1", "items": items, "amount": "1" });
        let order: OrderCreated = serde_json::from_value(order).unwrap();
        let meta = Meta::new(Envelope::new("1", "order", "e", &order).unwrap());
        let sku = "A".parse().unwrap();
        let mut stock = Rows::from_iter([Stock { sku, available: 5 }]);
        match deduct_stock(order, meta, &mut stock) {
            Ok(_) => Ok(stock.iter().map(|stock| stock.available).sum()),
            Err(Stop::Rejected(short)) => Err((short.sku.unwrap().to_string(), short.reason)),
            Err(Stop::Failed(error)) => panic!("{error}"),
        }
    }

    #[test]
    fn a_sku_named_twice_counts_twice() {
        assert_eq!(deduct(&[("A", 3), ("A", 2)]), Ok(0));
        assert_eq!(
            deduct(&[("A", 3), ("A", 3)]),
            Err(("A".into(), Reason::OutOfStock))
        );
    }

    #[test]
    fn the_first_sku_that_fails_is_named() {
        assert_eq!(
            deduct(&[("A", 1), ("Z", 1), ("A", 9)]),
            Err(("Z".into(), Reason::UnknownSku))
        );
    }
}
