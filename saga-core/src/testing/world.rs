//! The services, the clock, and the loop that picks what happens next.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    Hazard, Timeline,
    actions::Action,
    calls::Flight,
    dice::Dice,
    inputs::Input,
    node::Node,
    timeline::{Line, What},
};
use crate::{SubmitError, store::testing as store, transition::Micros};

/// An input that is waiting for its moment lets a retry or a lease this near go first.
const SOON: Micros = 120_000_000;

pub(super) struct World {
    pub nodes: Vec<Node>,
    pub dice: Dice,
    pub log: Arc<Mutex<Timeline>>,
    pub started: Micros,
    pub now: Micros,
    pub flights: Vec<Flight>,
    /// The idempotency keys of calls whose every attempt goes wrong.
    pub troubled: HashSet<String>,
    /// In the order of their times.
    pub inputs: Vec<Input>,
    pub sent: usize,
    pub offset: usize,
    /// Why the command that the test waits for failed.
    pub refusal: Option<SubmitError>,
    /// Each with its saga.
    pub failed_commands: Vec<(String, String)>,
}

impl World {
    pub fn new(nodes: Vec<Node>, dice: Dice, now: Micros) -> Self {
        Self {
            nodes,
            dice,
            log: Arc::default(),
            started: now,
            now,
            flights: Vec::new(),
            troubled: HashSet::new(),
            inputs: Vec::new(),
            sent: 0,
            offset: 0,
            refusal: None,
            failed_commands: Vec::new(),
        }
    }

    pub fn time(&self) -> Timestamp {
        Timestamp::from_microsecond(self.now).expect("the clock is within this millennium")
    }

    /// Does all that can be done up to `until`, moving the clock at most `jumps` times.
    pub async fn run(&mut self, until: Micros, mut jumps: usize) -> Result<()> {
        self.look_at_all().await?;
        let most_steps = 5_000 + 200 * (self.sent + self.log.lock().0.len());
        loop {
            let mut steps = 0;
            while self.step(until).await? {
                steps += 1;
                ensure!(
                    steps < most_steps,
                    "the services do not come to rest in {steps} steps: do handlers answer each other for ever?"
                );
            }
            match self.wakes().min().filter(|at| *at <= until && jumps > 0) {
                Some(at) => self.rest_until(at).await?,
                None => return Ok(()),
            }
            jumps -= 1;
        }
    }

    /// Moves the clock while there is nothing to do, which is also when old sagas are purged.
    pub async fn rest_until(&mut self, at: Micros) -> Result<()> {
        self.set_clock(at).await?;
        for n in 0..self.nodes.len() {
            let purged = self.nodes[n].purge(self.started, at).await?;
            if purged > 0 {
                self.remark(n, None, format!("purges {purged} of its ended sagas"));
            }
        }
        Ok(())
    }

    async fn set_clock(&mut self, at: Micros) -> Result<()> {
        self.now = at;
        for node in &mut self.nodes {
            store::set_clock(&mut node.database.db, at).await?;
        }
        Ok(())
    }

    /// The later times at which something is due.
    fn wakes(&self) -> impl Iterator<Item = Micros> {
        let agendas = self.nodes.iter().map(|node| &node.agenda);
        (agendas
            .flat_map(|own| [own.row, own.timer, own.relay])
            .flatten())
        .chain(self.flights.iter().map(|flight| flight.from))
        .chain(self.inputs.iter().map(|input| input.from))
        .filter(|at| *at > self.now)
    }

    fn actions(&self) -> Vec<(Action, usize)> {
        let due = |at: Option<Micros>| at.is_some_and(|at| at <= self.now);
        let mut actions = Vec::new();
        for (n, node) in self.nodes.iter().enumerate() {
            let possible = [
                node.has_job().then_some(Action::Work),
                (due(node.agenda.row) || node.has_released()).then_some(Action::Schedule),
                due(node.agenda.relay).then_some(Action::Relay),
                (!node.inbox.unread.is_empty()).then_some(Action::Consume),
            ];
            actions.extend(possible.into_iter().flatten().map(|action| (action, n)));
        }
        for (index, flight) in self.flights.iter().enumerate() {
            actions.extend(due(Some(flight.from)).then_some((Action::Arrive(index), flight.node)));
        }
        actions.sort_by_key(|(action, _)| action.kind());
        actions
    }

    /// Does one thing, if there is any to do at this time.
    pub async fn step(&mut self, until: Micros) -> Result<bool> {
        self.collect_answers();
        let (actions, inputs) = (self.actions(), self.ready_inputs());
        if let Some((index, patience)) = inputs.into_iter().min_by_key(|(_, left)| *left) {
            let soon = self.wakes().any(|at| at <= until.min(self.now + SOON));
            let lingers = soon && patience > 0 && self.dice.allows(Hazard::TimerRaces);
            if actions.is_empty() && lingers && self.dice.one_in(2) {
                let at = self.wakes().min().unwrap_or(self.now);
                return self.set_clock(at).await.map(|()| true);
            }
            if actions.is_empty() || patience == 0 && self.dice.seeded {
                self.send(index);
                return Ok(true);
            }
        }
        if actions.is_empty() {
            return Ok(false);
        }
        if !self.race(until).await? {
            let kinds = actions.iter().map(|(action, n)| (action.kind(), *n));
            let (action, n) = actions[self.dice.pick(kinds)];
            self.act(action, n).await?;
        }
        Ok(true)
    }

    /// Perhaps lets time pass although there is work to do. Returns whether it did.
    async fn race(&mut self, until: Micros) -> Result<bool> {
        let limit = (self.flights.iter()).fold(until, |limit, flight| limit.min(flight.by));
        let wakes: Vec<_> = self.wakes().filter(|at| *at <= limit).collect();
        if wakes.is_empty() || !self.dice.strikes(Hazard::TimerRaces) {
            return Ok(false);
        }
        let at = wakes[self.dice.below(wakes.len())];
        self.set_clock(at).await?;
        self.note(
            "".into(),
            None,
            What::Remark("time passes while work waits".into()),
        );
        Ok(true)
    }

    pub async fn look_at_all(&mut self) -> Result<()> {
        for n in 0..self.nodes.len() {
            self.look(n).await?;
        }
        Ok(())
    }

    pub async fn look(&mut self, n: usize) -> Result<()> {
        for (saga, entry) in self.nodes[n].look().await? {
            self.note(self.nodes[n].name.clone(), Some(saga), What::Entry(entry));
        }
        Ok(())
    }

    pub fn remark(&self, n: usize, saga: Option<&str>, text: impl Into<String>) {
        let (service, saga) = (self.nodes[n].name.clone(), saga.map(str::to_owned));
        self.note(service, saga, What::Remark(text.into()));
    }

    fn note(&self, service: Arc<str>, saga: Option<String>, what: What) {
        let at = Duration::from_micros((self.now - self.started).unsigned_abs());
        self.log.lock().0.push(Arc::new(Line {
            at,
            service,
            saga,
            what,
        }));
    }
}
