//! A test's handle on its services.

use std::{cell::Cell, fmt::Write, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    Db, DeadLetter, Fault, Hazard, Invariant, Timeline, database::Database, dice::Dice, node::Node,
    world::World,
};
use crate::{
    Envelope, Event, Record, Sagas, Service, SubmitError, event::Emitted, sagas::poll_endings,
    transition::micros,
};

/// [`Kit::settle`] stops this long after the last input, since a timer may set the next for ever.
const HORIZON: Duration = Duration::from_secs(366 * 86_400);

/// The databases that one seed leaves to the next.
pub(super) type Spares = Arc<Mutex<Vec<Database>>>;

/// Services at work, each with a database of its own, and with no Kafka.
///
/// Nothing happens between calls, and the clock stands still unless a call moves it. Calls that
/// run the services return a [`Timeline`] of what they did. A mistake in the test, or trouble with
/// the database, is a panic.
pub struct Kit {
    world: World,
    waived: Vec<Invariant>,
    /// How much of the timeline has been returned.
    told: usize,
    spares: Option<Spares>,
}

impl Kit {
    /// Creates and migrates a database for each service. Dropping the kit drops them.
    pub async fn new(services: impl IntoIterator<Item = Service>) -> Self {
        must(Self::start(services, Dice::calm(), None).await)
    }

    pub(super) async fn start(
        services: impl IntoIterator<Item = Service>,
        mut dice: Dice,
        spares: Option<Spares>,
    ) -> Result<Self> {
        let now = Timestamp::now().as_second() * 1_000_000;
        let mut nodes: Vec<Node> = Vec::new();
        for service in services {
            let manifest = service.manifest()?;
            let name = &manifest.service;
            let taken = nodes.iter().any(|node| *node.name == **name);
            ensure!(!taken, "two services are named `{name}`");
            let spare = spares.as_ref().and_then(|spares| {
                let mut spares = spares.lock();
                let place = spares.iter().position(|own| own.manifest == manifest)?;
                Some(spares.swap_remove(place))
            });
            let renewed = match spare {
                Some(spare) => spare.renew().await?,
                None => None,
            };
            let database = match renewed {
                Some(database) => database,
                None => (Database::create(&service).await)
                    .with_context(|| format!("cannot set up the service `{name}`"))?,
            };
            nodes.push(Node::new(service, database, now, dice.budgets()).await?);
        }
        Ok(Self {
            world: World::new(nodes, dice, now),
            waived: Vec::new(),
            told: 0,
            spares,
        })
    }

    pub(super) fn log(&self) -> Arc<Mutex<Timeline>> {
        self.world.log.clone()
    }

    /// The database of the service with this name.
    #[track_caller]
    pub fn db(&self, service: &str) -> Db {
        Db(self.world.nodes[self.node(service)].database.pool.clone())
    }

    /// Sends `event` as another service would, and [runs](Self::run). A local event is a command,
    /// and panics if it fails.
    pub async fn deliver<E: Event>(&mut self, saga_id: &str, event: E) -> Timeline {
        let result = self.submit(saga_id, event).await;
        result.unwrap_or_else(|error| panic!("the command {} failed: {error}", E::NAME))
    }

    /// Submits a command as [`Sagas::submit`] does, and [runs](Self::run).
    pub async fn submit<E: Event>(
        &mut self,
        saga_id: &str,
        command: E,
    ) -> Result<Timeline, SubmitError> {
        let command = Emitted::of(&command).map_err(SubmitError::Invalid)?;
        self.submit_event(saga_id, command).await
    }

    /// Like [`submit`](Self::submit), for a type that is known only at run time.
    pub async fn submit_event(
        &mut self,
        saga_id: &str,
        command: Emitted,
    ) -> Result<Timeline, SubmitError> {
        must(self.world.add_input(saga_id, command, self.world.now)).awaited = true;
        let timeline = self.run().await;
        self.world.refusal.take().map_or(Ok(timeline), Err)
    }

    /// Sends an event exactly as given, and [runs](Self::run): for a repeated id, a former name or
    /// old data.
    pub async fn deliver_envelope(&mut self, event: Envelope) -> Timeline {
        let topic = event.topic.as_deref();
        self.expect_reader(topic.expect("the envelope needs a topic"));
        self.world.publish_event(event);
        self.run().await
    }

    /// Puts a raw record on a topic, and [runs](Self::run): for a decoder, or a broken record.
    pub async fn deliver_record(&mut self, topic: &str, record: Record) -> Timeline {
        self.expect_reader(topic);
        self.world.publish(topic, record);
        self.run().await
    }

    /// Sends an event or a command once the services run: after those scheduled before it for
    /// its saga, and at a moment that the seed picks.
    #[track_caller]
    pub fn schedule<E: Event>(&mut self, saga_id: &str, event: E) {
        self.schedule_in(Duration::ZERO, saga_id, event);
    }

    /// Like [`schedule`](Self::schedule), but not before `delay` has passed.
    #[track_caller]
    pub fn schedule_in<E: Event>(&mut self, delay: Duration, saga_id: &str, event: E) {
        self.schedule_event(delay, saga_id, must(Emitted::of(&event)));
    }

    /// Like [`schedule_in`](Self::schedule_in), for a type that is known only at run time.
    #[track_caller]
    pub fn schedule_event(&mut self, delay: Duration, saga_id: &str, event: Emitted) {
        let from = self.world.now + micros(delay);
        must(self.world.add_input(saga_id, event, from));
    }

