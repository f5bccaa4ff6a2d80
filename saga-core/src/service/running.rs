//! A started service: its tasks, their supervision, and a clean shutdown.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Sagas,
    dispatcher::Dispatcher,
    engine::{Engine, Uptime},
    kafka::Link,
    relay::Relay,
    retention,
    sagas::poll_endings,
    scheduler,
};

// How long each part of a shutdown may take. Whatever is unfinished runs again elsewhere.
const STORE_RECORDS: Duration = Duration::from_millis(2_000);
const LEAVE_KAFKA: Duration = Duration::from_millis(2_300);
const HAND_OVER: Duration = Duration::from_secs(1);

/// A service at work. Dropping it stops it at once, which is safe, as a crash is.
#[must_use = "dropping it stops the service"]
pub struct Running {
    sagas: Sagas,
    shutdown_grace: Duration,
    tasks: JoinSet<()>,
    consumer: JoinSet<Result<()>>,
    relay: Option<Arc<Relay>>,
    stop: CancellationToken,
    drained: CancellationToken,
}

impl Running {
    pub(super) fn new(
        engine: Arc<Engine>,
        link: Option<Arc<Link>>,
        service: &super::Service,
    ) -> Self {
        let retention = service.retention;
        let (mut tasks, mut consumer) = (JoinSet::new(), JoinSet::new());
        let (stop, drained) = (CancellationToken::new(), CancellationToken::new());
        if let Some(link) = &link {
            *engine.uptime.lock() = Some(Uptime::new(Instant::now()));
            tasks.spawn(watch_link(engine.clone(), link.clone()));
        }
        tasks.spawn(scheduler::run(engine.clone()));
        tasks.spawn(retention::run(engine.database.clone(), retention));
        tasks.spawn(super::gauges::watch_tables(engine.clone(), service.overdue));
        tasks.spawn(poll_endings(engine.clone()));
        tasks.spawn(engine.clone().keep_time());
        tasks.spawn(engine.clone().watch_locks());
        for _ in 0..engine.database.workers {
            tasks.spawn(engine.clone().work());
        }
        let relay = link.as_ref().map(|link| {
            let relay = Arc::new(Relay::new(
                engine.registry.service.clone(),
                engine.database.clone(),
                link.publisher(),
            ));
            tasks.spawn(relay.clone().run(engine.signals.clone()));
            consumer.spawn(link.clone().run(
                engine.clone(),
                engine.database.clone(),
                stop.clone(),
                drained.clone(),
            ));
            relay
        });
        Self {
            sagas: Sagas {
                engine,
                retention,
                link,
            },
            shutdown_grace: service.shutdown_grace,
            tasks,
            consumer,
            relay,
            stop,
            drained,
        }
    }

    /// The application's handle.
    pub fn sagas(&self) -> Sagas {
        self.sagas.clone()
    }

    /// Works until `signal` completes, then [shuts down](Self::shutdown). Pass an HTTP server
    /// with a graceful shutdown, and its last requests still get their answers.
    ///
    /// Fails early only if the service cannot go on, as when it must be told where to start
    /// reading. Outages are waited out.
    pub async fn run_until(mut self, signal: impl IntoFuture) -> Result<()> {
        let broke = |error| anyhow!("a task of the service stopped: {error}");
        let result = tokio::select! {
            _ = signal => Ok(()),
            Some(Err(error)) = self.tasks.join_next() => Err(broke(error)),
            Some(result) = self.consumer.join_next() => result.unwrap_or_else(|error| Err(broke(error))),
        };
        self.shutdown().await;
        result
    }

    /// Stops taking work, and leaves what has not begun to other instances. Handlers and outside calls
    /// that are running get the [grace period](super::Service::shutdown_grace) to finish. The rest
    /// takes at most about five seconds, whatever is down.
    pub async fn shutdown(mut self) {
        let engine = self.sagas.engine.clone();
        self.stop.cancel();
        engine.dispatch(Dispatcher::stop);
        // The partitions go to other instances first, since a call may take long.
        let leave_kafka = async {
            let _ = timeout(
                STORE_RECORDS,
                engine.until(|dispatcher| !dispatcher.has_records()),
            )
            .await;
            self.drained.cancel();
            let _ = timeout(LEAVE_KAFKA, self.consumer.join_next()).await;
        };
        let finish = async {
            if timeout(self.shutdown_grace, finish_work(&engine))
                .await
                .is_err()
            {
                tracing::warn!("the grace period is over: stopping with work under way");
            }
            let _ = timeout(HAND_OVER, async {
                tokio::join!(give_back_rows(&engine), send(&self.relay))
            })
            .await;
        };
        tokio::join!(leave_kafka, finish);
    }
}

/// Waits for the work that has begun. Without a database, only outside calls are worth waiting for:
/// it may be back in time for their answers.
async fn finish_work(engine: &Engine) {
    let is_done = |dispatcher: &Dispatcher| dispatcher.is_empty() && !dispatcher.has_calls();
    while timeout(STORE_RECORDS / 2, engine.until(is_done))
        .await
        .is_err()
    {
        let database_is_up = engine.check_database(STORE_RECORDS / 2).await.is_ok();
        let dispatcher = engine.dispatcher.lock();
        if !(dispatcher.has_calls() || database_is_up && dispatcher.has_transactions()) {
            return;
        }
    }
}

async fn give_back_rows(engine: &Engine) -> sqlx::Result<()> {
    let mut control = engine.control.turn().await?;
    scheduler::keep_claims(engine, &mut control.db()).await?;
    control.finish().await
}

async fn send(relay: &Option<Arc<Relay>>) {
    while let Some(relay) = relay
        && relay.step().await.unwrap_or(false)
    {
        sleep(Duration::from_millis(10)).await;
    }
}

/// Tells the engine when a reply could have reached it.
async fn watch_link(engine: Arc<Engine>, link: Arc<Link>) {
    loop {
        let answered = link.answered().filter(|_| !engine.health.is_down());
        if let Some(uptime) = &mut *engine.uptime.lock() {
            uptime.observe(answered);
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let engine = &self.sagas.engine;
        engine.database.stopped.cancel();
        // Commands that are still waiting learn at once that they will get no answer.
        engine.dispatcher.lock().abandon();
    }
}
