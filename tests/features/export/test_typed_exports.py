"""Workbooks and Parquet files, read back with other libraries than those that wrote them."""

import json
import math
import os
import sys
from datetime import date, datetime, time
from decimal import Decimal
from itertools import count

import duckdb
import openpyxl
import pytest
from python_calamine import CalamineWorkbook

from dbmcp.errors import TooLarge, Unavailable
from dbmcp.results import workbook
from dbmcp.results.export import Export
from dbmcp.results.rows import ResultColumn, Rows
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment, eventually
from tests.support.engine import digits

_names = count()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture
def export(serve, folder):
    server = serve("--export-dir", folder, "--mask", "customer.email", "--timeout", "120000")
    yield lambda sql, suffix: server.ok("export_query", sql=sql, file=f"{next(_names)}{suffix}")
    assert not list(folder.glob(".*"))


def sheet_of(answer):
    return openpyxl.load_workbook(answer["path"]).active


def cells(answer):
    return list(sheet_of(answer).iter_rows(min_row=2, values_only=True))


def parquet(answer, columns="*"):
    """The types, and the rows."""
    with duckdb.connect() as reader:
        reader.execute("SET TimeZone = 'UTC'")
        types = [str(kind) for kind in reader.read_parquet(answer["path"]).types]
        return types, reader.read_parquet(answer["path"]).project(columns).fetchall()


@pytest.mark.engines("sqlite", "postgresql", "mariadb", "duckdb", "firebird", "odbc_postgresql")
def test_plain_columns_keep_their_types_and_masks(export, engine):
    sql = "SELECT o.id, total, name, email, c.id FROM orders o JOIN customer c ON c.id = customer_id WHERE o.id = 3"
    answer = export(sql, ".XLSX")
    sheet = sheet_of(answer)
    assert [cell.value.lower() for cell in sheet[1]] == ["id", "total", "name", "email", "id_2"]
    assert (sheet["A1"].font.bold, sheet.freeze_panes) == (True, "A2")
    assert cells(answer) == [(3, 30.75, "Björn", "***", 2)]
    answer = export(sql, ".parquet")
    total = "DOUBLE" if engine.name == "sqlite" else "DECIMAL(38,2)"
    assert parquet(answer) == (["BIGINT", total, "VARCHAR", "VARCHAR", "BIGINT"], [(3, 30.75, "Björn", "***", 2)])
    assert "warning" not in answer
    if engine.name != "sqlite":
        sql = "SELECT CAST('2024-02-29' AS DATE) AS d, TIMESTAMP '2024-02-29 10:30:01.5' AS t FROM digit WHERE n = 0"
        moment = datetime(2024, 2, 29, 10, 30, 1, 500_000)
        assert parquet(export(sql, ".parquet")) == (["DATE", "TIMESTAMP"], [(moment.date(), moment)])
        assert cells(export(sql, ".xlsx")) == [(datetime(2024, 2, 29), moment)]


