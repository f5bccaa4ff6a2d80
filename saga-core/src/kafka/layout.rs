//! Watches the service's topics from a thread: creates those that are missing, notices those that
//! change, and keeps a working producer.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    admin::{self, Shape},
    context::Cluster,
    inspect,
    producer::Producer,
    status::KafkaProblem,
    topic,
};

/// The time between two looks when nothing is expected to change, and the least time.
const CALM: Duration = Duration::from_secs(2);
const EAGER: Duration = Duration::from_millis(50);

/// The topics that Kafka has answered about, by their names there.
pub(super) type Layout = BTreeMap<String, Found>;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Found {
    /// As last seen. It outlasts an error, which may be one broker's stale view.
    pub shape: Option<Shape>,
    pub problem: Option<String>,
}

/// The handle of the thread that watches the topics. The thread ends when this is dropped.
pub(super) struct TopicWatcher {
    shared: Arc<Shared>,
    layout: watch::Receiver<Layout>,
    nudge: mpsc::SyncSender<()>,
}

struct Shared {
    wanted: Mutex<BTreeSet<String>>,
    producer: Mutex<Arc<Producer>>,
    stop: CancellationToken,
}

impl TopicWatcher {
    pub fn start(cluster: &Arc<Cluster>, topics: BTreeSet<String>) -> Result<Arc<Self>> {
        let shared = Arc::new(Shared {
            wanted: Mutex::new(topics),
            producer: Mutex::new(Arc::new(Producer::new(cluster)?)),
            stop: CancellationToken::new(),
        });
        let (found, layout) = watch::channel(Layout::new());
        let (nudge, nudges) = mpsc::sync_channel(1);
        let watcher = WatcherThread {
            cluster: cluster.clone(),
            shared: shared.clone(),
            found,
            broker: None,
        };
        thread::Builder::new()
            .name("kafka-topics".into())
            .spawn(move || watcher.run(&nudges))?;
        Ok(Arc::new(Self {
            shared,
            layout,
            nudge,
        }))
    }

    /// Ends the thread when the guard is dropped.
    pub fn until_dropped(&self) -> DropGuard {
        self.shared.stop.clone().drop_guard()
    }

    pub fn layout(&self) -> watch::Receiver<Layout> {
        self.layout.clone()
    }

    pub fn look_again(&self) {
        // If the channel is full, it has been asked already.
        let _ = self.nudge.try_send(());
    }

    /// Waits until the topic exists. Fails at once if it is known to be missing or forbidden.
    pub async fn producer_for(&self, name: &str) -> Result<Arc<Producer>, String> {
        if !self.layout.borrow().contains_key(name) {
            self.shared.wanted.lock().insert(name.to_owned());
            self.look_again();
            let mut layout = self.layout();
            let known = layout.wait_for(|layout| layout.contains_key(name)).await;
            known.map_err(|_| "the service has stopped")?;
        }
        let problem = self.layout.borrow()[name].problem.clone();
        problem.map_or_else(|| Ok(self.shared.producer.lock().clone()), Err)
    }
}

impl Drop for TopicWatcher {
    fn drop(&mut self) {
        self.shared.stop.cancel();
    }
}

struct WatcherThread {
    cluster: Arc<Cluster>,
    shared: Arc<Shared>,
    found: watch::Sender<Layout>,
    /// The broker that answered last time.
    broker: Option<i32>,
}

impl WatcherThread {
    fn run(mut self, nudges: &mpsc::Receiver<()>) {
        let mut last_failure = None;
        while !self.shared.stop.is_cancelled() {
            let calm = if self.look() { CALM } else { Duration::ZERO };
            thread::sleep(EAGER);
            // A producer that failed can still ask about topics. It is replaced only when there is
            // something to publish, since a service that may not write fails each time.
            if nudges.recv_timeout(calm).is_ok() {
                let failure = self.shared.producer.lock().client().fatal_error();
                if let Some((code, why)) = failure {
                    if last_failure.replace(code) != Some(code) {
                        tracing::warn!("replacing the Kafka producer: {why}");
                    }
                    self.replace_producer();
                }
            }
        }
    }

