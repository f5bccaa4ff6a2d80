//! What follows a transaction that failed: its rollback, and what becomes of its deliveries.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, timeout};

use super::{
    Engine,
    classify::{Aborted, EndedTransaction, Fault, failure},
    invoke::timed_out,
    session::Session,
};
use crate::{
    delivery::{Deferral, Delivery, HandlerResult, SubmitError},
    dispatcher::{Disposition, Job},
    store::{CHECK_GUARD, in_time},
};

/// The wait before trying the database again.
const OUTAGE: Duration = Duration::from_millis(200);

/// A database that takes longer to answer is as good as away.
const PROBE: Duration = Duration::from_secs(1);

/// How often a deadlock or the like is run again for free.
const FREE_RERUNS: u32 = 20;

/// A command stops waiting for the database after this many tries, or about two seconds.
const COMMAND_TRIES: u32 = 10;

const AT_ONCE: Disposition = Disposition::RunAgain(Duration::ZERO);

impl Engine {
    /// Ends a failed transaction, and corrects its fault by what that shows. Returns whether the
    /// connection can be used again.
    pub(super) async fn roll_back(
        &self,
        session: &mut Session<'_>,
        job: &Job,
        aborted: &mut Aborted,
    ) -> bool {
        let was_cut_off = matches!(aborted.fault, Fault::Timeout(_));
        match aborted.fault {
            Fault::Outage(_) | Fault::EndedTransaction => return false,
            Fault::Timeout(_) => {
                if let Some(blocker) = self.cancel_statement(session.pid).await {
                    aborted.fault = Fault::Blocked(Some(blocker));
                }
            }
            _ => {}
        }
        if session.is_in_handler {
            // A handler that fails may have ended the transaction first, or lost its connection,
            // which its own error need not show. One that panicked may have left a query running.
            match timeout(PROBE, check_guard(session)).await {
                Ok(Some(fault)) => aborted.fault = fault,
                Ok(None) if !was_cut_off => {
                    return self.end_transaction(session, job, aborted).await;
                }
                Ok(None) => {}
                Err(_) => _ = self.cancel_statement(session.pid).await,
            }
            return false;
        }
        self.end_transaction(session, job, aborted).await
    }

    async fn end_transaction(
        &self,
        session: &mut Session<'_>,
        job: &Job,
        aborted: &Aborted,
    ) -> bool {
        // sqlx has forgotten the stale statement. But a pooler keeps its own copy in the server's
        // session, for all of its clients, so if the error comes again that session has to go.
        let again = job.deliveries.iter().any(|delivery| delivery.reruns > 0);
        let statements = match aborted.fault {
            Fault::StaleStatement if again => {
                "ROLLBACK; SELECT pg_terminate_backend(pg_backend_pid())"
            }
            _ => "ROLLBACK",
        };
        in_time(session.db.run(statements)).await.is_ok()
    }

    pub(super) async fn recover(
        &self,
        mut job: Job,
        Aborted {
            fault,
            blamed,
            each_is_at_fault,
        }: Aborted,
        started: Instant,
    ) {
        let handler_ran = !blamed.is_empty();
        let blamed = if handler_ran {
            blamed
        } else {
            (0..job.deliveries.len()).collect()
        };
        let is_outage = self.is_outage(&fault, handler_ran, started).await;
        let half = blamed.len().div_ceil(2);

        // A lock that is known to hold up only some events says nothing about the size of their batch.
        let is_singled_out =
            matches!(fault, Fault::Blocked(_)) && blamed.len() < job.deliveries.len();
        job.was_too_large = handler_ran
            && !is_outage
            && !is_singled_out
            && !matches!(fault, Fault::EndedTransaction);
        let mut dispositions: Vec<_> = job.deliveries.iter().map(|_| AT_ONCE).collect();
        match fault {
            Fault::Failed(error) if each_is_at_fault => {
                dispositions[blamed[0]] = fail(&mut job.deliveries[blamed[0]], error)
            }
            fault => {
                for &n in &blamed {
                    let delivery = &mut job.deliveries[n];
                    dispositions[n] = match is_outage {
                        true => wait(delivery, OUTAGE, "the database is unavailable"),
                        false if each_is_at_fault => after_own_fault(delivery, &fault),
                        false if handler_ran || blamed.len() > 1 => {
                            after_shared_fault(delivery, &fault, handler_ran, half)
                        }
                        false => self.after_refused_statement(delivery, &fault),
                    };
                }
            }
        }
        self.dispatch(|dispatcher, now| dispatcher.finish(job, dispositions, now));
        self.progress.notify_waiters();
    }

    /// Whether the database is to blame. A killed connection looks like a stopped server, and a slow
    /// handler like a frozen one, so in those cases the database is asked.
    async fn is_outage(&self, fault: &Fault, handler_ran: bool, started: Instant) -> bool {
        let is_away = match fault {
            Fault::DiskFull => {
                self.health.disk_is_full();
                true
            }
            Fault::Outage(_) if !handler_ran => true,
            // An outage during this attempt excuses it. Don't record it as a new outage, or hung
            // handlers would keep excusing each other.
            Fault::Outage(_) | Fault::Timeout(_) if self.health.troubled_since(started) => {
                return true;
            }
            Fault::Outage(_) | Fault::Timeout(_) => self.check_database(PROBE).await.is_err(),
            _ => false,
        };
        if is_away {
            self.health.stumbled();
        }
        is_away
    }

