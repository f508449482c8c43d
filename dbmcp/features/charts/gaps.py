"""Where periods are missing between those that a result has."""

import math
import statistics
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any

from dbmcp.features.charts.fields import MONTH_DAYS, Field

_DAY = timedelta(days=1)
_FEWEST_YEARS_APART = 4  # Elections and censuses come so, and the years between are not missing.
_UNUSUAL_PAUSE = 10  # As a multiple of the usual one, between times that keep no rhythm.


def step_of(x: Field, values: Sequence[Any]) -> float | None:
    """The length of a period, from the different values in their order. None if they keep no rhythm."""
    if not x.is_period or len(values) < 2:
        return None
    if x.kind != "time":
        are_years = x.step == 1 and all(1000 <= value <= 2200 for value in values)
        return _years_apart(values) if are_years else x.step
    if x.step:
        return x.step
    return _days_apart(values) if x.is_daily else _time_apart(values)


def _years_apart(years: Sequence[float]) -> int:
    apart = math.gcd(*(int(later - earlier) for earlier, later in pairwise(years)))
    return apart if apart >= _FEWEST_YEARS_APART and len(years) > 2 else 1


def _days_apart(days: Sequence[datetime]) -> float:
    are_month_ends = all((day + _DAY).day == 1 for day in days)
    if are_month_ends or len({day.day for day in days}) == 1:
        return _months_apart(days)
    return 7 if len({day.weekday() for day in days}) == 1 else 1


def _months_apart(days: Sequence[datetime]) -> float:
    """In days, for dates that are whole months apart."""
    if len({day.month for day in days}) == 1:
        return 12 * MONTH_DAYS * _years_apart([day.year for day in days])
    are_quarters = len({day.month % 3 for day in days}) == 1
    return 3 * MONTH_DAYS if are_quarters else MONTH_DAYS


def _time_apart(times: Sequence[datetime]) -> float | None:
    distances = _distances(times)
    shortest = min(distances)
    are_round = all(time.minute % 5 == 0 and not time.second for time in times)
    if are_round or statistics.median_low(distances) < 1.5 * shortest:
        return shortest
    return None


def _distances(values: Sequence[Any]) -> list[float]:
    differences = [later - earlier for earlier, later in pairwise(values)]
    return [each / _DAY if isinstance(each, timedelta) else each for each in differences]


def periods_apart(values: Sequence[Any], step: float | None) -> list[int]:
    """For each value after the first, 1 if it follows the one before, and more if some are missing."""
    distances = _distances(values)
    if step:
        return [max(round(distance / step), 1) for distance in distances]
    if not distances or not isinstance(values[0], datetime):
        return [1] * len(distances)
    longest = _UNUSUAL_PAUSE * statistics.median(distances)
    return [2 if distance > longest else 1 for distance in distances]
