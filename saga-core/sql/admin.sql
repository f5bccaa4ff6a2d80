CREATE OR REPLACE FUNCTION saga.note_duties() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    WITH taken AS (
        SELECT e->>'topic' AS topic, name
        FROM jsonb_path_query(NEW.manifest, '$.takes[*][*]') e,
            jsonb_array_elements_text(coalesce(e->'formerly', '[]') || (e->'name')) name
        WHERE e ? 'topic' AND NEW.state <> 'retired'
    ), dropped AS (
        DELETE FROM saga.duties d
        WHERE d.handler = NEW.id AND (d.topic, d.name) NOT IN (SELECT * FROM taken)
    )
    INSERT INTO saga.duties
    -- The instances of an older build take a second to learn of it.
    SELECT NEW.id, t.topic, t.name, saga.now() + CASE WHEN s.version > 1 THEN interval '1 s' ELSE '0' END
    FROM taken t, saga.service s
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;

-- Each pair of a status and a kind that some saga has, at one step in the index for each.
CREATE OR REPLACE FUNCTION saga.statuses_and_kinds() RETURNS TABLE (status saga.status, kind text) LANGUAGE plpgsql ROWS 8 SET enable_seqscan = off AS $$
BEGIN
    SELECT h.status, h.kind INTO status, kind FROM saga.heads h
    WHERE h.status <> 'purged' ORDER BY h.status, h.kind LIMIT 1;
    WHILE FOUND LOOP
        RETURN NEXT;
        -- A row comparison would walk through every saga of the pair before.
        SELECT * INTO status, kind FROM (
            (SELECT h.status, h.kind FROM saga.heads h
             WHERE h.status <> 'purged' AND h.status = statuses_and_kinds.status AND h.kind > statuses_and_kinds.kind ORDER BY h.kind LIMIT 1)
            UNION ALL
            (SELECT h.status, h.kind FROM saga.heads h
             WHERE h.status <> 'purged' AND h.status > statuses_and_kinds.status ORDER BY h.status, h.kind LIMIT 1)
        ) next ORDER BY 1 LIMIT 1;
    END LOOP;
END $$;

-- The newest sagas that started from `since` to `until`. At `until` itself, only ids before `until_id`.
CREATE OR REPLACE FUNCTION saga.newest(
    most integer, statuses text[] DEFAULT NULL, of_kind text DEFAULT NULL,
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, until_id text DEFAULT NULL
) RETURNS SETOF saga.heads LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    since := coalesce(since, '-infinity');
    until := coalesce(until, 'infinity');
    RETURN QUERY
    SELECT f.* FROM saga.statuses_and_kinds() s, LATERAL (
        SELECT * FROM saga.heads h
        WHERE h.status <> 'purged' AND h.status = s.status AND h.kind = s.kind
            AND h.started_at BETWEEN since AND until AND (h.started_at < until OR coalesce(h.id < until_id, true))
        ORDER BY h.started_at DESC FETCH FIRST most ROWS WITH TIES
    ) f
    WHERE coalesce(s.status::text = ANY (statuses), true) AND coalesce(s.kind = of_kind, true)
    ORDER BY f.started_at DESC, f.id DESC LIMIT most;
END $$;

-- Whether a row waits because its handler has more work than it can do.
CREATE OR REPLACE FUNCTION saga.in_backlog(p saga.pending, now timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT p.reason = 'backlog' OR p.state = 'queued' AND p.due < now - interval '2 s'
$$;

-- saga.pending as an operator sees it. `absent` are the handlers that the caller's build lacks:
-- a running build that had one would not leave its rows overdue.
CREATE OR REPLACE FUNCTION saga.letters(absent text[]) RETURNS SETOF saga.letter LANGUAGE sql STABLE AS $$
    SELECT p.saga, p.line, p.id,
        lpad(to_hex(hashtextextended((SELECT s.name FROM saga.service s) || ' ' || p.saga, p.id)), 16, '0'),
        p.handler, coalesce(h.label, p.handler), p.state, coalesce(p.failed_at, p.created_at), p.due, p.error,
        CASE
            WHEN p.line <> 'front' THEN 'behind'
            WHEN p.state IN ('dead', 'calling') THEN p.state::text
            WHEN p.state = 'queued' AND p.timer IS NOT NULL AND p.due > (SELECT saga.now()) THEN 'timer'
            WHEN h.state = 'paused' THEN 'paused'
            WHEN p.reason = 'lock' THEN 'locked'
            WHEN p.queue = 'suspect' THEN 'suspect'
            WHEN p.handler <> ALL (absent) AND saga.in_backlog(p, (SELECT saga.now())) THEN 'backlog'
            WHEN p.state = 'queued' THEN 'due'
            ELSE p.state::text
        END,
        t.trouble,
        coalesce(CASE t.trouble
            -- One that holds no line, such as conflicting content, blocks nothing.
            WHEN 'dead' THEN p.holds IS NOT NULL
            WHEN 'orphaned' THEN true
            -- A handler that backs off as a whole spends no attempts.
            WHEN 'failing' THEN p.attempts > h.retries
                OR p.timer IS NULL AND p.created_at < (SELECT saga.now()) - interval '1 min'
        END, false)
    FROM saga.pending p
    LEFT JOIN (
        SELECT id, state, manifest->>'label' AS label, (manifest->>'retries')::bigint AS retries FROM saga.handlers
    ) h ON h.id = p.handler,
    LATERAL (SELECT CASE
        WHEN p.saga = '' THEN 'unreadable'
        WHEN p.state = 'dead' THEN 'dead'
        WHEN p.handler = ANY (absent) AND p.due < (SELECT saga.now()) - interval '3 s' THEN 'orphaned'
        WHEN p.state = 'held' AND starts_with(p.error, 'only another build') THEN 'orphaned'
        WHEN p.error IS NOT NULL AND (p.handler LIKE 'undo:%' OR p.timer IS NOT NULL) THEN 'failing'
    END) t (trouble)
$$;

-- An error without the ids and long numbers in it, by which dead letters are grouped.
CREATE OR REPLACE FUNCTION saga.gist(error text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT regexp_replace(left(coalesce(error, ''), 300), '[[:alnum:]-]*[0-9][[:alnum:]-]{3,}|[[:alnum:]-]{3,}[0-9][[:alnum:]-]*', '…', 'g')
$$;
