"""For catalog queries that cover some names, or all."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from dbmcp.plugin import TableKey


def among(column: str, names: Sequence[str] | None) -> str:
    """A condition with one `?` for each name."""
    return f"{column} IN ({', '.join('?' * len(names))})" if names else "1 = 1"


def by_table(rows: Iterable[Sequence[Any]]) -> dict[TableKey, dict[str, str | None]]:
    """Rows of a schema, a table, a column and its expression, as `Definitions.generated` takes them."""
    found: dict[TableKey, dict[str, str | None]] = defaultdict(dict)
    for schema, table, column, expression in rows:
        found[schema, table][column] = expression
    return found
