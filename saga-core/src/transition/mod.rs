//! The rules of a saga, as one pure function: [`transition`].
//!
//! Nothing here does I/O, takes a lock, reads a clock or draws a random number. The time is part of
//! the [`History`].

mod attempt;
mod call;
mod changes;
mod compensation;
mod decide;
mod history;
mod join;
mod retry;
mod routes;
#[cfg(test)]
mod tests;
mod waiting;

use std::sync::Arc;

pub(crate) use call::{caught, find_key, panicked};
pub(crate) use changes::{LineMove, NewEntry, RowWrite, SagaChanges};
pub(crate) use compensation::stands;
pub(crate) use decide::{Want, wants};
pub use history::Mark;
pub(crate) use history::{
    Cause, Entry, Head, History, Line, Micros, PendingRow, State, Status, WaitReason,
};
pub(crate) use join::JoinParts;
pub(crate) use retry::{backoff, micros};
pub(crate) use routes::{Declared, Routes};

use self::decide::{Decision, Run, decide};
use crate::{
    delivery::{
        Deferral, Delivery, Failure, FailureKind, HandlerResult, Reply, SubmitError, Target,
    },
    handler::Call,
    manifest::{Registered, Registry},
};

/// What a transition knows of its service.
pub(crate) struct Context {
    pub registry: Arc<Registry>,
    pub routes: Arc<Routes>,
    /// For each handler, whether this instance can take a new local event for it into memory.
    pub has_room: Vec<bool>,
}

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(crate) enum Transition<'a> {
    /// The handler is to run, unless its call could not even be put together. Ask again with what
    /// came of that.
    Run(anyhow::Result<Call>),
    Write(SagaChanges<'a>),
    /// It is a command that is refused, which leaves no trace.
    Refuse(SubmitError),
}

/// Gives what a delivery changes in its saga. It never asks for a run when it is given a `result`.
pub(crate) fn transition<'a>(
    context: &'a Context,
    history: &'a History,
    delivery: &'a Delivery,
    result: Option<HandlerResult>,
) -> Transition<'a> {
    let case = Case {
        context,
        history,
        delivery,
    };
    let mut changes = SagaChanges::new(context, &delivery.event.saga, history);
    if case.is_stale(result.as_ref()) {
        return Transition::Write(changes);
    }
    changes.observe(&delivery.event);
    let own = case.own();
    match result {
        _ if delivery.target == Target::NoHandler => {}
        Some(HandlerResult::Deferred(until @ Deferral::Until(_))) => changes.defer(case, until),
        // An outside call has been made, whatever has happened to its saga meanwhile.
        Some(HandlerResult::Answered { rejected, effects })
            if own.is_some_and(Registered::is_outside) =>
        {
            let key = case.row().and_then(|row| row.key.as_deref());
            changes.answered(case, key.unwrap_or_default(), rejected, effects);
        }
        result => match (decide(case), result) {
            (Decision::Run(run), Some(result)) => changes.record_result(case, &run, result),
            (Decision::Run(run), None) => match before_running(case, &run) {
                Ok(Readiness::Ready(call)) => return Transition::Run(Ok(call)),
                Err(error) => return Transition::Run(Err(error)),
                Ok(Readiness::Settled(result)) => changes.record_result(case, &run, result),
                Ok(Readiness::NotWanted(decision)) => changes.record_decision(case, decision),
            },
            (decision, _) => changes.record_decision(case, decision),
        },
    }
    if let Some(error) = changes.refusal.take().filter(|_| delivery.is_command()) {
        return Transition::Refuse(error);
    }
    changes.store_followers(delivery);
    Transition::Write(changes)
}

enum Readiness<'a> {
    Ready(Call),
    /// Its result is known without running it.
    Settled(HandlerResult),
    /// Its `when` said no.
    NotWanted(Decision<'a>),
}

fn before_running<'a>(case: Case<'a>, run: &Run<'a>) -> anyhow::Result<Readiness<'a>> {
    let own = case.handler();
    if case.delivery.counted {
        return case.call(run).map(Readiness::Ready);
    }
    if case.row().is_some_and(|row| row.state == State::Calling) {
        return Ok(Readiness::Settled(HandlerResult::Failed(Failure {
            kind: FailureKind::CutOff,
            error: "the attempt did not finish, so its outcome is unknown: its process died or \
                    was stopped, or lost its database"
                .to_owned(),
            excused: false,
        })));
    }
    if case.context.routes.is_paused(&own.id) {
        let paused = HandlerResult::Deferred(Deferral::HandlerAway);
        return Ok(Readiness::Settled(paused));
    }
    let call = case.call(run)?;
    Ok(match case.is_wanted(&call)? {
        true => Readiness::Ready(call),
        false if own.is_join() => Readiness::NotWanted(Decision::Note),
        false => Readiness::NotWanted(Decision::Skip("its `when` said no")),
    })
}

