//! A service with one handler, on a database and a topic of its own.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use sqlx::{ConnectOptions, PgPool, postgres::PgConnectOptions};

use super::{PATIENCE, client, create, event, kafka, setting, until};
use crate::{
    Kafka, Running, StartFrom, event::Envelope, prelude::*, store::testing::create_database, wire,
};

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "t")]
pub struct Sold {}

#[derive(Clone, Default)]
pub struct Seen(pub Arc<Mutex<Vec<String>>>);

#[handler]
pub async fn note(_: Sold, meta: Meta, State(seen): State<Seen>, _: &mut Tx) -> Result<()> {
    seen.0.lock().push(meta.saga_id().to_owned());
    Ok(())
}

/// A database of its own, and the topic `t`.
pub struct World {
    pub kafka: Kafka,
    pub pool: PgPool,
    pub seen: Seen,
}

impl World {
    pub fn database(&self) -> crate::store::Database {
        crate::store::Database::new(self.pool.clone(), Default::default())
    }

    pub async fn new() -> Self {
        Self::with_partitions(1).await
    }

    pub async fn with_partitions(partitions: i32) -> Self {
        let server: PgConnectOptions = setting("SAGA_TEST_DATABASE_URL").parse().unwrap();
        // The testing kit sweeps such databases away once they are unused.
        let mut db = server.connect().await.unwrap();
        let name = create_database(&mut db).await.unwrap();
        let kafka = kafka().partitions(partitions);
        create(&kafka, partitions, &[]).await;
        let pool = PgPool::connect_lazy_with(server.database(&name));
        Self {
            kafka,
            pool,
            seen: Seen::default(),
        }
    }

    pub async fn start(&self, from: Option<StartFrom>) -> Running {
        let kafka = from.into_iter().fold(self.kafka.clone(), Kafka::start_from);
        let service = Service::new("test")
            .handle::<note>()
            .state(self.seen.clone());
        service.kafka(kafka).start(self.pool.clone()).await.unwrap()
    }

    /// Sends an event from a producer whose clock is `minutes` behind.
    pub async fn send(&self, saga: &str, partition: i32, minutes: i64) {
        self.send_raw(headers(saga), partition, minutes).await;
    }

    pub async fn send_raw(&self, headers: OwnedHeaders, partition: i32, minutes: i64) {
        let producer = client(&self.kafka).create().unwrap();
        self.send_by(&producer, headers, partition, minutes).await;
    }

    pub async fn send_by(
        &self,
        producer: &FutureProducer,
        headers: OwnedHeaders,
        partition: i32,
        minutes: i64,
    ) {
        let name = self.kafka.topic_name("t").unwrap();
        let record = FutureRecord::<(), _>::to(&name)
            .payload("{}")
            .headers(headers);
        let record = record
            .partition(partition)
            .timestamp(ago(minutes).as_millisecond());
        producer.send(record, PATIENCE).await.unwrap();
    }

    /// Waits until `sagas` are handled, and no others.
    pub async fn sees(&self, sagas: &[&str]) {
        let all = |seen: &[String]| sagas.iter().all(|saga| seen.iter().any(|own| own == saga));
        until(&format!("{sagas:?} are handled"), async || {
            all(&self.seen.0.lock())
        })
        .await;
        let seen = self.seen.0.lock();
        assert_eq!(seen.len(), sagas.len(), "{seen:?}");
    }

    /// The service's group, without joining it, and one partition.
    fn group(&self, topic: &str, partition: i32) -> (BaseConsumer, TopicPartitionList) {
        let group = client(&self.kafka)
            .set("group.id", self.kafka.group_name("test"))
            .create();
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.kafka.topic_name(topic).unwrap(), partition);
        (group.unwrap(), list)
    }

    pub fn committed(&self) -> Offset {
        self.committed_on("t", 0)
    }

    pub fn committed_on(&self, topic: &str, partition: i32) -> Offset {
        let (group, list) = self.group(topic, partition);
        group.committed_offsets(list, PATIENCE).unwrap().elements()[0].offset()
    }

    pub fn commit(&self, offset: i64, note: &str) {
        let (group, mut list) = self.group("t", 0);
        list.set_all_offsets(Offset::Offset(offset)).unwrap();
        list.elements()[0].set_metadata(note);
        group.commit(&list, CommitMode::Sync).unwrap();
    }
}

pub fn ago(minutes: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_mins(minutes)
}

pub fn headers(saga: &str) -> OwnedHeaders {
    headers_of(&event(saga))
}

pub fn headers_of(event: &Envelope) -> OwnedHeaders {
    let mut headers = OwnedHeaders::new();
    wire::encode(event, |key, value| {
        headers = headers.clone().insert(Header {
            key,
            value: Some(value),
        });
    });
    headers
}
