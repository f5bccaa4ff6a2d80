//! One service: its real engine, scheduler and relay, each moved one step at a time.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    broker::{Inbox, Letter, Postbox},
    database::Database,
    tap::{STUMBLE, Taps, tapped},
    timeline::Entry,
};
use crate::{
    Sagas, Service,
    delivery::Claim,
    dispatcher::{Budgets, Job},
    engine::{
        Engine, Incoming,
        worker::{Jobs, OutsideCall},
    },
    event::Envelope,
    manifest::{Manifest, Registry},
    relay::Relay,
    retention, scheduler,
    store::{
        Schema,
        testing::{self as store, Agenda},
    },
    transition::{Mark, Micros, micros},
    wire,
};

/// The dispatcher's clock moves in such steps while its deliveries wait, and in at most so many.
const TICK: Duration = Duration::from_millis(100);
const LONGEST_WAIT: usize = 11;

pub(super) struct Node {
    pub name: Arc<str>,
    pub engine: Arc<Engine>,
    pub relay: Relay,
    pub postbox: Arc<Postbox>,
    pub inbox: Inbox,
    pub taps: Arc<Mutex<Taps>>,
    pub agenda: Agenda,
    /// Outside calls whose outcome may not be recorded yet.
    pub open: Vec<Attempt>,
    pub database: Database,
    service: Service,
    budgets: Budgets,
    purged: Micros,
}

/// An attempt at an outside call.
pub(super) struct Attempt {
    pub saga: String,
    pub claim: Claim,
    /// With no retries it is made at most once, so the kit must not cause another.
    pub only: bool,
}

/// Gives a worker no further job, and keeps the calls that it starts.
impl Jobs for Vec<OutsideCall> {
    const ARE_MANY: bool = false;

    async fn next(&mut self, _: bool) -> Option<Job> {
        None
    }

    fn call(&mut self, call: OutsideCall) {
        self.push(call);
    }
}

impl Node {
    pub async fn new(
        mut service: Service,
        mut database: Database,
        now: Micros,
        budgets: Budgets,
    ) -> Result<Self> {
        let (taps, postbox) = (Arc::default(), Arc::<Postbox>::default());
        for (n, spec) in service.specs.iter_mut().enumerate() {
            *spec = tapped(n, spec, &taps);
        }
        let (registry, manifest) = service.compile()?;
        let name = registry.service.clone();
        store::set_clock(&mut database.db, now).await?;
        let engine = engine(Arc::new(registry), Arc::new(manifest), &database, budgets);
        Ok(Self {
            relay: Relay::new(name.clone(), engine.database.clone(), postbox.clone()),
            engine,
            budgets,
            inbox: Inbox::default(),
            agenda: Agenda::default(),
            open: Vec::new(),
            purged: now,
            name,
            postbox,
            taps,
            database,
            service,
        })
    }

    pub fn sagas(&self) -> Sagas {
        Sagas {
            link: None,
            engine: self.engine.clone(),
            retention: self.service.retention,
        }
    }

    pub fn label<'a>(&'a self, handler: &'a str) -> &'a str {
        let registry = &self.engine.registry;
        (registry.find(handler)).map_or(handler, |n| registry.handlers[n].label())
    }

    /// Brings the agenda up to date, and gives the journal's new entries with their sagas.
    pub async fn look(&mut self) -> Result<Vec<(String, Entry)>> {
        self.agenda = store::look(&mut self.database.db).await?;
        if self.engine.dispatcher.lock().is_empty() {
            self.open.clear();
        }
        let mut entries = Vec::new();
        for news in std::mem::take(&mut self.agenda.news.0) {
            if news.note.as_deref() == Some(STUMBLE) {
                store::spare_failure(&mut self.database.db, &news).await?;
            }
            let entry = Entry {
                label: self.label(&news.handler).to_owned(),
                mark: Mark::parse(&news.outcome).expect("this build made the database"),
                emitted: serde_json::from_str(news.emitted.as_deref().unwrap_or("[]"))?,
                handler: news.handler,
                key: news.key,
                event: news.event_type,
                note: news.note,
            };
            entries.push((news.saga, entry));
        }
        Ok(entries)
    }

