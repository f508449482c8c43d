"""What MySQL can tell of a write, inside the write's own transaction."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Column, ForeignKey, SqlConnection, SqlError, Table
from dbmcp.plugin.changes import Changes, Code, LiveRelation, Relations, SessionTotals, Tally, Wanted

from ..dbapi import query_with
from .catalog import DATABASE

_INCOMPLETE_ROLLBACK = 1196
_DEADLOCK = re.compile(r"\(1213[,)]")  # Its number, as PyMySQL and pyodbc word it.
_MARK = "SAVEPOINT dbmcp_mark"
_SYSTEM = "('information_schema', 'performance_schema', 'mysql', 'sys')"
_REMOTE_ENGINES = ("federated", "spider", "connect")  # What they report says nothing of the table at the other end.

_TABLE = """
    SELECT t.table_schema, t.table_name, t.table_type, t.engine, e.transactions, database()
    FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
    WHERE t.table_schema = {schema} AND t.table_name = ?
"""
_TEMPORARY = """
    SELECT {schema}, ?, 'TEMPORARY', ?,
        (SELECT transactions FROM information_schema.engines WHERE engine = ?), database()
"""
_TRIGGERS = """
    SELECT trigger_name, event_manipulation, action_statement FROM information_schema.triggers
    WHERE event_object_schema = ? AND event_object_table = ? ORDER BY 1
"""
_ROUTINES = f"""
    SELECT routine_name, routine_type, routine_schema, routine_definition FROM information_schema.routines
    WHERE routine_name IN ({{names}}) AND routine_schema NOT IN {_SYSTEM}
"""
# MariaDB opens every table of the schemas that are not ruled out, and its own take longest.
_REFERRERS = f"""
    SELECT table_schema, table_name, constraint_name, ordinal_position, column_name, referenced_column_name
    FROM information_schema.key_column_usage
    WHERE referenced_table_schema = ? AND referenced_table_name = ?
        AND (table_schema NOT IN {_SYSTEM} OR table_schema = ?)
"""
_RULES = """
    SELECT constraint_schema, table_name, constraint_name, delete_rule, update_rule
    FROM information_schema.referential_constraints
    WHERE constraint_schema = ? AND unique_constraint_schema = ? AND referenced_table_name = ?
"""
_COLUMNS = """
    SELECT column_name, column_type, extra FROM information_schema.columns
    WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position
"""
_PRIMARY_KEY = """
    SELECT column_name FROM information_schema.key_column_usage
    WHERE table_schema = ? AND table_name = ? AND constraint_name = 'PRIMARY' ORDER BY ordinal_position
"""
_WITHOUT_TRANSACTIONS = f"""
    SELECT 1 FROM information_schema.tables t JOIN information_schema.engines e ON e.engine = t.engine
    WHERE t.table_schema NOT IN {_SYSTEM} AND t.table_type <> 'SEQUENCE' AND e.transactions <> 'YES' LIMIT 1
