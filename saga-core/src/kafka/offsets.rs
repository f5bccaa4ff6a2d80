//! Tells Kafka how far the session has come, and the metrics how far it is behind.

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{CommitMode, Consumer as _},
};

use super::{
    leases::Lease,
    native,
    session::{Feed, Session},
    start,
};
use crate::engine::Receipt;

impl Session<'_> {
    pub(super) fn held(&self) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for lease in self.leases.held.values() {
            list.add_partition(&self.feed.source.name, lease.partition);
        }
        list
    }

    /// Paused partitions are not fetched, so nothing else says how their lag grows.
    pub(super) async fn ask_ends(&mut self) {
        let held = self.held();
        let ends = self
            .member
            .call(move |consumer| start::look_up(consumer, &held, Offset::End));
        for (lease, end) in self
            .leases
            .held
            .values_mut()
            .zip(ends.await.unwrap_or_default())
        {
            lease.end = end.unwrap_or_default();
        }
    }

    pub(super) fn measure_lag(&self) {
        let (client, topic) = (self.member.consumer.client(), &self.feed.source.name);
        let lag = |lease: &Lease| {
            let (low, high) = native::watermarks(client, topic, lease.partition);
            (high.max(lease.end) - low.max(lease.settled.unwrap_or_default())).max(0)
        };
        let total: i64 = self.leases.held.values().map(lag).sum();
        self.feed.lag.set(total as f64);
    }

    /// A transaction's marker and its aborted records take offsets, and no poll gives them. So a
    /// partition with nothing in flight is settled as far as librdkafka has read it.
    ///
    /// Every record that was polled must have been handed over.
    pub(super) fn pass_markers(&mut self) {
        let mut read = self.held();
        native::positions(self.member.consumer.client(), &mut read);
        let ids: Vec<_> = self.leases.held.keys().copied().collect();
        for (id, read) in ids.into_iter().zip(read.elements()) {
            if let Offset::Offset(next) = read.offset()
                && !self.leases.any_in_flight(&[id])
                && let Some(lease) = self.leases.held.get_mut(&id)
            {
                lease.settled = Some(next);
            }
        }
    }

    /// Gives librdkafka the settled offsets, which it commits every second and on revocation.
    pub(super) fn store_offsets(&mut self) {
        self.leases.settle(Receipt::is_settled);
        let (mut offsets, mut backwards) = (TopicPartitionList::new(), false);
        for lease in self
            .leases
            .held
            .values_mut()
            .filter(|lease| lease.settled != lease.stored)
        {
            let Some(settled) = lease.settled else {
                continue;
            };
            let Feed { source, note, .. } = &self.feed;
            let mut entry = offsets.add_partition(&source.name, lease.partition);
            entry.set_metadata(note);
            let _ = entry.set_offset(Offset::Offset(settled));
            backwards |= lease.stored.replace(settled) > Some(settled);
        }
        // An error means that a partition is lost. Its next owner repeats a little.
        let _ = self.member.consumer.store_offsets(&offsets);
        if backwards {
            // The log was cut or replaced, and automatic commits only go forwards.
            let _ = self.member.consumer.commit(&offsets, CommitMode::Async);
        }
    }
}
