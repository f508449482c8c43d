"""SQLite rounds a long number in silence, and dbmcp does not let it."""

import json
from decimal import Decimal

import pytest

from dbmcp.system import exact_json
from tests.support.bare import BareClient, answer_in, tool_call
from tests.support.client import DBMCP
from tests.support.engine import digits

pytestmark = pytest.mark.engines("sqlite", "odbc_sqlite")

LONG = "123456789012345678.91"


def test_a_number_that_would_lose_digits_is_an_error(engine):
    database = engine.empty_database()
    database.run("CREATE TABLE t (amount DECIMAL(20, 2), ratio REAL, label TEXT)")
    with BareClient([*DBMCP, "--conn", database.conn, "--mode", "readwrite"]) as server:

        def insert(column, written, **params):
            sql = f"INSERT INTO t ({column}) VALUES ({written})"
            server.write(exact_json.dumps(tool_call(0, "run_statement", sql=sql, params=params)).encode())
            return answer_in(json.loads(server.process.stdout.readline()))

        for answer in (
            insert("amount", ":n", n=Decimal(LONG)),
            insert("amount", ":n", n=LONG),
            insert("amount", f"-{LONG}"),
            insert("amount", f"'{LONG}'"),
        ):
            assert answer["error"] == "invalid_argument"
            assert LONG in answer["message"]
        assert database.run("SELECT * FROM t") == []
        for answer in (
            insert("label", ":n", n=LONG),
            insert("amount", ":n", n=Decimal("0.10000000000000001")),
            insert("amount", "1234567890123456789"),
            insert("ratio", "3.14159265358979323846"),
        ):
            assert answer["rowsAffected"] == 1


@pytest.mark.engines("sqlite")
def test_a_large_result_that_is_left_early_prints_no_traceback(shop, session):
    server = session("--conn", shop.conn)
    for _ in range(60):  # Enough for the collector to run.
        assert server.ok("run_query", sql=f"SELECT d0.n FROM {digits(5)}")["truncated"]
    assert "Traceback" not in server.log
