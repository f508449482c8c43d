"""What the health checks of MySQL and MariaDB share, and those of their indexes and constraints."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from dbmcp.plugin import Query, SqlConnection, SqlError, Table, TableKey
from dbmcp.plugin.health import CannotLook, Finding, Findings, Unseen

from ..health_schema import IndexFacts, SchemaCheckup
from . import catalog
from .dialect import SHOW_WARNINGS, MySQLDialect
from .optional import fetch_if_able

_ABSENT = "dbmcp_no_such_name"
_DENIED = (1044, 1142, 1143, 1227)
_LOCKED = (1205, 1684)  # The warnings with which information_schema passes over a table.
# MySQL otherwise answers with sizes and counters that are up to a day old. A second is the shortest wait that it has.
_SETTINGS = {"lock_wait_timeout": 1, "information_schema_stats_expiry": 0}
_SETTING_MS = 5000
_STATUS = """SHOW GLOBAL STATUS WHERE variable_name IN ('Uptime', 'Threads_connected',
    'Connection_errors_max_connections', 'Innodb_buffer_pool_reads', 'Innodb_buffer_pool_read_requests')"""


class Stored(NamedTuple):
    """What the engine counts of a table."""

    kind: str
    engine: str
    rows: int
    used_bytes: int
    free_bytes: int
    next_number: int  # 0 without AUTO_INCREMENT.


def _listed(check: Callable[[], Findings]) -> Findings:
    return list(check())


class SchemaChecks(SchemaCheckup):
    connection: MySQLDialect
    runs_together = True
    new_key_column = "ADD id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY"

    def __init__(self, connection: SqlConnection) -> None:
        super().__init__(connection)
        # Under another session's sql_mode, double quotes may hold a string.
        self.lexicon = replace(self.lexicon, string_quotes="'\"", name_quotes="`")
        self.is_mariadb = self.connection.is_mariadb
        self._met_lock = False

    @contextmanager
    def session(self) -> Iterator[None]:
        connection = self.connection
        connection.keep_session()
        with connection.reading_catalog(_SETTING_MS):
            found = connection.together(*(partial(self.fetch_if_able, f"SELECT @@{name}") for name in _SETTINGS))
        before = {name: rows[0][0] for name, rows in zip(_SETTINGS, found, strict=True) if rows}
        self._set({name: _SETTINGS[name] for name in before})
        try:
            yield
        finally:
            self._set(before)

    def _set(self, settings: Mapping[str, int]) -> None:
        if settings:
            with self.connection.reading_catalog(_SETTING_MS):
                self.fetch_if_able(f"SET SESSION {', '.join(f'{name} = {value}' for name, value in settings.items())}")

    def reading(self, timeout_ms: int) -> AbstractContextManager[None]:
        return self.connection.reading_catalog(timeout_ms)

    def fetch(self, query: Query | str, needs: str = "") -> list[Sequence[Any]]:
        """`needs` is the reason to give if the login is denied."""
        try:
            return [list(map(catalog.text, row)) for row in self.connection.fetch(query)]
        except Exception as error:
            if needs and error.args and error.args[0] in _DENIED:
                raise CannotLook(needs) from None
            raise

    def fetch_if_able(self, query: Query | str) -> list[Sequence[Any]] | None:
        return fetch_if_able(self.connection, query)

    def records(self, sql: str) -> list[dict[str, Any]] | None:
        """Rows by their columns' names in lower case, as those differ between versions. None if it is rejected."""
        try:
            return self.connection.records(sql)
        except Exception as error:
            if not isinstance(self.connection.translate(error), SqlError):
                raise
            return None

    def listing(self, sql: str) -> list[Sequence[Any]]:
        """A query of information_schema, with {schemas} for the condition on their names."""
        sql = sql.format(schemas=catalog.schemas_of(self.database))
        of_warnings = f"{SHOW_WARNINGS} /* {abs(hash(sql))} */"  # Equal queries would be sent only once.
        rows, warnings = self.connection.together(partial(self.fetch, sql), partial(self.fetch, of_warnings))
        self._met_lock |= any(row[1] in _LOCKED for row in warnings)
        return list(rows)

    def all_of(self, *parts: Callable[[], Findings]) -> Findings:
        """The findings of parts whose queries can share their round trips."""
        found = self.connection.together(*(partial(_listed, part) for part in parts))
        return [finding for findings in found for finding in findings]

    def literal(self, text: str) -> str:
        escaped = text.replace("\\", "\\\\") if self.connection.rules.lexicon.backslash_escapes else text
        return "'" + escaped.replace("'", "''") + "'"

    def named(self, *parts: str) -> str:
        return super().named(*(parts[1:] if parts[0] == self.database else parts))

    @cached_property
    def database(self) -> str | None:
        name: str | None = self.fetch(catalog.DATABASE)[0][0]
        return name

    @cached_property
    def status(self) -> Mapping[str, int]:
        return {name.lower(): int(value) for name, value in self.fetch(_STATUS)}

    def require_performance_schema(self) -> None:
        if not self.fetch("SELECT @@performance_schema")[0][0]:
            raise CannotLook("Needs performance_schema = ON, and a restart.")

    @cached_property
    def _sees_every_table(self) -> bool:
        """Only a login that may read a whole database is told that a table in it does not exist."""
        try:
            self.fetch(f"SELECT 1 FROM {self.quoted(self.database or _ABSENT, _ABSENT)} LIMIT 0")
        except Exception as error:
            if not isinstance(self.connection.translate(error), SqlError):
                raise
            return error.args[0] not in _DENIED
        return True

    def blind_spots(self) -> Iterator[Unseen]:
        # The listing of tables is what meets their locks.
        sees_every_table, _ = self.connection.together(lambda: self._sees_every_table, lambda: self.stored)
        if not sees_every_table:
            yield Unseen(f"Needs SELECT on {self.spell(self.database) if self.database else '*'}.* to see every table.")
        if self._met_lock:
            yield Unseen("Another session has locked a table. Try again.")

    @cached_property
    def stored(self) -> Mapping[TableKey, Stored]:
        rows = self.listing("""
            SELECT table_schema, table_name, table_type, coalesce(engine, ''), coalesce(table_rows, 0),
                coalesce(data_length + index_length, 0), coalesce(data_free, 0), coalesce(auto_increment, 0)
            FROM information_schema.tables WHERE table_schema {schemas} AND table_type <> 'VIEW'
        """)
        return {(row[0], row[1]): Stored._make([*row[2:4], *map(int, row[4:])]) for row in rows}

    def rows(self, table: TableKey) -> float | None:
        return self.stored[table].rows if table in self.stored else None

    def missing_primary_keys(self) -> Findings:
        self.connection.together(*(partial(self.has_primary_key, table) for table in self.tables.values()))
        yield from super().missing_primary_keys()

    def has_primary_key(self, table: Table) -> bool:
        """A login with rights on single columns is not shown the key of the others."""
        if table.primary_key or self._sees_every_table:
            return bool(table.primary_key)
        shown = self.fetch_if_able(f"SHOW CREATE TABLE {self.quoted(*table.key)}")
        return not shown or "\n  PRIMARY KEY " in catalog.text(shown[0][1])

    @cached_property
    def _index_parts(self) -> Sequence[Sequence[Any]]:
        """Each version that lacks one of the last two columns rejects the query."""
        sql = """
            SELECT table_schema, table_name, index_name, seq_in_index, column_name, sub_part, collation, non_unique,
                index_type, comment = 'disabled', {} FROM information_schema.statistics WHERE table_schema {{schemas}}
        """
        newest = "ignored = 'YES', NULL" if self.is_mariadb else "is_visible = 'NO', expression"
        is_new = self.fetch_if_able(f"SELECT {newest} FROM information_schema.statistics LIMIT 0") is not None
        return sorted(self.listing(sql.format(newest if is_new else "false, NULL")), key=itemgetter(0, 1, 2, 3))

    def read_indexes(self) -> Sequence[IndexFacts]:
        found = []
        for (schema, table, name), group in groupby(self._index_parts, itemgetter(0, 1, 2)):
            parts = list(group)
            non_unique, method, is_disabled, is_ignored = parts[0][7:11]
            found.append(
                IndexFacts(
                    (schema, table),
                    name,
                    [part[4] for part in parts],
                    [(part[4], part[5], part[6], part[11]) for part in parts],
                    f"ALTER TABLE {self.quoted(schema, table)} DROP INDEX {self.quoted(name)};",
                    unique=not int(non_unique),
                    primary=name == "PRIMARY",
                    kind=method,
                    serves_prefixes=method == "BTREE",
                    valid=not (is_disabled or is_ignored),
                    expression_columns=[name for part in parts for name in catalog.quoted_names(part[11] or "")],
                )
            )
        return found

    def is_indexed(self, table: TableKey, columns: Sequence[str]) -> bool:
        """InnoDB uses a hidden index for a foreign key too, and ends each index with the primary key's columns."""
        own = self.indexes.get(table, ())
        key = next((index.columns for index in own if index.primary), ())
        extended = (replace(each, valid=True, columns=list(dict.fromkeys([*each.columns, *key]))) for each in own)
        return any(index.finds(columns) for index in extended) or not (own or self._sees_every_table)

    def invalid_indexes(self) -> Findings:
        disabled = {tuple(part[:3]) for part in self._index_parts if part[9]}
        for index in (each for each in self.all_indexes() if not each.valid):
            name, alter = self.index_name(index), f"ALTER TABLE {self.quoted(*index.table)}"
            if (*index.table, index.name) in disabled:
                yield index.finding("warning", name, "Is disabled, so no query uses it.", f"{alter} ENABLE KEYS;")
            else:
                fix = (
                    f"{alter} ALTER INDEX {self.quoted(index.name)} {'NOT IGNORED' if self.is_mariadb else 'VISIBLE'};"
                )
                yield index.finding("warning", name, "Is hidden from queries, yet every write keeps it up.", fix)
        yield from self.blind_spots()

    def invalid_constraints(self) -> Findings:
        return self.all_of(
            self._switched_off_checks, self._unenforced_checks, self._keys_without_target, self.blind_spots
        )

    def _switched_off_checks(self) -> Findings:
        for setting in ("foreign_key_checks", "check_constraint_checks"):
            if (rows := self.fetch_if_able(f"SELECT @@global.{setting}")) and not rows[0][0]:
                yield Finding("warning", setting, "Is off for every new session.", f"SET GLOBAL {setting} = ON;")

    def _unenforced_checks(self) -> Findings:
        if self.fetch_if_able("SELECT enforced FROM information_schema.table_constraints LIMIT 0") is not None:
            for schema, table, name in self.listing("""
                SELECT table_schema, table_name, constraint_name FROM information_schema.table_constraints
                WHERE table_schema {schemas} AND enforced = 'NO'
            """):
                fix = f"ALTER TABLE {self.quoted(schema, table)} ALTER CHECK {self.quoted(name)} ENFORCED;"
                label = f"{self.spell(name)} on {self.named(schema, table)}"
                yield Finding("warning", label, "Is NOT ENFORCED.", fix, [(schema, table)])

    def _keys_without_target(self) -> Findings:
        if not self._sees_every_table:
            return
        present = {(schema, table.lower()) for schema, table in self.tables}
        for schema, table, name, other_schema, target in self.listing("""
            SELECT constraint_schema, table_name, constraint_name, unique_constraint_schema, referenced_table_name
            FROM information_schema.referential_constraints WHERE constraint_schema {schemas}
        """):
            if other_schema == schema and (schema, target.lower()) not in present and not self._met_lock:
                yield Finding(
                    "critical",
                    f"{self.spell(name)} on {self.named(schema, table)}",
                    f"Refers to {self.spell(target)}, which does not exist, so new rows are rejected.",
                    f"ALTER TABLE {self.quoted(schema, table)} DROP FOREIGN KEY {self.quoted(name)};",
                    [(schema, table), (schema, target)],
                )
