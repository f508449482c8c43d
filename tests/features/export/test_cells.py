"""A sheet has the same cells, whether a column is written at once or value by value."""

from datetime import datetime
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from dbmcp.results.cells import NUMBER_FORMATS, QUOTE_PREFIX, Cells

STYLES = {name: number for number, name in enumerate((*NUMBER_FORMATS, QUOTE_PREFIX), 1)}
MOMENTS = st.datetimes(datetime(1899, 1, 1)).map(lambda moment: moment.isoformat(timespec="seconds"))
ODD_MOMENTS = st.sampled_from(["2020-00-00 00:00:00", "1900-02-28T23:59:59", "2020-01-01 24:00:00", "infinity"])
COLUMNS = st.one_of(
    st.tuples(st.just(kind), st.lists(values, min_size=1, max_size=3))
    for kind, values in [
        (datetime, MOMENTS),
        (datetime, MOMENTS | ODD_MOMENTS),
        (Decimal, st.decimals(places=2).map(str)),
        (int, st.integers()),
        (str, st.text("a=<_x\n", max_size=3)),
    ]
)


def read(cell):
    start, is_number, rest = cell.partition("><v>")
    return (start, float(rest.removesuffix("</v></c>"))) if is_number else cell


@settings(max_examples=settings().max_examples * 3)
@given(COLUMNS)
def test_a_column_of_one_kind_is_written_as_a_mixed_one_would_be(column):
    kind, values = column
    at_once, mixed = Cells(kind, STYLES), Cells(kind, STYLES)
    assert list(map(read, at_once.of(values))) == list(map(read, mixed.of([*values, True])[:-1]))
    assert at_once.as_text_count == mixed.as_text_count
