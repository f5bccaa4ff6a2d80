//! A service for the troubles that the shop cannot have: bad data, slow steps, a very long saga
//! and crashes. `KIND` picks the kind of its handlers.

mod batch;
mod call;
mod events;
mod flows;
mod function;
mod job;
mod plain;
mod routes;

use std::{env, process::ExitCode, sync::atomic::Ordering::Relaxed};

use anyhow::{Context, Result, bail};
use saga_core::{Service, spec::Spec};
use saga_web::NoSettings;

use crate::{
    call::Gateway,
    events::{SlowRecord, SlowRow},
    flows::Flows,
};

/// The most that `batch = N` allows.
const BATCH: usize = 60;

fn main() -> Result<ExitCode> {
    job::HANG.store(env::var_os("HANG").is_some(), Relaxed);
    let kind = env::var("KIND").context("KIND is not set")?;
    let flows = (kind == "flow").then(Flows::new).transpose()?;
    let service = Service::new("jobs").migrations(job::migrations());
    let service = match (&flows, kind.as_str()) {
        // A flow waits for each event type once, so the long saga needs a handler.
        (Some(flows), _) => (service.flow(&flows.work).flow(&flows.slow)).handle::<plain::tick>(),
        (_, "function") => with_handlers(service, function::specs()),
        (_, "batch") => with_handlers(service, batch::specs()),
        (_, "plain") => with_handlers(service, plain::specs()),
        (_, "batched") => with_handlers(service, plain::specs().map(|spec| spec.batch(BATCH))),
        (_, "call") => {
            let url = env::var("DATABASE_URL").context("DATABASE_URL is not set")?;
            with_handlers(service.state(Gateway::new(url)), call::specs())
        }
        _ => bail!("KIND must be function, batch, plain, batched, flow or call"),
    };
    Ok(saga_web::app!(port = 8081).run(routes::routes(flows), |_: NoSettings| service))
}

fn with_handlers(service: Service, specs: [Spec; 3]) -> Service {
    let service = (service.emits::<SlowRecord>().emits::<SlowRow>())
        .handle::<plain::place>()
        .handle::<plain::note_refusal>();
    specs.into_iter().fold(service, Service::spec)
}
