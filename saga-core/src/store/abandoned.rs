//! Closes a connection that was given up, but only once the server has finished with it.
//!
//! Closing a socket does not end a statement that waits for a lock, nor a commit that waits for a
//! standby. If the pool replaced such connections at once, the service would fill the server.

use std::time::Duration;

use sqlx::{ConnectOptions, Connection, Postgres, Row, pool::PoolConnection};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit},
    time::{Instant, sleep, timeout},
};

use super::{Database, database::ACQUIRE, errors::STATEMENT_TIMEOUT, timed_out};

/// How often the server is asked whether it still works on a connection that does not answer.
const ASK_EVERY: Duration = Duration::from_secs(1);

pub(super) fn close(
    database: Database,
    mut connection: PoolConnection<Postgres>,
    permit: Option<OwnedSemaphorePermit>,
) {
    connection.close_on_drop();
    let given_up = Instant::now();
    tokio::spawn(async move {
        // An error from the server is the end of an earlier statement, and not the ping's answer.
        let answered =
            async { while let Err(sqlx::Error::Database(_)) = connection.ping().await {} };
        // After a network failure or a failover, no answer will ever come.
        let lost = async {
            sleep(ASK_EVERY).await;
            while database.may_still_run(given_up).await {
                sleep(ASK_EVERY).await;
            }
        };
        tokio::select! {
            () = answered => {}
            () = lost => {}
            () = database.stopped.cancelled() => {}
        }
        drop((connection, permit));
    });
}

/// The server's last answer, which all abandoned connections share.
#[derive(Default)]
pub(super) struct ServerActivity(Mutex<Option<Answer>>);

struct Answer {
    at: Instant,
    /// How long each running statement of the service's role had run. None if it did not answer.
    ages: Option<Vec<Duration>>,
}

impl Database {
    /// Whether the server answers a connection from outside the pool.
    pub async fn is_reachable(&self) -> bool {
        self.ask_server(|answer| answer.ages.is_some()).await
    }

    /// Whether a statement that began shortly before `given_up` may still be running.
    async fn may_still_run(&self, given_up: Instant) -> bool {
        self.ask_server(|Answer { at, ages }| {
            let least = at.saturating_duration_since(given_up);
            let likely = least.saturating_sub(ASK_EVERY / 10)..least + STATEMENT_TIMEOUT + ACQUIRE;
            (ages.as_ref()).is_none_or(|ages| ages.iter().any(|age| likely.contains(age)))
        })
        .await
    }

    async fn ask_server(&self, judge: impl FnOnce(&Answer) -> bool) -> bool {
        let mut last = self.activity.0.lock().await;
        let answer = match last.take().filter(|last| last.at.elapsed() < ASK_EVERY) {
            Some(recent) => recent,
            None => Answer {
                ages: self.running_statements().await.ok(),
                at: Instant::now(),
            },
        };
        judge(last.insert(answer))
    }

    /// Every connection of the pool may hang, so this opens one more for a moment.
    async fn running_statements(&self) -> sqlx::Result<Vec<Duration>> {
        let sql = "SELECT greatest(date_part('epoch', clock_timestamp() - query_start), 0) FROM pg_stat_activity
            WHERE usename = session_user AND datname = current_database() AND state = 'active' AND pid <> pg_backend_pid()";
        let ask = async {
            let mut connection = self.pool.connect_options().connect().await?;
            let rows = sqlx::raw_sql(sql).fetch_all(&mut connection).await?;
            connection.close().await?;
            let age = |row: &sqlx::postgres::PgRow| row.try_get(0).map(Duration::from_secs_f64);
            rows.iter().map(age).collect()
        };
        let late = |_| Err(timed_out("the database did not answer"));
        timeout(ACQUIRE, ask).await.unwrap_or_else(late)
    }
}
