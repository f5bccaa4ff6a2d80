use super::link;
use crate::kafka::{
    Kafka, StartFrom,
    properties::{self, Membership},
};

fn kafka() -> Kafka {
    Kafka::new("127.0.0.1:1")
}

#[track_caller]
fn refused(kafka: Kafka, expected: &str) {
    let error = format!("{:#}", kafka.check().unwrap_err());
    assert!(error.contains(expected), "{error}");
    assert!(
        !format!("{error} {kafka:?}").contains("hunter2"),
        "{error} {kafka:?}"
    );
}

#[test]
fn a_bad_property_is_named_and_no_secret_shows() {
    let with = |name: &str, value: &str| kafka().property(name, value);
    refused(with("sasl.pasword", "hunter2"), "sasl.pasword");
    refused(
        with("sasl.jaas.config", "password=hunter2"),
        "sasl.jaas.config",
    );
    refused(with("sasl.password", "hunter2\0"), "sasl.password");
    refused(with("session.timeout.ms", "soon"), "session.timeout.ms");
    refused(with("max.poll.interval.ms", "1000"), "max.poll.interval.ms");
    refused(with("message.timeout.ms", "0"), "message.timeout.ms");
    refused(with("sasl.mechanisms", "OAUTHBEARER"), "Kafka::oauth");
    refused(with("sasl.password", "hunter2"), "security.protocol");
    refused(with("ssl.ca.location", "ca.pem"), "security.protocol");
    let tls = with("security.protocol", "ssl").property("ssl.key.password", "hunter2");
    refused(
        tls.property("ssl.ca.location", "/no/such/file"),
        "ssl.ca.location",
    );
}

#[test]
fn no_spelling_of_a_property_breaks_a_guarantee() {
    for name in [
        "acks",
        "ACKS",
        "request.required.acks",
        "topic.request.required.acks",
    ] {
        refused(kafka().property(name, "1"), "acks must stay all");
        kafka().property(name, "-1").check().unwrap();
    }
    refused(
        kafka().property("enable.idempotence", "false"),
        "must stay true",
    );
    refused(
        kafka().property("enable.auto.offset.store", "true"),
        "must stay false",
    );
    refused(
        kafka().property("auto.offset.reset", "latest"),
        "must stay earliest",
    );
    refused(kafka().property("transactional.id", "a"), "cannot be set");
}

#[test]
fn an_alias_replaces_our_default() {
    let config = properties::producer(&kafka().property("queue.buffering.max.ms", "3"), "s");
    assert_eq!(
        config
            .create_native_config()
            .unwrap()
            .get("linger.ms")
            .unwrap(),
        "3"
    );
}

#[test]
fn other_bad_settings_are_named() {
    Kafka::new(" a:1, [::1]:9092,\nSSL://b.example:9093, c,")
        .check()
        .unwrap();
    refused(Kafka::new(" "), "brokers is empty");
    refused(Kafka::new("a:1,b:99999"), "entry 2 of the Kafka brokers");
    refused(
        Kafka::new("kafka://me:hunter2@b:1"),
        "entry 1 of the Kafka brokers",
    );
    refused(kafka().prefix("a b"), "prefix");
    refused(kafka().topic("a", "^a.*"), "cannot name a topic");
    refused(kafka().partitions(0), "partitions");
    refused(
        kafka().start_from("9000-01-01T00:00:00Z".parse().unwrap()),
        "in the future",
    );
    let error = link(&kafka().topic("a", "b"), &["a"], &["b"])
        .err()
        .unwrap();
    assert_eq!(error.to_string(), "the topics a and b are both mapped to b");
}

#[test]
fn a_start_is_a_word_or_a_time_with_its_zone() {
    assert_eq!(" Now ".parse::<StartFrom>().unwrap(), StartFrom::Now);
    assert_eq!(
        "EARLIEST".parse::<StartFrom>().unwrap(),
        StartFrom::Earliest
    );
    let time = StartFrom::Time("2026-03-01T09:00:00Z".parse().unwrap());
    assert_eq!("2026-03-01 10:00+01:00".parse::<StartFrom>().unwrap(), time);
    assert!(
        "2026-03-01"
            .parse::<StartFrom>()
            .unwrap_err()
            .to_string()
            .contains("its zone")
    );
}

#[test]
fn the_largest_batch_fits_a_fetch_from_any_partition() {
    let bytes = |config: rdkafka::ClientConfig, name| {
        let native = config.create_native_config().unwrap();
        native.get(name).unwrap().parse::<usize>().unwrap()
    };
    let consumer = properties::consumer(&kafka(), "service", &Membership::default());
    let producer = properties::producer(&kafka(), "service");
    assert!(bytes(consumer, "max.partition.fetch.bytes") >= bytes(producer, "message.max.bytes"));
}

/// A property of the member for the topic `t`, in an instance with this many members.
fn of_member(kafka: &Kafka, members: usize, name: &str) -> Option<String> {
    let membership = Membership {
        topic: "t".into(),
        members,
        ..Membership::default()
    };
    let config = properties::consumer(kafka, "service", &membership);
    config.get(name).map(str::to_owned)
}

#[test]
fn a_members_static_id_ends_with_its_topic() {
    let name = "group.instance.id";
    let id = |kafka| of_member(&kafka, 2, name);
    assert_eq!(id(kafka()).unwrap(), format!("{}-t", uuid::Uuid::nil()));
    assert_eq!(id(kafka().property(name, "pod-0")).unwrap(), "pod-0-t");
    assert_eq!(id(kafka().property(name, "")), None);
}

#[test]
fn members_divide_the_prefetch_but_keep_room_for_the_largest_batch() {
    let name = "queued.max.messages.kbytes";
    let share = |kafka, members| of_member(&kafka, members, name).unwrap();
    assert_eq!(share(kafka(), 1), "2048");
    assert_eq!(share(kafka(), 4), "1280");
    assert_eq!(share(kafka().property(name, "16000"), 4), "4000");
    assert_eq!(share(kafka().property(name, "100"), 4), "100");
}
