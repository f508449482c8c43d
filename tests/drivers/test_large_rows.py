"""Tables whose first rows are fetched apart from the rest. benchmarks/large_rows.py measures what that saves."""

import pytest

ORDER = [3, 1, 2, 8, 4, 5, 7, 6]


@pytest.mark.engines("duckdb", "odbc_mariadb", "odbc_sqlite")
def test_every_page_of_a_listing_has_the_rows_of_the_plain_query(engine, session):
    database = engine.empty_database()
    kind = "LONGTEXT" if "mariadb" in engine.name else "TEXT"
    body = "printf('%.4000000c', '{}')" if "sqlite" in engine.name else "repeat('{}', 4000000)"
    rows = [f"INSERT INTO wide VALUES ({key}, {body.format(key)})" for key in ORDER]
    database.run(f"CREATE TABLE wide (id INTEGER NOT NULL PRIMARY KEY, body {kind})", *rows)
    keys = [key for key, _ in database.run("SELECT id, body FROM wide")]
    server = session("--conn", database.conn, "--timeout", "120000")
    for sql, wanted in (("SELECT * FROM wide", keys), ("SELECT id, body FROM wide LIMIT 2", keys[:2])):
        for offset, expected in enumerate(wanted):
            page = server.ok("run_query", sql=sql, offset=offset, format="compact")
            ((key, text),) = page["rows"]
            assert (key, set(text), page["truncated"]) == (expected, {str(expected)}, expected != wanted[-1])
    assert server.ok("describe_table", table="wide", profile=True)["sample"] == "the first rows"
