//! Bugs that are planted in the shop, to prove that a simulation can fail.

use inventory_svc::stock::Stock;
use order_svc::{commands::OrderOverdue, handlers as order};
use saga_core::{Handler, prelude::*, testing::simulate};
use schemas::{OrderConfirmed, PaymentCompleted, PaymentFailed, StockDeducted};

use crate::{assert_has, shop};

/// The report of the first seed that fails, with `planted` in the place of one service.
async fn failure(place: usize, planted: Service) -> String {
    let result = simulate(0..200, async |seed| {
        let mut services = shop::services();
        services[place] = planted.clone();
        shop::trade(seed, services).await.map(drop)
    });
    let report = result.await.expect_err("no seed found the bug").to_string();
    println!("{report}");
    report
}

#[tokio::test]
async fn a_missing_refund_is_caught() {
    let payment = Service::new("payment")
        .handle::<payment_svc::handlers::charge>()
        .watch::<OrderConfirmed>()
        .migrations(payment_svc::migrations());
    let parts = [
        "but the confirmed orders leave",
        "charge(StockDeducted) done",
        "OrderCancelled",
        "Replay it with SAGA_SEED=",
    ];
    assert_has(&failure(2, payment).await, &parts);
}

/// Confirms an order without asking whether it is still pending.
#[handler]
async fn confirm_blindly(
    paid: PaymentCompleted,
    tx: &mut Tx,
) -> Result<(OrderConfirmed, Cancel<OrderOverdue>)> {
    let order_id = paid.order_id;
    let sql = "UPDATE orders SET status = 'confirmed', reason = NULL WHERE id = $1::uuid";
    sqlx::query(sql).bind(&order_id).execute(tx).await?;
    Ok((OrderConfirmed { order_id }, Cancel::all()))
}

#[tokio::test]
async fn a_blind_confirm_is_caught() {
    let orders = Service::new("order")
        .handle::<order::place_order>()
        .handle::<confirm_blindly>()
        .handle::<order::reject_order>()
        .handle::<order::cancel_order>()
        .handle::<order::expire_order>()
        .state(order::Deadline(shop::DEADLINE))
        .migrations(order_svc::migrations());
    let parts = ["did not end once", "confirm_blindly(PaymentCompleted) done"];
    assert_has(&failure(0, orders).await, &parts);
}

/// Forgets that an order can also be cancelled.
#[compensation(undoes = inventory_svc::handlers::deduct_stock, on = [PaymentFailed])]
fn restore_if_unpaid(
    taken: StockDeducted,
    why: Trigger,
    #[keys(taken.items.skus())] stock: &mut Rows<Stock>,
) {
    inventory_svc::handlers::restore_stock(taken, why, stock);
}

#[tokio::test]
async fn a_missing_trigger_breaks_a_built_in_invariant() {
    let inventory = Service::new("inventory")
        .handle::<inventory_svc::handlers::deduct_stock>()
        .spec(restore_if_unpaid::spec())
        .migrations(inventory_svc::migrations());
    let parts = ["NoStepStanding", "deduct_stock stands in inventory"];
    assert_has(&failure(1, inventory).await, &parts);
}
