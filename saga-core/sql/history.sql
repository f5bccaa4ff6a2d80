-- A cursor WITH HOLD runs its query at COMMIT. While one on this function is open, a handler's
-- stray COMMIT fails, and takes nothing with it.
CREATE OR REPLACE FUNCTION saga.forbid_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'a handler must not commit its transaction';
END $$;

-- Closes that cursor, and so fails if the transaction that opened it is gone.
CREATE OR REPLACE FUNCTION saga.close_guard() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    guard refcursor := 'saga_guard';
BEGIN
    CLOSE guard;
END $$;

-- These limits free the locks of an instance that hangs, freezes or goes away.
CREATE OR REPLACE FUNCTION saga.limit_transaction(timeout_ms text) RETURNS text LANGUAGE sql AS $$
    SELECT set_config('statement_timeout', timeout_ms, true)
        || set_config('idle_in_transaction_session_timeout', timeout_ms, true)
        || set_config('client_connection_check_interval', '500', true)
$$;

-- Locks the saga that the transaction before has named in the setting saga.next. Gives the time if it got
-- the lock and the saga is new, so that there is nothing to read. It takes no id, because it runs in the
-- same round trip as that transaction's COMMIT, where nothing can be bound.
CREATE OR REPLACE FUNCTION saga.lock_next_if_new(timeout_ms text) RETURNS bigint LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    of_id text := nullif(current_setting('saga.next'), '');
    unused text := set_config('saga.next', '', false) || saga.limit_transaction(timeout_ms);
BEGIN
    IF pg_try_advisory_xact_lock(saga.lock_key(of_id)) THEN
        PERFORM FROM saga.heads h WHERE h.id = of_id UNION ALL SELECT FROM saga.tombstones t WHERE t.id = saga.tombstone_id(of_id);
        IF NOT FOUND THEN
            RETURN saga.to_micros(saga.now());
        END IF;
    END IF;
    RETURN NULL;
END $$;

-- Locks these sagas without waiting, and reads them. Each statement here has a snapshot of its own,
-- so the reads see all that the lock's last holder committed. `part` says what a row is:
--
--   now      the time, and the server's process id as `id`
--   busy     another transaction has the saga's lock
--   head     its status and kind, and its start as `at`
--   entry    one of its first 32 journal entries, for a `wanted` handler
--   large    the same without its payloads, which have `bytes`: saga.read_payloads gives them
--   seq      the number of any other entry among the first 33
--   pending  a row at the front and, if it has failed, its creation as `at`
--
-- If `wanted` is null, only heads are read. A timer that has not fired is read only if it is in
-- `timer_ids`, or with `all_timers`, so that an event costs the same however many timers wait.
CREATE OR REPLACE FUNCTION saga.lock_and_read(ids text[], wanted text[], timer_ids bigint[], all_timers boolean, timeout_ms text)
RETURNS TABLE (
    part text, saga_id text, id bigint, at bigint, status text, kind text, ctid text,
    handler text, key text, source text, event_id text, event_type text, data text, emitted text, bytes integer,
    timer text, holds text, has_line boolean, queue text, reason text, attempts integer, crashes integer, version integer
) LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET enable_incremental_sort = off AS $$
#variable_conflict use_variable
DECLARE
    of_id text;
    known integer;
