//! More instances share the work of a slow step.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use saga_core::spec::{Body, Effects, Spec};

use crate::{
    database::{PATIENCE, until},
    script::{Script, quick},
    topics::Topics,
    world::World,
};

const CONCURRENCY: usize = 4;
/// So many sagas all but surely have one in each partition.
const ROUND: usize = 40;

/// A slow step for each of two topics. Their attempts are noted in `script`.
fn slow_steps(script: &Script) -> [Spec; 2] {
    [("pack", "t/Pack"), ("ship", "u/Ship")].map(|(name, event)| {
        let script = script.clone();
        let body = Body::plain(move |_, _| {
            let script = script.clone();
            Box::pin(async move {
                tokio::time::sleep(Duration::from_millis(20)).await;
                script.act(name).await?;
                Ok(Effects::default())
            })
        });
        let step = quick(Spec::step(body), &[event]);
        step.name(name).concurrency(CONCURRENCY)
    })
}

/// Sends rounds of events until every instance has run both steps within one round. The first
/// rounds may come before the group has settled.
async fn every_instance_runs_both_steps(instances: usize) {
    let world = World::new().await;
    let topics = Topics::create(&world.name, 6).await;
    let scripts: Vec<_> = (0..instances).map(|_| Script::default()).collect();
    let _running = join_all(scripts.iter().map(|own| world.start(slow_steps(own)))).await;
    let counts = || -> Vec<usize> {
        let of = |script: &Script| ["pack", "ship"].map(|step| script.tries(step).len());
        scripts.iter().flat_map(of).collect()
    };

    let (deadline, mut sent) = (Instant::now() + PATIENCE, 0);
    loop {
        let before = counts();
        // A few are sent at a time, because any instance can take from a stored backlog.
        for _ in 0..ROUND / CONCURRENCY {
            for _ in 0..CONCURRENCY {
                sent += 1;
                let saga = format!("s{sent}");
                for event in ["t/Pack", "u/Ship"] {
                    topics.send(&saga, event, event).await;
                }
            }
            let done = async || counts().iter().sum::<usize>().min(2 * sent);
            until("steps that have run", 2 * sent, done).await;
        }
        let after = counts();
        if after.iter().zip(&before).all(|(now, then)| now > then) {
            return;
        }
        assert!(
            Instant::now() < deadline,
            "in the last round, each instance's runs of its two steps went from {before:?} to {after:?}"
        );
    }
}

#[tokio::test]
async fn a_slow_step_runs_on_both_of_two_instances() {
    every_instance_runs_both_steps(2).await;
}

#[tokio::test]
async fn a_slow_step_runs_on_all_of_three_instances() {
    every_instance_runs_both_steps(3).await;
}
