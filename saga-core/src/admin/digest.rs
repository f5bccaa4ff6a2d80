//! Boils a page of sagas' journals and pending rows down to what an audit compares.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::{
    Admin, Digest, HandlerState, Result, Sent, Standing, Status, Took, session::ReadTransaction,
};
use crate::{
    event::Ending,
    store::admin::audit::{EntryRow, PendingRow},
    transition::{Mark, Micros},
};

/// A step that has a compensation.
struct Undoable {
    step: String,
    label: String,
    outside: bool,
    undo: String,
    since: Micros,
}

/// An [`Emitted`](crate::event::Emitted), without the cost of its data.
#[derive(Deserialize)]
struct Label {
    id: String,
    #[serde(rename = "type")]
    name: String,
    topic: Option<String>,
    ends: Option<Ending>,
}

#[derive(Default)]
struct Run {
    stands: bool,
    undone: bool,
}

pub(super) struct Digester {
    pub sagas: Vec<Digest>,
    service: String,
    /// The names of the types that come from topics. The service's own other events are local.
    on_topics: HashSet<String>,
    steps: Vec<Undoable>,
    /// By saga, step and key.
    runs: BTreeMap<(usize, usize, String), Run>,
    /// The saga of the last entry.
    current: usize,
}

impl Digester {
    pub fn new(
        admin: &Admin,
        reading: &ReadTransaction,
        heads: Vec<(String, String, Micros)>,
    ) -> Result<Self> {
        let digest = |(saga, status, at): (String, String, Micros)| {
            Ok(Digest {
                saga,
                status: status.parse().map_err(anyhow::Error::msg)?,
                at,
                took: Vec::new(),
                sent: Vec::new(),
                standing: Vec::new(),
                pending: 0,
                working: 0,
            })
        };
        let manifests = || reading.handlers.iter().map(|known| &known.manifest);
        let taken = manifests().flat_map(|own| own.takes.iter().flatten());
        let undos = reading
            .handlers
            .iter()
            // A flow ends only after its undos, and alone knows which of them were due.
            .filter(|known| known.state != HandlerState::Retired && !known.manifest.managed);
        let steps = undos.filter_map(|undo| {
            let step = manifests().find(|step| undo.manifest.undoes.as_ref() == Some(&step.id))?;
            Some(Undoable {
                step: step.id.clone(),
                label: step.label.clone(),
                outside: step.outside,
                undo: undo.manifest.id.clone(),
                since: undo.since.as_microsecond(),
            })
        });
        Ok(Self {
            sagas: heads.into_iter().map(digest).collect::<Result<_>>()?,
            service: admin.engine.registry.service.to_string(),
            on_topics: (taken.filter(|event| event.topic.is_some()))
                .flat_map(|event| event.names().map(str::to_owned))
                .collect(),
            steps: steps.collect(),
            runs: BTreeMap::new(),
            current: 0,
        })
    }

    /// Entries come in the order of their sagas.
    pub fn entry(&mut self, entry: &EntryRow) -> Result<()> {
        let ahead = self.sagas[self.current..]
            .iter()
            .position(|digest| *digest.saga >= *entry.saga);
        let n = ahead.map(|ahead| self.current + ahead);
        let Some(n) = n.filter(|n| self.sagas[*n].saga == entry.saga) else {
            return Ok(());
        };
        self.current = n;
        self.took(
            n,
            entry.handler,
            (entry.source, entry.event_id, entry.event_type),
        );
        let digest = &mut self.sagas[n];
        for Label {
            id,
            name,
            topic,
            ends,
        } in serde_json::from_str::<Vec<_>>(entry.emitted.unwrap_or("[]"))?
        {
            let (at, ends) = (entry.at, ends.is_some());
            digest.sent.extend(topic.map(|topic| Sent {
                id,
                name,
                topic,
                at,
                ends,
            }));
        }
        let concerns = |own: &Undoable| own.step == entry.handler || own.undo == entry.handler;
        if digest.status != Status::Completed
            && let Some(step) = self.steps.iter().position(concerns)
            && let Some(mark) = Mark::parse(entry.outcome)
        {
            let run = self
                .runs
                .entry((n, step, entry.key.to_owned()))
                .or_default();
            let own = &self.steps[step];
            match mark {
                _ if own.undo == entry.handler => {
                    run.undone |= matches!(mark, Mark::Done | Mark::Settled | Mark::Discarded);
                }
                _ if mark.is_run() => run.stands = crate::transition::stands(mark, own.outside),
                _ => {}
            }
        }
        Ok(())
    }

    fn took(&mut self, n: usize, handler: &str, (source, id, name): (&str, &str, &str)) {
        let took = &mut self.sagas[n].took;
        let local = source == self.service && !self.on_topics.contains(name);
        // A handler's attempts mostly follow each other. `finish` removes the other repeats.
        let again = took
            .last()
            .is_some_and(|last| last.id == id && last.handler == handler && last.source == source);
        if !(handler.is_empty() || local || again) {
            let [id, source, handler, name] = [id, source, handler, name].map(str::to_owned);
            took.push(Took {
                id,
                source,
                handler,
                name,
            });
        }
    }

    /// Leaves `saga` and those after it to the next page, unless it is the first.
    pub fn cut_before(&mut self, saga: &str) -> bool {
        let whole = self.sagas.partition_point(|digest| *digest.saga < *saga);
        if whole > 0 {
            self.sagas.truncate(whole);
        }
        whole > 0
    }

    pub fn finish(mut self, pending: Vec<PendingRow>) -> Vec<Digest> {
        let mut stuck = HashSet::new();
        for row in &pending {
            let Ok(n) = self
                .sagas
                .binary_search_by(|digest| digest.saga.cmp(&row.saga))
            else {
                continue;
            };
            self.took(
                n,
                &row.handler,
                (&row.source, &row.event_id, &row.event_type),
            );
            self.sagas[n].pending += 1;
            self.sagas[n].working += u32::from(row.working);
            stuck.extend(row.stuck.then_some((n, &row.handler)));
        }
        for ((n, step, key), run) in self.runs {
            let own = &self.steps[step];
            if let Some(digest) = self.sagas.get_mut(n).filter(|_| run.stands && !run.undone) {
                digest.standing.push(Standing {
                    step: own.label.clone(),
                    key,
                    since: own.since,
                    stuck: stuck.contains(&(n, &own.undo)),
                });
            }
        }
        for digest in &mut self.sagas {
            digest.took.sort();
            digest.took.dedup();
        }
        self.sagas
    }
}
