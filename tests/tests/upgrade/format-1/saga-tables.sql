SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA saga;

CREATE TYPE saga.claimed AS (
	saga text,
	id bigint,
	turn integer,
	claims integer,
	crashes integer,
	handler text,
	key text,
	source text,
	event_id text,
	event_type text,
	attributes text,
	data bytea
);

CREATE TYPE saga.handler_state AS ENUM (
    'active',
    'paused',
    'retired'
);

CREATE TYPE saga.line AS ENUM (
    'front',
    'undos',
    'events'
);

CREATE TYPE saga.pending_state AS ENUM (
    'queued',
    'held',
    'calling',
    'retry',
    'dead'
);

CREATE TYPE saga.letter AS (
	saga text COLLATE pg_catalog."C",
	line saga.line,
	id bigint,
	letter text COLLATE pg_catalog."C",
	handler text COLLATE pg_catalog."C",
	label text,
	state saga.pending_state,
	at timestamp with time zone,
	due timestamp with time zone,
	error text,
	waiting text,
	trouble text,
	stuck boolean
);

CREATE TYPE saga.outcome AS ENUM (
    'done',
    'rejected',
    'gave_up',
    'noted',
    'skipped',
    'fenced',
    'called',
    'failed',
    'dead',
    'emitted',
    'retried',
    'discarded',
    'settled'
);

CREATE TYPE saga.status AS ENUM (
    'running',
    'compensating',
    'completed',
    'compensated',
    'purged'
);

CREATE FUNCTION saga.advance_lines(sagas text[], lines text[], claim_micros bigint) RETURNS SETOF saga.claimed
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    FOR i IN 1 .. cardinality(sagas) LOOP
        RETURN QUERY
        UPDATE saga.pending p
        SET line = 'front', holds = p.line, due = saga.now() + claim_micros * interval '1 microsecond'
        WHERE p.saga = sagas[i] AND p.line = lines[i]::saga.line AND p.id = (
            SELECT f.id FROM saga.pending f WHERE f.saga = sagas[i] AND f.line = lines[i]::saga.line ORDER BY f.id LIMIT 1)
        RETURNING p.saga COLLATE "default", p.id, p.turn, p.claims, p.crashes, p.handler, p.key,
            p.source, p.event_id, p.event_type, p.attributes, p.data;
    END LOOP;
END $$;

CREATE FUNCTION saga.allow_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    guard refcursor := 'saga_guard';
BEGIN
    CLOSE guard;
END $$;

CREATE FUNCTION saga.bytes_to_jsonb(payload bytea) RETURNS jsonb
    LANGUAGE plpgsql STABLE STRICT
    AS $$
BEGIN
    RETURN saga.to_jsonb(convert_from(payload, 'UTF8'));
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

