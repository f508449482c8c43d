"""What the names in one query can refer to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from dbmcp.access.policy.findings import Walked
from dbmcp.access.policy.outputs import Output, first_masked
from dbmcp.access.policy.tree import Tree
from dbmcp.catalog.catalog import Catalog
from dbmcp.sql.rules import Rules


class Context(NamedTuple):
    """What is the same throughout a statement."""

    tree: Tree
    catalog: Catalog
    rules: Rules
    # `lineage.walk_query`, for the modules that it calls: they meet nested queries, and cannot import it.
    walk_query: Callable[[exp.Expr, "Scope"], Walked]


@dataclass(frozen=True)
class Relation:
    """An item of FROM."""

    name: str
    star: Sequence[Output]  # The columns that a star takes.
    # False where the engine may see other columns under this name, so that finding one here proves nothing.
    certain: bool = True
    unstarred: Sequence[Output] = ()  # Can be named, but a star leaves them out.

    @cached_property
    def columns(self) -> list[Output]:
        """All that can be named."""
        return [*self.star, *self.unstarred]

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


class WithItem(NamedTuple):
    """A query that a WITH list names."""

    columns: Sequence[Output]
    certain: bool = True  # False where engines differ on whether the name is this item's or a table's.
    spelled: str = ""  # Its name, as the engine would compare a table's.


@dataclass(frozen=True)
class Scope:
    """The names that one place in a statement can see. A step that brings more into sight makes a new scope."""

    context: Context
    outer: "Scope | None" = None
    with_items: Mapping[str, WithItem] = field(default_factory=dict)
    relations: Sequence[Relation] = ()
    star: Sequence[Output] = ()  # What a bare `*` gives.
    aliases: Sequence[Output] = ()  # Those of the select list.
    # While FROM is read, a name may not yet see all the relations here, and can then be an outer one's.
    complete: bool = False
    assigned: frozenset[int] = frozenset()  # The columns that a write sets and does not read, by their nodes' ids.

    def inner(self) -> "Scope":
        """The scope of a query that stands in this one."""
        return Scope(self.context, self, self.with_items, assigned=self.assigned)

    def adding(self, *relations: Relation) -> "Scope":
        """This scope with more items in its FROM."""
        return replace(self, relations=(*self.relations, *relations))

    def outwards(self) -> Iterator["Scope"]:
        """This scope, and then each one around it."""
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def named(self, name: str) -> list[Relation]:
        """The relations of that name in any letter case, here and further out."""
        return [each for scope in self.outwards() for each in scope.relations if each.name.lower() == name.lower()]

    @property
    def masked(self) -> str:
        """The first masked column of this query's own relations, if they have one."""
        return next((relation.masked for relation in self.relations if relation.masked), "")

    def candidates(self, qualifier: str | None, name: str) -> list[Output]:
        """Every column that the name may be. Only an exact match in its own query rules out those further out."""
        found: list[Output] = []
        for scope in self.outwards():
            settled = False
            for relation in scope.relations:
                if qualifier is None or relation.name.lower() == qualifier.lower():
                    columns = relation.matching(name)
                    found += columns
                    exact = qualifier in (None, relation.name) and any(column.name == name for column in columns)
                    settled |= exact and relation.certain
            if settled and scope is self and scope.complete:
                break
        return found
