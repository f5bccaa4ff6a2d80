//! What one transaction changes in one saga: its head, its journal and its pending rows.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{
    Case, Cause, Context, Head, History, Line, Mark, Micros, PendingRow, State, Status, call::json,
    micros,
};
use crate::{
    delivery::{Blocker, Claim, Delivery, Queue, Reply, SubmitError},
    event::{Due, Effects, Emitted, Ending, Envelope, TimerId},
    manifest::is_compensation,
};

pub(crate) struct SagaChanges<'a> {
    pub(super) context: &'a Context,
    pub saga: &'a str,
    pub history: &'a History,
    /// The head as it will be.
    pub head: Head,
    pub entries: Vec<NewEntry<'a>>,
    pub added: Vec<(Arc<Envelope>, RowWrite)>,
    pub updated: Vec<RowWrite>,
    pub removed: Vec<i64>,
    /// Timers are cancelled by name, so that a transaction need not read them.
    pub cancelled: Vec<TimerId>,
    /// The states that a handler has changed, as JSON by name.
    pub states: Vec<(String, String)>,

    /// Rows that are written as claimed, for this instance to deliver after the commit.
    pub follow_ups: Vec<Delivery>,
    /// The row in which an attempt has been counted, to be made after the commit.
    pub attempt: Option<Claim>,
    /// The answer to a command.
    pub reply: Reply,
    pub(super) refusal: Option<SubmitError>,

    /// The rows at the front, and the lines that have rows, as they will be.
    pub(super) rows: Vec<PendingRow>,
    pub(super) lines: Vec<Line>,
}

/// A new row of the journal.
pub(crate) struct NewEntry<'a> {
    pub handler: &'a str,
    pub key: String,
    pub mark: Mark,
    /// The event that is being delivered.
    pub event: &'a Envelope,
    /// Set if the entry is about another event than that.
    pub about: Option<Cause>,
    /// Valid JSON, and so free of NUL.
    pub data: Option<&'a str>,
    pub emitted: Vec<Emitted>,
    pub note: Option<String>,
}

/// A pending row to insert or to update.
pub(crate) struct RowWrite {
    pub row: PendingRow,
    pub line: Line,
    /// Whether it leaves its line if an event ahead of it fails.
    pub overtakes: bool,
    pub due: Option<Due>,
    /// With none, the last one stays.
    pub error: Option<String>,
    pub blocker: Option<Blocker>,
}

/// A line that may be able to move on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LineMove {
    pub line: Line,
    /// The row that holds it is in trouble, so the rows that overtake go ahead.
    pub stalled: bool,
}

impl<'a> NewEntry<'a> {
    /// An entry that finishes with its event keeps the event's data, and so does a call's intent.
    pub fn new(handler: &'a str, key: &str, mark: Mark, event: &'a Envelope) -> Self {
        let keeps_data = !handler.is_empty() && (mark.closes() || mark == Mark::Called);
        Self {
            handler,
            key: key.to_owned(),
            mark,
            event,
            about: None,
            data: keeps_data.then(|| json(event).ok()).flatten(),
            emitted: Vec::new(),
            note: None,
        }
    }

    pub fn note(self, note: &str) -> Self {
        Self {
            note: Some(note.to_owned()),
            ..self
        }
    }

    /// Makes it an entry about an event whose data is not at hand.
    pub fn about(self, cause: Cause) -> Self {
        Self {
            about: Some(cause),
            data: None,
            ..self
        }
    }

    /// The source, id and type of the event that it is about.
    pub fn cause(&self) -> [&str; 3] {
        match &self.about {
            Some(Cause { source, id, name }) => [source, id, name],
            None => [&self.event.source, &self.event.id, &self.event.name],
        }
    }
}

impl RowWrite {
    /// A row at the front. With no due time it waits for an operator.
    pub fn new(row: PendingRow, due: Option<Due>) -> Self {
        Self {
            row,
            line: Line::Front,
            overtakes: false,
            due,
            error: None,
            blocker: None,
        }
    }

