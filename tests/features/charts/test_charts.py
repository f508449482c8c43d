"""show_result: which chart it chooses, what the picture says, and where it is saved."""

import json
import sys
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from dbmcp.errors import InvalidArgument
from dbmcp.features.charts.choosing import choose
from dbmcp.features.charts.drawing import draw
from dbmcp.features.charts.shaping import shape
from tests.support.charts import shown, table_of, texts_of
from tests.support.client import ERAS, Session, run

BY_COUNTRY = "SELECT country, count(*) AS customers FROM customers GROUP BY 1"
BY_MONTH = "SELECT strftime('%Y-%m', ordered_on) AS month, status, count(*) AS orders FROM orders GROUP BY 1, 2"
COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {}) "


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(scope="module")
def demo(exports):
    with Session("--demo", "--export-dir", exports, "--max-rows", 300, "--mask", "customers.email") as session:
        yield session


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        (BY_COUNTRY, ("bar", "country", "customers", None)),
        (BY_MONTH, ("line", "month", "orders", "status")),
        ("SELECT id, name, price_cents FROM products", ("bar", "name", "price_cents", None)),
        ("SELECT total_cents FROM order_totals", ("histogram", "total_cents", None, None)),
        ("SELECT quantity, count(*) AS n FROM order_items GROUP BY 1", ("bar", "quantity", "n", None)),
        ("SELECT price_cents AS p, length(name) AS n, category FROM products", ("scatter", "p", "n", "category")),
        (COUNTING.format(5) + "SELECT 2020 + i AS year, i AS a, i + 1 AS b FROM n", ("line", "year", "a, b", None)),
        (COUNTING.format(5) + "SELECT 2020 + i AS year, i AS a, i * 999 AS b FROM n", ("line", "year", "a", None)),
        (COUNTING.format(9) + "SELECT i / 5 AS year, i % 5 AS month, i FROM n", ("line", "month", "i", "year")),
        ("SELECT category, name, price_cents FROM products", ("bar", "category, name", "price_cents", None)),
        ("SELECT category, price_cents FROM products", ("scatter", "category", "price_cents", None)),
        ("SELECT 'a' AS shop, 200005 AS sales UNION SELECT 'b', 201203", ("bar", "shop", "sales", None)),
        (
            COUNTING.format(6) + "SELECT 2020 + i % 2 AS birth_year, 1 + i % 3 AS order_month, i FROM n",
            ("line", "order_month", "i", "birth_year"),
        ),
        (COUNTING.format(9) + "SELECT '2025-01-0' || (i % 3 + 1) AS t, i FROM n", ("scatter", "t", "i", None)),
        (COUNTING.format(4) + "SELECT '2025-Q' || i AS q, i FROM n", ("line", "q", "i", None)),
        (COUNTING.format(4) + "SELECT i, 2020 + i AS OrderYear FROM n", ("line", "OrderYear", "i", None)),
        (
            COUNTING.format(8) + "SELECT '202' || (i / 5) AS year, '0' || (i % 5) AS month, i FROM n",
            ("line", "month", "i", "year"),
        ),
        ("SELECT * FROM customers", ("table", None, None, None)),
        ("SELECT count(*) FROM orders", ("table", None, None, None)),
        (f"{BY_COUNTRY} HAVING 0", ("table", None, None, None)),
    ],
)
def test_the_chart_and_its_axes_follow_from_the_columns(demo, sql, expected):
    answer, _ = shown(demo, sql=sql)
    assert (answer["chart"], answer["x"], answer["y"], answer.get("series")) == expected


@pytest.mark.parametrize("chart", ["bar", "stacked", "line", "scatter", "pie", "histogram"])
def test_each_kind_is_drawn_in_the_shape_of_a_slide(demo, chart):
    answer, picture = shown(demo, sql=BY_COUNTRY, chart=chart)
    assert (answer["chart"], answer["rowCount"], answer["truncated"]) == (chart, 5, False)
    assert picture.size == (1280, 720)
    assert len(picture.getcolors(2**24)) > 20


