-- The library reads and writes the handlers' rows.
DROP FUNCTION lock_stock, set_stock;
