-- The state that handlers keep for each saga. Both functions need the sagas' locks.

-- `place` is that of the saga in `sagas`, from 0.
CREATE OR REPLACE FUNCTION saga.read_states(sagas text[])
RETURNS TABLE (place integer, name text, value text) LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT w.n::integer - 1, s.name, s.value FROM unnest(sagas) WITH ORDINALITY w (saga, n),
        LATERAL (SELECT * FROM saga.states f WHERE f.saga = w.saga OFFSET 0) s;
END $$;

CREATE OR REPLACE FUNCTION saga.save_states(sagas text[], names text[], texts text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO saga.states (saga, name, value) SELECT unnest(sagas), unnest(names), unnest(texts)
    ON CONFLICT (saga, name) DO UPDATE SET value = excluded.value;
END $$;
