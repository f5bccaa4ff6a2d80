//! What the admin API asks of the link: its sources, and how far the group has read them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer as _, error::KafkaResult};

use super::{
    Link,
    admin::Shape,
    member::{Consumer, Member},
    properties::Membership,
    session::TOPIC_ID,
    start::{PATIENCE, look_up, offsets},
};
use crate::{admin_types::Reading, wire::Decoder};

impl Link {
    pub fn decoder(&self, topic: &str) -> Option<&Decoder> {
        let source = self.sources.iter().find(|source| source.topic == topic)?;
        source.decoder.as_ref()
    }

    /// What the code calls the topic with this name in Kafka, if that is read as CloudEvents.
    pub fn plain_topic(&self, name: &str) -> Option<&str> {
        let source = self.sources.iter().find(|source| source.name == name)?;
        source.decoder.is_none().then_some(&source.topic)
    }

    /// Asks with a consumer that never joins the group, so the answer covers every instance.
    pub async fn reading(&self) -> Result<BTreeMap<String, Reading>> {
        let member = Member::new(&self.cluster, Membership::default()).await?;
        let layout = self.watcher.layout().borrow().clone();
        let mut topics = BTreeMap::new();
        for source in &self.sources {
            let name = source.name.clone();
            let shape = layout.get(&name).and_then(|found| found.shape);
            let shape = shape.with_context(|| format!("it has not seen the topic {name}"))?;
            let reading = member.call(move |consumer| reading(consumer, &name, shape));
            topics.insert(source.topic.clone(), reading.await?);
        }
        Ok(topics)
    }
}

fn reading(consumer: &Consumer, name: &str, shape: Shape) -> KafkaResult<Reading> {
    let mut all = TopicPartitionList::new();
    all.add_partition_range(name, 0, shape.partitions - 1);
    // The ends are asked last, so an offset past one means that the log was cut or replaced.
    let committed = consumer.committed_offsets(all.clone(), PATIENCE)?;
    let firsts = look_up(consumer, &all, Offset::Beginning)?;
    let ends = look_up(consumer, &all, Offset::End)?;
    let ends: Vec<_> = ends.into_iter().map(Option::unwrap_or_default).collect();

    let topic_id = format!("{:032x}", shape.id);
    let entries = committed.elements();
    let read = offsets(&committed)?
        .into_iter()
        .enumerate()
        .map(|(n, offset)| {
            let stale = entries[n]
                .metadata()
                .strip_prefix(TOPIC_ID)
                .is_some_and(|id| id != topic_id);
            let offset = offset.filter(|offset| !stale && *offset <= ends[n]);
            offset.max(firsts[n]).unwrap_or_default()
        });
    Ok(Reading {
        read: read.collect(),
        topic_id,
        ends,
    })
}
