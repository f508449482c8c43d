"""The points that a chart shows, from all the rows. Whatever is left out on the way is told in a note."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

from dbmcp.errors import InvalidArgument, TooLarge
from dbmcp.features.charts.bins import bin_edges
from dbmcp.features.charts.choosing import GROUP_IN_SQL, MAX_BARS, MAX_SERIES, Choice
from dbmcp.features.charts.fields import Field, shown
from dbmcp.features.charts.gaps import periods_apart, step_of
from dbmcp.features.charts.labels import listed, words
from dbmcp.features.charts.table import MAX_POINTS, Table
from dbmcp.results.rows import Row

MAX_GROUPED_BARS = 60
MAX_BARS_OVER_TIME = 1500  # More than the picture has pixels across.
MAX_SLICES = 7

_MAX_SLOTS = 400  # With more, bars that leave room for missing periods get too thin to see.


class Rest(NamedTuple):
    """In the place of a label, for the categories or series that are gathered into one."""

    size: int


class Point(NamedTuple):
    x: Any  # A category's label, a bin's number, or a number or a time where the axis is continuous.
    y: float | None  # None is a gap in a line, or a bar that is missing.


@dataclass
class Chart:
    """All that is drawn."""

    kind: str
    title: str
    x: Field
    y_title: str
    series_title: str
    series: dict[Any, list[Point]] = field(default_factory=dict)
    categories: dict[Any, int] = field(default_factory=dict)  # Each one's place. Empty on a continuous axis.
    edges: list[float] = field(default_factory=list)  # Of a histogram's bins.
    notes: list[str] = field(default_factory=list)


def name_of(label: str | Rest | None) -> str:
    return f"{label.size:,} others" if isinstance(label, Rest) else shown(label)


def _empty_chart(table: Table, choice: Choice, title: str | None) -> Chart:
    x = choice.x
    assert x
    y_title = _title([name for measure in choice.y for name in measure.names] or ["rows"])
    series_title = _title(choice.series.names) if choice.series else ""
    chart = Chart(choice.chart, title or _default_title(choice, y_title), x, y_title, series_title)
    if choice.chart == "histogram" and x.largest is not None:
        chart.edges = bin_edges(x, table.row_count)
    return chart


def shape(table: Table, choice: Choice, title: str | None) -> Chart:
    """Raises if no value is left to draw, if there are too many, or if a pie would have a negative slice."""
    chart = _empty_chart(table, choice, title)
    values = _collect(chart, choice, table.rows())
    if not any(point.y is not None for points in chart.series.values() for point in points):
        raise InvalidArgument("Every row has a NULL on one of the axes.", "Choose other columns, or chart table.")
    are_counts = not choice.y
    if choice.chart == "pie":
        _gather_small_slices(chart)
        return chart
    if not _is_continuous(choice):
        _place_categories(chart, values, are_counts=are_counts)
    if choice.chart == "line":
        _break_lines(chart)
    _keep_largest_series(chart, are_counts=are_counts)
    if choice.chart in ("bar", "stacked"):
        _keep_largest_categories(chart, are_counts=are_counts)
    return chart


def axis_title(column: Field) -> str:
    return _title(column.names) + (" (UTC)" if column.is_utc else "")


def _title(names: Sequence[str]) -> str:
    text = listed([words(name) for name in names])
    return text[:1].upper() + text[1:]


def _default_title(choice: Choice, y_title: str) -> str:
    assert choice.x
    x = [words(name) for name in choice.x.names]
    series = [words(name) for name in choice.series.names] if choice.series else []
    if choice.chart != "histogram":
        return f"{y_title} by {listed(x + series)}"
    title = f"Distribution of {listed(x)}"
    return f"{title} by {listed(series)}" if series else title


def _is_continuous(choice: Choice) -> bool:
    assert choice.x
    return choice.chart in ("line", "scatter", "histogram") and choice.x.kind in ("number", "time")


def _collect(chart: Chart, choice: Choice, rows: Iterable[Row]) -> dict[str | None, Any]:
    """Fills the series. Gives each category's value, in the query's order."""
    x, is_continuous = chart.x, _is_continuous(choice)
    needs_value = is_continuous or (choice.chart == "line" and x.is_period)
    points: dict[Any, list[Point]] = defaultdict(list)
    counts: Counter[tuple[Any, Any]] = Counter()
    values: dict[str | None, Any] = {}
    missing = _Missing()
    for row in rows:
        place = value = x.value(row)
        if value is None and needs_value:
            missing.add(x, row)
            continue
        if chart.edges:
            place = bisect_right(chart.edges, value) - 1
        elif not is_continuous:
            place = x.label(row)
            values[place] = value
        group = choice.series.label(row) if choice.series else chart.y_title
        for measure in choice.y:
            amount = measure.value(row)
            if amount is None:
                missing.add(measure, row)
            points[measure.name if len(choice.y) > 1 else group].append(Point(place, amount))
        if not choice.y:
            counts[group, place] += 1
            if len(counts) > MAX_POINTS:
                raise TooLarge(f"The rows fall into more than {MAX_POINTS:,} groups.", GROUP_IN_SQL)
    for (group, place), count in counts.items():
        points[group].append(Point(place, float(count)))
    chart.series = _by_title(points) if len(choice.y) > 1 else dict(points)
    chart.notes += missing.notes()
    return values


def _by_title(measures: dict[str, list[Point]]) -> dict[str, list[Point]]:
    titled = {_title([name]): points for name, points in measures.items()}
    return titled if len(titled) == len(measures) else dict(measures)


class _Missing:
    """Counts the rows that have no value to draw."""

    def __init__(self) -> None:
        self._counts: Counter[Field] = Counter()
        self._out_of_range: set[Field] = set()

    def add(self, column: Field, row: Row) -> None:
        self._counts[column] += 1
        if len(column.names) == 1 and column.label(row) is not None:
            self._out_of_range.add(column)

    def notes(self) -> Iterable[str]:
        for column, count in self._counts.items():
            rows = "1 row is" if count == 1 else f"{count:,} rows are"
            reason = "NULL or out of range" if column in self._out_of_range else "NULL"
            yield f"{rows} not drawn, as {' or '.join(column.names)} is {reason}."


def _place_categories(chart: Chart, values: dict[str | None, Any], *, are_counts: bool) -> None:
    """In the query's order. Periods are in their own, and leave room for those that are missing."""
    x = chart.x
    if not x.is_period and not (are_counts and x.kind == "number"):
        chart.categories = _side_by_side(values)
        return
    ordered = sorted((label for label in values if values[label] is not None), key=values.__getitem__)
    nameless = [label for label in values if values[label] is None]
    places = _period_places(chart, [values[label] for label in ordered])
    if not places:
        chart.categories = _side_by_side([*ordered, *nameless])
        return
    chart.categories = dict(zip(ordered, places, strict=True))
    chart.categories |= {label: place for place, label in enumerate(nameless, places[-1] + 1)}


