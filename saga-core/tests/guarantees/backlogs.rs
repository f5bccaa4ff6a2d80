//! The backlog of one handler or of one saga waits in the table, in order, and holds up no other.
//!
//! Each backlog here would take far longer than a test's deadline, so a saga that comes after it
//! finishes only by passing it.

use std::time::Duration;

use futures_util::future::join_all;

use crate::{
    database::until,
    kinds::{Kind, Subject, for_kinds},
    script::{Events, event},
    topics::Topics,
    world::{Instance, World, many},
};

const SLOW: Duration = Duration::from_millis(250);

async fn shows(instance: &Instance, sagas: &[&str], reason: &str) {
    let counted = async || instance.waits(reason).await > 0;
    until("a count in the overview", true, counted).await;
    instance.says_waiting(sagas, reason).await;
}

for_kinds!(a_slow_steps_backlog_holds_up_nothing_across_restarts: plain, savepoints, batch, call, flow);
async fn a_slow_steps_backlog_holds_up_nothing_across_restarts(kind: Kind) {
    const SAGAS: usize = 2_000;
    let world = World::new().await;
    let mut subject = Subject::new(&world, kind, "").await;
    (subject.concurrency, subject.batch) = (Some(2), 2);
    subject.take(SLOW);
    let mut instance = subject.start(&world).await;
    subject.order(&instance, many("s", SAGAS, "slow")).await;
    // As many restarts as would make suspects of events that a crash had interrupted.
    for restart in 1..=4 {
        let before = world.script.tries("work").len();
        world.script.tried("work", before + 1).await;
        instance.stop().await;
        world.clock_ahead(&format!("{restart} minutes")).await;
        instance = subject.start(&world).await;
        let other = format!("other{restart}");
        instance.tell(&other, &["Note"]).await;
        world.deeds(&other, &["note"]).await;
    }
    world.assert_nothing_failed().await;
    shows(&instance, &["s500", "s1000", "s1500"], "backlog").await;
    assert_eq!(instance.waits("suspect").await, 0);

    subject.take(Duration::ZERO);
    world.worked("slow", SAGAS).await;
    world.idle().await;
    world.assert_nothing_failed().await;
}

/// A handler of every event on the topic `t`.
async fn reader(kind: Kind) -> (World, Topics, Subject) {
    let world = World::new().await;
    let topics = world.topics().await;
    let mut subject = Subject::new(&world, kind, "").await;
    (subject.takes, subject.is_step) = ("t/Work", false);
    (world, topics, subject)
}

/// Sends the saga `long` this many events, whose words are their numbers.
async fn send_long(topics: &Topics, events: usize) {
    let send = async |n: usize| (topics.send("long", &n.to_string(), &format!("t/Work {n}"))).await;
    join_all((0..events).map(send)).await;
}

fn numbered(deeds: usize) -> Vec<String> {
    (0..deeds).map(|n| format!("work {n}")).collect()
}

const LONG_DEEDS: &str = "SELECT deed FROM deeds WHERE saga = 'long' ORDER BY n";

for_kinds!(one_saga_with_ten_thousand_records_holds_up_no_other: plain, savepoints, batch, call);
async fn one_saga_with_ten_thousand_records_holds_up_no_other(kind: Kind) {
    let (world, topics, mut subject) = reader(kind).await;
    subject.concurrency = Some(4);
    subject.take(SLOW);
    send_long(&topics, 10_000).await;
    topics.send("short", "1", "t/Work short").await;
    let instance = subject.start(&world).await;
    world.worked("short", 1).await;
    shows(&instance, &["long"], "behind").await;

    // Well past those that fit in memory, so that stored ones have run too.
    subject.take(Duration::ZERO);
    world.worked("200", 1).await;
    instance.stop().await;
    world.assert_nothing_failed().await;
    // The calls of one saga run side by side, and so have no order.
    if kind != Kind::Call {
        let deeds = world.sql(LONG_DEEDS).await;
        assert_eq!(deeds, numbered(deeds.len()));
    }
}

#[tokio::test]
async fn one_saga_with_ten_thousand_local_events_holds_up_no_other() {
    let world = World::new().await;
    let mut subject = Subject::new(&world, Kind::Plain, "").await;
    subject.is_step = false;
    subject.take(SLOW);
    let instance = subject.start(&world).await;
    let events = (0..10_000).map(|n| event(&format!("Work {n}")));
    let (mut tx, events) = (instance.pool().begin().await.unwrap(), events.collect());
    let emitted = instance.emit(&mut tx, "long", Events(events));
    emitted.await.unwrap();
    tx.commit().await.unwrap();
    subject.order(&instance, [("short", "short")]).await;
    world.worked("short", 1).await;

    subject.take(Duration::ZERO);
    world.worked("200", 1).await;
    instance.stop().await;
    let deeds = world.sql(LONG_DEEDS).await;
    assert_eq!(deeds, numbered(deeds.len()));
}

/// Starts a service that has read 100 events of the saga `long` and its ending, and has run none.
async fn ending_behind_a_backlog(world: &World, topics: &Topics, subject: &Subject) -> Instance {
    world.script.hold("work 0");
    send_long(topics, 100).await;
    topics.send("long", "end", "t/End").await;
    topics.send("short", "1", "t/Work short").await;
    let end = world.script.handler("end", "t/End");
    let instance = world.start_service(subject.service().spec(end)).await;
    world.worked("short", 1).await;
    instance
}

for_kinds!(an_ending_stays_behind_its_sagas_backlog: plain, savepoints, batch);
async fn an_ending_stays_behind_its_sagas_backlog(kind: Kind) {
    let (world, topics, mut subject) = reader(kind).await;
    // Otherwise the short saga could share the batch of the event that is held.
    subject.batch = 1;
    let _instance = ending_behind_a_backlog(&world, &topics, &subject).await;
    world.script.mend("work 0");
    let deeds = [numbered(100), vec!["end".into()]].concat();
    until("the deeds", deeds, async || world.sql(LONG_DEEDS).await).await;
}

#[tokio::test]
async fn an_ending_leaves_the_backlog_when_an_event_ahead_of_it_fails() {
    let (world, topics, subject) = reader(Kind::Plain).await;
    world.script.fail("work 70");
    let _instance = ending_behind_a_backlog(&world, &topics, &subject).await;
    world.script.mend("work 0");
    world.dead_letter("long").await;
    let deeds = [numbered(70), vec!["end".into()]].concat();
    until("the deeds", deeds, async || world.sql(LONG_DEEDS).await).await;
}

#[tokio::test]
async fn a_handlers_stored_backlog_keeps_the_order_of_each_saga() {
    const SAGAS: usize = 100;
    let (world, topics, mut subject) = reader(Kind::Plain).await;
    subject.concurrency = Some(2);
    subject.take(4 * SLOW);
    let send_round = async |round: &str| {
        let sagas = many("s", SAGAS, &format!("t/Work {round}"));
        join_all((sagas.iter()).map(|(saga, text)| topics.send(saga, round, text))).await;
    };
    send_round("a").await;
    send_round("b").await;
    let instance = subject.start(&world).await;
    shows(&instance, &["s50", "s99"], "backlog").await;

    // These find the handler quick again, while the earlier events of their sagas are stored.
    subject.take(Duration::ZERO);
    send_round("c").await;
    let orders = "SELECT deeds, count(*) FROM (
        SELECT string_agg(deed, ', ' ORDER BY n) AS deeds FROM deeds GROUP BY saga) s GROUP BY 1";
    (world.expect(orders, &[&format!("work a, work b, work c {SAGAS}")])).await;
}
