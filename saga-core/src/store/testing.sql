-- What the testing kit adds to a database of its own, after the migrations.
CREATE SCHEMA saga_test;

-- A sequence, so that every transaction sees a change at once.
CREATE SEQUENCE saga_test.clock;

CREATE OR REPLACE FUNCTION saga.now() RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    RETURN saga.from_micros((SELECT last_value FROM saga_test.clock));
END $$;

-- Under a frozen clock many rows are due together. Their order must not depend on where they lie.
DO $$
DECLARE
    definition text := pg_get_indexdef('saga.pending_by_due'::regclass);
BEGIN
    DROP INDEX saga.pending_by_due;
    EXECUTE regexp_replace(definition, '\)', ', saga, id)');
END $$;

-- The journal's entries that the kit has yet to read.
CREATE TABLE saga_test.news (n bigint GENERATED ALWAYS AS IDENTITY, entry json NOT NULL);

CREATE FUNCTION saga_test.tell() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO saga_test.news (entry) VALUES (to_json(NEW));
    RETURN NULL;
END $$;

CREATE TRIGGER tell AFTER INSERT ON saga.journal FOR EACH ROW EXECUTE FUNCTION saga_test.tell();

-- Changes when a table, a function or a trigger comes or goes.
CREATE FUNCTION saga_test.shape() RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws(' ', count(*), sum(oid::bigint)) FROM (
        SELECT oid FROM pg_class WHERE oid >= 16384 AND relpersistence <> 't'
        UNION ALL SELECT oid FROM pg_proc WHERE oid >= 16384
        UNION ALL SELECT oid FROM pg_trigger
    ) objects
$$;

-- Writes saga_test.reset(), which puts every table and sequence back as the migrations left it.
-- Each half is one statement, so that foreign keys are checked only at its end.
DO $$
DECLARE
    own record;
    filled boolean;
    deletes text := '';
    inserts text := '';
    sequences text := '';
    mute text := '';
    unmute text := '';
BEGIN
    FOR own IN
        SELECT c.oid, c.relkind, n.nspname, format('%I.%I', n.nspname, c.relname) AS name, (
            SELECT string_agg(quote_ident(a.attname), ',') FROM pg_attribute a
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
        ) AS columns
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'S') AND n.nspname !~ '^(pg_|information_schema$)'
            AND NOT EXISTS (SELECT FROM pg_depend d
                WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
    LOOP
        IF own.relkind = 'S' THEN
            EXECUTE format($f$SELECT $1 || format('PERFORM setval(%s, %%s, %%L);', last_value, is_called) FROM %s$f$,
                own.oid, own.name) INTO sequences USING sequences;
            CONTINUE;
        END IF;
        deletes := deletes || format(',t%s AS (DELETE FROM ONLY %s)', own.oid, own.name);
        EXECUTE format('SELECT EXISTS (SELECT FROM ONLY %s)', own.name) INTO filled;
        IF filled THEN
            EXECUTE format('CREATE TABLE saga_test.copy_%s AS SELECT %s FROM ONLY %s', own.oid, own.columns, own.name);
            inserts := inserts || format(',t%s AS (INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE TABLE saga_test.copy_%1$s)',
                own.oid, own.name, own.columns);
        END IF;
        SELECT mute || coalesce(string_agg(format('ALTER TABLE %s DISABLE TRIGGER %I;', own.name, t.tgname), ''), ''),
            unmute || coalesce(string_agg(format('ALTER TABLE %s ENABLE TRIGGER %I;', own.name, t.tgname), ''), '')
        INTO mute, unmute FROM pg_trigger t
        WHERE t.tgrelid = own.oid AND NOT t.tgisinternal AND t.tgenabled = 'O' AND own.nspname <> 'saga';
    END LOOP;
    EXECUTE format('CREATE FUNCTION saga_test.reset() RETURNS void LANGUAGE plpgsql AS %L', format(
        'DECLARE one integer; BEGIN SET CONSTRAINTS ALL IMMEDIATE; %s
         WITH t AS (SELECT) %s SELECT 1 INTO one; WITH t AS (SELECT) %s SELECT 1 INTO one; %s %s END',
        mute, deletes, inserts, sequences, unmute));
END $$;
