//! A lock that another session holds stops only the sagas that want it, and costs them no attempt.
//!
//! Each test keeps its lock until the healthy sagas have finished, so they finish only if they are
//! isolated. Sagas with the word `hot` want the lock, and those with `free` do not.

use std::time::Duration;

use futures_util::future::join_all;
use saga_core::{Stop, SubmitError};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{
    database::{PATIENCE, until},
    kinds::{Kind, Subject, for_kinds},
    world::{Instance, World, many},
};

/// More than the handler has workers.
const HOT: usize = 20;
const FREE: usize = 9 * HOT;

const TABLES: &str = "
    CREATE TABLE accounts (id text PRIMARY KEY, charges integer NOT NULL DEFAULT 0);
    INSERT INTO accounts VALUES ('hot'), ('warm'), ('free'), ('fees');
    CREATE TABLE charges (account text REFERENCES accounts DEFERRABLE INITIALLY DEFERRED);
    CREATE TABLE customers (id text PRIMARY KEY)";

const CHARGE: &str = "UPDATE accounts SET charges = charges + 1 WHERE id = k;";
const LOCK_ROW: &str = "BEGIN; SELECT FROM accounts WHERE id = 'hot' FOR UPDATE";
const ADVISORY: &str = "IF k = 'hot' THEN PERFORM pg_advisory_xact_lock(7); END IF;";

/// Another session. It stays connected after it lets go, as one from a pool does.
struct Blocker(PgConnection);

impl Blocker {
    async fn hold(world: &World, lock: &str) -> Self {
        let mut blocker = Self(PgConnection::connect(&world.url).await.unwrap());
        blocker.run(lock).await;
        blocker
    }

    async fn release(&mut self) {
        self.run("ROLLBACK; SELECT pg_advisory_unlock_all()").await;
    }

    async fn run(&mut self, sql: &str) {
        let statements = sqlx::raw_sql(AssertSqlSafe(sql));
        statements.execute(&mut self.0).await.unwrap();
    }
}

async fn setting(kind: Kind, work: &str) -> (World, Subject) {
    let world = World::new().await;
    world.sql(TABLES).await;
    let subject = Subject::new(&world, kind, work).await;
    (world, subject)
}

/// Every tenth order wants the lock, so that batches hold both sorts. The first order does not,
/// so the lock is met in the midst of a batch.
fn mixed_orders() -> impl Iterator<Item = (String, &'static str)> {
    let word = |n| if n % 10 == 1 { "hot" } else { "free" };
    (0..HOT + FREE).map(move |n| (format!("{}{n}", word(n)), word(n)))
}

async fn locked(instance: &Instance, events: usize) {
    let count = async || instance.waits("locked").await;
    until("events that wait for a lock", events as u64, count).await;
}

/// Requires that only the hot orders wait for `lock`, that they say so, and that they then finish.
async fn assert_isolated(world: &World, subject: &Subject, lock: &str) {
    let instance = subject.start(world).await;
    let mut blocker = Blocker::hold(world, lock).await;
    subject.order(&instance, mixed_orders()).await;
    world.worked("free", FREE).await;
    locked(&instance, HOT).await;
    instance.says_waiting(&["hot1"], "locked").await;
    subject.order(&instance, [("later", "free")]).await;
    world.worked("free", FREE + 1).await;

    blocker.release().await;
    world.worked("hot", HOT).await;
    world.idle().await;
    world.assert_nothing_failed().await;
}

for_kinds!(a_row: plain, savepoints, batch, flow);
async fn a_row(kind: Kind) {
    let (world, subject) = setting(kind, CHARGE).await;
    assert_isolated(&world, &subject, LOCK_ROW).await;
    let charges = "SELECT charges FROM accounts WHERE id = 'hot'";
    assert_eq!(world.sql(charges).await, [HOT.to_string()]);
}

for_kinds!(a_table: plain, savepoints, batch, flow);
async fn a_table(kind: Kind) {
    let work = "IF k = 'hot' THEN INSERT INTO charges VALUES (k); END IF;";
    let (world, subject) = setting(kind, work).await;
    assert_isolated(&world, &subject, "BEGIN; LOCK TABLE charges").await;
}

