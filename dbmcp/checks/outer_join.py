"""outer_join: a WHERE on the optional side of an outer join drops the rows that the join was to keep."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from dbmcp.checks.context import Context, Suspicion, counted
from dbmcp.checks.grain import key_of, name_of
from dbmcp.checks.probes import Probe
from dbmcp.sql.resolver import Join, Output, Query, Relation
from dbmcp.sql.resolver.nodes import own_nodes

# With one of these in a condition, its writer has thought of NULL.
_MINDS_NULL = (exp.Is, exp.Coalesce, exp.Case, exp.If, exp.NullSafeEQ, exp.NullSafeNEQ, exp.Exists)


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    for join in query.joins:
        optional = [*join.right] if join.kind in ("left", "full") else []
        optional += join.left if join.kind in ("right", "full") else ()
        for relation in optional:
            joined_on = [column for pair in join.equalities() for column in pair if column.relation is relation]
            dropping = _dropping_parts(query, relation)
            if joined_on and dropping:
                yield _suspicion(context, query, join, joined_on, dropping)


def _dropping_parts(query: Query, relation: Relation) -> list[exp.Expr]:
    """The parts of WHERE that no row without a match can meet, unless that is meant or does no harm."""
    parts = [each for each in query.conditions if relation in _relations([each], query)]
    if any(map(_wants_a_match, parts)) or _adds_up_only(relation, query):
        return []
    return [part for part in parts if _drops_null(part, relation, query)]


def _relations(nodes: Sequence[exp.Expr], query: Query) -> set[Relation | None]:
    columns = [query.scope.column(node) for node in own_nodes(nodes) if isinstance(node, exp.Column)]
    return {column.relation if column else None for column in columns}


def _drops_null(part: exp.Expr, relation: Relation, query: Query) -> bool:
    if isinstance(part, exp.Or):
        return all(_drops_null(side, relation, query) for side in part.flatten())
    minds_null = any(isinstance(node, _MINDS_NULL) for node in own_nodes([part]))
    return relation in _relations([part], query) and not minds_null


def _wants_a_match(part: exp.Expr) -> bool:
    """IS NOT NULL says that the inner join is meant, and IS NULL that only the rows without a match are."""
    node = part.this if isinstance(part, exp.Not) else part
    return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)


def _adds_up_only(relation: Relation, query: Query) -> bool:
    """Then a row without a match would add nothing to the result."""
    if any(call.find(exp.Star) for call in query.aggregates) and not query.groups:
        return False
    return bool(query.aggregates) and _relations([each.node for each in query.selected], query) <= {relation}


def _is_looked_up(context: Context, relation: Relation, joined_on: Sequence[Output]) -> bool:
    """Whether a row has one match at most. A condition on that match is then meant for the row."""
    key = key_of(relation, context.catalog)
    return key is not None and set(key) <= set(joined_on)


def _suspicion(
    context: Context, query: Query, join: Join, joined_on: Sequence[Output], dropping: Sequence[exp.Expr]
) -> Suspicion:
    probe = Probe(context, query)
    relation = joined_on[0].relation
    assert relation
    written = probe.quote(dropping[0])
    is_own = _relations(dropping, query) == {relation}
    if query.groups and is_own and not _is_looked_up(context, relation, joined_on):
        # A group is lost as well where it has matches and none of them passes.
        passing = " AND ".join(f"({probe.sql(part)})" for part in dropping)
        probe.swap_source(relation, f"(SELECT * FROM {probe.source(relation)} WHERE {passing})")
    kept = join.left if relation in join.right else join.right
    lost = f" of {name_of((kept[0],))}" if len(kept) == 1 else ""
    advice = "Filter that table in a subquery" if join.kind == "full" else "Move that condition into the join's ON"
    trouble = f"WHERE {written} undoes the {join.kind.upper()} JOIN, and drops"
    return counted(
        probe.count(f"{probe.column(joined_on[0])} IS NULL", without=dropping),
        lambda rows: f"{trouble} {rows}{lost} with no match in {name_of((relation,))}. {advice}, or write JOIN.",
    )
