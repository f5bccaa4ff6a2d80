use rdkafka::{
    admin::{AdminOptions, ResourceSpecifier},
    consumer::{BaseConsumer, Consumer},
    mocking::MockCluster,
    types::{RDKafkaApiKey, RDKafkaRespErr},
};

use super::{PATIENCE, admin, client, create, delete, event, fetch, kafka, link, until};
use crate::{
    event::Envelope,
    kafka::{Kafka, KafkaState, Link},
    limits::{MAX_EVENT_BYTES, MAX_ID_BYTES},
    relay::PublishError,
};

/// A letter for each event: accepted, refused or unavailable.
async fn publish(link: &Link, topic: &str, events: &[Envelope]) -> String {
    let letter = |outcome: &Result<(), PublishError>| match outcome {
        Ok(()) => 'a',
        Err(PublishError::Refused(_)) => 'r',
        Err(PublishError::Unavailable(_)) => 'u',
    };
    link.publisher()
        .publish(topic, events)
        .await
        .iter()
        .map(letter)
        .collect()
}

fn sized(saga: &str, bytes: usize) -> Envelope {
    Envelope {
        data: vec![b' '; bytes].into(),
        ..event(saga)
    }
}

#[tokio::test]
async fn a_new_topic_is_created_and_keys_land_where_the_java_client_puts_them() {
    // From `BuiltInPartitioner.partitionForKey` of Kafka 4.4, with 6 partitions.
    let java = [
        ("a", 4),
        ("order-17", 3),
        ("U1001", 5),
        ("0190c5f2-7b1e-7c3a-9d4e-5f6a7b8c9d0e", 1),
        ("café", 0),
        ("saga-12345", 2),
    ];
    let kafka = kafka();
    let link = link(&kafka, &[], &[]).unwrap();
    assert_eq!(
        publish(&link, "t", &java.map(|(key, _)| event(key))).await,
        "aaaaaa"
    );
    let found = fetch(&kafka, 6, java.len());
    for (key, partition) in java {
        assert!(
            found.contains(&(partition, event(key))),
            "{key} in {found:?}"
        );
    }

    let name = kafka.topic_name("t").unwrap();
    let (admin, topic) = (admin(&kafka), ResourceSpecifier::Topic(&name));
    let settings = admin
        .describe_configs([&topic], &AdminOptions::new())
        .await
        .unwrap()
        .remove(0);
    let in_sync = settings
        .as_ref()
        .unwrap()
        .get("min.insync.replicas")
        .unwrap();
    assert_eq!(
        (in_sync.value.as_deref(), in_sync.is_default),
        (Some("1"), false)
    );
}

#[tokio::test]
async fn the_largest_event_fits_a_default_topic() {
    let id = "i".repeat(MAX_ID_BYTES);
    let largest = Envelope {
        source: id.clone(),
        name: id.clone(),
        cause: Some(id.clone()),
        kind: Some(id.clone()),
        traceparent: Some(format!("01-{:032}-{:016}-01-{}", 1, 1, &id[56..])),
        tracestate: Some("s".repeat(512)),
        ..sized(&id, MAX_EVENT_BYTES)
    };
    let kafka = kafka().partitions(1);
    let link = link(&kafka, &[], &["t"]).unwrap();
    let events = [largest.clone(), sized("over", 1_000_001), event("")];
    assert_eq!(publish(&link, "t", &events).await, "arr");
    assert!(fetch(&kafka, 1, 1) == [(0, largest)]);
}

#[tokio::test]
async fn only_the_events_that_are_too_large_by_themselves_are_refused() {
    let kafka = kafka();
    create(&kafka, 1, &[("max.message.bytes", "2000")]).await;
    let link = link(&kafka, &[], &["t"]).unwrap();
    let sizes = [900, 3000, 900, 900, 10, 2500, 900];
    let events: Vec<_> = sizes
        .iter()
        .enumerate()
        .map(|(n, size)| sized(&n.to_string(), *size))
        .collect();
    assert_eq!(publish(&link, "t", &events).await, "araaara");
    let mut sagas: Vec<_> = fetch(&kafka, 1, 5)
        .into_iter()
        .map(|(_, event)| event.saga)
        .collect();
    sagas.sort();
    assert_eq!(sagas, ["0", "2", "3", "4", "6"]);
}

