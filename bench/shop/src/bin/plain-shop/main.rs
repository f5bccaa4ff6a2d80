//! The shop's saga in plain handlers, as most users would write it. The routes and tables are
//! those of the shipped services.

mod inventory;
mod order;
mod payment;

use std::{process::ExitCode, time::Duration};

#[derive(clap::Args)]
struct Own {
    /// The service to run
    #[arg(value_parser = ["order", "inventory", "payment"])]
    service: String,
    /// The most events in one transaction
    #[arg(long, env, default_value_t = 1)]
    batch: usize,
    /// How long an order may stay pending before it is cancelled
    #[arg(long, env, default_value = "15m", value_parser = saga_web::duration)]
    order_deadline: Duration,
}

fn main() -> ExitCode {
    let routes = match std::env::args().nth(1).as_deref() {
        Some("inventory") => inventory_svc::routes(),
        Some("payment") => payment_svc::routes(),
        _ => order_svc::routes(),
    };
    saga_web::app!(port = 8081).run(routes, |own: Own| {
        let (service, specs) = match own.service.as_str() {
            "inventory" => inventory::service(),
            "payment" => payment::service(),
            _ => order::service(own.order_deadline),
        };
        specs
            .into_iter()
            .fold(service, |service, spec| service.spec(spec.batch(own.batch)))
    })
}
