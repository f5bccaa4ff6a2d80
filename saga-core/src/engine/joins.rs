//! Keeps the [parts](JoinParts) of large joins from one transaction to the next.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    delivery::{Delivery, Target},
    dispatcher::Job,
    manifest::Registry,
    transition::{History, JoinParts},
};

/// Smaller joins are read anew each time.
const LEAST_BYTES: usize = 32 << 10;

/// Past this, those that were used longest ago are dropped. One that is larger stays by itself.
const MOST_BYTES: usize = 32 << 20;

/// By handler and saga, each with the time of its last use.
#[derive(Default)]
pub(super) struct JoinCache(Mutex<HashMap<(usize, String), (JoinParts, Instant)>>);

impl JoinCache {
    /// The parts that are known, if the delivery is for a join.
    pub fn take(&self, registry: &Registry, delivery: &Delivery) -> Option<JoinParts> {
        let key = key(delivery).filter(|_| {
            registry
                .own(&delivery.target)
                .is_some_and(|own| own.is_join())
        })?;
        let kept = self.0.lock().remove(&(key.0, key.1.to_owned()));
        Some(kept.map(|(parts, _)| parts).unwrap_or_default())
    }

    pub fn keep(&self, job: &Job, histories: Vec<Option<History>>) {
        for (delivery, history) in job.deliveries.iter().zip(histories) {
            let parts = history.and_then(|history| history.parts);
            let Some(((handler, saga), parts)) =
                key(delivery).zip(parts.filter(|own| own.bytes >= LEAST_BYTES))
            else {
                continue;
            };
            let mut joins = self.0.lock();
            while joins.values().map(|(other, _)| other.bytes).sum::<usize>() + parts.bytes
                > MOST_BYTES
                && let Some(oldest) = joins
                    .iter()
                    .min_by_key(|(_, (_, used))| *used)
                    .map(|(key, _)| key.clone())
            {
                joins.remove(&oldest);
            }
            joins.insert((handler, saga.to_owned()), (parts, Instant::now()));
        }
    }
}

fn key(delivery: &Delivery) -> Option<(usize, &str)> {
    match delivery.target {
        Target::Own(handler) => Some((handler, &delivery.event.saga)),
        _ => None,
    }
}
