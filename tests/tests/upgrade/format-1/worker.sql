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

CREATE PROCEDURE public.depart(IN saga_id text, IN context jsonb)
    LANGUAGE sql
    AS $$
    SELECT record(saga_id, 'depart from seat ' || (context->>'reserve'))
$$;

CREATE PROCEDURE public.dismiss_guide(IN saga_id text, IN context jsonb)
    LANGUAGE sql
    AS $$
    SELECT record(saga_id, 'dismiss guide')
$$;

CREATE PROCEDURE public.hire_guide(IN saga_id text, IN context jsonb)
    LANGUAGE sql
    AS $$
    SELECT record(saga_id, 'hire guide')
$$;

CREATE FUNCTION public.record(of_saga text, what text, call_key text DEFAULT NULL::text) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    fault text := (SELECT kind FROM faults WHERE saga = of_saga AND entry = what);
BEGIN
    IF fault = 'error' THEN
        RAISE '% does not work for now', what;
    END IF;
    INSERT INTO ledger (saga, entry, key) VALUES (of_saga, what, call_key);
    RETURN fault;
END $$;

CREATE FUNCTION public.reserve(saga_id text, context jsonb) RETURNS jsonb
    LANGUAGE sql
    AS $$
    SELECT record(saga_id, 'reserve');
    SELECT '{"reserve": 14}'::jsonb;
$$;

CREATE PROCEDURE public.undo_reserve(IN saga_id text, IN context jsonb)
    LANGUAGE sql
    AS $$
    SELECT record(saga_id, 'undo reserve')
$$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.faults (
    saga text NOT NULL,
    entry text NOT NULL,
    kind text NOT NULL,
    CONSTRAINT faults_kind_check CHECK ((kind = ANY (ARRAY['error'::text, 'permanent'::text, 'hang'::text])))
);

CREATE TABLE public.ledger (
    number bigint NOT NULL,
    saga text NOT NULL,
    entry text NOT NULL,
    key text
);

ALTER TABLE public.ledger ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.ledger_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

INSERT INTO public.ledger OVERRIDING SYSTEM VALUE VALUES
	(1, 'tour-ended', 'reserve', NULL),
	(2, 'tour-ended', 'hire guide', NULL),
	(3, 'tour-ended', 'depart from seat 14', NULL),
	(4, 'tour-waiting', 'reserve', NULL),
	(5, 'tour-waiting', 'hire guide', NULL),
	(6, 'tour-waiting-to-decline', 'reserve', NULL),
	(7, 'tour-waiting-to-decline', 'hire guide', NULL),
	(8, 'tour-half-undone', 'reserve', NULL),
	(9, 'tour-half-undone', 'hire guide', NULL),
	(10, 'tour-half-undone', 'dismiss guide', NULL),
	(11, 'tour-sleeping', 'reserve', NULL),
	(12, 'tour-sleeping', 'hire guide', NULL),
	(13, 'tour-hiring', 'reserve', NULL);

SELECT pg_catalog.setval('public.ledger_number_seq', 13, true);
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

INSERT INTO saga.event_types VALUES
	('Declined', '', NULL, NULL),
	('Paid', '', NULL, NULL),
	('tour.compensated', '', NULL, 'compensated'),
	('tour.completed', '', NULL, 'completed'),
	('tour.depart', '', NULL, NULL),
	('tour.failed', '', NULL, NULL),
	('tour.hire_guide', '', NULL, NULL),
	('tour.hire_guide.undone', '', NULL, NULL),
	('tour.pay', '', NULL, NULL),
	('tour.pay.due', '', NULL, NULL),
	('tour.pay.waiting', '', NULL, NULL),
	('tour.reserve', '', NULL, NULL),
	('tour.reserve.undone', '', NULL, NULL),
	('tour.start', '', 'tour', NULL),
	('tour.wait', '', NULL, NULL),
	('tour.wait.due', '', NULL, NULL),
	('tour.wait.waiting', '', NULL, NULL);

INSERT INTO saga.flows VALUES
	('tour', '[{"name": "reserve", "action": {"name": "reserve", "schema": "public", "procedure": false}, "compensation": {"name": "undo_reserve", "schema": "public", "procedure": true}}, {"name": "hire_guide", "action": {"name": "hire_guide", "schema": "public", "procedure": true}, "retries": 1000, "compensation": {"name": "dismiss_guide", "schema": "public", "procedure": true}}, {"name": "pay", "refusal": "Declined", "timeout": 3124202400000, "wait_for": "Paid"}, {"name": "wait", "sleep_until": "leaves"}, {"name": "depart", "action": {"name": "depart", "schema": "public", "procedure": true}}]', '2027-01-02 14:32:39.548776+00', false);

