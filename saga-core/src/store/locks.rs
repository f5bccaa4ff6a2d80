//! Who waits for whose lock in the server, and how to stop waiting.

use super::Db;
use crate::delivery::Blocker;

/// A server process, as `pg_backend_pid()` names it.
pub(crate) type Pid = i32;

#[derive(sqlx::FromRow)]
pub(crate) struct LockWait {
    /// None if this only says that a known blocker has not ended.
    pub waiter: Option<Pid>,
    pub blocker: Blocker,
    pub waited_micros: i64,
}

/// The blockers of those of `waiters` that wait for a lock, likeliest first.
pub(crate) async fn blockers(
    db: &mut Db<'_>,
    waiters: &[Pid],
    known: &[Blocker],
) -> sqlx::Result<Vec<LockWait>> {
    let query = sqlx::query_as(db.sql("SELECT * FROM saga.blockers($1, $2)"));
    let query = query.bind(waiters).bind(known);
    query.fetch_all(&mut *db.connection).await
}

/// Cancels a process's statement, and says whether it did.
pub(crate) async fn cancel(db: &mut Db<'_>, pid: Pid, only_if_blocked: bool) -> sqlx::Result<bool> {
    let sql = "SELECT CASE WHEN $2 AND pg_blocking_pids($1) = '{}' THEN false ELSE pg_cancel_backend($1) END";
    let query = sqlx::query_scalar(sql).bind(pid).bind(only_if_blocked);
    query.fetch_one(&mut *db.connection).await
}

/// Makes up to `most` pending rows due whose blockers have ended.
pub(crate) async fn unblock(db: &mut Db<'_>, most: i32) -> sqlx::Result<()> {
    let query = sqlx::query(db.sql("SELECT saga.unblock($1)")).bind(most);
    query.execute(&mut *db.connection).await.map(drop)
}
