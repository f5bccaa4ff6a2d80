-- The hotel's flow `tour`, written in SQL for the worker.

CREATE FUNCTION reserve(saga_id text, context jsonb) RETURNS jsonb LANGUAGE sql AS $$
    SELECT record(saga_id, 'reserve');
    SELECT '{"reserve": 14}'::jsonb;
$$;

CREATE PROCEDURE undo_reserve(saga_id text, context jsonb) LANGUAGE sql AS $$
    SELECT record(saga_id, 'undo reserve')
$$;

CREATE PROCEDURE hire_guide(saga_id text, context jsonb) LANGUAGE sql AS $$
    SELECT record(saga_id, 'hire guide')
$$;

CREATE PROCEDURE dismiss_guide(saga_id text, context jsonb) LANGUAGE sql AS $$
    SELECT record(saga_id, 'dismiss guide')
$$;

CREATE PROCEDURE depart(saga_id text, context jsonb) LANGUAGE sql AS $$
    SELECT record(saga_id, 'depart from seat ' || (context->>'reserve'))
$$;

SELECT saga.define_flow('tour', '[
    {"action": "reserve", "compensation": "undo_reserve"},
    {"action": "hire_guide", "compensation": "dismiss_guide", "retries": 1000},
    {"name": "pay", "wait_for": "Paid", "refusal": "Declined", "timeout": "99 years"},
    {"name": "wait", "sleep_until": "leaves"},
    {"action": "depart"}
]');