for_kinds!(an_advisory_lock: plain, savepoints, batch, flow);
async fn an_advisory_lock(kind: Kind) {
    let (world, subject) = setting(kind, ADVISORY).await;
    assert_isolated(&world, &subject, "BEGIN; SELECT pg_advisory_xact_lock(7)").await;
}

/// The blocker has no transaction whose end could be watched for.
#[tokio::test]
async fn an_advisory_lock_of_an_idle_session() {
    let (world, subject) = setting(Kind::Plain, ADVISORY).await;
    assert_isolated(&world, &subject, "SELECT pg_advisory_lock(7)").await;
}

#[tokio::test]
async fn a_key_that_an_open_transaction_has_inserted() {
    let work = "INSERT INTO customers VALUES (k) ON CONFLICT DO NOTHING;";
    let (world, subject) = setting(Kind::Plain, work).await;
    let insert = "BEGIN; INSERT INTO customers VALUES ('hot')";
    assert_isolated(&world, &subject, insert).await;
}

for_kinds!(a_row_that_a_deferred_foreign_key_wants_at_commit: plain, savepoints, batch, flow);
async fn a_row_that_a_deferred_foreign_key_wants_at_commit(kind: Kind) {
    let (world, subject) = setting(kind, "INSERT INTO charges VALUES (k);").await;
    assert_isolated(&world, &subject, LOCK_ROW).await;
    let charges = world.sql("SELECT count(*) FROM charges").await;
    assert_eq!(charges, [(HOT + FREE + 1).to_string()]);
}

for_kinds!(a_blocked_event_lets_go_of_its_other_rows: plain, savepoints, batch, flow);
async fn a_blocked_event_lets_go_of_its_other_rows(kind: Kind) {
    let fee = "UPDATE accounts SET charges = charges + 1 WHERE id = 'fees';";
    let (world, subject) = setting(kind, &format!("{fee} {CHARGE}")).await;
    assert_isolated(&world, &subject, LOCK_ROW).await;
}

for_kinds!(a_step_that_rejects_on_any_error_waits: plain, savepoints, batch, flow);
async fn a_step_that_rejects_on_any_error_waits(kind: Kind) {
    let (world, mut subject) = setting(kind, CHARGE).await;
    subject.on_error = |_| Stop::Rejected(());
    assert_isolated(&world, &subject, LOCK_ROW).await;
}

for_kinds!(a_step_that_keeps_only_an_errors_text_waits: plain, savepoints, batch, flow);
async fn a_step_that_keeps_only_an_errors_text_waits(kind: Kind) {
    let (world, mut subject) = setting(kind, CHARGE).await;
    subject.on_error = |error| anyhow::anyhow!("{error}").into();
    assert_isolated(&world, &subject, LOCK_ROW).await;
}

for_kinds!(a_brief_lock_rejects_nothing: plain, savepoints, batch, flow);
async fn a_brief_lock_rejects_nothing(kind: Kind) {
    let (world, mut subject) = setting(kind, CHARGE).await;
    subject.on_error = |_| Stop::Rejected(());
    let instance = subject.start(&world).await;
    let mut blocker = Blocker::hold(&world, LOCK_ROW).await;
    subject.order(&instance, mixed_orders()).await;
    world.script.tried("work hot", 1).await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    blocker.release().await;
    world.idle().await;
    world.assert_nothing_failed().await;
    world.worked("hot", HOT).await;
}

for_kinds!(of_two_locked_rows_the_one_that_is_released_goes_on: plain, savepoints, batch, flow);
async fn of_two_locked_rows_the_one_that_is_released_goes_on(kind: Kind) {
    let (world, subject) = setting(kind, CHARGE).await;
    let instance = subject.start(&world).await;
    let mut hot = Blocker::hold(&world, LOCK_ROW).await;
    let mut warm = Blocker::hold(&world, &LOCK_ROW.replace("hot", "warm")).await;
    let orders = ["hot", "warm", "free"].map(|word| many(word, 10, word));
    subject.order(&instance, orders.concat()).await;
    world.worked("free", 10).await;
    locked(&instance, 20).await;

    warm.release().await;
    world.worked("warm", 10).await;
    locked(&instance, 10).await;
    hot.release().await;
    world.worked("hot", 10).await;
    world.assert_nothing_failed().await;
}

