//! What must hold of any sagas once they have come to rest.

use std::collections::BTreeMap;

use anyhow::Result;

use super::world::World;
use crate::{
    event::Ending,
    store::testing as store,
    transition::{Mark, State, Status},
};

/// What [`Kit::settle`](super::Kit::settle) checks, unless it is [waived](super::Kit::waive).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Invariant {
    /// Some service has seen each saga end.
    EverySagaEnded,
    /// No service has a dead letter.
    NoDeadLetters,
    /// No event is still being retried, or waits behind another.
    NothingOverdue,
    /// In a compensated saga, every step that has a compensation was undone.
    NoStepStanding,
    /// No [scheduled](super::Kit::schedule) command failed. A rejection is no failure.
    NoCommandFailed,
}

/// An event that waits for an operator.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The service that holds it.
    pub service: String,
    /// Its saga. Empty for a record that could not be read, as are the handler and the event.
    pub saga_id: String,
    /// The name of its handler's function.
    pub handler: String,
    /// The name of its event.
    pub event: String,
    /// How often it was tried.
    pub attempts: u32,
    /// Its last error.
    pub error: String,
}

/// A broken invariant, its saga, and what is wrong.
pub(super) type Breach = (Invariant, String, String);

impl World {
    /// Every pending row but the timers that are not due, each with whether it is dead.
    pub async fn unfinished(&mut self) -> Result<Vec<(bool, DeadLetter)>> {
        let mut rows = Vec::new();
        for node in &mut self.nodes {
            for row in store::unfinished(&mut node.database.db).await? {
                let letter = DeadLetter {
                    service: node.name.to_string(),
                    saga_id: row.saga,
                    handler: node.label(&row.handler).to_owned(),
                    event: row.event_type,
                    attempts: row.attempts.unsigned_abs(),
                    error: row.error.unwrap_or_default(),
                };
                rows.push((row.state == State::Dead.as_str(), letter));
            }
        }
        Ok(rows)
    }

    pub async fn breaches(&mut self) -> Result<Vec<Breach>> {
        let failed = self.failed_commands.drain(..);
        let mut breaches: Vec<_> = failed
            .map(|(saga, text)| (Invariant::NoCommandFailed, saga, text))
            .collect();
        for (dead, row) in self.unfinished().await? {
            let (invariant, state) = match dead {
                true => (Invariant::NoDeadLetters, "a dead letter"),
                false => (Invariant::NothingOverdue, "still pending"),
            };
            let DeadLetter { service, error, .. } = &row;
            let work = match &*row.handler {
                "" => "a record".to_owned(),
                handler => format!("{handler}({})", row.event),
            };
            let colon = if error.is_empty() { "" } else { ": " };
            let text = format!("{work} is {state} in {service}{colon}{error}");
            breaches.push((invariant, row.saga_id, text));
        }

        let heard_of: Vec<_> = (self.log.lock().0.iter())
            .filter_map(|own| own.saga.clone())
            .collect();
        let mut sagas: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for node in &mut self.nodes {
            for (saga, status) in store::heads(&mut node.database.db, &heard_of).await? {
                let statuses = sagas.entry(saga).or_default();
                statuses.extend(Status::parse(&status));
            }
        }
        for (saga, statuses) in sagas {
            if statuses.iter().all(|status| status.is_open()) {
                let text = "it has not ended".to_owned();
                breaches.push((Invariant::EverySagaEnded, saga, text));
                continue;
            }
            // A saga that was purged has lost its status.
            let emitted = self.log.lock().of(&saga).ending();
            if statuses.contains(&Status::Compensated) || emitted == Some(Ending::Compensated) {
                let standing = self.standing(&saga).into_iter();
                breaches
                    .extend(standing.map(|text| (Invariant::NoStepStanding, saga.clone(), text)));
            }
        }
        Ok(breaches)
    }

    /// The steps of a saga that took effect, or may have, and whose compensation has not run.
    /// This reads the journal on its own, so that it also checks how the engine does.
    fn standing(&self, saga: &str) -> Vec<String> {
        let (timeline, mut found) = (self.log.lock().of(saga), Vec::new());
        for node in &self.nodes {
            let registry = &node.engine.registry;
            for undo in (registry.handlers.iter()).filter(|own| own.spec.undoes.is_some()) {
                let (step, mut keys) = (registry.step_of(undo), BTreeMap::new());
                for (_, entry) in timeline
                    .entries()
                    .filter(|(own, _)| own.service == node.name)
                {
                    let stands = match entry.mark {
                        Mark::Done | Mark::Settled | Mark::Discarded
                            if *entry.handler == *undo.id =>
                        {
                            false
                        }
                        _ if *entry.handler != *step.id => continue,
                        Mark::Done | Mark::Called => true,
                        Mark::GaveUp => step.is_outside(),
                        Mark::Rejected => false,
                        _ => continue,
                    };
                    keys.insert(&entry.key, stands);
                }
                for (key, _) in keys.into_iter().filter(|(_, stands)| *stands) {
                    let (step, undo, service) = (step.label(), undo.label(), &node.name);
                    let key = if key.is_empty() {
                        ""
                    } else {
                        &format!("[{key}]")
                    };
                    found.push(format!(
                        "it is compensated, but {step}{key} stands in {service}: {undo} never undid it"
                    ));
                }
            }
        }
        found
    }
}
