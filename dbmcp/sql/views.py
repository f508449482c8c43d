"""Which columns of its tables an UPDATE through a view sets."""

from collections.abc import Collection, Sequence

from dbmcp.sql.clauses import Clause
from dbmcp.sql.rules import Rules, Token

_AFTER_THE_TABLES = ("where", "order", "with", ";")


def columns_behind(
    definition: Sequence[Token], rules: Rules, own_names: Sequence[str], wanted: Collection[str]
) -> frozenset[str] | None:
    """In lower case. `own_names` are the view's columns, in order. None unless each wanted one is a plain column."""
    query = Clause("", definition, rules)
    if "with" in query.until(("select",)).words.split() or not query.take("select"):
        return None
    items = query.until(("from",)).items()
    tables = query.until(_AFTER_THE_TABLES).words.split()
    may_rename = "(" in tables or not {"union", "except", "intersect"}.isdisjoint(token.key for token in definition)
    if may_rename or len(items) != len(own_names) or any(item.words.endswith("*") for item in items):
        return None
    behind = {name.lower(): _plain_column(item) for name, item in zip(own_names, items, strict=True)}
    found = frozenset(behind.get(name, "") for name in wanted)
    return None if "" in found else found


def _plain_column(item: Clause) -> str:
    """Empty unless it is a name, with or without an alias."""
    _, name = item.qualified_name()
    if item.take("as"):
        item.skip()
    return "" if item else name.lower()
