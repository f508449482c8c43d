"""What PostgreSQL can tell of a write, inside the write's own transaction.

No query here takes or gives an array, as ODBC has none. A column that older servers lack is read through to_jsonb.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any

from dbmcp.plugin import Column, ForeignKey, SqlConnection, Table
from dbmcp.plugin.changes import Changes, Code, LiveRelation, Relations, Tally, Wanted

from ..dbapi import query_with

_KINDS = {"v": "view", "m": "materialized view", "f": "foreign table"}
_ACTIONS = {"c": "CASCADE", "n": "SET NULL", "d": "SET DEFAULT"}
# The bits of pg_trigger.tgtype, and the values of pg_rewrite.ev_type.
_FOR_EACH_ROW, _BEFORE, _INSTEAD_OF = 1, 2, 64
_TRIGGER_EVENTS = {4: "INSERT", 8: "DELETE", 16: "UPDATE", 32: "TRUNCATE"}
_RULE_EVENTS = {"2": "UPDATE", "3": "INSERT", "4": "DELETE"}
_RETURNS_OTHER_THAN_ITS_ROW = re.compile(r"(?i)\breturn\s+(?!\s|(new|old)\s*;|coalesce\s*\(\s*(new|old)\s*,)")

_NAMED = """
    named AS (
        SELECT c.oid, n.nspname, c.relname, c.relkind
        FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relname = ?::name AND c.relkind IN ('r', 'p', 'v', 'm', 'f') AND CASE ?::text
            WHEN '' THEN pg_table_is_visible(c.oid) WHEN 'pg_temp' THEN n.oid = pg_my_temp_schema()
            ELSE n.nspname = ?::name END
    )
"""
_WITH_FAMILY = f"""
    WITH RECURSIVE {_NAMED}, family(oid) AS (
        SELECT oid FROM named UNION SELECT inhrelid FROM pg_catalog.pg_inherits JOIN family ON inhparent = family.oid
    )
"""
# The table itself comes first.
_FAMILY = f"""
    {_WITH_FAMILY}
    SELECT n.nspname, c.relname, c.relkind, pg_table_is_visible(c.oid),
        CASE c.relkind WHEN 'v' THEN pg_get_viewdef(c.oid) END,
        c.relhasrules OR EXISTS (SELECT 1 FROM pg_catalog.pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
        (SELECT min(inhparent)::text FROM pg_catalog.pg_inherits WHERE inhrelid = c.oid), c.oid::text
    FROM family JOIN pg_catalog.pg_class c ON c.oid = family.oid
    JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    ORDER BY c.oid NOT IN (SELECT oid FROM named)
"""
# A function in C is taken to write nothing. One whose body is stored parsed has no source.
_CODE = """
    CASE WHEN l.lanname IN ('c', 'internal') THEN '' WHEN l.lanname NOT IN ('sql', 'plpgsql') THEN NULL
        WHEN p.prosrc = '' THEN pg_get_functiondef(p.oid) ELSE p.prosrc END,
    (SELECT substr(setting, 13) FROM unnest(p.proconfig) setting WHERE setting LIKE 'search_path=%')
"""
_FIRES = "IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)"
_TRIGGERS = f"""
    {_WITH_FAMILY}
    SELECT DISTINCT tgname, tgtype, {_CODE}
    FROM pg_catalog.pg_trigger JOIN family ON family.oid = tgrelid JOIN pg_catalog.pg_proc p ON p.oid = tgfoid
    JOIN pg_catalog.pg_language l ON l.oid = p.prolang
    WHERE NOT tgisinternal AND tgenabled::text {_FIRES} ORDER BY 1
"""
_RULES = f"""
    WITH {_NAMED}
    SELECT rulename, ev_type, is_instead, ev_qual::text = '<>', pg_get_ruledef(r.oid)
    FROM pg_catalog.pg_rewrite r JOIN named ON named.oid = ev_class
    WHERE ev_type <> '1' AND ev_enabled::text {_FIRES} ORDER BY 1
"""
_ROUTINES = f"""
    SELECT p.proname, {_CODE}
    FROM pg_catalog.pg_proc p JOIN pg_catalog.pg_language l ON l.oid = p.prolang
    WHERE lower(p.proname) IN (SELECT json_array_elements_text(?::text::json))
        AND p.pronamespace <> 'pg_catalog'::regnamespace AND (p.provolatile = 'v' OR l.lanname IN ('sql', 'plpgsql'))
"""
_KEY_NAMES = """(
    SELECT json_agg(attname ORDER BY array_position({1}, attnum))::text FROM pg_catalog.pg_attribute
    WHERE attrelid = {0} AND attnum = ANY ({1})
)"""
# A partition has a copy of its parent's key, which is left out.
_REFERRERS = f"""
    {_WITH_FAMILY}
    SELECT n.nspname, c.relname, {_KEY_NAMES.format("k.conrelid", "k.conkey")},
        {_KEY_NAMES.format("k.confrelid", "k.confkey")}, k.confdeltype, k.confupdtype,
        coalesce(to_jsonb(k) ->> 'conenforced', 'true')
    FROM pg_catalog.pg_constraint k JOIN family ON family.oid = k.confrelid
    JOIN pg_catalog.pg_class c ON c.oid = k.conrelid JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE k.contype = 'f' AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_constraint up
        WHERE up.oid = (to_jsonb(k) ->> 'conparentid')::oid AND up.conrelid <> k.conrelid
    ) ORDER BY k.oid
