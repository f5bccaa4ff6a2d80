//! Workers that do as they are told, and that check each job which the dispatcher gives them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::super::*;
use crate::{
    delivery::{Origin, Receipt, Reply},
    event::{Effects, Envelope, EventType},
    handler::{Body, Spec},
    rows::RowSet,
};

pub const PLAIN: usize = 0;
pub const BATCHED: usize = 1;
pub const LIMITED: usize = 2;
pub const FUNCTIONS: [usize; 2] = [3, 4];
pub const CALL: usize = 5;

/// Each handler's `batch` and `concurrency`.
const LIMITS: [(usize, usize); 6] = [(1, 100), (5, 100), (1, 2), (4, 100), (6, 1), (3, 3)];

fn registry() -> Registry {
    let done = || Box::pin(async { Ok(Effects::default()) });
    let specs = LIMITS.iter().enumerate().map(|(n, (batch, concurrency))| {
        let spec = match n {
            CALL => Spec::handler(Body::outside(move |_| done())),
            _ if FUNCTIONS.contains(&n) => Spec::handler(Body::function(|_, _| {
                Ok(|_: &mut RowSet| Ok(Effects::default()))
            }))
            .batch(*batch),
            _ => Spec::handler(Body::plain(move |_, _| done())).batch(*batch),
        };
        let spec = spec.name(format!("h{n}")).concurrency(*concurrency);
        spec.takes([EventType::local("Event")])
    });
    Registry::new("test", &specs.collect::<Vec<_>>(), Default::default()).unwrap()
}

/// How many of a job's deliveries are for this handler.
pub fn share_of(job: &Job, handler: usize) -> usize {
    let targets = job.deliveries.iter().map(|own| &own.target);
    targets
        .filter(|target| **target == Target::Own(handler))
        .count()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Record,
    Row,
    Command,
}

/// How a job ends for the deliveries whose handler it runs.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Commits,
    Deadlocks,
    FindsDatabaseAway,
    FindsSagaBusy,
    MeetsLock,
}

pub struct Model {
    pub dispatcher: Dispatcher,
    pub now: Instant,
    pub jobs: Vec<Job>,
    pub calls: Vec<(CallSlot, Arc<Envelope>)>,
    /// The numbers of the events that were handled or stored, and how many of them were stored.
    left: HashSet<i64>,
    pub stored: usize,
    pub takes_successors: bool,
    last_record: HashMap<String, i64>,
    submitted: i64,
    receipt: Receipt,
    answers: Vec<oneshot::Receiver<SubmitResult>>,
}

impl Model {
    pub fn new(workers: usize, budgets: Budgets) -> Self {
        let now = Instant::now();
        Self {
            dispatcher: Dispatcher::new(&registry(), workers, budgets, now),
            now,
            jobs: Vec::new(),
            calls: Vec::new(),
            left: HashSet::new(),
            stored: 0,
            takes_successors: false,
            last_record: HashMap::new(),
            submitted: 0,
            receipt: Receipt::default(),
            answers: Vec::new(),
        }
    }

    fn delivery(&mut self, source: Source, saga: &str, handler: usize) -> Delivery {
        self.submitted += 1;
        let id = self.submitted;
        let origin = match source {
            Source::Record => self.receipt.one_more(),
            Source::Row => Origin::written(Claim { id, version: 0 }),
            Source::Command => {
                let (sender, answer) = oneshot::channel();
                self.answers.push(answer);
                Origin::Command(sender)
            }
        };
        let event = Envelope {
            saga: saga.to_owned(),
            id: id.to_string(),
            ..Envelope::default()
        };
        Delivery::new(event.into(), Target::Own(handler), origin)
    }

    /// Returns whether it was accepted.
    pub fn submit(&mut self, source: Source, saga: &str, handler: usize, queue: Queue) -> bool {
        let delivery = self.delivery(source, saga, handler);
        if source != Source::Command {
            self.dispatcher
                .submit(Delivery { queue, ..delivery }, self.now);
        } else if self.dispatcher.submit_command(delivery, self.now).is_err() {
            self.answers.pop();
            self.left.insert(self.submitted);
            return false;
        }
        true
    }

    /// One record for several handlers.
    pub fn submit_to_all(&mut self, saga: &str, handlers: &[usize]) {
        let mut first = None;
        for handler in handlers {
            let mut delivery = self.delivery(Source::Record, saga, *handler);
            delivery.event = first.get_or_insert(delivery.event).clone();
            self.dispatcher.submit(delivery, self.now);
        }
    }

    /// Starts every job that can start.
    pub fn start_jobs(&mut self) {
        while let Some(job) = self.dispatcher.take(self.now, usize::MAX) {
            self.jobs.push(job);
            self.check_jobs();
        }
        assert!(!self.dispatcher.has_job(self.now));
    }

