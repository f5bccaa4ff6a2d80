//! A stop lets running calls finish, and never decides the outcome of one that it cuts off.

use std::time::Duration;

use crate::{
    kinds::{Kind, Subject, for_kinds},
    operators::retry,
    world::{Instance, World},
};

/// An instance in the midst of a step that has no retries and would reject if it ran out of them.
async fn at_work(kind: Kind) -> (World, Subject, Instance) {
    let world = World::new().await;
    let subject = Subject::new(&world, kind, "").await;
    world.script.hold("work");
    let instance = subject.start(&world).await;
    subject.order(&instance, [("s", "slow")]).await;
    world.script.tried("work", 1).await;
    (world, subject, instance)
}

for_kinds!(a_call_of_five_seconds_finishes: call, flow_call);
async fn a_call_of_five_seconds_finishes(kind: Kind) {
    let (world, _, instance) = at_work(kind).await;
    let answer = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        world.script.mend("work");
    };
    tokio::join!(instance.stop(), answer);
    let outcomes = "SELECT outcome FROM saga.journal WHERE handler = 'order.work' ORDER BY seq";
    assert_eq!(world.sql(outcomes).await, ["called", "done"]);
}

/// Requires that the call that was cut off waits for an operator, who alone can repeat it.
async fn assert_outcome_is_unknown(world: &World, subject: &Subject) {
    world.clock_ahead("3 hours").await;
    let instance = subject.start(world).await;
    let ends = "SELECT outcome FROM saga.journal WHERE outcome IN ('dead', 'gave_up', 'rejected')";
    world.count(&format!("({ends}) ends"), 1).await;
    assert_eq!(world.sql(ends).await, ["dead"]);
    let error = world.dead_letter("s").await;
    assert!(error.contains("outcome is unknown"), "{error}");
    assert_eq!(world.script.tries("work").len(), 1);

    world.script.mend("work");
    retry(&instance, "s").await;
    world.deeds("s", &["work slow"]).await;
}

for_kinds!(a_call_with_no_retries_that_a_crash_cuts_off_waits_for_an_operator: call, flow_call);
async fn a_call_with_no_retries_that_a_crash_cuts_off_waits_for_an_operator(kind: Kind) {
    let (world, subject, instance) = at_work(kind).await;
    drop(instance);
    assert_outcome_is_unknown(&world, &subject).await;
}

#[tokio::test]
#[ignore = "long: waits out the 25 s that a stop gives a call"]
async fn a_call_with_no_retries_that_outlasts_a_stop_waits_for_an_operator() {
    let (world, subject, instance) = at_work(Kind::Call).await;
    instance.stop().await;
    assert_outcome_is_unknown(&world, &subject).await;
}

#[tokio::test]
#[ignore = "long: waits out the 25 s that a stop gives a handler"]
async fn a_transaction_that_outlasts_a_stop_runs_again_and_spends_no_attempt() {
    let (world, subject, instance) = at_work(Kind::Plain).await;
    instance.stop().await;
    world.script.mend("work");
    world.clock_ahead("3 hours").await;
    let _instance = subject.start(&world).await;
    world.deeds("s", &["work slow"]).await;
    world.assert_nothing_failed().await;
}
