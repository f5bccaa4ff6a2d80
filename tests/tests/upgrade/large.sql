-- Adds 2,000,000 sagas to the hotel's database in format 1. The release's own function writes one that
-- has ended and one that waits on a timer, and the others are copies of those.
SELECT saga.emit('bulk-0', 'KeySent');
SELECT saga.emit('bulk-1', 'Noted', '{"number": 1}', delay => '99 years');

CREATE TEMPORARY VIEW copies AS
SELECT 'bulk-' || n AS copy, 'bulk-' || n % 2 AS original FROM generate_series(2, 1999999) n;

INSERT INTO saga.heads (id, kind, status, started_at, ended_at)
SELECT copy, kind, status, started_at, ended_at FROM copies JOIN saga.heads ON id = original;

INSERT INTO saga.journal (saga, at, seq, outcome, handler, key, source, event_id, event_type, data, emitted)
SELECT copy, at, seq, outcome, handler, key, source, event_id, event_type, data, emitted
FROM copies JOIN saga.journal ON saga = original;

INSERT INTO saga.pending (saga, id, created_at, due, line, holds, state, handler, timer,
    source, event_id, event_type, attributes, data)
SELECT copy, nextval('saga.line_order'), created_at, due, line, holds, state, handler, timer,
    source, event_id, event_type, attributes, data
FROM copies JOIN saga.pending ON saga = original;

ANALYZE saga.heads, saga.journal, saga.pending;
