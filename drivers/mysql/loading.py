"""Loads rows into MySQL and MariaDB, by INSERTs of many rows. LOAD DATA would let the server ask for any local file."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import Any

import pymysql

from dbmcp.plugin import Column, Query, Rows, SqlError, Table
from dbmcp.plugin.loading import Batch, Capacity, Creation, Fault, Kind, Loader, Unfit, among, not_loadable, signed

from ..dbapi import query_with
from .catalog import text
from .dialect import SHOW_WARNINGS

_COLUMNS = """
    SELECT column_name, extra FROM information_schema.columns WHERE table_schema = ? AND table_name = ?
"""
_UNIQUE_KEYS = """
    SELECT count(DISTINCT index_name) FROM information_schema.statistics
    WHERE table_schema = ? AND table_name = ? AND NOT non_unique
"""
_SESSION = "SELECT @@max_error_count, @@sql_mode"

_MOST_SHOWN_WARNINGS = 1000
_DUPLICATE = 1062
# A deprecated form, and a statement that is unsafe for the binary log.
_HARMLESS = (1287, 1592, 1681)
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_LONG_BYTES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
_ZERO_DAY = r"\d{4}-(00-\d\d|\d\d-00)"
_NEW_TYPES: dict[Kind, Sequence[str]] = {
    "integer": ("bigint", "decimal(65,0)"),
    "float": ("double",),
    "boolean": ("tinyint(1)",),
    "binary": ("longblob",),
    "date": ("date",),
    "time": ("time", "time(6)"),
    "timestamp": ("datetime", "datetime(6)"),
    "json": ("json",),
    "array": ("json",),
    "any": ("longtext", "longblob"),
}
_MOST_PLACES = 30
_STAGE = "`dbmcp_load`"
_ROW = re.compile(r" at row (\d+)$")
_COLUMN = re.compile(r"(?i)column (?:'(.+?)'|`.*?`\.`.*?`\.`(.+?)`)")
_COLUMNS_CHECK = re.compile(r"CONSTRAINT `[^`]*\.([^`]+)` failed")  # MariaDB names one after its column.


class _Warned(SqlError):
    """The server took a row, and warned that it had changed or dropped something."""


class MySQLLoader(Loader):
    creates_in_transaction = False
    _has_other_keys = False
    _most_warnings = 0
    _nulls_empty_text = False

    def _read_session(self) -> None:
        most_warnings, modes = self.connection.fetch(_SESSION)[0]
        self._most_warnings = min(int(most_warnings), _MOST_SHOWN_WARNINGS)
        self._nulls_empty_text = "EMPTY_STRING_IS_NULL" in text(modes)

    def capacities(self, table: Table) -> dict[str, Capacity]:
        fetch = self.connection.fetch
        self._read_session()
        self._has_other_keys = fetch(query_with(_UNIQUE_KEYS, *table.key))[0][0] > 1
        extras = {text(name): text(extra).lower() for name, extra in fetch(query_with(_COLUMNS, *table.key))}
        return {column.name: self._of_column(column, extras.get(column.name, "")) for column in table.columns}

    def _of_column(self, column: Column, extra: str) -> Capacity:
        capacity = self.capacity(column.type)
        if column.values:
            capacity = capacity._replace(adjust=partial(_labelled, column.values, is_set=column.type == "set"))
        if "auto_increment" in extra:
            return capacity._replace(adjust=_not_zero)
        return capacity._replace(takes_null=column.nullable, is_generated=column.read_only)

    def capacity(self, type_name: str) -> Capacity:
        capacity = _capacity(type_name)
        if self._nulls_empty_text and capacity.kind in ("text", "binary"):
            return capacity._replace(adjust=_not_empty)
        return capacity

    def types_for(self, kind: Kind, source_type: str, scale: int) -> Sequence[str]:
        decimal = [f"decimal(65,{min(scale, _MOST_PLACES)})"] if kind == "decimal" else []
        return [*decimal, *_NEW_TYPES.get(kind, ()), "text", "longtext"]

    def creation(self, name: str, types: Mapping[str, str]) -> Creation:
        """DDL commits by itself. So the rows wait in a temporary table, and one statement makes the table of them."""
        options = "ENGINE = InnoDB DEFAULT CHARSET = utf8mb4"
        dropping = f"DROP TEMPORARY TABLE IF EXISTS {_STAGE}"
        staging = f"CREATE TEMPORARY TABLE {_STAGE} ({self.definitions(types)}) {options}"
        creating = f"CREATE TABLE {name} {options} AS SELECT * FROM {_STAGE}"
        return Creation(_STAGE, [dropping, staging], [creating, dropping], dropping)

    @property
    def rows_per_statement(self) -> int:
        """Each skipped row has a warning, and all must be seen."""
        usual = super().rows_per_statement
        return max(min(usual, self._most_warnings - 2), 1) if self.load.on_conflict == "skip" else usual

    def insert(self, rows: int) -> str:
        statement = super().insert(rows)
        return statement.replace("INSERT", "INSERT IGNORE", 1) if self.load.on_conflict == "skip" else statement

    def conflict(self) -> str:
        if self.load.on_conflict != "update":
            return ""
        return f" ON DUPLICATE KEY UPDATE {', '.join(f'{name} = VALUES({name})' for name in self.updated())}"

    @contextmanager
    def execute(self, query: Query) -> Iterator[Rows]:
        with self.connection.execute(query) as result:
            yield result
        if result.warnings or result.messages or result.messages_left_out:
            self._check_warnings(result)

    def _check_warnings(self, result: Rows) -> None:
        """A lax sql_mode and IGNORE both turn errors into warnings."""
        expected = (*_HARMLESS, _DUPLICATE) if self.load.on_conflict == "skip" else _HARMLESS
        for _, number, message in self.connection.fetch(SHOW_WARNINGS):
            if int(number) not in expected:
                raise _Warned(text(message))
        if result.messages_left_out and self.load.on_conflict == "skip":
            raise SqlError("The server gave more warnings than it kept.", "Have max_error_count raised.")
        result.warnings, result.messages, result.messages_left_out = [], [], 0

    def check_written(self, batch: Batch) -> None:
        """A conflict on any other unique key updates the row that has it, which is another row."""
        load = self.load
        if load.on_conflict != "update" or not self._has_other_keys:
            return
        columns = dict(zip(load.columns, batch, strict=True))
        keys = [key for key in zip(*(columns[name] for name in load.key), strict=True) if None not in key]
        if not keys:
            return
        head = Query.of(f"SELECT count(*) FROM {load.name} WHERE ({self.listed(load.key)}) IN")
        one = f"({', '.join('?' * len(load.key))})"
        listed = query_with(f"({', '.join([one] * len(keys))})", *(value for key in keys for value in key))
        if self.connection.fetch(head.then(listed))[0][0] < len(keys):
            message = "The row clashes with another row on a unique key."
            raise SqlError(message, without_values=message)

    def written(self, affected: int, rows: int) -> int:
        """The server counts an updated row twice."""
        return rows if self.load.on_conflict == "update" else affected

    def fault(self, error: Exception) -> Fault:
        if not isinstance(error, pymysql.MySQLError | _Warned):
            return Fault()
        message = str(error.args[-1])
        row, column = _ROW.search(message), _COLUMN.search(message) or _COLUMNS_CHECK.search(message)
        return Fault(int(row[1]) - 1 if row else None, next(filter(None, column.groups())) if column else None)


def _capacity(type_name: str) -> Capacity:
    described, size, scale = Column("", type_name).type_parts()
    name, *attributes = described.split()
    if name in _INTEGER_BITS:
        bits = _INTEGER_BITS[name]
        return Capacity("integer", type_name, range=(0, 2**bits - 1) if "unsigned" in attributes else signed(bits))
    if name == "bit":
        return Capacity("integer", type_name, range=(0, 2 ** (size or 1) - 1))
    if name == "year":
        return Capacity("integer", type_name, range=(0, 2155), adjust=_whole_year)
    if name == "decimal":
        return Capacity("decimal", type_name, precision=size, scale=scale or 0)
    if name in ("float", "double"):
        return Capacity("float", type_name, precision=32 if name == "float" else None, scale=scale)
    if name in ("char", "varchar", "enum", "set"):
        return Capacity("text", type_name, length=size, is_padded=name == "char")
    if name in ("binary", "varbinary"):
        return Capacity("binary", type_name, max_bytes=size, is_padded=name == "binary")
    if name[:-4] in _LONG_BYTES and name.endswith(("text", "blob")):
        return Capacity("text" if name.endswith("text") else "binary", type_name, max_bytes=_LONG_BYTES[name[:-4]])
    return _other_capacity(type_name, name, size or 0)


def _other_capacity(type_name: str, name: str, scale: int) -> Capacity:
    if name == "date":
        return Capacity("date", type_name, specials=_ZERO_DAY)
    if name in ("datetime", "timestamp"):
        return Capacity("timestamp", type_name, scale=scale, specials=rf"{_ZERO_DAY} \d\d:\d\d:\d\d(\.\d+)?")
    if name == "time":
        return Capacity("time", type_name, scale=scale, specials=r"-?\d{2,3}:[0-5]\d:[0-5]\d(\.\d+)?")
    if name == "json":
        return Capacity("json", type_name, adjust=_with_exact_numbers)
    if name in ("uuid", "inet4", "inet6"):
        return Capacity("other", type_name)
    return Capacity("any", type_name, adjust=not_loadable)


def _labelled(labels: Collection[str], value: str, *, is_set: bool) -> str:
    """The server would take another letter case, or a label's number."""
    for label in filter(None, value.split(",")) if is_set else [value]:
        among(labels, label)
    return value


def _not_zero(value: Any) -> Any:
    if value == 0:
        raise Unfit("would be replaced by a new AUTO_INCREMENT number")
    return value


def _not_empty(value: Any) -> Any:
    if not value:
        raise Unfit("would become NULL, as sql_mode has EMPTY_STRING_IS_NULL")
    return value


def _whole_year(year: int) -> int:
    if 0 < year < 1901:
        raise Unfit("is out of range")
    return year


def _with_exact_numbers(document: str) -> str:
    """MySQL keeps a number as a 64-bit integer or as a double."""

    def check(written: str) -> None:
        is_integer = written.lstrip("-").isdecimal() and len(written) <= 20 and -(2**63) <= int(written) < 2**64
        if not is_integer and Decimal(repr(float(written))) != Decimal(written):
            raise Unfit(f"has the number {written[:40]}, which would be rounded")

    json.loads(document, parse_int=check, parse_float=check)
    return document