"""
_COLUMNS = f"""
    WITH {_NAMED}
    SELECT attname, format_type(atttypid, atttypmod), array_position(k.conkey, attnum)
    FROM pg_catalog.pg_attribute JOIN named ON named.oid = attrelid
    LEFT JOIN pg_catalog.pg_constraint k ON k.conrelid = attrelid AND k.contype = 'p'
    WHERE attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# What is said of the table stands in each row. A function that is not built in has an oid from 16384 on.
LAYOUT = f"""
    WITH {_NAMED}
    SELECT attname, format_type(atttypid, atttypmod), NOT attnotnull,
        coalesce(to_jsonb(a) ->> 'attgenerated', '') <> '', coalesce(to_jsonb(a) ->> 'attidentity', '') = 'a',
        attnum, has_column_privilege(attrelid, attnum, 'SELECT'), row_security_active(attrelid),
        has_column_privilege(attrelid, attnum, 'UPDATE'),
        CASE WHEN atthasdef THEN (
            SELECT adbin::text ~ ':funcid ([2-9][0-9]{{4}}|1[6-9][0-9]{{3}}|[0-9]{{6}})' FROM pg_catalog.pg_attrdef
            WHERE adrelid = attrelid AND adnum = attnum
        ) END,
        (
            SELECT string_agg(
                concat(coalesce(to_jsonb(i) ->> 'indnkeyatts', indnatts::text), ' ', indkey), ','
                ORDER BY NOT indisprimary, indexrelid
            )
            FROM pg_catalog.pg_index i WHERE indrelid = (SELECT oid FROM named)
                AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
        ),
        EXISTS (
            SELECT 1 FROM pg_catalog.pg_trigger
            WHERE tgrelid = (SELECT oid FROM named) AND tgfoid::regproc::text ~ 'FKey_(cascade|set)'
        ),
        (SELECT relkind = 'p' FROM named)
    FROM pg_catalog.pg_attribute a WHERE attrelid = (SELECT oid FROM named) AND attnum > 0 AND NOT attisdropped
    ORDER BY attnum
"""
_WRITABLE_FOREIGN_TABLES = """
    SELECT 1 FROM pg_catalog.pg_foreign_table JOIN pg_catalog.pg_foreign_server s ON s.oid = ftserver
    JOIN pg_catalog.pg_foreign_data_wrapper w ON w.oid = s.srvfdw
    WHERE CASE WHEN w.fdwhandler <> 0 THEN pg_relation_is_updatable(ftrelid, false) > 0 END LIMIT 1
"""
_DEFERRABLE = "SELECT 1 FROM pg_catalog.pg_constraint WHERE condeferrable LIMIT 1"
_TALLIES = """
    SELECT own.oid::text, inserted, updated, deleted,
        (SELECT nspname::text FROM pg_catalog.pg_namespace n WHERE n.oid = relnamespace), relname::text,
        (SELECT min(inhparent)::text FROM pg_catalog.pg_inherits WHERE inhrelid = own.oid)
    FROM (
        SELECT oid, relnamespace, relname, pg_stat_get_xact_tuples_inserted(oid) AS inserted,
            pg_stat_get_xact_tuples_updated(oid) AS updated, pg_stat_get_xact_tuples_deleted(oid) AS deleted
        FROM pg_catalog.pg_class WHERE relkind = 'r' AND relnamespace <> 'pg_catalog'::regnamespace
    ) own WHERE inserted + updated + deleted > 0
    UNION ALL SELECT NULL, 0, 0, 0, NULL, NULL, NULL WHERE current_setting('track_counts') <> 'on'
"""
_STORAGE = """
    SELECT c.oid::text, relfilenode::text, nspname, relname
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'r' AND relpersistence <> 't' AND nspname NOT IN ('pg_catalog', 'information_schema')
"""
_OWN_EXCLUSIVE_LOCKS = """
    SELECT relation::text FROM pg_catalog.pg_locks WHERE pid = pg_backend_pid() AND mode = 'AccessExclusiveLock'
"""
# Each table, and then the partitioned tables above it.
_ANCESTORS = """
    WITH RECURSIVE up(own, oid, depth) AS (
        SELECT own, own::oid, 0 FROM unnest(string_to_array(?, ' ')) own
        UNION ALL
        SELECT own, inhparent, depth + 1 FROM up JOIN pg_catalog.pg_inherits ON inhrelid = up.oid
        WHERE (SELECT relkind FROM pg_catalog.pg_class WHERE oid = inhparent) = 'p'
    )
    SELECT own, n.nspname, c.relname, c.relkind
    FROM up JOIN pg_catalog.pg_class c ON c.oid = up.oid JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    ORDER BY depth
"""


