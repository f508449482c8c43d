"""The bins of a histogram."""

import math
from decimal import Decimal

from dbmcp.features.charts.fields import Field

_FINEST = 1e-12  # Of the numbers' size. A float could not tell narrower bins apart.


def bin_edges(x: Field, row_count: int) -> list[float]:
    """Round edges. A bin holds its left edge, and not its right one."""
    bins = min(max(round(2 * math.sqrt(row_count)), 8), 40)
    size = max(abs(x.low), abs(x.high))
    if x.is_whole and x.high - x.low <= bins and size * _FINEST < 1:
        return [x.low - 0.5 + number for number in range(int(x.high - x.low) + 2)]
    least_width = (x.high - x.low or size) / bins
    width = _round_up(max(least_width, size * _FINEST, 1e-200))
    # In decimals, as three times the float 0.1 is above 0.3, which would fall into the bin before.
    first = math.floor(Decimal(repr(x.low)) / width)
    last = math.floor(Decimal(repr(x.high)) / width) + 1
    return [float(number * width) for number in range(first, last + 1)]


def _round_up(width: float) -> Decimal:
    power = Decimal(1).scaleb(math.floor(math.log10(width)))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= width)
