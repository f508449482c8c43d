"""A Parquet file, or the partitions of one table. DuckDB reads them in place."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import duckdb
from duckdb import DuckDBPyConnection

from .cells import Cells
from .entry import Entry
from .reading import Reading
from .sheet import Field, Sheet, Unreadable, file_literal, literal

_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


def load(database: DuckDBPyConnection, entry: Entry) -> list[Sheet]:
    name = Path(entry.path).name
    if entry.parts:
        scan = _scan_of_parts(entry.parts)
        problem = f"The files in {name} are not all whole Parquet files with the same partition keys."
    else:
        scan = f"read_parquet({file_literal(Path(entry.path))}, hive_partitioning = false)"
        problem = f"{name} is not a whole Parquet file, or cannot be opened."
    try:
        rows = database.sql(f"FROM {scan}")
    except (duckdb.InvalidInputException, duckdb.IOException, duckdb.BinderException):
        raise Unreadable(problem) from None
    kinds = zip(rows.columns, rows.types, strict=True)
    fields = [Field(column, Cells(frozenset()), Reading(str(kind))) for column, kind in kinds]
    read_as = {"files": len(entry.parts)} if entry.parts else {}
    return [Sheet(fields, read_as, scan=lambda _: scan)]


def _scan_of_parts(parts: Sequence[str]) -> str:
    """Columns are matched by name, as later parts may have more of them."""
    files = ", ".join(file_literal(Path(part)) for part in parts)
    types = ", ".join(f"{literal(key)}: '{kind}'" for key, kind in _partition_types(parts).items())
    partitions = f"hive_partitioning = true, hive_types = {{{types}}}" if types else "hive_partitioning = false"
    return f"read_parquet([{files}], union_by_name = true, {partitions})"


def _partition_types(parts: Sequence[str]) -> dict[str, str]:
    values: dict[str, set[str]] = defaultdict(set)
    for folder in {Path(part).parent for part in parts}:
        for name in folder.parts:
            key, _, value = name.partition("=")
            if key and value and "=" not in value:
                values[key].add(unquote(value))
    return {key: _partition_type(texts) for key, texts in values.items()}


def _partition_type(texts: set[str]) -> str:
    """DuckDB would take the code in shop=007 for a number. The 01 of month=01 is one."""
    texts = texts.difference(_NULL_PARTITIONS)
    if all(len(text) == 2 for text in texts):
        texts = {text.removeprefix("0") for text in texts}
    reading = Cells(frozenset(texts)).reading
    is_exact = reading.is_plain and reading.type in ("BIGINT", "DATE")
    return reading.type if is_exact else "VARCHAR"
