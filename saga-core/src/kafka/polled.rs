//! The records that a member has polled and not yet handed to the engine.

use std::collections::BTreeMap;

use bytes::Bytes;
use rdkafka::{Message, message::BorrowedMessage};

use super::{leases::LeaseId, native, reader::Source};
use crate::{
    engine::Incoming,
    wire::{self, Record},
};

/// The members of an instance divide these two limits between them.
const MAX_RECORDS: usize = 1_000;
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(super) struct PolledRecords {
    pub partitions: BTreeMap<LeaseId, PartitionRecords>,
    /// This count includes the records that a decoder skipped.
    count: usize,
    bytes: usize,
}

/// Records that follow each other in one partition.
pub(super) struct PartitionRecords {
    pub first_offset: i64,
    /// The offset after the last record.
    pub next_offset: i64,
    /// The records that go to the engine. A decoder may have skipped others.
    pub records: Vec<Incoming>,
}

impl PolledRecords {
    /// Whether this is as much as one member may hold, in an instance that has `members`.
    pub fn is_full(&self, members: usize) -> bool {
        self.count * members >= MAX_RECORDS || self.bytes * members >= MAX_BYTES
    }

    pub fn add(&mut self, lease: LeaseId, source: &Source, message: &BorrowedMessage<'_>) {
        let offset = message.offset();
        let partition = self.partitions.entry(lease).or_insert(PartitionRecords {
            first_offset: offset,
            next_offset: offset,
            records: Vec::new(),
        });
        partition.next_offset = offset + 1;
        partition.records.extend(read(source, message));
        self.count += 1;
        self.bytes += message.payload_len();
    }
}

impl PartitionRecords {
    /// Marks up to `remaining` records as crash suspects, and subtracts them from it.
    pub fn mark_suspects(&mut self, remaining: &mut usize) {
        for record in self.records.iter_mut().take(*remaining) {
            *remaining -= 1;
            if let Incoming::Event { suspect, .. } = record {
                *suspect = true;
            }
        }
    }
}

fn read(source: &Source, message: &BorrowedMessage<'_>) -> Option<Incoming> {
    let Source { topic, decoder, .. } = source;
    let event = match decoder {
        None => wire::decode(topic, native::headers(message), message.payload()).map(Some),
        Some(decoder) => wire::read(topic, &copy(message), Some(decoder)),
    };
    match event {
        Ok(event) => event.map(|event| Incoming::Event {
            event,
            suspect: false,
        }),
        Err(error) => Some(Incoming::Unreadable {
            topic: topic.clone(),
            position: format!("{}/{}", message.partition(), message.offset()),
            record: copy(message),
            error,
        }),
    }
}

pub(super) fn copy(message: &BorrowedMessage<'_>) -> Record {
    let own = Bytes::copy_from_slice;
    Record {
        key: message.key().map(own),
        headers: native::headers(message)
            .map(|(name, value)| (own(name), value.map(own)))
            .collect(),
        value: message.payload().map(own),
    }
}
