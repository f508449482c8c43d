"""Takes out of descriptions what a policy or a role keeps from the caller."""

import re
from collections.abc import Iterable

from dbmcp.access.view import CallerView
from dbmcp.catalog.description import Description
from dbmcp.catalog.model import Table, TableKey
from dbmcp.system.secrets import HIDDEN

_STRING = re.compile(r"'(?:[^']|'')*'")
_ABOUT_OTHERS = ("policy", "default privilege")  # These name other users.


class Screen:
    """Holds descriptions to one source's view. They can be another source's too, so that both lose the same."""

    def __init__(self, view: CallerView, home: str) -> None:
        self._view = view
        self._catalog = view.catalog
        self._home = home

    def shown(self, objects: Iterable[Description], home: str, *, is_own: bool) -> list[Description]:
        """`home` is that of the objects' database."""
        return [self._censored(each, home) for each in objects if self.shows(each, home, is_own=is_own)]

    def _key(self, key: TableKey, home: str) -> TableKey:
        return (self._home, key[1]) if key[0] == home else key

    def _table(self, each: Description, home: str) -> Table | None:
        return self._catalog.get(self._key(each.table_key, home)) if each.table_key else None

    def shows(self, each: Description, home: str, *, is_own: bool = True) -> bool:
        if self._view.has_role and (each.type in _ABOUT_OTHERS or not each.is_granted):
            return False
        keys = filter(None, [each.table_key, each.refers_to and each.refers_to.target])
        if any(self._hides(self._key(key, home), is_own=is_own) for key in keys):
            return False
        table = self._table(each, home)
        if each.type == "column":
            return not (table and self._view.has_role and self._withholds(table, each.name))
        if table and self._view.has_role and each.table and self._withholds_columns(each, table):
            return False
        is_table = each.table_key == (each.schema, each.name)
        return is_table or not self._view.withholds_definition(f"{each.name} {each.arguments or ''}", table)

    def _withholds(self, table: Table, column: str) -> bool:
        is_listed = any(each.name == column for each in table.columns)
        return not is_listed and self._view.withholds(column, [table])

    def _withholds_columns(self, each: Description, table: Table) -> bool:
        """The name of an index or a constraint often holds those of its columns."""
        text = each.definition or ""
        if each.refers_to and (target := self._catalog.get(each.refers_to.target)):
            return self._view.withholds(text, [table, target])
        return self._view.withholds_definition(text, table)

    def _hides(self, key: TableKey, *, is_own: bool) -> bool:
        if self._view.shows([key]):
            return False
        return is_own or self._view.hides_namesake(key[1]) or self._view.hides(Table(*key))

    def _censored(self, each: Description, home: str) -> Description:
        table = self._table(each, home)
        comment = each.comment
        if comment and self._view.withholds(comment, [table] if table else []):
            comment = None
        privileges = None if self._view.has_role else each.privileges
        return each._replace(definition=self._definition(each, table), comment=comment, privileges=privileges)

    def _definition(self, each: Description, table: Table | None) -> str | None:
        text = each.definition
        if not text or text == each.data_type:
            return text
        if self._view.withholds_definition(text, table):
            return None
        if each.type == "column" and self._is_masked(each, table):
            before_default, default, _ = text.partition("DEFAULT ")
            text = _STRING.sub(HIDDEN, before_default) + (default and default + HIDDEN)
        return self._view.without_constants(text, table)

    def _is_masked(self, column: Description, table: Table | None) -> bool:
        if table and column.name in self._view.masks(table):
            return True
        return self._view.has_mask_named((column.schema, column.table), column.name)
