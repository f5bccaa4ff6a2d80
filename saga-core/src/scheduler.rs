//! Takes pending rows as they come due, and submits them. Its poll also looks at the outbox, so
//! that an idle service asks the database one question.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    engine::Engine,
    signals::{POLL, RIDE},
    store::{Pinned, in_time, pending},
};

/// The least time between two steps, so that rows that come due one by one are taken together.
const PACE: Duration = Duration::from_millis(2);

/// What one step did.
pub(crate) struct Step {
    pub taken: usize,
    /// How soon the next row is due, if that is before the next poll.
    pub next: Option<Duration>,
    /// The handlers that have rows due, but no room for them.
    full: Vec<usize>,
}

pub(crate) async fn run(engine: Arc<Engine>) {
    loop {
        let started = Instant::now();
        engine.signals.take_due();
        let step = step(&engine)
            .await
            .inspect_err(|error| engine.health.down(error));
        let Ok(Step { taken, next, full }) = step else {
            sleep(POLL).await;
            continue;
        };
        engine.health.up();
        if started.elapsed() > Duration::from_secs(1) {
            engine.health.stumbled();
        }
        let rested = Instant::now();
        sleep(PACE).await;
        let mut wake = rested
            + if taken > 0 {
                Duration::ZERO
            } else {
                next.unwrap_or(POLL)
            };
        loop {
            wake = wake.min(rested + engine.signals.poll_interval());
            wake = engine.signals.take_due().map_or(wake, |due| due.min(wake));
            let room =
                engine.until(|queue| full.iter().any(|n| queue.room_for_rows(*n, false) > 0));
            tokio::select! {
                () = sleep_until(wake) => break,
                () = room, if !full.is_empty() => break,
                () = engine.signals.scheduler.notified() => {}
            }
        }
    }
}

/// Takes and submits what is due, as far as there is room.
pub(crate) async fn step(engine: &Engine) -> sqlx::Result<Step> {
    let handlers: Vec<_> = engine
        .registry
        .handlers
        .iter()
        .map(|own| &*own.id)
        .collect();
    let mut held = Pinned::acquire(&engine.pool).await?;
    let asked = Instant::now();
    let outlook = in_time(pending::outlook(held.db(), &handlers, POLL)).await?;
    if !outlook.writable {
        return Err(sqlx::Error::Protocol(
            "the database is read-only".to_owned(),
        ));
    }
    let patience = engine.signals.poll_interval().min(RIDE);
    for topic in &outlook.topics {
        engine.signals.publish(topic, patience);
    }
    let routes = in_time(engine.routes.confirm(held.db(), outlook.version, asked)).await?;

    let (mut rooms, mut step) = (
        Vec::new(),
        Step {
            taken: 0,
            next: None,
            full: Vec::new(),
        },
    );
    let mut rows = Vec::new();
    for (n, (handler, due)) in handlers.into_iter().zip(outlook.due).enumerate() {
        let Some(due) = due.filter(|_| !routes.is_paused(handler)) else {
            continue;
        };
        let probe = engine.breakers[n].lock().next_probe();
        let wait = due.max(probe.unwrap_or(due)) - outlook.now;
        let room = engine.queue.lock().room_for_rows(n, probe.is_some());
        match room {
            _ if wait > 0 => {
                step.next = step
                    .next
                    .into_iter()
                    .chain([Duration::from_micros(wait as u64)])
                    .min()
            }
            0 => step.full.extend(probe.is_none().then_some(n)),
            _ if probe.is_some() => {
                let newest = engine.breakers[n].lock().probes_newest();
                let row = in_time(pending::claim_probe(held.db(), handler, newest)).await?;
                rows.extend(row);
            }
            room => rooms.push((handler, room)),
        }
    }
    if !rooms.is_empty() {
        rows.extend(in_time(pending::claim(held.db(), &rooms)).await?);
    }
    held.release().await?;
    step.taken = rows.len();
    engine.submit_rows(rows);
    Ok(step)
}
