//! The loop around the [dispatcher](crate::dispatcher) and the [transition](crate::transition)
//! function. [`transaction`] shows the whole path of a delivery.

mod breaker;
mod classify;
mod commit;
mod functions;
mod health;
mod intake;
mod invoke;
mod joins;
mod layouts;
mod lock_watch;
mod recover;
mod routes;
mod session;
mod transaction;
mod uptime;
mod waiters;
pub(crate) mod worker;

use std::{pin::pin, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub(crate) use intake::Incoming;
pub(crate) use routes::ROUTES_LAST;
pub(crate) use uptime::Uptime;
pub use waiters::Ended;

pub(crate) use crate::delivery::Receipt;
use crate::{
    delivery::{Delivery, Origin, Target},
    dispatcher::{Budgets, Dispatcher},
    manifest::{Manifest, Registry, is_compensation},
    signals::Signals,
    store::{Control, Database, claims::ClaimedRow},
    telemetry::{Meters, trace::Tracer},
};

/// How often time passes for the deliveries that wait in memory.
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct Engine {
    pub registry: Arc<Registry>,
    pub manifest: Arc<Manifest>,
    pub database: Database,
    pub control: Arc<Control>,
    /// Change it through [`dispatch`](Self::dispatch), which wakes the workers.
    pub dispatcher: Mutex<Dispatcher>,
    /// The dispatcher's time, if a simulation is in charge of it.
    pub simulated_time: Option<Mutex<Instant>>,
    pub routes: routes::RouteCache,
    pub breakers: Vec<Mutex<breaker::Breaker>>,
    pub health: health::DatabaseHealth,
    /// None without a link to Kafka.
    pub uptime: Mutex<Option<Uptime>>,
    pub waiters: waiters::Waiters,
    pub signals: Arc<Signals>,
    pub meters: Meters,
    pub tracer: Tracer,
    joins: joins::JoinCache,
    layouts: layouts::LayoutCache,
    lock_watch: lock_watch::LockWatch,
    workers: worker::Workers,
    /// Told whenever a job ends, or work leaves memory.
    progress: Notify,
    no_longer_empty: Notify,
}

impl Engine {
    pub fn new(
        registry: Arc<Registry>,
        manifest: Arc<Manifest>,
        database: Database,
        budgets: Budgets,
    ) -> Self {
        let dispatcher = Dispatcher::new(&registry, database.workers, budgets, Instant::now());
        Self {
            control: Arc::new(Control::new(database.clone())),
            dispatcher: Mutex::new(dispatcher),
            simulated_time: None,
            routes: routes::RouteCache::new(registry.clone(), manifest.clone()),
            breakers: registry.handlers.iter().map(|_| Mutex::default()).collect(),
            health: Default::default(),
            uptime: Mutex::default(),
            waiters: Default::default(),
            signals: Arc::default(),
            meters: Meters::new(&registry),
            tracer: Tracer::new(),
            joins: Default::default(),
            layouts: Default::default(),
            lock_watch: Default::default(),
            workers: Default::default(),
            progress: Notify::new(),
            no_longer_empty: Notify::new(),
            registry,
            manifest,
            database,
        }
    }

    pub fn now(&self) -> Instant {
        (self.simulated_time.as_ref()).map_or_else(Instant::now, |time| *time.lock())
    }

    /// Changes the dispatcher, and wakes a worker if that leaves a job for one.
    pub fn dispatch<T>(&self, change: impl FnOnce(&mut Dispatcher, Instant) -> T) -> T {
        let (mut dispatcher, now) = (self.dispatcher.lock(), self.now());
        let was_empty = dispatcher.is_empty();
        let result = change(&mut dispatcher, now);
        if dispatcher.has_job(now) {
            self.workers.wake_one();
        }
        if was_empty && !dispatcher.is_empty() {
            self.no_longer_empty.notify_one();
        }
        result
    }

    pub fn submit(&self, deliveries: Vec<Delivery>) {
        if !deliveries.is_empty() {
            self.dispatch(|dispatcher, now| {
                (deliveries.into_iter()).for_each(|delivery| dispatcher.submit(delivery, now));
            });
        }
    }

    /// Submits pending rows that the scheduler has claimed, or else a transaction.
    pub fn submit_rows(&self, rows: Vec<ClaimedRow>, scheduled: bool) {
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
            let target = own.map_or_else(
                || Target::OtherBuild(row.handler.as_str().into()),
                Target::Own,
            );
            let origin = Origin::Row {
                claim: row.claim(),
                is_timer: row.is_timer,
                scheduled,
            };
            Some(Delivery {
                queue: row.queue(),
                key: row.key,
                ..Delivery::new(Arc::new(event), target, origin)
            })
        });
        self.submit(deliveries.collect());
    }

    pub fn has_room(&self) -> bool {
        self.dispatcher.lock().has_room_for_records()
    }

    pub async fn room(&self) {
        self.until(Dispatcher::has_room_for_records).await;
    }

    /// Waits for jobs to end until `condition` holds.
    pub async fn until(&self, condition: impl Fn(&Dispatcher) -> bool) {
        loop {
            let progress = pin!(self.progress.notified());
            if condition(&self.dispatcher.lock()) {
                return;
            }
            progress.await;
        }
    }

    /// Lets time pass for the dispatcher, while there is anything in it.
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            if self.dispatcher.lock().is_empty() {
                self.no_longer_empty.notified().await;
            }
            tokio::time::sleep(TICK).await;
            let healthy = self.health.is_steady();
            self.dispatch(|dispatcher, now| dispatcher.tick(now, healthy));
            self.progress.notify_waiters();
        }
    }
}
