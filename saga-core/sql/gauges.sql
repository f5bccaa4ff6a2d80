-- What a handler is called in metrics, as in HandlerManifest::full_label.
CREATE OR REPLACE FUNCTION saga.full_label(manifest jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT manifest->>CASE WHEN manifest ? 'managed' THEN 'id' ELSE 'label' END
$$;

-- The metrics that are read from the tables. Each scan stops at 10,000 rows, so its cost is
-- bounded whatever has piled up.
CREATE OR REPLACE FUNCTION saga.gauges(overdue bigint) RETURNS TABLE (name text, label text, value float8)
LANGUAGE plpgsql SET enable_seqscan = off SET max_parallel_workers_per_gather = 0 AS $$
DECLARE
    now timestamptz := saga.now();
    of_status saga.status;
    of_kind text;
    floor bigint := saga.least_outbox_id();
    seen bigint := 0;
    late bigint := 0;
BEGIN
    RETURN QUERY
    SELECT 'saga_outbox_oldest_seconds', t.topic, date_part('epoch', now - least(
        (SELECT o.at FROM saga.outbox o WHERE o.topic = t.topic AND o.id >= floor ORDER BY o.id LIMIT 1),
        (SELECT min(a.at) FROM (SELECT a.at FROM saga.set_aside a WHERE a.topic = t.topic LIMIT 10000) a)))
    FROM saga.outbox_topics() t (topic) WHERE EXISTS (SELECT FROM saga.outbox o WHERE o.topic = t.topic AND o.id >= floor)
        OR EXISTS (SELECT FROM saga.set_aside a WHERE a.topic = t.topic);

    -- Records that could not be read have no handler.
    RETURN QUERY
    SELECT 'saga_dead_letters', h.label, sum(d.letters)::float8
    FROM (SELECT h.id, saga.full_label(h.manifest) FROM saga.handlers h UNION ALL SELECT '', 'none') h (id, label), LATERAL (
        SELECT count(*) FROM (
            SELECT FROM saga.pending p WHERE p.error IS NOT NULL AND p.state = 'dead' AND p.handler = h.id
            ORDER BY p.created_at LIMIT 10000
        ) p
    ) d (letters) GROUP BY h.label;

    RETURN QUERY
    SELECT 'saga_failing_compensation_oldest_seconds', saga.full_label(h.manifest), coalesce(date_part('epoch', now - least(min(f.created_at), min(w.due))), 0)
    FROM saga.handlers h CROSS JOIN unnest(enum_range(NULL::saga.pending_state)) s (state) LEFT JOIN LATERAL (
        SELECT p.created_at FROM saga.pending p WHERE p.error IS NOT NULL AND p.state = s.state AND p.handler = h.id
        ORDER BY p.created_at LIMIT 1
    ) f ON true LEFT JOIN LATERAL (
        -- One that is paused, or that no build has, never fails and never runs.
        SELECT min(saga.first_due(h.id, q, now - interval '10 s')) AS due FROM unnest(enum_range(NULL::saga.queue)) q
    ) w ON s.state = 'held' WHERE h.id LIKE 'undo:%' GROUP BY 2;

    RETURN QUERY
    SELECT 'saga_locked_oldest_seconds', saga.full_label(h.manifest), coalesce(date_part('epoch', now - min(w.created_at)), 0)
    FROM saga.handlers h LEFT JOIN LATERAL (
        SELECT p.created_at FROM saga.pending p WHERE p.handler = h.id AND p.reason = 'lock' ORDER BY p.created_at LIMIT 1
    ) w ON true GROUP BY 2;

    -- Kinds are looked for from their newest sagas. Among the older ones lie the remains of all that have ended.
    FOREACH of_status IN ARRAY '{running,compensating}'::saga.status[] LOOP
        SELECT h.kind INTO of_kind FROM saga.heads h WHERE h.status <> 'purged' AND h.status = of_status
        ORDER BY h.kind DESC, h.started_at DESC LIMIT 1;
        WHILE of_kind IS NOT NULL AND seen < 10000 LOOP
            -- A saga that waits here for a timer is on time, however old.
            SELECT seen + count(*), late + count(*) FILTER (WHERE (
                SELECT true FROM saga.pending p
                WHERE p.saga = o.id AND p.line = 'front' AND p.timer IS NOT NULL AND p.state = 'queued' AND p.due - now > '0' LIMIT 1
            ) IS NULL) INTO seen, late
            FROM (
                SELECT h.id FROM saga.heads h
                WHERE h.status <> 'purged' AND h.status = of_status AND h.kind = of_kind
                    AND h.started_at < now - overdue * interval '1 microsecond'
                ORDER BY h.started_at LIMIT 10000 - seen
            ) o;
            SELECT h.kind INTO of_kind FROM saga.heads h WHERE h.status <> 'purged' AND h.status = of_status AND h.kind < of_kind
            ORDER BY h.kind DESC, h.started_at DESC LIMIT 1;
        END LOOP;
    END LOOP;
    RETURN QUERY SELECT 'saga_overdue', NULL, late::float8;
END $$;
