"""What a PostgreSQL connection tells of its database and its login."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from dbmcp.plugin import Details, Mode, ServerInfo, SqlConnection, Table
from dbmcp.plugin.indexes import Recorded, Statistics
from dbmcp.plugin.objects import ObjectReader

from . import access, catalog, details, privileges, sampling, storage
from .catalog_version import catalog_version
from .reader import CatalogReader

if TYPE_CHECKING:
    from dbmcp.plugin.lineage import DefinitionsReader


class PostgreSQLIntrospection(SqlConnection):
    @cached_property
    def catalog_reader(self) -> CatalogReader:
        return CatalogReader(self)

    def info(self) -> ServerInfo:
        return catalog.info(self.catalog_reader)

    def definitions_reader(self) -> "DefinitionsReader":
        from .lineage import PostgreSQLDefinitions

        return PostgreSQLDefinitions(self.catalog_reader)

    def view_queries(self, views: Sequence[Table]) -> dict[tuple[str, str], str | None]:
        from .lineage import PostgreSQLDefinitions

        return PostgreSQLDefinitions(self.catalog_reader).views()

    def frequent_queries(self, namesakes: Callable[[str], Sequence[Table]], limit: int) -> list[tuple[str, int]]:
        from .statement_log import frequent_queries

        return frequent_queries(self.catalog_reader, namesakes("pg_stat_statements"), limit)

    def tables(self) -> list[Table]:
        return catalog.tables(self.catalog_reader)

    def details(self, table: Table) -> Details:
        return details.details(self.catalog_reader, table)

    def object_reader(self) -> ObjectReader:
        from .objects import PostgreSQLObjects

        return PostgreSQLObjects(self.catalog_reader)

    def catalog_version(self, *, names_only: bool) -> Hashable | None:
        return catalog_version(self.catalog_reader, names_only=names_only)

    def row_estimates(self) -> dict[tuple[str, str], int]:
        return storage.row_estimates(self.catalog_reader)

    def filtered_tables(self) -> list[tuple[str, str]]:
        return access.filtered_tables(self.catalog_reader)

    def spread_sample(self, table: Table, select_list: str, rows: int) -> str | None:
        return sampling.spread_sample(self.catalog_reader, table, select_list, rows)

    def statistics(self, table: Table, conditions: Sequence[str]) -> Statistics:
        from .indexing import statistics

        return statistics(self.catalog_reader, table, conditions)

    def costliest_queries(self, limit: int) -> Sequence[Recorded]:
        from .indexing import costliest_queries

        return costliest_queries(self.catalog_reader, limit)

    def excess_privileges(self, mode: Mode) -> list[str] | None:
        return privileges.excess(self.catalog_reader, mode)

    def tighter_login(self, mode: Mode) -> list[str]:
        return privileges.grants(self.catalog_reader, mode)
