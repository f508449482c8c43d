"""What one statement leaves on a session, such as the id that it made, is there only for the rest of its call."""

import pytest

from tests.support.client import Session

MYSQL = ("mariadb", "mysql", "odbc_mariadb")
SQLITE = ("sqlite", "odbc_sqlite")
POSTGRESQL = ("postgresql", "pgbouncer", "odbc_postgresql")
KEYS = {
    **dict.fromkeys(MYSQL, "INTEGER AUTO_INCREMENT"),
    **dict.fromkeys(SQLITE, "INTEGER"),
    **dict.fromkeys(POSTGRESQL, "SERIAL"),
}
LAST_IDS = {
    **dict.fromkeys(MYSQL, ("LAST_INSERT_ID()", "@@IDENTITY", "@@session.last_insert_id")),
    **dict.fromkeys(SQLITE, ("last_insert_rowid()",)),
    **dict.fromkeys(POSTGRESQL, ("lastval()", "currval('p_id_seq')", "currval(pg_get_serial_sequence('p', 'id'))")),
}
INSERT = "INSERT INTO p (name) VALUES ('a')"


@pytest.fixture(scope="module")
def _families():
    families = {}
    yield families
    for _, server in families.values():
        server.close()


@pytest.fixture
def family(engine, _families):
    """A database of parents and children, and a server that may write it."""
    if engine.name not in _families:
        database = engine.empty_database()
        database.run(f"CREATE TABLE p (id {KEYS[engine.name]} PRIMARY KEY, name TEXT)", "CREATE TABLE c (p INTEGER)")
        _families[engine.name] = database, Session("--conn", database.conn, "--mode", "readwrite", "--allow-multi")
    _families[engine.name][0].run("DELETE FROM c")
    return _families[engine.name]


def newest(database):
    return database.run("SELECT max(id) FROM p")[0][0]


@pytest.mark.engines(*KEYS)
def test_the_last_id_is_refused_in_a_later_call_and_works_in_the_same(engine, family):
    database, server = family
    for last_id in LAST_IDS[engine.name]:
        server.ok("run_statement", sql=INSERT)
        refusal = server.fails("refused", "run_statement", sql=f"INSERT INTO c VALUES ({last_id})")
        assert ("RETURNING" if engine.name in POSTGRESQL else "lastInsertId") in refusal["hint"]
        server.fails("refused", "run_query", sql=f"SELECT {last_id}")
        assert database.run("SELECT * FROM c") == []
        server.ok("run_statement", sql=f"{INSERT}; INSERT INTO c VALUES ({last_id})")
        assert database.run("SELECT * FROM c") == [(newest(database),)]
        database.run("DELETE FROM c")


@pytest.mark.engines(*MYSQL, *SQLITE)
def test_an_insert_answers_with_the_id_that_the_engine_made(engine, family):
    database, server = family
    inserts = [INSERT, "INSERT INTO p VALUES (NULL, 'b')", "REPLACE INTO p (name) SELECT 'c'"]
    for sql in inserts if engine.name == "mysql" else [*inserts, f"{INSERT} RETURNING name"]:
        assert server.ok("run_statement", sql=sql)["lastInsertId"] == newest(database)
    for sql in ("INSERT INTO c VALUES (1)", "UPDATE p SET name = 'd'", "INSERT INTO p (name) SELECT 1 FROM c WHERE 0"):
        assert "lastInsertId" not in server.ok("run_statement", sql=sql)
    assert "lastInsertId" not in server.ok("run_statement", sql=INSERT, dry_run=True)


