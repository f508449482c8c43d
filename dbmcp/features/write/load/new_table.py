"""Chooses the types of a new table's columns: for each, the first of the engine's that holds every value."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType
from typing import Any

from dbmcp.engine.loading import Kind, Loader
from dbmcp.features.write.load.columns import UnfitAt, fitted_column
from dbmcp.kept.whole import WholeResult
from dbmcp.results.rows import Batch
from dbmcp.results.typed import declared_kind
from dbmcp.results.values import JsonText
from dbmcp.sources.call import Call

_KINDS: dict[type, Kind] = {
    bool: "boolean",
    int: "integer",
    float: "float",
    Decimal: "decimal",
    str: "text",
    bytes: "binary",
    date: "date",
    time: "time",
    datetime: "timestamp",
    JsonText: "json",
    dict: "json",
    list: "array",
}


class _Column:
    def __init__(self, source_type: str) -> None:
        self.source_type = source_type
        self.scale = 0
        self._declared = declared_kind(source_type)
        self._classes: set[type] = set()

    def observe(self, values: Sequence[Any]) -> None:
        classes = set(map(type, values)) - {NoneType}
        self._classes |= classes
        if self._declared is Decimal or Decimal in classes:
            texts = (format(value, "f") if type(value) is Decimal else str(value) for value in values)
            self.scale = max(self.scale, *(len(text.partition(".")[2]) for text in texts))

    @property
    def kind(self) -> Kind:
        """Drivers give decimals and dates as text, which only the type's name tells from other text."""
        classes = self._classes
        if not classes or (classes == {str} and self._declared in (Decimal, date, time, datetime)):
            return _KINDS[self._declared]
        if classes == {int, float}:
            return "float"
        if classes == {int, Decimal}:
            return "decimal"
        return _KINDS[next(iter(classes))] if len(classes) == 1 else "any"


def new_types(call: Call, whole: WholeResult, loader: Loader) -> dict[str, str]:
    """Where none holds every value, the last is taken, and the load then names the row."""

    def batches() -> Iterator[Batch]:
        for batch in whole.spool.batches():
            call.note_progress()
            if batch:
                yield batch

    columns = [_Column(column.type) for column in whole.columns]
    for batch in batches():
        for column, values in zip(columns, batch, strict=True):
            column.observe(values)

    choices = [list(loader.types_for(column.kind, column.source_type, column.scale)) for column in columns]
    for batch in batches():
        for column, types, values in zip(columns, choices, batch, strict=True):
            types[:-1] = [each for each in types[:-1] if _holds(loader, each, values, column.source_type)]
    return {column.name: types[0] for column, types in zip(whole.columns, choices, strict=True)}


def _holds(loader: Loader, type_name: str, values: Sequence[Any], source_type: str) -> bool:
    try:
        fitted_column(values, loader.capacity(type_name), source_type)
    except UnfitAt:
        return False
    return True
