-- How the scheduler finds and claims due rows. A claim moves a row's due time ahead, so that it comes
-- due again if its instance dies. Nothing here takes a saga's lock, or waits for a row.

-- When the first row of a handler's queue is due, if by `until`. The bound keeps the scan off the
-- remains of cancelled timers.
CREATE OR REPLACE FUNCTION saga.first_due(of_handler text, of_queue saga.queue, until timestamptz)
RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT p.due FROM saga.pending p WHERE p.handler = of_handler AND p.queue = of_queue AND p.due <= until ORDER BY p.due LIMIT 1
$$;

-- All that an idle instance asks. `due` has a time or null for each queue of each handler. Rows that
-- were due before their queue's time in `since` are passed over. If that is empty, none is.
CREATE OR REPLACE FUNCTION saga.poll(handlers text[], since bigint[], ahead_micros bigint)
RETURNS TABLE (now bigint, version bigint, writable boolean, due bigint[], topics text[], blocked boolean)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    at timestamptz := saga.now();
    until timestamptz := at + ahead_micros * interval '1 microsecond';
BEGIN
    RETURN QUERY
    SELECT saga.to_micros(at), s.version, current_setting('transaction_read_only') = 'off',
        ARRAY(
            SELECT (
                SELECT saga.to_micros(p.due) FROM saga.pending p
                WHERE p.handler = w.handler AND p.queue = w.queue
                    AND p.due BETWEEN coalesce(saga.from_micros(since[w.n]), '-infinity') AND until ORDER BY p.due LIMIT 1
            ) FROM (
                SELECT h.id, q.name, 3 * (h.n - 1) + q.n FROM unnest(handlers) WITH ORDINALITY h (id, n),
                    unnest('{main,retry,suspect}'::saga.queue[]) WITH ORDINALITY q (name, n)
            ) w (handler, queue, n) ORDER BY w.n
        ),
        ARRAY(SELECT saga.outbox_topics()),
        (SELECT p.blocker FROM saga.pending p WHERE p.blocker IS NOT NULL ORDER BY p.blocker LIMIT 1) IS NOT NULL
    FROM saga.service s WHERE s.one;
END $$;

-- Instances renew their claims, and give them back when they stop. So the third claim on a row means
-- that two processes died with it.
CREATE OR REPLACE FUNCTION saga.claim_rows(ctids tid[], claim_micros bigint)
RETURNS SETOF saga.pending LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    until timestamptz := saga.now() + claim_micros * interval '1 microsecond';
BEGIN
    -- A claim that a server's crash loses is only taken again.
    SET LOCAL synchronous_commit = off;
    RETURN QUERY
    WITH claimed AS (
        UPDATE saga.pending p SET due = until, claims = p.claims + 1, blocker = NULL,
            queue = CASE WHEN p.claims >= 2 THEN 'suspect' ELSE p.queue END
        FROM unnest(ctids) WITH ORDINALITY c (row, n) WHERE p.ctid = c.row RETURNING p AS row, c.n
    )
    SELECT (c.row).* FROM claimed c ORDER BY c.n;
END $$;

-- Claims up to `rooms` due rows from each queue, oldest first from its time in `since`, and about 4 MB
-- at most from each.
CREATE OR REPLACE FUNCTION saga.claim_due(
    handlers text[], queues text[], rooms bigint[], since bigint[], except_sagas text[], claim_micros bigint
) RETURNS SETOF saga.pending LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now timestamptz := saga.now();
    ctids tid[];
BEGIN
    ctids := ARRAY(
        SELECT d.ctid FROM (SELECT unnest(handlers), unnest(queues)::saga.queue, unnest(rooms), unnest(since)) w (handler, queue, room, first),
        LATERAL (
            SELECT seen.*, sum(size) OVER (ORDER BY due ROWS UNBOUNDED PRECEDING) - size AS before
            FROM (
                SELECT f.ctid, f.due, f.saga, f.id, coalesce(octet_length(f.data), 0) AS size FROM saga.pending f
                WHERE f.handler = w.handler AND f.queue = w.queue AND f.saga <> ALL (except_sagas)
                    AND f.due BETWEEN coalesce(saga.from_micros(w.first), '-infinity') AND now
                ORDER BY f.due LIMIT w.room FOR UPDATE SKIP LOCKED
            ) seen
        ) d WHERE d.before < 4000000 ORDER BY d.due, d.saga, d.id
    );
    RETURN QUERY SELECT * FROM saga.claim_rows(ctids, claim_micros);
END $$;

-- Claims one due row of a handler whose circuit breaker is open, to see whether it works again: the
-- one that has failed least, among the hundred oldest or newest of each queue.
CREATE OR REPLACE FUNCTION saga.claim_for_probe(of_handler text, newest boolean, claim_micros bigint)
RETURNS SETOF saga.pending LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now timestamptz := saga.now();
    ctids tid[];
BEGIN
    ctids := ARRAY(
        SELECT r.ctid FROM unnest(enum_range(NULL::saga.queue)) q, LATERAL (
            SELECT * FROM (
                SELECT f.ctid, f.attempts, f.failed_at, f.due - now AS rank FROM saga.pending f
                WHERE NOT newest AND f.handler = of_handler AND f.queue = q AND f.due <= now
                ORDER BY f.due LIMIT 100 FOR UPDATE SKIP LOCKED
            ) oldest_rows
            UNION ALL
            SELECT * FROM (
                SELECT f.ctid, f.attempts, f.failed_at, now - f.due FROM saga.pending f
                WHERE newest AND f.handler = of_handler AND f.queue = q AND f.due <= now
                ORDER BY f.due DESC LIMIT 100 FOR UPDATE SKIP LOCKED
            ) newest_rows
        ) r ORDER BY r.attempts, r.failed_at NULLS FIRST, r.rank LIMIT 1
    );
    RETURN QUERY SELECT * FROM saga.claim_rows(ctids, claim_micros);
END $$;

-- Extends the claims on rows that an instance still has in memory. With no `claim_micros`, it gives
-- them back, and they are due at once.
CREATE OR REPLACE FUNCTION saga.renew_claims(sagas text[], ids bigint[], versions integer[], claim_micros bigint)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now timestamptz := saga.now();
    until timestamptz := now + claim_micros * interval '1 microsecond';
    found_ctid tid;
BEGIN
    SET LOCAL synchronous_commit = off;
    FOR i IN 1 .. cardinality(ids) LOOP
        SELECT p.ctid INTO found_ctid FROM saga.pending p
        WHERE p.saga = sagas[i] AND p.line = 'front' AND p.id = ids[i] AND p.version = versions[i] FOR UPDATE SKIP LOCKED;
        UPDATE saga.pending p SET due = CASE WHEN until IS NULL THEN now ELSE greatest(p.due, until) END,
            claims = CASE WHEN until IS NULL THEN greatest(p.claims - 1, 0) ELSE p.claims END
        WHERE p.ctid = found_ctid;
    END LOOP;
END $$;
