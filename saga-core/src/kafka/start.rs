//! Where reading starts on a partition that has no committed offset.
//!
//! A start is a time in milliseconds. It picks offsets once, and those are kept: timestamps can
//! come from producers' clocks, so asking again could pass over records that came since.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer as _, error::KafkaResult};

use super::{
    StartFrom,
    member::{Consumer, Member},
    reader::{Reader, Shapes},
};
use crate::store::topics::{self, Topic};

const EARLIEST: i64 = 0;
const HOUR: i64 = 3_600_000;

/// The longest wait for one answer from Kafka.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error(
    "this service is new, and the topic {0} holds events that are more than an hour older. Set \
     START_FROM to `now` to pass over them, to `earliest` to handle them all, or to a time such as \
     2026-03-01T09:00:00Z"
)]
pub(super) struct StartNeeded(String);

impl Reader<'_> {
    /// Records the topics, and the start that the settings give, without waiting for Kafka.
    pub(super) async fn declare(&self) {
        let names: Vec<_> = self
            .sources
            .iter()
            .map(|source| source.name.clone())
            .collect();
        self.patiently(|| topics::declare(&self.database, &names))
            .await;
        let start = match self.cluster.kafka.start_from {
            None => return,
            Some(StartFrom::Now) => None,
            Some(StartFrom::Earliest) => Some(EARLIEST),
            Some(StartFrom::Time(time)) => Some(time.as_millisecond().max(EARLIEST)),
        };
        for name in &names {
            self.patiently(|| topics::decide(&self.database, name, start))
                .await;
        }
    }

    /// The first offset of each partition of each topic, decided now if no instance has yet. A
    /// partition that has none is read whole.
    pub(super) async fn starts(
        &self,
        member: &Member,
        shapes: &Shapes,
    ) -> Result<BTreeMap<String, Vec<i64>>> {
        let names: Vec<_> = shapes.keys().cloned().collect();
        let load = || self.patiently(|| topics::load(&self.database, &names));
        let mut decisions = Vec::new();
        for topic in load()
            .await
            .into_iter()
            .filter(|topic| topic.start.is_none())
        {
            let start = choose(member, &topic, shapes[&topic.name].partitions).await?;
            decisions.push((topic.name, start));
        }
        for (name, start) in decisions {
            self.patiently(|| topics::decide(&self.database, &name, Some(start)))
                .await;
        }
        let id = |name: &str| format!("{:032x}", shapes[name].id);
        for topic in load().await {
            let (Some(start), None) = (topic.start, topic.start_offsets) else {
                continue;
            };
            let (name, partitions) = (topic.name.clone(), shapes[&topic.name].partitions);
            let offsets =
                member.ask(move |consumer| offsets_at(consumer, &name, partitions, start));
            let offsets = (offsets.await)
                .with_context(|| format!("cannot find the start of {}", topic.name))?;
            let id = id(&topic.name);
            self.patiently(|| topics::pin(&self.database, &topic.name, &id, &offsets))
                .await;
        }
        let decided = |topic: Topic| {
            // All of a topic that was created again came after the start.
            let (offsets, same) = (topic.start_offsets?, topic.topic_id? == id(&topic.name));
            Some((topic.name, if same { offsets } else { Vec::new() }))
        };
        let starts: BTreeMap<_, _> = load().await.into_iter().filter_map(decided).collect();
        if starts.len() < names.len() {
            self.declare().await;
            anyhow::bail!("a row of saga.topics was removed");
        }
        Ok(starts)
    }
}

async fn choose(member: &Member, topic: &Topic, partitions: i32) -> Result<i64> {
    let (name, recent) = (topic.name.clone(), topic.first_seen - HOUR);
    let history = member.ask(move |consumer| {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&name, 0, partitions - 1);
        history(consumer, &all, recent)
    });
    match history
        .await
        .with_context(|| format!("cannot see the history of {}", topic.name))?
    {
        History::None => Ok(EARLIEST),
        History::Unread if topic.founding => Err(StartNeeded(topic.name.clone()).into()),
        History::Unread | History::Read => Ok(recent),
    }
}

enum History {
    None,
    /// The group has an offset on each partition that has old records.
    Read,
    Unread,
}

fn history(consumer: &Consumer, all: &TopicPartitionList, recent: i64) -> KafkaResult<History> {
    let oldest = look_up(consumer, all, Offset::Offset(EARLIEST))?;
    let recent = look_up(consumer, all, Offset::Offset(recent))?;
    let mut old = TopicPartitionList::new();
    for ((partition, oldest), recent) in all.elements().iter().zip(oldest).zip(recent) {
        if oldest.is_some_and(|oldest| recent.is_none_or(|recent| oldest < recent)) {
            old.add_partition(partition.topic(), partition.partition());
        }
    }
    if old.count() == 0 {
        return Ok(History::None);
    }
    let committed = offsets(&consumer.committed_offsets(old, PATIENCE)?)?;
    Ok(if committed.contains(&None) {
        History::Unread
    } else {
        History::Read
    })
}

/// The offset at which each partition starts, for a time. None for the earliest. Blocks.
fn offsets_at(
    consumer: &Consumer,
    topic: &str,
    partitions: i32,
    time: i64,
) -> KafkaResult<Vec<i64>> {
    if time == EARLIEST {
        return Ok(Vec::new());
    }
    let mut all = TopicPartitionList::new();
    all.add_partition_range(topic, 0, partitions - 1);
    // The ends are asked first, so that a record that comes between the two is not passed over.
    let ends = look_up(consumer, &all, Offset::End)?;
    let firsts = look_up(consumer, &all, Offset::Offset(time))?;
    let start = |(first, end): (Option<i64>, _)| first.or(end).unwrap_or_default();
    Ok(firsts.into_iter().zip(ends).map(start).collect())
}

/// For each partition, its end or its first offset from a time on, if it has one. Blocks.
pub(super) fn look_up(
    consumer: &Consumer,
    partitions: &TopicPartitionList,
    time: Offset,
) -> KafkaResult<Vec<Option<i64>>> {
    let mut query = partitions.clone();
    query.set_all_offsets(time)?;
    offsets(&consumer.offsets_for_times(query, PATIENCE)?)
}

pub(super) fn offsets(list: &TopicPartitionList) -> KafkaResult<Vec<Option<i64>>> {
    let offset = |partition: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
        partition.error()?;
        Ok(partition.offset().to_raw().filter(|offset| *offset >= 0))
    };
    list.elements().iter().map(offset).collect()
}
