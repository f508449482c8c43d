"""load_rows: a kept result goes into a table."""
