"""How a database is queried: which tables and columns, which together, and on what joins.

Statements are read without a catalog, so one reading serves every caller and outlasts a change of the schema. Its names
meet a caller's catalog only in a search, where a hidden one counts for as little as one that does not exist.

counts      the names that are kept
statements  reads them from SQL
texts       where that SQL comes from
readings    reads a little at once, and much in another process, which is `worker`
tables      what the names say of one catalog's tables
"""
