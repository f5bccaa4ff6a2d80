//! Sends requests at a fixed rate, however they are answered. It reads only each answer's status,
//! and wakes once for several requests, since it shares its cores with what it overloads.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream::FuturesUnordered};
use hdrhistogram::Histogram;
use tokio::time::{MissedTickBehavior, interval, timeout};

use crate::http::{Connection, Endpoint, Request};

const TICK: Duration = Duration::from_millis(2);
/// More than the requests that a service admits, and fewer than the connections that it accepts.
const MAX_CONNECTIONS: usize = 8_000;
/// A sender that has fallen behind reads answers between such bursts, and so reuses connections.
const MAX_BURST: usize = 256;

pub struct Answers {
    /// How many requests the schedule had.
    pub due: usize,
    /// Fewer than that if the sender ran out of connections or of CPU.
    pub sent: usize,
    /// How often each request was answered with a 2xx.
    pub accepted: Vec<i64>,
    /// The microseconds from sending a request to its 503.
    pub refusals: Histogram<u64>,
}

/// Deals the requests round and round for `length`, and waits for every answer.
pub async fn offer(
    endpoints: &[Endpoint],
    requests: &[Request],
    per_second: f64,
    length: Duration,
    patience: Duration,
) -> Result<Answers> {
    let mut answers = Answers {
        due: 0,
        sent: 0,
        accepted: vec![0; requests.len()],
        refusals: Histogram::new(3)?,
    };
    let send = async |mut connection: Connection, card: usize| {
        let sent = Instant::now();
        let status = connection.status(&requests[card]).await;
        (connection, card, status, sent.elapsed())
    };
    let (mut idle, mut open) = (Vec::new(), FuturesUnordered::new());
    let mut unopened = (endpoints.iter().cycle().take(MAX_CONNECTIONS)).map(Endpoint::connection);
    let (start, mut ticks) = (Instant::now(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut sending, mut dealt) = (true, 0);
    let work = async {
        loop {
            tokio::select! {
                Some((connection, card, status, time)) = open.next() => {
                    match status? {
                        200..300 => answers.accepted[card] += 1,
                        503 => answers.refusals.record(Duration::as_micros(&time) as u64)?,
                        status => bail!("an order was answered with {status}"),
                    }
                    idle.push(connection);
                }
                _ = ticks.tick(), if sending => {
                    let elapsed = start.elapsed().min(length);
                    sending = elapsed < length;
                    answers.due = (elapsed.as_secs_f64() * per_second) as usize;
                    for _ in 0..MAX_BURST.min(answers.due - dealt) {
                        dealt += 1;
                        if let Some(connection) = idle.pop().or_else(|| unopened.next()) {
                            open.push(send(connection, answers.sent % requests.len()));
                            answers.sent += 1;
                        }
                    }
                }
                else => return Ok(()),
            }
        }
    };
    let ended = timeout(length + patience, work).await;
    ended.ok().with_context(|| {
        format!(
            "{} requests had no answer {patience:?} after the run",
            open.len()
        )
    })??;
    Ok(answers)
}
