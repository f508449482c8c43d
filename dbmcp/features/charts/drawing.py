"""Draws a chart with matplotlib, in the shape of a slide."""

import io
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dbmcp.features.charts import marks
from dbmcp.features.charts.labels import wrapped
from dbmcp.features.charts.shaping import Chart, name_of

_KINDS = {
    "bar": marks.bars,
    "stacked": marks.stacked_bars,
    "line": marks.points,
    "scatter": marks.points,
    "pie": marks.pie,
    "histogram": marks.histogram,
}
_INCHES = (10, 5.625)
# matplotlib's own font has no Chinese, Japanese or Korean.
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "PingFang SC",
    "Hiragino Sans",
    "Microsoft YaHei",
    "Malgun Gothic",
    "Arial Unicode MS",
    "WenQuanYi Zen Hei",
)
_STYLE = {
    "font.size": 12,
    "text.parse_math": False,  # A label with two dollar signs stays text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#666666",
    "axes.axisbelow": True,
    "grid.color": "#E3E3E3",
    "legend.frameon": False,
    "svg.hashsalt": "dbmcp",
}

_one_at_a_time = threading.Lock()  # matplotlib's settings belong to the process.


class Picture(NamedTuple):
    data: bytes
    lacks_glyphs: bool  # No installed font has some character, which is drawn as a box.


def draw(chart: Chart, file_format: str, width_pixels: int) -> Picture:
    """`file_format` is png or svg. The user's own matplotlib settings play no part."""
    style: Any = ["default", _STYLE | {"font.family": _fonts()}]
    with _one_at_a_time, matplotlib.style.context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        file = io.BytesIO()
        figure_of(chart).savefig(file, format=file_format, dpi=width_pixels / _INCHES[0])
    return Picture(file.getvalue(), any("missing from font" in str(each.message) for each in caught))


def figure_of(chart: Chart) -> Figure:
    figure = Figure(figsize=_INCHES, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.15, h_pad=0.1)  # type: ignore[union-attr, call-arg]
    axes = figure.subplots()
    drawn = _KINDS[chart.kind](axes, chart)
    figure.suptitle(wrapped(chart.title, 72, 2), x=0.015, ha="left", fontsize=16, fontweight="bold")
    if chart.kind != "pie" and (len(chart.series) > 1 or chart.series_title):
        _legend(axes, drawn, list(map(name_of, chart.series)), chart.series_title)
    if chart.notes:
        figure.supxlabel(wrapped(" ".join(chart.notes), 120, 6), x=0.015, ha="left", fontsize=10, color="#555555")
    return figure


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]


def _legend(axes: Axes, drawn: Sequence[Any], names: Sequence[str], title: str) -> None:
    labels = [wrapped(name, 22, 2) for name in names]
    heading = wrapped(title, 22, 2) or None
    axes.legend(drawn, labels, title=heading, alignment="left", loc="upper left", bbox_to_anchor=(1.01, 1))
