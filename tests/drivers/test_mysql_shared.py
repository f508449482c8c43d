"""MySQL and MariaDB as they are met in production: behind proxies, with limits, as replicas and among other users."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, count, cycle

import pytest

from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment, eventually
from tests.support.engine import ENDLESS, digits
from tests.support.mysql_proxy import MySQLProxy, Rejection

pytestmark = pytest.mark.engines("mariadb", "mysql")
ALSO_THROUGH_ODBC = pytest.mark.engines("mariadb", "mysql", "odbc_mariadb")

VAST = f"SELECT d0.n FROM {digits(10)} LIMIT 9000000000"  # Its own LIMIT overrides the session's.
_logins = count()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def bare(stack):
    return lambda conn, *options: stack.enter_context(BareClient([*DBMCP, "--conn", conn, *options], environment()))


@pytest.fixture(scope="module")
def second_of(start_engine):
    """Another server of an engine's kind, whose global settings a test may change for a while."""
    started = {}

    def get(engine):
        if engine.name not in started:
            started[engine.name] = start_engine(type(engine))
        return started[engine.name]

    return get


def through(proxy, shop):
    conn = shop.conn.replace(str(shop.engine.port), str(proxy.port))
    return conn if conn.startswith("Driver") else f"{conn}?ssl-mode=DISABLED"


def login(shop, limits=""):
    """The connection string of a new login, which has rights on the shop alone."""
    name = f"guest{next(_logins)}"
    shop.run(
        f"CREATE USER {name}@'127.0.0.1' IDENTIFIED BY 'guest-secret' {limits}",
        f"GRANT ALL ON {shop.name}.* TO {name}@'127.0.0.1'",
    )
    if shop.conn.startswith("Driver"):
        return re.sub("UID=.*", f"UID={name};PWD=guest-secret", shop.conn)
    return f"mysql://{name}:guest-secret@127.0.0.1:{shop.engine.port}/{shop.name}"


def use_up_numbers(engine, last):
    """Opens connections until the server has given out the session number `last`. Gives the last that it gave."""
    number = -1
    while number < last:
        with socket.socket(socket.AF_UNIX) as end:
            end.connect(str(engine.folder / "s"))
            number = int.from_bytes(end.recv(200)[4:].partition(b"\0")[2][:4], "little")
    return number


@pytest.fixture
def two_servers(shop, second_of, stack):
    """A proxy whose first connection gets the same session number as a bystander has on the other server."""
    ours, other = shop.engine, second_of(shop.engine)
    other._as_root(f"CREATE DATABASE IF NOT EXISTS {shop.name}")
    last = max(use_up_numbers(each, 0) for each in (ours, other)) + 1
    assert [use_up_numbers(each, last) for each in (ours, other)] == [last, last]
    bystander = stack.enter_context(closing(other.connect(shop.name)))
    holder = stack.enter_context(closing(other.connect(shop.name)))
    holder.cursor().execute("SELECT get_lock('gate', 0)")
    waiting = stack.enter_context(ThreadPoolExecutor()).submit(
        lambda: (cursor := bystander.cursor(), cursor.execute("SELECT get_lock('gate', 300)"), cursor.fetchone())[2]
    )
    stack.callback(holder.cursor().execute, "DO release_lock('gate')")
    eventually(lambda: other.running(shop.name, "'gate', 300"))
    proxy = stack.enter_context(closing(MySQLProxy([ours.port, other.port])))
    yield proxy
    holder.cursor().execute("DO release_lock('gate')")
    assert waiting.result() == (1,), "the bystander's statement was killed"
    assert [sql for port, sql in proxy.sent if port == other.port and "KILL" in sql] == []