@pytest.mark.engines("postgresql", "pgbouncer")
def test_a_plain_insert_on_postgresql_answers_with_its_key(family):
    database, server = family
    for sql in (
        INSERT,
        "INSERT INTO p DEFAULT VALUES",
        "INSERT INTO public.P (Name) VALUES ('b'), ('c') RETURNING name",
    ):
        assert server.ok("run_statement", sql=sql)["lastInsertId"] == newest(database)
    given = ["INSERT INTO p VALUES (900, 'b')", "INSERT INTO p (ID) VALUES (901)", "INSERT INTO c VALUES (1)"]
    for sql in (*given, f"{INSERT} LIMIT 0", "INSERT INTO p (name) SELECT 'a' WHERE false"):
        assert "lastInsertId" not in server.ok("run_statement", sql=sql)
    database.run("DELETE FROM p WHERE id >= 900", "DELETE FROM c", "CREATE TABLE q (id serial PRIMARY KEY, n int)")
    database.run("ALTER TABLE q ALTER id SET DEFAULT 5")
    assert "lastInsertId" not in server.ok("run_statement", sql="INSERT INTO q (n) VALUES (1)")
    database.run(
        "CREATE TABLE twice (id serial PRIMARY KEY, n int, m int DEFAULT nextval('twice_id_seq'))",
        "CREATE FUNCTION next_p() RETURNS text LANGUAGE sql"
        " AS $$SELECT nextval(pg_get_serial_sequence('p', 'id'))::text$$",
    )
    for sql in ("INSERT INTO twice (n) VALUES (1)", "INSERT INTO p (name) VALUES (next_p())"):
        assert "lastInsertId" not in server.ok("run_statement", sql=sql)


@pytest.mark.engines("mariadb", "sqlite", "postgresql")
def test_a_recorded_insert_has_its_id_and_a_masked_id_stays_hidden(family, session, tmp_path):
    database, _ = family
    options = ("--conn", database.conn, "--mode", "readwrite")
    assert session(*options, "--undo-dir", tmp_path).ok("run_statement", sql=INSERT)["lastInsertId"] == newest(database)
    assert "lastInsertId" not in session(*options, "--mask", "p.id").ok("run_statement", sql=INSERT)


@pytest.mark.engines(*MYSQL)
def test_variables_and_counts_of_an_earlier_call_are_refused(family):
    database, server = family
    assert server.rows("SELECT @n := 5, @n + 1, '@text', @@version_comment IS NULL") == [[5, 6, "@text", 0]]
    for value in ("@n", "@`n`", "ROW_COUNT()", "FOUND_ROWS()"):
        server.fails("refused", "run_statement", sql=f"INSERT INTO c VALUES ({value})")
    server.fails("refused", "run_statement", sql="INSERT INTO c VALUES (1); INSERT INTO c VALUES (LAST_INSERT_ID())")
    assert database.run("SELECT * FROM c") == []
    server.ok("run_statement", sql="SELECT @N := NULL; INSERT INTO c VALUES (@n), (LAST_INSERT_ID(7))")
    server.fails("refused", "run_statement", sql="UPDATE c SET p = 1; INSERT INTO c VALUES (ROW_COUNT())")
    counting = "SELECT SQL_CALC_FOUND_ROWS * FROM c LIMIT 1; SELECT FOUND_ROWS() AS n"
    if database.engine.driver_id == "ODBC":
        server.fails("refused", "run_query", sql=counting)
    else:
        assert server.ok("run_query", sql=counting)["results"][1]["rows"] == [{"n": 2}]


@pytest.mark.engines("postgresql")
def test_a_statement_may_read_the_sequence_that_it_advances(family):
    _, server = family
    for sql in (
        "SELECT nextval('p_id_seq'), currval('p_id_seq')",
        f"{INSERT} RETURNING lastval()",
        "INSERT INTO p (name) VALUES ('no. ' || currval('p_id_seq'))",
        "INSERT INTO p (name) VALUES (currval(pg_get_serial_sequence('p', 'id')))",
    ):
        server.ok("run_statement", sql=sql)
    server.fails("refused", "run_statement", sql="INSERT INTO c VALUES (1); INSERT INTO c VALUES (lastval())")


@pytest.mark.engines("postgresql", "mariadb", "sqlite")
def test_a_session_that_is_kept_has_its_last_id(engine, family, session):
    database, _ = family
    server = session("--conn", database.conn, "--mode", "full")
    use = f"INSERT INTO c VALUES ({LAST_IDS[engine.name][0]})"
    server.fails("refused", "run_statement", sql=use)
    server.ok("run_statement", sql=INSERT)
    server.ok("run_statement", sql=use)
    assert database.run("SELECT * FROM c") == [(newest(database),)]
