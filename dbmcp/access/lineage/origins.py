"""The stored columns that a value is made of, and what the names in one place of a view can refer to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dbmcp.catalog.model import TableKey

Origins = frozenset[tuple[TableKey, str]]
NONE: Origins = frozenset()
UNSEEN: TableKey = ("", "")  # Stands for what cannot be looked into. Its columns are the reasons, and count as masked.
MADE: TableKey = ("", "\0")  # For columns of no table, such as a series. A join can hold one equal to a masked column.


class Unclear(Exception):
    """A view cannot be worked out. Its text says why, as `dbmcp check` prints it."""


class Field(NamedTuple):
    """A column of a table or a query. Without a name it stands for any number of columns that are not known."""

    name: str | None  # In lower case. Empty if the engine names it.
    origins: Origins = NONE


class Relation(NamedTuple):
    """An item of FROM."""

    name: str
    star: Sequence[Field]
    unstarred: Sequence[Field] = ()  # Can be named, but a star leaves them out.
    table: TableKey | None = None

    @property
    def fields(self) -> list[Field]:
        return [*self.star, *self.unstarred]


def merged(fields: Iterable[Field]) -> Origins:
    """What a value is made of that takes in all these."""
    return NONE.union(*(each.origins for each in fields))


def is_counted(fields: Iterable[Field]) -> bool:
    """Whether each of the columns has a known place."""
    return all(each.name is not None for each in fields)


@dataclass
class Scope:
    """The names of one query."""

    outer: "Scope | None" = None
    # None for an item that comes later in its list, which only some engines let an earlier one see.
    with_items: Mapping[str, Sequence[Field] | None] = field(default_factory=dict)
    relations: list[Relation] = field(default_factory=list)
    aliases: list[Field] = field(default_factory=list)
    windows: dict[str, Origins] = field(default_factory=dict)
    is_complete: bool = False  # While FROM is read, a name that is found here may still be an outer one.
    binds_late: bool = False  # The outer names of this WITH item are those of the place where it is used.

    def inner(self) -> "Scope":
        return Scope(self, self.with_items)

    def outwards(self) -> Iterator["Scope"]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def named(self, name: str) -> list[Relation]:
        return [each for scope in self.outwards() for each in scope.relations if each.name == name]

    def matching(self, qualifier: str, name: str, *, has_schema: bool = False) -> list[Field]:
        """Every column that the name may be. One that is in the query's own FROM rules out the others.

        Not so if a schema stands before the qualifier, as it may pick any of several tables of one name.
        """
        found: list[Field] = []
        for scope in self.outwards():
            relations = [each for each in scope.relations if qualifier in ("", each.name)]
            # If a function beside it had such a column too, the name would be ambiguous.
            having = [] if has_schema else _having_column(relations, name)
            found += _may_be_called(having or relations, name)
            if scope is self and self.is_complete and having:
                break
            if not qualifier:
                found += scope._aliases_called(name)
        return found

    def _aliases_called(self, name: str) -> list[Field]:
        return [each for each in self.aliases if each.name == name]


def _having_column(relations: Iterable[Relation], name: str) -> list[Relation]:
    return [relation for relation in relations if any(each.name == name for each in relation.fields)]


def _may_be_called(relations: Iterable[Relation], name: str) -> list[Field]:
    """Their columns of that name, and those whose names are not known."""
    return [each for relation in relations for each in relation.fields if each.name in (name, None)]
