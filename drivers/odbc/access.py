"""Access files, through mdbtools' ODBC driver.

That driver's SQL has no joins, sorting or parameters, and it answers many filters wrongly and without an error. So it
is asked only for whole tables, and SQLite runs the query on a copy in memory of the columns that the query reads.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from decimal import Decimal
from typing import Any

import pyodbc

from dbmcp.plugin import DbmcpError, Mode, Query, Refused, Rows, ServerInfo, SqlConnection, Timeout, Unavailable

from ..odbc_connection import diagnosis, use_narrow_text
from ..odbc_handles import Fetcher
from ..sqlite import dialect
from ..sqlite.connection import SQLiteConnection

_TEXT = "text COLLATE NOCASE"  # Access compares text without regard to case.
_TYPES = {
    **dict.fromkeys(("BYTE", "INT", "LONGINT"), "integer"),
    **dict.fromkeys(("FLOAT", "DOUBLE", "MONEY", "NUMERIC"), "real"),
    **dict.fromkeys(("OLE", "BINARY"), "blob"),
    "BOOL": "boolean",
    "DATETIME": "datetime",
}
_LONGEST_MEMO = 16380  # The driver cuts text at 16 kB, between two characters.
_RELATIONSHIPS = (
    "SELECT szRelationship, szObject, szReferencedObject, szColumn, szReferencedColumn FROM MSysRelationships"
)

_quote = dialect.RULES.quote


class AccessSource(SQLiteConnection):
    """An ODBC source that reports itself as mdbtools. A copy lasts for one transaction."""

    read = SqlConnection.read  # So even a lone statement needs one.

    def __init__(self, source: pyodbc.Connection, timeout_ms: int) -> None:
        super().__init__(None, Mode.READONLY, False, timeout_ms)
        self._source = source
        use_narrow_text(source)
        self._columns = self._read_columns()
        self._copied: dict[str, set[str]] = {}
        self._losses: dict[tuple[str, str], str] = {}  # By table and column.
        self._is_cancelled = False
        keys = self._read_foreign_keys()
        for table, columns in self._columns.items():
            parts = [f"{_quote(name)} {_TYPES.get(kind, _TEXT)}" for name, kind in columns.items()]
            self._control(f"CREATE TABLE {_quote(table)} ({', '.join(parts + keys[table])})")

    def _read_columns(self) -> dict[str, dict[str, str]]:
        """Each table's columns, with mdbtools' names for their types."""
        with closing(self._source.cursor()) as cursor:
            names = [row[2] for row in cursor.tables().fetchall() if row[3] == "TABLE"]
        tables = {}
        for name in names:
            with closing(self._source.cursor()) as cursor:
                tables[name] = {row[3]: row[5] for row in cursor.columns(table=name).fetchall()}
        return {name: columns for name, columns in tables.items() if columns}

    def _read_foreign_keys(self) -> dict[str, list[str]]:
        """Each table's FOREIGN KEY clauses."""
        pairs = defaultdict(list)
        with closing(self._source.cursor()) as cursor:
            for name, table, target, column, reference in cursor.execute(_RELATIONSHIPS).fetchall():
                pairs[name, table, target].append((_quote(column), _quote(reference)))
        keys = defaultdict(list)
        for (_, table, target), own in pairs.items():
            columns, references = map(", ".join, zip(*own, strict=True))
            keys[table].append(f"FOREIGN KEY ({columns}) REFERENCES {_quote(target)} ({references})")
        return keys

    def begin(self, *, read_only: bool, timeout_ms: int) -> None:
        if not read_only:
            raise _cannot_write()
        self._copied, self._losses, self._is_cancelled = {}, {}, False
        super().begin(read_only=True, timeout_ms=timeout_ms)

    def execute_alone(self, query: Query, timeout_ms: int) -> AbstractContextManager[Rows]:
        raise _cannot_write()

    @contextmanager
    def execute(self, query: Query, limit: int | None = None) -> Iterator[Rows]:
        read = self._columns_read(query)
        for table, columns in read.items():
            if table not in self._copied or not columns <= self._copied[table]:
                self._copy(table, columns | self._copied.get(table, set()))
        with super().execute(query, limit) as result:
            result.warnings += [loss for (table, name), loss in self._losses.items() if name in read.get(table, ())]
            yield result

    def _columns_read(self, query: Query) -> dict[str, set[str]]:
        """SQLite's compiled program tells which tables a query opens, and which of their columns it loads.

        An authorizer would not be told of the columns in USING or in a NATURAL JOIN.
        """
        sql = query.text(lambda slot: f"?{slot + 1}")
        if sql.lstrip().lower().startswith(("explain", "pragma")):
            return {}
        program = self.raw.execute(f"EXPLAIN {sql}", list(map(dialect.parameter, query.values))).fetchall()
        pages = dict(self.raw.execute("SELECT rootpage, name FROM sqlite_master").fetchall())
        opened = {cursor: pages[page] for _, step, cursor, page, *_ in program if step == "OpenRead" and page in pages}
        read: dict[str, set[str]] = {table: set() for table in opened.values()}
        for _, step, cursor, place, *_ in program:
            if step == "Column" and cursor in opened:
                table = opened[cursor]
                read[table].add(list(self._columns[table])[place])
        return read

    def _copy(self, table: str, columns: set[str]) -> None:
        markers = ", ".join("?" * len(self._columns[table]))
        with self._without_authorizer():
            self.raw.execute(dialect.read_only_lock(False))
            try:
                self.raw.execute(f"DELETE FROM {_quote(table)}")
                self.raw.executemany(f"INSERT INTO {_quote(table)} VALUES ({markers})", self._rows(table, columns))
            finally:
                self.raw.execute(dialect.read_only_lock(True))
        self._copied[table] = columns

    def _rows(self, table: str, wanted: set[str]) -> Iterator[Sequence[Any]]:
        with closing(self._source.cursor()) as cursor:
            fetcher = Fetcher(cursor.execute(f"SELECT * FROM [{table}]"), wide=False)
            columns = list(enumerate(self._columns[table]))
            while fetcher.next_row():
                if self._is_cancelled:
                    raise Timeout("The statement was stopped.")
                yield [self._value(fetcher, place, table, name) if name in wanted else None for place, name in columns]

    def _value(self, fetcher: Fetcher, place: int, table: str, column: str) -> Any:
        """Other numbers stay text, which the column's type converts."""
        kind = self._columns[table][column]
        if kind == "DOUBLE":
            return fetcher.double(place)
        if _TYPES.get(kind) == "blob":
            return fetcher.binary(place)
        text = fetcher.text(place)
        if not isinstance(text, str):
            return text
        if kind == "MEMO" and len(text.encode()) >= _LONGEST_MEMO:
            self._losses[table, column] = f"mdbtools has cut the longest texts of {column} at 16 kB."
        if kind in ("MONEY", "NUMERIC") and Decimal(repr(float(text))) != Decimal(text):
            self._losses[table, column] = f"The longest numbers of {column} are rounded to 15 digits."
        return float(text) if _TYPES.get(kind) == "real" else text

    def row_estimates(self) -> dict[tuple[str, str], int]:
        """None, as each would read a whole table."""
        return {}

    def info(self) -> ServerInfo:
        version = self._source.getinfo(pyodbc.SQL_DBMS_VER).rstrip("\0")
        return ServerInfo(f"Access through mdbtools {version}; write SQLite's SQL", "", self.search_path())

    def translate(self, error: Exception) -> DbmcpError | None:
        if isinstance(error, pyodbc.Error):
            return Unavailable(f"mdbtools cannot read the table: {diagnosis(error).message}", "Check the file.")
        return super().translate(error)

    def cancel(self) -> None:
        self._is_cancelled = True
        super().cancel()

    def close(self) -> None:
        super().close()
        self._source.close()


def _cannot_write() -> Refused:
    return Refused("mdbtools can only read an Access file.", "To write, use Microsoft's ODBC driver on Windows.")
