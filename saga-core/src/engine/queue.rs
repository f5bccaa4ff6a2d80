//! Deliveries in memory: one at a time for each saga, in order, and fairly among handlers.

use std::{
    collections::{HashMap, HashSet, VecDeque, hash_map::Entry},
    time::Duration,
};

use tokio::time::Instant;

use super::{Claim, Delivery, Origin, Stage, Target, lane::Lane};
use crate::manifest::Registry;

/// The consumer stops reading while this many of its deliveries, or bytes, are unfinished.
const MAX_RECORDS: usize = 4096;
const MAX_BYTES: usize = 16 << 20;

/// A handler that takes fewer than `SLOW_RATE` deliveries in `SLOW_CHECK`, while one waits that
/// long, has its records stored, so that they do not fill the room that other handlers need.
const SLOW_CHECK: Duration = Duration::from_secs(1);
const SLOW_RATE: usize = 200;

// The lanes that come before the handlers' own.
const SUSPECTS: usize = 0;
const BOOKS: usize = 1;
const ENDINGS: usize = 2;
const FENCES: usize = 3;
const HANDLERS: usize = 4;

/// The deliveries of one transaction. No two are of one saga.
pub(crate) struct Job {
    pub lane: usize,
    /// The handler that it may run. With none, it only keeps the books.
    pub handler: Option<usize>,
    pub deliveries: Vec<Delivery>,
}

pub(crate) struct Queue {
    lanes: Vec<Lane>,
    /// Each saga that has a delivery ready or running, with those behind it.
    sagas: HashMap<String, VecDeque<Delivery>>,
    delayed: Vec<(Instant, Delivery)>,
    claims: HashSet<Claim>,
    records: usize,
    bytes: usize,
    pub commands: usize,
    /// Shutting down: nothing lingers, and no outside call starts.
    pub stopping: bool,
    turn: usize,
    checked: Instant,
}

impl Queue {
    pub fn new(registry: &Registry, workers: usize) -> Self {
        let own = registry
            .handlers
            .iter()
            .map(|handler| Lane::of(handler, workers));
        Self {
            lanes: [
                Lane::suspects(),
                Lane::books(),
                Lane::endings(),
                Lane::endings(),
            ]
            .into_iter()
            .chain(own)
            .collect(),
            sagas: HashMap::new(),
            delayed: Vec::new(),
            claims: HashSet::new(),
            records: 0,
            bytes: 0,
            commands: 0,
            stopping: false,
            turn: 0,
            checked: Instant::now(),
        }
    }

    /// Drops every delivery that is not running, and takes no more commands.
    pub fn abandon(&mut self) {
        self.stopping = true;
        self.sagas.clear();
        self.delayed.clear();
        self.lanes.iter_mut().for_each(|lane| lane.ready.clear());
    }

    pub fn has_room(&self) -> bool {
        self.records < MAX_RECORDS && self.bytes < MAX_BYTES
    }

    /// Whether a new local event can go straight to its handler. Else it waits in its table.
    pub fn has_room_for(&self, target: &Target) -> bool {
        let Target::Own(handler) = target else {
            return true;
        };
        let lane = &self.lanes[HANDLERS + handler];
        let most = if lane.slow {
            lane.appetite()
        } else {
            MAX_RECORDS / 2
        };
        lane.direct < most && self.bytes < MAX_BYTES / 2
    }

    pub fn is_empty(&self) -> bool {
        self.sagas.is_empty() && self.lanes.iter().all(|lane| lane.running == 0)
    }

    /// How many more due rows to take for this handler: none until it has room for a good many.
    pub fn room_for_rows(&self, handler: usize, probing: bool) -> usize {
        let lane = &self.lanes[HANDLERS + handler];
        if probing {
            return usize::from(lane.rows == 0);
        }
        let hungry = lane.rows <= lane.appetite() / 2 && (lane.rows == 0 || self.bytes < MAX_BYTES);
        if hungry {
            lane.appetite() - lane.rows
        } else {
            0
        }
    }

    pub fn push(&mut self, delivery: Delivery) {
        // A row is taken again if it waits here for longer than its claim.
        let twice = delivery
            .claim()
            .is_some_and(|claim| !self.claims.insert(claim));
        if twice && matches!(delivery.stage, Stage::New) {
            return;
        }
        self.count(&delivery, 1);
        match self.sagas.entry(delivery.event.saga.clone()) {
            Entry::Occupied(mut behind) => behind.get_mut().push_back(delivery),
            Entry::Vacant(saga) => {
                saga.insert(VecDeque::new());
                self.lanes[lane_of(&delivery)].ready.push_back(delivery);
            }
        }
    }

    /// Takes a delivery that has left its lane off the books, and lets its saga's next one go.
    pub fn remove(&mut self, delivery: &Delivery) {
        self.uncount(delivery);
        if let Some((saga, mut behind)) = self.sagas.remove_entry(&delivery.event.saga)
            && let Some(next) = behind.pop_front()
        {
            self.lanes[lane_of(&next)].ready.push_back(next);
            self.sagas.insert(saga, behind);
        }
    }

    /// Puts `next` in the place of a delivery that has left its lane, ahead of all others.
    pub fn replace(&mut self, delivery: &Delivery, next: Delivery) {
        self.uncount(delivery);
        self.claims.extend(next.claim());
        self.count(&next, 1);
        self.again(next, Duration::ZERO);
    }

