//! An event that was running when its process died may be innocent, and is treated so.
//!
//! Dropping an instance stands for the crash.

use crate::{
    database::until,
    kinds::{Kind, Subject, for_kinds},
    operators::retry,
    world::{Instance, World, many},
};

/// Starts the next instance once the claims and leases of this one, the `crash`th, have run out.
async fn crash(world: &World, subject: &Subject, instance: Instance, crash: usize) -> Instance {
    drop(instance);
    world.clock_ahead(&format!("{} hours", 3 * crash)).await;
    subject.start(world).await
}

for_kinds!(a_suspect_that_does_not_crash_again_holds_up_no_other: plain, savepoints, batch, call, flow);
async fn a_suspect_that_does_not_crash_again_holds_up_no_other(kind: Kind) {
    let world = World::new().await;
    let mut subject = Subject::new(&world, kind, "").await;
    subject.retries = 100;
    world.script.hold("work suspect");
    let mut instance = subject.start(&world).await;
    subject.order(&instance, many("s", 3, "suspect")).await;
    world.script.tried("work suspect", 1).await;
    for crashes in 1..=4 {
        let before = world.script.tries("work suspect").len();
        instance = crash(&world, &subject, instance, crashes).await;
        world.script.tried("work suspect", before + 1).await;
    }

    // A suspect is running now, and goes on until these have finished.
    subject.order(&instance, many("good", 50, "good")).await;
    instance.tell("other", &["Note"]).await;
    world.worked("good", 50).await;
    world.deeds("other", &["note"]).await;
    // A call that was cut off is made again after its lease, and waits for nothing else.
    if kind != Kind::Call {
        let counted = async || instance.waits("suspect").await > 0;
        until("a suspect in the overview", true, counted).await;
        instance.says_waiting(&["s0", "s1", "s2"], "suspect").await;
    }

    world.script.mend("work suspect");
    world.worked("suspect", 3).await;
    world.idle().await;
}

for_kinds!(crashes_never_make_a_step_reject: plain, savepoints, batch, flow);
async fn crashes_never_make_a_step_reject(kind: Kind) {
    let world = World::new().await;
    let subject = Subject::new(&world, kind, "").await;
    world.script.hold("work");
    let mut instance = subject.start(&world).await;
    subject.order(&instance, [("s", "suspect")]).await;
    world.script.tried("work", 1).await;
    let ends = "SELECT outcome FROM saga.journal WHERE outcome IN ('dead', 'gave_up', 'rejected')";
    for crashes in 1.. {
        assert!(crashes < 10, "a crash loop");
        let before = world.script.tries("work").len();
        instance = crash(&world, &subject, instance, crashes).await;
        let has_ended = async || !world.sql(ends).await.is_empty();
        let moved_on = async || world.script.tries("work").len() > before || has_ended().await;
        until("another run, or an end", true, moved_on).await;
        if has_ended().await {
            break;
        }
    }
    assert_eq!(world.sql(ends).await, ["dead"]);
    world.script.mend("work");
    retry(&instance, "s").await;
    world.deeds("s", &["work suspect"]).await;
}
