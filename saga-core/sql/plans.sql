-- A plan is cached while a queue is nearly empty, and must still use its index when the queue is long.
-- A function asks for that with `SET enable_seqscan = off`, and gets the other settings here.
-- Handlers' own queries are not affected.
DO $$
DECLARE
    routine regprocedure;
BEGIN
    FOR routine IN
        SELECT p.oid FROM pg_proc p
        WHERE p.pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'saga.heads'::regclass)
            AND 'enable_seqscan=off' = ANY (p.proconfig)
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET plan_cache_mode = force_generic_plan SET jit = off
            SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off', routine);
    END LOOP;
END $$;
