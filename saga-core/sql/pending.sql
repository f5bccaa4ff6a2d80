-- Changes to saga.pending under a saga's lock. The engine and saga.emit both make them here.

-- A due time is `ats` if given, else `delays` from now, in microseconds. With no error, the last one stays.
CREATE OR REPLACE FUNCTION saga.update_pending(
    sagas text[], ids bigint[], holdings text[], states text[], keys text[], queues text[], reasons text[], blockers text[],
    attempt_counts bigint[], crash_counts bigint[], ats timestamptz[], delays bigint[], errors text[]
) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now timestamptz := saga.now();
BEGIN
    -- Row by row: as a join, a plan made on an empty table may read all of it for each one.
    FOR i IN 1 .. cardinality(ids) LOOP
        UPDATE saga.pending p
        SET holds = holdings[i]::saga.line, state = states[i]::saga.pending_state, key = keys[i],
            queue = queues[i]::saga.queue, reason = reasons[i]::saga.wait_reason, blocker = blockers[i],
            attempts = attempt_counts[i], crashes = crash_counts[i], version = p.version + 1, claims = 0,
            due = coalesce(ats[i], now + delays[i] * interval '1 microsecond'),
            error = coalesce(errors[i], p.error),
            failed_at = CASE WHEN errors[i] IS NULL THEN p.failed_at ELSE now END
        WHERE p.saga = sagas[i] AND p.line = 'front' AND p.id = ids[i];
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION saga.remove_pending(sagas text[], ids bigint[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    FOR i IN 1 .. cardinality(ids) LOOP
        DELETE FROM saga.pending p WHERE p.saga = sagas[i] AND p.line = 'front' AND p.id = ids[i];
    END LOOP;
END $$;

-- A timer can be cancelled unless an attempt at it is under way, or it has triggered a compensation:
-- that has fenced its step, and must finish.
CREATE OR REPLACE FUNCTION saga.can_cancel(p saga.pending) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT p.timer IS NOT NULL AND p.state <> 'calling' AND (p.state = 'queued' OR p.handler NOT LIKE 'undo:%')
$$;

-- Cancels each saga's timers of one event type: those with a key or, where that is null, all of them.
CREATE OR REPLACE FUNCTION saga.cancel_timers(sagas text[], event_types text[], keys text[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off AS $$
DECLARE
    of_type text;
    of_sagas text[];
    found_id bigint;
BEGIN
    FOR of_type, of_sagas IN
        SELECT c.event_type, array_agg(c.of_saga) FROM unnest(sagas, event_types, keys) c (of_saga, event_type, key)
        WHERE c.key IS NULL GROUP BY 1
    LOOP
        DELETE FROM saga.pending p WHERE p.saga = ANY (of_sagas) AND p.line = 'front' AND p.event_type = of_type AND saga.can_cancel(p);
    END LOOP;
    FOR i IN 1 .. cardinality(keys) LOOP
        CONTINUE WHEN keys[i] IS NULL;
        -- The ORDER BY matches one index alone, whatever the statistics say.
        FOR found_id IN
            SELECT p.id FROM saga.pending p WHERE p.saga = sagas[i] AND p.timer <> '' AND p.timer BETWEEN keys[i] AND keys[i]
                AND p.event_type = event_types[i] AND saga.can_cancel(p) ORDER BY p.timer
        LOOP
            PERFORM saga.remove_pending(ARRAY[sagas[i]], ARRAY[found_id]);
        END LOOP;
    END LOOP;
END $$;

-- Moves each of these lines on, unless a row at the front holds it: its first row goes to the front,
-- with the same event's rows for other handlers. Where a line is `stalled`, the rows that overtake go
-- there instead. Returns them, claimed by the caller for `claim_micros`.
CREATE OR REPLACE FUNCTION saga.move_lines(sagas text[], lines text[], stalled boolean[], claim_micros bigint)
RETURNS SETOF saga.pending LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off AS $$
DECLARE
    until timestamptz := saga.now() + claim_micros * interval '1 microsecond';
    of_line saga.line;
    held boolean;
    first record;
    next record;
BEGIN
    FOR i IN 1 .. cardinality(sagas) LOOP
        of_line := lines[i];
        -- Above READ COMMITTED, the snapshot may be older than the saga's lock: FOR SHARE then raises 40001.
        PERFORM FROM saga.pending p
        WHERE p.saga = sagas[i] AND p.line = 'front' AND (p.timer IS NULL OR p.state <> 'queued') AND p.holds = of_line
        ORDER BY p.handler LIMIT 1 FOR SHARE;
        held := FOUND;
        IF NOT held THEN
            SELECT p.source, p.event_id INTO first FROM saga.pending p WHERE p.saga = sagas[i] AND p.line = of_line ORDER BY p.id LIMIT 1;
            LOOP
                SELECT p.id, p.source, p.event_id INTO next FROM saga.pending p
                WHERE p.saga = sagas[i] AND p.line = of_line ORDER BY p.id LIMIT 1;
                EXIT WHEN NOT FOUND OR (next.source, next.event_id) <> (first.source, first.event_id);
                RETURN QUERY
                UPDATE saga.pending p SET line = 'front', holds = of_line, due = until, reason = NULL, overtakes = false
                WHERE p.saga = sagas[i] AND p.line = of_line AND p.id = next.id RETURNING p.*;
                -- The undos of one trigger run one after another.
                EXIT WHEN of_line = 'undos';
            END LOOP;
        ELSIF stalled[i] THEN
            FOR next IN SELECT p.id FROM saga.pending p WHERE p.saga = sagas[i] AND p.overtakes ORDER BY p.created_at LOOP
                RETURN QUERY
                UPDATE saga.pending p SET line = 'front', due = until, reason = NULL, overtakes = false
                WHERE p.saga = sagas[i] AND p.line = of_line AND p.id = next.id RETURNING p.*;
            END LOOP;
        END IF;
    END LOOP;
END $$;
