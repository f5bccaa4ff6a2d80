//! Publishes the relay's events, and tells a record's own fault from everyone's.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::{Instant, timeout_at};

use super::{context::Cluster, layout::TopicWatcher, properties::MESSAGE_TIMEOUT_MS};
use crate::{
    event::Envelope,
    relay::{PublishError, Publisher},
};

/// librdkafka looks for records that have timed out once a second.
const DEADLINE: Duration = Duration::from_millis(MESSAGE_TIMEOUT_MS + 1_500);

type Outcome = Result<(), PublishError>;

pub(super) struct KafkaPublisher {
    pub cluster: Arc<Cluster>,
    pub watcher: Arc<TopicWatcher>,
}

impl Publisher for KafkaPublisher {
    fn publish<'a>(
        &'a self,
        topic: &'a str,
        events: &'a [Envelope],
    ) -> BoxFuture<'a, Vec<Outcome>> {
        Box::pin(async move {
            let refusal = |event: &Envelope| event.check().err().map(|error| error.to_string());
            let mut outcomes: Vec<_> = events
                .iter()
                .map(|event| refusal(event).map(|why| Err(PublishError::Refused(why))))
                .collect();
            let sending = self.send(topic, events, &mut outcomes);
            let why = match timeout_at(Instant::now() + DEADLINE, sending).await {
                Ok(result) => result.err().unwrap_or_default(),
                Err(_) => format!("no answer from Kafka ({})", self.cluster.status.state()),
            };
            let unavailable = || Err(PublishError::Unavailable(why.clone()));
            outcomes
                .into_iter()
                .map(|outcome| outcome.unwrap_or_else(unavailable))
                .collect()
        })
    }
}

impl KafkaPublisher {
    /// Finds the outcomes that are missing. An error stands for all that are missing then.
    async fn send(
        &self,
        topic: &str,
        events: &[Envelope],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<(), String> {
        let name = self
            .cluster
            .kafka
            .topic_name(topic)
            .map_err(|error| error.to_string())?;
        let producer = self.watcher.producer_for(&name).await?;
        let mut groups: Vec<Vec<usize>> = vec![
            (0..events.len())
                .filter(|index| outcomes[*index].is_none())
                .collect(),
        ];
        while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
            let reports = producer.send(&name, group.iter().map(|index| &events[*index]));
            let reports = reports.await.ok_or("the producer has stopped")?;
            let (mut doubtful, mut failed) = (Vec::new(), false);
            for (&index, report) in group.iter().zip(reports) {
                outcomes[index] = Some(match report {
                    Ok(()) => Ok(()),
                    Err(code) if blames_batch(code) && group.len() > 1 => {
                        doubtful.push(index);
                        continue;
                    }
                    Err(code) if blames_batch(code) => Err(PublishError::Refused(format!(
                        "{name} refuses the event: {code}"
                    ))),
                    Err(code) => {
                        failed = true;
                        let fatal = producer.client().fatal_error();
                        let why = fatal.map_or_else(|| code.to_string(), |(_, why)| why);
                        Err(PublishError::Unavailable(format!(
                            "cannot write to {name}: {why}"
                        )))
                    }
                });
            }
            if failed {
                self.watcher.look_again();
            }
            // Halve them until each is accepted or stands alone. The small ones go first.
            doubtful.sort_by_key(|index| events[*index].data.len());
            let large = doubtful.split_off(doubtful.len() / 2);
            groups.extend(
                [large, doubtful]
                    .into_iter()
                    .filter(|half| !half.is_empty()),
            );
        }
        Ok(())
    }
}

/// The broker refuses a whole batch for its size, or for one record in it.
fn blames_batch(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidDifferentRecord
            | Code::InvalidTimestamp
    )
}
