CREATE OR REPLACE FUNCTION saga.least_outbox_id() RETURNS bigint LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN coalesce((SELECT f.id FROM saga.outbox_floor f WHERE f.one), 0);
END $$;

-- The topics that have something to send.
CREATE OR REPLACE FUNCTION saga.outbox_topics() RETURNS SETOF text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    last text := '';
    floor bigint := saga.least_outbox_id();
BEGIN
    LOOP
        last := least(
            (SELECT o.topic FROM saga.outbox o WHERE o.topic > last AND o.id >= floor ORDER BY o.topic LIMIT 1),
            (SELECT a.topic FROM saga.set_aside a WHERE a.topic > last ORDER BY a.topic LIMIT 1));
        EXIT WHEN last IS NULL;
        RETURN NEXT last;
    END LOOP;
END $$;

-- While any transaction on the server stays open, vacuum cannot remove the rows that have been sent, and
-- each read would walk past them all. So reads start at a floor. Ids commit out of order, so the floor
-- passes an id only once every transaction that could have taken it has ended. Needs READ COMMITTED.
CREATE OR REPLACE FUNCTION saga.raise_outbox_floor() RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    floor saga.outbox_floor;
    last_id bigint;
    writing text[];
BEGIN
    SELECT last_value INTO last_id FROM saga.outbox_order;
    IF last_id - saga.least_outbox_id() BETWEEN 0 AND 500 THEN
        RETURN;
    END IF;
    SET LOCAL synchronous_commit = off;
    INSERT INTO saga.outbox_floor DEFAULT VALUES ON CONFLICT DO NOTHING;
    SELECT * INTO floor FROM saga.outbox_floor f WHERE f.one FOR UPDATE;
    -- In this order: a transaction locks the table before it takes an id, and until its rows are visible.
    SELECT last_value INTO last_id FROM saga.outbox_order;
    writing := ARRAY(
        SELECT CASE WHEN l.pid IS NULL THEN 'prepared' ELSE l.virtualtransaction END FROM pg_locks l
        WHERE l.relation = 'saga.outbox'::regclass AND l.mode = 'RowExclusiveLock'
            AND l.database = (SELECT d.oid FROM pg_database d WHERE d.datname = current_database()));
    IF last_id < floor.candidate THEN
        -- The sequence was set back, as after a move by logical replication.
        floor.id := 0;
    ELSIF writing && (floor.writers || text 'prepared') THEN
        RETURN;
    ELSE
        floor.id := least(floor.candidate, (
            SELECT min(first.id) FROM saga.outbox_topics() t (topic), LATERAL (
                SELECT o.id FROM saga.outbox o WHERE o.topic = t.topic AND o.id >= floor.id ORDER BY o.id LIMIT 1
            ) first));
    END IF;
    UPDATE saga.outbox_floor f SET id = floor.id, candidate = last_id, writers = writing WHERE f.one;
END $$;

-- Takes the topic's lock and reads its oldest rows: about 2 MB at most.
-- Parts: b, another relay has the lock; a, some rows are set
-- aside; r, one of those that is due; o, a row of the outbox.
CREATE OR REPLACE FUNCTION saga.lock_and_read_outbox(of_topic text, most integer)
RETURNS TABLE (part text, id bigint, at bigint, events text) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    bytes bigint := 0;
    floor bigint := saga.least_outbox_id();
    now timestamptz;
BEGIN
    -- Rows that cannot be deleted would be sent again in every round.
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the database is read-only';
    END IF;
    -- A frozen relay loses the lock. A delete that is lost in a crash only repeats an event.
    part := set_config('idle_in_transaction_session_timeout', '20s', true)
        || set_config('synchronous_commit', 'off', true);
    IF NOT pg_try_advisory_xact_lock(saga.lock_class(7361), hashtext(of_topic)) THEN
        part := 'b';
        RETURN NEXT;
        RETURN;
    END IF;

    IF EXISTS (SELECT FROM saga.set_aside a WHERE a.topic = of_topic) THEN
        part := 'a';
        RETURN NEXT;
        now := saga.now();
        FOR part, id, at, events IN
            SELECT 'r', a.id, saga.to_micros(a.at), a.events FROM saga.set_aside a
            WHERE a.topic = of_topic AND a.due <= now ORDER BY a.due LIMIT most
        LOOP
            RETURN NEXT;
            bytes := bytes + octet_length(events);
            EXIT WHEN bytes > 1000000;
        END LOOP;
    END IF;

    FOR part, id, at, events IN
        SELECT 'o', o.id, saga.to_micros(o.at), o.events FROM saga.outbox o
        WHERE o.topic = of_topic AND o.id >= floor ORDER BY o.id LIMIT most
    LOOP
        RETURN NEXT;
        bytes := bytes + octet_length(events);
        EXIT WHEN bytes > 2000000;
    END LOOP;
END $$;

-- The ids are in order. Without their range, a plan made on an empty table reads all of the topic's rows.
CREATE OR REPLACE FUNCTION saga.remove_outbox(of_topic text, ids bigint[]) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM saga.outbox o WHERE o.topic = of_topic AND o.id BETWEEN ids[1] AND ids[cardinality(ids)] AND o.id = ANY (ids);
END $$;

CREATE OR REPLACE FUNCTION saga.sagas_aside(of_topic text, sagas text[]) RETURNS SETOF text LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT s FROM unnest(sagas) s,
        LATERAL (SELECT FROM saga.set_aside a WHERE a.topic = of_topic AND a.saga = s LIMIT 1) found;
END $$;

-- Deletes the rows that were `sent`, adds the new ones, and makes the first row of each of those
-- sagas due. One that `failed` again waits a tenth of its age, from half a second to four.
CREATE OR REPLACE FUNCTION saga.change_aside(
    of_topic text, tried_sagas text[], tried_ids bigint[], failed text[],
    sagas text[], ats bigint[], batches text[], errors text[]
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now timestamptz := saga.now();
    of_saga text;
BEGIN
    -- Row by row: as a join, the planner may read all of the topic's rows for each one.
    FOR i IN 1 .. cardinality(tried_ids) LOOP
        IF failed[i] IS NULL THEN
            DELETE FROM saga.set_aside a WHERE a.topic = of_topic AND a.saga = tried_sagas[i] AND a.id = tried_ids[i];
        ELSE
            UPDATE saga.set_aside a
            SET error = failed[i], due = now + least(greatest((now - a.at) / 10, interval '0.5 s'), interval '4 s')
            WHERE a.topic = of_topic AND a.saga = tried_sagas[i] AND a.id = tried_ids[i];
        END IF;
    END LOOP;

    INSERT INTO saga.set_aside (topic, saga, at, events, error)
    SELECT of_topic, unnest(sagas), saga.from_micros(unnest(ats)), unnest(batches), unnest(errors);

    FOR of_saga IN SELECT DISTINCT unnest(tried_sagas || sagas) LOOP
        UPDATE saga.set_aside a SET due = now
        WHERE a.topic = of_topic AND a.saga = of_saga AND a.due IS NULL AND a.id =
            (SELECT f.id FROM saga.set_aside f WHERE f.topic = of_topic AND f.saga = of_saga ORDER BY f.id LIMIT 1);
    END LOOP;
END $$;
