"""The bars, lines, points and slices of each kind of chart. Each function gives a mark for each series."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from dbmcp.features.charts.axes import (
    amounts_along,
    categories_across,
    categories_down,
    characters_across,
    continuous_across,
    slots,
)
from dbmcp.features.charts.choosing import MAX_SERIES
from dbmcp.features.charts.labels import amount, one_line, percentage, wrapped
from dbmcp.features.charts.shaping import Chart, Point, Rest, axis_title, name_of

# Okabe and Ito's colours, which people with any common colour blindness tell apart, and a grey for
# the rest. Their yellow is left out, as it fades on white and turns black in the page's dark theme.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#8C8C8C")
_ON_COLOURS = ("white", "black", "black", "black", "black", "black", "white", "black")
_MARKERS = "os^Dv<>."
_MAX_LABELLED_BARS = 25
_MAX_MARKED_POINTS = 40
_LINES_DOWN = 22  # Of a figure's text, along the y axis.


def _stands(chart: Chart) -> bool:
    """Bars stand if their labels fit below them, or are periods, and lie otherwise."""
    longest = max(len(name_of(label)) for label in chart.categories)
    return chart.x.is_period or longest + 2 <= characters_across(chart) // slots(chart)


def _present(points: Sequence[Point]) -> list[tuple[Any, float]]:
    return [(x, y) for x, y in points if y is not None]


def _figures_fit(chart: Chart, amounts: Sequence[float], bars: int, *, stands: bool) -> bool:
    """All bars get their figures or none does, as a bar without one would look less sure."""
    if bars > _MAX_LABELLED_BARS:
        return False
    longest = max((len(amount(each)) for each in amounts), default=0)
    return not stands or bars * longest * _figure_size(bars) <= characters_across(chart) * 9


def _figure_size(bars: int) -> int:
    return 9 if bars > 10 else 11


def _finish_bars(axes: Axes, chart: Chart, *, stands: bool) -> list[Any]:
    if stands:
        axes.margins(y=0.1)
        axes.set_xlim(-0.6, slots(chart) - 0.4)
        categories_across(axes, chart)
    else:
        axes.margins(x=0.12)
        axes.set_ylim(-0.6, slots(chart) - 0.4)
        categories_down(axes, chart)
    amounts_along(axes.yaxis if stands else axes.xaxis, chart)
    return [Patch(color=colour) for colour in COLOURS[: len(chart.series)]]


def _bar_layout(chart: Chart, series: Sequence[Sequence[tuple[Any, float]]], count: int) -> tuple[bool, bool]:
    """Whether the bars stand, and whether they have figures. They lie down if that makes room for figures."""
    amounts = [y for points in series for _, y in points]
    stands = _stands(chart)
    if _figures_fit(chart, amounts, count, stands=stands):
        return stands, True
    if not chart.x.is_period and _figures_fit(chart, amounts, count, stands=False):
        return False, True
    return stands, False


def bars(axes: Axes, chart: Chart) -> list[Any]:
    series = [_present(points) for points in chart.series.values()]
    count = slots(chart) * len(series)
    stands, has_figures = _bar_layout(chart, series, count)
    draw = axes.bar if stands else axes.barh
    thickness = 0.8 / len(series)
    for number, points in enumerate(series):
        shift = thickness * (number + 0.5) - 0.4
        places = [chart.categories[x] + shift for x, _ in points]
        drawn = draw(places, [y for _, y in points], thickness, color=COLOURS[number])
        if len(series) == 1 and points and isinstance(points[-1][0], Rest):
            drawn[-1].set_color(COLOURS[-1])
        if has_figures:
            axes.bar_label(drawn, [amount(y) for _, y in points], padding=3, fontsize=_figure_size(count))
    return _finish_bars(axes, chart, stands=stands)


def stacked_bars(axes: Axes, chart: Chart) -> list[Any]:
    """Positive amounts are stacked from zero in one direction, and negative ones in the other."""
    stands = _stands(chart)
    draw = axes.bar if stands else axes.barh
    ends: dict[tuple[Any, bool], float] = {}
    parts = []
    for number, points in enumerate(map(_present, chart.series.values())):
        starts = []
        for x, y in points:
            starts.append(ends.get((x, y < 0), 0.0))
            ends[x, y < 0] = starts[-1] + y
        places = [chart.categories[x] for x, _ in points]
        amounts = [y for _, y in points]
        parts.append((draw(places, amounts, 0.8, starts, color=COLOURS[number]), amounts))
    for bar in axes.patches:  # Else the axis may end where a part starts, and leave no room for a total.
        (bar.sticky_edges.y if stands else bar.sticky_edges.x)[:] = [0]
    _label_stacks(axes, chart, parts, ends, stands=stands)
    return _finish_bars(axes, chart, stands=stands)


def _label_stacks(
    axes: Axes, chart: Chart, parts: list[tuple[Any, list[float]]], ends: dict[tuple[Any, bool], float], *, stands: bool
) -> None:
    figures = [*ends.values(), *(y for _, amounts in parts for y in amounts)]
    if not _figures_fit(chart, figures, slots(chart), stands=stands):
        return
    if len(parts) > 1:
        _label_parts(axes, parts, max(0, *ends.values()) - min(0, *ends.values()), stands=stands)
    if not any(is_negative for _, is_negative in ends):  # Else a stack's end is not its total.
        _label_ends(axes, {chart.categories[x]: end for (x, _), end in ends.items()}, slots(chart), stands=stands)


def _label_parts(axes: Axes, parts: Sequence[tuple[Any, list[float]]], span: float, *, stands: bool) -> None:
    def figure(value: float) -> str:
        needed = 1 / _LINES_DOWN if stands else (len(amount(value)) + 1) / 55
        return amount(value) if abs(value) > needed * span else ""

    for number, (drawn, amounts) in enumerate(parts):
        axes.bar_label(drawn, list(map(figure, amounts)), label_type="center", fontsize=9, color=_ON_COLOURS[number])


def _label_ends(axes: Axes, totals: dict[Any, float], bars: int, *, stands: bool) -> None:
    for place, total in totals.items():
        look: dict[str, Any] = {"textcoords": "offset points", "fontsize": _figure_size(bars)}
        if stands:
            axes.annotate(amount(total), (place, total), (0, 3), ha="center", va="bottom", **look)
        else:
            axes.annotate(amount(total), (total, place), (3, 0), ha="left", va="center", **look)


def points(axes: Axes, chart: Chart) -> list[Any]:
    """A line or a scatter. A point between two gaps in a line shows by its marker."""
    marks = []
    for number, series in enumerate(chart.series.values()):
        xs = [chart.categories[x] if chart.categories else x for x, _ in series]
        ys = [math.nan if y is None else y for _, y in series]
        marks += axes.plot(xs, ys, **_look(chart, number, ys))
    _finish_points(axes, chart)
    return marks


def _look(chart: Chart, number: int, ys: list[float]) -> dict[str, Any]:
    look: dict[str, Any] = {"color": COLOURS[number], "marker": _MARKERS[number], "markersize": 5}
    look["linewidth"] = 2 if len(ys) < 200 else 1.2
    if chart.kind == "scatter":
        look |= {"linestyle": "", "alpha": 0.7, "markeredgewidth": 0, "markersize": _point_size(len(ys))}
    elif len(ys) > _MAX_MARKED_POINTS:
        look["markevery"] = _marked(ys, tells_series_apart=len(chart.series) > 1)
    if number == MAX_SERIES:
        look |= {"linewidth": 0.8, "zorder": 1.8}
    return look


def _finish_points(axes: Axes, chart: Chart) -> None:
    if chart.categories:
        categories_across(axes, chart)
        if chart.kind == "scatter":
            axes.set_xlim(-0.5, slots(chart) - 0.5)
    else:
        continuous_across(axes, chart.x)
    low, high = axes.get_ylim()
    if chart.kind == "line" and min(axes.dataLim.intervaly) >= 0 and low < high / 2:
        axes.set_ylim(bottom=min(low, 0))  # A line that is already near zero looks less dramatic from there.
    amounts_along(axes.yaxis, chart)


def _point_size(count: int) -> int:
    if count > 5000:
        return 3
    return 5 if count > 200 else 8


def _marked(ys: Sequence[float], *, tells_series_apart: bool) -> list[bool]:
    is_gap = [True, *map(math.isnan, ys), True]
    step = len(ys) // 10
    return [(is_gap[at] and is_gap[at + 2]) or (tells_series_apart and not at % step) for at in range(len(ys))]


def pie(axes: Axes, chart: Chart) -> list[Any]:
    (slices,) = map(_present, chart.series.values())
    total = math.fsum(y for _, y in slices)
    shares = [y / total for _, y in slices]
    wedges = axes.pie(
        shares,
        labels=[percentage(share, 0) if share >= 0.03 else "" for share in shares],
        colors=COLOURS,
        startangle=90,
        counterclock=False,
        wedgeprops={"edgecolor": "white", "linewidth": 1.5},
    )[0]
    names = [f"{one_line(name_of(x), 32)}: {amount(y)} ({percentage(y / total, 1)})" for x, y in slices]
    title = wrapped(f"{axis_title(chart.x)}: {chart.y_title.lower()}", 45, 2)
    axes.figure.legend(wedges, names, title=title, alignment="left", loc="outside right center")
    return list(wedges)


def histogram(axes: Axes, chart: Chart) -> list[Any]:
    middles = [(left + right) / 2 for left, right in pairwise(chart.edges)]
    width = (chart.edges[1] - chart.edges[0]) * 0.95
    totals = [0.0] * len(middles)
    marks = []
    for number, series in enumerate(chart.series.values()):
        counted = dict(_present(series))
        counts = [counted.get(place, 0.0) for place in range(len(middles))]
        marks.append(axes.bar(middles, counts, width, totals, color=COLOURS[number]))
        totals = [total + count for total, count in zip(totals, counts, strict=True)]
    axes.set_ylim(0, max(totals) * 1.1)
    drawn = {middle: total for middle, total in zip(middles, totals, strict=True) if total}
    if not _figures_fit(chart, totals, len(middles), stands=True):
        # A few outliers beside a great many rows would not be seen at all.
        drawn = {middle: total for middle, total in drawn.items() if total < min(max(totals) / 200, 100)}
    _label_ends(axes, drawn, len(middles), stands=True)
    continuous_across(axes, chart.x)
    amounts_along(axes.yaxis, chart)
    return marks
