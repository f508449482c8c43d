"""Counts the rows that a write changes in each table, with temporary triggers. The file never holds any of it.

SQLite's own total leaves out the rows that REPLACE removes, counts a row each time that it is
changed, and includes the pages of full-text indexes.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from dbmcp.plugin import SqlConnection, SqlError, Table
from dbmcp.plugin.changes import SOME_TABLE, Tally, Written

ROWID_NAMES = ("rowid", "_rowid_", "oid")
_LOG = "dbmcp_changed"
_EVENTS = {"INSERT": "NEW", "UPDATE": "OLD", "DELETE": "OLD"}  # Each with the row by which it is known.
_OVERWRITE = "OVERWRITE"  # Logged before an insert, for the row that has its primary key.
# A full-text table that keeps no content of its own.
_INDEX_ONLY = re.compile(r"(?is)create\s+virtual\b.*\busing\s+fts\d.*\bcontent\s*=")
_OWN_TABLES = r"SELECT name FROM temp.sqlite_master WHERE type = 'table' AND name LIKE 'dbmcp\_%' ESCAPE '\'"

_Counts = Counter[tuple[int, str]]  # By a table's number and an event.


def _row_identity(connection: SqlConnection, table: Table) -> list[str]:
    """The rowid where there is one, as a primary key may then hold nulls. Empty if nothing tells its rows apart."""
    quote = connection.rules.quote
    taken = {column.name.lower() for column in table.columns}
    rowid = next((name for name in ROWID_NAMES if name not in taken), None)
    try:
        if rowid:
            connection.fetch(f"SELECT {rowid} FROM {'.'.join(map(quote, table.key))} LIMIT 0")
            return [rowid]
    except Exception as error:
        if not isinstance(connection.translate(error), SqlError):
            raise
    return list(map(quote, table.primary_key))


def _known_by(row: str, identity: Sequence[str]) -> str:
    return " || ',' || ".join(f"quote({row}.{each})" for each in identity) or "random()"


def _is_ordinary(table: Table) -> bool:
    return table.type == "table" and not table.name.startswith("sqlite_")


def _virtual_tables_only_index(tables: Sequence[tuple[Table, Written]]) -> bool:
    """Whether some of the tables are virtual, and all of those are mere indexes."""
    virtual = [written.relation.definition or "" for table, written in tables if table.type == "virtual table"]
    return bool(virtual) and all(map(_INDEX_ONLY.match, virtual))


class TableWatch:
    """What `stop` does not remove goes with the rollback."""

    def __init__(
        self, connection: SqlConnection, run_own: Callable[..., None], tables: Sequence[tuple[Table, Written]]
    ) -> None:
        """Each table comes with its columns."""
        self._connection = connection
        self._run_own = run_own
        self._tables = [table for table, _ in tables if _is_ordinary(table)]
        replacing = {table.key for table, written in tables if written.may_replace}
        self._sizes = {table.key: self._size(table) for table in self._tables if table.key in replacing}
        self._counts_the_rest = not _virtual_tables_only_index(tables)

        self._triggers = dict(each for number in range(len(self._tables)) for each in self._definitions(number))
        creations = [f"CREATE TEMP TRIGGER {name} {body}" for name, body in self._triggers.items()]
        run_own(f"CREATE TEMP TABLE {_LOG} (number, event, identity)", *creations)
        self._start = self._total()

    def _name(self, table: Table) -> str:
        return ".".join(map(self._connection.rules.quote, table.key))

    def _number(self, sql: str) -> int:
        return int(self._connection.fetch(sql)[0][0])

    def _size(self, table: Table) -> int:
        return self._number(f"SELECT count(*) FROM {self._name(table)}")

    def _total(self) -> int:
        """The engine's, without the entries of dbmcp's own logs."""
        logs = [name for (name,) in self._connection.fetch(_OWN_TABLES)]
        logged = sum(self._size(Table("temp", name)) for name in logs)
        return self._number("SELECT total_changes()") - logged

    def _definitions(self, number: int) -> Iterator[tuple[str, str]]:
        table = self._tables[number]
        name = self._name(table)
        identity = _row_identity(self._connection, table)
        for event, row in _EVENTS.items():
            entry = f"INSERT INTO {_LOG} VALUES ({number}, '{event}', {_known_by(row, identity)})"
            yield f"{_LOG}{number}_{event}", f"AFTER {event} ON {name} BEGIN {entry}; END"
        if table.key in self._sizes and table.primary_key:
            keys = map(self._connection.rules.quote, table.primary_key)
            has_key = " AND ".join(f"t.{key} = NEW.{key}" for key in keys)
            taken = f"SELECT {number}, '{_OVERWRITE}', {_known_by('t', identity)} FROM {name} t WHERE {has_key}"
            yield f"{_LOG}{number}_{_OVERWRITE}", f"BEFORE INSERT ON {name} BEGIN INSERT INTO {_LOG} {taken}; END"

    def stop(self) -> dict[tuple[str, str], Tally]:
        events = self._counts(f"temp.{_LOG}")
        # With recursive triggers, as under undo, a row that is overwritten is also logged as deleted.
        overwritten = f"SELECT number, identity FROM temp.{_LOG} WHERE event = '{_OVERWRITE}'"
        is_overwritten = f"event = 'DELETE' AND (number, identity) IN ({overwritten})"
        # A row counts once: as deleted if it was, or else as inserted if it was.
        rows = self._counts(
            f"(SELECT number, min(event) AS event FROM temp.{_LOG}"
            f" WHERE event <> '{_OVERWRITE}' AND NOT ({is_overwritten}) GROUP BY number, identity)"
        )
        tallies = {table.key: self._tally(number, events, rows) for number, table in enumerate(self._tables)}

        seen = sum(count for (_, event), count in events.items() if event != _OVERWRITE)
        rest = self._total() - self._start - seen
        if self._counts_the_rest and rest > 0:
            tallies[SOME_TABLE] = Tally(updated=rest)
        self._run_own(*(f"DROP TRIGGER temp.{name}" for name in self._triggers), f"DROP TABLE temp.{_LOG}")
        return tallies

    def _counts(self, source: str) -> _Counts:
        rows = self._connection.fetch(f"SELECT number, event, count(*) FROM {source} GROUP BY 1, 2")
        return Counter({(int(number), event): int(count) for number, event, count in rows})

    def _tally(self, number: int, events: _Counts, rows: _Counts) -> Tally:
        table = self._tables[number]
        replaced = 0
        if table.key in self._sizes:
            expected = self._sizes[table.key] + events[number, "INSERT"] - events[number, "DELETE"]
            replaced = max(expected - self._size(table), 0)
        # A row that takes the place of one with its own key is that row, changed.
        overwritten = min(events[number, _OVERWRITE], events[number, "INSERT"], replaced)
        return Tally(
            rows[number, "INSERT"], rows[number, "UPDATE"], rows[number, "DELETE"], replaced=replaced - overwritten
        )
