-- The topics that have something to send.
CREATE OR REPLACE FUNCTION saga.outbox_topics() RETURNS SETOF text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    last text := '';
BEGIN
    LOOP
        last := least(
            (SELECT o.topic FROM saga.outbox o WHERE o.topic > last ORDER BY o.topic LIMIT 1),
            (SELECT a.topic FROM saga.set_aside a WHERE a.topic > last ORDER BY a.topic LIMIT 1));
        EXIT WHEN last IS NULL;
        RETURN NEXT last;
    END LOOP;
END $$;

-- Takes the topic's lock and reads its oldest rows: about 2 MB at most. There is no cursor,
-- because ids commit out of order. Parts: b, another relay has the lock; a, some rows are set
-- aside; r, one of those that is due; o, a row of the outbox.
CREATE OR REPLACE FUNCTION saga.lock_and_read_outbox(of_topic text, most integer)
RETURNS TABLE (part text, id bigint, at bigint, events text) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    bytes bigint := 0;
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
        WHERE o.topic = of_topic ORDER BY o.id LIMIT most
    LOOP
        RETURN NEXT;
        bytes := bytes + octet_length(events);
        EXIT WHEN bytes > 2000000;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION saga.remove_outbox(of_topic text, ids bigint[]) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM saga.outbox o WHERE o.topic = of_topic AND o.id = ANY (ids);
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
