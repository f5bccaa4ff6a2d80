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

CREATE FUNCTION public.lock_stock(skus text[]) RETURNS TABLE(sku text, available bigint, place text)
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    AS $$ BEGIN
    RETURN QUERY
    SELECT s.sku, s.available, s.ctid::text FROM stock s
    WHERE s.sku = ANY (skus) ORDER BY s.sku FOR NO KEY UPDATE;
END $$;

CREATE FUNCTION public.set_stock(places tid[], levels bigint[]) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    AS $$ BEGIN
    UPDATE stock SET available = locked.level
    FROM unnest(places, levels) AS locked (place, level) WHERE stock.ctid = locked.place;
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

CREATE TABLE public.idempotency_keys (
    key uuid NOT NULL,
    content uuid NOT NULL,
    used_at timestamp with time zone NOT NULL,
    result text
)
WITH (fillfactor='90');

CREATE TABLE public.stock (
    sku text NOT NULL COLLATE pg_catalog."C",
    available bigint NOT NULL,
    CONSTRAINT stock_is_never_negative CHECK ((available >= 0))
)
WITH (fillfactor='50');

INSERT INTO public._sqlx_migrations VALUES
	(0, 'idempotency keys', '2027-01-02 14:32:19.910311+00', true, '\x423e4336fd39001b724c86f687de0c6be8f1ff41d55ed406156aca38a3deb9a609ceda582e6879774785c895c5230be6', 5476568),
	(1, 'stock', '2027-01-02 14:32:19.910311+00', true, '\xff0402cd91d4d425a51f5929abbdb4cd28c8523b3afcdbb8b3160f79e6b037d3911a02763ee0682afd9dc98dfc03c6b9', 28224536);

