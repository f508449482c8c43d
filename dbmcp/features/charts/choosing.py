"""Which chart to draw, and from which columns. What the caller leaves out follows from the columns."""

from collections.abc import Sequence
from itertools import chain, combinations, pairwise
from typing import NamedTuple

from dbmcp.errors import InvalidArgument, Refused, TooLarge
from dbmcp.features.charts.fields import Field, joined
from dbmcp.features.charts.periods import as_period, timeline
from dbmcp.features.charts.table import MAX_POINTS, Table

MAX_BARS = 25
MAX_SERIES = 7  # As many as there are colours that every reader can tell apart.
GROUP_IN_SQL = "Group the rows in SQL, with GROUP BY and sum, avg or count."

_ALIKE_RATIO = 20  # Beside a measure that is this many times as large, another would lie flat.


class Choice(NamedTuple):
    """`chart` is "table" if there is nothing to draw. With no `y`, rows are counted.

    With a `y`, no two rows have the same `x` and `series`, unless the chart is a scatter.
    """

    chart: str
    x: Field | None = None
    y: Sequence[Field] = ()
    series: Field | None = None


def choose(table: Table, chart: str | None, x: str | None, y: str | None, series: str | None) -> Choice:
    """Raises if a named column is missing or of the wrong kind, or if the columns cannot make the chart."""
    if chart == "table":
        return Choice("table")
    fields = table.fields
    xs = _all_named(fields, "x", x)
    ys = [_numeric(field, fields) for field in _all_named(fields, "y", y)]
    groups = _all_named(fields, "series", series)
    if not table.row_count:
        return Choice("table")
    free = _without(fields, [*xs, *ys, *groups])
    named = Choice(chart or "", None, ys, joined(groups) if groups else None)
    if chart == "histogram":
        return _histogram(table, named, xs, free)
    return _completed(table, named, xs, free)


def _completed(table: Table, named: Choice, xs: Sequence[Field], free: list[Field]) -> Choice:
    """What the caller named, with the rest chosen from the free fields."""
    free = _as_periods(table, free)
    xs = _as_periods(table, xs)
    if not (named.chart or xs or named.y or named.series):
        return _unasked(table, free)
    if not named.chart and _is_one_number(table.fields):
        return Choice("histogram", table.fields[0])
    x_field, free = _with_timeline(table, xs, free, has_y=bool(named.y))
    return _with_axes(table, named._replace(x=x_field), free)


def _as_periods(table: Table, fields: Sequence[Field]) -> list[Field]:
    return [as_period(table, field) for field in fields]


def _is_one_number(fields: Sequence[Field]) -> bool:
    return len(fields) == 1 and fields[0].kind == "number"


def _unasked(table: Table, free: list[Field]) -> Choice:
    """For a caller who named neither a chart nor a column."""
    if _is_one_number(table.fields):
        return Choice("table") if _reads_best_as_table(table, free) else Choice("histogram", table.fields[0])
    _, free = _with_timeline(table, [], free, has_y=False)
    if _reads_best_as_table(table, free):
        return Choice("table")
    chart = "scatter" if _are_observations(table, free) else ""
    return _with_axes(table, Choice(chart), free)


def _without(fields: Sequence[Field], taken: Sequence[Field]) -> list[Field]:
    names = {name for field in taken for name in field.names}
    return [field for field in fields if names.isdisjoint(field.names)]


def _all_named(fields: Sequence[Field], argument: str, given: str | None) -> list[Field]:
    """One column, or several with commas between them."""
    if not given:
        return []
    if field := _named(fields, given):
        return [field]
    names = filter(str.strip, given.split(","))
    return list(dict.fromkeys(_find(fields, argument, name) for name in names))


def _find(fields: Sequence[Field], argument: str, name: str) -> Field:
    if found := _named(fields, name):
        return found
    hint = _usable(fields) if argument == "y" else f"The columns are: {_names(fields)}."
    raise InvalidArgument(f"{argument} names {name[:100]}, which is no column of the result.", hint)


def _named(fields: Sequence[Field], name: str) -> Field | None:
    loose = name.strip().strip('"`[]').casefold()
    exact = [field for field in fields if field.name == name]
    alike = [field for field in fields if field.name.strip().casefold() == loose]
    return next(iter(exact + alike), None)


def _numeric(field: Field, fields: Sequence[Field]) -> Field:
    if field.kind != "number":
        raise InvalidArgument(f"The column {field.name} is not numeric.", _usable(fields))
    return field


def _usable(fields: Sequence[Field]) -> str:
    if numeric := [field for field in fields if field.kind == "number"]:
        return f"The numeric columns are: {_names(numeric)}."
    return f"None of {_names(fields)} is numeric. Select a count or a sum, or cast a column to a number."


def _names(fields: Sequence[Field]) -> str:
    return ", ".join(field.name for field in fields)