def _period_places(chart: Chart, periods: Sequence[Any]) -> list[int]:
    """Their places on an axis that has room for the missing ones. Empty if they are to stand side by side."""
    step = step_of(chart.x, sorted(set(periods)))
    if not step:
        return []
    places = list(accumulate(periods_apart(periods, step), initial=0))
    has_bars = chart.kind in ("bar", "stacked")
    if has_bars and places[-1] >= max(_MAX_SLOTS, 2 * len(places)):
        chart.notes.append("Periods that have no row are left out of the axis.")
        return []
    return places


def _side_by_side(labels: Iterable[Any]) -> dict[Any, int]:
    return {label: place for place, label in enumerate(labels)}


def _break_lines(chart: Chart) -> None:
    """Puts each line in order, with a gap wherever it has no row. A line across would show a value there."""

    def place(point: Point) -> Any:
        return chart.categories[point.x] if chart.categories else point.x

    places = sorted({place(point) for points in chart.series.values() for point in points})
    step = 1 if chart.categories else step_of(chart.x, places)
    has_gaps = False
    for name, points in chart.series.items():
        points.sort(key=place)
        line = points[:1]
        for point, apart in zip(points[1:], periods_apart(list(map(place, points)), step), strict=True):
            if apart > 1:
                line.append(Point(point.x, None))
                has_gaps = True
            line.append(point)
        chart.series[name] = line
    if has_gaps:
        chart.notes.append("A line breaks where the result has no row.")


