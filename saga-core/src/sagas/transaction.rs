//! The application's own transactions, with the protection that handlers have.

use std::time::Duration;

use sqlx::{Connection, Row};
use tokio::time::timeout;

use super::Sagas;
use crate::{
    handler::Tx,
    store::{Share, timed_out},
};

impl Sagas {
    /// Runs `work` in a transaction on the service's pool, which commits if `work` succeeds.
    ///
    /// Unlike one from [`pool`](Self::pool), it cannot hold up the service. These transactions take
    /// at most half of the connections. One is given up after `limit`, and a statement is cancelled
    /// if it waits for a transaction that has been blocking others for half as long. A connection is
    /// replaced only once the server has finished with it, even if this future is dropped.
    ///
    /// The outer error is the database's or one of those limits, for which
    /// [`is_outage`](crate::is_outage) holds. The commit may then still have happened.
    pub async fn transaction<T, E>(
        &self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Tx) -> Result<T, E>,
    ) -> sqlx::Result<Result<T, E>> {
        let engine = &self.engine;
        let mut connection = engine
            .database
            .acquire(Some(Share::Application), true)
            .await?;
        // The server's own limit ends a statement that nobody waits for any more.
        let opening = format!(
            "SELECT pg_backend_pid(), current_setting('transaction_read_only') = 'off',
                set_config('statement_timeout', '{}', true)",
            limit
                .saturating_add(limit / 10)
                .as_millis()
                .clamp(1, i32::MAX as u128)
        );
        let run = async {
            let mut tx = connection.raw().begin().await?;
            let server = sqlx::raw_sql(sqlx::AssertSqlSafe(opening))
                .fetch_one(&mut *tx)
                .await?;
            let result = match engine
                .interrupt_if_blocked(server.try_get(0)?, limit / 2, work(&mut tx))
                .await
            {
                (Ok(value), None) => {
                    // If `work` swallowed a SQL error, `COMMIT` would roll back and report nothing.
                    sqlx::raw_sql("SELECT").execute(&mut *tx).await?;
                    tx.commit().await?;
                    Ok(Ok(value))
                }
                (Err(error), None) => match tx.rollback().await {
                    Ok(()) => Ok(Err(error)),
                    Err(_) => return Ok((Ok(Err(error)), false)),
                },
                (_, Some(_)) => {
                    tx.rollback().await?;
                    Err(timed_out(
                        "it needs a lock that another transaction has held for too long",
                    ))
                }
            };
            Ok::<_, sqlx::Error>((result, server.try_get(1)?))
        };
        let late = |_| Err(timed_out("the database does not answer"));
        let (result, is_reusable) = timeout(limit, run).await.unwrap_or_else(late)?;
        // After a failover, a connection can answer pings and still take no writes.
        if is_reusable {
            connection.release();
        }
        result
    }
}
