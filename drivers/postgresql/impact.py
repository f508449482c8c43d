"""The locks and rewrites of DDL that was not tried, from PostgreSQL's rules. What they do not cover is not known."""

import re
from collections.abc import Sequence

from dbmcp.plugin import TableKey
from dbmcp.plugin.objects import Action, Description, Lock, spelling

from ..dbapi import query_with
from .reader import CatalogReader

# From the weakest. Those that are not here keep nobody from reading or writing.
BLOCKING_MODES = ("ShareLock", "ShareRowExclusiveLock", "ExclusiveLock", "AccessExclusiveLock")
SHARE, SHARE_ROW_EXCLUSIVE, EXCLUSIVE, ACCESS_EXCLUSIVE = BLOCKING_MODES

_BLOCKS_NOBODY = re.compile(r"validate constraint|alter .* set (statistics|\()|cluster on |set without cluster")
_WHOLE_TABLE = re.compile(r"set (logged|unlogged|tablespace|access method|schema)|.* row level security|owner to")
_ALWAYS_REWRITES = re.compile(
    r"set (logged|unlogged|tablespace|access method)|refresh (?!.* concurrently)|vacuum |cluster (?!on )"
)
_COMPUTED = re.compile(r"(?is)\A(small|big)?serial\d?\b|.*\bAS IDENTITY\b|.*\bSTORED\b")
_NEW_TYPE = re.compile(r"(?is)\A(?:SET\s+DATA\s+)?TYPE\s+(.*?)(?:\s+COLLATE\s.*?)?(?:\s+USING\s+(.*))?\Z")
_SIZED = re.compile(r"\s*([^(]*?)\s*(?:\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\))?\s*")
_TYPE_NAMES = {
    "int": "integer",
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "decimal": "numeric",
    "varchar": "character varying",
    "float4": "real",
    "float8": "double precision",
    "bool": "boolean",
}
_TEXTS = ("text", "character varying")
# Between any two of these, each value is converted.
_DISTINCT_TYPES = (*_TYPE_NAMES.values(), "text", "uuid", "date", "json", "jsonb", "bytea")
_VOLATILE = """SELECT proname::text FROM pg_catalog.pg_proc
    WHERE provolatile = 'v' AND proname::text = ANY (string_to_array(?, ' '))"""
_DOMAINS = "SELECT 1 FROM pg_catalog.pg_type WHERE typtype = 'd' AND lower(typname) = ?"


def new_type(action: Action) -> tuple[str, str | None] | None:
    """Of ALTER COLUMN ... TYPE: the type, and any USING."""
    found = _NEW_TYPE.match(action.subject.definition or "")
    return (found[1], found[2]) if found and action.verb == "alter" and action.subject.type == "column" else None


