//! Another service sends one saga far more events than its slow handler can take.

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use rdkafka::{
    ClientConfig,
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};

use super::{
    job_shop::{Job, JobShop},
    trial::Trial,
};

const EVENTS: usize = 10_000;
const MILLIS: u64 = 200;
const SAGA: &str = "long";

pub async fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut shop = JobShop::of(trial).await?;
    publish(trial).await?;
    trial.place_healthy().await?;
    let handled = shop.done("tick").await?;
    trial
        .findings
        .note("its events handled meanwhile", handled as f64);
    shop.drain("tick", EVENTS).await?;
    shop.audit(trial, "tick", EVENTS, 0).await
}

/// Writes the events to the topic that the healthy sagas use, ahead of them.
async fn publish(trial: &Trial<'_>) -> Result<()> {
    let brokers = trial
        .servers
        .brokers
        .as_ref()
        .context("there is no Kafka")?;
    let producer: FutureProducer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("enable.idempotence", "true")
        .set("message.timeout.ms", trial.patience.as_millis().to_string())
        .create()?;
    let topic = format!("{}job.events", trial.deployment.topic_prefix);
    let send = async |number: usize| {
        let headers = [
            ("ce_specversion", "1.0"),
            ("ce_id", &number.to_string()),
            ("ce_source", "bench"),
            ("ce_type", "Tick"),
            ("ce_correlationid", SAGA),
        ]
        .into_iter()
        .fold(OwnedHeaders::new(), |headers, (key, value)| {
            headers.insert(Header {
                key,
                value: Some(value),
            })
        });
        let (quantity, millis) = (number as i64, MILLIS);
        let job = serde_json::to_string(&Job { quantity, millis })?;
        let record = FutureRecord::to(&topic)
            .key(SAGA)
            .payload(&job)
            .headers(headers);
        let sent = producer.send(record, trial.patience).await;
        sent.map_err(|(error, _)| error)
            .context("cannot write to Kafka")
    };
    try_join_all((1..=EVENTS).map(send)).await.map(drop)
}
