"""Names the tables and the code that a write reaches, as far as the policy allows."""

from collections.abc import Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import TableKey
from dbmcp.engine.changes.contract import LiveRelation
from dbmcp.sql.names import spelling
from dbmcp.sql.rules import Rules


class Disclosure:
    def __init__(self, rules: Rules, catalog: Catalog | None) -> None:
        """`catalog` is None if there is no policy. A table that it lacks counts as hidden."""
        self._spell = spelling(rules)
        self._catalog = catalog
        self.has_policy = catalog is not None

    def name(self, relation: LiveRelation) -> str | None:
        """The shortest name that reaches it in SQL; None if it is hidden."""
        table = relation.table
        if self._catalog and not self._catalog.get(table.key):
            return None
        return ".".join(map(self._spell, [table.name] if relation.is_on_path else filter(None, table.key)))

    def shows(self, tables: Sequence[TableKey]) -> bool:
        return not self._catalog or all(map(self._catalog.get, tables))

    def hides(self, text: str) -> bool:
        return bool(self._catalog and self._catalog.mentions_hidden(text))

    def code(self, label: str) -> str:
        """It may belong to a hidden table."""
        return "a trigger or a routine" if self.has_policy else label

    def masked(self, relation: LiveRelation, columns: Sequence[str]) -> set[str]:
        """A row may be stored in any member, and a column may be newer than the catalog."""
        if not (catalog := self._catalog):
            return set()
        tables = list(filter(None, map(catalog.get, [relation.table.key, *relation.members])))
        known = {column.name for table in tables for column in table.columns}
        masked = {name for table in tables for name in catalog.masked(table)}
        return masked | {name for name in columns if name not in known and catalog.could_be_masked(name)}
