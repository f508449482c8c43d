"""The tables and views that are hidden because they show the rows of a denied table.

A view that only may, as it cannot be looked into, is masked instead.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from sqlglot import exp

from dbmcp.access.lineage.assignments import statements
from dbmcp.access.lineage.origins import Unclear
from dbmcp.access.lineage.routines import Routines, Secret
from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.text import Text
from dbmcp.access.lineage.uses import Names, Uses
from dbmcp.catalog.model import Table, TableKey
from dbmcp.catalog.visibility import Follower, Visibility


def tables_secret(schema: Schema, is_secret: Callable[[Table], bool]) -> Secret:
    """For the rule on routines: a body reads such a table if it names it."""

    def is_read_by(body: Text) -> bool:
        return is_spelled_in(body) and any(map(is_secret, tables_named(schema, body)))

    def is_spelled_in(text: Text) -> bool:
        return any(map(is_secret, schema.spelled(text)))

    return Secret(is_read_by, is_spelled_in)


def tables_named(schema: Schema, text: Text) -> set[Table]:
    """By its tokens. A table's name that is no column's counts wherever it stands."""
    names = Names(schema, text, lambda _: ())
    tables = {table for tokens in statements(text.tokens) for table in Uses(tokens, names).tables}
    others = text.names - {table.name.lower() for table in tables}
    others -= {column.name.lower() for table in tables for column in table.columns}
    return tables.union(schema.named(others))


class Followers:
    """Works out what is hidden with the denied tables. A view is parsed only if it spells the name of one."""

    def __init__(self, schema: Schema, routines: Routines, visibility: Visibility) -> None:
        self._schema = schema
        self._routines = routines
        self._visibility = visibility
        self._denied = {key for key, table in schema.tables.items() if visibility.denies(schema.family(table))}
        self._found: dict[TableKey, Follower] = {}
        self._tables_read = cache(partial(tables_read, schema))
        self._secret = tables_secret(schema, self._is_denied)

    def find(self) -> dict[TableKey, Follower]:
        if self._schema.definitions.parents_show_heirs:
            self._add_parents()
        pending = self._views_to_examine()
        while found := {view.key: follower for view in pending if (follower := next(self._reasons(view), None))}:
            self._found |= found
            self._add_storage_of(found)
            pending = [view for view in pending if view.key not in found]
        return self._found

    def _views_to_examine(self) -> list[Table]:
        views = [self._schema.tables[key] for key in self._schema.views]
        return [view for view in views if not self._is_denied(view) and not self._visibility.publishes(view)]

    def _add_storage_of(self, views: Iterable[TableKey]) -> None:
        """The tables in which a full-text table keeps its words."""
        for key in views:
            for heir in self._schema.heirs.get(key, ()):
                self._found[heir.key] = Follower(f"it stores {key[1]}", key)

    def _is_denied(self, table: Table) -> bool:
        return table.key in self._denied or table.key in self._found

    def _add_parents(self) -> None:
        for key in sorted(self._denied):
            heir, *parents = self._schema.family(self._schema.tables[key])
            for parent in parents:
                if not self._is_denied(parent):
                    self._found[parent.key] = Follower(f"it shows the rows of {heir.name}", key)

    def _reasons(self, view: Table) -> Iterator[Follower]:
        text = self._schema.views[view.key]
        if self._secret.is_spelled_in(text) or self._visibility.denies_among(text.words):
            for table in self._tables_read(view):
                is_unlisted = table.key not in self._schema.tables
                if self._is_denied(table) or (is_unlisted and self._visibility.denies([table])):
                    yield Follower(f"it reads {table.name}", table.key)
        if self._routines.may_be_called_in(text):
            for name in sorted(self._routines.suspects(text, self._secret, only_if_spelled=True)):
                yield Follower(f"it calls {name}, which may read a denied table")


def tables_read(schema: Schema, view: Table) -> list[Table]:
    """Those that a view names. One that the catalog lacks has no columns: the login may not be shown it."""
    text = schema.views[view.key]
    try:
        root, _ = text.tree()
    except Unclear:
        return sorted(schema.spelled(text), key=lambda table: table.key)
    tables = _tables_in_tree(schema, view, root)
    if any(node.args.get("field") for node in root.find_all(exp.In)):  # `x IN table`
        tables += tables_named(schema, text)
    return tables


def _tables_in_tree(schema: Schema, view: Table, root: exp.Expr) -> list[Table]:
    with_items = {item.alias.lower() for item in root.find_all(exp.CTE)}
    tables = []
    for node in root.find_all(exp.Table):
        if not isinstance(node.this, exp.Identifier):  # To some engines `docs('word')` is a table.
            tables += schema.named([node.this.name.lower()] if node.this else [])
        elif table := schema.find(view.schema, node.parts):
            tables.append(table)
        elif node.name.lower() not in with_items:
            tables.append(Table(node.db or view.schema, node.name))
    return tables