def _with_timeline(
    table: Table, xs: Sequence[Field], free: list[Field], *, has_y: bool
) -> tuple[Field | None, list[Field]]:
    """The x that was named, and the other fields, with a year and its month made one."""
    if len(xs) > 1:
        line = timeline(table, xs)
        return (line if line and len(line.names) == len(xs) else joined(xs)), free
    line = timeline(table, [*xs, *free])
    if not xs:
        return None, [line, *_without(free, [line])] if line else free
    if line and xs[0].name in line.names:
        others = _without(free, [line])
        # Who asks for the rows of each year to be counted does not want them by month.
        if has_y or any(field.is_measure for field in others):
            return line, others
    return xs[0], free


def _reads_best_as_table(table: Table, fields: Sequence[Field]) -> bool:
    """A single row, a list with no amounts, or records with many attributes."""
    measures = [field for field in fields if field.is_measure and field.largest is not None]
    return table.row_count == 1 or not measures or len(fields) - len(measures) > 2


def _are_observations(table: Table, fields: Sequence[Field]) -> bool:
    """Rows with two amounts and a group."""
    others = [field for field in fields if not field.is_measure]
    if len(fields) < 3 or len(others) != 1:
        return False
    return not others[0].is_period and not table.is_unique(others[0])


def _histogram(table: Table, named: Choice, xs: Sequence[Field], free: Sequence[Field]) -> Choice:
    asked = list(dict.fromkeys([*xs, *named.y]))
    for field in asked:
        _numeric(field, table.fields)
    if len(asked) > 1:
        raise InvalidArgument(
            "A histogram counts the rows by one column.", "Name only x, or use chart bar for rows that are grouped."
        )
    numbers = [field for field in free if field.kind == "number"]
    measures = [field for field in numbers if as_period(table, field).is_measure]
    if not (candidates := asked + measures + numbers):
        raise InvalidArgument("A histogram needs a numeric column.", _usable(table.fields))
    return Choice("histogram", candidates[0], (), named.series)


def _axes(table: Table, named: Choice, free: Sequence[Field]) -> tuple[Field, Sequence[Field]]:
    """The x and the y: those that were named, or else the likely ones."""
    x = named.x or _likely_x(table, free, named.chart)
    lacks_columns = InvalidArgument("This chart needs a column for x, and a numeric one for y.", _usable(table.fields))
    if x is None:
        raise lacks_columns
    y = named.y or _likely_y(table, named, x, _without(free, [x]))
    # With no y, the rows of each x are counted, which says nothing if each has one.
    if not y and (named.chart == "scatter" or table.is_unique(x)):
        raise lacks_columns
    return x, y


def _with_axes(table: Table, named: Choice, free: Sequence[Field]) -> Choice:
    x, y = _axes(table, named, free)
    _check_drawable(table, named, y)
    choice = named._replace(x=x, y=y)
    if not y:
        _check_countable(table, choice)
    free = _without(free, [x, *y])
    choice = _with_series(table, named, choice, free)
    if y and choice.chart != "scatter" and not table.is_unique(*_identity(choice)):
        choice = _with_rows_apart(table, choice, free)
    return choice._replace(chart=choice.chart or _likely_chart(table, choice))


def _check_drawable(table: Table, named: Choice, y: Sequence[Field]) -> None:
    if sum([len(y) > 1, bool(named.series), named.chart == "pie"]) > 1:
        raise InvalidArgument("A pie takes one y and no series, and a series takes one y.", "Name fewer columns.")
    if table.row_count * len(y) > MAX_POINTS:
        raise TooLarge(
            f"The result has {table.row_count:,} rows, and a chart draws at most {MAX_POINTS:,} values.",
            f"{GROUP_IN_SQL} A histogram takes any number of rows.",
        )


def _with_series(table: Table, named: Choice, choice: Choice, free: Sequence[Field]) -> Choice:
    """With a likely series, if what the caller named leaves room for one."""
    takes_series = not named.series and named.chart != "pie" and len(named.y) < 2
    if takes_series and (series := _likely_series(table, choice, free)):
        return choice._replace(y=choice.y[:1], series=series)
    return choice


def _check_countable(table: Table, choice: Choice) -> None:
    """Different values of a masked column look alike, unless they have pseudonyms, so a count would be wrong."""
    names = {name for field in _identity(choice) for name in field.names}
    used = [field for field in table.fields if field.name in names]
    if masked := [field for field in used if field.is_masked and not table.has_pseudonym(field)]:
        raise Refused(f"{_names(masked)} is masked, so rows cannot be counted by it.", "Name another column.")


def _identity(choice: Choice) -> list[Field]:
    return [field for field in (choice.x, choice.series) if field]


def _likely_x(table: Table, free: Sequence[Field], chart: str) -> Field | None:
    def rank(field: Field) -> tuple[int, ...]:
        if chart == "scatter":
            return not field.is_measure, field.kind == "label"
        if field.is_period and chart != "pie":
            return 0, -table.distinct(field)  # The finer period, so that the coarser makes the series.
        return 1, field.is_measure, field.is_masked, field.is_key, field.kind != "label"

    measures = [field for field in free if field.is_measure]
    if chart == "scatter" and len(measures) == 1 and len(free) > 1:  # The one amount is for y.
        free = _without(free, measures)
    return min(free, key=rank, default=None)