    /// Runs the application's own code with a service's [`Sagas`], which is good only until then.
    ///
    /// Its commands are handled as they come. What it emits waits for the next call that runs the
    /// services, unless it waits for a saga to end. The clock does not move.
    pub async fn app<T>(&mut self, service: &str, code: impl AsyncFnOnce(Sagas) -> T) -> T {
        let n = self.node(service);
        let (sagas, done) = (self.world.nodes[n].sagas(), Cell::new(false));
        let engine = sagas.engine.clone();
        // A crash would leave `code` with a dead engine, and its timing is not the seed's.
        let dice = std::mem::replace(&mut self.world.dice, Dice::calm());
        let world = &mut self.world;
        let serve = async {
            while !done.get() {
                let commands = engine.dispatcher.lock().has_commands();
                if commands && world.nodes[n].has_job() {
                    must(world.work(n, false).await);
                } else if engine.waiters.any() {
                    must(world.run(world.now, 0).await);
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let code = async {
            tokio::select! {
                result = code(sagas) => { done.set(true); result }
                () = poll_endings(engine.clone()) => unreachable!("it polls for ever"),
            }
        };
        let (result, ()) = tokio::join!(code, serve);
        self.world.dice = dice;
        self.world.dice.one_more_input();
        must(self.world.look_at_all().await);
        result
    }

    /// Runs the services until they have nothing to do at the present time.
    /// Returns all that they did since the last timeline that was returned.
    pub async fn run(&mut self) -> Timeline {
        must(self.world.run(self.world.now, 0).await);
        self.untold()
    }

    /// Lets `time` pass. Timers fire and retries run, each at its own moment.
    pub async fn advance(&mut self, time: Duration) -> Timeline {
        let until = self.world.now + micros(time);
        must(self.world.run(until, usize::MAX).await);
        must(self.world.rest_until(until).await);
        self.run().await
    }

    /// Lets time pass until nothing is left to do, or for a year. Then panics if an [`Invariant`]
    /// is broken.
    pub async fn settle(&mut self) -> Timeline {
        let world = &mut self.world;
        let last = world.inputs.last().map_or(world.now, |input| input.from);
        let jumps = 1000 + 50 * world.sent;
        must(
            world
                .run(last.max(world.now) + micros(HORIZON), jumps)
                .await,
        );
        let mut report = String::new();
        for (invariant, saga, text) in must(world.breaches().await) {
            if !self.waived.contains(&invariant) {
                let _ = write!(report, "\n  {invariant:?}: saga {saga:?}: {text}");
            }
        }
        assert!(report.is_empty(), "invariants are broken:{report}");
        self.untold()
    }

    /// Makes a handler's next `attempts` attempts fail. `handler` is its function's name.
    #[track_caller]
    pub fn fail(&mut self, handler: &str, attempts: u32) {
        self.inject(handler, Fault::Error, attempts);
    }

    /// Makes a handler's next `attempts` attempts go wrong in this way, after any faults that it
    /// has coming. Where services share a handler's name, write `service/handler`.
    #[track_caller]
    pub fn inject(&mut self, handler: &str, fault: Fault, attempts: u32) {
        let (mut known, mut found) = (Vec::new(), Vec::new());
        for node in &self.world.nodes {
            for (n, own) in node.engine.registry.handlers.iter().enumerate() {
                let full = format!("{}/{}", node.name, own.label());
                if [own.label(), &own.id, &full].contains(&handler) {
                    found.push((node, n, own.is_outside()));
                }
                known.push(full);
            }
        }
        let [(node, n, outside)] = found[..] else {
            let (count, known) = (found.len(), known.join(", "));
            panic!("{count} handlers are called `{handler}`. Name one of: {known}");
        };
        assert!(
            outside || fault == Fault::Error,
            "{fault:?} is for outside calls, and `{handler}` runs in a transaction"
        );
        node.taps.lock().injected.push((n, fault, attempts));
    }

    /// Keeps [`settle`](Self::settle) from checking an invariant.
    pub fn waive(&mut self, invariant: Invariant) {
        self.waived.push(invariant);
    }

    /// Keeps the seed from causing a kind of trouble.
    pub fn spare(&mut self, hazard: Hazard) {
        self.world.dice.spare(hazard);
    }

    /// The dead letters of every service.
    pub async fn dead_letters(&mut self) -> Vec<DeadLetter> {
        let rows = must(self.world.unfinished().await).into_iter();
        rows.filter_map(|(dead, row)| dead.then_some(row)).collect()
    }

    /// All that has happened.
    pub fn timeline(&self) -> Timeline {
        self.world.log.lock().clone()
    }

    /// The services' time. It starts at the real one.
    pub fn now(&self) -> Timestamp {
        self.world.time()
    }

    fn untold(&mut self) -> Timeline {
        let log = self.world.log.lock();
        let from = std::mem::replace(&mut self.told, log.0.len());
        Timeline(log.0[from..].to_vec())
    }

    #[track_caller]
    fn node(&self, service: &str) -> usize {
        let names: Vec<_> = self.world.nodes.iter().map(|node| &*node.name).collect();
        match names.iter().position(|name| *name == service) {
            Some(n) => n,
            None => panic!("no service is called `{service}`, only {names:?}"),
        }
    }

    fn expect_reader(&mut self, topic: &str) {
        assert!(self.world.is_read(topic), "no service reads `{topic}`");
        self.world.dice.one_more_input();
    }
}

impl Drop for Kit {
    fn drop(&mut self) {
        let databases = self.world.nodes.drain(..).map(|node| node.database);
        match &self.spares {
            Some(spares) => spares.lock().extend(databases),
            None if std::thread::panicking() => {
                eprintln!("The test's timeline:\n{}", self.world.log.lock());
            }
            None => {}
        }
    }
}

#[track_caller]
pub(super) fn must<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error:#}"),
    }
}
