//! Payment's step in the order saga, and its undo.

use saga_core::prelude::*;
use schemas::{
    OrderCancelled, PaymentCompleted, PaymentFailed, PaymentRefunded, Reason, StockDeducted,
    check_order_id,
};

use crate::accounts::Account;

/// Charges an order to its customer's account.
#[step]
pub fn charge(
    order: StockDeducted,
    meta: Meta,
    #[key(order.customer_id)] account: Option<&mut Account>,
) -> Outcome<PaymentCompleted, PaymentFailed> {
    check_order_id(&order.order_id, &meta)?;
    match account {
        Some(account) if account.balance >= order.amount.into() => {
            account.balance -= order.amount;
            Ok(order.into())
        }
        Some(_) => reject(PaymentFailed::of(order, Reason::InsufficientFunds)),
        None => reject(PaymentFailed::of(order, Reason::UnknownAccount)),
    }
}

/// Pays back what was charged. An account that someone has deleted comes back.
#[compensation(undoes = charge, on = [OrderCancelled])]
pub fn refund(
    paid: PaymentCompleted,
    #[key(paid.customer_id)] account: &mut Option<Account>,
) -> PaymentRefunded {
    let account = account.get_or_insert_with(|| Account::empty(&paid.customer_id));
    account.balance += paid.amount;
    paid.into()
}

#[cfg(test)]
mod tests {
    use saga_core::{Envelope, Stop};

    use super::*;

    #[test]
    fn an_account_pays_for_orders_until_it_is_empty() -> Result<()> {
        let mut account = Account::empty(&"U1".parse().unwrap());
        account.balance += "10".parse().unwrap();
        for (amount, refused) in [("6", false), ("4.01", true), ("4", false), ("0.01", true)] {
            let order: StockDeducted = serde_json::from_value(serde_json::json!({
                "order_id": "1", "customer_id": "U1", "items": [{ "sku": "P1", "quantity": 1 }], "amount": amount,
            }))?;
            let meta = Meta::new(Envelope::new("1", "inventory", "e", &order)?);
            let reason = match charge(order, meta, Some(&mut account)) {
                Ok(_) => None,
                Err(Stop::Rejected(failed)) => Some(failed.reason),
                Err(Stop::Failed(error)) => return Err(error),
            };
            assert_eq!(reason, refused.then_some(Reason::InsufficientFunds));
        }
        assert_eq!(account.balance.to_string(), "0.00");
        Ok(())
    }
}
