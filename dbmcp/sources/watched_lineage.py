"""Reads definitions from a connection, and tells by their stamps whether any has changed since."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from dbmcp.access.lineage.snapshot import Lineage
from dbmcp.access.lineage.text import Text
from dbmcp.catalog.model import ServerInfo, Table
from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.abilities import gives
from dbmcp.engine.definitions import Definitions, DefinitionsReader, Routine, TriggerBody
from dbmcp.engine.driver import Connection, SqlConnection
from dbmcp.engine.objects import ObjectReader, StoredObject, Unreadable
from dbmcp.errors import NotAvailable

_MOST_NAMES = 200  # For more, all stamps are read.
_MOST_MASKED_TABLES = 20  # Up to so many are confirmed for each statement, whatever it reads.

_Stamps = dict[str, set[tuple[Hashable, ...]]]  # By the name in lower case.


class Behind(NamedTuple):
    """The stored names on which the policy's verdict on a statement rests."""

    tables: set[str]
    routines: set[str]
    has_stored_sql: bool  # A view or a routine, which may be replaced while the statement waits for a lock.


class WatchedLineage:
    """Is made before the tables are read, so that a change during their reading shows at the next check."""

    lineage: Lineage

    def __init__(self, connection: Connection) -> None:
        self._tables: Sequence[Table] = ()
        reader = self._reader(connection)
        self._first_reader: DefinitionsReader | None = reader
        stamps = connection.together(partial(reader.stamps, None), partial(reader.routine_stamps, None))
        self._stamps, self._routine_stamps = map(_grouped, stamps)

    def read(self, connection: Connection, info: ServerInfo, tables: Sequence[Table], policy: Visibility) -> Lineage:
        assert isinstance(connection, SqlConnection)
        self._tables, rules = tables, connection.rules
        reader, self._first_reader = self._first_reader, None
        if reader and gives(connection, SqlConnection.definitions_reader):
            definitions = reader.definitions()
        else:  # It needs the tables.
            definitions = _FromDetails(connection, tables).definitions(policy)
            self._stamps = _grouped((name, schema, text) for (schema, name), text in definitions.views.items())
        for _, name in definitions.locked:
            self._stamps.pop(name.lower(), None)
        self.lineage = Lineage(info, tables, definitions, policy, rules)
        return self.lineage

    def names_behind(self, words: Collection[str], statement: Text | None) -> Behind:
        lineage = self.lineage
        called = lineage.routines.called_by(statement) if statement else set()
        tables, routines = lineage.reach(words, called | lineage.called_by_triggers(words))
        has_stored_sql = bool(routines) or any(table.is_view for table in tables)
        if tables and len(lineage.masked_by_name) <= _MOST_MASKED_TABLES:
            tables.update(lineage.masked_by_name)
        if statement:
            routines |= lineage.routines.possibly_new(statement)
        return Behind({table.name for table in tables}, routines, has_stored_sql)

    def has_masks_behind_view(self, words: Iterable[str]) -> bool:
        views = {table.name.lower() for table in self.lineage.reach(words)[0] if table.type == "view"}
        keys = [table.key for table in self.lineage.reach(views)[0]]
        return any(self.lineage.masks.masked(key) or self.lineage.masks.doubt(key) for key in keys)

    def is_current(self, connection: Connection, behind: Behind | None) -> bool:
        """Whether these, or with None all, are defined as they were."""
        reader = self._reader(connection)
        tables, routines = (behind.tables, behind.routines) if behind else (None, None)
        return all(
            connection.together(
                partial(_are_current, self._stamps, reader.stamps, tables),
                partial(_are_current, self._routine_stamps, reader.routine_stamps, routines),
            )
        )

    def _reader(self, connection: Connection) -> DefinitionsReader:
        assert isinstance(connection, SqlConnection)
        if gives(connection, SqlConnection.definitions_reader):
            return connection.definitions_reader()
        return _FromDetails(connection, self._tables)


def _are_current(
    old: _Stamps, read: Callable[[Sequence[str] | None], Iterable[Sequence[Hashable]]], names: Collection[str] | None
) -> bool:
    if names is None:
        return _grouped(read(None)) == old
    asked = sorted(names) if len(names) <= _MOST_NAMES else None
    stamps = _grouped(read(asked)) if names else {}

    def own(every: _Stamps, name: str) -> set[tuple[Hashable, ...]]:
        return {row for row in every.get(name.lower(), ()) if row[0] == name}

    # An engine that ignores letter case gives rows under other spellings too, and none of those may be new.
    has_new = any(not stamps.get(name.lower(), set()) <= old.get(name.lower(), set()) for name in names)
    return not has_new and all(own(stamps, name) == own(old, name) for name in names)


def _grouped(rows: Iterable[Sequence[Hashable]]) -> _Stamps:
    stamps: _Stamps = defaultdict(set)
    for row in rows:
        stamps[str(row[0]).lower()].add(tuple(row))
    return dict(stamps)


class _FromDetails:
    """For a driver with no `definitions_reader`, which does not say what a read-only column is made of."""

    def __init__(self, connection: SqlConnection, tables: Sequence[Table]) -> None:
        self._connection = connection
        self._tables = tables

    def definitions(self, policy: Visibility | None = None) -> Definitions:
        details = self._connection.details
        views = {table.key: details(table).definition for table in self._tables if table.is_view}
        stored = [table for table in self._tables if not table.is_view]
        generated = {table.key: self._generated(table) for table in stored}
        triggers = self._triggers(stored, policy) if policy else []
        return Definitions(views, generated, self._routines(), triggers=triggers)

    @staticmethod
    def _generated(table: Table) -> dict[str, None]:
        return {each.name: None for each in table.columns if each.read_only and each.name not in table.primary_key}

    def _triggers(self, tables: Sequence[Table], policy: Visibility) -> list[TriggerBody]:
        """It costs a query to describe a table, so only those that a mask names are asked for their triggers."""
        details = self._connection.details
        masked = [table for table in tables if policy.masked([table]) and self._may_have_triggers]
        return [TriggerBody(table.key, each.body) for table in masked for each in details(table).triggers]

    @property
    def _may_have_triggers(self) -> bool:
        return gives(self._connection, SqlConnection.object_reader)

    def _routines(self) -> list[Routine]:
        if not gives(self._connection, SqlConnection.object_reader):
            return []
        reader = self._connection.object_reader()
        try:
            found = reader.objects(("function", "procedure"))
        except NotAvailable:
            return []
        return [Routine(each.name, _body(reader, each), [each.schema]) for each in found if each.listed]

    def stamps(self, names: Sequence[str] | None) -> Iterable[Sequence[Hashable]]:
        views = [table for table in self._tables if table.is_view and (names is None or table.name in names)]
        return [(view.name, view.schema, self._connection.details(view).definition) for view in views]

    def routine_stamps(self, names: Sequence[str] | None) -> list[Sequence[Hashable]]:
        return [(each.name, each.body) for each in self._routines()]


def _body(reader: ObjectReader, routine: StoredObject) -> str | None:
    try:
        return reader.definition(routine)
    except Unreadable:
        return None
