//! A saga's state commits with its handler, of whatever kind, and goes when the saga is purged.

use std::time::Duration;

use saga_core::{Handler, prelude::*};

use crate::world::{World, service};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "Tally")]
struct RenamedTally {
    count: u32,
    ratio: f64,
}

#[derive(Default, Serialize, Deserialize)]
struct Seen(Vec<u8>);

type Tally = SagaState<RenamedTally>;

#[derive(Event, Serialize, Deserialize)]
struct ByFunction;

#[derive(Event, Serialize, Deserialize)]
struct BySql;

#[derive(Event, Serialize, Deserialize)]
struct ByBatch;

#[derive(Event, Serialize, Deserialize)]
struct ByCall;

#[derive(Event, Serialize, Deserialize)]
struct Counted(u32);

#[derive(Event, Serialize, Deserialize)]
#[event(ends = compensated)]
struct Abort;

fn count(tally: &mut Tally) -> Counted {
    tally.count += 1;
    Counted(tally.count)
}

#[step]
fn by_function(
    _: ByFunction,
    tally: &mut SagaState<RenamedTally>,
    seen: &mut SagaState<Seen>,
) -> Counted {
    seen.0.push(1);
    count(tally)
}

#[compensation(undoes = by_function, on = [Abort])]
fn undo(_: Counted, tally: &mut SagaState<RenamedTally>) {
    tally.count *= 10;
}

#[handler]
async fn by_sql(_: BySql, tally: &mut SagaState<RenamedTally>, _: &mut Tx) -> Counted {
    count(tally)
}

#[handler]
async fn by_batch(
    items: Vec<(ByBatch, SagaState<RenamedTally>)>,
    _: &mut Tx,
) -> Result<Vec<Counted>> {
    Ok(items
        .into_iter()
        .map(|(_, mut tally)| count(&mut tally))
        .collect())
}

#[handler]
async fn by_call(_: ByCall, tally: &SagaState<RenamedTally>) -> Counted {
    Counted(tally.count)
}

const COUNTS: &str = "SELECT emitted::json #>> '{0,data}' FROM saga.journal WHERE saga = 's' AND emitted LIKE '%Counted%' ORDER BY seq";

#[tokio::test]
async fn every_kind_of_handler_shares_it_through_a_restart() {
    let world = World::new().await;
    let specs = || {
        [
            by_function::spec(),
            undo::spec(),
            by_sql::spec(),
            by_batch::spec(),
            by_call::spec(),
        ]
    };
    let instance = world.start(specs()).await;
    instance.submit("s", ByFunction).await.unwrap();
    instance.submit("s", BySql).await.unwrap();
    instance.submit("other", BySql).await.unwrap();
    instance.stop().await;
    let instance = world.start(specs()).await;
    instance.submit("s", ByBatch).await.unwrap();
    instance.submit("s", ByCall).await.unwrap();
    world.expect(COUNTS, &["1", "2", "3", "3"]).await;
    instance.submit("s", Abort).await.unwrap();
    world.idle().await;
    let state = instance.admin().story("s", 0).await.unwrap().state;
    assert_eq!(
        serde_json::to_string(&state).unwrap(),
        r#"{"Seen":[1],"Tally":{"count":30,"ratio":0.0}}"#
    );
    instance.stop().await;

    let _purging = world
        .start_service(service(specs()).retention(Duration::ZERO))
        .await;
    world
        .expect("SELECT saga FROM saga.states", &["other"])
        .await;
}

#[derive(Clone, Copy, Event, Serialize, Deserialize)]
enum Try {
    Succeed,
    Reject,
    Fail,
    Panic,
    BeUnreadable,
}

fn attempt(how: Try, tally: &mut Tally) -> Outcome<Counted, ()> {
    let counted = count(tally);
    match how {
        Try::Succeed => {}
        Try::Reject => return reject(()),
        Try::Fail => Err(anyhow::anyhow!("no"))?,
        Try::Panic => panic!("no"),
        Try::BeUnreadable => tally.ratio = f64::NAN,
    }
    Ok(counted)
}

#[step(key = |how| *how as u8)]
fn try_function(how: Try, tally: &mut SagaState<RenamedTally>) -> Outcome<Counted, ()> {
    attempt(how, tally)
}

#[step(key = |how| *how as u8)]
async fn try_sql(
    how: Try,
    tally: &mut SagaState<RenamedTally>,
    _: &mut Tx,
) -> Outcome<Counted, ()> {
    attempt(how, tally)
}

#[tokio::test]
async fn only_a_success_changes_it() {
    for spec in [try_function::spec(), try_sql::spec()] {
        let world = World::new().await;
        let instance = world.start([spec]).await;
        assert!(instance.submit("s", Try::Reject).await.unwrap().rejected);
        for (how, cause) in [
            (Try::Fail, "no"),
            (Try::Panic, "panicked"),
            (Try::BeUnreadable, "`Tally` cannot be stored"),
        ] {
            let error = instance.submit("s", how).await.unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
        instance.submit("s", Try::Succeed).await.unwrap();
        assert_eq!(world.sql(COUNTS).await, ["1"]);
    }
}

#[tokio::test]
async fn a_stored_value_that_does_not_fit_is_a_dead_letter_and_stays() {
    let world = World::new().await;
    let instance = world.start([by_sql::spec()]).await;
    instance.submit("s", BySql).await.unwrap();
    world
        .sql(r#"UPDATE saga.states SET value = '{"count":"many"}'"#)
        .await;
    let mut tx = world.pool.begin().await.unwrap();
    instance.emit(&mut tx, "s", BySql).await.unwrap();
    tx.commit().await.unwrap();
    let error = world.dead_letter("s").await;
    assert!(error.contains("state Tally"), "{error}");
    world
        .count("saga.states WHERE value LIKE '%many%'", 1)
        .await;
}

#[test]
fn two_types_with_one_name_stop_the_start() {
    #[derive(Default, Serialize, Deserialize)]
    struct Tally;

    let error = service([by_sql::spec().saga_state::<Tally>()])
        .manifest()
        .unwrap_err();
    assert!(format!("{error:#}").contains("two types of saga state are called `Tally`"));
}

#[test]
fn a_type_with_no_name_stops_the_start() {
    let error = service([by_sql::spec().saga_state::<Vec<Seen>>()])
        .manifest()
        .unwrap_err();
    assert!(format!("{error:#}").contains("has none: wrap it in a struct"));
}