class Foresight:
    def __init__(self, reader: CatalogReader, before: Sequence[Description]) -> None:
        self.before = before
        self.spell = spelling(reader.connection.rules)
        self._reader = reader

    def table(self, key: TableKey | None) -> Description | None:
        return next((each for each in self.before if each.table_key == key and not each.table), None)

    def parts(self, key: TableKey | None, *kinds: str) -> list[Description]:
        return [each for each in self.before if each.table_key == key and each.type in kinds]

    def is_partitioned(self, key: TableKey | None) -> bool:
        table = self.table(key)
        return bool(table and "PARTITION BY" in (table.definition or ""))

    def children(self, key: TableKey) -> list[Description]:
        name = re.escape(key[1])
        parent = re.compile(rf'(PARTITION OF|INHERITS) (\S+\.)?"?{name}"?(,| |$)')
        return [each for each in self.before if each.type == "table" and parent.search(each.definition or "")]

    def _family(self, key: TableKey) -> list[TableKey]:
        return [key, *(member for child in self.children(key) for member in self._family((child.schema, child.name)))]

    def locks(self, actions: Sequence[Action]) -> list[Lock] | None:
        modes: list[tuple[TableKey, str]] = []
        for action in actions:
            if (own := self._modes(action)) is None:
                return None
            modes += own
        modes.sort(key=lambda lock: BLOCKING_MODES.index(lock[1]))
        made = {action.subject.table_key for action in actions if action.verb == "add" and not action.subject.table}
        held = {table: mode for table, mode in modes if table not in made}
        return [Lock(table, mode, mode == ACCESS_EXCLUSIVE) for table, mode in sorted(held.items())]

    def _modes(self, action: Action) -> list[tuple[TableKey, str]] | None:
        subject, table = action.subject, action.subject.table_key
        if action.says("concurrently"):
            return [(table, EXCLUSIVE)] if table and action.says("refresh") else self._detached(action)
        if action.verb == "unread" or (action.says("cascade") and not subject.refers_to):
            return None
        if action.verb == "add" and not subject.table:
            return None if action.says("partition of") or action.says("inherits") else []
        if not table:
            return [] if subject.type in ("function", "procedure") else None
        if _BLOCKS_NOBODY.match(action.words):
            return []
        if (mode := self._mode(action)) is None:
            return None
        members = [table] if re.search(r"(?i)\b(table|on)\s+only\b", action.statement) else self._family(table)
        return [(member, mode) for member in members] + self._referred(action)

    def _detached(self, action: Action) -> list[tuple[TableKey, str]] | None:
        """Its last step locks the partition, whose name the text may spell in any way."""
        if not action.says("detach partition") or not action.subject.table_key:
            return []
        named = [each for each in self.children(action.subject.table_key) if action.says(each.name)]
        return [((named[0].schema, named[0].name), ACCESS_EXCLUSIVE)] if named else None

    @staticmethod
    def _mode(action: Action) -> str | None:
        kind = action.subject.type
        if action.verb == "add":
            weaker = {"index": SHARE, "foreign key": SHARE_ROW_EXCLUSIVE, "trigger": SHARE_ROW_EXCLUSIVE}
            return weaker.get(kind, ACCESS_EXCLUSIVE)
        if action.verb == "alter" and kind == "table":
            return ACCESS_EXCLUSIVE if _WHOLE_TABLE.match(action.words) else None
        if kind == "index" and action.verb in ("rename", "alter"):
            return None
        return ACCESS_EXCLUSIVE

    def _referred(self, action: Action) -> list[tuple[TableKey, str]]:
        """Each end of a foreign key has triggers, which come and go with it."""
        subject = action.subject
        if action.verb == "add":
            return [(subject.refers_to.target, SHARE_ROW_EXCLUSIVE)] if subject.refers_to else []
        if action.verb != "drop" and not new_type(action):
            return []
        ends = []
        for each in self.before:
            if not (key := each.refers_to) or not each.table_key:
                continue
            is_meant = not subject.table or subject.name == each.name or subject.name in key.columns
            if each.table_key == subject.table_key and is_meant:
                ends.append(key.target)
            if key.target == subject.table_key and subject.type == "column" and subject.name in key.references:
                ends.append(each.table_key)
        return [(end, ACCESS_EXCLUSIVE) for end in ends]

    def rewrites(self, actions: Sequence[Action]) -> list[TableKey] | None:
        tables = set()
        for action in actions:
            if (is_rewritten := self.is_rewrite(action)) is None:
                return None
            if is_rewritten and action.subject.table_key:
                tables.update(self._family(action.subject.table_key))
        return sorted(table for table in tables if not self.is_partitioned(table))

    def is_rewrite(self, action: Action) -> bool | None:
        subject = action.subject
        if action.verb == "add" and subject.type == "column" and action.words != "create table":
            return self._fills_rows(subject)
        if changed := new_type(action):
            old = [each for each in self.parts(subject.table_key, "column") if each.name == subject.name]
            return _converts(old[0].data_type, *changed, subject.name) if old else None
        if action.says("set expression"):
            return None
        return bool(_ALWAYS_REWRITES.match(action.words))

    def _fills_rows(self, column: Description) -> bool | None:
        """From version 11, a default that is the same for every row is only noted in the catalog."""
        text = column.definition or ""
        default = "".join(re.findall(r"(?is)(?<!BY )\bDEFAULT\b(.*)", text)).strip().lower()
        if _COMPUTED.match(text):
            return True
        if self._reader.fetch(query_with(_DOMAINS, column.data_type.rpartition(".")[2].strip('"').lower())):
            return None
        if default in ("", "null"):
            return False
        called = re.findall(r"(\w+)\s*\(", default)
        is_volatile = bool(called and self._reader.fetch(query_with(_VOLATILE, " ".join(called))))
        return is_volatile or not self._reader.has("prokind")


def _converts(old: str, new: str, using: str | None, column: str) -> bool | None:
    old_parts, new_parts = (_SIZED.fullmatch(text.lower()) for text in (old, new))
    if not old_parts or not new_parts:
        return None
    (old_name, old_size, old_scale), (new_name, new_size, new_scale) = old_parts.groups(), new_parts.groups()
    new_name = _TYPE_NAMES.get(new_name, new_name)
    if old_name not in _DISTINCT_TYPES or new_name not in _DISTINCT_TYPES:
        return None
    if old_name != new_name and not (old_name in _TEXTS and new_name in _TEXTS):
        return True
    if using and using.strip().lower() != column:
        return None
    if new_size is None:
        return False
    return old_size is None or int(new_size) < int(old_size) or int(old_scale or 0) != int(new_scale or 0)
