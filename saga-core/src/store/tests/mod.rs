//! Text of any kind reaches the tables unchanged, and a transaction reads a bounded amount.

pub(crate) mod database;

use std::time::Duration;

use database::Database;
use fastrand::Rng;

use super::{
    BEGIN, Db, Read, SagaRead, Schema, TransactionChanges, lock_and_read, outbox::Outgoing, unsent,
};
use crate::{
    Service,
    delivery::Queue,
    event::Envelope,
    transition::{
        Cause, Context, Head, History, Mark, NewEntry, PendingRow, RowWrite, SagaChanges, State,
        Status, Want,
    },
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

/// Opens a transaction, and reads all that these sagas have of one handler.
async fn read(
    db: &mut Db<'_>,
    sagas: &[&str],
    handler: &str,
    most_bytes: usize,
) -> Vec<Option<History>> {
    let sagas = sagas.iter().map(|id| SagaRead {
        id,
        wants: vec![Want::All(handler)],
        wants_states: false,
        timer: None,
    });
    let read = Read {
        sagas: sagas.collect(),
        all_timers: false,
        timeout: Duration::from_secs(60),
        most_bytes,
    };
    db.run(BEGIN).await.unwrap();
    lock_and_read(db, &read).await.unwrap().histories
}

async fn history(db: &mut Db<'_>, saga: &str, handler: &str) -> History {
    read(db, &[saga], handler, usize::MAX)
        .await
        .remove(0)
        .unwrap()
}

async fn round_trip(db: &mut Db<'_>, context: &Context, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let [source, id, name, handler, key, kind, note, topic] = std::array::from_fn(|_| text(rng));
    let json = serde_json::value::to_raw_value(&format!("{}\0", text(rng))).unwrap();
    let event = Envelope {
        saga: format!("{}{seed}{}", text(rng), text(rng)),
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
    let row = PendingRow {
        id: rng.i64(..0),
        handler: handler.clone(),
        key: rng.bool().then(|| key.clone()),
        timer: rng.bool().then(|| text(rng)),
        cause: Cause::of(&event),
        state: State::Dead,
        holds: None,
        attempts: 0,
        crashes: 0,
        version: 0,
        queue: Queue::Retry,
        reason: None,
        failing_since: None,
    };
    let entry = NewEntry {
        data: Some(json.get()),
        note: Some(note.clone()),
        ..NewEntry::new(&handler, &key, Mark::Done, &event)
    };
    let outgoing = serde_json::json!([{ "saga": event.saga, "id": "", "type": "", "data": json }]);
    let outgoing = outgoing.to_string();
    let outgoing: Vec<Outgoing> = serde_json::from_str(&outgoing).unwrap();

    let before = history(db, &event.saga, &handler).await;
    let mut changes = SagaChanges::new(context, &event.saga, &before);
    let write = RowWrite {
        error: Some(note.clone()),
        ..RowWrite::new(row.clone(), None)
    };
    changes.head = head.clone();
    changes.entries.push(entry);
    changes.added.push((event.clone().into(), write));
    let mut writes = TransactionChanges::default();
    writes.add(&changes);
    writes.add_outgoing(&topic, &outgoing[0]);
    writes.write(db, false, &Default::default()).await.unwrap();
    db.run("COMMIT").await.unwrap();

    let mut found = history(db, &event.saga, &handler).await;
    db.run("COMMIT").await.unwrap();
    assert!(found.rows[0].failing_since.take().is_some());
    assert_eq!((found.head, found.rows), (Some(head), vec![row]));
    let [found] = &*found.entries else {
        panic!("seed {seed}: {:?}", found.entries)
    };
    assert_eq!((&found.key, &found.cause), (&key, &Cause::of(&event)));
    assert_eq!(
        (found.data.as_deref(), &found.emitted),
        (Some(json.get()), &None)
    );

    let sql = "SELECT j.note, p.error, p.data, p.attributes
        FROM saga.journal j JOIN saga.pending p USING (saga) WHERE saga = $1";
    let stored = sqlx::query_as(sql)
        .bind(&event.saga)
        .fetch_one(&mut *db.connection);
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
async fn hostile_text_is_stored_as_it_is() {
    let database = Database::new().await;
    let engine = Service::new("test")
        .engine(database.pool.clone())
        .await
        .unwrap();
    let mut connection = engine.database.connection().await.unwrap();
    let db = &mut connection.db();
    let context = engine.context(db).await.unwrap();
    for seed in 0..400 {
        let setting = ["on", "off"][seed as usize % 2];
        let set = format!("SET standard_conforming_strings = {setting}");
        db.run(set).await.unwrap();
        round_trip(db, &context, seed).await;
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
    let schema = Schema::default();
    history(&mut schema.on(&mut rival), "1", "h").await;
    let db = &mut schema.on(&mut db);
    for (most_bytes, expected) in [
        (1, [None, Some(2), None, None, Some(2)]),
        (150_000, [None, Some(2), Some(2), None, Some(2)]),
        (usize::MAX, [None, Some(2), Some(2), Some(2), Some(2)]),
    ] {
        let histories = read(db, &["1", "2", "3", "4", "5"], "h", most_bytes).await;
        db.run("COMMIT").await.unwrap();
        let entries = histories
            .iter()
            .map(|history| Some(history.as_ref()?.entries.len()));
        assert_eq!(entries.collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn two_schemas_in_one_database_share_no_table_and_no_lock() {
    let database = migrated().await;
    let mut other = Service::new("other");
    other.schema = Schema("other");
    let other = other.engine(database.pool.clone()).await.unwrap();
    let owners = "SELECT name FROM saga.service UNION ALL SELECT name FROM other.service";
    assert_eq!(database.sql(owners).await, ["test", "other"]);
    let strays = "SELECT proname FROM pg_proc WHERE pronamespace = 'other'::regnamespace
        AND pg_get_functiondef(oid) ~ '\\msaga\\.\\w'";
    assert_eq!(database.sql(strays).await, [""; 0]);

    let (mut holder, schema) = (database.pool.acquire().await.unwrap(), Schema::default());
    history(&mut schema.on(&mut holder), "s", "h").await;
    let mut connection = other.database.connection().await.unwrap();
    assert!(read(&mut connection.db(), &["s"], "h", 1).await[0].is_some());

    // The default schema's keys are those of release 0.1.
    let released_key = "SELECT saga.lock_key('s') = hashtextextended('s' COLLATE \"C\", 7361)";
    assert_eq!(database.sql(released_key).await, ["t"]);
}
