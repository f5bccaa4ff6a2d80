-- The library reads and writes the handlers' rows.
DROP FUNCTION lock_stock, set_stock;

-- While a transaction stays open on the server, as during a dump, old versions of a row are kept. Each
-- time that a row has to leave its page, the primary key checks all of them. More room makes that rarer.
ALTER TABLE stock SET (fillfactor = 10);
