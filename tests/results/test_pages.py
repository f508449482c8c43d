"""Values and budgets, apart from any engine."""

import datetime
import json
import uuid
from decimal import Decimal

import orjson
from hypothesis import given
from hypothesis import strategies as st

from dbmcp.plugin import JsonText, ResultColumn, Rows
from dbmcp.results.page import read_page

VALUES = [
    (2**53 - 1, 2**53 - 1),
    (-(2**53), "-9007199254740992"),
    (2**70, "1180591620717411303424"),
    (Decimal("1E+3"), "1000"),
    (float("nan"), "NaN"),
    ([None, [float("-inf")]], [None, ["-Infinity"]]),
    ({1: 2**60}, {"1": "1152921504606846976"}),
    (datetime.datetime(2024, 1, 2, 3, 4, tzinfo=datetime.UTC), "2024-01-02T03:04:00+00:00"),
    (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    (JsonText('{"a b": [1,\n 2]}'), {"a b": [1, 2]}),
    (b"\x00", {"base64": "AA==", "bytes": 1}),
]


def page(rows, **budget):
    columns = [ResultColumn("v", "any")] * len(rows[0])
    return orjson.dumps(
        read_page(Rows(columns, iter(rows)), **{"max_rows": 999, "max_bytes": 9999, "compact": True, **budget})
    )


def test_each_value_is_exact_alone_and_beside_the_others():
    for given_value, shown in VALUES:
        assert json.loads(page([[given_value]]))["rows"] == [[shown]]
    values, shown = zip(*VALUES, strict=True)
    assert json.loads(page([values]))["rows"] == [list(shown)]


@given(
    st.lists(st.text(max_size=400), min_size=1, max_size=40), st.integers(1, 50), st.integers(400, 2000), st.booleans()
)
def test_pages_keep_to_their_budget_and_lose_no_row(texts, max_rows, max_bytes, compact):
    rows, offset = list(enumerate(texts)), 0
    while offset is not None:
        text = page(rows[offset:], max_rows=max_rows, max_bytes=max_bytes, compact=compact, offset=offset)
        answer = json.loads(text)
        assert len(text) <= max_bytes
        assert 0 < answer["rowCount"] == len(answer["rows"]) <= max_rows
        for expected, row in enumerate(answer["rows"], offset):
            number, value = row if compact else row.values()
            assert number == expected
            assert texts[number].startswith(value) if "cut" in answer else texts[number] == value
        offset = answer.get("nextOffset")
        assert offset == (number + 1 if number + 1 < len(rows) else None)


def test_vast_rows_after_small_ones_are_not_fetched_ahead():
    fetched = []

    def rows():
        for number in range(600):
            fetched.append(number)
            yield [number, "x" * (2_000_000 if number > 2 else 1)]

    columns = [ResultColumn("n", "int"), ResultColumn("v", "text")]
    answer = read_page(Rows(columns, rows()), max_rows=999, max_bytes=40_000, compact=True)
    assert (answer["rowCount"], answer["nextOffset"], fetched) == (3, 3, [0, 1, 2, 3])
