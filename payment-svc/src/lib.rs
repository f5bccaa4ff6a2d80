//! The shop's payment service: charges an order, and refunds it if the order is cancelled.

pub mod accounts;
pub mod balance;
pub mod handlers;
mod routes;

use saga_core::Service;
use schemas::OrderConfirmed;
use sqlx::migrate::Migrator;

pub use routes::routes;

/// The service, with its handlers and migrations.
pub fn service() -> Service {
    Service::new("payment")
        .handle::<handlers::charge>()
        .handle::<handlers::refund>()
        .watch::<OrderConfirmed>()
        .migrations(migrations())
}

/// Its tables.
pub fn migrations() -> Migrator {
    saga_web::with_idempotency_keys(sqlx::migrate!())
}