class PostgreSQLChanges(Changes, Relations):
    defers_triggers = True
    cascades_fire_triggers = True
    drop_deletes_rows = False
    writes_joined_tables = False

    def __init__(self, connection: SqlConnection) -> None:
        self.connection = connection
        self._known: dict[tuple[str, tuple[str, ...]], list[Sequence[Any]]] = {}

    def forget(self) -> None:
        self._known.clear()

    def _look_up(self, sql: str, *values: str) -> list[Sequence[Any]]:
        """A query of the catalog, which is sent once."""
        if (sql, values) not in self._known:
            self._known[sql, values] = self.connection.fetch(query_with(sql, *values))
        return self._known[sql, values]

    def about(self, sql: str, name: Sequence[str]) -> list[Sequence[Any]]:
        return self._look_up(sql, *_naming(name))

    def look_ahead(self, tables: Sequence[Sequence[str]], routines: Sequence[str], wanted: Wanted) -> None:
        queries = [_FAMILY]
        if Wanted.REFERRERS in wanted:
            queries.append(_REFERRERS)
        if Wanted.LAYOUT in wanted:
            queries.append(LAYOUT)
        readers: list[Callable[[], object]] = [partial(self.about, sql, name) for name in tables for sql in queries]
        if routines:
            readers.append(partial(self.routines, routines))
        if Wanted.DEFERRED in wanted:
            readers.append(partial(self._look_up, _DEFERRABLE))
        self.connection.together(*readers)

        for name in tables:  # From here on a table goes by its full name.
            if family := self.about(_FAMILY, name):
                for sql in queries:
                    self._known[sql, _naming(family[0][:2])] = self.about(sql, name)

    def relation(self, name: Sequence[str]) -> LiveRelation | None:
        if not (family := self.about(_FAMILY, name)):
            return None
        schema, table, kind, is_visible, definition, _, parent, oid = family[0]
        obstacle = "stores rows in a foreign table" if any(row[2] == "f" for row in family) else ""
        return LiveRelation(
            Table(schema, table, _KINDS.get(kind, "table"), parents=[self._roots([oid])[oid][0]] if parent else ()),
            is_visible,
            self._triggers((schema, table)) if any(row[5] for row in family) else (),
            definition,
            members=[(row[0], row[1]) for row in family[1:]],
            obstacle="is a foreign table" if kind == "f" else obstacle,
        )

    def _roots(self, oids: Sequence[str]) -> dict[str, tuple[tuple[str, str], bool]]:
        """For each table, the topmost that it is a partition of, or else itself, and whether that is partitioned."""
        rows = self.connection.fetch(query_with(_ANCESTORS, " ".join(oids))) if oids else []
        return {oid: ((schema, name), kind == "p") for oid, schema, name, kind in rows}

    def _triggers(self, name: Sequence[str]) -> list[Code]:
        rows, rules = self.connection.together(partial(self.about, _TRIGGERS, name), partial(self.about, _RULES, name))
        skipped = reduce(or_, (_skipped_events(bits, body) for _, bits, body, _ in rows), 0)
        return [_trigger(row, skipped) for row in rows] + [
            Code(f"rule {rule}", text.partition(" DO ")[2], (), [_RULE_EVENTS[event]], instead, instead and always)
            for rule, event, instead, always, text in rules
        ]

    def referrers(self, relation: LiveRelation) -> Sequence[tuple[tuple[str, str], ForeignKey]]:
        target, found = relation.table.key, []
        for schema, table, columns, references, *actions, enforced in self.about(_REFERRERS, target):
            on_delete, on_update = (_ACTIONS.get(action, "NO ACTION") for action in actions)
            key = ForeignKey(json.loads(columns), target, json.loads(references), on_delete, on_update)
            found.append(((schema, table), key._replace(enforced=enforced == "true")))
        return found

    def routines(self, names: Sequence[str]) -> Mapping[str, Sequence[Code]]:
        found = defaultdict(list)
        for name, body, path in self._look_up(_ROUTINES, json.dumps(list(names))):
            code = Code(f"function {name}", body, _schemas(path), escapes=name.startswith("dblink"))
            found[name.lower()].append(code)
        return found

    def with_columns(self, relation: LiveRelation) -> Table:
        table = relation.table
        rows = self.about(_COLUMNS, table.key)
        key = [row[0] for row in sorted((row for row in rows if row[2]), key=lambda row: row[2])]
        return Table(*table.key, table.type, columns=[Column(row[0], row[1]) for row in rows], primary_key=key)

    def has_irreversible_tables(self) -> bool:
        return bool(self.connection.fetch(_WRITABLE_FOREIGN_TABLES))

    def tallies(self) -> Mapping[tuple[str, str], Tally] | None:
        rows = self.connection.fetch(_TALLIES)
        if any(row[0] is None for row in rows):
            return None
        roots = self._roots([oid for oid, *_, parent in rows if parent])
        found: dict[tuple[str, str], Tally] = {}
        for oid, inserted, updated, deleted, schema, name, _ in rows:
            key, is_partitioned = roots.get(oid, ((schema, name), False))
            sums = found.get(key, Tally())
            found[key] = Tally(sums.inserted + inserted, sums.updated + updated, sums.deleted + deleted, is_partitioned)
        return found

    def watch_discards(self) -> Callable[[], Sequence[tuple[str, str]]]:
        before = self.connection.fetch(_STORAGE)

        def discarded() -> Sequence[tuple[str, str]]:
            files = {row[1] for row in self.connection.fetch(_STORAGE)}
            gone = {oid: (schema, name) for oid, file, schema, name in before if file not in files}
            if not gone:
                return []
            # The lock tells this transaction's doing from another session's.
            return [gone[oid] for (oid,) in self.connection.fetch(_OWN_EXCLUSIVE_LOCKS) if oid in gone]

        return discarded

    def returns_deleted_rows(self, table: Table) -> bool:
        return table.type == "view"

    def check_deferred(self) -> None:
        if self._look_up(_DEFERRABLE):  # An engine that only speaks the protocol may lack the statement.
            self.connection.fetch("SET CONSTRAINTS ALL IMMEDIATE")


