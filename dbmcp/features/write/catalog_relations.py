"""Looks up the tables and routines that a write reaches, for a driver that cannot do so itself."""

from collections.abc import Mapping, Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import ForeignKey, Table, TableKey
from dbmcp.engine.changes.contract import Code, LiveRelation, Relations
from dbmcp.engine.driver import SqlConnection
from dbmcp.errors import InvalidArgument


class CatalogRelations(Relations):
    """Answers from a catalog that was found to be true during this call. It knows no routines."""

    cascades_fire_triggers = True
    drop_deletes_rows = False
    writes_joined_tables = True

    def __init__(self, catalog: Catalog, connection: SqlConnection) -> None:
        self._catalog = catalog
        self._connection = connection

    def relation(self, name: Sequence[str]) -> LiveRelation | None:
        catalog = self._catalog
        try:
            table = catalog.lookup(name[-2] if len(name) > 1 else None, name[-1], hidden_too=True)
        except InvalidArgument:
            return None
        if not table:
            return None
        details = self._connection.details(table)
        return LiveRelation(
            table,
            is_on_path=catalog.sql_name(table) == catalog.spell(table.name),
            triggers=[
                Code(f"trigger {trigger.name}", trigger.body or None, [table.schema], trigger.events)
                for trigger in details.triggers
                if trigger.enabled
            ],
            definition=details.definition,
            obstacle="" if table.transactional else "has no transactions",
        )

    def referrers(self, relation: LiveRelation) -> Sequence[tuple[TableKey, ForeignKey]]:
        return [(table.key, key) for table, key in self._catalog.every_referrer(relation.table.key)]

    def routines(self, names: Sequence[str]) -> Mapping[str, Sequence[Code]]:
        return {}

    def with_columns(self, relation: LiveRelation) -> Table:
        return relation.table

    def has_irreversible_tables(self) -> bool:
        return not self._catalog.all_transactional
