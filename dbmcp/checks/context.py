"""What each kind of check is given, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from sqlglot import exp

from dbmcp.catalog.catalog import Catalog
from dbmcp.checks.looking import Look
from dbmcp.checks.screen import value_of
from dbmcp.sql.resolver import Query
from dbmcp.sql.rules import Rules


class Suspicion(NamedTuple):
    """A mistake that the text and the catalog suggest."""

    confirm: Callable[[Look], str]  # Gives the message, or nothing if the data shows no harm.
    proved: str = ""  # The message without a figure, if the keys prove it.


def counted(sql: str, message: Callable[[str], str], proved: str = "") -> Suspicion:
    """One that holds if `sql` counts any rows. `message` is given their number, as in "3 rows"."""

    def confirm(look: Look) -> str:
        count = look.figures(sql)[0]
        return message(rows(count)) if count else ""

    return Suspicion(confirm, proved)


def rows(count: Any) -> str:
    return "1 row" if count == 1 else f"{int(count):,} rows"


def figure(value: Decimal) -> str:
    """With two decimals at most, or with four digits if it is small."""
    if value == int(value):
        return f"{int(value):,}"
    return f"{value:,.2f}" if abs(value) >= 1 else f"{float(value):.4g}"


@dataclass(frozen=True)
class Context:
    """A statement that is being checked."""

    root: Query
    params: Mapping[str, Any]
    catalog: Catalog
    rules: Rules
    is_empty: bool  # It has run, and found nothing.

    def constants(self, node: exp.Expr) -> list[Any]:
        """What a literal or a parameter holds, or a list of them. It is empty for anything else."""
        node = node.unnest() if isinstance(node, exp.Paren) else node
        if isinstance(node, exp.Placeholder):
            value = value_of(node.name, self.params)
            return value if isinstance(value, list) else [value]
        if isinstance(node, exp.Null):
            return [None]
        if isinstance(node, exp.Boolean):
            return [node.this]
        if isinstance(node, exp.National) or node.is_string:
            return [node.name]
        if node.is_number:
            return [node.to_py()]
        if isinstance(node, exp.Any | exp.All):
            return self.constants(node.this)
        if isinstance(node, exp.Array):
            return [value for item in node.expressions for value in self.constants(item)]
        return []

    def constant(self, node: exp.Expr) -> Any:
        """The same for one value. It is None for anything else, as for NULL."""
        values = self.constants(node)
        return values[0] if len(values) == 1 else None
