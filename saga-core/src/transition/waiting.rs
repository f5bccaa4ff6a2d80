//! Events that run later: local events, timers, those in a line, and those that are deferred.
//!
//! A saga has a line of events and a line of undos. A row at the front can hold a line, and the
//! line moves on when no row holds it.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Case, Context, Line, LineMove, Mark, NewEntry, PendingRow, RowWrite, SagaChanges, State,
    WaitReason,
};
use crate::{
    delivery::{CLAIM_TIME, Deferral, Delivery, Origin, Queue, SubmitError, Target},
    event::{Due, Envelope},
    manifest::is_compensation,
};

/// How soon a row is looked at again when this build has its handler, but not for this event.
const OTHER_BUILD: Duration = Duration::from_secs(5);

/// How soon an event that met a lock runs again if the lock's holder is not known.
const UNKNOWN_BLOCKER: Duration = Duration::from_secs(1);

/// Otherwise it runs when that transaction ends. But one that rolls back to a savepoint frees
/// locks without ending, so the event is also tried after this long.
const KNOWN_BLOCKER: Duration = Duration::from_secs(300);

impl Context {
    /// Whether a row holds up its saga's events for another reason than a backlog.
    pub(super) fn stalls(&self, row: &PendingRow) -> bool {
        let in_backlog = row.state == State::Queued || row.reason == Some(WaitReason::Backlog);
        let can_run =
            || self.registry.find(&row.handler).is_some() && !self.routes.is_paused(&row.handler);
        row.holds == Some(Line::Events) && !(in_backlog && can_run())
    }
}

impl<'a> SagaChanges<'a> {
    /// Stores a local event for one handler: as a timer with its key, or to run in its turn.
    pub(super) fn add_local(
        &mut self,
        event: &Arc<Envelope>,
        target: &Target,
        timer: Option<(Due, Option<&str>)>,
    ) {
        let handler = self.context.registry.identity(target);
        if self.context.routes.excludes(handler, &self.head.kind) {
            return;
        }
        let row = self.new_row(event, handler);
        match timer {
            Some((due, key)) => {
                let timer = Some(key.unwrap_or_default().to_owned());
                self.put(event, RowWrite::new(PendingRow { timer, ..row }, Some(due)));
            }
            None if event.ends.is_some() || is_compensation(handler) => {
                self.add_at_front(event, target, row);
            }
            None => self.line_up(event, target, row, Line::Events),
        }
    }

    /// Stores a row at the front if nothing is ahead of it in `line`, and else at that line's end.
    pub(super) fn line_up(
        &mut self,
        event: &Arc<Envelope>,
        target: &Target,
        row: PendingRow,
        line: Line,
    ) {
        let holders = || self.rows.iter().filter(|other| other.holds == Some(line));
        let is_first = match holders().next() {
            None => !self.lines.contains(&line),
            // The handlers of one event do not wait for each other.
            Some(_) => line == Line::Events && holders().all(|other| other.cause.is(event)),
        };
        if is_first {
            let holds = Some(line);
            self.add_at_front(event, target, PendingRow { holds, ..row });
        } else {
            self.append(event, row, line, false);
        }
    }

    fn append(&mut self, event: &Arc<Envelope>, row: PendingRow, line: Line, overtakes: bool) {
        let reason = Some(WaitReason::Behind);
        let write = RowWrite {
            line,
            overtakes,
            ..RowWrite::new(PendingRow { reason, ..row }, None)
        };
        self.added.push((event.clone(), write));
        if !self.lines.contains(&line) {
            self.lines.push(line);
        }
    }

    /// Stores a record at the end of its saga's line. An ending keeps its place in a backlog, but
    /// does not wait for an event that fails.
    pub(super) fn append_record(&mut self, record: &Delivery) {
        let (event, handler) = (
            &record.event,
            self.context.registry.identity(&record.target),
        );
        let row = PendingRow {
            queue: record.queue,
            ..self.new_row(event, handler)
        };
        self.append(event, row, Line::Events, event.ends.is_some());
    }

    /// Followers are not checked for duplicates here. That happens when their turn comes.
    pub(super) fn store_followers(&mut self, delivery: &Delivery) {
        for follower in &delivery.followers {
            self.observe(&follower.event);
            let handler = self.context.registry.identity(&follower.target);
            if !self.history.is_purged() && !self.context.routes.excludes(handler, &self.head.kind)
            {
                self.append_record(follower);
            }
        }
    }

