//! A shop's topics and groups, as another client of its Kafka sees them.

mod admin;
mod groups;
mod record;

use std::collections::{HashMap, HashSet, VecDeque, hash_map::Entry};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::instance::Role;
use crate::wait::{PATIENCE, eventually, runtime};
pub use record::Record;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The group of the tests themselves, which never commits.
const READER: &str = "reader";
const IN_FLIGHT: usize = 5_000;

/// The topics and groups under one prefix. Names are given without it.
#[derive(Clone)]
pub struct Topics {
    /// By group. Connecting costs far more than asking.
    clients: Arc<Mutex<HashMap<String, Arc<BaseConsumer>>>>,
    brokers: String,
    prefix: String,
}

impl Topics {
    pub(crate) fn new(brokers: &str, prefix: &str) -> Self {
        Self {
            clients: Arc::default(),
            brokers: brokers.into(),
            prefix: prefix.into(),
        }
    }

    /// The `TOPIC_PREFIX` of a service that uses them.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Those under a longer prefix.
    pub fn under(&self, more: &str) -> Self {
        Self {
            prefix: self.full(more),
            ..self.clone()
        }
    }

    /// Writes records in order, once the topic exists.
    pub fn write(&self, topic: &str, records: impl IntoIterator<Item = Record>) -> Result<()> {
        self.write_to(topic, None, records)
    }

    /// Does the same, to one partition or else to that of each record's key.
    pub fn write_to(
        &self,
        topic: &str,
        partition: Option<i32>,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<()> {
        eventually("a topic to write to", || self.replicas(topic))?;
        let producer: FutureProducer = (self.config())
            .set("partitioner", "murmur2_random")
            .set("enable.idempotence", "true")
            .set("message.timeout.ms", PATIENCE.as_millis().to_string())
            .create()?;
        let acknowledged = |sent: DeliveryFuture| {
            runtime().block_on(sent)?.map_err(|(error, _)| error)?;
            anyhow::Ok(())
        };
        let (topic, mut in_flight) = (self.full(topic), VecDeque::new());
        for record in records {
            let sent = producer.send_result(FutureRecord {
                topic: &topic,
                partition,
                payload: record.value.as_ref(),
                key: record.key.as_ref(),
                timestamp: record.timestamp,
                headers: Some(record.owned_headers()),
            });
            in_flight.push_back(sent.map_err(|(error, _)| error)?);
            if in_flight.len() > IN_FLIGHT {
                in_flight
                    .pop_front()
                    .into_iter()
                    .try_for_each(acknowledged)?;
            }
        }
        in_flight.into_iter().try_for_each(acknowledged)
    }

    /// All that a topic holds now, in order within each partition.
    pub fn read(&self, topic: &str) -> Result<Vec<Record>> {
        Ok(self.read_partitions(topic)?.concat())
    }

    /// The same, by partition.
    pub fn read_partitions(&self, topic: &str) -> Result<Vec<Vec<Record>>> {
        let mut unfinished = eventually("a topic to read", || self.replicas(topic))?.len();
        let consumer = self.consumer(READER)?;
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_range(&self.full(topic), 0, i32::try_from(unfinished)? - 1);
        assignment.set_all_offsets(Offset::Beginning)?;
        consumer.assign(&assignment)?;
        let mut records = vec![Vec::new(); unfinished];
        let (mut finished, started) = (HashSet::new(), Instant::now());
        while unfinished > 0 {
            match consumer.poll(TIMEOUT) {
                Some(Ok(message)) => {
                    records[usize::try_from(message.partition())?].push(Record::read(&message))
                }
                Some(Err(KafkaError::PartitionEOF(at))) if finished.insert(at) => unfinished -= 1,
                other => ensure!(
                    started.elapsed() < PATIENCE,
                    "cannot read {topic}: {other:?}"
                ),
            }
        }
        Ok(records)
    }

    /// The records of one saga on a service's topic, repeats included.
    pub fn of_saga(&self, role: Role, saga: &str) -> Result<Vec<Record>> {
        let mut records = self.read(&role.topic())?;
        records.retain(|record| record.saga() == saga);
        Ok(records)
    }

    /// The types of a saga's events on a service's topic, in order of first arrival.
    pub fn story(&self, role: Role, saga: &str) -> Result<Vec<String>> {
        let mut seen = HashSet::new();
        let mut records = self.of_saga(role, saga)?;
        records.retain(|record| seen.insert(record.header("ce_id").to_owned()));
        Ok(records
            .iter()
            .map(|record| record.name().to_owned())
            .collect())
    }

    /// Waits for an event of a saga on a service's topic.
    pub fn wait_for(&self, role: Role, saga: &str, name: &str) -> Result<Record> {
        eventually(&format!("{name} of the saga {saga}"), || {
            let records = self.of_saga(role, saga)?;
            match records.iter().find(|record| record.name() == name) {
                Some(record) => Ok(record.clone()),
                None => bail!(
                    "found {:?}",
                    records.iter().map(Record::name).collect::<Vec<_>>()
                ),
            }
        })
    }

    /// The number of replicas of each partition.
    pub fn replicas(&self, topic: &str) -> Result<Vec<usize>> {
        let client = self.client(READER)?;
        let metadata = client.fetch_metadata(Some(&self.full(topic)), TIMEOUT)?;
        let found = metadata.topics().first().context("no metadata")?;
        ensure!(
            found.error().is_none(),
            "{}: {:?}",
            found.name(),
            found.error()
        );
        Ok(found
            .partitions()
            .iter()
            .map(|partition| partition.replicas().len())
            .collect())
    }

    fn client(&self, group: &str) -> Result<Arc<BaseConsumer>> {
        Ok(match self.clients.lock().entry(self.full(group)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.consumer(group)?.into()).clone(),
        })
    }

    fn consumer(&self, group: &str) -> Result<BaseConsumer> {
        Ok((self.config())
            .set("group.id", self.full(group))
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10")
            .set("fetch.error.backoff.ms", "20")
            .create()?)
    }

    fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", &self.brokers)
            .set("reconnect.backoff.max.ms", "200")
            .set("allow.auto.create.topics", "false");
        config
    }

    fn full(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}
