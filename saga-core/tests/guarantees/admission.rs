//! Commands that cannot be handled soon are refused, and those that nobody waits for are dropped.

use std::time::Duration;

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use saga_core::{Reply, SubmitError};

use crate::{
    database::{PATIENCE, until},
    kinds::{Kind, NEVER, Subject, for_kinds},
    world::{World, many},
};

fn is_busy(reply: &Result<Reply, SubmitError>) -> bool {
    match reply {
        Ok(_) => false,
        Err(SubmitError::Busy) => true,
        Err(error) => panic!("a command was neither handled nor refused: {error}"),
    }
}

for_kinds!(a_command_whose_caller_has_left_does_not_run: plain, savepoints, batch);
async fn a_command_whose_caller_has_left_does_not_run(kind: Kind) {
    let world = World::new().await;
    let mut subject = Subject::new(&world, kind, "").await;
    subject.concurrency = Some(1);
    let instance = subject.start(&world).await;
    world.script.hold("work first");
    subject.order(&instance, [("first", "first")]).await;
    world.script.tried("work first", 1).await;
    let commands = many("left", 10, "Work left");
    let waiting = join_all((commands.iter()).map(|(saga, text)| instance.command(saga, text)));
    let _ = tokio::time::timeout(Duration::from_millis(100), waiting).await;

    world.script.mend("work first");
    let refused = async || is_busy(&instance.command("last", "Work last").await);
    until("the last command to be refused", false, refused).await;
    instance.stop().await;
    assert_eq!(world.script.tries("work"), ["work first", "work last"]);
}

#[tokio::test]
async fn commands_past_32_megabytes_are_refused_and_records_are_still_read() {
    const COMMANDS: usize = 100;
    /// As many as fit in the limit, and a few that are running.
    const MOST_ADMITTED: usize = 75;
    let world = World::new().await;
    let (topics, script) = (world.topics().await, &world.script);
    let large = script.handler("large", "Large").timeout(NEVER);
    let instance = world.start([large, script.handler("note", "t/Note")]).await;
    script.hold("large");
    let commands = many("s", COMMANDS, &format!("Large {}", "x".repeat(500_000)));
    let mut replies: FuturesUnordered<_> = (commands.iter())
        .map(|(saga, text)| instance.command(saga, text))
        .collect();
    let refusals = replies.by_ref().take(COMMANDS - MOST_ADMITTED);
    let refusals = tokio::time::timeout(PATIENCE, refusals.collect::<Vec<_>>()).await;
    assert!(refusals.expect("too few were refused").iter().all(is_busy));
    topics.send("open", "1", "t/Note").await;
    world.deeds("open", &["note"]).await;

    script.mend("large");
    let replies: Vec<_> = replies.collect().await;
    let admitted = replies.iter().filter(|reply| !is_busy(reply)).count();
    assert!(admitted > 0);
    world.count("deeds WHERE saga <> 'open'", admitted).await;
    let refused = async || is_busy(&instance.command("later", &commands[0].1).await);
    until("a later command to be refused", false, refused).await;
}

#[tokio::test]
async fn commands_for_a_handler_that_is_far_behind_are_refused_and_others_are_not() {
    let world = World::new().await;
    let mut subject = Subject::new(&world, Kind::Plain, "").await;
    subject.concurrency = Some(1);
    subject.take(Duration::from_millis(200));
    let instance = subject.start(&world).await;
    let commands = many("s", 1_500, "Work burst");
    let burst = join_all((commands.iter()).map(|(saga, text)| instance.command(saga, text)));
    let later = async {
        world.script.tried("work burst", 6).await;
        assert!(is_busy(&instance.command("late", "Work late").await));
        instance.command("other", "Note").await.unwrap();
    };
    tokio::select! {
        _ = burst => panic!("the burst takes five minutes"),
        () = later => {}
    }
}
