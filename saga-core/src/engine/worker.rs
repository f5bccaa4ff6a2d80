//! Workers: each keeps a connection while there is work, and runs one job at a time on it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use sqlx::Connection;
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, sleep},
};

use super::{
    Engine, classify::Aborted, commit::Committed, session::Session, transaction::result_of,
};
use crate::{
    delivery::{Delivery, HandlerResult, Target},
    dispatcher::{CallSlot, Job},
    handler::Call,
    store::{PooledConnection, Share, in_time},
    transition::find_key,
};

/// How long an idle worker keeps its connection. The pool pings on the way out and the way in.
const KEEP_CONNECTION: Duration = Duration::from_millis(500);

/// The wait before asking for a connection again. The scheduler reports why there is none.
const RECONNECT: Duration = Duration::from_millis(100);

/// A worker takes a job only once it has a connection, so no job waits for one in vain.
#[derive(Default)]
pub(super) struct Workers {
    /// How many have a connection and wait for a job.
    idle: AtomicUsize,
    job_for_idle: Notify,
    /// One of the others at a time waits for a job that no idle worker takes, and then connects.
    connecting: Mutex<()>,
    job_for_other: Notify,
}

impl Workers {
    pub fn wake_one(&self) {
        match self.idle.load(SeqCst) {
            0 => self.job_for_other.notify_one(),
            // The one that has waited least goes first, so that the others can give up their connections.
            _ => self.job_for_idle.notify_last(),
        }
    }
}

/// An outside call whose intent has committed.
pub(crate) struct OutsideCall {
    pub(super) slot: CallSlot,
    pub delivery: Delivery,
    pub call: Call,
}

/// Where a worker's further jobs come from, and where their outside calls go.
pub(crate) trait Jobs: Send {
    /// Whether a worker runs more than one job. In a simulation it does not, and so takes no successor.
    const ARE_MANY: bool;

    /// The next job for a worker that has a connection. With none to `wait` for, it gives that up.
    fn next(&mut self, wait: bool) -> impl Future<Output = Option<Job>> + Send;
    fn call(&mut self, call: OutsideCall);
}

struct Live<'a>(&'a Arc<Engine>);

impl Jobs for Live<'_> {
    const ARE_MANY: bool = true;

    async fn next(&mut self, wait: bool) -> Option<Job> {
        if self.0.database.is_asked_back() {
            None
        } else if wait {
            self.0.wait_for_job().await
        } else {
            self.0.take_job()
        }
    }

    fn call(&mut self, call: OutsideCall) {
        let (engine, stopped) = (self.0.clone(), self.0.database.stopped.clone());
        tokio::spawn(
            stopped.run_until_cancelled_owned(async move { engine.make_call(call).await }),
        );
    }
}

impl Engine {
    pub(crate) async fn work(self: Arc<Self>) {
        loop {
            let connection = self.connect_for_job().await;
            match self.wait_for_job().await {
                Some(job) => self.serve(connection, job, &mut Live(&self)).await,
                None => connection.release(),
            }
            // A job that was meant for this worker goes to another.
            self.dispatch(|_, _| ());
        }
    }

    async fn connect_for_job(&self) -> PooledConnection {
        let _turn = self.workers.connecting.lock().await;
        loop {
            let (has_job, others_work) = {
                let dispatcher = self.dispatcher.lock();
                (
                    dispatcher.has_job(self.now()),
                    dispatcher.has_transactions(),
                )
            };
            if !has_job || self.workers.idle.load(SeqCst) > 0 {
                self.workers.job_for_other.notified().await;
                continue;
            }
            self.control.keep(true);
            match self
                .database
                .acquire(Some(Share::Workers), !others_work)
                .await
            {
                Ok(connection) => return connection,
                Err(_) => sleep(RECONNECT).await,
            }
        }
    }

    fn take_job(&self) -> Option<Job> {
        self.dispatch(|dispatcher, now| dispatcher.take(now, usize::MAX))
    }

    /// Gives up after a while, or when someone else needs the connection.
    async fn wait_for_job(&self) -> Option<Job> {
        let (workers, until) = (&self.workers, Instant::now() + KEEP_CONNECTION);
        loop {
            // It counts as idle from under the dispatcher's lock, so that it misses no job.
            let job = self.dispatch(|dispatcher, now| {
                let job = dispatcher.take(now, usize::MAX);
                workers.idle.fetch_add(job.is_none().into(), SeqCst);
                job
            });
            if job.is_some() {
                return job;
            }
            let woken = tokio::select! {
                biased;
                () = workers.job_for_idle.notified() => true,
                () = self.database.asked_back() => false,
                () = tokio::time::sleep_until(until) => false,
            };
            workers.idle.fetch_sub(1, SeqCst);
            if !woken {
                return None;
            }
        }
    }

