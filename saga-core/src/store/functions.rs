//! The library's SQL functions and views. A release replaces them without a migration.

use super::{Db, Schema};

/// Raise it with each change to the files. A build never replaces functions of its own version or
/// a later one, so those must keep working for every earlier build of the same storage format.
pub(crate) const VERSION: i32 = 1;

/// In the order in which they depend on each other.
const FILES: &[&str] = &[
    include_str!("../../sql/base.sql"),
    include_str!("../../sql/heads.sql"),
    include_str!("../../sql/history.sql"),
    include_str!("../../sql/states.sql"),
    include_str!("../../sql/tables.sql"),
    include_str!("../../sql/pending.sql"),
    include_str!("../../sql/outbox.sql"),
    include_str!("../../sql/claims.sql"),
    include_str!("../../sql/locks.sql"),
    include_str!("../../sql/emit.sql"),
    include_str!("../../sql/gauges.sql"),
    include_str!("../../sql/admin.sql"),
    include_str!("../../sql/views.sql"),
    include_str!("../../sql/calls.sql"),
    include_str!("../../sql/flows.sql"),
    include_str!("../../sql/plans.sql"),
];

/// A condition that holds if the database lacks this build's functions.
pub(super) fn outdated() -> String {
    format!("NOT EXISTS (SELECT FROM saga.functions WHERE version >= {VERSION})")
}

/// The statements that install them.
pub(super) fn definitions(schema: &Schema) -> String {
    let sql = format!(
        "{}\nINSERT INTO saga.functions (version) VALUES ({VERSION}) ON CONFLICT (one) DO UPDATE SET version = {VERSION};",
        FILES.join("\n")
    );
    schema.rewrite(sql).into_owned()
}

pub(crate) async fn are_outdated(db: &mut Db<'_>) -> sqlx::Result<bool> {
    let query = sqlx::query_scalar(db.sql(format!("SELECT {}", outdated())));
    query.fetch_one(&mut *db.connection).await
}

/// Call it under the migrations' [lock](super::migrate::lock).
pub(super) async fn install(db: &mut Db<'_>) -> sqlx::Result<()> {
    if are_outdated(db).await? {
        db.run(definitions(db.schema)).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Service, store::tests::migrated};

    #[test]
    fn the_version_changes_with_the_files() {
        let digest = crate::ids::derive(FILES).to_string();
        assert_eq!(
            (VERSION, &digest[..8]),
            (1, "89f8be4c"),
            "the files have changed: raise VERSION, unless it is unreleased, and put the new digest here"
        );
    }

    #[tokio::test]
    async fn a_build_replaces_older_functions_and_no_others() {
        let db = migrated().await;
        let other = "CREATE OR REPLACE FUNCTION saga.gist(error text) RETURNS text RETURN 'other'";
        for (version, expected) in [(VERSION + 1, "other"), (VERSION - 1, "own")] {
            db.sql(&format!(
                "{other}; UPDATE saga.functions SET version = {version}"
            ))
            .await;
            Service::new("test").engine(db.pool.clone()).await.unwrap();
            assert_eq!(db.sql("SELECT saga.gist('own')").await, [expected]);
        }
    }
}
