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

SET default_tablespace = '';

ALTER TABLE ONLY saga.actions
    ADD CONSTRAINT actions_pkey PRIMARY KEY (id);

ALTER TABLE ONLY saga.duties
    ADD CONSTRAINT duties_pkey PRIMARY KEY (handler, topic, name);

ALTER TABLE ONLY saga.event_types
    ADD CONSTRAINT event_types_pkey PRIMARY KEY (name, topic);

ALTER TABLE ONLY saga.flows
    ADD CONSTRAINT flows_pkey PRIMARY KEY (name);

ALTER TABLE ONLY saga.handlers
    ADD CONSTRAINT handlers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY saga.heads
    ADD CONSTRAINT heads_pkey PRIMARY KEY (id) WITH (fillfactor='50');

ALTER TABLE ONLY saga.journal
    ADD CONSTRAINT journal_pkey PRIMARY KEY (saga, seq);

ALTER TABLE ONLY saga.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY saga.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (topic, id);

ALTER TABLE ONLY saga.partitions
    ADD CONSTRAINT partitions_pkey PRIMARY KEY (topic, partition);

ALTER TABLE ONLY saga.pending
    ADD CONSTRAINT pending_pkey PRIMARY KEY (saga, line, id);

ALTER TABLE ONLY saga.service
    ADD CONSTRAINT service_pkey PRIMARY KEY (one);

ALTER TABLE ONLY saga.set_aside
    ADD CONSTRAINT set_aside_pkey PRIMARY KEY (topic, saga, id);

ALTER TABLE ONLY saga.topics
    ADD CONSTRAINT topics_pkey PRIMARY KEY (name);

CREATE INDEX heads_by_age ON saga.heads USING btree (status, kind, started_at) WHERE (status <> 'purged'::saga.status);

CREATE INDEX journal_by_event ON saga.journal USING btree (saga, handler, event_id) WHERE (seq > 32);

CREATE INDEX journal_by_key ON saga.journal USING btree (saga, handler, key) WHERE (seq > 32);

CREATE INDEX pending_by_due ON saga.pending USING btree (handler, due) WHERE (due IS NOT NULL);

CREATE INDEX pending_failing ON saga.pending USING btree (state, handler, created_at) WHERE (error IS NOT NULL);

CREATE INDEX set_aside_by_due ON saga.set_aside USING btree (topic, due) WHERE (due IS NOT NULL);

CREATE TRIGGER note_duties AFTER INSERT OR UPDATE ON saga.handlers FOR EACH ROW EXECUTE FUNCTION saga.note_duties();

CREATE CONSTRAINT TRIGGER stamp_flow AFTER INSERT OR UPDATE OF steps ON saga.flows DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (new.replaced) EXECUTE FUNCTION saga.stamp_flow();
