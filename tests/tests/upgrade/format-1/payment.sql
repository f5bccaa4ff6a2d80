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

CREATE FUNCTION public.debit_accounts(places tid[], cents bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$ BEGIN
    UPDATE accounts SET balance = balance - locked.spent * 0.01
    FROM unnest(places, cents) AS locked (place, spent) WHERE accounts.ctid = locked.place;
END $$;

CREATE FUNCTION public.lock_accounts(ids text[]) RETURNS TABLE(id text, cents bigint, place text)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$ BEGIN
    RETURN QUERY
    SELECT a.id, least(a.balance * 100, 9e18)::bigint, a.ctid::text FROM accounts a
    WHERE a.id = ANY (ids) ORDER BY a.id FOR NO KEY UPDATE;
END $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);

CREATE TABLE public.accounts (
    id text NOT NULL COLLATE pg_catalog."C",
    balance numeric(38,2) NOT NULL,
    CONSTRAINT balance_is_never_negative CHECK ((balance >= (0)::numeric))
)
WITH (fillfactor='50');

CREATE TABLE public.idempotency_keys (
    key uuid NOT NULL,
    content uuid NOT NULL,
    used_at timestamp with time zone NOT NULL,
    result text
)
WITH (fillfactor='90');

INSERT INTO public._sqlx_migrations VALUES
	(0, 'idempotency keys', '2027-01-02 14:32:19.942811+00', true, '\x423e4336fd39001b724c86f687de0c6be8f1ff41d55ed406156aca38a3deb9a609ceda582e6879774785c895c5230be6', 5290640),
	(1, 'accounts', '2027-01-02 14:32:19.942811+00', true, '\x2f5134ef3cff00accd77f7b228c73a5fe7ab72e4179aff356da1721039e4357d0916b88929377a52ae93162d095e2136', 1407399);

INSERT INTO public.accounts VALUES
	('rejected', 1000.00),
	('compensated', 1000.00),
	('dead', 1000.00),
	('undo-paused', 1000.00),
	('paused', 1000.00),
	('too-large', 1000.00),
	('unread', 1000.00),
	('unsent', 1000.00),
	('overdue', 1000.00),
	('confirmed', 900.00),
	('purged', 900.00),
	('half-undone', 1000.00);

