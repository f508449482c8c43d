"""Why a read found nothing, if a text in it is spelt otherwise in its column."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from dbmcp.errors import DbmcpError, Timeout
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.timed_reads import Glances
from dbmcp.knowledge.index.spelling import LONGEST, Difference, other_spellings, pieces
from dbmcp.results.values import size
from dbmcp.sql.comparisons import Comparison, Named, comparisons
from dbmcp.sql.likeness import Likeness
from dbmcp.sql.statements import Statement

BUDGET_MS = 200
EXACT_SHARE = 0.4  # Of the time, for learning whether the text is there as it was written.
MOST_COMPARISONS, _MOST_TOKENS = 8, 5000
ROWS = 1000
_NETS = 3
_SHOWN = 3
_LETTER = re.compile(r"[^\W\d_]")
_NOT_SPELT = re.compile(r"(?i)[0-9a-f-]{32,}|\d{4}-\d\d-\d\d[T ][\d:.+Z-]+")  # An id or a time.
_OFTEN_ACCENTED = re.compile(r"[aeiouycnsz]|[^\x00-\x7f]")

log = logging.getLogger(__name__)


def add_spelling_hints(
    request: Request, empty: Sequence[tuple[Statement, Answer]], params: Mapping[str, Any], room: int
) -> None:
    """Gives a `hint` to each answer that has one, within `room` bytes for all. It never raises."""
    try:
        with closing(Glances(request, BUDGET_MS)) as glances:
            for statement, answer in empty:
                hints = [_hint(request, glances, each) for each in _worth_a_look(statement, params)]
                hint = {"hint": " ".join(dict.fromkeys(filter(None, hints)))}
                if hint["hint"] and size(hint) <= room:
                    answer |= hint
                    room -= size(hint)
    except Exception:
        log.exception("The look for another spelling failed.")


def _worth_a_look(statement: Statement, params: Mapping[str, Any]) -> list[Comparison]:
    found = comparisons(statement, params) if len(statement.tokens) <= _MOST_TOKENS else []
    return [each for each in found if is_spelt(each.text)][:MOST_COMPARISONS]


def is_spelt(text: str) -> bool:
    """Whether it is made of words, which could be written in another way."""
    return len(text) <= LONGEST and bool(_LETTER.search(text)) and not _NOT_SPELT.fullmatch(text)


def _spellings_among(candidates: Iterator[list[Any]], asked: str, words: str) -> dict[str, Difference]:
    """Stops once one differs in form alone."""
    found: dict[str, Difference] = {}
    with suppress(DbmcpError):
        for values in candidates:
            texts = {value for value in values if type(value) is str and value != asked}
            found |= other_spellings(words, texts, as_part=asked.startswith("%"))
            if found and min(found.values()) is Difference.FORM:
                break
    return found


def nearest_hint(column: str, asked: str, words: str, candidates: Iterator[list[Any]], *, is_absent: bool) -> str:
    """`words` is `asked` without its wildcards. If `candidates` runs out of time, those that it has given count."""
    found = _spellings_among(candidates, asked, words)
    if not found:
        return ""
    least = min(found.values())
    best = sorted((text for text in found if found[text] is least), key=lambda text: (len(text), text))
    stored = ", ".join(map(_quoted, best[:_SHOWN]))
    if is_absent:
        return f"Nothing in {column} matches {_quoted(asked)}, but it holds {stored}."
    return f"{column} holds {stored}, which is close to {_quoted(asked)}."


def _hint(request: Request, glances: Glances, comparison: Comparison) -> str:
    for table in _tables_with_column(request, comparison):
        look = _Look(glances, comparison, table)
        with suppress(DbmcpError):  # The column is another table's, or the policy or the role keeps it closed.
            if look.is_stored():
                return ""
            if hint := look.hint():
                return hint
    return ""


def _tables_with_column(request: Request, comparison: Comparison) -> Iterator[Named]:
    """Reading the catalog could take all of the time, so it helps only if it is at hand."""
    catalog = request.source.catalogs_for(request.caller).cached()
    for table in {table.sql: table for table in comparison.tables}.values():
        namesakes = catalog.namesakes(table.name) if catalog else ()
        names = {column.name.lower() for each in namesakes for column in each.columns}
        if not names or comparison.column.name.lower() in names:
            yield table


class _Look:
    """For one text, in one table's column. Both are named as the caller's query names them."""

    def __init__(self, glances: Glances, comparison: Comparison, table: Named) -> None:
        self._glances, self._comparison, self._table = glances, comparison, table
        self._operand = self._wrapped(f"dbmcp_table.{comparison.column.sql}")
        self._text = comparison.text.replace("%", " ").strip() if comparison.operator != "=" else comparison.text
        self._is_absent = False

    def _wrapped(self, column: str) -> str:
        return f"{self._comparison.wrapper}({column})" if self._comparison.wrapper else column

    def _values(self, sql: Likeness, condition: str, limit: int) -> tuple[list[Any], bool]:
        query = f"SELECT {self._operand} AS spelling FROM {self._table.sql} dbmcp_table WHERE {condition}"
        rows, is_all = self._glances.rows(sql.first_rows(query, limit), sql.params, limit)
        return [value for (value,) in rows], is_all

    def is_stored(self) -> bool:
        """A large table may take too long to tell. Then the text is rare at least, and the look goes on."""
        with suppress(Timeout), self._glances.turn(EXACT_SHARE):
            sql = Likeness(self._glances.rules)
            condition = f"{self._operand} {self._comparison.operator} {sql.bound(self._comparison.text)}"
            self._is_absent = not self._values(sql, condition, 1)[0]
            return not self._is_absent
        return False

    def hint(self) -> str:
        column = self._wrapped(f"{self._table.sql}.{self._comparison.column.sql}")
        return nearest_hint(column, self._comparison.text, self._text, self._candidates(), is_absent=self._is_absent)

    def _candidates(self) -> Iterator[list[Any]]:
        """The first rows, which have the common values; and then rows of the whole table, in ever wider nets."""
        with self._glances.turn(1):
            values, is_all = self._values(Likeness(self._glances.rules), f"{self._operand} IS NOT NULL", ROWS)
        yield values
        if is_all or not any(type(value) is str for value in values):
            return
        for net in range(_NETS):
            with self._glances.turn(1):
                sql = Likeness(self._glances.rules)
                patterns = _net(net, [sql.escaped(piece) for piece in pieces(self._text)])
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


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
