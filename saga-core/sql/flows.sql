-- Flows that are defined in SQL. The worker runs them.

-- Workers see a definition only once it commits, so their time to reload counts from then.
CREATE OR REPLACE FUNCTION saga.stamp_flow() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE saga.flows f SET defined_at = saga.now() WHERE f.name = NEW.name;
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION saga.invalid(message text, VARIADIC arguments text[] DEFAULT '{}') RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format(message, VARIADIC arguments);
END $$;

CREATE OR REPLACE FUNCTION saga.check_name(name text) RETURNS void LANGUAGE sql AS $$
    SELECT saga.invalid('the name %L must be 1 to 63 ASCII letters, digits, spaces, _ and -', name)
    WHERE coalesce(name, '') COLLATE "C" !~ '^[A-Za-z0-9_ -]{1,63}$'
$$;

-- Finds a routine as a CALL would now. The worker's search_path then plays no part.
CREATE OR REPLACE FUNCTION saga.find_routine(written text) RETURNS jsonb LANGUAGE plpgsql AS $$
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

-- One field of a step, checked and in its stored form.
CREATE OR REPLACE FUNCTION saga.read_field(field text, value jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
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
END $$;

CREATE OR REPLACE FUNCTION saga.read_step(step jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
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

-- Refuses a change that could strand an unfinished saga, and retires the handlers that it drops.
CREATE OR REPLACE FUNCTION saga.leave_steps(flow text, steps jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    lost text;
BEGIN
    -- Waits for starts that have yet to commit.
    PERFORM pg_advisory_xact_lock(saga.lock_class(7362), hashtext(flow));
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

-- Declares a handler ahead of the worker, so that events which come before it has reloaded are kept.
CREATE OR REPLACE FUNCTION saga.expect_events(handler text, label text, takes jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO saga.handlers AS h (id, manifest)
    VALUES (handler, jsonb_strip_nulls(jsonb_build_object('id', handler, 'label', label, 'role', 'step', 'takes', takes,
        'only_for', CASE WHEN label <> 'start' THEN split_part(handler, '.', 1) END)))
    ON CONFLICT (id) DO UPDATE SET manifest = h.manifest || jsonb_build_object('takes', takes),
        state = CASE h.state WHEN 'retired' THEN 'active' ELSE h.state END;
    INSERT INTO saga.event_types (name, topic, starts)
    SELECT e->>'name', '', e->>'starts' FROM jsonb_path_query(takes, '$[*][*]') e ON CONFLICT DO NOTHING;
$$;

-- Defines a flow, or changes it. Says whether anything changed.
CREATE OR REPLACE FUNCTION saga.define_flow(flow text, steps jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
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
    PERFORM pg_advisory_xact_lock(saga.lock_class(7360), 0);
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

-- Removes a flow whose sagas have all ended. Says whether there was one.
CREATE OR REPLACE FUNCTION saga.drop_flow(flow text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(saga.lock_class(7360), 0);
    PERFORM saga.leave_steps(flow, '[]');
    DELETE FROM saga.flows f WHERE f.name = flow;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE saga.service SET version = version + 1, changed_at = saga.now();
    RETURN true;
END $$;