#[tokio::test]
async fn a_row_that_two_sessions_share_is_waited_for_until_both_have_let_go() {
    let (world, subject) = setting(Kind::Plain, CHARGE).await;
    let instance = subject.start(&world).await;
    let share = LOCK_ROW.replace("UPDATE", "SHARE");
    let blockers = [
        Blocker::hold(&world, &share).await,
        Blocker::hold(&world, &share).await,
    ];
    subject.order(&instance, many("hot", HOT, "hot")).await;
    for (round, mut blocker) in (1..).zip(blockers) {
        (subject.order(&instance, [(format!("free{round}"), "free")])).await;
        world.worked("free", round).await;
        locked(&instance, HOT).await;
        blocker.release().await;
    }
    world.worked("hot", HOT).await;
    world.assert_nothing_failed().await;
}

#[tokio::test]
async fn events_that_wait_for_a_lock_outlast_their_instance() {
    let (world, subject) = setting(Kind::Plain, CHARGE).await;
    let instance = subject.start(&world).await;
    let mut blocker = Blocker::hold(&world, LOCK_ROW).await;
    subject.order(&instance, mixed_orders()).await;
    world.worked("free", FREE).await;
    locked(&instance, HOT).await;
    instance.stop().await;

    let instance = subject.start(&world).await;
    subject.order(&instance, [("later", "free")]).await;
    world.worked("free", FREE + 1).await;
    blocker.release().await;
    world.worked("hot", HOT).await;
    world.assert_nothing_failed().await;
}

for_kinds!(a_sagas_later_records_stay_behind_its_blocked_one: plain, savepoints, batch);
async fn a_sagas_later_records_stay_behind_its_blocked_one(kind: Kind) {
    let (world, mut subject) = setting(kind, CHARGE).await;
    (subject.takes, subject.is_step) = ("t/Work", false);
    let topics = world.topics().await;
    let mut blocker = Blocker::hold(&world, LOCK_ROW).await;
    for (saga, text) in many("hot", HOT, "t/Work hot") {
        topics.send(&saga, "1", &text).await;
        topics.send(&saga, "2", "t/Work warm").await;
    }
    topics.send("free", "1", "t/Work free").await;
    let instance = subject.start(&world).await;
    world.worked("free", 1).await;
    locked(&instance, HOT).await;
    assert_eq!(world.sql("SELECT deed FROM deeds").await, ["work free"]);

    blocker.release().await;
    for (saga, _) in many("hot", HOT, "") {
        world.deeds(&saga, &["work hot", "work warm"]).await;
    }
    world.assert_nothing_failed().await;
}

for_kinds!(a_blocked_command_waits_and_other_commands_do_not: plain, savepoints, batch);
async fn a_blocked_command_waits_and_other_commands_do_not(kind: Kind) {
    let (world, subject) = setting(kind, CHARGE).await;
    let instance = subject.start(&world).await;
    let mut blocker = Blocker::hold(&world, LOCK_ROW).await;
    // A slow machine can put the handler far enough behind to refuse a command for a while.
    let submit = async |saga: &str, text: &str| loop {
        match instance.command(saga, text).await {
            Err(SubmitError::Busy) => tokio::time::sleep(Duration::from_millis(50)).await,
            reply => break assert!(!reply.unwrap().rejected),
        }
    };
    let hot = many("hot", HOT, "Work hot");
    let blocked = join_all(hot.iter().map(|(saga, text)| submit(saga, text)));
    let others = async {
        world.script.tried("work hot", 1).await;
        for (saga, text) in many("free", 10, "Work free") {
            submit(&saga, &text).await;
        }
        blocker.release().await;
    };
    let both = tokio::time::timeout(PATIENCE, async { tokio::join!(blocked, others) });
    both.await.expect("a command got no answer");
    world.worked("hot", HOT).await;
    world.assert_nothing_failed().await;
}
