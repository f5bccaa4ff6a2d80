//! The kinds of key and column that a row can have, and what is written of them.

use saga_core::{Handler, SubmitError, prelude::*};
use sqlx::types::Json;
use uuid::Uuid;

use super::{ACCOUNTS, Account, credit, credit_of, world_with};
use crate::world::{Instance, service};

const PARCELS: &str = r#"
    CREATE SCHEMA depot;
    CREATE TYPE depot.stage AS ENUM ('packed', 'sent');
    CREATE TYPE size AS ENUM ('small', 'large');
    CREATE DOMAIN grams AS integer CHECK (VALUE > 0);
    CREATE TABLE depot."Parcels" (
        "order" uuid, line smallint,
        number bigint GENERATED ALWAYS AS IDENTITY,
        stage depot.stage NOT NULL DEFAULT 'packed',
        size size NOT NULL,
        price numeric(10, 2) NOT NULL,
        weight grams NOT NULL,
        doubled integer GENERATED ALWAYS AS (2 * weight) STORED,
        "Label" varchar(5),
        tags varchar[] NOT NULL,
        extra json,
        untouched text DEFAULT 'kept',
        PRIMARY KEY (line, "order")
    )"#;

#[derive(Clone, Copy, Debug, sqlx::Type)]
#[sqlx(type_name = "size", rename_all = "lowercase")]
enum Size {
    Small,
    Large,
}

#[derive(Row)]
#[row(table = r#"depot."Parcels""#, key = (order, line))]
struct Parcel {
    order: Uuid,
    line: i16,
    number: i64,
    stage: Option<String>,
    size: Size,
    price: String,
    weight: i32,
    doubled: i32,
    #[row(column = "Label")]
    label: Option<String>,
    tags: Vec<String>,
    extra: Option<Json<Vec<u8>>>,
}

#[derive(Event, Serialize, Deserialize)]
struct Pack {
    order: Uuid,
    line: i16,
    label: String,
}

#[derive(Event, Serialize, Deserialize)]
struct Packed(String);

/// Adds a parcel, or makes it heavier.
#[handler(retries = 0)]
fn pack(
    asked: Pack,
    #[key(asked.order, asked.line)] parcel: &mut Option<Parcel>,
) -> Option<Packed> {
    let Some(parcel) = parcel else {
        *parcel = Some(Parcel {
            order: asked.order,
            line: asked.line,
            number: 0,
            stage: None,
            size: Size::Small,
            price: "1.5".to_owned(),
            weight: 1,
            doubled: 0,
            label: None,
            tags: Vec::new(),
            extra: None,
        });
        return None;
    };
    let Parcel {
        number,
        stage,
        size,
        price,
        doubled,
        ..
    } = &*parcel;
    let found = format!("{} {stage:?} {size:?} {price} {doubled}", *number > 0);
    (parcel.stage, parcel.size, parcel.weight) =
        (Some("sent".to_owned()), Size::Large, parcel.weight + 1);
    parcel.tags.push(asked.label.clone());
    (parcel.label, parcel.extra) = (Some(asked.label), Some(Json(vec![1])));
    Some(Packed(found))
}

#[tokio::test]
async fn every_kind_of_column_is_read_and_written() {
    read_and_write_parcels("").await;
}

/// As behind a pooler that does not track prepared statements.
#[tokio::test]
async fn enum_columns_work_without_the_statement_cache() {
    read_and_write_parcels("statement-cache-capacity=0").await;
}