"""
_DELETING = ("com_delete", "com_delete_multi", "com_replace", "com_replace_select")
_INSERTING = ("com_insert", "com_insert_select")
_WRITING = (*_DELETING, *_INSERTING, "com_update", "com_update_multi")
_ROWS = ("handler_write", "handler_update", "handler_delete")
_UNLISTED = ("com_insert_select", "com_replace", "com_replace_select")
_SCRATCH_TABLES = "created_tmp_tables"
_SESSION_TOTALS = f"SHOW SESSION STATUS WHERE variable_name IN {(*_WRITING, *_ROWS, _SCRATCH_TABLES)}"
_UNIQUE_KEY = re.compile(r"(?m)^ *(?:PRIMARY|UNIQUE) KEY .*")
_SCHEMA_GRANT = re.compile(r"GRANT (?:ALL PRIVILEGES|SELECT)[^`(]*? ON (\*|[`\"].+?[`\"])\.\* TO ")
_TRIGGER_GRANT = re.compile(r"GRANT (?:ALL PRIVILEGES|[^`]*\bTRIGGER\b.*?) ON (\S+)\.(\S+) TO ")


class MySQLChanges(Changes, Relations):
    row_lock = "FOR UPDATE"
    by_key_hint = "FORCE INDEX (PRIMARY)"
    counts_replaced_rows = marks_transactions = True
    drop_deletes_rows = False
    writes_joined_tables = True

    def __init__(self, connection: SqlConnection, *, is_mariadb: bool) -> None:
        self.connection = connection
        self._known: dict[tuple[str, ...], Sequence[Sequence[Any]]] = {}
        self._is_mariadb = is_mariadb
        self.cascades_fire_triggers = not self._is_mariadb  # MySQL's newest versions can be set to fire them.

    def forget(self) -> None:
        self._known.clear()

    def _rows_or_none(self, sql: str) -> list[tuple[Any, ...]] | None:
        """None if the engine rejects the statement, which leaves the transaction open."""
        try:
            return list(map(tuple, self.connection.fetch(sql)))
        except Exception as error:
            if not isinstance(self.connection.translate(error), SqlError) or self.is_rolled_back_by(error):
                raise
            return None

    def _look_up(self, sql: str, *names: str) -> Sequence[Sequence[Any]]:
        """A query of the catalog with a ? for each name, which is sent once."""
        if (sql, *names) not in self._known:
            self._known[sql, *names] = self.connection.fetch(query_with(sql, *names) if names else sql)
        return self._known[sql, *names]

    def _try_once(self, sql: str) -> Sequence[Sequence[Any]]:
        """No rows if the engine rejects the statement."""
        if (sql,) not in self._known:
            self._known[sql,] = self._rows_or_none(sql) or []
        return self._known[sql,]

    def _quoted(self, name: Sequence[str]) -> str:
        return ".".join(map(self.connection.rules.quote, name))

    def look_ahead(self, tables: Sequence[Sequence[str]], routines: Sequence[str], wanted: Wanted) -> None:
        readers = [reader for name in tables for reader in self._readers(name[-2:], wanted)]
        if routines:
            readers.append(partial(self.routines, routines))
        self.connection.together(*readers)

    def _readers(self, name: Sequence[str], wanted: Wanted) -> list[Callable[[], object]]:
        """The lock that the first one takes keeps ALTER TABLE and CREATE TRIGGER out until the transaction ends."""
        queries = [self._trigger_rows]
        if Wanted.REFERRERS in wanted:
            queries += [self._referrer_rows, self._rule_rows]
        if Wanted.COLUMNS in wanted:
            queries += [partial(self._look_up, _COLUMNS), partial(self._look_up, _PRIMARY_KEY)]
        return [
            partial(self._try_once, f"SELECT 1 FROM {self._quoted(name)} LIMIT 0"),
            partial(self._definition, name),
            partial(self._listed_tables, name),
            self._grants,
            *(partial(self._by_full_name, query, name) for query in queries),
        ]

    def _by_full_name(self, query: Callable[[str, str], object], name: Sequence[str]) -> None:
        if schema := name[0] if len(name) > 1 else self._look_up(DATABASE)[0][0]:
            query(schema, name[-1])

    def _definition(self, name: Sequence[str]) -> str:
        """Empty if the login may not read it."""
        rows = self._try_once(f"SHOW CREATE TABLE {self._quoted(name)}")
        return str(rows[0][1]) if rows else ""

    def _listed_tables(self, name: Sequence[str]) -> Sequence[Sequence[Any]]:
        return self._look_up(_TABLE.format(schema="?" if len(name) > 1 else "database()"), *name)

    def _grants(self) -> list[str]:
        return [row[0] for row in self._try_once("SHOW GRANTS")]

    def _trigger_rows(self, schema: str, table: str) -> Sequence[Sequence[Any]]:
        return self._look_up(_TRIGGERS, schema, table)

    def _referrer_rows(self, schema: str, table: str) -> Sequence[Sequence[Any]]:
        return self._look_up(_REFERRERS, schema, table, schema)

    def _rule_rows(self, schema: str, table: str) -> Sequence[Sequence[Any]]:
        return self._look_up(_RULES, schema, schema, table)

    def relation(self, name: Sequence[str]) -> LiveRelation | None:
        name = name[-2:]
        self.look_ahead([name], (), Wanted.NOTHING)
        definition = self._definition(name)
        rows = self._table_rows(name, definition)
        if not rows:
            return None
        schema, table, kind, engine, transactions, database = next((row for row in rows if row[1] == name[-1]), rows[0])
        if "VIEW" in kind:
            return LiveRelation(Table(schema, table, "view"), schema == database, definition=definition or None)
        triggers = self._triggers(schema, table)
        return LiveRelation(
            Table(schema, table),
            schema == database,
            triggers,
            definition or None,
            obstacle=_obstacle(engine or "", transactions),
            may_hide_triggers=not triggers and not self._sees_triggers(schema, table),
        )

    def _table_rows(self, name: Sequence[str], definition: str) -> Sequence[Sequence[Any]]:
        """What the catalog says of the tables of that name. A temporary table hides any other."""
        in_schema = "?" if len(name) > 1 else "database()"
        rows = self._listed_tables(name)
        if definition.startswith("CREATE TEMPORARY") or (definition and not rows):
            engine = "".join(re.findall(r"(?m)^\) ENGINE=(\w+)", definition))
            return self.connection.fetch(query_with(_TEMPORARY.format(schema=in_schema), *name, engine, engine))
        return rows

    def _triggers(self, schema: str, table: str) -> list[Code]:
        return [
            Code(f"trigger {trigger}", body or None, [schema], [event])
            for trigger, event, body in self._trigger_rows(schema, table)
        ]

    def _sees_triggers(self, schema: str, table: str) -> bool:
        grants = map(_TRIGGER_GRANT.match, self._grants())
        scopes = [[re.sub(r'[`"\\]', "", part) for part in grant.groups()] for grant in grants if grant]
        return any(scope in (["*", "*"], [schema, "*"], [schema, table]) for scope in scopes)

    def referrers(self, relation: LiveRelation) -> Sequence[tuple[tuple[str, str], ForeignKey]]:
        target = relation.table.key
        rows = sorted(self._referrer_rows(*target), key=itemgetter(0, 1, 2, 3))
        found = []
        for (schema, table, constraint), group in groupby(rows, itemgetter(0, 1, 2)):
            pairs = list(group)
            actions = self._actions(target, [schema, table], constraint)
            key = ForeignKey([row[4] for row in pairs], target, [row[5] for row in pairs], *actions)
            found.append(((schema, table), key))
        return found

    def _actions(self, target: tuple[str, str], child: Sequence[str], constraint: str) -> tuple[str, str]:
        """MariaDB keeps referential_constraints from a login with rights on few tables, but not their definitions."""
        for *name, on_delete, on_update in self._rule_rows(*target):
            if name == [*child, constraint]:
                return on_delete, on_update
        rows = self._rows_or_none(f"SHOW CREATE TABLE {self._quoted(child)}")  # Not kept, as the table is not locked.
        return _actions_in(str(rows[0][1]) if rows else "", constraint)

    def may_hide_referrers(self, relation: LiveRelation, columns: frozenset[str] | None) -> bool:
        if columns is not None and relation.definition:
            keys = " ".join(_UNIQUE_KEY.findall(relation.definition)).lower()
            if not any(self.connection.rules.quote(name) in keys or f'"{name}"' in keys for name in columns):
                return False
        return not self._has_grant_on(relation.table.schema)

    def _has_grant_on(self, schema: str) -> bool:
        grants = map(_SCHEMA_GRANT.match, self._grants())
        globs = [re.sub(r'[`"\\]', "", grant[1]).replace("%", "*") for grant in grants if grant]
        return any(fnmatchcase(schema, glob) for glob in globs)

    def session_totals(self) -> SessionTotals:
        totals = {name.lower(): int(value) for name, value in self.connection.fetch(_SESSION_TOTALS)}
        inserted, updated, deleted = (totals[name] for name in _ROWS)
        writes = sum(totals[name] for name in _WRITING)
        inserts = sum(totals[name] for name in _INSERTING)
        deletes = sum(totals[name] for name in _DELETING)
        unlisted = sum(totals[name] for name in _UNLISTED)
        scratch_tables = 0 if self._is_mariadb else totals[_SCRATCH_TABLES]  # MariaDB counts their rows apart.
        return SessionTotals(writes, inserts, deletes, unlisted, Tally(inserted, updated, deleted), scratch_tables)

    def routines(self, names: Sequence[str]) -> Mapping[str, Sequence[Code]]:
        found = defaultdict(list)
        sql = _ROUTINES.format(names=", ".join("?" * len(names)))
        for name, kind, schema, body in self._look_up(sql, *names):
            found[name.lower()].append(Code(f"{kind.lower()} {name}", body or None, [schema]))
        return found

    def with_columns(self, relation: LiveRelation) -> Table:
        key = relation.table.key
        columns = [
            Column(name, kind.lower(), in_star="invisible" not in (extra or "").lower())
            for name, kind, extra in self._look_up(_COLUMNS, *key)
        ]
        primary_key = [row[0] for row in self._look_up(_PRIMARY_KEY, *key)]
        return Table(*key, relation.table.type, columns=columns, primary_key=primary_key)

    def has_irreversible_tables(self) -> bool:
        return bool(self.connection.fetch(_WITHOUT_TRANSACTIONS))

    def returns_deleted_rows(self, table: Table) -> bool:
        return self._is_mariadb and table.type == "table"

    def _roll_back_with_warnings(self) -> list[Sequence[Any]]:
        """Those before it too, as after a deadlock the engine has already rolled back."""
        warnings = self.connection.fetch("SHOW WARNINGS")
        self.connection.fetch("ROLLBACK")
        return [*warnings, *self.connection.fetch("SHOW WARNINGS")]

    def roll_back_and_tell(self) -> str:
        warnings = self._roll_back_with_warnings()
        texts = [text for _, code, text in warnings if int(code) == _INCOMPLETE_ROLLBACK]
        if not texts:
            return ""
        # MariaDB keeps its warnings until a statement uses a table.
        self.connection.fetch("SELECT 1 FROM (SELECT 1) one")
        return f"{texts[0]} (warning {_INCOMPLETE_ROLLBACK})."

    def mark_transaction(self) -> None:
        self.connection.fetch(_MARK)

    def is_mark_kept(self) -> bool:
        return self._rows_or_none(f"RELEASE {_MARK}") is not None

    def is_rolled_back_by(self, error: Exception) -> bool:
        return bool(_DEADLOCK.search(str(error)))


def _obstacle(engine: str, transactions: str | None) -> str:
    if transactions == "NO":
        return "has no transactions"
    return "" if transactions == "YES" and engine.lower() not in _REMOTE_ENGINES else "may have no transactions"


def _actions_in(definition: str, constraint: str) -> tuple[str, str]:
    if not definition:
        return "UNKNOWN", "UNKNOWN"
    line = "".join(re.findall(rf"""CONSTRAINT [`"]?{re.escape(constraint)}[`"]? FOREIGN KEY.*""", definition))
    on_delete, on_update = (
        "".join(re.findall(f"ON {event} (CASCADE|SET NULL|SET DEFAULT)", line)) for event in ("DELETE", "UPDATE")
    )
    return on_delete or "RESTRICT", on_update or "RESTRICT"
