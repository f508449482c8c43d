"""Statements that share a round trip: none runs without its lock, none stacks, and a failure misleads no other."""

from contextlib import ExitStack, closing
from functools import partial

import pytest

from dbmcp.connstring.read import read_connection_string
from dbmcp.plugin import Mode, Query
from dbmcp.sources.registry import driver_for
from tests.support.client import eventually
from tests.support.mysql_proxy import MySQLProxy, Rejection

EVERYWHERE = pytest.mark.engines("postgresql", "pgbouncer", "mariadb", "mysql")
ON_POSTGRESQL = pytest.mark.engines("postgresql", "pgbouncer")
ON_MYSQL = pytest.mark.engines("mariadb", "mysql")
TIMEOUT_MS = 60_000
WIPE = Query.of("DELETE FROM note")


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack):
    """Opens connections of dbmcp's drivers, with no guard before them."""

    def opened(conn, mode=Mode.READWRITE):
        driver = driver_for(read_connection_string(conn), trusted=True)
        return stack.enter_context(closing(driver.connect(mode, TIMEOUT_MS)))

    return opened


def read(connection, sql):
    with connection.read(Query.of(sql), None, TIMEOUT_MS) as result:
        return [tuple(row) for row in result.rows]


def write(connection, query):
    with connection.transaction(read_only=False, timeout_ms=TIMEOUT_MS):
        with connection.execute(query):
            pass
        connection.commit()


def failure(connection, action, *arguments):
    try:
        action(*arguments)
    except Exception as raised:
        return connection.translate(raised) or raised
    pytest.fail("It did not fail.")


def notes(shop):
    return shop.run("SELECT count(*) FROM note")[0][0]


@EVERYWHERE
def test_the_server_refuses_stacked_text(shop, connect):
    connection = connect(shop.conn)
    stacked = "SELECT 1; COMMIT; SET SESSION TRANSACTION READ WRITE; DELETE FROM note; COMMIT"
    assert failure(connection, read, connection, stacked).code == "sql_error"
    assert failure(connection, write, connection, Query.of("DELETE FROM note; COMMIT")).code == "sql_error"
    assert (notes(shop), read(connection, "SELECT 7")) == (5, [(7,)])


@EVERYWHERE
@pytest.mark.parametrize("mode", [Mode.READWRITE, Mode.FULL])
def test_a_read_is_locked_after_a_write_and_after_an_error(shop, connect, mode):
    connection = connect(shop.conn, mode)
    write(connection, Query.of("DELETE FROM note WHERE id = 1"))
    assert failure(connection, read, connection, "DELETE FROM note").code == "refused"
    assert failure(connection, read, connection, "SELECT * FROM absent").code == "sql_error"
    assert failure(connection, read, connection, "DELETE FROM note").code == "refused"
    assert notes(shop) == 4


@EVERYWHERE
def test_a_query_that_fails_leaves_each_other_its_own_rows(shop, connect):
    connection = connect(shop.conn)

    def outcome(sql):
        try:
            return connection.fetch(sql)[0][0]
        except Exception as error:
            return connection.translate(error).missing[0]

    def chain():
        return outcome(f"SELECT {outcome('SELECT 3')} + 1")

    queries = ["SELECT 1", "SELECT * FROM absent", "SELECT 2", "SELECT absent FROM note"]
    with connection.reading_catalog(TIMEOUT_MS):
        found = connection.together(*(partial(outcome, sql) for sql in queries), chain)
    assert found == [1, "table", 2, "column", 4]
    assert read(connection, "SELECT 7") == [(7,)]


@EVERYWHERE
@pytest.mark.parametrize("mode", [Mode.READWRITE, Mode.FULL])
def test_a_write_is_not_kept_when_a_query_ahead_of_it_fails(shop, connect, mode):
    connection = connect(shop.conn, mode)

    def attempt():
        with connection.transaction(read_only=False, timeout_ms=TIMEOUT_MS):
            connection.queue("SELECT * FROM absent")
            with connection.execute(WIPE):
                pass
            connection.commit()

    assert failure(connection, attempt).missing[0] == "table"
    assert (notes(shop), read(connection, "SELECT 7")) == (5, [(7,)])


@EVERYWHERE
def test_queries_ahead_of_a_write_and_behind_it(shop, connect):
    connection = connect(shop.conn)
    with connection.transaction(read_only=False, timeout_ms=TIMEOUT_MS):
        counts = [connection.queue("SELECT count(*) FROM note", behind=behind) for behind in (False, True)]
        with connection.execute(WIPE):
            pass
        assert [each.rows()[0][0] for each in counts] == [5, 0]
    assert notes(shop) == 5


@ON_POSTGRESQL
def test_nothing_runs_behind_an_opening_that_fails(engine, connect):
    shop = engine.shop()
    shop.run("CREATE SEQUENCE runs")  # No rollback takes its count back.
    connection = connect(shop.conn)
    connection.opening_statements = lambda **_: ["BEGIN READ ONLY, ISOLATION LEVEL NONE"]
    assert failure(connection, read, connection, "SELECT nextval('runs')").code == "sql_error"
    counting = Query.of("UPDATE note SET id = id + 0 * nextval('runs')")
    assert failure(connection, write, connection, counting).code == "sql_error"
    assert shop.run("SELECT is_called FROM runs") == [(False,)]


