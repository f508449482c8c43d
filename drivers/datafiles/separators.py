"""How the lines of a CSV file are cut into values."""

import re
from collections import Counter
from collections.abc import Sequence

from .cells import is_value
from .choices import SEPARATORS

DECLARED_SEPARATOR = re.compile(r'"?sep=([,;|\t])"?\s*')
_DECIMAL_COMMA = re.compile("[-+]?[0-9. ]+,[0-9]+")
_QUOTED_VALUE = re.compile(r'(?<![^,;|\t\r\n]) *+"(?:[^"]++|"")*+"(?= *(?:[,;|\t\r\n]|\Z))')
_QUOTED = re.compile('"[^"]*"')
_LINE_END = re.compile("\r\n|\r|\n")
_WIDEST_CHECKED = 500  # DuckDB's patterns repeat nothing over 1,000 times.


def separator_of(lines: Sequence[str], usual: str) -> str:
    """The one that cuts most lines into the same number of values. What stands in quotes is no separator."""
    if declared := DECLARED_SEPARATOR.fullmatch(lines[0]):
        return declared[1]
    text = "".join(lines)
    if '"' in text:
        text = _QUOTED_VALUE.sub("x", text)
    bare_lines = list(filter(None, text.replace("\r", "\n").split("\n")))
    scores = {}
    for each in SEPARATORS.values():
        if each in text and (score := _regularity([line.split(each) for line in bare_lines])):
            scores[each] = score
    if scores:
        return max(scores, key=lambda each: scores[each])
    # There is one column, in whose values a comma may be a decimal mark.
    return next((each for each in (usual, *SEPARATORS.values()) if each not in text), usual)


def _regularity(rows: Sequence[Sequence[str]]) -> tuple[int, bool, int] | None:
    """How many rows agree, whether the first does, and how many are cut. None if it is just part of a few values."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return None
    width, count = widths.most_common(1)[0]
    are_decimals = all(_DECIMAL_COMMA.fullmatch(",".join(row)) for row in rows if len(row) > 1)
    is_in_values = are_decimals or widths.total() * 3 < len(rows)
    if len(rows[0]) == 1 and width == 2 and is_in_values:
        return None
    return count, len(rows[0]) == width, widths.total()


def is_spaced(lines: Sequence[str], separator: str) -> bool:
    """Whether a space follows every separator, as in `a, b, c`, and so is no part of the values."""
    text = _QUOTED.sub("", "".join(lines))
    return f"{separator} " in text and not re.search(rf"{re.escape(separator)}[^\s{re.escape(separator)}]", text)


def quotes_all_text(lines: Sequence[str]) -> bool:
    """Such a file has no other way to write a missing text than as a pair of quotes."""
    return not any(map(str.isalpha, "".join("".join(lines).split('"')[::2])))


def swallows_rows(cells: Sequence[str], separator: str, width: int, *, is_spaced: bool) -> bool:
    """Whether the lines of a row that spans several are whole rows, between two quotes that were meant as text."""
    lines = [line.split(separator) for line in _LINE_END.split(separator.join(cells)) if line]
    if len(lines) < 2 or width < 2 or any(len(line) != width for line in lines):
        return False
    if separator != ",":
        return True
    # Addresses and prose have commas of their own, which a space follows.
    kinds = [{is_value(cell.strip()) for cell in column if cell.strip()} for column in zip(*lines, strict=True)]
    if {True} in kinds:
        return True
    has_prose = any(", " in cell for cell in cells if _LINE_END.search(cell))
    return {True, False} not in kinds and (is_spaced or not has_prose)


def may_swallow_rows(place: int, separator: str, width: int) -> str:
    """SQL that holds for the cell at `place` of each row of which `swallows_rows` holds."""
    if not 1 < width <= _WIDEST_CHECKED:
        return "false"
    mark = re.escape(separator)
    value = rf"[^{separator}\n]*"
    first, whole, last = (f"(?:{value}{mark}){{{count}}}{value}" for count in (width - 1 - place, width - 1, place))
    condition = rf"regexp_full_match(c{place}, '{first}(?:\n(?:{whole}|\r?))*\n{last}')"
    if separator == ",":
        number = rf"[{separator}\n][-+$ ]*[0-9][-0-9.,/: ]*[{separator}\r\n]"
        condition += f" AND (regexp_matches(c{place}, '{number}') OR NOT contains(c{place}, ', '))"
    return f"CASE WHEN contains(c{place}, chr(10)) THEN {condition} ELSE false END"
