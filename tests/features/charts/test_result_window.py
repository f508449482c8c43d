"""The sorted and filtered rows that the page of show_result asks for."""

import json
from itertools import pairwise

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbmcp.features.charts.browsing import Position, View
from dbmcp.features.charts.sort_keys import sort_key_for
from dbmcp.results.rows import ResultColumn
from dbmcp.results.typed import as_text


def all_rows(server, result, **choices):
    rows, following = [], {}
    while following is not None:
        answer = server.ok("show_result", result=result, window=choices | following)
        rows += answer.get("rows", [])
        following = answer["next"]
    return rows


VALUES = {
    "postgresql": {
        "numeric": ["NaN", "-Infinity", "1e30", "1000000000000000000000000000000.1", "-0.5", "-10", "2"],
        "float8": ["NaN", "Infinity", "-Infinity", "1e-300", "-1e300", "0"],
        "date": ["infinity", "-infinity", "0044-03-15 BC", "0100-01-01 BC", "12000-01-01", "2025-01-01", "0001-01-01"],
        "timestamptz": ["2025-01-01 00:00:00.5+00", "2025-01-01 00:00:00+00", "2025-01-01 00:30+05", "infinity"],
        "interval": ["1 year", "-3 days", "2 mons", "100 hours", "1 day -02:00", "-00:00:01.5", "9 days"],
        "timetz": ["10:00+05", "09:00+00", "08:00:00.25-03"],
        "money": ["-1200.5", "-3", "20", "1000"],
        "bytea": ["\\xff", "\\x00ff", "\\x7f", "\\xd0"],
        "boolean": ["true", "false"],
    },
    "mariadb": {
        "time": ["-100:00:00", "-09:00:00", "99:00:00", "100:00:00", "00:00:01"],
        "decimal(40, 2)": ["-1.5", "-10", "99999999999999999999999999.01", "99999999999999999999999999"],
    },
    "duckdb": {
        "hugeint": ["-170141183460469231731687303715884105727", "9007199254740993", "9007199254740992", "-2"],
        "interval": ["1 year", "-3 days", "2 months", "100 hours"],
        "timestamp_ns": ["2025-01-01 00:00:00.000000002", "2025-01-01 00:00:00.000000001", "2024-01-01"],
    },
}


@pytest.mark.engines(*VALUES)
def test_each_type_sorts_as_its_engine_sorts_it(engine, serve):
    server = serve("--max-rows", 3)
    for type_name, values in VALUES[engine.name].items():
        selects = [f"SELECT {place} AS place, CAST('{text}' AS {type_name}) AS v" for place, text in enumerate(values)]
        sql = " UNION ALL ".join(selects)
        ordered = server.ok("show_result", sql=f"{sql} ORDER BY v", chart="table")["result"]
        expected = all_rows(server, ordered)
        result = server.ok("show_result", sql=sql, chart="table")["result"]
        assert len(expected) == len(values)
        assert all_rows(server, result, sort=1) == expected, type_name
        assert all_rows(server, result, sort=1, descending=True) == expected[::-1], type_name


@pytest.mark.parametrize(
    "texts",
    [
        ["($1,200.00)", "-$15.00", "$-3.50", " -.5", "$0.00", "$9.99", "$1,000.00"],
        ["-12.5%", "-2%", "3 %", "100%"],
        ["-1.200,50", "-3,5", "0,25", "1 000,5"],
        ["apple", "Émile", "item 9", "Item 10", "zoo"],
    ],
)
def test_text_sorts_as_a_reader_expects(texts):
    keys = map(sort_key_for("text"), texts)
    assert all(earlier < later for earlier, later in pairwise(keys))


def view_of(rows, pauses=False, **choices):
    columns = [ResultColumn("n", ""), ResultColumn("t", "")]
    return View(columns, lambda offset: iter(rows[offset:]), len(rows), (), should_pause=lambda: pauses, **choices)


ROWS = st.lists(st.tuples(st.none() | st.integers(-3, 3) | st.floats(-3, 3), st.text('aB"é\n', max_size=60)))


@given(ROWS, st.booleans(), st.sampled_from(["", "b", "NULL a"]), st.integers(1, 9))
def test_windows_give_each_matching_row_once_and_in_order(rows, descending, words, max_rows):
    def matches(n, text):
        return all(word in f"{'null' if n is None else ''} {text}".lower() for word in words.lower().split())

    matching = [row for row in rows if matches(*row)]
    expected = sorted((row for row in matching if row[0] is not None), key=lambda row: row[0], reverse=descending)
    expected += [row for row in matching if row[0] is None]
    given_rows, following = [], {"after": None}
    while following:
        view = view_of(rows, filter=words, sort=0, descending=descending)
        encoded = orjson.dumps(view.window(Position(**following), max_rows, 500))
        answer = json.loads(encoded)
        assert len(encoded) <= 500
        assert answer.get("matching", len(matching)) == len(matching)
        given_rows += answer["rows"]
        following = answer["next"]
    assert given_rows == [[None if n is None else as_text(n), text] for n, text in expected]


@given(ROWS, st.integers(140, 400))
def test_the_pieces_of_a_download_fit_and_make_the_whole(rows, max_bytes):
    def piece(start, skipped, limit):
        return view_of(rows, filter="", sort=0, descending=False).download(
            Position(start=start, skipped=skipped), limit
        )

    text, following = "", {"start": None, "skipped": 0}
    while following:
        answer = piece(**following, limit=max_bytes)
        assert len(orjson.dumps(answer)) <= max_bytes
        text += answer["text"]
        following = answer["next"]
    assert text == piece(None, 0, 10**9)["text"]
    assert text.count("\n") == len(rows) + 1


@pytest.mark.parametrize("sort", [None, 0])
def test_a_search_that_runs_out_of_time_goes_on_in_the_next_call(sort):
    rows = [(number * 7919 % 4001, "rare" if number % 150 == 3 else "other") for number in range(4500)]
    matching = [row for row in rows if row[1] == "rare"]

    def answers(method, *limits):
        following = {}
        while following is not None:
            view = view_of(rows, pauses=True, filter="rare", sort=sort, descending=False)
            answer = json.loads(orjson.dumps(method(view, Position(**following), *limits)))
            following = answer["next"]
            yield answer

    windows = list(answers(View.window, 8, 5000))
    assert "rows" not in windows[0]
    assert [answer["matching"] for answer in windows if "matching" in answer] == [len(matching)]
    expected = matching if sort is None else sorted(matching)
    assert [(int(n), text) for answer in windows for n, text in answer.get("rows", [])] == expected
    _, *lines = "".join(answer["text"] for answer in answers(View.download, 5000)).splitlines()
    assert [json.loads(line)[0] for line in lines] == [f"{n},{text}\r\n" for n, text in matching]


def test_a_masked_column_or_a_wrong_place_is_turned_down(session):
    server = session("--demo", "--mask", "customers.email")
    result = server.ok("show_result", sql="SELECT name, email FROM customers")["result"]
    for window in ({"sort": 1}, {"sort": 2}, {"sort": "name"}, {"sort": 0, "after": 10**6}, {"best": [-1]}):
        server.fails("invalid_argument", "show_result", result=result, window=window)
    assert all_rows(server, result, filter="example.com") == []
    assert "window" not in server.tools()["show_result"].input_schema["properties"]
