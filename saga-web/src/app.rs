//! A service's life: settings, start, serving and shutdown.

use std::{
    process::ExitCode,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result};
use axum::Router;
use futures_util::future::LocalBoxFuture;
use saga_core::{Kafka, Service};
use sqlx::PgPool;
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    AppState, Db, Problem, Routes, idempotency, middleware, oneshot, openapi,
    probes::{self, Probes},
    server,
    settings::Settings,
    telemetry,
};

/// After a signal, requests under way get this long. The engine stops after them.
const REQUEST_GRACE: Duration = Duration::from_secs(3);

pub(crate) type Load =
    Box<dyn FnOnce(Service, PgPool, CancellationToken) -> LocalBoxFuture<'static, Result<Service>>>;

/// A service's binary. Make one with [`app!`](crate::app!).
#[derive(Clone, Copy, Debug)]
pub struct App {
    /// Its name in `--help` and in its OpenAPI document.
    pub name: &'static str,
    /// Its version.
    pub version: &'static str,
    /// What it is, in one line.
    pub about: &'static str,
    /// Its port on loopback, unless `HTTP_ADDR` is set.
    pub port: u16,
    /// See [`App::kafka`].
    pub kafka: fn(Kafka) -> Kafka,
}

/// The [`App`] with the name, version and description of the calling crate.
#[macro_export]
macro_rules! app {
    (port = $port:expr) => {
        $crate::App {
            name: env!("CARGO_PKG_NAME"),
            version: env!("CARGO_PKG_VERSION"),
            about: env!("CARGO_PKG_DESCRIPTION"),
            port: $port,
            kafka: |kafka| kafka,
        }
    };
}

impl App {
    /// Lets the program add to what the settings say of Kafka, such as a hook for
    /// [OAuth tokens](Kafka::oauth).
    #[must_use]
    pub fn kafka(self, kafka: fn(Kafka) -> Kafka) -> Self {
        Self { kafka, ..self }
    }

    /// Reads the settings, and serves until SIGTERM or Ctrl-C. Call it from a plain `main`.
    ///
    /// `service` gets the service's own settings, a struct with `#[derive(clap::Args)]`.
    pub fn run<Own: clap::Args>(
        self,
        routes: Routes,
        service: impl FnOnce(Own) -> Service,
    ) -> ExitCode {
        let (settings, own) =
            Settings::parse(&self, std::env::args_os()).unwrap_or_else(|error| error.exit());
        self.run_with(settings, routes, Box::new(|| service(own)), None)
    }

    /// Like [`run`](Self::run), for a service whose handlers depend on what is in its database.
    ///
    /// `load` adds them, before the database is migrated. Cancelling its token stops the service
    /// as a signal does. For `--manifest`, the token is cancelled from the start.
    pub fn run_loading<Own: clap::Args>(
        self,
        routes: Routes,
        service: impl FnOnce(Own) -> Service,
        load: impl AsyncFnOnce(Service, PgPool, CancellationToken) -> Result<Service> + 'static,
    ) -> ExitCode {
        let (settings, own) =
            Settings::parse(&self, std::env::args_os()).unwrap_or_else(|error| error.exit());
        let load: Load = Box::new(|service, pool, stop| Box::pin(load(service, pool, stop)));
        self.run_with(settings, routes, Box::new(|| service(own)), Some(load))
    }