    pub fn after(row: PendingRow, delay: Duration) -> Self {
        Self::new(row, Some(Due::After(delay)))
    }

    pub(super) fn error(self, error: &str) -> Self {
        Self {
            error: Some(error.to_owned()),
            ..self
        }
    }
}

impl<'a> SagaChanges<'a> {
    pub fn new(context: &'a Context, saga: &'a str, history: &'a History) -> Self {
        let new_head = || Head {
            kind: String::new(),
            status: Status::Running,
            started: history.now,
        };
        Self {
            context,
            saga,
            history,
            head: history.head.clone().unwrap_or_else(new_head),
            entries: Vec::new(),
            added: Vec::new(),
            updated: Vec::new(),
            removed: Vec::new(),
            cancelled: Vec::new(),
            states: Vec::new(),
            follow_ups: Vec::new(),
            attempt: None,
            reply: Reply::default(),
            refusal: None,
            rows: history.rows.clone(),
            lines: history.lines.clone(),
        }
    }

    /// Takes in what an event says of its saga.
    pub(super) fn observe(&mut self, event: &Envelope) {
        if self.history.head.is_none()
            && let Some(started) = event.started
        {
            // Another clock may be ahead, and retention counts on a start before the end.
            self.head.started = started.as_microsecond().clamp(0, self.history.now);
        }
        self.advance(event.kind.as_deref(), event.ends.map(Status::from));
    }

    /// A saga keeps its first kind and its first ending. A tombstone never changes.
    pub fn advance(&mut self, kind: Option<&str>, status: Option<Status>) {
        if self.head.kind.is_empty() && !self.history.is_purged() {
            self.head.kind = kind.unwrap_or_default().to_owned();
        }
        if let Some(status) = status.filter(|_| self.head.status.is_open()) {
            self.head.status = status;
        }
    }

    /// Journals `entry` with its `effects`, and carries those out.
    pub fn emit(&mut self, mut entry: NewEntry<'a>, effects: Effects) {
        let (context, cause) = (self.context, entry.event);
        let service = &*context.registry.service;
        self.cancelled.extend(effects.cancels);
        entry.emitted = effects.events;
        for (n, event) in entry.emitted.iter_mut().enumerate() {
            let (handler, key, n) = (entry.handler, &entry.key, n.to_string());
            let parts = [
                service,
                self.saga,
                handler,
                key,
                &cause.source,
                &cause.id,
                &n,
            ];
            event.id = crate::ids::derive(&parts).to_string();
            let ends = event.ends.filter(|_| event.due.is_none());
            self.advance(event.starts.as_deref(), ends.map(Status::from));
        }
        for event in entry.emitted.iter().filter(|event| event.topic.is_none()) {
            let local = Arc::new(Envelope {
                time: Timestamp::from_microsecond(self.history.now).ok(),
                cause: Some(cause.id.clone()),
                traceparent: cause.traceparent.clone(),
                tracestate: cause.tracestate.clone(),
                ..event.envelope(self.saga.to_owned(), service.to_owned())
            });
            let timer = event.due.map(|due| (due, event.key.as_deref()));
            for target in context.routes.targets(&local) {
                self.add_local(&local, target, timer);
            }
        }
        self.entries.push(entry);
    }

    /// A row that is not stored yet. Its id is negative, apart from those of the sequence, and
    /// comes out the same when the transition is made again.
    pub(super) fn new_row(&self, event: &Envelope, handler: &str) -> PendingRow {
        let place = format!("{} {}", self.history.last_seq, self.added.len());
        let hash = crate::ids::derive(&[self.saga, handler, &event.source, &event.id, &place]);
        let (high, low) = hash.as_u64_pair();
        PendingRow {
            id: (high ^ low) as i64 | i64::MIN,
            handler: handler.to_owned(),
            key: None,
            timer: None,
            cause: Cause::of(event),
            state: State::Queued,
            holds: None,
            queue: Queue::Main,
            reason: None,
            failing_since: None,
            attempts: 0,
            crashes: 0,
            version: 0,
        }
    }

