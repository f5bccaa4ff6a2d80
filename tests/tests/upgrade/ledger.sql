-- One row for each thing that a handler did. Nothing is unique, so a repeat shows.
CREATE TABLE ledger (
    number bigint GENERATED ALWAYS AS IDENTITY,
    saga text NOT NULL,
    entry text NOT NULL,
    -- The idempotency key, if it was an outside call.
    key text
);

-- The entries at which handlers misbehave.
CREATE TABLE faults (
    saga text NOT NULL,
    entry text NOT NULL,
    kind text NOT NULL CHECK (kind IN ('error', 'permanent', 'hang'))
);

-- Raises an `error` itself, and returns the other kinds of fault for the caller to act out.
CREATE FUNCTION record(of_saga text, what text, call_key text DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fault text := (SELECT kind FROM faults WHERE saga = of_saga AND entry = what);
BEGIN
    IF fault = 'error' THEN
        RAISE '% does not work for now', what;
    END IF;
    INSERT INTO ledger (saga, entry, key) VALUES (of_saga, what, call_key);
    RETURN fault;
END $$;
