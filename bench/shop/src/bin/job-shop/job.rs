//! What every handler does: it takes some time, and then writes one row of `effects`.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use saga_core::prelude::*;
use sqlx::{
    PgExecutor, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

/// While this is set, a slow job never ends, so that the process can be killed in the middle of it.
pub static HANG: AtomicBool = AtomicBool::new(false);
/// Once this is set, slow jobs take no time, so that a backlog ends and its books can be checked.
pub static HURRY: AtomicBool = AtomicBool::new(false);
/// How many slow jobs this process has begun.
pub static BEGUN: AtomicU64 = AtomicU64::new(0);

/// Only an outside call or a plain function has a `key`. Nothing else keeps a job from being written twice, so the
/// books show it if one is.
const TABLE: &str = "
    CREATE TABLE effects (
        saga text NOT NULL,
        step text NOT NULL,
        quantity integer NOT NULL CHECK (quantity > 0),
        key text UNIQUE
    );
    CREATE INDEX ON effects (saga)";

pub fn migrations() -> Migrator {
    let (name, sql) = ("effects".into(), TABLE.into_sql_str());
    let migration = Migration::new(1, name, MigrationType::Simple, sql, false);
    Migrator::with_migrations(vec![migration])
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Job {
    /// It is bad data unless it is positive and fits in 32 bits.
    pub quantity: i64,
    pub millis: u64,
}

impl Job {
    pub const QUICK: Self = Self {
        quantity: 1,
        millis: 0,
    };

    /// Does the job in a handler's transaction.
    pub async fn run(self, step: &str, saga: &str, tx: &mut Tx) -> Result<()> {
        self.run_once(step, saga, None, tx).await
    }

    /// Does the job, unless one with this idempotency key has been done.
    pub async fn run_once(
        self,
        step: &str,
        saga: &str,
        key: Option<&str>,
        db: impl PgExecutor<'_>,
    ) -> Result<()> {
        if self.millis > 0 && !HURRY.load(Relaxed) {
            BEGUN.fetch_add(1, Relaxed);
            if HANG.load(Relaxed) {
                std::future::pending::<()>().await;
            }
            tokio::time::sleep(Duration::from_millis(self.millis)).await;
        }
        sqlx::query("INSERT INTO effects VALUES ($1, $2, $3, $4) ON CONFLICT (key) DO NOTHING")
            .bind(saga)
            .bind(step)
            .bind(self.quantity)
            .bind(key)
            .execute(db)
            .await?;
        Ok(())
    }
}
