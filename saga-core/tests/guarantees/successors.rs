//! A busy handler's next saga is locked in the round trip of its last commit, on the guess that it is new.

use futures_util::future::join_all;
use saga_core::{Handler, SubmitError, prelude::*};

use crate::{script::write, world::World};

#[derive(Event, Serialize, Deserialize)]
struct Take {
    refused: bool,
}

#[derive(Event, Serialize, Deserialize)]
#[event(ends = completed)]
struct Taken;

#[step(concurrency = 1)]
async fn take(asked: Take, meta: Meta, tx: &mut Tx) -> Outcome<Taken, Taken> {
    write(tx, meta.saga_id(), "take").await?;
    if asked.refused {
        reject(Taken)
    } else {
        Ok(Taken)
    }
}

#[tokio::test]
async fn a_wrong_guess_changes_nothing() {
    let world = World::new().await;
    let instance = world.start([take::spec()]).await;
    let ask = async |saga: &str| {
        instance
            .submit(
                saga,
                Take {
                    refused: saga == "refused",
                },
            )
            .await
    };
    for saga in ["known", "purged"] {
        ask(saga).await.unwrap();
    }
    world.expect("SELECT saga.erase('{purged}')", &["1"]).await;
    let mut holder = world.pool.begin().await.unwrap();
    let lock = sqlx::raw_sql("SELECT pg_advisory_xact_lock(saga.lock_key('busy'))");
    lock.execute(&mut *holder).await.unwrap();

    // Each comes after a new saga, and so is guessed to be new.
    let sagas = [
        "a", "known", "b", "purged", "c", "refused", "d", "busy", "e",
    ];
    let release = async {
        world.deeds("e", &["take"]).await;
        world.deeds("busy", &[]).await;
        holder.rollback().await.unwrap();
    };
    let (replies, ()) = tokio::join!(join_all(sagas.map(ask)), release);
    assert!(replies[1].as_ref().unwrap().repeated);
    assert!(matches!(replies[3], Err(SubmitError::Forgotten)));
    assert!(replies[5].as_ref().unwrap().rejected);
    let deeds = world.sql("SELECT saga FROM deeds ORDER BY saga").await;
    assert_eq!(deeds, ["a", "b", "busy", "c", "d", "e", "known", "purged"]);
}
