-- What programs call from SQL, inside their own transactions.

-- The limits of saga_core::limits.
CREATE OR REPLACE FUNCTION saga.check_id(what text, id text) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF coalesce(id, '') = '' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the %s is empty', what);
    ELSIF octet_length(id) > 255 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the %s has %s bytes, and the limit is 255', what, octet_length(id));
    ELSIF id COLLATE "C" ~ E'[\\u0001-\\u001f\\u007f-\\u009f]' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('the %s holds a control character', what);
    END IF;
END $$;

-- Emits an event of a type that the service declares. It is sent, or handled, if and only if the
-- caller's transaction commits. A local event with a `delay` is a timer.
CREATE OR REPLACE FUNCTION saga.emit(saga_id text, event_type text, data jsonb DEFAULT '{}', delay interval DEFAULT NULL,
    traceparent text DEFAULT NULL, tracestate text DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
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
    PERFORM saga.add_events(saga_id, ARRAY[json_strip_nulls(json_build_object(
        'id', gen_random_uuid(), 'type', event_type, 'topic', nullif(types[1].topic, ''),
        'starts', types[1].starts, 'ends', types[1].ends,
        'due', CASE WHEN delay IS NOT NULL THEN json_build_object('after', ceil(extract(epoch FROM delay) * 1000)::bigint) END
    ))], ARRAY[written], '[]', json_build_object('traceparent', traceparent, 'tracestate', tracestate));
END $$;

-- Gives a local event to a saga that exists, such as a flow that waits for it or soon will.
CREATE OR REPLACE FUNCTION saga.wake(saga_id text, event_type text, data jsonb DEFAULT '{}')
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM saga.find_heads(ARRAY[saga_id])) THEN
        RAISE no_data_found USING MESSAGE = format('there is no saga %L to wake', saga_id);
    ELSIF EXISTS (SELECT FROM saga.event_types t WHERE t.name = event_type AND t.topic <> '') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('%s has a topic: send it with saga.emit', event_type);
    END IF;
    PERFORM saga.emit(saga_id, event_type, data);
END $$;

-- Starts a flow, and says whether this call did. The same id and input again start nothing.
CREATE OR REPLACE FUNCTION saga.start_flow(flow text, saga_id text, input jsonb DEFAULT '{}',
    traceparent text DEFAULT NULL, tracestate text DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    start text := flow || '.start';
    head saga.heads;
    before jsonb;
BEGIN
    PERFORM saga.check_id('saga id', saga_id);
    PERFORM pg_advisory_xact_lock_shared(saga.lock_class(7362), hashtext(flow));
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
END $$;
