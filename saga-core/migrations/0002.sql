-- Format 2. The move is one-way, and one transaction: if it is interrupted, format 1 is still whole.
-- From this format on, migrations hold only tables. The functions are in sql/, and are installed next.

-- Reports a step to psql as a notice, and to a service or a DBA through pg_stat_activity.
CREATE PROCEDURE saga.upgrade_step(step text) LANGUAGE plpgsql AS $$
DECLARE
    level text := current_setting('client_min_messages');
BEGIN
    -- A database that no service has used is being created, not upgraded.
    IF EXISTS (SELECT FROM saga.service) THEN
        PERFORM set_config('application_name', 'saga upgrade ' || step, true), set_config('client_min_messages', 'notice', true);
        RAISE NOTICE 'saga upgrade %', step;
        PERFORM set_config('client_min_messages', level, true);
    END IF;
END $$;

-- Instances of format 1 may still be at work, and they take these tables in other orders.
DO $$
DECLARE
    timeout text := current_setting('lock_timeout');
BEGIN
    SET LOCAL lock_timeout = '5s';
    LOOP
        CALL saga.upgrade_step('1/4: waiting for running transactions');
        BEGIN
            LOCK saga.heads, saga.journal, saga.pending, saga.outbox, saga.set_aside, saga.handlers, saga.service;
            EXIT;
        EXCEPTION WHEN deadlock_detected OR lock_not_available THEN
            PERFORM pg_sleep(0.1);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', timeout, true);
END $$;

CALL saga.upgrade_step('2/4: changing the tables');

-- Format 1's code ignores migrations that it does not know, so it has to be shut out. It names no
-- format when it starts, and so breaks this constraint.
ALTER TABLE saga.service ADD format integer NOT NULL DEFAULT 2 CONSTRAINT database_needs_saga_core_0_2_or_later CHECK (format >= 2);
ALTER TABLE saga.service ALTER format SET DEFAULT 1;

-- An instance that is running already needs these for every event that it handles, emits or
-- publishes. That includes a call that began earlier, and waits for the locks above.
DROP FUNCTION saga.enter, saga.later_entries, saga.entry_fact, saga.pending_fact, saga.is_large, saga.refuse_commit,
    saga.allow_commit, saga.change_heads, saga.change_pending, saga.advance_lines, saga.claim, saga.claim_probe,
    saga.next_due, saga.take_outbox, saga.record_events, saga.shelves, saga.micros, saga.instant;
DROP TYPE saga.claimed;
ALTER SEQUENCE saga.line_order RENAME TO pending_order;

-- The version of the functions that are installed. A build replaces only older ones.
CREATE TABLE saga.functions (
    one boolean PRIMARY KEY DEFAULT true CONSTRAINT one_set_of_functions CHECK (one),
    version integer NOT NULL
);

-- An instance adds a row here and deletes it again, to find out whether a commit can succeed.
CREATE TABLE saga.heartbeats (pid integer PRIMARY KEY);

-- No row of the outbox has an id below `id`, or ever will. See saga.raise_outbox_floor.
CREATE TABLE saga.outbox_floor (
    one boolean PRIMARY KEY DEFAULT true CONSTRAINT one_outbox_floor CHECK (one),
    id bigint NOT NULL DEFAULT 0,
    -- The last id that had been taken at some moment, and the transactions that were writing then.
    candidate bigint NOT NULL DEFAULT 0,
    writers text[] NOT NULL DEFAULT '{}'
);

-- All that is left of a purged saga. `id` is from saga.tombstone_id. Format 1 left a purged saga's
-- row in saga.heads instead, and those rows stay there.
CREATE TABLE saga.tombstones (id uuid PRIMARY KEY, started_at timestamptz NOT NULL);

-- The values of SagaState, as JSON. Pages keep room for new versions.
CREATE TABLE saga.states (
    saga text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (saga, name)
) WITH (fillfactor = 80);

-- Each handler's due rows are taken from these queues separately, so none waits for another.
CREATE TYPE saga.queue AS ENUM (
    'main',
    'retry',   -- it has failed, or has waited for a lock
    'suspect'  -- it may have crashed a process
);

CREATE TYPE saga.wait_reason AS ENUM (
    'behind',   -- an earlier event of its saga is unfinished
    'backlog',  -- its handler or its saga had more work than fits in memory
    'lock'      -- its handler needs a lock that another transaction holds
);

ALTER TABLE saga.pending RENAME turn TO version;
ALTER TABLE saga.pending
    ADD queue saga.queue NOT NULL DEFAULT 'main',
    ADD reason saga.wait_reason,
    -- The transaction that holds that lock, until it ends: its process id and its virtual id.
    ADD blocker text COLLATE "C",
    -- It is in a line only to keep its order in a backlog, and does not wait for an event that fails.
    ADD overtakes boolean NOT NULL DEFAULT false;

CALL saga.upgrade_step('3/4: sorting the stored events');

DROP INDEX saga.pending_by_due;

-- Format 1 also counted a claim for each ten seconds that a row waited in memory.
UPDATE saga.pending SET claims = 0,
    queue = CASE WHEN crashes > 1 THEN 'suspect' WHEN error IS NOT NULL THEN 'retry' ELSE 'main' END::saga.queue,
    reason = CASE WHEN line <> 'front' THEN 'behind' END::saga.wait_reason
WHERE claims > 0 OR error IS NOT NULL OR line <> 'front';

-- The handler with which a flow waits for an event takes that event only in the flow's own sagas.
UPDATE saga.handlers SET manifest = manifest || jsonb_build_object('only_for', split_part(id, '.', 1))
WHERE manifest #>> '{takes,0,0,name}' = id || '.waiting';

CALL saga.upgrade_step('4/4: indexing the stored events');

CREATE INDEX pending_by_due ON saga.pending (handler, queue, due) WHERE due IS NOT NULL;
-- All that a transaction reads of a saga: not its lines, and not the timers that have yet to fire.
CREATE INDEX pending_active ON saga.pending (saga, handler) WHERE line = 'front' AND (timer IS NULL OR state <> 'queued');
CREATE INDEX pending_keyed_timers ON saga.pending (saga, timer) WHERE timer <> '';
CREATE INDEX pending_overtaking ON saga.pending (saga, created_at) WHERE overtakes;
CREATE INDEX pending_by_reason ON saga.pending (handler, reason, created_at) WHERE reason IS NOT NULL;
CREATE INDEX pending_by_blocker ON saga.pending (blocker, created_at) WHERE blocker IS NOT NULL;

DROP PROCEDURE saga.upgrade_step;
