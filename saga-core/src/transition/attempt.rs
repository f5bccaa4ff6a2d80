//! An attempt of a handler: its start, then its answer or its failure.

use super::{
    Case, Line, Mark, NewEntry, PendingRow, RowWrite, SagaChanges, State, caught,
    decide::Run,
    retry::{AfterFailure, after_failure, jitter},
};
use crate::{
    delivery::{CLAIM_TIME, Failure, FailureKind, Queue, Reply},
    event::Effects,
    handler::Role,
};

impl<'a> SagaChanges<'a> {
    /// Counts an attempt that is about to be made.
    pub(super) fn start_attempt(&mut self, case: Case<'a>, key: &str) {
        let (own, event) = (case.handler(), &case.delivery.event);
        self.close_step_of(case, key);
        let row = self.own_row(case);
        // A call that has not failed holds up nothing, so that a saga's calls run side by side.
        let has_failed = row.attempts > 0 || row.state == State::Retry;
        let row = PendingRow {
            state: State::Calling,
            holds: (!own.is_outside() || has_failed).then_some(Line::Events),
            key: Some(key.to_owned()),
            attempts: row.attempts + 1,
            ..row
        };
        let lease = if own.is_outside() {
            (self.entries).push(NewEntry::new(&own.id, key, Mark::Called, event));
            own.lease()
        } else {
            CLAIM_TIME
        };
        self.attempt = Some(self.put(event, RowWrite::after(row, lease)));
        self.pass_on(case);
    }

    pub(super) fn answered(&mut self, case: Case<'a>, key: &str, rejected: bool, effects: Effects) {
        let mark = if rejected { Mark::Rejected } else { Mark::Done };
        let entry = NewEntry::new(case.identity(), key, mark, &case.delivery.event);
        self.close_step_of(case, key);
        self.remove_own_row(case);
        self.emit(entry, effects);
        if case.delivery.is_command() {
            let effects = Effects {
                events: self
                    .entries
                    .last()
                    .map(|own| own.emitted.clone())
                    .unwrap_or_default(),
                cancels: self.cancelled.clone(),
            };
            self.reply = Reply {
                rejected,
                effects,
                ..Reply::default()
            };
        }
        self.wake_undo(case);
        self.pass_on(case);
    }

    /// There is no `run` if a part of a join could not even be noted.
    pub(super) fn failed(&mut self, case: Case<'a>, run: Option<&Run<'a>>, failure: Failure) {
        let (own, event, error) = (case.handler(), &case.delivery.event, &*failure.error);
        let (key, mut row) = (run.map_or("", |run| run.key), self.own_row(case));
        // A keyed step whose key could not be worked out must try again to work it out.
        if own.spec.key.is_none() || !key.is_empty() {
            row.key = Some(key.to_owned());
        }
        self.close_step_of(case, key);

        // A crash or a deploy cuts off whatever happens to be running. `crashes` bounds an event
        // that is the cause.
        let cut_off = failure.kind == FailureKind::CutOff;
        let counted = row.attempts + u32::from(row.state != State::Calling);
        row.attempts = counted.saturating_sub(u32::from(failure.excused || cut_off));
        row.crashes = if cut_off { row.crashes + 1 } else { 0 };
        // Any crash takes the outside calls in flight with it, so one says little about those.
        let is_suspect = row.crashes > u32::from(own.is_outside());
        row.queue = if is_suspect {
            Queue::Suspect
        } else {
            Queue::Retry
        };
        row.holds = Some(Line::Events);

        let never_gives_up = own.spec.role == Role::Compensation || row.timer.is_some();
        match after_failure(own, &failure, never_gives_up, row.attempts, row.crashes) {
            AfterFailure::Retry(delay) => {
                (self.entries).push(NewEntry::new(&own.id, key, Mark::Failed, event).note(error));
                let delay = jitter(delay, &row);
                row.state = State::Retry;
                self.put(event, RowWrite::after(row, delay).error(error));
            }
            AfterFailure::GiveUp => match run.and_then(|run| rejection(case, run, error)) {
                Some(effects) => {
                    self.remove_own_row(case);
                    let entry = NewEntry::new(&own.id, key, Mark::GaveUp, event);
                    self.emit(entry.note(error), effects);
                }
                None => self.dead_letter(case, row, error),
            },
            AfterFailure::DeadLetter => self.dead_letter(case, row, error),
        }
    }

    pub(super) fn dead_letter(&mut self, case: Case<'a>, mut row: PendingRow, error: &str) {
        let (key, event) = (
            row.key.as_deref().unwrap_or(case.key()),
            &case.delivery.event,
        );
        let entry = NewEntry::new(case.identity(), key, Mark::Dead, event);
        self.entries.push(entry.note(error));
        row.state = State::Dead;
        self.put(event, RowWrite::new(row, None).error(error));
    }
}

/// What the step's `exhausted` makes of its last error, unless that fails too.
fn rejection(case: Case, run: &Run, error: &str) -> Option<Effects> {
    let own = case.handler();
    let reject = own.spec.exhausted.as_ref()?;
    let has_key = own.spec.key.is_none() || !run.key.is_empty();
    let effects = caught(|| reject(&case.call(run)?, error)).ok()?;
    (has_key && effects.check().is_ok()).then_some(effects)
}