    /// No handler ran, so the database has refused a statement of the library's for this delivery.
    fn after_refused_statement(&self, delivery: &mut Delivery, fault: &Fault) -> Disposition {
        match fault {
            Fault::OutOfMemory => wait(delivery, OUTAGE, OUT_OF_MEMORY),
            Fault::Blocked(_) => wait(delivery, OUTAGE, "the saga's rows are locked"),
            Fault::Failed(error) => self.try_again_later(delivery, &failure(error).error),
            _ if delivery.reruns < FREE_RERUNS => rerun(delivery),
            Fault::Conflict(error) => self.try_again_later(delivery, &failure(error).error),
            _ => self.try_again_later(delivery, STALE_STATEMENT),
        }
    }

    fn try_again_later(&self, delivery: &mut Delivery, error: &str) -> Disposition {
        self.health.complain(&error);
        wait(delivery, 5 * OUTAGE, error)
    }
}

const STALE_STATEMENT: &str = "a prepared statement keeps going stale";
const OUT_OF_MEMORY: &str = "the database is out of memory, or its lock table is full";

/// The fault that the state of the transaction shows, if it is not merely aborted.
async fn check_guard(session: &mut Session<'_>) -> Option<Fault> {
    match session.db.run(CHECK_GUARD).await.map_err(Fault::of_library) {
        Err(fault @ (Fault::EndedTransaction | Fault::Outage(_))) => Some(fault),
        _ => None,
    }
}

/// This delivery's handler ran alone, so the fault is its own.
fn after_own_fault(delivery: &mut Delivery, fault: &Fault) -> Disposition {
    let has_reruns = delivery.reruns + 1 < FREE_RERUNS;
    match fault {
        Fault::Blocked(Some(blocker)) if delivery.is_command() => {
            Disposition::Blocked(blocker.clone())
        }
        Fault::Blocked(None) if delivery.is_command() => Disposition::RunAgain(OUTAGE),
        Fault::Blocked(blocker) => record(
            delivery,
            HandlerResult::Deferred(Deferral::Lock(blocker.clone())),
        ),
        Fault::EndedTransaction => fail(delivery, EndedTransaction.into()),
        Fault::Timeout(limit) => fail(delivery, timed_out(*limit)),
        Fault::Outage(error) if lost_connection_before(delivery) => {
            let why = format!("the handler keeps losing its connection: {error}");
            match delivery.is_command() {
                // The connection may have been lost during its commit.
                true => Disposition::Finished(Err(SubmitError::Unavailable(why))),
                false => fail(delivery, anyhow!(why)),
            }
        }
        Fault::Outage(_) => AT_ONCE,
        // Each connection of a pooler may have the stale statement, and there may be many.
        Fault::StaleStatement if delivery.reruns < 50 * FREE_RERUNS => rerun(delivery),
        Fault::StaleStatement => fail(delivery, anyhow!(STALE_STATEMENT)),
        Fault::Conflict(_) if has_reruns => rerun(delivery),
        Fault::OutOfMemory | Fault::DiskFull if has_reruns => {
            delivery.reruns += 1;
            wait(delivery, OUTAGE, OUT_OF_MEMORY)
        }
        Fault::OutOfMemory | Fault::DiskFull => fail(delivery, anyhow!(OUT_OF_MEMORY)),
        Fault::Conflict(error) | Fault::Failed(error) => fail(delivery, anyhow!("{error:#}")),
    }
}

/// Any of several deliveries may be the cause, so their batch is split until that stands alone.
fn after_shared_fault(
    delivery: &mut Delivery,
    fault: &Fault,
    handler_ran: bool,
    half: usize,
) -> Disposition {
    delivery.max_batch = match fault {
        // Nothing says for which of them the handler wrote afterwards.
        Fault::EndedTransaction if handler_ran => return fail(delivery, EndedTransaction.into()),
        Fault::Outage(_) if !lost_connection_before(delivery) => return AT_ONCE,
        Fault::StaleStatement => return rerun(delivery),
        Fault::Conflict(_) if delivery.reruns < 2 => return rerun(delivery),
        // Halving would wait out the timeout again at each level.
        Fault::Timeout(_) => 1,
        _ => half,
    };
    AT_ONCE
}

fn lost_connection_before(delivery: &mut Delivery) -> bool {
    delivery.lost_connections += 1;
    delivery.lost_connections > 1
}

fn rerun(delivery: &mut Delivery) -> Disposition {
    delivery.reruns += 1;
    AT_ONCE
}

/// A command's failure goes to its sender.
fn fail(delivery: &mut Delivery, error: anyhow::Error) -> Disposition {
    match delivery.is_command() {
        true => Disposition::Finished(Err(SubmitError::Failed(error))),
        false => record(delivery, HandlerResult::Failed(failure(&error))),
    }
}

/// Has a later transaction record the result, with others of its kind.
fn record(delivery: &mut Delivery, result: HandlerResult) -> Disposition {
    (delivery.result, delivery.max_batch) = (Some(result), usize::MAX);
    AT_ONCE
}

fn wait(delivery: &mut Delivery, delay: Duration, why: &str) -> Disposition {
    delivery.waits += 1;
    match delivery.is_command() && delivery.waits > COMMAND_TRIES {
        true => Disposition::Finished(Err(SubmitError::Unavailable(why.to_owned()))),
        false => Disposition::RunAgain(delay),
    }
}
