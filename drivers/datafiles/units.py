"""What people write around a number or in its place: a currency, a percent sign, brackets, n/a."""

import re
from collections.abc import Collection
from typing import NamedTuple

from .numbers import styles_for
from .reading import CELL, Reading

# These patterns mean the same to Python and to DuckDB.
MISSING = r"(?i:#?n/?a|n[.]a[.]|null|none|\\N|-+|[?]|#(?:div/0|value|ref|num)!|#name[?]|" + "[\u2013\u2014])"
_UNIT = re.compile(r"(?:US|R|C|A)?\$|[€£¥₹₩₽%]|\b(?:USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|kr|zł)\b")
_GAP = "[ \u00a0\u202f]*"
_NEGATIVE = r"^\((.+)\)$|^(.+)-$"
_IS_MISSING = re.compile(MISSING)
_DECIMAL_TYPE = re.compile(r"BIGINT|DECIMAL\(18,([0-9])\)")


def is_missing(text: str) -> bool:
    return bool(_IS_MISSING.fullmatch(text))


def unless_missing(cell: str) -> str:
    """SQL for the text, or NULL."""
    return f"CASE WHEN NOT regexp_full_match({cell}, ' *{MISSING} *') THEN {cell} END"


class Wrapping(NamedTuple):
    """How one column's numbers are dressed."""

    unit: str

    def _steps(self) -> list[tuple[str, str]]:
        unit = self.unit.replace("$", "[$]")
        steps = [("^ +| +$", "")]
        if self.unit == "%":  # Beside 50%, a bare 0.5 or 5 could be either.
            steps.append(("^[^%]+$", "?"))
        if unit:
            steps.append((f"^([-+(]?){unit}{_GAP}|{_GAP}{unit}([-)]?)$", r"\1\2"))
        return [*steps, (_NEGATIVE, r"-\1\2")]

    def bare(self, text: str) -> str:
        for pattern, replacement in self._steps():
            text = re.sub(pattern, replacement, text)
        return text

    def around(self, reading: Reading) -> Reading | None:
        """The reading of the dressed texts, from that of the bare ones. 12% is 0.12, as in a spreadsheet."""
        text = CELL
        for pattern, replacement in self._steps():
            text = f"regexp_replace({text}, '{pattern}', '{replacement}', 'g')"
        reading = reading._replace(cleaning=text, unit=self.unit)
        if self.unit != "%":
            return reading
        if not (decimal := _DECIMAL_TYPE.fullmatch(reading.type)):
            return None
        kind = f"DECIMAL(38,{int(decimal[1] or 0) + 2})"
        return reading._replace(type=kind, value=f"CAST(CAST({reading.value} AS {kind}) * 0.01 AS {kind})")


def wrapping_of(texts: Collection[str]) -> Wrapping | None:
    """None for a column with two currencies, whose sum would mean nothing, and for (1), (2), (3)."""
    units = {unit for text in texts for unit in _UNIT.findall(text)}
    if len(units) == 1:
        return Wrapping(units.pop())
    negatives = sum(1 for text in texts if re.search(_NEGATIVE, text))
    return Wrapping("") if not units and 0 < negatives < len(texts) else None


def plain_spellings(texts: Collection[str], mark: str) -> dict[str, str] | None:
    """For numbers that were typed as text among true ones, each as those are written.

    Empty if some text is no number, and None if the decimal mark could be either.
    """
    numerals = _numerals(texts)
    styles = styles_for(numerals.values(), mark, commas_nearby=True) if all(numerals.values()) else []
    if len(styles) != 1:
        return None if styles else {}
    table = str.maketrans(styles[0].changes(minus=True))
    return {text: numeral.translate(table) for text, numeral in numerals.items()}


def _numerals(texts: Collection[str]) -> dict[str, str]:
    """Each text that has a value, without its spaces or the unit that they share."""
    stripped = {text: text.strip(" ") for text in texts}
    numerals = {text: bare for text, bare in stripped.items() if bare and not is_missing(bare)}
    wrapping = wrapping_of([*numerals.values(), "0"])  # The 0 stands for the true numbers.
    if wrapping and wrapping.unit != "%":
        return {text: wrapping.bare(text) for text in numerals}
    return numerals
