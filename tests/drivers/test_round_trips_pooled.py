"""The round trips behind a pooler, where each transaction has a trip of its own for its end."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from tests.drivers.test_round_trips import Far
from tests.support.engine import PLANTED
from tests.support.mysql_proxy import MySQLProxy

_FAILING = "SELECT 1 FROM note WHERE id = (SELECT id FROM note)"


def through(proxy, shop):
    return SimpleNamespace(conn=f"{shop.engine.url(shop.name, proxy.port)}?ssl-mode=DISABLED")


def assert_trips(stack, database, *, first, search, read, describe, health):
    far = Far(stack, database)
    assert far.trips("run_query", sql="SELECT 1") <= first
    assert far.trips("search_schema", query="customer") <= search
    assert far.trips("run_query", sql="SELECT * FROM note", max_rows=2) <= read
    assert (far.answer["rowCount"], far.answer["truncated"]) == (2, True)
    far.server.fails("sql_error", "run_query", sql=_FAILING)
    assert far.trips("run_query", sql="SELECT body FROM note WHERE id = 2") <= read
    assert far.answer["rows"] == [{"body": "note 2"}]
    assert far.trips("describe_table", table="orders") <= describe
    assert far.trips("db_health") <= health

    masked = Far(stack, database, "--mask", "customer.email")
    masked.server.ok("list_tables")
    assert masked.trips("run_query", sql="SELECT * FROM customer") <= 2 * read
    assert PLANTED not in str(masked.answer)


@pytest.mark.engines("pgbouncer")
def test_behind_pgbouncer(shop):
    with ExitStack() as stack:
        assert_trips(stack, shop, first=7, search=6, read=2, describe=2, health=10)


@pytest.mark.engines("mariadb", "mysql")
def test_behind_a_proxy_that_keeps_the_session(shop):
    with ExitStack() as stack:
        proxy = stack.enter_context(closing(MySQLProxy([shop.engine.port])))
        assert_trips(stack, through(proxy, shop), first=6, search=4, read=1, describe=2, health=10)


@pytest.mark.engines("mariadb", "mysql")
def test_behind_a_proxy_that_lends_sessions_statements_go_one_at_a_time(shop):
    with ExitStack() as stack:
        proxy = stack.enter_context(closing(MySQLProxy([shop.engine.port])))
        proxy.renumbers = True
        far = Far(stack, through(proxy, shop))
        far.server.fails("sql_error", "run_query", sql=_FAILING)
        assert far.trips("run_query", sql="SELECT * FROM note", max_rows=2) <= 9
        assert (far.answer["rowCount"], far.answer["truncated"]) == (2, True)
        assert len(far.server.ok("describe_table", table="orders")["columns"]) > 3  # No row limit is left over.