    /// The delivery's row as it stands, or a new one. Whatever it waited for is over.
    pub(super) fn own_row(&self, case: Case) -> PendingRow {
        let new = || self.new_row(&case.delivery.event, case.identity());
        PendingRow {
            queue: case.delivery.queue,
            reason: None,
            ..case.row().cloned().unwrap_or_else(new)
        }
    }

    /// Writes a row at the front, new or changed. Returns a claim on it.
    pub(super) fn put(&mut self, event: &Arc<Envelope>, write: RowWrite) -> Claim {
        if self.history.row(write.row.id).is_some() {
            return self.update(write);
        }
        let PendingRow { id, version, .. } = write.row;
        if !write.row.is_waiting_timer() {
            self.rows.push(write.row.clone());
        }
        self.added.push((event.clone(), write));
        Claim { id, version }
    }

    /// Changes a row that was at the front when the transaction began.
    pub fn update(&mut self, write: RowWrite) -> Claim {
        let (id, version) = (write.row.id, write.row.version + 1);
        self.rows.retain(|old| old.id != id);
        self.rows.push(write.row.clone());
        self.updated.push(write);
        Claim { id, version }
    }

    /// Removes rows that were at the front when the transaction began, and returns them.
    pub fn remove_where(&mut self, remove: impl Fn(&PendingRow) -> bool) -> Vec<PendingRow> {
        let removed: Vec<_> = self.rows.extract_if(.., |row| remove(row)).collect();
        self.removed.extend(removed.iter().map(|row| row.id));
        removed
    }

    pub(super) fn remove_own_row(&mut self, case: Case) {
        if let Some(claim) = case.delivery.claim() {
            self.remove_where(|row| row.id == claim.id);
        }
    }

    /// Finishes with a delivery by an entry that emits nothing.
    pub(super) fn close(&mut self, case: Case<'a>, mark: Mark, note: Option<&str>) {
        self.entries.push(NewEntry {
            note: note.map(str::to_owned),
            ..NewEntry::new(case.identity(), case.key(), mark, &case.delivery.event)
        });
        self.remove_own_row(case);
    }

    /// How soon the first row that it writes is due.
    pub fn due_in(&self) -> Option<Duration> {
        let writes = (self.added.iter().map(|(_, write)| write)).chain(&self.updated);
        let delays = writes.filter_map(|write| match write.due? {
            Due::After(delay) => Some(micros(delay)),
            Due::At(time) => Some(time.as_microsecond() - self.history.now),
        });
        Some(Duration::from_micros(delays.min()?.max(0).unsigned_abs()))
    }

    /// How many attempts the row that failed here has had.
    pub fn attempts(&self) -> u32 {
        let mut writes = (self.added.iter().map(|(_, write)| write)).chain(&self.updated);
        writes
            .find(|write| write.error.is_some())
            .map_or(0, |write| write.row.attempts)
    }

    /// The time since the saga's start.
    pub fn age(&self) -> Micros {
        self.history.now - self.head.started
    }

    /// If the saga ends here: how, and the events with which a handler ended it.
    pub fn ending(&self) -> Option<(Ending, &[Emitted])> {
        let was_open = (self.history.head.as_ref()).is_none_or(|head| head.status.is_open());
        let ending = self.head.status.ending().filter(|_| was_open)?;
        let ends = |event: &Emitted| event.ends.is_some() && event.due.is_none();
        let mut emitted = self.entries.iter().map(|entry| &*entry.emitted);
        let last = emitted.rfind(|events| events.iter().any(ends));
        Some((ending, last.unwrap_or_default()))
    }

    /// Whether it finishes the saga's last compensation here.
    pub fn finishes_undoing(&self) -> bool {
        let undid = |entry: &NewEntry| {
            is_compensation(entry.handler) && matches!(entry.mark, Mark::Done | Mark::Settled)
        };
        let undoing = |row: &PendingRow| is_compensation(&row.handler) && row.timer.is_none();
        self.entries.iter().any(undid)
            && !self.lines.contains(&Line::Undos)
            && !self.rows.iter().any(undoing)
    }
}