@pytest.mark.engines("postgresql")
def test_a_policy_holds_when_a_function_drops_the_kept_plan(engine, connect):
    shop = engine.shop()
    shop.run("CREATE FUNCTION forget() RETURNS int LANGUAGE plpgsql AS 'BEGIN DEALLOCATE ALL; RETURN 1; END'")
    connection = connect(shop.conn)

    def stamps():
        with connection.reading_catalog(TIMEOUT_MS):
            return connection.definitions_reader().stamps(["note"])

    first = stamps()
    assert stamps() == stamps() == first
    assert read(connection, "SELECT count(*) FROM pg_prepared_statements") == [(1,)]
    shop.run("ALTER TABLE note RENAME body TO text")
    renamed = stamps()
    read(connection, "SELECT forget()")
    assert stamps() == renamed != first


class Firewall:
    """A proxy's rule that rejects the statements with some words, from the time that it is given them."""

    words = None

    def __call__(self, sql):
        if self.words and self.words in sql:
            raise Rejection(1148, "Rejected by a rule")
        return sql


@pytest.fixture(params=[True, False], ids=["in order", "out of turn"])
def behind_firewall(request, shop, stack):
    firewall = Firewall()
    proxy = stack.enter_context(closing(MySQLProxy([shop.engine.port], firewall)))
    proxy.keeps_order = request.param
    return firewall, proxy, f"{shop.engine.url(shop.name, proxy.port)}?ssl-mode=DISABLED"


@ON_MYSQL
def test_no_read_is_sent_to_a_session_whose_lock_failed(behind_firewall, connect):
    firewall, proxy, conn = behind_firewall
    connection = connect(conn, Mode.FULL)
    firewall.words = "READ ONLY"
    try:
        rows = read(connection, "SELECT 1")
    except Exception as raised:
        rows = connection.translate(raised).code
    assert rows in ([(1,)], "sql_error", "unavailable")  # It ran under the earlier lock. The one after it failed.
    assert failure(connection, read, connection, "SELECT 'unlocked'").code == "unavailable"
    assert [sql for _, sql in proxy.sent if "unlocked" in sql] == []


@ON_MYSQL
def test_a_write_changes_nothing_if_its_transaction_did_not_begin(shop, behind_firewall, connect):
    firewall, proxy, conn = behind_firewall
    connection = connect(conn)
    firewall.words = "START TRANSACTION"
    assert failure(connection, write, connection, WIPE)
    eventually(lambda: any(sql == WIPE.parts[0] for _, sql in proxy.sent))
    assert notes(shop) == 5


@ON_MYSQL
@pytest.mark.parametrize(
    "words", ["START TRANSACTION", "referential_constraints", "FOR UPDATE", "SHOW WARNINGS", "ROLLBACK"]
)
def test_a_dry_run_changes_nothing_whichever_statement_is_rejected(shop, behind_firewall, session, words):
    firewall, _, conn = behind_firewall
    server = session("--conn", conn, "--mode", "readwrite")
    server.ok("run_query", sql="SELECT 1")
    firewall.words = words
    answer = server.call("run_statement", sql="DELETE FROM note WHERE id = 2", dry_run=True)
    assert "error" in answer or answer["rowsAffected"] == 1
    assert [each["before"]["id"] for each in answer.get("changes", ())] in ([], [2])
    firewall.words = None
    server.ok("run_statement", sql="UPDATE note SET body = body WHERE id = 1")
    assert notes(shop) == 5


@ON_MYSQL
def test_a_proxy_that_rejects_a_first_statement_gets_one_at_a_time(behind_firewall, connect):
    firewall, proxy, conn = behind_firewall
    firewall.words = "init_connect"
    connection = connect(conn)
    assert read(connection, "SELECT 7") == [(7,)]
    firewall.words = "START TRANSACTION"
    assert failure(connection, read, connection, "SELECT 'unlocked'").message == "Rejected by a rule"
    assert [sql for _, sql in proxy.sent if "unlocked" in sql] == []


@ON_MYSQL
@pytest.mark.parametrize("mode", [Mode.READONLY, Mode.FULL])
def test_a_function_cannot_lift_the_lock_for_the_next_read(engine, connect, mode):
    shop = engine.shop()
    setting = "tx_read_only" if engine.name == "mariadb" else "transaction_read_only"
    shop.run(f"CREATE FUNCTION lift() RETURNS int DETERMINISTIC BEGIN SET SESSION {setting} = 0; RETURN 1; END")
    connection = connect(shop.conn, mode)
    assert read(connection, "SELECT lift()") == [(1,)]
    assert failure(connection, read, connection, "DELETE FROM note").code == "refused"


@ON_MYSQL
def test_the_statements_of_one_call_share_their_session(serve):
    server = serve("--allow-multi")
    answer = server.ok("run_query", sql="SELECT @n := 5 AS a; SELECT @n := @n + 1 AS b, CAST(1 AS FLOAT) AS f")
    assert answer["results"][1]["rows"][0]["b"] == 6
    assert server.rows("SELECT @n := @n") == [[None]]


@pytest.mark.slow
@pytest.mark.engines("mysql")
def test_a_statement_and_a_row_of_several_frames(shop, connect):
    connection = connect(shop.conn)
    for length in (2**24 - 5, 2**24 - 11, 2**24 + 9):  # A row, and then a statement, that fill a frame exactly.
        assert read(connection, f"SELECT '{'x' * length}'") == [("x" * length,)]
