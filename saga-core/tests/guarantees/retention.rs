//! Only a saga that has ended, has nothing pending and is old enough is purged. A tombstone stays.

use std::time::Duration;

use saga_core::{SubmitError, spec::Due};

use crate::{
    database::PATIENCE,
    script::{Events, event},
    world::{Instance, World, service},
};

async fn start(world: &World, retention: Duration) -> Instance {
    let script = &world.script;
    let specs = [
        script.step("take", "t/Take"),
        script.handler("note", "Note").retries(0),
        script.handler("end", "End"),
    ];
    (world.start_service(service(specs).retention(retention))).await
}

const HEADS: &str =
    "SELECT id, status FROM saga.find_heads('{dead,early,ended,late,open,s,timer}') ORDER BY id";

#[tokio::test]
async fn a_saga_is_kept_while_it_is_open_or_has_anything_pending() {
    let world = World::new().await;
    let _topics = world.topics().await;
    let instance = start(&world, Duration::ZERO).await;
    world.script.fail("note bad");
    (instance.tell_each([("open", "Note"), ("dead", "Note bad")])).await;
    world.dead_letter("dead").await;
    let mut timer = event("Note");
    timer.due = Some(Due::After(Duration::from_secs(3_600)));
    let mut tx = world.pool.begin().await.unwrap();
    (instance.emit(&mut tx, "timer", Events(vec![timer])).await).unwrap();
    tx.commit().await.unwrap();
    for saga in ["dead", "timer", "ended"] {
        instance.command(saga, "End").await.unwrap();
    }
    let mut heads = [
        "dead completed",
        "ended purged",
        "open running",
        "timer completed",
    ];
    world.expect(HEADS, &heads).await;

    world.clock_ahead("2 hours").await;
    heads[3] = "timer purged";
    world.expect(HEADS, &heads).await;
    world.deeds("timer", &["end", "note"]).await;
    let kept = "SELECT DISTINCT saga FROM saga.journal ORDER BY 1";
    world.expect(kept, &["dead", "open"]).await;
}

#[tokio::test]
async fn the_time_counts_from_the_end_by_the_databases_clock() {
    let world = World::new().await;
    let _topics = world.topics().await;
    let instance = start(&world, Duration::from_secs(1)).await;
    // The late one began a year ago, and has an hour of its retention left.
    (instance.tell_each([("late", "Note"), ("early", "Note")])).await;
    world.idle().await;
    instance.command("early", "End").await.unwrap();
    let mut tx = world.pool.begin().await.unwrap();
    (instance
        .emit(&mut tx, "late", Events(vec![event("End")]))
        .await)
        .unwrap();
    let postpone = "UPDATE saga.heads SET ended_at = ended_at + interval '1 hour',
        started_at = started_at - interval '1 year' WHERE id = 'late'";
    sqlx::raw_sql(postpone).execute(&mut *tx).await.unwrap();
    tx.commit().await.unwrap();
    world
        .expect(HEADS, &["early purged", "late completed"])
        .await;
    world.clock_ahead("61 minutes").await;
    world.expect(HEADS, &["early purged", "late purged"]).await;
}

#[tokio::test]
async fn nothing_that_comes_for_a_purged_saga_is_new_work() {
    let world = World::new().await;
    let topics = world.topics().await;
    let instance = start(&world, Duration::ZERO).await;
    topics.send("s", "1", "t/Take").await;
    world.deeds("s", &["take"]).await;
    instance.command("s", "End").await.unwrap();
    world.expect(HEADS, &["s purged"]).await;

    topics.send("s", "1", "t/Take").await;
    topics.send("other", "2", "t/Take").await;
    world.deeds("other", &["take"]).await;
    let command = instance.command("s", "Note").await;
    assert!(
        matches!(command, Err(SubmitError::Forgotten)),
        "{command:?}"
    );
    let mut tx = world.pool.begin().await.unwrap();
    let emit = instance
        .emit(&mut tx, "s", Events(vec![event("Note")]))
        .await;
    assert!(emit.unwrap_err().to_string().contains("was purged"));
    let ended = tokio::time::timeout(PATIENCE, instance.ended("s")).await;
    assert_eq!(ended.unwrap().ending, None);
    world.deeds("s", &["take", "end"]).await;
    world.count("saga.journal WHERE saga = 's'", 0).await;
}

