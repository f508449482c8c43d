"""Which algorithm InnoDB would choose for a change, from the rules of MySQL and MariaDB.

Neither can be asked without making the change. What the rules here do not settle is not known.
"""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import groupby

from dbmcp.plugin import TableKey
from dbmcp.plugin.objects import Action, Description, Impact, Lock


class _Cost(IntEnum):
    INSTANT = 0
    ONLINE = 1  # In place, and writes go on.
    ONLINE_REBUILD = 2
    COPY = 3


_ALGORITHMS = ("INSTANT", "INPLACE", "INPLACE", "COPY")
_OLDEST = {"MySQL": (8, 0, 29), "MariaDB": (10, 4, 0)}  # From these, any column is added or dropped instantly.
_ONLINE_COPY = (11, 2, 0)  # From this version, MariaDB lets writes go on during most copies.
_BRIEFLY = "For a moment, but it waits for every open transaction on the table."
_FAILS_INSTEAD = "With this, the server refuses the change rather than block for longer:\n{};"
_COPIES = (
    "It copies the table while writes wait. gh-ost and pt-online-schema-change make such a copy in the background."
)
_UNCHECKED = "With foreign_key_checks = 0 the key is added in place. Its rows then go unchecked, so look for orphans."
_NOT_KNOWN = "Add ALGORITHM=INSTANT, or else ALGORITHM=INPLACE, LOCK=NONE, so that the server refuses rather than copy."
_TYPE_NAMES = {"integer": "int", "numeric": "decimal", "bool": "tinyint", "boolean": "tinyint"}
_PLAIN_TYPES = re.compile(r"(tiny|small|medium|big)?int|decimal|float|double|(var)?char|\w*text|date|datetime")
_SPECIAL = re.compile(r"(?i)\b(AS|AUTO_INCREMENT|COLLATE|CHARACTER SET|CHARSET|FIRST|AFTER|ON UPDATE|INVISIBLE)\b")
_BYTES_PER_CHARACTER = {"utf8mb4": 4, "utf8mb3": 3, "utf8": 3, "latin1": 1, "ascii": 1}
_SHORT_BYTES = 255  # Above this, a value's length takes two bytes.


