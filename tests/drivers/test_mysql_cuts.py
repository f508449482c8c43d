"""Where MySQL or MariaDB would cut a result with only a warning, dbmcp gives all of it or an error."""

import socket

import pytest

from tests.support.engine import digits

pytestmark = pytest.mark.engines("mariadb", "mysql", "odbc_mariadb")

COUNTING = "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < {}) SELECT {} FROM r"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture
def server(serve, exports):
    return serve("--mode", "readwrite", "--export-dir", exports, "--timeout", "600000")


def test_a_deep_recursion_and_a_long_list_come_whole(engine, server):
    for _ in range(2):  # Also after the session has been reset.
        assert server.rows(COUNTING.format(5000, "count(*)")) == [[5000]]
        long_list = f"SELECT length(group_concat(repeat('x', 199) SEPARATOR ',')) FROM {digits(4)}"
        assert server.rows(long_list) == [[200 * 10_000 - 1]]
    assert server.ok("export_query", sql=COUNTING.format(5000, "n"), file=f"{engine.name}.csv")["rowCount"] == 5000


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT length(group_concat(repeat('x', 20000))) FROM {digits(3)}",
        "SELECT length(repeat('x', 100000000))",
        "SELECT timediff('2024-03-01 00:00:00', '2024-01-01 00:00:00')",
        "SELECT sec_to_time(9000000)",
        "SELECT CAST(12345.6 AS DECIMAL(4, 2))",
        "SELECT DATE '9999-12-31' + INTERVAL 1 DAY",
    ],
)
def test_what_the_server_still_cuts_is_an_error(server, exports, sql):
    assert "cut" in server.fails("sql_error", "run_query", sql=sql)["message"]
    server.fails("sql_error", "export_query", sql=sql, file="cut.csv")
    assert not (exports / "cut.csv").exists()
    assert server.rows("SELECT 1") == [[1]]


@pytest.mark.engines("mariadb", "mysql")
def test_a_limit_that_someone_has_chosen_holds_and_fails_the_write(engine, shop, session):
    setting = "max_recursive_iterations" if engine.name == "mariadb" else "cte_max_recursion_depth"
    server = session("--conn", f"{shop.conn}?init_command=SET {setting} = 50, sql_mode = ''", "--mode", "readwrite")
    server.fails("sql_error", "run_query", sql=COUNTING.format(100, "n"))
    server.fails("sql_error", "run_statement", sql=f"INSERT INTO digit {COUNTING.format(100, 'n + 10')}")
    assert shop.run("SELECT count(*) FROM digit") == [(10,)]


@pytest.mark.engines("mariadb", "mysql", "odbc_mariadb")
def test_a_lax_sql_mode_stores_a_cut_value_only_with_ignore(shop, session):
    server = session("--conn", shop.conn, "--mode", "full")
    server.ok("run_statement", sql="SET sql_mode = ''")
    change = "customer SET country = 'Norway' WHERE id = 2"
    assert "IGNORE" in server.fails("sql_error", "run_statement", sql=f"UPDATE {change}")["hint"]
    assert shop.run("SELECT country FROM customer WHERE id = 2") == [("SE",)]
    assert "country" in server.ok("run_statement", sql=f"UPDATE IGNORE {change}")["warning"]


def test_a_value_that_is_no_number_stays_a_warning(server):
    answer = server.ok("run_query", sql="SELECT CAST('12 apples' AS SIGNED) AS n")
    assert answer["rows"] == [{"n": 12}]
    assert "12 apples" in answer["warning"]


@pytest.mark.engines("mariadb")
def test_a_call_that_runs_out_of_time_while_connecting_is_a_timeout(engine, session):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = session("--conn", engine.url("shop", silent.getsockname()[1]), "--timeout", "1000")
        server.fails("timeout", "db_info")  # This one may have spent its time on imports.
        assert "connecting" in server.fails("timeout", "run_query", sql="SELECT 1")["message"]


def test_maintenance_that_fails_in_its_rows_is_an_error(engine, session):
    database = engine.empty_database()
    database.run("CREATE TABLE t (n INT)")
    server = session("--conn", database.conn, "--mode", "full")
    verb = "OPTIMIZE"
    if engine.name.startswith("odbc"):
        assert "FORCE" in server.fails("refused", "run_statement", sql="OPTIMIZE TABLE t")["hint"]
        verb = "ANALYZE"
    assert server.ok("run_statement", sql=f"{verb} TABLE t")["rows"][-1]["Msg_text"] == "OK"
    assert "absent" in server.fails("sql_error", "run_statement", sql=f"{verb} TABLE absent")["message"]
