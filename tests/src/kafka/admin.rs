//! What an operator does to topics and groups.

use std::fmt::Debug;

use anyhow::{Result, anyhow};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaResult;

use super::{TIMEOUT, Topics};
use crate::instance::Role;
use crate::wait::{eventually, runtime};

impl Topics {
    /// Creates a topic of one partition, with these settings.
    pub fn create(&self, topic: &str, settings: &[(&str, &str)]) -> Result<()> {
        self.create_partitioned(topic, 1, settings)
    }

    /// Creates a topic of this many partitions, with these settings.
    pub fn create_partitioned(
        &self,
        topic: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let name = self.full(topic);
        let mut new = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        new.config = settings.to_vec();
        done(self.admin()?.create_topics([&new], &options()))
    }

    /// Makes this the only setting of a topic.
    pub fn configure(&self, topic: &str, setting: &str, value: &str) -> Result<()> {
        let name = self.full(topic);
        let change = AlterConfig::new(ResourceSpecifier::Topic(&name)).set(setting, value);
        done(self.admin()?.alter_configs([&change], &options()))
    }

    /// The value of a topic's setting.
    pub fn setting(&self, topic: &str, setting: &str) -> Result<String> {
        let (admin, name) = (self.admin()?, self.full(topic));
        let topic = ResourceSpecifier::Topic(&name);
        let found = runtime()
            .block_on(admin.describe_configs([&topic], &options()))?
            .remove(0)?;
        let value = found.get(setting).and_then(|entry| entry.value.clone());
        value.ok_or_else(|| anyhow!("{name} has no {setting}"))
    }

    /// Raises a topic's partition count.
    pub fn grow(&self, topic: &str, partitions: usize) -> Result<()> {
        let name = self.full(topic);
        done(
            self.admin()?
                .create_partitions([&NewPartitions::new(&name, partitions)], &options()),
        )
    }

    /// Deletes a topic.
    pub fn delete(&self, topic: &str) -> Result<()> {
        done(
            self.admin()?
                .delete_topics(&[&self.full(topic)], &options()),
        )
    }

    /// Deletes a stopped service's group, and so its offsets.
    pub fn delete_group(&self, reader: Role) -> Result<()> {
        let (admin, name) = (self.admin()?, self.full(&reader.to_string()));
        eventually("an empty group", || {
            done(admin.delete_groups(&[&name], &options()))
        })
    }

    /// Deletes every topic under the prefix. Kafka then drops the groups that read them.
    pub(crate) fn delete_all(&self) -> Result<()> {
        let admin = self.admin()?;
        let metadata = admin.inner().fetch_metadata(None, TIMEOUT)?;
        let names = metadata.topics().iter().map(|topic| topic.name());
        let ours: Vec<_> = names
            .filter(|name| name.starts_with(&self.prefix))
            .collect();
        match ours.is_empty() {
            true => Ok(()),
            false => done(admin.delete_topics(&ours, &options())),
        }
    }

    fn admin(&self) -> Result<AdminClient<DefaultClientContext>> {
        Ok(self.config().create()?)
    }
}

fn options() -> AdminOptions {
    AdminOptions::new()
        .request_timeout(Some(3 * TIMEOUT))
        .operation_timeout(Some(2 * TIMEOUT))
}

fn done<T, E: Debug>(call: impl Future<Output = KafkaResult<Vec<Result<T, E>>>>) -> Result<()> {
    let refusal = runtime().block_on(call)?.into_iter().find_map(Result::err);
    refusal.map_or(Ok(()), |refusal| Err(anyhow!("Kafka refused: {refusal:?}")))
}
