-- The one clock. The testing kit replaces it, so nothing else may read the time.
CREATE OR REPLACE FUNCTION saga.now() RETURNS timestamptz RETURN clock_timestamp();

-- Times cross to and from the library as microseconds, which no session setting can change.
CREATE OR REPLACE FUNCTION saga.to_micros(at timestamptz) RETURNS bigint LANGUAGE sql IMMUTABLE
AS $$ SELECT (date_part('epoch', at - timestamptz 'epoch') * 1e6)::bigint $$;

CREATE OR REPLACE FUNCTION saga.from_micros(micros bigint) RETURNS timestamptz LANGUAGE sql STABLE
AS $$ SELECT timestamptz 'epoch' + micros * interval '1 microsecond' $$;

-- Advisory locks belong to the whole database, so their keys differ by schema. Installing this file
-- in another schema renames the first text below, but not the second. In the default schema the two
-- hashes cancel out.
CREATE OR REPLACE FUNCTION saga.lock_class(purpose integer) RETURNS integer LANGUAGE sql IMMUTABLE
AS $$ SELECT purpose # hashtext('saga.locks') # hashtext('saga' || '.locks') $$;

-- The advisory lock that every writer of a saga holds until it commits.
CREATE OR REPLACE FUNCTION saga.lock_key(id text) RETURNS bigint LANGUAGE sql IMMUTABLE
AS $$ SELECT hashtextextended(id COLLATE "C", saga.lock_class(7361)) $$;
