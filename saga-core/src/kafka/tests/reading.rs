use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use rdkafka::{
    Offset,
    admin::{AdminOptions, NewPartitions},
    consumer::{BaseConsumer, Consumer},
    message::OwnedHeaders,
    producer::{FutureProducer, Producer},
};
use tokio_util::sync::CancellationToken;

use super::{
    PATIENCE, admin, client, create, delete, event, until,
    world::{World, ago, headers, headers_of, note},
};
use crate::{
    StartFrom,
    event::Envelope,
    prelude::*,
    store::topics::{self, Opening},
};

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "other")]
struct Other {}

#[tokio::test]
async fn a_new_service_asks_where_to_start_until_it_is_told() {
    let world = World::new().await;
    world.send("old", 0, 61).await;
    world.send("recent", 0, 1).await;
    for _ in 0..2 {
        let result = world
            .start(None)
            .await
            .run_until(tokio::time::sleep(PATIENCE))
            .await;
        assert!(result.unwrap_err().to_string().contains("Set START_FROM"));
    }
    let running = world.start(Some(StartFrom::Now)).await;
    until("the start is committed", async || {
        world.committed() == Offset::Offset(2)
    })
    .await;
    world.send("from a slow clock", 0, 600).await;
    world.sees(&["from a slow clock"]).await;
    running.shutdown().await;

    // The start is kept, and does not need the setting or follow it.
    for (from, saga) in [(None, "next"), (Some(StartFrom::Earliest), "last")] {
        world.seen.0.lock().clear();
        world.send(saga, 0, 0).await;
        let running = world.start(from).await;
        world.sees(&[saga]).await;
        running.shutdown().await;
    }
}

#[tokio::test]
async fn a_start_picks_an_offset_and_filters_nothing_after_it() {
    let all = ["a", "b", "c"];
    for (from, first) in [(StartFrom::Earliest, 0), (StartFrom::Time(ago(200)), 1)] {
        let world = World::new().await;
        for (saga, minutes) in all.into_iter().zip([300, 100, 400]) {
            world.send(saga, 0, minutes).await;
        }
        let _running = world.start(Some(from)).await;
        world.sees(&all[first..]).await;
    }
}

#[tokio::test]
async fn a_service_that_gains_a_topic_starts_an_hour_back() {
    let world = World::new().await;
    world.send("old", 0, 70).await;
    world.send("recent", 0, 50).await;
    let before = Service::new("test")
        .watch::<Other>()
        .kafka(world.kafka.clone());
    let before = before.start(world.pool.clone()).await.unwrap();
    let other = [world.kafka.topic_name("other").unwrap()];
    let database = world.database();
    let load = || topics::load(&database, &other);
    until("it has a start", async || {
        load().await.unwrap().iter().any(|own| own.start.is_some())
    })
    .await;
    before.shutdown().await;

    let _running = world.start(None).await;
    world.sees(&["recent"]).await;
}

#[tokio::test]
async fn a_slow_clock_hides_nothing_that_came_after_the_start() {
    let mut world = World::new().await;
    world.kafka = world.kafka.create_topics(false);
    // The group has read the history, so the service starts an hour back without asking.
    world.send("old", 0, 70).await;
    world.commit(1, "an operator's");
    let running = world.start(None).await;
    world.send("a", 0, 600).await;
    world.sees(&["a"]).await;
    running.shutdown().await;

    world.send("offset lost", 0, 600).await;
    world.commit(1_000, "an operator's");
    let name = world.kafka.topic_name("t").unwrap();
    let more = admin(&world.kafka)
        .create_partitions([&NewPartitions::new(&name, 2)], &AdminOptions::new())
        .await;
    more.unwrap().remove(0).unwrap();
    let _running = world.start(None).await;
    world.sees(&["a", "offset lost"]).await;
    world.send("new partition", 1, 600).await;
    world.sees(&["a", "offset lost", "new partition"]).await;

    delete(&world.kafka).await;
    create(&world.kafka, 1, &[]).await;
    world.send("new topic", 0, 600).await;
    (world.sees(&["a", "offset lost", "new partition", "new topic"])).await;
}