INSERT INTO saga.handlers VALUES
	('tour.start', '{"id": "tour.start", "role": "step", "emits": [[{"event": {"name": "tour.reserve"}}]], "label": "start", "takes": [[{"name": "tour.start", "starts": "tour"}]], "managed": true, "retries": 3}', '{"[[{\"name\": \"tour.start\", \"starts\": \"tour\"}]]"}', 'active', '2027-01-02 14:32:39.549051+00'),
	('tour.pay', '{"id": "tour.pay", "role": "step", "emits": [[{"event": {"name": "tour.wait"}}]], "label": "pay", "takes": [[{"name": "tour.pay.waiting"}], [{"name": "Paid"}, {"name": "Declined"}, {"name": "tour.pay.due"}]], "managed": true, "rejects": [[{"event": {"name": "tour.failed"}}], [{"event": {"ends": "compensated", "name": "tour.compensated"}}]], "retries": 3}', '{"[[{\"name\": \"tour.pay.waiting\"}], [{\"name\": \"Paid\"}, {\"name\": \"Declined\"}, {\"name\": \"tour.pay.due\"}]]"}', 'active', '2027-01-02 14:32:39.54982+00'),
	('tour.wait', '{"id": "tour.wait", "role": "step", "emits": [[{"event": {"name": "tour.depart"}}]], "label": "wait", "takes": [[{"name": "tour.wait.waiting"}], [{"name": "tour.wait.due"}]], "managed": true, "retries": 3}', '{"[[{\"name\": \"tour.wait.waiting\"}], [{\"name\": \"tour.wait.due\"}]]"}', 'active', '2027-01-02 14:32:39.978248+00'),
	('tour.finish', '{"id": "tour.finish", "role": "handler", "emits": [[{"event": {"ends": "compensated", "name": "tour.compensated"}}]], "label": "finish", "takes": [[{"name": "tour.failed"}], [{"name": "tour.reserve.undone"}, {"name": "tour.hire_guide.undone"}]], "managed": true, "retries": 3}', '{"[[{\"name\": \"tour.failed\"}], [{\"name\": \"tour.reserve.undone\"}, {\"name\": \"tour.hire_guide.undone\"}]]"}', 'active', '2027-01-02 14:32:39.978267+00'),
	('undo:tour.hire_guide', '{"id": "undo:tour.hire_guide", "role": "compensation", "emits": [[{"event": {"name": "tour.hire_guide.undone"}}]], "label": "undo hire_guide", "takes": [[{"name": "tour.failed"}]], "undoes": "tour.hire_guide", "managed": true, "receipt": "tour.hire_guide.undone", "retries": 1000}', '{"[[{\"name\": \"tour.failed\"}]]"}', 'active', '2027-01-02 14:32:39.978271+00'),
	('tour.reserve', '{"id": "tour.reserve", "role": "step", "emits": [[{"event": {"name": "tour.hire_guide"}}]], "label": "reserve", "takes": [[{"name": "tour.reserve"}]], "managed": true, "rejects": [[{"event": {"name": "tour.failed"}}], [{"event": {"ends": "compensated", "name": "tour.compensated"}}]], "retries": 3}', '{"[[{\"name\": \"tour.reserve\"}]]"}', 'active', '2027-01-02 14:32:39.978273+00'),
	('tour.hire_guide', '{"id": "tour.hire_guide", "role": "step", "emits": [[{"event": {"name": "tour.pay"}}]], "label": "hire_guide", "takes": [[{"name": "tour.hire_guide"}]], "managed": true, "rejects": [[{"event": {"name": "tour.failed"}}], [{"event": {"ends": "compensated", "name": "tour.compensated"}}]], "retries": 1000}', '{"[[{\"name\": \"tour.hire_guide\"}]]"}', 'active', '2027-01-02 14:32:39.978276+00'),
	('tour.depart', '{"id": "tour.depart", "role": "step", "emits": [[{"event": {"ends": "completed", "name": "tour.completed"}}]], "label": "depart", "takes": [[{"name": "tour.depart"}]], "managed": true, "rejects": [[{"event": {"name": "tour.failed"}}], [{"event": {"ends": "compensated", "name": "tour.compensated"}}]], "retries": 3}', '{"[[{\"name\": \"tour.depart\"}]]"}', 'active', '2027-01-02 14:32:39.978278+00'),
	('tour.pay.begin', '{"id": "tour.pay.begin", "role": "step", "emits": [[{"event": {"name": "tour.pay.waiting"}}, {"event": {"name": "tour.pay.due"}, "timer": true}]], "label": "pay", "takes": [[{"name": "tour.pay"}]], "managed": true, "rejects": [[{"event": {"name": "tour.failed"}}], [{"event": {"ends": "compensated", "name": "tour.compensated"}}]], "retries": 3}', '{"[[{\"name\": \"tour.pay\"}]]"}', 'active', '2027-01-02 14:32:39.978281+00'),
	('tour.wait.begin', '{"id": "tour.wait.begin", "role": "step", "emits": [[{"event": {"name": "tour.wait.waiting"}}, {"event": {"name": "tour.wait.due"}, "timer": true}]], "label": "wait", "takes": [[{"name": "tour.wait"}]], "managed": true, "rejects": [[{"event": {"name": "tour.failed"}}], [{"event": {"ends": "compensated", "name": "tour.compensated"}}]], "retries": 3}', '{"[[{\"name\": \"tour.wait\"}]]"}', 'active', '2027-01-02 14:32:39.978289+00'),
	('undo:tour.reserve', '{"id": "undo:tour.reserve", "role": "compensation", "emits": [[{"event": {"name": "tour.reserve.undone"}}]], "label": "undo reserve", "takes": [[{"name": "tour.failed"}]], "undoes": "tour.reserve", "managed": true, "receipt": "tour.reserve.undone", "retries": 3}', '{"[[{\"name\": \"tour.failed\"}]]"}', 'active', '2027-01-02 14:32:39.978292+00');

