//! How the instances of a service share its topics, and how they leave the group.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use rdkafka::{
    Offset,
    admin::{AdminOptions, NewPartitions},
    consumer::{Consumer, StreamConsumer},
    producer::{FutureProducer, FutureRecord},
};

use super::{
    Kafka, PATIENCE, admin, client, event,
    group::Group,
    until,
    world::{Seen, World, headers_of, note},
};
use crate::{Running, event::Envelope, prelude::*};

/// Neither two nor three instances can divide this many evenly.
const PARTITIONS: i32 = 7;

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "u")]
struct OnU {}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "v")]
struct OnV {}

#[handler]
async fn note_u(_: OnU, meta: Meta, State(seen): State<Seen>, _: &mut Tx) {
    seen.0.lock().push(meta.saga_id().to_owned());
}

#[handler]
async fn note_v(_: OnV, meta: Meta, State(seen): State<Seen>, _: &mut Tx) {
    seen.0.lock().push(meta.saga_id().to_owned());
}

/// Instances of one service. Each has its name as its `client.id`.
struct Fleet {
    world: World,
    group: Group,
    running: BTreeMap<&'static str, Running>,
    /// The topics that each instance reads, and the partitions of each topic.
    reads: BTreeMap<&'static str, &'static [&'static str]>,
    partitions: BTreeMap<&'static str, i32>,
}

impl Fleet {
    async fn new() -> Self {
        let mut world = World::with_partitions(PARTITIONS).await;
        world.kafka = world.kafka.property("heartbeat.interval.ms", "100");
        Self {
            group: Group::of(&world.kafka),
            world,
            running: BTreeMap::new(),
            reads: BTreeMap::new(),
            partitions: ["t", "u", "v"].map(|topic| (topic, PARTITIONS)).into(),
        }
    }

    async fn start(&mut self, name: &'static str, topics: &'static [&'static str]) {
        self.start_with(self.world.kafka.clone(), name, topics)
            .await;
    }

    async fn start_with(
        &mut self,
        kafka: Kafka,
        name: &'static str,
        topics: &'static [&'static str],
    ) {
        let service = Service::new("test").state(self.world.seen.clone());
        let service = topics.iter().fold(service, |service, topic| match *topic {
            "t" => service.handle::<note>(),
            "u" => service.handle::<note_u>(),
            _ => service.handle::<note_v>(),
        });
        let service = service.kafka(kafka.property("client.id", name));
        let running = service.start(self.world.pool.clone()).await.unwrap();
        self.running.insert(name, running);
        self.reads.insert(name, topics);
    }

    async fn stop(&mut self, name: &str) {
        self.reads.remove(name);
        self.running.remove(name).unwrap().shutdown().await;
    }

