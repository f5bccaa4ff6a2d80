//! The relay on a real outbox, with a publisher that does as it is told.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{PublishError, Publisher, Relay, Round};
use crate::{
    event::Envelope,
    signals::{POLL, Signals},
    store::tests::{
        database::{Database, until},
        migrated,
    },
};

#[derive(Default)]
struct Broker {
    /// The ids of the events that it took, and of those that it did not.
    taken: Mutex<Vec<String>>,
    failed: Mutex<Vec<String>>,
    /// It fails the event with this id.
    fault: Mutex<Option<(&'static str, PublishError)>>,
    /// It answers only while this is free.
    gate: tokio::sync::Mutex<()>,
}

impl Publisher for Broker {
    fn publish<'a>(
        &'a self,
        _: &'a str,
        events: &'a [Envelope],
    ) -> BoxFuture<'a, Vec<Result<(), PublishError>>> {
        Box::pin(async move {
            drop(self.gate.lock().await);
            tokio::time::sleep(Duration::from_millis(1)).await;
            let answer = |event: &Envelope| match self.fault.lock().clone() {
                Some((id, error)) if event.id == id => {
                    self.failed.lock().push(event.id.clone());
                    Err(error)
                }
                _ => {
                    self.taken.lock().push(event.id.clone());
                    Ok(())
                }
            };
            events.iter().map(answer).collect()
        })
    }
}

impl Broker {
    fn refuse(&self, id: &'static str) {
        *self.fault.lock() = Some((id, PublishError::Refused("too\0large".into())));
    }

    fn mend(&self) {
        *self.fault.lock() = None;
    }

    fn of(&self, saga: &str) -> Vec<String> {
        let mut taken = self.taken.lock().clone();
        taken.retain(|id| id.starts_with(saga));
        taken
    }

    async fn has(&self, saga: &str, count: usize) {
        let ids: Vec<_> = (1..=count).map(|n| format!("{saga}{n}")).collect();
        until("the events in Kafka", ids, async || self.of(saga)).await;
    }
}

async fn setup() -> (Database, Arc<Broker>, Arc<Relay>) {
    let (database, broker) = (migrated().await, Arc::<Broker>::default());
    let relay = relay(&database, &broker);
    (database, broker, relay)
}

fn relay(database: &Database, broker: &Arc<Broker>) -> Arc<Relay> {
    let pool = crate::pool(&database.url, 4).unwrap();
    let database = crate::store::Database::new(pool, Default::default());
    Arc::new(Relay::new("test".into(), database, broker.clone()))
}

/// Runs it, and polls for it as the scheduler would.
fn run(relay: Arc<Relay>) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let signals = Arc::<Signals>::default();
        let poll = async {
            loop {
                for topic in relay.waiting_topics().await.unwrap_or_default() {
                    signals.publish(&topic, Duration::ZERO);
                }
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::join!(relay.clone().run(signals.clone()), poll);
    }))
}

/// Adds a row for each of a saga's events. An event's id is its saga and its number.
fn insert(topic: &str, saga: &str, first: usize, last: usize) -> String {
    format!(
        "INSERT INTO saga.outbox (topic, events)
         SELECT '{topic}', json_build_array(json_build_object(
             'saga', '{saga}', 'id', '{saga}' || n, 'type', 'E', 'data', n))
         FROM generate_series({first}, {last}) n;"
    )
}

async fn drained(database: &Database) {
    database.count("saga.outbox", 0).await;
    database.count("saga.set_aside", 0).await;
}

#[tokio::test]
async fn a_row_that_commits_after_a_later_one_is_published() {
    let (database, broker, relay) = setup().await;
    let _relay = run(relay);
    let mut slow = database.pool.begin().await.unwrap();
    let early = sqlx::raw_sql(sqlx::AssertSqlSafe(insert("t", "a", 1, 1)));
    early.execute(&mut *slow).await.unwrap();
    database.sql(&insert("t", "b", 1, 1)).await;
    broker.has("b", 1).await;
    drained(&database).await;
    slow.commit().await.unwrap();
    broker.has("a", 1).await;
}

#[tokio::test]
async fn the_floor_never_passes_a_row_that_is_uncommitted_or_unsent() {
    let (database, broker, relay) = setup().await;
    let floor = async || {
        for _ in 0..3 {
            relay.raise_floor().await.unwrap();
        }
        let floor = database.sql("SELECT saga.least_outbox_id()").await;
        floor[0].parse::<i64>().unwrap()
    };
    // A transaction that writes no event does not hold it back.
    let mut idle = database.pool.begin().await.unwrap();
    let take_id = sqlx::raw_sql("SELECT pg_current_xact_id()");
    take_id.execute(&mut *idle).await.unwrap();
    let mut slow = database.pool.begin().await.unwrap();
    let early = sqlx::raw_sql(sqlx::AssertSqlSafe(insert("t", "a", 1, 1)));
    early.execute(&mut *slow).await.unwrap();
    database
        .sql("SELECT setval('saga.outbox_order', 5000)")
        .await;
    assert_eq!(floor().await, 0);
    slow.commit().await.unwrap();
    assert_eq!(floor().await, 1);
    assert!(relay.step().await.unwrap());
    assert_eq!(floor().await, 5000);

    database.sql("SELECT setval('saga.outbox_order', 1)").await;
    database.sql(&insert("t", "a", 2, 2)).await;
    assert_eq!(floor().await, 0);
    assert!(relay.step().await.unwrap());
    assert_eq!(broker.of("a"), ["a1", "a2"]);
}

