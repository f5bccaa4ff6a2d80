//! The application's handle on its service.

mod endings;
mod transaction;

use std::{sync::Arc, time::Duration};

use anyhow::{anyhow, ensure};
use sqlx::PgPool;
use tokio::sync::oneshot;
use uuid::Uuid;

pub(crate) use endings::poll_endings;

use crate::{
    delivery::{Delivery, Origin, Reply, SubmitError, Target},
    engine::{Ended, Engine},
    event::{Emit, Emitted, Envelope, Event},
    handler::{Role, Tx},
    ids,
    kafka::{KafkaState, Link},
    limits::check_id,
    manifest::Manifest,
    store,
};

/// How long a command may wait beyond its handler's timeout, for its turn or its saga's lock.
const COMMAND_MARGIN: Duration = Duration::from_secs(10);

/// Starts sagas, wakes them and waits for them. Get one from
/// [`Running::sagas`](crate::Running::sagas). It is cheap to clone.
///
/// ```
/// use saga_core::{Ending, prelude::*};
///
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(starts = "trial")]
/// struct SignedUp;
///
/// #[derive(Event, Serialize, Deserialize)]
/// struct Pay { cents: u32 }
///
/// #[derive(Event, Serialize, Deserialize)]
/// #[event(ends = completed)]
/// struct Subscribed { months: u32 }
///
/// #[handler]
/// async fn subscribe(pay: Pay, _: &mut Tx) -> Subscribed {
///     Subscribed { months: pay.cents / 900 }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<()> {
/// let service = Service::new("billing").emits::<SignedUp>().handle::<subscribe>();
/// # let mut kit = saga_core::testing::Kit::new([service]).await;
/// # kit.app("billing", async |sagas| {
///
/// // An event that commits with the application's own writes.
/// let mut tx = sagas.pool().begin().await?;
/// sagas.emit(&mut tx, "ada", SignedUp).await?;
/// tx.commit().await?;
///
/// // A command, which is safe to repeat with its key.
/// let end = sagas.ended("ada");
/// let reply = sagas.submit_once("ada", "payment-1", Pay { cents: 2700 }).await?;
/// assert_eq!(reply.get::<Subscribed>()?.unwrap().months, 3);
/// assert_eq!(end.await.ending, Some(Ending::Completed));
/// # Ok(()) }).await }
/// ```
#[derive(Clone)]
pub struct Sagas {
    pub(crate) engine: Arc<Engine>,
    pub(crate) retention: Duration,
    pub(crate) link: Option<Arc<Link>>,
}

/// What a service can reach.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Whether its database commits a write, or why not.
    pub database: Result<(), String>,
    /// Its connection to Kafka. Sagas can be started without one.
    pub kafka: KafkaState,
}

impl Sagas {
    /// The service's name.
    pub fn name(&self) -> &str {
        &self.engine.registry.service
    }

    /// The service's pool.
    pub fn pool(&self) -> &PgPool {
        &self.engine.database.pool
    }

    /// How long ended sagas are kept.
    pub fn retention(&self) -> Duration {
        self.retention
    }

    /// What the service takes and emits.
    pub fn manifest(&self) -> &Manifest {
        &self.engine.manifest
    }

    /// Asks the database, for at most two seconds.
    pub async fn health(&self) -> Health {
        Health {
            database: self.engine.check_database(Duration::from_secs(2)).await,
            kafka: self
                .link
                .as_ref()
                .map_or(KafkaState::Unused, |link| link.state()),
        }
    }

    /// Emits events or sets timers in the application's own transaction, so that they happen if
    /// and only if that commits. The transaction holds the saga's lock from here to its end.
    ///
    /// Declare their types with [`Service::emits`](crate::Service::emits).
    pub async fn emit(&self, tx: &mut Tx, saga_id: &str, events: impl Emit) -> anyhow::Result<()> {
        check_id("saga id", saga_id)?;
        let mut effects = events.into_effects()?;
        effects.check()?;
        for event in &mut effects.events {
            let (name, topic) = (&event.name, event.topic.as_deref());
            let mut types = self
                .manifest()
                .outputs()
                .chain(self.manifest().inputs().filter(|_| topic.is_none()));
            ensure!(
                types.any(|own| own.matches(topic, name)),
                "the service does not declare the event {name}: add `.emits::<{name}>()` to it"
            );
            event.id = Uuid::now_v7().to_string();
        }
        let mut trace = Envelope::default();
        self.engine.tracer.stamp(&mut trace);
        store::journal::emit(
            &mut self.engine.database.schema.on(tx),
            saga_id,
            &effects,
            &trace,
        )
        .await?;
        self.engine.signals.expect();
        Ok(())
    }

