use saga_web::NoSettings;

fn main() -> std::process::ExitCode {
    saga_web::app!(port = 8083).run(payment_svc::routes(), |_: NoSettings| {
        payment_svc::service()
    })
}
