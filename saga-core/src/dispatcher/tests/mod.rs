//! Laws of the dispatcher, over any order of arrivals, commits, failures and a stop.

mod model;

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed},
};

use self::model::{BATCHED, CALL, Ending, FUNCTIONS, LIMITED, Model, PLAIN, Source, share_of};
use super::*;

#[derive(Clone, Debug)]
enum Action {
    Submit(Source, u8, usize, Queue),
    StartJobs,
    Finish(Index, Ending),
    EndCall(Index),
    Wait(u64),
    Unblock,
    TakeSuccessors(bool),
    Stop,
}

fn actions() -> impl Strategy<Value = Vec<Action>> {
    use {Ending::*, Source::*};
    let source = select(&[Record, Record, Record, Row, Command]);
    let queue = prop_oneof![6 => Just(Queue::Main), 1 => select(Queue::ALL)];
    let troubles = select(&[Deadlocks, FindsDatabaseAway, FindsSagaBusy, MeetsLock]);
    let ending = prop_oneof![2 => Just(Commits), 1 => troubles];
    let saga = prop_oneof![0..2_u8, 0..40_u8];
    let action = prop_oneof![
        200 => (source, saga, 0..=CALL, queue).prop_map(|(a, b, c, d)| Action::Submit(a, b, c, d)),
        60 => Just(Action::StartJobs),
        100 => (any::<Index>(), ending).prop_map(|(n, ending)| Action::Finish(n, ending)),
        20 => any::<Index>().prop_map(Action::EndCall),
        30 => (0..400_u64).prop_map(Action::Wait),
        10 => Just(Action::Unblock),
        10 => any::<bool>().prop_map(Action::TakeSuccessors),
        1 => Just(Action::Stop),
    ];
    prop::collection::vec(action, 0..300)
}

fn budgets() -> impl Strategy<Value = Budgets> {
    (1..10_usize, 0..6_usize).prop_map(|(most_prefetch, saga_events)| Budgets {
        most_prefetch,
        saga_events,
        ..Budgets::default()
    })
}

proptest! {
    #![proptest_config(Config {
        cases: 300,
        rng_seed: RngSeed::Fixed(13),
        failure_persistence: None,
        ..Config::default()
    })]

    /// The model checks each job as it starts and ends.
    #[test]
    fn every_delivery_leaves_once_in_its_order_and_within_every_limit(
        workers in 1..12_usize, budgets in budgets(), actions in actions(),
    ) {
        let mut model = Model::new(workers, budgets);
        for action in actions {
            match action {
                Action::Submit(source, saga, handler, queue) => {
                    model.submit(source, &saga.to_string(), handler, queue);
                }
                Action::Finish(n, ending) if !model.jobs.is_empty() => model.finish(n.index(model.jobs.len()), ending),
                Action::EndCall(n) if !model.calls.is_empty() => model.end_call(n.index(model.calls.len())),
                Action::Wait(millis) => model.wait(millis),
                Action::Unblock => model.dispatcher.unblock(|_| true, model.now),
                Action::TakeSuccessors(takes) => model.takes_successors = takes,
                Action::Stop => model.dispatcher.stop(model.now),
                _ => model.start_jobs(),
            }
        }
        model.drain();
    }

    #[test]
    fn a_handler_that_hangs_leaves_a_worker_for_another(workers in 2..50_usize, hung in 0..CALL) {
        let mut model = Model::new(workers, Budgets::default());
        for saga in 0..300 {
            model.submit(Source::Row, &saga.to_string(), hung, [Queue::Main, Queue::Retry][saga % 2]);
        }
        for _ in 0..workers {
            model.wait(100);
            model.start_jobs();
        }
        model.submit(Source::Record, "healthy", CALL, Queue::Main);
        model.start_jobs();
        prop_assert!(model.jobs.iter().any(|job| job.handler == Some(CALL)));
    }
}

/// Commits the jobs that run no handler, until there are no more.
fn store_spills(model: &mut Model) {
    model.start_jobs();
    while let Some(n) = model.jobs.iter().position(|job| job.handler.is_none()) {
        model.finish(n, Ending::Commits);
        model.start_jobs();
    }
}

#[test]
fn a_slow_handlers_backlog_leaves_memory_and_its_commands_are_refused() {
    let mut model = Model::new(11, Budgets::default());
    for saga in 0..5_000 {
        model.submit(Source::Record, &saga.to_string(), LIMITED, Queue::Main);
    }
    store_spills(&mut model);
    assert_eq!(model.stored, 0, "a burst alone is no backlog");
    model.wait(600);
    store_spills(&mut model);
    assert!((4_950..5_000).contains(&model.stored), "{}", model.stored);

    let mut command = |saga: u32, handler| {
        model.submit(Source::Command, &format!("c{saga}"), handler, Queue::Main)
    };
    let accepted = (0..2_000).filter(|saga| command(*saga, LIMITED)).count();
    assert!((1_000..1_100).contains(&accepted), "{accepted}");
    assert!(command(2_000, PLAIN));
}

#[test]
fn a_long_saga_is_stored_in_few_transactions() {
    let mut model = Model::new(11, Budgets::default());
    for _ in 0..10_000 {
        model.submit(Source::Record, "long", PLAIN, Queue::Main);
    }
    let mut transactions = 0;
    while model.dispatcher.has_records() {
        model.start_jobs();
        model.finish(0, Ending::Commits);
        transactions += 1;
    }
    assert!(transactions < 100, "{transactions}");
    assert!(model.stored > 9_900);
}

