//! Places orders, checks each outcome, and times them.

use std::{
    borrow::Cow,
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use hdrhistogram::Histogram;
use serde::Deserialize;

use crate::{
    http::{Connection, Endpoint, Request},
    timer::Timer,
    workload::{Fate, Order, Pace},
};

const MIN_LEAD_IN: Duration = Duration::from_secs(1);
const MAX_LEAD_IN: Duration = Duration::from_secs(30);
const DRAIN: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(250);
/// At a fixed rate, further orders wait for a connection, and that counts as latency.
const MAX_CONNECTIONS: usize = 1_024;

pub struct Load<'a> {
    deck: &'a [Order],
    requests: &'a [Request],
    /// Orders are placed until `start + length`, and timed if they are due after `start`.
    start: Cell<Instant>,
    length: Duration,
    /// How long after the end of a run its last outcome may come.
    pub drain: Duration,
    pub placed: Cell<usize>,
    pub finished: Cell<u64>,
    /// In microseconds.
    pub latency: RefCell<Histogram<u64>>,
}

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    #[serde(borrow)]
    status: Cow<'a, str>,
    reason: Option<serde::de::IgnoredAny>,
}

impl Answer<'_> {
    /// Whether the order has ended. A wrong ending is an error.
    fn ended(&self, fate: Fate) -> Result<bool> {
        match (&*self.status, fate) {
            ("pending", _) => Ok(false),
            ("confirmed", Fate::Confirmed) => Ok(true),
            ("cancelled", Fate::OutOfStock | Fate::Declined) => {
                ensure!(
                    self.reason.is_some(),
                    "order {:?} was cancelled with no reason",
                    self.id
                );
                Ok(true)
            }
            (status, fate) => bail!(
                "order {:?} is {status:?}, but its content makes it {fate:?}",
                self.id
            ),
        }
    }
}

/// Connects before the clock starts, one at a time so that no listen queue overflows.
pub async fn connect(instances: &[Endpoint], pace: Pace) -> Result<Vec<Connection>> {
    let (count, opened) = match pace {
        Pace::Clients(clients) => (clients, clients),
        Pace::PerSecond(_) => (MAX_CONNECTIONS, 64),
    };
    let mut connections: Vec<_> = instances
        .iter()
        .cycle()
        .take(count)
        .map(Endpoint::connection)
        .collect();
    for connection in connections.iter_mut().rev().take(opened) {
        connection.open().await?;
    }
    Ok(connections)
}

impl<'a> Load<'a> {
    pub fn new(deck: &'a [Order], requests: &'a [Request], length: Duration) -> Result<Self> {
        let latency = RefCell::new(Histogram::new(3)?);
        Ok(Self {
            deck,
            requests,
            start: Cell::new(Instant::now() + MAX_LEAD_IN),
            length,
            drain: DRAIN,
            placed: Cell::new(0),
            finished: Cell::new(0),
            latency,
        })
    }

    fn end(&self) -> Instant {
        self.start.get() + self.length
    }

    /// Waits until queues are full and outcomes flow. Otherwise the wait for the first outcomes
    /// would count against a contender, the more so the slower it is.
    pub async fn lead_in(&self, pace: Pace) {
        let outcomes = match pace {
            Pace::Clients(clients) => clients as u64,
            Pace::PerSecond(_) => 0,
        };
        tokio::time::sleep(MIN_LEAD_IN).await;
        while self.finished.get() < outcomes && Instant::now() < self.start.get() {
            tokio::time::sleep(POLL).await;
        }
    }

    pub fn start_clock(&self) -> Instant {
        self.start.set(Instant::now());
        self.start.get()
    }

    /// Returns when every order placed has its outcome, or at the first that is wrong.
    pub async fn run(&self, connections: Vec<Connection>, pace: Pace) -> Result<()> {
        let work = async {
            match pace {
                Pace::Clients(_) => {
                    let clients: FuturesUnordered<_> =
                        connections.into_iter().map(|c| self.client(c)).collect();
                    clients.try_collect().await
                }
                Pace::PerSecond(rate) => self.on_schedule(connections, rate).await,
            }
        };
        let Ok(result) = tokio::time::timeout_at((self.end() + self.drain).into(), work).await
        else {
            let open = self.placed.get() as u64 - self.finished.get();
            bail!(
                "{open} orders had no outcome {:?} after the run",
                self.drain
            );
        };
        result
    }

    async fn client(&self, mut connection: Connection) -> Result<()> {
        loop {
            let now = Instant::now();
            if now >= self.end() {
                return Ok(());
            }
            self.place(&mut connection, now).await?;
        }
    }

    async fn on_schedule(&self, mut idle: Vec<Connection>, rate: f64) -> Result<()> {
        let (mut timer, mut open) = (Timer::new()?, FuturesUnordered::new());
        let (mut due, gap) = (Instant::now(), Duration::from_secs_f64(1.0 / rate));
        loop {
            tokio::select! {
                Some(connection) = open.next() => idle.push(connection?),
                slept = timer.sleep_until(due), if due < self.end() && !idle.is_empty() => {
                    slept?;
                    open.extend(idle.pop().map(|mut connection| async move {
                        self.place(&mut connection, due).await.map(|()| connection)
                    }));
                    due += gap;
                }
                else => return Ok(()),
            }
        }
    }

    async fn place(&self, connection: &mut Connection, due: Instant) -> Result<()> {
        let card = self.placed.replace(self.placed.get() + 1) % self.deck.len();
        let fate = self.deck[card].fate;
        let answer: Answer = connection.json(&self.requests[card]).await?;
        if !answer.ended(fate)? {
            let id = &answer.id;
            ensure!(
                id.bytes().all(|byte| byte.is_ascii_graphic()),
                "order id {id:?} does not fit in a path"
            );
            let poll = Request::get(format!("/orders/{id}"));
            while !connection.json::<Answer>(&poll).await?.ended(fate)? {
                tokio::time::sleep(POLL).await;
            }
        }
        self.finished.set(self.finished.get() + 1);
        if due >= self.start.get() {
            self.latency
                .borrow_mut()
                .record(due.elapsed().as_micros() as u64)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_outcome_is_caught() {
        let ended = |fields: &str, fate| {
            serde_json::from_str::<Answer>(&format!(r#"{{"id":"1",{fields}}}"#))
                .unwrap()
                .ended(fate)
                .ok()
        };
        let (confirmed, cancelled) = (
            r#""status":"confirmed""#,
            r#""status":"cancelled","reason":"no""#,
        );
        assert_eq!(ended(r#""status":"pending""#, Fate::Declined), Some(false));
        assert_eq!(ended(confirmed, Fate::Confirmed), Some(true));
        assert_eq!(ended(cancelled, Fate::OutOfStock), Some(true));
        assert_eq!(ended(confirmed, Fate::Declined), None);
        assert_eq!(ended(cancelled, Fate::Confirmed), None);
        assert_eq!(
            ended(r#""status":"cancelled","reason":null"#, Fate::Declined),
            None
        );
    }
}