# A value on PostgreSQL; its cell; and its type and text in Parquet.
AWKWARD = [
    ("9007199254740993", "9007199254740993", "BIGINT", "9007199254740993"),
    ("123456789012345", 123456789012345, "BIGINT", "123456789012345"),
    ("0.1::float8 + 0.2", 0.1 + 0.2, "DOUBLE", "0.30000000000000004"),
    ("'NaN'::float8", "NaN", "DOUBLE", "nan"),
    ("'NaN'::numeric", "NaN", "VARCHAR", "NaN"),
    ("1234567890.1234567890", "1234567890.1234567890", "DECIMAL(38,10)", "1234567890.1234567890"),
    ("-0.50", -0.5, "DECIMAL(38,2)", "-0.50"),
    ("1e40::numeric", "1" + "0" * 40, "VARCHAR", "1" + "0" * 40),
    ("date '0044-03-15 BC'", "0044-03-15 BC", "VARCHAR", "0044-03-15 BC"),
    ("date '1899-12-31'", "1899-12-31", "DATE", "1899-12-31"),
    ("timestamp 'infinity'", "infinity", "VARCHAR", "infinity"),
    ("timestamp '2024-01-02 03:04:05.000006'", "2024-01-02T03:04:05.000006", "TIMESTAMP", "2024-01-02 03:04:05.000006"),
    (
        "timestamptz '2024-01-02 03:04+02'",
        "2024-01-02T01:04:00+00:00",
        "TIMESTAMP WITH TIME ZONE",
        "2024-01-02 01:04:00+00",
    ),
    ("time '23:59:59'", time(23, 59, 59), "TIME", "23:59:59"),
    ("time '24:00'", "24:00:00", "VARCHAR", "24:00:00"),
    ("interval '13 months'", "1 year 1 mon", "VARCHAR", "1 year 1 mon"),
    ("true", True, "BOOLEAN", "true"),
    (
        """'{"a": 1.10000000000000000001}'::json""",
        '{"a": 1.10000000000000000001}',
        "VARCHAR",
        '{"a": 1.10000000000000000001}',
    ),
    (
        "ARRAY[[1.5, NULL], [2.25, 3]]",
        '[["1.5",null],["2.25","3"]]',
        "DECIMAL(38,2)[][]",
        "[[1.50, NULL], [2.25, 3.00]]",
    ),
    ("'{}'::date[]", "[]", "DATE[]", "[]"),
    ("'\\x00ff'::bytea", "AP8=", "BLOB", "\\x00\\xFF"),
    ("'00123'", "00123", "VARCHAR", "00123"),
    ("NULL::int", None, "BIGINT", None),
]


@pytest.mark.engines("postgresql")
def test_every_digit_is_kept(export):
    sql = "SELECT " + ", ".join(f"{case[0]} AS c{place}" for place, case in enumerate(AWKWARD))
    answer = export(sql, ".xlsx")
    assert cells(answer) == [tuple(case[1] for case in AWKWARD)]
    assert answer["warning"].split(": ")[1].startswith("c0 (1), c3 (1), c4 (1), c5 (1), c7 (1)")
    assert sheet_of(answer)["G2"].number_format == "0.00"
    answer = export(sql, ".parquet")
    assert parquet(answer, "COLUMNS(*)::text") == ([case[2] for case in AWKWARD], [tuple(case[3] for case in AWKWARD)])
    assert answer["warning"].endswith(": c4, c7, c8, c10, c14.")
    types, rows = parquet(export(f"{sql} WHERE false", ".parquet"))
    assert (types[:3], types[12], rows) == (["BIGINT", "BIGINT", "DOUBLE"], "TIMESTAMP WITH TIME ZONE", [])


@pytest.mark.engines("duckdb")
def test_nested_and_fine_values(export):
    sql = """SELECT {'a': [1, 2], 'b': {'c': 1.50}} AS s, MAP {'k': 1} AS m, 18446744073709551615::UBIGINT AS u,
        TIMESTAMP_NS '2024-01-02 03:04:05.123456789' AS t, [DATE '2024-01-02', NULL] AS d"""
    answer = export(sql, ".parquet")
    nested = {"a": [1, 2], "b": {"c": Decimal("1.50")}}
    assert parquet(answer, "s, m, u, t::text, d")[1] == [
        (nested, '{"k":1}', 2**64 - 1, "2024-01-02 03:04:05.123456789", [date(2024, 1, 2), None])
    ]
    (row,) = cells(export(sql, ".xlsx"))
    assert (json.loads(row[0])["a"], *row[2:4]) == ([1, 2], str(2**64 - 1), "2024-01-02T03:04:05.123456789")