CREATE FUNCTION saga.change_aside(of_topic text, tried_sagas text[], tried_ids bigint[], failed text[], sagas text[], ats bigint[], batches text[], errors text[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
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
    SELECT of_topic, unnest(sagas), saga.instant(unnest(ats)), unnest(batches), unnest(errors);

    FOR of_saga IN SELECT DISTINCT unnest(tried_sagas || sagas) LOOP
        UPDATE saga.set_aside a SET due = now
        WHERE a.topic = of_topic AND a.saga = of_saga AND a.due IS NULL AND a.id =
            (SELECT f.id FROM saga.set_aside f WHERE f.topic = of_topic AND f.saga = of_saga ORDER BY f.id LIMIT 1);
    END LOOP;
END $$;

CREATE FUNCTION saga.change_heads(places tid[], new_kind text, new_status saga.status, ended bigint) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
DECLARE
    at timestamptz := saga.instant(ended);
    changed integer;
BEGIN
    UPDATE saga.heads h SET kind = new_kind, status = new_status, ended_at = coalesce(h.ended_at, at)
    WHERE h.ctid = ANY (places);
    GET DIAGNOSTICS changed = ROW_COUNT;
    IF changed <> cardinality(places) THEN
        RAISE serialization_failure USING MESSAGE = 'a row of saga.heads was changed without its saga''s lock';
    END IF;
END $$;

CREATE FUNCTION saga.change_pending(sagas text[], ids bigint[], holdings text[], states text[], keys text[], tries bigint[], deaths bigint[], ats timestamp with time zone[], delays bigint[], errors text[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
DECLARE
    now timestamptz := saga.now();
BEGIN
    -- Row by row: as a join, a plan made on an empty table may read all of it for each one.
    FOR i IN 1 .. cardinality(ids) LOOP
        UPDATE saga.pending p
        SET holds = holdings[i]::saga.line, state = states[i]::saga.pending_state, key = keys[i],
            attempts = tries[i], crashes = deaths[i], turn = p.turn + 1, claims = 0,
            due = coalesce(ats[i], now + delays[i] * interval '1 microsecond'),
            error = coalesce(errors[i], p.error),
            failed_at = CASE WHEN errors[i] IS NULL THEN p.failed_at ELSE now END
        WHERE p.saga = sagas[i] AND p.line = 'front' AND p.id = ids[i];
    END LOOP;
END $$;

CREATE FUNCTION saga.check_id(what text, id text) RETURNS void
    LANGUAGE plpgsql IMMUTABLE
    AS $$
BEGIN
    IF coalesce(id, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the %s is empty', what);
    ELSIF octet_length(id) > 255 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the %s has %s bytes, and the limit is 255', what, octet_length(id));
    ELSIF id COLLATE "C" ~ E'[\\u0001-\\u001f\\u007f-\\u009f]' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the %s holds a control character', what);
    END IF;
END $$;

CREATE FUNCTION saga.check_name(name text) RETURNS void
    LANGUAGE sql
    AS $_$
    SELECT saga.invalid('the name %L must be 1 to 63 ASCII letters, digits, spaces, _ and -', name)
    WHERE coalesce(name, '') COLLATE "C" !~ '^[A-Za-z0-9_ -]{1,63}$'
$_$;

CREATE FUNCTION saga.claim(handlers text[], rooms bigint[], claim_micros bigint) RETURNS SETOF saga.claimed
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
DECLARE
    now timestamptz := saga.now();
BEGIN
    RETURN QUERY
    WITH chosen AS MATERIALIZED (
        SELECT d.* FROM (SELECT unnest(handlers), unnest(rooms)) h (handler, room),
        LATERAL (
            SELECT seen.*, sum(size) OVER (ORDER BY due ROWS UNBOUNDED PRECEDING) - size AS before
            FROM (
                SELECT f.ctid AS place, f.due, coalesce(octet_length(f.data), 0) AS size
                FROM saga.pending f WHERE f.handler = h.handler AND f.due <= now
                ORDER BY f.due LIMIT h.room FOR UPDATE SKIP LOCKED
            ) seen
        ) d WHERE d.before < 4000000
    ), taken AS (
        UPDATE saga.pending p SET due = now + claim_micros * interval '1 microsecond', claims = p.claims + 1
        FROM chosen c WHERE p.ctid = c.place
        RETURNING p.*, c.due AS was_due
    )
    SELECT t.saga, t.id, t.turn, t.claims, t.crashes, t.handler, t.key,
        t.source, t.event_id, t.event_type, t.attributes, t.data
    FROM taken t ORDER BY t.was_due, t.saga, t.id;
END $$;

CREATE FUNCTION saga.claim_probe(of_handler text, newest boolean, claim_micros bigint) RETURNS SETOF saga.claimed
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
DECLARE
    now timestamptz := saga.now();
BEGIN
    RETURN QUERY
    WITH oldest_rows AS (
        SELECT f.saga, f.id, f.attempts, f.failed_at, f.due - now AS rank FROM saga.pending f
        WHERE NOT newest AND f.handler = of_handler AND f.due <= now
        ORDER BY f.due LIMIT 100 FOR UPDATE SKIP LOCKED
    ), newest_rows AS (
        SELECT f.saga, f.id, f.attempts, f.failed_at, now - f.due FROM saga.pending f
        WHERE newest AND f.handler = of_handler AND f.due <= now
        ORDER BY f.due DESC LIMIT 100 FOR UPDATE SKIP LOCKED
    ), chosen AS MATERIALIZED (
        TABLE oldest_rows UNION ALL TABLE newest_rows ORDER BY attempts, failed_at NULLS FIRST, rank LIMIT 1
    )
    UPDATE saga.pending p SET due = now + claim_micros * interval '1 microsecond', claims = p.claims + 1
    FROM chosen c WHERE p.saga = c.saga AND p.line = 'front' AND p.id = c.id
    RETURNING p.saga, p.id, p.turn, p.claims, p.crashes, p.handler, p.key,
        p.source, p.event_id, p.event_type, p.attributes, p.data;
END $$;

CREATE FUNCTION saga.define_flow(flow text, steps jsonb) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
DECLARE
    stored jsonb := '[]';
    step jsonb;
BEGIN
    PERFORM saga.check_name(flow);
    IF (CASE jsonb_typeof(steps) WHEN 'array' THEN jsonb_array_length(steps) ELSE 0 END) NOT BETWEEN 1 AND 200 THEN
        PERFORM saga.invalid('the steps of the flow %L must be a JSON array of 1 to 200 objects', flow);
    END IF;
    FOR n IN 1 .. jsonb_array_length(steps) LOOP
        BEGIN
            stored := stored || saga.read_step(steps->(n - 1));
        EXCEPTION WHEN data_exception THEN
            PERFORM saga.invalid('step %s of the flow %L is not valid: %s', n::text, flow, SQLERRM);
        END;
    END LOOP;
    PERFORM saga.invalid('the flow %L has two steps called %L', flow, s->>'name')
    FROM jsonb_array_elements(stored) s GROUP BY s->>'name' HAVING count(*) > 1;
    PERFORM saga.invalid('the flow %L cannot wait for %L twice, or for an event of its own', flow, e)
    FROM jsonb_array_elements(stored) s, unnest(ARRAY[s->>'wait_for', s->>'refusal']) e
    WHERE e IS NOT NULL GROUP BY e HAVING count(*) > 1 OR starts_with(e, flow || '.');

    -- The lock under which a starting instance declares its handlers.
    PERFORM pg_advisory_xact_lock(7360, 0);
    IF EXISTS (SELECT FROM saga.flows f WHERE f.name = flow AND f.steps = stored) THEN
        RETURN false;
    ELSIF EXISTS (SELECT FROM saga.handlers h WHERE h.id = flow || '.start' AND h.state <> 'retired')
        AND NOT EXISTS (SELECT FROM saga.flows f WHERE f.name = flow) THEN
        RAISE duplicate_object USING MESSAGE = format('the service has a flow %L that is not defined in SQL', flow);
    END IF;
    PERFORM saga.leave_steps(flow, stored);
    INSERT INTO saga.flows (name, steps, replaced)
    VALUES (flow, stored, EXISTS (SELECT FROM saga.handlers h WHERE h.id = flow || '.start' AND h.seen <> '{}'))
    ON CONFLICT (name) DO UPDATE SET steps = excluded.steps, defined_at = excluded.defined_at, replaced = excluded.replaced;

    PERFORM saga.expect_events(flow || '.start', 'start',
        jsonb_build_array(jsonb_build_array(jsonb_build_object('name', flow || '.start', 'starts', flow))));
    FOR step IN SELECT s FROM jsonb_array_elements(stored) s WHERE s ? 'wait_for' LOOP
        PERFORM saga.expect_events(concat(flow, '.', step->>'name'), step->>'name', jsonb_build_array(
            jsonb_build_array(jsonb_build_object('name', concat(flow, '.', step->>'name', '.waiting'))),
            (SELECT jsonb_agg(jsonb_build_object('name', e)) FROM unnest(ARRAY[step->>'wait_for', step->>'refusal',
                CASE WHEN step ? 'timeout' THEN concat(flow, '.', step->>'name', '.due') END]) e WHERE e IS NOT NULL)));
    END LOOP;
    UPDATE saga.service SET version = version + 1, changed_at = saga.now();
    RETURN true;
END $$;

CREATE FUNCTION saga.drop_flow(flow text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(7360, 0);
    PERFORM saga.leave_steps(flow, '[]');
    DELETE FROM saga.flows f WHERE f.name = flow;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE saga.service SET version = version + 1, changed_at = saga.now();
    RETURN true;
END $$;

CREATE FUNCTION saga.emit(saga_id text, event_type text, data jsonb DEFAULT '{}'::jsonb, delay interval DEFAULT NULL::interval, traceparent text DEFAULT NULL::text, tracestate text DEFAULT NULL::text) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    types saga.event_types[] := ARRAY(SELECT t FROM saga.event_types t WHERE t.name = event_type);
    written text := coalesce(nullif(data, 'null'), '{}');
BEGIN
    PERFORM saga.check_id('saga id', saga_id);
    IF cardinality(types) <> 1 THEN
        RAISE undefined_object USING MESSAGE = format(CASE cardinality(types)
            WHEN 0 THEN 'the service declares no event %L' ELSE 'the service has an event %L on several topics' END, event_type),
            HINT = 'saga.event_types lists its events.';
    ELSIF octet_length(written) > 990000 THEN
        RAISE program_limit_exceeded USING MESSAGE =
            format('the event %s has %s bytes of data, and the limit is 990000', event_type, octet_length(written));
    ELSIF data @? 'strict $.**{100} ? (@.type() == "array" || @.type() == "object")' THEN
        RAISE program_limit_exceeded USING MESSAGE =
            format('the data of the event %s is nested deeper than the limit of 100', event_type);
    ELSIF delay IS NOT NULL AND types[1].topic <> '' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the timer %s has a topic, but timers are local', event_type);
    ELSIF delay NOT BETWEEN '0' AND '100 years' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a timer''s delay must be from zero to 100 years';
    END IF;
    PERFORM saga.record_events(saga_id, ARRAY[json_strip_nulls(json_build_object(
        'id', gen_random_uuid(), 'type', event_type, 'topic', nullif(types[1].topic, ''),
        'starts', types[1].starts, 'ends', types[1].ends,
        'due', CASE WHEN delay IS NOT NULL THEN json_build_object('after', ceil(extract(epoch FROM delay) * 1000)::bigint) END
    ))], ARRAY[written], '[]', json_build_object('traceparent', traceparent, 'tracestate', tracestate));
END $_$;

CREATE FUNCTION saga.ended(ids text[]) RETURNS TABLE(saga text, status text, emitted text)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN QUERY
    SELECT h.id, h.status::text, (
        -- The pattern may also match inside an event's data. The caller reads the events to be sure.
        SELECT '[' || string_agg(l.emitted, ',' ORDER BY l.seq) || ']' FROM saga.journal l
        WHERE l.saga = h.id AND l.emitted LIKE '%"ends":%'
    )
    FROM saga.heads h WHERE h.id = ANY (ids) AND h.status >= 'completed';
END $$;

CREATE FUNCTION saga.enter(ids text[], wanted text[], timeout_ms text, most_bytes integer) RETURNS text
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
DECLARE
    facts text;
    of_saga text;
    heads text;
    entries text;
    large text[];
    more text[];
    slots text;
    seen bigint;
    most bigint;
BEGIN
    -- These free the locks of an instance that hangs, freezes or goes away.
    facts := set_config('statement_timeout', timeout_ms, true)
        || set_config('idle_in_transaction_session_timeout', timeout_ms, true)
        || set_config('client_connection_check_interval', '500', true);

    facts := '';
    FOREACH of_saga IN ARRAY ids LOOP
        IF NOT pg_try_advisory_xact_lock(saga.lock_key(of_saga)) THEN
            facts := facts || E'b\x1f' || of_saga || E'\x1f';
        END IF;
    END LOOP;
    facts := saga.micros(saga.now()) || E'\x1f' || facts;

    SELECT string_agg(concat(E'h\x1f', h.id, E'\x1f', h.ctid, E'\x1f', h.kind, E'\x1f', h.status, E'\x1f',
        saga.micros(h.started_at), E'\x1f'), '')
    INTO heads FROM saga.heads h WHERE h.id = ANY (ids);
    IF heads IS NULL OR wanted IS NULL THEN
        RETURN concat(facts, heads);
    END IF;

    most := 32 + 4 * cardinality(ids);
    SELECT j.facts, j.large, p.facts, p.seen INTO entries, large, slots, seen
    FROM (
        SELECT string_agg(CASE WHEN NOT is_wanted THEN concat(E's\x1f', j.saga, E'\x1f', j.seq, E'\x1f')
                WHEN NOT is_large THEN saga.entry_fact(j) END, ''),
            array_agg(j.saga) FILTER (WHERE is_wanted AND is_large)
        FROM saga.journal j, LATERAL (SELECT j.seq <= 32 AND j.handler = ANY (wanted), saga.is_large(j)) f (is_wanted, is_large)
        WHERE j.saga = ANY (ids) AND j.seq <= 33
    ) j (facts, large), (
        SELECT string_agg(f.fact, ''), count(*)
        FROM (SELECT saga.pending_fact(p) FROM saga.pending p WHERE p.saga = ANY (ids) LIMIT most) f (fact)
    ) p (facts, seen);
    IF large IS NOT NULL THEN
        FOREACH of_saga IN ARRAY ids LOOP
            CONTINUE WHEN of_saga <> ALL (large);
            IF most_bytes <= 0 THEN
                facts := facts || E'b\x1f' || of_saga || E'\x1f';
            -- One that is busy already must not use up the room.
            ELSIF pg_try_advisory_xact_lock(saga.lock_key(of_saga)) THEN
                more := more || (SELECT string_agg(saga.entry_fact(j), '') FROM saga.journal j
                    WHERE j.saga = of_saga AND j.seq <= 32 AND j.handler = ANY (wanted) AND saga.is_large(j));
                most_bytes := most_bytes - octet_length(more[cardinality(more)]);
            END IF;
        END LOOP;
        entries := concat(entries, array_to_string(more, ''));
    END IF;
    IF seen = most THEN
        -- Some line may be long. Only its first row matters.
        SELECT string_agg(f.fact, '') INTO slots
        FROM unnest(ids) s (id), unnest(enum_range(NULL::saga.line)) l (line), LATERAL (
            SELECT saga.pending_fact(p) FROM saga.pending p WHERE p.saga = s.id AND p.line = l.line
            ORDER BY p.id LIMIT CASE WHEN l.line <> 'front' THEN 1 END
        ) f (fact);
    END IF;
    RETURN concat(facts, heads, entries, slots);
END $$;

CREATE FUNCTION saga.micros(at timestamp with time zone) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT (date_part('epoch', at - timestamptz 'epoch') * 1e6)::bigint $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE saga.journal (
    at timestamp with time zone NOT NULL,
    seq integer NOT NULL,
    outcome saga.outcome NOT NULL,
    saga text NOT NULL COLLATE pg_catalog."C",
    handler text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL COLLATE pg_catalog."C",
    data text,
    emitted text,
    note text
);

CREATE FUNCTION saga.entry_fact(j saga.journal) RETURNS text
    LANGUAGE sql STABLE
    RETURN concat('j', (j).saga, '', (j).seq, '', (j).handler, '', saga.micros((j).at), '', (j).key, '', (j).outcome, '', (j).source, '', (j).event_id, '', (j).event_type, '', (j).data, '', (j).emitted, '');

CREATE FUNCTION saga.erase(ids text[]) RETURNS bigint
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    ids := ARRAY(SELECT id FROM unnest(ids) id WHERE pg_try_advisory_xact_lock(saga.lock_key(id)));
    WITH erased AS (
        UPDATE saga.heads h SET status = 'purged'
        WHERE h.id = ANY (ids) AND h.ended_at IS NOT NULL AND h.status::text <> 'purged'
            AND (SELECT true FROM saga.pending p WHERE p.saga = h.id LIMIT 1) IS NULL
        RETURNING h.id
    )
    SELECT coalesce(array_agg(id), '{}') INTO ids FROM erased;
    DELETE FROM saga.journal j WHERE j.saga = ANY (ids);
    RETURN cardinality(ids);
END $$;

CREATE FUNCTION saga.expect_events(handler text, label text, takes jsonb) RETURNS void
    LANGUAGE sql
    AS $_$
    INSERT INTO saga.handlers AS h (id, manifest)
    VALUES (handler, jsonb_build_object('id', handler, 'label', label, 'role', 'step', 'takes', takes))
    ON CONFLICT (id) DO UPDATE SET manifest = h.manifest || jsonb_build_object('takes', takes),
        state = CASE h.state WHEN 'retired' THEN 'active' ELSE h.state END;
    INSERT INTO saga.event_types (name, topic, starts)
    SELECT e->>'name', '', e->>'starts' FROM jsonb_path_query(takes, '$[*][*]') e ON CONFLICT DO NOTHING;
$_$;

CREATE FUNCTION saga.find_routine(written text) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
DECLARE
    parts text[] := parse_ident(written);
    routine jsonb;
BEGIN
    SELECT jsonb_build_object('schema', n.nspname, 'name', p.proname, 'procedure', p.prokind = 'p') INTO routine
    FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
    WHERE p.proname = parts[cardinality(parts)]::name AND n.oid <> pg_my_temp_schema()
        AND CASE cardinality(parts) WHEN 1 THEN pg_function_is_visible(p.oid) WHEN 2 THEN n.nspname = parts[1]::name END
        AND p.pronargs = 2 AND p.proargtypes[0] = 'text'::regtype AND p.proargtypes[1] = 'jsonb'::regtype
        AND (p.prokind = 'f' OR p.prokind = 'p' AND coalesce(cardinality(p.proallargtypes), 2) = 2
            AND coalesce(p.proargmodes[1], 'i') = 'i');
    IF routine IS NULL THEN
        PERFORM saga.invalid('there is no procedure %s(saga_id text, INOUT context jsonb)', written);
    END IF;
    RETURN routine;
END $$;

CREATE FUNCTION saga.full_label(manifest jsonb) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT manifest->>CASE WHEN manifest ? 'managed' THEN 'id' ELSE 'label' END
$$;

CREATE FUNCTION saga.gauges(overdue bigint) RETURNS TABLE(name text, label text, value double precision)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET max_parallel_workers_per_gather TO '0'
    AS $$
DECLARE
    now timestamptz := saga.now();
    of_status saga.status := 'running';
    of_kind text := '';
    seen bigint := 0;
    late bigint := 0;
BEGIN
    RETURN QUERY
    SELECT 'saga_outbox_oldest_seconds', t.topic, date_part('epoch', now - least(
        (SELECT o.at FROM saga.outbox o WHERE o.topic = t.topic ORDER BY o.id LIMIT 1),
        (SELECT min(a.at) FROM (SELECT a.at FROM saga.set_aside a WHERE a.topic = t.topic LIMIT 10000) a)))
    FROM saga.outbox_topics() t (topic) WHERE EXISTS (SELECT FROM saga.outbox o WHERE o.topic = t.topic)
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
        SELECT p.due FROM saga.pending p WHERE p.handler = h.id AND p.due < now - interval '10 s' ORDER BY p.due LIMIT 1
    ) w ON s.state = 'held' WHERE h.id LIKE 'undo:%' GROUP BY 2;

    -- A saga that waits here for a timer is on time, however old.
    WHILE seen < 10000 LOOP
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
        SELECT h.status, h.kind INTO of_status, of_kind FROM (
            (SELECT h.status, h.kind FROM saga.heads h
             WHERE h.status <> 'purged' AND h.status = of_status AND h.kind > of_kind ORDER BY h.kind LIMIT 1)
            UNION ALL
            SELECT 'compensating', '' WHERE of_status = 'running'
        ) h ORDER BY 1 LIMIT 1;
        EXIT WHEN NOT FOUND;
    END LOOP;
    RETURN QUERY SELECT 'saga_overdue', NULL, late::float8;
END $$;

CREATE FUNCTION saga.gist(error text) RETURNS text
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT regexp_replace(left(coalesce(error, ''), 300), '[[:alnum:]-]*[0-9][[:alnum:]-]{3,}|[[:alnum:]-]{3,}[0-9][[:alnum:]-]*', '…', 'g')
$$;

CREATE FUNCTION saga.instant(micros bigint) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$ SELECT timestamptz 'epoch' + micros * interval '1 microsecond' $$;

CREATE FUNCTION saga.invalid(message text, VARIADIC arguments text[] DEFAULT '{}'::text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format(message, VARIADIC arguments);
END $$;

CREATE FUNCTION saga.is_large(j saga.journal) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    RETURN ((COALESCE(octet_length((j).data), 0) + COALESCE(octet_length((j).emitted), 0)) > 2000);

CREATE FUNCTION saga.later_entries(of_saga text, handlers text[], event_ids text[], keys text[], mosts bigint[]) RETURNS text
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN (SELECT string_agg(saga.entry_fact(j.entry), '') FROM (
        (SELECT l FROM saga.journal l WHERE l.saga = of_saga ORDER BY l.seq DESC LIMIT 1)
        UNION ALL
        SELECT f.* FROM (SELECT unnest(handlers), unnest(event_ids), unnest(keys), unnest(mosts)) w (handler, event_id, key, most),
        LATERAL (
            -- Each ORDER BY matches one index alone, whatever the statistics say.
            (SELECT l FROM saga.journal l WHERE l.saga = of_saga AND l.seq > 32 AND l.handler = w.handler
                AND l.event_id BETWEEN w.event_id AND w.event_id ORDER BY l.event_id)
            UNION ALL
            (SELECT l FROM saga.journal l WHERE l.saga = of_saga AND l.seq > 32 AND l.handler = w.handler
                AND l.key BETWEEN w.key AND w.key ORDER BY l.key)
            UNION ALL
            (SELECT l FROM saga.journal l WHERE l.saga = of_saga AND l.seq > 32 AND l.handler = w.handler
                AND w.event_id IS NULL AND w.key IS NULL ORDER BY l.key LIMIT w.most)
        ) f
    ) j (entry));
END $$;

CREATE FUNCTION saga.leave_steps(flow text, steps jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    lost text;
BEGIN
    -- Waits for starts that have yet to commit.
    PERFORM pg_advisory_xact_lock(7362, hashtext(flow));
    SELECT m.name INTO lost FROM (
        SELECT o.step->>'name' AS name, o.place, n.place IS NULL OR n.place < lag(n.place) OVER (ORDER BY o.place)
            OR EXISTS (SELECT FROM unnest('{action,compensation,wait_for,refusal,sleep,sleep_until}'::text[]) k
                WHERE o.step ? k AND NOT n.step ? k OR k IN ('wait_for', 'refusal') AND o.step->k <> n.step->k)
            OR o.step ? 'wait_for' AND o.step ? 'timeout' AND NOT n.step ? 'timeout' AS broken
        FROM saga.flows f CROSS JOIN jsonb_array_elements(f.steps) WITH ORDINALITY o (step, place)
        LEFT JOIN jsonb_array_elements(leave_steps.steps) WITH ORDINALITY n (step, place) ON n.step->'name' = o.step->'name'
        WHERE f.name = flow
    ) m WHERE m.broken ORDER BY m.place LIMIT 1;
    IF lost IS NULL THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM saga.heads h WHERE h.status <> 'purged' AND h.status IN ('running', 'compensating') AND h.kind = flow) THEN
        RAISE object_in_use USING MESSAGE = format('the flow %L has unfinished sagas, which may need the step %L as it is', flow, lost),
            HINT = 'Keep the step, and let its procedure do nothing; or define a flow with another name.';
    END IF;
    -- The worker declares again those that stay.
    UPDATE saga.handlers h SET state = 'retired', since = saga.now()
    WHERE (starts_with(h.id, flow || '.') OR starts_with(h.id, 'undo:' || flow || '.')) AND h.state <> 'retired';
END $$;

CREATE FUNCTION saga.letters(absent text[]) RETURNS SETOF saga.letter
    LANGUAGE sql STABLE
    AS $$
    SELECT p.saga, p.line, p.id,
        lpad(to_hex(hashtextextended((SELECT s.name FROM saga.service s) || ' ' || p.saga, p.id)), 16, '0'),
        p.handler, coalesce(h.label, p.handler), p.state, coalesce(p.failed_at, p.created_at), p.due, p.error,
        CASE
            WHEN p.line <> 'front' THEN 'behind'
            WHEN p.state IN ('dead', 'calling') THEN p.state::text
            WHEN p.state = 'queued' AND p.timer IS NOT NULL AND p.due > (SELECT saga.now()) THEN 'timer'
            WHEN h.state = 'paused' THEN 'paused'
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

CREATE FUNCTION saga.lock_key(id text) RETURNS bigint
    LANGUAGE sql IMMUTABLE
    AS $$ SELECT hashtextextended(id COLLATE "C", 7361) $$;

CREATE TABLE saga.heads (
    started_at timestamp with time zone NOT NULL,
    ended_at timestamp with time zone,
    status saga.status NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.1');

CREATE FUNCTION saga.newest(most integer, statuses text[] DEFAULT NULL::text[], of_kind text DEFAULT NULL::text, since timestamp with time zone DEFAULT NULL::timestamp with time zone, until timestamp with time zone DEFAULT NULL::timestamp with time zone, until_id text DEFAULT NULL::text) RETURNS SETOF saga.heads
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    since := coalesce(since, '-infinity');
    until := coalesce(until, 'infinity');
    RETURN QUERY
    SELECT f.* FROM saga.shelves() s, LATERAL (
        SELECT * FROM saga.heads h
        WHERE h.status <> 'purged' AND h.status = s.status AND h.kind = s.kind
            AND h.started_at BETWEEN since AND until AND (h.started_at < until OR coalesce(h.id < until_id, true))
        ORDER BY h.started_at DESC FETCH FIRST most ROWS WITH TIES
    ) f
    WHERE coalesce(s.status::text = ANY (statuses), true) AND coalesce(s.kind = of_kind, true)
    ORDER BY f.started_at DESC, f.id DESC LIMIT most;
END $$;

CREATE FUNCTION saga.next_due(handlers text[], ahead bigint) RETURNS TABLE(now bigint, version bigint, writable boolean, due bigint[])
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
DECLARE
    at timestamptz := saga.now();
BEGIN
    RETURN QUERY
    SELECT saga.micros(at), s.version, current_setting('transaction_read_only') = 'off', ARRAY(
        SELECT (
            SELECT saga.micros(p.due) FROM saga.pending p
            WHERE p.handler = h AND p.due <= at + ahead * interval '1 microsecond' ORDER BY p.due LIMIT 1
        ) FROM unnest(handlers) h
    ) FROM saga.service s WHERE s.one;
END $$;

CREATE FUNCTION saga.note_duties() RETURNS trigger
    LANGUAGE plpgsql
    AS $_$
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
END $_$;

CREATE FUNCTION saga.now() RETURNS timestamp with time zone
    LANGUAGE sql
    RETURN clock_timestamp();

CREATE FUNCTION saga.outbox_topics() RETURNS SETOF text
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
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

CREATE TABLE saga.pending (
    id bigint NOT NULL,
    created_at timestamp with time zone NOT NULL,
    due timestamp with time zone,
    failed_at timestamp with time zone,
    line saga.line NOT NULL,
    holds saga.line,
    state saga.pending_state NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    turn integer DEFAULT 0 NOT NULL,
    claims integer DEFAULT 0 NOT NULL,
    saga text NOT NULL COLLATE pg_catalog."C",
    handler text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    timer text COLLATE pg_catalog."C",
    source text NOT NULL COLLATE pg_catalog."C",
    event_id text NOT NULL COLLATE pg_catalog."C",
    event_type text NOT NULL COLLATE pg_catalog."C",
    attributes text NOT NULL,
    data bytea,
    error text
)
WITH (autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');

CREATE FUNCTION saga.pending_fact(p saga.pending) RETURNS text
    LANGUAGE sql STABLE
    RETURN concat('p', (p).saga, '', (p).line, '', (p).id, '', (p).handler, '', ('='::text || (p).key), '', ('='::text || (p).timer), '', (p).source, '', (p).event_id, '', (p).event_type, '', (p).state, '', (p).holds, '', (p).attempts, '', (p).crashes, '', (p).turn, '');

CREATE FUNCTION saga.purge(retention bigint, most integer, of_status saga.status, of_kind text, after bigint, after_id text) RETURNS TABLE(status text, kind text, started bigint, id text, purged bigint)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
DECLARE
    cutoff timestamptz := saga.now() - retention * interval '1 microsecond';
    since timestamptz := coalesce(saga.instant(after), '-infinity');
    ids text[];
BEGIN
    LOOP
        -- A saga starts before it ends, so the index on its start finds every one that is due.
        SELECT array_agg(f.id) FILTER (WHERE f.ended_at <= cutoff), saga.micros(max(f.started_at)),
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

CREATE FUNCTION saga.read_field(field text, value jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $_$
DECLARE
    written text := value #>> '{}';
    least_allowed integer := CASE WHEN field IN ('retries', 'sleep') THEN 0 ELSE 1 END;
    most_allowed integer := CASE field WHEN 'batch' THEN 60 ELSE 1000000 END;
BEGIN
    IF field IN ('retries', 'concurrency', 'batch') THEN
        IF (CASE WHEN written ~ '^[0-9]{1,9}$' THEN written::integer ELSE -1 END) NOT BETWEEN least_allowed AND most_allowed THEN
            PERFORM saga.invalid('"%s" must be a whole number from %s to %s', field, least_allowed::text, most_allowed::text);
        END IF;
        RETURN to_jsonb(written::integer);
    ELSIF field IN ('timeout', 'backoff', 'sleep') THEN
        -- A bare number could be seconds or milliseconds.
        IF written ~ '^[-+0-9. ]*$' OR NOT extract(epoch FROM written::interval) * 1000 BETWEEN least_allowed AND 3155760000000 THEN
            PERFORM saga.invalid('"%s" must be a time with its unit, such as "30s", from %s ms to 100 years', field, least_allowed::text);
        END IF;
        RETURN to_jsonb(ceil(extract(epoch FROM written::interval) * 1000)::bigint);
    ELSIF jsonb_typeof(value) <> 'string' THEN
        PERFORM saga.invalid('"%s" must be a string', field);
    ELSIF field IN ('action', 'compensation') THEN
        RETURN saga.find_routine(written);
    END IF;
    PERFORM saga.check_id(format('"%s"', field), written);
    RETURN value;
END $_$;

CREATE FUNCTION saga.read_step(step jsonb) RETURNS jsonb
    LANGUAGE plpgsql
    AS $$
DECLARE
    kinds CONSTANT jsonb := '{
        "action": ["compensation", "timeout", "retries", "backoff", "concurrency", "batch"],
        "wait_for": ["compensation", "timeout", "refusal"], "sleep": [], "sleep_until": []}';
    kind text[];
BEGIN
    IF jsonb_typeof(step) <> 'object' THEN
        PERFORM saga.invalid('it must be a JSON object');
    END IF;
    step := jsonb_strip_nulls(step);
    kind := ARRAY(SELECT k FROM jsonb_object_keys(kinds) k WHERE step ? k);
    IF cardinality(kind) <> 1 THEN
        PERFORM saga.invalid('it needs exactly one of "action", "wait_for", "sleep" and "sleep_until"');
    END IF;
    PERFORM saga.invalid('a step with "%s" has no field "%s", only %s', kind[1], k, ('["name"]' || (kinds->kind[1]))::text)
    FROM jsonb_object_keys(step) k WHERE k NOT IN ('name', kind[1]) AND NOT kinds->kind[1] ? k;
    step := (SELECT jsonb_object_agg(f.key, saga.read_field(f.key, f.value)) FROM jsonb_each(step) f);
    step := jsonb_build_object('name', coalesce(step->>'name', step#>>'{action,name}', step->>'wait_for', kind[1])) || step;
    PERFORM saga.check_name(step->>'name');
    IF step->>'name' IN ('start', 'begin', 'failed', 'finish', 'completed', 'compensated') THEN
        PERFORM saga.invalid('a step cannot be called %L', step->>'name');
    END IF;
    RETURN step;
END $$;

CREATE FUNCTION saga.record_events(saga_id text, events json[], datas text[], cancels json, trace json) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $_$
DECLARE
    head saga.heads;
    now timestamptz;
    service text := (SELECT s.name FROM saga.service s WHERE s.one);
    event jsonb;
    whole text;
    recorded text[] := '{}';
    target text;
    due_at timestamptz;
    waits boolean;
    lined boolean;
BEGIN
    PERFORM pg_advisory_xact_lock(saga.lock_key(saga_id));
    now := saga.now();
    INSERT INTO saga.heads (id, kind, status, started_at) VALUES (saga_id, '', 'running', now)
    ON CONFLICT DO NOTHING;
    -- Above READ COMMITTED, the snapshot may be older than the lock: these then raise 40001.
    SELECT * INTO head FROM saga.heads h WHERE h.id = saga_id FOR SHARE;
    IF head.status = 'purged' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('the saga %L has ended and was purged', saga_id);
    END IF;

    DELETE FROM saga.pending p USING jsonb_array_elements(cancels::jsonb) c
    WHERE p.saga = saga_id AND p.line = 'front' AND p.timer IS NOT NULL AND p.state <> 'calling'
        AND (p.state = 'queued' OR p.handler NOT LIKE 'undo:%')
        AND c->'names' ? p.event_type AND p.timer = coalesce(c->>'key', p.timer);
    IF FOUND AND NOT EXISTS (SELECT FROM saga.pending p WHERE p.saga = saga_id AND p.line = 'front' AND p.holds = 'events') THEN
        PERFORM saga.advance_lines(ARRAY[saga_id], ARRAY['events'], 0);
    END IF;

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
                'type', event->'type', 'kind', nullif(head.kind, ''), 'started', saga.micros(head.started_at), 'ends', event->'ends'));
            INSERT INTO saga.outbox (topic, events)
            VALUES (event->>'topic', '[' || left(whole, -1) || ', "data": ' || datas[i] || '}]');
            CONTINUE;
        END IF;

        due_at := coalesce((event->'due'->>'at')::timestamptz,
            now + (event->'due'->>'after')::float8 * interval '1 millisecond', now);
        lined := EXISTS (SELECT FROM saga.pending p WHERE p.saga = saga_id AND p.line = 'front' AND p.holds = 'events' FOR SHARE);
        FOR target IN
            SELECT h.id FROM saga.handlers h WHERE h.state <> 'retired' AND jsonb_path_exists(h.manifest,
                '$.takes[*][*] ? (!exists(@.topic) && (@.name == $name || @.formerly[*] == $name))',
                jsonb_build_object('name', event->'type'))
            ORDER BY h.id
        LOOP
            waits := NOT (event ? 'due' OR event ? 'ends' OR target LIKE 'undo:%');
            INSERT INTO saga.pending (saga, id, line, holds, state, handler, timer, created_at, due,
                source, event_id, event_type, attributes, data)
            VALUES (saga_id, nextval('saga.line_order'),
                CASE WHEN waits AND lined THEN 'events' ELSE 'front' END::saga.line,
                CASE WHEN waits AND NOT lined THEN 'events' END::saga.line,
                'queued', target, CASE WHEN event ? 'due' THEN coalesce(event->>'key', '') END, now,
                CASE WHEN NOT (waits AND lined) THEN due_at END, service, event->>'id', event->>'type',
                jsonb_strip_nulls(trace::jsonb || jsonb_build_object('time', now, 'ends', event->'ends')),
                convert_to(datas[i], 'UTF8'));
        END LOOP;
    END LOOP;

    INSERT INTO saga.journal (at, saga, seq, handler, key, outcome, source, event_id, event_type, emitted)
    SELECT now, saga_id, coalesce(max(j.seq), 0) + 1, '', '', 'emitted', service, '', '',
        '[' || array_to_string(recorded, ',') || ']'
    FROM saga.journal j WHERE j.saga = saga_id
    ON CONFLICT DO NOTHING;
END $_$;

CREATE FUNCTION saga.refuse_commit() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'a handler must not commit its transaction';
END $$;

CREATE FUNCTION saga.remove_outbox(of_topic text, ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    DELETE FROM saga.outbox o WHERE o.topic = of_topic AND o.id = ANY (ids);
END $$;

CREATE FUNCTION saga.remove_pending(sagas text[], ids bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    -- Only the sagas go to the index, which would otherwise try every pair of the two lists.
    DELETE FROM saga.pending p WHERE p.saga = ANY (sagas) AND p.line = 'front' AND (p.id = ANY (ids)) IS TRUE;
END $$;

CREATE FUNCTION saga.sagas_aside(of_topic text, sagas text[]) RETURNS SETOF text
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    RETURN QUERY
    SELECT s FROM unnest(sagas) s,
        LATERAL (SELECT FROM saga.set_aside a WHERE a.topic = of_topic AND a.saga = s LIMIT 1) found;
END $$;

CREATE FUNCTION saga.shelves() RETURNS TABLE(status saga.status, kind text)
    LANGUAGE plpgsql ROWS 8
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    SELECT h.status, h.kind INTO status, kind FROM saga.heads h
    WHERE h.status <> 'purged' ORDER BY h.status, h.kind LIMIT 1;
    WHILE FOUND LOOP
        RETURN NEXT;
        -- A row comparison would walk through every saga of the pair before.
        SELECT * INTO status, kind FROM (
            (SELECT h.status, h.kind FROM saga.heads h
             WHERE h.status <> 'purged' AND h.status = shelves.status AND h.kind > shelves.kind ORDER BY h.kind LIMIT 1)
            UNION ALL
            (SELECT h.status, h.kind FROM saga.heads h
             WHERE h.status <> 'purged' AND h.status > shelves.status ORDER BY h.status, h.kind LIMIT 1)
        ) next ORDER BY 1 LIMIT 1;
    END LOOP;
END $$;

CREATE FUNCTION saga.stamp_flow() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE saga.flows f SET defined_at = saga.now() WHERE f.name = NEW.name;
    RETURN NULL;
END $$;

CREATE FUNCTION saga.start_flow(flow text, saga_id text, input jsonb DEFAULT '{}'::jsonb, traceparent text DEFAULT NULL::text, tracestate text DEFAULT NULL::text) RETURNS boolean
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $_$
DECLARE
    start text := flow || '.start';
    head saga.heads;
    before jsonb;
BEGIN
    PERFORM saga.check_id('saga id', saga_id);
    PERFORM pg_advisory_xact_lock_shared(7362, hashtext(flow));
    input := coalesce(nullif(input, 'null'), '{}');
    IF NOT EXISTS (SELECT FROM saga.handlers h WHERE h.id = start AND h.state <> 'retired') THEN
        RAISE undefined_object USING MESSAGE = format('there is no flow %L', flow);
    ELSIF jsonb_typeof(input) <> 'object' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a flow''s input must be a JSON object';
    ELSIF octet_length(input::text) > 900000 THEN
        RAISE program_limit_exceeded USING MESSAGE =
            format('the flow''s context has %s bytes, and the limit is 900000', octet_length(input::text));
    ELSIF input @? 'strict $.**{99} ? (@.type() == "array" || @.type() == "object")' THEN
        RAISE program_limit_exceeded USING MESSAGE = 'the flow''s context is nested deeper than the limit of 99';
    END IF;

    PERFORM pg_advisory_xact_lock(saga.lock_key(saga_id));
    SELECT * INTO head FROM saga.heads h WHERE h.id = saga_id;
    IF head.kind NOT IN ('', flow) THEN
        RAISE unique_violation USING MESSAGE = format('the id %L belongs to a saga of the kind %L', saga_id, head.kind);
    ELSIF head.kind = flow AND head.status <> 'purged' THEN
        SELECT coalesce(saga.to_jsonb(j.data), saga.to_jsonb(j.emitted)->0->'data') INTO before FROM saga.journal j
        WHERE j.saga = saga_id AND (j.handler = start AND j.data IS NOT NULL OR saga.to_jsonb(j.emitted)->0->>'type' = start)
        ORDER BY j.seq LIMIT 1;
        IF before <> input THEN
            RAISE unique_violation USING MESSAGE = format('the flow %L was started before, with other input', saga_id);
        ELSIF before = input THEN
            RETURN false;
        END IF;
    END IF;
    -- Workers look for changes every second. Until then, one would run the old definition.
    PERFORM saga.emit(saga_id, start, input, (
        SELECT nullif(greatest(f.defined_at + '3 s' - saga.now(), '0'), '0') FROM saga.flows f WHERE f.name = flow AND f.replaced
    ), traceparent, tracestate);
    RETURN true;
END $_$;

CREATE FUNCTION saga.step_facts(of_saga text, kind text, running boolean) RETURNS TABLE(handler text, key text, event_id text, rank bigint, status text, at timestamp with time zone, data jsonb, error text)
    LANGUAGE sql STABLE
    AS $$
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

CREATE FUNCTION saga.take_outbox(of_topic text, most integer) RETURNS TABLE(part text, id bigint, at bigint, events text)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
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
    IF NOT pg_try_advisory_xact_lock(7361, hashtext(of_topic)) THEN
        part := 'b';
        RETURN NEXT;
        RETURN;
    END IF;

    IF EXISTS (SELECT FROM saga.set_aside a WHERE a.topic = of_topic) THEN
        part := 'a';
        RETURN NEXT;
        now := saga.now();
        FOR part, id, at, events IN
            SELECT 'r', a.id, saga.micros(a.at), a.events FROM saga.set_aside a
            WHERE a.topic = of_topic AND a.due <= now ORDER BY a.due LIMIT most
        LOOP
            RETURN NEXT;
            bytes := bytes + octet_length(events);
            EXIT WHEN bytes > 1000000;
        END LOOP;
    END IF;

    FOR part, id, at, events IN
        SELECT 'o', o.id, saga.micros(o.at), o.events FROM saga.outbox o
        WHERE o.topic = of_topic ORDER BY o.id LIMIT most
    LOOP
        RETURN NEXT;
        bytes := bytes + octet_length(events);
        EXIT WHEN bytes > 2000000;
    END LOOP;
END $$;

CREATE FUNCTION saga.to_jsonb(payload text) RETURNS jsonb
    LANGUAGE plpgsql IMMUTABLE STRICT
    AS $$
BEGIN
    RETURN payload::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN CASE WHEN strpos(payload, E'\\u0000') > 0 THEN saga.to_jsonb(replace(payload, E'\\u0000', E'\\ufffd'))
        ELSE pg_catalog.to_jsonb(payload) END;
END $$;

CREATE FUNCTION saga.trouble(of_saga text, absent text[]) RETURNS TABLE(stuck boolean, undoing boolean)
    LANGUAGE sql STABLE
    AS $$
    SELECT coalesce(bool_or(l.stuck), false) OR of_saga IN (SELECT a.saga FROM saga.set_aside a WHERE a.error IS NOT NULL),
        coalesce(bool_or(l.handler LIKE 'undo:%' AND l.waiting <> 'timer'), false)
    FROM saga.letters(absent) l WHERE l.saga = of_saga AND l.line = 'front'
$$;

CREATE FUNCTION saga.wake(saga_id text, event_type text, data jsonb DEFAULT '{}'::jsonb) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET jit TO 'off'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM saga.heads h WHERE h.id = saga_id) THEN
        RAISE no_data_found USING MESSAGE = format('there is no saga %L to wake', saga_id);
    ELSIF EXISTS (SELECT FROM saga.event_types t WHERE t.name = event_type AND t.topic <> '') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has a topic: send it with saga.emit', event_type);
    END IF;
    PERFORM saga.emit(saga_id, event_type, data);
END $$;

CREATE TABLE saga.actions (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT saga.now() NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    who text NOT NULL,
    reason text
);

ALTER TABLE saga.actions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME saga.actions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE saga.created (
    identity text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE saga.duties (
    handler text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    since timestamp with time zone NOT NULL
);

CREATE TABLE saga.event_types (
    name text NOT NULL COLLATE pg_catalog."C",
    topic text NOT NULL COLLATE pg_catalog."C",
    starts text,
    ends text
);

CREATE TABLE saga.flows (
    name text NOT NULL COLLATE pg_catalog."C",
    steps jsonb NOT NULL,
    defined_at timestamp with time zone DEFAULT saga.now() NOT NULL,
    replaced boolean DEFAULT false NOT NULL
);

CREATE TABLE saga.handlers (
    id text NOT NULL COLLATE pg_catalog."C",
    manifest jsonb NOT NULL,
    seen jsonb[] DEFAULT '{}'::jsonb[] NOT NULL,
    state saga.handler_state DEFAULT 'active'::saga.handler_state NOT NULL,
    since timestamp with time zone DEFAULT saga.now() NOT NULL
);

CREATE SEQUENCE saga.line_order
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE saga.migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);

CREATE SEQUENCE saga.outbox_order
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

CREATE TABLE saga.outbox (
    id bigint DEFAULT nextval('saga.outbox_order'::regclass) NOT NULL,
    at timestamp with time zone DEFAULT saga.now() NOT NULL,
    topic text NOT NULL COLLATE pg_catalog."C",
    events text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='1000', autovacuum_vacuum_cost_delay='0', vacuum_truncate='false');

CREATE TABLE saga.partitions (
    topic text NOT NULL,
    partition integer NOT NULL,
    first_offset bigint NOT NULL,
    starts integer NOT NULL
);

CREATE VIEW saga.step_names AS
 SELECT h.id AS handler,
    (COALESCE(s.manifest, h.manifest) ->> 'label'::text) AS step_name,
        CASE
            WHEN (s.id IS NULL) THEN 'action'::text
            ELSE 'compensation'::text
        END AS step_type,
    ((h.manifest ->> 'retries'::text))::bigint AS retries,
    (((h.manifest ->> 'role'::text) <> 'handler'::text) OR (jsonb_array_length((h.manifest -> 'takes'::text)) > 1)) AS once
   FROM (saga.handlers h
     LEFT JOIN saga.handlers s ON ((s.id = (h.manifest ->> 'undoes'::text))));

CREATE VIEW saga.retries AS
 SELECT h.id AS saga_id,
    r.step_name,
    r.retry_count,
    r.last_retry_at,
    r.max_retries,
    r.step_type
   FROM saga.heads h,
    LATERAL ( SELECT n.step_name,
            (count(*) FILTER (WHERE (j.outcome = ANY (ARRAY['failed'::saga.outcome, 'retried'::saga.outcome]))))::integer AS retry_count,
            max(j.at) AS last_retry_at,
            max(n.retries) FILTER (WHERE (n.step_type = 'action'::text)) AS max_retries,
            n.step_type
           FROM (saga.journal j
             JOIN saga.step_names n USING (handler))
          WHERE ((j.saga = h.id) AND (j.outcome <> ALL (ARRAY['noted'::saga.outcome, 'skipped'::saga.outcome, 'fenced'::saga.outcome])))
          GROUP BY n.step_name, n.step_type
         HAVING bool_or((j.outcome = ANY (ARRAY['failed'::saga.outcome, 'retried'::saga.outcome])))) r;

CREATE VIEW saga.sagas AS
 SELECT h.id AS saga_id,
    NULLIF(h.kind, ''::text) AS saga_type,
        CASE
            WHEN t.stuck THEN 'stuck'::text
            WHEN (t.undoing AND (h.status <> 'completed'::saga.status)) THEN 'compensating'::text
            ELSE (h.status)::text
        END AS status,
    ( SELECT n.step_name
           FROM (saga.journal j
             JOIN saga.step_names n USING (handler))
          WHERE ((j.saga = h.id) AND (j.outcome <> ALL (ARRAY['noted'::saga.outcome, 'skipped'::saga.outcome, 'fenced'::saga.outcome])) AND (j.handler <> ALL (ARRAY[(h.kind || '.start'::text), (h.kind || '.finish'::text)])))
          ORDER BY j.seq DESC
         LIMIT 1) AS last_step,
    COALESCE(( SELECT (((saga.to_jsonb(j.emitted) -> 0) -> 'data'::text) -> 'context'::text)
           FROM saga.journal j
          WHERE ((j.saga = h.id) AND starts_with(j.handler, (h.kind || '.'::text)) AND (j.emitted IS NOT NULL))
          ORDER BY j.seq DESC
         LIMIT 1), ( SELECT COALESCE(saga.to_jsonb(j.data), ((saga.to_jsonb(j.emitted) -> 0) -> 'data'::text)) AS "coalesce"
           FROM saga.journal j
          WHERE ((j.saga = h.id) AND (COALESCE(j.data, j.emitted) IS NOT NULL))
          ORDER BY j.seq
         LIMIT 1)) AS data,
    h.started_at AS created_at,
    GREATEST(h.started_at, h.ended_at, ( SELECT j.at
           FROM saga.journal j
          WHERE (j.saga = h.id)
          ORDER BY j.seq DESC
         LIMIT 1)) AS updated_at
   FROM saga.heads h,
    LATERAL saga.trouble(h.id, '{}'::text[]) t(stuck, undoing)
  WHERE (h.status <> 'purged'::saga.status);

CREATE TABLE saga.service (
    one boolean DEFAULT true NOT NULL,
    name text NOT NULL,
    version bigint DEFAULT 0 NOT NULL,
    changed_at timestamp with time zone DEFAULT saga.now() NOT NULL,
    CONSTRAINT one_service_per_database CHECK (one)
);

CREATE TABLE saga.set_aside (
    id bigint DEFAULT nextval('saga.outbox_order'::regclass) NOT NULL,
    at timestamp with time zone NOT NULL,
    due timestamp with time zone,
    topic text NOT NULL COLLATE pg_catalog."C",
    saga text NOT NULL COLLATE pg_catalog."C",
    events text NOT NULL,
    error text
);

CREATE VIEW saga.steps AS
 SELECT h.id AS saga_id,
    s.step_name,
    s.step_type,
    s.status,
    s.executed_at,
    s.parameters,
    s.error_message
   FROM saga.heads h,
    LATERAL ( SELECT steps.step_name,
            steps.step_type,
                CASE
                    WHEN ((steps.step_type = 'action'::text) AND (steps.undo IS NOT NULL)) THEN
                    CASE steps.undo
                        WHEN 'completed'::text THEN 'compensated'::text
                        ELSE 'compensating'::text
                    END
                    ELSE steps.status
                END AS status,
            steps.executed_at,
                CASE
                    WHEN (steps.of_flow AND (steps.parameters ? 'context'::text)) THEN (steps.parameters -> 'context'::text)
                    ELSE steps.parameters
                END AS parameters,
            steps.error_message
           FROM ( SELECT runs.step_name,
                    runs.step_type,
                    runs.run,
                    runs.status,
                    runs.executed_at,
                    runs.parameters,
                    runs.error_message,
                    runs.of_flow,
                    min(runs.status) FILTER (WHERE (runs.step_type = 'compensation'::text)) OVER (PARTITION BY runs.step_name, runs.run) AS undo
                   FROM ( SELECT n.step_name,
                            n.step_type,
                                CASE
                                    WHEN n.once THEN f.key
                                    ELSE f.event_id
                                END AS run,
                            (array_agg(f.status ORDER BY f.rank DESC))[1] AS status,
                            max(f.at) AS executed_at,
                            (array_agg(f.data ORDER BY f.at, f.rank) FILTER (WHERE (f.data IS NOT NULL)))[1] AS parameters,
                            (array_agg(f.error ORDER BY f.rank DESC) FILTER (WHERE (f.error IS NOT NULL)))[1] AS error_message,
                            bool_or((starts_with(f.handler, (h.kind || '.'::text)) OR starts_with(f.handler, (('undo:'::text || h.kind) || '.'::text)))) AS of_flow
                           FROM (saga.step_facts(h.id, h.kind, (h.status = 'running'::saga.status)) f(handler, key, event_id, rank, status, at, data, error)
                             JOIN saga.step_names n USING (handler))
                          WHERE (f.handler <> ALL (ARRAY[(h.kind || '.start'::text), (h.kind || '.finish'::text)]))
                          GROUP BY n.step_name, n.step_type,
                                CASE
                                    WHEN n.once THEN f.key
                                    ELSE f.event_id
                                END) runs) steps) s
  WHERE (h.status <> 'purged'::saga.status);

CREATE TABLE saga.topics (
    name text NOT NULL,
    first_seen timestamp with time zone NOT NULL,
    founding boolean NOT NULL,
    start timestamp with time zone,
    start_offsets bigint[],
    topic_id text
);
