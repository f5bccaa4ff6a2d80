//! Measures how a slow step that is limited by its `concurrency` speeds up on two and three
//! instances. The service reads two topics, on a PostgreSQL and a Kafka of its own.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::{join_all, try_join_all};
use saga_core::{Kafka, prelude::*};
use tokio::{sync::Semaphore, time::timeout};
use uuid::Uuid;
// For its allocator, which the services have.
use saga_web as _;

const SLOW: Duration = Duration::from_millis(100);
const PARCELS: u32 = 1_200;
/// The instances get this long to divide the partitions before the first event is sent.
const JOINING: Duration = Duration::from_secs(8);
const LONGEST_RUN: Duration = Duration::from_secs(120);

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "parcels")]
struct Pack;

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "returns")]
struct Returned;

/// Gains a permit with each parcel that is packed.
type Packed = Arc<Semaphore>;

#[step(concurrency = 4)]
async fn pack(_: Pack, State(packed): State<Packed>, _: &mut Tx) {
    tokio::time::sleep(SLOW).await;
    packed.add_permits(1);
}

#[handler]
async fn restock(_: Returned, _: &mut Tx) {}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let postgres = stack::Postgres::builder().start()?;
    let cluster = stack::Kafka::builder().start()?;
    println!("{PARCELS} events from Kafka for a step that takes {SLOW:?}, with concurrency = 4");
    let mut alone = None;
    for instances in 1..=3 {
        let kafka = Kafka::new(cluster.brokers()).prefix(format!("{instances}."));
        let rate = rate(&postgres, kafka, instances).await?;
        let gain = rate / *alone.get_or_insert(rate);
        println!("{instances} at work: {rate:.1} a second, {gain:.2} times the rate of one");
    }
    Ok(())
}

/// Events a second, from the commit that emits them all until the last one is handled.
async fn rate(postgres: &stack::Postgres, kafka: Kafka, instances: usize) -> Result<f64> {
    let packed = Arc::new(Semaphore::new(0));
    let database = postgres.create_database(&format!("packer_{instances}"))?;
    let packers = try_join_all((0..instances).map(async |_| {
        let service = Service::new("packer").handle::<pack>().handle::<restock>();
        let service = service.state(packed.clone()).kafka(kafka.clone());
        service.start(saga_core::pool(&database, 16)?).await
    }));
    let packers = packers.await?;
    let database = postgres.create_database(&format!("sender_{instances}"))?;
    let sender = Service::new("sender").emits::<Pack>().kafka(kafka);
    let sender = sender.start(saga_core::pool(&database, 4)?).await?;
    tokio::time::sleep(JOINING).await;

    let sagas = sender.sagas();
    let mut tx = sagas.pool().begin().await?;
    for _ in 0..PARCELS {
        let saga = Uuid::now_v7().to_string();
        sagas.emit(&mut tx, &saga, Pack).await?;
    }
    tx.commit().await?;
    let started = Instant::now();
    let all_packed = timeout(LONGEST_RUN, packed.acquire_many(PARCELS));
    all_packed.await??.forget();
    let rate = f64::from(PARCELS) / started.elapsed().as_secs_f64();

    let running = packers.into_iter().chain([sender]);
    join_all(running.map(saga_core::Running::shutdown)).await;
    Ok(rate)
}
