//! librdkafka's properties: our defaults, and those that the guarantees rest on.

use anyhow::{Result, anyhow, bail, ensure};
use rdkafka::{
    ClientConfig, config::RDKafkaLogLevel, consumer::BaseConsumer, error::KafkaError,
    producer::BaseProducer,
};
use uuid::Uuid;

use super::Kafka;

/// The relay holds a transaction open for this long.
pub(super) const MESSAGE_TIMEOUT_MS: u64 = 10_000;

const COMMON: &[(&str, &str)] = &[
    // Notice a broker's return, and a connection that died silently, within seconds.
    ("reconnect.backoff.max.ms", "500"),
    ("retry.backoff.max.ms", "500"),
    ("socket.connection.setup.timeout.ms", "5000"),
    ("socket.timeout.ms", "10000"),
    ("socket.keepalive.enable", "true"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("metadata.max.age.ms", "900000"),
    ("enable.metrics.push", "false"),
];

const PRODUCER: &[(&str, &str)] = &[
    // Only holds records back while one call queues them. A flush then sends them at once.
    ("linger.ms", "20"),
];

const CONSUMER: &[(&str, &str)] = &[
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    ("auto.commit.interval.ms", "1000"),
    // After a fetch that brings this many, the next waits for the backoff, and so brings more.
    // A fetch costs the broker much the same however little it holds.
    ("queued.min.messages", "8"),
    // A broker's largest batch by default. One above this is sent only once the partitions before
    // it in the request have nothing, which under steady traffic may be never.
    ("max.partition.fetch.bytes", "1048588"),
    ("fetch.queue.backoff.ms", "5"),
    // Data ends the wait, but a partition that is assigned meanwhile has to sit it out.
    ("fetch.wait.max.ms", "250"),
    ("fetch.error.backoff.ms", "100"),
];

/// The property that limits what a consumer fetches ahead, and its default for a whole instance.
const PREFETCH: &str = "queued.max.messages.kbytes";
const PREFETCH_KB: usize = 2_048;
/// librdkafka also limits each fetch to the prefetch. A member's share stays above a broker's
/// largest batch, so that such a batch fits into a fetch beside the other partitions' records.
const MIN_PREFETCH_KB: usize = 1_280;

/// A property, the spellings of its only value, and why no other will do.
const FIXED: &[(&str, &[&str], &str)] = &[
    ("acks", &["all", "-1"], "events could be lost with a broker"),
    (
        "enable.idempotence",
        &["true"],
        "a retry could reorder events",
    ),
    (
        "delivery.report.only.error",
        &["false"],
        "no event would ever count as published",
    ),
    (
        "partitioner",
        &["murmur2_random", "murmur2"],
        "a saga could span partitions",
    ),
    (
        "allow.auto.create.topics",
        &["false"],
        "topics would get the broker's defaults",
    ),
    (
        "enable.auto.offset.store",
        &["false"],
        "offsets would pass unfinished events",
    ),
    (
        "enable.auto.commit",
        &["true"],
        "no offset would be committed",
    ),
    (
        "auto.offset.reset",
        &["earliest", "smallest", "beginning"],
        "events could be skipped",
    ),
    (
        "isolation.level",
        &["read_committed"],
        "aborted events would be handled",
    ),
    (
        "enable.partition.eof",
        &["false"],
        "the consumer has no use for it",
    ),
    (
        "group.protocol",
        &["classic"],
        "recovery rests on the client's session timeout",
    ),
    (
        "partition.assignment.strategy",
        &["cooperative-sticky"],
        "rebalances are incremental",
    ),
];

const REFUSED: &[(&str, &str)] = &[
    (
        "bootstrap.servers",
        "the brokers have a setting of their own",
    ),
    ("group.id", "the group's name has a setting of its own"),
    (
        "transactional.id",
        "events are published without Kafka's transactions",
    ),
    (
        "enable.gapless.guarantee",
        "one refused event would stop the others",
    ),
    ("queuing.strategy", "events could be reordered"),
    ("topic.blacklist", "the service would miss events"),
];

const ALIASES: &[(&str, &str)] = &[
    ("metadata.broker.list", "bootstrap.servers"),
    ("request.required.acks", "acks"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

/// One name for each property, so that no other spelling slips past a rule or races a default.
pub(super) fn canonical(name: &str) -> String {
    let name = name.trim().to_lowercase();
    // librdkafka accepts `topic.` before the properties of topics.
    let name = match name.strip_prefix("topic.") {
        Some(rest) if !rest.starts_with("metadata.") && rest != "blacklist" => rest,
        _ => &name,
    };
    ALIASES
        .iter()
        .find(|(alias, _)| *alias == name)
        .map_or(name, |(_, name)| name)
        .to_owned()
}

pub(super) fn producer(kafka: &Kafka, service: &str) -> ClientConfig {
    let timeout = MESSAGE_TIMEOUT_MS.to_string();
    let own = [
        ("bootstrap.servers", &*kafka.brokers),
        ("client.id", service),
        ("message.timeout.ms", &timeout),
    ];
    config(kafka, &[PRODUCER, &own])
}

/// Says which of an instance's group members a consumer is. The default suits a consumer that
/// only asks questions and never joins the group.
#[derive(Default)]
pub(super) struct Membership {
    /// The instance's id in the group, unless the application sets `group.instance.id`.
    pub instance: Uuid,
    /// The name in Kafka of the topic that this member reads.
    pub topic: String,
    /// How many members the instance has.
    pub members: usize,
}

pub(super) fn consumer(kafka: &Kafka, service: &str, membership: &Membership) -> ClientConfig {
    let group = kafka.group_name(service);
    let own = [
        ("bootstrap.servers", &*kafka.brokers),
        ("client.id", service),
        ("group.id", &group),
    ];
    let mut config = config(kafka, &[CONSUMER, &own]);

    // After an outage the broker still lists this member, and would make a stranger wait for its
    // session to run out. A static member takes its own place at once.
    let instance = config.get("group.instance.id");
    let instance = instance.map_or_else(|| membership.instance.to_string(), str::to_owned);
    if instance.is_empty() {
        config.remove("group.instance.id");
    } else {
        config.set(
            "group.instance.id",
            format!("{instance}-{}", membership.topic),
        );
    }

    let given = config.get(PREFETCH).map(|kb| kb.trim().parse());
    if let Ok(total) = given.unwrap_or(Ok(PREFETCH_KB)) {
        let share = total / membership.members.max(1);
        config.set(PREFETCH, share.max(total.min(MIN_PREFETCH_KB)).to_string());
    }
    config
}

fn config(kafka: &Kafka, defaults: &[&[(&str, &str)]]) -> ClientConfig {
    // Left to start by itself, OpenSSL frees its state at exit, under librdkafka's running threads.
    openssl_sys::init();
    let mut config = ClientConfig::new();
    if kafka.oauth.is_some() {
        config
            .set("security.protocol", "sasl_ssl")
            .set("sasl.mechanism", "OAUTHBEARER");
    }
    let given = kafka
        .properties
        .iter()
        .map(|(name, value)| (&**name, &**value));
    let fixed = FIXED.iter().map(|(name, values, _)| (*name, values[0]));
    for (name, value) in [COMMON, &defaults.concat()]
        .concat()
        .into_iter()
        .chain(given)
        .chain(fixed)
    {
        config.set(name, value);
    }
    let debug = kafka.properties.contains_key("debug");
    config.set_log_level(if debug {
        RDKafkaLogLevel::Debug
    } else {
        RDKafkaLogLevel::Info
    });
    config
}

pub(super) fn check(kafka: &Kafka) -> Result<()> {
    for (name, value) in &kafka.properties {
        check_rules(name, value)?;
        ensure!(
            !value.contains('\0'),
            "the Kafka property {name} holds a NUL character"
        );
        ClientConfig::new()
            .set(name, value)
            .create_native_config()
            .map_err(explain)?;
    }
    let mechanism = kafka.properties.get("sasl.mechanism");
    ensure!(
        kafka.oauth.is_some() || mechanism.is_none_or(|name| name != "OAUTHBEARER"),
        "the Kafka property sasl.mechanism is OAUTHBEARER, but no hook supplies tokens: see \
         Kafka::oauth"
    );
    // librdkafka would pass over these, and talk in the clear.
    let secures = |name: &&String| name.starts_with("ssl.") || name.starts_with("sasl.");
    if let Some(name) = kafka.properties.keys().find(secures) {
        ensure!(
            kafka.oauth.is_some() || kafka.properties.contains_key("security.protocol"),
            "the Kafka property {name} has no effect without security.protocol: set that to ssl or \
             sasl_ssl"
        );
    }
    // Conflicts between properties, and unreadable files, show only when a client is made. With
    // no brokers and no group it does nothing else.
    let offline = |mut config: ClientConfig| {
        config.remove("bootstrap.servers").remove("group.id");
        config.set_log_level(RDKafkaLogLevel::Emerg);
        config
    };
    offline(producer(kafka, "check"))
        .create::<BaseProducer>()
        .map_err(explain)?;
    offline(consumer(kafka, "check", &Membership::default()))
        .create::<BaseConsumer>()
        .map_err(explain)?;
    Ok(())
}

fn check_rules(name: &str, value: &str) -> Result<()> {
    if let Some((_, why)) = REFUSED.iter().find(|(refused, _)| *refused == name) {
        bail!("the Kafka property {name} cannot be set: {why}");
    }
    if let Some((_, values, why)) = FIXED.iter().find(|(fixed, ..)| *fixed == name) {
        ensure!(
            values
                .iter()
                .any(|allowed| allowed.eq_ignore_ascii_case(value.trim())),
            "the Kafka property {name} must stay {}: {why}",
            values[0]
        );
    }
    ensure!(
        name != "message.timeout.ms"
            || value
                .trim()
                .parse()
                .is_ok_and(|ms| (100..=MESSAGE_TIMEOUT_MS).contains(&ms)),
        "the Kafka property {name} must be from 100 to {MESSAGE_TIMEOUT_MS}: a database \
         transaction stays open for that long, and the outbox tries again anyway"
    );
    Ok(())
}

/// rdkafka's own text ends with the value. librdkafka's quotes a value only if it is not one of a
/// list or a range, and no secret is of that kind.
pub(super) fn explain(error: KafkaError) -> anyhow::Error {
    match error {
        KafkaError::ClientConfig(_, why, name, _) => {
            anyhow!("the Kafka property {name} is not accepted: {}", why.trim())
        }
        KafkaError::ClientCreation(why) => anyhow!("the Kafka properties are not accepted: {why}"),
        other => anyhow!("the Kafka properties are not accepted: {other}"),
    }
}
