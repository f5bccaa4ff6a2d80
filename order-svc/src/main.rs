#[derive(clap::Args)]
struct Own {
    /// How long an order may stay pending before it is cancelled
    #[arg(long, env, default_value = "15m", value_parser = saga_web::duration)]
    order_deadline: std::time::Duration,
}

fn main() -> std::process::ExitCode {
    let service = |own: Own| order_svc::service(own.order_deadline);
    saga_web::app!(port = 8081).run(order_svc::routes(), service)
}