def _size(points: Iterable[Point]) -> float:
    return math.fsum(abs(point.y or 0) for point in points)


def _added_up(points: Iterable[Point]) -> list[Point]:
    amounts = defaultdict(list)
    for point in points:
        if point.y is not None:
            amounts[point.x].append(point.y)
    return [Point(x, math.fsum(each)) for x, each in amounts.items()]


def _keep_largest_series(chart: Chart, *, are_counts: bool) -> None:
    """The others are drawn in grey. Only counts, and what the caller has stacked, may be added up for that."""
    total = len(chart.series)
    if total <= MAX_SERIES:
        return
    ranked = sorted(chart.series, key=lambda name: -_size(chart.series[name]))
    others = [chart.series[name] for name in ranked[MAX_SERIES:]]
    chart.series = {name: chart.series[name] for name in ranked[:MAX_SERIES]}
    if len(others) == 1:
        chart.series[ranked[-1]] = others[0]
    else:
        _gather_series(chart, others, total, are_counts=are_counts)


def _gather_series(chart: Chart, others: Sequence[list[Point]], total: int, *, are_counts: bool) -> None:
    rest = Rest(len(others))
    if chart.kind in ("line", "scatter"):
        chart.series[rest] = [point for points in others for point in (*points, Point(points[-1].x, None))]
        chart.notes.append(f"Only the {MAX_SERIES} largest of {total:,} series have a colour.")
    elif are_counts or chart.kind == "stacked":
        chart.series[rest] = _added_up(point for points in others for point in points)
        chart.notes.append(f"The {len(others):,} smallest of {total:,} series are drawn as one.")
    else:
        chart.notes.append(f"Only the {MAX_SERIES} largest of {total:,} series are shown.")


def _keep_largest_categories(chart: Chart, *, are_counts: bool) -> None:
    """A bar for the rest would be wrong for an average, so only counts get one. Periods are all kept."""
    total = len(chart.categories)
    bars_each = 1 if chart.kind == "stacked" else len(chart.series)
    if chart.x.is_period:
        if total * bars_each > MAX_BARS_OVER_TIME:
            raise TooLarge(f"{total:,} periods are too many for bars.", f"Use chart line. {GROUP_IN_SQL}")
        return
    most = min(MAX_BARS, MAX_GROUPED_BARS // bars_each)
    if total <= most:
        return
    kept = _ranked_categories(chart)[: most - 1 if are_counts else most]
    chart.categories = _side_by_side(kept)
    if are_counts:
        _gather_other_categories(chart, total)
        return
    for name, points in chart.series.items():
        chart.series[name] = [point for point in points if point.x in chart.categories]
    chart.notes.append(f"Only the {most} largest of {total:,} categories are shown.")


def _ranked_categories(chart: Chart) -> list[Any]:
    sizes = dict.fromkeys(chart.categories, 0.0)
    for points in chart.series.values():
        for point in points:
            sizes[point.x] += abs(point.y or 0)
    return sorted(sizes, key=lambda label: -sizes[label])


def _gather_other_categories(chart: Chart, total: int) -> None:
    """Adds up, in one last category, the points of those that the chart no longer has."""
    kept = len(chart.categories)
    rest = Rest(total - kept)
    for name, points in chart.series.items():
        chart.series[name] = [point for point in points if point.x in chart.categories]
        chart.series[name] += _added_up(Point(rest, y) for x, y in points if x not in chart.categories)
    chart.categories[rest] = kept
    chart.notes.append(f"The {rest.size:,} smallest of {total:,} categories are drawn as one.")


def _gather_small_slices(chart: Chart) -> None:
    ((name, points),) = chart.series.items()
    if any((point.y or 0) < 0 for point in points) or not _size(points):
        raise InvalidArgument("A pie needs values that are not negative, and not all zero.", "Use chart bar.")
    slices = sorted((point for point in points if point.y is not None), key=lambda point: -(point.y or 0))
    if len(slices) > MAX_SLICES + 1:
        rest = slices[MAX_SLICES:]
        slices = [*slices[:MAX_SLICES], Point(Rest(len(rest)), _size(rest))]
    chart.series = {name: slices}
