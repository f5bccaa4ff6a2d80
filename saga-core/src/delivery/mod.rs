//! The unit of work: one event for one handler.

mod reply;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use tokio::sync::oneshot;

pub(crate) use reply::SubmitResult;
pub use reply::{Reply, SubmitError};

use crate::{
    event::{Effects, Envelope},
    named::named,
};

/// How long a pending row is left to the instance that claimed it, unless that renews the claim.
pub(crate) const CLAIM_TIME: Duration = Duration::from_secs(10);

/// About what a delivery takes in memory besides its event's data.
const OVERHEAD_BYTES: usize = 640;

pub(crate) struct Delivery {
    pub event: Arc<Envelope>,
    pub target: Target,
    pub origin: Origin,
    pub queue: Queue,
    /// The key that a step runs for, or a compensation undoes, once it is known.
    pub key: Option<String>,
    /// What became of it outside a transaction, or in one that failed. The next one records that.
    pub result: Option<HandlerResult>,
    /// Its attempt is already counted in its row.
    pub counted: bool,
    /// Later records of its saga, which are stored together with it.
    pub followers: Vec<Delivery>,
    /// The largest batch that it may be in. It shrinks as a failing batch is split.
    pub max_batch: usize,
    /// How often it ran again for free, after a deadlock or the like.
    pub reruns: u32,
    /// Connections that were lost during its handler, with the database up.
    pub lost_connections: u32,
    /// How often it has waited for the database.
    pub waits: u32,
    pub span: tracing::Span,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Target {
    /// The event only ends its saga.
    NoHandler,
    /// A handler of this build, by its place in the registry.
    Own(usize),
    /// A handler that only another build has.
    OtherBuild(Arc<str>),
}

pub(crate) enum Origin {
    Record(Receipt),
    Row {
        claim: Claim,
        is_timer: bool,
        /// The scheduler claimed it. Other rows come from the transaction that wrote or moved them.
        scheduled: bool,
    },
    Command(oneshot::Sender<SubmitResult>),
}

/// A pending row, as it was when this instance claimed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Claim {
    pub id: i64,
    pub version: i32,
}

named! {
    /// `saga.queue`. Each queue of a handler has a share of the workers of its own.
    pub(crate) Queue {
        Main = "main",
        /// It has failed, or has waited for a lock.
        Retry = "retry",
        /// It may have crashed a process. Suspects run one at a time, each with its attempt
        /// committed first, so that the next crash names its cause.
        Suspect = "suspect",
    }
}

/// A transaction that holds a lock, as `saga.blockers` names it.
pub(crate) type Blocker = String;

/// What came of asking a handler to run.
#[derive(Clone, Debug)]
pub(crate) enum HandlerResult {
    /// It does not run now, and spends no attempt. Its event is stored.
    Deferred(Deferral),
    /// It runs once its attempt has been committed, as an outside call or a suspect does.
    Starting,
    Answered {
        rejected: bool,
        effects: Effects,
    },
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Deferral {
    /// There is no room for it in memory.
    Backlog,
    /// Its handler is paused, or is in another build, or its circuit breaker is open.
    HandlerAway,
    /// It needs a lock that another transaction holds, which may be known.
    Lock(Option<Blocker>),
    /// It must not run before this time, in microseconds on the database's clock.
    Until(i64),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Failure {
    pub kind: FailureKind,
    pub error: String,
    /// Its handler's circuit breaker is open, so it spends no attempt.
    pub excused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    /// It may work next time, and may be part of an outage. The handler may have said when to retry.
    Transient(Option<Duration>),
    /// The database refused the saga's data. That is retried too, but is never an outage.
    BadData,
    Permanent,
    /// An event does not fit the handler's types, which says nothing about the business.
    Unreadable,
    /// The handler committed or rolled back by itself, so some of its writes may stand.
    EndedTransaction,
    /// Its process died or stopped, or lost its database, so its outcome is unknown.
    CutOff,
}

impl Delivery {
    pub fn new(event: Arc<Envelope>, target: Target, origin: Origin) -> Self {
        Self {
            event,
            target,
            origin,
            queue: Queue::Main,
            key: None,
            result: None,
            counted: false,
            followers: Vec::new(),
            max_batch: usize::MAX,
            reruns: 0,
            lost_connections: 0,
            waits: 0,
            span: tracing::Span::none(),
        }
    }

    pub fn claim(&self) -> Option<Claim> {
        match self.origin {
            Origin::Row { claim, .. } => Some(claim),
            _ => None,
        }
    }

    pub fn is_command(&self) -> bool {
        matches!(self.origin, Origin::Command(_))
    }

    pub fn is_record(&self) -> bool {
        matches!(self.origin, Origin::Record(_))
    }

    pub fn is_scheduled(&self) -> bool {
        matches!(self.origin, Origin::Row { scheduled, .. } if scheduled)
    }

    /// Whether it is a command whose caller has stopped waiting.
    pub fn is_abandoned(&self) -> bool {
        matches!(&self.origin, Origin::Command(caller) if caller.is_closed())
    }

    /// About what it takes in memory, without its followers.
    pub fn bytes(&self) -> usize {
        OVERHEAD_BYTES + self.event.data.len()
    }

    /// Tells its sender that it has been handled or stored. Only a command gets `answer`.
    pub fn settle(self, answer: SubmitResult) {
        for follower in self.followers {
            follower.settle(Ok(Reply::default()));
        }
        match self.origin {
            Origin::Record(receipt) => _ = receipt.0.fetch_sub(1, Ordering::Release),
            Origin::Command(caller) => _ = caller.send(answer),
            Origin::Row { .. } => {}
        }
    }
}

impl Origin {
    /// A row that a transaction of this instance has just written as claimed.
    pub fn written(claim: Claim) -> Self {
        Self::Row {
            claim,
            is_timer: false,
            scheduled: false,
        }
    }
}

/// Counts the unfinished deliveries of some records. One that is dropped never finishes.
#[derive(Clone, Default)]
pub(crate) struct Receipt(Arc<AtomicUsize>);

impl Receipt {
    pub fn one_more(&self) -> Origin {
        self.0.fetch_add(1, Ordering::Relaxed);
        Origin::Record(self.clone())
    }

    /// Whether every record has been handled or stored.
    pub fn is_settled(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }
}
