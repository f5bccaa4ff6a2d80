use saga_web::NoSettings;

fn main() -> std::process::ExitCode {
    saga_web::app!(port = 8082).run(inventory_svc::routes(), |_: NoSettings| {
        inventory_svc::service()
    })
}
