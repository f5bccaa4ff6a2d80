//! A handler's writes, journal entry and events commit together or not at all, whatever it does.

use std::time::Duration;

use anyhow::{Result, anyhow};
use saga_core::{
    Stop, Tx,
    limits::MAX_ERROR_BYTES,
    spec::{Body, Call, Due, Effects, Output, Spec},
};
use sqlx::Connection;

use crate::{
    script::{Script, event, event_type, k, quick, write},
    world::{World, many},
};

/// Writes its deed, and then does as its event says.
async fn misbehave(script: &Script, call: &Call, tx: &mut Tx) -> Result<Effects> {
    let (saga, k) = (&call.event().saga, k(call)?);
    write(tx, saga, "work").await?;
    script.act(&format!("work {k}")).await?;
    let mut run = async |sql: &'static str| sqlx::raw_sql(sql).execute(&mut *tx).await.map(drop);
    match &*k {
        "" => {}
        "swallow" => drop(run("SELECT 1 / 0").await),
        "commit" => run("COMMIT").await?,
        "commit quietly" => drop(run("COMMIT").await),
        "roll back" => run("ROLLBACK").await?,
        "begin anew" => run("ROLLBACK; BEGIN; INSERT INTO deeds (saga) VALUES ('bad')").await?,
        "hang after rolling back" => {
            run("ROLLBACK").await?;
            std::future::pending().await
        }
        "exhaust" => run("DO $$ BEGIN RAISE out_of_memory; END $$").await?,
        "bad timer" => {
            let mut timer = event("Next");
            timer.due = Some(Due::After(Duration::MAX));
            return Ok([timer].into_iter().collect());
        }
        "panic" => panic!("out of cheese"),
        "hang in SQL" => run("LOCK TABLE guarded; SELECT pg_sleep(3600)").await?,
        "hang" => {
            run("LOCK TABLE guarded").await?;
            std::future::pending().await
        }
        "defer" => run("INSERT INTO guarded VALUES (1), (1)").await?,
        "disconnect" => run("SELECT pg_terminate_backend(pg_backend_pid())").await?,
        "NUL" => return Err(anyhow!("a \0 byte")),
        "megabyte" => return Err(anyhow!("é".repeat(1 << 19))),
        "nest" => {
            let mut kept = tx.begin().await?;
            write(&mut kept, saga, "kept").await?;
            kept.commit().await?;
            let mut undone = tx.begin().await?;
            write(&mut undone, saga, "undone").await?;
            assert!(
                sqlx::raw_sql("SELECT 1 / 0")
                    .execute(&mut *undone)
                    .await
                    .is_err()
            );
        }
        other => unreachable!("{other}"),
    }
    Ok([event("Next")].into_iter().collect())
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Alone,
    /// A plain handler with `batch = N`.
    Batched,
    Batch,
}

const FORMS: [Form; 3] = [Form::Alone, Form::Batched, Form::Batch];

fn work(form: Form) -> Spec {
    let body = if form == Form::Batch {
        Body::batch(|calls, tx| {
            Box::pin(async move {
                let mut answers = Vec::new();
                for call in calls {
                    answers.push(Ok(misbehave(&call.state().unwrap(), call, tx).await?));
                }
                Ok(answers)
            })
        })
    } else {
        Body::plain(|call, tx| {
            Box::pin(async move { Ok(misbehave(&call.state().unwrap(), call, tx).await?) })
        })
    };
    let spec = quick(Spec::handler(body), &[&format!("{form:?}")]).retries(1);
    let spec = spec.name(format!("{form:?}"));
    match form {
        Form::Batched => spec.batch(20),
        _ => spec,
    }
}

