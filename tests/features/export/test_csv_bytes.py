"""A CSV file has the same bytes, whether its rows come in bulk or value by value."""

from datetime import date
from decimal import Decimal
from itertools import count
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dbmcp.results.csv_file import CsvLines
from dbmcp.results.values import JsonText
from tests.engines.postgresql_versions import VERSIONS
from tests.support.client import Session
from tests.support.engine import PLANTED, digits
from tests.values.test_postgresql import LITERALS

_names = count()

TEXTS = st.text('a1 ,"\n\r\t\0=+-@.:e\uff1d\xa0é', max_size=4) | st.sampled_from(["-Infinity", "-1e-5", "-1\n", "-٣"])
KINDS = [
    TEXTS,
    st.text('a1 ,"-', max_size=3),
    st.integers(),
    st.floats(),
    st.floats(-9, 9),
    st.sampled_from([True, b"+\xfb", Decimal("-1.50"), date(2020, 1, 2), JsonText('{"a": -1}'), [1, "a,"], "-", 7]),
]
COLUMNS = st.one_of([st.lists(kind, min_size=3, max_size=3) for each in KINDS for kind in (each, each | st.none())])


@settings(max_examples=settings().max_examples * 3)
@given(st.lists(COLUMNS, min_size=1, max_size=3))
def test_columns_are_written_as_their_rows_would_be(batch):
    by_row, by_column = CsvLines(), CsvLines()
    assert by_column.lines(batch) == "".join(map(by_row.line, zip(*batch, strict=True)))
    assert by_column.escaped == by_row.escaped


def exported(server, **arguments):
    answer = server.ok("export_query", file=f"{next(_names)}.csv", **arguments)
    return Path(answer["path"]).read_bytes(), answer["rowCount"], answer.get("warning")


def assert_same_as_its_kept_result(server, sql):
    """A kept result holds each value as the driver loads it."""
    in_bulk = exported(server, sql=sql)
    assert in_bulk == exported(server, result=server.ok("run_query", sql=sql, max_rows=1)["result"])
    return in_bulk[0]


def test_every_type_of_postgresql(start_engine, tmp_path):
    engine = start_engine(VERSIONS["postgresql_18"])
    database = engine.empty_database()
    database.run(
        f"ALTER DATABASE {database.name} SET timezone = 'Europe/Amsterdam'",
        "CREATE TYPE mood AS ENUM ('glad', 'NULL', 'a,b', '')",
        "CREATE TYPE textrange AS RANGE (subtype = text)",
    )
    with Session("--conn", database.conn, "--export-dir", tmp_path, "--max-bytes", 1_000_000) as server:

        @settings(max_examples=settings().max_examples // 16, phases=[Phase.generate])
        @given(st.data())
        def check(data):
            kinds = data.draw(st.permutations(list(LITERALS)))
            texts = [str(data.draw(LITERALS[kind])).replace("'", "''") for kind in kinds]
            values = [f"'{text}'::{kind}" for kind, text in zip(kinds, texts, strict=True)]
            listed = ", ".join(f"{value}, ARRAY[{value}]" for value in values)
            assert_same_as_its_kept_result(server, f"SELECT {listed}")
            assert_same_as_its_kept_result(server, f"SELECT {listed} UNION ALL SELECT NULL{', NULL' * listed_count}")

        listed_count = 2 * len(LITERALS) - 1
        check()
        moments = "SELECT at, at::timestamp FROM (VALUES (timestamptz '2020-06-01 10:00:00.5'), (NULL), ({})) v(at)"
        for odd in ("'2021-01-01'", "'infinity'", "'0044-03-15 BC'", "'12345-01-02'", "'1890-01-01'"):
            assert b"2020-06-01T10:00:00.5+02:00," in assert_same_as_its_kept_result(server, moments.format(odd))


@pytest.mark.engines("postgresql", "pgbouncer", "mariadb", "mysql", "sqlite")
def test_many_rows_with_masks_and_formulas(serve, tmp_path):
    server = serve("--export-dir", tmp_path, "--mask", "customer.email")
    tricky = "CASE d0.n WHEN 1 THEN '=1' WHEN 2 THEN 'a,\"b' WHEN 3 THEN '' WHEN 4 THEN NULL ELSE c.name END"
    rows = f"FROM customer c CROSS JOIN {digits(4)} ORDER BY c.id, d0.n, d1.n, d2.n, d3.n; -- the end"
    plain = assert_same_as_its_kept_result(server, f"SELECT c.id - d1.n AS n, {tricky} AS t {rows}")
    assert plain.count(b",'=1\r\n") == 3000
    masked = assert_same_as_its_kept_result(server, f"SELECT c.email, {tricky} AS t {rows}")
    assert (masked.count(b"***,"), PLANTED.encode() in masked) == (30_000, False)


@pytest.mark.engines("postgresql", "pgbouncer")
def test_what_copy_cannot_take_or_finish(serve, tmp_path):
    server = serve("--export-dir", tmp_path)
    assert exported(server, sql="SHOW transaction_read_only")[0] == b"transaction_read_only\r\non\r\n"
    assert exported(server, sql="SELECT current_setting('transaction_read_only') AS v")[0] == b"v\r\non\r\n"
    assert exported(server, sql="SELECT :n + 1 AS n", params={"n": 1})[0] == b"n\r\n2\r\n"
    assert exported(server, sql="SELECT FROM customer")[0] == b"\r\n" * 4
    assert exported(server, sql="SELECT id FROM customer WHERE false")[0] == b"id\r\n"
    late = "SELECT 1 / (50000 - n) FROM generate_series(1, 50000) n"
    assert "by zero" in server.fails("sql_error", "export_query", sql=late, file="late.csv")["message"]
    assert "error" in server.call("export_query", sql="SELECT 1) TO STDOUT --", file="late.csv")
    assert not list(tmp_path.glob("*late*")) + list(tmp_path.glob(".*"))
    assert server.rows("SELECT 1") == [[1]]


@pytest.mark.engines("postgresql")
def test_progress_keeps_an_export_going_up_to_its_own_limit(serve, tmp_path):
    def trickle(rows, pause):
        return f"SELECT repeat('x', 20000), pg_sleep({pause}) FROM generate_series(1, {rows})"

    server = serve("--export-dir", tmp_path, "--timeout", 2000, "--transfer-timeout", 600_000)
    assert exported(server, sql=trickle(25, 0.1))[1] == 25
    stalled = server.fails("timeout", "export_query", sql=trickle(2, 500), file="stalled.csv")
    assert "without progress" in stalled["message"]
    bounded = serve("--export-dir", tmp_path, "--transfer-timeout", 500)
    endless = bounded.fails("timeout", "export_query", sql=trickle(5000, 0.05), file="long.jsonl")
    assert "--transfer-timeout" in endless["hint"]
