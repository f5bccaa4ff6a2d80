//! What a service can do next, and the faults that may strike while it does.

use anyhow::{Result, bail};

use super::{Hazard, broker::Mishap, world::World};

/// Without a seed, the first in this order goes first.
#[derive(Clone, Copy)]
pub(super) enum Action {
    Work,
    Arrive(usize),
    Schedule,
    Relay,
    Consume,
}

impl Action {
    pub fn kind(self) -> u8 {
        match self {
            Self::Work => 0,
            Self::Arrive(_) => 1,
            Self::Schedule => 2,
            Self::Relay => 3,
            Self::Consume => 4,
        }
    }
}

impl World {
    pub async fn act(&mut self, action: Action, n: usize) -> Result<()> {
        let crashes = self.nodes[n].can_crash() && self.dice.strikes(Hazard::Crashes);
        self.nodes[n].pass_time(self.dice.delay());
        let moment = match action {
            Action::Work => self.work(n, crashes).await?,
            Action::Arrive(index) => {
                self.arrive(index).await?;
                "between a call and the record of its outcome"
            }
            Action::Schedule => {
                if self.nodes[n].schedule(self.now).await? {
                    self.look(n).await?;
                }
                "with due rows in hand"
            }
            Action::Relay => {
                self.relay(n, crashes).await?;
                "between publishing and deleting"
            }
            Action::Consume => {
                self.consume(n).await;
                "with records in hand"
            }
        };
        if crashes && self.nodes[n].can_crash() {
            self.abandon_calls(n);
            self.abandon_commands(n);
            self.nodes[n].restart().await?;
            let again = self.nodes[n].inbox.rewind(&mut self.dice);
            self.remark(
                n,
                None,
                format!("crashes {moment}; records to read again: {again}"),
            );
            self.look(n).await?;
        }
        Ok(())
    }

    /// Runs one transaction. Returns where in it a crash would have come.
    pub async fn work(&mut self, n: usize, crashes: bool) -> Result<&'static str> {
        let node = &self.nodes[n];
        let Some(job) = node.take_job(self.dice.batch()) else {
            return Ok("with nothing in hand");
        };
        let handlers = &node.engine.registry.handlers;
        let writes = job.handler.is_some_and(|own| !handlers[own].is_outside());
        let cut = crashes && writes && self.dice.one_in(2);
        let victim = &job.deliveries[self.dice.below(job.deliveries.len())];
        let stumbles = writes && !victim.is_command() && self.dice.strikes(Hazard::Failures);
        node.taps.lock().stumble = stumbles.then(|| victim.event.saga.clone());
        node.taps.lock().crash = cut;

        let calls = node.serve(job).await?;
        let was_cut = cut && !std::mem::take(&mut node.taps.lock().crash);
        self.look(n).await?;
        calls.into_iter().for_each(|call| self.launch(n, call));
        Ok(match was_cut {
            true => "in mid-transaction",
            false => "between a commit and its acknowledgement",
        })
    }

    async fn relay(&mut self, n: usize, crashes: bool) -> Result<()> {
        let mishap = match () {
            () if crashes => Some(Mishap::Unacknowledged),
            () if self.dice.one_in(3) && self.dice.strikes(Hazard::Failures) => {
                self.remark(n, None, "Kafka refuses a record");
                Some(Mishap::Refused)
            }
            () => None,
        };
        let postbox = self.nodes[n].postbox.clone();
        *postbox.mishap.lock() = mishap;
        if !self.nodes[n].relay.step().await? {
            bail!("the relay of `{}` finds no events", self.nodes[n].name);
        }
        let records = std::mem::take(&mut *postbox.records.lock());
        for (topic, record) in records {
            self.publish(&topic, record);
        }
        self.look(n).await
    }

    async fn consume(&mut self, n: usize) {
        let node = &mut self.nodes[n];
        let letters = node.inbox.take(&mut self.dice);
        node.consume(letters).await;
        if self.dice.strikes(Hazard::Duplicates) {
            let letter = node.inbox.repeat(&mut self.dice).clone();
            if let Ok(Some(event)) = node.read(&letter) {
                self.remark(
                    n,
                    Some(&event.saga),
                    format!("will get {} again", event.name),
                );
            }
        }
    }
}
