"""Numbers as people write them, each read as a type that keeps all its digits."""

import re
from collections.abc import Collection
from decimal import Decimal
from typing import NamedTuple

from .reading import CELL, Reading

_NOT_FINITE = "NaN|nan|-?Infinity|-?[Ii]nf"
_MINUS = "\u2212"
_MONEY_SCALE = 4  # With more decimal places, products soon overflow DuckDB's DECIMAL(18).
_DIGITS = "trim(regexp_replace({}, '[eE].*|[^0-9]', '', 'g'), '0')"


class Style(NamedTuple):
    mark: str
    groups: str = ""  # The characters that may stand between thousands.

    def pattern(self, sign: str, fraction: str = "") -> str:
        """A leading zero makes a code, and so does the bare exponent of 12E3."""
        whole = "0|[1-9][0-9]*" + (f"|[1-9][0-9]{{0,2}}(?:[{self.groups}][0-9]{{3}})+" if self.groups else "")
        if not fraction:
            return f"{sign}(?:{whole})"
        decimals = f"[{self.mark}][0-9]{fraction}"
        plain = f"{sign}(?:(?:{whole})(?:{decimals})?|{decimals})"
        if fraction != "+":
            return plain
        return f"{plain}(?:[eE][-+][0-9]{{1,3}})?|{sign}[0-9]{decimals}[eE][0-9]{{1,3}}|{_NOT_FINITE}"

    def changes(self, minus: bool) -> dict[str, str]:
        """What turns its numbers into SQL's, in order."""
        marks = {",": "."} if self.mark == "," else {}
        return dict.fromkeys(self.groups, "") | marks | ({_MINUS: "-"} if minus else {})


POINT, COMMA = Style("."), Style(",")
_COMMA_GROUPS, _POINT_GROUPS = Style(".", ","), Style(",", ".")
_GAPS = " \u00a0\u202f'\u2019"
_STYLES = {
    style: re.compile(style.pattern(f"[-+{_MINUS}]?", "+"))
    for style in (POINT, COMMA, _COMMA_GROUPS, _POINT_GROUPS, Style(".", _GAPS), Style(",", _GAPS))
}


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _STYLES.values())


def styles_for(texts: Collection[str], mark: str, *, commas_nearby: bool) -> list[Style]:
    """The one style that all the texts are in, or two if they differ on whether 1,234 is a thousand or one."""
    style = _first_fitting_style(texts, mark)
    if style is None:
        return []
    if not any(style.mark in text for text in texts):
        return [] if _are_phone_numbers(texts) else [style]
    rival = _rival_of(style, commas_nearby=commas_nearby)
    if rival and not mark and all(map(_STYLES[rival].fullmatch, texts)):
        return [style, rival]
    return [style]


def _first_fitting_style(texts: Collection[str], mark: str) -> Style | None:
    for style, pattern in _STYLES.items():
        if mark in ("", style.mark) and all(map(pattern.fullmatch, texts)):
            return style
    return None


def _rival_of(style: Style, *, commas_nearby: bool) -> Style | None:
    """The style that groups thousands with this one's decimal mark."""
    if style is COMMA:
        return _COMMA_GROUPS
    if style is POINT and commas_nearby:
        return _POINT_GROUPS
    return None


def _are_phone_numbers(texts: Collection[str]) -> bool:
    has_space_or_plus = any(" " in text or text[0] == "+" for text in texts)
    return has_space_or_plus and not any(text[0] == "-" for text in texts)


def number_reading(texts: Collection[str], style: Style, *, prefers_double: bool) -> Reading | None:
    """None if no type holds every digit."""
    joined = "".join(texts)
    changes = style.changes(_MINUS in joined)
    sign = "[-" + "".join(each for each in ("+", _MINUS) if each in joined) + "]?"
    cell = CELL
    for old, new in changes.items():
        cell = f"replace({cell}, chr({ord(old)}), '{new}')"
    table = str.maketrans(changes)
    plain = [text.translate(table) for text in texts] if changes else texts
    kind, fraction = _type_for(plain, prefers_double)
    if not kind:
        return None
    value = f"TRY_CAST({cell} AS {kind})"
    assumes = ("decimalMark", style.mark) if fraction or style.groups else None
    return Reading(kind, style.pattern(sign, fraction), value, assumes, _is_exact(kind, fraction, value))


def _type_for(texts: Collection[str], prefers_double: bool) -> tuple[str, str]:
    """The type, and how many decimal places its pattern takes."""
    joined = "".join(texts)
    if not joined.strip("+-0123456789"):
        return _integer_type(texts), ""
    if not prefers_double and not joined.strip("+-.0123456789"):
        scale = max(len(text.partition(".")[2]) for text in texts)
        whole = max(len(text.partition(".")[0].lstrip("+-")) for text in texts)
        if scale <= _MONEY_SCALE and whole + scale <= 18:
            return f"DECIMAL(18,{scale})", f"{{1,{scale}}}"
    if all(map(_is_kept_by_double, texts)):
        return "DOUBLE", "+"
    return _wide_decimal_type(texts)


def _integer_type(texts: Collection[str]) -> str:
    longest = max(map(len, texts))
    if longest > 40:
        return ""
    if longest > 38 and any(abs(int(text)) >= 2**127 for text in texts):
        return ""
    if longest < 19 or all(-(2**63) <= int(text) < 2**63 for text in texts):
        return "BIGINT"
    return "HUGEINT"


def _wide_decimal_type(texts: Collection[str]) -> tuple[str, str]:
    numbers = [Decimal(text) for text in texts]
    if not all(number.is_finite() for number in numbers):
        return "", ""
    scale = max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    whole = max(0, *(number.adjusted() + 1 for number in numbers))
    return (f"DECIMAL(38,{scale})", "+") if whole + scale <= 38 else ("", "")


def _is_kept_by_double(text: str) -> bool:
    return (len(text) <= 15 and "e" not in text.lower()) or Decimal(repr(float(text))) == Decimal(text)


def _is_exact(kind: str, fraction: str, value: str) -> str:
    """A cast rounds in silence, so where the pattern allows any number of digits they are compared."""
    if fraction != "+":
        return ""
    same_digits = f"{_DIGITS.format(CELL)} = {_DIGITS.format(f'CAST({value} AS VARCHAR)')}"
    is_short = f"strlen({CELL}) <= 15 AND NOT contains({CELL}, 'e') AND NOT contains({CELL}, 'E')"
    return f"CASE WHEN {is_short} THEN true ELSE {same_digits} END" if kind == "DOUBLE" else same_digits
