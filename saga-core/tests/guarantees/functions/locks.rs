//! Rows that other transactions lock, insert and delete meanwhile.

use saga_core::{Handler, prelude::*};

use super::{ACCOUNTS, commit, credit, credit_of, world_with};

#[derive(Row)]
#[row(table = "visits", key = saga)]
struct Visit {
    saga: String,
}

#[derive(Event, Serialize, Deserialize)]
struct Visited;

#[handler]
fn visit(_: Visited, meta: Meta, #[key(saga_id)] visit: &mut Option<Visit>) {
    let saga = meta.saga_id().to_owned();
    *visit = Some(Visit { saga });
}

const TABLES: &str = "CREATE TABLE visits (saga text PRIMARY KEY); INSERT INTO accounts VALUES ('hot', 0), ('warm', 0), ('free', 0)";

/// The lock is kept until the other events have finished, so they finish only if they are isolated.
async fn assert_isolated(lock: &str, held_up: &[&str]) {
    let world = world_with(&format!("{ACCOUNTS}; {TABLES}")).await;
    let instance = world.start([credit::spec(), visit::spec()]).await;
    let blocker = world.holding(lock).await;
    let accounts = ["free", "hot", "free", "warm"];
    tokio::join!(
        instance.batch("c", (0..80).map(|n| credit_of(accounts[n % 4], 1))),
        instance.batch("v", (0..80).map(|_| Visited)),
    );
    world.count("visits", 80).await;
    let waiting = 20 * accounts.iter().filter(|id| held_up.contains(id)).count();
    world
        .count("saga.pending WHERE reason = 'lock'", waiting)
        .await;
    world.count("saga.pending", waiting).await;

    commit(blocker).await;
    world.idle().await;
    assert_eq!(
        world
            .sql("SELECT id, cents FROM accounts ORDER BY id")
            .await,
        ["free 40", "hot 20", "warm 20"]
    );
    world.assert_nothing_failed().await;
}

#[tokio::test]
async fn a_locked_row_delays_only_the_events_that_name_it() {
    assert_isolated("SELECT FROM accounts WHERE id = 'hot' FOR UPDATE", &["hot"]).await;
}

#[tokio::test]
async fn so_do_two() {
    assert_isolated(
        "SELECT FROM accounts WHERE id <> 'free' FOR UPDATE",
        &["hot", "warm"],
    )
    .await;
}

#[tokio::test]
async fn a_locked_table_delays_no_function_that_shares_its_transaction() {
    assert_isolated("LOCK TABLE accounts", &["hot", "warm", "free"]).await;
}

/// Credits the account `a` while another transaction, which then commits, has run `sql`.
async fn assert_race(before: &str, sql: &str, expected: &str) {
    let world = world_with(&format!("{ACCOUNTS}; {before}")).await;
    let instance = world.start([credit::spec()]).await;
    let rival = world.holding(sql).await;
    instance.batch("s", [credit_of("a", 1)]).await;
    world.blocked().await;
    commit(rival).await;
    world.idle().await;
    assert_eq!(world.sql("SELECT cents FROM accounts").await, [expected]);
    world.assert_nothing_failed().await;
}

const EXISTS: &str = "INSERT INTO accounts VALUES ('a', 5)";

#[tokio::test]
async fn a_row_that_is_inserted_meanwhile_is_changed() {
    assert_race("", EXISTS, "6").await;
}

#[tokio::test]
async fn a_row_that_is_changed_meanwhile_is_read_as_it_then_is() {
    assert_race(EXISTS, "UPDATE accounts SET cents = 10", "11").await;
}

#[tokio::test]
async fn a_row_that_is_deleted_meanwhile_is_absent() {
    assert_race(EXISTS, "DELETE FROM accounts", "1").await;
}

#[derive(Event, Serialize, Deserialize)]
struct Look;

#[handler(retries = 0)]
fn look(_: Look, #[key("a")] _account: &super::Account) {}

#[tokio::test]
async fn a_row_that_is_replaced_meanwhile_never_looks_absent() {
    let world = world_with(&format!("{ACCOUNTS}; {EXISTS}")).await;
    let instance = world.start([look::spec()]).await;
    let rival = world
        .holding(&format!("DELETE FROM accounts; {EXISTS}"))
        .await;
    instance.batch("s", [Look]).await;
    world.blocked().await;
    commit(rival).await;
    world.outcomes("s0000", "handler:Look", &["done"]).await;
}

#[derive(Event, Serialize, Deserialize)]
struct Compare;

#[handler(retries = 0)]
fn compare(_: Compare, #[keys(["a", "b"])] accounts: &Rows<super::Account>) {
    assert_eq!(
        accounts.get("a").unwrap().cents == 10,
        accounts.get("b").is_some()
    );
}

#[tokio::test]
async fn an_event_that_has_waited_sees_all_that_the_other_transaction_did() {
    let world = world_with(&format!("{ACCOUNTS}; {EXISTS}")).await;
    let instance = world.start([compare::spec()]).await;
    let rival = world
        .holding("UPDATE accounts SET cents = 10; INSERT INTO accounts VALUES ('b', 0)")
        .await;
    instance.batch("s", [Compare]).await;
    world.blocked().await;
    commit(rival).await;
    world.outcomes("s0000", "handler:Compare", &["done"]).await;
}

#[tokio::test]
async fn two_instances_that_insert_the_same_keys_both_count() {
    let world = world_with(ACCOUNTS).await;
    let instances = tokio::join!(world.start([credit::spec()]), world.start([credit::spec()]));
    for n in 0..30 {
        let (id, sagas) = (n.to_string(), [format!("a{n}"), format!("b{n}")]);
        let replies = tokio::join!(
            instances.0.submit(&sagas[0], credit_of(&id, 1)),
            instances.1.submit(&sagas[1], credit_of(&id, 2)),
        );
        replies.0.and(replies.1).unwrap();
    }
    world.count("accounts WHERE cents = 3", 30).await;
}

#[tokio::test]
async fn an_insert_that_loses_on_another_unique_index_runs_again() {
    let table = "
        CREATE TABLE accounts (id text NOT NULL, cents bigint NOT NULL,
            code text GENERATED ALWAYS AS (upper(id)) STORED PRIMARY KEY);
        CREATE UNIQUE INDEX ON accounts (id)";
    let world = world_with(table).await;
    let instance = world.start([credit::spec()]).await;
    let other = world.holding("INSERT INTO accounts VALUES ('a', 1)").await;
    let release = async {
        world.blocked().await;
        commit(other).await;
    };
    let (reply, ()) = tokio::join!(instance.submit("s", credit_of("a", 2)), release);
    reply.unwrap();
    assert_eq!(world.sql("SELECT cents FROM accounts").await, ["3"]);

    let clash = instance.submit("t", credit_of("A", 2)).await.unwrap_err();
    assert!(format!("{clash:#}").contains("accounts_pkey"), "{clash:#}");
}
