"""Describes a whole SQLite database, from the SQL that it keeps of each object."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

from dbmcp.plugin import DbmcpError, Rules, SqlConnection
from dbmcp.plugin.objects import Action, Description, Impact, Lock, SchemaReader, read_create

from . import catalog

_WHOLE_DATABASE = "It locks the whole database."


@lru_cache(8192)  # Two copies of a database, or one before and after a change, share nearly all their SQL.
def _read(sql: str, rules: Rules) -> Sequence[Description]:
    try:
        return read_create(sql, rules)
    except DbmcpError:
        return ()


class SQLiteSchema(SchemaReader):
    engine = "SQLite"
    follow_renames = ("view", "trigger")

    def __init__(self, connection: SqlConnection) -> None:
        self._connection = connection

    def home(self) -> str:
        return "main"

    def describe(self, around: Collection[str] | None = None) -> list[Description]:
        found: list[Description] = []
        for schema, kind, name, table, sql in catalog.every_sql(self._connection):
            if around is None and schema == "temp":  # The session's own are no part of the database.
                continue
            if around is None or kind in ("view", "trigger") or any(each in sql.lower() for each in around):
                found += self._described(schema, kind, name, table, sql)
        return found

    def _described(self, schema: str, kind: str, name: str, table: str, sql: str) -> Iterator[Description]:
        own, *parts = _read(sql, self._connection.rules) or [Description(kind, schema, name, sql)]
        own = own._replace(schema=schema, name=name, table=table if kind in ("index", "trigger") else "")
        yield own._replace(columns=catalog.view_columns(self._connection, schema, name)) if kind == "view" else own
        for part in parts:
            key = part.refers_to and part.refers_to._replace(target=(schema, part.refers_to.target[1]))
            yield part._replace(schema=schema, refers_to=key)

    def foresee(self, actions: Sequence[Action], before: Sequence[Description], seen: Impact) -> Impact:
        """With a write-ahead log readers go on. Without one they wait for the commit, or for a full cache."""
        blocks_reads = self._connection.fetch("SELECT journal_mode FROM pragma_journal_mode")[0][0] != "wal"
        mode = "EXCLUSIVE" if blocks_reads else "WRITE"
        tables = dict.fromkeys(action.subject.table_key or ("main", "*") for action in actions)
        dropped = [action.subject for action in actions if action.verb == "drop" and action.subject.type == "column"]
        rewrites = dict.fromkeys((column.schema, column.table) for column in dropped)
        return Impact([Lock(table, mode, blocks_reads, _WHOLE_DATABASE) for table in tables], list(rewrites))