    /// Waits until each topic is wholly assigned to the instances that read it, in shares that
    /// differ by at most `spread` partitions.
    async fn assigned(&self, spread: usize) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let members = self.group.members().unwrap_or_default();
            let is_shared = |(topic, partitions): (&&str, &i32)| {
                let name = self.world.kafka.topic_name(topic).unwrap();
                let share = |instance: &str| {
                    let own = members.iter().filter(|one| one.client_id == instance);
                    let held = own.flat_map(|member| &member.partitions);
                    held.filter(|held| **held == name).count()
                };
                let readers = self.reads.iter().filter(|(_, reads)| reads.contains(topic));
                let mut shares: Vec<_> = readers.map(|(instance, _)| share(instance)).collect();
                shares.sort_unstable();
                shares.is_empty()
                    || (shares.iter().sum::<usize>() == *partitions as usize
                        && shares[shares.len() - 1] - shares[0] <= spread)
            };
            let has_work = |instance: &&str| {
                (members.iter()).any(|one| one.client_id == *instance && !one.partitions.is_empty())
            };
            if self.partitions.iter().all(is_shared) && self.reads.keys().all(has_work) {
                return;
            }
            assert!(Instant::now() < deadline, "the group has {members:#?}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn balanced(&self) {
        self.assigned(1).await;
    }
}

#[tokio::test]
async fn shares_of_each_topic_stay_even_through_restarts() {
    let mut fleet = Fleet::new().await;
    for name in ["a", "b", "c"] {
        fleet.start(name, &["t", "u"]).await;
        fleet.balanced().await;
    }
    for name in ["a", "b", "c"] {
        fleet.stop(name).await;
        fleet.balanced().await;
        fleet.start(name, &["t", "u"]).await;
        fleet.balanced().await;
    }
}

#[tokio::test]
async fn shares_stay_even_through_a_rolling_deploy_that_changes_the_topics() {
    let mut fleet = Fleet::new().await;
    for old in ["a", "b", "c"] {
        fleet.start(old, &["t", "u"]).await;
    }
    fleet.balanced().await;
    for (old, new) in [("a", "d"), ("b", "e"), ("c", "f")] {
        fleet.start(new, &["t", "v"]).await;
        fleet.balanced().await;
        fleet.stop(old).await;
        fleet.balanced().await;
    }
}

#[tokio::test]
async fn instances_with_static_ids_share_the_partitions_that_a_topic_gains() {
    let mut fleet = Fleet::new().await;
    for name in ["a", "b"] {
        let kafka = fleet.world.kafka.clone();
        let kafka = kafka.property("group.instance.id", name);
        fleet.start_with(kafka, name, &["t", "u"]).await;
    }
    fleet.balanced().await;
    // The group's leader reads only one of the two, and must learn of the other's growth too.
    for topic in ["t", "u"] {
        let name = fleet.world.kafka.topic_name(topic).unwrap();
        let more = admin(&fleet.world.kafka)
            .create_partitions([&NewPartitions::new(&name, 10)], &AdminOptions::new())
            .await;
        more.unwrap().remove(0).unwrap();
        fleet.partitions.insert(topic, 10);
        fleet.balanced().await;
    }
}

#[tokio::test]
async fn a_member_that_reads_all_topics_can_be_in_the_group_too() {
    let mut fleet = Fleet::new().await;
    fleet.start("a", &["t", "u"]).await;
    fleet.balanced().await;

    let kafka = &fleet.world.kafka;
    let other: StreamConsumer = client(kafka)
        .set("client.id", "other")
        .set("group.id", kafka.group_name("test"))
        .set("partition.assignment.strategy", "cooperative-sticky")
        .set("heartbeat.interval.ms", "100")
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    let [t, u] = ["t", "u"].map(|topic| kafka.topic_name(topic).unwrap());
    other.subscribe(&[&t, &u]).unwrap();
    fleet.reads.insert("other", &["t", "u"]);
    let sharing = async {
        fleet.start("b", &["t", "u"]).await;
        fleet.assigned(PARTITIONS as usize).await;
    };
    tokio::select! {
        () = sharing => {}
        polled = other.recv() => panic!("the topics are empty, but a poll gave {polled:?}"),
    }

    fleet.reads.remove("other");
    let closing = tokio::task::spawn_blocking(move || drop(other));
    closing.await.unwrap();
    fleet.balanced().await;
}

#[tokio::test]
async fn at_a_stop_every_member_commits_and_leaves_the_group() {
    let mut fleet = Fleet::new().await;
    // Neither an automatic commit nor the end of a session comes while the test waits.
    let kafka = fleet.world.kafka.clone();
    let kafka = kafka
        .property("auto.commit.interval.ms", "300000")
        .property("session.timeout.ms", "300000");
    let topics = &["t", "u", "v"];
    fleet.start_with(kafka, "a", topics).await;
    fleet.balanced().await;
    let producer: FutureProducer = client(&fleet.world.kafka).create().unwrap();
    for (topic, name) in topics.iter().zip(["Sold", "OnU", "OnV"]) {
        let headers = headers_of(&Envelope {
            name: name.into(),
            ..event(topic)
        });
        let topic = fleet.world.kafka.topic_name(topic).unwrap();
        let record = FutureRecord::<(), _>::to(&topic).partition(0);
        let record = record.payload("{}").headers(headers);
        producer.send(record, PATIENCE).await.unwrap();
    }
    fleet.world.sees(topics).await;

    fleet.stop("a").await;
    until("the group is empty", async || {
        fleet.group.members().is_some_and(|all| all.is_empty())
    })
    .await;
    for topic in topics {
        assert_eq!(fleet.world.committed_on(topic, 0), Offset::Offset(1));
    }
}
