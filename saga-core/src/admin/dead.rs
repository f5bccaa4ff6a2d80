//! Retrying and discarding dead letters, a batch at a time.

use std::{collections::HashMap, time::Duration};

use super::{
    Admin, Batch, Bulk, By, Cursor, Result,
    session::{Locked, WriteTransaction, bounded},
};
use crate::{
    engine::Incoming,
    event::Envelope,
    limits::clean_error,
    store::{
        admin::{
            handlers::label,
            letters::{self, Matching, Unreadable},
        },
        claims::ClaimedRow,
    },
    transition::{Mark, NewEntry, PendingRow, RowWrite, SagaChanges, State},
    wire::{self, Record},
};

/// The most sagas, or unreadable records, in one batch. Each may hold a megabyte.
pub(super) const BATCH: usize = 100;

/// A stored event, with what its row says of it.
pub(super) struct StoredEvent {
    pub row: ClaimedRow,
    pub event: Envelope,
}

impl StoredEvent {
    pub fn new(mut row: ClaimedRow) -> Result<Self> {
        let event = row.take_event()?;
        Ok(Self { row, event })
    }

    pub fn by_saga(rows: Vec<ClaimedRow>) -> Result<HashMap<String, Vec<Self>>> {
        let mut sagas = HashMap::<_, Vec<_>>::new();
        for row in rows {
            let stored = Self::new(row)?;
            sagas
                .entry(stored.event.saga.clone())
                .or_default()
                .push(stored);
        }
        Ok(sagas)
    }

    /// Its entry for an operator's action. One that closes it keeps its data, if that is JSON.
    pub fn entry(&self, mark: Mark, note: &str) -> NewEntry<'_> {
        let key = self.row.key.as_deref().unwrap_or_default();
        NewEntry::new(&self.row.handler, key, mark, &self.event).note(note)
    }

    /// Closes it for good. The entry names this event alone and is no run, so a step that ran
    /// for another event stands as it did.
    pub fn discard<'a>(&'a self, changes: &mut SagaChanges<'a>, note: &str) {
        changes.remove_where(|row| row.id == self.row.id);
        changes.entries.push(self.entry(Mark::Discarded, note));
    }

    pub fn subject(&self, label: &str) -> String {
        let Envelope { name, saga, .. } = &self.event;
        format!("{name} for {label} in the saga {saga}")
    }
}

impl Admin {
    /// Runs the next batch of matching letters again. A dead one gets all its attempts anew, and
    /// a record that could not be read is read again, with this build's decoder.
    pub async fn retry(&self, bulk: &Bulk) -> Result<Batch> {
        bounded(self.bulk(bulk, false)).await
    }

    /// Gives up the next batch of matching dead letters, so that their sagas move on. It passes
    /// over compensations, which are [settled](Self::settle), and a flow's steps, which are retried.
    pub async fn discard(&self, bulk: &Bulk) -> Result<Batch> {
        bounded(self.bulk(bulk, true)).await
    }

    /// The unreadable records go first, by time. The cursor then goes through the sagas.
    async fn bulk(&self, Bulk { filter, by }: &Bulk, discard: bool) -> Result<Batch> {
        let note = by.note("")?;
        let mut reading = self.begin_reading().await?;
        let (filter, absent) = (&self.own_filter(filter), &reading.absent.clone());
        let matching = Matching { absent, filter };
        let known = std::mem::take(&mut reading.handlers);
        let after = filter.after.as_ref().map_or("", |Cursor(_, saga)| saga);
        if after.is_empty() {
            let since = filter.after.as_ref().map(|Cursor(time, _)| *time);
            let records = matching
                .unreadable(&mut reading.connection.db(), since, BATCH)
                .await?;
            if !records.is_empty() {
                return self
                    .close_records(reading.end(records).await?, discard, by)
                    .await;
            }
        }
        let sagas = matching
            .sagas(&mut reading.connection.db(), discard, after, BATCH)
            .await?;
        let (mut writing, locked, mut batch) = self.lock_batch(reading.end(sagas).await?).await?;

        // They are chosen again under their locks, since they may have changed.
        let ids = locked.ids();
        let stored = StoredEvent::by_saga(matching.rows(&mut writing.db(), discard, &ids).await?)?;
        let mut subjects = Vec::new();
        let mut all_changes = locked.changes();
        for changes in &mut all_changes {
            for stored in stored.get(changes.saga).into_iter().flatten() {
                match changes.history.row(stored.row.id) {
                    Some(row) if row.state == State::Calling => {
                        batch.busy += 1;
                        continue;
                    }
                    Some(_) if discard => stored.discard(changes, &note),
                    Some(row) => self.run_again(stored, row, changes, &note),
                    None => continue,
                }
                subjects.push(stored.subject(label(&known, &stored.row.handler)));
            }
        }
        batch.done = subjects.len() as u64;
        writing
            .commit(all_changes, action(discard), &subjects, by)
            .await?;
        Ok(batch)
    }

