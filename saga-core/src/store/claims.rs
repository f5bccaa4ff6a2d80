//! Finding the pending rows that are due, and claiming them.

use std::{mem::take, time::Duration};

use super::Db;
use crate::{
    delivery::{CLAIM_TIME, Claim, Queue},
    event::Envelope,
    transition::{Micros, micros},
};

/// The columns of `saga.pending p` that make a [`ClaimedRow`].
pub(super) const CLAIMED: &str = "p.saga, p.id, p.version, p.queue::text, p.timer IS NOT NULL AS is_timer, \
    p.handler, p.key, p.source, p.event_id, p.event_type, p.attributes, p.data";

#[derive(Debug, sqlx::FromRow)]
pub(crate) struct ClaimedRow {
    saga: String,
    pub id: i64,
    version: i32,
    queue: String,
    pub is_timer: bool,
    pub handler: String,
    pub key: Option<String>,
    source: String,
    event_id: String,
    event_type: String,
    attributes: String,
    data: Option<Vec<u8>>,
}

impl ClaimedRow {
    pub fn claim(&self) -> Claim {
        Claim {
            id: self.id,
            version: self.version,
        }
    }

    pub fn queue(&self) -> Queue {
        Queue::parse(&self.queue).unwrap_or(Queue::Main)
    }

    /// Takes its event out of it.
    pub fn take_event(&mut self) -> serde_json::Result<Envelope> {
        let rest = serde_json::from_str(&self.attributes)?;
        Ok(Envelope {
            saga: take(&mut self.saga),
            source: take(&mut self.source),
            id: take(&mut self.event_id),
            name: take(&mut self.event_type),
            data: self.data.take().unwrap_or_default().into(),
            ..rest
        })
    }
}

#[derive(Debug, sqlx::FromRow)]
pub(crate) struct Poll {
    pub now: Micros,
    /// The version of the table of handlers.
    pub version: i64,
    pub writable: bool,
    /// For each handler, when the next row of each of its queues is due.
    pub due: Vec<Option<Micros>>,
    /// The topics that have something to send.
    pub topics: Vec<String>,
    /// Whether any row waits for a transaction to end.
    pub blocked: bool,
}

/// `since` has a time for each of the answer's `due`, before which it does not look. It may be empty.
pub(crate) async fn poll(
    db: &mut Db<'_>,
    handlers: &[&str],
    since: &[Option<Micros>],
    ahead: Duration,
) -> sqlx::Result<Poll> {
    let query = sqlx::query_as(db.sql("SELECT * FROM saga.poll($1, $2, $3)"));
    let query = query.bind(handlers).bind(since).bind(micros(ahead));
    query.fetch_one(&mut *db.connection).await
}

/// Claims up to so many due rows from each of these handlers' queues, from a time on.
pub(crate) async fn claim_due(
    db: &mut Db<'_>,
    rooms: &[(&str, Queue, usize, Option<Micros>)],
    except_sagas: &[String],
) -> sqlx::Result<Vec<ClaimedRow>> {
    let rooms = (rooms.iter())
        .map(|(handler, queue, room, since)| (*handler, queue.as_str(), *room as i64, *since));
    let (handlers, queues, rooms, since): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = rooms.collect();
    let sql = format!("SELECT {CLAIMED} FROM saga.claim_due($1, $2, $3, $4, $5, $6) p");
    let query = sqlx::query_as(db.sql(sql)).bind(handlers).bind(queues);
    let query = query
        .bind(rooms)
        .bind(since)
        .bind(except_sagas)
        .bind(micros(CLAIM_TIME));
    query.fetch_all(&mut *db.connection).await
}

/// Claims one of the oldest, or `newest`, due rows of a handler whose circuit breaker is open.
pub(crate) async fn claim_for_probe(
    db: &mut Db<'_>,
    handler: &str,
    newest: bool,
) -> sqlx::Result<Option<ClaimedRow>> {
    let sql = format!("SELECT {CLAIMED} FROM saga.claim_for_probe($1, $2, $3) p");
    let query = sqlx::query_as(db.sql(sql)).bind(handler).bind(newest);
    let query = query.bind(micros(CLAIM_TIME));
    query.fetch_optional(&mut *db.connection).await
}

/// Extends claims, each with its saga, to `time` from now. With no time, gives them back.
pub(crate) async fn renew(
    db: &mut Db<'_>,
    claims: &[(String, Claim)],
    time: Option<Duration>,
) -> sqlx::Result<()> {
    if claims.is_empty() {
        return Ok(());
    }
    let columns = (claims.iter()).map(|(saga, claim)| (&**saga, claim.id, claim.version));
    let (sagas, ids, versions): (Vec<_>, Vec<_>, Vec<_>) = columns.collect();
    let query = sqlx::query(db.sql("SELECT saga.renew_claims($1, $2, $3, $4)"));
    let query = query
        .bind(sagas)
        .bind(ids)
        .bind(versions)
        .bind(time.map(micros));
    query.execute(&mut *db.connection).await.map(drop)
}
