//! Every choice that a seed makes.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use crate::dispatcher::Budgets;

/// A kind of trouble that a seed causes, unless the test is [spared](super::Kit::spare) it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Hazard {
    /// A record arrives again, or a client sends a command again with the same key.
    Duplicates,
    /// A service loses all that it has in memory, at any point in its work.
    Crashes,
    /// A handler fails and is retried, or Kafka refuses a record.
    Failures,
    /// An outside call is slow, loses its answer, or times out and lands later.
    OutsideCalls,
    /// Time passes while work is waiting, so that a timer fires before a slow event arrives.
    TimerRaces,
}

impl Hazard {
    /// Each with its highest chance at one opportunity. Steps are many, and calls are few.
    const ALL: [(Self, f32); 5] = [
        (Self::Duplicates, 0.15),
        (Self::Crashes, 0.08),
        (Self::Failures, 0.2),
        (Self::OutsideCalls, 0.7),
        (Self::TimerRaces, 0.04),
    ];
}

/// How many faults each event or command from the test pays for.
const FAULTS_PER_INPUT: u32 = 4;

/// Without a seed it causes no trouble, and always takes the first choice.
pub(super) struct Dice {
    pub seeded: bool,
    rng: Rng,
    rates: BTreeMap<Hazard, f32>,
    faults_left: u32,
    /// How eager each kind of action is in each service. Some lag far behind the others.
    weights: BTreeMap<(u8, usize), u32>,
}

impl Dice {
    pub fn calm() -> Self {
        Self {
            seeded: false,
            rng: Rng::with_seed(0),
            rates: BTreeMap::new(),
            faults_left: 0,
            weights: BTreeMap::new(),
        }
    }

    /// Each seed leaves some hazards out, so that the others reach further.
    pub fn new(mut rng: Rng) -> Self {
        let rate = |(hazard, most)| (hazard, most * [0., 0.3, 0.6, 1.][rng.usize(..4)]);
        Self {
            seeded: true,
            rates: Hazard::ALL.map(rate).into(),
            rng,
            ..Self::calm()
        }
    }

    pub fn spare(&mut self, hazard: Hazard) {
        self.rates.remove(&hazard);
    }

    pub fn allows(&self, hazard: Hazard) -> bool {
        self.rates.contains_key(&hazard)
    }

    pub fn one_more_input(&mut self) {
        self.faults_left += FAULTS_PER_INPUT;
    }

    /// Whether `hazard` strikes now. Faults run out, so that every run comes to rest.
    pub fn strikes(&mut self, hazard: Hazard) -> bool {
        let rate = self.rates.get(&hazard).filter(|_| self.faults_left > 0);
        let strikes = rate.is_some_and(|rate| self.rng.f32() < *rate);
        self.faults_left -= u32::from(strikes);
        strikes
    }

    /// A number below `count`.
    pub fn below(&mut self, count: usize) -> usize {
        if self.seeded {
            self.rng.u64(..count as u64) as usize
        } else {
            0
        }
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.seeded && self.below(count) == 0
    }

    /// A time from `first` to `last`, and often one of the two.
    pub fn between(&mut self, first: i64, last: i64) -> i64 {
        [last, first, self.rng.i64(first..=last)][self.below(3)]
    }

    /// The most deliveries or records to take at once.
    pub fn batch(&mut self) -> usize {
        [500, 500, 1, 2, 3][self.below(5)]
    }

    /// Picks one of the actions, each given by its kind and its service.
    pub fn pick(&mut self, actions: impl Iterator<Item = (u8, usize)>) -> usize {
        if !self.seeded {
            return 0;
        }
        if self.one_in(30) {
            self.weights.clear();
        }
        let mut total = 0;
        let add = |action| {
            let weight = || [1, 8, 8, 64][self.rng.usize(..4)];
            total += *self.weights.entry(action).or_insert_with(weight);
            total
        };
        let sums: Vec<_> = actions.map(add).collect();
        let drawn = self.rng.u32(..total);
        sums.partition_point(|sum| *sum <= drawn)
    }

    /// Some seeds give a service so little memory that a few events make a backlog.
    pub fn budgets(&mut self) -> Budgets {
        match self.one_in(3) {
            true => Budgets {
                handler_bytes: self.below(2_000),
                most_prefetch: 1 + self.below(2),
                saga_events: self.below(3),
                ..Budgets::default()
            },
            false => Budgets::default(),
        }
    }

    /// How long a service's deliveries wait in memory before its next action.
    pub fn delay(&mut self) -> Duration {
        Duration::from_millis([0, 0, 1, 30, 600, 4_000][self.below(6)])
    }
}
