"""The queries that dbmcp makes inside a write's transaction, to learn of the write's rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from dbmcp.catalog.model import Table
from dbmcp.engine.changes.contract import NotCaptured
from dbmcp.engine.changes.model import Row
from dbmcp.errors import DbmcpError
from dbmcp.features.write.side_effects import Tracer
from dbmcp.gate.gate import Admitted, Gate
from dbmcp.settings.modes import Mode
from dbmcp.sql.bodies import body_actions, sources
from dbmcp.sql.parameters import Query
from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement
from dbmcp.sql.write_parts import WriteParts

_VALUES_PER_QUERY = 500
_SHORT_FLOATS = ("float", "real")
_BY_CHANCE = frozenset("limit fetch top rows rownum offset sample tablesample @ := nextval over".split())
# Functions that give the same value twice in a row, and words that stand before a bracket.
_STEADY = frozenset(
    "abs avg cast ceil ceiling char_length coalesce concat convert count date date_add date_format date_sub date_trunc "
    "datediff day decimal char varchar exists extract floor greatest if ifnull instr isnull json_extract json_unquote "
    "json_value least len length locate lower lcase ltrim max min mod month nullif nvl position replace round rtrim "
    "now curdate getdate sign strftime substr substring sum to_char to_date trim trunc upper ucase year".split()
)


def is_repeatable(statement: Statement, parts: WriteParts, tracer: Tracer) -> bool:
    """Whether a query with the write's WHERE finds the same rows each time."""
    tokens = [*parts.with_list, *parts.selection]
    if any(token.key in _BY_CHANCE for token in tokens):
        return False
    if not _STEADY.issuperset(body_actions(tokens, statement.rules).functions):
        return False
    read = filter(None, map(tracer.find, sources(tokens, statement.rules)))
    return all(relation.table.type != "view" for relation in read)


class OwnReads:
    """For one statement. Each method raises NotCaptured if its query would be more than a read."""

    def __init__(self, gate: Gate, admitted: Admitted) -> None:
        self._gate = gate
        self._statement = admitted.statement
        self._params = admitted.params
        self.quote = admitted.statement.rules.quote

    @property
    def can_lock(self) -> bool:
        return bool(self._gate.changes.row_lock)

    def name_for_keys(self, table: Table) -> str:
        """For a locking query of the rows that have some primary keys."""
        return f"{self.name(table)} {self._gate.changes.by_key_hint}"

    def name(self, table: Table) -> str:
        return ".".join(self.quote(part) for part in table.key if part)

    def exactly(self, table: Table, names: Sequence[str]) -> list[str]:
        """The columns, read so that a row can be found by them. The printed digits of a short float do not equal it."""
        floats = {column.name for column in table.columns if column.type.startswith(_SHORT_FLOATS)}
        return [f"{self.quote(name)} + 0e0" if name in floats else self.quote(name) for name in names]

    def selected(self, parts: WriteParts, select_list: str, limit: int) -> list[Row]:
        """The rows that the write will choose, with the locks that it will take on them."""
        sql = f"{self._text(parts.with_list)} {self._selection(parts, select_list, parts.selection)}"
        return self.rows(sql, limit, self._params, lock=True)

    def count_selected(self, parts: WriteParts) -> int:
        """It takes no lock, as it leaves out the write's LIMIT."""
        sql = f"{self._text(parts.with_list)} {self._selection(parts, 'count(*)', parts.condition)}"
        return int(self.rows(sql, 1, self._params)[0][0])

    def _selection(self, parts: WriteParts, select_list: str, clauses: Sequence[Token]) -> str:
        return f"SELECT {select_list} FROM {self._text(parts.table)} {self._text(clauses)}"

    def _text(self, tokens: Sequence[Token]) -> str:
        return self._statement.sql[tokens[0].start : tokens[-1].end] if tokens else ""

    def matching(
        self, query: str, columns: Sequence[str], wanted: Sequence[Row], limit: int, *, lock: bool = False
    ) -> list[Row]:
        """Up to `limit` rows of a query without a WHERE, whose columns have any of the wanted values."""
        found: list[Row] = []
        for condition, params in self._conditions(columns, wanted):
            if len(found) < limit:
                found += self.rows(f"{query} WHERE {condition}", limit - len(found), params, lock=lock)
        return found

    def _conditions(self, columns: Sequence[str], wanted: Sequence[Row]) -> Iterator[tuple[str, dict[str, Any]]]:
        names = [self.quote(column) for column in columns]
        count = _VALUES_PER_QUERY // len(names)
        for start in range(0, len(wanted), count):
            some = wanted[start : start + count]
            if len(names) == 1:
                yield f"{names[0]} IN (:wanted)", {"wanted": [row[0] for row in some]}
                continue
            terms = []
            params: dict[str, Any] = {}
            for number, row in enumerate(some):
                params |= {f"k{number}_{place}": value for place, value in enumerate(row)}
                terms.append(" AND ".join(f"{name} = :k{number}_{place}" for place, name in enumerate(names)))
            yield " OR ".join(terms), params

    def rows(self, sql: str, limit: int, params: Mapping[str, Any] | None = None, *, lock: bool = False) -> list[Row]:
        try:
            admitted = self._gate.admit_own(sql, params or {})
        except DbmcpError:
            raise NotCaptured("No query can be made of the rows that it selects.") from None
        statement = admitted.statement
        if statement.verdict.needs > Mode.READONLY or any(token.key == ":=" for token in statement.tokens):
            raise NotCaptured("Its condition changes something, so its rows cannot be read beforehand.")
        if lock and self.can_lock:
            admitted = replace(admitted, query=admitted.query.then(Query.of(self._gate.changes.row_lock)))
        with self._gate.look(admitted, limit) as result:
            return list(islice(result.rows, limit))
