-- What people read from SQL. These only read what the engine writes anyway.

-- jsonb cannot hold all that JSON can, such as \u0000, and one payload must not break a whole query.
CREATE OR REPLACE FUNCTION saga.to_jsonb(payload text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN payload::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN CASE WHEN strpos(payload, E'\\u0000') > 0 THEN saga.to_jsonb(replace(payload, E'\\u0000', E'\\ufffd'))
        ELSE pg_catalog.to_jsonb(payload) END;
END $$;

-- A stored event's data is whatever its sender wrote.
CREATE OR REPLACE FUNCTION saga.bytes_to_jsonb(payload bytea) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN saga.to_jsonb(convert_from(payload, 'UTF8'));
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

-- What each handler is called in the views. A compensation goes by its step.
CREATE OR REPLACE VIEW saga.step_names AS
SELECT h.id AS handler, coalesce(s.manifest, h.manifest)->>'label' AS step_name,
    CASE WHEN s.id IS NULL THEN 'action' ELSE 'compensation' END AS step_type,
    (h.manifest->>'retries')::bigint AS retries,
    h.manifest->>'role' <> 'handler' OR jsonb_array_length(h.manifest->'takes') > 1 AS once
FROM saga.handlers h LEFT JOIN saga.handlers s ON s.id = h.manifest->>'undoes';

-- Whether something of a saga waits for an operator, and whether a compensation has yet to finish.
-- The admin API reads this too. `absent` is as for saga.letters.
CREATE OR REPLACE FUNCTION saga.trouble(of_saga text, absent text[]) RETURNS TABLE (stuck boolean, undoing boolean)
LANGUAGE sql STABLE AS $$
    SELECT coalesce(bool_or(l.stuck), false) OR of_saga IN (SELECT a.saga FROM saga.set_aside a WHERE a.error IS NOT NULL),
        coalesce(bool_or(l.handler LIKE 'undo:%' AND l.waiting <> 'timer'), false)
    FROM saga.letters(absent) l WHERE l.saga = of_saga AND l.line = 'front'
$$;

CREATE OR REPLACE VIEW saga.sagas AS
SELECT h.id AS saga_id, nullif(h.kind, '') AS saga_type,
    CASE WHEN t.stuck THEN 'stuck' WHEN t.undoing AND h.status <> 'completed' THEN 'compensating' ELSE h.status::text END AS status,
    (SELECT n.step_name FROM saga.journal j JOIN saga.step_names n USING (handler)
     WHERE j.saga = h.id AND j.outcome NOT IN ('noted', 'skipped', 'fenced')
         AND j.handler NOT IN (h.kind || '.start', h.kind || '.finish')
     ORDER BY j.seq DESC LIMIT 1) AS last_step,
    -- A flow's context. Otherwise the first event that this service took or emitted.
    coalesce(
        (SELECT saga.to_jsonb(j.emitted)->0->'data'->'context' FROM saga.journal j
         WHERE j.saga = h.id AND starts_with(j.handler, h.kind || '.') AND j.emitted IS NOT NULL ORDER BY j.seq DESC LIMIT 1),
        (SELECT coalesce(saga.to_jsonb(j.data), saga.to_jsonb(j.emitted)->0->'data') FROM saga.journal j
         WHERE j.saga = h.id AND coalesce(j.data, j.emitted) IS NOT NULL ORDER BY j.seq LIMIT 1)
    ) AS data,
    h.started_at AS created_at,
    greatest(h.started_at, h.ended_at, (SELECT j.at FROM saga.journal j WHERE j.saga = h.id ORDER BY j.seq DESC LIMIT 1)) AS updated_at
FROM saga.heads h, saga.trouble(h.id, '{}') t
WHERE h.status <> 'purged';

-- All that is known of the runs of handlers in one saga. Of one run, the highest rank says most.
CREATE OR REPLACE FUNCTION saga.step_facts(of_saga text, kind text, running boolean)
RETURNS TABLE (handler text, key text, event_id text, rank bigint, status text, at timestamptz, data jsonb, error text)
LANGUAGE sql STABLE AS $$
    SELECT j.handler, j.key, j.event_id,
        -- Nothing that follows a result changes it, not even a conflicting event.
        j.seq + CASE WHEN s.status = 'completed' OR j.outcome IN ('rejected', 'gave_up') THEN 4294967296 ELSE 0 END,
        s.status, j.at, saga.to_jsonb(j.data),
        CASE WHEN j.outcome IN ('failed', 'dead', 'gave_up', 'skipped') THEN j.note
            WHEN j.outcome = 'rejected' THEN (
                SELECT coalesce(e#>>'{0,data,failure,reason}', e#>>'{0,data,reason}', e#>>'{0,type}') FROM saga.to_jsonb(j.emitted) e
            ) END
    FROM saga.journal j, LATERAL (SELECT CASE
        WHEN j.outcome IN ('rejected', 'gave_up', 'dead', 'discarded', 'skipped') THEN 'failed'
        -- A flow's command or wait has only begun.
        WHEN j.outcome IN ('done', 'settled') AND NOT (starts_with(j.handler, kind || '.') AND j.handler LIKE '%.begin') THEN 'completed'
        ELSE 'executing' END) s (status)
    WHERE j.saga = of_saga AND j.outcome NOT IN ('noted', 'fenced', 'emitted')
        -- Only a step that was cut short between attempts is worth a word.
        AND (j.outcome <> 'skipped' OR EXISTS (SELECT FROM saga.journal f WHERE f.saga = of_saga AND f.handler = j.handler
            AND f.event_id = j.event_id AND f.outcome IN ('failed', 'called', 'retried')))
        -- A flow's undo that found nothing to do.
        AND NOT (j.outcome = 'done' AND j.emitted IS NULL AND starts_with(j.handler, 'undo:' || kind || '.'))
    UNION ALL
    SELECT p.handler, coalesce(p.key, ''), p.event_id, 0, 'pending', NULL,
        CASE WHEN p.timer IS NULL THEN saga.bytes_to_jsonb(p.data) END, NULL
    FROM saga.pending p WHERE p.saga = of_saga
        AND (p.handler NOT LIKE 'undo:%' OR (p.timer IS NULL OR p.state <> 'queued') AND EXISTS (
            SELECT FROM saga.journal j WHERE j.saga = of_saga AND j.handler = substr(p.handler, 6) AND j.outcome IN ('done', 'called')))
    UNION ALL
    -- The steps that a running flow has yet to reach.
    SELECT h.id, '', '', -1, 'pending', NULL, NULL, NULL FROM saga.handlers h
    WHERE running AND starts_with(h.id, kind || '.') AND h.state <> 'retired'
$$;

CREATE OR REPLACE VIEW saga.steps AS
SELECT h.id AS saga_id, s.* FROM saga.heads h, LATERAL (
    SELECT step_name, step_type,
        CASE WHEN step_type = 'action' AND undo IS NOT NULL
            THEN CASE undo WHEN 'completed' THEN 'compensated' ELSE 'compensating' END ELSE status END AS status,
        executed_at, CASE WHEN of_flow AND parameters ? 'context' THEN parameters->'context' ELSE parameters END AS parameters,
        error_message
    FROM (
        SELECT *, min(status) FILTER (WHERE step_type = 'compensation') OVER (PARTITION BY step_name, run) AS undo
        FROM (
            SELECT n.step_name, n.step_type, CASE WHEN n.once THEN f.key ELSE f.event_id END AS run,
                (array_agg(f.status ORDER BY f.rank DESC))[1] AS status, max(f.at) AS executed_at,
                (array_agg(f.data ORDER BY f.at, f.rank) FILTER (WHERE f.data IS NOT NULL))[1] AS parameters,
                (array_agg(f.error ORDER BY f.rank DESC) FILTER (WHERE f.error IS NOT NULL))[1] AS error_message,
                bool_or(starts_with(f.handler, h.kind || '.') OR starts_with(f.handler, 'undo:' || h.kind || '.')) AS of_flow
            FROM saga.step_facts(h.id, h.kind, h.status = 'running') f JOIN saga.step_names n USING (handler)
            WHERE f.handler NOT IN (h.kind || '.start', h.kind || '.finish')
            GROUP BY 1, 2, 3
        ) runs
    ) steps
) s
WHERE h.status <> 'purged';

-- `max_retries` is null for a compensation, which never gives up.
CREATE OR REPLACE VIEW saga.retries AS
SELECT h.id AS saga_id, r.* FROM saga.heads h, LATERAL (
    SELECT n.step_name, count(*) FILTER (WHERE j.outcome IN ('failed', 'retried'))::integer AS retry_count,
        max(j.at) AS last_retry_at, max(n.retries) FILTER (WHERE n.step_type = 'action') AS max_retries, n.step_type
    FROM saga.journal j JOIN saga.step_names n USING (handler)
    WHERE j.saga = h.id AND j.outcome NOT IN ('noted', 'skipped', 'fenced')
    GROUP BY n.step_name, n.step_type
    HAVING bool_or(j.outcome IN ('failed', 'retried'))
) r;
