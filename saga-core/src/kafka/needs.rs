//! The topics and ACLs of a service: as a script that creates them, and checked against a cluster.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::{
    Kafka, KafkaState, Topics,
    context::Cluster,
    inspect::{self, Operation},
    producer::Producer,
    status::{KafkaProblem, Status},
    topic::{self, IN_SYNC, REPLICAS, SETTINGS},
};

/// How long the brokers get to answer at all, and how long one try takes.
const PATIENCE: Duration = Duration::from_secs(15);
const TRY: Duration = Duration::from_secs(2);

pub(crate) struct Needs {
    kafka: Kafka,
    service: String,
    /// What the service does with each topic, by its name in Kafka.
    topics: BTreeMap<String, Vec<Operation>>,
    /// None if it reads nothing.
    group: Option<String>,
}

impl Needs {
    pub fn new(kafka: &Kafka, topics: &Topics) -> Result<Self> {
        kafka.check_layout()?;
        let operations = |(name, topic)| {
            let read = topics.reads.contains(topic).then_some(Operation::Read);
            let write = topics.writes.contains(topic).then_some(Operation::Write);
            let all = [read, write, Some(Operation::DescribeConfigs)];
            (name, all.into_iter().flatten().collect())
        };
        Ok(Self {
            kafka: kafka.clone(),
            service: topics.service.clone(),
            topics: topics.names(kafka)?.into_iter().map(operations).collect(),
            group: (!topics.reads.is_empty()).then(|| kafka.group_name(&topics.service)),
        })
    }

    pub fn script(&self, principal: &str) -> Result<String> {
        let (kind, name) = principal.split_once(':').unwrap_or_default();
        ensure!(
            !kind.is_empty() && !name.is_empty(),
            "give the service's principal in Kafka with its type, such as User:{}",
            self.service
        );
        let mut script = format!(
            r#"#!/bin/sh
# What the service {:?} needs in Kafka. It adds only what is missing.
# Its arguments go to Kafka's tools: --bootstrap-server HOST:PORT --command-config FILE
set -eu

# Set REPLICAS on a cluster of fewer brokers.
replicas=${{REPLICAS:-{REPLICAS}}}
in_sync=$((replicas >= {REPLICAS} ? {} : {}))

"#,
            self.service,
            topic::in_sync(REPLICAS),
            topic::in_sync(1),
        );
        let settings = SETTINGS.map(|(name, value, _)| format!(" --config {name}={value}"));
        for name in self.topics.keys() {
            script += &format!(
                "kafka-topics.sh \"$@\" --create --if-not-exists --topic {} --partitions {} \\\n    \
                 --replication-factor \"$replicas\" --config {IN_SYNC}=\"$in_sync\" \\\n   {}\n",
                word(name),
                self.kafka.partitions,
                settings.concat(),
            );
        }
        script += "\n# Read and Write include Describe. DescribeConfigs lets it check the settings above.\n";
        for operation in [
            Operation::Read,
            Operation::Write,
            Operation::DescribeConfigs,
        ] {
            let topics = self
                .topics
                .iter()
                .filter(|(_, all)| all.contains(&operation));
            let topics = topics.map(|(name, _)| format!(" --topic {}", word(name)));
            let group = self.group.iter().filter(|_| operation == Operation::Read);
            let group = group.map(|name| format!(" --group {}", word(name)));
            let resources: String = topics.chain(group).collect();
            if !resources.is_empty() {
                script += &format!(
                    "kafka-acls.sh \"$@\" --add --allow-principal {} --operation {operation:?} \\\n   {resources}\n",
                    word(principal)
                );
            }
        }
        Ok(script)
    }

    /// Names what is missing. Blocks.
    pub fn verify(self) -> Result<Vec<String>> {
        self.kafka.check()?;
        let cluster = Cluster::new(self.kafka.clone(), self.service.clone(), Status::silent());
        let producer = Producer::new(&cluster)?;
        let Some(brokers) = self.reach(&cluster, &producer) else {
            cluster.status.unreachable(&self.kafka.brokers);
            return Ok(match cluster.status.state() {
                KafkaState::Down { reason } => vec![reason],
                other => vec![format!("Kafka is {other}")],
            });
        };
        let mut missing = Vec::new();
        for (name, operations) in &self.topics {
            if let Err(code) = verify_topic(&producer, &brokers, name, operations, &mut missing) {
                missing.push(format!("cannot check the topic {name}: {code}"));
            }
        }
        if let Some(group) = &self.group {
            match inspect::group(producer.client(), group) {
                Ok(rights) if rights.allow(Operation::Read) => {}
                Ok(_) | Err(Code::GroupAuthorizationFailed) => {
                    missing.push(format!("no ACL allows Read on the group {group}"));
                }
                Err(code) => missing.push(format!("cannot check the group {group}: {code}")),
            }
        }
        Ok(missing)
    }

    /// The ids of the brokers, with the one that answered first. There is at least one.
    fn reach(&self, cluster: &Cluster, producer: &Producer) -> Option<Vec<i32>> {
        let (deadline, topic) = (Instant::now() + PATIENCE, self.topics.keys().next()?);
        while Instant::now() < deadline && !cluster.status.has(KafkaProblem::SignIn) {
            match producer.client().fetch_metadata(Some(topic), TRY) {
                Ok(found) if !found.brokers().is_empty() => {
                    let mut ids: Vec<_> = found.brokers().iter().map(|one| one.id()).collect();
                    ids.sort_by_key(|id| *id != found.orig_broker_id());
                    // The first request to it may have to connect and sign in.
                    let asked = inspect::topic(producer.client(), ids[0], topic);
                    if !matches!(asked, Err(Code::OperationTimedOut)) {
                        return Some(ids);
                    }
                }
                _ => thread::sleep(TRY / 20),
            }
        }
        None
    }
}

fn verify_topic(
    producer: &Producer,
    brokers: &[i32],
    name: &str,
    operations: &[Operation],
    missing: &mut Vec<String>,
) -> Result<(), Code> {
    let forbidden =
        |operation: &Operation| format!("no ACL allows {operation:?} on the topic {name}");
    match inspect::topic(producer.client(), brokers[0], name) {
        // Kafka does not tell a stranger whether it exists.
        Err(Code::TopicAuthorizationFailed) => missing.extend(operations.iter().map(forbidden)),
        Err(Code::UnknownTopicOrPartition) => missing.push(format!("the topic {name} is missing")),
        Err(code) => return Err(code),
        Ok((rights, replicas)) => {
            let lacking = operations.iter().filter(|one| !rights.allow(**one));
            missing.extend(lacking.map(forbidden));
            if rights.allow(Operation::DescribeConfigs) {
                let found = inspect::settings(producer.client(), brokers[0], name)?;
                missing.extend(topic::wrong_settings(name, &found));
                missing.extend(topic::weak_replication(
                    name,
                    &found,
                    replicas,
                    brokers.len(),
                ));
            }
        }
    }
    Ok(())
}

/// Quotes text for the shell.
fn word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