#[tokio::test]
async fn an_offset_counts_unless_it_is_from_an_earlier_topic() {
    for (note, expected) in [("an operator's", &["b"][..]), ("topic-id=1", &["a", "b"])] {
        let world = World::new().await;
        world.send("a", 0, 59).await;
        world.send("b", 0, 0).await;
        world.commit(1, note);
        let running = world.start(None).await;
        world.sees(expected).await;
        running.shutdown().await;
        assert_eq!(world.committed(), Offset::Offset(2));
    }
}

#[tokio::test]
async fn an_offset_past_the_end_goes_back_to_the_services_start_and_no_further() {
    let world = World::new().await;
    world.send("passed over", 0, 300).await;
    world.send("wanted", 0, 100).await;
    world.commit(1_000, "an operator's");
    let _running = world.start(Some(StartFrom::Time(ago(200)))).await;
    until("the offset is back", async || {
        world.committed() == Offset::Offset(2)
    })
    .await;
    world.sees(&["wanted"]).await;
}

#[tokio::test]
async fn the_offset_passes_the_markers_and_aborted_records_of_transactions() {
    let world = World::new().await;
    let producer: FutureProducer = client(&world.kafka)
        .set("transactional.id", world.kafka.group_name("sender"))
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    world.send_by(&producer, headers("committed"), 0, 0).await;
    producer.commit_transaction(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    world.send_by(&producer, headers("aborted"), 0, 0).await;
    producer.abort_transaction(PATIENCE).unwrap();

    let _running = world.start(None).await;
    until("the end is committed", async || {
        world.committed() == Offset::Offset(4)
    })
    .await;
    world.sees(&["committed"]).await;
}

#[tokio::test]
async fn a_consumer_that_is_fenced_is_replaced() {
    let mut world = World::new().await;
    world.kafka = world.kafka.property("group.instance.id", "twin");
    let _running = world.start(None).await;
    world.send("before", 0, 0).await;
    world.sees(&["before"]).await;

    // It takes the service's place, and is fenced in turn when the service is back.
    let name = world.kafka.topic_name("t").unwrap();
    let twin: BaseConsumer = client(&world.kafka)
        .set("group.id", world.kafka.group_name("test"))
        .set("group.instance.id", format!("twin-{name}"))
        .set("partition.assignment.strategy", "cooperative-sticky")
        .set("heartbeat.interval.ms", "100")
        .set("enable.auto.commit", "false")
        .create()
        .unwrap();
    twin.subscribe(&[&name]).unwrap();
    until("the twin is fenced", async || {
        twin.poll(std::time::Duration::ZERO);
        twin.client().fatal_error().is_some()
    })
    .await;
    world.send("after", 0, 0).await;
    world.sees(&["before", "after"]).await;
}

#[tokio::test]
async fn reading_goes_on_when_the_topic_is_replaced_or_grows() {
    let mut world = World::new().await;
    world.kafka = world.kafka.create_topics(false);
    let _running = world.start(None).await;
    for saga in ["a", "b", "c"] {
        world.send(saga, 0, 0).await;
    }
    until("they are committed", async || {
        world.committed() == Offset::Offset(3)
    })
    .await;

    delete(&world.kafka).await;
    create(&world.kafka, 1, &[]).await;
    for saga in ["d", "e", "f", "g"] {
        world.send(saga, 0, 0).await;
    }
    world.sees(&["a", "b", "c", "d", "e", "f", "g"]).await;

    let name = world.kafka.topic_name("t").unwrap();
    let more = admin(&world.kafka)
        .create_partitions([&NewPartitions::new(&name, 2)], &AdminOptions::new())
        .await;
    more.unwrap().remove(0).unwrap();
    world.send("h", 1, 0).await;
    world.sees(&["a", "b", "c", "d", "e", "f", "g", "h"]).await;
}

#[tokio::test]
async fn a_header_name_that_is_not_text_is_kept_in_a_dead_letter() {
    let world = World::new().await;
    let headers = OwnedHeaders::new();
    #[allow(unsafe_code, reason = "rdkafka takes only text")]
    // SAFETY: borrowed headers are librdkafka's list, which copies the name.
    unsafe {
        let list = std::ptr::from_ref(headers.as_borrowed()).cast_mut().cast();
        rdkafka::bindings::rd_kafka_header_add(list, c"\xff".as_ptr(), 1, std::ptr::null(), 0);
    }
    world.send_raw(headers, 0, 0).await;
    world.send("next", 0, 0).await;
    let _running = world.start(None).await;
    world.sees(&["next"]).await;
    let rows = sqlx::query_scalar("SELECT pending::text FROM saga.pending AS pending");
    let row: String = rows.fetch_one(&world.pool).await.unwrap();
    assert!(row.contains("/w=="), "{row}");
}

#[tokio::test]
async fn only_starts_that_did_not_end_cleanly_add_up() {
    let world = World::new().await;
    world.send("a", 0, 0).await;
    let running = world.start(None).await;
    world.sees(&["a"]).await;
    running.shutdown().await;

    let topic = world.kafka.topic_name("t").unwrap();
    let count = async |first, second| {
        let at = |partition, offset| Opening {
            topic: topic.clone(),
            partition,
            offset,
        };
        topics::count_starts(&world.database(), &[at(1, first), at(0, second)])
            .await
            .unwrap()
    };
    assert_eq!(count(5, 0).await, [1, 1]);
    assert_eq!(count(5, 0).await, [2, 2]);
    assert_eq!(count(5, 1).await, [3, 1]);
}

/// Keeps one gauge.
#[derive(Default)]
struct Lag(Arc<AtomicU64>);

impl Recorder for Lag {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn register_counter(&self, _: &Key, _: &Metadata<'_>) -> Counter {
        Counter::noop()
    }
    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        if *key == Key::from_parts("saga_consumer_lag", &[("topic", "t")]) {
            Gauge::from_arc(self.0.clone())
        } else {
            Gauge::noop()
        }
    }
}

