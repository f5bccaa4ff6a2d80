//! A service: its handlers and settings, wired together.

mod gauges;
mod needs;
mod running;
mod setup;

use std::{any::TypeId, collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
pub use running::Running;
use sqlx::{PgPool, migrate::Migrator};

use crate::{
    dispatcher::Budgets,
    engine::Engine,
    event::{Envelope, Event, EventType},
    handler::{Handler, Spec, States},
    kafka::{Kafka, Link, Topics},
    limits::check_id,
    manifest::{Manifest, Registry},
    rows::RowType,
    store::{Database, Schema},
    wire::{Decoder, Record},
};

/// A service's handlers and settings. [`start`](Self::start) runs it.
///
/// ```no_run
/// use saga_core::{Kafka, prelude::*};
///
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(topic = "order.events")]
/// struct OrderConfirmed { order_id: String }
///
/// #[handler]
/// async fn count(order: OrderConfirmed, tx: &mut Tx) -> Result<()> {
///     sqlx::query("INSERT INTO sales VALUES ($1)").bind(order.order_id).execute(tx).await?;
///     Ok(())
/// }
///
/// # async fn run() -> Result<()> {
/// let service = Service::new("sales").handle::<count>().kafka(Kafka::new("localhost:9092"));
/// let running = service.start(saga_core::pool("postgres://localhost/sales", 16)?).await?;
/// running.run_until(tokio::signal::ctrl_c()).await
/// # }
/// ```
#[derive(Clone)]
pub struct Service {
    name: String,
    pub(crate) specs: Vec<Spec>,
    states: States,
    watches: Vec<EventType>,
    emits: Vec<EventType>,
    pub(crate) decoders: HashMap<String, Decoder>,
    pub(crate) migrations: Option<Arc<Migrator>>,
    pub(crate) retention: Duration,
    overdue: Duration,
    shutdown_grace: Duration,
    pub(crate) schema: Schema,
    kafka: Option<Kafka>,
}