    /// If this instance has room, the row is written as claimed, and delivered after the commit.
    fn add_at_front(&mut self, event: &Arc<Envelope>, target: &Target, row: PendingRow) {
        if matches!(target, Target::Own(n) if !self.context.has_room[*n]) {
            self.put(event, RowWrite::after(row, Duration::ZERO));
            return;
        }
        let key = row.key.clone();
        let claim = self.put(event, RowWrite::after(row, CLAIM_TIME));
        let delivery = Delivery::new(event.clone(), target.clone(), Origin::written(claim));
        self.follow_ups.push(Delivery { key, ..delivery });
    }

    /// A command goes to one handler. Any others get it as a local event.
    pub(super) fn pass_on(&mut self, case: Case) {
        let Delivery { event, target, .. } = case.delivery;
        if case.delivery.is_command() {
            for other in case.context.routes.targets(event) {
                if other != target {
                    self.add_local(event, other, None);
                }
            }
        }
    }

    /// Stores a delivery whose handler cannot run now. That spends no attempt.
    pub(super) fn defer(&mut self, case: Case<'a>, why: Deferral) {
        if case.delivery.is_command() {
            let label = case.handler().full_label();
            let why = format!("the handler `{label}` is paused");
            return self.refusal = Some(SubmitError::Unavailable(why));
        }
        let mut row = self.own_row(case);
        // Until its saga's kind is known, the event may not be for this handler at all.
        let may_not_apply =
            self.head.kind.is_empty() && case.context.routes.only_for(&row.handler).is_some();
        // An undo that meets a lock has not had its first try, so the later undos still wait for it.
        if !(row.holds == Some(Line::Undos) && matches!(why, Deferral::Lock(_))) {
            row.holds = (!may_not_apply).then_some(Line::Events);
        }
        row.attempts -= u32::from(case.delivery.counted).min(row.attempts);
        if row.state == State::Queued || case.delivery.counted {
            row.state = State::Held;
        }
        let write = match why {
            Deferral::Backlog => {
                let reason = Some(WaitReason::Backlog);
                RowWrite::after(PendingRow { reason, ..row }, Duration::ZERO)
            }
            Deferral::HandlerAway => match self.event_for_other_build(case) {
                None => RowWrite::after(row, Duration::ZERO),
                Some(label) => return self.defer_for_other_build(case, row, label),
            },
            Deferral::Lock(blocker) => {
                (row.reason, row.queue) = (Some(WaitReason::Lock), row.queue.max(Queue::Retry));
                let delay = blocker.as_ref().map_or(UNKNOWN_BLOCKER, |_| KNOWN_BLOCKER);
                RowWrite {
                    blocker,
                    ..RowWrite::after(row, delay)
                }
            }
            Deferral::Until(time) => {
                (row.state, row.holds) = (State::Held, None);
                RowWrite::new(row, Timestamp::from_microsecond(time).ok().map(Due::At))
            }
        };
        self.put(&case.delivery.event, write);
    }

    /// The label of the row's handler, if this build has that handler but not for this event.
    fn event_for_other_build(&self, case: Case<'a>) -> Option<&'a str> {
        let registry = &case.context.registry;
        let n = registry
            .find(case.identity())
            .filter(|_| case.own().is_none())?;
        case.row().map(|_| registry.handlers[n].full_label())
    }

    fn defer_for_other_build(&mut self, case: Case<'a>, row: PendingRow, label: &str) {
        let Delivery { event, target, .. } = case.delivery;
        let was_held = case.row().is_some_and(|row| row.state == State::Held);
        if was_held && row.timer.is_none() && !case.context.routes.targets(event).contains(target) {
            // Under the handler's own name, the entry would count as a compensation's trigger.
            let note = format!("`{label}` no longer takes this event");
            let entry = NewEntry::new("", "", Mark::Skipped, event).note(&note);
            self.entries.push(entry);
            return self.remove_own_row(case);
        }
        // `saga.letters` knows it by its first words.
        let error = format!(
            "only another build gives `{label}` the event {}",
            event.name
        );
        self.put(event, RowWrite::after(row, OTHER_BUILD).error(&error));
    }

    /// The lines that may be able to move once the changes are written.
    pub fn line_moves(&self) -> Vec<LineMove> {
        let wrote_rows = !self.added.is_empty() || !self.updated.is_empty();
        let line_move = |&line: &Line| {
            let is_held = self.rows.iter().any(|row| row.holds == Some(line));
            let stalled =
                line == Line::Events && self.rows.iter().any(|row| self.context.stalls(row));
            // A cancel may remove the timer that holds the line.
            let may_move = !is_held || !self.cancelled.is_empty() || stalled && wrote_rows;
            may_move.then_some(LineMove { line, stalled })
        };
        self.lines.iter().filter_map(line_move).collect()
    }
}