@pytest.mark.parametrize("mode", ["readonly", "full"])
@pytest.mark.parametrize("finds_ours_again", [True, False])
def test_a_cut_read_kills_nothing_on_another_server(shop, two_servers, second_of, bare, mode, finds_ours_again):
    if not finds_ours_again:
        two_servers.ports = chain([shop.engine.port], cycle([second_of(shop.engine).port]))
    client = bare(through(two_servers, shop), "--mode", mode)
    assert client.call("run_query", sql=VAST, max_rows=3)["rowCount"] == 3
    assert any("KILL" in sql for _, sql in two_servers.sent) == finds_ours_again
    eventually(lambda: not shop.running("9000000000"))
    assert client.call("run_query", sql="SELECT 1 AS n")["rows"] == [{"n": 1}]


@ALSO_THROUGH_ODBC
def test_a_cancelled_call_is_stopped_on_its_own_server(shop, two_servers, bare):
    client = bare(through(two_servers, shop), "--timeout", "600000")
    request = client.start("run_query", sql=ENDLESS)
    eventually(lambda: shop.running("AS endless"))
    client.notify("notifications/cancelled", {"requestId": request})
    eventually(lambda: not shop.running("AS endless"))


@pytest.mark.engines("mariadb")
def test_behind_a_pooler_the_connection_is_dropped(shop, stack, bare):
    proxy = stack.enter_context(closing(MySQLProxy([shop.engine.port])))
    proxy.renumbers = True
    assert bare(through(proxy, shop)).call("run_query", sql=VAST, max_rows=3)["rowCount"] == 3
    eventually(lambda: not shop.running("9000000000"))
    assert [sql for _, sql in proxy.sent if "KILL" in sql] == []


def test_a_login_with_one_connection(shop, bare):
    client = bare(login(shop, "WITH MAX_USER_CONNECTIONS 1"), "--allow-multi")
    assert client.call("run_query", sql=VAST, max_rows=3)["truncated"]
    cut, after = client.call("run_query", sql=f"{VAST}; SELECT 1 AS n", max_rows=3)["results"]
    assert (cut["rowCount"], after["rows"]) == (3, [{"n": 1}])


@ALSO_THROUGH_ODBC
def test_calls_wait_for_a_login_s_one_connection(shop, bare):
    client = bare(login(shop, "WITH MAX_USER_CONNECTIONS 1"))
    calls = [client.start("run_query", sql=f"SELECT sleep(0.1) + {n} AS n") for n in range(5)]
    assert [client.answer(call).get("rows") for call in calls] == [[{"n": n}] for n in range(5)]


def test_a_dry_run_keeps_its_transaction_when_its_preview_is_cut(engine, session):
    shop = engine.shop()
    shop.run("CREATE TABLE many (id int PRIMARY KEY AUTO_INCREMENT)", f"INSERT INTO many SELECT NULL FROM {digits(4)}")
    for conn in (shop.conn, login(shop, "WITH MAX_USER_CONNECTIONS 1")):
        server = session("--conn", conn, "--mode", "readwrite")
        assert (
            server.ok("run_statement", sql="DELETE FROM many ORDER BY id LIMIT 9000", dry_run=True)["rowsAffected"]
            == 9000
        )
    assert shop.run("SELECT count(*) FROM many") == [(10_000,)]


def like_tidb(sql):
    if "READ ONLY" in sql:
        raise Rejection(1235, "function READ ONLY has only noop implementation in tidb now")
    return sql


def like_old_vitess(sql):
    if sql == "START TRANSACTION READ ONLY":
        raise Rejection(1105, "syntax error")
    return like_vitess(sql)


def like_vitess(sql):
    return "DO 0" if sql.startswith("SET SESSION TRANSACTION") else sql


def ignoring_both(sql):
    return like_vitess(sql).removesuffix(" READ ONLY")


def without_settings(sql):
    if re.search("max_(statement|execution)_time|init_connect|processlist", sql):
        raise Rejection(1193, "Unknown system variable")
    return sql


