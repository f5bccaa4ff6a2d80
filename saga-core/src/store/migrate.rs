//! The schema `saga`, and the application's own migrations beside it.

use sqlx::{
    AssertSqlSafe, PgConnection, SqlSafeStr,
    migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator},
};

use super::grants;

/// What `BY_INDEX` stands for in the migrations. A plan is cached when a queue is nearly empty,
/// and must still use its index when the queue is long. Handlers' own queries are not affected.
const BY_INDEX: &str = "SET plan_cache_mode = force_generic_plan SET jit = off SET enable_seqscan = off \
    SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off";

const FIRST: &[&str] = &[
    include_str!("../../migrations/0001/base.sql"),
    include_str!("../../migrations/0001/heads.sql"),
    include_str!("../../migrations/0001/journal.sql"),
    include_str!("../../migrations/0001/pending.sql"),
    include_str!("../../migrations/0001/probe.sql"),
    include_str!("../../migrations/0001/history.sql"),
    include_str!("../../migrations/0001/outbox.sql"),
    include_str!("../../migrations/0001/endings.sql"),
    include_str!("../../migrations/0001/emit.sql"),
    include_str!("../../migrations/0001/gauges.sql"),
    include_str!("../../migrations/0001/topics.sql"),
    include_str!("../../migrations/0001/admin.sql"),
    include_str!("../../migrations/0001/views.sql"),
    include_str!("../../migrations/0001/calls.sql"),
    include_str!("../../migrations/0001/flows.sql"),
];

pub(crate) fn migrator() -> Migrator {
    let sql = AssertSqlSafe(FIRST.join("\n").replace("BY_INDEX", BY_INDEX)).into_sql_str();
    let first = Migration::new(1, "sagas".into(), MigrationType::Simple, sql, false);
    let mut migrator = Migrator::with_migrations(vec![first]);
    migrator.create_schema("saga");
    migrator.dangerous_set_table_name("saga.migrations");
    migrator
}

pub(super) const LOCK: &str = "SET LOCAL client_min_messages = warning;
SET LOCAL statement_timeout = 0;
SET LOCAL idle_in_transaction_session_timeout = '30s';
SELECT pg_advisory_xact_lock(7360, 0);";

/// Lets one instance at a time set up the database, until its transaction ends. The migrator's
/// own lock belongs to the session, which PgBouncer does not keep.
pub(crate) async fn lock(db: &mut PgConnection) -> sqlx::Result<()> {
    super::run(db, LOCK).await
}

pub(crate) async fn encoding(db: &mut PgConnection) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT current_setting('server_encoding')")
        .fetch_one(db)
        .await
}

/// Brings the schema up to date. Call it under [`lock`].
pub(crate) async fn ours(db: &mut PgConnection) -> Result<(), MigrateError> {
    let migrator = migrator();
    // Applying begins with `CREATE … IF NOT EXISTS`, which needs the right to create.
    if outstanding(db, &migrator).await?.is_empty() {
        return Ok(());
    }
    apply(db, migrator).await
}

/// Does the same for the application's tables.
pub(crate) async fn theirs(db: &mut PgConnection, theirs: &Migrator) -> Result<(), MigrateError> {
    let copy = Migrator {
        migrations: theirs.migrations.clone(),
        table_name: theirs.table_name.clone(),
        create_schemas: theirs.create_schemas.clone(),
        ..Migrator::DEFAULT
    };
    if outstanding(db, theirs).await?.is_empty() {
        return Ok(());
    }
    super::run(db, grants::before_migrations()).await?;
    apply(db, copy).await?;
    Ok(super::run(db, grants::after_migrations()).await?)
}

async fn apply(db: &mut PgConnection, mut migrator: Migrator) -> Result<(), MigrateError> {
    // After a rollback, the database has migrations that this build does not know.
    migrator.set_locking(false).set_ignore_missing(true);
    migrator.run_direct(None, db, false).await
}

/// The migrations that lead forward, in order.
pub(super) fn forward(migrator: &Migrator) -> impl Iterator<Item = &Migration> {
    migrator
        .iter()
        .filter(|one| !one.migration_type.is_down_migration())
}

/// Those that the database lacks. Fails if it has one with other content. Only reads.
pub(crate) async fn outstanding<'a>(
    db: &mut PgConnection,
    migrator: &'a Migrator,
) -> Result<Vec<&'a Migration>, MigrateError> {
    let exists = sqlx::query_scalar("SELECT to_regclass($1) IS NOT NULL");
    let ledger = &*migrator.table_name;
    let applied = match exists.bind(ledger).fetch_one(&mut *db).await? {
        true => db.list_applied_migrations(ledger).await?,
        false => Vec::new(),
    };
    let mut outstanding = Vec::new();
    for migration in forward(migrator) {
        match applied.iter().find(|one| one.version == migration.version) {
            None => outstanding.push(migration),
            Some(applied) if applied.checksum == migration.checksum => {}
            Some(_) => return Err(MigrateError::VersionMismatch(migration.version)),
        }
    }
    Ok(outstanding)
}

/// The service that the database belongs to, if one has started on it.
pub(crate) async fn owner(db: &mut PgConnection) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar("SELECT name FROM saga.service")
        .fetch_optional(db)
        .await
}
