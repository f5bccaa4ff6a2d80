//! Turns records into deliveries, and stores those that cannot be read.

use std::{sync::Arc, time::Duration};

use super::Engine;
use crate::{
    delivery::{Delivery, Queue, Receipt, Target},
    event::Envelope,
    limits::clean_error,
    store,
    transition::Routes,
    wire::{Flawed, Record},
};

/// A record from a topic.
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(crate) enum Incoming {
    /// A `suspect` may have killed a process before.
    Event { event: Envelope, suspect: bool },
    Unreadable {
        topic: String,
        position: String,
        record: Record,
        error: anyhow::Error,
    },
}

impl Engine {
    /// Submits records, in order: all of them or, if cancelled, none.
    /// It waits while the database is away, since it must know the handlers of every build.
    pub async fn deliver(&self, records: &mut Vec<Incoming>) -> Receipt {
        let unreadable = records
            .iter()
            .any(|record| matches!(record, Incoming::Unreadable { .. }));
        let routes = loop {
            if let Some(routes) = self.routes.if_fresh().filter(|_| !unreadable) {
                break routes;
            }
            match self.store_unreadable(records).await {
                Ok(routes) => break routes,
                Err(error) => self.health.note_error(&error),
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        };
        let receipt = Receipt::default();
        let mut deliveries = Vec::with_capacity(records.len());
        for record in records.drain(..) {
            let Incoming::Event { mut event, suspect } = record else {
                continue;
            };
            routes.complete(&mut event);
            let targets = match routes.targets(&event) {
                [] if event.ends.is_some() => &[Target::NoHandler],
                [] => continue,
                targets => targets,
            };
            let event = Arc::new(event);
            deliveries.extend(targets.iter().map(|target| Delivery {
                queue: if suspect { Queue::Suspect } else { Queue::Main },
                ..Delivery::new(event.clone(), target.clone(), receipt.one_more())
            }));
        }
        self.submit(deliveries);
        receipt
    }

    /// Stores the records that could not be read, and brings the routes up to date.
    async fn store_unreadable(&self, records: &[Incoming]) -> sqlx::Result<Arc<Routes>> {
        let mut connection = self.database.autocommit().await?;
        let routes = store::in_time(self.routes.fresh(&mut connection.db())).await?;
        for record in records {
            if let Incoming::Unreadable {
                topic,
                position,
                record,
                error,
            } = record
                && (error.downcast_ref()).is_none_or(|Flawed { name, .. }| routes.has(topic, name))
            {
                let error = clean_error(&format!("{error:#}"));
                store::in_time(store::pending::add_unreadable(
                    &mut connection.db(),
                    (topic, position),
                    record,
                    &error,
                ))
                .await?;
                tracing::error!(
                    topic,
                    position,
                    error,
                    "a record that cannot be read became a dead letter"
                );
            }
        }
        connection.release().await?;
        Ok(routes)
    }
}