@pytest.mark.engines("sqlite")
def test_a_type_that_changes_far_down_loses_nothing(export):
    sql = f"SELECT 1 AS a, 1 AS b, 1 AS c, NULL AS d FROM {digits(4)} UNION ALL SELECT 'n/a', 2.5, x'ff', 9e999"
    answer = export(sql, ".parquet")
    types, rows = parquet(answer)
    assert types == ["VARCHAR", "DOUBLE", "VARCHAR", "DOUBLE"]
    assert (len(rows), rows[0], rows[-1]) == (10_001, ("1", 1, "1", None), ("n/a", 2.5, "/w==", math.inf))
    assert answer["warning"].endswith(": a, c.")


@pytest.mark.engines("sqlite")
def test_text_stays_text(export):
    texts = ["=1+1", "{=A1}", "http://example.com", "<r><t>x</t></r>", " a\r\nb\x01 ", "_x0041_", "😀" * 16_383]
    answer = export("SELECT " + ", ".join(f"'{text}' AS \"={place}\"" for place, text in enumerate(texts)), ".xlsx")
    assert CalamineWorkbook.from_path(answer["path"]).get_sheet_by_index(0).to_python()[1] == texts
    sheet = sheet_of(answer)
    assert {(cell.data_type, cell.hyperlink) for row in sheet for cell in row} == {("s", None)}
    assert 20 <= sheet.column_dimensions["C"].width < sheet.column_dimensions["G"].width < 62


@pytest.mark.engines("sqlite")
def test_text_that_is_too_long_for_a_cell_goes_on_in_further_columns(export):
    sql = "SELECT hex(zeroblob(35000)) AS a, replace(hex(zeroblob(8200)), '0', '😀') AS b UNION ALL SELECT '', 5"
    answer = export(sql, ".xlsx")
    header, long, short = CalamineWorkbook.from_path(answer["path"]).get_sheet_by_index(0).to_python()
    assert header == ["a", "b", "a (part 2)", "a (part 3)", "b (part 2)"]
    assert (long[0] + long[2] + long[3], long[1] + long[4]) == ("0" * 70_000, "😀" * 16_400)
    assert short == ["", 5, "", "", ""]
    assert answer["warning"].endswith("at the right: a, b.")


def write(path, columns, rows):
    with Export(path.parent, path.name).writing() as take:
        take(Rows([ResultColumn(f"c{place}", "text") for place in range(columns)], iter(rows)))


@pytest.mark.parametrize(
    ("columns", "rows", "message"),
    [
        (16_385, [], "columns"),
        (1, [[None]] * (workbook.MAX_ROWS + 1), "rows"),
    ],
    ids=["columns", "rows"],
)
def test_what_a_sheet_cannot_hold_is_refused(tmp_path, columns, rows, message):
    with pytest.raises(TooLarge, match=message):
        write(tmp_path / "a.xlsx", columns, rows)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("module", "name"), [("workbook", "a.xlsx"), ("parquet", "a.parquet")])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, module, name):
    monkeypatch.delitem(sys.modules, f"dbmcp.results.{module}", raising=False)
    monkeypatch.setitem(sys.modules, "xlsxwriter" if module == "workbook" else "pyarrow", None)
    with pytest.raises(Unavailable, match=r"pip install 'dbmcp\[files\]'"):
        write(tmp_path / name, 1, [])
    assert not list(tmp_path.iterdir())


@pytest.mark.engines("sqlite")
@pytest.mark.skipif(os.name == "nt", reason="needs a limit on file size")
def test_a_workbook_that_is_stopped_leaves_nothing(shop, tmp_path):
    import resource

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    command = [*DBMCP, "--conn", shop.conn, "--export-dir", tmp_path]
    with BareClient(command, environment(TMPDIR=str(tmp_path)), preexec_fn=limit_files) as client:
        sql = f"SELECT d0.n FROM {digits(6)}"
        assert "cannot be written" in client.call("export_query", sql=f"{sql} LIMIT 99999", file="a.xlsx")["message"]
        assert not list(tmp_path.iterdir())
        client.start("export_query", sql=sql, file="a.xlsx")
        eventually(lambda: any(path.is_dir() for path in tmp_path.iterdir()))
        client.process.terminate()
        client.process.wait()
        assert not list(tmp_path.iterdir())
