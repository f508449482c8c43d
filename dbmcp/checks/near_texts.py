"""Looks for the other spellings of a text in its column."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from dbmcp.errors import DbmcpError, Timeout
from dbmcp.gate.timed_reads import Glances
from dbmcp.knowledge.index.spelling import LONGEST, Difference, other_spellings, pieces
from dbmcp.sql.likeness import Likeness

EXACT_SHARE = 0.4  # Of the time, for learning whether the text is there as it was written.
MOST_COMPARISONS = 8
ROWS = 1000
_NETS = 3
_SHOWN = 3
_LETTER = re.compile(r"[^\W\d_]")
_NOT_SPELT = re.compile(r"(?i)[0-9a-f-]{32,}|\d{4}-\d\d-\d\d[T ][\d:.+Z-]+")  # An id or a time.
_OFTEN_ACCENTED = re.compile(r"[aeiouycnsz]|[^\x00-\x7f]")


def is_spelt(text: str) -> bool:
    """Whether it is made of words, which could be written in another way."""
    return len(text) <= LONGEST and bool(_LETTER.search(text)) and not _NOT_SPELT.fullmatch(text)


def nearest(asked: str, words: str, candidates: Iterator[list[Any]]) -> list[str]:
    """`words` is `asked` without its wildcards. If `candidates` runs out of time, those that it has given count."""
    found: dict[str, Difference] = {}
    with suppress(DbmcpError):
        for values in candidates:
            texts = {value for value in values if type(value) is str and value != asked}
            found |= other_spellings(words, texts, as_part=asked.startswith("%"))
            if Difference.FORM in found.values():
                break
    least = min(found.values(), default=None)
    return sorted((text for text in found if found[text] is least), key=lambda text: (len(text), text))[:_SHOWN]


def nearest_hint(column: str, asked: str, stored: Sequence[str], *, is_absent: bool) -> str:
    if not stored:
        return ""
    listed = ", ".join(map(quoted, stored))
    if is_absent:
        return f"Nothing in {column} matches {quoted(asked)}, but it holds {listed}."
    return f"{column} holds {listed}, which is close to {quoted(asked)}."


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


class TextSearch:
    """In one table. `operand` is its column, perhaps in a function, under the alias dbmcp_table."""

    def __init__(self, glances: Glances, table: str, operand: str) -> None:
        self._glances, self._table, self._operand = glances, table, operand

    def _values(self, sql: Likeness, condition: str, limit: int) -> tuple[list[Any], bool]:
        query = f"SELECT {self._operand} AS spelling FROM {self._table} dbmcp_table WHERE {condition}"
        rows, is_all = self._glances.rows(sql.first_rows(query, limit), sql.params, limit)
        return [value for (value,) in rows], is_all

    def is_stored(self, operator: str, text: str) -> bool | None:
        """None if the table is too large to tell in time. Then the text is rare at least."""
        with suppress(Timeout), self._glances.turn(EXACT_SHARE):
            sql = Likeness(self._glances.rules)
            return bool(self._values(sql, f"{self._operand} {operator} {sql.bound(text)}", 1)[0])
        return None

    def count(self, text: str) -> int | None:
        """None if the time runs out."""
        with suppress(Timeout), self._glances.turn(EXACT_SHARE):
            sql = f"SELECT count(*) AS dbmcp_rows FROM {self._table} dbmcp_table WHERE {self._operand} = :text"
            return int(self._glances.rows(sql, {"text": text}, 2)[0][0][0])
        return None

    def candidates(self, words: str) -> Iterator[list[Any]]:
        """The first rows, which have the common values; and then rows of the whole table, in ever wider nets."""
        with self._glances.turn(1):
            values, is_all = self._values(Likeness(self._glances.rules), f"{self._operand} IS NOT NULL", ROWS)
        yield values
        if is_all or not any(type(value) is str for value in values):
            return
        for net in range(_NETS):
            with self._glances.turn(1):
                sql = Likeness(self._glances.rules)
                patterns = _net(net, [sql.escaped(piece) for piece in pieces(words)])
                condition = " OR ".join(sql.like(self._operand, pattern) for pattern in patterns)
                values, _ = self._values(sql, condition, ROWS)
            yield values


def _net(width: int, words: Sequence[str]) -> list[str]:
    """Patterns for the text with other spaces; with other accents; and with a slip, which spares one end."""
    whole = "%".join(words).lower()
    if width == 0:
        return [f"%{whole}%"]
    if width == 1:
        return [_OFTEN_ACCENTED.sub("_", whole)]
    letters = re.findall("!?.", whole)
    middle = len(letters) // 2
    return ["".join(letters[:middle]) + "%", "%" + "".join(letters[middle + 1 :] or letters)]
