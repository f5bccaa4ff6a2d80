//! Asks Kafka which member of the service's group holds which partitions.

use bytes::Buf;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::{Kafka, PATIENCE, client};

#[derive(Debug)]
pub struct GroupMember {
    pub client_id: String,
    /// One topic name for each partition that the member holds.
    pub partitions: Vec<String>,
}

pub struct Group {
    name: String,
    onlooker: BaseConsumer,
}

impl Group {
    pub fn of(kafka: &Kafka) -> Self {
        Self {
            name: kafka.group_name("test"),
            onlooker: client(kafka).create().unwrap(),
        }
    }

    /// The group's members, or `None` during a rebalance.
    pub fn members(&self) -> Option<Vec<GroupMember>> {
        let list = self.onlooker.fetch_group_list(Some(&self.name), PATIENCE);
        let list = list.unwrap();
        let group = list.groups().first()?;
        match group.state() {
            "Empty" => return Some(Vec::new()),
            "Stable" => {}
            _ => return None,
        }
        let members = group.members().iter().map(|member| GroupMember {
            client_id: member.client_id().to_owned(),
            partitions: member.assignment().map(partitions).unwrap_or_default(),
        });
        Some(members.collect())
    }
}

/// Decodes the consumer protocol's assignment: a version, and then each topic with its partitions.
fn partitions(mut assignment: &[u8]) -> Vec<String> {
    let mut partitions = Vec::new();
    assignment.get_i16();
    for _ in 0..assignment.get_i32() {
        let length = assignment.get_u16().into();
        let topic = String::from_utf8(assignment.copy_to_bytes(length).into()).unwrap();
        for _ in 0..assignment.get_i32() {
            assignment.get_i32();
            partitions.push(topic.clone());
        }
    }
    partitions
}