#[test]
fn a_batch_is_what_arrived_while_the_last_one_ran() {
    let mut model = Model::new(11, Budgets::default());
    for saga in ["a", "b", "c", "d"] {
        model.submit(Source::Record, saga, BATCHED, Queue::Main);
        model.start_jobs();
    }
    let sizes =
        |model: &Model| -> Vec<_> { model.jobs.iter().map(|job| job.deliveries.len()).collect() };
    assert_eq!(sizes(&model), [1]);
    model.finish(0, Ending::Commits);
    model.start_jobs();
    assert_eq!(sizes(&model), [3]);
}

#[test]
fn an_events_other_handlers_are_not_stored_behind_the_one_that_is_spilled() {
    let mut model = Model::new(11, Budgets::default());
    model.submit_to_all("s", &[LIMITED, PLAIN]);
    model.dispatcher.stop(model.now);
    model.start_jobs();
    assert!(model.jobs[0].deliveries[0].followers.is_empty());
}

#[test]
fn a_command_that_waits_for_a_lock_lets_its_sagas_other_events_go_on() {
    let mut model = Model::new(11, Budgets::default());
    model.submit(Source::Command, "s", PLAIN, Queue::Main);
    model.submit(Source::Record, "s", BATCHED, Queue::Main);
    model.start_jobs();
    model.finish(0, Ending::MeetsLock);
    model.start_jobs();
    assert_eq!(model.jobs[0].handler, Some(BATCHED));
    model.drain();
}

#[test]
fn a_calls_answer_counts_as_unfinished_while_it_waits_for_its_saga() {
    let mut model = Model::new(11, Budgets::default());
    model.submit(Source::Record, "s", CALL, Queue::Main);
    model.submit(Source::Record, "s", PLAIN, Queue::Main);
    for ending in [Ending::Commits, Ending::FindsSagaBusy] {
        model.start_jobs();
        model.finish(0, ending);
    }
    model.end_call(0);
    assert!(model.dispatcher.has_calls());
    model.drain();
}

#[test]
fn batches_shrink_while_they_fail_and_grow_back() {
    let mut model = Model::new(1, Budgets::default());
    for saga in 0..30 {
        model.submit(Source::Record, &saga.to_string(), BATCHED, Queue::Main);
    }
    let endings = [[Ending::Deadlocks; 4], [Ending::Commits; 4]].concat();
    let sizes = endings.into_iter().map(|ending| {
        model.start_jobs();
        let size = model.jobs[0].deliveries.len();
        model.finish(0, ending);
        size
    });
    assert_eq!(sizes.collect::<Vec<_>>(), [5, 3, 2, 1, 1, 2, 4, 5]);
}

#[test]
fn plain_functions_share_a_transaction_unless_one_is_in_trouble() {
    let mut model = Model::new(11, Budgets::default());
    let mut sagas = (0..).map(|n| n.to_string());
    let mut submit = |model: &mut Model, handler| {
        model.submit(Source::Record, &sagas.next().unwrap(), handler, Queue::Main);
        model.start_jobs();
    };
    let shares = |model: &Model| {
        Vec::from_iter((model.jobs.iter()).map(|job| FUNCTIONS.map(|n| share_of(job, n))))
    };
    for handler in [FUNCTIONS[0], FUNCTIONS[1], FUNCTIONS[0]] {
        submit(&mut model, handler);
    }
    assert_eq!(shares(&model), [[1, 0]]);
    model.finish(0, Ending::Commits);
    model.start_jobs();
    assert_eq!(shares(&model), [[1, 1]]);
    model.finish(0, Ending::Deadlocks);
    model.start_jobs();
    assert_eq!(shares(&model).len(), 2);
    model.drain();
}

#[test]
fn a_worker_takes_no_successor_while_another_lane_has_no_worker() {
    let mut model = Model::new(11, Budgets::default());
    for saga in ["a", "b", "c"] {
        model.submit(Source::Record, saga, PLAIN, Queue::Main);
    }
    let first = model.dispatcher.take(model.now, usize::MAX).unwrap();
    assert!(model.dispatcher.take_successor(&first, model.now));
    let second = model.dispatcher.take(model.now, usize::MAX).unwrap();
    model.submit(Source::Record, "d", PLAIN, Queue::Main);
    model.submit(Source::Record, "e", LIMITED, Queue::Main);
    assert!(!model.dispatcher.take_successor(&second, model.now));
    model.jobs.extend([first, second]);
    model.drain();
}

#[test]
fn a_worker_takes_no_successor_while_a_retry_waits_for_its_handlers_slot() {
    let mut model = Model::new(11, Budgets::default());
    for saga in ["a", "b", "c"] {
        model.submit(Source::Record, saga, LIMITED, Queue::Main);
    }
    let jobs = [(); 2].map(|()| model.dispatcher.take(model.now, usize::MAX).unwrap());
    model.submit(Source::Row, "failed", LIMITED, Queue::Retry);
    assert!(!model.dispatcher.take_successor(&jobs[0], model.now));
    model.jobs.extend(jobs);
    model.drain();
}

#[test]
fn a_worker_takes_no_successor_while_another_lane_has_only_a_hung_transaction() {
    let mut model = Model::new(11, Budgets::default());
    model.submit(Source::Record, "hung", LIMITED, Queue::Main);
    let hung = model.dispatcher.take(model.now, usize::MAX).unwrap();
    model.now += super::lane::STALLED;
    for saga in ["a", "b"] {
        model.submit(Source::Record, saga, PLAIN, Queue::Main);
    }
    let busy = model.dispatcher.take(model.now, usize::MAX).unwrap();
    model.submit(Source::Record, "healthy", LIMITED, Queue::Main);
    assert!(!model.dispatcher.take_successor(&busy, model.now));
    model.jobs.extend([hung, busy]);
    model.drain();
}
