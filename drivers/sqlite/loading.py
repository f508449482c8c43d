"""Loads rows into SQLite, by one prepared statement. A column's declared type gives it an affinity, and no limits."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import Rows, Table
from dbmcp.plugin.loading import Batch, Capacity, Fault, Kind, Loader, Unfit, signed

from ..dbapi import query_with

if TYPE_CHECKING:
    from .connection import SQLiteConnection

_LOWEST, _HIGHEST = signed(64)
_LOOKS_NUMERIC = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*", re.ASCII)
_OWN_CONFLICT_CLAUSE = re.compile(r"(?i)\bon\s+conflict\b")
_NEW_TYPES: dict[Kind, Sequence[str]] = {
    "integer": ("INTEGER",),
    "decimal": ("NUMERIC",),
    "float": ("REAL",),
    "boolean": ("BOOLEAN",),
    "binary": ("BLOB",),
    "any": ("",),
}


class SQLiteLoader(Loader):
    values_per_statement = 900  # The time to prepare a statement grows with the square of its parameters.
    connection: "SQLiteConnection"
    _resolves_conflicts = False  # The table would replace or ignore a row by itself.
    _row: int | None = None  # The one that `stream` has come to.

    def capacities(self, table: Table) -> dict[str, Capacity]:
        master = f"{self.connection.rules.quote(table.schema or 'main')}.sqlite_master"
        lookup = query_with("WHERE type = 'table' AND name = ?", table.name).prefixed(f"SELECT sql FROM {master} ")
        self._resolves_conflicts = any(
            _OWN_CONFLICT_CLAUSE.search(str(sql)) for (sql,) in self.connection.fetch(lookup)
        )
        return super().capacities(table)

    def capacity(self, type_name: str) -> Capacity:
        """In the order of SQLite's own rules for affinity."""
        name = type_name.lower()
        if re.match(r"(unsigned )?(tiny|small|medium|big ?)?int(eger|\d)?\b", name):
            return Capacity("integer", type_name, range=(_LOWEST, _HIGHEST))
        if "int" not in name and re.search("char|clob|text", name):
            return Capacity("text", type_name)
        if "int" not in name and ("blob" in name or not name):
            return Capacity("any", type_name, adjust=partial(_stored, converts_text=False))
        if "int" not in name and re.search("real|floa|doub", name):
            return Capacity("float", type_name, specials="-?Infinity")
        if re.search("dec|num|money", name):
            return Capacity("decimal", type_name, adjust=lambda text: _number(Decimal(text)))
        return Capacity("any", type_name, adjust=partial(_stored, converts_text=True))

    def types_for(self, kind: Kind, source_type: str, scale: int) -> Sequence[str]:
        return [*_NEW_TYPES.get(kind, ()), "TEXT"]

    def insert(self, rows: int) -> str:
        statement = super().insert(rows)
        return statement.replace("INSERT", "INSERT OR ABORT", 1) if self._resolves_conflicts else statement

    @property
    def can_stream(self) -> bool:
        return True

    @contextmanager
    def stream(self, batches: Iterator[Batch]) -> Iterator[Rows]:
        statement = self.insert(1).replace(
            f") {self.values(1)}", f") VALUES ({', '.join('?' * len(self.load.columns))})"
        )
        yield Rows((), iter(()), self.connection.raw.executemany(statement, self._counted(batches)).rowcount)

    def _counted(self, batches: Iterator[Batch]) -> Iterator[Sequence[Any]]:
        rows = (row for batch in batches for row in zip(*batch, strict=True))
        for self._row, row in enumerate(rows):
            yield row

    def fault(self, error: Exception) -> Fault:
        named = [name for name in self.load.columns if str(error).endswith(f".{name}")]
        return Fault(self._row, named[0] if named and "," not in str(error) else None)


def _number(number: Decimal) -> int | float:
    if number.is_finite() and _LOWEST <= number <= _HIGHEST and number == int(number):
        return int(number)
    nearest = float(number)
    if math.isnan(nearest) or Decimal(repr(nearest)) != number:
        raise Unfit("would be rounded, as SQLite holds it as a float")
    return nearest


def _stored(value: Any, *, converts_text: bool) -> Any:
    if isinstance(value, float) and math.isnan(value):
        raise Unfit("would become NULL")
    if isinstance(value, Decimal) or type(value) is int:
        return _number(Decimal(value))
    if not (converts_text and isinstance(value, str) and _LOOKS_NUMERIC.fullmatch(value)):
        return value
    if len(value) > 30 or str(number := _number(Decimal(value))) != value:
        raise Unfit("would become a number, which is written otherwise")
    return number