def test_a_chart_has_a_title_named_axes_a_legend_and_dates(demo, exports):
    texts = texts_of(demo, exports, sql=BY_MONTH)
    assert {"Orders by month and status", "Month", "Orders", "Status", "shipped", "Jan", "2025"} <= set(texts)


@pytest.mark.parametrize(
    ("x", "y", "title"),
    [
        ("BillingCountry", "COUNT(*)", "Count by billing country"),
        ("SHIP_MODE", "avg(il.UnitPrice)", "Average unit price by ship mode"),
        ("Price in EUR", "net_USD", "Net USD by Price in EUR"),
    ],
)
def test_a_title_is_made_of_words(x, y, title):
    table = table_of([x, y], [("a", 1), ("b", 2)])
    assert shape(table, choose(table, None, None, None, None), None).title == title


def test_a_pies_long_legend_stays_within_the_picture(demo):
    _, picture = shown(demo, sql="SELECT 'Protected MPEG-4 video file', 123456 UNION SELECT 'b', 1", chart="pie")
    assert len(picture.crop((1275, 0, 1280, 720)).getcolors()) == 1


def test_what_is_left_out_is_said_on_the_picture(demo, exports):
    sql = COUNTING.format(400) + "SELECT 'item ' || i AS item, nullif(i, 7) AS amount FROM n"
    note = "1 row is not drawn, as amount is NULL. Only the 25 largest of 400 categories are shown."
    answer, _ = shown(demo, sql=sql)
    assert (answer["rowCount"], answer["truncated"], answer["note"]) == (400, False, note)
    texts = texts_of(demo, exports, sql=sql)
    assert note in " ".join(texts)
    assert {"item 400", "400", "item 376", "376"} <= set(texts)


def test_labels_stay_text(demo, exports):
    sql = r"SELECT 'a' AS x, '$1 to $\bad' AS kind, 1 AS y UNION ALL SELECT NULL, '_hidden', 2"
    texts = texts_of(demo, exports, sql=sql, x=" X ", series="kind", title="$5 or $6")
    assert {r"$1 to $\bad", "_hidden", "$5 or $6", "(NULL)"} <= set(texts)


def test_a_pie_gathers_its_small_slices(demo, exports):
    texts = texts_of(demo, exports, sql=COUNTING.format(10) + "SELECT 'c' || i AS c, i FROM n", chart="pie")
    assert {"c10: 10 (18.2%)", "3 others: 6 (10.9%)"} <= set(texts)
    assert "b: 0 (0.0%)" in texts_of(demo, exports, sql="SELECT 'a', 1 UNION SELECT 'b', 0", chart="pie")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"y": "total"}, "The numeric columns are: customers."),
        ({"y": "country"}, "The numeric columns are: customers."),
        ({"x": "land"}, "The columns are: country, customers."),
        ({"chart": "histogram", "x": "country"}, "The numeric columns are: customers."),
        ({"chart": "bar", "sql": "SELECT name, country FROM customers"}, "None of name, country is numeric."),
        ({"chart": "pie", "sql": "SELECT 'a', -1 UNION SELECT 'b', 2"}, "Use chart bar."),
        ({"chart": "histogram", "sql": "SELECT 1 AS a, 2 AS b", "x": "a", "y": "b"}, "use chart bar"),
        ({"chart": "bar", "sql": "SELECT category, price_cents FROM products"}, "GROUP BY"),
        ({"chart": "pie", "sql": "SELECT status, id, id * 2 AS amount FROM orders"}, "GROUP BY"),
        ({"chart": "line", "sql": "SELECT substr(ordered_on, 1, 7), id * 2 AS amount FROM orders"}, "chart scatter"),
        ({"file": "../chart.png"}, "Leave out any folder"),
        ({"file": "chart.png", "chart": "table"}, "export_query"),
    ],
)
def test_an_error_names_what_can_be_used(demo, arguments, said):
    assert said in demo.fails("invalid_argument", "show_result", **{"sql": BY_COUNTRY} | arguments)["hint"]


def test_it_keeps_to_the_mode_and_the_policy(demo, exports):
    demo.fails("refused", "show_result", sql="DELETE FROM orders RETURNING id")
    texts = texts_of(demo, exports, sql="SELECT email, id AS n FROM customers")
    assert "***" in texts
    assert "example.com" not in " ".join(texts)
    demo.fails("refused", "show_result", sql="SELECT email FROM customers", chart="pie")


