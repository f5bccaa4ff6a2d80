//! A handler as a value.

use std::{
    any::{TypeId, type_name},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Body, Call, Code, StateValue, saga_state::state_name};
use crate::{
    event::{Effects, EventType, Shapes},
    rows::{Row, RowType},
};

/// The most events in one call of a batch handler. Each takes a lock, and PostgreSQL's lock
/// table is small and shared.
pub(crate) const MAX_BATCH: usize = 500;

/// The most events that a plain handler takes in one transaction. PostgreSQL slows down for
/// everyone past 64 savepoints that wrote.
pub(crate) const MAX_SAVEPOINTS: usize = 60;

/// What a handler is to its saga.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Runs once per saga or key, may reject, and can be undone.
    Step,
    /// Undoes a step.
    Compensation,
    /// Any other reaction. Runs once per event.
    Handler,
}

type Probe<T> = Arc<dyn Fn(&Call) -> Result<T> + Send + Sync>;
type Exhausted = Arc<dyn Fn(&Call, &str) -> Result<Effects> + Send + Sync>;

/// A handler: what it takes, what it emits, its code and its settings.
///
/// The macros build one from a function's signature. Build one by hand for handlers that are
/// known only at run time, or to change a setting:
///
/// ```
/// use saga_core::spec::{Body, Effects, EventType, Spec};
///
/// let audit = Body::plain(|call, tx| Box::pin(async move {
///     sqlx::query("INSERT INTO audit VALUES ($1)").bind(&call.event().saga).execute(tx).await?;
///     Ok(Effects::default())
/// }));
/// let spec = Spec::handler(audit).takes([EventType::on("order.events", "OrderCreated")]);
/// assert_eq!(spec.retries(10).identity(), "handler:OrderCreated");
/// ```
#[derive(Clone)]
pub struct Spec {
    pub(crate) role: Role,
    pub(crate) code: Code,
    pub(crate) name: Option<String>,
    pub(crate) label: Option<String>,
    /// One list for each event that it waits for: the types that can fill that place.
    pub(crate) takes: Vec<Vec<EventType>>,
    pub(crate) emits: Shapes,
    pub(crate) rejects: Shapes,
    pub(crate) undoes: Option<Arc<str>>,
    pub(crate) key: Option<Probe<String>>,
    pub(crate) when: Option<Probe<bool>>,
    pub(crate) exhausted: Option<Exhausted>,
    pub(crate) first_wins: bool,
    pub(crate) managed: bool,
    pub(crate) only_for: Option<String>,
    pub(crate) receipt: Option<String>,
    pub(crate) reply_deadline: Option<(String, Duration)>,
    pub(crate) needs: Vec<(TypeId, &'static str)>,
    pub(crate) saga_states: Vec<(TypeId, Result<&'static str, String>)>,
    pub(crate) rows: Vec<&'static RowType>,
    pub(crate) timeout: Duration,
    pub(crate) lease: Option<Duration>,
    pub(crate) retries: u32,
    pub(crate) backoff: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) concurrency: Option<usize>,
    pub(crate) batch: Option<usize>,
}

impl Spec {
    /// A step: it runs once per saga or key.
    pub fn step(body: Body) -> Self {
        Self::new(Role::Step, body)
    }

    /// The undo of the step with this [identity](Self::identity). It [takes](Self::takes) its
    /// triggers.
    pub fn compensation(step: impl Into<Arc<str>>, body: Body) -> Self {
        Self {
            undoes: Some(step.into()),
            ..Self::new(Role::Compensation, body)
        }
    }

    /// Any other reaction: it runs once per event.
    pub fn handler(body: Body) -> Self {
        Self::new(Role::Handler, body)
    }

    fn new(role: Role, body: Body) -> Self {
        Self {
            role,
            code: body.0,
            name: None,
            label: None,
            takes: Vec::new(),
            emits: vec![Vec::new()],
            rejects: Vec::new(),
            undoes: None,
            key: None,
            when: None,
            exhausted: None,
            first_wins: false,
            managed: false,
            only_for: None,
            receipt: None,
            reply_deadline: None,
            needs: Vec::new(),
            saga_states: Vec::new(),
            rows: Vec::new(),
            timeout: Duration::from_secs(30),
            lease: None,
            retries: 3,
            backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(60),
            concurrency: None,
            batch: None,
        }
    }

    /// What the journal calls it: its [name](Self::name), or else its role and the oldest name
    /// of its first event. A compensation is `undo:` and its step's identity.
    pub fn identity(&self) -> String {
        let first = self
            .takes
            .iter()
            .flatten()
            .flat_map(EventType::names)
            .next();
        match (&self.undoes, &self.name, self.role) {
            (Some(step), ..) => undo_of(step),
            (_, Some(name), _) => name.clone(),
            (_, _, Role::Step) => format!("step:{}", first.unwrap_or_default()),
            _ => format!("handler:{}", first.unwrap_or_default()),
        }
    }

