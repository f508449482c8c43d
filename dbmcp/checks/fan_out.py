"""fan_out: a join repeats the rows under a SUM, an AVG or a COUNT."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from dbmcp.catalog.catalog import Catalog
from dbmcp.checks.context import Context, Suspicion, figure, rows
from dbmcp.checks.grain import Grain, Path, Place, columns_named, inputs, key_of, name_of, place_of
from dbmcp.checks.looking import Look
from dbmcp.checks.probes import Probe, Wanted
from dbmcp.checks.repeats import Aggregate, Totals, aggregates_of, identity_of, totals_sql
from dbmcp.gate.timed_reads import BUDGET_MS
from dbmcp.sql.resolver import Output, Query, Relation, Scope

_ENOUGH_GROUPS = 5  # If so many groups have one row each, they are that table's rows by another name.
_MOST_LEAVES = 6
_SLOW_MS, _SAMPLE_ROWS = 50, 10_000
_TAKES_AGAIN = "takes some more than once"


def suspicions(context: Context, query: Query) -> Iterator[Suspicion]:
    grain = Grain(query)
    for aggregate in aggregates_of(query):
        leaves = _leaves_of(aggregate.call.this, query.scope, ())
        if leaves is None or not leaves <= set(grain.leaves) or _names_both_sides(aggregate.call, query):
            continue
        if _is_shared_out(aggregate.call, query.scope):
            continue
        fan = _Fan(context, grain, aggregate)
        suspicion = (fan.of_merged_rows() or fan.of_leaves(leaves)) if leaves else fan.of_joined_rows()
        if suspicion:
            yield suspicion


def _is_shared_out(call: exp.Expr, scope: Scope) -> bool:
    """Whether each value is divided by a subquery's count, as to spread an order's freight over its lines."""
    divisors = (column for division in call.find_all(exp.Div) for column in division.expression.find_all(exp.Column))
    return any(map(_is_a_count, map(scope.column, divisors)))


def _is_a_count(column: Output | None) -> bool:
    if not column:
        return False
    return bool(column.node and column.node.find(exp.Count)) or any(map(_is_a_count, column.shows))


def _is_no_total(call: exp.Expr) -> bool:
    """A count, an average, or a sum that is divided by a count."""
    division = call.find_ancestor(exp.Div, exp.Select)
    is_averaged = isinstance(division, exp.Div) and isinstance(division.expression.unnest(), exp.Count)
    return is_averaged or not isinstance(call, exp.Sum)


def _names_both_sides(call: exp.Expr, query: Query) -> bool:
    """A column of USING is either table's."""
    shared = {name for join in query.joins for name in join.shared}
    return isinstance(call.this, exp.Column) and not call.this.table and call.this.name.lower() in shared


def _leaves_of(value: exp.Expr | None, scope: Scope, path: Path) -> set[Path] | None:
    """Those that a value comes from; None if that is not known. A condition only picks among values."""
    if value is None or value.is_star or isinstance(value, exp.Predicate):
        return set()
    if inputs([value], scope, path) is None:
        return None
    if isinstance(value, exp.Column) and (column := scope.column(value)):
        place = place_of(column, path)
        if place.is_computed and place.column.scope:
            return _leaves_of(place.column.node, place.column.scope, place.path)
        return {place.path}
    parts = list(value.iter_expressions())
    if isinstance(value, exp.Case | exp.If):
        parts = [part for part in parts if part.arg_key != "this"]
    return {leaf for part in parts for leaf in _leaves_of(part, scope, path) or ()}


def _shown_key(subquery: Relation, inner: Relation, catalog: Catalog) -> list[Output]:
    """The columns in which a subquery shows the key of one of its tables, if it is grouped by more than that table."""
    shown = {each.origin: each for each in subquery.star}
    key = key_of(inner, catalog) or ()
    origins = [each.origin for each in key_of(subquery) or ()]
    if all(each and each.relation is inner for each in origins) or not shown.keys() >= set(key):
        return []
    return [shown[each] for each in key]


