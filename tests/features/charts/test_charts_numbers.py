"""Each number of a chart is one that the engine gives, for all the rows."""

import math
import random
import sqlite3
import tracemalloc
from datetime import date, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbmcp.errors import InvalidArgument, TooLarge
from dbmcp.features.charts.choosing import choose
from dbmcp.features.charts.drawing import figure_of
from dbmcp.features.charts.shaping import shape
from dbmcp.features.charts.table import Table
from dbmcp.results.rows import ResultColumn
from tests.support.charts import shown, table_of, texts_of

FEW = settings(max_examples=settings().max_examples // 12)


class Sales:
    """Random rows in SQLite, which also works out what each chart must show."""

    def __init__(self, seed):
        chance = random.Random(seed)
        shops = [None, *(f"shop {number}" for number in range(chance.choice([1, 4, 6, 11])))]
        kinds = [f"kind {number}" for number in range(chance.choice([2, 3, 9]))]
        months = chance.sample(range(2023 * 12, 2025 * 12), chance.randint(3, 20))
        lowest = chance.choice([1, -300])
        self.connection = sqlite3.connect(":memory:")
        self.connection.execute("CREATE TABLE sales (shop, kind, year, month, amount)")
        for _ in range(chance.choice([30, 400, 3000])):
            year, month = divmod(chance.choice(months), 12)
            amount = None if chance.random() < 0.05 else chance.randint(lowest, 900) / 10
            row = chance.choice(shops), chance.choice(kinds), year, month + 1, amount
            self.connection.execute("INSERT INTO sales VALUES (?, ?, ?, ?, ?)", row)

    def rows(self, sql, *values):
        return self.connection.execute(sql, values).fetchall()

    def drawn(self, sql, chart, **named):
        cursor = self.connection.execute(sql)
        return figure_for([column[0] for column in cursor.description], cursor.fetchall(), chart, **named)


sales = st.integers(0, 10**6).map(Sales)
SHOP = "coalesce(shop, '(NULL)')"


def figure_for(names, rows, chart=None, x=None, y=None, series=None):
    table = table_of(names, rows)
    return figure_of(shape(table, choose(table, chart, x, y, series), None))


def legend_of(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()] if axes.get_legend() else [None]


def bars_of(figure):
    """Each bar's length, by the label at its foot and the entry of the legend."""
    (axes,) = figure.axes
    lengths = {}
    for name, bars in zip(legend_of(axes), axes.containers, strict=True):
        stands = bars.orientation == "vertical"
        axis = axes.xaxis if stands else axes.yaxis
        labels = dict(zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True))
        for bar in bars:
            place = round(bar.get_center()[0 if stands else 1])
            lengths[labels[place].get_text(), name] = bar.get_height() if stands else bar.get_width()
    return lengths


def with_the_rest(expected, drawn):
    """The engine's numbers, with those that have no name of their own in the chart added up."""
    names = [{key[part] for key in drawn} for part in (0, 1)]
    rests = [next((name for name in each if name and name.endswith(" others")), "") for each in names]
    gathered = {}
    for *key, number in expected:
        key = tuple(name if name in names[part] else rests[part] for part, name in enumerate(key))
        gathered[key] = gathered.get(key, 0) + number
    return gathered


@FEW
@given(sales, st.sampled_from(["bar", "stacked"]))
def test_counts_cover_every_row(data, chart):
    drawn = bars_of(data.drawn("SELECT shop, kind FROM sales", chart, x="shop", series="kind"))
    assert drawn == with_the_rest(data.rows(f"SELECT {SHOP}, kind, count(*) FROM sales GROUP BY 1, 2"), drawn)


@FEW
@given(sales)
def test_each_bar_is_one_average_and_never_a_sum_of_them(data):
    sql = f"SELECT {SHOP} AS shop, kind, avg(amount) AS mean FROM sales WHERE amount NOTNULL GROUP BY 1, 2"
    expected = {(shop, kind): mean for shop, kind, mean in data.rows(sql)}
    figure = data.drawn(sql, "bar")
    drawn = {}
    for (label, series), length in bars_of(figure).items():
        drawn[(label, series) if series else tuple(label.replace("\n", " ").split(" · "))] = length
    assert drawn == pytest.approx({key: expected[key] for key in drawn})
    assert len(drawn) == len(expected) or "largest of" in figure.get_supxlabel()
    figures = [float(text.get_text()) for text in figure.axes[0].texts]
    assert not figures or figures == pytest.approx(list(drawn.values()), abs=0.0051)


@FEW
@given(sales)
def test_the_parts_of_a_stack_are_the_engines_sums_and_do_not_overlap(data):
    sql = f"SELECT {SHOP} AS shop, kind, sum(amount) AS total FROM sales WHERE amount NOTNULL GROUP BY 1, 2"
    figure = data.drawn(sql, "stacked")
    drawn = bars_of(figure)
    assert drawn == pytest.approx(with_the_rest(data.rows(sql), drawn))
    stands = figure.axes[0].containers[0].orientation == "vertical"
    stacks = {}
    for bar in figure.axes[0].patches:
        box = bar.get_bbox()
        across, along = (box.intervalx, box.intervaly) if stands else (box.intervaly, box.intervalx)
        stacks.setdefault(round(sum(across) / 2), []).append(sorted(along))
    for parts in stacks.values():
        for (_, end), (start, _) in pairwise(sorted(parts)):
            assert end == pytest.approx(start)


