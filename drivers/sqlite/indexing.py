"""Plans against a copy of the schema in memory. The copy has no rows, and the statistics of the real tables."""

import re
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager

from dbmcp.plugin import Query, SqlConnection
from dbmcp.plugin.indexes import IndexRules, Plan, Proposal

from ..dbapi import query_with
from .dialect import MISSING_COLLATION

INDEX_RULES = IndexRules(
    expressions=True,
    partial=True,
    pattern_key="{} COLLATE NOCASE",
    unindexable_types="",
    qualifies_index=True,
    longest_name=63,
    entry_bytes=7,
    full_scan=r"SCAN .*|SEARCH .* AUTOMATIC",
)

_MISSING_TABLE = re.compile(r"no such table: (.+)")
_MISSING_FUNCTION = re.compile(r"no such function: (.+)")
_NAME = "dbmcp_proposal_"
_OBJECTS = """
    SELECT sql FROM {schema}.sqlite_master
    WHERE tbl_name = ? COLLATE NOCASE AND type <> 'trigger' AND sql LIKE 'CREATE %' ORDER BY type = 'index'
"""


class CopyPlanner:
    """A table is copied when a query first needs it, as a whole large schema would take seconds."""

    row_cost: float | None = None
    caveat = ""

    def __init__(self, connection: SqlConnection, copy: sqlite3.Connection) -> None:
        self._connection, self._copy = connection, copy
        self._schemas = [row[1] for row in connection.fetch("PRAGMA database_list")]
        self._supplied: set[str] = set()
        self._live: dict[Proposal, str] = {}
        self._numbers: dict[Proposal, int] = {}
        copy.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        copy.execute("ANALYZE")  # Makes sqlite_stat1.

    def plan(self, query: Query, indexes: Collection[Proposal], timeout_ms: int) -> Plan:
        for index in self._live.keys() - indexes:
            self._copy.execute(f"DROP INDEX IF EXISTS {self._live.pop(index)}")
        for index in sorted(set(indexes) - self._live.keys(), key=lambda index: (-index.size_bytes, index.body)):
            self._create(index)
        sql = "EXPLAIN QUERY PLAN " + query.text(lambda slot: f"?{slot + 1}")
        steps = self._run(sql, len(query.values))
        names = set(re.findall(rf"INDEX ({_NAME}\d+)", "\n".join(step[3] for step in steps)))
        return Plan(None, frozenset(index for index, name in self._live.items() if name in names))

    def _create(self, index: Proposal) -> None:
        self._live[index] = name = f"{_NAME}{self._numbers.setdefault(index, len(self._numbers))}"
        try:
            self._run(f"CREATE INDEX {name} ON {self._connection.rules.quote(index.table.name)} {index.body}")
        except sqlite3.OperationalError:  # Such as one on a virtual table.
            return
        # Where the real table has no statistics, the real index would have none.
        self._copy.execute(
            "INSERT INTO sqlite_stat1 SELECT tbl, ?, ? FROM sqlite_stat1 WHERE tbl = ? LIMIT 1",
            [name, " ".join(str(round(rows)) for rows in (index.entries, *index.rows_per_key)), index.table.name],
        )

    def _run(self, sql: str, parameters: int = 0) -> list[tuple[int, int, int, str]]:
        while True:
            try:
                if sql.startswith("EXPLAIN"):
                    self._copy.execute("ANALYZE sqlite_master")  # Loads the statistics anew.
                return self._copy.execute(sql, [None] * parameters).fetchall()
            except sqlite3.OperationalError as error:
                if str(error) in self._supplied:
                    raise
                self._supplied.add(str(error))
                self._supply(str(error))

    def _supply(self, message: str) -> None:
        """The file's own application may define collations and functions. Nothing is run, so any stand-in serves."""
        if missing := _MISSING_TABLE.fullmatch(message):
            self._copy_table(missing[1].removeprefix("main."))
        elif missing := MISSING_COLLATION.fullmatch(message):
            self._copy.create_collation(missing[1], lambda left, right: 0)
        elif missing := _MISSING_FUNCTION.fullmatch(message):
            self._copy.create_function(missing[1], -1, lambda *_: None, deterministic=True)

    def _copy_table(self, name: str) -> None:
        fetch = self._connection.fetch
        for schema in map(self._connection.rules.quote, self._schemas):
            if objects := fetch(query_with(_OBJECTS.format(schema=schema), name)):
                for (sql,) in objects:
                    self._run(sql if isinstance(sql, str) else sql.decode(errors="replace"))
                if fetch(f"SELECT 1 FROM {schema}.sqlite_master WHERE name = 'sqlite_stat1'"):
                    stored = f"SELECT tbl, idx, stat FROM {schema}.sqlite_stat1 WHERE tbl = ? COLLATE NOCASE"
                    self._copy.executemany("INSERT INTO sqlite_stat1 VALUES (?, ?, ?)", fetch(query_with(stored, name)))
                return


@contextmanager
def planner(connection: SqlConnection, timeout_ms: int) -> Iterator[CopyPlanner]:
    # A cached statement would keep its old plan.
    copy = sqlite3.connect(":memory:", isolation_level=None, cached_statements=0)
    with closing(copy), connection.reading(timeout_ms):
        yield CopyPlanner(connection, copy)
