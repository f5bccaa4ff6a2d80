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

CREATE TYPE public.order_status AS ENUM (
    'pending',
    'confirmed',
    'cancelled'
);

CREATE FUNCTION public.end_orders(ids uuid[], outcome public.order_status, reasons text[]) RETURNS TABLE(order_id uuid, ended boolean)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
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

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.orders (
    id uuid NOT NULL,
    number bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    amount_cents bigint NOT NULL,
    status public.order_status DEFAULT 'pending'::public.order_status NOT NULL,
    reason text,
    customer_id text NOT NULL COLLATE pg_catalog."C",
    items text NOT NULL,
    CONSTRAINT only_cancelled_orders_have_a_reason CHECK (((status = 'cancelled'::public.order_status) = (reason IS NOT NULL)))
);

CREATE FUNCTION public.find_order(wanted uuid) RETURNS SETOF public.orders
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    AS $$ BEGIN
    RETURN QUERY SELECT * FROM orders WHERE id = wanted;
END $$;

CREATE FUNCTION public.list_orders(wanted public.order_status, below bigint, size bigint) RETURNS SETOF public.orders
    LANGUAGE plpgsql STABLE
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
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

CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);

ALTER TABLE public.orders ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.orders_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

INSERT INTO public._sqlx_migrations VALUES
	(1, 'orders', '2027-01-02 14:32:19.90701+00', true, '\x91ebfcac45eca064bdf90b41326e6a4fd56ab1191c1d5144fb10e559c769313c3694512e4d77d14f31b96abf71c37e3f', 9786496);

