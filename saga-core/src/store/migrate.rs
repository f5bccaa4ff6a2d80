//! The library's tables, and the application's own migrations beside it.

use sqlx::migrate::{Migrate, MigrateError, Migration, MigrationType, Migrator};

use super::{Db, Schema, functions, grants};

/// What `BY_INDEX` stands for in the first migration. It is part of that migration's checksum.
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

pub(crate) fn migrator(schema: &Schema) -> Migrator {
    let migration = |version, name: &'static str, sql: String| {
        Migration::new(
            version,
            name.into(),
            MigrationType::Simple,
            schema.sql(sql),
            false,
        )
    };
    let second = include_str!("../../migrations/0002.sql");
    let mut migrator = Migrator::with_migrations(vec![
        migration(1, "sagas", FIRST.join("\n").replace("BY_INDEX", BY_INDEX)),
        migration(2, "format 2", second.to_owned()),
    ]);
    migrator.create_schema(schema.0);
    migrator.dangerous_set_table_name(schema.rewrite("saga.migrations"));
    migrator
}

/// The lock's key is `saga.lock_class(7360)`, which may not exist yet.
pub(super) const LOCK: &str = "SET LOCAL client_min_messages = warning;
SET LOCAL statement_timeout = 0;
SET LOCAL client_connection_check_interval = '1s';
SET LOCAL idle_in_transaction_session_timeout = '30s';
SELECT pg_advisory_xact_lock(7360 # hashtext('saga.locks') # hashtext('saga' || '.locks'), 0);";

/// Lets one instance at a time set up the database, until its transaction ends. The migrator's
/// own lock belongs to the session, which PgBouncer does not keep.
pub(crate) async fn lock(db: &mut Db<'_>) -> sqlx::Result<()> {
    db.run(LOCK).await
}

/// The step that an upgrade of this database is at, in whichever process it runs.
pub(crate) async fn upgrade_step(db: &mut Db<'_>) -> sqlx::Result<Option<String>> {
    let sql = "SELECT substr(application_name, length('saga upgrade ') + 1) FROM pg_stat_activity
        WHERE datname = current_database() AND starts_with(application_name, 'saga upgrade ')";
    sqlx::query_scalar(sql)
        .fetch_optional(&mut *db.connection)
        .await
}

pub(crate) async fn encoding(db: &mut Db<'_>) -> sqlx::Result<String> {
    sqlx::query_scalar(db.sql("SELECT current_setting('server_encoding')"))
        .fetch_one(&mut *db.connection)
        .await
}

/// Brings the tables and the functions up to date. Call it under [`lock`].
pub(crate) async fn ours(db: &mut Db<'_>) -> Result<(), MigrateError> {
    let migrator = migrator(db.schema);
    let missing = outstanding(db, &migrator).await?.len();
    // Applying begins with `CREATE … IF NOT EXISTS`, which needs the right to create.
    if missing > 0 {
        if missing < migrator.iter().len() {
            tracing::info!("upgrading the database to a new storage format");
        }
        apply(db, migrator).await?;
    }
    Ok(functions::install(db).await?)
}

/// Does the same for the application's tables.
pub(crate) async fn theirs(db: &mut Db<'_>, theirs: &Migrator) -> Result<(), MigrateError> {
    let copy = Migrator {
        migrations: theirs.migrations.clone(),
        table_name: theirs.table_name.clone(),
        create_schemas: theirs.create_schemas.clone(),
        ..Migrator::DEFAULT
    };
    if outstanding(db, theirs).await?.is_empty() {
        return Ok(());
    }
    db.run(grants::before_migrations()).await?;
    apply(db, copy).await?;
    Ok(db.run(grants::after_migrations()).await?)
}

async fn apply(db: &mut Db<'_>, mut migrator: Migrator) -> Result<(), MigrateError> {
    // After a rollback, the database has migrations that this build does not know.
    migrator.set_locking(false).set_ignore_missing(true);
    migrator.run_direct(None, &mut *db.connection, false).await
}

/// The migrations that lead forward, in order.
pub(super) fn forward(migrator: &Migrator) -> impl Iterator<Item = &Migration> {
    migrator
        .iter()
        .filter(|one| !one.migration_type.is_down_migration())
}

/// Those that the database lacks. Fails if it has one with other content. Only reads.
pub(crate) async fn outstanding<'a>(
    db: &mut Db<'_>,
    migrator: &'a Migrator,
) -> Result<Vec<&'a Migration>, MigrateError> {
    let exists = sqlx::query_scalar(db.sql("SELECT to_regclass($1) IS NOT NULL"));
    let ledger = &*migrator.table_name;
    let applied = match exists.bind(ledger).fetch_one(&mut *db.connection).await? {
        true => db.connection.list_applied_migrations(ledger).await?,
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
pub(crate) async fn owner(db: &mut Db<'_>) -> sqlx::Result<Option<String>> {
    sqlx::query_scalar(db.sql("SELECT name FROM saga.service"))
        .fetch_optional(&mut *db.connection)
        .await
}
