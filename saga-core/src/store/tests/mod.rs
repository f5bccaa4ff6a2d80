//! Text of any kind reaches the tables unchanged, as a literal and as a bound parameter.

pub(crate) mod database;

use std::time::Duration;

use database::Database;
use fastrand::Rng;
use sqlx::PgConnection;

use super::{Closing, Opening, Writes, enter, journal::NewEntry, outbox::Outgoing, run, unsent};
use crate::{
    Service,
    decide::{Cause, Head, History, Line, Mark, Slot, State, Status, Want},
    event::Envelope,
};

/// A database with the library's tables.
pub(crate) async fn migrated() -> Database {
    let database = Database::new().await;
    let engine = Service::new("test").engine(database.pool.clone()).await;
    engine.unwrap();
    database
}

/// What means something in a string, an array or a statement.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "'", "''", "\"", "\\", "\\\\", "\\'", "{", "}", "{}", ",", "NULL", "null", " ", "\n", "\t",
    "\\u0000", "\\0", "\\000", "\\x00", "$1", "$$", ";", "--", "/*", "E'", "%", "é", "\u{10FFFF}",
    "\u{2028}", "\u{FEFF}", "\u{1}", "');DROP TABLE saga.journal;--",
];

fn text(rng: &mut Rng) -> String {
    let pieces = 0..rng.usize(..5);
    pieces.map(|_| *rng.choice(PIECES).unwrap()).collect()
}

/// Opens a transaction on one saga, and reads all that it has of one handler.
async fn history(db: &mut PgConnection, saga: &str, handler: &str) -> History {
    let opening = Opening {
        begin: true,
        sagas: vec![(saga, vec![Want::All(handler)])],
        timeout: Duration::from_secs(60),
        most_bytes: None,
        guard: false,
        then: "",
    };
    enter(db, &opening).await.unwrap().remove(0).unwrap()
}

async fn round_trip(db: &mut PgConnection, seed: u64, bound: bool) {
    let rng = &mut Rng::with_seed(seed);
    let [source, id, name, handler, key, kind, note, topic] = std::array::from_fn(|_| text(rng));
    let json = serde_json::value::to_raw_value(&format!("{}\0", text(rng))).unwrap();
    let event = Envelope {
        saga: format!("{}{seed}{bound}{}", text(rng), text(rng)),
        source,
        id,
        name,
        cause: Some(format!("\0{}", text(rng))),
        data: (0..rng.usize(..9)).map(|_| rng.u8(..)).collect(),
        ..Envelope::default()
    };
    let head = Head {
        kind,
        status: Status::Running,
        started: rng.i64(0..1 << 51),
    };
    let slot = Slot {
        id: rng.i64(..0),
        handler: handler.clone(),
        key: rng.bool().then(|| key.clone()),
        timer: rng.bool().then(|| text(rng)),
        cause: Cause::of(&event),
        state: State::Dead,
        holds: None,
        attempts: 0,
        crashes: 0,
        turn: 0,
    };
    let entry = NewEntry {
        data: Some(json.get()),
        note: Some(&note),
        ..NewEntry::new(&handler, &key, Mark::Done, &event)
    };
    let outgoing = serde_json::json!([{ "saga": event.saga, "id": "", "type": "", "data": json }]);
    let outgoing = outgoing.to_string();
    let outgoing: Vec<Outgoing> = serde_json::from_str(&outgoing).unwrap();

    let mut writes = Writes::default();
    writes.put_head(&event.saga, &head, &History::default());
    writes.add_entry(&event.saga, 1, entry);
    writes.add_pending(&event, Line::Front, &slot, None, Some(&note));
    writes.add_outgoing(&topic, &outgoing[0]);
    history(db, &event.saga, &handler).await;
    writes
        .commit(
            db,
            Closing {
                logged: bound,
                ..Closing::default()
            },
        )
        .await
        .unwrap();

    let found = history(db, &event.saga, &handler).await;
    run(db, "COMMIT").await.unwrap();
    assert_eq!((found.head, found.slots), (Some(head), vec![slot]));
    let [found] = &*found.entries else {
        panic!("seed {seed}: {:?}", found.entries)
    };
    assert_eq!((&found.key, &found.cause), (&key, &Cause::of(&event)));
    assert_eq!((found.data.as_deref(), &found.emitted), (entry.data, &None));

    let sql = "SELECT j.note, p.error, p.data, p.attributes
        FROM saga.journal j JOIN saga.pending p USING (saga) WHERE saga = $1";
    let stored = sqlx::query_as(sql).bind(&event.saga).fetch_one(&mut *db);
    let (stored_note, error, data, rest): (String, String, Vec<u8>, String) = stored.await.unwrap();
    assert_eq!((&stored_note, &error, &*data), (&note, &note, &*event.data));
    let rest: Envelope = serde_json::from_str(&rest).unwrap();
    assert_eq!(rest.cause, event.cause);

    let taken = unsent::take(db, &topic, 10).await.unwrap();
    let row = taken.rows().next().unwrap();
    assert_eq!(row.events, serde_json::to_string(&outgoing).unwrap());
    unsent::finish(db, &topic, &[row.id]).await.unwrap();
}

#[tokio::test]
async fn hostile_text_is_stored_as_it_is_on_both_paths() {
    let database = migrated().await;
    let mut db = database.pool.acquire().await.unwrap();
    for seed in 0..200 {
        let setting = ["on", "off"][seed as usize % 2];
        let set = format!("SET standard_conforming_strings = {setting}");
        run(&mut db, set).await.unwrap();
        round_trip(&mut db, seed, false).await;
        round_trip(&mut db, seed, true).await;
    }
    database.count("saga.outbox", 0).await;
}

#[tokio::test]
async fn a_transaction_reads_a_bounded_amount_of_large_entries() {
    let database = migrated().await;
    let fill =
        "INSERT INTO saga.heads SELECT now(), NULL, 'running', n, '' FROM generate_series(1, 5) n;
        INSERT INTO saga.journal SELECT now(), seq, 'done', n, 'h', '', '', '', '',
            repeat('1', CASE WHEN n < 5 AND seq = 2 THEN 100000 ELSE 1 END)
        FROM generate_series(1, 5) n, generate_series(1, 2) seq";
    database.sql(fill).await;
    let mut db = database.pool.acquire().await.unwrap();
    let mut rival = database.pool.acquire().await.unwrap();
    history(&mut rival, "1", "h").await;
    for (most_bytes, expected) in [
        (Some(1), [None, Some(2), None, None, Some(2)]),
        (Some(150_000), [None, Some(2), Some(2), None, Some(2)]),
        (None, [None, Some(2), Some(2), Some(2), Some(2)]),
    ] {
        let opening = Opening {
            begin: true,
            sagas: ["1", "2", "3", "4", "5"]
                .map(|saga| (saga, vec![Want::All("h")]))
                .into(),
            timeout: Duration::from_secs(60),
            most_bytes,
            guard: false,
            then: "COMMIT",
        };
        let histories = enter(&mut db, &opening).await.unwrap();
        let entries = histories
            .iter()
            .map(|history| Some(history.as_ref()?.entries.len()));
        assert_eq!(entries.collect::<Vec<_>>(), expected);
    }
}