@pytest.mark.parametrize(
    ("behaviour", "lock"),
    [
        (like_tidb, "rollback"),
        (like_old_vitess, "rollback"),
        (ignoring_both, "rollback"),
        (like_vitess, "engine"),
        (without_settings, "engine"),
    ],
)
@pytest.mark.engines("mariadb")
def test_a_server_that_only_speaks_the_protocol(engine, stack, bare, behaviour, lock):
    """Not run on TiDB or Vitess: a proxy before MariaDB treats the lock as their documents say that they do."""
    shop = engine.shop()
    shop.run("CREATE FUNCTION wipe() RETURNS int DETERMINISTIC BEGIN DELETE FROM note; RETURN 1; END")
    proxy = stack.enter_context(closing(MySQLProxy([engine.port], behaviour)))
    client = bare(through(proxy, shop), "--mode", "readwrite")
    assert client.call("db_info")["readOnlyEnforcedBy"] == ["guard", lock]
    assert client.call("run_query", sql="SELECT wipe()").get("error") == ("refused" if lock == "engine" else None)
    assert client.call("run_statement", sql="DELETE FROM note WHERE id = 1")["rowsAffected"] == 1
    assert client.call("run_query", sql="SELECT count(*) AS n FROM note")["rows"] == [{"n": 4}]


@pytest.mark.parametrize(
    ("script", "keeps_connection"),
    [
        ("SET @tenant = 7, @label := ''a;b''; SET NAMES utf8mb4; SET SESSION div_precision_increment = 2;", True),
        ("SET @tenant = 3 + 4, @label = concat(''a'', '';b''), div_precision_increment = 2", False),
    ],
)
def test_what_init_connect_sets_holds_for_every_call(engine, second_of, stack, session, script, keeps_connection):
    shop = second_of(engine).shop()
    shop.run(f"SET GLOBAL init_connect = '{script}'")
    stack.callback(shop.run, "SET GLOBAL init_connect = ''")
    server = session("--conn", login(shop))
    sql = "SELECT @tenant, @label, 1 / 3, @left := @left, connection_id()"
    (first,) = server.rows(sql)
    server.rows("SELECT @tenant := 8, @left := 1")
    (second,) = server.rows(sql)
    assert first[:4] == second[:4] == [7, "a;b", "0.33", None]
    assert (first[4] == second[4]) == keeps_connection
    administrator = session("--conn", shop.conn)  # For whom the server skips the script.
    assert [administrator.rows("SELECT @tenant := @tenant, 1 / 3") for _ in range(2)] == [[[None, "0.3333"]]] * 2


@ALSO_THROUGH_ODBC
def test_a_write_on_a_read_only_server_says_so(shop, stack, session):
    server = session("--conn", login(shop), "--mode", "readwrite")
    shop.run("SET GLOBAL read_only = 1")
    stack.callback(shop.run, "SET GLOBAL read_only = 0")
    assert server.rows("SELECT count(*) FROM note") == [[5]]
    error = server.fails("refused", "run_statement", sql="DELETE FROM note")
    assert (error["message"].startswith("This server is read-only"), "primary" in error["hint"]) == (True, True)


@pytest.mark.engines("mysql")
def test_another_option_of_the_server_is_not_taken_for_read_only(serve):
    error = serve("--mode", "full").fails("sql_error", "run_statement", sql="SELECT 1 INTO OUTFILE '/absent/file'")
    assert "secure-file-priv" in error["message"]


@ALSO_THROUGH_ODBC
def test_a_deadlock_says_to_try_again(shop, stack, bare):
    other = stack.enter_context(closing(shop.engine.connect(shop.name))).cursor()
    # The server ends the transaction that has done less.
    for sql in ("BEGIN", "UPDATE digit SET n = n + 10", "UPDATE note SET body = 'theirs' WHERE id = 2"):
        other.execute(sql)
    client = bare(shop.conn, "--mode", "readwrite")
    request = client.start("run_statement", sql="UPDATE note SET body = 'ours' WHERE id IN (1, 2)")
    eventually(lambda: "LOCK WAIT" in shop.run("SHOW ENGINE INNODB STATUS")[0][2].rpartition("\nTRANSACTIONS\n")[2])
    other.execute("UPDATE note SET body = 'theirs' WHERE id = 1")
    other.execute("ROLLBACK")
    error = client.answer(request)
    assert (error["error"], "Deadlock" in error["message"], "Try again" in error["hint"]) == ("sql_error", True, True)