class Algorithms:
    def __init__(self, engine: str, version: str, before: Sequence[Description]) -> None:
        self._is_mariadb = engine == "MariaDB"
        self._version = tuple(map(int, re.findall(r"\d+", version)[:3]))
        self._is_known = self._version >= _OLDEST[engine] and not re.search("(?i)tidb|vitess", version)
        self._before = before

    def impact(self, actions: Sequence[Action]) -> Impact:
        """Of several statements, the costliest algorithm is named."""
        locks: dict[TableKey, Lock] = {}
        rewrites, hints, costs = [], [], []
        made = {each.subject.table_key for each in actions if each.verb == "add" and not each.subject.table}
        for statement, group in groupby(actions, lambda action: action.statement):
            own = list(group)
            tables = [key for each in own if (key := each.subject.table_key) and key not in made]
            cost = _Cost.INSTANT
            if tables and _takes_algorithm(own[0]):
                if (found := self._cost(own, tables[0])) is None:
                    return Impact(hint=_NOT_KNOWN)
                costs.append(cost := found)
                hints.append(self._hint(own, statement, cost))
            for table in tables:
                if cost is _Cost.COPY:
                    locks[table] = Lock(table, "SHARED_NO_WRITE", False, "Reads wait too, for a moment at its end.")
                locks.setdefault(table, Lock(table, "EXCLUSIVE", True, _BRIEFLY))
            if cost >= _Cost.ONLINE_REBUILD:
                rewrites.append(tables[0])
        may_be_online = _Cost.COPY in costs and self._is_mariadb and self._version >= _ONLINE_COPY
        algorithm = _ALGORITHMS[max(costs)] if costs else ""
        hint = "\n".join(dict.fromkeys(filter(None, hints)))
        return Impact(None if may_be_online else list(locks.values()), list(dict.fromkeys(rewrites)), hint, algorithm)

    @staticmethod
    def _hint(actions: Sequence[Action], statement: str, cost: _Cost) -> str:
        if cost is _Cost.COPY:
            return _UNCHECKED if all(each.subject.refers_to for each in actions) else _COPIES
        if re.search(r"(?i)\balgorithm\b", statement):
            return ""
        options = ["ALGORITHM=INSTANT"] if cost is _Cost.INSTANT else ["ALGORITHM=INPLACE", "LOCK=NONE"]
        if statement.lower().startswith("drop"):
            return ""
        separator = ", " if statement.lower().startswith("alter") else " "
        return _FAILS_INSTEAD.format(separator.join([statement, *options]))

    def _parts(self, table: TableKey | None) -> list[Description]:
        return [each for each in self._before if each.table_key == table]

    def _cost(self, actions: Sequence[Action], table: TableKey) -> _Cost | None:
        texts = " ".join(each.definition or "" for each in self._parts(table) if each.type in ("table", "index"))
        is_plain = "ENGINE=InnoDB" in texts and not re.search("FULLTEXT|SPATIAL|COMPRESSED|VERSIONING|PARTITION", texts)
        if re.search(r"(?i)\balgorithm\W+copy\b", actions[0].statement):
            return _Cost.COPY
        has_computed = any(" AS (" in (each.definition or "") for each in self._parts(table) if each.type == "column")
        if not self._is_known or not is_plain or has_computed:
            return None
        costs = [self._action_cost(action, actions) for action in actions]
        if _Cost.COPY in costs:
            return _Cost.COPY
        if None in costs or re.search(r"(?i)\block\W+(shared|exclusive)\b", actions[0].statement):
            return None
        cost = max(cost for cost in costs if cost is not None)
        changes_columns = any(each.subject.type == "column" and each.verb in ("add", "drop") for each in actions)
        is_in_place = cost is _Cost.ONLINE or re.search(r"(?i)\balgorithm\W+inplace\b", actions[0].statement)
        if changes_columns and is_in_place:  # MariaDB can do some such mixtures without a rebuild.
            return None if self._is_mariadb else _Cost.ONLINE_REBUILD
        return max(cost, _Cost.ONLINE) if is_in_place else cost

    def _action_cost(self, action: Action, every: Sequence[Action]) -> _Cost | None:
        kind, verb = action.subject.type, action.verb
        if kind == "column":
            return self._column_cost(action)
        if kind == "table":
            return self._table_cost(action)
        if kind == "primary key":
            is_added = any(each.verb == "add" and each.subject.type == kind for each in every)
            return _Cost.ONLINE_REBUILD if is_added else _Cost.COPY
        if verb == "add" and kind in ("foreign key", "check"):
            return None if action.says("not enforced") else _Cost.COPY
        if verb == "add":
            text = action.subject.definition or ""
            return None if re.search(r"(?i)FULLTEXT|SPATIAL|HASH|\(\s*\(", text) else _Cost.ONLINE
        if verb == "drop" and kind == "check":
            return _Cost.INSTANT
        is_instant = self._is_mariadb and (verb == "rename" or kind == "foreign key")
        return _Cost.INSTANT if is_instant else _Cost.ONLINE

    def _table_cost(self, action: Action) -> _Cost | None:
        if action.verb == "rename" or action.words.startswith(("algorithm", "lock")):
            return _Cost.INSTANT
        if re.fullmatch(r"force|engine (= )?innodb", action.words):
            return _Cost.ONLINE_REBUILD
        if action.words.startswith("engine"):
            return _Cost.COPY
        return None

    def _column_cost(self, action: Action) -> _Cost | None:
        column, text = action.subject, action.subject.definition or ""
        if action.verb == "add":
            if re.search(r"(?i)\b(STORED|PERSISTENT)\b", text):
                return _Cost.COPY
            return None if re.search(r"(?i)\b(AS|AUTO_INCREMENT|SERIAL)\b|DEFAULT\s*\w*\(", text) else _Cost.INSTANT
        if action.verb == "alter":
            return _Cost.INSTANT if action.says("default") else None
        parts = self._parts(column.table_key)
        named = re.compile(rf"(?i)(?<!\w){re.escape(column.name)}(?!\w)")
        users = {each.type for each in parts if each.type != "column" and named.search(each.definition or "")}
        referrers = [each.refers_to for each in self._before if each.refers_to]
        is_referred = any(key.target == column.table_key and column.name in key.references for key in referrers)
        if action.verb == "drop" and users and users <= {"index", "unique constraint"}:
            return None if self._is_mariadb else _Cost.ONLINE_REBUILD
        if action.verb in ("drop", "rename"):
            return None if is_referred or users - {"index", "unique constraint"} else _Cost.INSTANT
        old = next((each for each in parts if each.type == "column" and each.name.lower() == column.name.lower()), None)
        return self._redefinition_cost(old, column, is_used=bool(users)) if old else None

    def _redefinition_cost(self, old: Description, new: Description, *, is_used: bool) -> _Cost | None:
        (old_name, old_size), (new_name, new_size) = _type_parts(old.data_type), _type_parts(new.data_type)
        if not (_PLAIN_TYPES.fullmatch(old_name) and _PLAIN_TYPES.fullmatch(new_name)):
            return None
        if old_name != new_name:
            return _Cost.COPY
        if _SPECIAL.search(f"{old.definition} {new.definition}"):
            return None
        cost = _Cost.INSTANT
        if old_size != new_size:
            if old_name != "varchar":
                return _Cost.COPY if old_size and new_size else None
            if (widening := self._widening_cost(old, int(old_size), int(new_size or 0))) is None:
                return None
            cost = widening
        if old.nullable != new.nullable:
            return None if is_used and cost is not _Cost.COPY else max(cost, _Cost.ONLINE_REBUILD)
        return cost

    def _widening_cost(self, column: Description, old: int, new: int) -> _Cost | None:
        (table,) = (each for each in self._parts(column.table_key) if each.type == "table")
        charset = "".join(re.findall(r"COLLATE=([a-z0-9]+)", table.definition or ""))
        if new < old:
            return _Cost.COPY
        if not (width := _BYTES_PER_CHARACTER.get(charset)):
            return None
        needs_longer_length = old * width <= _SHORT_BYTES < new * width
        if self._is_mariadb:
            return _Cost.COPY if needs_longer_length and old * width > _SHORT_BYTES // 2 else _Cost.INSTANT
        return _Cost.COPY if needs_longer_length else _Cost.ONLINE


def _takes_algorithm(action: Action) -> bool:
    return action.subject.type == "index" or bool(re.match(r"(?i)alter\s+(\w+\s+)?table", action.statement))


def _type_parts(data_type: str) -> tuple[str, str]:
    """Its name with any UNSIGNED, and its size. An integer's width means nothing."""
    name = " ".join(re.sub(r"\(.*\)", " ", data_type.lower()).split())
    name = _TYPE_NAMES.get(name, name)
    size = "".join(re.findall(r"\((.*)\)", data_type)).replace(" ", "")
    return name, "" if name.endswith("int") else size
