-- The library reads and writes the handlers' rows.
DROP FUNCTION lock_accounts, debit_accounts;
