//! Trouble that is the database's costs no attempt, and trouble that is a handler's does.

use std::time::Duration;

use saga_core::{
    Ending, Kafka,
    flow::{Flow, Step},
    prelude::*,
    spec::{Body, Effects, Spec},
};

use crate::{
    database::{PATIENCE, until},
    script::{Script, quick},
    world::World,
};

/// Each times out while the other runs. If that counted as an outage, neither would ever fail.
#[tokio::test]
async fn hung_handlers_are_excused_by_an_outage_and_not_by_each_other() {
    const TIMEOUT: Duration = Duration::from_secs(1);
    let world = World::new().await;
    let (topics, script) = (world.topics().await, &world.script);
    script.hold("hang");
    let hang = script.handler("hang", "t/Hang").timeout(TIMEOUT).retries(0);
    let _instance = world.start([hang]).await;

    // The scheduler's poll fails without it.
    (world.sql("ALTER FUNCTION saga.poll RENAME TO away")).await;
    topics.send("a", "1", "t/Hang a").await;
    script.tried("hang a", 1).await;
    tokio::time::sleep(TIMEOUT / 2).await;
    topics.send("b", "1", "t/Hang b").await;
    script.tried("hang b", 2).await;
    world.count("saga.journal", 0).await;

    (world.sql("ALTER FUNCTION saga.away RENAME TO poll")).await;
    for saga in ["a", "b"] {
        assert!(world.dead_letter(saga).await.contains("timeout of 1s"));
    }
}

#[tokio::test]
async fn a_migration_under_a_prepared_statement_spends_no_attempt() {
    let world = World::new().await;
    let body = Body::plain(|call, tx| {
        Box::pin(async move {
            call.state::<Script>().unwrap().act("read").await?;
            sqlx::query("SELECT * FROM deeds").execute(tx).await?;
            Ok(Effects::default())
        })
    });
    let read = quick(Spec::handler(body), &["Read"]).name("read");
    let instance = world.start([read.retries(0)]).await;
    // Until one meets a connection that has prepared the statement before.
    let mut events = 0;
    until("a rerun", true, async || {
        events += 1;
        (world.sql(&format!("ALTER TABLE deeds ADD c{events} int"))).await;
        instance
            .command(&format!("s{events}"), "Read")
            .await
            .unwrap();
        world.script.tries("read").len() > events
    })
    .await;
}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "t")]
struct Pay;

#[derive(Event, Serialize, Deserialize)]
struct Paid;

#[tokio::test]
async fn a_commands_timeout_stands_still_while_kafka_is_away_and_a_waits_does_not() -> Result<()> {
    let world = World::new().await;
    let _topics = world.topics().await;
    let timed = |name, step: Step| Flow::new(name, [step.timeout(Duration::from_millis(200))]);
    let pay = timed("pay", Step::command("a", |_| Ok(Pay)).reply::<Paid>())?;
    let wait = timed("wait", Step::wait_for::<Pay>("a"))?;
    let service = Service::new("test").flow(&pay).flow(&wait);
    let ending = async |flow: &Flow, sagas: &saga_core::Sagas, id: &str| {
        let finished = tokio::time::timeout(PATIENCE, flow.wait(sagas, id)).await;
        finished.unwrap().unwrap().ending
    };

    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let away = Kafka::new(silent.local_addr()?.to_string());
    let running = service.clone().kafka(away).start(world.pool.clone());
    let running = running.await?;
    let sagas = running.sagas();
    for (flow, id) in [(&pay, "answered"), (&pay, "ignored"), (&wait, "waiting")] {
        flow.start(&sagas, id, &()).await?;
    }
    assert_eq!(ending(&wait, &sagas, "waiting").await, Ending::Compensated);
    let put_off = "saga.pending WHERE timer IS NOT NULL AND state = 'held' AND version > 2";
    world.count(put_off, 2).await;
    sagas.submit("answered", Paid).await?;
    assert_eq!(ending(&pay, &sagas, "answered").await, Ending::Completed);
    world.pending("answered", &[]).await;
    running.shutdown().await;

    let instance = world.start_service(service).await;
    assert_eq!(
        ending(&pay, &instance, "ignored").await,
        Ending::Compensated
    );
    Ok(())
}
