-- What the library has to know of an application's table to read and write its rows, or null if there
-- is no such table. It reads only the catalogue, so it waits for no lock on the table.
CREATE OR REPLACE FUNCTION saga.describe_table(written text) RETURNS json LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
DECLARE
    own oid := to_regclass(written);
    -- The table with its partitions.
    family oid[];
BEGIN
    family := ARRAY(
        WITH RECURSIVE tree (id) AS (SELECT own UNION SELECT i.inhrelid FROM tree, pg_inherits i WHERE i.inhparent = tree.id)
        SELECT id FROM tree);
    RETURN (
        SELECT json_build_object(
            'name', c.oid::regclass::text,
            'partitioned', c.relkind = 'p',
            'obstacle', CASE
                WHEN c.relkind NOT IN ('r', 'p') THEN 'it is a view or the like, and only a table''s rows can be locked by key'
                WHEN EXISTS (SELECT FROM pg_rewrite r WHERE r.ev_class = own) THEN 'it has rules, which cannot be applied to a batch'
                WHEN NOT has_any_column_privilege(own, 'UPDATE') THEN 'the role lacks the UPDATE privilege, which locking a row needs'
            END,
            -- Also a statement trigger can change rows that the batch's later events read.
            'has_triggers', EXISTS (
                SELECT FROM pg_trigger t WHERE t.tgrelid = ANY (family) AND NOT t.tgisinternal AND t.tgenabled <> 'D'),
            'references', ARRAY(
                SELECT json_build_object('columns', f.confkey,
                    'acts_on_delete', f.confdeltype NOT IN ('a', 'r'), 'acts_on_update', f.confupdtype NOT IN ('a', 'r'))
                FROM pg_trigger t JOIN pg_constraint f ON f.oid = t.tgconstraint
                WHERE t.tgrelid = own AND f.confrelid = own AND f.contype = 'f' ORDER BY t.oid),
            'unique', ARRAY(
                SELECT json_build_object('name', (SELECT x.relname FROM pg_class x WHERE x.oid = i.indexrelid),
                    'columns', (i.indkey::smallint[])[0:i.indnkeyatts - 1], 'of_partition', i.indrelid <> own)
                FROM pg_index i WHERE i.indrelid = ANY (family) AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
                ORDER BY i.indexrelid),
            'columns', ARRAY(
                SELECT json_build_object('number', a.attnum, 'name', a.attname, 'not_null', a.attnotnull,
                    'computed', a.attgenerated <> '', 'always_identity', a.attidentity = 'a',
                    'type', format_type(t.oid, -1), 'oid', t.oid::bigint, 'array_oid', t.typarray::bigint,
                    'takes_text', t.typcategory IN ('E', 'S') OR t.oid = 'numeric'::regtype,
                    -- Whether equal values have equal bytes, unlike 1.0 and 1.00, or two spellings in citext.
                    'exact', (t.typcategory = 'E' OR t.oid = ANY ('{text,varchar,uuid,int2,int4,int8,bytea,bool,date,timestamp,timestamptz}'::regtype[]))
                        AND coalesce((SELECT l.collisdeterministic FROM pg_collation l WHERE l.oid = a.attcollation), true))
                FROM pg_attribute a, LATERAL (
                    -- A domain is bound as its base type. Assigning it checks the domain's constraints.
                    WITH RECURSIVE base AS (
                        SELECT d.oid, d.typbasetype, d.typarray, d.typcategory FROM pg_type d WHERE d.oid = a.atttypid
                        UNION ALL
                        SELECT d.oid, d.typbasetype, d.typarray, d.typcategory FROM base, pg_type d WHERE d.oid = base.typbasetype
                    ) SELECT * FROM base WHERE base.typbasetype = 0
                ) t WHERE a.attrelid = own AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum))
        FROM pg_class c WHERE c.oid = own);
END $$;