INSERT INTO public.idempotency_keys VALUES
	('54ab767c-67b1-4136-c6d7-0a82c938f10a', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.459868+00', '{"sku":"confirmed","available":10}'),
	('79d03f39-3047-d8cf-fa91-c439bd34f2a4', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.469097+00', '{"sku":"purged","available":10}'),
	('51c25145-426c-65bf-8ab9-15244627f71c', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.475586+00', '{"sku":"rejected","available":10}'),
	('c661025c-0cdf-d160-020e-96f4914127e6', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.483427+00', '{"sku":"compensated","available":10}'),
	('d7e34dfc-23f3-c65a-87e4-9d4094e67283', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.48747+00', '{"sku":"dead","available":10}'),
	('ecdf52dd-9ca0-52c2-c9cd-a92f8e01efda', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.495579+00', '{"sku":"half-undone","available":10}'),
	('fe5e6d0a-4285-5978-0262-c85616233531', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.505377+00', '{"sku":"undo-paused","available":10}'),
	('5c4f23cf-c75f-737c-9753-824a8dce5420', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.512012+00', '{"sku":"paused","available":10}'),
	('de5a9b75-86b4-3a96-4423-d9c0a1d18776', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.515469+00', '{"sku":"too-large","available":10}'),
	('26e67a77-c20d-a7b3-f588-8de4903cacf2', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.518435+00', '{"sku":"unread","available":10}'),
	('d6197347-4f2e-4b0d-4d1b-d903109a133e', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.5243+00', '{"sku":"unsent","available":10}'),
	('95fdb677-a6e3-1d7f-3b37-0502f9d8a131', 'cb85fc23-48dd-1b77-6d92-0fd4387b700b', '2027-01-02 14:32:23.528623+00', '{"sku":"overdue","available":10}');

INSERT INTO public.stock VALUES
	('rejected', 10),
	('dead', 10),
	('too-large', 10),
	('unread', 10),
	('unsent', 10),
	('overdue', 10),
	('confirmed', 8),
	('purged', 8),
	('compensated', 10),
	('half-undone', 8),
	('undo-paused', 8),
	('paused', 8);

ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY public.idempotency_keys
    ADD CONSTRAINT idempotency_keys_pkey PRIMARY KEY (key);

ALTER TABLE ONLY public.stock
    ADD CONSTRAINT stock_pkey PRIMARY KEY (sku);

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
	(1, '2027-01-02 14:32:24.392486+00', 'forget', 'the saga 63009f87-782e-8e90-b432-655ebd6b67e2', 'operator', NULL),
	(2, '2027-01-02 14:32:32.056434+00', 'pause', 'the handler restore_stock', 'operator', NULL);

INSERT INTO saga.created VALUES
	('table public._sqlx_migrations'),
	('table public.idempotency_keys'),
	('table public.stock'),
	('function public.lock_stock(pg_catalog.text[])'),
	('function public.set_stock(pg_catalog.tid[],bigint[])');

INSERT INTO saga.duties VALUES
	('undo:step:OrderCreated', 'payment.events', 'PaymentFailed', '2027-01-02 14:32:20.015499+00'),
	('undo:step:OrderCreated', 'order.events', 'OrderCancelled', '2027-01-02 14:32:20.015569+00'),
	('step:OrderCreated', 'order.events', 'OrderCreated', '2027-01-02 14:32:20.015699+00');

INSERT INTO saga.event_types VALUES
	('StockDeducted', 'inventory.events', NULL, NULL),
	('StockRejected', 'inventory.events', NULL, NULL),
	('StockRestored', 'inventory.events', NULL, NULL);

INSERT INTO saga.handlers VALUES
	('step:OrderCreated', '{"id": "step:OrderCreated", "role": "step", "emits": [[{"event": {"name": "StockDeducted", "topic": "inventory.events"}}]], "label": "deduct_stock", "takes": [[{"name": "OrderCreated", "topic": "order.events", "starts": "order"}]], "rejects": [[{"event": {"name": "StockRejected", "topic": "inventory.events"}}]], "retries": 3}', '{"[[{\"name\": \"OrderCreated\", \"topic\": \"order.events\", \"starts\": \"order\"}]]"}', 'active', '2027-01-02 14:32:20.015028+00'),
	('undo:step:OrderCreated', '{"id": "undo:step:OrderCreated", "role": "compensation", "emits": [[{"event": {"name": "StockRestored", "topic": "inventory.events"}}]], "label": "restore_stock", "takes": [[{"name": "PaymentFailed", "topic": "payment.events"}, {"ends": "compensated", "name": "OrderCancelled", "topic": "order.events"}]], "undoes": "step:OrderCreated", "retries": 3}', '{"[[{\"name\": \"PaymentFailed\", \"topic\": \"payment.events\"}, {\"ends\": \"compensated\", \"name\": \"OrderCancelled\", \"topic\": \"order.events\"}]]"}', 'paused', '2027-01-02 14:32:20.01495+00');

INSERT INTO saga.heads VALUES
	('2027-01-02 14:32:23.535116+00', '2027-01-02 14:32:23.686789+00', 'completed', '9e33d767-5acb-85fa-b964-c787b4a67630', 'order'),
	('2027-01-02 14:32:23.631559+00', '2027-01-02 14:32:23.75414+00', 'compensated', '962bccf0-1078-83ec-805c-a9f78bf26632', 'order'),
	('2027-01-02 14:32:23.647759+00', '2027-01-02 14:32:23.75414+00', 'compensated', 'f4504db9-5e23-80ef-afed-483077a57067', 'order'),
	('2027-01-02 14:32:23.590666+00', '2027-01-02 14:32:23.686789+00', 'purged', '63009f87-782e-8e90-b432-655ebd6b67e2', 'order'),
	('2027-01-02 14:32:24.42198+00', NULL, 'running', 'd880d41f-f20f-8956-b089-a126717f1826', 'order'),
	('2027-01-02 14:32:34.118699+00', '2027-01-02 14:32:34.29729+00', 'compensated', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'order'),
	('2027-01-02 14:32:35.789156+00', NULL, 'running', '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'order'),
	('2027-01-02 14:32:37.118271+00', NULL, 'running', '47fc6178-cc39-881a-8aa6-9021a3ac822d', 'order');

INSERT INTO saga.journal VALUES
	('2027-01-02 14:32:23.549493+00', 1, 'done', '9e33d767-5acb-85fa-b964-c787b4a67630', 'step:OrderCreated', '', 'order', 'e2b9a2c5-8613-852a-b72f-5965e097e489', 'OrderCreated', '{"order_id":"9e33d767-5acb-85fa-b964-c787b4a67630","customer_id":"confirmed","items":[{"sku":"confirmed","quantity":2}],"amount":"100.00"}', '[{"id":"ab43111e-88df-8e1c-af74-e86935babb79","type":"StockDeducted","topic":"inventory.events","data":{"order_id":"9e33d767-5acb-85fa-b964-c787b4a67630","customer_id":"confirmed","items":[{"sku":"confirmed","quantity":2}],"amount":"100.00"}}]', NULL),
	('2027-01-02 14:32:23.641072+00', 1, 'rejected', '962bccf0-1078-83ec-805c-a9f78bf26632', 'step:OrderCreated', '', 'order', '4e132908-d3ff-865e-973e-46c137c1db85', 'OrderCreated', '{"order_id":"962bccf0-1078-83ec-805c-a9f78bf26632","customer_id":"rejected","items":[{"sku":"rejected","quantity":11}],"amount":"100.00"}', '[{"id":"87c2265a-8ebd-8331-b35b-fb344139129e","type":"StockRejected","topic":"inventory.events","data":{"order_id":"962bccf0-1078-83ec-805c-a9f78bf26632","reason":"out_of_stock","sku":"rejected"}}]', NULL),
	('2027-01-02 14:32:23.654982+00', 1, 'done', 'f4504db9-5e23-80ef-afed-483077a57067', 'step:OrderCreated', '', 'order', '7e18d66a-7c58-82d8-8960-2ec36a3d7c2c', 'OrderCreated', '{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","customer_id":"compensated","items":[{"sku":"compensated","quantity":2}],"amount":"1000.01"}', '[{"id":"41078189-e7ad-8a2d-9d65-0fdd52e45795","type":"StockDeducted","topic":"inventory.events","data":{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","customer_id":"compensated","items":[{"sku":"compensated","quantity":2}],"amount":"1000.01"}}]', NULL),
	('2027-01-02 14:32:23.669833+00', 2, 'done', 'f4504db9-5e23-80ef-afed-483077a57067', 'undo:step:OrderCreated', '', 'payment', '4b1a4862-4e4c-8c80-ad1f-c002619461f0', 'PaymentFailed', '{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","reason":"insufficient_funds"}', '[{"id":"5304383d-a071-8a1f-9242-8d92e07575ab","type":"StockRestored","topic":"inventory.events","data":{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","reason":"insufficient_funds"}}]', NULL),
	('2027-01-02 14:32:23.75884+00', 2, 'fenced', '962bccf0-1078-83ec-805c-a9f78bf26632', 'undo:step:OrderCreated', '', 'order', 'c120dbe7-28e3-86e3-9e8d-f1b3c93ef314', 'OrderCancelled', '{"order_id":"962bccf0-1078-83ec-805c-a9f78bf26632","reason":"out_of_stock"}', NULL, NULL),
	('2027-01-02 14:32:23.758863+00', 3, 'skipped', 'f4504db9-5e23-80ef-afed-483077a57067', 'undo:step:OrderCreated', '', 'order', '62aa5d08-617f-8f48-af6e-31423529b31b', 'OrderCancelled', '{"order_id":"f4504db9-5e23-80ef-afed-483077a57067","reason":"insufficient_funds"}', NULL, 'it was triggered before'),
	('2027-01-02 14:32:24.449621+00', 1, 'failed', 'd880d41f-f20f-8956-b089-a126717f1826', 'step:OrderCreated', '', 'order', 'cf5968b0-1468-8862-a363-aac1677f38f4', 'OrderCreated', NULL, NULL, 'new row for relation "stock" violates check constraint "broken" (SQLSTATE 23514)'),
	('2027-01-02 14:32:25.504303+00', 2, 'failed', 'd880d41f-f20f-8956-b089-a126717f1826', 'step:OrderCreated', '', 'order', 'cf5968b0-1468-8862-a363-aac1677f38f4', 'OrderCreated', NULL, NULL, 'new row for relation "stock" violates check constraint "broken" (SQLSTATE 23514)'),
	('2027-01-02 14:32:27.749396+00', 3, 'failed', 'd880d41f-f20f-8956-b089-a126717f1826', 'step:OrderCreated', '', 'order', 'cf5968b0-1468-8862-a363-aac1677f38f4', 'OrderCreated', NULL, NULL, 'new row for relation "stock" violates check constraint "broken" (SQLSTATE 23514)'),
	('2027-01-02 14:32:31.922521+00', 4, 'dead', 'd880d41f-f20f-8956-b089-a126717f1826', 'step:OrderCreated', '', 'order', 'cf5968b0-1468-8862-a363-aac1677f38f4', 'OrderCreated', NULL, NULL, 'new row for relation "stock" violates check constraint "broken" (SQLSTATE 23514)'),
	('2027-01-02 14:32:34.135018+00', 1, 'done', 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'step:OrderCreated', '', 'order', '34293ada-1773-8fd0-bc51-c86af34d70ec', 'OrderCreated', '{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","customer_id":"half-undone","items":[{"sku":"half-undone","quantity":2}],"amount":"100.00"}', '[{"id":"c100d42b-6b40-8dc1-9a13-544da0571cfd","type":"StockDeducted","topic":"inventory.events","data":{"order_id":"efbc3294-d8b4-8cc5-9aad-9b7f254c398d","customer_id":"half-undone","items":[{"sku":"half-undone","quantity":2}],"amount":"100.00"}}]', NULL),
	('2027-01-02 14:32:35.801226+00', 1, 'done', '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'step:OrderCreated', '', 'order', 'df00e8c1-472e-8444-b09a-6a31c699bd2b', 'OrderCreated', '{"order_id":"0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301","customer_id":"undo-paused","items":[{"sku":"undo-paused","quantity":2}],"amount":"1000.01"}', '[{"id":"4c00fc17-dc12-8354-8ad0-6b9c8e3be88f","type":"StockDeducted","topic":"inventory.events","data":{"order_id":"0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301","customer_id":"undo-paused","items":[{"sku":"undo-paused","quantity":2}],"amount":"1000.01"}}]', NULL),
	('2027-01-02 14:32:37.137219+00', 1, 'done', '47fc6178-cc39-881a-8aa6-9021a3ac822d', 'step:OrderCreated', '', 'order', '25ce1f8d-544f-8251-a36e-73bd75e7cf8f', 'OrderCreated', '{"order_id":"47fc6178-cc39-881a-8aa6-9021a3ac822d","customer_id":"paused","items":[{"sku":"paused","quantity":2}],"amount":"100.00"}', '[{"id":"d2d83293-862d-8b32-bfd5-f9b7e04d9698","type":"StockDeducted","topic":"inventory.events","data":{"order_id":"47fc6178-cc39-881a-8aa6-9021a3ac822d","customer_id":"paused","items":[{"sku":"paused","quantity":2}],"amount":"100.00"}}]', NULL);

INSERT INTO saga.migrations VALUES
	(1, 'sagas', '2027-01-02 14:32:19.910311+00', true, '\x7cf376f183caf3f5baae8fe7648c635013a3858e4dec90fb0823c93fbdc97822e5aa4a8b247ba72894ccaa994fb22791', 26220037);

INSERT INTO saga.partitions VALUES
	('{TOPIC_PREFIX}order.events', 0, 0, 1),
	('{TOPIC_PREFIX}payment.events', 0, 0, 1),
	('{TOPIC_PREFIX}order.events', 1, 0, 1),
	('{TOPIC_PREFIX}payment.events', 1, 0, 1);

INSERT INTO saga.pending VALUES
	(-2549912044596691997, '2027-01-02 14:32:24.449748+00', NULL, '2027-01-02 14:32:31.922231+00', 'front', 'events', 'dead', 4, 0, 3, 0, 'd880d41f-f20f-8956-b089-a126717f1826', 'step:OrderCreated', '', NULL, 'order', 'cf5968b0-1468-8862-a363-aac1677f38f4', 'OrderCreated', '{"topic":"order.events","time":"2027-01-02T14:32:24.427504Z","cause":"8c272ca8-3abe-8f60-84ea-426c87319ac7","kind":"order","started":"2027-01-02T14:32:24.42198Z"}', '\x7b226f726465725f6964223a2264383830643431662d663230662d383935362d623038392d613132363731376631383236222c22637573746f6d65725f6964223a2264656164222c226974656d73223a5b7b22736b75223a2264656164222c227175616e74697479223a327d5d2c22616d6f756e74223a223130302e3030227d', 'new row for relation "stock" violates check constraint "broken" (SQLSTATE 23514)'),
	(-7647548137601863804, '2027-01-02 14:32:34.299017+00', '2027-01-02 14:32:34.299017+00', NULL, 'front', 'events', 'held', 0, 0, 0, 0, 'efbc3294-d8b4-8cc5-9aad-9b7f254c398d', 'undo:step:OrderCreated', NULL, NULL, 'order', '0cc21303-627e-8b43-9dd2-455b418f3f06', 'OrderCancelled', '{"topic":"order.events","time":"2027-01-02T14:32:34.191989Z","cause":"01a2d6d1-0c8a-7580-ad14-2fc5661ed336","kind":"order","started":"2027-01-02T14:32:34.118699Z","ends":"compensated"}', '\x7b226f726465725f6964223a2265666263333239342d643862342d386363352d396161642d396237663235346333393864222c22726561736f6e223a22726571756573746564227d', NULL),
	(-8538973808463902148, '2027-01-02 14:32:35.81243+00', '2027-01-02 14:32:35.81243+00', NULL, 'front', 'events', 'held', 0, 0, 0, 0, '0e27b2e5-c8e8-8c36-a5a3-ff64cf5ef301', 'undo:step:OrderCreated', NULL, NULL, 'payment', '22085e5d-efb3-8c62-ac43-b632dc27d92d', 'PaymentFailed', '{"topic":"payment.events","time":"2027-01-02T14:32:35.808042Z","cause":"4c00fc17-dc12-8354-8ad0-6b9c8e3be88f","kind":"order","started":"2027-01-02T14:32:35.789156Z"}', '\x7b226f726465725f6964223a2230653237623265352d633865382d386333362d613561332d666636346366356566333031222c22726561736f6e223a22696e73756666696369656e745f66756e6473227d', NULL),
	(-910793654166325960, '2027-01-02 14:32:37.677966+00', NULL, '2027-01-02 14:32:37.677966+00', 'front', NULL, 'dead', 0, 0, 0, 0, '', '', NULL, NULL, 'order.events', '0/4', '', '{"key":"unreadable","headers":[]}', '\xff00206973206e6f206576656e74', 'the record is not a CloudEvent: it has neither a ce_specversion header nor the content-type application/cloudevents+json');

INSERT INTO saga.service VALUES
	(true, 'inventory', 2, '2027-01-02 14:32:32.054917+00');

INSERT INTO saga.topics VALUES
	('{TOPIC_PREFIX}order.events', '2027-01-02 14:32:20.118985+00', true, '1970-01-01 00:00:00+00', '{}', '52e99f32958f427ab23b3c3679c0a36c'),
	('{TOPIC_PREFIX}payment.events', '2027-01-02 14:32:20.119096+00', true, '1970-01-01 00:00:00+00', '{}', '80d0953ec5e94b108921397ac1162331');

SELECT pg_catalog.setval('saga.actions_id_seq', 2, true);

SELECT pg_catalog.setval('saga.line_order', 1, false);

SELECT pg_catalog.setval('saga.outbox_order', 8, true);
