"""Reads and writes whole rows on PostgreSQL, for undo. Each value is the engine's own text for it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import orjson
import psycopg

from dbmcp.plugin import Query
from dbmcp.plugin.changes import (
    MAX_ROWS,
    Field,
    InProgress,
    Layout,
    Link,
    Origin,
    Row,
    RowStore,
    Values,
    batches,
    size_of,
)
from dbmcp.plugin.writes import NotCaptured, Relation

from ..dbapi import query_with
from .dialect import PostgreSQLDialect

# What a value's text depends on, beyond the settings that every connection of ours has.
_TEXT_SETTINGS = ("TimeZone", "IntervalStyle", "bytea_output", "lc_monetary")
_SESSION = f"""
    SELECT current_setting('default_transaction_isolation'), txid_current()::text,
        {", ".join(f"current_setting('{name}')" for name in _TEXT_SETTINGS)}
"""
_DATABASE = """
    SELECT concat_ws(' ', current_setting('port'), oid, datname),
        has_function_privilege(to_regprocedure('pg_catalog.pg_control_system()'), 'EXECUTE')
    FROM pg_catalog.pg_database WHERE datname = current_database()
"""
# One query, as planning it takes longer than a small write. What is said of the table stands in each row.
# A function that is not built in has an oid from 16384 on.
_LAYOUT = """
    SELECT attname, format_type(atttypid, atttypmod), NOT attnotnull, {generated} <> '', {identity} = 'a',
        attnum, has_column_privilege(attrelid, attnum, 'SELECT'), row_security_active(attrelid),
        has_column_privilege(attrelid, attnum, 'UPDATE'),
        CASE WHEN atthasdef THEN (
            SELECT adbin::text ~ ':funcid ([2-9][0-9]{{4}}|1[6-9][0-9]{{3}}|[0-9]{{6}})' FROM pg_catalog.pg_attrdef
            WHERE adrelid = attrelid AND adnum = attnum
        ) END,
        (
            SELECT string_agg(concat({key_width}, ' ', indkey), ',' ORDER BY NOT indisprimary, indexrelid)
            FROM pg_catalog.pg_index
            WHERE indrelid = {table} AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
        ),
        EXISTS (
            SELECT 1 FROM pg_catalog.pg_trigger WHERE tgrelid = {table} AND tgfoid::regproc::text ~ 'FKey_(cascade|set)'
        )
    FROM pg_catalog.pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# Whether a view, or a column's default, calls a function that could write.
_CALLS_VOLATILE_CODE = """
    SELECT 1 FROM pg_catalog.pg_depend JOIN pg_catalog.pg_proc p ON p.oid = refobjid
    JOIN pg_catalog.pg_language l ON l.oid = p.prolang
    WHERE refclassid = 'pg_catalog.pg_proc'::regclass AND classid = 'pg_catalog.{caller}'::regclass
        AND p.provolatile = 'v' AND l.lanname NOT IN ('c', 'internal') LIMIT 1
"""
# It looks up each row's children as the cascade does. A join could scan the table once for each level.
_DESCENDANTS = """
    WITH RECURSIVE dbmcp_found ({names}) AS (SELECT {given} FROM {values}
        UNION SELECT c.* FROM dbmcp_found p, LATERAL (SELECT {referred} FROM {table} t WHERE {same} OFFSET 0) c
    )
    SELECT c.* FROM dbmcp_found p, LATERAL (SELECT {texts} FROM {table} t WHERE {same} OFFSET 0 {lock}) c LIMIT {limit}
"""
_BYTES_PER_STATEMENT = 16_000_000
_FEW_PARENTS = 20
_IS_PARTITIONED = "SELECT relkind = 'p' FROM pg_catalog.pg_class WHERE oid = ?::text::regclass"
_MAX_COLUMNS = 800  # A recorded row has each twice, and a query gives at most 1664.
_INTEGERS = ("smallint", "integer", "bigint")
_SERIALIZATION_FAILURE = "40001"
_SNAPSHOT, _LOCKING = "REPEATABLE READ", "READ COMMITTED"


class _NeedsOtherLevel(Exception):
    """The transaction must begin again, at another isolation level."""


class Overtaken(Exception):
    """Another transaction has changed a row between two statements that read it."""


