//! Finds the endings that other instances have recorded, for those who wait here.

use std::sync::Arc;

use crate::{
    engine::{Ended, Engine},
    event::Emitted,
    store::{heads, in_time},
};

pub(crate) async fn poll_endings(engine: Arc<Engine>) {
    loop {
        let (sagas, rest) = engine.waiters.due();
        if !sagas.is_empty() {
            // After an error they are looked up again.
            let _ = look_up(&engine, &sagas).await;
        }
        match rest {
            Some(rest) => tokio::time::sleep(rest).await,
            None => engine.waiters.first.notified().await,
        }
    }
}

async fn look_up(engine: &Engine, sagas: &[String]) -> sqlx::Result<()> {
    let mut connection = engine.database.autocommit().await?;
    for (saga, status, entries) in in_time(heads::ended(&mut connection.db(), sagas)).await? {
        let entries: Vec<Vec<Emitted>> = entries
            .and_then(|entries| serde_json::from_str(&entries).ok())
            .unwrap_or_default();
        let ending = status.and_then(|status| status.ending());
        let ends = |events: &Vec<Emitted>| {
            events
                .iter()
                .any(|event| event.ends == ending && event.due.is_none())
        };
        let effects = entries
            .into_iter()
            .find(ends)
            .into_iter()
            .flatten()
            .collect();
        engine.waiters.found(&saga, Ended { ending, effects });
    }
    connection.release().await?;
    Ok(())
}