impl Service {
    /// Its name is the source of its events and its consumer group, so it must never change.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            specs: Vec::new(),
            states: States::new(),
            watches: Vec::new(),
            emits: Vec::new(),
            decoders: HashMap::new(),
            migrations: None,
            retention: Duration::from_secs(30 * 86_400),
            overdue: Duration::from_secs(3_600),
            shutdown_grace: Duration::from_secs(25),
            schema: Schema::default(),
            kafka: None,
        }
    }

    /// Adds a function that has `#[step]`, `#[compensation]` or `#[handler]`.
    pub fn handle<H: Handler>(self) -> Self {
        self.spec(H::spec())
    }

    /// Adds a handler that was built, or changed, at run time.
    pub fn spec(mut self, spec: Spec) -> Self {
        self.specs.push(spec);
        self
    }

    /// Gives handlers a value, which they take as [`State<T>`](crate::State).
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.states.insert(TypeId::of::<T>(), Arc::new(value));
        self
    }

    /// Reads `E`'s topic although no handler does. A service purges only sagas that it has seen
    /// end, so it must read the topics of their endings.
    pub fn watch<E: Event>(mut self) -> Self {
        self.watches.push(EventType::of::<E>());
        self
    }

    /// Declares that the application emits `E` itself, with [`Sagas::emit`](crate::Sagas::emit).
    pub fn emits<E: Event>(self) -> Self {
        self.emits_type(EventType::of::<E>())
    }

    /// Like [`emits`](Self::emits), for a type that is known only at run time.
    pub fn emits_type(mut self, event: EventType) -> Self {
        self.emits.push(event);
        self
    }

    /// Reads a topic that is not CloudEvents. `decode` gives `None` to skip a record, and an
    /// error to store it as a dead letter. It must give a record the same id every time.
    pub fn decoder(
        mut self,
        topic: impl Into<String>,
        decode: impl Fn(&Record) -> Result<Option<Envelope>> + Send + Sync + 'static,
    ) -> Self {
        self.decoders.insert(topic.into(), Arc::new(decode));
        self
    }

    /// Runs the application's migrations at start, after the library's, in one transaction.
    /// One instance migrates, while the others wait.
    pub fn migrations(self, migrations: Migrator) -> Self {
        Self {
            migrations: Some(Arc::new(migrations)),
            ..self
        }
    }

    /// Sets how long a saga is kept after its end. The default is 30 days.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// Sets the age at which an open saga counts in the metric `saga_overdue`, unless it waits
    /// here for a timer. The default is an hour.
    pub fn overdue_after(self, overdue: Duration) -> Self {
        Self { overdue, ..self }
    }

    /// Sets how long a [shutdown](Running::shutdown) lets handlers and outside calls that are
    /// running finish. The default is 25 s. Give the process about five seconds more before it is killed.
    pub fn shutdown_grace(self, shutdown_grace: Duration) -> Self {
        Self {
            shutdown_grace,
            ..self
        }
    }

    /// Connects it to Kafka. A service whose events are all local needs none.
    pub fn kafka(self, kafka: Kafka) -> Self {
        Self {
            kafka: Some(kafka),
            ..self
        }
    }

    /// What it takes and emits. Fails if its handlers do not fit together.
    pub fn manifest(&self) -> Result<Manifest> {
        Ok(self.compile()?.1)
    }

    pub(crate) fn compile(&self) -> Result<(Registry, Manifest)> {
        let registry = Registry::new(&self.name, &self.specs, self.states.clone())?;
        let manifest = Manifest {
            service: self.name.clone(),
            handlers: registry.handlers.iter().map(|own| own.manifest()).collect(),
            watches: self.watches.clone(),
            emits: self.emits.clone(),
        };
        for event in manifest.inputs().chain(manifest.outputs()) {
            event
                .names()
                .try_for_each(|name| check_id("event type", name))?;
            event
                .starts
                .iter()
                .try_for_each(|kind| check_id("saga kind", kind))?;
        }
        if let Some(topic) = self
            .decoders
            .keys()
            .find(|topic| !manifest.reads().contains(topic.as_str()))
        {
            bail!("the topic `{topic}` has a decoder, but no handler takes an event from it");
        }
        Ok((registry, manifest))
    }

    /// Migrates the database and starts to work.
    ///
    /// It waits for PostgreSQL for as long as that takes, and never for Kafka. It fails on a bad
    /// setting, such as a wrong password, on handlers that do not fit together, and on a struct that
    /// does not match its table.
    pub async fn start(self, pool: PgPool) -> Result<Running> {
        let link = self.topics()?;
        let link = link.map(|(kafka, topics)| Link::new(kafka.clone(), topics));
        let link = link.transpose()?;
        let engine = self.engine(pool).await?;
        setup::let_others_learn(&engine.database).await;
        Ok(Running::new(engine, link, &self))
    }

    /// The structs that its handlers read rows as, each once.
    fn row_types(&self) -> Vec<&'static RowType> {
        let mut all: Vec<_> = self
            .specs
            .iter()
            .flat_map(|spec| &spec.rows)
            .copied()
            .collect();
        all.sort_by_key(|own| (own.name, std::ptr::from_ref(*own)));
        all.dedup_by_key(|own| std::ptr::from_ref(*own));
        all
    }

    /// Its topics and their Kafka, unless all its events are local.
    fn topics(&self) -> Result<Option<(&Kafka, Topics)>> {
        let manifest = self.manifest()?;
        let names = |topics: std::collections::BTreeSet<&str>| {
            topics.into_iter().map(str::to_owned).collect()
        };
        let topics = Topics {
            service: self.name.clone(),
            reads: names(manifest.reads()),
            writes: names(manifest.writes()),
            decoders: self.decoders.clone(),
        };
        match (
            &self.kafka,
            topics.reads.iter().chain(&topics.writes).next(),
        ) {
            (None, Some(topic)) => {
                bail!("the service uses the topic `{topic}`, so it needs `.kafka(…)`")
            }
            (Some(kafka), Some(_)) => Ok(Some((kafka, topics))),
            (_, None) => Ok(None),
        }
    }

    /// Sets up the database, and gives an engine that nothing drives yet.
    pub(crate) async fn engine(&self, pool: PgPool) -> Result<Arc<Engine>> {
        let (registry, manifest) = self.compile()?;
        let connections = pool.options().get_max_connections();
        ensure!(
            connections >= 4,
            "the pool has {connections} connections, and a service needs at least 4"
        );
        let database = Database::new(pool, self.schema.clone());
        setup::prepare(&database, &manifest, self).await?;
        Ok(Arc::new(Engine::new(
            Arc::new(registry),
            Arc::new(manifest),
            database,
            Budgets::default(),
        )))
    }
}
