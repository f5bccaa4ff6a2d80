//! A service with the kinds of handler that the shop lacks: keyed steps, a join, outside calls and
//! a flow.
//!
//! The upgrade tests build this one file against the first release and against the current tree, so
//! it uses only the documented API. If a change to the library needs a change here, it breaks
//! users' programs too.
//!
//! Every handler writes a line to a ledger, and misbehaves if the table `faults` says so. Both are
//! in `tests/tests/upgrade/ledger.sql`.

use std::{process::ExitCode, time::Duration};

use saga_core::{
    anyhow::anyhow,
    flow::{self, Context, Flow, Step},
    permanent,
    prelude::*,
};
use saga_web::{NoSettings, Routes};
use sqlx::Connection;

#[derive(Event, Serialize, Deserialize)]
#[event(starts = "stay")]
struct Requested {
    rooms: usize,
}

#[derive(Event, Serialize, Deserialize)]
struct RoomWanted {
    room: usize,
}

#[derive(Event, Serialize, Deserialize)]
struct RoomHeld {
    room: usize,
}

#[derive(Event, Serialize, Deserialize)]
struct Noted {
    number: u32,
}

#[derive(Event, Serialize, Deserialize)]
struct Approved {}

#[derive(Event, Serialize, Deserialize)]
struct Confirmed {}

#[derive(Event, Serialize, Deserialize)]
struct Charged {}

#[derive(Event, Serialize, Deserialize)]
#[event(ends = completed)]
struct KeySent {}

#[derive(Event, Serialize, Deserialize)]
#[event(ends = compensated)]
struct Cancelled {}

#[derive(Event, Serialize, Deserialize)]
struct Paid {}

#[derive(Event, Serialize, Deserialize)]
struct Declined {}

#[handler]
async fn plan(stay: Requested, _: &mut Tx) -> Vec<RoomWanted> {
    (1..=stay.rooms).map(|room| RoomWanted { room }).collect()
}

#[step(key = |wanted| wanted.room)]
async fn hold(wanted: RoomWanted, meta: Meta, tx: &mut Tx) -> Result<RoomHeld> {
    record(tx, meta.saga_id(), &format!("hold {}", wanted.room), None).await?;
    Ok(RoomHeld { room: wanted.room })
}

#[compensation(undoes = hold, on = [Cancelled], max_backoff = "2s")]
async fn release(held: RoomHeld, meta: Meta, tx: &mut Tx) -> Result<()> {
    record(tx, meta.saga_id(), &format!("release {}", held.room), None).await
}

#[handler(retries = 1000, max_backoff = "2s")]
async fn note(noted: Noted, meta: Meta, tx: &mut Tx) -> Result<()> {
    record(tx, meta.saga_id(), &format!("note {}", noted.number), None).await
}

#[step(when = |stay, _, rooms| rooms.len() == stay.rooms)]
async fn confirm(
    _: Requested,
    _: Approved,
    rooms: Vec<RoomHeld>,
    meta: Meta,
    tx: &mut Tx,
) -> Result<Confirmed> {
    let entry = format!("confirm {}", rooms.len());
    record(tx, meta.saga_id(), &entry, None).await?;
    Ok(Confirmed {})
}

#[step(timeout = "20s", lease = "21s")]
async fn charge(_: Confirmed, meta: Meta) -> Result<Charged> {
    call(meta.saga_id(), "charge", meta.idempotency_key()).await?;
    Ok(Charged {})
}

#[compensation(undoes = charge, on = [Cancelled])]
async fn refund(charge: Called<Confirmed, Charged>, meta: Meta) -> Result<()> {
    call(meta.saga_id(), "undo charge", &charge.key).await
}

#[step(retries = 0, timeout = "20s", lease = "21s")]
async fn send_key(_: Charged, meta: Meta) -> Result<KeySent> {
    call(meta.saga_id(), "send key", meta.idempotency_key()).await?;
    Ok(KeySent {})
}

#[compensation(undoes = send_key, on = [Cancelled])]
async fn revoke_key(sent: Called<Charged, KeySent>, meta: Meta) -> Result<()> {
    call(meta.saga_id(), "undo send key", &sent.key).await
}

async fn reserve(context: Context, tx: &mut Tx) -> flow::Outcome<u32> {
    record(tx, context.saga_id(), "reserve", None).await?;
    Ok(14)
}

async fn hire_guide(context: Context) -> flow::Outcome<()> {
    Ok(call(context.saga_id(), "hire guide", &context.idempotency_key()).await?)
}

/// Reads the first step's result, which shows that the flow has kept its context.
async fn depart(context: Context, tx: &mut Tx) -> flow::Outcome<()> {
    let entry = format!("depart from seat {}", context.get::<u32>("reserve")?);
    Ok(record(tx, context.saga_id(), &entry, None).await?)
}

fn tour() -> Result<Flow> {
    let lifetime = Duration::from_secs(99 * 365 * 86_400);
    let steps = [
        Step::local("reserve", reserve).undo_sql("SELECT record($1, 'undo reserve')"),
        Step::call("hire guide", hire_guide)
            .timeout(Duration::from_secs(15))
            .undo_sql("SELECT record($1, 'dismiss guide')"),
        Step::wait_for::<Paid>("pay")
            .refusal::<Declined>()
            .timeout(lifetime),
        Step::sleep_until("wait", "leaves"),
        Step::local("depart", depart),
    ];
    Flow::new("tour", steps)
}

/// Writes a line to the ledger, and then misbehaves if the table `faults` says so.
async fn record(db: &mut Tx, saga: &str, entry: &str, key: Option<&str>) -> Result<()> {
    let query = sqlx::query_scalar("SELECT record($1, $2, $3)");
    let query = query.bind(saga).bind(entry).bind(key);
    let fault: Option<String> = query.fetch_one(db).await?;
    match fault.as_deref() {
        Some("permanent") => Err(permanent(anyhow!("{entry} cannot be done"))),
        Some("hang") => std::future::pending().await,
        _ => Ok(()),
    }
}

/// Stands in for another system. It has its own connection, so the ledger shows every attempt.
async fn call(saga: &str, entry: &str, key: &str) -> Result<()> {
    let mut outside = sqlx::PgConnection::connect(&std::env::var("DATABASE_URL")?).await?;
    record(&mut outside, saga, entry, Some(key)).await
}

fn main() -> Result<ExitCode> {
    let service = Service::new("hotel")
        .emits::<Requested>()
        .emits::<Noted>()
        .emits::<Approved>()
        .emits::<Cancelled>()
        .handle::<plan>()
        .handle::<hold>()
        .handle::<release>()
        .handle::<note>()
        .handle::<confirm>()
        .handle::<charge>()
        .handle::<refund>()
        .handle::<send_key>()
        .handle::<revoke_key>()
        .flow(&tour()?);
    Ok(saga_web::app!(port = 8086).run(Routes::new(), |_: NoSettings| service))
}
