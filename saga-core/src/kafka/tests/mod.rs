//! These use the real Kafka of `cargo xtask test`, and librdkafka's mock cluster only for errors
//! that a real broker will not give on demand.

mod ends;
mod group;
mod members;
mod publishing;
mod reading;
mod settings;
mod world;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, Message, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
    consumer::{BaseConsumer, Consumer},
};
use uuid::Uuid;

use super::{Kafka, Link, Topics, polled};
use crate::{event::Envelope, wire};

const PATIENCE: Duration = Duration::from_secs(60);

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `cargo xtask test`"))
}

/// The real cluster, under a prefix of its own.
fn kafka() -> Kafka {
    Kafka::new(setting("SAGA_TEST_KAFKA_BROKERS")).prefix(format!("{}.", Uuid::new_v4().simple()))
}

fn link(kafka: &Kafka, reads: &[&str], writes: &[&str]) -> anyhow::Result<Arc<Link>> {
    let own = |topics: &[&str]| topics.iter().map(|topic| (*topic).to_owned()).collect();
    let (reads, writes, decoders) = (own(reads), own(writes), HashMap::new());
    Link::new(
        kafka.clone(),
        Topics {
            service: "test".into(),
            reads,
            writes,
            decoders,
        },
    )
}

fn event(saga: &str) -> Envelope {
    Envelope {
        saga: saga.into(),
        source: "test".into(),
        id: saga.into(),
        name: "Sold".into(),
        topic: Some("t".into()),
        data: "{}".into(),
        ..Envelope::default()
    }
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

fn client(kafka: &Kafka) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &kafka.brokers);
    config
}

fn admin(kafka: &Kafka) -> AdminClient<DefaultClientContext> {
    client(kafka).create().unwrap()
}

/// Creates the topic `t`, as an operator would.
async fn create(kafka: &Kafka, partitions: i32, settings: &[(&str, &str)]) {
    let name = kafka.topic_name("t").unwrap();
    let mut topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
    topic.config = settings.to_vec();
    let results = admin(kafka)
        .create_topics([&topic], &AdminOptions::new())
        .await;
    results.unwrap().remove(0).unwrap();
}

async fn delete(kafka: &Kafka) {
    let name = kafka.topic_name("t").unwrap();
    let results = admin(kafka)
        .delete_topics(&[&name], &AdminOptions::new())
        .await;
    results.unwrap().remove(0).unwrap();
}

/// The first `count` events of the topic `t`, each with its partition.
fn fetch(kafka: &Kafka, partitions: i32, count: usize) -> Vec<(i32, Envelope)> {
    let consumer: BaseConsumer = client(kafka).set("group.id", "onlooker").create().unwrap();
    let mut all = TopicPartitionList::new();
    all.add_partition_range(&kafka.topic_name("t").unwrap(), 0, partitions - 1);
    all.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&all).unwrap();
    let next = |_| {
        let message = consumer
            .poll(PATIENCE)
            .expect("a record is missing")
            .unwrap();
        (
            message.partition(),
            wire::read("t", &polled::copy(&message), None)
                .unwrap()
                .unwrap(),
        )
    };
    (0..count).map(next).collect()
}