async fn read_and_write_parcels(url_options: &str) {
    let world = world_with(PARCELS).await;
    let separator = if world.url.contains('?') { '&' } else { '?' };
    let pool = saga_core::pool(&format!("{}{separator}{url_options}", world.url), 8).unwrap();
    let instance = Instance::of(service([pack::spec()]).start(pool).await.unwrap());
    let pack = |line, label: &str| Pack {
        order: Uuid::max(),
        line,
        label: label.to_owned(),
    };
    instance
        .batch("s", (0..9).map(|n| pack(n % 3, "a'{,")))
        .await;
    world.idle().await;
    let saw = "SELECT emitted::json #>> '{0,data}', count(*) FROM saga.journal
        WHERE outcome = 'done' AND emitted IS NOT NULL GROUP BY 1 ORDER BY 1";
    let expected = [
        r#"true Some("packed") Small 1.50 2 3"#,
        r#"true Some("sent") Large 1.50 4 3"#,
    ];
    assert_eq!(world.sql(saw).await, expected);
    let rows = r#"SELECT DISTINCT stage, size, price, doubled, "Label", tags, trim(extra::text), untouched FROM depot."Parcels""#;
    assert_eq!(
        world.sql(rows).await,
        [r#"sent large 1.50 6 a'{, {"a'{,","a'{,"} [1] kept"#]
    );

    // A cast would cut it short in silence.
    let too_long = instance
        .submit("long", pack(0, "sixsix"))
        .await
        .unwrap_err();
    assert!(format!("{too_long:#}").contains("too long"), "{too_long:#}");
    instance.submit("alone", pack(7, "")).await.unwrap();
    instance.submit("again", pack(7, "b")).await.unwrap();
    assert_eq!(
        world.sql(&format!("{rows} WHERE line = 7")).await,
        ["sent large 1.50 4 b {b} [1] kept"]
    );
}

#[derive(Row)]
#[row(table = "accounts", key = id)]
struct Whole {
    id: String,
    cents: i64,
    note: String,
}

#[derive(Event, Serialize, Deserialize)]
struct Add(i64);

#[handler]
fn add(Add(cents): Add, #[key(saga_id)] account: &mut Whole) {
    account.cents += cents;
}

#[tokio::test]
async fn only_changed_rows_and_columns_are_written() {
    let guard = "
        INSERT INTO accounts VALUES ('same', 1), ('more', 1);
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'the note was written'; END $$;
        CREATE TRIGGER refuse BEFORE UPDATE OF note ON accounts EXECUTE FUNCTION refuse()";
    let world = world_with(&format!("{ACCOUNTS}; {guard}")).await;
    let instance = world.start([add::spec()]).await;
    instance.submit("same", Add(0)).await.unwrap();
    instance.submit("more", Add(2)).await.unwrap();
    let rows = world
        .sql("SELECT id, cents, ctid FROM accounts ORDER BY id")
        .await;
    assert_eq!(rows, ["more 3 (0,3)", "same 1 (0,1)"]);
    let Err(SubmitError::Failed(absent)) = instance.submit("absent", Add(1)).await else {
        panic!("a row that is required was not");
    };
    assert!(
        absent.to_string().contains("`accounts` has no row"),
        "{absent}"
    );
}

#[tokio::test]
async fn a_write_that_a_trigger_skips_is_a_failure() {
    let skip = "
        CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
        CREATE TRIGGER skip BEFORE INSERT ON accounts FOR EACH ROW EXECUTE FUNCTION skip()";
    let world = world_with(&format!("{ACCOUNTS}; {skip}")).await;
    let instance = world.start([credit::spec()]).await;
    instance.batch("s", [credit_of("a", 1)]).await;
    assert!(
        world
            .dead_letter("s0000")
            .await
            .contains("0 of 1 changed rows")
    );
}

#[tokio::test]
async fn a_partitioned_table_works() {
    let table = "
        CREATE TABLE accounts (id text PRIMARY KEY, cents bigint NOT NULL) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF accounts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE odd PARTITION OF accounts FOR VALUES WITH (MODULUS 2, REMAINDER 1)";
    let world = world_with(table).await;
    let instance = world.start([credit::spec()]).await;
    instance
        .batch("s", (0..60).map(|n| credit_of(&(n % 20).to_string(), 1)))
        .await;
    world.idle().await;
    world.count("accounts WHERE cents = 3", 20).await;
}

#[derive(Event, Serialize, Deserialize)]
enum Mistake {
    ChangesKey,
    AsksForOther,
    InsertsOther,
}

#[handler]
fn err(mistake: Mistake, #[keys(["a"])] accounts: &mut Rows<Account>) {
    let id = "b".to_owned();
    match mistake {
        Mistake::ChangesKey => accounts.iter_mut().for_each(|own| own.id = id.clone()),
        Mistake::AsksForOther => _ = accounts.get(&id),
        Mistake::InsertsOther => _ = accounts.insert(Account { id, cents: 0 }),
    }
}

#[tokio::test]
async fn a_handler_cannot_reach_a_row_that_it_did_not_name() {
    let world = world_with(&format!(
        "{ACCOUNTS}; INSERT INTO accounts VALUES ('a', 1), ('b', 2)"
    ))
    .await;
    let instance = world.start([err::spec()]).await;
    for (mistake, cause) in [
        (Mistake::ChangesKey, "another key"),
        (Mistake::AsksForOther, "not among those in `#[keys(..)]`"),
        (Mistake::InsertsOther, "not among those in `#[keys(..)]`"),
    ] {
        let error = instance.submit("s", mistake).await.unwrap_err();
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
    assert_eq!(
        world.sql("TABLE accounts ORDER BY id").await,
        ["a 1 new", "b 2 new"]
    );
}
