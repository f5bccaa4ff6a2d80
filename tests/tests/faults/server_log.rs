//! What PostgreSQL's log shows of a shop's data when it logs every statement but no parameter.

use anyhow::Result;
use e2e::{Basket, Role, Servers, Shop};
use stack::Postgres;

#[test]
fn no_statement_has_an_orders_id_or_data_in_its_text() -> Result<()> {
    let postgres = (Postgres::builder().setting("fsync", "off"))
        .setting("log_statement", "all")
        .setting("log_parameter_max_length", 0)
        .start()?;
    let mut shop = Shop::on(&Servers {
        database_url: postgres.url(),
        ..Servers::shared()?
    })?;
    shop.start(&[Role::Order])?;
    let stranger = Basket::unknown();
    let cancelled = shop.place(&stranger.order(1, "1.00"))?;
    shop.cancel(&cancelled)?;
    shop.start(&[Role::Inventory, Role::Payment])?;
    let basket = shop.basket()?;
    let confirmed = shop.buy(&basket.order(1, "1.00"), "confirmed")?;
    let refused = shop.buy(&basket.order(11, "1.00"), "out_of_stock")?;
    let undone = shop.buy(&basket.order(1, "5000.00"), "insufficient_funds")?;
    shop.settles_at(&basket, 9, "999.00")?;

    let log = std::fs::read_to_string(postgres.log_path())?;
    assert!(log.contains("saga."), "no statement was logged");
    let ids = [cancelled, confirmed, refused, undone];
    let data = [basket.sku, basket.customer, stranger.sku, stranger.customer];
    for secret in ids.iter().chain(&data) {
        let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        let line = (log.lines()).find(|line| line.contains(secret) || line.contains(&hex));
        assert_eq!(line, None, "the log shows {secret}");
    }
    Ok(())
}