/// In each form, gives one saga the event `k` amid six that behave. That one must become a dead
/// letter that says `error`, by these `outcomes`, with nothing written or emitted.
async fn only_it_fails(forms: &[Form], ks: &[&str], outcomes: &[&str], error: &str) -> World {
    let world = World::new().await;
    let table = "CREATE TABLE guarded (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)";
    world.sql(table).await;
    let timeout = Duration::from_secs(if ks[0].starts_with("hang") { 2 } else { 30 });
    let specs = forms.iter().map(|form| work(*form).timeout(timeout));
    let next = world.script.handler("next", "Next");
    let instance = world.start(specs.chain([next])).await;
    let cases = ks
        .iter()
        .flat_map(|k| forms.iter().map(move |form| (k, form)));
    for (k, form) in cases {
        let (name, bad) = (format!("{form:?}"), format!("{form:?} {k}"));
        let mut events = many(&format!("good {bad}"), 6, &name);
        events.insert(3, (bad.clone(), bad.clone()));
        instance.tell_each(events).await;
        let found = world.dead_letter(&bad).await;
        assert!(found.contains(error), "{bad}: {found}");
        world.outcomes(&bad, &name, outcomes).await;
        world.pending(&bad, &[&format!("{name} dead")]).await;
    }
    let good = 6 * ks.len() * forms.len();
    world.count("saga.pending WHERE saga LIKE 'good%'", 0).await;
    let deeds = "SELECT deed, count(*), count(DISTINCT saga) FROM deeds GROUP BY 1 ORDER BY 1";
    let once = ["next", "work"].map(|deed| format!("{deed} {good} {good}"));
    assert_eq!(world.sql(deeds).await, once);
    let spent = "saga.journal WHERE saga LIKE 'good%' AND outcome IN ('failed', 'dead')";
    world.count(spent, 0).await;
    // No lock is left behind.
    world.count("guarded", 0).await;
    world
}

const SPENT: &[&str] = &["failed", "dead"];

#[tokio::test]
async fn a_swallowed_sql_error_is_a_failure() {
    only_it_fails(&FORMS, &["swallow"], SPENT, "went on after a SQL error").await;
}

#[tokio::test]
async fn a_panic_spends_an_attempt() {
    only_it_fails(&FORMS, &["panic"], SPENT, "panicked: out of cheese").await;
}

#[tokio::test]
async fn a_broken_deferred_constraint_spends_an_attempt() {
    only_it_fails(&FORMS, &["defer"], SPENT, "guarded_n_key").await;
}

#[tokio::test]
async fn killing_the_connection_spends_an_attempt() {
    only_it_fails(&FORMS, &["disconnect"], SPENT, "losing its connection").await;
}

#[tokio::test]
async fn a_hang_in_sql_spends_an_attempt_and_frees_its_locks() {
    only_it_fails(&[Form::Batched], &["hang in SQL"], SPENT, "timeout of 2s").await;
}

#[tokio::test]
async fn a_hang_outside_sql_spends_an_attempt_and_frees_its_locks() {
    only_it_fails(&[Form::Batch], &["hang"], SPENT, "timeout of 2s").await;
}

/// Closing a socket does not by itself stop its query.
#[tokio::test]
async fn the_query_of_an_instance_that_has_gone_is_stopped() {
    let world = World::new().await;
    world.sql("CREATE TABLE guarded ()").await;
    let instance = world
        .start([work(Form::Alone).timeout(Duration::from_secs(3_600))])
        .await;
    instance.tell("s", &["Alone hang in SQL"]).await;
    let asleep = "pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    world.count(asleep, 1).await;
    drop(instance);
    world.count(asleep, 0).await;
}

#[tokio::test]
async fn an_error_with_nul_is_stored() {
    only_it_fails(&[Form::Alone], &["NUL"], SPENT, "a ? byte").await;
}

#[tokio::test]
async fn an_error_of_a_megabyte_is_cut() {
    let world = only_it_fails(&[Form::Alone], &["megabyte"], SPENT, "ééé").await;
    let error = world.dead_letter("Alone megabyte").await;
    assert_eq!(error.len(), MAX_ERROR_BYTES);
}

const ENDINGS: [&str; 4] = ["commit", "commit quietly", "roll back", "begin anew"];

#[tokio::test]
async fn ending_the_transaction_is_a_dead_letter_at_once() {
    let forms = [Form::Alone, Form::Batched];
    let world = only_it_fails(&forms, &ENDINGS, &["dead"], "COMMIT or ROLLBACK").await;
    for k in ENDINGS {
        let tries = world.script.tries("work");
        let tries = tries.iter().filter(|deed| deed[4..].trim() == k);
        assert_eq!(tries.count(), forms.len(), "{k} ran again");
    }
}

/// Nothing says which of its events was the cause, nor for which it wrote afterwards.
#[tokio::test]
async fn a_batch_handler_that_ends_the_transaction_loses_its_whole_batch() {
    let world = World::new().await;
    let instance = world.start([work(Form::Batch)]).await;
    for k in ENDINGS {
        let mut events = many(k, 3, "Batch");
        events.push((k.to_owned(), format!("Batch {k}")));
        instance.tell_each(events).await;
        assert!(world.dead_letter(k).await.contains("COMMIT or ROLLBACK"));
    }
    world.count("saga.pending WHERE state = 'dead'", 16).await;
    world.count("deeds", 0).await;
    assert_eq!(world.script.tries("work").len(), 16);
}

