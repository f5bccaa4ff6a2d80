//! Runs deliveries, wherever they came from. [`transaction`] shows the whole path of one.

mod breaker;
mod delivery;
mod fault;
mod health;
mod intake;
mod invoke;
mod lane;
mod ledger;
pub(crate) mod page;
mod plan;
mod queue;
mod record;
mod recover;
mod reply;
mod routes;
mod tempo;
mod transaction;
mod uptime;
mod waiters;
pub(crate) mod worker;

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::PgPool;
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

pub(crate) use delivery::{Claim, Delivery, Origin, Receipt, Stage, Target};
pub(crate) use intake::Incoming;
pub(crate) use ledger::Ledger;
pub(crate) use queue::{Job, Queue};
pub use reply::{Reply, SubmitError};
pub(crate) use routes::ROUTES_LAST;
pub(crate) use uptime::Uptime;
pub use waiters::Ended;

use crate::{
    manifest::{Manifest, Registry, is_compensation},
    signals::Signals,
    store::{self, pending::Claimed},
    telemetry::{Meters, trace::Tracer},
};

/// A process that is older than this is not in a crash loop.
const YOUNG: Duration = Duration::from_secs(60);

pub(crate) struct Engine {
    pub registry: Arc<Registry>,
    pub manifest: Arc<Manifest>,
    pub pool: PgPool,
    /// How many transactions run at once.
    pub workers: usize,
    /// Whether the time that a plain handler takes shapes its batches. A seeded run must not.
    pub timed: bool,
    pub queue: Mutex<Queue>,
    pub routes: routes::RouteCache,
    pub breakers: Vec<Mutex<breaker::Breaker>>,
    pub health: health::DatabaseHealth,
    /// None without a link to Kafka.
    pub uptime: Mutex<Option<Uptime>>,
    pub waiters: waiters::Waiters,
    pub signals: Arc<Signals>,
    pub meters: Meters,
    pub tracer: Tracer,
    /// Told whenever a job ends.
    pub progress: Notify,
    /// Cancelled when the service has stopped.
    pub stopped: CancellationToken,
    job_ready: Notify,
    stirred: Notify,
    born: Instant,
    logs_statements: bool,
}

impl Engine {
    pub fn new(registry: Arc<Registry>, manifest: Arc<Manifest>, pool: PgPool) -> Self {
        // The rest are for the relay, the scheduler and the application.
        let connections = pool.options().get_max_connections() as usize;
        let workers = (connections * 3 / 4)
            .min(connections.saturating_sub(2))
            .max(1);
        Self {
            queue: Mutex::new(Queue::new(&registry, workers)),
            routes: routes::RouteCache::new(registry.clone(), manifest.clone()),
            breakers: registry.handlers.iter().map(|_| Mutex::default()).collect(),
            meters: Meters::new(&registry),
            tracer: Tracer::new(),
            health: Default::default(),
            uptime: Mutex::default(),
            waiters: Default::default(),
            signals: Arc::default(),
            progress: Notify::new(),
            stopped: CancellationToken::new(),
            job_ready: Notify::new(),
            stirred: Notify::new(),
            born: Instant::now(),
            logs_statements: store::logs_statements(&pool),
            timed: true,
            registry,
            manifest,
            pool,
            workers,
        }
    }

    /// The one way in: records, commands, timers and retries all come through here.
    pub fn submit(&self, deliveries: impl IntoIterator<Item = Delivery>) {
        self.change_queue(|queue| {
            deliveries
                .into_iter()
                .for_each(|delivery| queue.push(delivery))
        });
    }

    /// Changes the queue, and wakes a worker if that leaves a job for one.
    pub fn change_queue<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let was_empty = queue.is_empty();
        let result = change(&mut queue);
        if queue.has_job() {
            // The worker that has waited least is the likeliest to have a connection.
            self.job_ready.notify_last();
        }
        if was_empty && !queue.is_empty() {
            self.stirred.notify_one();
        }
        result
    }

    /// Submits pending rows that this instance has taken.
    pub fn submit_rows(&self, rows: Vec<Claimed>) {
        let deliveries = rows.into_iter().filter_map(|mut row| {
            let event = row
                .take_event()
                .inspect_err(|error| self.health.complain(error))
                .ok()?;
            let own = self.registry.find(&row.handler).filter(|n| {
                // An undo that has begun no longer depends on its trigger.
                self.registry.handlers[*n].takes(&event)
                    || row.key.is_some() && is_compensation(&row.handler)
            });
            let target =
                own.map_or_else(|| Target::Foreign(row.handler.as_str().into()), Target::Own);
            // Any crash takes the outside calls in flight with it, so one says little about those.
            let spared = i32::from(self.own(&target).is_some_and(|own| own.is_outside()));
            let suspect = row.crashes > spared || row.claims >= 3 && self.born.elapsed() < YOUNG;
            let origin = Origin::Row(Claim {
                id: row.id,
                turn: row.turn,
            });
            Some(Delivery {
                key: row.key,
                scheduled: true,
                suspect,
                ..Delivery::new(Arc::new(event), target, origin)
            })
        });
        self.submit(deliveries.collect::<Vec<_>>());
    }

    pub fn has_room(&self) -> bool {
        self.queue.lock().has_room()
    }

    pub async fn room(&self) {
        self.until(Queue::has_room).await;
    }

    /// Waits for jobs to end until `condition` holds.
    pub async fn until(&self, condition: impl Fn(&Queue) -> bool) {
        loop {
            let progress = pin!(self.progress.notified());
            if condition(&self.queue.lock()) {
                return;
            }
            progress.await;
        }
    }
}
