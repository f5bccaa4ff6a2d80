//! One saga's tables in memory, and a loop around [`transition`] like the engine's.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::oneshot;

use super::super::*;
use crate::{
    delivery::{Claim, Origin, Queue, Receipt},
    event::{Due, Effects, Envelope},
    handler::Role,
    manifest::is_compensation,
};

/// What comes of a handler's run, if it has one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Luck {
    Succeeds,
    Rejects,
    Fails,
    MeetsLock,
    /// It is spilled before it can run.
    IsSpilled,
    /// An outside call never reports back.
    IsCutOff,
}

/// A row in a line.
struct Queued {
    line: Line,
    row: PendingRow,
    overtakes: bool,
}

pub struct Model<'a> {
    context: &'a Context,
    pub history: History,
    queued: Vec<Queued>,
    /// Each row's event and due time, by its id.
    stored: HashMap<i64, (Arc<Envelope>, Option<Micros>)>,
    pub calls: Vec<Delivery>,
    last_id: i64,
}

impl<'a> Model<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            history: History::default(),
            queued: Vec::new(),
            stored: HashMap::new(),
            calls: Vec::new(),
            last_id: 0,
        }
    }

    pub fn record(&mut self, event: &Arc<Envelope>, luck: Luck) {
        for target in self.context.routes.targets(event) {
            let origin = Receipt::default().one_more();
            self.deliver(Delivery::new(event.clone(), target.clone(), origin), luck);
        }
    }

    pub fn command(&mut self, event: &Arc<Envelope>) {
        let target = self.context.routes.targets(event)[0].clone();
        let origin = Origin::Command(oneshot::channel().0);
        self.deliver(Delivery::new(event.clone(), target, origin), Luck::Succeeds);
    }

    /// What the scheduler would claim now.
    pub fn due_rows(&self) -> Vec<Delivery> {
        let is_due = |row: &&PendingRow| {
            let due = self.stored[&row.id].1;
            due.is_some_and(|due| due <= self.history.now)
        };
        let delivery = |row: &PendingRow| {
            let (id, version) = (row.id, row.version);
            let target = Target::Own(self.context.registry.find(&row.handler).unwrap());
            let origin = Origin::written(Claim { id, version });
            Delivery {
                key: row.key.clone(),
                queue: row.queue,
                ..Delivery::new(self.stored[&id].0.clone(), target, origin)
            }
        };
        let rows = self.history.rows.iter();
        rows.filter(is_due).map(delivery).collect()
    }

    /// Does what an operator would for the dead letters that hold up a line.
    pub fn retry_dead_letters(&mut self) {
        for row in &mut self.history.rows {
            if row.state == State::Dead && row.holds.is_some() {
                (row.state, row.attempts, row.crashes) = (State::Retry, 0, 0);
                self.stored.get_mut(&row.id).unwrap().1 = Some(self.history.now);
            }
        }
    }

    pub fn has_lines(&self) -> bool {
        !self.queued.is_empty()
    }

    pub fn deliver(&mut self, mut delivery: Delivery, luck: Luck) {
        let own = self.context.registry.own(&delivery.target).unwrap();
        if delivery.key.is_none() {
            delivery.key = find_key(&self.context.registry, own, &delivery.event).unwrap();
        }
        if luck == Luck::IsSpilled && delivery.is_record() {
            let spilled = HandlerResult::Deferred(Deferral::Backlog);
            self.commit(&delivery, Some(spilled));
            return;
        }
        if self.commit(&delivery, None).is_some() {
            return;
        }
        if !own.is_outside() {
            return self.finish(&delivery, luck);
        }
        let claim = self.commit(&delivery, Some(HandlerResult::Starting));
        self.calls.push(Delivery {
            origin: Origin::written(claim.unwrap().expect("the attempt has a row")),
            queue: Queue::Main,
            counted: true,
            ..delivery
        });
    }

    /// Records the result of a run.
    pub fn finish(&mut self, delivery: &Delivery, luck: Luck) {
        let own = self.context.registry.own(&delivery.target).unwrap();
        let result = match luck {
            Luck::IsCutOff if own.is_outside() => return,
            Luck::MeetsLock if !own.is_outside() => HandlerResult::Deferred(Deferral::Lock(None)),
            Luck::Fails => HandlerResult::Failed(Failure {
                kind: FailureKind::Transient(None),
                error: "it failed".to_owned(),
                excused: false,
            }),
            _ => HandlerResult::Answered {
                rejected: luck == Luck::Rejects && own.spec.role == Role::Step,
                effects: Effects::default(),
            },
        };
        let written = self.commit(delivery, Some(result));
        assert!(written.is_some(), "a run was asked for again");
    }

    /// One transaction. Gives none if the handler is to run, and else the attempt that it counted.
    fn commit(
        &mut self,
        delivery: &Delivery,
        result: Option<HandlerResult>,
    ) -> Option<Option<Claim>> {
        let context = self.context;
        let is_deferred = matches!(result, Some(HandlerResult::Deferred(_)));
        let (whole, part) = (self.read(delivery, false), self.read(delivery, true));
        let decided = transition(context, &whole, delivery, result.clone());
        assert_eq!(
            summary(&decided),
            summary(&transition(context, &part, delivery, result)),
            "it depends on more than `wants` asks for"
        );
        let changes = match decided {
            Transition::Run(call) => return call.map(|_| None).unwrap(),
            Transition::Refuse(_) => return Some(None),
            Transition::Write(changes) => changes,
        };
        for RowWrite { row, .. } in changes.updated.iter().filter(|_| is_deferred) {
            let before = whole.row(row.id).unwrap().attempts;
            assert_eq!(row.attempts, before, "waiting spent an attempt");
        }
        self.write(&changes);
        Some(changes.attempt)
    }

    /// With `only_wanted`, the least that the store may load of a long saga.
    fn read(&self, delivery: &Delivery, only_wanted: bool) -> History {
        let (registry, mut history) = (&self.context.registry, self.history.clone());
        let own = registry.own(&delivery.target).unwrap();
        let has_rows = |line: &Line| self.queued.iter().any(|queued| queued.line == *line);
        history.lines = Line::ALL.iter().copied().filter(has_rows).collect();
        let wants = wants(registry, delivery, 0);
        history.entries.retain(|entry| {
            let is_wanted = |want: &Want| match *want {
                Want::Any(handler) => self.history.of(handler).next() == Some(entry),
                _ => want.covers(&entry.handler, entry.seq, &entry.key, &entry.cause.id),
            };
            !only_wanted || wants.iter().any(is_wanted)
        });
        if let Some(key) =
            (delivery.key.as_ref()).filter(|_| only_wanted && is_compensation(&own.id))
        {
            let other = history.entries.iter().find(|entry| entry.key != *key);
            assert_eq!(other, None, "undoing many keys would take quadratic time");
        }
        if own.is_join() {
            assert!(JoinParts::default().complete(own, "", &mut history));
        }
        history
    }

    fn write(&mut self, changes: &SagaChanges) {
        let (history, now) = (&mut self.history, changes.history.now);
        history.head = Some(changes.head.clone());
        for entry in &changes.entries {
            let [source, id, name] = entry.cause().map(str::to_owned);
            history.last_seq += 1;
            history.entries.push(Entry {
                seq: history.last_seq,
                at: now,
                handler: entry.handler.to_owned(),
                key: entry.key.clone(),
                mark: entry.mark,
                cause: Cause { source, id, name },
                data: entry.data.map(str::to_owned),
                emitted: None,
            });
        }
        let due = |write: &RowWrite| match write.due? {
            Due::After(delay) => Some(now + micros(delay)),
            Due::At(time) => Some(time.as_microsecond()),
        };
        (history.rows).retain(|row| !changes.removed.contains(&row.id));
        for write in &changes.updated {
            let row = history.rows.iter_mut().find(|row| row.id == write.row.id);
            *row.expect("an updated row exists") = PendingRow {
                version: write.row.version + 1,
                ..write.row.clone()
            };
            self.stored.get_mut(&write.row.id).unwrap().1 = due(write);
        }
        for (event, write) in &changes.added {
            let (line, overtakes, mut row) = (write.line, write.overtakes, write.row.clone());
            if line != Line::Front {
                self.last_id += 1;
                row.id = self.last_id;
            }
            assert!(history.row(row.id).is_none(), "two rows have one id");
            self.stored.insert(row.id, (event.clone(), due(write)));
            match line {
                Line::Front => history.rows.push(row),
                _ => self.queued.push(Queued {
                    line,
                    row,
                    overtakes,
                }),
            }
        }
        (changes.line_moves().into_iter()).for_each(|line| self.move_line(line));
    }

    /// As `saga.move_lines` does.
    fn move_line(&mut self, LineMove { line, stalled }: LineMove) {
        let is_held = self.history.rows.iter().any(|row| row.holds == Some(line));
        let (mut first, mut has_ended) = (None, false);
        let moves = |queued: &mut Queued| match queued.line == line {
            false => false,
            true if is_held => stalled && queued.overtakes,
            true => {
                let cause = &queued.row.cause;
                has_ended |=
                    (first.as_ref()).is_some_and(|first| line == Line::Undos || first != cause);
                first.get_or_insert_with(|| cause.clone());
                !has_ended
            }
        };
        for Queued { row, .. } in self.queued.extract_if(.., moves) {
            self.stored.get_mut(&row.id).unwrap().1 = Some(self.history.now);
            self.history.rows.push(PendingRow {
                holds: (!is_held).then_some(line),
                reason: None,
                ..row
            });
        }
    }
}

fn summary(transition: &Transition) -> String {
    match transition {
        Transition::Run(call) => {
            let call = call.as_ref().unwrap();
            format!("{:?}", (call.key(), call.attempt, call.inputs.events.len()))
        }
        Transition::Refuse(error) => error.to_string(),
        Transition::Write(changes) => {
            let entries = (changes.entries.iter()).map(|own| (own.handler, &own.key, own.mark));
            let writes = (changes.added.iter().map(|(_, write)| write)).chain(&changes.updated);
            let writes: Vec<_> = writes.map(|own| (&own.row, own.line, own.due)).collect();
            let entries: Vec<_> = entries.collect();
            format!("{:?}", (&changes.head, entries, writes, &changes.removed))
        }
    }
}