    /// Sets the stored identity of a step or a handler. Two that take one event need this.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Sets what people see it as, such as its function's name. It can change at any time.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self {
            label: Some(label.into()),
            ..self
        }
    }

    /// Takes an event of any of these types. Calling it again makes a join: the handler runs
    /// once per saga, when every place is filled.
    pub fn takes(mut self, any_of: impl IntoIterator<Item = EventType>) -> Self {
        self.takes.push(any_of.into_iter().collect());
        self
    }

    /// Declares what it emits when it succeeds.
    pub fn emits(self, emits: Shapes) -> Self {
        Self { emits, ..self }
    }

    /// Declares what it emits when it rejects.
    pub fn rejects(self, rejects: Shapes) -> Self {
        Self { rejects, ..self }
    }

    /// Makes a step run, and be undone, once per key.
    pub fn key(self, key: impl Fn(&Call) -> Result<String> + Send + Sync + 'static) -> Self {
        Self {
            key: Some(Arc::new(key)),
            ..self
        }
    }

    /// Runs it only when `ready` says so. A join asks again at each event that arrives.
    pub fn when(self, ready: impl Fn(&Call) -> Result<bool> + Send + Sync + 'static) -> Self {
        Self {
            when: Some(Arc::new(ready)),
            ..self
        }
    }

    /// Makes a step reject, given its last error, where it would become a dead letter.
    pub fn exhausted(
        self,
        rejection: impl Fn(&Call, &str) -> Result<Effects> + Send + Sync + 'static,
    ) -> Self {
        Self {
            exhausted: Some(Arc::new(rejection)),
            ..self
        }
    }

    /// Makes a step or a join skip events that come after its run. Otherwise one with other
    /// content is a dead letter. It suits a race, such as of an answer and its deadline.
    pub fn first_wins(self) -> Self {
        Self {
            first_wins: true,
            ..self
        }
    }

    /// Tells [`check`](crate::manifest::check) that the code which generated this handler sees to
    /// its ending and its undo, in ways that its declared results cannot show. A flow's are such.
    pub fn managed(self) -> Self {
        Self {
            managed: true,
            ..self
        }
    }

    /// Makes it ignore the events of sagas that are known to be of another kind. So two flows can
    /// wait for one type of event, and pausing one of them does not hold up the other's sagas.
    pub fn only_for(self, kind: impl Into<String>) -> Self {
        Self {
            only_for: Some(kind.into()),
            ..self
        }
    }

    /// Names the event, among those that a compensation [emits](Self::emits), that has no data and
    /// only says that it is done. It is also emitted when an operator settles the compensation.
    pub fn receipt(self, event: &EventType) -> Self {
        Self {
            receipt: Some(event.name.to_string()),
            ..self
        }
    }

    /// Says that `timer`, which it takes, is set to `timeout` to give up on a reply that comes
    /// over Kafka. The timer is then put off by the time for which Kafka or the database was away,
    /// and until both have been back for `timeout` or 30 s, whichever is less. So it is at a start.
    pub fn reply_deadline(self, timer: &EventType, timeout: Duration) -> Self {
        Self {
            reply_deadline: Some((timer.name.to_string(), timeout)),
            ..self
        }
    }

    /// Stops the service from starting unless it has a state of type `T`.
    pub fn needs<T: 'static>(mut self) -> Self {
        self.needs.push((TypeId::of::<T>(), type_name::<T>()));
        self
    }

    /// Has the saga's state of type `T` read for [`Call::saga_state`].
    pub fn saga_state<T: StateValue>(mut self) -> Self {
        self.saga_states.push((
            TypeId::of::<T>(),
            state_name::<T>().map_err(|error| error.to_string()),
        ));
        self
    }

    /// Stops the service from starting unless `R` matches its table.
    pub fn rows<R: Row>(mut self) -> Self {
        self.rows.push(R::row_type());
        self
    }

    /// Limits one attempt. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long after its start an outside call may still take effect. Its undo waits that
    /// long if the outcome is unknown. The default is twice the timeout.
    pub fn lease(self, lease: Duration) -> Self {
        Self {
            lease: Some(lease),
            ..self
        }
    }

    /// Sets how often it is tried again after its first failure. The default is 3.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Sets the wait before the first retry, which then doubles. The default is 1 s.
    pub fn backoff(self, backoff: Duration) -> Self {
        Self { backoff, ..self }
    }

    /// Caps the wait between retries. The default is 60 s.
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self {
            max_backoff,
            ..self
        }
    }

    /// Limits how many of its calls run at once in one instance.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self {
            concurrency: Some(concurrency),
            ..self
        }
    }

    /// Lets a handler with `&mut Tx` take up to `size` events (at most 60) in one transaction, each under
    /// a savepoint. Its row locks, `SET LOCAL` and `now()` then last for the whole batch. On a
    /// plain function or a batch handler, it lowers the size from 500.
    pub fn batch(self, size: usize) -> Self {
        Self {
            batch: Some(size),
            ..self
        }
    }
}

/// The identity of a step's compensation, which every build can tell without having it.
pub(crate) fn undo_of(step: &str) -> String {
    format!("undo:{step}")
}