@FEW
@given(sales)
def test_a_pies_angles_are_the_shares_of_all_rows(data):
    figure = data.drawn("SELECT shop FROM sales", "pie")
    entries = [text.get_text().split(": ") for text in figure.legends[0].get_texts()]
    drawn = {(name, None): int(figures.split()[0].replace(",", "")) for name, figures in entries}
    assert drawn == with_the_rest(data.rows(f"SELECT {SHOP}, NULL, count(*) FROM sales GROUP BY 1"), drawn)
    shares = [count / sum(drawn.values()) for count in drawn.values()]
    angles = [(wedge.theta2 - wedge.theta1) / 360 for wedge in figure.axes[0].patches]
    assert angles == pytest.approx(shares, abs=1e-6)


@FEW
@given(sales, st.sampled_from(["amount", "round(amount / 100, 1)", "month"]))
def test_each_bin_has_the_rows_between_its_edges(data, column):
    bins = data.drawn(f"SELECT {column} AS n FROM sales", "histogram").axes[0].patches
    for each in bins:
        edges = [round(each.get_center()[0] + side * each.get_width() / 0.95 / 2, 6) for side in (-1, 1)]
        counted = data.rows(f"SELECT count(*) FROM sales WHERE {column} >= ? AND {column} < ?", *edges)
        assert [(each.get_height(),)] == counted
    assert [(sum(each.get_height() for each in bins),)] == data.rows(f"SELECT count({column}) FROM sales")


@FEW
@given(
    sales,
    st.sampled_from(
        [
            "year, month",
            "month, year",
            "year * 100 + month AS ym",
            "printf('%d', year) AS yr, printf('%02d', month) AS mo",
            "year, substr('JanFebMarAprMayJunJulAugSepOctNovDec', month * 3 - 2, 3) AS month_name",
            "printf('%d-%02d', year, month) AS period",
        ]
    ),
)
def test_a_line_has_each_months_sum_and_joins_only_months_that_follow_each_other(data, period):
    sql = "SELECT {}, sum(amount) AS total FROM sales GROUP BY year, month HAVING total NOTNULL ORDER BY total"
    (line,) = data.drawn(sql.format(period), "line").axes[0].lines
    points = [(x.year * 12 + x.month, y) for x, y in zip(*line.get_data(), strict=True)]
    expected = dict(data.rows(sql.format("year * 12 + month")))
    assert {month: y for month, y in points if not math.isnan(y)} == expected
    joins = {(left, right) for (left, a), (right, b) in pairwise(points) if not math.isnan(a + b)}
    assert joins == {(month, month + 1) for month in expected if month + 1 in expected}


@FEW
@given(sales)
def test_a_scatter_has_a_point_for_every_row(data):
    sql = "SELECT month * 1.5 AS size, amount, kind FROM sales"
    lines = data.drawn(sql, "scatter", series="kind").axes[0].lines
    drawn = sorted((x, y) for line in lines for x, y in line.get_xydata() if not math.isnan(y))
    assert drawn == data.rows(f"SELECT size, amount FROM ({sql}) WHERE amount NOTNULL ORDER BY 1, 2")


def after(start, unit, *counts):
    return [(start + count * unit).isoformat() for count in counts]


@pytest.mark.parametrize(
    ("name", "periods", "pieces"),
    [
        ("year", [2020, 2021, 2023, 2024], [2, 2]),
        ("year", [1990, 2000, 2010, 2030], [3, 1]),
        ("quarter", ["2024-Q3", "2024-Q4", "2025-Q1", "2025-Q3"], [3, 1]),
        ("quarter", [20244, 20251, 20253], [2, 1]),
        ("week", ["2024-51", "2024-52", "2025-01", "2025-03"], [3, 1]),
        ("week", ["2024-01", "2024-02", "2024-04"], [2, 1]),
        ("date_key", [20250227, 20250228, 20250301, 20250303], [3, 1]),
        ("month", ["01", "02", "04"], [2, 1]),
        ("t", ["2024-10-01", "2025-01-01", "2025-04-01", "2025-10-01"], [3, 1]),
        ("t", ["2025-01-31", "2025-02-28", "2025-03-31", "2025-05-31"], [3, 1]),
        ("t", after(date(2025, 1, 6), timedelta(weeks=1), 0, 1, 2, 4), [3, 1]),
        ("t", after(datetime(2025, 1, 6), timedelta(hours=1), 0, 1, 3, 5, 6), [2, 1, 2]),
        ("t", after(datetime(2025, 1, 6), timedelta(seconds=1), 0, 7, 31, 52, 9000, 9013), [4, 2]),
    ],
)
def test_a_line_breaks_over_missing_periods(name, periods, pieces):
    (line,) = figure_for([name, "amount"], [(period, 5) for period in reversed(periods)]).axes[0].lines
    drawn = "".join(" " if math.isnan(y) else "x" for y in line.get_ydata())
    assert list(map(len, drawn.split())) == pieces


