"""Reads and writes whole rows on MySQL and MariaDB, for undo. Each value is a text from which a literal is made."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import pymysql

from dbmcp.plugin.changes import (
    Field,
    Layout,
    Link,
    LiveRelation,
    NotCaptured,
    Origin,
    Row,
    RowStore,
    Values,
    batches,
    size_of,
)

from ..dbapi import query_with
from . import catalog, row_texts
from .blind_spots import check_referrers
from .recordable import RecordableConnection
from .row_texts import BINARY, IN_BYTES, INTEGER, RowReader
from .writes import MySQLChanges

_COLUMNS = """
    SELECT column_name, column_type, character_set_name, is_nullable, extra FROM information_schema.columns
    WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position
"""
_NEXT_NUMBER = re.compile(r" AUTO_INCREMENT=\d+")
_LOSSLESS_CHARSETS = ("utf8mb4", "utf8mb3", "utf8", "latin1")  # Text in any other is kept as its bytes.
# These would turn down or change a value that the table once took.
_PICKY_MODES = re.compile(r"STRICT_\w+|TRADITIONAL|NO_ZERO_\w+|EMPTY_STRING_IS_NULL")
_CONSTRAINT_ERRORS = (1062, 1586, 1451, 1452, 1216, 1217, 1761, 1762)
_TABLE_DENIED = 1142
TERMS_PER_STATEMENT = 900  # From 1000 on, MariaDB turns a list into a subquery.
_UPDATES_PER_STATEMENT = 100
_CHARACTERS_PER_STATEMENT = 500_000
_SQL_PER_VALUE = 30  # About the characters that stand around it.
_DEFAULT_PACKET_BYTES = 2**24
_MARIADB_PREFIX = "5.5.5-"  # Before its version, for old clients.
_SNAPSHOT_LEVEL = "REPEATABLE READ"


class _NeedsSnapshot(Exception):
    """The session's own isolation level will not do for this write."""


@dataclass(eq=False)
class _IndexedLayout(Layout):
    indexes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # Each one's columns, by its name.


