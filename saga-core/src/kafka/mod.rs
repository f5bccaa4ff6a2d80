//! The service's link to Kafka: its topics, its producer and its consumers.
//!
//! Every call that can block runs on a thread of this module, never on the runtime's.

mod admin;
mod context;
mod inspect;
mod layout;
mod leases;
mod member;
mod native;
mod needs;
mod offsets;
mod polled;
mod producer;
mod progress;
mod properties;
mod publisher;
mod reader;
mod rebalance;
mod session;
mod settings;
mod start;
mod status;
#[cfg(test)]
mod tests;
mod topic;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use crate::{engine::Engine, relay::Publisher, store::Database, wire::Decoder};
use context::Cluster;
use layout::TopicWatcher;
pub(crate) use needs::Needs;
use publisher::KafkaPublisher;
use reader::{Reader, Source};
pub use settings::{Kafka, OAuthToken, StartFrom};
pub use status::KafkaState;
use status::Status;

/// What a service reads and writes, by names without any prefix.
pub(crate) struct Topics {
    pub service: String,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub decoders: HashMap<String, Decoder>,
}

impl Topics {
    /// Each topic, by its name in Kafka.
    fn names(&self, kafka: &Kafka) -> Result<BTreeMap<String, &String>> {
        let mut names = BTreeMap::new();
        for topic in self.reads.iter().chain(&self.writes) {
            let name = kafka.topic_name(topic)?;
            if let Some(other) = names
                .insert(name.clone(), topic)
                .filter(|other| *other != topic)
            {
                bail!("the topics {other} and {topic} are both mapped to {name}");
            }
        }
        Ok(names)
    }
}

pub(crate) struct Link {
    cluster: Arc<Cluster>,
    watcher: Arc<TopicWatcher>,
    sources: Vec<Source>,
}

impl Link {
    /// Starts to connect and to create topics. Fails only for a bad setting.
    pub fn new(kafka: Kafka, topics: Topics) -> Result<Arc<Link>> {
        kafka.check()?;
        let names = topics.names(&kafka)?;
        let read = names
            .iter()
            .filter(|(_, topic)| topics.reads.contains(topic));
        let source = |(name, topic): (&String, &&String)| Source {
            name: name.clone(),
            topic: (*topic).clone(),
            decoder: topics.decoders.get(*topic).cloned(),
        };
        let sources = read.map(source).collect();
        let cluster = Cluster::new(kafka, topics.service.clone(), Status::new());
        let watcher = TopicWatcher::start(&cluster, names.into_keys().collect())?;
        Ok(Arc::new(Link {
            cluster,
            watcher,
            sources,
        }))
    }

    pub fn publisher(&self) -> Arc<dyn Publisher> {
        Arc::new(KafkaPublisher {
            cluster: self.cluster.clone(),
            watcher: self.watcher.clone(),
        })
    }

    pub fn state(&self) -> KafkaState {
        self.cluster.status.state()
    }

    /// When Kafka last answered, unless something is wrong.
    pub fn answered(&self) -> Option<tokio::time::Instant> {
        self.cluster.status.answered()
    }

    /// Consumes until `stop`. Then takes no more, waits for `drained`, commits what is settled
    /// and leaves the group, within 2 s. Fails only if the service must be told where to start.
    pub async fn run(
        self: Arc<Self>,
        engine: Arc<Engine>,
        database: Database,
        stop: CancellationToken,
        drained: CancellationToken,
    ) -> Result<()> {
        let _watching = self.watcher.until_dropped();
        let reader = Reader::new(&self.cluster, &self.sources, engine, database);
        let mut sessions = Vec::new();
        let reading = reader.read(self.watcher.layout(), &mut sessions);
        if let Some(Err(error)) = stop.run_until_cancelled(reading).await {
            return Err(error);
        }
        drained.cancelled().await;
        session::close_all(&mut sessions).await;
        Ok(())
    }
}
