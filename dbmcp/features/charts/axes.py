"""The axes of a chart: their ticks and their titles."""

from collections.abc import Sequence
from typing import Any

from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from dbmcp.features.charts.fields import Field
from dbmcp.features.charts.labels import one_line, tick_format, wrapped
from dbmcp.features.charts.shaping import Chart, axis_title, name_of

_CHARACTERS_ACROSS = 85  # Of a tick label, along the x axis.
_MAX_SLANTED_LABELS = 30


def characters_across(chart: Chart) -> int:
    """A legend takes a quarter of the width."""
    has_legend = len(chart.series) > 1 or chart.series_title
    return _CHARACTERS_ACROSS * 3 // 4 if has_legend else _CHARACTERS_ACROSS


def slots(chart: Chart) -> int:
    """The places along the axis, with those of missing periods."""
    return max(chart.categories.values()) + 1


def categories_across(axes: Axes, chart: Chart) -> None:
    """Where not every label fits, every second or third is shown."""
    labels = {place: one_line(name_of(label), 20) for label, place in chart.categories.items()}
    places_each = slots(chart) * (max(map(len, labels.values())) + 2) / characters_across(chart)
    if places_each > 1 and slots(chart) <= _MAX_SLANTED_LABELS:
        axes.set_xticks(list(labels), labels.values(), rotation=40, ha="right", rotation_mode="anchor", fontsize=10)
    else:
        ticks = _spaced(list(labels), places_each)
        axes.set_xticks(ticks, [labels[place] for place in ticks], fontsize=11)
    axes.set_xlabel(one_line(axis_title(chart.x), 80))


def _spaced(places: Sequence[int], distance: float) -> list[int]:
    spaced = [places[0]]
    for place in places[1:]:
        if place - spaced[-1] >= distance:
            spaced.append(place)
    return spaced


def categories_down(axes: Axes, chart: Chart) -> None:
    count = len(chart.categories)
    labels = [wrapped(name_of(label), 36, 2 if count <= 8 else 1) for label in chart.categories]
    axes.set_yticks(list(chart.categories.values()), labels, fontsize=9 if count > 15 else 11)
    axes.invert_yaxis()
    axes.set_ylabel(one_line(axis_title(chart.x), 45))


def amounts_along(axis: Axis, chart: Chart) -> None:
    amounts = [point.y for points in chart.series.values() for point in points if point.y is not None]
    _numbers_along(axis, is_whole=all(each.is_integer() for each in amounts), groups_digits=True)
    axis.set_label_text(wrapped(chart.y_title, 40, 2))
    axis.grid(True)


def _numbers_along(axis: Axis, *, is_whole: bool, groups_digits: bool) -> None:
    axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 2.5, 5, 10], integer=is_whole, min_n_ticks=1))
    written = tick_format(list(axis.get_majorticklocs()), groups_digits=groups_digits)
    axis.set_major_formatter(FuncFormatter(lambda value, _: written(value)))


def continuous_across(axes: Axes, x: Field) -> None:
    if x.kind == "time":
        first, last = axes.get_xlim()
        locator: Any = dates.AutoDateLocator(minticks=3, maxticks=9)  # type: ignore[no-untyped-call]
        if x.is_daily and last - first < 7:  # It would mark the hours between them.
            locator = dates.DayLocator()  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(_date_format(locator))
    else:
        are_years = x.is_whole and x.low >= 1000 and x.high <= 2200
        _numbers_along(axes.xaxis, is_whole=x.is_whole, groups_digits=x.is_measure and not are_years)
    axes.set_xlabel(one_line(axis_title(x), 80))


def _date_format(locator: Any) -> Any:
    """Each list has a format for ticks of years, months, days, hours, minutes and seconds."""
    return dates.ConciseDateFormatter(  # type: ignore[no-untyped-call]
        locator,
        formats=["%Y", "%b\n%Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S.%f"],
        zero_formats=["", "%b\n%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"],
        offset_formats=["", "", "%Y", "%d %b %Y", "%d %b %Y", "%d %b %Y"],
    )