#[tokio::test]
async fn a_nested_transaction_is_a_savepoint() {
    let world = World::new().await;
    let instance = world.start(FORMS.map(work)).await;
    for form in FORMS {
        let events = many(&format!("{form:?}"), 3, &format!("{form:?} nest"));
        instance.tell_each(events.clone()).await;
        for (saga, _) in events {
            world.deeds(&saga, &["work", "kept"]).await;
            world.outcomes(&saga, &format!("{form:?}"), &["done"]).await;
        }
    }
}

#[tokio::test]
async fn a_rejection_undoes_only_its_own_writes_and_is_not_retried() {
    let world = World::new().await;
    let body = Body::plain(|call, tx| {
        Box::pin(async move {
            write(tx, &call.event().saga, "take").await?;
            match &*k(call)? {
                "no" => Err(Stop::Rejected([event("Refused")].into_iter().collect())),
                _ => Ok(Effects::default()),
            }
        })
    });
    let take = |name: &str| {
        let rejects = vec![vec![Output::from(event_type("Refused"))]];
        quick(Spec::step(body.clone()), &[name]).rejects(rejects)
    };
    let refused = world.script.handler("refused", "Refused");
    let instance = world.start([take("A"), take("B").batch(9), refused]).await;
    for name in ["A", "B"] {
        let ks = ["no", "yes", "no", "yes", "no"].into_iter().enumerate();
        let events = ks.map(|(n, k)| (format!("{name}{n}"), format!("{name} {k}")));
        instance.tell_each(events).await;
        for n in 0..5 {
            let (saga, step) = (format!("{name}{n}"), format!("step:{name}"));
            world.deeds(&saga, &[["refused", "take"][n % 2]]).await;
            let outcome = ["rejected", "done"][n % 2];
            world.outcomes(&saga, &step, &[outcome]).await;
        }
    }
}

#[tokio::test]
async fn handlers_that_deadlock_spend_no_attempt() {
    let world = World::new().await;
    let body = Body::plain(|call, tx| {
        Box::pin(async move {
            let first: i64 = k(call)?.parse()?;
            let lock = |key| sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(key);
            lock(first).execute(&mut *tx).await?;
            call.state::<Script>().unwrap().act("cross").await?;
            lock(1 - first).execute(&mut *tx).await?;
            Ok(Effects::default())
        })
    });
    let cross = quick(Spec::handler(body), &["Cross"]).retries(0);
    let instance = world.start([cross]).await;
    world.script.hold("cross");
    (instance.tell_each([("a", "Cross 0"), ("b", "Cross 1")])).await;
    world.script.tried("cross", 2).await;
    world.script.mend("cross");
    for saga in ["a", "b"] {
        world.outcomes(saga, "handler:Cross", &["done"]).await;
    }
    assert!(world.script.tries("cross").len() > 2);
}

#[tokio::test]
async fn an_answer_that_cannot_be_recorded_keeps_none_of_its_writes() {
    only_it_fails(&FORMS, &["bad timer"], &["dead"], "100 years").await;
}

#[tokio::test]
async fn running_the_server_out_of_memory_every_time_spends_an_attempt() {
    only_it_fails(&[Form::Alone], &["exhaust"], SPENT, "out of memory").await;
}

#[tokio::test]
async fn ending_the_transaction_and_then_hanging_is_a_dead_letter_at_once() {
    only_it_fails(
        &[Form::Alone],
        &["hang after rolling back"],
        &["dead"],
        "COMMIT or ROLLBACK",
    )
    .await;
}

#[tokio::test]
async fn an_applications_transaction_that_swallows_a_sql_error_fails() {
    let world = World::new().await;
    let instance = world.start([world.script.handler("note", "Note")]).await;
    let work = async |tx: &mut saga_core::Tx| {
        let swallowed = sqlx::raw_sql("SELECT 1 / 0").execute(tx).await;
        anyhow::Ok(swallowed.is_err())
    };
    let limit = std::time::Duration::from_secs(60);
    let error = instance.transaction(limit, work).await.unwrap_err();
    assert!(error.to_string().contains("aborted"), "{error}");
}