INSERT INTO public.idempotency_keys VALUES
	('2cee64b7-d1e7-2a46-d952-940bcb61ed65', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.466219+00', '{"id":"confirmed","balance":"1000.00"}'),
	('df182712-a083-ec0f-8d99-bdb904c65af7', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.471009+00', '{"id":"purged","balance":"1000.00"}'),
	('5ea6da1a-3bc4-5b7b-758c-e3f5628b0f31', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.479785+00', '{"id":"rejected","balance":"1000.00"}'),
	('a8f0e7a4-23ff-33a0-5d2c-8bb4e3893582', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.485336+00', '{"id":"compensated","balance":"1000.00"}'),
	('469e3668-de35-d7a3-9b48-cf7b41b86644', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.491408+00', '{"id":"dead","balance":"1000.00"}'),
	('c457c737-cdfe-9a4e-8823-a36ac474de52', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.500123+00', '{"id":"half-undone","balance":"1000.00"}'),
	('0cfe57d8-324e-5b2c-e1ab-11e84dc69efb', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.507611+00', '{"id":"undo-paused","balance":"1000.00"}'),
	('2e761297-c7dd-1ad7-a2ac-55b9f6c2b854', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.513498+00', '{"id":"paused","balance":"1000.00"}'),
	('a9600931-345e-5c07-595b-8436f450ca90', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.517103+00', '{"id":"too-large","balance":"1000.00"}'),
	('ae77cd76-dff6-231e-cb9c-1c49dbe80db4', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.522787+00', '{"id":"unread","balance":"1000.00"}'),
	('b8b5aa93-0248-be5d-a464-f673310f8d36', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.525526+00', '{"id":"unsent","balance":"1000.00"}'),
	('5361c7e4-081d-0973-c22c-ad5f3cfba01d', 'e8763416-afaf-e107-e696-1368a110e57a', '2027-01-02 14:32:23.529804+00', '{"id":"overdue","balance":"1000.00"}');

ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.accounts
    ADD CONSTRAINT accounts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (key);

CREATE INDEX idempotency_keys_by_age ON public.idempotency_keys USING btree (used_at);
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
	(1, '2027-01-02 14:32:24.403706+00', 'forget', 'the saga 63009f87-782e-8e90-b432-655ebd6b67e2', 'operator', NULL),
	(2, '2027-01-02 14:32:36.10971+00', 'pause', 'the handler charge', 'operator', NULL);

INSERT INTO saga.created VALUES
	('table public._sqlx_migrations'),
	('table public.idempotency_keys'),
	('table public.accounts'),
	('function public.lock_accounts(pg_catalog.text[])'),
	('function public.debit_accounts(pg_catalog.tid[],bigint[])');

INSERT INTO saga.duties VALUES
	('step:StockDeducted', 'inventory.events', 'StockDeducted', '2027-01-02 14:32:20.14448+00'),
	('undo:step:StockDeducted', 'order.events', 'OrderCancelled', '2027-01-02 14:32:20.144653+00');

INSERT INTO saga.event_types VALUES
	('PaymentCompleted', 'payment.events', NULL, NULL),
	('PaymentFailed', 'payment.events', NULL, NULL),
	('PaymentRefunded', 'payment.events', NULL, NULL);

INSERT INTO saga.handlers VALUES
	('undo:step:StockDeducted', '{"id": "undo:step:StockDeducted", "role": "compensation", "emits": [[{"event": {"name": "PaymentRefunded", "topic": "payment.events"}}]], "label": "refund", "takes": [[{"ends": "compensated", "name": "OrderCancelled", "topic": "order.events"}]], "undoes": "step:StockDeducted", "retries": 3}', '{"[[{\"ends\": \"compensated\", \"name\": \"OrderCancelled\", \"topic\": \"order.events\"}]]"}', 'active', '2027-01-02 14:32:20.144064+00'),
	('step:StockDeducted', '{"id": "step:StockDeducted", "role": "step", "emits": [[{"event": {"name": "PaymentCompleted", "topic": "payment.events"}}]], "label": "charge", "takes": [[{"name": "StockDeducted", "topic": "inventory.events"}]], "rejects": [[{"event": {"name": "PaymentFailed", "topic": "payment.events"}}]], "retries": 3}', '{"[[{\"name\": \"StockDeducted\", \"topic\": \"inventory.events\"}]]"}', 'paused', '2027-01-02 14:32:20.143986+00');

INSERT INTO saga.heads VALUES
	('2027-01-02 14:32:23.535116+00', '2027-01-02 14:32:23.685231+00', 'completed', '9e33d767-5acb-85fa-b964-c787b4a67630', 'order'),
	('2027-01-02 14:32:23.631559+00', '2027-01-02 14:32:23.750387+00', 'compensated', '962bccf0-1078-83ec-805c-a9f78bf26632', 'order'),
	('2027-01-02 14:32:23.647759+00', '2027-01-02 14:32:23.750387+00', 'compensated', 'f4504db9-5e23-80ef-afed-483077a57067', 'order'),
	('2027-01-02 14:32:23.590666+00', '2027-01-02 14:32:23.685231+00', 'purged', '63009f87-782e-8e90-b432-655ebd6b67e2', 'order'),
	('2027-01-02 14:32:34.118699+00', '2027-01-02 14:32:34.301552+00', 'compensated', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'order'),
	('2027-01-02 14:32:35.789156+00', NULL, 'running', '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'order'),
	('2027-01-02 14:32:37.118271+00', NULL, 'running', '47fc6178-cc39-881a-8aa6-9021a3ac822d', 'order');

INSERT INTO saga.journal VALUES
	('2027-01-02 14:32:23.56412+00', 1, 'done', '9e33d767-5acb-85fa-b964-c787b4a67630', 'step:StockDeducted', '', 'inventory', 'ab43111e-88df-8e1c-af74-e86935babb79', 'StockDeducted', '{"order_id":"9e33d767-5acb-85fa-b964-c787b4a67630","customer_id":"confirmed","items":[{"sku":"confirmed","quantity":2}],"amount":"100.00"}', '[{"id":"644d59ab-bbb3-88cc-9b53-e31a9cbba2de","type":"PaymentCompleted","topic":"payment.events","data":{"order_id":"9e33d767-5acb-85fa-b964-c787b4a67630","customer_id":"confirmed","amount":"100.00"}}]', NULL),
	('2027-01-02 14:32:23.659659+00', 1, 'rejected', 'f4504db9-5e23-80ef-afed-483077a57067', 'step:StockDeducted', '', 'inventory', '41078189-e7ad-8a2d-9d65-0fdd52e45795', 'StockDeducted', '{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","customer_id":"compensated","items":[{"sku":"compensated","quantity":2}],"amount":"1000.01"}', '[{"id":"4b1a4862-4e4c-8c80-ad1f-c002619461f0","type":"PaymentFailed","topic":"payment.events","data":{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","reason":"insufficient_funds"}}]', NULL),
	('2027-01-02 14:32:23.752462+00', 1, 'fenced', '962bccf0-1078-83ec-805c-a9f78bf26632', 'undo:step:StockDeducted', '', 'order', 'c120dbe7-28e3-86e3-9e8d-f1b3c93ef314', 'OrderCancelled', '{"order_id":"962bccf0-1078-83ec-805c-a9f78bf26632","reason":"out_of_stock"}', NULL, NULL),
	('2027-01-02 14:32:23.752475+00', 2, 'fenced', 'f4504db9-5e23-80ef-afed-483077a57067', 'undo:step:StockDeducted', '', 'order', '62aa5d08-617f-8f48-af6e-31423529b31b', 'OrderCancelled', '{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","reason":"insufficient_funds"}', NULL, NULL),
	('2027-01-02 14:32:34.154742+00', 1, 'done', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'step:StockDeducted', '', 'inventory', 'c100d42b-6b40-8dc1-9a13-544da0571cfd', 'StockDeducted', '{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","customer_id":"half-undone","items":[{"sku":"half-undone","quantity":2}],"amount":"100.00"}', '[{"id":"72e5ce18-4adc-8e75-a628-0e13ac01f555","type":"PaymentCompleted","topic":"payment.events","data":{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","customer_id":"half-undone","amount":"100.00"}}]', NULL),
	('2027-01-02 14:32:34.303562+00', 2, 'done', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'undo:step:StockDeducted', '', 'order', '0cc21303-627e-8b43-9dd2-455b418f3f06', 'OrderCancelled', '{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","reason":"requested"}', '[{"id":"ffd4958c-41ac-86f5-b7e9-4bcfdebd4a23","type":"PaymentRefunded","topic":"payment.events","data":{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","customer_id":"half-undone","amount":"100.00"}}]', NULL),
	('2027-01-02 14:32:35.80801+00', 1, 'rejected', '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'step:StockDeducted', '', 'inventory', '4c00fc17-dc12-8354-8ad0-6b9c8e3be88f', 'StockDeducted', '{"order_id":"0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301","customer_id":"undo-paused","items":[{"sku":"undo-paused","quantity":2}],"amount":"1000.01"}', '[{"id":"22085e5d-efb3-8c62-ac43-b632dc27d92d","type":"PaymentFailed","topic":"payment.events","data":{"order_id":"0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301","reason":"insufficient_funds"}}]', NULL);

INSERT INTO saga.migrations VALUES
	(1, 'sagas', '2027-01-02 14:32:19.942811+00', true, '\x7cf376f183caf3f5baae8fe7648c635013a3858e4dec90fb0823c93fbdc97822e5aa4a8b247ba72894ccaa994fb22791', 73335890);

INSERT INTO saga.partitions VALUES
	('{TOPIC_PREFIX}order.events', 0, 0, 1),
	('{TOPIC_PREFIX}inventory.events', 0, 0, 1),
	('{TOPIC_PREFIX}order.events', 1, 0, 1),
	('{TOPIC_PREFIX}inventory.events', 1, 0, 1);

INSERT INTO saga.pending VALUES
	(-4565085062052001707, '2027-01-02 14:32:37.143384+00', '2027-01-02 14:32:37.143384+00', NULL, 'front', 'events', 'held', 0, 0, 0, 0, '47fc6178-cc39-881a-8aa6-9021a3ac822d', 'step:StockDeducted', NULL, NULL, 'inventory', 'd2d83293-862d-8b32-bfd5-f9b7e04d9698', 'StockDeducted', '{"topic":"inventory.events","time":"2027-01-02T14:32:37.137252Z","cause":"25ce1f8d-544f-8251-a36e-73bd75e7cf8f","kind":"order","started":"2027-01-02T14:32:37.118271Z"}', '\x7b226f726465725f6964223a2234376663363137382d636333392d383831612d386161362d393032316133616338323264222c22637573746f6d65725f6964223a22706175736564222c226974656d73223a5b7b22736b75223a22706175736564222c227175616e74697479223a327d5d2c22616d6f756e74223a223130302e3030227d', NULL),
	(-910793654166325960, '2027-01-02 14:32:37.677892+00', NULL, '2027-01-02 14:32:37.677892+00', 'front', NULL, 'dead', 0, 0, 0, 0, '', '', NULL, NULL, 'order.events', '0/4', '', '{"key":"unreadable","headers":[]}', '\xff00206973206e6f206576656e74', 'the record is not a CloudEvent: it has neither a ce_specversion header nor the content-type application/cloudevents+json');

INSERT INTO saga.service VALUES
	(true, 'payment', 2, '2027-01-02 14:32:36.109016+00');

INSERT INTO saga.topics VALUES
	('{TOPIC_PREFIX}inventory.events', '2027-01-02 14:32:20.188181+00', true, '1970-01-01 00:00:00+00', '{}', 'b02b166150fa49ec9b07550b673a8c24'),
	('{TOPIC_PREFIX}order.events', '2027-01-02 14:32:20.188299+00', true, '1970-01-01 00:00:00+00', '{}', '52e99f32958f427ab23b3c3679c0a36c');

SELECT pg_catalog.setval('saga.actions_id_seq', 2, true);

SELECT pg_catalog.setval('saga.line_order', 1, false);

SELECT pg_catalog.setval('saga.outbox_order', 6, true);