class MySQLRows(RowStore):
    """Rows are read with a lock, which gives their newest version and keeps it.

    The lock is exclusive at once. Going from a shared one to that would deadlock with whoever waits in between.
    """

    def __init__(self, changes: MySQLChanges, connection: RecordableConnection, host: str) -> None:
        self.changes, self.connection, self._host = changes, connection, host
        self.quote = connection.rules.quote
        server = connection.raw.get_server_info()
        self.is_mariadb = "mariadb" in server.lower()
        self.version = tuple(map(int, re.findall(r"\d+", server.removeprefix(_MARIADB_PREFIX))[:2]))
        self.only_counts = False
        self.takes_locks = True
        self.packet_bytes = _DEFAULT_PACKET_BYTES
        self._isolation = ""  # What transactions begin with, if not the session's own.
        self._has_snapshot = False
        self._with_triggers: set[Layout] = set()
        self._with_unread_triggers: set[Layout] = set()
        self._own_settings: Sequence[Any] = ()  # The session's, while those for restoring hold.

    def run(self, sql: str) -> None:
        self.connection.fetch(sql)

    @contextmanager
    def transaction(self, timeout_ms: int) -> Iterator[None]:
        """At the session's own level if that will do, as READ COMMITTED locks less."""
        self.connection.isolation = self._isolation
        try:
            with self.connection.transaction(read_only=False, timeout_ms=timeout_ms):
                yield
        finally:
            self.connection.isolation = ""
            with suppress(pymysql.MySQLError):
                self.stop_restoring()

    def need_snapshot(self) -> None:
        """Makes sure that a plain read shows no other transaction's changes, and that a lock keeps new rows out."""
        if not self._has_snapshot and not self.only_counts:
            self._isolation = _SNAPSHOT_LEVEL
            raise _NeedsSnapshot

    def should_retry(self, error: Exception) -> bool:
        """The locks that recording takes can meet another write's in a deadlock."""
        if isinstance(error, pymysql.MySQLError):
            return self.changes.is_rolled_back_by(error)
        return isinstance(error, _NeedsSnapshot)

    def is_conflict(self, error: Exception) -> bool:
        return not isinstance(error, _NeedsSnapshot)

    def origin(self) -> Origin:
        server = "concat(@@server_id, ' ', @@datadir)" if self.is_mariadb else "@@server_uuid"
        is_renamed = self.version >= ((11, 1) if self.is_mariadb else (8, 0))
        level = "@@transaction_isolation" if is_renamed else "@@tx_isolation"
        sql = f"SELECT {server}, @@port, database(), @@max_allowed_packet, {level}"
        identity, port, database, self.packet_bytes, isolation = self.connection.fetch(sql)[0]
        self._has_snapshot = (self._isolation or catalog.text(isolation).replace("-", " ")) == _SNAPSHOT_LEVEL
        return Origin(f"MySQL {catalog.text(identity)} {self._host.lower() or 'localhost'} {port} {database or ''}", {})

    def clock(self) -> float:
        return float(self.connection.fetch("SELECT UNIX_TIMESTAMP()")[0][0])

    def name(self, layout: Layout) -> str:
        return ".".join(map(self.quote, layout.table))

    def layout(self, relation: LiveRelation) -> Layout:
        """Reading it takes longer than a small write, so it is kept while the engine gives the same definition."""
        table, definition = relation.table.key, _NEXT_NUMBER.sub("", relation.definition or "")
        known, layout = self.connection.layouts.get(table, ("", None))
        if not layout or layout.obstacle or known != definition:
            layout = self._read_layout(relation)
            self.connection.layouts[table] = definition, layout
        if relation.triggers:
            self._with_triggers.add(layout)
        if relation.may_hide_triggers or any(trigger.body is None for trigger in relation.triggers):
            self._with_unread_triggers.add(layout)
        return layout

    def _read_layout(self, relation: LiveRelation) -> Layout:
        layout = _IndexedLayout(relation.table.key, (), ())
        layout.fields = [_field(*row) for row in self.connection.fetch(query_with(_COLUMNS, *layout.table))]
        if relation.definition and relation.definition.startswith("CREATE TEMPORARY"):
            layout.obstacle = "is temporary"
        elif not relation.definition or not layout.fields:
            layout.obstacle, layout.is_filtered = "may not be read whole", True
        elif "AS ROW START" in relation.definition:
            layout.obstacle = "keeps the times of its rows' versions"
        else:
            self._read_keys(layout)
        return layout

    def _read_keys(self, layout: _IndexedLayout) -> None:
        """The primary key is listed first. A foreign key can refer to any index."""
        rows = self.connection.fetch(f"SHOW INDEX FROM {self.name(layout)}")
        plain = _plain_indexes(rows)
        places = {index[0][2]: layout.places(row[4] for row in index) for index in plain}
        layout.unique = [places[index[0][2]] for index in plain if not int(index[0][1])]
        layout.key = _first_without_nulls(layout.unique, layout.fields)
        layout.indexed = frozenset(layout.places(row[4] for row in rows if row[4]))
        layout.indexes = {index[0][2]: places[index[0][2]] for index in plain if self._can_be_forced(index[0])}

    def _can_be_forced(self, index: Sequence[Any]) -> bool:
        """After its comments, MariaDB says whether an index is ignored, and MySQL whether it is visible."""
        is_hidden = list(index[13:14]) == ["YES" if self.is_mariadb else "NO"]
        return index[10] == "BTREE" and not is_hidden

    def _index_hint(self, layout: Layout, places: Sequence[int]) -> str:
        """For many values the engine would rather scan the table, and so lock all of it."""
        assert isinstance(layout, _IndexedLayout)
        for name, columns in layout.indexes.items():
            if list(columns[: len(places)]) == list(places):
                return f"FORCE INDEX ({self.quote(name)})"
        return ""

    def columns(self, layout: Layout, places: Iterable[int], table: str = "") -> list[str]:
        return [table + self.quote(layout.fields[place].name) for place in places]

    def key_texts(self, layout: Layout, table: str = "") -> list[str]:
        names = self.columns(layout, layout.key, table)
        return [row_texts.text_of(layout.fields[place], name) for place, name in zip(layout.key, names, strict=True)]

    def reader(self, layout: Layout, table: str = "") -> RowReader:
        names = self.columns(layout, range(len(layout.fields)), table)
        digested = set(range(len(names))) - layout.indexed if self.only_counts else set()
        return RowReader(layout.fields, names, self.packet_bytes, digested)

    def held(self, layout: Layout, rows: Iterable[Row]) -> list[Row]:
        return super().held(layout, rows) if any(map(row_texts.is_long, layout.fields)) else list(rows)

    def packets(self, sql: str) -> Generator[list[bytes], None, None]:
        """A query's rows as the server sends them, some at a time. It only warns of a value that it has cut."""
        with self.connection.packets(sql) as (packets, result):
            yield from packets
        if any("max_allowed_packet" in message for message in result.warnings):
            raise NotCaptured("A row is over max_allowed_packet.")

    def select(self, layout: Layout, conditions: Iterable[str], ending: str, hint: str = "") -> list[Row]:
        reader, rows = self.reader(layout), list[Row]()
        for condition in conditions:
            sql = f"SELECT {reader.select_list} FROM {self.name(layout)} {hint} WHERE {condition} {ending}"
            with closing(self.packets(sql)) as packets:
                for some in packets:
                    rows += self.held(layout, reader.rows(some))
        return rows

    def lock(self, layout: Layout, places: Sequence[int], condition: str, limit: str = "") -> list[Row]:
        """The rows that a condition on these columns finds. A cascade reaches tables that the login may only read."""
        hint = self._index_hint(layout, places)
        if not self.takes_locks:
            return self.select(layout, [condition], limit, hint)
        try:
            return self.select(layout, [condition], f"{limit} FOR UPDATE", hint)
        except pymysql.MySQLError as error:
            if error.args[:1] != (_TABLE_DENIED,):
                raise
        return self.select(layout, [condition], f"{limit} LOCK IN SHARE MODE", hint)

    @property
    def statement_characters(self) -> int:
        """So many fit into a packet, however many bytes each takes once it is quoted."""
        return min(_CHARACTERS_PER_STATEMENT, self.packet_bytes // 8)

    def _batches(self, terms: Iterable[str]) -> Iterator[list[str]]:
        return batches(terms, len, self.statement_characters, TERMS_PER_STATEMENT)

    def among(self, layout: Layout, places: Sequence[int], tuples: Iterable[Sequence[str]]) -> Iterator[str]:
        """Conditions that together find the rows with these values, which are SQL."""
        names = self.columns(layout, places)
        if len(names) == 1:
            return (f"{names[0]} IN ({', '.join(some)})" for some in self._batches(each[0] for each in tuples))
        return (" OR ".join(some) for some in self._batches(_equal(names, each) for each in tuples))

    def _literals(self, layout: Layout, places: Sequence[int], values: Iterable[Any]) -> list[str]:
        pairs, quoted = zip(places, values, strict=True), self.connection.raw.literal
        return [row_texts.literal(layout.fields[place], value, quoted) for place, value in pairs]

    def by_keys(self, layout: Layout, keys: Iterable[Values], *, in_order: bool = False) -> Iterator[str]:
        """`in_order` has numbers ascend, as they do when other writes lock them."""
        if len(layout.key) > 1 or not INTEGER.match(layout.fields[layout.key[0]].type):
            return self.among(layout, layout.key, (self._literals(layout, layout.key, key) for key in keys))
        numbers = [key for (key,) in keys if key and key.removeprefix("-").isdecimal()]
        if in_order:
            numbers.sort(key=int)
        (name,) = self.columns(layout, layout.key)
        return (f"{name} IN ({', '.join(some)})" for some in self._batches(numbers))

    def all_rows(self, layout: Layout, limit: int) -> list[Row]:
        return self.select(layout, ["1"], f"LIMIT {limit}")

    def find(self, layout: Layout, keys: Sequence[Values]) -> list[Row]:
        conditions = self.by_keys(layout, keys, in_order=True)
        return list(chain.from_iterable(self.lock(layout, layout.key, each) for each in conditions))

    def peek(self, layout: Layout, keys: Sequence[Values]) -> list[Row]:
        """A lock on a key that is absent would keep others from inserting anywhere near it."""
        return self.select(layout, self.by_keys(layout, keys), "")

    def children(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        if link.child.obstacle:
            raise NotCaptured("It cascades to a table that cannot be read.")
        literals = (self._literals(link.parent, link.references, each) for each in references)
        rows: list[Row] = []
        for condition in self.among(link.child, link.columns, literals):
            if len(rows) < limit:
                rows += self.lock(link.child, link.columns, condition, f"LIMIT {limit}")
        return rows

    def prepare_restoring(self, origin: Origin) -> None:
        self.need_snapshot()
        self._own_settings = modes, _ = self.connection.fetch("SELECT @@sql_mode, @@time_zone")[0]
        kept = [mode for mode in modes.split(",") if mode and not _PICKY_MODES.fullmatch(mode)]
        self.connection.fetch(
            query_with("SET sql_mode = ?", ",".join([*kept, "NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES"]))
        )

    def stop_restoring(self) -> None:
        settings, self._own_settings = self._own_settings, ()
        if settings:
            self.connection.fetch(query_with("SET sql_mode = ?, time_zone = ?", *settings))

    def _write(self, layout: Layout, statements: Iterable[str]) -> None:
        """A local time is ambiguous for an hour each year. Only a trigger needs the session's own zone."""
        zone = self._own_settings[1] if layout in self._with_triggers else "+00:00"
        self.connection.fetch(query_with("SET time_zone = ?", zone))
        is_watched = layout in self._with_unread_triggers
        expected = self.changes.session_totals().writes if is_watched else 0
        for statement in statements:
            self.run(statement)
            expected += 1
        if is_watched and self.changes.session_totals().writes != expected:
            raise NotCaptured(
                "Putting its rows back fires a trigger that writes, and that cannot be read without the TRIGGER"
                " privilege."
            )

    @contextmanager
    def _written(self, layout: Layout, places: Sequence[int], rows: Sequence[Row]) -> Iterator[list[list[str]]]:
        """Those columns of each row, as SQL. A row that is too long for a statement has its values in variables."""
        longest = self.statement_characters // len(places)
        if len(rows) > 1 or all(len(rows[0][place] or "") <= longest for place in places):
            yield [self._literals(layout, places, (row[place] for place in places)) for row in rows]
        else:
            yield from self._written_in_variables(layout, places, rows[0], longest)

    def _written_in_variables(
        self, layout: Layout, places: Sequence[int], row: Row, longest: int
    ) -> Iterator[list[list[str]]]:
        values, variables = [], []
        for place in places:
            column, value = layout.fields[place], row[place]
            if not value or len(value) <= longest or not row_texts.is_long(column):
                values += self._literals(layout, [place], [value])
                continue
            variables.append(variable := f"@dbmcp_value{place}")
            for statement in row_texts.assignments(variable, column, value, self.packet_bytes // 4):
                self.run(statement)
            values.append(row_texts.from_variable(variable, column))
        yield [values]
        for variable in variables:
            self.run(f"SET {variable} = NULL")

    def insert(self, layout: Layout, rows: Sequence[Row]) -> None:
        self._write(layout, self._inserts(layout, rows))

    def _inserts(self, layout: Layout, rows: Sequence[Row]) -> Iterator[str]:
        places = [place for place, each in enumerate(layout.fields) if not each.is_generated]
        into = f"INSERT INTO {self.name(layout)} ({', '.join(self.columns(layout, places))}) VALUES"
        around = _SQL_PER_VALUE * len(places)
        for some in batches(rows, lambda row: size_of(row) + around, self.statement_characters):
            with self._written(layout, places, some) as values:
                yield f"{into} {', '.join('(' + ', '.join(each) + ')' for each in values)}"

    def update(self, layout: Layout, columns: Sequence[int], rows: Sequence[tuple[Values, Row]]) -> None:
        self._write(layout, self._updates(layout, columns, rows))

    def _updates(self, layout: Layout, columns: Sequence[int], rows: Sequence[tuple[Values, Row]]) -> Iterator[str]:
        """An assignment sees those before it, so rows whose keys change go one by one."""

        def size(item: tuple[Values, Row]) -> int:
            key, row = item
            around = size_of(key) + _SQL_PER_VALUE * (len(key) + 1)
            return size_of(row[place] for place in columns) + around * len(columns)

        count = _UPDATES_PER_STATEMENT if set(columns).isdisjoint(layout.key) else 1
        for some in batches(rows, size, self.statement_characters, count):
            with self._written(layout, columns, [row for _, row in some]) as values:
                yield self._update(layout, columns, [key for key, _ in some], values)

    def _update(self, layout: Layout, columns: Sequence[int], keys: Sequence[Values], rows: list[list[str]]) -> str:
        names = self.columns(layout, layout.key)
        conditions = [_equal(names, self._literals(layout, layout.key, key)) for key in keys]
        assignments = []
        for name, values in zip(self.columns(layout, columns), zip(*rows, strict=True), strict=True):
            if len(set(values)) == 1:
                assignments.append(f"{name} = {values[0]}")
            else:
                cases = " ".join(f"WHEN {when} THEN {value}" for when, value in zip(conditions, values, strict=True))
                assignments.append(f"{name} = CASE {cases} END")
        table = f"{self.name(layout)} {self._index_hint(layout, layout.key)}"
        return f"UPDATE {table} SET {', '.join(assignments)} WHERE {' OR '.join(conditions)}"

    def delete(self, layout: Layout, keys: Sequence[Values]) -> None:
        check_referrers(self.changes, layout)
        self._write(layout, (f"DELETE FROM {self.name(layout)} WHERE {each}" for each in self.by_keys(layout, keys)))

    def is_constraint_error(self, error: Exception) -> bool:
        return isinstance(error, pymysql.MySQLError) and bool(error.args) and error.args[0] in _CONSTRAINT_ERRORS

    def shown(self, column: Field, value: Any) -> Any:
        if BINARY.match(column.type):
            return bytes.fromhex(value)
        return int(value) if INTEGER.match(column.type) else value


def _field(name: str, kind: Any, charset: str | None, nullable: str, extra: str | None) -> Field:
    kind, extra = catalog.text(kind).lower(), (extra or "").lower()
    return Field(
        name,
        kind if charset in (None, "binary", *_LOSSLESS_CHARSETS) else f"{kind}{IN_BYTES}{charset}",
        nullable == "YES",
        is_generated=bool(re.search(r"(virtual|stored) generated", extra)),
        is_counter="auto_increment" in extra,
        is_stamped="on update" in extra,
    )


def _plain_indexes(rows: Sequence[Sequence[Any]]) -> list[list[Sequence[Any]]]:
    """The rows of SHOW INDEX for each index that has no expression."""
    indexes = [list(group) for _, group in groupby(rows, itemgetter(2))]
    return [index for index in indexes if all(row[4] for row in index)]


def _first_without_nulls(keys: Iterable[Sequence[int]], fields: Sequence[Field]) -> Sequence[int]:
    for key in keys:
        if not any(fields[place].nullable for place in key):
            return key
    return ()


def _equal(names: Sequence[str], values: Sequence[str]) -> str:
    return " AND ".join(f"{name} <=> {value}" for name, value in zip(names, values, strict=True))
