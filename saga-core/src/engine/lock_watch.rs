//! Interrupts transactions that wait for a lock which is held for long.
//!
//! A `lock_timeout` could not tell a busy row, which is worth queueing for, from one that someone
//! has left locked. A handler could also mistake its error for an answer. So the library asks the
//! server who blocks whom, and cancels a statement only when it knows that it does.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep},
};

use super::Engine;
use crate::{
    delivery::Blocker,
    store::{
        in_time,
        locks::{self, LockWait, Pid},
    },
};

/// How long another transaction may block a handler. After that, any that meets it gives way at once.
pub(super) const MAX_LOCK_WAIT: Duration = Duration::from_millis(250);

/// A wait also ends after this many times its `max_wait`, even if its blockers keep changing.
const LONGEST_WAIT: u32 = 4;

/// How often the server is asked about transactions that have run for that long.
const RELAXED: Duration = Duration::from_millis(50);

/// The same, for a while after one was interrupted. It is about how long the next holds its other rows.
const ALERT: Duration = Duration::from_millis(5);
const ALERT_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct LockWatch {
    /// By server process. Each runs one transaction at a time.
    watched: Mutex<HashMap<Pid, Watched>>,
    started: Notify,
}

#[derive(Clone)]
struct Watched {
    since: Instant,
    max_wait: Duration,
    interrupt: mpsc::Sender<Blocker>,
}

/// Stops the watch when it is dropped.
struct Watching<'a>(&'a LockWatch, Pid);

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        self.0.watched.lock().remove(&self.1);
    }
}

impl Engine {
    /// Runs `work`, which uses the transaction of the process `pid`. If one of its statements was
    /// cancelled for waiting too long, also gives the transaction that it waited for.
    pub(crate) async fn interrupt_if_blocked<T>(
        &self,
        pid: Pid,
        max_wait: Duration,
        work: impl Future<Output = T>,
    ) -> (T, Option<Blocker>) {
        let (watch, (interrupt, mut interrupts)) = (&self.lock_watch, mpsc::channel(1));
        let watched = Watched {
            since: Instant::now(),
            max_wait,
            interrupt,
        };
        watch.watched.lock().insert(pid, watched);
        let _watching = Watching(watch, pid);
        watch.started.notify_one();
        let (mut work, mut interrupted_by) = (pin!(work), None);
        loop {
            tokio::select! {
                biased;
                result = &mut work => return (result, interrupted_by),
                // `work` stands still meanwhile, so the cancel cannot hit a later statement. One
                // that fails may have got through all the same.
                Some(blocker) = interrupts.recv() => if self.cancel(pid, true).await.unwrap_or(true) {
                    // A later event of a batch gives way to any lock, which is no news.
                    if !max_wait.is_zero() {
                        self.health.blocked_by(&blocker);
                    }
                    interrupted_by = Some(blocker);
                },
            }
        }
    }

    /// Cancels whatever a process is running. Gives the transaction that it waited for, if any.
    pub(super) async fn cancel_statement(&self, pid: Pid) -> Option<Blocker> {
        let waits = self.lock_waits(&[pid], &[]).await.unwrap_or_default();
        let _ = self.cancel(pid, false).await;
        waits.into_iter().next().map(|wait| wait.blocker)
    }

    async fn cancel(&self, pid: Pid, only_if_blocked: bool) -> sqlx::Result<bool> {
        let mut control = self.control.turn().await?;
        let cancelled = in_time(locks::cancel(&mut control.db(), pid, only_if_blocked)).await;
        let cancelled = cancelled.inspect_err(|error| self.health.note_error(error))?;
        control.finish().await.map(|()| cancelled)
    }

    async fn lock_waits(&self, pids: &[Pid], known: &[Blocker]) -> sqlx::Result<Vec<LockWait>> {
        let mut control = self.control.turn().await?;
        let waits = in_time(locks::blockers(&mut control.db(), pids, known)).await;
        let waits = waits.inspect_err(|error| self.health.note_error(error))?;
        control.finish().await.map(|()| waits)
    }

    pub(crate) async fn watch_locks(self: Arc<Self>) {
        // When each transaction that still runs was first seen to block another.
        let mut first_seen = HashMap::<Blocker, Instant>::new();
        let (mut alert_until, mut last_asked) = (Instant::now(), Instant::now());
        loop {
            let mut known: HashSet<_> = self.dispatcher.lock().blockers().cloned().collect();
            known.extend(first_seen.keys().cloned());
            if known.is_empty() && self.lock_watch.watched.lock().is_empty() {
                // A command may also be about to wait for a blocker that has been forgotten.
                let _ =
                    tokio::time::timeout(ALERT_FOR / 2, self.lock_watch.started.notified()).await;
            }
            let interval = if Instant::now() < alert_until {
                ALERT
            } else {
                RELAXED
            };
            sleep(interval).await;

            let mut slow = self.lock_watch.watched.lock().clone();
            slow.retain(|_, watched| watched.since.elapsed() >= interval / 2);
            if slow.is_empty() && (known.is_empty() || last_asked.elapsed() < RELAXED) {
                continue;
            }
            let (pids, known): (Vec<_>, Vec<_>) =
                (slow.keys().copied().collect(), known.into_iter().collect());
            let Ok(waits) = self.lock_waits(&pids, &known).await else {
                continue;
            };
            last_asked = Instant::now();
            let is_running = |blocker: &Blocker| waits.iter().any(|wait| wait.blocker == *blocker);
            first_seen.retain(|blocker, _| is_running(blocker));
            for wait in &waits {
                first_seen.entry(wait.blocker.clone()).or_insert(last_asked);
            }
            for (pid, watched) in slow {
                let own = waits.iter().filter(|wait| wait.waiter == Some(pid));
                let Some(wait) = own.min_by_key(|wait| first_seen[&wait.blocker]) else {
                    continue;
                };
                let waited = Duration::from_micros(wait.waited_micros.max(0).unsigned_abs());
                if first_seen[&wait.blocker].elapsed() >= watched.max_wait
                    || waited >= LONGEST_WAIT * watched.max_wait
                {
                    let _ = watched.interrupt.try_send(wait.blocker.clone());
                    alert_until = last_asked + ALERT_FOR;
                }
            }
            let has_ended = |blocker: &Blocker| known.contains(blocker) && !is_running(blocker);
            self.dispatch(|dispatcher, now| dispatcher.unblock(has_ended, now));
        }
    }
}
