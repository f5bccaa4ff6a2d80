//! Times shapes of work that the shop never has, through the library alone, on a PostgreSQL of
//! its own: one very long saga, one with very many timers, many outside calls at once, and a slow
//! handler beside a fast one.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use saga_core::{Ending, Sagas, prelude::*};
use tokio::sync::Semaphore;
use uuid::Uuid;
// For its allocator, which the services have.
use saga_web as _;

const CLIENTS: usize = 32;
const MEASURED: Duration = Duration::from_secs(3);
const SLOW: Duration = Duration::from_millis(200);
const SLOW_BACKLOG: usize = 5_000;
const CALL: Duration = Duration::from_millis(100);
const CALLS: u32 = 50_000;

#[derive(Event, Serialize, Deserialize)]
struct Reserve {
    left: u32,
}

#[derive(Event, Serialize, Deserialize)]
struct Reserved {
    left: u32,
}

#[derive(Event, Serialize, Deserialize)]
struct Abort;

#[derive(Event, Serialize, Deserialize)]
#[event(ends = compensated)]
struct Released;

#[derive(Event, Serialize, Deserialize)]
struct Wind {
    timers: u32,
}

#[derive(Event, Serialize, Deserialize)]
struct Ring;

/// Gains a permit with each timer that fires.
static RUNG: Semaphore = Semaphore::const_new(0);

#[derive(Event, Serialize, Deserialize)]
struct Fast;

#[derive(Event, Serialize, Deserialize)]
struct Slow;

#[derive(Event, Serialize, Deserialize)]
struct Burden;

#[derive(Event, Serialize, Deserialize)]
struct Ask;

/// Gains a permit with each outside call that ends.
static ANSWERED: Semaphore = Semaphore::const_new(0);

#[derive(OneOf)]
enum Next {
    Reserve(Reserve),
    Abort(Abort),
}

#[step(key = |seat| seat.left)]
async fn reserve(seat: Reserve, _: &mut Tx) -> Result<Reserved> {
    Ok(Reserved { left: seat.left })
}

#[handler]
async fn go_on(Reserved { left }: Reserved, _: &mut Tx) -> Next {
    match left.checked_sub(1) {
        Some(left) => Next::Reserve(Reserve { left }),
        None => Next::Abort(Abort),
    }
}

/// The first seat is released last.
#[compensation(undoes = reserve, on = [Abort])]
async fn release(seat: Reserved, meta: Meta, _: &mut Tx) -> Option<Released> {
    (meta.saga_id() == (seat.left + 1).to_string()).then_some(Released)
}

#[handler]
async fn wind(Wind { timers }: Wind, _: &mut Tx) -> Vec<Timer<Ring>> {
    (0..timers)
        .map(|_| Timer::after(Duration::ZERO, Ring))
        .collect()
}

#[handler]
async fn ring(_: Ring, _: &mut Tx) {
    RUNG.add_permits(1);
}

#[handler]
async fn fast(_: Fast, _: &mut Tx) {}

#[handler]
async fn burden(_: Burden, _: &mut Tx) -> Slow {
    Slow
}

#[handler]
async fn slow(_: Slow, _: &mut Tx) {
    tokio::time::sleep(SLOW).await;
}

#[step(concurrency = 1000)]
async fn ask(_: Ask) {
    tokio::time::sleep(CALL).await;
    ANSWERED.add_permits(1);
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let postgres = stack::Postgres::builder().start()?;
    let service = Service::new("shapes")
        .handle::<reserve>()
        .handle::<go_on>()
        .handle::<release>()
        .handle::<wind>()
        .handle::<ring>()
        .handle::<ask>()
        .handle::<fast>()
        .handle::<burden>()
        .handle::<slow>();
    let running = service.start(saga_core::pool(&postgres.url(), 16)?).await?;
    let sagas = running.sagas();

    for steps in [30, 300, 3_000] {
        let each = long_saga(&sagas, steps).await? / steps;
        println!("one saga of {steps} steps, all undone: {each:.2?} a step");
    }
    for timers in [30, 300, 3_000] {
        let each = many_timers(&sagas, timers).await? / timers;
        println!("one saga with {timers} timers: {each:.2?} a timer");
    }
    let rate = call_rate(&sagas).await?;
    println!("outside calls that take {CALL:?}, 1,000 at once: {rate:.0} a second");
    println!(
        "a fast handler alone: {:.0} a second",
        fast_rate(&sagas).await?
    );
    let ids: Vec<_> = (0..SLOW_BACKLOG).map(|n| format!("slow-{n}")).collect();
    try_join_all(ids.iter().map(|id| sagas.submit(id, Burden))).await?;
    let rate = fast_rate(&sagas).await?;
    println!("beside {SLOW_BACKLOG} events for one that takes {SLOW:?}: {rate:.0} a second");
    Ok(())
}

/// The saga's id is its number of steps.
async fn long_saga(sagas: &Sagas, steps: u32) -> Result<Duration> {
    let (id, started) = (steps.to_string(), Instant::now());
    let end = sagas.ended(&id);
    sagas.submit(&id, Reserve { left: steps - 1 }).await?;
    anyhow::ensure!(end.await.ending == Some(Ending::Compensated));
    Ok(started.elapsed())
}

async fn many_timers(sagas: &Sagas, timers: u32) -> Result<Duration> {
    let (id, started) = (format!("timers-{timers}"), Instant::now());
    sagas.submit(&id, Wind { timers }).await?;
    RUNG.acquire_many(timers).await?.forget();
    Ok(started.elapsed())
}

/// Each call has a saga of its own. Its command returns once the call's intent has committed.
async fn call_rate(sagas: &Sagas) -> Result<f64> {
    let (started, clients) = (Instant::now(), 1_000);
    let client = |_| {
        let sagas = sagas.clone();
        tokio::spawn(async move {
            for _ in 0..CALLS / clients {
                sagas.submit(&Uuid::now_v7().to_string(), Ask).await?;
            }
            anyhow::Ok(())
        })
    };
    try_join_all((0..clients).map(client))
        .await?
        .into_iter()
        .collect::<Result<()>>()?;
    ANSWERED.acquire_many(CALLS).await?.forget();
    Ok(f64::from(CALLS) / started.elapsed().as_secs_f64())
}

async fn fast_rate(sagas: &Sagas) -> Result<f64> {
    let started = Instant::now();
    let client = |_| async {
        let mut count = 0_u32;
        while started.elapsed() < MEASURED {
            sagas.submit(&Uuid::now_v7().to_string(), Fast).await?;
            count += 1;
        }
        anyhow::Ok(count)
    };
    let total: u32 = try_join_all((0..CLIENTS).map(client)).await?.iter().sum();
    Ok(f64::from(total) / started.elapsed().as_secs_f64())
}
