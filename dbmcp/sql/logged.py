"""Makes a text from a log or a client library, with markers such as `$1`, `?` or `%s`, fit to be planned."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dbmcp.sql.markers import BEFORE_A_VALUE
from dbmcp.sql.rules import Token

_NUMBERED = re.compile(r"\$\d+\b")
_ANY_MARKER = re.compile(r"\$\w+|\?\d*|%(?:\(\w+\))?s\b|:\w+|(?<![<@])@\w+|__\[POSTCOMPILE_\w+\]|\.\.\.")
_TYPE_AT_END = re.compile(
    r"\b(date|time(stamp)?(tz| with(out)? time zone)?|interval|uuid|jsonb?|inet|numeric|decimal|double precision|real"
    r"|(small|big)?int|integer|bool(ean)?|text|(var)?char|character varying|bytea)$"
)
_LONGEST_TYPE = 4  # In words.
_UNITS = frozenset({"second", "minute", "hour", "day", "week", "month", "quarter", "year"})
_PAGE_ROWS = 25  # Taken for a LIMIT whose value is not known.
_ROW_COUNTS = {"limit": _PAGE_ROWS, "first": _PAGE_ROWS, "next": _PAGE_ROWS, "top": _PAGE_ROWS, "offset": 0, "skip": 0}


class _Marker(NamedTuple):
    place: int  # Of its first token.
    start: int
    end: int
    text: str


def with_placeholders(sql: str, tokens: Sequence[Token]) -> str:
    """The text with `:name` for each marker of any kind, and a number for each count of rows."""
    markers = [each for each in _markers(sql, tokens, _ANY_MARKER) if _stands_for_a_value(tokens, each)]
    # Each $1 is typed by itself, since in `$1 IS NULL OR id = $1` the first would decide.
    numbers = _numbers(sql, tokens, {each: each.text if each.text[0] in ":@" else each.start for each in markers})
    names = {marker: _row_count(tokens, marker) or f":p{number}" for marker, number in numbers.items()}
    return _rewritten(sql, tokens, names)


def renumbered(sql: str, tokens: Sequence[Token]) -> tuple[str, int]:
    """The text of these tokens with its $1 markers numbered without gaps, and how many there are."""
    numbers = _numbers(sql, tokens, {each: each.text for each in _markers(sql, tokens, _NUMBERED)})
    text = _rewritten(sql[: tokens[-1].end], tokens, {marker: f"${number}" for marker, number in numbers.items()})
    return text[tokens[0].start :], max(numbers.values(), default=1)


def _markers(sql: str, tokens: Sequence[Token], pattern: re.Pattern[str]) -> Iterator[_Marker]:
    for place, token in enumerate(tokens):
        if place and token.kind in ("symbol", "word") and (found := pattern.match(sql, token.start)):
            yield _Marker(place, token.start, found.end(), found[0])


def _stands_for_a_value(tokens: Sequence[Token], marker: _Marker) -> bool:
    """The same characters can be an operator, or a part of an array's slice."""
    before = tokens[marker.place - 1].key
    is_due = before in BEFORE_A_VALUE or before.endswith(("=", ">")) or _type_before(tokens, marker)
    return bool(_NUMBERED.fullmatch(marker.text) or (is_due and (before, marker.text[0]) != ("[", ":")))


def _type_before(tokens: Sequence[Token], marker: _Marker) -> Sequence[Token]:
    """The words of a type that stand before it, as in `date $1`."""
    words = tokens[max(marker.place - _LONGEST_TYPE, 0) : marker.place]
    found = _TYPE_AT_END.search(" ".join(token.key if token.kind == "word" else "-" for token in words))
    return words[-len(found[0].split()) :] if found else ()


def _numbers(sql: str, tokens: Sequence[Token], identities: Mapping[_Marker, object]) -> dict[_Marker, int]:
    """A log numbers each constant anew, so `f($1, a)` would no longer match `GROUP BY f($2, a)`. They become one."""
    calls = _enclosing_calls(tokens) if any(token.key in ("group", "distinct") for token in tokens) else {}
    seen: Counter[tuple[int, int]] = Counter()
    known: dict[object, int] = {}
    numbers = {}
    for marker, own in identities.items():
        identity = own
        if span := calls.get(marker.place):
            seen[span] += 1
            identity = _ANY_MARKER.sub("?", "".join(sql[span[0] : span[1]].lower().split())), seen[span]
        numbers[marker] = known.setdefault(identity, len(known) + 1)
    return numbers


def _enclosing_calls(tokens: Sequence[Token]) -> dict[int, tuple[int, int]]:
    """For each token directly among a function's arguments, where that call begins and ends in the text."""
    calls: dict[int, tuple[int, int]] = {}
    opened: list[list[int]] = []
    for place, token in enumerate(tokens):
        if token.key == "(":
            opened.append([place])
        elif token.key == ")" and opened:
            first, *inside = opened.pop()
            name = tokens[first - 1]
            if first and name.kind == "word" and name.key not in BEFORE_A_VALUE | {"as", "exists", "from", "join"}:
                calls |= dict.fromkeys(inside, (name.start, token.end))
        elif opened:
            opened[-1].append(place)
    return calls


def _row_count(tokens: Sequence[Token], marker: _Marker) -> str:
    """Empty unless the marker counts rows, as in `LIMIT ?` or `LIMIT ?, ?`."""
    keys = [token.key for token in tokens[max(marker.place - 4, 0) : marker.place]]
    counts_rows = keys[-1] in _ROW_COUNTS or (keys[-1] == "," and "limit" in keys)
    return str(_ROW_COUNTS.get(keys[-1], _PAGE_ROWS)) if counts_rows else ""


def _rewritten(sql: str, tokens: Sequence[Token], names: Mapping[_Marker, str]) -> str:
    pieces, position = [], 0
    for marker, name in names.items():
        start, text = _stand_in(tokens, marker, name)
        pieces += [sql[position:start], f" {text} "]
        position = marker.end
    return "".join(pieces) + sql[position:]


def _stand_in(tokens: Sequence[Token], marker: _Marker, name: str) -> tuple[int, str]:
    """Where the replaced text begins, and the new text. A marker may stand where SQL takes no parameter."""
    before = tokens[marker.place - 1].key
    after = next((token.key for token in tokens[marker.place :] if token.start >= marker.end), "")
    if (tokens[marker.place - 2].key, before) == ("extract", "("):
        return marker.start, "year"
    if before == "interval" and after in _UNITS:
        return marker.start, "'1'"
    if before == "in":
        return marker.start, f"({name})"
    if words := _type_before(tokens, marker):
        return words[0].start, f"CAST({name} AS {' '.join(word.key for word in words)})"
    return marker.start, name
