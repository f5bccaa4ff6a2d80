//! Purges sagas that ended longer ago than the retention time, a few at a time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    store::{Database, heads, in_time, is_outage},
    transition::micros,
};

/// Sagas in one statement. Each takes a lock.
const BATCH: i32 = 500;

/// What one pass did.
#[derive(Default)]
pub(crate) struct Pass {
    pub purged: i64,
    /// The time spent on sagas that started long enough ago, but ended too lately.
    in_vain: Duration,
}

impl Pass {
    /// The wait before the next, which reads those sagas again. Long sagas make many of them.
    fn rest(&self, retention: Duration) -> Duration {
        let rest = Duration::from_secs(60).max(100 * self.in_vain);
        rest.min(retention / 10).max(Duration::from_millis(100))
    }
}

pub(crate) async fn run(database: Database, retention: Duration) {
    let mut last = Pass::default();
    loop {
        sleep(last.rest(retention)).await;
        last = pass(&database, retention).await.unwrap_or_else(|error| {
            if !is_outage(&error) {
                tracing::error!(%error, "cannot purge old sagas");
            }
            Pass::default()
        });
    }
}

/// Purges all that is due.
pub(crate) async fn pass(database: &Database, retention: Duration) -> sqlx::Result<Pass> {
    let (mut cursor, mut pass) = (None, Pass::default());
    loop {
        let started = Instant::now();
        let mut connection = database.connection().await?;
        cursor = in_time(heads::purge(
            &mut connection.db(),
            micros(retention),
            BATCH,
            cursor.as_ref(),
        ))
        .await?;
        connection.release();
        let Some(cursor) = &cursor else {
            return Ok(pass);
        };
        pass.purged += cursor.purged;
        if cursor.purged == 0 {
            pass.in_vain += started.elapsed();
        }
        metrics::counter!("saga_purged_total").increment(cursor.purged.unsigned_abs());
        // Resting leaves most of the database to the sagas that are running.
        sleep(started.elapsed() * 2).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_in_vain_takes_a_hundredth_of_the_time_unless_the_retention_is_short() {
        let secs = Duration::from_secs;
        let rest = |in_vain, retention| {
            Pass {
                purged: 0,
                in_vain: secs(in_vain),
            }
            .rest(secs(retention))
        };
        assert_eq!(rest(0, 86_400), secs(60));
        assert_eq!(rest(20, 86_400), secs(2_000));
        assert_eq!(rest(20, 600), secs(60));
    }
}
