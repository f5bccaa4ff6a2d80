//! The migrations and grants as one script, for a database's owner to run.

use sqlx::migrate::{Migration, Migrator};

use super::{Schema, functions, grants, migrate, quote};

/// It records each migration as sqlx does, and passes over those that are recorded.
pub(crate) fn write(
    service: &str,
    schema: &Schema,
    theirs: Option<&Migrator>,
    role: &str,
) -> String {
    let theirs_recorded = theirs.map(|theirs| {
        let (before, after) = (
            schema.rewrite(grants::before_migrations()),
            schema.rewrite(grants::after_migrations()),
        );
        let each = migrations(theirs);
        format!(
            "\n-- Notes what exists.\n{before}\n{each}\n-- Records what those created.\n{after}\n"
        )
    });
    let ours = migrations(&migrate::migrator(schema)) + &functions(schema);
    let migrations = ours + &theirs_recorded.unwrap_or_default();
    let grants = block(&format!(
        "DECLARE
    need record;
BEGIN
    FOR need IN
        {}
    LOOP
        EXECUTE format('GRANT %s ON %s %s TO %I', array_to_string(need.privileges, ', '), need.kind, need.name, {});
    END LOOP;
END",
        schema.rewrite(grants::needed(theirs)),
        quote(role)
    ));
    format!(
        "-- What the service {service:?} needs in its database. Run it there as the owner, before each deploy.
-- It is one transaction, and applies only what is missing.
SET client_encoding = 'UTF8';
BEGIN;
{}
{migrations}
-- The service's role may read and write rows and call routines. It may not change the schema.
{grants}
COMMIT;
",
        schema.rewrite(migrate::LOCK)
    )
}

fn functions(schema: &Schema) -> String {
    let block = block(&format!(
        "BEGIN
    IF {} THEN
        EXECUTE {};
    END IF;
END",
        schema.rewrite(functions::outdated()),
        dollar_quote("functions", &functions::definitions(schema))
    ));
    format!(
        "\n-- The library's functions and views, unless these or newer ones are installed.\n{block}\n"
    )
}