class _Fan:
    """What may be wrong with one aggregate."""

    def __init__(self, context: Context, grain: Grain, aggregate: Aggregate) -> None:
        self._context, self._grain, self._aggregate = context, grain, aggregate
        self._call = aggregate.call
        self._grouped = grain.places(aggregate.groups)

    @property
    def _written(self) -> str:
        return Probe(self._context, self._grain.query).quote(self._call)

    def _totals(self, look: Look, identity: Sequence[Wanted], *, may_sample: bool = True) -> tuple[Totals, bool]:
        """And whether they are of all rows. After a slow query the first are tried, as all may take too long."""
        most = _SAMPLE_ROWS if may_sample and look.took_ms > _SLOW_MS else 0
        totals = Totals(*look.figures(totals_sql(self._context, self._grain.query, self._aggregate, identity, most)))
        is_whole = not most or totals.joined_rows != most
        if not is_whole and not totals.repeats and look.took_ms < BUDGET_MS:
            return self._totals(look, identity, may_sample=False)
        return totals, is_whole

    def of_leaves(self, own: set[Path]) -> Suspicion | None:
        """For a value that belongs to the rows of these."""
        grain = self._grain
        single = grain.single(own, self._grouped)
        if single.issuperset(grain.leaves):
            return None
        # Where each group is one row, its count is that of its matches, and its average is true.
        is_each_group = own <= Grain(grain.query, self._context.catalog).single((), self._grouped)
        if is_each_group and _is_no_total(self._call):
            return None
        leaves = [leaf for leaf in grain.leaves if leaf in own]
        many = self._declared_many(single)
        culprit = name_of((many or self._others(single))[0])
        names = " and ".join(dict.fromkeys(map(name_of, leaves)))
        advice = self._count_advice() or f"Aggregate {culprit} in a subquery before the join, or test it with EXISTS."
        identity = [wanted for leaf in leaves for wanted in identity_of(leaf)]
        proved = f"A row of {names} can join several of {culprit}, and {self._written} then takes it for each. {advice}"
        return self._suspicion(identity, f"The join to {culprit}", names, advice, proved if many else "")

    def of_merged_rows(self) -> Suspicion | None:
        """For a table's column that a subquery groups by, beside that table's key and another table's column."""
        column = self._grain.query.scope.column(self._call.this)
        origin = column.origin if column else None
        if not column or not origin or not origin.table or not origin.relation:
            return None
        leaf = place_of(column).path
        key = _shown_key(leaf[-1], origin.relation, self._context.catalog)
        if not key:
            return None
        advice = f"Aggregate {origin.table.name} by itself, or group {name_of(leaf)} by its columns alone."
        identity: list[Wanted] = [(leaf, each) for each in key]
        return self._suspicion(identity, f"The join in {name_of(leaf)}", origin.table.name, advice)

    def _suspicion(
        self, identity: Sequence[Wanted], cause: str, names: str, advice: str, proved: str = ""
    ) -> Suspicion:
        def confirm(look: Look) -> str:
            totals, is_whole = self._totals(look, identity, may_sample=not proved)
            is_each_group = totals.groups == totals.own_rows and totals.groups >= _ENOUGH_GROUPS
            if not totals.repeats or (is_each_group and _is_no_total(self._call)):
                return ""
            own = f"{'' if is_whole else 'a sample of '}{rows(totals.own_rows)} of {names}"
            outcome = self._outcome(totals) if is_whole else _TAKES_AGAIN
            return f"{cause} turns {own} into {figure(totals.joined_rows)}, so {self._written} {outcome}. {advice}"

        return Suspicion(confirm, proved)

    def of_joined_rows(self) -> Suspicion | None:
        """`count(*)` counts the rows of whichever table is not repeated. Beside two lists of one row, none is."""
        grain = self._grain
        leaves, tables = grain.leaves, {table for _, table in grain.tables}
        joined = {place.path for pair in grain.equalities for place in pair}
        are_pairs_meant = len(tables) < len(grain.tables) or not joined.issuperset(leaves)
        if are_pairs_meant or not 2 < len(leaves) <= _MOST_LEAVES:
            return None
        if any(grain.is_unique([leaf], self._grouped) for leaf in leaves):
            return None
        guessed = Grain(grain.query, self._context.catalog)
        finest = sorted(leaves, key=lambda leaf: -len(guessed.single([leaf])))

        def confirm(look: Look) -> str:
            counts = []
            for leaf in finest:
                totals, is_whole = self._totals(look, identity_of(leaf))
                if not totals.repeats:
                    return ""
                counts.append(f"{rows(totals.own_rows)} of {name_of(leaf)}")
            taken = f"{figure(totals.joined_rows)} combinations, of {counts[0]} and {counts[1]}"
            return (
                f"The joins repeat the rows of every table, so {self._written} takes {taken}"
                f"{'' if is_whole else ', in a sample alone'}. Count one table's DISTINCT keys."
            )

        return Suspicion(confirm)

    def _others(self, single: set[Path]) -> list[Path]:
        """The other leaves. Those come first that are joined to one of these, and by no name of a key."""
        grain = self._grain
        pairs = [{one.path, other.path} for one, other in grain.equalities]
        beside = {leaf for pair in pairs if pair & single for leaf in pair}
        looked_up = Grain(grain.query, self._context.catalog).single(single)
        others = [leaf for leaf in grain.leaves if leaf not in single]
        return sorted(others, key=lambda leaf: (leaf in looked_up, leaf not in beside))

    def _declared_many(self, single: set[Path]) -> list[Path]:
        """The other leaves that refer to one of these by a foreign key, or by a part of their own key."""
        found = []
        for leaf, table in self._grain.tables:
            keys = [key.columns for key in table.foreign_keys] + [[name] for name in table.primary_key]
            if leaf not in single and any(self._leads_to(single, leaf, names) for names in keys):
                found.append(leaf)
        return found

    def _leads_to(self, targets: set[Path], leaf: Path, names: Sequence[str]) -> bool:
        equal = [self._grain.equal_to(Place(leaf, column)) for column in columns_named(leaf[-1], names)]
        return all(any(place.path in targets for place in places) for places in equal)

    def _outcome(self, totals: Totals) -> str:
        joined, own = totals.joined_sum, totals.own_sum
        if joined is None or own is None:  # A count, an interval or money.
            return _TAKES_AGAIN
        if isinstance(self._call, exp.Avg):
            joined, own = joined / totals.joined_rows, own / totals.own_rows
        overall = " over all groups" if self._aggregate.groups else ""
        return f"gives {figure(joined)}{overall}, where each row once gives {figure(own)}"

    def _count_advice(self) -> str:
        """For the count of a table's key."""
        column = self._grain.query.scope.column(self._call.this) if isinstance(self._call, exp.Count) else None
        place = place_of(column) if column else None
        if not place or place.is_computed or key_of(place.path[-1], self._context.catalog) != [place.column]:
            return ""
        return f"Write count(DISTINCT {Probe(self._context, self._grain.query).quote(self._call.this)})."
