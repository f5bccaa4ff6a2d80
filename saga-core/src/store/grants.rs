//! The privileges that a service needs on tables that it does not own.

use sqlx::migrate::Migrator;

use super::{Db, quote};

/// Every schema, relation and routine that can be granted on, but for PostgreSQL's own and
/// extensions'. `identity` is a name, since a restore changes ids.
const OBJECTS: &str = "SELECT one.*, (SELECT type || ' ' || identity FROM pg_identify_object(catalog, id, 0)) AS identity
        FROM (
            SELECT tableoid, oid, xmin, oid FROM pg_namespace WHERE nspname !~ '^pg_'
            UNION ALL
            SELECT tableoid, oid, xmin, relnamespace FROM pg_class
            WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S') AND relpersistence <> 't'
            UNION ALL
            SELECT tableoid, oid, xmin, pronamespace FROM pg_proc WHERE pronamespace <> pg_my_temp_schema()
        ) one (catalog, id, writer, home)
        WHERE id >= 16384 AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = catalog AND objid = id AND deptype = 'e')";

/// The library's schema, if it exists. Unlike a table's name, this needs no privilege on it.
const OWN_SCHEMA: &str = "to_regnamespace(split_part('saga.heads', '.', 1))";

/// Runs before the application's migrations, in their transaction, to note what is there.
pub(super) fn before_migrations() -> String {
    format!(
        "DO $$ BEGIN
    PERFORM set_config('saga.existing', coalesce(array_agg(id), '{{}}')::text, true),
        set_config('saga.created', coalesce(array_agg(id) FILTER (WHERE identity IN (TABLE saga.created)), '{{}}')::text, true)
    FROM ({OBJECTS}) objects;
END $$;"
    )
}

/// Runs after them, and brings `saga.created` up to date with what they created, renamed and dropped.
pub(super) fn after_migrations() -> String {
    format!(
        "DO $$ DECLARE
    existing oid[] := nullif(current_setting('saga.existing'), '');
    earlier oid[] := nullif(current_setting('saga.created'), '');
BEGIN
    IF existing IS NULL THEN
        RAISE 'a migration must not end the transaction that it runs in';
    END IF;
    DELETE FROM saga.created;
    INSERT INTO saga.created
    SELECT identity FROM ({OBJECTS}) objects
    WHERE CASE WHEN id = ANY (existing) THEN id = ANY (earlier)
        -- What another session created meanwhile is seen only once it is committed.
        ELSE pg_xact_status((pg_current_xact_id()::text::bigint - age(writer))::text::xid8) = 'in progress' END;
END $$;"
    )
}

/// A query for each privilege: on all of the schema `saga`, and on what the application's
/// migrations created.
pub(super) fn needed(theirs: Option<&Migrator>) -> String {
    let ledger = theirs.map_or_else(|| "NULL".to_owned(), |own| quote(&own.table_name));
    let created = theirs.map_or("false", |_| "identity IN (TABLE saga.created)");
    format!(
        "WITH own AS (
            SELECT catalog, id, home FROM ({OBJECTS}) objects
            WHERE home = ({OWN_SCHEMA}) OR id = to_regclass({ledger}) OR {created}
        ), schemas AS (
            SELECT oid, nspname FROM pg_namespace WHERE oid IN (SELECT home FROM own)
        ), needs (kind, catalog, id, name, privileges) AS (
            SELECT 'DATABASE', tableoid, oid, quote_ident(datname), ARRAY['CONNECT']
            FROM pg_database WHERE datname = current_database()
            UNION ALL
            SELECT 'SCHEMA', 'pg_namespace'::regclass, oid, quote_ident(nspname), ARRAY['USAGE'] FROM schemas
            UNION ALL
            SELECT CASE relkind WHEN 'S' THEN 'SEQUENCE' ELSE 'TABLE' END, c.tableoid, c.oid,
                format('%I.%I', nspname, relname),
                CASE WHEN relkind = 'S' THEN ARRAY['USAGE', 'SELECT']
                    WHEN relkind IN ('v', 'm') OR s.oid = ({OWN_SCHEMA}) AND relname IN ('migrations', 'created', 'functions')
                        OR c.oid = to_regclass({ledger}) THEN ARRAY['SELECT']
                    ELSE ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE'] END
            FROM pg_class c JOIN schemas s ON s.oid = relnamespace
            UNION ALL
            SELECT 'ROUTINE', p.tableoid, p.oid,
                format('%I.%I(%s)', nspname, proname, oidvectortypes(proargtypes)), ARRAY['EXECUTE']
            FROM pg_proc p JOIN schemas s ON s.oid = pronamespace
        )
        SELECT kind, id, name, privileges FROM needs
        WHERE kind IN ('DATABASE', 'SCHEMA') OR (catalog, id) IN (SELECT catalog, id FROM own)"
    )
}

/// What the connection's role lacks, one object a line: `INSERT, UPDATE on table saga.heads`.
pub(crate) async fn lacking(
    db: &mut Db<'_>,
    theirs: Option<&Migrator>,
) -> sqlx::Result<Vec<String>> {
    // A role that cannot read the list is told of that, or of the migration that is missing.
    let listed = format!("SELECT EXISTS (SELECT FROM pg_class
        WHERE relnamespace = ({OWN_SCHEMA}) AND relname = 'created'
            AND has_schema_privilege(relnamespace, 'USAGE') AND has_table_privilege(oid, 'SELECT'))");
    let listed = theirs.is_some()
        && sqlx::query_scalar(db.sql(listed))
            .fetch_one(&mut *db.connection)
            .await?;
    let sql = format!(
        "SELECT format('%s on %s %s', string_agg(privilege, ', ' ORDER BY place), lower(kind), name)
         FROM ({}) needed, unnest(privileges) WITH ORDINALITY AS one (privilege, place)
         WHERE NOT CASE kind
             WHEN 'DATABASE' THEN has_database_privilege(id, privilege)
             WHEN 'SCHEMA' THEN has_schema_privilege(id, privilege)
             WHEN 'SEQUENCE' THEN has_sequence_privilege(id, privilege)
             WHEN 'TABLE' THEN has_table_privilege(id, privilege)
             ELSE has_function_privilege(id, privilege) END
         GROUP BY kind, name ORDER BY kind <> 'SCHEMA', name COLLATE \"C\"",
        needed(theirs.filter(|_| listed))
    );
    sqlx::query_scalar(db.sql(sql))
        .fetch_all(&mut *db.connection)
        .await
}
