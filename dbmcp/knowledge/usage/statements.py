"""Reads the tables, columns and joins out of SQL. It imports sqlglot."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from dbmcp.catalog.model import Column, Table
from dbmcp.knowledge.usage.counts import Name, Side, Usage, UsedJoin
from dbmcp.knowledge.usage.texts import VERBS
from dbmcp.sql.classify import TransactionControl
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.logged import with_placeholders
from dbmcp.sql.parsing import parse
from dbmcp.sql.resolver import Output, Query, Scope, Tables, resolve
from dbmcp.sql.resolver.nodes import QUERIES, WRITES, conjuncts
from dbmcp.sql.rules import Rules
from dbmcp.sql.statements import read_statements

_VALUES = re.compile(r"'[^']*'|\b\d+\b")
_MARKER = re.compile(r"[?$%]|\.\.\.")
_BEFORE_A_VERB = re.compile(rf"\n(?={VERBS})", re.IGNORECASE)
_NO_STATEMENTS = (exp.Condition, exp.Alias, exp.Tuple, exp.Star)  # What sqlglot makes of a stray word or two.
_LONGEST = 100_000  # In characters.
_MOST_NODES = 50_000
_MOST_TOGETHER = 30  # A statement with more tables says little about any two.

Readings = Sequence[Output]  # All that one name may be.


class _Use(NamedTuple):
    tables: set[Name]
    columns: set[tuple[Name, str]]
    joins: set[UsedJoin]


class Learner:
    """A statement that differs only in its values counts again each time that its number doubles.

    So an application's hottest query does not drown the others, and is seldom parsed.
    """

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._seen: Counter[int] = Counter()  # By the hash of a text without its values.
        self._statements: dict[int, int] = {}  # How many such a text holds; 0 if it cannot be read.

    def learn(self, usage: Usage, text: str, calls: int = 1) -> None:
        if self._learn(usage, text, calls):
            return
        # The statements may lack their semicolons, or stand behind a damaged one.
        pieces = _BEFORE_A_VERB.split(text.strip())
        for piece in pieces:
            if len(pieces) == 1 or not self._learn(usage, piece, calls):
                usage.skipped += 1

    def _learn(self, usage: Usage, text: str, calls: int) -> bool:
        """False if it cannot be read."""
        shape = hash(_VALUES.sub("?", text))
        before = self._seen[shape]
        self._seen[shape] += calls
        weight = (before + calls).bit_length() - before.bit_length()
        if weight and self._statements.get(shape) != 0:
            uses = _uses(text, self._rules)
            self._statements[shape] = len(uses)
            for use in uses:
                _count(usage, use, weight)
        usage.read += self._statements.get(shape, 0)
        return bool(self._statements.get(shape))


def _count(usage: Usage, use: _Use, weight: int) -> None:
    for name in use.tables:
        counts = usage.of(name)
        counts.statements += weight
        if len(use.tables) <= _MOST_TOGETHER:
            counts.companions.update(dict.fromkeys(use.tables - {name}, weight))
    for name, column in use.columns:
        usage.of(name).columns[column] += weight
    for join in use.joins:
        for name in {name for left, _ in join for name, _ in left}:
            usage.of(name).joins[join] += weight


def _uses(text: str, rules: Rules) -> list[_Use]:
    """One for each statement, and none if any cannot be read."""
    if len(text) > _LONGEST:
        return []
    try:
        if _MARKER.search(text):
            text = with_placeholders(text, tokenize(text, rules.lexicon))
        uses = []
        for statement in read_statements(text, rules, parse=False):
            roots = parse(statement, max_nodes=_MOST_NODES).roots
            root = roots[0] if len(roots) == 1 else None
            if root is None or isinstance(root, _NO_STATEMENTS):
                return []
            uses.append(_use(root, rules))
        return uses
    except TransactionControl:
        return [_Use(set(), set(), set())]
    except Exception:  # Anything may stand in a history, and the error would quote it.
        return []


class _AnyTables(Tables):
    """Every table exists, and has every column that the statement names."""

    def __init__(self, root: exp.Expr) -> None:
        names = {node.name.lower() for node in root.find_all(exp.Column)}
        for join in root.find_all(exp.Join):
            names.update(name.name.lower() for name in join.args.get("using") or ())
        self._columns = [Column(name, "") for name in sorted(names - {"*"})]

    def find(self, parts: Sequence[exp.Expr]) -> Table:
        schema, name = ["", *(part.name.lower() for part in parts)][-2:]
        return Table(schema, name, columns=self._columns)


def _use(root: exp.Expr, rules: Rules) -> _Use:
    use = _Use(set(), set(), set())
    node = root.expression if isinstance(root, exp.Create) else root
    if not isinstance(node, QUERIES + WRITES):
        return use
    for query in resolve(node, _AnyTables(node), rules).walk():
        use.tables.update(relation.table.key for relation in query.relations if relation.table)
        for each, scope in query.nodes():
            use.columns.update(_side(_readings(each, scope)))
        use.joins.update(_joins(query))
    return use


def _readings(node: exp.Expr, scope: Scope) -> Readings:
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
        return scope.readings(node)
    return ()


def _side(readings: Readings) -> Side:
    origins = [origin for reading in readings for origin in reading.origins]
    return tuple(dict.fromkeys((origin.table.key, origin.lower_name) for origin in origins if origin.table))


def _joins(query: Query) -> Iterator[UsedJoin]:
    yield from _grouped(_equalities(query.conditions, query.scope))
    for join in query.joins:
        equalities = _equalities(conjuncts(join.condition), join.scope)
        if join.node.method != "NATURAL":  # It would be on every column.
            equalities += [
                (_called(name, join.left_columns), _called(name, join.right_columns)) for name in join.shared
            ]
        yield from _grouped(equalities)


def _equalities(conditions: Sequence[exp.Expr], scope: Scope) -> list[tuple[Readings, Readings]]:
    """Unlike `Query.equalities`, with every reading of a name, as only the catalog can tell which is meant."""
    pairs = []
    for condition in conditions:
        if isinstance(condition, exp.EQ):
            pairs.append((_readings(condition.this, scope), _readings(condition.expression, scope)))
        elif isinstance(condition, exp.In) and (inner := condition.args.get("query")):
            pairs.append((_readings(condition.this, scope), scope.subquery(inner).columns[:1]))
    return pairs


def _grouped(equalities: Sequence[tuple[Readings, Readings]]) -> list[UsedJoin]:
    """Those between the same two items of FROM make one join. Where a name's item is not known, all stay together."""
    stored = [(left, right) for left, right in equalities if _side(left) and _side(right)]
    if any(len(left) > 1 or len(right) > 1 for left, right in stored):
        return [tuple((_side(left), _side(right)) for left, right in stored)]
    grouped: dict[object, list[tuple[Side, Side]]] = defaultdict(list)
    for left, right in stored:
        own, other = left[0].relation, right[0].relation
        if (other, own) in grouped:
            grouped[other, own].append((_side(right), _side(left)))
        elif own is not other:
            grouped[own, other].append((_side(left), _side(right)))
    return list(map(tuple, grouped.values()))


def _called(name: str, columns: Sequence[Output]) -> Readings:
    return [column for column in columns if column.lower_name == name]
