-- Records `events` (a JSON array, as in saga.journal.emitted) for a saga, in the caller's
-- transaction. It waits for the saga's lock, and holds it until that transaction ends.
-- `cancels` is a JSON array of {names, key}: timers to cancel first. `trace` is {traceparent, tracestate}.
CREATE OR REPLACE FUNCTION saga.add_events(saga_id text, events json[], datas text[], cancels json, trace json)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    head saga.heads;
    now timestamptz;
    service text := (SELECT s.name FROM saga.service s WHERE s.one);
    event jsonb;
    whole text;
    recorded text[] := '{}';
    target text;
    due_at timestamptz;
    in_line boolean;
    changes_line boolean := json_array_length(cancels) > 0;
BEGIN
    PERFORM pg_advisory_xact_lock(saga.lock_key(saga_id));
    now := saga.now();
    -- Above READ COMMITTED, the snapshot may be older than the lock: these then raise 40001.
    SELECT * INTO head FROM saga.heads h WHERE h.id = saga_id FOR SHARE;
    IF NOT FOUND THEN
        SELECT * INTO head FROM saga.purged_heads(ARRAY[saga_id]);
    END IF;
    IF NOT FOUND THEN
        IF current_setting('transaction_isolation') <> 'read committed' THEN
            -- Only a conflict reveals a tombstone that is newer than the snapshot.
            INSERT INTO saga.tombstones VALUES (saga.tombstone_id(saga_id), now) ON CONFLICT DO NOTHING;
            DELETE FROM saga.tombstones t WHERE t.id = saga.tombstone_id(saga_id);
        END IF;
        INSERT INTO saga.heads (id, kind, status, started_at) VALUES (saga_id, '', 'running', now)
        ON CONFLICT DO NOTHING RETURNING * INTO head;
    END IF;
    IF head.status = 'purged' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('the saga %L has ended and was purged', saga_id);
    END IF;

    PERFORM saga.cancel_timers(array_agg(saga_id), array_agg(name), array_agg(c->>'key'))
    FROM json_array_elements(cancels) c, json_array_elements_text(c->'names') name HAVING count(*) > 0;

    FOR i IN 1 .. cardinality(events) LOOP
        event := events[i];
        IF event ? 'starts' AND head.kind = '' OR event ? 'ends' AND NOT event ? 'due' AND head.ended_at IS NULL THEN
            UPDATE saga.heads h SET kind = coalesce(nullif(h.kind, ''), event->>'starts', ''),
                status = CASE WHEN h.ended_at IS NULL AND NOT event ? 'due'
                    THEN coalesce((event->>'ends')::saga.status, h.status) ELSE h.status END,
                ended_at = coalesce(h.ended_at, CASE WHEN event ? 'ends' AND NOT event ? 'due' THEN now END)
            WHERE h.id = saga_id RETURNING * INTO head;
        END IF;
        -- The data is joined as text, so that it stays as it was written.
        recorded := recorded || (left(event::text, -1) || ', "data": ' || datas[i] || '}');

        IF event ? 'topic' THEN
            whole := jsonb_strip_nulls(trace::jsonb || jsonb_build_object('saga', saga_id, 'id', event->'id',
                'type', event->'type', 'kind', nullif(head.kind, ''), 'started', saga.to_micros(head.started_at), 'ends', event->'ends'));
            INSERT INTO saga.outbox (topic, events)
            VALUES (event->>'topic', '[' || left(whole, -1) || ', "data": ' || datas[i] || '}]');
            CONTINUE;
        END IF;

        due_at := coalesce((event->'due'->>'at')::timestamptz,
            now + (event->'due'->>'after')::float8 * interval '1 millisecond', now);
        FOR target IN
            SELECT h.id FROM saga.handlers h WHERE h.state <> 'retired' AND head.kind IN ('', coalesce(h.manifest->>'only_for', head.kind))
                AND jsonb_path_exists(h.manifest,
                    '$.takes[*][*] ? (!exists(@.topic) && (@.name == $name || @.formerly[*] == $name))',
                    jsonb_build_object('name', event->'type'))
            ORDER BY h.id
        LOOP
            in_line := NOT (event ? 'due' OR event ? 'ends' OR target LIKE 'undo:%');
            changes_line := changes_line OR in_line;
            INSERT INTO saga.pending (saga, id, line, reason, state, handler, timer, created_at, due,
                source, event_id, event_type, attributes, data)
            VALUES (saga_id, nextval('saga.pending_order'),
                CASE WHEN in_line THEN 'events' ELSE 'front' END::saga.line, CASE WHEN in_line THEN 'behind' END::saga.wait_reason,
                'queued', target, CASE WHEN event ? 'due' THEN coalesce(event->>'key', '') END, now,
                CASE WHEN NOT in_line THEN due_at END, service, event->>'id', event->>'type',
                jsonb_strip_nulls(trace::jsonb || jsonb_build_object('time', now, 'ends', event->'ends')),
                convert_to(datas[i], 'UTF8'));
        END LOOP;
    END LOOP;
    IF changes_line THEN
        PERFORM saga.move_lines(ARRAY[saga_id], ARRAY['events'], ARRAY[false], 0);
    END IF;

    INSERT INTO saga.journal (at, saga, seq, handler, key, outcome, source, event_id, event_type, emitted)
    SELECT now, saga_id, coalesce(max(j.seq), 0) + 1, '', '', 'emitted', service, '', '',
        '[' || array_to_string(recorded, ',') || ']'
    FROM saga.journal j WHERE j.saga = saga_id
    ON CONFLICT DO NOTHING;
END $$;