INSERT INTO public.orders OVERRIDING SYSTEM VALUE VALUES
	('9e33d767-5acb-85fa-b964-c787b4a67630', 1, '2027-01-02 14:32:23.53435+00', 10000, 'confirmed', NULL, 'confirmed', '[{"sku":"confirmed","quantity":2}]'),
	('63009f87-782e-8e90-b432-655ebd6b67e2', 2, '2027-01-02 14:32:23.590571+00', 10000, 'confirmed', NULL, 'purged', '[{"sku":"purged","quantity":2}]'),
	('962bccf0-1078-83ec-805c-a9f78bf26632', 3, '2027-01-02 14:32:23.631461+00', 10000, 'cancelled', 'out_of_stock', 'rejected', '[{"sku":"rejected","quantity":11}]'),
	('f4504db9-5e23-80ef-afed-483077a57067', 4, '2027-01-02 14:32:23.647707+00', 100001, 'cancelled', 'insufficient_funds', 'compensated', '[{"sku":"compensated","quantity":2}]'),
	('d880d41f-f20f-8956-b089-a126717f1826', 5, '2027-01-02 14:32:24.420058+00', 10000, 'pending', NULL, 'dead', '[{"sku":"dead","quantity":2}]'),
	('efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 6, '2027-01-02 14:32:34.118199+00', 10000, 'cancelled', 'requested', 'half-undone', '[{"sku":"half-undone","quantity":2}]'),
	('0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 7, '2027-01-02 14:32:35.788873+00', 100001, 'pending', NULL, 'undo-paused', '[{"sku":"undo-paused","quantity":2}]'),
	('8d78cefd-0628-83fe-a5f5-6ab14150c1b7', 8, '2027-01-02 14:32:36.059722+00', 10000, 'pending', NULL, 'too-large', '[{"sku":"P-a667723c63074121ab4c83dc610dfbf0","quantity":2},{"sku":"P-c1b9be70e9544c2f9621cb3d87479786","quantity":2},{"sku":"P-ce48b520e1d747b3b0499aa9ec3cfb42","quantity":2},{"sku":"P-65f13e2b424a46b08f8d51b2fcea8cef","quantity":2},{"sku":"P-bf06f0a499af49c1b414f3485a39a128","quantity":2},{"sku":"P-74e1fd9b9cdb49338e6b68b632096b08","quantity":2},{"sku":"P-7e65fb69903d40808b79e2a29fa36fff","quantity":2},{"sku":"P-5d34781fd6db4e57a48b48ae9b2e24a9","quantity":2},{"sku":"P-419aecde6b9e4c1eb3b593c71a45d849","quantity":2},{"sku":"P-3a684702f1f14bd3a0f3d19895706e95","quantity":2},{"sku":"P-7093842f7b43498c8ce79fb9ad7a1e26","quantity":2},{"sku":"P-fc8f61f12a2341dcaaabc75e558159cb","quantity":2},{"sku":"P-0303620045714fd98ac865d813eb5b8f","quantity":2},{"sku":"P-bd043a5106cb4cf7bc663d99e0dd5647","quantity":2},{"sku":"P-2a724ac74aa84823a0d15ae5cc05f7c2","quantity":2},{"sku":"P-8f7503da20ce464aa1818cd3a6690d85","quantity":2},{"sku":"P-eadcc1906e8e4487bf7c72d23f26b5d6","quantity":2},{"sku":"P-adbff9a6b1604fea85e8f6c5e6cfc2a3","quantity":2},{"sku":"P-27b86b57afeb47358d20ac48229046c1","quantity":2},{"sku":"P-5e17bcdf1fd84edc82a7f3ef8ca2cb0f","quantity":2},{"sku":"P-00056d1a526c4a279738e398cb5965a3","quantity":2},{"sku":"P-9be3e74eb5ad4103bf54d67519815986","quantity":2},{"sku":"P-a468fc01ceb9416e9d28e745794c8abe","quantity":2},{"sku":"P-0e71592ab41b46c38e656324651c0b7a","quantity":2},{"sku":"P-e72c7f60f5904c6d8ef82d60cb93a52a","quantity":2},{"sku":"P-304821ce2a084e008a5b0b3c0fae2a94","quantity":2},{"sku":"P-c895e85dca444b86af1f51ffeedc21b6","quantity":2},{"sku":"P-e387794b0d0041828d04bea740a05e32","quantity":2},{"sku":"P-87a2ddea66ab4d4cb11dd2e445fdf862","quantity":2},{"sku":"P-df6de668289641ab81910040b7bc323a","quantity":2},{"sku":"P-eb8a64e61e474cc38c44d6d89decf822","quantity":2},{"sku":"P-37365fa71d0246bdaf113a86f14385f7","quantity":2},{"sku":"P-58fe6580d88f452397dad200b71d164c","quantity":2},{"sku":"P-6831a8b8300e41bf9dd5a52c9e25adf9","quantity":2},{"sku":"P-eb7963b49cc44c128b6098dd68080f23","quantity":2},{"sku":"P-c4ea8754663442388d3fbe49b1c2038b","quantity":2},{"sku":"P-6aa5f0b5610a4c86a72c8bd33d4eb1cc","quantity":2},{"sku":"P-700742848b464806a1e7239f6c7212ea","quantity":2},{"sku":"P-7f29541a404346e192ef6c7f57a8cb24","quantity":2},{"sku":"P-87c4e29c9608446190bef403c1cc58d4","quantity":2},{"sku":"P-c84c46ac012745a9bd040ec5803e54c2","quantity":2},{"sku":"P-6dfeb39e7b7d439b95c9ed3b363a5ef6","quantity":2},{"sku":"P-965cfc93962a46c7bd45580a2d511330","quantity":2},{"sku":"P-b9778818e1054bd5b9d08ba8b3cc51a2","quantity":2},{"sku":"P-eb834229ee5448f8ba2b27a6be953d7f","quantity":2},{"sku":"P-6ac658e762694d6cbfb84cf7dad945e7","quantity":2},{"sku":"P-c001cff1dc3e4d8ba47a540a21c3cfeb","quantity":2},{"sku":"P-28087baa7bc44712ae6ae36288635ab8","quantity":2},{"sku":"P-8b095626efd645ffa07e4097b540acc6","quantity":2},{"sku":"P-33f29249f61e4628b5451f0d85c0f30c","quantity":2},{"sku":"P-e7e3658333684a88bad82d55b0200716","quantity":2},{"sku":"P-365e0b381b134b9eb1eb083039785e72","quantity":2},{"sku":"P-8f3941ee527d4d5aaac37e2302981b86","quantity":2},{"sku":"P-c5ba17519e9740fda36687523e57c820","quantity":2},{"sku":"P-9c3c88f51b034807a553a7792e042ce8","quantity":2},{"sku":"P-500b4783d02a48b28e6214640ea1206e","quantity":2},{"sku":"P-ae099913296a45d89155892485dcd929","quantity":2},{"sku":"P-55b449abaf9f42a08df4e2610de946ec","quantity":2},{"sku":"P-b598d1cbe31d4af6a83737458c5398bd","quantity":2},{"sku":"P-947b8a8c7e984d7d9631c0e5a5dcbd38","quantity":2}]'),
	('47fc6178-cc39-881a-8aa6-9021a3ac822d', 9, '2027-01-02 14:32:37.117596+00', 10000, 'pending', NULL, 'paused', '[{"sku":"paused","quantity":2}]'),
	('b7c342f7-00b0-86be-95b7-b104b5ab845d', 10, '2027-01-02 14:32:38.032433+00', 10000, 'pending', NULL, 'unread', '[{"sku":"unread","quantity":2}]'),
	('a3d92728-0ef4-8446-927d-5983575cfca7', 11, '2027-01-02 14:32:38.693122+00', 10000, 'pending', NULL, 'unsent', '[{"sku":"unsent","quantity":2}]'),
	('c3a1d857-a501-82c0-9139-cf9c2a2e1ffa', 12, '2027-01-02 14:32:38.818067+00', 10000, 'pending', NULL, 'overdue', '[{"sku":"overdue","quantity":2}]');

SELECT pg_catalog.setval('public.orders_number_seq', 12, true);

ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);

CREATE INDEX orders_by_status ON public.orders USING btree (status, number);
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

INSERT INTO saga.actions OVERRIDING SYSTEM VALUE VALUES
	(1, '2027-01-02 14:32:24.386611+00', 'forget', 'the saga 63009f87-782e-8e90-b432-655ebd6b67e2', 'operator', NULL),
	(2, '2027-01-02 14:32:33.109745+00', 'pause', 'the handler confirm_order', 'operator', NULL),
	(3, '2027-01-02 14:32:34.24791+00', 'resume', 'the handler confirm_order', 'operator', NULL);

INSERT INTO saga.created VALUES
	('table public._sqlx_migrations'),
	('sequence public.orders_number_seq'),
	('table public.orders'),
	('function public.end_orders(pg_catalog.uuid[],public.order_status,pg_catalog.text[])'),
	('function public.find_order(pg_catalog.uuid)'),
	('function public.list_orders(public.order_status,bigint,bigint)');

INSERT INTO saga.duties VALUES
	('handler:StockRejected', 'inventory.events', 'StockRejected', '2027-01-02 14:32:20.121654+00'),
	('handler:StockRejected', 'inventory.events', 'StockRestored', '2027-01-02 14:32:20.121711+00'),
	('handler:PaymentCompleted', 'payment.events', 'PaymentCompleted', '2027-01-02 14:32:20.121996+00');

INSERT INTO saga.event_types VALUES
	('CancelOrder', '', NULL, NULL),
	('OrderCancelled', 'order.events', NULL, 'compensated'),
	('OrderConfirmed', 'order.events', NULL, 'completed'),
	('OrderCreated', 'order.events', 'order', NULL),
	('OrderOverdue', '', NULL, NULL),
	('PlaceOrder', '', NULL, NULL);

INSERT INTO saga.handlers VALUES
	('handler:StockRejected', '{"id": "handler:StockRejected", "role": "handler", "emits": [[{"event": {"ends": "compensated", "name": "OrderCancelled", "topic": "order.events"}}], []], "label": "reject_order", "takes": [[{"name": "StockRejected", "topic": "inventory.events"}, {"name": "StockRestored", "topic": "inventory.events"}]], "retries": 3}', '{"[[{\"name\": \"StockRejected\", \"topic\": \"inventory.events\"}, {\"name\": \"StockRestored\", \"topic\": \"inventory.events\"}]]"}', 'active', '2027-01-02 14:32:20.121087+00'),
	('handler:OrderOverdue', '{"id": "handler:OrderOverdue", "role": "handler", "emits": [[{"event": {"ends": "compensated", "name": "OrderCancelled", "topic": "order.events"}}], []], "label": "expire_order", "takes": [[{"name": "OrderOverdue"}]], "retries": 3}', '{"[[{\"name\": \"OrderOverdue\"}]]"}', 'active', '2027-01-02 14:32:20.121181+00'),
	('handler:CancelOrder', '{"id": "handler:CancelOrder", "role": "handler", "emits": [[{"event": {"ends": "compensated", "name": "OrderCancelled", "topic": "order.events"}}], []], "label": "cancel_order", "takes": [[{"name": "CancelOrder"}]], "retries": 3}', '{"[[{\"name\": \"CancelOrder\"}]]"}', 'active', '2027-01-02 14:32:20.121187+00'),
	('handler:PlaceOrder', '{"id": "handler:PlaceOrder", "role": "handler", "emits": [[{"event": {"name": "OrderCreated", "topic": "order.events", "starts": "order"}}, {"event": {"name": "OrderOverdue"}, "timer": true}]], "label": "place_order", "takes": [[{"name": "PlaceOrder"}]], "retries": 3}', '{"[[{\"name\": \"PlaceOrder\"}]]"}', 'active', '2027-01-02 14:32:20.12119+00'),
	('handler:PaymentCompleted', '{"id": "handler:PaymentCompleted", "role": "handler", "emits": [[{"event": {"ends": "completed", "name": "OrderConfirmed", "topic": "order.events"}}], []], "label": "confirm_order", "takes": [[{"name": "PaymentCompleted", "topic": "payment.events"}]], "retries": 3}', '{"[[{\"name\": \"PaymentCompleted\", \"topic\": \"payment.events\"}]]"}', 'active', '2027-01-02 14:32:20.121194+00');

INSERT INTO saga.heads VALUES
	('2027-01-02 14:32:23.535116+00', '2027-01-02 14:32:23.570045+00', 'completed', '9e33d767-5acb-85fa-b964-c787b4a67630', 'order'),
	('2027-01-02 14:32:23.631559+00', '2027-01-02 14:32:23.644105+00', 'compensated', '962bccf0-1078-83ec-805c-a9f78bf26632', 'order'),
	('2027-01-02 14:32:23.647759+00', '2027-01-02 14:32:23.674147+00', 'compensated', 'f4504db9-5e23-80ef-afed-483077a57067', 'order'),
	('2027-01-02 14:32:23.590666+00', '2027-01-02 14:32:23.618771+00', 'purged', '63009f87-782e-8e90-b432-655ebd6b67e2', 'order'),
	('2027-01-02 14:32:24.42198+00', NULL, 'running', 'd880d41f-f20f-8956-b089-a126717f1826', 'order'),
	('2027-01-02 14:32:34.118699+00', '2027-01-02 14:32:34.186316+00', 'compensated', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'order'),
	('2027-01-02 14:32:35.789156+00', NULL, 'running', '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'order'),
	('2027-01-02 14:32:36.059885+00', NULL, 'running', '8d78cefd-0628-83fe-a5f5-6ab14150c1b7', 'order'),
	('2027-01-02 14:32:37.118271+00', NULL, 'running', '47fc6178-cc39-881a-8aa6-9021a3ac822d', 'order'),
	('2027-01-02 14:32:38.032622+00', NULL, 'running', 'b7c342f7-00b0-86be-95b7-b104b5ab845d', 'order'),
	('2027-01-02 14:32:38.694382+00', NULL, 'running', 'a3d92728-0ef4-8446-927d-5983575cfca7', 'order'),
	('2027-01-02 14:32:38.819355+00', NULL, 'running', 'c3a1d857-a501-82c0-9139-cf9c2a2e1ffa', 'order');

INSERT INTO saga.journal VALUES
	('2027-01-02 14:32:23.537281+00', 1, 'done', '9e33d767-5acb-85fa-b964-c787b4a67630', 'handler:PlaceOrder', '', 'order', '01cbb27f-f640-81bf-a908-96164fbd372a', 'PlaceOrder', '{"customer_id":"confirmed","items":[{"sku":"confirmed","quantity":2}],"amount":"100.00"}', '[{"id":"e2b9a2c5-8613-852a-b72f-5965e097e489","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"9e33d767-5acb-85fa-b964-c787b4a67630","customer_id":"confirmed","items":[{"sku":"confirmed","quantity":2}],"amount":"100.00"}},{"id":"91df5d07-729b-81b4-9a21-65dd75d500c2","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:23.577277+00', 2, 'done', '9e33d767-5acb-85fa-b964-c787b4a67630', 'handler:PaymentCompleted', '', 'payment', '644d59ab-bbb3-88cc-9b53-e31a9cbba2de', 'PaymentCompleted', '{"order_id":"9e33d767-5acb-85fa-b964-c787b4a67630","customer_id":"confirmed","amount":"100.00"}', '[{"id":"db1452fb-ae55-8e95-84f9-5453ada9d46c","type":"OrderConfirmed","topic":"order.events","ends":"completed","data":{"order_id":"9e33d767-5acb-85fa-b964-c787b4a67630"}}]', NULL),
	('2027-01-02 14:32:23.632873+00', 1, 'done', '962bccf0-1078-83ec-805c-a9f78bf26632', 'handler:PlaceOrder', '', 'order', '665b5481-4335-8af4-887b-7eb20cba4160', 'PlaceOrder', '{"customer_id":"rejected","items":[{"sku":"rejected","quantity":11}],"amount":"100.00"}', '[{"id":"4e132908-d3ff-865e-973e-46c137c1db85","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"962bccf0-1078-83ec-805c-a9f78bf26632","customer_id":"rejected","items":[{"sku":"rejected","quantity":11}],"amount":"100.00"}},{"id":"0b74cf94-9ad9-8656-b44d-610f6e68a1df","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:23.645358+00', 2, 'done', '962bccf0-1078-83ec-805c-a9f78bf26632', 'handler:StockRejected', '', 'inventory', '87c2265a-8ebd-8331-b35b-fb344139129e', 'StockRejected', '{"order_id":"962bccf0-1078-83ec-805c-a9f78bf26632","reason":"out_of_stock","sku":"rejected"}', '[{"id":"c120dbe7-28e3-86e3-9e8d-f1b3c93ef314","type":"OrderCancelled","topic":"order.events","ends":"compensated","data":{"order_id":"962bccf0-1078-83ec-805c-a9f78bf26632","reason":"out_of_stock"}}]', NULL),
	('2027-01-02 14:32:23.648482+00', 1, 'done', 'f4504db9-5e23-80ef-afed-483077a57067', 'handler:PlaceOrder', '', 'order', '3f3c7cf0-ca8a-874c-b5ae-310ea014be38', 'PlaceOrder', '{"customer_id":"compensated","items":[{"sku":"compensated","quantity":2}],"amount":"1000.01"}', '[{"id":"7e18d66a-7c58-82d8-8960-2ec36a3d7c2c","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","customer_id":"compensated","items":[{"sku":"compensated","quantity":2}],"amount":"1000.01"}},{"id":"a1343dce-3d1c-85f4-bc40-51cc38be213a","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:23.67571+00', 2, 'done', 'f4504db9-5e23-80ef-afed-483077a57067', 'handler:StockRejected', '', 'inventory', '5304383d-a071-8a1f-9242-8d92e07575ab', 'StockRestored', '{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","reason":"insufficient_funds"}', '[{"id":"62aa5d08-617f-8f48-af6e-31423529b31b","type":"OrderCancelled","topic":"order.events","ends":"compensated","data":{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","reason":"insufficient_funds"}}]', NULL),
	('2027-01-02 14:32:24.42731+00', 1, 'done', 'd880d41f-f20f-8956-b089-a126717f1826', 'handler:PlaceOrder', '', 'order', '8c272ca8-3abe-8f60-84ea-426c87319ac7', 'PlaceOrder', '{"customer_id":"dead","items":[{"sku":"dead","quantity":2}],"amount":"100.00"}', '[{"id":"cf5968b0-1468-8862-a363-aac1677f38f4","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"d880d41f-f20f-8956-b089-a126717f1826","customer_id":"dead","items":[{"sku":"dead","quantity":2}],"amount":"100.00"}},{"id":"033ab763-bbdb-82a9-9990-cc45b22b0a11","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:34.121614+00', 1, 'done', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'handler:PlaceOrder', '', 'order', '6af1a1a4-cac8-890a-bd69-0bc3c96f11b7', 'PlaceOrder', '{"customer_id":"half-undone","items":[{"sku":"half-undone","quantity":2}],"amount":"100.00"}', '[{"id":"34293ada-1773-8fd0-bc51-c86af34d70ec","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","customer_id":"half-undone","items":[{"sku":"half-undone","quantity":2}],"amount":"100.00"}},{"id":"c7c979a6-b3cf-8016-adae-8ad0d16c721c","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:34.191954+00', 2, 'done', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'handler:CancelOrder', '', 'order', '01a2d6d1-0c8a-7580-ad14-2fc5661ed336', 'CancelOrder', '{}', '[{"id":"0cc21303-627e-8b43-9dd2-455b418f3f06","type":"OrderCancelled","topic":"order.events","ends":"compensated","data":{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","reason":"requested"}}]', NULL),
	('2027-01-02 14:32:34.427921+00', 3, 'done', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'handler:PaymentCompleted', '', 'payment', '72e5ce18-4adc-8e75-a628-0e13ac01f555', 'PaymentCompleted', '{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","customer_id":"half-undone","amount":"100.00"}', NULL, NULL),
	('2027-01-02 14:32:35.790854+00', 1, 'done', '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'handler:PlaceOrder', '', 'order', 'e7b5619d-3b53-8dae-851f-eb53dca73c9a', 'PlaceOrder', '{"customer_id":"undo-paused","items":[{"sku":"undo-paused","quantity":2}],"amount":"1000.01"}', '[{"id":"df00e8c1-472e-8444-b09a-6a31c699bd2b","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301","customer_id":"undo-paused","items":[{"sku":"undo-paused","quantity":2}],"amount":"1000.01"}},{"id":"48e8968b-af05-83f0-845d-2fe4d90760bd","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:36.063739+00', 1, 'done', '8d78cefd-0628-83fe-a5f5-6ab14150c1b7', 'handler:PlaceOrder', '', 'order', '964a8fcd-8e8a-8467-b152-fa6250e46f87', 'PlaceOrder', '{"customer_id":"too-large","items":[{"sku":"P-a667723c63074121ab4c83dc610dfbf0","quantity":2},{"sku":"P-c1b9be70e9544c2f9621cb3d87479786","quantity":2},{"sku":"P-ce48b520e1d747b3b0499aa9ec3cfb42","quantity":2},{"sku":"P-65f13e2b424a46b08f8d51b2fcea8cef","quantity":2},{"sku":"P-bf06f0a499af49c1b414f3485a39a128","quantity":2},{"sku":"P-74e1fd9b9cdb49338e6b68b632096b08","quantity":2},{"sku":"P-7e65fb69903d40808b79e2a29fa36fff","quantity":2},{"sku":"P-5d34781fd6db4e57a48b48ae9b2e24a9","quantity":2},{"sku":"P-419aecde6b9e4c1eb3b593c71a45d849","quantity":2},{"sku":"P-3a684702f1f14bd3a0f3d19895706e95","quantity":2},{"sku":"P-7093842f7b43498c8ce79fb9ad7a1e26","quantity":2},{"sku":"P-fc8f61f12a2341dcaaabc75e558159cb","quantity":2},{"sku":"P-0303620045714fd98ac865d813eb5b8f","quantity":2},{"sku":"P-bd043a5106cb4cf7bc663d99e0dd5647","quantity":2},{"sku":"P-2a724ac74aa84823a0d15ae5cc05f7c2","quantity":2},{"sku":"P-8f7503da20ce464aa1818cd3a6690d85","quantity":2},{"sku":"P-eadcc1906e8e4487bf7c72d23f26b5d6","quantity":2},{"sku":"P-adbff9a6b1604fea85e8f6c5e6cfc2a3","quantity":2},{"sku":"P-27b86b57afeb47358d20ac48229046c1","quantity":2},{"sku":"P-5e17bcdf1fd84edc82a7f3ef8ca2cb0f","quantity":2},{"sku":"P-00056d1a526c4a279738e398cb5965a3","quantity":2},{"sku":"P-9be3e74eb5ad4103bf54d67519815986","quantity":2},{"sku":"P-a468fc01ceb9416e9d28e745794c8abe","quantity":2},{"sku":"P-0e71592ab41b46c38e656324651c0b7a","quantity":2},{"sku":"P-e72c7f60f5904c6d8ef82d60cb93a52a","quantity":2},{"sku":"P-304821ce2a084e008a5b0b3c0fae2a94","quantity":2},{"sku":"P-c895e85dca444b86af1f51ffeedc21b6","quantity":2},{"sku":"P-e387794b0d0041828d04bea740a05e32","quantity":2},{"sku":"P-87a2ddea66ab4d4cb11dd2e445fdf862","quantity":2},{"sku":"P-df6de668289641ab81910040b7bc323a","quantity":2},{"sku":"P-eb8a64e61e474cc38c44d6d89decf822","quantity":2},{"sku":"P-37365fa71d0246bdaf113a86f14385f7","quantity":2},{"sku":"P-58fe6580d88f452397dad200b71d164c","quantity":2},{"sku":"P-6831a8b8300e41bf9dd5a52c9e25adf9","quantity":2},{"sku":"P-eb7963b49cc44c128b6098dd68080f23","quantity":2},{"sku":"P-c4ea8754663442388d3fbe49b1c2038b","quantity":2},{"sku":"P-6aa5f0b5610a4c86a72c8bd33d4eb1cc","quantity":2},{"sku":"P-700742848b464806a1e7239f6c7212ea","quantity":2},{"sku":"P-7f29541a404346e192ef6c7f57a8cb24","quantity":2},{"sku":"P-87c4e29c9608446190bef403c1cc58d4","quantity":2},{"sku":"P-c84c46ac012745a9bd040ec5803e54c2","quantity":2},{"sku":"P-6dfeb39e7b7d439b95c9ed3b363a5ef6","quantity":2},{"sku":"P-965cfc93962a46c7bd45580a2d511330","quantity":2},{"sku":"P-b9778818e1054bd5b9d08ba8b3cc51a2","quantity":2},{"sku":"P-eb834229ee5448f8ba2b27a6be953d7f","quantity":2},{"sku":"P-6ac658e762694d6cbfb84cf7dad945e7","quantity":2},{"sku":"P-c001cff1dc3e4d8ba47a540a21c3cfeb","quantity":2},{"sku":"P-28087baa7bc44712ae6ae36288635ab8","quantity":2},{"sku":"P-8b095626efd645ffa07e4097b540acc6","quantity":2},{"sku":"P-33f29249f61e4628b5451f0d85c0f30c","quantity":2},{"sku":"P-e7e3658333684a88bad82d55b0200716","quantity":2},{"sku":"P-365e0b381b134b9eb1eb083039785e72","quantity":2},{"sku":"P-8f3941ee527d4d5aaac37e2302981b86","quantity":2},{"sku":"P-c5ba17519e9740fda36687523e57c820","quantity":2},{"sku":"P-9c3c88f51b034807a553a7792e042ce8","quantity":2},{"sku":"P-500b4783d02a48b28e6214640ea1206e","quantity":2},{"sku":"P-ae099913296a45d89155892485dcd929","quantity":2},{"sku":"P-55b449abaf9f42a08df4e2610de946ec","quantity":2},{"sku":"P-b598d1cbe31d4af6a83737458c5398bd","quantity":2},{"sku":"P-947b8a8c7e984d7d9631c0e5a5dcbd38","quantity":2}],"amount":"100.00"}', '[{"id":"28957be0-74de-84b3-8430-7ac2cd65e49a","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"8d78cefd-0628-83fe-a5f5-6ab14150c1b7","customer_id":"too-large","items":[{"sku":"P-a667723c63074121ab4c83dc610dfbf0","quantity":2},{"sku":"P-c1b9be70e9544c2f9621cb3d87479786","quantity":2},{"sku":"P-ce48b520e1d747b3b0499aa9ec3cfb42","quantity":2},{"sku":"P-65f13e2b424a46b08f8d51b2fcea8cef","quantity":2},{"sku":"P-bf06f0a499af49c1b414f3485a39a128","quantity":2},{"sku":"P-74e1fd9b9cdb49338e6b68b632096b08","quantity":2},{"sku":"P-7e65fb69903d40808b79e2a29fa36fff","quantity":2},{"sku":"P-5d34781fd6db4e57a48b48ae9b2e24a9","quantity":2},{"sku":"P-419aecde6b9e4c1eb3b593c71a45d849","quantity":2},{"sku":"P-3a684702f1f14bd3a0f3d19895706e95","quantity":2},{"sku":"P-7093842f7b43498c8ce79fb9ad7a1e26","quantity":2},{"sku":"P-fc8f61f12a2341dcaaabc75e558159cb","quantity":2},{"sku":"P-0303620045714fd98ac865d813eb5b8f","quantity":2},{"sku":"P-bd043a5106cb4cf7bc663d99e0dd5647","quantity":2},{"sku":"P-2a724ac74aa84823a0d15ae5cc05f7c2","quantity":2},{"sku":"P-8f7503da20ce464aa1818cd3a6690d85","quantity":2},{"sku":"P-eadcc1906e8e4487bf7c72d23f26b5d6","quantity":2},{"sku":"P-adbff9a6b1604fea85e8f6c5e6cfc2a3","quantity":2},{"sku":"P-27b86b57afeb47358d20ac48229046c1","quantity":2},{"sku":"P-5e17bcdf1fd84edc82a7f3ef8ca2cb0f","quantity":2},{"sku":"P-00056d1a526c4a279738e398cb5965a3","quantity":2},{"sku":"P-9be3e74eb5ad4103bf54d67519815986","quantity":2},{"sku":"P-a468fc01ceb9416e9d28e745794c8abe","quantity":2},{"sku":"P-0e71592ab41b46c38e656324651c0b7a","quantity":2},{"sku":"P-e72c7f60f5904c6d8ef82d60cb93a52a","quantity":2},{"sku":"P-304821ce2a084e008a5b0b3c0fae2a94","quantity":2},{"sku":"P-c895e85dca444b86af1f51ffeedc21b6","quantity":2},{"sku":"P-e387794b0d0041828d04bea740a05e32","quantity":2},{"sku":"P-87a2ddea66ab4d4cb11dd2e445fdf862","quantity":2},{"sku":"P-df6de668289641ab81910040b7bc323a","quantity":2},{"sku":"P-eb8a64e61e474cc38c44d6d89decf822","quantity":2},{"sku":"P-37365fa71d0246bdaf113a86f14385f7","quantity":2},{"sku":"P-58fe6580d88f452397dad200b71d164c","quantity":2},{"sku":"P-6831a8b8300e41bf9dd5a52c9e25adf9","quantity":2},{"sku":"P-eb7963b49cc44c128b6098dd68080f23","quantity":2},{"sku":"P-c4ea8754663442388d3fbe49b1c2038b","quantity":2},{"sku":"P-6aa5f0b5610a4c86a72c8bd33d4eb1cc","quantity":2},{"sku":"P-700742848b464806a1e7239f6c7212ea","quantity":2},{"sku":"P-7f29541a404346e192ef6c7f57a8cb24","quantity":2},{"sku":"P-87c4e29c9608446190bef403c1cc58d4","quantity":2},{"sku":"P-c84c46ac012745a9bd040ec5803e54c2","quantity":2},{"sku":"P-6dfeb39e7b7d439b95c9ed3b363a5ef6","quantity":2},{"sku":"P-965cfc93962a46c7bd45580a2d511330","quantity":2},{"sku":"P-b9778818e1054bd5b9d08ba8b3cc51a2","quantity":2},{"sku":"P-eb834229ee5448f8ba2b27a6be953d7f","quantity":2},{"sku":"P-6ac658e762694d6cbfb84cf7dad945e7","quantity":2},{"sku":"P-c001cff1dc3e4d8ba47a540a21c3cfeb","quantity":2},{"sku":"P-28087baa7bc44712ae6ae36288635ab8","quantity":2},{"sku":"P-8b095626efd645ffa07e4097b540acc6","quantity":2},{"sku":"P-33f29249f61e4628b5451f0d85c0f30c","quantity":2},{"sku":"P-e7e3658333684a88bad82d55b0200716","quantity":2},{"sku":"P-365e0b381b134b9eb1eb083039785e72","quantity":2},{"sku":"P-8f3941ee527d4d5aaac37e2302981b86","quantity":2},{"sku":"P-c5ba17519e9740fda36687523e57c820","quantity":2},{"sku":"P-9c3c88f51b034807a553a7792e042ce8","quantity":2},{"sku":"P-500b4783d02a48b28e6214640ea1206e","quantity":2},{"sku":"P-ae099913296a45d89155892485dcd929","quantity":2},{"sku":"P-55b449abaf9f42a08df4e2610de946ec","quantity":2},{"sku":"P-b598d1cbe31d4af6a83737458c5398bd","quantity":2},{"sku":"P-947b8a8c7e984d7d9631c0e5a5dcbd38","quantity":2}],"amount":"100.00"}},{"id":"0c567f0b-6a2a-85b9-ad1f-fdbd3f0c382c","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:37.121539+00', 1, 'done', '47fc6178-cc39-881a-8aa6-9021a3ac822d', 'handler:PlaceOrder', '', 'order', 'da92df89-3793-8f9e-9229-45336f2cdb19', 'PlaceOrder', '{"customer_id":"paused","items":[{"sku":"paused","quantity":2}],"amount":"100.00"}', '[{"id":"25ce1f8d-544f-8251-a36e-73bd75e7cf8f","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"47fc6178-cc39-881a-8aa6-9021a3ac822d","customer_id":"paused","items":[{"sku":"paused","quantity":2}],"amount":"100.00"}},{"id":"dccdba4f-a229-8170-997f-b413b0101994","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:38.033702+00', 1, 'done', 'b7c342f7-00b0-86be-95b7-b104b5ab845d', 'handler:PlaceOrder', '', 'order', '20041572-0327-804f-a0fc-5e35f001637c', 'PlaceOrder', '{"customer_id":"unread","items":[{"sku":"unread","quantity":2}],"amount":"100.00"}', '[{"id":"a7fce6a6-dbbb-85f1-8f39-a529928716a9","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"b7c342f7-00b0-86be-95b7-b104b5ab845d","customer_id":"unread","items":[{"sku":"unread","quantity":2}],"amount":"100.00"}},{"id":"2aec310e-8890-8009-abd6-15ef66190e50","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:38.696287+00', 1, 'done', 'a3d92728-0ef4-8446-927d-5983575cfca7', 'handler:PlaceOrder', '', 'order', '3a6be418-a730-8abc-b017-4337330b3d4a', 'PlaceOrder', '{"customer_id":"unsent","items":[{"sku":"unsent","quantity":2}],"amount":"100.00"}', '[{"id":"61a62082-fbac-8b28-8f43-b128c9cbd907","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"a3d92728-0ef4-8446-927d-5983575cfca7","customer_id":"unsent","items":[{"sku":"unsent","quantity":2}],"amount":"100.00"}},{"id":"7517602d-d866-83f8-9f2d-c9a87ce33319","type":"OrderOverdue","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:38.821763+00', 1, 'done', 'c3a1d857-a501-82c0-9139-cf9c2a2e1ffa', 'handler:PlaceOrder', '', 'order', 'b489a2a6-c53d-87c9-a51f-6f3856bea513', 'PlaceOrder', '{"customer_id":"overdue","items":[{"sku":"overdue","quantity":2}],"amount":"100.00"}', '[{"id":"9219fbbb-88be-82f4-b161-62ff79a3ab92","type":"OrderCreated","topic":"order.events","starts":"order","data":{"order_id":"c3a1d857-a501-82c0-9139-cf9c2a2e1ffa","customer_id":"overdue","items":[{"sku":"overdue","quantity":2}],"amount":"100.00"}},{"id":"5d5b9ed8-118f-82c5-9cf8-3b6dfe27179b","type":"OrderOverdue","due":{"after":15000},"data":{}}]', NULL);

INSERT INTO saga.migrations VALUES
	(1, 'sagas', '2027-01-02 14:32:19.90701+00', true, '\x7cf376f183caf3f5baae8fe7648c635013a3858e4dec90fb0823c93fbdc97822e5aa4a8b247ba72894ccaa994fb22791', 75606045);

INSERT INTO saga.outbox VALUES
	(17, '2027-01-02 14:32:38.696595+00', 'order.events', '[{"saga":"a3d92728-0ef4-8446-927d-5983575cfca7","id":"61a62082-fbac-8b28-8f43-b128c9cbd907","type":"OrderCreated","cause":"3a6be418-a730-8abc-b017-4337330b3d4a","kind":"order","started":1798900358694382,"data":{"order_id":"a3d92728-0ef4-8446-927d-5983575cfca7","customer_id":"unsent","items":[{"sku":"unsent","quantity":2}],"amount":"100.00"}}]'),
	(18, '2027-01-02 14:32:38.821979+00', 'order.events', '[{"saga":"c3a1d857-a501-82c0-9139-cf9c2a2e1ffa","id":"9219fbbb-88be-82f4-b161-62ff79a3ab92","type":"OrderCreated","cause":"b489a2a6-c53d-87c9-a51f-6f3856bea513","kind":"order","started":1798900358819355,"data":{"order_id":"c3a1d857-a501-82c0-9139-cf9c2a2e1ffa","customer_id":"overdue","items":[{"sku":"overdue","quantity":2}],"amount":"100.00"}}]');

INSERT INTO saga.partitions VALUES
	('{TOPIC_PREFIX}inventory.events', 0, 0, 1),
	('{TOPIC_PREFIX}payment.events', 0, 0, 1),
	('{TOPIC_PREFIX}inventory.events', 1, 0, 1),
	('{TOPIC_PREFIX}payment.events', 1, 0, 1);

INSERT INTO saga.pending VALUES
	(-1194333745091570818, '2027-01-02 14:32:24.427453+00', '2126-01-03 08:32:24.427453+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, 'd880d41f-f20f-8956-b089-a126717f1826', 'handler:OrderOverdue', NULL, '', 'order', '033ab763-bbdb-82a9-9990-cc45b22b0a11', 'OrderOverdue', '{"time":"2027-01-02T14:32:24.42198Z","cause":"8c272ca8-3abe-8f60-84ea-426c87319ac7"}', '\x7b7d', NULL),
	(-8577113643504322419, '2027-01-02 14:32:35.790913+00', '2126-01-03 08:32:35.790913+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'handler:OrderOverdue', NULL, '', 'order', '48e8968b-af05-83f0-845d-2fe4d90760bd', 'OrderOverdue', '{"time":"2027-01-02T14:32:35.789156Z","cause":"e7b5619d-3b53-8dae-851f-eb53dca73c9a"}', '\x7b7d', NULL),
	(-4481870856079566942, '2027-01-02 14:32:36.063718+00', '2126-01-03 08:32:36.063719+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, '8d78cefd-0628-83fe-a5f5-6ab14150c1b7', 'handler:OrderOverdue', NULL, '', 'order', '0c567f0b-6a2a-85b9-ad1f-fdbd3f0c382c', 'OrderOverdue', '{"time":"2027-01-02T14:32:36.059885Z","cause":"964a8fcd-8e8a-8467-b152-fa6250e46f87"}', '\x7b7d', NULL),
	(-4947325844048700721, '2027-01-02 14:32:37.121619+00', '2126-01-03 08:32:37.121619+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, '47fc6178-cc39-881a-8aa6-9021a3ac822d', 'handler:OrderOverdue', NULL, '', 'order', 'dccdba4f-a229-8170-997f-b413b0101994', 'OrderOverdue', '{"time":"2027-01-02T14:32:37.118271Z","cause":"da92df89-3793-8f9e-9229-45336f2cdb19"}', '\x7b7d', NULL),
	(-8837641589283407721, '2027-01-02 14:32:38.033871+00', '2126-01-03 08:32:38.033871+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, 'b7c342f7-00b0-86be-95b7-b104b5ab845d', 'handler:OrderOverdue', NULL, '', 'order', '2aec310e-8890-8009-abd6-15ef66190e50', 'OrderOverdue', '{"time":"2027-01-02T14:32:38.032622Z","cause":"20041572-0327-804f-a0fc-5e35f001637c"}', '\x7b7d', NULL),
	(-1554047674111834816, '2027-01-02 14:32:38.696491+00', '2126-01-03 08:32:38.696491+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, 'a3d92728-0ef4-8446-927d-5983575cfca7', 'handler:OrderOverdue', NULL, '', 'order', '7517602d-d866-83f8-9f2d-c9a87ce33319', 'OrderOverdue', '{"time":"2027-01-02T14:32:38.694382Z","cause":"3a6be418-a730-8abc-b017-4337330b3d4a"}', '\x7b7d', NULL),
	(-8871269013180972784, '2027-01-02 14:32:38.82194+00', '2027-01-02 14:32:53.82194+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, 'c3a1d857-a501-82c0-9139-cf9c2a2e1ffa', 'handler:OrderOverdue', NULL, '', 'order', '5d5b9ed8-118f-82c5-9cf8-3b6dfe27179b', 'OrderOverdue', '{"time":"2027-01-02T14:32:38.819355Z","cause":"b489a2a6-c53d-87c9-a51f-6f3856bea513"}', '\x7b7d', NULL);

INSERT INTO saga.service VALUES
	(true, 'order', 3, '2027-01-02 14:32:34.245141+00');

INSERT INTO saga.set_aside VALUES
	(14, '2027-01-02 14:32:36.063572+00', '2027-01-02 14:32:38.788922+00', 'order.events', '8d78cefd-0628-83fe-a5f5-6ab14150c1b7', '[{"saga":"8d78cefd-0628-83fe-a5f5-6ab14150c1b7","id":"28957be0-74de-84b3-8430-7ac2cd65e49a","type":"OrderCreated","cause":"964a8fcd-8e8a-8467-b152-fa6250e46f87","kind":"order","started":1798900356059885,"data":{"order_id":"8d78cefd-0628-83fe-a5f5-6ab14150c1b7","customer_id":"too-large","items":[{"sku":"P-a667723c63074121ab4c83dc610dfbf0","quantity":2},{"sku":"P-c1b9be70e9544c2f9621cb3d87479786","quantity":2},{"sku":"P-ce48b520e1d747b3b0499aa9ec3cfb42","quantity":2},{"sku":"P-65f13e2b424a46b08f8d51b2fcea8cef","quantity":2},{"sku":"P-bf06f0a499af49c1b414f3485a39a128","quantity":2},{"sku":"P-74e1fd9b9cdb49338e6b68b632096b08","quantity":2},{"sku":"P-7e65fb69903d40808b79e2a29fa36fff","quantity":2},{"sku":"P-5d34781fd6db4e57a48b48ae9b2e24a9","quantity":2},{"sku":"P-419aecde6b9e4c1eb3b593c71a45d849","quantity":2},{"sku":"P-3a684702f1f14bd3a0f3d19895706e95","quantity":2},{"sku":"P-7093842f7b43498c8ce79fb9ad7a1e26","quantity":2},{"sku":"P-fc8f61f12a2341dcaaabc75e558159cb","quantity":2},{"sku":"P-0303620045714fd98ac865d813eb5b8f","quantity":2},{"sku":"P-bd043a5106cb4cf7bc663d99e0dd5647","quantity":2},{"sku":"P-2a724ac74aa84823a0d15ae5cc05f7c2","quantity":2},{"sku":"P-8f7503da20ce464aa1818cd3a6690d85","quantity":2},{"sku":"P-eadcc1906e8e4487bf7c72d23f26b5d6","quantity":2},{"sku":"P-adbff9a6b1604fea85e8f6c5e6cfc2a3","quantity":2},{"sku":"P-27b86b57afeb47358d20ac48229046c1","quantity":2},{"sku":"P-5e17bcdf1fd84edc82a7f3ef8ca2cb0f","quantity":2},{"sku":"P-00056d1a526c4a279738e398cb5965a3","quantity":2},{"sku":"P-9be3e74eb5ad4103bf54d67519815986","quantity":2},{"sku":"P-a468fc01ceb9416e9d28e745794c8abe","quantity":2},{"sku":"P-0e71592ab41b46c38e656324651c0b7a","quantity":2},{"sku":"P-e72c7f60f5904c6d8ef82d60cb93a52a","quantity":2},{"sku":"P-304821ce2a084e008a5b0b3c0fae2a94","quantity":2},{"sku":"P-c895e85dca444b86af1f51ffeedc21b6","quantity":2},{"sku":"P-e387794b0d0041828d04bea740a05e32","quantity":2},{"sku":"P-87a2ddea66ab4d4cb11dd2e445fdf862","quantity":2},{"sku":"P-df6de668289641ab81910040b7bc323a","quantity":2},{"sku":"P-eb8a64e61e474cc38c44d6d89decf822","quantity":2},{"sku":"P-37365fa71d0246bdaf113a86f14385f7","quantity":2},{"sku":"P-58fe6580d88f452397dad200b71d164c","quantity":2},{"sku":"P-6831a8b8300e41bf9dd5a52c9e25adf9","quantity":2},{"sku":"P-eb7963b49cc44c128b6098dd68080f23","quantity":2},{"sku":"P-c4ea8754663442388d3fbe49b1c2038b","quantity":2},{"sku":"P-6aa5f0b5610a4c86a72c8bd33d4eb1cc","quantity":2},{"sku":"P-700742848b464806a1e7239f6c7212ea","quantity":2},{"sku":"P-7f29541a404346e192ef6c7f57a8cb24","quantity":2},{"sku":"P-87c4e29c9608446190bef403c1cc58d4","quantity":2},{"sku":"P-c84c46ac012745a9bd040ec5803e54c2","quantity":2},{"sku":"P-6dfeb39e7b7d439b95c9ed3b363a5ef6","quantity":2},{"sku":"P-965cfc93962a46c7bd45580a2d511330","quantity":2},{"sku":"P-b9778818e1054bd5b9d08ba8b3cc51a2","quantity":2},{"sku":"P-eb834229ee5448f8ba2b27a6be953d7f","quantity":2},{"sku":"P-6ac658e762694d6cbfb84cf7dad945e7","quantity":2},{"sku":"P-c001cff1dc3e4d8ba47a540a21c3cfeb","quantity":2},{"sku":"P-28087baa7bc44712ae6ae36288635ab8","quantity":2},{"sku":"P-8b095626efd645ffa07e4097b540acc6","quantity":2},{"sku":"P-33f29249f61e4628b5451f0d85c0f30c","quantity":2},{"sku":"P-e7e3658333684a88bad82d55b0200716","quantity":2},{"sku":"P-365e0b381b134b9eb1eb083039785e72","quantity":2},{"sku":"P-8f3941ee527d4d5aaac37e2302981b86","quantity":2},{"sku":"P-c5ba17519e9740fda36687523e57c820","quantity":2},{"sku":"P-9c3c88f51b034807a553a7792e042ce8","quantity":2},{"sku":"P-500b4783d02a48b28e6214640ea1206e","quantity":2},{"sku":"P-ae099913296a45d89155892485dcd929","quantity":2},{"sku":"P-55b449abaf9f42a08df4e2610de946ec","quantity":2},{"sku":"P-b598d1cbe31d4af6a83737458c5398bd","quantity":2},{"sku":"P-947b8a8c7e984d7d9631c0e5a5dcbd38","quantity":2}],"amount":"100.00"}}]', '{TOPIC_PREFIX}order.events refuses the event: MessageSizeTooLarge (Broker: Message size too large)');

INSERT INTO saga.topics VALUES
	('{TOPIC_PREFIX}inventory.events', '2027-01-02 14:32:20.161718+00', true, '1970-01-01 00:00:00+00', '{}', 'b02b166150fa49ec9b07550b673a8c24'),
	('{TOPIC_PREFIX}payment.events', '2027-01-02 14:32:20.161844+00', true, '1970-01-01 00:00:00+00', '{}', '80d0953ec5e94b108921397ac1162331');

SELECT pg_catalog.setval('saga.actions_id_seq', 3, true);

SELECT pg_catalog.setval('saga.line_order', 1, false);

SELECT pg_catalog.setval('saga.outbox_order', 18, true);
