//! Lets one delivery of each saga go at a time, in the order of their arrival.

use std::{
    collections::{BTreeSet, HashMap, VecDeque, hash_map::Entry},
    sync::Arc,
};

use super::{Budgets, lane::BATCH_BYTES};
use crate::{delivery::Delivery, handler::MAX_BATCH};

/// The deliveries that wait for a saga's current one.
#[derive(Default)]
struct Saga {
    waiting: VecDeque<Delivery>,
    bytes: usize,
    commands: usize,
    rows: usize,
    /// How often in a row another transaction had its lock.
    times_busy: u32,
}

impl Saga {
    fn count(&mut self, delivery: &Delivery, sign: isize) {
        let add = |count: &mut usize, amount: usize| {
            *count = count.strict_add_signed(sign * amount as isize)
        };
        add(&mut self.bytes, delivery.bytes());
        add(&mut self.commands, delivery.is_command().into());
        add(&mut self.rows, delivery.claim().is_some().into());
    }
}

#[derive(Default)]
pub(super) struct SagaQueues {
    /// Each saga that has a delivery ready or running.
    sagas: HashMap<String, Saga>,
    /// Those with more rows in memory than their budget. The scheduler claims no more for them.
    pub crowded: BTreeSet<String>,
}

impl SagaQueues {
    pub fn is_empty(&self) -> bool {
        self.sagas.is_empty()
    }

    /// Gives the delivery back if it is its saga's turn.
    pub fn admit(&mut self, delivery: Delivery, budgets: &Budgets) -> Option<Delivery> {
        let saga = match self.sagas.entry(delivery.event.saga.clone()) {
            Entry::Occupied(saga) => saga.into_mut(),
            Entry::Vacant(saga) => {
                saga.insert(Saga::default());
                return Some(delivery);
            }
        };
        saga.count(&delivery, 1);
        if saga.rows > budgets.saga_events {
            self.crowded.insert(delivery.event.saga.clone());
        }
        saga.waiting.push_back(delivery);
        None
    }

    /// Ends a saga's current delivery, and gives its next.
    pub fn next(&mut self, id: &str) -> Option<Delivery> {
        let (id, mut saga) = self.sagas.remove_entry(id)?;
        let next = saga.waiting.pop_front()?;
        saga.count(&next, -1);
        saga.times_busy = 0;
        if saga.rows == 0 {
            self.crowded.remove(&id);
        }
        self.sagas.insert(id, saga);
        Some(next)
    }

    pub fn is_over_budget(&self, id: &str, budgets: &Budgets) -> bool {
        (self.sagas.get(id)).is_some_and(|saga| {
            saga.waiting.len() - saga.commands - saga.rows > budgets.saga_events
                || saga.bytes > budgets.saga_bytes
        })
    }

    pub fn commands(&self, id: &str) -> usize {
        self.sagas.get(id).map_or(0, |saga| saga.commands)
    }

    pub fn was_busy(&mut self, id: &str) -> u32 {
        self.sagas.get_mut(id).map_or(0, |saga| {
            saga.times_busy += 1;
            saga.times_busy
        })
    }

    /// Takes out the saga's next records, up to a batch, and up to the first that cannot go in a line.
    pub fn take_records(
        &mut self,
        leader: &Delivery,
        fits_line: impl Fn(&Delivery) -> bool,
    ) -> Vec<Delivery> {
        let Some(saga) = self.sagas.get_mut(&leader.event.saga) else {
            return Vec::new();
        };
        // The leader's event may have other handlers, and those must not wait for this one.
        let fits_line =
            |next: &Delivery| fits_line(next) && !Arc::ptr_eq(&next.event, &leader.event);
        let (mut records, mut others, mut bytes) = (Vec::new(), Vec::new(), 0);
        while records.len() < MAX_BATCH
            && bytes < BATCH_BYTES
            && let Some(next) = saga
                .waiting
                .pop_front_if(|next| !next.is_record() || fits_line(next))
        {
            if next.is_record() {
                saga.count(&next, -1);
                bytes += next.bytes();
                records.push(next);
            } else {
                others.push(next);
            }
        }
        others
            .into_iter()
            .rev()
            .for_each(|other| saga.waiting.push_front(other));
        records
    }
}