#[tokio::test]
async fn a_snapshot_from_before_the_purge_cannot_bring_a_saga_back() {
    let world = World::new().await;
    let _topics = world.topics().await;
    let instance = start(&world, Duration::from_secs(3_600)).await;
    // One snapshot has the saga as it ended. The other is from before it began.
    let snapshot = async || {
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM saga.heads";
        world.pool.begin_with(begin).await.unwrap()
    };
    let before = snapshot().await;
    instance.command("s", "End").await.unwrap();
    let after = snapshot().await;
    world.expect("SELECT saga.erase('{s}')", &["1"]).await;
    for mut tx in [before, after] {
        let emit = instance
            .emit(&mut tx, "s", Events(vec![event("Note")]))
            .await;
        assert!(format!("{:#}", emit.unwrap_err()).contains("could not serialize"));
    }
}

/// Fills the tables with sagas that are due, of three kinds and both endings, and works meanwhile.
async fn purge_many(sagas: usize) {
    let world = World::new().await;
    let _topics = world.topics().await;
    let instance = start(&world, Duration::from_secs(1)).await;
    let fill = format!(
        "CREATE TABLE purges (sagas bigint);
         CREATE FUNCTION note_purge() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN INSERT INTO purges SELECT count(*) FROM gone; RETURN NULL; END';
         CREATE TRIGGER purges AFTER DELETE ON saga.journal REFERENCING OLD TABLE gone
         EXECUTE FUNCTION note_purge();

         INSERT INTO saga.heads (id, kind, status, started_at, ended_at)
         SELECT n, n % 3, (ARRAY['completed', 'compensated'])[n % 2 + 1]::saga.status,
             now() - interval '1 day' - n / 100 * interval '1 ms', now() - interval '1 hour'
         FROM generate_series(1, {sagas}) n;
         INSERT INTO saga.journal (at, seq, outcome, saga, handler, key, source, event_id, event_type)
         SELECT now(), 1, 'done', n, 'take', '', 'other', n, 'Take' FROM generate_series(1, {sagas}) n"
    );
    world.sql(&fill).await;
    let purged = "SELECT coalesce(sum(sagas), 0) FROM purges";
    let mut count = "0".to_owned();
    while count != sagas.to_string() {
        let more = format!("SELECT ({purged}) > {count}");
        world.expect(&more, &["t"]).await;
        instance.command("live", "Note").await.unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        count = world.sql(purged).await.remove(0);
    }
    assert_eq!(world.sql("SELECT max(sagas) FROM purges").await, ["500"]);
    world.count("saga.tombstones", sagas).await;
    world.expect("SELECT id FROM saga.heads", &["live"]).await;
}

#[tokio::test]
async fn only_a_uuid_in_its_usual_spelling_is_its_own_tombstone() {
    let world = World::new().await;
    let _instance = start(&world, Duration::from_secs(60)).await;
    let uuid = "0193a5c4-7e1f-7abc-8def-0123456789ab";
    for (id, is_own) in [
        (uuid.to_owned(), "t"),
        (uuid.to_uppercase(), "f"),
        (uuid.replace('-', ""), "f"),
        (uuid.replace("ab", "-b"), "f"),
        (uuid.replace('c', "g"), "f"),
        (uuid.replace('c', "é"), "f"),
        (format!("{uuid}0"), "f"),
    ] {
        let sql = format!("SELECT saga.tombstone_id('{id}') = '{uuid}'");
        assert_eq!(world.sql(&sql).await, [is_own], "{id}");
    }
}

#[tokio::test]
async fn many_sagas_are_purged_in_bounded_steps() {
    purge_many(6_000).await;
}

#[tokio::test]
#[ignore = "long: purges a million sagas"]
async fn a_million_sagas_are_purged_in_bounded_steps() {
    purge_many(1_000_000).await;
}
