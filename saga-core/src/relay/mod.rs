//! Moves events from the outbox to a [`Publisher`], each topic on its own.

mod round;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use sqlx::Connection;
use tokio::{
    sync::{Notify, Semaphore},
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};

pub(crate) use round::Round;

use crate::{
    event::Envelope,
    signals::Signals,
    store::{Database, PooledConnection, in_time, unsent},
};

pub(crate) trait Publisher: Send + Sync + 'static {
    /// Gives a result for each event, within about 10 s. No two events are of one saga.
    fn publish<'a>(
        &'a self,
        topic: &'a str,
        events: &'a [Envelope],
    ) -> BoxFuture<'a, Vec<Result<(), PublishError>>>;
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PublishError {
    /// This record is at fault.
    Refused(String),
    /// The topic or the cluster is.
    Unavailable(String),
}

/// How long a topic keeps its connection between rounds.
const KEEP: Duration = Duration::from_millis(200);

/// After a crowded round the relay rests for as long as that took, up to this. A round costs Kafka
/// and its readers much the same however few events it has.
const PACE: Duration = Duration::from_millis(25);

/// The wait after a round that got nowhere.
const RETRY: Duration = Duration::from_millis(500);

const RAISE_FLOOR_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Relay {
    service: Arc<str>,
    database: Database,
    publisher: Arc<dyn Publisher>,
    /// A round holds a connection while it waits for Kafka. Topics that are failing share one,
    /// so that they leave the others theirs.
    healthy: Semaphore,
    failing: Semaphore,
    topics: Mutex<HashMap<String, Arc<Wake>>>,
}

#[derive(Default)]
struct Wake {
    /// The least of the rows that have come since the last round began.
    max_delay: Mutex<Option<Duration>>,
    changed: Notify,
}

impl Wake {
    fn tell(&self, max_delay: Duration) {
        let mut least = self.max_delay.lock();
        if least.is_none_or(|least| max_delay < least) {
            *least = Some(max_delay);
            self.changed.notify_one();
        }
    }

    /// Waits for new rows, and then until their greatest delay has passed since the `last` round.
    async fn wait(&self, last: Instant) {
        loop {
            let due = self.max_delay.lock().map(|max_delay| last + max_delay);
            match due {
                None => self.changed.notified().await,
                Some(due) if due <= Instant::now() => return,
                Some(due) => _ = timeout_at(due, self.changed.notified()).await,
            }
        }
    }
}

impl Relay {
    pub fn new(service: Arc<str>, database: Database, publisher: Arc<dyn Publisher>) -> Self {
        let connections = (database.pool.options().get_max_connections() as usize / 8).max(2);
        let (healthy, failing) = (Semaphore::new(connections), Semaphore::new(1));
        Self {
            service,
            database,
            publisher,
            healthy,
            failing,
            topics: Mutex::default(),
        }
    }

    pub async fn run(self: Arc<Self>, signals: Arc<Signals>) {
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().keep_raising_floor());
        loop {
            for (topic, max_delay) in signals.take_topics() {
                let mut known = self.topics.lock();
                let wake = known.entry(topic).or_insert_with_key(|topic| {
                    let wake = Arc::<Wake>::default();
                    tasks.spawn(self.clone().relay(topic.clone(), wake.clone()));
                    wake
                });
                wake.tell(max_delay);
            }
            tokio::select! {
                () = signals.relay.notified() => {}
                Some(Err(error)) = tasks.join_next() => std::panic::resume_unwind(error.into_panic()),
            }
        }
    }

    async fn relay(self: Arc<Self>, topic: String, wake: Arc<Wake>) {
        let (mut failing, mut busy) = (false, 0);
        let (mut kept, mut usual) = (None, Duration::ZERO);
        loop {
            let permit = if failing {
                &self.failing
            } else {
                &self.healthy
            }
            .acquire()
            .await;
            let started = Instant::now();
            *wake.max_delay.lock() = None;
            let round = self.round_on(&mut kept, &topic).await;
            // With many busy topics, each keeping a connection would empty the pool.
            if self.topics.lock().len() > 2
                || self.database.is_asked_back()
                || matches!(round, Ok(Round::Stuck(_)))
            {
                kept.take().into_iter().for_each(PooledConnection::release);
            }
            drop(permit);
            busy = if matches!(round, Ok(Round::Busy)) {
                busy + 1
            } else {
                0
            };
            match round {
                Ok(Round::Stuck(error)) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(
                            topic,
                            error,
                            "Kafka takes no events for this topic; they wait in the outbox"
                        );
                    }
                    sleep(RETRY).await;
                }
                // The other relay may have read before the commit that woke this one.
                // Its round takes about as long as this one's last.
                Ok(Round::Busy) => sleep(usual.max(Duration::from_millis(1 << busy.min(8)))).await,
                Ok(round) => {
                    if std::mem::take(&mut failing) {
                        tracing::info!(topic, "Kafka takes events for this topic again");
                    }
                    usual = started.elapsed().min(PACE);
                    if round == Round::Crowded {
                        sleep(usual).await;
                    }
                    let mut woken = pin!(wake.wait(started));
                    let keeps_connection = async {
                        tokio::select! {
                            biased;
                            () = &mut woken => true,
                            () = self.database.asked_back() => false,
                            () = sleep(KEEP) => false,
                        }
                    };
                    if round != Round::More && !keeps_connection.await {
                        kept.take().into_iter().for_each(PooledConnection::release);
                        woken.await;
                    }
                }
                Err(error) => {
                    if !crate::store::is_outage(&error) {
                        tracing::error!(topic, %error, "cannot relay the outbox");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// A connection that fails, or is dropped in mid-round, is closed.
    async fn round_on(
        &self,
        kept: &mut Option<PooledConnection>,
        topic: &str,
    ) -> sqlx::Result<Round> {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.database.connection().await?,
        };
        let round = self.round(&mut connection.db(), topic).await?;
        connection.raw().shrink_buffers();
        *kept = Some(connection);
        Ok(round)
    }

    async fn keep_raising_floor(self: Arc<Self>) {
        loop {
            sleep(RAISE_FLOOR_EVERY).await;
            if let Err(error) = self.raise_floor().await
                && !crate::store::is_outage(&error)
            {
                tracing::error!(%error, "cannot raise the floor of the outbox");
            }
        }
    }

    async fn raise_floor(&self) -> sqlx::Result<()> {
        let mut connection = self.database.connection().await?;
        in_time(unsent::raise_floor(&mut connection.db())).await?;
        connection.release();
        Ok(())
    }

    async fn waiting_topics(&self) -> sqlx::Result<Vec<String>> {
        let mut connection = self.database.autocommit().await?;
        let topics = in_time(unsent::topics(&mut connection.db())).await?;
        connection.release().await?;
        Ok(topics)
    }

    /// Runs one round for each topic that has rows. Returns whether any had.
    pub async fn step(&self) -> sqlx::Result<bool> {
        let (topics, mut kept) = (self.waiting_topics().await?, None);
        for topic in &topics {
            self.round_on(&mut kept, topic).await?;
        }
        kept.into_iter().for_each(PooledConnection::release);
        Ok(!topics.is_empty())
    }
}