    /// Not generic, so that the server is compiled once and not in every binary.
    fn run_with(
        self,
        settings: Settings,
        routes: Routes,
        service: Box<dyn FnOnce() -> Service + '_>,
        load: Option<Load>,
    ) -> ExitCode {
        let result = start_runtime(self.name, &settings).and_then(|runtime| {
            let result = runtime.block_on(async {
                match settings.oneshot.is_asked() {
                    true => oneshot::run(&self, &settings, service(), load).await,
                    false => self.serve(settings, routes, service(), load).await,
                }
            });
            // A thread that still waits for Kafka or a name server must not hold up the exit.
            runtime.shutdown_background();
            crate::otlp::flush();
            result
        });
        match result {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {}", explain(&error));
                ExitCode::FAILURE
            }
        }
    }

    async fn serve(
        self,
        settings: Settings,
        routes: Routes,
        service: Service,
        load: Option<Load>,
    ) -> Result<()> {
        let stopping = on_signal()?;
        let guard = settings.guard()?;
        let pool = settings.pool()?;
        let service = service
            .retention(settings.retention)
            .overdue_after(settings.overdue_after)
            .shutdown_grace(settings.shutdown_grace);
        let mut service = settings.add_kafka(service, || settings.kafka(self.kafka))?;
        let address = settings.http_addr;
        let listener = server::listen(address)
            .with_context(|| format!("cannot listen on HTTP_ADDR ({address})"))?;
        tracing::info!(address = %listener.local_addr()?, "{} is listening", self.name);

        let (routes, api) = routes.split_for_parts();
        let (probe_routes, probe_api) = probes::routes().split_for_parts();
        let api = openapi::document(&self, api.merge_from(probe_api), guard.needs_token());
        let probes = Arc::new(Probes {
            sagas: OnceLock::new(),
            metrics: telemetry::start_metrics()?,
            openapi: api.to_string().into(),
        });
        let probe_routes: Router = probe_routes.with_state(probes.clone());

        let not_yet = Problem::unavailable("the service is waiting for its database");
        let starting = middleware::wrap(probe_routes.clone(), &guard, not_yet);
        let started = Arc::new(OnceLock::<Router>::new());
        let router = {
            let started = started.clone();
            move || started.get().unwrap_or(&starting).clone()
        };
        let server = tokio::spawn(server::serve(listener, router, stopping.clone()));

        let start = async {
            if let Some(load) = load {
                service = load(service, pool.clone(), stopping.clone()).await?;
            }
            service.start(pool).await
        };
        let Some(running) = stopping.run_until_cancelled(start).await else {
            return Ok(());
        };
        let running = running?;
        let sagas = running.sagas();
        tokio::spawn(idempotency::purge(Db(sagas.clone()), settings.retention));
        let routes = routes.with_state(AppState::new(sagas.clone(), stopping.clone()));
        let routes = routes.merge(crate::admin::routes(&sagas));
        let no_route =
            Problem::not_found("nothing is at this path: /openapi.json lists the routes");
        started.get_or_init(|| middleware::wrap(routes.merge(probe_routes), &guard, no_route));
        probes.sagas.get_or_init(|| sagas);
        tracing::info!("{} is ready", self.name);

        // The engine stops last, since requests under way still need it.
        let answered = async {
            stopping.cancelled().await;
            let _ = timeout(REQUEST_GRACE, server).await;
        };
        running.run_until(answered).await
    }
}

/// An error with its causes. Each of sqlx's errors repeats its own.
fn explain(error: &anyhow::Error) -> String {
    let causes = error.chain().map(ToString::to_string);
    let add = |text: String, cause: String| match text.ends_with(&cause) {
        true => text,
        false => format!("{text}: {cause}"),
    };
    causes.reduce(add).unwrap_or_default()
}

fn start_runtime(name: &'static str, settings: &Settings) -> Result<runtime::Runtime> {
    telemetry::start_logs(name, settings.log_format, settings.log_level.clone())?;
    Ok(match settings.threads() {
        1 => runtime::Builder::new_current_thread().enable_all().build(),
        threads => runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build(),
    }?)
}

/// Serves a router that is no service's, with the same limits on clients, until SIGTERM or Ctrl-C.
pub async fn serve(listener: tokio::net::TcpListener, router: Router) -> Result<()> {
    let stopping = on_signal()?;
    let router = router.with_state(());
    let server = tokio::spawn(server::serve(
        listener,
        move || router.clone(),
        stopping.clone(),
    ));
    stopping.cancelled().await;
    let _ = timeout(REQUEST_GRACE, server).await;
    Ok(())
}

/// A token that SIGTERM and SIGINT cancel.
fn on_signal() -> Result<CancellationToken> {
    let stopping = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stopping) = (signal(kind)?, stopping.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("stopping");
            stopping.cancel();
        });
    }
    Ok(stopping)
}
