//! A handler that is down, or slow, holds up no other and loses nothing.

use std::time::Duration;

use futures_util::future::join_all;
use saga_core::{
    permanent,
    spec::{Body, Effects, Output, Spec},
};

use crate::{
    script::{Script, event, event_type, quick, write},
    world::{Instance, World, many, service},
};

const SAGAS: usize = 200;

/// Breaks `charge` for [`SAGAS`] sagas, and mends it after more probes than it has retries.
async fn outage(body: impl FnOnce(&Script) -> Body) {
    let world = World::new().await;
    let script = &world.script;
    script.fail("charge");
    let charge = quick(Spec::step(body(script)), &["Charge"])
        .backoff(Duration::from_millis(100))
        .rejects(vec![vec![Output::from(event_type("Declined"))]])
        .exhausted(|_, _| Ok([event("Declined")].into_iter().collect()));
    let instance = (world.start([charge, script.handler("note", "Note")])).await;
    instance.tell_each(many("s", SAGAS, "Charge")).await;
    let waiting = "saga.pending WHERE attempts = 0 AND error IS NOT NULL";
    (world.expect(&format!("SELECT count(*) > 8 FROM {waiting}"), &["t"])).await;
    instance.command("other", "Note").await.unwrap();
    let spent = world.sql("SELECT sum(attempts) FROM saga.pending").await;
    assert!(spent[0].parse::<usize>().unwrap() < 60, "{spent:?}");
    assert!(script.tries("charge").len() < SAGAS / 2);

    script.mend("charge");
    world.idle().await;
    let ends = "SELECT outcome, count(*) FROM saga.journal
        WHERE outcome IN ('done', 'gave_up', 'dead') AND saga <> 'other' GROUP BY 1";
    assert_eq!(world.sql(ends).await, [format!("done {SAGAS}")]);
}

#[tokio::test]
async fn an_outage_makes_no_dead_letter_and_no_rejection() {
    outage(|script| script.body("charge", &[])).await;
}

#[tokio::test]
async fn nor_does_that_of_an_outside_call() {
    outage(|_| {
        Body::outside(|call| {
            Box::pin(async move {
                call.state::<Script>().unwrap().act("charge").await?;
                Ok(Effects::default())
            })
        })
    })
    .await;
}

#[tokio::test]
async fn nor_does_a_failure_that_shows_only_at_the_commit() {
    outage(|_| {
        Body::plain(|call, tx| {
            Box::pin(async move {
                if call.state::<Script>().unwrap().act("charge").await.is_err() {
                    let _ = write(tx, "\0", "").await;
                }
                Ok(Effects::default())
            })
        })
    })
    .await;
}

#[tokio::test]
async fn sagas_that_always_fail_do_not_keep_healthy_ones_waiting() {
    let world = World::new().await;
    world.script.fail("note poison");
    let note = world.script.handler("note", "Note");
    let instance = world
        .start([note.backoff(Duration::from_millis(300))])
        .await;
    instance.tell_each(many("bad", 300, "Note poison")).await;
    let excused = "SELECT count(*) > 0 FROM saga.pending WHERE attempts = 0 AND error IS NOT NULL";
    world.expect(excused, &["t"]).await;
    // Those that the instance had taken go back first.
    let taken = "saga.pending WHERE due > saga.now() + interval '5 s'";
    world.count(taken, 0).await;
    instance.tell("good", &["Note good"]).await;
    let before = world.script.tries("note").len();
    world.deeds("good", &["note good"]).await;
    let tries = world.script.tries("note");
    let place = tries.iter().position(|deed| deed == "note good").unwrap();
    assert!(place < before + 10, "it waited for {place} others");
}