def test_a_saved_picture_is_larger_and_never_overwritten(demo, exports):
    answer, _ = shown(demo, sql=BY_COUNTRY, file="countries.PNG")
    assert Path(answer["path"]).parent == exports
    assert Image.open(answer["path"]).size == (1920, 1080)
    assert "exists" in demo.fails("invalid_argument", "show_result", sql=BY_COUNTRY, file="countries.PNG")["message"]


@pytest.mark.engines("postgresql", "mariadb", "duckdb", "firebird")
def test_each_engines_decimals_and_dates_are_drawn(serve):
    sql = "SELECT CAST('2025-01-01' AS date) + {} AS sold_on, CAST(id AS decimal(10, 2)) AS amount FROM note"
    server = serve()
    days = "INTERVAL id DAY" if "Maria" in server.text("db_info") else "id"
    answer, _ = shown(server, sql=sql.format(days), chart="line")
    assert (answer["x"].lower(), answer["y"].lower()) == ("sold_on", "amount")


@pytest.mark.parametrize("era", ERAS)
def test_the_page_is_named_by_the_tool_and_needs_no_export_folder(session, era):
    server = session("--demo", era=era)
    tool = server.tools()["show_result"]
    assert "file" not in tool.input_schema["properties"]
    assert tool.annotations.read_only_hint
    page = server.content(tool.meta["ui"]["resourceUri"])
    assert (page.uri, page.mime_type) == ("ui://dbmcp/result", "text/html;profile=mcp-app")
    assert "http" not in page.text
    assert page.uri not in server.resources()
    assert "--export-dir" in server.fails("invalid_argument", "show_result", sql=BY_COUNTRY, file="a.png")["hint"]


def test_the_command_saves_the_picture_and_prints_its_path(tmp_path):
    done = run("call", "show_result", "--demo", f"sql={BY_COUNTRY}", env={"TMPDIR": str(tmp_path)})
    assert Image.open(json.loads(done.stdout)["path"]).size == (1280, 720)


def test_a_missing_extra_gives_its_install_command(session):
    without = "import sys; sys.modules['matplotlib'] = None; from dbmcp.cli.main import main; main()"
    server = session("--demo", command=[sys.executable, "-c", without])
    assert "pip install matplotlib" in server.fails("unavailable", "show_result", sql=BY_COUNTRY)["hint"]
    assert server.ok("show_result", sql=BY_COUNTRY, chart="table")["rowCount"] == 5


CELLS = st.sampled_from(
    [
        st.integers(-(10**20), 10**20),
        st.integers(0, 5),
        st.integers(2023, 2025),
        st.integers(202501, 202513),
        st.floats(),
        st.decimals().filter(lambda number: not Decimal(number).is_snan()),
        st.text(max_size=300),
        st.sampled_from(["a", "b", ""]),
        st.dates(),
        st.dates(date(2025, 1, 1), date(2025, 1, 3)),
        st.datetimes(datetime(2025, 1, 1), datetime(2025, 1, 2), timezones=st.timezones()),
        st.booleans() | st.binary() | st.integers(),
    ]
)


@st.composite
def results(draw_one):
    names = draw_one(st.lists(st.sampled_from(["year", "month", "week", "id", "a", "b", ""]), min_size=1, max_size=4))
    cells = [st.one_of(kind, kind, st.none()) for kind in (draw_one(CELLS) for _ in names)]
    return names, draw_one(st.lists(st.tuples(*cells), min_size=1, max_size=12))


@settings(max_examples=settings().max_examples // 2)
@given(results(), st.sampled_from([None, "bar", "stacked", "line", "scatter", "pie", "histogram"]))
def test_any_rows_give_a_picture_or_a_clear_error(result, chart):
    table = table_of(*result)
    try:
        choice = choose(table, chart, None, None, None)
        shaped = choice.chart != "table" and shape(table, choice, None)
    except InvalidArgument:
        return
    assert not shaped or draw(shaped, "png", 200).data.startswith(b"\x89PNG")
