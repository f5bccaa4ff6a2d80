-- Who waits for whose lock. A blocker is a transaction, named by its process id and its virtual id.

-- The blockers of each of these processes that waits for a lock, likeliest first, and how long it has
-- waited. Rows with no waiter are those of the `known` blockers that have not ended.
CREATE OR REPLACE FUNCTION saga.blockers(waiters integer[], known text[])
RETURNS TABLE (waiter integer, blocker text, waited_micros bigint) LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    -- Reading pg_locks costs far more than this.
    waiters := ARRAY(SELECT w FROM unnest(waiters) w WHERE pg_blocking_pids(w) <> '{}');
    IF waiters = '{}' AND known = '{}' THEN
        RETURN;
    END IF;
    RETURN QUERY
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks),
    sessions AS MATERIALIZED (
        SELECT coalesce(l.pid, 0) AS pid, coalesce(l.pid, 0) || ' ' || l.virtualtransaction AS name, min(l.waitstart) AS since
        FROM locks l GROUP BY l.pid, l.virtualtransaction
    ),
    -- Only the first in a row's queue waits for the row's holder, and the others wait for the first.
    -- This must come from one snapshot: a moment later, the first may be waiting for another row.
    row_holders AS MATERIALIZED (
        SELECT behind.pid AS waiter, coalesce(holder.pid, 0) AS pid FROM locks behind
        JOIN locks first USING (locktype, database, relation, page, tuple)
        JOIN locks awaited ON awaited.pid = first.pid AND NOT awaited.granted
        JOIN locks holder ON holder.transactionid = awaited.transactionid AND holder.granted
        WHERE behind.locktype = 'tuple' AND behind.pid = ANY (waiters) AND NOT behind.granted AND first.granted
    )
    SELECT NULL, s.name, 0::bigint FROM sessions s WHERE s.name = ANY (known)
    UNION ALL (
        SELECT w.pid, b.name, coalesce(saga.to_micros(clock_timestamp()) - saga.to_micros(w.since), 0)
        FROM sessions w, LATERAL (
            SELECT pg_blocking_pids(w.pid) || ARRAY(SELECT r.pid FROM row_holders r WHERE r.waiter = w.pid) OFFSET 0
        ) f (pids), sessions b
        WHERE w.pid = ANY (waiters) AND b.pid = ANY (f.pids) AND b.pid <> w.pid ORDER BY b.since NULLS FIRST
    );
END $$;

-- Makes up to `most` rows due whose blockers have ended.
CREATE OR REPLACE FUNCTION saga.unblock(most integer) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    now timestamptz := saga.now();
    blockers text[] := '{}';
    one text := '';
    changed integer;
BEGIN
    SET LOCAL synchronous_commit = off;
    LOOP
        SELECT p.blocker INTO one FROM saga.pending p WHERE p.blocker > one ORDER BY p.blocker LIMIT 1;
        EXIT WHEN NOT FOUND;
        blockers := blockers || one;
    END LOOP;
    FOR one IN SELECT unnest(blockers) EXCEPT SELECT b.blocker FROM saga.blockers('{}', blockers) b LOOP
        UPDATE saga.pending p SET due = now, reason = 'backlog', blocker = NULL
        WHERE p.ctid = ANY (ARRAY(
            SELECT f.ctid FROM saga.pending f WHERE f.blocker = one ORDER BY f.created_at LIMIT most FOR UPDATE SKIP LOCKED
        ));
        GET DIAGNOSTICS changed = ROW_COUNT;
        most := most - changed;
        EXIT WHEN most = 0;
    END LOOP;
END $$;
