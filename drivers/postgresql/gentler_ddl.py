"""Statements that reach the same schema, and hold their strong locks only for a moment."""

import re
from collections.abc import Sequence
from itertools import groupby

from dbmcp.plugin import TableKey
from dbmcp.plugin.objects import CONSTRAINTS, Action, Description

from ..ddl import words
from .impact import Foresight, new_type

_INTRO = "This blocks less."
_ONE_BY_ONE = "Send each line in a call of its own:"
_IN_BATCHES = "Run the UPDATE in batches of a few thousand keys."
_NEW_COLUMN = (
    "To avoid the rewrite, add a column of the new type, keep it in step with a trigger, and fill it in batches. "
    "Build its indexes CONCURRENTLY, and then swap the two columns in one short transaction."
)
_BOUND = "Attaching scans the partition under its lock, unless a validated CHECK on it already implies the bound."
_LONGEST_NAME = 63
_SUFFIXES = {"check": "check", "foreign key": "fkey", "unique constraint": "key", "primary key": "pkey"}
_KEY = re.compile(
    r"(?is)\A(?:UNIQUE|PRIMARY\s+KEY)\s*(?P<nulls>NULLS\s+(?:NOT\s+)?DISTINCT)?\s*(?P<columns>\([^()]*\))"
    r"\s*(?P<include>INCLUDE\s*\([^()]*\))?\s*(?P<timing>(?:(?:NOT|DEFERRABLE|INITIALLY|DEFERRED|IMMEDIATE)\s*)*)\Z"
)
_PARTITION = re.compile(r"(?is)\APARTITION\s+OF\s+(\S+)\s+(FOR\s+VALUES\s(?:(?!PARTITION\s+BY).)*\)|DEFAULT)\Z")


def _checks_no_row(action: Action, first: Action) -> bool:
    """Whether it is the foreign key of a new column that holds only NULL. `first` begins its clause."""
    is_empty = first.subject.type == "column" and not re.search(r"(?i)\b(default|generated)\b|serial", first.text)
    return is_empty and action.subject.type == "foreign key"


