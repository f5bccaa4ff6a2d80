//! One librdkafka consumer. The runtime polls it, and its own thread makes every call that blocks.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use parking_lot::Mutex;
use rdkafka::{
    TopicPartitionList,
    consumer::{BaseConsumer, Consumer as _, ConsumerContext},
    error::KafkaResult,
    types::RDKafkaRespErr,
};
use tokio::sync::{Notify, oneshot};

use super::{
    context::{Cluster, Context, Role},
    native,
    properties::{self, Membership},
};

/// How long a query is tried. Nobody polls meanwhile.
const ASKING: Duration = Duration::from_secs(5);
/// How long a consumer that is no longer used tries to tell its group so.
const LEAVING: Duration = Duration::from_secs(5);

pub(super) type Consumer = BaseConsumer<Context<Rebalances>>;
type Job = Box<dyn FnOnce(&Consumer) + Send>;

/// Dropping it leaves the group in the background.
pub(super) struct Member {
    // Dropped before `jobs` ends the thread, so the thread does the blocking teardown.
    pub consumer: Arc<Consumer>,
    jobs: mpsc::Sender<Job>,
    /// Signalled when there is something to poll after there was nothing.
    pub ready: Arc<Notify>,
    gone: oneshot::Receiver<()>,
}

impl Member {
    /// The new member takes the place in the group of an earlier one with the same instance and topic.
    pub async fn new(cluster: &Arc<Cluster>, membership: Membership) -> Result<Self> {
        let (cluster, (made, member)) = (cluster.clone(), oneshot::channel());
        thread::Builder::new()
            .name("kafka-consumer".into())
            .spawn(move || {
                let ready = Arc::new(Notify::new());
                let consumer = match create(cluster, &membership, ready.clone()) {
                    Ok(consumer) => Arc::new(consumer),
                    Err(error) => return drop(made.send(Err(error))),
                };
                let ((jobs, queue), (_here, gone)) =
                    (mpsc::channel::<Job>(), oneshot::channel::<()>());
                let _ = made.send(Ok(Self {
                    consumer: consumer.clone(),
                    jobs,
                    ready,
                    gone,
                }));
                queue.iter().for_each(|job| job(&consumer));
                leave(&consumer);
                drop(consumer);
            })?;
        member.await.context("the consumer's thread has ended")?
    }

    /// Runs `job` on the consumer's thread, after those before it. It runs even if this is dropped.
    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Consumer) -> KafkaResult<T> + Send + 'static,
    ) -> Result<T> {
        let (done, result) = oneshot::channel();
        let _ = self
            .jobs
            .send(Box::new(|consumer| drop(done.send(job(consumer)))));
        Ok(result.await.context("the consumer's thread has ended")??)
    }

    /// Runs a query again if it fails, as it does while a partition is finding its leader.
    pub async fn ask<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Consumer) -> KafkaResult<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let deadline = Instant::now() + ASKING;
        loop {
            match self.call(query.clone()).await {
                Err(_) if Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                result => return result,
            }
        }
    }

    /// What the group waits for this member to do. [`answer`] does it.
    pub fn rebalance(&self) -> Option<Rebalance> {
        self.consumer.context().role.waiting.lock().front().cloned()
    }

    /// Commits the stored offsets and leaves the group. Takes long if Kafka is away.
    pub async fn leave(self) {
        let Self {
            consumer,
            jobs,
            gone,
            ..
        } = self;
        drop((consumer, jobs));
        let _ = gone.await;
    }
}

fn create(cluster: Arc<Cluster>, membership: &Membership, ready: Arc<Notify>) -> Result<Consumer> {
    let config = properties::consumer(&cluster.kafka, &cluster.service, membership);
    let context = Context {
        cluster,
        role: Rebalances::default(),
    };
    let mut consumer: Consumer = config
        .create_with_context(context)
        .map_err(properties::explain)?;
    consumer.set_nonempty_callback(move || ready.notify_one());
    // With OAuth, it cannot connect before its request for a token is served.
    while native::has_events(consumer.client()) {
        consumer.poll(Duration::ZERO);
    }
    Ok(consumer)
}

/// A static member that merely closes keeps its partitions until its session runs out. One that
/// unsubscribes, and goes on polling until it has given them up, leaves.
fn leave(consumer: &Consumer) {
    let rebalances = &consumer.context().role;
    rebalances.leaving.store(true, Relaxed);
    while let Some(rebalance) = rebalances.next() {
        let _ = rebalance.apply(consumer);
    }
    let failed = consumer.client().fatal_error().is_some();
    if failed
        || consumer
            .subscription()
            .is_ok_and(|topics| topics.count() == 0)
    {
        return;
    }
    consumer.unsubscribe();
    let deadline = Instant::now() + LEAVING;
    // The broker may have admitted a member that does not know it yet.
    let joining = || !rebalances.seen.load(Relaxed);
    while (joining() || native::is_member(consumer.client())) && Instant::now() < deadline {
        consumer.poll(Duration::from_millis(5));
    }
}

/// Does what the group waits for, in the form of `rebalance`.
pub(super) fn answer(consumer: &Consumer, rebalance: &Rebalance) -> KafkaResult<()> {
    consumer.context().role.next();
    rebalance.apply(consumer)
}

#[derive(Clone)]
pub(super) enum Rebalance {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

impl Rebalance {
    fn apply(&self, consumer: &Consumer) -> KafkaResult<()> {
        match self {
            Self::Assign(partitions) => consumer.incremental_assign(partitions),
            Self::Revoke(partitions) => consumer.incremental_unassign(partitions),
        }
    }
}

/// A rebalance is announced inside a poll. librdkafka waits for the answer, which can come later.
#[derive(Default)]
pub(super) struct Rebalances {
    waiting: Mutex<VecDeque<Rebalance>>,
    seen: AtomicBool,
    /// Only the consumer's thread polls now, and it answers at once.
    leaving: AtomicBool,
}

impl Rebalances {
    fn next(&self) -> Option<Rebalance> {
        self.waiting.lock().pop_front()
    }
}

impl Role for Rebalances {
    const CONSUMES: bool = true;
}

impl ConsumerContext for Context<Rebalances> {
    fn rebalance(&self, consumer: &Consumer, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let rebalance = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(list.clone()),
            _ => Rebalance::Revoke(list.clone()),
        };
        self.role.seen.store(true, Relaxed);
        if self.role.leaving.load(Relaxed) {
            let _ = rebalance.apply(consumer);
        } else {
            self.role.waiting.lock().push_back(rebalance);
        }
    }
}
