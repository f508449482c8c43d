"""Each engine has one dialect, which needs no client library and serves its native and its ODBC connection alike."""

import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from graphlib import TopologicalSorter

import grimp
import pytest

from dbmcp.drivers.mysql.dialect import MySQLDialect
from dbmcp.drivers.postgresql.dialect import PostgreSQLDialect
from dbmcp.drivers.sqlite import dialect as sqlite
from dbmcp.plugin import Mode, Query, Refused
from dbmcp.sources.registry import driver_for, target_for

ENGINES = ("postgresql", "mysql", "sqlite", "duckdb", "firebird", "mssql", "oracle")
CLIENT_LIBRARIES = {"psycopg", "pymysql", "sqlite3", "duckdb", "firebird", "pyodbc", "oracledb", "sqlalchemy"}
THROUGH_ODBC = pytest.mark.engines("odbc_postgresql", "odbc_mariadb", "odbc_sqlite")
TIMEOUT_MS = 54_000

# For each engine: a query for its lock and time limit, the answer in a read and in a write, and what writes the lock.
LOCKS = {
    "odbc_postgresql": (
        "SELECT current_setting('transaction_read_only'), current_setting('statement_timeout')",
        ["on", "54s"],
        ["off", "54s"],
        (PostgreSQLDialect, "opening_statements"),
    ),
    "odbc_mariadb": (
        "SELECT @@max_statement_time",
        [54, "locked"],
        [54],
        (MySQLDialect, "opening_statements"),
    ),
    "odbc_sqlite": ("PRAGMA query_only", [1], [0], (sqlite, "read_only_lock")),
}
# What the shop lacks, and ODBC's own catalog calls would get wrong.
EXTRAS = {
    "odbc_postgresql": [
        "CREATE TYPE mood AS ENUM ('glad', 'so, so')",
        "CREATE TABLE visit (id int GENERATED ALWAYS AS IDENTITY, mood mood, tags text[]) PARTITION BY HASH (id)",
        "CREATE TABLE all_visits PARTITION OF visit FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "CREATE INDEX by_title ON product (lower(title), id) WHERE id > 1",
    ],
    "odbc_mariadb": ["CREATE TABLE visit (id int CHECK (id > 0), mood enum('glad'), n int INVISIBLE) ENGINE = MyISAM"],
    "odbc_sqlite": ["CREATE TABLE gone (n)", "CREATE VIEW broken AS SELECT n FROM gone", "DROP TABLE gone"],
}


@pytest.fixture
def connect():
    """Opens connections of dbmcp's drivers, with no guard before them, that close with the test."""
    with ExitStack() as stack:

        def opened(conn):
            driver = driver_for(target_for(conn), trusted=True)
            return stack.enter_context(closing(driver.connect(Mode.READWRITE, TIMEOUT_MS)))

        yield opened


@pytest.fixture
def both(connect):
    """The native and the ODBC connection to one database."""
    return lambda database: [connect(database.engine.native(database.name)), connect(database.conn)]


@pytest.mark.parametrize("name", ENGINES)
def test_a_dialect_loads_no_client_library(name):
    script = f"import sys, dbmcp.drivers.{name}.dialect as dialect; dialect.RULES; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert CLIENT_LIBRARIES.intersection(loaded) == set()


def test_neither_the_driver_packages_nor_their_modules_import_each_other_in_a_cycle():
    graph = grimp.build_graph("drivers", cache_dir=None)  # It sees the imports inside functions too.
    modules = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules - {"drivers"}}
    packages = defaultdict(set)
    for module, imported in modules.items():
        package = module.split(".")[1]
        packages[package] |= {each.split(".")[1] for each in imported} - {package}
    assert packages["odbc"] >= set(ENGINES)
    for imports in (packages, modules):
        TopologicalSorter(imports).prepare()  # Raises CycleError, which names the cycle.


def _may_write(connection):
    """MariaDB has a variable for the session's lock, and none for the transaction's."""
    try:
        connection.fetch("DELETE FROM note WHERE id < 0")
    except Exception as error:
        if "READ ONLY" not in str(error):
            raise
        return False
    return True