    /// Returns whether the next look can wait.
    fn look(&mut self) -> bool {
        let producer = self.shared.producer.lock().clone();

        let wanted = self.shared.wanted.lock().clone();
        let names: Vec<&str> = wanted.iter().map(String::as_str).collect();
        if names.is_empty() {
            self.cluster.status.unused();
            return true;
        }
        let Some(answers) = self.describe(&producer, &names) else {
            return false;
        };

        let mut layout = self.found.borrow().clone();
        let (mut settled, mut recreated, mut new) = (true, false, Vec::new());
        for (name, answer) in names.into_iter().zip(answers) {
            let before = layout.get(name).and_then(|found| found.shape);
            let (shape, problem) = match self.judge(&producer, name, answer) {
                Ok(Some(shape)) => (Some(shape), None),
                Err(problem) => (before, Some(problem)),
                Ok(None) => {
                    settled = false;
                    continue;
                }
            };
            if before
                .zip(shape)
                .is_some_and(|(before, now)| before.id != now.id)
            {
                tracing::warn!(topic = name, "the topic was deleted and created again");
                recreated = true;
            }
            if before.map(|before| before.id) != shape.map(|now| now.id) {
                new.push(name);
            }
            layout.insert(name.to_owned(), Found { shape, problem });
        }
        // librdkafka would keep the old topic's leader epochs and sequence numbers.
        if recreated && !self.replace_producer() {
            return true;
        }
        let status = &self.cluster.status;
        let problems: Vec<_> = layout
            .values()
            .filter_map(|found| found.problem.clone())
            .collect();
        if problems.is_empty() {
            status.clear(KafkaProblem::Topics);
        } else {
            status.report(KafkaProblem::Topics, problems.join("; "));
        }
        if wanted.len() == layout.len() {
            status.reached();
        }
        if *self.found.borrow() != layout {
            self.found.send_replace(layout);
        }
        new.iter().for_each(|name| self.review(&producer, name));
        settled
    }

    /// Stays with one broker while it answers, and then tries up to three that the cluster lists.
    fn describe(
        &mut self,
        producer: &Producer,
        names: &[&str],
    ) -> Option<Vec<Result<Shape, Code>>> {
        let ask = |broker| {
            Some((
                broker,
                admin::describe(producer.client(), broker, names).ok()?,
            ))
        };
        let any = || {
            let cluster = producer
                .client()
                .fetch_metadata(Some(names[0]), CALM)
                .ok()?;
            let mut brokers: Vec<_> = cluster.brokers().iter().map(|broker| broker.id()).collect();
            brokers.sort_by_key(|id| (Some(*id) == self.broker, *id != cluster.orig_broker_id()));
            brokers.into_iter().take(3).find_map(ask)
        };
        let answers;
        (self.broker, answers) = self.broker.and_then(ask).or_else(any).unzip();
        if answers.is_none() && !self.shared.stop.is_cancelled() {
            self.cluster.status.unreachable(&self.cluster.kafka.brokers);
        }
        answers
    }

    /// Gives nothing for a topic that is on its way, and a problem for one that needs a person.
    fn judge(
        &self,
        producer: &Producer,
        name: &str,
        answer: Result<Shape, Code>,
    ) -> Result<Option<Shape>, String> {
        match answer {
            Ok(shape) => Ok(Some(shape).filter(|shape| shape.partitions > 0)),
            Err(Code::LeaderNotAvailable) => Ok(None),
            Err(Code::UnknownTopicOrPartition) if self.cluster.kafka.create_topics => {
                let problem =
                    |code| format!("the topic {name} is missing, and cannot be created: {code}");
                let created = topic::create(producer, name, self.cluster.kafka.partitions);
                created.map(|()| None).map_err(problem)
            }
            Err(Code::UnknownTopicOrPartition) => Err(format!("the topic {name} is missing")),
            Err(code) => Err(format!("cannot use the topic {name}: {code}")),
        }
    }

    /// Warns of a topic that someone else has set up wrongly, if the service may see that.
    fn review(&self, producer: &Producer, name: &str) {
        let settings = |broker| inspect::settings(producer.client(), broker, name).ok();
        for wrong in
            topic::wrong_settings(name, &self.broker.and_then(settings).unwrap_or_default())
        {
            tracing::warn!("{wrong}");
        }
    }

    fn replace_producer(&self) -> bool {
        match Producer::new(&self.cluster) {
            Ok(new) => {
                let old = std::mem::replace(&mut *self.shared.producer.lock(), Arc::new(new));
                old.abandon();
                true
            }
            Err(error) => {
                self.cluster
                    .status
                    .report(KafkaProblem::Unreachable, error.to_string());
                false
            }
        }
    }
}
