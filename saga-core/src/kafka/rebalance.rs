//! Takes partitions on and gives them up.

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use rdkafka::{Offset, TopicPartitionList, consumer::Consumer as _, error::KafkaResult};
use tokio::time::{Instant, sleep, timeout};

use super::{
    leases::{Lease, LeaseId},
    member::{self, Consumer, Rebalance},
    session::{Session, TOPIC_ID},
    start::{self, PATIENCE},
    status::KafkaProblem,
};
use crate::store::topics;

/// How long a revocation waits for work in flight, so that the next owner need not repeat it.
const HANDOVER: Duration = Duration::from_secs(1);
const REFUND_TIMEOUT: Duration = Duration::from_millis(500);

impl Session<'_> {
    pub(super) async fn rebalance(&mut self, rebalance: Rebalance) -> Result<()> {
        match rebalance {
            Rebalance::Assign(partitions) => self.assign(partitions).await,
            Rebalance::Revoke(partitions) => self.revoke(partitions).await,
        }
    }

    async fn assign(&mut self, partitions: TopicPartitionList) -> Result<()> {
        let (note, start) = (self.feed.note.clone(), self.feed.start.clone());
        let asking = self
            .member
            .ask(move |consumer| position(consumer, partitions, &note, &start));
        let (partitions, leases) = asking.await.context("cannot find the group's offsets")?;
        tracing::debug!(?partitions, "partitions are assigned");
        let paused = self.paused;
        let assigning = self.member.call(move |consumer| {
            member::answer(consumer, &Rebalance::Assign(partitions.clone()))?;
            if paused {
                consumer.pause(&partitions)
            } else {
                Ok(())
            }
        });
        assigning.await?;
        leases
            .into_iter()
            .for_each(|lease| self.leases.grant(lease));
        self.reader.cluster.status.clear(KafkaProblem::Consumer);
        Ok(())
    }

    async fn revoke(&mut self, partitions: TopicPartitionList) -> Result<()> {
        tracing::debug!(?partitions, "partitions are revoked");
        let ids = partitions
            .elements()
            .iter()
            .filter_map(|one| self.leases.find(one.partition()))
            .collect();
        self.release(ids, HANDOVER).await;
        let revoking = self.member.call(move |consumer| {
            member::answer(consumer, &Rebalance::Revoke(partitions.clone()))?;
            // A pause would outlast the revocation, and hold if the partition came back.
            consumer.resume(&partitions)
        });
        revoking.await
    }

    /// Stores the last offsets of these leases, after waiting a little for their work, and ends them.
    pub(super) async fn release(&mut self, ids: Vec<LeaseId>, patience: Duration) {
        let deadline = Instant::now() + patience;
        self.store_offsets();
        while self.leases.any_in_flight(&ids) && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
            self.store_offsets();
        }
        let ended = ids.iter().filter_map(|id| self.leases.held.remove(id));
        let openings: Vec<_> = ended.filter_map(|lease| lease.opening).collect();
        if !openings.is_empty() {
            // Without the database, this counts as a crash. At worst some events run singly.
            let _ = timeout(
                REFUND_TIMEOUT,
                topics::refund_starts(&self.reader.database, &openings),
            )
            .await;
        }
    }
}

/// Finds where each new partition is read from, given the `note` and `start` of its feed. Blocks.
fn position(
    consumer: &Consumer,
    mut partitions: TopicPartitionList,
    note: &str,
    start: &[i64],
) -> KafkaResult<(TopicPartitionList, Vec<Lease>)> {
    let mut leases = Vec::new();
    if partitions.count() == 0 {
        return Ok((partitions, leases));
    }
    let committed = consumer.committed_offsets(partitions.clone(), PATIENCE)?;
    // librdkafka takes an offset past the end back to the first record, which may be from before
    // the service's start.
    let ends = (!start.is_empty()).then(|| ends(consumer, &committed));
    let offsets = start::offsets(&committed)?;
    for (n, (entry, stored)) in committed.elements().iter().zip(offsets).enumerate() {
        let (name, partition) = (entry.topic(), entry.partition());
        // An offset from an earlier topic of this name would pass over records of this one.
        let stale = entry.metadata().starts_with(TOPIC_ID) && entry.metadata() != note;
        let end = ends.as_ref().and_then(|ends| ends[n]);
        let exists = |offset: &i64| end.is_none_or(|end| *offset <= end);
        let mut settled = stored.filter(|stored| !stale && exists(stored));
        if settled.is_none() {
            settled = start.get(partition as usize).copied().filter(exists);
            let offset = settled.map_or(Offset::Beginning, Offset::Offset);
            partitions.set_partition_offset(name, partition, offset)?;
        }
        leases.push(Lease {
            partition,
            settled,
            stored,
            ..Lease::default()
        });
    }
    Ok((partitions, leases))
}

/// The end of each partition that gives one. Blocks.
pub(super) fn ends(consumer: &Consumer, partitions: &TopicPartitionList) -> Vec<Option<i64>> {
    let ask = |list: &TopicPartitionList| start::look_up(consumer, list, Offset::End).ok();
    // One partition without a leader fails a whole query. Then each is asked alone, and all at
    // once, so that their timeouts do not add up.
    ask(partitions).unwrap_or_else(|| {
        thread::scope(|scope| {
            let mut asking = Vec::new();
            for entry in partitions.elements() {
                let mut one = TopicPartitionList::new();
                one.add_partition(entry.topic(), entry.partition());
                asking.push(scope.spawn(move || ask(&one)?[0]));
            }
            asking.into_iter().map(|one| one.join().ok()?).collect()
        })
    })
}