    /// Runs `job`, and those that follow, on one connection.
    pub(crate) async fn serve<J: Jobs>(
        &self,
        mut connection: PooledConnection,
        job: Job,
        jobs: &mut J,
    ) {
        let (schema, mode, started) = (&self.database.schema, self.mode_of(&job), Instant::now());
        // Transactions begin and end in statements of the library's own, to save round trips. To
        // sqlx this one stays open throughout, so that a handler's own `begin()` makes a savepoint.
        let lost = match in_time(connection.raw().begin_with(schema.sql(mode.begin()))).await {
            Err(error) => Some((job, error.into(), started)),
            Ok(mut tx) => {
                let mut session = Session::begun(schema.on(&mut tx), mode, J::ARE_MANY);
                let lost = self.run_jobs(&mut session, job, jobs).await;
                // Without a transaction to end, the server would log a warning.
                let reset = async {
                    schema
                        .on(&mut tx)
                        .run("BEGIN")
                        .await
                        .and(tx.rollback().await)
                };
                if lost.is_none() && in_time(reset).await.is_err() {
                    return;
                }
                lost
            }
        };
        match lost {
            None => connection.release(),
            Some((job, aborted, started)) => {
                drop(connection);
                self.recover(job, aborted, started).await;
            }
        }
    }

    /// Returns when there is no more work, or with the job that has lost the connection.
    async fn run_jobs(
        &self,
        session: &mut Session<'_>,
        mut job: Job,
        jobs: &mut impl Jobs,
    ) -> Option<(Job, Aborted, Instant)> {
        loop {
            let started = Instant::now();
            job.deliveries
                .iter_mut()
                .for_each(|delivery| self.prepare(delivery));
            let successor = match self.run_job(session, &job).await {
                Ok(committed) => self.finish(job, committed, jobs),
                Err(mut aborted) => {
                    if !self.roll_back(session, &job, &mut aborted).await {
                        return Some((job, aborted, started));
                    }
                    self.recover(job, aborted, started).await;
                    None
                }
            };
            // Or else every connection would keep the room for its largest batch.
            session.db.connection.shrink_buffers();
            let next = match successor {
                None => jobs.next(false).await,
                successor => successor,
            };
            if let Some(next) = next {
                job = next;
                continue;
            }
            // If this fails, so does the statement with which `serve` checks the connection.
            in_time(session.rest()).await.ok()?;
            job = jobs.next(true).await?;
        }
    }

    fn prepare(&self, delivery: &mut Delivery) {
        let Some(own) = self.registry.own(&delivery.target) else {
            return;
        };
        // Storing an event runs none of its handler's code, which may be what crashes the process.
        if matches!(delivery.result, Some(HandlerResult::Deferred(_))) {
            return;
        }
        self.tracer
            .open(&mut delivery.span, &mut delivery.event, own);
        if delivery.key.is_none() {
            // The transition reports an error.
            delivery.key = find_key(&self.registry, own, &delivery.event)
                .ok()
                .flatten();
        }
    }

    /// Gives the job that the connection's open transaction is for, if it was taken before the commit.
    fn finish(&self, mut job: Job, committed: Committed, jobs: &mut impl Jobs) -> Option<Job> {
        job.was_too_large = committed.ran_out_of_time;
        let successor = self.dispatch(|dispatcher, now| {
            dispatcher.finish_and_go_on(job, committed.dispositions, now)
        });
        self.progress.notify_waiters();
        committed.calls.into_iter().for_each(|call| jobs.call(call));
        successor
    }

    /// Makes an outside call, and submits its result to be recorded.
    pub(crate) async fn make_call(
        &self,
        OutsideCall {
            slot,
            mut delivery,
            call,
        }: OutsideCall,
    ) {
        let Target::Own(handler) = delivery.target else {
            unreachable!("only a handler of this build can run")
        };
        delivery.result = Some(result_of(self.call_outside(handler, &call).await));
        self.dispatch(|dispatcher, now| dispatcher.end_call(slot, delivery, now));
    }
}
