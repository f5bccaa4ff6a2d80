//! One round for one topic, under its lock: read, produce, await the acknowledgements, delete.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{PublishError, Relay};
use crate::{
    limits::clean_error,
    store::{
        Db, in_time,
        outbox::Outgoing,
        unsent::{self, AsideChanges, UnsentRow},
    },
};

const ROWS: usize = 1000;

/// So many rows in one round mean that transactions commit faster than rounds go.
const CROWD: usize = 4;

/// A saga has one unacknowledged event at a time, so one with very many would make a long round.
/// What is left after this time is set aside.
const LONGEST: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
pub(crate) enum Round {
    /// It sent all that there was.
    Done,
    /// It sent all that there was, which was much.
    Crowded,
    /// There may be more.
    More,
    /// Another relay has the topic.
    Busy,
    /// Kafka took nothing.
    Stuck(String),
}

struct Item<'a> {
    row: &'a UnsentRow<'a>,
    event: Outgoing<'a>,
    /// None until it has been sent.
    result: Option<Result<(), PublishError>>,
}

impl Relay {
    pub(super) async fn round(&self, db: &mut Db<'_>, topic: &str) -> sqlx::Result<Round> {
        let taken = in_time(unsent::take(db, topic, ROWS)).await?;
        let rows: Vec<_> = taken.rows().collect();
        if rows.is_empty() {
            in_time(unsent::finish(db, topic, &[])).await?;
            return Ok(if taken.is_busy() {
                Round::Busy
            } else {
                Round::Done
            });
        }
        let mut items = Vec::new();
        for row in &rows {
            let events: Vec<Outgoing> = serde_json::from_str(row.events).map_err(|error| {
                sqlx::Error::Decode(format!("outbox row {}: {error}", row.id).into())
            })?;
            items.extend(events.into_iter().map(|event| Item {
                row,
                event,
                result: None,
            }));
        }
        let mut aside = HashSet::new();
        if taken.has_aside() {
            let sagas: Vec<_> = items
                .iter()
                .filter(|item| !item.row.aside)
                .map(|item| &*item.event.saga)
                .collect();
            aside = in_time(unsent::sagas_aside(db, topic, &sagas)).await?;
        }

        self.send(topic, &mut items, &aside).await;

        let results = || items.iter().filter_map(|item| item.result.as_ref());
        let sent = results().filter(|result| result.is_ok()).count();
        metrics::counter!("saga_published_total", "topic" => topic.to_owned())
            .increment(sent as u64);
        let outage = items
            .iter()
            .filter(|item| !item.row.aside)
            .find_map(|item| match &item.result {
                Some(Err(PublishError::Unavailable(error))) if sent == 0 => Some(error),
                _ => None,
            });
        if let Some(error) = outage {
            in_time(unsent::finish(db, topic, &[])).await?;
            return Ok(Round::Stuck(error.clone()));
        }

        let mut changes = AsideChanges::default();
        for Item { row, event, result } in &items {
            let error = match result {
                Some(Ok(())) | None => None,
                Some(Err(PublishError::Refused(error) | PublishError::Unavailable(error))) => {
                    Some(clean_error(error))
                }
            };
            if row.aside {
                changes
                    .tried
                    .extend(result.is_some().then(|| (&*event.saga, row.id, error)));
            } else if *result != Some(Ok(())) {
                if let Some(error) = &error {
                    tracing::warn!(
                        topic,
                        saga = &*event.saga,
                        error,
                        "Kafka refused an event; it is set aside and retried"
                    );
                }
                let events = serde_json::to_string(&[event]).expect("an event is plain data");
                changes.added.push((&event.saga, row.at, events, error));
            }
        }
        let more = !changes.added.is_empty()
            || !changes.tried.is_empty()
            || rows.len() >= ROWS
            || rows.iter().map(|row| row.events.len()).sum::<usize>() > unsent::TAKE_BYTES;
        in_time(unsent::change_aside(db, topic, changes)).await?;
        let ids: Vec<_> = rows
            .iter()
            .filter(|row| !row.aside)
            .map(|row| row.id)
            .collect();
        in_time(unsent::finish(db, topic, &ids)).await?;
        Ok(match ids.len() {
            _ if more => Round::More,
            CROWD.. => Round::Crowded,
            _ if sent >= 8 * CROWD => Round::Crowded,
            _ => Round::Done,
        })
    }

    /// Sends each saga's first event, then each one's second, and so on. An idempotent producer
    /// can still lose a record and keep the next, so none is sent before the last is acknowledged.
    async fn send(&self, topic: &str, items: &mut [Item<'_>], aside: &HashSet<String>) {
        // Each item's successor in its saga.
        let mut next = vec![None; items.len()];
        let mut last = HashMap::with_capacity(items.len());
        let mut wave = Vec::new();
        for (n, item) in items.iter().enumerate() {
            if item.row.aside || !aside.contains(&*item.event.saga) {
                match last.insert(&*item.event.saga, n) {
                    Some(before) => next[before] = Some(n),
                    None => wave.push(n),
                }
            }
        }
        let started = Instant::now();
        while !wave.is_empty() && started.elapsed() < LONGEST {
            let envelope = |n: &usize| {
                items[*n]
                    .event
                    .envelope(&self.service, topic, items[*n].row.at)
            };
            let events: Vec<_> = wave.iter().map(envelope).collect();
            let results = self.publisher.publish(topic, &events).await;
            for (n, result) in std::mem::take(&mut wave).into_iter().zip(results) {
                wave.extend(next[n].filter(|_| result.is_ok()));
                items[n].result = Some(result);
            }
        }
    }
}
