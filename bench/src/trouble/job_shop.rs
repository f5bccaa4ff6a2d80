//! Gives the job shop its troubles, and reads its books.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::json;
use sqlx::PgConnection;

use super::trial::{Trial, wait_until_none};
use crate::http::{Endpoint, Request};

/// A transaction holds the lock of each saga that it starts, and the server has room for few.
const SAGAS_PER_REQUEST: usize = 50;

#[derive(Clone, Copy, Serialize)]
pub struct Job {
    /// It is bad data unless it is positive and fits in 32 bits.
    pub quantity: i64,
    pub millis: u64,
}

/// What starts a saga. A flow takes the same job as its input.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    /// For the step that healthy sagas use.
    Work,
    /// For the slow step, through Kafka.
    SlowRecord,
    /// For the slow step, through the service's own database.
    SlowRow,
}

pub struct JobShop {
    instances: Vec<Endpoint>,
    database: PgConnection,
    patience: Duration,
}

impl JobShop {
    pub async fn of(trial: &Trial<'_>) -> Result<Self> {
        let database = trial.deployment.database("jobs")?;
        Ok(Self {
            instances: trial.deployment.shop.orders.clone(),
            database: trial.servers.connect(Some(database)).await?,
            patience: trial.patience,
        })
    }

    async fn send(&self, instance: &Endpoint, request: &Request) -> Result<Vec<u8>> {
        let mut connection = instance.connection();
        let answer = tokio::time::timeout(self.patience, connection.send(request)).await;
        Ok(answer.context("the job shop does not answer")??.to_vec())
    }

    /// Starts so many sagas, each with this job.
    pub async fn start(&self, sagas: usize, event: Event, job: Job) -> Result<()> {
        for first in (0..sagas).step_by(SAGAS_PER_REQUEST) {
            let sagas = SAGAS_PER_REQUEST.min(sagas - first);
            let body = json!({ "event": event, "job": job, "sagas": sagas }).to_string();
            let request = Request::post("/jobs".into(), &body);
            self.send(&self.instances[0], &request).await?;
        }
        Ok(())
    }

    /// Waits until a slow job has begun since the last start.
    pub async fn wait_for_slow_job(&self) -> Result<()> {
        let none_begun = async || {
            let mut begun = 0;
            for instance in &self.instances {
                let answer = self
                    .send(instance, &Request::get("/jobs/begun".into()))
                    .await?;
                begun += serde_json::from_slice::<u64>(&answer)?;
            }
            Ok(i64::from(begun == 0))
        };
        let waited = wait_until_none(
            "services that had begun no slow job",
            self.patience,
            none_begun,
        );
        waited.await.map(drop)
    }

    /// How many jobs a step has done.
    pub async fn done(&mut self, step: &str) -> Result<i64> {
        let count = sqlx::query_scalar("select count(*) from effects where step = $1");
        Ok(count.bind(step).fetch_one(&mut self.database).await?)
    }

    pub async fn dead_letters(&mut self) -> Result<i64> {
        let count = sqlx::query_scalar("select count(*) from saga.pending where state = 'dead'");
        Ok(count.fetch_one(&mut self.database).await?)
    }

    /// Takes the delay out of the jobs that are left, and waits until the step has done them all.
    pub async fn drain(&mut self, step: &str, jobs: usize) -> Result<()> {
        for instance in &self.instances {
            self.send(instance, &Request::post("/jobs/hurry".into(), ""))
                .await?;
        }
        let patience = self.patience;
        let left = async || {
            let dead = self.dead_letters().await?;
            ensure!(dead == 0, "{dead} good jobs are dead letters");
            Ok(jobs as i64 - self.done(step).await?)
        };
        let waited = wait_until_none(
            "jobs that were left, though they take no time,",
            patience,
            left,
        );
        waited.await.map(drop)
    }

    /// Requires that each healthy saga and each of a step's jobs was done exactly once, that
    /// nothing else was done, and that there are just so many dead letters.
    pub async fn audit(
        &mut self,
        trial: &Trial<'_>,
        step: &str,
        jobs: usize,
        dead: i64,
    ) -> Result<()> {
        let counts = sqlx::query_as(
            "select step, count(*), count(distinct (saga, quantity)) from effects group by step",
        );
        let mut found: Vec<(String, i64, i64)> = counts.fetch_all(&mut self.database).await?;
        let mut due: Vec<_> = [("work", trial.healthy.placed), (step, jobs)]
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .map(|(step, count)| (step.to_owned(), count as i64, count as i64))
            .collect();
        found.sort();
        due.sort();
        ensure!(
            found == due,
            "each step's effects and distinct effects are {found:?}, not {due:?}"
        );
        let letters = self.dead_letters().await?;
        ensure!(
            letters == dead,
            "there are {letters} dead letters, not {dead}"
        );
        Ok(())
    }
}
