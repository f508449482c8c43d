"""How the resolver learns of tables."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence

from sqlglot import exp

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import ServerInfo, Table
from dbmcp.settings.mask_forms import Form
from dbmcp.sql.names import fold
from dbmcp.sql.resolver.nodes import compared
from dbmcp.sql.rules import Rules


class Tables(ABC):
    """The tables that a statement can name."""

    @abstractmethod
    def find(self, parts: Sequence[exp.Expr]) -> Table | None:
        """The table that the parts of a dotted name stand for."""

    def masked(self, table: Table) -> Collection[str]:
        """The columns for which `Output.masked` is set."""
        return ()

    def forms(self, table: Table) -> Mapping[str, Form]:
        """Those of the masked columns that show more than asterisks."""
        return {}

    def definition(self, view: Table) -> exp.Expr | None:
        """The tree of a view's query or of its CREATE VIEW. With None, the view is taken for a table."""
        return None


class CatalogTables(Tables):
    """Those that a catalog shows, found as the engine would find them. With `definition`, views are looked into."""

    def __init__(
        self, catalog: Catalog, rules: Rules, definition: Callable[[Table], exp.Expr | None] | None = None
    ) -> None:
        self.catalog = catalog
        self.rules = rules
        self._definition = definition

    def find(self, parts: Sequence[exp.Expr]) -> Table | None:
        table = find_table(parts, self.catalog, self.rules)
        return None if table is None or self.catalog.is_hidden(table) else table

    def masked(self, table: Table) -> Collection[str]:
        return self.catalog.masked(table)

    def forms(self, table: Table) -> Mapping[str, Form]:
        return self.catalog.forms(table)

    def definition(self, view: Table) -> exp.Expr | None:
        return self._definition(view) if self._definition else None


def find_table(parts: Sequence[exp.Expr], catalog: Catalog, rules: Rules) -> Table | None:
    """The table if there is one, hidden or not."""
    *qualifiers, name = [compared(part, rules) for part in parts]
    namesakes = by_schema(catalog.namesakes(parts[-1].name), name, rules)
    if qualifiers and not _is_a_schema(qualifiers, namesakes, catalog, rules):
        qualifiers = without_database(qualifiers, catalog.info, rules)
    if len(qualifiers) > 1:
        return None
    schemas = qualifiers or [stored(schema, rules) for schema in catalog.info.search_path]
    return next((namesakes[schema] for schema in schemas if schema in namesakes), None)


def stored(name: str, rules: Rules) -> str:
    """A name of the catalog, in the form in which the engine compares it."""
    return fold(name, quoted=True, rules=rules)


def by_schema(tables: Sequence[Table], name: str, rules: Rules) -> dict[str, Table]:
    """Those of the tables that have this name, by their schemas. All names are as the engine compares them."""
    return {stored(table.schema, rules): table for table in tables if stored(table.name, rules) == name}


def without_database(qualifiers: list[str], info: ServerInfo, rules: Rules) -> list[str]:
    return qualifiers[1:] if qualifiers[:1] == [stored(info.database, rules)] else qualifiers


def _is_a_schema(qualifiers: list[str], schemas: Collection[str], catalog: Catalog, rules: Rules) -> bool:
    """A name that stands alone is a schema's before it is the database's."""
    if len(qualifiers) != 1:
        return False
    return qualifiers[0] in schemas or any(qualifiers[0] == stored(each, rules) for each in catalog.schemas)