def test_a_line_breaks_over_a_missing_name_of_a_month():
    (line,) = figure_for(["month", "n"], [("January", 1), ("February", 2), ("April", 3)]).axes[0].lines
    assert list(map(math.isnan, line.get_ydata())) == [False, False, True, False]


def test_bars_leave_room_for_a_missing_period():
    (axes,) = figure_for(["month", "n"], [(202412, 1), (202501, 2), (202504, 3)], "bar").axes
    assert [round(bar.get_center()[0]) for bar in axes.patches] == [0, 1, 4]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["2024-12", "2025-01", "2025-04"]


def test_grouped_bars_all_get_their_figures():
    rows = [(shop, kind, amount) for shop in "abcd" for kind, amount in (("small", 3), ("large", 1234567))]
    (axes,) = figure_for(["shop", "kind", "n"], rows).axes
    assert sorted(text.get_text() for text in axes.texts) == ["1,234,567"] * 4 + ["3"] * 4


def test_labels_that_only_look_alike_are_counted_apart():
    long = "x" * 300
    labels = [None, "(NULL)", "", " ", f"{long}1{long}", f"{long}2{long}"]
    (axes,) = figure_for(["label"], [(label,) for label in labels * 2], "bar").axes
    assert list(axes.containers[0].datavalues) == [2] * 6


def test_a_value_far_down_decides_a_columns_kind():
    with pytest.raises(InvalidArgument, match="not numeric"):
        figure_for(["n"], [(1,)] * 5000 + [("n/a",)], "histogram", x="n")


@pytest.mark.parametrize(("chart", "x"), [("pie", "kind"), ("histogram", "size")])
def test_rows_that_are_counted_are_not_held(chart, x):
    count = 40_000
    columns = [ResultColumn("kind", ""), ResultColumn("size", "")][: 1 if chart == "pie" else 2]
    table = Table(columns, lambda: ((f"kind {n % 5}", n / 7)[: len(columns)] for n in range(count)), count)
    tracemalloc.start()
    (points,) = shape(table, choose(table, chart, x, None, None), None).series.values()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(point.y for point in points) == count
    assert peak < 20 * count


def test_too_many_points_are_refused():
    with pytest.raises(TooLarge, match="GROUP BY"):
        figure_for(["a", "b"], [(n / 2, n) for n in range(100_001)], "scatter")


DIGITS = " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10))
NUMBERS = (
    f"(WITH digits AS ({DIGITS}) SELECT a.d + 10 * b.d + 100 * c.d + 1000 * e.d AS n "
    "FROM digits a, digits b, digits c, digits e) numbers"
)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.mark.engines("sqlite", "postgresql", "mariadb", "duckdb")
def test_the_figures_on_the_picture_are_the_engines(serve, exports):
    server = serve("--export-dir", exports)
    states = f"SELECT CASE WHEN n < 900 THEN 'open' ELSE 'done' END AS state FROM {NUMBERS} ORDER BY n"
    name = server.ok("run_query", sql=states)["result"]
    assert {"open: 900 (9.0%)", "done: 9,100 (91.0%)"} <= set(texts_of(server, exports, result=name, chart="pie"))

    means = (
        "SELECT 2024 + n % 2 AS year, 1 + n % 3 AS month, avg(CAST(n AS decimal(9, 2)) / 37.0) AS mean "
        f"FROM {NUMBERS} WHERE n < 50 GROUP BY 1, 2"
    )
    texts = texts_of(server, exports, sql=means, chart="bar")
    for year, month, mean in server.rows(means):
        assert f"{year}-{month:02}" in texts
        assert f"{float(mean):.3g}" in texts


@pytest.mark.engines("postgresql", "mariadb", "duckdb")
def test_a_year_and_a_month_need_no_alias(serve, exports):
    day = "CAST(concat('2024-', 1 + n, '-01') AS date)"
    days = f"(SELECT {day} AS d, n FROM {NUMBERS} WHERE n < 9) days"
    sql = f"SELECT extract(year FROM d), extract(month FROM d), n FROM {days}"
    assert "2024-09" in texts_of(serve("--export-dir", exports), exports, sql=sql, chart="bar")


@pytest.mark.engines("sqlite")
def test_a_second_try_takes_the_result_that_the_error_names(serve, exports):
    server = serve("--export-dir", exports)
    sql = "SELECT 'a' AS k, -1 AS n UNION SELECT 'b', 2"
    name = server.fails("invalid_argument", "show_result", sql=sql, chart="pie")["result"]
    answer, _ = shown(server, result=name, chart="bar")
    assert (answer["result"], answer["rowCount"]) == (name, 2)
