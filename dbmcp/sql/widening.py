"""Changes of a column's type that keep every value, or else fail."""

import re
from typing import NamedTuple

from dbmcp.catalog.model import TableKey
from dbmcp.sql.ddl import read_ddl
from dbmcp.sql.statements import Statement

_CHANGE = re.compile(
    r"(?is)(?:set\s+data\s+)?type\s+(?P<type>.+?)(?:\s+using\s+(?:(?P<cast>cast)\s*\(\s*)?"
    r'"?(?P<column>[^\s":()]+)"?\s*(?(cast)as\s+(?P=type)\s*\)|(?:::\s*(?P=type))?))?\s*'
)
_INTEGER = re.compile(r"u?(tiny|small|big|huge)?int(eger|[1248]|128)?")
_DECIMAL = re.compile(r"(?:numeric|decimal)(?:\(\d+(?:,(?P<scale>\d+))?\))?")
_TEXT = re.compile(r"text|(varchar|charactervarying)(\(\d+\))?")
_WIDER = {"real": ("doubleprecision", "float8", "double"), "date": ("timestamp", "timestampwithouttimezone")}


class TypeChange(NamedTuple):
    table: TableKey  # Its schema is empty if none is written.
    column: str
    new_type: str

    def keeps_values_of(self, old_type: str) -> bool:
        """A number with too many whole digits is an error, while places are rounded away in silence."""
        old, new = ("".join(each.lower().split()) for each in (old_type, self.new_type))
        if old == new or new in _WIDER.get(old, ()):
            return True
        if old in ("numeric", "decimal"):  # It may have any number of places.
            return False
        old_places, new_places = _places(old), _places(new)
        return old_places is not None and new_places is not None and new_places >= old_places


def _places(type_name: str) -> int | None:
    """The least number of decimal places of an exact number."""
    if decimal := _DECIMAL.fullmatch(type_name):
        return int(decimal["scale"] or 0)
    return 0 if _INTEGER.fullmatch(type_name) else None


def type_changes(statement: Statement) -> list[TypeChange] | None:
    """Those of an ALTER TABLE, but for the ones to text. None if one computes its values, or cannot be read."""
    changes = []
    for action in read_ddl(statement.sql, statement.tokens, statement.rules):
        if action.verb != "alter" or not action.says("type"):
            continue
        column = action.subject
        found = _CHANGE.fullmatch(column.definition or "")
        if not found or (found["column"] or column.name).lower() != column.name.lower():
            return None
        if found["column"] or not _TEXT.fullmatch("".join(found["type"].lower().split())):
            changes.append(TypeChange((column.schema, column.table), column.name, found["type"]))
    return changes or None