    /// Lets time pass for the dispatcher, which has a clock of its own: how long an event waits in
    /// memory must not move the timers of a test.
    pub fn pass_time(&self, time: Duration) {
        if let Some(now) = &self.engine.simulated_time {
            *now.lock() += time;
        }
        self.engine
            .dispatch(|dispatcher, now| dispatcher.tick(now, true));
    }

    /// Whether it has a job, now or after one of the dispatcher's short waits.
    pub fn has_job(&self) -> bool {
        let has_job = || self.engine.dispatcher.lock().has_job(self.engine.now());
        for _ in 0..LONGEST_WAIT {
            if has_job() || self.engine.dispatcher.lock().is_empty() {
                break;
            }
            self.pass_time(TICK);
        }
        has_job()
    }

    /// Whether it has claims to give back.
    pub fn has_released(&self) -> bool {
        self.engine.dispatcher.lock().has_released()
    }

    /// None if its deliveries were commands whose callers have left.
    pub fn take_job(&self, most: usize) -> Option<Job> {
        self.engine
            .dispatch(|dispatcher, now| dispatcher.take(now, most))
    }

    /// Runs one transaction, and gives the outside calls that it starts.
    pub async fn serve(&self, job: Job) -> Result<Vec<OutsideCall>> {
        let (connection, mut calls) = (self.engine.database.connection().await?, Vec::new());
        self.engine.serve(connection, job, &mut calls).await;
        Ok(calls)
    }

    /// Takes the rows that are due. Returns whether there were any.
    pub async fn schedule(&mut self, now: Micros) -> Result<bool> {
        let step = scheduler::step(&self.engine, &mut Default::default(), false).await?;
        // Their handler backs off, or has no room until one of its jobs ends.
        self.agenda.row = step.next.map(|delay| now + micros(delay));
        Ok(step.claimed > 0)
    }

    pub fn read(&self, Letter { topic, record, .. }: &Letter) -> Result<Option<Envelope>> {
        wire::read(topic, record, self.service.decoders.get(topic))
    }

    pub async fn consume(&mut self, letters: Vec<Letter>) {
        for letter in letters {
            let incoming = match self.read(&letter) {
                Ok(event) => event.map(|event| Incoming::Event {
                    event,
                    suspect: false,
                }),
                Err(error) => Some(Incoming::Unreadable {
                    topic: letter.topic.clone(),
                    position: format!("0/{}", letter.offset),
                    record: letter.record.clone(),
                    error,
                }),
            };
            let receipt = self.engine.deliver(&mut Vec::from_iter(incoming)).await;
            self.inbox.taken.push((letter, receipt));
        }
    }

    /// Gives back `attempts` and the crashes, so that the kit's own fault does not bring a dead
    /// letter closer.
    pub async fn spare(&mut self, attempt: Attempt, attempts: i32) -> Result<()> {
        let row = (&*attempt.saga, attempt.claim.id, attempt.claim.version);
        Ok(store::spare_call(&mut self.database.db, row, attempts).await?)
    }

    pub fn can_crash(&self) -> bool {
        self.open.iter().all(|attempt| !attempt.only)
    }

    /// Drops the engine with all that it holds, and starts another.
    pub async fn restart(&mut self) -> Result<()> {
        let (registry, manifest) = (self.engine.registry.clone(), self.engine.manifest.clone());
        self.engine.dispatcher.lock().abandon();
        self.engine = engine(registry, manifest, &self.database, self.budgets);
        for attempt in std::mem::take(&mut self.open) {
            self.spare(attempt, 0).await?;
        }
        Ok(store::clear_claims(&mut self.database.db).await?)
    }

    /// Purges old sagas, if there can be any.
    pub async fn purge(&mut self, started: Micros, now: Micros) -> Result<i64> {
        let retention = self.service.retention;
        if now - started < micros(retention) || now == self.purged {
            return Ok(0);
        }
        self.purged = now;
        Ok(retention::pass(&self.engine.database, retention)
            .await?
            .purged)
    }
}

fn engine(
    registry: Arc<Registry>,
    manifest: Arc<Manifest>,
    database: &Database,
    budgets: Budgets,
) -> Arc<Engine> {
    let database = crate::store::Database::new(database.pool.clone(), Schema::default());
    let mut engine = Engine::new(registry, manifest, database, budgets);
    // How busy the machine is must not decide what runs next, or where a batch ends.
    engine.simulated_time = Some(Mutex::new(Instant::now()));
    Arc::new(engine)
}
