//! Bad data is its saga's own trouble. However many sagas have it, it is no outage.

use std::{collections::HashSet, time::Duration};

use saga_core::{
    Service,
    flow::{Flow, Step},
};

use crate::{
    database::until,
    kinds::{HANDLER, Kind, NEVER, Subject, for_kinds},
    world::{World, many},
};

/// The word `null` breaks a constraint (class 23), and `text` is no number (class 22).
const WORK: &str = "
    IF k = 'null' THEN INSERT INTO amounts VALUES (NULL); END IF;
    IF k = 'text' THEN INSERT INTO amounts VALUES (k::integer); END IF;
    IF k = 'twice' THEN INSERT INTO amounts VALUES (1), (1); END IF;";

const TABLE: &str =
    "CREATE TABLE amounts (cents integer NOT NULL UNIQUE DEFERRABLE INITIALLY DEFERRED)";

/// Three times as many as open the circuit breaker when their errors are of another sort.
const SAGAS: usize = 60;

async fn setting(kind: Kind) -> (World, Subject) {
    let world = World::new().await;
    world.sql(TABLE).await;
    let subject = Subject::new(&world, kind, WORK).await;
    (world, subject)
}

/// No saga ever succeeds here, so an open circuit breaker would keep them all waiting.
async fn assert_each_spends_its_attempts(kind: Kind, word: &str) {
    let (world, mut subject) = setting(kind).await;
    subject.retries = 2;
    let instance = subject.start(&world).await;
    subject.order(&instance, many("bad", SAGAS, word)).await;
    world.gave_up(SAGAS).await;
    let failed = "SELECT count(*) FROM saga.journal WHERE outcome = 'failed'";
    assert_eq!(world.sql(failed).await, [(2 * SAGAS).to_string()]);
}

for_kinds!(a_broken_constraint_is_no_outage: plain, savepoints, batch, call, flow);
async fn a_broken_constraint_is_no_outage(kind: Kind) {
    assert_each_spends_its_attempts(kind, "null").await;
}

for_kinds!(a_value_of_the_wrong_type_is_no_outage: plain, savepoints, batch, call, flow);
async fn a_value_of_the_wrong_type_is_no_outage(kind: Kind) {
    assert_each_spends_its_attempts(kind, "text").await;
}

for_kinds!(a_constraint_that_breaks_at_commit_is_no_outage: plain, savepoints, batch, flow);
async fn a_constraint_that_breaks_at_commit_is_no_outage(kind: Kind) {
    assert_each_spends_its_attempts(kind, "twice").await;
}

for_kinds!(two_thousand_bad_sagas_are_rejected_and_hold_up_no_other: plain, savepoints, batch, call, flow);
async fn two_thousand_bad_sagas_are_rejected_and_hold_up_no_other(kind: Kind) {
    let (world, subject) = setting(kind).await;
    let instance = subject.start(&world).await;
    subject.order(&instance, many("bad", 2_000, "null")).await;
    world.script.tried("work null", SAGAS).await;
    subject.order(&instance, many("good", 20, "good")).await;
    world.worked("good", 20).await;
    world.gave_up(2_000).await;
}

#[tokio::test]
async fn sql_flows_whose_second_step_breaks_a_constraint_are_all_compensated() {
    let world = World::new().await;
    world.sql(TABLE).await;
    let deed = |deed| format!("INSERT INTO deeds (saga, deed) VALUES ($1, '{deed}')");
    let steps = [
        Step::sql("reserve", &deed("reserve")).undo_sql(&deed("release")),
        Step::sql("charge", "INSERT INTO amounts VALUES (NULL)").backoff(Duration::from_millis(50)),
    ];
    let flow = Flow::new("order", steps).unwrap();
    let _instance = world.start_service(Service::new("test").flow(&flow)).await;
    let start = "SELECT saga.start_flow('order', n::text) FROM generate_series";
    world.sql(&format!("{start}(1, {SAGAS}) n")).await;
    world.count("deeds WHERE deed = 'release'", SAGAS).await;
    (world.count("saga.heads WHERE status = 'compensated'", SAGAS)).await;
}

#[tokio::test]
async fn the_overview_counts_the_retries_and_what_waits_behind_them() {
    let (world, mut subject) = setting(Kind::Plain).await;
    (subject.is_step, subject.retries, subject.backoff) = (false, 1, NEVER);
    let instance = subject.start(&world).await;
    for word in ["null", "good"] {
        subject.order(&instance, many("bad", SAGAS, word)).await;
    }
    let spent = format!("saga.journal WHERE handler = '{HANDLER}' AND outcome = 'failed'");
    world.count(&spent, SAGAS).await;
    for reason in ["retry", "behind"] {
        until(reason, SAGAS as u64, async || instance.waits(reason).await).await;
        instance.says_waiting(&["bad0"], reason).await;
    }
}

// The error says nothing of whose fault it is, so only the success shows that there is no outage.
for_kinds!(after_one_success_those_that_still_fail_spend_their_attempts: plain, savepoints, batch, call, flow);
async fn after_one_success_those_that_still_fail_spend_their_attempts(kind: Kind) {
    const ENOUGH_TO_OPEN: usize = 20;
    let (world, mut subject) = setting(kind).await;
    (subject.retries, subject.backoff) = (3, Duration::from_millis(200));
    let words: Vec<_> = (0..ENOUGH_TO_OPEN).map(|n| format!("bad {n}")).collect();
    for word in &words {
        world.script.fail(&format!("work {word}"));
    }
    let instance = subject.start(&world).await;
    subject.order(&instance, words.iter().zip(&words)).await;
    let tried = async || HashSet::<String>::from_iter(world.script.tries("work bad")).len();
    until("sagas that have failed", ENOUGH_TO_OPEN, tried).await;
    subject.order(&instance, [("good", "good")]).await;
    world.worked("good", 1).await;
    world.gave_up(ENOUGH_TO_OPEN).await;
}
