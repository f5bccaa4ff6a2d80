//! The parts of a join that have arrived.
//!
//! A journal only grows, so these can be kept from one transaction to the next, which then reads
//! only the entries since. That is what makes a join of many parts take linear time.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use serde_json::Value;

use super::{Entry, History, Mark, Micros, history::same_json};
use crate::{event::Envelope, handler::Inputs, manifest::Registered};

/// About what a part takes in memory besides its data, which is there twice: as JSON, and decoded.
const PART_BYTES: usize = 600;

#[derive(Clone, Default)]
pub(crate) struct JoinParts {
    pub(super) inputs: Arc<Inputs>,
    /// The names of the parts' types, as they were sent.
    names: HashSet<String>,
    /// The places of the parts in `inputs`, by a hash of their type and data.
    by_content: HashMap<u64, Vec<usize>>,
    /// The join's entries for its run.
    runs: Vec<Entry>,
    /// The number and time of the last of the join's entries that was read.
    last: Option<(i64, Micros)>,
    pub bytes: usize,
}

impl JoinParts {
    /// The first entry that the next transaction must read. It is known already, and shows whether
    /// the journal is still the same one.
    pub fn read_from(&self) -> i64 {
        self.last.map_or(0, |(seq, _)| seq)
    }

    /// Takes in the entries that were read from [`read_from`](Self::read_from) on, and puts itself
    /// into `history`. Returns false if the journal has lost entries, as after a restore.
    pub fn complete(mut self, own: &Registered, saga: &str, history: &mut History) -> bool {
        let is_last = |entry: &Entry| Some((entry.seq, entry.at)) == self.last;
        if self.last.is_some() && !history.of(&own.id).any(is_last) {
            return false;
        }
        let (from, known_runs) = (self.read_from(), self.runs.clone());
        for entry in history.of(&own.id).filter(|entry| entry.seq > from) {
            self.last = Some((entry.seq, entry.at));
            if entry.mark == Mark::Noted {
                self.add(own, entry.event(own, saga));
            } else if entry.mark.is_run() {
                self.runs.push(entry.clone());
            }
        }
        history.entries.extend(known_runs);
        history.entries.sort_by_key(|entry| entry.seq);
        history.entries.dedup_by_key(|entry| entry.seq);
        history.parts = Some(self);
        true
    }

    fn add(&mut self, own: &Registered, part: Arc<Envelope>) {
        let events = &mut Arc::make_mut(&mut self.inputs).events;
        let same_hash = self.by_content.entry(content_hash(own, &part)).or_default();
        same_hash.push(events.len());
        self.names.insert(part.name.clone());
        self.bytes += PART_BYTES + 2 * part.data.len();
        events.push(part);
    }

    pub(super) fn has_type(&self, name: &str) -> bool {
        self.names.contains(name)
    }

    /// Whether a part has the same type and data as `event`.
    pub(super) fn has_content(&self, own: &Registered, event: &Envelope) -> bool {
        if self.by_content.is_empty() {
            return false;
        }
        let places = self.by_content.get(&content_hash(own, event));
        places.into_iter().flatten().any(|place| {
            let part = &self.inputs.events[*place];
            own.type_named(&part.name) == own.type_named(&event.name)
                && same_json(&part.data, &event.data)
        })
    }
}

fn content_hash(own: &Registered, event: &Envelope) -> u64 {
    let mut hasher = DefaultHasher::new();
    own.type_named(&event.name)
        .map(|own| &own.name)
        .hash(&mut hasher);
    match serde_json::from_slice::<Value>(&event.data) {
        Ok(value) => value.hash(&mut hasher),
        Err(_) => event.data.hash(&mut hasher),
    }
    hasher.finish()
}