    fn uncount(&mut self, delivery: &Delivery) {
        self.count(delivery, -1);
        if let Some(claim) = delivery.claim() {
            self.claims.remove(&claim);
        }
    }

    /// Puts a delivery back, first in its lane, now or after `delay`.
    pub fn again(&mut self, delivery: Delivery, delay: Duration) {
        if delay.is_zero() {
            self.lanes[lane_of(&delivery)].ready.push_front(delivery);
        } else {
            self.delayed.push((Instant::now() + delay, delivery));
        }
    }

    fn count(&mut self, delivery: &Delivery, sign: isize) {
        let add = |count: &mut usize, amount: usize| {
            *count = count.wrapping_add_signed(sign * amount as isize)
        };
        add(&mut self.bytes, delivery.event.data.len());
        match (&delivery.origin, &delivery.target) {
            (Origin::Record(_), _) => add(&mut self.records, 1),
            (Origin::Command(_), _) => add(&mut self.commands, 1),
            (Origin::Row(_), Target::Own(handler)) => {
                let lane = &mut self.lanes[HANDLERS + handler];
                add(
                    if delivery.scheduled {
                        &mut lane.rows
                    } else {
                        &mut lane.direct
                    },
                    1,
                );
            }
            (Origin::Row(_), _) => {}
        }
    }

    pub fn next_lane(&self, now: Instant) -> Option<usize> {
        let suspects = &self.lanes[SUSPECTS];
        if suspects.running > 0 || !suspects.ready.is_empty() {
            return self
                .lanes
                .iter()
                .all(|lane| lane.running == 0)
                .then_some(SUSPECTS);
        }
        (1..=self.lanes.len())
            .map(|n| (self.turn + n) % self.lanes.len())
            .find(|n| {
                let lane = &self.lanes[*n];
                lane.can_start(now, self.stopping) && !(self.stopping && lane.outside)
            })
    }

    pub fn has_job(&self) -> bool {
        self.next_lane(Instant::now()).is_some()
    }

    /// The next job, of at most `most` deliveries. Call [`release`](Self::release) after it.
    pub fn take(&mut self, now: Instant, most: usize) -> Option<Job> {
        let lane = self.next_lane(now)?;
        self.turn = lane;
        let (deliveries, screen) = self.lanes[lane].take(now, most);
        let handler = match deliveries[0].target {
            Target::Own(handler) if ![BOOKS, FENCES].contains(&lane) && !screen => Some(handler),
            _ => None,
        };
        Some(Job {
            lane,
            handler,
            deliveries,
        })
    }

    /// Ends a job of `size` deliveries, of which `calls` go on as outside calls.
    pub fn release(&mut self, lane: usize, size: usize, calls: usize, screen_next: bool) {
        let lane = &mut self.lanes[lane];
        lane.running = lane.running + calls - if lane.outside { size } else { 1 };
        lane.screen = screen_next && !lane.outside;
        lane.rest(size);
    }

    /// The `n_th` event of this plain handler's batch took this long.
    pub fn took(&mut self, handler: usize, n_th: usize, time: Duration) {
        self.lanes[HANDLERS + handler].tempo.took(n_th, time);
    }

    pub fn release_call(&mut self, lane: usize) {
        self.lanes[lane].running -= 1;
    }

    /// Lets time pass. Nothing is shelved unless the database is `healthy`, since all is slow then.
    pub fn tick(&mut self, now: Instant, healthy: bool) {
        let due: Vec<_> = self.delayed.extract_if(.., |(at, _)| *at <= now).collect();
        for (_, delivery) in due.into_iter().rev() {
            self.again(delivery, Duration::ZERO);
        }
        let check = now >= self.checked + SLOW_CHECK;
        if check {
            self.checked = now;
        }
        let crowded = self.records > MAX_RECORDS / 4 || self.bytes > MAX_BYTES / 4;
        let (common, own) = self.lanes.split_at_mut(HANDLERS);
        for lane in own {
            if check {
                lane.slow = std::mem::take(&mut lane.taken) < SLOW_RATE
                    && lane
                        .ready
                        .front()
                        .is_some_and(|first| now > first.queued_at + SLOW_CHECK);
            }
            if lane.slow && healthy && crowded {
                // Its first stay, so that it has work until the scheduler brings the rest back.
                for mut delivery in lane.ready.split_off(lane.appetite().min(lane.ready.len())) {
                    if let (Origin::Record(_), Stage::New) = (&delivery.origin, &delivery.stage) {
                        delivery.stage = Stage::Shelve;
                        common[BOOKS].ready.push_back(delivery);
                    } else {
                        lane.ready.push_back(delivery);
                    }
                }
            }
        }
    }
}

fn lane_of(delivery: &Delivery) -> usize {
    match (&delivery.target, &delivery.stage) {
        (Target::Ending, _) => ENDINGS,
        (Target::Own(_), Stage::New | Stage::Counted) if delivery.suspect => SUSPECTS,
        (Target::Own(_), Stage::New) if delivery.unhurried => FENCES,
        (Target::Own(handler), Stage::New | Stage::Counted) => HANDLERS + handler,
        _ => BOOKS,
    }
}
