"""Describes a whole PostgreSQL database, and what a transaction's DDL has done to it."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

from dbmcp.plugin import ForeignKey
from dbmcp.plugin.objects import VIEWS, Action, Description, Impact, Lock, SchemaReader, Trial, Unreadable

from ..dbapi import query_with
from ..ddl import words
from . import definitions
from . import schema_queries as queries
from .gentler_ddl import GentlerForms
from .impact import BLOCKING_MODES, Foresight
from .reader import CatalogReader
from .schema_wording import normal, privileges

_RELATIONS = {"r": "table", "p": "table", "f": "foreign table", "v": "view", "m": "materialized view"}
_CONSTRAINTS = {"p": "primary key", "u": "unique constraint", "f": "foreign key", "x": "exclusion constraint"}
_ROUTINES = {"p": "procedure", "a": "aggregate"}
_DEFAULTS_ON = {"r": "tables", "S": "sequences", "f": "functions", "T": "types", "n": "schemas"}
_MADE_UP = re.compile(r".*_(pkey|key|fkey|check|excl|idx|not_null)\d*")
_BY_VERSION = re.compile(r"(?s)\{(\d+):([^{}]*?)(?<!\|)\|(?!\|)([^{}]*)\}")
_INTEGERS = ("smallint", "integer", "bigint")
# These decide how the engine words a definition.
_SETTINGS = """SELECT set_config('search_path', 'public', true), set_config('TimeZone', 'UTC', true),
    set_config('IntervalStyle', 'postgres', true), set_config('quote_all_identifiers', 'off', true),
    set_config('bytea_output', 'hex', true), set_config('standard_conforming_strings', 'on', true),
    (SELECT set_config(name, 'off', true) FROM pg_catalog.pg_settings WHERE name = 'jit')"""

_OWN_LOCKS = """SELECT relation::bigint, mode FROM pg_catalog.pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384"""
# GRANT takes no lock. The age of a row that this transaction has written is not above 0.
_WRITTEN = """SELECT oid::bigint FROM pg_catalog.pg_class WHERE oid >= 16384 AND age(xmin) <= 0
    UNION SELECT attrelid::bigint FROM pg_catalog.pg_attribute WHERE attrelid >= 16384 AND age(xmin) <= 0"""
_FILES = f"""
    SELECT o.oid::bigint, c.oid::bigint, nspname::text, c.relname::text, o.relkind::text, o.relfilenode::bigint
    FROM pg_catalog.pg_class o LEFT JOIN pg_catalog.pg_index ON indexrelid = o.oid
    JOIN ({queries.CLASSES}) ON c.oid = coalesce(indrelid, o.oid) WHERE nspname !~ '^pg_' AND o.oid = ANY ({{}})
