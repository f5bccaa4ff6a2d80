-- The library reads and writes the handlers' rows.
DROP FUNCTION end_orders;
