//! How far each service's consumer group has come.

use anyhow::{Result, ensure};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::{READER, TIMEOUT, Topics};
use crate::instance::Role;
use crate::wait::eventually;

impl Topics {
    /// The offset after the last record, by partition.
    pub fn ends(&self, topic: &str) -> Result<Vec<i64>> {
        let client = self.client(READER)?;
        let end = |partition| {
            Ok(client
                .fetch_watermarks(&self.full(topic), partition, TIMEOUT)?
                .1)
        };
        (0..)
            .zip(self.replicas(topic)?)
            .map(|(partition, _)| end(partition))
            .collect()
    }

    /// The offsets that a service has committed, by partition.
    pub fn committed(&self, reader: Role, topic: &str) -> Result<Vec<i64>> {
        let consumer = self.client(&reader.to_string())?;
        let offsets = consumer.committed_offsets(self.partitions(topic)?, TIMEOUT)?;
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            element.error()?;
            Ok(element.offset().to_raw().unwrap_or_default().max(0))
        };
        offsets.elements().iter().map(offset).collect()
    }

    /// Waits until a service has handled or stored all that a topic holds now.
    pub fn wait_until_read(&self, reader: Role, topic: &str) -> Result<()> {
        let ends = eventually("a topic's offsets", || self.ends(topic))?;
        let what = format!("{reader} to commit its offsets in {topic}");
        let done = |committed: &[i64]| committed.iter().zip(&ends).all(|(at, end)| at >= end);
        // Each step forward has a deadline of its own: a busy machine may read a large backlog slowly.
        let mut last = Vec::new();
        loop {
            last = eventually(&what, || {
                let committed = self.committed(reader, topic)?;
                ensure!(
                    done(&committed) || committed > last,
                    "it is stuck at {committed:?} of {ends:?}"
                );
                Ok(committed)
            })?;
            if done(&last) {
                return Ok(());
            }
        }
    }

    /// Sets the offsets of a stopped service, the same in each partition.
    pub fn set_offsets(&self, reader: Role, topic: &str, offset: i64) -> Result<()> {
        self.commit(reader, topic, &vec![offset; self.replicas(topic)?.len()])
    }

    /// Sets the offsets of a stopped service, by partition.
    pub fn commit(&self, reader: Role, topic: &str, offsets: &[i64]) -> Result<()> {
        let mut partitions = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            partitions.add_partition_offset(
                &self.full(topic),
                partition,
                Offset::Offset(*offset),
            )?;
        }
        let consumer = self.client(&reader.to_string())?;
        eventually("an empty group", || {
            Ok(consumer.commit(&partitions, CommitMode::Sync)?)
        })
    }

    /// Waits until a service's group is stable with `count` members for each topic that it reads,
    /// which is one for each instance. Returns the ids of all members.
    pub fn wait_for_members(&self, reader: Role, count: usize) -> Result<Vec<String>> {
        let client = self.client(READER)?;
        let name = self.full(&reader.to_string());
        eventually(&format!("{count} members in the group {name}"), || {
            let list = client.fetch_group_list(Some(&name), TIMEOUT)?;
            let stable = list
                .groups()
                .iter()
                .filter(|group| group.state() == "Stable");
            let members: Vec<_> = stable.flat_map(|group| group.members()).collect();
            let mut ids: Vec<_> = members.iter().map(|one| one.id().to_owned()).collect();
            for writer in reader.others() {
                let topic = self.full(&writer.topic());
                // A member's metadata holds the names of the topics that it subscribes to.
                let readers = members.iter().filter(|member| {
                    String::from_utf8_lossy(member.metadata().unwrap_or_default()).contains(&topic)
                });
                ensure!(readers.count() == count, "found {ids:?}");
            }
            ids.sort();
            Ok(ids)
        })
    }

    fn partitions(&self, topic: &str) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        let count = i32::try_from(self.replicas(topic)?.len())?;
        list.add_partition_range(&self.full(topic), 0, count - 1);
        Ok(list)
    }
}
