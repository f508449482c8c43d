"""Takes out of descriptions what a policy or a role keeps from the caller."""

import re
from collections.abc import Iterable

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.description import Description
from dbmcp.catalog.granted import GrantedCatalog
from dbmcp.catalog.model import Table, TableKey
from dbmcp.gate.object_reading import names_hidden
from dbmcp.gate.redaction.masked_constants import without_constants
from dbmcp.gate.request import Request
from dbmcp.system.secrets import HIDDEN

_STRING = re.compile(r"'(?:[^']|'')*'")
_ABOUT_OTHERS = ("policy", "default privilege")  # These name other users.


class Screen:
    """One source's policy. It can be held to another source's descriptions too, so that both lose the same."""

    def __init__(self, request: Request, catalog: Catalog, home: str) -> None:
        self._request = request
        self._catalog = catalog
        self._home = home
        self._has_role = isinstance(catalog, GrantedCatalog)

    def shown(self, objects: Iterable[Description], home: str, *, is_own: bool) -> list[Description]:
        """`home` is that of the objects' database."""
        return [self._censored(each, home) for each in objects if self.shows(each, home, is_own=is_own)]

    def _key(self, key: TableKey, home: str) -> TableKey:
        return (self._home, key[1]) if key[0] == home else key

    def _table(self, each: Description, home: str) -> Table | None:
        return self._catalog.get(self._key(each.table_key, home)) if each.table_key else None

    def shows(self, each: Description, home: str, *, is_own: bool = True) -> bool:
        if self._has_role and (each.type in _ABOUT_OTHERS or not each.is_granted):
            return False
        keys = filter(None, [each.table_key, each.refers_to and each.refers_to.target])
        if any(self._hides(self._key(key, home), is_own=is_own) for key in keys):
            return False
        table = self._table(each, home)
        if each.type == "column":
            return not (table and self._has_role and self._withholds(table, each.name))
        if table and self._has_role and each.table and self._withholds_columns(each, table):
            return False
        is_table = each.table_key == (each.schema, each.name)
        return is_table or not names_hidden(self._catalog, f"{each.name} {each.arguments or ''}", table)

    def _withholds(self, table: Table, column: str) -> bool:
        is_listed = any(each.name == column for each in table.columns)
        return not is_listed and self._catalog.withholds_from(column, [table])

    def _withholds_columns(self, each: Description, table: Table) -> bool:
        """The name of an index or a constraint often holds those of its columns."""
        text = each.definition or ""
        if each.refers_to and (target := self._catalog.get(each.refers_to.target)):
            return self._catalog.withholds_from(text, [table, target])
        return names_hidden(self._catalog, text, table)

    def _hides(self, key: TableKey, *, is_own: bool) -> bool:
        if self._catalog.get(key):
            return False
        if is_own or any(map(self._catalog.is_hidden, self._catalog.namesakes(key[1]))):
            return True
        return self._request.source.visibility.hides([Table(*key)])

    def _censored(self, each: Description, home: str) -> Description:
        table = self._table(each, home)
        comment = each.comment
        if comment and self._catalog.withholds_from(comment, [table] if table else []):
            comment = None
        privileges = None if self._has_role else each.privileges
        return each._replace(definition=self._definition(each, table), comment=comment, privileges=privileges)

    def _definition(self, each: Description, table: Table | None) -> str | None:
        text = each.definition
        if not text or text == each.data_type:
            return text
        if names_hidden(self._catalog, text, table):
            return None
        if each.type == "column" and self._is_masked(each, table):
            before_default, default, _ = text.partition("DEFAULT ")
            text = _STRING.sub(HIDDEN, before_default) + (default and default + HIDDEN)
        return without_constants(text, self._request, self._catalog, table)

    def _is_masked(self, column: Description, table: Table | None) -> bool:
        if table and column.name in self._catalog.masked(table):
            return True
        return bool(self._request.source.visibility.masked([Table(column.schema, column.table)], [column.name]))