def _naming(name: Sequence[str]) -> tuple[str, str, str]:
    """The values that _NAMED takes."""
    schema = name[-2] if len(name) > 1 else ""
    return name[-1], schema, schema


def _comes_before_row(bits: int) -> bool:
    return bool(bits & _FOR_EACH_ROW and bits & (_BEFORE | _INSTEAD_OF))


def _skipped_events(bits: int, body: str | None) -> int:
    """A row trigger that returns null takes the row from the statement, and from its count."""
    may_return_null = body is None or _RETURNS_OTHER_THAN_ITS_ROW.search(body)
    return bits & sum(_TRIGGER_EVENTS) if _comes_before_row(bits) and may_return_null else 0


def _trigger(row: Sequence[Any], skipped_events: int) -> Code:
    """One trigger may write a row elsewhere, and the next one skip it."""
    name, bits, body, path = row
    events = [event for bit, event in _TRIGGER_EVENTS.items() if bits & bit]
    diverts = _comes_before_row(bits) and bool(bits & skipped_events)
    return Code(f"trigger {name}", body, _schemas(path), events, diverts, replaces=bool(bits & _INSTEAD_OF))


def _schemas(search_path: str | None) -> list[str]:
    """Those that a function sets for itself."""
    return [name for part in (search_path or "").split(",") if (name := part.strip(' "'))]
