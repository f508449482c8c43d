"""null_logic: a comparison with NULL is neither true nor false, so its rows are dropped."""

from collections.abc import Iterator

from sqlglot import exp

from dbmcp.checks.conditions import Test, missed_rows, tests_of
from dbmcp.checks.context import Context, Suspicion, counted
from dbmcp.checks.grain import stored_column
from dbmcp.checks.probes import Probe
from dbmcp.sql.resolver import Output, Query, Scope
from dbmcp.sql.resolver.nodes import own_nodes


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    for test in tests_of(query):
        for suspect in (_compared_with_null, _null_in_list, _null_dropped):
            if suspicion := suspect(context, query, test):
                yield suspicion
                break


def _compared_with_null(context: Context, query: Query, test: Test) -> Suspicion | None:
    node = test.bare
    if isinstance(node, exp.In) and not test.is_negated:
        has_null = any(None in context.constants(item) for item in node.expressions)
        others = [node.this] if has_null else []
    elif isinstance(node, exp.EQ | exp.NEQ):
        others = [side for side in (node.this, node.expression) if context.constants(side) != [None]]
    else:
        return None
    if len(others) != 1 or not others[0].find(exp.Column) or _is_optional_filter(node):
        return None
    probe = Probe(context, query)
    words = "IS NOT NULL" if test.is_negated else "IS NULL"
    written, better = probe.quote(test.node), f"{probe.quote(others[0])} {words}"
    return counted(
        missed_rows(probe, test, f"({probe.sql(others[0])}) {words}"),
        lambda rows: f"No comparison with NULL is true, so {written} misses {rows}. Test with {better}.",
    )


def _is_optional_filter(comparison: exp.Expr) -> bool:
    """As in `:city IS NULL OR city = :city`."""
    either = comparison.parent
    if not isinstance(either, exp.Or):
        return False
    tested = [side.this for side in either.flatten() if isinstance(side, exp.Is) and not side.args.get("negate")]
    return any(isinstance(side, exp.Placeholder) and side in tested for side in comparison.iter_expressions())


def _null_in_list(context: Context, query: Query, test: Test) -> Suspicion | None:
    node = test.bare
    if not test.is_negated:
        return None
    if isinstance(node, exp.In):
        subquery, items = node.args.get("query"), node.expressions
    elif isinstance(node, exp.NEQ) and isinstance(node.expression, exp.All):
        subquery, items = node.expression.find(exp.Query), [node.expression]
    else:
        return None
    if subquery and _may_give_null(test.scope.subquery(subquery)):
        source, advice = "its subquery", "Write NOT EXISTS, or add IS NOT NULL to the subquery."
    elif any(None in context.constants(item) for item in items):
        source, advice = "its list", "Take the NULL out of the list."
    else:
        return None
    probe = Probe(context, query)
    subject, whole = probe.quote(node.this), probe.sql(node)
    parts = node.this.expressions if isinstance(node.this, exp.Tuple) else [node.this]
    is_unknown = f"CASE WHEN {whole} THEN 1 WHEN NOT ({whole}) THEN 1 ELSE 0 END = 0"
    missed = " AND ".join([*(f"({probe.sql(part)}) IS NOT NULL" for part in parts), is_unknown])
    return counted(
        missed_rows(probe, test, missed),
        lambda rows: f"{subject} NOT IN meets a NULL in {source}, and so is never true: it misses {rows}. {advice}",
    )


def _may_give_null(query: Query) -> bool:
    if query.parts:
        return any(map(_may_give_null, query.parts))
    has_outer_join = any(join.kind in ("left", "right", "full") for join in query.joins)
    tested = [query.scope.column(subject) for subject in map(_tested_not_null, query.conditions) if subject]
    for column in query.columns:
        is_tested = any(shown in tested for shown in column.shows)
        if not is_tested and (has_outer_join or _is_nullable(column)):
            return True
    return False


def _tested_not_null(condition: exp.Expr) -> exp.Expr | None:
    is_inverted = isinstance(condition, exp.Not)
    node = condition.this if is_inverted else condition
    if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
        return node.this if is_inverted != bool(node.args.get("negate")) else None
    return None


def _is_nullable(column: Output | None) -> bool:
    stored = stored_column(column)
    return not stored or stored.nullable


def _null_dropped(context: Context, query: Query, test: Test) -> Suspicion | None:
    sides = _sides_of_inequality(test)
    nullable = [side for side in sides if _may_be_null(side, test.scope)]
    if not nullable or not test.drops_rows or _wants_values(context, sides, test.scope):
        return None
    probe = Probe(context, query)
    written, is_null = probe.quote(test.node), " OR ".join(f"{probe.quote(side)} IS NULL" for side in nullable)
    return counted(
        missed_rows(probe, test, " OR ".join(f"({probe.sql(side)}) IS NULL" for side in nullable)),
        lambda rows: f"{written} also drops {rows} where it meets a NULL. To keep them, add OR {is_null}.",
    )


def _sides_of_inequality(test: Test) -> list[exp.Expr]:
    """Of `<>`, NOT LIKE, and NOT IN with a list. Any other test has none."""
    node = test.bare
    if test.is_negated and isinstance(node, exp.In) and node.expressions:
        return [node.this, *node.expressions]
    if test.is_negated and isinstance(node, exp.EQ | exp.NEQ | exp.Like | exp.ILike):
        return [node.this, node.expression]
    return []


def _wants_values(context: Context, sides: list[exp.Expr], scope: Scope) -> bool:
    """As `name <> ''` does, and `a.city <> b.city` in a table that is joined to itself."""
    first, second = (stored_column(scope.column(side)) for side in sides[:2])
    return (first is not None and first is second) or any("" in context.constants(side) for side in sides)


def _may_be_null(subject: exp.Expr, scope: Scope) -> bool:
    if isinstance(subject, exp.Coalesce):
        return False
    return any(_is_nullable(scope.column(node)) for node in own_nodes([subject]) if isinstance(node, exp.Column))