    /// Locks one batch of sagas, and says where the next starts.
    pub(super) async fn lock_batch(
        &self,
        sagas: Vec<String>,
    ) -> Result<(WriteTransaction<'_>, Locked, Batch)> {
        let next = sagas.get(BATCH - 1).map(|last| Cursor(0, last.clone()));
        let (writing, locked) = self.lock_sagas(sagas, &[]).await?;
        let batch = Batch {
            busy: locked.busy,
            next,
            ..Batch::default()
        };
        Ok((writing, locked, batch))
    }

    fn run_again<'a>(
        &self,
        stored: &'a StoredEvent,
        row: &PendingRow,
        changes: &mut SagaChanges<'a>,
        note: &str,
    ) {
        let row = PendingRow {
            state: State::Retry,
            attempts: if row.state == State::Dead {
                0
            } else {
                row.attempts
            },
            reason: None,
            // One that killed its process stays in the queue of suspects.
            crashes: row.crashes.min(1),
            ..row.clone()
        };
        // The operator says that the cause is gone, so the handler need not back off.
        if let Some(n) = self.engine.registry.find(&row.handler) {
            self.engine.breakers[n].lock().close();
        }
        changes.update(RowWrite::after(row, Duration::ZERO));
        changes.entries.push(stored.entry(Mark::Retried, note));
    }

    /// A record is removed only once its event is handled or stored. If this is cut short in
    /// between, the next retry delivers a duplicate, which has no effect.
    async fn close_records(
        &self,
        records: Vec<Unreadable>,
        discard: bool,
        by: &By,
    ) -> Result<Batch> {
        let (mut closed, mut events) = (Vec::new(), Vec::new());
        let (mut failed, mut errors) = (Vec::new(), Vec::new());
        for record in &records {
            match (!discard).then(|| self.read(record)).transpose() {
                Ok(event) => {
                    closed.push(record.id);
                    events.extend(event.flatten().map(|event| Incoming::Event {
                        event,
                        suspect: false,
                    }));
                }
                Err(error) => {
                    failed.push(record.id);
                    errors.push(clean_error(&format!("{error:#}")));
                }
            }
        }
        let receipt = self.engine.deliver(&mut events).await;
        self.engine.until(|_| receipt.is_settled()).await;

        let mut writing = self.begin_writing().await?;
        let closed = letters::remove_unreadable(&mut writing.db(), &closed).await?;
        letters::still_unreadable(&mut writing.db(), &failed, &errors).await?;
        let subjects: Vec<_> = (records.iter())
            .filter(|record| closed.contains(&record.id) || failed.contains(&record.id))
            .map(
                |Unreadable {
                     topic, position, ..
                 }| format!("the unreadable record {topic}/{position}"),
            )
            .collect();
        writing
            .commit(Vec::new(), action(discard), &subjects, by)
            .await?;
        Ok(Batch {
            done: closed.len() as u64,
            unreadable: failed.len() as u64,
            busy: 0,
            next: records
                .last()
                .map(|last| Cursor(last.stored, String::new())),
        })
    }

    fn read(&self, stored: &Unreadable) -> anyhow::Result<Option<Envelope>> {
        let record = Record::from_stored(&stored.attributes, stored.data.clone().map(Into::into))?;
        let decoder = self
            .link
            .as_ref()
            .and_then(|link| link.decoder(&stored.topic));
        wire::read(&stored.topic, &record, decoder)
    }
}

fn action(discard: bool) -> &'static str {
    if discard { "discard" } else { "retry" }
}
