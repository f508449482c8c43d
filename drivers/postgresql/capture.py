"""Captures a write's rows on PostgreSQL. It runs in a WITH, whose outer query still sees the rows as they were."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from dbmcp.plugin import Query, Rows, SqlConnection
from dbmcp.plugin.writes import Change, NotCaptured, RowWrite

from ..dbapi import query_with

_TRAITS = """
    SELECT has_table_privilege(oid, 'SELECT'), row_security_active(oid),
        EXISTS (SELECT FROM pg_catalog.pg_rewrite WHERE ev_class = c.oid AND ev_type::text = ?)
    FROM pg_catalog.pg_class c WHERE oid = ?::text::regclass
"""
_RULE_EVENTS = {"UPDATE": "2", "DELETE": "4"}


class _Row(NamedTuple):
    before: Sequence[Any]
    identity: Sequence[str]  # The oid of the table that stores it, and its key. Text, which the engine reads exactly.
    is_proved: bool


class WrittenRows:
    @classmethod
    def of(cls, connection: SqlConnection, write: RowWrite, limit: int) -> "WrittenRows | None":
        """None where RETURNING would make the write fail, or mean something else."""
        name = ".".join(map(connection.rules.quote, write.table.key))
        may_read, has_row_security, has_rules = connection.fetch(query_with(_TRAITS, _RULE_EVENTS[write.event], name))[
            0
        ]
        # Row security hides more rows from a write that reads a column, as RETURNING does.
        if not may_read or has_rules or (has_row_security and not write.filters_by_column and not write.returning):
            return None
        if write.event == "UPDATE" and not write.table.primary_key:
            return None
        return cls(connection, write, name, limit)

    def __init__(self, connection: SqlConnection, write: RowWrite, name: str, limit: int) -> None:
        self._connection, self._write, self._name, self._limit = connection, write, name, limit
        self._columns = list(map(connection.rules.quote, write.columns))
        self._keys = list(map(connection.rules.quote, write.table.primary_key))
        self._rows: list[_Row] = []
        identity = ["tableoid", *self._keys] if self._keys else []
        returned = [*identity, *(["xmin"] if write.event == "UPDATE" else self._columns)]
        self._identity_width = len(identity)
        # Each row holds its number, the count, the proof, the identity, the old values, and then all of `w`.
        self._own_at = 3 + len(identity) + len(self._columns) + 2 + len(returned)
        values = ", ".join(f"{value} AS dbmcp_{place}" for place, value in enumerate(returned))
        parts = [
            *([write.with_list, Query.of(",")] if write.with_list else [Query.of("WITH")]),
            Query.of("dbmcp_written AS ("),
            write.body,
            Query.of(f"RETURNING {values}"),
            *([Query.of(","), write.returning] if write.returning else []),
            Query.of(f") {self._outer_query()}"),
        ]
        self.query = reduce(Query.then, parts)

    def _outer_query(self) -> str:
        width, limit = self._identity_width, self._limit
        written = (
            "(SELECT row_number() OVER () AS dbmcp_number, count(*) OVER () AS dbmcp_count, * FROM dbmcp_written"
            f"{'' if self._write.returning else f' LIMIT {limit}'}) w"
        )
        if self._write.event == "DELETE":
            proof, old, join = "true", [f"w.dbmcp_{width + place}" for place in range(len(self._columns))], ""
        else:
            # The snapshot's row is the one that the write replaced only if nobody else replaced it in between.
            proof, old = f"o.xmax = w.dbmcp_{width}", [f"o.{column}" for column in self._columns]
            same = [f"o.{column} = w.dbmcp_{place}" for place, column in enumerate(["tableoid", *self._keys])]
            join = f"LEFT JOIN {self._name} o ON w.dbmcp_number <= {limit} AND {' AND '.join(same)}"
        identity = [f"w.dbmcp_{place}::text" for place in range(width)]
        values = ", ".join(["w.dbmcp_number", "w.dbmcp_count", proof, *identity, *old, "w.*"])
        return f"SELECT {values} FROM {written} {join} ORDER BY 1"

    def take_rows(self, result: Rows) -> None:
        result.columns, result.rows = result.columns[self._own_at :], self._own_rows(result, result.rows)

    def _own_rows(self, result: Rows, rows: Iterator[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        last, count, old_at = 0, 0, 3 + self._identity_width
        for row in rows:
            number, count = int(row[0]), int(row[1])
            if number == last:  # An heir has no unique key, so the join can find several rows.
                self._rows[-1] = self._rows[-1]._replace(is_proved=False)
                continue
            if (last := number) <= self._limit:
                self._rows.append(_Row(row[old_at : old_at + len(self._columns)], row[3:old_at], bool(row[2])))
            yield row[self._own_at :]
        result.affected = count

    def changes(self, affected: int) -> list[Change]:
        if not all(row.is_proved for row in self._rows):
            raise NotCaptured("A row's key is not unique or was changed, or another transaction used it meanwhile.")
        found = self._as_they_are_now() if self._keys and self._rows else {}
        expected = 1 if self._write.event == "UPDATE" else 0
        changes = []
        for number, row in enumerate(self._rows, 1):
            after = found.get(number, [])
            if len(after) != expected:
                raise NotCaptured("A trigger moved its rows or put them back, or their key is not unique.")
            changes.append(Change(row.before, after[0] if after else None))
        return changes

    def _as_they_are_now(self) -> dict[int, list[Sequence[Any]]]:
        """RETURNING comes before the AFTER triggers, which may change a row again."""
        table = self._write.table
        types = {column.name: column.type for column in table.columns}
        parts = zip(["tableoid", *self._keys], ["oid", *(types[name] for name in table.primary_key)], strict=True)
        same = " AND ".join(f"t.{key} = CAST(k.key ->> {place} AS {kind})" for place, (key, kind) in enumerate(parts))
        before = f"SELECT k.number, {', '.join(f't.{column}' for column in self._columns)} FROM json_array_elements("
        after = f"::text::json) WITH ORDINALITY k(key, number) JOIN {self._name} t ON {same}"
        identities = json.dumps([list(row.identity) for row in self._rows])
        found: dict[int, list[Sequence[Any]]] = defaultdict(list)
        for number, *values in self._connection.fetch(Query([before, after], [0], [identities])):
            found[int(number)].append(values)
        return found