    /// Runs the handler of a local event under the saga's lock, and returns what it emitted once
    /// that has committed. Commands that arrive together share a batch handler's transaction.
    pub async fn submit<E: Event>(&self, saga_id: &str, command: E) -> Result<Reply, SubmitError> {
        self.submit_event(
            saga_id,
            None,
            Emitted::of(&command).map_err(SubmitError::Invalid)?,
        )
        .await
    }

    /// Like [`submit`](Self::submit), but a repeat with the same key returns the journal's
    /// result. A repeat with other content is a [`SubmitError::Conflict`].
    pub async fn submit_once<E: Event>(
        &self,
        saga_id: &str,
        key: &str,
        command: E,
    ) -> Result<Reply, SubmitError> {
        self.submit_event(
            saga_id,
            Some(key),
            Emitted::of(&command).map_err(SubmitError::Invalid)?,
        )
        .await
    }

    /// Submits a command whose type is known only at run time, with or without an idempotency key.
    pub async fn submit_event(
        &self,
        saga_id: &str,
        key: Option<&str>,
        command: Emitted,
    ) -> Result<Reply, SubmitError> {
        let (delivery, answer) = self.command(saga_id, key, command)?;
        let limit = self
            .engine
            .registry
            .own(&delivery.target)
            .map_or(COMMAND_MARGIN, |own| {
                own.spec.timeout.saturating_add(COMMAND_MARGIN)
            });
        let unavailable = |why: &str| SubmitError::Unavailable(why.to_owned());
        if self.engine.health.is_down() {
            return Err(unavailable("the database is unavailable"));
        }
        (self.engine).dispatch(|dispatcher, now| dispatcher.submit_command(delivery, now))?;
        match tokio::time::timeout(limit, answer).await {
            Ok(answer) => answer.unwrap_or_else(|_| Err(unavailable("the service has stopped"))),
            Err(_) => Err(unavailable("the command was not handled in time")),
        }
    }

    pub(crate) fn command(
        &self,
        saga_id: &str,
        key: Option<&str>,
        mut command: Emitted,
    ) -> Result<(Delivery, oneshot::Receiver<Result<Reply, SubmitError>>), SubmitError> {
        let id = key.map_or_else(Uuid::now_v7, |key| ids::derive(&["command", saga_id, key]));
        command.id = id.to_string();
        let mut event = command.envelope(saga_id.to_owned(), self.name().to_owned());
        event.check().map_err(SubmitError::Invalid)?;
        self.engine.tracer.stamp(&mut event);
        let takers = self.engine.registry.handlers.iter().enumerate();
        let takers = takers.filter(|(_, own)| event.topic.is_none() && own.takes(&event));
        let Some((n, _)) = takers.min_by_key(|(_, own)| own.spec.role == Role::Compensation) else {
            let name = &event.name;
            return Err(SubmitError::Invalid(match event.topic {
                Some(_) => anyhow!("{name} has a topic, so it is no command: send it with `emit`"),
                None => {
                    anyhow!("no handler takes the command {name}: add one with `.handle::<…>()`")
                }
            }));
        };
        let (caller, answer) = oneshot::channel();
        Ok((
            Delivery::new(Arc::new(event), Target::Own(n), Origin::Command(caller)),
            answer,
        ))
    }

    /// The id of the saga that an idempotency key starts: the same on every instance, for good.
    pub fn id_for(&self, key: &str) -> Uuid {
        ids::derive(&["saga", self.name(), key])
    }

    /// Waits until this service has seen the saga end, on whichever instance.
    ///
    /// The wait begins with this call and not with the first poll, so call it before `submit`.
    /// It has no timeout of its own: drop it to stop waiting.
    pub fn ended(&self, saga_id: &str) -> impl Future<Output = Ended> + Send + use<> {
        let ended = check_id("saga id", saga_id)
            .is_ok()
            .then(|| self.engine.waiters.wait(saga_id));
        async {
            match futures_util::future::OptionFuture::from(ended).await {
                Some(Ok(ended)) => ended,
                _ => std::future::pending().await,
            }
        }
    }
}
