//! Gauges of what is in the tables. Every instance of a service reports the same values.

use std::{collections::HashSet, sync::Arc, time::Duration};

use metrics::gauge;

use crate::{
    engine::Engine,
    store::{self, in_time},
};

const EVERY: Duration = Duration::from_secs(5);

pub(super) async fn watch_tables(engine: Arc<Engine>, overdue: Duration) {
    let mut known = HashSet::new();
    loop {
        let read = async {
            let mut connection = engine.database.autocommit().await?;
            let rows = in_time(store::gauges::read(&mut connection.db(), overdue)).await?;
            connection.release().await.map(|()| rows)
        };
        let rows = read.await;
        // This also logs it if commits cannot succeed, though nobody may ask for the service's health.
        gauge!("saga_database_up").set(u8::from(engine.check_database(EVERY).await.is_ok()));
        match rows {
            Ok(rows) => {
                let mut now = HashSet::new();
                for (name, label, value) in rows {
                    set(&name, label.as_deref(), value);
                    now.insert((name, label));
                }
                // What has no row any more is over, and must not keep its last value.
                known
                    .difference(&now)
                    .for_each(|(name, label)| set(name, label.as_deref(), 0.0));
                known = now;
            }
            Err(error) if store::is_outage(&error) => {}
            Err(error) => engine.health.complain(&error),
        }
        tokio::time::sleep(EVERY).await;
    }
}

fn set(name: &str, label: Option<&str>, value: f64) {
    let key = if name.starts_with("saga_outbox") {
        "topic"
    } else {
        "handler"
    };
    let labels: Vec<_> = label
        .map(|label| (key, label.to_owned()))
        .into_iter()
        .collect();
    gauge!(name.to_owned(), &labels).set(value);
}
