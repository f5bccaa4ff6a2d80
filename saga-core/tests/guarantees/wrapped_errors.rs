//! The database's trouble costs no attempt, also when a handler hides the type of sqlx's error.

use saga_core::{
    Stop,
    spec::{Body, Effects, Spec},
};

use crate::{
    database::until,
    kinds::{Kind, Subject, for_kinds},
    script::{Script, quick},
    world::World,
};

/// A transparent error leaves the one that it wraps out of its chain of causes.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Transparent(sqlx::Error);

fn transparent<R>(error: sqlx::Error) -> Stop<R> {
    Transparent(error).into()
}

fn as_text<R>(error: sqlx::Error) -> Stop<R> {
    anyhow::anyhow!("cannot charge: {error}").into()
}

/// Each of two sagas locks its own row, waits until the other has too, and then wants both.
const DEADLOCK: &str = "
    SET LOCAL deadlock_timeout = '20ms';
    PERFORM FROM accounts WHERE id = k FOR UPDATE;
    PERFORM nextval('arrivals');
    WHILE (SELECT last_value FROM arrivals) < 2 LOOP PERFORM pg_sleep(0.01); END LOOP;
    PERFORM FROM accounts FOR UPDATE;";

async fn deadlock(kind: Kind, wrap: fn(sqlx::Error) -> Stop<()>) {
    let world = World::new().await;
    let tables = "CREATE SEQUENCE arrivals;
        CREATE TABLE accounts (id text); INSERT INTO accounts VALUES ('a'), ('b')";
    world.sql(tables).await;
    let mut subject = Subject::new(&world, kind, DEADLOCK).await;
    subject.on_error = wrap;
    let instance = subject.start(&world).await;
    subject.order(&instance, [("a", "a"), ("b", "b")]).await;
    world.idle().await;
    world.assert_nothing_failed().await;
    world.count("deeds", 2).await;
    assert!(world.script.tries("work").len() > 2, "none ran again");
}

for_kinds!(a_deadlock_in_a_transparent_error: plain, flow);
async fn a_deadlock_in_a_transparent_error(kind: Kind) {
    deadlock(kind, transparent).await;
}

for_kinds!(a_deadlock_as_text: plain, flow);
async fn a_deadlock_as_text(kind: Kind) {
    deadlock(kind, as_text).await;
}

async fn table_change(wrap: fn(sqlx::Error) -> Stop<Effects>) {
    let world = World::new().await;
    let body = Body::plain(move |call, tx| {
        Box::pin(async move {
            call.state::<Script>().unwrap().act("read").await?;
            let read = sqlx::query("SELECT * FROM deeds").execute(tx);
            read.await.map_err(wrap)?;
            Ok(Effects::default())
        })
    });
    let read = quick(Spec::handler(body), &["Read"]).retries(0);
    let instance = world.start([read]).await;
    // Only a connection that has prepared the statement before notices the change.
    let mut events = 0;
    until("a rerun", true, async || {
        events += 1;
        (world.sql(&format!("ALTER TABLE deeds ADD c{events} int"))).await;
        let saga = format!("s{events}");
        instance.command(&saga, "Read").await.unwrap();
        world.script.tries("read").len() > events
    })
    .await;
}

#[tokio::test]
async fn a_table_change_in_a_transparent_error() {
    table_change(transparent).await;
}

#[tokio::test]
async fn a_table_change_as_text() {
    table_change(as_text).await;
}