#[tokio::test]
async fn permanent_errors_do_not_back_a_handler_off() {
    let world = World::new().await;
    let body =
        Body::plain(|_, _| Box::pin(async { Err(permanent(anyhow::anyhow!("no such order")))? }));
    let instance = world.start([quick(Spec::handler(body), &["Note"])]).await;
    instance.tell_each(many("s", 40, "Note")).await;
    world.count("saga.pending WHERE state = 'dead'", 40).await;
    world
        .count("saga.journal WHERE outcome = 'failed'", 0)
        .await;
}

#[tokio::test]
async fn a_slow_handler_leaves_connections_to_the_others_in_the_smallest_pool() {
    let world = World::new().await;
    let script = &world.script;
    let slow = script.handler("slow", "Slow").timeout(Duration::MAX / 4);
    let service = service([slow, script.handler("fast", "Fast")]);
    let pool = saga_core::pool(&world.url, 4).unwrap();
    let instance = Instance::of(service.start(pool).await.unwrap());
    script.hold("slow");
    instance.tell_each(many("slow", 10, "Slow")).await;
    script.tried("slow", 1).await;
    instance.tell_each(many("fast", 10, "Fast")).await;
    world.count("deeds", 10).await;
    script.mend("slow");
    world.count("deeds", 20).await;
}

/// Its records are more than the consumer keeps in memory, so they must be stored to let it read on.
#[tokio::test]
async fn a_slow_handlers_backlog_does_not_stop_its_partition() {
    let world = World::new().await;
    let (topics, script) = (world.topics().await, &world.script);
    let sagas = many("slow", 6_000, "t/Slow");
    join_all((sagas.iter()).map(|(saga, text)| topics.send(saga, "1", text))).await;
    topics.send("fast", "1", "t/Fast").await;
    script.hold("slow");
    let slow = Body::batch(|calls, _| {
        Box::pin(async move {
            calls[0].state::<Script>().unwrap().act("slow").await?;
            Ok(calls.iter().map(|_| Ok(Effects::default())).collect())
        })
    });
    let slow = quick(Spec::handler(slow), &["t/Slow"]).batch(100);
    let slow = slow.timeout(Duration::MAX / 4);
    let _instance = world.start([slow, script.handler("fast", "t/Fast")]).await;
    world.deeds("fast", &["fast"]).await;
    script.mend("slow");
    world.idle().await;
    (world.count("saga.journal WHERE outcome = 'done'", 6_001)).await;
}

#[tokio::test]
async fn local_events_for_a_handler_that_is_behind_wait_in_their_table() {
    const EVENTS: usize = 4_000;
    let world = World::new().await;
    let fan = Body::batch(|calls, _| {
        let answer = |_| Ok([event("Slow")].into_iter().collect());
        Box::pin(async move { Ok(calls.iter().map(answer).collect()) })
    });
    let slow = Body::batch(|calls, _| {
        Box::pin(async move {
            calls[0].state::<Script>().unwrap().act("slow").await?;
            Ok(calls.iter().map(|_| Ok(Effects::default())).collect())
        })
    });
    world.script.hold("slow");
    let fan = quick(Spec::handler(fan), &["Fan"]).batch(100);
    let slow = quick(Spec::handler(slow), &["Slow"])
        .name("slow")
        .batch(100);
    let instance = world.start([fan, slow.timeout(Duration::MAX / 4)]).await;
    let sagas = many("s", EVENTS, "Fan");
    // On a slow machine, more commands at once could be refused.
    for sagas in sagas.chunks(1_000) {
        let commands = (sagas.iter()).map(|(saga, text)| instance.command(saga, text));
        assert!(join_all(commands).await.iter().all(Result::is_ok));
    }

    // A row that goes straight into memory is written as taken, and so is not due.
    let left = "SELECT count(*) FROM saga.pending WHERE due <= created_at";
    let left: usize = world.sql(left).await[0].parse().unwrap();
    assert!(left > EVENTS / 4, "only {left} were left in the table");
    world.script.mend("slow");
    (world.count("saga.journal WHERE handler = 'slow'", EVENTS)).await;
}
