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
    decide::{Mark, Micros, micros},
    engine::{
        Claim, Engine, Incoming, Job,
        worker::{Jobs, OutsideCall},
    },
    event::Envelope,
    manifest::{Manifest, Registry},
    relay::Relay,
    retention, scheduler,
    store::testing::{self as store, Agenda},
    wire,
};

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
    async fn next(&mut self) -> Option<Job> {
        None
    }

    fn call(&mut self, call: OutsideCall) {
        self.push(call);
    }
}

impl Node {
    pub async fn new(mut service: Service, mut database: Database, now: Micros) -> Result<Self> {
        let (taps, postbox) = (Arc::default(), Arc::<Postbox>::default());
        for (n, spec) in service.specs.iter_mut().enumerate() {
            *spec = tapped(n, spec, &taps);
        }
        let (registry, manifest) = service.compile()?;
        let name = registry.service.clone();
        store::set_clock(&mut database.db, now).await?;
        Ok(Self {
            engine: engine(Arc::new(registry), Arc::new(manifest), &database),
            relay: Relay::new(name.clone(), database.pool.clone(), postbox.clone()),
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
        if self.engine.queue.lock().is_empty() {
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

    pub fn has_job(&self) -> bool {
        let (now, mut queue) = (later(), self.engine.queue.lock());
        queue.tick(now, false);
        queue.next_lane(now).is_some()
    }

    pub fn take_job(&self, most: usize) -> Job {
        let job = self.engine.queue.lock().take(later(), most);
        job.expect("`has_job` said so")
    }

    /// Runs one transaction, and gives the outside calls that it starts.
    pub async fn serve(&self, job: Job) -> Vec<OutsideCall> {
        let mut calls = Vec::new();
        self.engine.serve(job, &mut calls).await;
        calls
    }

    /// Takes the rows that are due. Returns whether there were any.
    pub async fn schedule(&mut self, now: Micros) -> Result<bool> {
        let step = scheduler::step(&self.engine).await?;
        // Their handler backs off, or has no room until one of its jobs ends.
        self.agenda.row = step.next.map(|delay| now + micros(delay));
        Ok(step.taken > 0)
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
        let row = (&*attempt.saga, attempt.claim.id, attempt.claim.turn);
        Ok(store::spare_call(&mut self.database.db, row, attempts).await?)
    }

    pub fn can_crash(&self) -> bool {
        self.open.iter().all(|attempt| !attempt.only)
    }

    /// Drops the engine with all that it holds, and starts another.
    pub async fn restart(&mut self) -> Result<()> {
        let (registry, manifest) = (self.engine.registry.clone(), self.engine.manifest.clone());
        self.engine.queue.lock().abandon();
        self.engine = engine(registry, manifest, &self.database);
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
        Ok(retention::pass(&self.database.pool, retention)
            .await?
            .purged)
    }
}

fn engine(registry: Arc<Registry>, manifest: Arc<Manifest>, database: &Database) -> Arc<Engine> {
    let mut engine = Engine::new(registry, manifest, database.pool.clone());
    // How busy the machine is must not decide where a batch ends.
    engine.timed = false;
    Arc::new(engine)
}

/// A time by which nothing in the queue lingers or waits any more.
fn later() -> Instant {
    Instant::now() + Duration::from_secs(3600)
}
