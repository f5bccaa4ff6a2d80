//! Claims pending rows as they come due, and submits them. Its poll also looks at the outbox, so
//! that an idle service asks the database one question.

mod bookmarks;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

pub(crate) use self::bookmarks::Bookmarks;
use crate::{
    delivery::{CLAIM_TIME, Delivery, Queue},
    dispatcher::Dispatcher,
    engine::Engine,
    signals::{GATHER, POLL},
    store::{Db, claims, in_time, locks},
};

/// The least time between two steps, so that rows that come due one by one are taken together.
const PACE: Duration = Duration::from_millis(2);

/// How often rows are made due whose blockers have ended, and how many at once.
const UNBLOCK_EVERY: Duration = Duration::from_millis(100);
const UNBLOCK_ROWS: i32 = 1_000;

/// What one step did.
#[derive(Default)]
pub(crate) struct Polled {
    pub claimed: usize,
    /// How soon the next row is due, if that is before the next poll.
    pub next: Option<Duration>,
    /// The handlers' queues that have rows due, but no room for them.
    full: Vec<(usize, Queue)>,
    /// The sagas whose rows were passed over, since they have too many in memory.
    crowded: Vec<String>,
    /// Whether any row waits for a transaction to end.
    blocked: bool,
}

impl Polled {
    fn has_new_room(&self, dispatcher: &Dispatcher) -> bool {
        self.full
            .iter()
            .any(|(handler, queue)| dispatcher.room_for_rows(*handler, *queue) > 0)
            || self.crowded.iter().any(|saga| !dispatcher.is_crowded(saga))
    }
}

pub(crate) async fn run(engine: Arc<Engine>) {
    let _release = ReleaseControl(&engine);
    let (mut unblock_at, mut bookmarks) = (None, Bookmarks::default());
    loop {
        let started = Instant::now();
        engine.signals.take_due();
        let is_idle = engine.dispatcher.lock().is_empty();
        engine.control.keep(!is_idle);
        let unblock = unblock_at.take_if(|at| *at <= started).is_some();
        let step = match step(&engine, &mut bookmarks, unblock).await {
            Ok(step) => step,
            Err(error) => {
                report(&engine, error).await;
                sleep(POLL).await;
                continue;
            }
        };
        engine.health.up();
        if started.elapsed() > Duration::from_secs(1) {
            engine.health.stumbled();
        }
        if step.blocked {
            unblock_at.get_or_insert(started + UNBLOCK_EVERY);
        }
        wait(&engine, &step, unblock_at).await;
    }
}

/// Gives the control connection back when the service stops.
struct ReleaseControl<'a>(&'a Engine);

impl Drop for ReleaseControl<'_> {
    fn drop(&mut self) {
        self.0.control.keep(false);
    }
}

async fn report(engine: &Engine, error: sqlx::Error) {
    if matches!(error, sqlx::Error::PoolTimedOut) && engine.database.is_reachable().await {
        return engine
            .health
            .warn("the application holds every connection of the pool; work waits for one");
    }
    engine.health.down(&error);
    if engine.health.is_down() {
        let refuse = |_: &Delivery| true;
        engine.dispatch(|dispatcher, now| {
            dispatcher.refuse_commands(refuse, "the database is unavailable", now)
        });
    }
}

/// Waits until another step may find something to do.
async fn wait(engine: &Engine, step: &Polled, unblock_at: Option<Instant>) {
    let ended = Instant::now();
    sleep(PACE).await;
    let delay = if step.claimed > 0 {
        Duration::ZERO
    } else {
        step.next.unwrap_or(POLL)
    };
    let mut wake = unblock_at.map_or(ended + delay, |at| at.min(ended + delay));
    loop {
        wake = wake.min(ended + engine.signals.poll_interval());
        wake = engine.signals.take_due().map_or(wake, |due| due.min(wake));
        tokio::select! {
            () = sleep_until(wake) => return,
            () = engine.until(|dispatcher| step.has_new_room(dispatcher) || dispatcher.has_released()) => return,
            () = engine.signals.scheduler.notified() => {}
        }
    }
}

/// Claims and submits what is due, as far as there is room. With `unblock`, that includes rows that
/// waited for a transaction which has ended.
pub(crate) async fn step(
    engine: &Engine,
    bookmarks: &mut Bookmarks,
    unblock: bool,
) -> sqlx::Result<Polled> {
    let mut control = engine.control.turn().await?;
    let db = &mut control.db();
    in_time(keep_claims(engine, db)).await?;
    if unblock {
        in_time(locks::unblock(db, UNBLOCK_ROWS)).await?;
    }
    let handlers: Vec<_> = engine
        .registry
        .handlers
        .iter()
        .map(|own| &*own.id)
        .collect();
    let asked = Instant::now();
    let poll = in_time(claims::poll(db, &handlers, bookmarks.since(asked), POLL)).await?;
    bookmarks.update(&poll.due, poll.now, asked, Instant::now());
    if !poll.writable {
        return Err(sqlx::Error::Protocol(
            "the database is read-only".to_owned(),
        ));
    }
    let max_delay = engine.signals.poll_interval().min(GATHER);
    for topic in &poll.topics {
        engine.signals.publish(topic, max_delay);
    }
    let routes = in_time(engine.routes.confirm(db, poll.version, asked)).await?;

    let mut step = Polled {
        crowded: engine.dispatcher.lock().crowded_sagas(),
        blocked: poll.blocked,
        ..Polled::default()
    };
    let (mut rooms, mut rows) = (Vec::new(), Vec::new());
    let queues = poll.due.chunks(Queue::ALL.len());
    for (n, (handler, dues)) in handlers.into_iter().zip(queues).enumerate() {
        let (next_probe, newest) = {
            let breaker = engine.breakers[n].lock();
            (breaker.next_probe(), breaker.probes_newest())
        };
        for (place, (&queue, due)) in (n * dues.len()..).zip(Queue::ALL.iter().zip(dues)) {
            let Some(due) = due.filter(|_| !routes.is_paused(handler)) else {
                continue;
            };
            let wait = due.max(next_probe.unwrap_or(due)) - poll.now;
            let room = engine.dispatcher.lock().room_for_rows(n, queue);
            if wait > 0 {
                let wait = Duration::from_micros(wait.unsigned_abs());
                step.next = Some(step.next.map_or(wait, |next| next.min(wait)));
            } else if next_probe.is_some() {
                if engine.dispatcher.lock().has_room_for_probe(n) {
                    rows.extend(in_time(claims::claim_for_probe(db, handler, newest)).await?);
                }
                break;
            } else if room == 0 {
                step.full.push((n, queue));
            } else {
                rooms.push((handler, queue, room, bookmarks.of(place)));
            }
        }
    }
    if !rooms.is_empty() {
        rows.extend(in_time(claims::claim_due(db, &rooms, &step.crowded)).await?);
    }
    control.finish().await?;
    step.claimed = rows.len();
    engine.submit_rows(rows, true);
    Ok(step)
}

/// Renews the claims on rows that are still in memory, and gives back those on rows that have left it.
/// If this fails, the claims run out by themselves.
pub(crate) async fn keep_claims(engine: &Engine, db: &mut Db<'_>) -> sqlx::Result<()> {
    let (held, released) = {
        let mut dispatcher = engine.dispatcher.lock();
        (
            dispatcher.claims_to_renew(engine.now()),
            dispatcher.take_released(),
        )
    };
    claims::renew(db, &held, Some(CLAIM_TIME)).await?;
    claims::renew(db, &released, None).await
}
