"""Numbers and texts, short enough to read on a chart."""

import re
import textwrap
from collections.abc import Callable, Sequence

_UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"))
_WORD_START = re.compile(r"(?<=[a-z]{2})[A-Z](?=[a-z])")
_AGGREGATE = re.compile(r"""(sum|avg|min|max|count)\((distinct )?(?:\w+\.)?["`]?(\w+|\*)["`]?\)""", re.IGNORECASE)
_AGGREGATE_WORDS = {"sum": "sum of", "avg": "average", "min": "lowest", "max": "highest", "count": "count of"}


def words(name: str) -> str:
    """A column's name as it would stand in a sentence. Many engines name an aggregate by its SQL."""
    if name.lower() in ("count(*)", "count(1)", "count_star()"):
        return "count"
    if found := _AGGREGATE.fullmatch(name):
        return f"{_AGGREGATE_WORDS[found[1].lower()]} {(found[2] or '').lower()}{words(found[3])}"
    if "(" in name or " " in name.strip():
        return name.strip()
    spaced = _WORD_START.sub(lambda letter: f" {letter[0]}", name).replace("_", " ").split()
    is_in_capitals = name.isupper() and len(name) > 3  # As some engines store every name.
    return " ".join(word.lower() if is_in_capitals or word.istitle() else word for word in spaced)


def amount(value: float) -> str:
    """The figure beside a bar or a slice."""
    if abs(value) >= 1e15 or 0 < abs(value) < 1:
        return f"{value:.3g}"
    for unit, suffix in _UNITS:
        if abs(value) >= 10 * unit:
            return f"{value / unit:,.1f}{suffix}"
    return f"{value:,.0f}" if abs(value) >= 1000 or value.is_integer() else f"{value:,.2f}"


def tick_format(ticks: Sequence[float], *, groups_digits: bool) -> Callable[[float], str]:
    """One format for all of an axis's ticks, with as many decimals as tell them apart."""
    largest = max(map(abs, ticks))
    step = abs(ticks[1] - ticks[0]) if len(ticks) > 1 else largest
    if largest >= 1e15 or step < 1e-6:
        return lambda value: f"{value:.12g}"
    unit, suffix = next(((unit, suffix) for unit, suffix in _UNITS if step >= unit / 10 and largest >= unit), (1, ""))
    decimals = max(len(f"{tick / unit:.6f}".rstrip("0").partition(".")[2]) for tick in ticks)
    grouping = "," if groups_digits else ""
    return lambda value: f"{value / unit:{grouping}.{decimals}f}{suffix}" if abs(value) > step / 1e6 else "0"


def one_line(text: str, width: int) -> str:
    """A long text loses its middle, as names often differ only at their end."""
    text = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    if len(text) <= width:
        return text
    end = width // 3
    return f"{text[: width - end - 1].rstrip()}…{text[-end:].lstrip()}"


def wrapped(text: str, width: int, lines: int) -> str:
    return "\n".join(textwrap.wrap(one_line(text, (width - 4) * lines if lines > 1 else width), width))


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def percentage(share: float, decimals: int) -> str:
    """A share is never rounded to all or to nothing."""
    least = 10.0 ** -(decimals + 2)
    if 0 < share < least:
        return f"<{least:.{decimals}%}"
    if 1 - least < share < 1:
        return f">{1 - least:.{decimals}%}"
    return f"{share:.{decimals}%}"