impl<'a> SagaChanges<'a> {
    fn record_result(&mut self, case: Case<'a>, run: &Run<'a>, result: HandlerResult) {
        match result {
            HandlerResult::Deferred(why) => self.defer(case, why),
            HandlerResult::Starting => self.start_attempt(case, run.key),
            HandlerResult::Answered { rejected, effects } => {
                self.answered(case, run.key, rejected, effects);
            }
            HandlerResult::Failed(failure) => self.failed(case, Some(run), failure),
        }
    }

    /// Records a decision that runs no handler.
    fn record_decision(&mut self, case: Case<'a>, decision: Decision<'a>) {
        let command = case.delivery.is_command();
        match decision {
            Decision::Run(_) => unreachable!("a run has a result"),
            Decision::Forgotten => {
                self.remove_own_row(case);
                self.refusal = Some(SubmitError::Forgotten);
                return;
            }
            Decision::Seen(entry) => {
                self.remove_own_row(case);
                if command && case.came_with_other_content() {
                    self.refusal = Some(SubmitError::Conflict);
                } else if command {
                    self.repeat(entry);
                }
                return;
            }
            Decision::Duplicate(entry) if command => return self.repeat(entry),
            Decision::Conflict if command => return self.refusal = Some(SubmitError::Conflict),
            Decision::Duplicate(_) => {
                let note = "an event with the same content came before";
                self.close(case, Mark::Skipped, Some(note));
            }
            Decision::Conflict => {
                let error = "this handler runs once, and has run for an event with other content";
                let row = PendingRow {
                    holds: None,
                    ..self.own_row(case)
                };
                self.dead_letter(case, row, error);
            }
            Decision::OtherKind => self.remove_own_row(case),
            Decision::Skip(reason) => {
                self.close(case, Mark::Skipped, Some(reason));
                self.wake_undo(case);
                self.reply.skipped = true;
            }
            Decision::Note => match call::json(&case.delivery.event) {
                Ok(_) => self.close(case, Mark::Noted, None),
                Err(error) => {
                    let failure = Failure {
                        kind: FailureKind::Unreadable,
                        error: crate::limits::clean_error(&error.to_string()),
                        excused: false,
                    };
                    self.failed(case, None, failure);
                }
            },
            Decision::Wait => self.append_record(case.delivery),
            Decision::Defer(why) => self.defer(case, why),
            Decision::Fence { fences, undos } => self.fence(case, &fences, &undos),
        }
        self.pass_on(case);
    }

    /// Answers a command that came before, from the entry of its result if it has one yet.
    fn repeat(&mut self, entry: Option<&Entry>) {
        let mark = entry.map(|entry| entry.mark);
        match entry.map(Entry::events).transpose() {
            Err(error) => self.refusal = Some(SubmitError::Failed(error)),
            Ok(events) => {
                self.reply = Reply {
                    rejected: matches!(mark, Some(Mark::Rejected | Mark::GaveUp)),
                    repeated: true,
                    skipped: mark == Some(Mark::Skipped),
                    effects: events.into_iter().flatten().collect(),
                }
            }
        }
    }
}

/// One delivery, with all that is known of its saga and its service.
#[derive(Clone, Copy)]
struct Case<'a> {
    context: &'a Context,
    history: &'a History,
    delivery: &'a Delivery,
}

impl<'a> Case<'a> {
    /// None if only another build can run it.
    fn own(self) -> Option<&'a Registered> {
        self.context.registry.own(&self.delivery.target)
    }

    fn handler(self) -> &'a Registered {
        self.own().expect("only a handler of this build can run")
    }

    fn identity(self) -> &'a str {
        self.context.registry.identity(&self.delivery.target)
    }

    fn key(self) -> &'a str {
        self.delivery.key.as_deref().unwrap_or_default()
    }

    fn row(self) -> Option<&'a PendingRow> {
        self.history.row(self.delivery.claim()?.id)
    }

    /// Whether its row has changed or gone since it was claimed. An answer counts for as long as
    /// its row stands, even if its lease has run out.
    fn is_stale(self, result: Option<&HandlerResult>) -> bool {
        let answered = matches!(result, Some(HandlerResult::Answered { .. }));
        (self.delivery.claim()).is_some_and(|claim| {
            (self.row()).is_none_or(|row| row.version != claim.version && !answered)
        })
    }

    /// Whether its id is in the journal with another type or other data, finished or not.
    fn came_with_other_content(self) -> bool {
        let (own, event) = (self.handler(), &self.delivery.event);
        self.history.of(&own.id).any(|entry| {
            let same_type = own.type_named(&entry.cause.name) == own.type_named(&event.name);
            entry.cause.is(event) && entry.data.is_some() && !(same_type && entry.has_data(event))
        })
    }
}

impl Registry {
    pub fn own(&self, target: &Target) -> Option<&Registered> {
        match target {
            Target::Own(n) => Some(&self.handlers[*n]),
            _ => None,
        }
    }

    pub fn identity<'a>(&'a self, target: &'a Target) -> &'a str {
        match target {
            Target::Own(n) => &self.handlers[*n].id,
            Target::OtherBuild(id) => id,
            Target::NoHandler => "",
        }
    }
}
