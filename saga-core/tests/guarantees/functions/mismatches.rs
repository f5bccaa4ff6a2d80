//! A struct that does not match its table.

use saga_core::{Handler, prelude::*};
use sqlx::{Postgres, error::BoxDynError, postgres::PgValueRef};

use super::{ACCOUNTS, credit, credit_of, world_with};
use crate::world::{World, service};

#[tokio::test]
async fn it_stops_the_start_and_names_the_column() {
    let world = World::new().await;
    for (columns, cause) in [
        (None, "there is no such table"),
        (
            Some("id text PRIMARY KEY, sents bigint"),
            "there is no column `cents`, only id, sents",
        ),
        (
            Some("id text PRIMARY KEY, cents integer"),
            "`cents` is of type integer, which does not fit the field's `i64`: use `i32`",
        ),
        (
            Some("id uuid PRIMARY KEY, cents bigint"),
            "`id` is of type uuid",
        ),
        (
            Some("id text, cents bigint, PRIMARY KEY (id, cents)"),
            "its key (id) is not the table's primary key",
        ),
    ] {
        world.sql("DROP TABLE IF EXISTS accounts").await;
        if let Some(columns) = columns {
            world
                .sql(&format!("CREATE TABLE accounts ({columns})"))
                .await;
        }
        let started = service([credit::spec()]).start(world.pool.clone()).await;
        let error = format!("{:#}", started.err().expect("it started"));
        assert!(
            error.contains("`Account` does not match the table `accounts`"),
            "{error}"
        );
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_null_that_the_field_cannot_hold_fails_only_its_own_event() {
    let table = "CREATE TABLE accounts (id text PRIMARY KEY, cents bigint); INSERT INTO accounts VALUES ('null', NULL)";
    let world = world_with(table).await;
    let instance = world.start([credit::spec()]).await;
    instance
        .batch("s", ["a", "null", "b"].map(|id| credit_of(id, 1)))
        .await;
    assert!(
        world
            .dead_letter("s0001")
            .await
            .contains("the column `cents` cannot be read")
    );
    world.count("accounts WHERE cents = 1", 2).await;
}

#[tokio::test]
async fn a_table_that_changes_under_a_running_service_is_followed() {
    let world = world_with(ACCOUNTS).await;
    let instance = world
        .start([credit::spec()
            .retries(1_000)
            .max_backoff(std::time::Duration::from_millis(50))])
        .await;
    instance.submit("first", credit_of("a", 1)).await.unwrap();
    world.sql("ALTER TABLE accounts RENAME cents TO gone").await;
    instance.batch("s", [credit_of("a", 1)]).await;
    world
        .count(
            "saga.pending WHERE error LIKE '%there is no column `cents`%'",
            1,
        )
        .await;
    world.sql("ALTER TABLE accounts RENAME gone TO cents; ALTER TABLE accounts ALTER id TYPE varchar(9), DROP note").await;
    world.expect("TABLE accounts", &["a 2"]).await;
}

#[tokio::test]
async fn a_view_or_a_table_with_rules_stops_the_start() {
    for (sql, cause) in [
        (
            "CREATE VIEW accounts AS SELECT text 'a' AS id, 1::bigint AS cents".to_owned(),
            "it is a view",
        ),
        (
            format!("{ACCOUNTS}; CREATE RULE r AS ON UPDATE TO accounts DO ALSO NOTIFY r"),
            "it has rules",
        ),
    ] {
        let world = world_with(&sql).await;
        let started = service([credit::spec()]).start(world.pool.clone()).await;
        let error = format!("{:#}", started.err().expect("it started"));
        assert!(error.contains(cause), "{error}");
    }
}

#[derive(Clone, sqlx::Encode)]
struct Fussy(String);

impl sqlx::Type<Postgres> for Fussy {
    fn type_info() -> sqlx::postgres::PgTypeInfo {
        <String as sqlx::Type<Postgres>>::type_info()
    }
}

impl sqlx::Decode<'_, Postgres> for Fussy {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        assert_eq!(value.as_str()?, "new");
        Ok(Self("new".to_owned()))
    }
}

#[derive(Row)]
#[row(table = "accounts", key = id)]
struct Noted {
    id: String,
    note: Fussy,
}

#[handler]
fn read_note(asked: super::Credit, #[key(asked.account)] _account: &Noted) {}

#[tokio::test]
async fn a_type_that_panics_as_it_is_read_fails_only_its_own_event() {
    let world = world_with(&format!(
        "{ACCOUNTS}; INSERT INTO accounts VALUES ('a', 0, 'new'), ('b', 0, 'odd')"
    ))
    .await;
    let instance = world.start([read_note::spec()]).await;
    let error = instance.submit("s", credit_of("b", 0)).await.unwrap_err();
    assert!(
        format!("{error:#}").contains("`note` cannot be read"),
        "{error:#}"
    );
    instance.submit("s", credit_of("a", 0)).await.unwrap();
}

#[tokio::test]
async fn a_run_of_bad_data_does_not_read_the_catalogue_for_each_event() {
    let world = world_with(ACCOUNTS).await;
    let instance = world.start([credit::spec().concurrency(1)]).await;
    let counting = "
        CREATE SEQUENCE described;
        ALTER FUNCTION saga.describe_table RENAME TO describe_uncounted;
        CREATE FUNCTION saga.describe_table(name text) RETURNS json LANGUAGE sql
            AS $$ SELECT nextval('described'); SELECT saga.describe_uncounted(name) $$";
    world.sql(counting).await;
    let started = std::time::Instant::now();
    for n in 0..100 {
        let (saga, too_much) = (n.to_string(), credit_of("a", 1_000_000));
        let error = instance.submit(&saga, too_much).await.unwrap_err();
        assert!(
            format!("{error:#}").contains("check constraint"),
            "{error:#}"
        );
    }
    let most = 1 + started.elapsed().as_millis() / 100;
    let described = world.sql("SELECT last_value FROM described").await;
    assert!(
        described[0].parse::<u128>().unwrap() <= most,
        "{described:?}"
    );
}
