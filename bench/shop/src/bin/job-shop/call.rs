//! Outside calls. Their other side is the table `effects`, behind a pool of its own.

use saga_core::{Handler, prelude::*, spec::Spec};
use sqlx::PgPool;
use tokio::sync::OnceCell;

use crate::{
    events::{Done, Refused, Slow, Tick, Work},
    job::Job,
};

pub struct Gateway {
    url: String,
    /// Opened by the first call, because a pool needs the runtime.
    pool: OnceCell<PgPool>,
}

impl Gateway {
    pub fn new(url: String) -> Self {
        let pool = OnceCell::new();
        Self { url, pool }
    }

    async fn call(&self, job: Job, step: &str, meta: &Meta) -> Result<()> {
        let open = async || saga_core::pool(&self.url, 8);
        let pool = self.pool.get_or_try_init(open).await?;
        let key = Some(meta.idempotency_key());
        job.run_once(step, meta.saga_id(), key, pool).await
    }
}

pub fn specs() -> [Spec; 3] {
    [work::spec(), slow::spec(), tick::spec()]
}

#[step(exhausted = |_, _| Refused)]
async fn work(Work(job): Work, meta: Meta, gateway: State<Gateway>) -> Outcome<Done, Refused> {
    gateway.call(job, "work", &meta).await?;
    Ok(Done)
}

#[step]
async fn slow(event: Slow, meta: Meta, gateway: State<Gateway>) -> Result<Done> {
    gateway.call(event.job(), "slow", &meta).await?;
    Ok(Done)
}

#[handler]
async fn tick(Tick(job): Tick, meta: Meta, gateway: State<Gateway>) -> Result<()> {
    gateway.call(job, "tick", &meta).await
}
