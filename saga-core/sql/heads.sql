-- A saga's id in 16 bytes. A UUID stays itself, so that ids which grow with time stay close together
-- in the index. Any other id is hashed. Every new saga comes through here, and a regular expression
-- would take three times as long.
CREATE OR REPLACE FUNCTION saga.tombstone_id(id text) RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN id COLLATE "C" LIKE '________-____-____-____-____________' AND id COLLATE "C" NOT LIKE '%-%-%-%-%-%'
            AND btrim(convert_to(id, 'UTF8'), '0123456789abcdef-') = '' THEN id
        ELSE encode(substr(sha256(convert_to(id, 'UTF8')), 1, 16), 'hex') END::uuid
$$;

-- Those of these sagas that have tombstones, each as a head with the status 'purged'.
CREATE OR REPLACE FUNCTION saga.purged_heads(ids text[]) RETURNS SETOF saga.heads LANGUAGE sql STABLE AS $$
    SELECT t.started_at, NULL::timestamptz, 'purged'::saga.status, w.id COLLATE "C", text '' COLLATE "C"
    FROM (SELECT unnest(ids)) w (id), LATERAL (SELECT * FROM saga.tombstones f WHERE f.id = saga.tombstone_id(w.id) LIMIT 1) t
$$;

-- Those of these sagas that the service has heard of, purged or not.
CREATE OR REPLACE FUNCTION saga.find_heads(ids text[]) RETURNS SETOF saga.heads LANGUAGE sql STABLE AS $$
    SELECT * FROM saga.heads h WHERE h.id = ANY (ids) UNION SELECT * FROM saga.purged_heads(ids)
$$;

-- Under its saga's lock a head keeps the ctid that saga.lock_and_read gave, which saves a search.
CREATE OR REPLACE FUNCTION saga.update_heads(ctids text[], kinds text[], statuses text[], endings timestamptz[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    changed integer;
BEGIN
    UPDATE saga.heads h SET kind = c.kind, status = c.status::saga.status, ended_at = coalesce(h.ended_at, c.ended_at)
    FROM (SELECT unnest(ctids)::tid, unnest(kinds), unnest(statuses), unnest(endings)) c (head, kind, status, ended_at)
    WHERE h.ctid = c.head;
    GET DIAGNOSTICS changed = ROW_COUNT;
    IF changed <> cardinality(ctids) THEN
        RAISE serialization_failure USING MESSAGE = 'a row of saga.heads was changed without its saga''s lock';
    END IF;
END $$;

-- Those of these sagas that have ended, each with the events of the entry that ended it here.
CREATE OR REPLACE FUNCTION saga.ended(ids text[]) RETURNS TABLE (saga text, status text, emitted text)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT h.id, h.status::text, (
        -- The pattern may also match inside an event's data. The caller reads the events to be sure.
        SELECT '[' || string_agg(l.emitted, ',' ORDER BY l.seq) || ']' FROM saga.journal l
        WHERE l.saga = h.id AND l.emitted LIKE '%"ends":%'
    )
    FROM saga.find_heads(ids) h WHERE h.status >= 'completed';
END $$;

-- Erases those of these sagas that have ended and have nothing pending, and keeps their
-- tombstones. It passes over one whose lock is taken. Returns how many it erased.
CREATE OR REPLACE FUNCTION saga.erase(ids text[]) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    ids := ARRAY(SELECT id FROM unnest(ids) id WHERE pg_try_advisory_xact_lock(saga.lock_key(id)));
    WITH erased AS (
        DELETE FROM saga.heads h
        WHERE h.id = ANY (ids) AND h.ended_at IS NOT NULL AND h.status::text <> 'purged'
            AND (SELECT true FROM saga.pending p WHERE p.saga = h.id LIMIT 1) IS NULL
        RETURNING h.id, h.started_at
    ), buried AS (
        INSERT INTO saga.tombstones SELECT saga.tombstone_id(e.id), e.started_at FROM erased e ON CONFLICT DO NOTHING
    )
    SELECT coalesce(array_agg(id), '{}') INTO ids FROM erased;
    DELETE FROM saga.journal j WHERE j.saga = ANY (ids);
    DELETE FROM saga.states s WHERE s.saga = ANY (ids);
    RETURN cardinality(ids);
END $$;

-- One bounded step of a pass over the ended sagas, from the place that the last step returned.
-- Returns no row at the end of the pass.
CREATE OR REPLACE FUNCTION saga.purge(
    retention bigint, most integer, of_status saga.status, of_kind text, after bigint, after_id text
) RETURNS TABLE (status text, kind text, started bigint, id text, purged bigint) LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    cutoff timestamptz := saga.now() - retention * interval '1 microsecond';
    since timestamptz := coalesce(saga.from_micros(after), '-infinity');
    ids text[];
BEGIN
    LOOP
        -- A saga starts before it ends, so the index on its start finds every one that is due.
        SELECT array_agg(f.id) FILTER (WHERE f.ended_at <= cutoff), saga.to_micros(max(f.started_at)),
            (array_agg(f.id ORDER BY f.started_at DESC, f.id DESC))[1]
        INTO ids, started, id
        FROM (
            SELECT * FROM saga.heads h
            WHERE h.status <> 'purged' AND h.status = of_status AND h.kind = of_kind
                AND h.started_at BETWEEN since AND cutoff AND (h.started_at > since OR h.id > after_id)
            ORDER BY h.started_at, h.id LIMIT most
        ) f;
        IF id IS NOT NULL THEN
            status := of_status;
            kind := of_kind;
            purged := saga.erase(coalesce(ids, '{}'));
            RETURN NEXT;
            RETURN;
        END IF;
        SELECT h.status, h.kind INTO of_status, of_kind FROM saga.heads h
        WHERE h.status <> 'purged' AND (h.status, h.kind) > (of_status, of_kind) ORDER BY h.status, h.kind LIMIT 1;
        EXIT WHEN NOT FOUND;
        since := '-infinity';
    END LOOP;
END $$;
