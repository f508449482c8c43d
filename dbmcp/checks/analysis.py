"""Parses and resolves a statement, and asks each kind for its suspicions. It touches no database."""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any

from sqlglot import exp

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.checks import (
    date_range,
    fan_out,
    float_equality,
    integer_division,
    join_key,
    null_logic,
    outer_join,
    soft_delete,
    spelling,
    tied_limit,
)
from dbmcp.checks.context import Context, Suspicion
from dbmcp.checks.effort import bounded_effort
from dbmcp.checks.memory import memory_of
from dbmcp.checks.trees import tree_of, tree_of_text
from dbmcp.settings.options import CHECK_KINDS
from dbmcp.sql.resolver import CatalogTables, Query, resolve
from dbmcp.sql.statements import Statement

_FINDERS: Mapping[str, Callable[[Context, Query], Iterator[Suspicion]]] = {
    "date_range": date_range.suspicions,
    "fan_out": fan_out.suspicions,
    "float_equality": float_equality.suspicions,
    "integer_division": integer_division.suspicions,
    "join_key": join_key.suspicions,
    "null_logic": null_logic.suspicions,
    "outer_join": outer_join.suspicions,
    "soft_delete": soft_delete.suspicions,
    "spelling": spelling.suspicions,
    "tied_limit": tied_limit.suspicions,
}
_MOST_OF_A_KIND = 8

_tree_of_view = lru_cache(64)(tree_of_text)

log = logging.getLogger(__name__)


@dataclass
class Analysis:
    suspicions: list[tuple[str, Suspicion]] = field(default_factory=list)  # Each with its kind, the gravest first.
    unread_views: set[Table] = field(default_factory=set)  # With their definitions, it would know more.
    lacks_a_table: bool = False  # The catalog may be older than it.


def analyse(
    statement: Statement, params: Mapping[str, Any], catalog: Catalog, kinds: Collection[str], *, is_empty: bool
) -> Analysis:
    analysis, rules, views = Analysis(), statement.rules, memory_of(catalog).views

    def definition(view: Table) -> exp.Expr | None:
        if view.key not in views:
            analysis.unread_views.add(view)
        return _tree_of_view(views[view.key], rules) if views.get(view.key) else None

    tree = tree_of(statement)
    if not tree:
        return analysis
    needs_views = set(kinds) - {"spelling", "tied_limit"}
    root = resolve(tree, CatalogTables(catalog, rules, definition if needs_views else None), rules)
    own = _own_queries(root)
    analysis.lacks_a_table = any(each.kind == "missing" for query in own for each in query.relations)
    context = Context(root, params, catalog, rules, is_empty)
    with bounded_effort():
        for kind in filter(kinds.__contains__, CHECK_KINDS):
            found = islice(_suspicions(kind, context, own), _MOST_OF_A_KIND)
            analysis.suspicions += [(kind, suspicion) for suspicion in found]
    return analysis


def _own_queries(root: Query) -> list[Query]:
    """Those that the caller wrote. An INSERT and a MERGE have no conditions, and an unread WITH item does no harm."""
    queries = [query for query in root.walk() if not query.scope.view]
    read = {relation.query for query in queries for relation in query.relations}
    unread = {query for query in queries if isinstance(query.node.parent, exp.CTE) and query not in read}
    return [query for query in queries if query not in unread and not isinstance(query.node, exp.Insert | exp.Merge)]


def _suspicions(kind: str, context: Context, queries: list[Query]) -> Iterator[Suspicion]:
    for query in queries:
        try:
            yield from _FINDERS[kind](context, query)
        except Exception:  # SQL has more forms than any check knows, and the other checks may still apply.
            log.debug("The check %s failed.", kind, exc_info=True)
