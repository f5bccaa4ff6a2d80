//! A pool that the application keeps busy is not a database that is down.

use std::time::{Duration, Instant};

use saga_core::spec::Due;

use crate::{
    kinds::NEVER,
    script::{Events, event},
    world::{Instance, World, many},
};

/// Longer than the library waits for a connection.
const BUSY: Duration = Duration::from_secs(5);

async fn set_timer(instance: &Instance, after: Duration) {
    let mut timer = event("Note timer");
    timer.due = Some(Due::After(after));
    let mut tx = instance.pool().begin().await.unwrap();
    let emitted = instance.emit(&mut tx, "timer", Events(vec![timer]));
    emitted.await.unwrap();
    tx.commit().await.unwrap();
}

#[tokio::test]
async fn timers_and_commands_go_on_while_the_application_holds_its_share() {
    let world = World::new().await;
    let script = &world.script;
    let slow = script.handler("slow", "Slow").timeout(NEVER);
    let instance = world.start([slow, script.handler("note", "Note")]).await;
    script.hold("slow");
    instance.tell_each(many("slow", 20, "Slow")).await;
    script.tried("slow", 1).await;
    set_timer(&instance, BUSY).await;

    let pool = instance.pool();
    let mut held = Vec::new();
    for _ in 0..pool.options().get_max_connections() / 4 {
        held.push(pool.acquire().await.unwrap());
    }
    let started = Instant::now();
    while started.elapsed() < BUSY {
        instance.command("s", "Note").await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    world.deeds("timer", &["note timer"]).await;
}

#[tokio::test]
async fn a_command_waits_while_the_application_holds_every_connection() {
    let world = World::new().await;
    let instance = world.start([world.script.handler("note", "Note")]).await;
    set_timer(&instance, BUSY / 2).await;
    let (pool, mut held) = (instance.pool(), Vec::new());
    while let Ok(Ok(connection)) = tokio::time::timeout(BUSY / 10, pool.acquire()).await {
        held.push(connection);
    }
    tokio::time::sleep(BUSY).await;
    let release = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        drop(held);
    };
    let (reply, ()) = tokio::join!(instance.command("s", "Note"), release);
    reply.unwrap();
    world.deeds("timer", &["note timer"]).await;
    world.assert_nothing_failed().await;
}
