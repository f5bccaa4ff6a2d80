//! Which steps a compensation undoes, when, and what that does to the steps' stored events.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::{
    Case, Entry, Line, Mark, NewEntry, PendingRow, RowWrite, SagaChanges, State, Status,
    decide::{Decision, Run},
    micros,
};
use crate::{
    delivery::{Deferral, Target},
    handler::Role,
    manifest::Registered,
};

/// One run of a compensation.
#[derive(Debug, PartialEq)]
pub(super) struct Undo<'a> {
    pub handler: &'a Registered,
    pub key: &'a str,
}

/// A trigger arrives. The first fences the step, and finds all that it will ever have to undo.
pub(super) fn trigger<'a>(own: &'a Registered, case: Case<'a>) -> Decision<'a> {
    let (registry, history) = (&case.context.registry, case.history);
    if history.of(&own.id).next().is_some() {
        return Decision::Skip("it was triggered before");
    }
    let (mut fences, mut standing) = (Vec::new(), Vec::new());
    for (undo, step) in registry.triggered_by(&case.delivery.event) {
        if history.of(&undo.id).next().is_none() {
            fences.push(undo);
            let runs = history.of(&step.id).filter(|entry| entry.mark.is_run());
            let last: BTreeMap<_, _> = runs.map(|entry| (&entry.key, entry)).collect();
            let stands = last
                .into_values()
                .filter(|entry| stands(entry.mark, step.is_outside()));
            standing.extend(stands.map(|entry| (undo, entry)));
        }
    }
    // The usual case needs no queue. A command's failure is not stored, so it always takes one.
    if let ([_], [(_, entry)], false) = (&*fences, &*standing, case.delivery.is_command())
        && let run @ Decision::Run(_) = one(own, &entry.key, case)
    {
        return run;
    }
    standing.sort_by_key(|(_, entry)| Reverse(entry.seq));
    let undos = standing.into_iter().map(|(handler, entry)| Undo {
        handler,
        key: &entry.key,
    });
    Decision::Fence {
        fences,
        undos: undos.collect(),
    }
}

/// The undo of the step's run for one key.
pub(super) fn one<'a>(own: &Registered, key: &'a str, case: Case<'a>) -> Decision<'a> {
    let (registry, history) = (&case.context.registry, case.history);
    let undone = |entry: &&Entry| {
        entry.key == key && matches!(entry.mark, Mark::Done | Mark::Settled | Mark::Discarded)
    };
    if let Some(entry) = history.of(&own.id).find(undone) {
        return Decision::Seen(Some(entry));
    }
    let step = registry.step_of(own);
    let entries = || history.of(&step.id).filter(|entry| entry.key == key);
    let last = entries().rfind(|entry| entry.mark.is_run());
    let Some(last) = last.filter(|entry| stands(entry.mark, step.is_outside())) else {
        return Decision::Skip("its step did not take effect");
    };
    let done = (last.mark == Mark::Done).then_some(last);
    if done.is_none()
        && let Some(call) = entries().rfind(|entry| entry.mark == Mark::Called)
        && let until = call.at + micros(step.lease())
        && until > history.now
    {
        return Decision::Defer(Deferral::Until(until));
    }
    let undone_inputs = entries()
        .filter(|entry| entry.mark == Mark::Noted)
        .chain([last])
        .collect();
    Decision::Run(Run {
        key,
        undone_inputs,
        done,
    })
}

/// Whether a step took effect, or may have, given the mark of its last run.
pub(crate) fn stands(last: Mark, outside: bool) -> bool {
    match last {
        Mark::Done | Mark::Called => true,
        Mark::GaveUp => outside,
        _ => false,
    }
}

impl<'a> SagaChanges<'a> {
    pub(super) fn fence(&mut self, case: Case<'a>, fences: &[&'a Registered], undos: &[Undo]) {
        let event = &case.delivery.event;
        self.remove_own_row(case);
        for undo in fences {
            (self.entries).push(NewEntry::new(&undo.id, "", Mark::Fenced, event));
            self.close_step(case, undo, None);
        }
        for Undo { handler, key } in undos {
            let row = PendingRow {
                key: Some((*key).to_owned()),
                ..self.new_row(event, &handler.id)
            };
            let n = case.context.registry.find(&handler.id);
            let target = Target::Own(n.expect("it came from the registry"));
            self.line_up(event, &target, row, Line::Undos);
        }
    }

    /// What every attempt of a compensation does first.
    pub(super) fn close_step_of(&mut self, case: Case<'a>, key: &str) {
        if case.handler().spec.role == Role::Compensation {
            self.close_step(case, case.handler(), Some(key));
        }
    }

    /// Removes the stored events of the step that `undo` undoes. A call in flight keeps its row,
    /// to record its answer, until the undo for its key runs.
    fn close_step(&mut self, case: Case<'a>, undo: &Registered, undoing: Option<&str>) {
        self.advance(None, Some(Status::Compensating));
        let step = case.context.registry.step_of(undo);
        let closed = self.remove_where(|row| {
            let in_flight = step.is_outside() && row.state == State::Calling;
            *row.handler == *step.id && (!in_flight || row.key.as_deref() == undoing)
        });
        for PendingRow { cause, key, .. } in closed {
            let key = key.unwrap_or_default();
            let entry = NewEntry::new(&step.id, &key, Mark::Skipped, &case.delivery.event);
            (self.entries).push(
                entry
                    .about(cause)
                    .note("its compensation was triggered first"),
            );
        }
    }

    /// An undo that waits for this call need wait no more, if the call has answered.
    pub(super) fn wake_undo(&mut self, case: Case) {
        let Some(own) = case.own() else { return };
        let waits = |row: &&PendingRow| {
            row.handler == own.undo
                && row.state == State::Held
                && row.key.as_deref() == Some(case.key())
        };
        if let Some(row) = self.rows.iter().find(waits).cloned() {
            self.update(RowWrite::after(row, Duration::ZERO));
        }
    }
}