#[tokio::test]
async fn unfinished_events_are_lag_and_are_not_committed() {
    let recorder = Lag::default();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let lag = || f64::from_bits(recorder.0.load(Ordering::Relaxed));
    let world = World::new().await;
    let (_running, released) = start_holding(&world).await;
    world.send("a", 0, 0).await;
    until("one is committed", async || {
        world.committed() == Offset::Offset(1)
    })
    .await;

    world.send_raw(headers_of(&held("b")), 0, 0).await;
    world.send_raw(headers_of(&held("c")), 0, 0).await;
    until("two are behind", async || lag() == 2.0).await;
    // Longer than the time between two commits.
    tokio::time::sleep(std::time::Duration::from_millis(1_500)).await;
    assert_eq!(world.committed(), Offset::Offset(1));

    released.cancel();
    until("all are committed", async || {
        world.committed() == Offset::Offset(3)
    })
    .await;
    until("none is behind", async || lag() == 0.0).await;
}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "t")]
struct Held {}

#[handler(timeout = "5m")]
async fn hold(_: Held, State(released): State<CancellationToken>, _: &mut Tx) {
    released.cancelled().await;
}

fn held(saga: &str) -> Envelope {
    Envelope {
        name: "Held".into(),
        ..event(saga)
    }
}

/// Starts a service whose `Held` events stay unfinished until the token is cancelled. A database
/// lock would not do that: an event that waits for one moves to the `pending` table.
async fn start_holding(world: &World) -> (crate::Running, CancellationToken) {
    let released = CancellationToken::new();
    let service = Service::new("test").handle::<note>().handle::<hold>();
    let service = service.state(world.seen.clone()).state(released.clone());
    let service = service.kafka(world.kafka.clone());
    (service.start(world.pool.clone()).await.unwrap(), released)
}

#[tokio::test]
async fn an_unfinished_event_holds_back_only_the_offset_of_its_own_partition() {
    let world = World::with_partitions(2).await;
    // These two wait in Kafka, so that one poll can bring both.
    world.send_raw(headers_of(&held("held")), 0, 0).await;
    world.send("beside", 1, 0).await;
    let (_running, released) = start_holding(&world).await;
    world.sees(&["beside"]).await;
    world.send("behind", 0, 0).await;
    world.sees(&["beside", "behind"]).await;
    world.send("later", 1, 0).await;
    until("the other partition is committed", async || {
        world.committed_on("t", 1) == Offset::Offset(2)
    })
    .await;
    assert_eq!(world.committed_on("t", 0), Offset::Invalid);

    released.cancel();
    until("the held partition is committed", async || {
        world.committed_on("t", 0) == Offset::Offset(2)
    })
    .await;
}
