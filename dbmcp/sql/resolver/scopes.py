"""What the names in one place of a statement can refer to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from sqlglot import exp

from dbmcp.catalog.model import Table
from dbmcp.sql.resolver.nodes import compared
from dbmcp.sql.resolver.outputs import Output, first_masked
from dbmcp.sql.resolver.tables import Tables
from dbmcp.sql.rules import Rules

if TYPE_CHECKING:
    from dbmcp.sql.resolver.query import Query

RelationKind = Literal[
    "table",  # Or a view.
    "with",
    "derived",
    "function",  # Or VALUES, UNNEST and the like.
    "missing",  # A name that is no known table's.
    "brackets",  # Around a join or a derived table, whose own relations are in scope too.
    "result",  # What the ORDER BY of a set operation sees.
    "row",  # Another name for the row of a write, such as NEW.
]


@dataclass(eq=False)
class Context:
    """What is the same throughout a statement, with the views that it reads."""

    tables: Tables
    rules: Rules
    wary: bool
    # For the modules that meet nested queries, and cannot import the one that resolves them.
    resolve: Callable[[exp.Expr, "Scope"], "Query"]
    subqueries: dict[tuple[int, int], "Query"] = field(default_factory=dict)
    views: int = 0  # How many have been looked into.


@dataclass(eq=False)
class WithItem:
    """A query that a WITH list names."""

    node: exp.Expr
    name: str  # As `with_key` gives it.
    columns: Sequence[Output]
    query: "Query | None" = None  # None where it is named before its end: in its own body, or in an earlier item.
    certain: bool = True  # False where engines differ on whether the name is this item's or a table's.
    is_recursion: bool = False  # It is named in a later arm of its own UNION.
    shadows: "WithItem | None" = None  # The item of the same name in an outer list.


@dataclass(eq=False)
class Relation:
    """One item of FROM. Where a name may be a table's or a WITH item's, it has both, and the table's columns."""

    kind: RelationKind
    name: str  # Its alias or its own name, as the engine compares it. It may be empty.
    star: Sequence[Output]  # The columns that a star takes.
    unstarred: Sequence[Output] = ()  # Can be named, but a star leaves them out.
    # False where the engine may see other columns under this name, so that finding one here proves nothing.
    certain: bool = True
    table: Table | None = None
    with_item: WithItem | None = None
    query: "Query | None" = None  # Behind a derived table or a view. All uses of a WITH item share one.
    node: exp.Expr = field(init=False)  # These three are set for what is written in a FROM.
    scope: "Scope" = field(init=False, repr=False)  # What its arguments can see.
    unaliased: Sequence[Output] = ()  # `star`, before an alias renamed any of it.

    @cached_property
    def columns(self) -> list[Output]:
        """All that can be named."""
        return [*self.star, *self.unstarred]

    @property
    def unknown(self) -> list[Output]:
        """What stands for its columns that are not known."""
        return [column for column in self.star if column.name is None]

    @cached_property
    def masked(self) -> str:
        """Its first masked column, if it has one."""
        return first_masked(self.columns)

    @cached_property
    def _by_name(self) -> dict[str, list[Output]]:
        found: dict[str, list[Output]] = {}
        for column in self.columns:
            found.setdefault(column.lower_name, []).append(column)
        return found

    @cached_property
    def _repeated_masks(self) -> list[Output]:
        return [column for same in self._by_name.values() if len(same) > 1 for column in same if column.masked]

    def matching(self, name: str) -> list[Output]:
        """In any letter case. Engines tell two columns of one name apart with a suffix: `email_1`, `email:1`."""
        lower = name.lower()
        suffixed = [column for column in self._repeated_masks if lower.startswith(column.lower_name)]
        return self._by_name.get(lower, []) + suffixed


