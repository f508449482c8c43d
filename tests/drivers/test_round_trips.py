"""How many round trips a call takes, which is what decides its time on a network."""

from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest

from tests.support.client import Session
from tests.support.engine import PLANTED, digits
from tests.support.relay import Relay

pytestmark = pytest.mark.engines("postgresql", "mariadb", "mysql")
ON_MYSQL = pytest.mark.engines("mariadb", "mysql")

_DELAY = 0.004  # Without it, a long batch's first reply could overtake its last bytes.


class Far:
    """A server whose database is behind a relay."""

    def __init__(self, stack, database, *options):
        self.relay = stack.enter_context(Relay.before(database.conn, _DELAY))
        self.server = stack.enter_context(Session("--conn", self.relay.url, *options))

    def trips(self, tool, **arguments):
        """Also keeps the answer."""
        return self.relay.count(lambda: setattr(self, "answer", self.server.ok(tool, **arguments)))


@pytest.fixture(scope="module")
def servers():
    @cache
    def database(engine):
        shop = engine.shop()
        number = " + ".join(f"d{place}.n * {10**place}" for place in range(5))
        shop.run(
            f"CREATE TABLE many AS SELECT {number} AS n FROM {digits(5)}",
            "CREATE TABLE gauge (id int PRIMARY KEY, level FLOAT(24))",
            "INSERT INTO gauge VALUES (1, 1234567.9), (2, 0.1)",
            "CREATE TABLE tag (id SERIAL PRIMARY KEY, word varchar(10))",
            "CREATE VIEW contact AS SELECT name, email FROM customer",
        )
        return shop

    @cache
    def warm(engine, *options):
        far = Far(stack, database(engine), *options)
        far.server.ok("describe_table", table="note")
        return far

    with ExitStack() as stack:
        yield SimpleNamespace(warm=warm, new=lambda engine: Far(stack, database(engine)))


@pytest.fixture
def far(engine, servers):
    return lambda *options: servers.warm(engine, *options)


def test_the_first_read_and_the_first_search(engine, servers):
    new = servers.new(engine)
    assert new.trips("run_query", sql="SELECT 1") <= 6
    assert new.trips("search_schema", query="customer") <= 4
    assert new.answer["tables"][0]["name"].endswith("customer")


def test_a_read(far):
    assert far().trips("run_query", sql="SELECT body FROM note WHERE id = :id", params={"id": 2}) == 1
    assert far().answer["rows"] == [{"body": "note 2"}]


def test_a_read_with_an_optional_filter(far):
    """PostgreSQL finds no type for a NULL in the first `:id`, which the first call learns."""
    sql = "SELECT count(*) AS n FROM note WHERE :id IS NULL OR id = :id"
    far().server.ok("run_query", sql=sql, params={"id": None})
    for given, count in ((None, 5), (2, 1)):
        assert far().trips("run_query", sql=sql, params={"id": given}) == 1
        assert far().answer["rows"] == [{"n": count}]


def test_a_plan(far):
    assert far().trips("run_query", sql="EXPLAIN SELECT * FROM note") <= 2


@pytest.mark.parametrize("sql", ["SELECT * FROM many", "SELECT n FROM many WHERE n > 5 ORDER BY n LIMIT 1100"])
def test_a_read_that_the_cap_cuts(far, sql):
    assert far().trips("run_query", sql=sql, max_rows=10) <= 3
    assert (far().answer["rowCount"], far().answer["truncated"]) == (10, True)
    assert far().trips("run_query", sql="SELECT 1") == 1


@pytest.mark.parametrize("table", ["customer", "contact"])
def test_a_read_under_a_mask(far, table):
    masked = far("--mask", "customer.email")
    for _ in range(3):  # The check's plan is kept from the second on.
        assert masked.trips("run_query", sql=f"SELECT * FROM {table}") == 2
        assert masked.answer["rowCount"] == 3
        assert PLANTED not in str(masked.answer)


@pytest.mark.parametrize("table", ["orders", "big_order"])
def test_describing(far, table):
    assert far().trips("describe_table", table=table) <= 2
    assert far("--mask", "customer.email").trips("describe_table", table=table) <= 2


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE orders SET status = upper(:text) WHERE id = 3",
        "INSERT INTO product VALUES (77, :text)",
        "DELETE FROM product WHERE id = 77 AND title = :text",  # Foreign keys refer to it.
    ],
)
def test_a_write_and_its_dry_run(far, sql):
    writer, call = far("--mode", "readwrite"), {"sql": sql, "params": {"text": "open"}}
    if sql.startswith("DELETE"):
        writer.server.call("run_statement", sql="INSERT INTO product VALUES (77, 'open')")
    assert writer.trips("run_statement", dry_run=True, **call) <= 5
    assert writer.answer["rowsAffected"] == 1
    assert len(writer.answer.get("changes", ())) == (not sql.startswith("INSERT"))
    assert writer.trips("run_statement", **call) <= 2
    assert writer.answer["rowsAffected"] == 1


@pytest.mark.parametrize("values", ["('a'), ('b')", "(:text)"])
def test_an_insert_that_is_told_its_id(far, values):
    writer = far("--mode", "readwrite")
    assert writer.trips("run_statement", sql=f"INSERT INTO tag (word) VALUES {values}", params={"text": "a"}) <= 2
    assert writer.answer["lastInsertId"] > 0


def test_a_bounded_write_and_a_recorded_one(far, tmp_path):
    sql = "UPDATE gauge SET id = 3 WHERE id = 4"
    assert far("--mode", "readwrite").trips("run_statement", sql=sql, expect_rows=0) <= 3
    recording = far("--mode", "readwrite", "--undo-dir", str(tmp_path))
    recording.server.ok("run_statement", sql="UPDATE product SET title = 'first' WHERE id = 1")
    assert recording.trips("run_statement", sql="UPDATE product SET title = 'second' WHERE id = 1") <= 5
    assert "undoId" in recording.answer


def test_health(far):
    assert far().trips("db_health") <= 10
    assert "missing_primary_keys" in {finding["check"] for finding in far().answer["findings"]}
    assert [each for each in far().answer["skipped"] if "failed" in each["reason"]] == []


@ON_MYSQL
def test_a_read_with_warnings(far):
    assert far().trips("run_query", sql="SELECT 'a' + 0") == 1
    assert "Truncated" in far().answer["warning"]


@ON_MYSQL
def test_a_float_is_whole_at_once_and_costs_more_trips_only_at_first(far):
    sql = "SELECT level FROM gauge WHERE id = :id"
    assert far().trips("run_query", sql=sql, params={"id": 1}) == 3
    assert far().answer["rows"] == [{"level": 1234567.9}]
    assert far().trips("run_query", sql=sql, params={"id": 2}) == 1
    assert far().answer["rows"] == [{"level": 0.1}]
    assert far().trips("run_query", sql="SELECT max(level) AS top FROM gauge") == 2
    assert far().answer["rows"] == [{"top": 1234567.9}]


@ON_MYSQL
def test_a_quotient_beside_a_float_is_not_cut_to_32_bits(far):
    for _ in range(2):
        answer = far().server.ok("run_query", sql="SELECT level, CAST(id AS CHAR(1)) DIV 1e-10 AS n FROM gauge")
        assert answer["rows"][0]["n"] == 10**10
