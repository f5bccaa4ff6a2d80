//! A transaction's writes: their commit, and all that follows from it.

use std::time::Duration;

use sqlx::PgConnection;

use super::{Delivery, Engine};
use crate::{
    decide::{Head, Micros},
    event::{Effects, Ending},
    signals::RIDE,
    store::{Closing, Writes},
};

/// A transaction's writes, and what is to be done once they have committed.
#[derive(Default)]
pub(crate) struct Ledger {
    pub writes: Writes,
    /// Rows that were written as already taken by this instance.
    pub follow: Vec<Delivery>,
    pub ended: Vec<Ended>,
    /// For each saga whose last undo here is done, the time since its start.
    pub undone: Vec<Micros>,
    /// How soon a row is due that the scheduler has not seen.
    pub due_in: Option<Duration>,
}

/// A saga whose end this service has just seen.
pub(crate) struct Ended {
    pub saga: String,
    pub head: Head,
    pub at: Micros,
    pub ending: Ending,
    pub effects: Effects,
}

impl Engine {
    /// Runs `first`, then writes and commits `ledger`, and sets off all that follows from it.
    pub(crate) async fn commit(
        &self,
        db: &mut PgConnection,
        ledger: Ledger,
        first: &'static str,
        guarded: bool,
    ) -> sqlx::Result<()> {
        let closing = Closing {
            first,
            guarded,
            logged: self.logs_statements,
        };
        let advanced = ledger.writes.commit(db, closing).await?;
        for (topic, urgent) in ledger.writes.topics() {
            let patience = if urgent { Duration::ZERO } else { RIDE };
            self.signals.publish(topic, patience);
        }
        if let Some(delay) = ledger.due_in {
            self.signals.due_in(delay);
        }
        ledger
            .undone
            .into_iter()
            .for_each(|window| self.meters.undone(window));
        for ended in ledger.ended {
            let took = ended.at - ended.head.started;
            self.meters.ended(ended.ending, took);
            self.waiters
                .ended(&ended.saga, Some(ended.ending), ended.effects);
        }
        self.submit(ledger.follow);
        self.submit_rows(advanced);
        Ok(())
    }
}