BEGIN
    -- A standby's history may be stale, and its locks exclude nobody on the primary.
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the database is read-only';
    END IF;
    part := saga.limit_transaction(timeout_ms);

    part := 'busy';
    FOREACH of_id IN ARRAY ids LOOP
        IF NOT pg_try_advisory_xact_lock(saga.lock_key(of_id)) THEN
            saga_id := of_id;
            RETURN NEXT;
        END IF;
    END LOOP;
    part := 'now';
    id := pg_backend_pid();
    at := saga.to_micros(saga.now());
    RETURN NEXT;

    -- From here on, the result's columns serve as typed nulls.
    id := NULL;
    at := NULL;
    RETURN QUERY
    SELECT 'head', h.id, id, saga.to_micros(h.started_at), h.status::text, h.kind, h.ctid::text,
        handler, key, source, event_id, event_type, data, emitted, bytes, timer, holds, has_line, queue, reason, attempts, crashes, version
    FROM saga.heads h WHERE h.id = ANY (ids);
    GET DIAGNOSTICS known = ROW_COUNT;
    IF known < cardinality(ids) THEN
        RETURN QUERY
        SELECT 'head', h.id, id, saga.to_micros(h.started_at), h.status::text, h.kind, '',
            handler, key, source, event_id, event_type, data, emitted, bytes, timer, holds, has_line, queue, reason, attempts, crashes, version
        FROM saga.purged_heads(ids) h;
    END IF;
    IF known = 0 OR wanted IS NULL THEN
        RETURN;
    END IF;

    RETURN QUERY
    SELECT CASE WHEN NOT is_wanted THEN 'seq' WHEN size > 2000 THEN 'large' ELSE 'entry' END,
        j.saga, j.seq::bigint, saga.to_micros(j.at), j.outcome::text, kind, ctid,
        j.handler, j.key, j.source, j.event_id, j.event_type,
        CASE WHEN is_wanted AND size <= 2000 THEN j.data END, CASE WHEN is_wanted AND size <= 2000 THEN j.emitted END, size,
        timer, holds, has_line, queue, reason, attempts, crashes, version
    FROM saga.journal j, LATERAL (
        SELECT j.seq <= 32 AND j.handler = ANY (wanted), coalesce(octet_length(j.data), 0) + coalesce(octet_length(j.emitted), 0)
    ) f (is_wanted, size)
    WHERE j.saga = ANY (ids) AND j.seq <= 33;

    -- The ORDER BY matches one index alone, whatever the statistics say.
    RETURN QUERY
    SELECT 'pending', p.saga, p.id, CASE WHEN p.failed_at IS NOT NULL THEN saga.to_micros(p.created_at) END, p.state::text, kind, ctid,
        p.handler, p.key, p.source, p.event_id, p.event_type, data, emitted, bytes, p.timer, p.holds::text,
        (SELECT true FROM saga.pending l WHERE l.saga = p.saga AND l.line = p.holds ORDER BY l.id LIMIT 1),
        p.queue::text, p.reason::text, p.attempts, p.crashes, p.version
    FROM saga.pending p WHERE p.saga = ANY (ids) AND p.line = 'front' AND (p.timer IS NULL OR p.state <> 'queued')
    ORDER BY p.saga, p.handler;

    IF all_timers OR timer_ids <> '{}' THEN
        RETURN QUERY
        SELECT 'pending', p.saga, p.id, at, p.state::text, kind, ctid,
            p.handler, p.key, p.source, p.event_id, p.event_type, data, emitted, bytes, p.timer, holds, has_line,
            p.queue::text, p.reason::text, p.attempts, p.crashes, p.version
        FROM (SELECT unnest(ids), unnest(timer_ids)) w (of_saga, timer_id), LATERAL (
            SELECT * FROM saga.pending t WHERE all_timers AND t.saga = w.of_saga AND t.line = 'front'
            UNION ALL
            SELECT * FROM saga.pending t WHERE NOT all_timers AND t.saga = w.of_saga AND t.line = 'front' AND t.id = w.timer_id
            OFFSET 0
        ) p WHERE p.timer IS NOT NULL AND p.state = 'queued';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION saga.read_payloads(sagas text[], seqs bigint[])
RETURNS TABLE (data text, emitted text) LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    FOR i IN 1 .. cardinality(sagas) LOOP
        SELECT j.data, j.emitted INTO data, emitted FROM saga.journal j WHERE j.saga = sagas[i] AND j.seq = seqs[i];
        RETURN NEXT;
    END LOOP;
END $$;

-- What saga.lock_and_read left out of a long journal: the last entry, and some of each handler's.
-- Those have a given event id, or a given key, or a number from `firsts` on, or (with none of
-- these) are the first `mosts`.
CREATE OR REPLACE FUNCTION saga.read_later_entries(
    of_saga text, handlers text[], event_ids text[], keys text[], firsts bigint[], mosts bigint[]
) RETURNS SETOF saga.journal LANGUAGE plpgsql SET enable_seqscan = off SET enable_sort = off SET enable_incremental_sort = off AS $$
BEGIN
    RETURN QUERY
    (SELECT * FROM saga.journal l WHERE l.saga = of_saga ORDER BY l.seq DESC LIMIT 1)
    UNION ALL
    SELECT f.* FROM (
        SELECT unnest(handlers), unnest(event_ids), unnest(keys), unnest(firsts), unnest(mosts)
    ) w (handler, event_id, key, first, most), LATERAL (
        -- Each ORDER BY matches one index alone, whatever the statistics say.
        (SELECT * FROM saga.journal l WHERE l.saga = of_saga AND l.seq > 32 AND l.handler = w.handler
            AND l.event_id BETWEEN w.event_id AND w.event_id ORDER BY l.event_id)
        UNION ALL
        (SELECT * FROM saga.journal l WHERE l.saga = of_saga AND l.seq > 32 AND l.handler = w.handler
            AND l.key BETWEEN w.key AND w.key ORDER BY l.key)
        UNION ALL
        (SELECT * FROM saga.journal l WHERE l.saga = of_saga AND l.seq >= w.first AND l.handler = w.handler ORDER BY l.seq)
        UNION ALL
        (SELECT * FROM saga.journal l WHERE l.saga = of_saga AND l.seq > 32 AND l.handler = w.handler
            AND w.event_id IS NULL AND w.key IS NULL AND w.first IS NULL ORDER BY l.key LIMIT w.most)
    ) f;
END $$;
