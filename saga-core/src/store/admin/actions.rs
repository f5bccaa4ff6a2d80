//! `saga.actions`: what operators did.

use super::all;
use crate::admin_types::{Action, By};
use crate::store::Db;

pub(crate) async fn record(
    db: &mut Db<'_>,
    action: &str,
    subjects: &[String],
    by: &By,
) -> sqlx::Result<()> {
    let sql = "INSERT INTO saga.actions (action, subject, who, reason) SELECT $1, unnest($2::text[]), $3, $4";
    let query = sqlx::query(db.sql(sql)).bind(action).bind(subjects);
    query
        .bind(&by.who)
        .bind(&by.reason)
        .execute(&mut *db.connection)
        .await
        .map(drop)
}

pub(crate) async fn latest(db: &mut Db<'_>, most: usize) -> sqlx::Result<Vec<Action>> {
    let sql = "SELECT to_json(a) FROM saga.actions a ORDER BY a.id DESC LIMIT $1";
    all(sqlx::query_scalar(db.sql(sql)).bind(most as i64), db).await
}
