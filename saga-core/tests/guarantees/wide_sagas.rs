//! A saga with very many parts or timers is handled whole, and each part once.

use std::time::Duration;

use saga_core::{Handler, prelude::*};

use crate::{script::write, world::World};

#[derive(Event, Serialize, Deserialize)]
struct Trip {
    rooms: usize,
}

#[derive(Event, Serialize, Deserialize)]
struct RoomWanted {
    room: usize,
}

#[derive(Event, Serialize, Deserialize)]
struct RoomBooked {
    room: usize,
}

#[handler]
async fn plan(trip: Trip, _: &mut Tx) -> Vec<RoomWanted> {
    (0..trip.rooms).map(|room| RoomWanted { room }).collect()
}

#[step(key = |wanted| wanted.room)]
async fn book(wanted: RoomWanted, _: &mut Tx) -> RoomBooked {
    RoomBooked { room: wanted.room }
}

#[step(name = "finish", when = |trip, rooms| rooms.len() == trip.rooms)]
async fn finish(trip: Trip, rooms: Vec<RoomBooked>, meta: Meta, tx: &mut Tx) -> Result<()> {
    let mut rooms: Vec<_> = rooms.iter().map(|booked| booked.room).collect();
    rooms.sort_unstable();
    let whole = rooms.into_iter().eq(0..trip.rooms);
    Ok(write(tx, meta.saga_id(), if whole { "whole" } else { "wrong" }).await?)
}

#[tokio::test]
async fn a_join_of_a_thousand_parts_gets_each_once() -> Result<()> {
    let world = World::new().await;
    let specs = [plan::spec(), book::spec(), finish::spec()];
    let instance = world.start(specs).await;
    let mut tx = instance.pool().begin().await?;
    instance.emit(&mut tx, "s", Trip { rooms: 1_000 }).await?;
    tx.commit().await?;
    world.deeds("s", &["whole"]).await;
    world.idle().await;
    world.assert_nothing_failed().await;
    Ok(())
}

#[derive(Event, Serialize, Deserialize)]
struct Remind {
    n: usize,
}

#[derive(Event, Serialize, Deserialize)]
struct Reminder {
    n: usize,
}

#[handler]
async fn set(Remind { n }: Remind, _: &mut Tx) -> Timer<Reminder> {
    Timer::after(Duration::from_secs(86_400), Reminder { n }).key(n.to_string())
}

#[handler]
async fn ring(reminder: Reminder, meta: Meta, tx: &mut Tx) -> Result<()> {
    Ok(write(tx, meta.saga_id(), &reminder.n.to_string()).await?)
}

#[tokio::test]
async fn a_thousand_timers_of_one_saga_each_fire_once() -> Result<()> {
    const TIMERS: usize = 1_000;
    let world = World::new().await;
    let instance = world.start([set::spec(), ring::spec()]).await;
    // Each is set by a run of its own, which finds all the earlier ones waiting.
    let requests: Vec<_> = (0..TIMERS).map(|n| Remind { n }).collect();
    let mut tx = instance.pool().begin().await?;
    instance.emit(&mut tx, "s", requests).await?;
    tx.commit().await?;
    (world.count("saga.pending WHERE timer IS NOT NULL", TIMERS)).await;
    assert_eq!(world.sql("SELECT count(*) FROM deeds").await, ["0"]);

    world.clock_ahead("25 hours").await;
    world.idle().await;
    let fired = "SELECT count(*), count(DISTINCT deed) FROM deeds";
    assert_eq!(world.sql(fired).await, [format!("{TIMERS} {TIMERS}")]);
    Ok(())
}