@dataclass(eq=False, slots=True)
class Scope:
    """The names that one place in a statement can see. A step that brings more into sight makes a new scope."""

    context: Context
    outer: "Scope | None" = None
    with_items: Mapping[str, WithItem] = field(default_factory=dict)
    view: int = 0  # Which use of a view it is in, counted from 1. One tree may serve several uses.
    relations: Sequence[Relation] = ()
    star: Sequence[Output] = ()  # What a bare `*` gives.
    aliases: Sequence[Output] = ()  # Those of the select list.
    # While FROM is read, a name may not yet see all the relations here, and can then be an outer one's.
    complete: bool = False
    binds_late: bool = False  # The outer names of this WITH item are those of the place where it is used.

    def inner(self) -> "Scope":
        """The scope of a query that stands in this one."""
        return Scope(self.context, self, self.with_items, self.view)

    def copy(self) -> "Scope":
        """For a step to change. It is several times as fast as `dataclasses.replace`."""
        seen = self.relations, self.star, self.aliases
        return Scope(self.context, self.outer, self.with_items, self.view, *seen, self.complete, self.binds_late)

    def adding(self, *relations: Relation) -> "Scope":
        """This scope with more items in its FROM."""
        scope = self.copy()
        scope.relations = (*self.relations, *relations)
        return scope

    def outwards(self) -> Iterator["Scope"]:
        """This scope, and then each one around it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def subquery(self, node: exp.Expr) -> "Query":
        """A query that stands in an expression here. It is resolved when it is first asked for."""
        known, key = self.context.subqueries, (id(node), self.view)
        if key not in known:
            known[key] = self.context.resolve(node, self)
        return known[key]

    def named(self, name: str) -> list[Relation]:
        """The relations of that name in any letter case, here and further out."""
        return [each for scope in self.outwards() for each in scope.relations if each.name.lower() == name.lower()]

    @property
    def masked(self) -> str:
        """The first masked column of this query's own relations, if they have one."""
        return next((relation.masked for relation in self.relations if relation.masked), "")

    def column(self, node: exp.Expr) -> Output | None:
        """The likeliest meaning of a name: the nearest relation's column, or else an alias of the select list.

        None if the name is unknown, or the node is anything but a name. For a column of USING it is the left one.
        """
        while isinstance(node, exp.Paren):
            node = node.this
        if not isinstance(node, exp.Column) or isinstance(node.this, exp.Star):
            return None
        found = self.readings(node)
        if not found and not node.table:
            found = self.aliases_called(node.name)
        if len(found) > 1:
            found = _likeliest(found, node, self.context.rules)
        return found[0] if found else None

    def readings(self, node: exp.Column) -> list[Output]:
        """Every column of a relation that the name may be, the nearest first."""
        rules = self.context.rules
        qualifier = compared(node.args["table"], rules) if node.table else None
        return self.candidates(qualifier, compared(node.this, rules))

    def candidates(self, qualifier: str | None, name: str) -> list[Output]:
        """The same for a name that is given as the engine compares it. A sure one in its own query ends the search."""
        found: list[Output] = []
        for scope in self.outwards():
            settled = False
            for relation in scope._qualified(qualifier):
                if columns := relation.matching(name):
                    found += columns
                    settled = settled or self._is_sure(relation, columns, qualifier, name)
            if settled and scope is self and scope.complete:
                break
        return found

    def _is_sure(self, relation: Relation, columns: Sequence[Output], qualifier: str | None, name: str) -> bool:
        if not self.context.wary:
            return True
        is_exact = qualifier in (None, relation.name) and any(column.name == name for column in columns)
        return is_exact and relation.certain

    def _qualified(self, qualifier: str | None) -> Sequence[Relation]:
        if qualifier is None:
            return self.relations
        return [relation for relation in self.relations if relation.name.lower() == qualifier.lower()]

    def possible(self, qualifier: str | None, name: str, *, has_schema: bool = False) -> list[Output]:
        """The candidates, with the aliases and the unknown columns that the name may also be.

        A schema before the qualifier may pick any of several tables of one name, so then none rules out another.
        """
        found: list[Output] = []
        for scope in self.outwards():
            relations = scope._qualified(qualifier)
            # If a function beside it had such a column too, the name would be ambiguous.
            having = [] if has_schema else [relation for relation in relations if relation.matching(name)]
            for relation in having or relations:
                found += [*relation.matching(name), *relation.unknown]
            if having and scope is self and scope.complete:
                break
            if qualifier is None:
                found += scope.aliases_called(name)
        return found

    def aliases_called(self, name: str) -> list[Output]:
        """Those of this query's select list, in any letter case."""
        return [alias for alias in self.aliases if alias.lower_name == name.lower()]


def _likeliest(found: list[Output], node: exp.Column, rules: Rules) -> list[Output]:
    """Those in the schema that is written, if one is. Two columns of one relation may differ only in their case."""
    if node.db:
        found = [each for each in found if each.table and each.table.schema.lower() == node.db.lower()] or found
    name = compared(node.this, rules)
    return [each for each in found if each.relation is found[0].relation and each.name == name] or found
