"""The tables that the policy is asked about, and the names that it cannot be sure of."""

from collections.abc import Collection, Sequence

from sqlglot import exp

from dbmcp.access.policy.refusals import closed
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.sql.classify import first_match
from dbmcp.sql.resolver.tables import CatalogTables, find_table
from dbmcp.sql.rules import Rules


class AllTables(CatalogTables):
    """With the hidden ones, as a name that may be a hidden table's must not pass for a WITH item's or an alias."""

    def find(self, parts: Sequence[exp.Expr]) -> Table | None:
        return find_table(parts, self.catalog, self.rules)

    def masked(self, table: Table) -> Collection[str]:
        return () if self.catalog.is_hidden(table) else self.catalog.masked(table)


def may_be_read_as_another(name: str, rules: Rules) -> bool:
    """Engines fold letters beyond ASCII in ways of their own, drop trailing spaces, and cut long names."""
    longest = rules.longest_name
    return not name.isascii() or name.endswith(" ") or (longest is not None and len(name) >= longest)


def user_table(parts: Sequence[exp.Expr], catalog: Catalog, rules: Rules) -> Table | None:
    """The table if there is one, hidden or not. Raises for a system table."""
    refuse_system_table(parts, catalog, rules)
    return find_table(parts, catalog, rules)


def refuse_system_table(parts: Sequence[exp.Expr], catalog: Catalog, rules: Rules) -> None:
    written = [part.name for part in parts]
    schema_names = [written[-2]] if len(written) > 1 else ["", *catalog.info.search_path[-1:]]
    if first_match(rules.system_tables, [f"{schema}.{written[-1]}" for schema in schema_names]):
        raise closed(f"The system catalog {'.'.join(written)}")
