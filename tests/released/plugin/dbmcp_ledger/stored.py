"""The optional parts for objects and for lineage."""

import re

from dbmcp.plugin.lineage import Definitions, TriggerBody
from dbmcp.plugin.objects import Ddl, ObjectReader, StoredObject


def body_of(trigger):
    return re.split(r"(?i)\bBEGIN\b", trigger, maxsplit=1)[1]


class StoredSql(ObjectReader):
    def __init__(self, connection):
        self._connection = connection

    def _stored(self, kind):
        return self._connection.select("SELECT name, tbl_name, sql FROM sqlite_master WHERE type = ?", kind)

    def objects(self, kinds):
        triggers = self._stored("trigger") if "trigger" in kinds else []
        return [StoredObject("", name, "trigger", sql, ("", table)) for name, table, sql in triggers]

    def definition(self, stored):
        return stored.handle

    def ddl(self, table):
        own = "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND sql IS NOT NULL ORDER BY name <> tbl_name"
        first, *others = (sql for (sql,) in self._connection.select(own, table.name))
        return Ddl([first], others)

    def definitions(self):
        return Definitions(
            views={("", name): sql for name, _, sql in self._stored("view")},
            # None says that the expression is not known, so such a column is masked beside any that is.
            generated={
                table.key: {column.name: None for column in table.columns if column.read_only}
                for table in self._connection.tables()
            },
            triggers=[TriggerBody(("", table), body_of(sql)) for _, table, sql in self._stored("trigger")],
        )

    def stamps(self, names):
        rows = self._connection.select("SELECT tbl_name, sql FROM sqlite_master")
        return [row for row in rows if names is None or row[0] in names]

    def routine_stamps(self, names):
        return []