class PostgreSQLRows(RowStore):
    """Under REPEATABLE READ a write fails unless the row that it replaces is the one that the snapshot shows.

    So a row that was read is what was overwritten, with no lock and with no right to take one. On a busy table such
    a write fails each time. It then runs under READ COMMITTED, as it would without a record, and rows are locked.
    """

    def __init__(self, connection: PostgreSQLDialect, info: psycopg.ConnectionInfo) -> None:
        self.connection, self._info = connection, info
        self._version = info.server_version
        self._isolation = _SNAPSHOT
        self._is_open = False
        self._is_recording = False
        self._needs_snapshot = False
        self._row_lock = ""  # What ends the queries of `find` and `children`.
        self.lockable: set[Layout] = set()
        self.with_own_defaults: set[Layout] = set()  # A column's default calls a function that is not built in.

    def run(self, sql: str) -> None:
        self.connection.fetch(sql)

    @contextmanager
    def transaction(self, timeout_ms: int) -> Iterator[None]:
        self.connection.isolation, self._is_open = self._isolation, True
        try:
            with self.connection.transaction(read_only=False, timeout_ms=timeout_ms):
                if self._version < 120_000:
                    self.run("SET LOCAL extra_float_digits = 3")
                yield
        except psycopg.Error as error:
            if self._is_recording and not self._needs_snapshot and self.should_retry(error):
                self._isolation = _LOCKING
            raise
        finally:
            self.connection.isolation = ""

    @property
    def takes_locks(self) -> bool:
        return self._isolation == _LOCKING

    @property
    def gives_all_descendants(self) -> bool:  # type: ignore[override]
        """A row can get a new child until it is locked."""
        return not self.takes_locks

    def need_snapshot(self) -> None:
        """For a write whose rows cannot be locked beforehand."""
        self._needs_snapshot = True
        if self.takes_locks:
            self._isolation = _SNAPSHOT
            raise _NeedsOtherLevel

    @contextmanager
    def recording(self, row_lock: str) -> Iterator[None]:
        self._is_recording = True
        self._row_lock = row_lock if self.takes_locks else ""
        try:
            yield
        finally:
            self._row_lock = ""

    def should_retry(self, error: Exception) -> bool:
        """A trigger may raise the same code each time, but it is then not the engine's own."""
        if not isinstance(error, psycopg.Error):
            return isinstance(error, _NeedsOtherLevel | Overtaken)
        is_ours = error.diag.source_file != "pl_exec.c"
        return self._is_open and error.sqlstate == _SERIALIZATION_FAILURE and is_ours

    def is_conflict(self, error: Exception) -> bool:
        return not isinstance(error, _NeedsOtherLevel)

    def origin(self) -> Origin:
        isolation, transaction, *settings = self.connection.fetch(_SESSION)[0]
        self._needs_snapshot |= isolation in ("repeatable read", "serializable")
        if isolation == "serializable" and self._isolation != "SERIALIZABLE":
            self._isolation = "SERIALIZABLE"
            raise _NeedsOtherLevel
        session = {"transaction": transaction, **dict(zip(_TEXT_SETTINGS, settings, strict=True))}
        return Origin(self._identity(), session)

    def clock(self) -> float:
        return float(self.connection.fetch("SELECT extract(epoch FROM clock_timestamp())::float8")[0][0])

    def may_run_writers(self, caller: Literal["pg_rewrite", "pg_attrdef"]) -> bool:
        return bool(self.connection.fetch(_CALLS_VOLATILE_CODE.format(caller=caller)))

    def _identity(self) -> str:
        """A copy of a whole cluster keeps its identifier, so the host and the port count too."""
        connection = self.connection
        if not connection.identity:
            database, has_control = connection.fetch(_DATABASE)[0]
            control = "SELECT system_identifier::text FROM pg_catalog.pg_control_system()"
            cluster = connection.fetch(control)[0][0] if has_control else "-"
            connection.identity = f"PostgreSQL {cluster} {self._info.host.lower()} {database}"
        return connection.identity

    def is_committed(self, origin: Origin) -> bool | None:
        if self._version < 100_000:
            return None
        sql = "SELECT CASE WHEN id < txid_current() THEN txid_status(id) END FROM CAST(?::text AS bigint) id"
        status = self.connection.fetch(query_with(sql, origin.session["transaction"]))[0][0]
        if status == "in progress":
            raise InProgress
        return None if status is None else bool(status == "committed")

    def name(self, layout: Layout) -> str:
        return ".".join(map(self.connection.rules.quote, layout.table))

    def column(self, layout: Layout, place: int) -> str:
        return self.connection.rules.quote(layout.fields[place].name)

    def layout(self, relation: Relation) -> Layout:
        layout = Layout(relation.table.key, (), ())
        name = self.name(layout)
        rows = self.connection.fetch(query_with(self._layout_query(), name, name, name))
        keys, cascades = rows[0][10:] if rows else (None, False)
        layout.fields = [Field(*row[:5]) for row in rows]
        _add_keys(layout, keys, {row[5]: place for place, row in enumerate(rows)})
        layout.may_be_referred_to = cascades or bool(relation.members or relation.table.parent)
        self._note_rights(layout, rows)
        if any(row[9] for row in rows):
            self.with_own_defaults.add(layout)
        self._note_obstacle(layout, relation, rows)
        return layout

    def _layout_query(self) -> str:
        version = self._version
        return _LAYOUT.format(
            generated="attgenerated" if version >= 120_000 else "''",
            identity="attidentity" if version >= 100_000 else "''",
            key_width="indnkeyatts" if version >= 110_000 else "indnatts",
            table="?::text::regclass",
        )

    def _note_rights(self, layout: Layout, rows: Sequence[Sequence[Any]]) -> None:
        layout.is_filtered = any(row[7] or not row[6] for row in rows)
        if not layout.is_filtered and any(row[8] for row in rows):
            self.lockable.add(layout)

    def _note_obstacle(self, layout: Layout, relation: Relation, rows: Sequence[Sequence[Any]]) -> None:
        if not all(row[6] for row in rows):
            layout.obstacle = "may not be read whole"
        elif len(layout.fields) > _MAX_COLUMNS:
            layout.obstacle = f"has more than {_MAX_COLUMNS} columns"
        elif layout.table[0].startswith("pg_temp_"):
            layout.obstacle = "is temporary"
        elif relation.members and not self.connection.fetch(query_with(_IS_PARTITIONED, self.name(layout)))[0][0]:
            layout.obstacle = "has heirs, among which its key is not unique"

    def texts(self, layout: Layout, table: str) -> list[str]:
        """A cast would drop the trailing spaces of a bpchar, which matter where no length fills them in again."""
        names = [(f"{table}.{self.column(layout, place)}", each.type) for place, each in enumerate(layout.fields)]
        return [f"textin(bpcharout({name}))" if kind == "bpchar" else f"{name}::text" for name, kind in names]

    def checked(self, rows: Iterable[Row]) -> Iterable[Row]:
        if self._info.parameter_status("server_encoding") != "SQL_ASCII":
            return rows
        return map(_decoded, rows)

    def _rows(self, layout: Layout, query: Query) -> list[Row]:
        with self.connection.execute(query) as result:
            return self.held(layout, self.checked(result.rows))

    def _given(self, before: str, values: Sequence[Any], after: str) -> Query:
        """The values come as the rows `k` of one JSON parameter."""
        text = orjson.dumps(values).decode()
        return Query([f"{before} jsonb_array_elements(", f"::text::jsonb) k(v) {after}"], [0], [text])

    def _write(self, before: str, values: Iterable[Sequence[Any]], after: str) -> None:
        for some in batches(values, size_of, _BYTES_PER_STATEMENT, MAX_ROWS):
            self.connection.fetch(self._given(before, some, after))

    def _matching(self, layout: Layout, places: Sequence[int], like: Sequence[Field] = ()) -> str:
        typed = like or [layout.fields[place] for place in places]
        return " AND ".join(f"t.{self.column(layout, place)} = {_cast(n, typed[n])}" for n, place in enumerate(places))

    def _select(self, layout: Layout) -> str:
        return f"SELECT {', '.join(self.texts(layout, 't'))} FROM {self.name(layout)} t"

    def all_rows(self, layout: Layout, limit: int) -> list[Row]:
        return self._rows(layout, Query.of(f"{self._select(layout)} LIMIT {limit}"))

    def find(self, layout: Layout, keys: Sequence[Values]) -> list[Row]:
        ending = f"WHERE {self._matching(layout, layout.key)} {self._row_lock}"
        return self._rows(layout, self._given(f"{self._select(layout)},", keys, ending))

    def children(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        """The planner takes any list for a hundred values, and so would scan the table for each link of a chain."""
        select = self._select(link.child)
        condition = self._matching(link.child, link.columns, [link.parent.fields[n] for n in link.references])
        if len(references) <= _FEW_PARENTS:
            lookup = f", LATERAL ({select} WHERE {condition} OFFSET 0 {self._row_lock}) c LIMIT {limit}"
            return self._rows(link.child, self._given("SELECT c.* FROM", references, lookup))
        ending = f"WHERE {condition} LIMIT {limit} {self._row_lock}"
        return self._rows(link.child, self._given(f"{select},", references, ending))

    def descendants(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        """Referred values go from level to level as text, which every type can be compared as."""
        layout, texts = link.child, self.texts(link.child, "t")
        kinds = [layout.fields[place].type for place in link.references]
        same = [f"t.{self.column(layout, c)} = CAST(p.r{n} AS {kinds[n]})" for n, c in enumerate(link.columns)]
        sql = _DESCENDANTS.format(
            values="\0",
            names=", ".join(f"r{n}" for n in range(len(kinds))),
            given=", ".join(f'(k.v ->> {n}) COLLATE "C"' for n in range(len(kinds))),
            referred=", ".join(f'{texts[place]} COLLATE "C"' for place in link.references),
            table=self.name(layout),
            same=" AND ".join(same),
            texts=", ".join(texts),
            lock=self._row_lock,
            limit=limit,
        )
        before, _, after = sql.partition("\0")
        return self._rows(layout, self._given(before, references, after))

    def prepare_restoring(self, origin: Origin) -> None:
        settings = json.dumps({name: origin.session[name] for name in _TEXT_SETTINGS})
        self.connection.fetch(
            query_with("SELECT set_config(key, value, true) FROM json_each_text(?::text::json)", settings)
        )
        self.run("SET CONSTRAINTS ALL DEFERRED")

    def check_restored(self) -> None:
        self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def insert(self, layout: Layout, rows: Sequence[Row]) -> None:
        written = [place for place, each in enumerate(layout.fields) if not each.is_generated]
        names = ", ".join(self.column(layout, place) for place in written)
        values = ", ".join(_cast(place, layout.fields[place]) for place in written)
        overriding = "OVERRIDING SYSTEM VALUE" if any(each.is_counter for each in layout.fields) else ""
        self._write(f"INSERT INTO {self.name(layout)} ({names}) {overriding} SELECT {values} FROM", rows, "")

    def update(self, layout: Layout, columns: Sequence[int], rows: Sequence[tuple[Values, Row]]) -> None:
        numbered = enumerate(columns, len(layout.key))
        assignments = ", ".join(
            f"{self.column(layout, place)} = {_cast(n, layout.fields[place])}" for n, place in numbered
        )
        values = [[*key, *(row[place] for place in columns)] for key, row in rows]
        update = f"UPDATE {self.name(layout)} t SET {assignments} FROM"
        self._write(update, values, f"WHERE {self._matching(layout, layout.key)}")

    def delete(self, layout: Layout, keys: Sequence[Values]) -> None:
        delete = f"DELETE FROM {self.name(layout)} t USING"
        self._write(delete, keys, f"WHERE {self._matching(layout, layout.key)}")

    def is_constraint_error(self, error: Exception) -> bool:
        return isinstance(error, psycopg.IntegrityError)

    def shown(self, column: Field, value: Any) -> Any:
        return int(value) if column.type in _INTEGERS else value


def _decoded(row: Row) -> Row:
    if any(isinstance(value, bytes) for value in row):
        raise NotCaptured("A value is not valid in the connection's encoding.")
    return row


def _cast(place: int, column: Field) -> str:
    return f"CAST(k.v ->> {place} AS {column.type})"


def _add_keys(layout: Layout, keys: str | None, places: dict[int, int]) -> None:
    """`keys` gives each unique index as its width and its columns' numbers, which `places` turns into places."""
    unique = []
    for index in keys.split(",") if keys else ():
        width, *numbers = map(int, index.split())
        unique.append([places[number] for number in numbers[:width]])
    layout.unique = unique
    layout.key = next((key for key in unique if not any(layout.fields[place].nullable for place in key)), ())
    layout.indexed = frozenset(place for key in unique for place in key)
