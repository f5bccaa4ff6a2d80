//! A service in this process, with an axum router of its own and handlers that fail on demand.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use anyhow::{anyhow, ensure};
use e2e::{Database, Record, Role, Servers, Shop, runtime, until};
use saga_core::{Envelope, Kafka, KafkaState, Running, permanent, prelude::*};
use saga_web::Guard;
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinHandle};

use crate::shell::Shell;

pub const TOKEN: &str = "full-s3cret";
pub const READ_TOKEN: &str = "read-s3cret";

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "trips", starts = "trip")]
struct Book {
    room: String,
}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "trips", ends = compensated)]
struct Abort {
    why: String,
}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "trips", ends = completed)]
struct Leave {}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "trips")]
struct Review {}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "legacy")]
struct Knock {}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "rooms")]
struct Reserved {
    room: String,
}

#[derive(Event, Serialize, Deserialize)]
#[event(topic = "rooms")]
struct Released {
    room: String,
    why: String,
}

/// While this is set, every handler and the decoder fail.
#[derive(Clone, Default)]
struct Broken(Arc<AtomicBool>);

#[derive(Default, Serialize, Deserialize)]
struct Stay {
    room: String,
}

#[step]
async fn reserve(
    book: Book,
    broken: State<Broken>,
    stay: &mut SagaState<Stay>,
    _: &mut Tx,
) -> Result<Reserved> {
    stay.room = book.room.clone();
    let State(broken) = broken;
    if broken.0.load(SeqCst) {
        return Err(permanent(anyhow!("no key for {}\u{1b}[2J\n", book.room)));
    }
    Ok(Reserved { room: book.room })
}

#[compensation(undoes = reserve, on = [Abort], backoff = "1h", max_backoff = "1h")]
async fn release(
    done: Reserved,
    trigger: Trigger,
    broken: State<Broken>,
    _: &mut Tx,
) -> Result<Released> {
    let (State(broken), Abort { why }) = (broken, trigger.event().decode()?);
    ensure!(!broken.0.load(SeqCst), "the desk is closed");
    Ok(Released {
        room: done.room,
        why,
    })
}

#[handler]
async fn answer(_: Knock, _: &mut Tx) -> Result<()> {
    Ok(())
}

#[handler]
async fn thank(_: Review, _: &mut Tx) -> Result<()> {
    Ok(())
}

pub struct Hotel {
    running: Option<Running>,
    server: JoinHandle<()>,
    broken: Broken,
    pub address: String,
    /// Only its databases and topics are used.
    pub place: Shop,
}

impl Hotel {
    /// The build before it had the handler `thank` too.
    pub fn open() -> Result<Self> {
        let (place, broken) = (Shop::closed()?, Broken::default());
        let kafka = Kafka::new(Servers::shared()?.brokers)
            .prefix(place.topics.prefix())
            .partitions(1);
        let jammed = broken.clone();
        let service = Service::new("hotel")
            .handle::<reserve>()
            // It counts as stuck at its first failure.
            .spec(<release as saga_core::Handler>::spec().retries(0))
            .handle::<answer>()
            .watch::<Leave>()
            .decoder("legacy", move |record| {
                ensure!(!jammed.0.load(SeqCst), "the decoder is too old");
                let saga = String::from_utf8(record.key.clone().unwrap_or_default().into())?;
                Envelope::new(saga, "legacy", "1", &Knock {}).map(Some)
            })
            .state(broken.clone())
            .kafka(kafka);
        let (running, address, server) = runtime().block_on(async {
            let pool = saga_core::pool(place.db(Role::Order).url(), 8)?;
            let older = service.clone().handle::<thank>();
            older.start(pool.clone()).await?.shutdown().await;
            let running = service.start(pool).await?;
            let listener = TcpListener::bind("127.0.0.1:0").await?;
            let address = listener.local_addr()?;
            let guard = Guard::new(address, Some(TOKEN), Some(READ_TOKEN))?;
            let router =
                axum::Router::new().merge(saga_web::admin_routes(&running.sagas(), &guard));
            let server = tokio::spawn(async { _ = axum::serve(listener, router).await });
            anyhow::Ok((running, address.to_string(), server))
        })?;
        let sagas = running.sagas();
        until("Kafka", KafkaState::Connected, || {
            Ok(runtime().block_on(sagas.health()).kafka)
        })?;
        Ok(Self {
            running: Some(running),
            server,
            broken,
            address,
            place,
        })
    }

    pub fn shell(&self) -> Shell {
        let mut shell = Shell::new(&self.address);
        shell.settings.push(("API_TOKEN", TOKEN.to_owned()));
        shell
    }

    pub fn db(&self) -> &Database {
        self.place.db(Role::Order)
    }

    pub fn set_broken(&self, broken: bool) {
        self.broken.0.store(broken, SeqCst);
    }

    pub fn send(&self, saga: &str, name: &str, data: Value) -> Result<()> {
        self.place
            .topics
            .write("trips", [Record::event(saga, name, &data)])
    }

    /// Waits until the hotel has emitted just these types for a saga, and gives the last one's data.
    pub fn emits(&self, saga: &str, names: &[&str]) -> Result<Value> {
        e2e::eventually("the hotel's events", || {
            let mut records = self.place.topics.read("rooms")?;
            records.retain(|record| record.saga() == saga);
            ensure!(
                records.iter().map(Record::name).eq(names.iter().copied()),
                "found {records:?}"
            );
            Ok(records.last().map(Record::data).unwrap_or_default())
        })
    }
}

impl Drop for Hotel {
    fn drop(&mut self) {
        self.server.abort();
        if let Some(running) = self.running.take() {
            runtime().block_on(running.shutdown());
        }
    }
}
