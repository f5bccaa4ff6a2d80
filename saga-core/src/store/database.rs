//! A service's database, and how the connections of its pool are shared out.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use futures_util::future::OptionFuture;
use sqlx::{
    ConnectOptions, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use tokio::{
    sync::{Mutex, Notify, Semaphore},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{Autocommit, PooledConnection, Schema, abandoned::ServerActivity, timed_out};

/// The longest wait for a connection. sqlx backs off ever longer while one is refused, so asking
/// anew finds a returned database sooner.
pub(super) const ACQUIRE: Duration = Duration::from_secs(3);

/// After waiting this long for a connection, a caller asks those who keep one to give it back.
const ASK_BACK_AFTER: Duration = Duration::from_millis(4);

/// A pool that connects when it is first used, and that works through PgBouncer.
/// Unless PgBouncer has `max_prepared_statements`, add `statement-cache-capacity=0` to the URL.
///
/// Any [`PgPool`] of at least four connections will do for a service.
pub fn pool(url: &str, max_connections: u32) -> anyhow::Result<PgPool> {
    anyhow::ensure!(
        ["postgres://", "postgresql://"]
            .iter()
            .any(|scheme| url.starts_with(scheme)),
        "the database URL must start with postgres://"
    );
    let options: PgConnectOptions = url.parse().context("cannot read the database URL")?;
    let options = options.extra_float_digits(None).disable_statement_logging();
    let pool = PgPoolOptions::new()
        .max_connections(max_connections)
        .acquire_timeout(ACQUIRE);
    Ok(pool
        .acquire_slow_threshold(ACQUIRE)
        .connect_lazy_with(options))
}

/// Who asks for a connection. Each has a limit, so that none can use up the pool by hanging.
#[derive(Clone, Copy)]
pub(crate) enum Share {
    /// Transactions that deliver events.
    Workers,
    /// The scheduler, the lock watch and the health check, which take turns on one connection.
    Control,
    /// The application's transactions through [`Sagas::transaction`](crate::Sagas::transaction).
    Application,
}

/// It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Database(Arc<Shared>);

pub(crate) struct Shared {
    pub pool: PgPool,
    pub schema: Schema,
    /// How many transactions can deliver events at once.
    pub workers: usize,
    /// Cancelled when the service has stopped.
    pub stopped: CancellationToken,
    pub(super) activity: ServerActivity,
    shares: [Arc<Semaphore>; 3],
    /// Held while the pool is asked for a connection that it does not have idle.
    opening: Arc<Mutex<()>>,
    askers: AtomicUsize,
    asked: Notify,
}

impl Deref for Database {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Database {
    pub fn new(pool: PgPool, schema: Schema) -> Self {
        let connections = pool.options().get_max_connections() as usize;
        // A quarter is left to the application and the relay, and one is the control connection.
        let workers = (connections * 3 / 4).saturating_sub(1).max(1);
        Self(Arc::new(Shared {
            shares: [workers, 1, connections.div_ceil(2)].map(|most| Semaphore::new(most).into()),
            stopped: CancellationToken::new(),
            activity: ServerActivity::default(),
            opening: Arc::default(),
            askers: AtomicUsize::new(0),
            asked: Notify::new(),
            workers,
            pool,
            schema,
        }))
    }

    /// A connection for work that is brief and rare, and so needs no share.
    pub async fn connection(&self) -> sqlx::Result<PooledConnection> {
        self.acquire(None, true).await
    }

    /// The same, for statements that need no transaction.
    pub async fn autocommit(&self) -> sqlx::Result<Autocommit> {
        Autocommit::new(self.connection().await?).await
    }

    /// With `ask_back`, those who keep a connection between uses give it up if none is free.
    pub async fn acquire(
        &self,
        share: Option<Share>,
        ask_back: bool,
    ) -> sqlx::Result<PooledConnection> {
        let deadline = Instant::now() + ACQUIRE;
        let permit = share.map(|share| self.shares[share as usize].clone().acquire_owned());
        let permit = (timeout_at(deadline, OptionFuture::from(permit)).await)
            .map_err(|_| timed_out("earlier statements have not finished"))?;
        let connection = timeout_at(deadline, self.first_available(ask_back)).await;
        let connection = connection.unwrap_or(Err(sqlx::Error::PoolTimedOut))?;
        let permit = permit.and_then(Result::ok);
        Ok(PooledConnection::new(self.clone(), connection, permit))
    }

    /// Once sqlx has begun to open a connection, it no longer looks at those that come back to the
    /// pool. On a server that has none to spare, it would wait in vain. So one connection at a
    /// time is opened, in the background, and callers take whichever is there first.
    async fn first_available(&self, ask_back: bool) -> sqlx::Result<PoolConnection<Postgres>> {
        let (started, mut opening, mut asking) = (Instant::now(), None, None);
        loop {
            if self.pool.num_idle() > 0 {
                return self.pool.acquire().await;
            }
            if opening.is_none()
                && let Ok(turn) = self.opening.clone().try_lock_owned()
            {
                let (pool, deadline) = (self.pool.clone(), Instant::now() + ACQUIRE);
                opening = Some(tokio::spawn(async move {
                    let _turn = turn;
                    timeout_at(deadline, pool.acquire()).await
                }));
            }
            if ask_back && started.elapsed() >= ASK_BACK_AFTER {
                asking.get_or_insert_with(|| Asking::new(self));
            }
            let pause = (started.elapsed() / 8).min(Duration::from_millis(20));
            tokio::select! {
                biased;
                Some(opened) = OptionFuture::from(opening.as_mut()) => match opened {
                    Ok(Ok(result)) => return result,
                    _ => opening = None,
                },
                () = sleep(pause) => {}
            }
        }
    }

    /// Whether someone waits for a connection, so that one that is kept should be given back.
    pub fn is_asked_back(&self) -> bool {
        self.askers.load(Relaxed) > 0
    }

    pub async fn asked_back(&self) {
        let asked = self.asked.notified();
        if !self.is_asked_back() {
            asked.await;
        }
    }
}

/// Counts as waiting for a connection until it is dropped.
struct Asking<'a>(&'a Shared);

impl<'a> Asking<'a> {
    fn new(shared: &'a Shared) -> Self {
        shared.askers.fetch_add(1, Relaxed);
        shared.asked.notify_waiters();
        Self(shared)
    }
}

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        self.0.askers.fetch_sub(1, Relaxed);
    }
}