#[tokio::test]
async fn a_call_is_one_request_for_each_partition_and_does_not_linger() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    // Records that lingered would take until they are nearly too late.
    let kafka = Kafka::new(cluster.bootstrap_servers()).property("linger.ms", "9990");
    let link = link(&kafka, &[], &["t"]).unwrap();
    let denied = RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS;
    cluster.request_errors(RDKafkaApiKey::Produce, &[denied]);
    let events: Vec<_> = (0..500).map(|n| event(&n.to_string())).collect();
    assert_eq!(publish(&link, "t", &events).await, "u".repeat(500));
    assert_eq!(publish(&link, "t", &events).await, "a".repeat(500));
}

#[tokio::test]
async fn a_partition_without_a_leader_holds_up_no_other() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 2, 1).unwrap();
    cluster.partition_leader("t", 1, None).unwrap();
    let link = link(&Kafka::new(cluster.bootstrap_servers()), &[], &["t"]).unwrap();
    let events = [event("a"), event("order-17")];
    assert_eq!(publish(&link, "t", &events).await, "au");

    // The call did not wait for the straggler to time out, so that still lands.
    cluster.partition_leader("t", 1, Some(1)).unwrap();
    assert_eq!(publish(&link, "t", &events).await, "aa");
    let onlooker: BaseConsumer = client(&link.cluster.kafka).create().unwrap();
    assert_eq!(onlooker.fetch_watermarks("t", 1, PATIENCE).unwrap(), (0, 2));
}

#[tokio::test]
async fn the_producer_is_replaced_after_a_fatal_error() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    let link = link(&Kafka::new(cluster.bootstrap_servers()), &[], &["t"]).unwrap();
    assert_eq!(publish(&link, "t", &[event("a")]).await, "a");
    let first = link.watcher.producer_for("t").await.unwrap();

    let fatal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
    cluster.request_errors(RDKafkaApiKey::Produce, &[fatal]);
    assert_eq!(publish(&link, "t", &[event("b")]).await, "u");
    assert!(first.client().fatal_error().is_some());
    until("it publishes again", async || {
        publish(&link, "t", &[event("b")]).await == "a"
    })
    .await;
}

#[tokio::test]
async fn a_missing_topic_is_named_and_holds_up_no_other() {
    let kafka = kafka().create_topics(false);
    create(&kafka, 1, &[]).await;
    let link = link(&kafka, &[], &["t", "absent"]).unwrap();
    assert_eq!(publish(&link, "absent", &[event("a")]).await, "u");
    assert_eq!(publish(&link, "not a name", &[event("a")]).await, "u");
    assert_eq!(publish(&link, "t", &[event("a")]).await, "a");
    let reason = format!(
        "the topic {} is missing",
        kafka.topic_name("absent").unwrap()
    );
    assert_eq!(link.state(), KafkaState::Down { reason });
}

#[tokio::test]
async fn a_deleted_topic_is_created_again() {
    let kafka = kafka().partitions(1);
    let link = link(&kafka, &[], &["t"]).unwrap();
    assert_eq!(publish(&link, "t", &[event("before")]).await, "a");
    let shape = || {
        link.watcher
            .layout()
            .borrow()
            .values()
            .next()
            .unwrap()
            .shape
    };
    let before = shape();
    delete(&kafka).await;
    until("the topic is back", async || shape() != before).await;
    assert_eq!(publish(&link, "t", &[event("after")]).await, "a");
    assert_eq!(fetch(&kafka, 1, 1), [(0, event("after"))]);
}

#[tokio::test]
async fn the_state_follows_an_outage() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("t", 1, 1).unwrap();
    cluster.broker_down(1).unwrap();
    let link = link(&Kafka::new(cluster.bootstrap_servers()), &[], &["t"]).unwrap();
    let down = async || {
        link.state()
            .to_string()
            .starts_with("down: cannot reach Kafka at 127.")
    };
    until("it is down", down).await;
    cluster.broker_up(1).unwrap();
    until("it is connected", async || {
        link.state() == KafkaState::Connected
    })
    .await;
}