#[tokio::test]
async fn a_row_that_commits_during_a_round_is_not_deleted_with_it() {
    let (database, broker, relay) = setup().await;
    let mut slow = database.pool.begin().await.unwrap();
    let early = sqlx::raw_sql(sqlx::AssertSqlSafe(insert("t", "a", 1, 1)));
    early.execute(&mut *slow).await.unwrap();
    database.sql(&insert("t", "b", 1, 1)).await;
    let gate = broker.gate.lock().await;
    let _relay = run(relay);
    in_a_round(&database).await;
    slow.commit().await.unwrap();
    drop(gate);
    broker.has("a", 1).await;
}

/// Waits until a relay has read its rows, and is waiting for the broker.
async fn in_a_round(database: &Database) {
    let waiting = "pg_stat_activity WHERE datname = current_database()
        AND state = 'idle in transaction' AND query LIKE '%lock_and_read_outbox%'
        AND state_change < now() - interval '50 ms'";
    database.count(waiting, 1).await;
}

#[tokio::test]
async fn a_sagas_second_event_never_overtakes_a_first_that_failed_once() {
    let errors = [PublishError::Refused, PublishError::Unavailable];
    for error in errors {
        let (database, broker, relay) = setup().await;
        *broker.fault.lock() = Some(("a1", error("not now".into())));
        (database.sql(&(insert("t", "a", 1, 2) + &insert("t", "other", 1, 1)))).await;
        relay.step().await.unwrap();
        assert_eq!(broker.of("a"), [""; 0]);
        broker.mend();
        database.sql(&insert("t", "a", 3, 3)).await;
        let _relay = run(relay);
        broker.has("a", 3).await;
        drained(&database).await;
    }
}

#[tokio::test]
async fn an_event_that_is_always_refused_holds_up_only_its_saga() {
    let (database, broker, relay) = setup().await;
    broker.refuse("stuck1");
    // More than one round reads, so the other saga is out of sight behind them.
    (database.sql(&(insert("t", "stuck", 1, 1_100) + &insert("t", "a", 1, 3)))).await;
    let _relay = run(relay);
    broker.has("a", 3).await;
    until("retries", true, async || broker.failed.lock().len() > 2).await;
    // Its later events wait too while it is not being retried.
    let postpone = "UPDATE saga.set_aside SET due = due + interval '1 hour';".to_owned();
    database
        .sql(&(postpone + &insert("t", "stuck", 1_101, 1_101)))
        .await;
    database.count("saga.outbox", 0).await;
    assert_eq!(broker.of("stuck"), [""; 0]);
    let errors = "SELECT error FROM saga.set_aside WHERE error IS NOT NULL";
    database.expect(errors, &["too?large"]).await;
    database.count("saga.set_aside", 1_101).await;
}

#[tokio::test]
async fn a_topic_that_is_away_keeps_its_rows_and_holds_up_no_other() {
    let (database, broker, relay) = setup().await;
    *broker.fault.lock() = Some(("a1", PublishError::Unavailable("no leader".into())));
    (database.sql(&(insert("away", "a", 1, 3) + &insert("t", "b", 1, 3)))).await;
    let _relay = run(relay);
    broker.has("b", 3).await;
    until("retries", true, async || broker.failed.lock().len() > 1).await;
    database.count("saga.outbox", 3).await;
    broker.mend();
    broker.has("a", 3).await;
    drained(&database).await;
}

#[tokio::test]
async fn a_saga_with_thousands_of_events_keeps_its_order_and_lets_others_pass() {
    let (database, broker, relay) = setup().await;
    // They are in one row, as when one handler emits them.
    let long = "INSERT INTO saga.outbox (topic, events)
        SELECT 't', json_agg(json_build_object('saga', 'a', 'id', 'a' || n, 'type', 'E', 'data', n))
        FROM generate_series(1, 2000) n";
    database.sql(long).await;
    let _relay = run(relay);
    until("a start", true, async || !broker.of("a").is_empty()).await;
    (database.sql(&(insert("t", "b", 1, 1) + &insert("t", "a", 2_001, 2_010)))).await;
    broker.has("a", 2_010).await;
    drained(&database).await;
    let place = broker.taken.lock().iter().position(|id| id == "b1");
    assert!(place.unwrap() < 2_000, "{place:?}");
}

#[tokio::test]
async fn nothing_is_sent_from_a_database_that_cannot_delete_it() {
    let (database, broker, relay) = setup().await;
    database.sql(&insert("t", "a", 1, 1)).await;
    let name = &database.name;
    let standby = format!("ALTER DATABASE {name} SET default_transaction_read_only = on");
    database.sql(&standby).await;
    let error = relay.round_on(&mut None, "t").await.unwrap_err();
    assert!(crate::is_outage(&error), "{error}");
    assert_eq!(broker.of(""), [""; 0]);
}

#[tokio::test]
async fn one_relay_at_a_time_has_a_topic_and_another_takes_over() {
    let (database, frozen, first) = setup().await;
    database.sql(&insert("t", "a", 1, 3)).await;
    let _gate = frozen.gate.lock().await;
    let first = run(first);
    in_a_round(&database).await;

    let broker = Arc::new(Broker::default());
    let second = relay(&database, &broker);
    let round = second.round_on(&mut None, "t").await.unwrap();
    assert_eq!((round, broker.of("").len()), (Round::Busy, 0));
    let _second = run(second);
    drop(first);
    broker.has("a", 3).await;
}

#[tokio::test]
async fn two_relays_publish_each_event_once_and_in_order() {
    let (database, broker, first) = setup().await;
    let _relays = [first, relay(&database, &broker)].map(run);
    for n in 1..=100 {
        (database.sql(&(insert("t", "a", n, n) + &insert("t", "b", n, n)))).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    drained(&database).await;
    broker.has("a", 100).await;
    broker.has("b", 100).await;
}
