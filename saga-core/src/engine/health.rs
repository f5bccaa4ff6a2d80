//! What this instance has lately seen of its database.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Engine;
use crate::store;

/// The least time between two log lines about the same trouble.
const QUIET: Duration = Duration::from_secs(10);

/// How long the disk counts as full after a write found it so. A small write may still succeed.
const DISK_FULL_FOR: Duration = Duration::from_secs(10);

const COMMITS_HANG: &str =
    "commits do not finish: a synchronous standby may be absent, or the disk stalled";
const DISK_FULL: &str = "commits fail: the database's disk is full";

#[derive(Default)]
pub(crate) struct DatabaseHealth(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// Since when the scheduler's poll has failed.
    down: Option<Instant>,
    trouble: Option<Instant>,
    disk_full: Option<Instant>,
    /// When a refused statement, other trouble and a lock were last logged.
    logged: [Option<Instant>; 3],
}

impl DatabaseHealth {
    pub fn up(&self) {
        if self.0.lock().down.take().is_some() {
            tracing::info!("the database is back");
        }
    }

    pub fn down(&self, error: &dyn std::fmt::Display) {
        let mut seen = self.0.lock();
        seen.trouble = Some(Instant::now());
        if seen.down.is_none() {
            seen.down = seen.trouble;
            tracing::warn!(%error, "the database is unavailable; work waits for it");
        }
    }

    /// It was slow to answer, or a transaction found it gone.
    pub fn stumbled(&self) {
        self.0.lock().trouble = Some(Instant::now());
    }

    /// Whether it has been down for longer than it takes to replace a broken connection.
    pub fn is_down(&self) -> bool {
        self.0
            .lock()
            .down
            .is_some_and(|since| since.elapsed() > Duration::from_secs(1))
    }

    pub fn troubled_since(&self, time: Instant) -> bool {
        self.0.lock().trouble.is_some_and(|trouble| trouble >= time)
    }

    /// Whether it has had no trouble for a few seconds.
    pub fn is_steady(&self) -> bool {
        (self.0.lock().trouble).is_none_or(|trouble| trouble.elapsed() > Duration::from_secs(3))
    }

    pub(super) fn disk_is_full(&self) {
        self.0.lock().disk_full = Some(Instant::now());
        self.warn(DISK_FULL);
    }

    pub(super) fn blocked_by(&self, blocker: &str) {
        if self.is_time_to_log(2) {
            let pid = blocker.split(' ').next();
            tracing::warn!(
                pid,
                "a PostgreSQL process keeps a lock; the work that needs it waits"
            );
        }
    }

    /// Takes in an error from one of the library's statements.
    pub fn note_error(&self, error: &sqlx::Error) {
        match store::is_outage(error) {
            true => self.stumbled(),
            false => self.complain(error),
        }
    }

    /// It is up, but refuses one of the library's statements.
    pub fn complain(&self, error: &dyn std::fmt::Display) {
        if self.is_time_to_log(0) {
            tracing::error!(%error, "the database refuses a statement of saga-core; it is tried again");
        }
    }

    pub fn warn(&self, trouble: &str) {
        if self.is_time_to_log(1) {
            tracing::warn!("{trouble}");
        }
    }

    fn is_time_to_log(&self, kind: usize) -> bool {
        let last = &mut self.0.lock().logged[kind];
        let is_time = last.is_none_or(|at| at.elapsed() > QUIET);
        *last = is_time.then(Instant::now).or(*last);
        is_time
    }
}

impl Engine {
    /// Whether the database commits a write within this time, or why not.
    pub async fn check_database(&self, within: Duration) -> Result<(), String> {
        // It goes on in the background, since giving up on it would cost a connection each time.
        let control = self.control.clone();
        let heartbeat = tokio::spawn(async move { control.heartbeat().await });
        let why = match timeout(within, heartbeat).await {
            Ok(Ok(Ok(()))) => {
                let is_full =
                    (self.health.0.lock().disk_full).is_some_and(|at| at.elapsed() < DISK_FULL_FOR);
                return if is_full {
                    Err(DISK_FULL.to_owned())
                } else {
                    Ok(())
                };
            }
            _ if self.control.is_committing() => COMMITS_HANG.to_owned(),
            Ok(Ok(Err(sqlx::Error::Database(error)))) => {
                format!("commits fail: {}", error.message())
            }
            Ok(Ok(Err(error))) => return Err(error.to_string()),
            _ => return Err("the database did not answer".to_owned()),
        };
        self.health.warn(&why);
        Err(why)
    }
}