"""


def _array(oids: Collection[int]) -> str:
    return f"'{{{','.join(map(str, oids))}}}'::oid[]"


def _split(names: str | None) -> Sequence[str]:
    return names.split("\x1f") if names else ()


class PostgreSQLSchema(SchemaReader):
    engine = "PostgreSQL"
    follow_renames = VIEWS

    def __init__(self, reader: CatalogReader) -> None:
        self._reader = reader
        self._conditions: dict[str, str] = {}

    @cached_property
    def _version(self) -> int:
        return int(re.findall(r"\d+", self._reader.banner)[0])

    def home(self) -> str:
        return "public"

    def normal(self, described: Description) -> str:
        return normal(described)

    def describe(self, around: Collection[str] | None = None) -> list[Description]:
        if around is None:
            return self._described(None)
        oids = self._reader.fetch(query_with(queries.AROUND, "\x1f".join(around)))
        return self._described({int(oid) for (oid,) in oids}, with_every_trigger=True)

    def _described(self, oids: Collection[int] | None, *, with_every_trigger: bool = False) -> list[Description]:
        """Those relations with their parts, and all that belongs to no relation."""
        self._reader.fetch(_SETTINGS)
        schemas = self._reader.user_schemas
        if oids is None:  # The session's temporary tables are no part of the database.
            schemas += " AND nspname !~ '^pg_'"
        every_table = f"""{schemas} AND {queries.is_users("pg_class", "c.oid", "'e'")}"""
        tables = every_table if oids is None else f"{every_table} AND c.oid = ANY ({_array(oids)})"
        self._conditions = {
            "schemas": schemas,
            "tables": tables,
            "triggers": every_table if with_every_trigger else tables,
        }
        parts = (self._relations, self._columns, self._constraints, self._indexes, self._triggers, self._sequences)
        others = (self._routines, self._types, self._default_privileges, self._others)
        return [each for read in (*parts, *others) for each in read()]

    def _fetch(self, sql: str) -> list[Sequence[Any]]:
        sql = _BY_VERSION.sub(lambda found: found[2 if self._version >= int(found[1]) else 3], sql)
        for name, condition in self._conditions.items():
            sql = sql.replace(f"{{{name}}}", condition)
        if self._reader.has_unchecked_text:
            rows = self._reader.fetch(f"SELECT {self._reader.text('row_to_json(r)')} FROM ({sql}) r")
            return [[value for _, value in json.loads(row, object_pairs_hook=list)] for (row,) in rows]
        return self._reader.fetch(sql)

    def _relations(self) -> Iterator[Description]:
        for kind, schema, name, text, comment, acl, usual, owner, columns in self._fetch(queries.RELATIONS):
            rights = privileges(acl, usual, owner)
            yield Description(_RELATIONS[kind], schema, name, text, "", comment, rights, columns=_split(columns))

    def _columns(self) -> Iterator[Description]:
        for schema, table, name, kind, is_required, rest, comment, acl, is_own in self._fetch(queries.COLUMNS):
            text = f"{kind} NOT NULL {rest}" if is_required else f"{kind} {rest}"
            rights = acl and privileges(acl, None, "")
            described = Description("column", schema, name, text.rstrip(), table, comment, rights, kind)
            yield described._replace(nullable=not is_required, is_implied=not is_own)

    def _constraints(self) -> Iterator[Description]:
        for kind, schema, table, name, text, comment, names, *target, references in self._fetch(queries.CONSTRAINTS):
            columns = _split(names)
            key = ForeignKey(columns, (target[0], target[1]), _split(references)) if kind == "f" else None
            described = Description(_CONSTRAINTS.get(kind, "check"), schema, name, text, table, comment)
            yield described._replace(columns=columns, refers_to=key, has_made_up_name=_is_made_up(name, table))

    def _indexes(self) -> Iterator[Description]:
        for schema, table, name, text, comment, columns in self._fetch(queries.INDEXES):
            described = Description("index", schema, name, text.replace("USING btree ", "", 1), table, comment)
            yield described._replace(columns=_split(columns), has_made_up_name=_is_made_up(name, table))

    def _triggers(self) -> Iterator[Description]:
        for schema, table, name, text, comment, function_schema, function in self._fetch(queries.TRIGGERS):
            yield Description("trigger", schema, name, text, table, comment, calls=(function_schema, function))

    def _routines(self) -> Iterator[Description]:
        rows = self._fetch(queries.ROUTINES)
        oids = [int(row[0]) for row in rows if row[1] == "a"]
        aggregates = definitions.aggregates(self._reader, f"o.oid = ANY ({_array(oids)})") if oids else {}
        for oid, kind, schema, name, arguments, text, comment, is_granted, *acl in rows:
            text = text or aggregates.get(int(oid))
            described = Description(_ROUTINES.get(kind, "function"), schema, name, text, "", comment, privileges(*acl))
            yield described._replace(arguments=arguments, is_granted=is_granted)

    def _types(self) -> Iterator[Description]:
        rows = self._fetch(queries.TYPES)
        oids = [int(row[0]) for row in rows]
        texts = definitions.data_types(self._reader, f"t.oid = ANY ({_array(oids)})") if oids else {}
        for oid, schema, name, comment, *acl in rows:
            yield Description("type", schema, name, texts.get(int(oid)), "", comment, privileges(*acl))

    def _sequences(self) -> Iterator[Description]:
        for oid, schema, name, table, column, kind, is_unlogged, row, *rest in self._fetch(queries.SEQUENCES):
            comment, is_granted, *acl = rest
            try:
                options = self._sequence_options(int(oid), row, kind)
                text = words(is_unlogged and "UNLOGGED", options, table and f"OWNED BY {table}.{column}")
            except Unreadable:
                text = None
            yield Description(
                "sequence", schema, name, text, table or "", comment, privileges(*acl), is_granted=is_granted
            )

    def _sequence_options(self, oid: int, row: str | None, column_type: str | None) -> str:
        """Before version 10 every sequence is a bigint, which means nothing if its column is no wider."""
        if row is None:
            return definitions.sequence_options(self._reader, oid, with_type=False)
        found = json.loads(row)
        is_wide_enough = column_type in _INTEGERS[: _INTEGERS.index(found["type"]) + 1]
        return definitions.stated_options(found, with_type=not is_wide_enough)

    def _default_privileges(self) -> Iterator[Description]:
        for schema, kind, is_owners, acl, usual, role in self._fetch(queries.DEFAULT_PRIVILEGES):
            name = _DEFAULTS_ON.get(kind, kind) + ("" if is_owners else f"_of_{role}")
            if text := privileges(acl, usual, role):
                yield Description("default privilege", schema, name, text)

    def _others(self) -> Iterator[Description]:
        every = queries.OTHERS + (queries.OTHERS_FROM_10 if self._version >= 10 else [])
        for kind, schema, table, name, text, comment, *acl in self._fetch(" UNION ALL ".join(every)):
            rights = privileges(*acl, with_public=name != "public")
            yield Description(kind, schema, name, text or "", table, comment, rights)

    def after_trial(self, around: Collection[str] | None) -> Callable[[], Trial]:
        """Reads only the relations that the transaction has touched, as others wait for its locks meanwhile."""
        locks = [(int(oid), mode) for oid, mode in self._reader.fetch(_OWN_LOCKS)]
        touched = {oid for oid, _ in locks} | {int(oid) for (oid,) in self._reader.fetch(_WRITTEN)}
        files = self._files(touched)
        touched |= {int(row[0]) for row in files.values()}
        return partial(self._trial, locks, touched, files, self._described(touched))

    def _files(self, oids: Collection[int]) -> dict[int, Sequence[Any]]:
        """By a relation's oid: its table's oid, schema and name, and its own kind and file."""
        sql = _FILES.format(_array(oids))
        return {int(oid): rest for oid, *rest in self._fetch(sql)}

    def _trial(
        self,
        locks: Sequence[tuple[int, str]],
        touched: set[int],
        new_files: dict[int, Sequence[Any]],
        after: list[Description],
    ) -> Trial:
        """What the transaction made itself is gone by now, so its locks on that are not reported."""
        files = self._files(touched)
        blocking = [(oid, mode) for oid, mode in locks if oid in files and mode in BLOCKING_MODES]
        blocking.sort(key=lambda lock: BLOCKING_MODES.index(lock[1]))
        strongest = {(files[oid][1], files[oid][2]): mode for oid, mode in blocking}
        held = [Lock(table, mode, mode == BLOCKING_MODES[-1]) for table, mode in sorted(strongest.items())]
        rewrites = [
            (schema, name)
            for oid, (_, schema, name, kind, file) in files.items()
            if kind in ("r", "m") and oid in new_files and new_files[oid][-1] != file
        ]
        return Trial(self._described(touched), after, Impact(held, sorted(rewrites)))

    def foresee(self, actions: Sequence[Action], before: Sequence[Description], seen: Impact) -> Impact:
        foresight = Foresight(self._reader, before)
        locks = foresight.locks(actions) if seen.locks is None else seen.locks
        rewrites = foresight.rewrites(actions) if seen.rewrites is None else seen.rewrites
        if locks == []:
            return Impact(locks, rewrites)
        return Impact(locks, rewrites, GentlerForms(foresight, self._version, rewrites).hint(actions))


def _is_made_up(name: str, table: str) -> bool:
    return name.startswith(table[:20]) and _MADE_UP.fullmatch(name) is not None