@THROUGH_ODBC
def test_native_and_odbc_connections_take_the_same_lock(shop, both, monkeypatch):
    sql, locked, unlocked, (owner, name) = LOCKS[shop.engine.name]
    connections = both(shop)

    def state(connection, read_only):
        with connection.transaction(read_only=read_only, timeout_ms=TIMEOUT_MS):
            settings = list(connection.fetch(sql)[0])
            if shop.engine.name == "odbc_mariadb" and not _may_write(connection):
                return [*settings, "locked"]
            return settings

    for connection in connections:
        assert [state(connection, read_only) for read_only in (True, False, True)] == [locked, unlocked, locked]

    # With the dialect's lock taken out, neither has one of its own left.
    original = getattr(owner, name)
    if owner is sqlite:
        monkeypatch.setattr(owner, name, lambda read_only: original(False))
    else:
        monkeypatch.setattr(owner, name, lambda self, **given: original(self, **given | {"read_only": False}))
    assert [state(connection, True) for connection in connections] == [unlocked, unlocked]


@THROUGH_ODBC
def test_native_and_odbc_connections_describe_a_database_alike(engine, both):
    shop = engine.shop()
    shop.run(*EXTRAS[engine.name])

    def described(connection):
        with connection.reading(TIMEOUT_MS):
            tables = sorted(connection.tables(), key=lambda table: table.key)
            return {
                "tables": [asdict(table) for table in tables],
                # The engine may refresh its statistics between the two readings.
                "details": [replace(connection.details(table), row_estimate=0, size_bytes=0) for table in tables],
                "search path": connection.info().search_path,
                "plan": connection.explain(Query.of("SELECT 1 UNION SELECT 2")),
                "rights": (connection.excess_privileges(Mode.READONLY), connection.tighter_login(Mode.READONLY)),
            }

    native, odbc = map(described, both(shop))
    assert len(native["tables"]) > 8
    assert odbc == native


@THROUGH_ODBC
def test_an_error_means_the_same_on_both(shop, both):
    def meaning(connection, sql, read_only=False):
        with connection.transaction(read_only=read_only, timeout_ms=TIMEOUT_MS):
            try:
                connection.fetch(sql)
            except Exception as raised:
                error = connection.translate(raised)
        return error.code, error.message, getattr(error, "missing", None), getattr(error, "without_values", None)

    native, odbc = both(shop)
    for sql in ("SELECT * FROM custmer", "SELECT nme FROM customer", "INSERT INTO note VALUES (1, 'twice')"):
        assert meaning(odbc, sql) == meaning(native, sql)
    stopped = meaning(native, "DELETE FROM note", read_only=True)
    assert (stopped[0], meaning(odbc, "DELETE FROM note", read_only=True)) == ("refused", stopped)


@pytest.mark.engines("odbc_postgresql")
def test_a_wait_for_a_lock_is_a_time_out_on_both(shop, both):
    with shop.engine.connect(shop.name) as holder, holder.transaction():
        holder.execute("LOCK note")
        for connection in both(shop):
            with connection.reading(TIMEOUT_MS), pytest.raises(Exception, match="could not obtain lock") as raised:
                connection.fetch("LOCK note IN ACCESS SHARE MODE NOWAIT")
            assert connection.translate(raised.value).code == "timeout"


@pytest.mark.engines("odbc_mariadb")
def test_the_sessions_default_row_limit_cuts_no_catalog(shop, connect):
    connection = connect(f"{shop.conn};INITSTMT=SET sql_select_limit = 3")
    with connection.reading(TIMEOUT_MS):
        assert len(connection.tables()) == 8


@pytest.mark.engines("odbc_postgresql")
def test_oracles_odbc_connection_takes_both_halves_of_its_lock(shop):
    """Not run on Oracle: PostgreSQL stands in, as it has the same SET TRANSACTION."""
    from dbmcp.drivers.odbc.engines import OracleSource
    from dbmcp.drivers.odbc_connection import open_connection

    with closing(OracleSource(open_connection(shop.conn, TIMEOUT_MS), Mode.READWRITE)) as connection:
        with connection.reading(TIMEOUT_MS), pytest.raises(Refused, match="only a query"):
            connection.fetch("DROP TABLE note")
        with connection.transaction(read_only=False, timeout_ms=TIMEOUT_MS):
            assert connection.fetch("DELETE FROM note WHERE id = 1 RETURNING id") == [[1]]


@pytest.mark.engines("odbc_sqlite")
def test_firebirds_odbc_connection_asks_where_a_comment_ends(engine):
    """Not run on Firebird: SQLite stands in for a version whose comments run on past a carriage return."""
    from dbmcp.drivers.odbc.engines import FirebirdSource
    from dbmcp.drivers.odbc_connection import open_connection

    database = engine.empty_database()
    database.run("CREATE VIEW rdb$database AS SELECT 1")
    with closing(FirebirdSource(open_connection(database.conn, TIMEOUT_MS), Mode.READONLY)) as connection:
        assert (connection.rules.lexicon.line_ends, connection.rules.lexicon.q_strings) == ("\n", False)