class GentlerForms:
    def __init__(self, foresight: Foresight, version: int, rewrites: Sequence[TableKey] | None) -> None:
        self._foresight = foresight
        self._spell = foresight.spell
        self._version = version
        self._rewrites = rewrites
        self._advice: list[str] = []  # Where no list of statements would do.
        self._names = {each.name for each in foresight.before if each.type in CONSTRAINTS or each.type == "index"}

    def hint(self, actions: Sequence[Action]) -> str:
        steps: list[str] = []
        is_gentler = False
        for statement, group in groupby(actions, lambda action: action.statement):
            own = self._statement(list(group))
            is_gentler |= bool(own)
            steps += own or [statement]
        advice = " ".join(dict.fromkeys(self._advice))
        if not is_gentler:
            return advice
        lines = [re.sub(r"\s*\n\s*", " ", _uncommented(step)) + ";" for step in steps]
        return "\n".join([words(_INTRO, advice, _ONE_BY_ONE), *lines])

    def _statement(self, actions: Sequence[Action]) -> list[str]:
        """Empty if it has no gentler form."""
        first = actions[0]
        if re.match(r"(?i)alter\s+table", first.statement):
            return self._alter_table(actions)
        if first.says("concurrently") or not first.subject.table_key:
            return []
        if first.subject.type == "index" and first.verb == "add":
            return self._index(first)
        if first.subject.type == "index" and first.verb == "drop":
            return self._dropped_indexes(actions)
        if first.says("reindex") and self._version >= 12:
            return [re.sub(r"(?i)\b(index|table)\s", r"\1 CONCURRENTLY ", first.text, count=1)]
        if first.says("refresh") and self._has_key(first.subject) and not first.says("no data"):
            return [re.sub(r"(?i)\bview\s", r"\g<0>CONCURRENTLY ", first.text, count=1)]
        return self._partition(first)

    def _table(self, key: TableKey | None) -> str:
        assert key
        return self._spell(key[1]) if key[0] == "public" else ".".join(map(self._spell, key))

    def _has_key(self, view: Description) -> bool:
        return any(index.columns for index in self._foresight.parts(view.table_key, "index"))

    def _index(self, action: Action) -> list[str]:
        """A partitioned table takes no CONCURRENTLY, but adopts the indexes that its partitions have."""
        table = action.subject.table_key
        assert table
        if not self._foresight.table(table):
            return []
        if not self._foresight.is_partitioned(table):
            return [re.sub(r"(?i)\bindex\s", r"\g<0>CONCURRENTLY ", action.text, count=1)]
        unique, keys = re.findall(r"(?s)\A(UNIQUE )?(.*)", action.subject.definition or "")[0]
        leaves = [] if action.says("on only") else self._leaves(table)
        steps = [f"CREATE {unique}INDEX CONCURRENTLY ON {self._table(leaf)} {keys}" for leaf in leaves]
        return [*steps, action.text] if steps else []

    def _leaves(self, table: TableKey) -> list[TableKey]:
        if not self._foresight.is_partitioned(table):
            return [table]
        return [leaf for each in self._foresight.children(table) for leaf in self._leaves((each.schema, each.name))]

    def _dropped_indexes(self, actions: Sequence[Action]) -> list[str]:
        indexes = [action.subject for action in actions]
        if actions[0].says("cascade") or any(self._foresight.is_partitioned(each.table_key) for each in indexes):
            return []
        return [f"DROP INDEX CONCURRENTLY {self._table((each.schema, each.name))}" for each in indexes]

    def _partition(self, action: Action) -> list[str]:
        """From version 12, attaching takes a lock on the parent that blocks nobody."""
        found = _PARTITION.match(action.subject.definition or "")
        if not found or action.verb != "add" or self._version < 12:
            return []
        parent, bound = found.groups()
        name = self._table(action.subject.table_key)
        return [
            f"CREATE TABLE {name} (LIKE {parent} INCLUDING DEFAULTS INCLUDING CONSTRAINTS INCLUDING GENERATED)",
            f"ALTER TABLE {parent} ATTACH PARTITION {name} {bound}",
        ]

    def _alter_table(self, actions: Sequence[Action]) -> list[str]:
        table = actions[0].subject.table_key
        if not self._foresight.table(table):
            return []
        alter = f"ALTER TABLE {self._table(table)}"
        steps: list[str] = []
        is_gentler = False
        for text, group in groupby(actions, lambda action: action.text):
            clause = list(group)  # A column may come with constraints.
            forms = [[] if _checks_no_row(action, clause[0]) else self._clause(action, alter) for action in clause]
            is_gentler |= any(forms)
            if not any(forms):
                steps.append(f"{alter} {text}")
                continue
            for action, form in zip(clause, forms, strict=True):
                steps += form or [f"{alter} ADD {self._spelled_out(action.subject)}"]
        return steps if is_gentler else []

    def _spelled_out(self, added: Description) -> str:
        if added.type == "column":
            return f"COLUMN {self._spell(added.name)} {added.definition}"
        return words(added.name and f"CONSTRAINT {self._spell(added.name)}", added.definition)

    def _clause(self, action: Action, alter: str) -> list[str]:
        subject = action.subject
        if action.verb == "add" and subject.type in ("check", "foreign key"):
            return self._validated_later(action, alter)
        if action.verb == "add" and subject.type in ("unique constraint", "primary key"):
            return self._key(subject, alter)
        if action.verb == "add" and subject.type == "column":
            return self._filled_later(action, alter)
        if action.verb == "alter" and action.says("set not null") and self._version >= 12:
            return self._not_null(subject.name, alter)
        if new_type(action) and self._is_rewrite(action):
            return self._swapped(action, alter)
        if action.says("attach partition"):
            self._advice.append(_BOUND)
        if action.says("detach partition") and self._may_detach_concurrently(action):
            return [f"{alter} {action.text} CONCURRENTLY", *self._without_bound(action)]
        return []

    def _without_bound(self, detaching: Action) -> list[str]:
        """CONCURRENTLY leaves the partition's bound on it as a check, unless it has one that says as much."""
        parent = self._foresight.table(detaching.subject.table_key)
        assert parent
        name = detaching.text.rpartition(" ")[2].rpartition(".")[2].strip('"').lower()
        key = (parent.definition or "").rpartition("PARTITION BY")[2]
        columns = self._columns_in(key, parent.table_key)
        steps = []
        for partition in self._foresight.children((parent.schema, parent.name)):
            if partition.name.lower() == name:
                check = Description("check", partition.schema, "", key, partition.name, columns=columns)
                table = self._table(check.table_key)
                steps.append(f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS {self._name(check)}")
        return steps

    def _is_rewrite(self, action: Action) -> bool:
        is_rewrite = self._foresight.is_rewrite(action)
        return bool(self._rewrites) if is_rewrite is None else is_rewrite

    def _may_detach_concurrently(self, action: Action) -> bool:
        assert action.subject.table_key
        partitions = self._foresight.children(action.subject.table_key)
        has_default = any(" DEFAULT" in (each.definition or "") for each in partitions)
        return self._version >= 14 and not has_default and not action.says("concurrently")

    def _name(self, constraint: Description) -> str:
        """Its own, or the one that the engine would give it."""
        if constraint.name:
            return self._spell(constraint.name)
        columns = [] if constraint.type == "primary key" else list(constraint.columns)
        if constraint.type == "check":
            columns = self._columns_in(constraint.definition or "", constraint.table_key) or columns
            columns = columns if len(columns) == 1 else []
        suffix = _SUFFIXES[constraint.type]
        stem = "_".join([constraint.table, *columns])[: _LONGEST_NAME - len(suffix) - 1]
        names = (f"{stem}_{suffix}{number or ''}" for number in range(len(self._names) + 1))
        name = next(name for name in names if name not in self._names)
        self._names.add(name)
        return self._spell(name)

    def _columns_in(self, expression: str, table: TableKey | None) -> list[str]:
        named = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", expression).lower()))
        return [each.name for each in self._foresight.parts(table, "column") if each.name.lower() in named]

    def _validated_later(self, action: Action, alter: str) -> list[str]:
        subject = action.subject
        is_partitioned_key = subject.refers_to and self._foresight.is_partitioned(subject.table_key)
        if action.says("not valid") or (is_partitioned_key and self._version < 18):
            return []
        name = self._name(subject)
        return [f"{alter} ADD CONSTRAINT {name} {subject.definition} NOT VALID", f"{alter} VALIDATE CONSTRAINT {name}"]

    def _key(self, key: Description, alter: str) -> list[str]:
        found = _KEY.match(key.definition or "")
        if not found or self._foresight.is_partitioned(key.table_key):
            return []
        name, table = self._name(key), self._table(key.table_key)
        steps = []
        if key.type == "primary key" and self._version >= 12:
            nullable = [each.name for each in self._foresight.parts(key.table_key, "column") if each.nullable]
            steps = [step for column in key.columns if column in nullable for step in self._not_null(column, alter)]
        index = words(
            f"CREATE UNIQUE INDEX CONCURRENTLY {name} ON {table}", *found.group("columns", "include", "nulls")
        )
        kind = "PRIMARY KEY" if key.type == "primary key" else "UNIQUE"
        return [*steps, index, words(f"{alter} ADD CONSTRAINT {name} {kind} USING INDEX {name}", found["timing"])]

    def _not_null(self, column: str, alter: str) -> list[str]:
        """From version 12, a validated check spares the scan."""
        check, column = self._spell(f"{column[:50]}_is_set"), self._spell(column)
        return [
            f"{alter} ADD CONSTRAINT {check} CHECK ({column} IS NOT NULL) NOT VALID",
            f"{alter} VALIDATE CONSTRAINT {check}",
            f"{alter} ALTER COLUMN {column} SET NOT NULL",
            f"{alter} DROP CONSTRAINT {check}",
        ]

    def _filled_later(self, action: Action, alter: str) -> list[str]:
        column = action.subject
        found = re.fullmatch(
            r"(?is)(.*?)(?: NOT NULL)?((?: COLLATE \S+)?)(?<! BY) (DEFAULT\s.*)", column.definition or ""
        )
        if not found or not self._is_rewrite(action):
            return []
        name = self._spell(column.name)
        self._advice.append(_IN_BATCHES)
        return [
            f"{alter} ADD COLUMN {name} {found[1]}{found[2]}",
            f"{alter} ALTER COLUMN {name} SET {found[3]}",
            f"UPDATE {self._table(column.table_key)} SET {name} = DEFAULT WHERE {name} IS NULL",
            *([] if column.nullable else self._not_null(column.name, alter)),
        ]

    def _swapped(self, action: Action, alter: str) -> list[str]:
        """Statements for a column that nothing else uses. Any other needs a plan of its own."""
        subject, changed = action.subject, new_type(action)
        assert changed
        old = next(
            (each for each in self._foresight.parts(subject.table_key, "column") if each.name == subject.name), None
        )
        if not old or changed[1] or not self._stands_alone(old):
            self._advice.append(_NEW_COLUMN)
            return []
        self._advice.append(_IN_BATCHES)
        table, name, new = self._table(old.table_key), self._spell(old.name), self._spell(f"{old.name[:50]}_new")
        copy = self._spell(f"copy_{old.table[:25]}_{old.name[:25]}")
        default = "".join(re.findall(r" (DEFAULT .*)", old.definition or ""))
        swap = [
            f"DROP TRIGGER {copy} ON {table}",
            f"{alter} DROP COLUMN {name}",
            f"{alter} RENAME COLUMN {new} TO {name}",
            *([f"{alter} ALTER COLUMN {name} SET {default}"] if default else []),
        ]
        return [
            f"{alter} ADD COLUMN {new} {changed[0]}",
            f"CREATE FUNCTION {copy}() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN NEW.{new} := NEW.{name}; RETURN NEW; END $$",
            f"CREATE TRIGGER {copy} BEFORE INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE PROCEDURE {copy}()",
            f"UPDATE {table} SET {new} = {name} WHERE {new} IS NULL",
            *([] if old.nullable else self._not_null(f"{old.name[:50]}_new", alter)),
            f"DO $swap$ BEGIN {'; '.join(swap)}; END $swap$",
            f"DROP FUNCTION {copy}()",
        ]

    def _stands_alone(self, column: Description) -> bool:
        """The table's own triggers would fire for each row that is filled."""
        assert column.table_key
        clauses = (column.definition or "").removeprefix(column.data_type).removeprefix(" NOT NULL").strip()
        if column.comment or column.privileges or not re.fullmatch(r"(DEFAULT (?!nextval).*)?", clauses):
            return False
        if self._foresight.children(column.table_key) or self._foresight.parts(column.table_key, "trigger", "rule"):
            return False
        named = re.compile(rf"(?<!\w){re.escape(column.name)}(?!\w)")
        others = (each for each in self._foresight.before if each is not column and each.table_key)
        return not any(named.search(each.definition or "") for each in others)


def _uncommented(statement: str) -> str:
    """A comment would swallow the rest of its line."""
    return re.sub(r"""('(?:[^']|'')*'|"[^"]*")|--[^\n]*""", lambda found: found[1] or "", statement)