INSERT INTO saga.heads VALUES
	('2027-01-02 14:32:39.556338+00', '2027-01-02 14:32:41.268169+00', 'completed', 'tour-ended', 'tour'),
	('2027-01-02 14:32:41.290436+00', NULL, 'running', 'tour-waiting', 'tour'),
	('2027-01-02 14:32:41.55977+00', NULL, 'running', 'tour-waiting-to-decline', 'tour'),
	('2027-01-02 14:32:44.030078+00', NULL, 'compensating', 'tour-half-undone', 'tour'),
	('2027-01-02 14:32:44.349057+00', NULL, 'running', 'tour-sleeping', 'tour'),
	('2027-01-02 14:32:44.633802+00', NULL, 'running', 'tour-hiring', 'tour'),
	('2027-01-02 14:32:45.045122+00', NULL, 'running', 'tour-queued', 'tour');

INSERT INTO saga.journal VALUES
	('2027-01-02 14:32:39.556338+00', 1, 'emitted', 'tour-ended', '', '', 'worker', '', '', NULL, '[{"id": "faf0576e-b876-4574-b238-922c0c13be8c", "type": "tour.start", "starts": "tour", "data": {"leaves": "2000-01-01T00:00:00+00:00"}}]', NULL),
	('2027-01-02 14:32:40.999734+00', 2, 'done', 'tour-ended', 'tour.start', '', 'worker', 'faf0576e-b876-4574-b238-922c0c13be8c', 'tour.start', '{"leaves": "2000-01-01T00:00:00+00:00"}', '[{"id":"746595c6-4a73-8a59-bad7-a09c8229c22e","type":"tour.reserve","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}}]', NULL),
	('2027-01-02 14:32:41.001966+00', 3, 'done', 'tour-ended', 'tour.reserve', '', 'worker', '746595c6-4a73-8a59-bad7-a09c8229c22e', 'tour.reserve', '{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}', '[{"id":"3488a003-d666-8fca-8c0c-ed2b55d833ba","type":"tour.hire_guide","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}}]', NULL),
	('2027-01-02 14:32:41.003233+00', 4, 'done', 'tour-ended', 'tour.hire_guide', '', 'worker', '3488a003-d666-8fca-8c0c-ed2b55d833ba', 'tour.hire_guide', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}', '[{"id":"41e80890-d644-872b-80f7-20c3cda2c327","type":"tour.pay","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}}]', NULL),
	('2027-01-02 14:32:41.005276+00', 5, 'done', 'tour-ended', 'tour.pay.begin', '', 'worker', '41e80890-d644-872b-80f7-20c3cda2c327', 'tour.pay', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', '[{"id":"81f6fa16-8a83-8c0c-91aa-c94953bd6186","type":"tour.pay.waiting","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}},{"id":"272e229c-6882-8a39-a07d-e3e11707502b","type":"tour.pay.due","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:41.005902+00', 6, 'noted', 'tour-ended', 'tour.pay', '', 'worker', '81f6fa16-8a83-8c0c-91aa-c94953bd6186', 'tour.pay.waiting', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', NULL, NULL),
	('2027-01-02 14:32:41.162318+00', 7, 'emitted', 'tour-ended', '', '', 'worker', '', '', NULL, '[{"id": "c330f136-93f9-4674-b6c5-9ddecd5ed77d", "type": "Paid", "data": {}}]', NULL),
	('2027-01-02 14:32:41.260909+00', 8, 'done', 'tour-ended', 'tour.pay', '', 'worker', 'c330f136-93f9-4674-b6c5-9ddecd5ed77d', 'Paid', '{}', '[{"id":"d5d157dd-2f34-8f2f-8153-747c9077ffe6","type":"tour.wait","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}}]', NULL),
	('2027-01-02 14:32:41.263067+00', 9, 'done', 'tour-ended', 'tour.wait.begin', '', 'worker', 'd5d157dd-2f34-8f2f-8153-747c9077ffe6', 'tour.wait', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}', '[{"id":"ee8cd940-3e91-86e0-b5f4-ca88072c0c8c","type":"tour.wait.waiting","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}},{"id":"06e7757c-e7b4-8c2c-8de0-14366ac75cb3","type":"tour.wait.due","due":{"at":"2000-01-01T00:00:00Z"},"data":{}}]', NULL),
	('2027-01-02 14:32:41.266069+00', 10, 'noted', 'tour-ended', 'tour.wait', '', 'worker', 'ee8cd940-3e91-86e0-b5f4-ca88072c0c8c', 'tour.wait.waiting', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}', NULL, NULL),
	('2027-01-02 14:32:41.267748+00', 11, 'done', 'tour-ended', 'tour.wait', '', 'worker', '06e7757c-e7b4-8c2c-8de0-14366ac75cb3', 'tour.wait.due', '{}', '[{"id":"4148b96a-4335-8a7f-9422-0f24dd448db3","type":"tour.depart","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay","wait"]}}]', NULL),
	('2027-01-02 14:32:41.269425+00', 12, 'done', 'tour-ended', 'tour.depart', '', 'worker', '4148b96a-4335-8a7f-9422-0f24dd448db3', 'tour.depart', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay","wait"]}', '[{"id":"6946cf61-5d0c-87b7-8508-46ce03b93284","type":"tour.completed","ends":"completed","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay","wait","depart"]}}]', NULL),
	('2027-01-02 14:32:41.290436+00', 1, 'emitted', 'tour-waiting', '', '', 'worker', '', '', NULL, '[{"id": "1415ea6a-741b-4e12-927e-c41fc3c2c118", "type": "tour.start", "starts": "tour", "data": {"leaves": "2000-01-01T00:00:00+00:00"}}]', NULL),
	('2027-01-02 14:32:41.527937+00', 2, 'done', 'tour-waiting', 'tour.start', '', 'worker', '1415ea6a-741b-4e12-927e-c41fc3c2c118', 'tour.start', '{"leaves": "2000-01-01T00:00:00+00:00"}', '[{"id":"5cd46504-2e76-83f1-8504-38d30f77d3ed","type":"tour.reserve","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}}]', NULL),
	('2027-01-02 14:32:41.529819+00', 3, 'done', 'tour-waiting', 'tour.reserve', '', 'worker', '5cd46504-2e76-83f1-8504-38d30f77d3ed', 'tour.reserve', '{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}', '[{"id":"93602cec-a382-8c95-a806-d3f122b83387","type":"tour.hire_guide","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}}]', NULL),
	('2027-01-02 14:32:41.531503+00', 4, 'done', 'tour-waiting', 'tour.hire_guide', '', 'worker', '93602cec-a382-8c95-a806-d3f122b83387', 'tour.hire_guide', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}', '[{"id":"2349ecd3-c511-8758-94e1-050a29daf3f3","type":"tour.pay","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}}]', NULL),
	('2027-01-02 14:32:41.535545+00', 5, 'done', 'tour-waiting', 'tour.pay.begin', '', 'worker', '2349ecd3-c511-8758-94e1-050a29daf3f3', 'tour.pay', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', '[{"id":"96b25f26-c96c-8a2f-aaec-62c2d864991d","type":"tour.pay.waiting","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}},{"id":"b8eb5c48-5973-8115-8520-936a2940538f","type":"tour.pay.due","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:41.537263+00', 6, 'noted', 'tour-waiting', 'tour.pay', '', 'worker', '96b25f26-c96c-8a2f-aaec-62c2d864991d', 'tour.pay.waiting', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', NULL, NULL),
	('2027-01-02 14:32:41.55977+00', 1, 'emitted', 'tour-waiting-to-decline', '', '', 'worker', '', '', NULL, '[{"id": "dcf9677e-c8b8-4b52-ad41-f42754564b64", "type": "tour.start", "starts": "tour", "data": {"leaves": "2000-01-01T00:00:00+00:00"}}]', NULL),
	('2027-01-02 14:32:41.783206+00', 2, 'done', 'tour-waiting-to-decline', 'tour.start', '', 'worker', 'dcf9677e-c8b8-4b52-ad41-f42754564b64', 'tour.start', '{"leaves": "2000-01-01T00:00:00+00:00"}', '[{"id":"ef75661f-a359-81e6-a9f4-f3fe7c24208b","type":"tour.reserve","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}}]', NULL),
	('2027-01-02 14:32:41.787428+00', 3, 'done', 'tour-waiting-to-decline', 'tour.reserve', '', 'worker', 'ef75661f-a359-81e6-a9f4-f3fe7c24208b', 'tour.reserve', '{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}', '[{"id":"79c8411b-de22-8d06-be3d-697d0871853b","type":"tour.hire_guide","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}}]', NULL),
	('2027-01-02 14:32:41.791887+00', 4, 'done', 'tour-waiting-to-decline', 'tour.hire_guide', '', 'worker', '79c8411b-de22-8d06-be3d-697d0871853b', 'tour.hire_guide', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}', '[{"id":"9f569ea4-c358-8718-8065-b8b34b95f849","type":"tour.pay","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}}]', NULL),
	('2027-01-02 14:32:41.797251+00', 5, 'done', 'tour-waiting-to-decline', 'tour.pay.begin', '', 'worker', '9f569ea4-c358-8718-8065-b8b34b95f849', 'tour.pay', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', '[{"id":"e5c180b1-e4af-89ba-9b68-8d47c7e3efd8","type":"tour.pay.waiting","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}},{"id":"ad3b4893-d91b-8fad-9e32-a92c54e1a9d4","type":"tour.pay.due","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:41.79964+00', 6, 'noted', 'tour-waiting-to-decline', 'tour.pay', '', 'worker', 'e5c180b1-e4af-89ba-9b68-8d47c7e3efd8', 'tour.pay.waiting', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', NULL, NULL),
	('2027-01-02 14:32:44.030078+00', 1, 'emitted', 'tour-half-undone', '', '', 'worker', '', '', NULL, '[{"id": "5963edf9-b6d0-4642-a338-70f9158e2b91", "type": "tour.start", "starts": "tour", "data": {"leaves": "2000-01-01T00:00:00+00:00"}}]', NULL),
	('2027-01-02 14:32:44.061486+00', 2, 'done', 'tour-half-undone', 'tour.start', '', 'worker', '5963edf9-b6d0-4642-a338-70f9158e2b91', 'tour.start', '{"leaves": "2000-01-01T00:00:00+00:00"}', '[{"id":"b02e937c-349a-82e1-9194-8184a205afb1","type":"tour.reserve","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}}]', NULL),
	('2027-01-02 14:32:44.064372+00', 3, 'done', 'tour-half-undone', 'tour.reserve', '', 'worker', 'b02e937c-349a-82e1-9194-8184a205afb1', 'tour.reserve', '{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}', '[{"id":"1efaddfc-b55a-8f3a-acc2-e05febe80ddd","type":"tour.hire_guide","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}}]', NULL),
	('2027-01-02 14:32:44.065558+00', 4, 'done', 'tour-half-undone', 'tour.hire_guide', '', 'worker', '1efaddfc-b55a-8f3a-acc2-e05febe80ddd', 'tour.hire_guide', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}', '[{"id":"e716f437-f720-816d-96a7-88bbcd48311f","type":"tour.pay","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}}]', NULL),
	('2027-01-02 14:32:44.068167+00', 5, 'done', 'tour-half-undone', 'tour.pay.begin', '', 'worker', 'e716f437-f720-816d-96a7-88bbcd48311f', 'tour.pay', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', '[{"id":"f496e5f2-f146-84dc-b0cf-515b1b481ada","type":"tour.pay.waiting","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}},{"id":"eeb8fb27-6a28-840c-a718-35dd6d563a50","type":"tour.pay.due","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:44.068827+00', 6, 'noted', 'tour-half-undone', 'tour.pay', '', 'worker', 'f496e5f2-f146-84dc-b0cf-515b1b481ada', 'tour.pay.waiting', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"]}', NULL, NULL),
	('2027-01-02 14:32:44.087887+00', 7, 'emitted', 'tour-half-undone', '', '', 'worker', '', '', NULL, '[{"id": "daf3255f-5365-4482-a688-ad8a5ba5df94", "type": "Declined", "data": {}}]', NULL),
	('2027-01-02 14:32:44.322763+00', 8, 'rejected', 'tour-half-undone', 'tour.pay', '', 'worker', 'daf3255f-5365-4482-a688-ad8a5ba5df94', 'Declined', '{}', '[{"id":"a3a0b40e-383e-8383-99d4-b98202e19feb","type":"tour.failed","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"failure":{"step":"pay","reason":"Declined"}}}]', NULL),
	('2027-01-02 14:32:44.323737+00', 9, 'fenced', 'tour-half-undone', 'undo:tour.reserve', '', 'worker', 'a3a0b40e-383e-8383-99d4-b98202e19feb', 'tour.failed', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"failure":{"step":"pay","reason":"Declined"}}', NULL, NULL),
	('2027-01-02 14:32:44.323748+00', 10, 'fenced', 'tour-half-undone', 'undo:tour.hire_guide', '', 'worker', 'a3a0b40e-383e-8383-99d4-b98202e19feb', 'tour.failed', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"failure":{"step":"pay","reason":"Declined"}}', NULL, NULL),
	('2027-01-02 14:32:44.325157+00', 11, 'noted', 'tour-half-undone', 'tour.finish', '', 'worker', 'a3a0b40e-383e-8383-99d4-b98202e19feb', 'tour.failed', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"failure":{"step":"pay","reason":"Declined"}}', NULL, NULL),
	('2027-01-02 14:32:44.327715+00', 12, 'done', 'tour-half-undone', 'undo:tour.hire_guide', '', 'worker', 'a3a0b40e-383e-8383-99d4-b98202e19feb', 'tour.failed', '{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve","hire_guide"],"failure":{"step":"pay","reason":"Declined"}}', '[{"id":"a2b6ff8a-35ed-8c11-930f-3d63cf0a2c08","type":"tour.hire_guide.undone","data":{}}]', NULL),
	('2027-01-02 14:32:44.330981+00', 13, 'noted', 'tour-half-undone', 'tour.finish', '', 'worker', 'a2b6ff8a-35ed-8c11-930f-3d63cf0a2c08', 'tour.hire_guide.undone', '{}', NULL, NULL),
	('2027-01-02 14:32:44.33323+00', 14, 'failed', 'tour-half-undone', 'undo:tour.reserve', '', 'worker', 'a3a0b40e-383e-8383-99d4-b98202e19feb', 'tour.failed', NULL, NULL, 'undo reserve does not work for now'),
	('2027-01-02 14:32:44.349057+00', 1, 'emitted', 'tour-sleeping', '', '', 'worker', '', '', NULL, '[{"id": "0170bf9f-33a1-4a70-ab6e-38422d55ea6b", "type": "tour.start", "starts": "tour", "data": {"leaves": "2027-01-02T14:32:59.345427+00:00"}}]', NULL),
	('2027-01-02 14:32:44.574755+00', 2, 'done', 'tour-sleeping', 'tour.start', '', 'worker', '0170bf9f-33a1-4a70-ab6e-38422d55ea6b', 'tour.start', '{"leaves": "2027-01-02T14:32:59.345427+00:00"}', '[{"id":"692941fb-b4c1-8ad4-8771-eb4e6cf549a9","type":"tour.reserve","data":{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00"}}}]', NULL),
	('2027-01-02 14:32:44.575924+00', 3, 'done', 'tour-sleeping', 'tour.reserve', '', 'worker', '692941fb-b4c1-8ad4-8771-eb4e6cf549a9', 'tour.reserve', '{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00"}}', '[{"id":"e0096794-f8b5-822a-b6a7-0fa38f3fa82a","type":"tour.hire_guide","data":{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve"]}}]', NULL),
	('2027-01-02 14:32:44.577254+00', 4, 'done', 'tour-sleeping', 'tour.hire_guide', '', 'worker', 'e0096794-f8b5-822a-b6a7-0fa38f3fa82a', 'tour.hire_guide', '{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve"]}', '[{"id":"29a4cd87-f9ae-85f9-ad25-954f52351063","type":"tour.pay","data":{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"]}}]', NULL),
	('2027-01-02 14:32:44.577956+00', 5, 'done', 'tour-sleeping', 'tour.pay.begin', '', 'worker', '29a4cd87-f9ae-85f9-ad25-954f52351063', 'tour.pay', '{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"]}', '[{"id":"c7165e37-a508-83db-aac2-86a3494f73ec","type":"tour.pay.waiting","data":{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"]}},{"id":"12fcee7d-d2a8-8111-9787-01f0200723f5","type":"tour.pay.due","due":{"after":3124202400000},"data":{}}]', NULL),
	('2027-01-02 14:32:44.578477+00', 6, 'noted', 'tour-sleeping', 'tour.pay', '', 'worker', 'c7165e37-a508-83db-aac2-86a3494f73ec', 'tour.pay.waiting', '{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"]}', NULL, NULL),
	('2027-01-02 14:32:44.618498+00', 7, 'emitted', 'tour-sleeping', '', '', 'worker', '', '', NULL, '[{"id": "f1a8c17b-341d-491c-9e8a-9a9d447e353d", "type": "Paid", "data": {}}]', NULL),
	('2027-01-02 14:32:44.633802+00', 1, 'emitted', 'tour-hiring', '', '', 'worker', '', '', NULL, '[{"id": "0dc9a068-72af-4396-95fa-205ef91b8e54", "type": "tour.start", "starts": "tour", "data": {"leaves": "2000-01-01T00:00:00+00:00"}}]', NULL),
	('2027-01-02 14:32:44.64117+00', 2, 'emitted', 'tour-hiring', '', '', 'worker', '', '', NULL, '[{"id": "6040863c-1068-4b9b-898a-3afde3c99b9f", "type": "Paid", "data": {}}]', NULL),
	('2027-01-02 14:32:44.835841+00', 8, 'done', 'tour-sleeping', 'tour.pay', '', 'worker', 'f1a8c17b-341d-491c-9e8a-9a9d447e353d', 'Paid', '{}', '[{"id":"e7b1290b-28a2-8954-b819-680816148f44","type":"tour.wait","data":{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}}]', NULL),
	('2027-01-02 14:32:44.836278+00', 3, 'done', 'tour-hiring', 'tour.start', '', 'worker', '0dc9a068-72af-4396-95fa-205ef91b8e54', 'tour.start', '{"leaves": "2000-01-01T00:00:00+00:00"}', '[{"id":"9a48b6e9-efdf-88c0-923b-cab328f70ef5","type":"tour.reserve","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}}]', NULL),
	('2027-01-02 14:32:44.837927+00', 9, 'done', 'tour-sleeping', 'tour.wait.begin', '', 'worker', 'e7b1290b-28a2-8954-b819-680816148f44', 'tour.wait', '{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}', '[{"id":"b3fd9187-f157-8545-a0b6-7036bf6ee735","type":"tour.wait.waiting","data":{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}},{"id":"79b055d6-99f6-8142-83a0-0ea7311388be","type":"tour.wait.due","due":{"at":"2027-01-02T14:32:59.345427Z"},"data":{}}]', NULL),
	('2027-01-02 14:32:44.840015+00', 4, 'noted', 'tour-hiring', 'tour.pay', '', 'worker', '6040863c-1068-4b9b-898a-3afde3c99b9f', 'Paid', '{}', NULL, NULL),
	('2027-01-02 14:32:44.840096+00', 10, 'noted', 'tour-sleeping', 'tour.wait', '', 'worker', 'b3fd9187-f157-8545-a0b6-7036bf6ee735', 'tour.wait.waiting', '{"context":{"leaves":"2027-01-02T14:32:59.345427+00:00","reserve":14},"undo":["reserve","hire_guide"],"kept":["pay"]}', NULL, NULL),
	('2027-01-02 14:32:44.841182+00', 5, 'done', 'tour-hiring', 'tour.reserve', '', 'worker', '9a48b6e9-efdf-88c0-923b-cab328f70ef5', 'tour.reserve', '{"context":{"leaves":"2000-01-01T00:00:00+00:00"}}', '[{"id":"46726fe0-140c-86bb-80ae-8fea8d6fc5ce","type":"tour.hire_guide","data":{"context":{"leaves":"2000-01-01T00:00:00+00:00","reserve":14},"undo":["reserve"]}}]', NULL),
	('2027-01-02 14:32:44.842763+00', 6, 'failed', 'tour-hiring', 'tour.hire_guide', '', 'worker', '46726fe0-140c-86bb-80ae-8fea8d6fc5ce', 'tour.hire_guide', NULL, NULL, 'hire guide does not work for now'),
	('2027-01-02 14:32:45.045122+00', 1, 'emitted', 'tour-queued', '', '', 'worker', '', '', NULL, '[{"id": "833050c6-8e93-4fb5-9d39-7940e785ce69", "type": "tour.start", "starts": "tour", "data": {"leaves": "2000-01-01T00:00:00+00:00"}}]', NULL);

INSERT INTO saga.migrations VALUES
	(1, 'sagas', '2027-01-02 14:32:19.891888+00', true, '\x7cf376f183caf3f5baae8fe7648c635013a3858e4dec90fb0823c93fbdc97822e5aa4a8b247ba72894ccaa994fb22791', 98749364);

INSERT INTO saga.pending VALUES
	(-8038655906113534577, '2027-01-02 14:32:41.535627+00', '2126-01-03 08:32:41.535627+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, 'tour-waiting', 'tour.pay', NULL, '', 'worker', 'b8eb5c48-5973-8115-8520-936a2940538f', 'tour.pay.due', '{"time":"2027-01-02T14:32:41.534825Z","cause":"2349ecd3-c511-8758-94e1-050a29daf3f3"}', '\x7b7d', NULL),
	(-3849908917153769719, '2027-01-02 14:32:41.797496+00', '2126-01-03 08:32:41.797496+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, 'tour-waiting-to-decline', 'tour.pay', NULL, '', 'worker', 'ad3b4893-d91b-8fad-9e32-a92c54e1a9d4', 'tour.pay.due', '{"time":"2027-01-02T14:32:41.793587Z","cause":"9f569ea4-c358-8718-8065-b8b34b95f849"}', '\x7b7d', NULL),
	(7, '2027-01-02 14:32:44.323851+00', '2027-01-02 14:32:45.358939+00', '2027-01-02 14:32:44.332939+00', 'front', 'events', 'retry', 1, 0, 1, 0, 'tour-half-undone', 'undo:tour.reserve', '', NULL, 'worker', 'a3a0b40e-383e-8383-99d4-b98202e19feb', 'tour.failed', '{"time":"2027-01-02T14:32:44.31865Z","cause":"daf3255f-5365-4482-a688-ad8a5ba5df94"}', '\x7b22636f6e74657874223a7b226c6561766573223a22323030302d30312d30315430303a30303a30302b30303a3030222c2272657365727665223a31347d2c22756e646f223a5b2272657365727665222c22686972655f6775696465225d2c226661696c757265223a7b2273746570223a22706179222c22726561736f6e223a224465636c696e6564227d7d', 'undo reserve does not work for now'),
	(-8592710656744577100, '2027-01-02 14:32:44.838186+00', '2027-01-02 14:32:59.345427+00', NULL, 'front', NULL, 'queued', 0, 0, 0, 0, 'tour-sleeping', 'tour.wait', NULL, '', 'worker', '79b055d6-99f6-8142-83a0-0ea7311388be', 'tour.wait.due', '{"time":"2027-01-02T14:32:44.837362Z","cause":"e7b1290b-28a2-8954-b819-680816148f44"}', '\x7b7d', NULL),
	(-4715290516560384882, '2027-01-02 14:32:44.841247+00', '2027-01-02 14:32:45.870693+00', '2027-01-02 14:32:44.842693+00', 'front', 'events', 'retry', 1, 0, 1, 0, 'tour-hiring', 'tour.hire_guide', '', NULL, 'worker', '46726fe0-140c-86bb-80ae-8fea8d6fc5ce', 'tour.hire_guide', '{"time":"2027-01-02T14:32:44.840492Z","cause":"9a48b6e9-efdf-88c0-923b-cab328f70ef5"}', '\x7b22636f6e74657874223a7b226c6561766573223a22323030302d30312d30315430303a30303a30302b30303a3030222c2272657365727665223a31347d2c22756e646f223a5b2272657365727665225d7d', 'hire guide does not work for now'),
	(13, '2027-01-02 14:32:45.045122+00', '2027-01-02 14:32:45.045122+00', NULL, 'front', 'events', 'queued', 0, 0, 0, 0, 'tour-queued', 'tour.start', NULL, NULL, 'worker', '833050c6-8e93-4fb5-9d39-7940e785ce69', 'tour.start', '{"time": "2027-01-02T14:32:45.045122+00:00"}', '\x7b226c6561766573223a2022323030302d30312d30315430303a30303a30302b30303a3030227d', NULL);

INSERT INTO saga.service VALUES
	(true, 'worker', 2, '2027-01-02 14:32:39.978231+00');

SELECT pg_catalog.setval('saga.actions_id_seq', 1, false);

SELECT pg_catalog.setval('saga.line_order', 13, true);

SELECT pg_catalog.setval('saga.outbox_order', 1, false);
