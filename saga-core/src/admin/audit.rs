//! One service's part in an audit: what it is bound to, what it did, how far it is, and repair.

use std::collections::{BTreeMap, HashMap};

use futures_util::TryStreamExt;

use super::{
    Admin, AdminError, Batch, Digests, Duties, Reading, Resend, Result, Sending, check_saga,
    digest::Digester, rows, session::bounded,
};
use crate::{
    event::{Emitted, Envelope},
    store::{
        admin::audit::{self, EntryRow, Range},
        outbox::Outgoing,
    },
    transition::{Cause, Mark, NewEntry},
};

/// A page holds this many sagas, unless their journals come to more than so many bytes.
const PAGE_SAGAS: usize = 2_000;
const PAGE_BYTES: usize = 8_000_000;
const ENTRIES_AT_ONCE: usize = 1_000;

impl Admin {
    /// What the service is bound to handle, and since when.
    pub async fn duties(&self) -> Result<Duties> {
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let db = &mut reading.connection.db();
            let topics = audit::topics(db)
                .await?
                .into_iter()
                .filter_map(|(name, since)| {
                    Some((self.link.as_ref()?.plain_topic(&name)?.to_owned(), since))
                });
            let duties = Duties {
                topics: topics.collect(),
                now: audit::now(db).await?,
                manifest: (*self.engine.manifest).clone(),
                takes: audit::duties(db).await?,
            };
            reading.end(duties).await
        })
        .await
    }

    /// The digests of the sagas whose ids come after `after`: all of them, or those among `ids`.
    pub async fn digests(&self, after: &str, ids: Option<&[String]>) -> Result<Digests> {
        rows(ids.map(|ids| ids.len().max(1)))?;
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let heads = audit::heads(&mut reading.connection.db(), after, ids, PAGE_SAGAS).await?;
            let mut more = heads.len() == PAGE_SAGAS;
            let mut digester = Digester::new(self, &reading, heads)?;
            let last = digester
                .sagas
                .last()
                .map(|last| last.saga.clone())
                .unwrap_or_default();
            let range = Range {
                after,
                last: &last,
                ids,
            };

            let (mut place, mut bytes) = ((after.to_owned(), i32::MAX), 0);
            loop {
                let (from, seq) = place.clone();
                let part = Range {
                    after: &from,
                    ..range
                };
                let db = &mut reading.connection.db();
                let (mut entries, mut count) = (audit::entries(db, part, seq, ENTRIES_AT_ONCE), 0);
                while let Some(row) = entries.try_next().await? {
                    let entry = EntryRow::new(&row)?;
                    digester.entry(&entry)?;
                    bytes += 100 + entry.emitted.map_or(0, str::len);
                    count += 1;
                    if count == ENTRIES_AT_ONCE {
                        place = (entry.saga.to_owned(), entry.seq);
                    }
                }
                if count < ENTRIES_AT_ONCE {
                    break;
                }
                if bytes > PAGE_BYTES && digester.cut_before(&place.0) {
                    more = true;
                    break;
                }
            }
            let pending =
                audit::pending(&mut reading.connection.db(), &reading.absent, range).await?;
            let sagas = digester.finish(pending);
            reading.end(Digests { sagas, more }).await
        })
        .await
    }

    /// How far the service is with sending.
    pub async fn sending(&self) -> Result<Sending> {
        bounded(async {
            let mut reading = self.begin_reading().await?;
            let sending = audit::sending(&mut reading.connection.db()).await?;
            reading.end(sending).await
        })
        .await
    }

    /// How far all of the service's instances are with reading each topic, as Kafka has it.
    pub async fn reading(&self) -> Result<BTreeMap<String, Reading>> {
        let Some(link) = &self.link else {
            return Ok(BTreeMap::new());
        };
        let away = |error| AdminError::Unavailable(format!("it cannot ask Kafka: {error:#}"));
        bounded(async { link.reading().await.map_err(away) }).await
    }

    /// Sends events from the journal again, through the outbox, with their ids and in their
    /// order. A handler that has had one passes over it.
    pub async fn resend(&self, Resend { events, by }: &Resend) -> Result<Batch> {
        let note = by.note("sent again ")?;
        rows(Some(events.len().max(1)))?;
        let mut wanted = BTreeMap::<&str, Vec<&str>>::new();
        for (saga, id) in events {
            check_saga(saga)?;
            wanted.entry(saga).or_default().push(id);
        }
        bounded(async {
            let (mut writing, locked) = self
                .lock_sagas(wanted.keys().map(|saga| (*saga).to_owned()).collect(), &[])
                .await?;
            let mut sent = HashMap::<String, Vec<(String, String)>>::new();
            for (n, saga) in locked.ids().into_iter().enumerate() {
                let Some(head) = locked.sagas[n].1.head.clone() else {
                    continue;
                };
                let ids = &wanted[saga.as_str()];
                for (at, cause, emitted) in audit::emitting(&mut writing.db(), &saga, ids).await? {
                    for event in serde_json::from_str::<Vec<Emitted>>(&emitted)? {
                        let Some(topic) =
                            event.topic.as_ref().filter(|_| ids.contains(&&*event.id))
                        else {
                            continue;
                        };
                        let outgoing = Outgoing {
                            cause: (!cause.is_empty()).then(|| cause.as_str().into()),
                            time: Some(at),
                            ..Outgoing::new(&saga, &head, &event)
                        };
                        writing.writes.add_outgoing(topic, &outgoing);
                        sent.entry(saga.clone())
                            .or_default()
                            .push((event.id, event.name.into_owned()));
                    }
                }
            }
            let (mut subjects, no_event) = (Vec::new(), Envelope::default());
            let mut all_changes = locked.changes();
            for changes in &mut all_changes {
                for (id, name) in sent.remove(changes.saga).into_iter().flatten() {
                    subjects.push(format!("{name} in the saga {}", changes.saga));
                    let source = self.engine.registry.service.to_string();
                    let entry = NewEntry::new("", "", Mark::Retried, &no_event).note(&note);
                    changes
                        .entries
                        .push(entry.about(Cause { source, id, name }));
                }
            }
            let batch = Batch {
                done: subjects.len() as u64,
                busy: locked.busy,
                ..Batch::default()
            };
            writing.commit(all_changes, "resend", &subjects, by).await?;
            Ok(batch)
        })
        .await
    }
}