    fn check_jobs(&self) {
        let (jobs, workers) = (&self.jobs, self.dispatcher.workers);
        assert!(jobs.len() <= workers);
        let mut sagas = HashSet::new();
        for delivery in jobs.iter().flat_map(|job| &job.deliveries) {
            assert!(
                sagas.insert(&delivery.event.saga),
                "a saga runs twice at once"
            );
        }
        for job in jobs {
            let in_lane = jobs
                .iter()
                .filter(|other| other.lane() == job.lane())
                .count();
            assert!(
                in_lane == 1 || in_lane < workers,
                "one lane has every worker"
            );
            assert!(job.lane() != SUSPECTS || in_lane == 1 && job.deliveries.len() == 1);
            if let Some(handler) = job.handler {
                let others = if FUNCTIONS.contains(&handler) {
                    &FUNCTIONS[..]
                } else {
                    &[handler]
                };
                assert!(others.iter().all(|n| share_of(job, *n) <= LIMITS[*n].0));
                assert_eq!(
                    others.iter().map(|n| share_of(job, *n)).sum::<usize>(),
                    job.deliveries.len()
                );
            }
        }
        for (handler, (_, concurrency)) in LIMITS.into_iter().enumerate() {
            let own = jobs
                .iter()
                .filter(|job| job.handler.is_some() && share_of(job, handler) > 0);
            let running = match handler {
                CALL => own.map(|job| job.deliveries.len()).sum::<usize>() + self.calls.len(),
                _ => own.count(),
            };
            assert!(running <= concurrency);
        }
    }

    pub fn finish(&mut self, n: usize, ending: Ending) {
        let mut job = self.jobs.remove(n);
        if self.takes_successors {
            self.dispatcher.take_successor(&job, self.now);
        }
        let slot = job.call_slot();
        job.was_too_large =
            slot.is_some() && matches!(ending, Ending::Deadlocks | Ending::MeetsLock);
        let disposition = |delivery: &mut Delivery| match (ending, slot) {
            (Ending::Deadlocks, _) => Disposition::RunAgain(Duration::ZERO),
            (Ending::FindsDatabaseAway, _) => Disposition::RunAgain(Duration::from_millis(200)),
            (Ending::FindsSagaBusy, _) => Disposition::SagaBusy,
            (Ending::MeetsLock, Some(_)) if delivery.is_command() => {
                Disposition::Blocked("1 1/1".into())
            }
            (Ending::MeetsLock, Some(_)) => {
                delivery.result = Some(HandlerResult::Deferred(Deferral::Lock(None)));
                Disposition::RunAgain(Duration::ZERO)
            }
            (_, slot) => {
                self.note_committed(delivery);
                match slot.filter(|slot| slot.handler == CALL) {
                    Some(slot) => {
                        self.calls.push((slot, delivery.event.clone()));
                        Disposition::Calling
                    }
                    None => Disposition::Finished(Ok(Reply::default())),
                }
            }
        };
        let dispositions = job.deliveries.iter_mut().map(disposition).collect();
        match ending {
            Ending::Commits => (self.jobs).extend(self.dispatcher.finish_and_go_on(
                job,
                dispositions,
                self.now,
            )),
            _ => self.dispatcher.finish(job, dispositions, self.now),
        }
        self.check_jobs();
    }

    fn note_committed(&mut self, delivery: &Delivery) {
        let is_stored = matches!(delivery.result, Some(HandlerResult::Deferred(_)));
        assert!(
            is_stored || delivery.followers.is_empty(),
            "followers were lost"
        );
        for one in [delivery].into_iter().chain(&delivery.followers) {
            let number = one.event.id.parse().unwrap();
            assert!(self.left.insert(number), "an event was handled twice");
            self.stored += usize::from(is_stored);
            if one.is_record() {
                let before = self.last_record.insert(one.event.saga.clone(), number);
                assert!(before < Some(number), "a saga's records changed places");
            }
        }
    }

    pub fn end_call(&mut self, n: usize) {
        let (slot, event) = self.calls.remove(n);
        let result = Delivery {
            counted: true,
            result: Some(HandlerResult::Answered {
                rejected: false,
                effects: Effects::default(),
            }),
            ..self.delivery(Source::Row, &event.saga, CALL)
        };
        self.dispatcher.end_call(slot, result, self.now);
    }

    pub fn wait(&mut self, millis: u64) {
        self.now += Duration::from_millis(millis);
        self.dispatcher.tick(self.now, true);
    }

    /// Lets all that is left succeed, and checks that nothing was lost or is still counted.
    pub fn drain(mut self) {
        for _ in 0..=3 * self.submitted {
            self.dispatcher.unblock(|_| true, self.now);
            self.wait(300);
            self.start_jobs();
            (0..self.jobs.len()).for_each(|_| self.finish(0, Ending::Commits));
            (0..self.calls.len()).for_each(|_| self.end_call(0));
        }
        for (_, claim) in self.dispatcher.take_released() {
            assert!(self.left.insert(claim.id), "a handled row was given back");
        }
        assert_eq!(self.left.len() as i64, self.submitted);
        assert!(self.receipt.is_settled());
        assert!((self.answers.iter_mut()).all(|answer| matches!(answer.try_recv(), Ok(Ok(_)))));
        let dispatcher = &self.dispatcher;
        assert!(dispatcher.is_empty() && !dispatcher.has_calls() && !dispatcher.has_transactions());
        assert!(dispatcher.claims.is_empty() && dispatcher.crowded_sagas().is_empty());
        assert_eq!(dispatcher.shared.running, 0);
        assert_eq!(dispatcher.usage, Usage::default());
        let is_clear =
            |lane: &Lane| lane.bytes + lane.scheduled + lane.transactions + lane.slots == 0;
        assert!(dispatcher.lanes.iter().all(is_clear));
    }
}
