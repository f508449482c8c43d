"""The optional part for health: a check is a method with its name."""

from dbmcp.plugin.health import Checkup, Finding, spelling

from . import catalog


class LedgerCheckup(Checkup):
    def __init__(self, connection):
        super().__init__(connection)
        self._spell = spelling(connection.rules)

    def missing_primary_keys(self):
        for table in self.connection.tables():
            if not table.is_view and not table.primary_key:
                yield Finding("info", self._spell(table.name), "It has no primary key.", tables=[table.key])

    def duplicate_indexes(self):
        for table in self.connection.tables():
            seen = []
            for index in sorted(catalog.indexes(self.connection, table.name)):
                if index.columns in seen:
                    name = self._spell(index.name)
                    yield Finding("warning", name, "Another has its columns.", f"DROP INDEX {name};", [table.key])
                seen.append(index.columns)
