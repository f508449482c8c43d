"""SQLite's health checks, from its pragmas and its own tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from operator import itemgetter
from typing import Any

from dbmcp.plugin import Table, Timeout
from dbmcp.plugin.health import Finding, Findings

from .. import health_rules as rules
from ..health_rules import MEGABYTE
from ..health_schema import IndexFacts, SchemaCheckup

_LOCK_WAIT_MS = 200
_LARGE_FILE = 10 * MEGABYTE
_INDEXES = """
    SELECT m.name, i.name, i."unique", i.origin, i.partial, c.name, c."desc", upper(c.coll)
    FROM main.sqlite_master m, pragma_index_list(m.name, 'main') i, pragma_index_xinfo(i.name, 'main') c
    WHERE m.type = 'table' AND m.rootpage > 0 AND c.key
"""
_FOREIGN_KEYS = """
    SELECT DISTINCT m.name, k."table" FROM main.sqlite_master m, pragma_foreign_key_list(m.name, 'main') k
    WHERE m.type = 'table' AND m.rootpage > 0
"""
_WHERE = re.compile(r"(?is)\)\s*WHERE\b(.*)")
_NOT_NULL = re.compile(r"""(?is)\s*["`\[]?(.+?)["`\]]?\s+(?:IS\s+NOT\s+NULL|NOTNULL)\s*""")


class SQLiteCheckup(SchemaCheckup):
    """Of the main database. A table with no primary key still has its rowid, and cannot be given one in place."""

    keyless_severity = "info"

    def reading(self, timeout_ms: int) -> AbstractContextManager[None]:
        return super().reading(min(timeout_ms, _LOCK_WAIT_MS))  # It bounds only the wait for a lock.

    def fetch(self, sql: str) -> list[Sequence[Any]]:
        rows = self.connection.fetch(sql)
        return [[each.decode(errors="replace") if isinstance(each, bytes) else each for each in row] for row in rows]

    def _pragma(self, name: str) -> int:
        return int(self.fetch(f"PRAGMA main.{name}")[0][0])

    def _has(self, table: str) -> bool:
        return bool(self.fetch(f"SELECT 1 FROM main.sqlite_master WHERE name = '{table}'"))

    def named(self, *parts: str) -> str:
        return super().named(*parts[1:])

    def read_tables(self) -> Sequence[Table]:
        stored = {name for (name,) in self.fetch("SELECT name FROM main.sqlite_master WHERE rootpage > 0")}
        return [table for table in super().read_tables() if table.schema == "main" and table.name in stored]

    def read_indexes(self) -> Sequence[IndexFacts]:
        texts = {row[0]: row[1] for row in self.fetch("SELECT name, sql FROM main.sqlite_master WHERE type = 'index'")}
        groups = groupby(self.fetch(_INDEXES), itemgetter(0, 1))
        found = [self._index(list(parts), texts.get(name) or "") for (_, name), parts in groups]
        keyed = {index.table for index in found if index.primary}
        for table in self.tables.values():
            if table.primary_key and table.key not in keyed:  # It is the rowid.
                parts = [(table.primary_key[0], True, "BINARY")]
                found.append(IndexFacts(table.key, "rowid", table.primary_key, parts, "", unique=True, primary=True))
        return found

    def _index(self, parts: Sequence[Sequence[Any]], sql: str) -> IndexFacts:
        """Expressions are compared by the text that follows the index's name."""
        table, name, unique, origin, is_partial = parts[0][:5]
        body = re.split(r"(?i)\sON\s", sql, maxsplit=1)[-1]
        where = None
        if is_partial:
            found = _WHERE.search(body)
            where = found[1].strip() if found else name
        return IndexFacts(
            ("main", table),
            name,
            [part[5] for part in parts],
            [(part[5] or body, part[6] == parts[0][6], part[7]) for part in parts],
            f"DROP INDEX {self.quoted(name)};" if origin == "c" else "",
            unique=bool(unique),
            primary=origin == "pk",
            where=where,
            serves_keys=_serves_keys(where, parts[0][5] or ""),
        )

    def create_index(self, table: Table, columns: Sequence[str]) -> str:
        name = self.quoted(self.new_index_name(table, columns))
        return f"CREATE INDEX {name} ON {self.quoted(table.name)} ({', '.join(map(self.quoted, columns))});"

    def add_primary_key(self, table: Table, columns: Sequence[str]) -> str:
        return ""

    def blocking(self) -> Findings:
        try:
            self._pragma("schema_version")
        except Exception as error:
            if not isinstance(self.connection.translate(error), Timeout):
                raise
            message = "Another program holds the file's exclusive lock. In WAL mode, readers would not wait for it."
            yield Finding("warning", "database", message, "PRAGMA journal_mode = WAL;")

    def sequences(self) -> Findings:
        for table, last in (
            self.fetch("SELECT name, seq FROM main.sqlite_sequence") if self._has("sqlite_sequence") else ()
        ):
            yield from rules.running_out(self.spell(table), 0, int(last), 2**63 - 1, "a rowid", "", [("main", table)])

    def bloat(self) -> Findings:
        pages, free_pages, page_bytes = map(self._pragma, ("page_count", "freelist_count", "page_size"))
        if free_pages * page_bytes >= MEGABYTE and free_pages >= pages / 4:
            yield rules.wasted_space("database", free_pages / pages, pages * page_bytes, "VACUUM;")

    def stale_statistics(self) -> Findings:
        """SQLite counts no changes, so only their absence shows."""
        is_large = self._pragma("page_count") * self._pragma("page_size") >= _LARGE_FILE
        has_choice = any(not index.unique for index in self.all_indexes())
        if is_large and has_choice and not self._has("sqlite_stat1"):
            yield Finding("info", "database", "Was never analysed, so the planner picks indexes blindly.", "ANALYZE;")

    def invalid_constraints(self) -> Findings:
        """SQLite accepts such keys, and rejects writes to their tables once foreign keys are on."""
        present = {name.lower() for (name,) in self.fetch("SELECT name FROM main.sqlite_master")}
        for table, target in self.fetch(_FOREIGN_KEYS):
            if target.lower() not in present:
                message = f"Has a foreign key to {self.spell(target)}, which does not exist."
                yield Finding("warning", self.spell(table), message, "", [("main", table), ("main", target)])
        for each in self.tables.values():
            yield from self._mismatched_keys(each)

    def _mismatched_keys(self, table: Table) -> Iterator[Finding]:
        for key in table.foreign_keys:
            target, own = self.tables.get(key.target), self.indexes.get(key.target, ())
            if not target or any(i.unique and not i.where and set(i.columns) == set(key.references) for i in own):
                continue
            fix = ""
            if key.references and {column.name for column in target.columns}.issuperset(key.references):
                fix = self.create_index(target, key.references).replace("CREATE", "CREATE UNIQUE", 1)
            message = f"Has a foreign key to columns of {self.spell(target.name)} that are not unique."
            yield Finding("warning", self.spell(table.name), message, fix, [table.key, key.target])


def _serves_keys(where: str | None, first_column: str) -> bool:
    """A partial index serves a foreign key only if all that it leaves out is nulls."""
    if not where:
        return True
    not_null = _NOT_NULL.fullmatch(where)
    return not_null is not None and not_null[1].lower() == first_column.lower()