fn migrations(migrator: &Migrator) -> String {
    let ledger = &migrator.table_name;
    let schemas: String = (migrator.create_schemas.iter())
        .map(|schema| format!("CREATE SCHEMA IF NOT EXISTS {schema};\n"))
        .collect();
    let each: String = migrate::forward(migrator)
        .map(|one| migration(ledger, one))
        .collect();
    format!(
        "
{schemas}CREATE TABLE IF NOT EXISTS {ledger} (
    version bigint PRIMARY KEY,
    description text NOT NULL,
    installed_on timestamptz NOT NULL DEFAULT now(),
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
{each}"
    )
}

fn migration(ledger: &str, migration: &Migration) -> String {
    let (version, description) = (migration.version, &migration.description);
    let checksum: String = (migration.checksum.iter())
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let block = block(&format!(
        "DECLARE
    applied bytea := (SELECT checksum FROM {ledger} WHERE version = {version});
    wanted bytea := decode('{checksum}', 'hex');
BEGIN
    IF applied = wanted THEN
        RETURN;
    ELSIF applied IS NOT NULL THEN
        RAISE 'migration {version} was applied with other content: is this the database of another service?';
    END IF;
    EXECUTE {};
    INSERT INTO {ledger} (version, description, success, checksum, execution_time)
    VALUES ({version}, {}, true, wanted, -1);
END",
        dollar_quote("migration", migration.sql.as_str()),
        quote(description)
    ));
    format!("\n-- Migration {version} of {ledger}: {description:?}\n{block}\n")
}

fn block(body: &str) -> String {
    format!("DO {};", dollar_quote("block", body))
}

/// Leaves the text as it was written, for whoever reviews it.
fn dollar_quote(tag: &str, text: &str) -> String {
    let mut tag = tag.to_owned();
    while text.contains(&format!("${tag}$")) {
        tag.push('_');
    }
    format!("${tag}$\n{text}\n${tag}$")
}

#[cfg(test)]
mod tests {
    use sqlx::{SqlSafeStr, migrate::MigrationType};

    use super::*;
    use crate::store::tests::database::Database;

    fn theirs(files: &[&'static str]) -> Migrator {
        let migration = |(version, sql): (i64, &&'static str)| {
            let (name, kind) = ("it's\nnew".into(), MigrationType::Simple);
            Migration::new(version, name, kind, sql.into_sql_str(), false)
        };
        Migrator::with_migrations((1..).zip(files).map(migration).collect())
    }

    #[tokio::test]
    async fn a_script_applies_only_what_the_service_has_not() {
        let db = Database::new().await;
        let first = "CREATE TABLE notes (text text); INSERT INTO notes VALUES ('a')";
        let second = "INSERT INTO notes VALUES ($migration$é\\$block$ $migration$) -- the end";
        let service = |files| crate::Service::new("notes").migrations(theirs(files));
        let (old, new, other) = ([first], [first, second], [second]);
        service(&old).engine(db.pool.clone()).await.unwrap();
        assert_eq!(
            service(&new).verify(&db.pool).await.unwrap(),
            [r#"migration 2 of _sqlx_migrations is not applied: "it's\nnew""#]
        );

        let role = db.sql("SELECT current_user::text").await.remove(0);
        for _ in 0..2 {
            db.sql(&service(&new).setup_sql(&role).unwrap()).await;
        }
        assert_eq!(service(&new).verify(&db.pool).await.unwrap(), [""; 0]);
        service(&new).engine(db.pool.clone()).await.unwrap();
        let notes = db.sql("SELECT quote_nullable(length(text)) FROM notes ORDER BY text");
        assert_eq!(notes.await, ["'1'", "'10'"]);

        let stranger = crate::Service::new("stranger").verify(&db.pool).await;
        assert!(stranger.unwrap()[0].contains("belongs to the service `notes`"));
        let script = sqlx::AssertSqlSafe(service(&other).setup_sql(&role).unwrap());
        let error = sqlx::raw_sql(script).execute(&db.pool).await.unwrap_err();
        assert!(error.to_string().contains("other content"), "{error}");
    }

    #[tokio::test]
    async fn a_role_gets_what_the_migrations_created_in_any_schema_and_no_more() {
        let db = Database::new().await;
        let role = &db.name;
        db.sql(&format!(
            "CREATE ROLE {role}; ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON ROUTINES FROM PUBLIC;
             CREATE TABLE salaries (); CREATE FUNCTION pay() RETURNS int RETURN 1"
        ))
        .await;
        let files = [
            "CREATE TABLE drafts (); CREATE SCHEMA books; CREATE TABLE books.lines (id serial)",
            "ALTER TABLE drafts RENAME TO notes; ALTER TABLE salaries ADD paid int;
             CREATE FUNCTION books.total(text) RETURNS int RETURN 1",
        ];
        // The service applies the first, and the script the second.
        let old = crate::Service::new("notes").migrations(theirs(&files[..1]));
        old.engine(db.pool.clone()).await.unwrap();
        let new = theirs(&files);
        db.sql("CREATE TABLE between_deploys ()").await;
        db.sql(&write("notes", &Schema::default(), Some(&new), role))
            .await;

        let tables = format!(
            "SELECT relname::text FROM pg_class WHERE relnamespace <> 'saga'::regnamespace
                 AND relkind = 'r' AND oid >= 16384 AND has_table_privilege('{role}', oid, 'INSERT') ORDER BY 1"
        );
        let tables = db.sql(&tables).await;
        let others = db
            .sql(&format!(
                "SELECT has_function_privilege('{role}', 'books.total(text)', 'EXECUTE'),
                 has_sequence_privilege('{role}', 'books.lines_id_seq', 'USAGE'),
                 has_function_privilege('{role}', 'pay()', 'EXECUTE'),
                 has_table_privilege('{role}', 'saga.created', 'INSERT')"
            ))
            .await;
        let lacking_after = async |change: &str| {
            let mut tx = db.pool.begin().await.unwrap();
            let sql = sqlx::AssertSqlSafe(format!("{change}; SET LOCAL ROLE {role}"));
            sqlx::raw_sql(sql).execute(&mut *tx).await.unwrap();
            let schema = Schema::default();
            let lacking = grants::lacking(&mut schema.on(&mut tx), Some(&new))
                .await
                .unwrap();
            tx.rollback().await.unwrap();
            lacking
        };
        let lacking = [
            lacking_after("").await,
            lacking_after(&format!("REVOKE DELETE ON books.lines FROM {role}")).await,
            lacking_after(&format!("REVOKE SELECT ON saga.created FROM {role}")).await,
        ];
        db.sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}"))
            .await;

        assert_eq!(tables, ["lines", "notes"]);
        assert_eq!(others, ["t t f f"]);
        assert_eq!(
            lacking.map(|lines| lines.join("; ")),
            [
                "",
                "DELETE on table books.lines",
                "SELECT on table saga.created"
            ]
        );
    }
}
