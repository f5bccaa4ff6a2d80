CREATE TYPE order_status AS ENUM ('pending', 'confirmed', 'cancelled');

CREATE TABLE orders (
    id           uuid PRIMARY KEY,
    -- The order of arrival. An id that derives from an idempotency key says nothing about it.
    number       bigint GENERATED ALWAYS AS IDENTITY,
    created_at   timestamptz NOT NULL DEFAULT now(),
    amount_cents bigint NOT NULL,
    -- `pending` is the saga's semantic lock. An order leaves it once, for good.
    status       order_status NOT NULL DEFAULT 'pending',
    reason       text,
    customer_id  text COLLATE "C" NOT NULL,
    items        text NOT NULL, -- JSON, which is only ever read whole
    CONSTRAINT only_cancelled_orders_have_a_reason CHECK ((status = 'cancelled') = (reason IS NOT NULL))
);

-- The default compression of a long order costs more than the rest of storing it.
DO $$
BEGIN
    ALTER TABLE orders ALTER items SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN
    NULL;
END $$;

CREATE INDEX orders_by_status ON orders (status, number);

-- These are functions for the sake of their SET clauses. A plan is made once per connection, and
-- one made while the table was small would otherwise go on reading all of it.

-- Ends those of the orders that are pending, and gives (id, true) for each. If some were not,
-- it also gives (id, false) for all that exist. Each order's saga is locked, so no two callers
-- meet on a row.
CREATE FUNCTION end_orders(ids uuid[], outcome order_status, reasons text[])
RETURNS TABLE (order_id uuid, ended boolean)
LANGUAGE plpgsql
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    changed integer;
BEGIN
    -- IS TRUE keeps the planner off the index by status.
    RETURN QUERY
    UPDATE orders SET
        status = outcome,
        reason = CASE WHEN outcome = 'cancelled' THEN reasons[array_position(ids, id)] END
    WHERE id = ANY (ids) AND (status = 'pending') IS TRUE
    RETURNING id, true;

    GET DIAGNOSTICS changed = ROW_COUNT;
    IF changed < cardinality(ids) THEN
        RETURN QUERY SELECT id, false FROM orders WHERE id = ANY (ids);
    END IF;
END $$;

CREATE FUNCTION find_order(wanted uuid) RETURNS SETOF orders
LANGUAGE plpgsql STABLE
SET enable_seqscan = off
AS $$ BEGIN
    RETURN QUERY SELECT * FROM orders WHERE id = wanted;
END $$;

-- The newest orders below a number, of one status or of all: a short index scan per status.
CREATE FUNCTION list_orders(wanted order_status, below bigint, size bigint) RETURNS SETOF orders
LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
SET jit = off
AS $$ BEGIN
    RETURN QUERY
    SELECT page.*
    FROM unnest(enum_range(NULL::order_status)) AS listed (status), LATERAL (
        SELECT * FROM orders o WHERE o.status = listed.status AND o.number < below
        ORDER BY o.number DESC LIMIT size
    ) page
    WHERE wanted IS NULL OR listed.status = wanted
    ORDER BY page.number DESC LIMIT size;
END $$;