def _likely_y(table: Table, named: Choice, x: Field, free: Sequence[Field]) -> list[Field]:
    measures = [field for field in free if field.is_measure]
    if not measures:
        # Where x repeats, its rows are better counted than drawn by their keys.
        if named.chart == "scatter" or table.is_unique(x):
            return [field for field in free if field.kind == "number"][:1]
        return []
    return _measures_to_draw(named, measures)


def _measures_to_draw(named: Choice, measures: list[Field]) -> list[Field]:
    measures = [field for field in measures if field.largest is not None] or measures
    if named.series or named.chart in ("pie", "scatter"):
        return measures[:1]
    if named.chart == "stacked":
        return measures
    return _alike_in_size(measures)[:MAX_SERIES]


def _alike_in_size(measures: Sequence[Field]) -> list[Field]:
    """The first, and those that can share its axis."""
    first = measures[0].largest or 0
    alike = [each for each in measures[1:] if first / _ALIKE_RATIO < (each.largest or 0) < first * _ALIKE_RATIO]
    return [measures[0], *alike]


def _likely_series(table: Table, choice: Choice, free: Sequence[Field]) -> Field | None:
    """What tells apart the rows with the same x, or sorts points or counts into a few groups."""
    x = choice.x
    assert x
    labels = _labels(free)
    few = _with_few_values(table, labels)
    if x.is_measure and choice.chart in ("", "scatter"):
        return next(iter(few), None)
    if choice.y and (apart := _telling_apart(table, [x], labels)):
        series = joined(apart)
        if _suits_as_series(table, choice.chart, x, series):
            return series
        if choice.chart != "scatter":
            return None
    return next((field for field in few if table.distinct(x, field) > table.distinct(x)), None)


def _labels(fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if not field.is_measure]


def _with_few_values(table: Table, fields: Sequence[Field]) -> list[Field]:
    return [field for field in fields if 1 < table.distinct(field) <= MAX_SERIES and not table.is_unique(field)]


def _suits_as_series(table: Table, chart: str, x: Field, series: Field) -> bool:
    groups = table.distinct(series)
    fills_a_grid = 2 * table.row_count >= groups * table.distinct(x)
    recurs = not table.is_unique(series)
    has_room_for_labels = not x.is_period and table.row_count <= MAX_BARS
    if chart == "stacked" or (recurs and groups <= MAX_SERIES):
        return True
    return recurs and fills_a_grid and not has_room_for_labels


def _telling_apart(table: Table, known: Sequence[Field], labels: Sequence[Field]) -> list[Field]:
    """The fewest labels with which each row is different. Empty if none is needed, or none helps."""
    if table.is_unique(*known):
        return []
    # Keys and the finest labels come last, as they say least to a reader.
    likely = sorted(labels, key=lambda field: (field.is_key, table.distinct(field)))
    tries = chain(combinations(likely, 1), *(combinations(likely[:6], size) for size in (2, 3)))
    found = next((fields for fields in tries if table.is_unique(*known, *fields)), ())
    return [field for field in labels if field in found]


def _with_rows_apart(table: Table, choice: Choice, free: Sequence[Field]) -> Choice:
    """Rows that share an x are never added up, as the sum of prices or of averages means nothing."""
    x = choice.x
    assert x
    apart = _telling_apart(table, _identity(choice), _labels(free))
    wants_an_axis = choice.chart == "line" or (not choice.chart and (x.is_period or x.is_measure))
    if apart and not wants_an_axis and _may_label_each(table, choice, apart):
        return choice._replace(x=joined([x, *apart]))
    if not choice.chart:
        return choice._replace(chart="scatter")
    raise _shared_x_error(choice, free)


def _may_label_each(table: Table, choice: Choice, apart: Sequence[Field]) -> bool:
    # Among a great many records, a few bars or slices with the keys of some would answer nothing.
    are_records = choice.chart == "pie" or any(field.is_key for field in apart)
    return table.row_count <= MAX_BARS or not are_records


def _shared_x_error(choice: Choice, free: Sequence[Field]) -> InvalidArgument:
    hint = f"{GROUP_IN_SQL} Or use chart scatter, which draws each row."
    if free and choice.chart != "pie" and not choice.series:
        hint += f" Or name as series a column that tells them apart: {_names(free)}."
    shared = " and ".join(field.name for field in _identity(choice))
    return InvalidArgument(f"Several rows have the same {shared}, and a chart does not add them up.", hint)


def _likely_chart(table: Table, choice: Choice) -> str:
    x = choice.x
    assert x
    if x.is_period:
        return "line" if table.distinct(x) > 2 else "bar"
    if x.is_measure and choice.y and not _is_grouped_by(table, x):
        return "scatter"
    return "bar"


def _is_grouped_by(table: Table, x: Field) -> bool:
    """A few whole numbers in order are what a GROUP BY gives, as for orders by quantity."""
    if not x.is_whole or table.row_count > MAX_BARS:
        return False
    values = [x.value(row) for row in table.rows()]
    return None not in values and all(earlier < later for earlier, later in pairwise(values))
