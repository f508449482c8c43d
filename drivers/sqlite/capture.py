"""Captures a write's rows on SQLite, with temporary triggers that log them. The file never holds any of it."""

from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

from dbmcp.plugin import Rows, SqlConnection, SqlError, Table
from dbmcp.plugin.writes import Change, NotCaptured, RowWrite

from ..dbapi import query_with

_ROWID_NAMES = ("rowid", "_rowid_", "oid")
_UNIQUE_KEYS = """
    SELECT l.name, i.name, i.coll FROM pragma_index_list(?, ?) l, pragma_index_xinfo(l.name, ?) i
    WHERE l."unique" AND i."key" ORDER BY l.name, i.seqno
"""


def row_identity(connection: SqlConnection, table: Table) -> list[str]:
    """The rowid where there is one, as a primary key may then hold nulls. Empty if nothing tells its rows apart."""
    quote = connection.rules.quote
    taken = {column.name.lower() for column in table.columns}
    rowid = next((name for name in _ROWID_NAMES if name not in taken), None)
    try:
        if rowid:
            connection.fetch(f"SELECT {rowid} FROM {'.'.join(map(quote, table.key))} LIMIT 0")
            return [rowid]
    except Exception as error:
        if not isinstance(connection.translate(error), SqlError):
            raise
    return list(map(quote, table.primary_key))


class LoggedRows:
    """`dbmcp_old` has each row as it was before anything touched it, and `dbmcp_met` those that the write then changed.

    A foreign key or a trigger can change a row before the write gets to it, so an AFTER trigger's
    OLD is too late. The logs are dropped when they have been read, or else go with the rollback.
    """

    def __init__(self, connection: SqlConnection, run_own: Callable[..., None], write: RowWrite, limit: int) -> None:
        self.query = write.whole
        self._connection = connection
        self._run_own = run_own
        self._write = write
        self._limit = limit
        self._table = ".".join(map(connection.rules.quote, write.table.key))
        self._columns = list(map(connection.rules.quote, write.columns))
        self._identity = row_identity(connection, write.table)
        if not self._identity:
            raise NotCaptured("The table has no primary key, by which a row is found again.")
        self._logged = [*self._identity, *self._columns]

        self._triggers = dict(self._definitions())
        named = [f"{value} AS c{place}" for place, value in enumerate(self._logged)]
        keys = [f"c{place}" for place in range(len(self._identity))]
        run_own(
            f"CREATE TEMP TABLE dbmcp_old AS SELECT {', '.join(named)} FROM {self._table} LIMIT 0",
            f"CREATE INDEX temp.dbmcp_old_key ON dbmcp_old ({', '.join(keys)})",
            "CREATE TEMP TABLE dbmcp_met (entry)",
            *(f"CREATE TEMP TRIGGER {name} {body}" for name, body in self._triggers.items()),
        )

    def _definitions(self) -> Iterator[tuple[str, str]]:
        """A temporary trigger fires before the table's own."""
        on = f"ON {self._table} WHEN coalesce((SELECT max(rowid) FROM dbmcp_met), 0) < {self._limit}"
        keep = f"{self._keeping('OLD')} WHERE {self._is_new('OLD')};"
        yield "dbmcp_before_delete", f"BEFORE DELETE {on} BEGIN {keep} END"
        yield "dbmcp_before_update", f"BEFORE UPDATE {on} BEGIN {keep} {' '.join(self._keeping_rivals())} END"
        meet = (
            f"INSERT INTO dbmcp_met SELECT l.rowid FROM dbmcp_old l WHERE {self._is_same('OLD')}"
            " AND l.rowid NOT IN (SELECT entry FROM dbmcp_met);"
        )
        yield "dbmcp_after", f"AFTER {self._write.event} {on} BEGIN {meet} END"

    def _keeping(self, row: str) -> str:
        return f"INSERT INTO dbmcp_old SELECT {', '.join(f'{row}.{value}' for value in self._logged)}"

    def _keeping_rivals(self) -> Iterator[str]:
        """Keeps the rows that share a unique key with the new row, as REPLACE removes them without any trigger."""
        if not self._write.may_replace:
            return
        quote = self._connection.rules.quote
        schema, name = self._write.table.key
        indexes = self._connection.fetch(query_with(_UNIQUE_KEYS, name, schema, schema))
        for _, group in groupby(indexes, itemgetter(0)):
            parts = [(column, collation) for _, column, collation in group]
            if not all(column for column, _ in parts):
                raise NotCaptured("It can replace rows through an index on an expression.")
            same = [f"t.{quote(column)} = NEW.{quote(column)} COLLATE {quote(order)}" for column, order in parts]
            yield f"{self._keeping('t')} FROM {self._table} t WHERE {' AND '.join(same)} AND {self._is_new('t')};"

    def _is_new(self, row: str) -> str:
        return f"NOT EXISTS (SELECT 1 FROM dbmcp_old l WHERE {self._is_same(row)})"

    def _is_same(self, row: str) -> str:
        return " AND ".join(f"l.c{place} IS {row}.{key}" for place, key in enumerate(self._identity))

    def take_rows(self, result: Rows) -> None:
        """The write runs as it was written."""

    def changes(self, affected: int) -> list[Change]:
        write, width = self._write, len(self._columns)
        old = [f"l.c{len(self._identity) + place}" for place in range(width)]
        new = [f"t.{column}" for column in self._columns]
        found = f"t.{self._identity[0]}"
        wanted = "l.rowid IN (SELECT entry FROM dbmcp_met)"
        if write.may_replace:
            wanted += f" OR {found} IS NULL"
        rows = self._connection.fetch(
            f"SELECT {', '.join([*old, *new, found])} FROM dbmcp_old l"
            f" LEFT JOIN {self._table} t ON {self._is_same('t')} WHERE {wanted} ORDER BY l.rowid LIMIT {self._limit}"
        )
        removals = [f"DROP TRIGGER temp.{name}" for name in self._triggers]
        self._run_own(*removals, "DROP TABLE temp.dbmcp_old", "DROP TABLE temp.dbmcp_met")

        changes = [Change(row[:width], None if row[-1] is None else row[width:-1]) for row in rows]
        is_as_meant = all((change.after is None) == (write.event == "DELETE") for change in changes)
        if not is_as_meant and not write.may_replace:
            raise NotCaptured("A trigger moved its rows, or put others in their place.")
        return changes
