"""What the checks remember for as long as a catalog lasts."""

import re
import time
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import TableKey
from dbmcp.sql.statements import Statement

# No suspicion depends on which whole number a column is compared with.
_COMPARED_NUMBER = re.compile(r"([=<>] ?-?)\d+\b(?!\.)")
_COMPARED_PARAMETER = re.compile(r"[=<>] ?:(\w+)")
_MOST_SHAPES = 1000
# To look for a tie takes a second run. A text that keeps coming and has had none gets that only so often.
_ENOUGH_LOOKS = 20
_REST_SECONDS = 1


def shape_of(statement: Statement, params: Mapping[str, Any], kinds: Collection[str], is_empty: bool) -> Hashable:
    """The same for statements that get the same suspicions."""
    text = statement.sql[statement.tokens[0].start : statement.tokens[-1].end]
    compared = _COMPARED_PARAMETER.findall(text) if params else ()
    values = [(name, 0 if type(value) is int and name in compared else value) for name, value in params.items()]
    return hash((_COMPARED_NUMBER.sub(r"\1#", text), repr(values), frozenset(kinds), is_empty))


@dataclass
class _Record:
    looks_without_a_tie: int = 0
    skip_until: float = 0


@dataclass
class Memory:
    views: dict[TableKey, str] = field(default_factory=dict)  # Empty for one that is not to be looked into.
    _records: dict[Hashable, _Record] = field(default_factory=dict)

    def may_skip(self, shape: Hashable) -> bool:
        record = self._records.get(shape)
        return record is not None and time.monotonic() < record.skip_until

    def note_sound(self, shape: Hashable) -> None:
        """Nothing is suspected of it."""
        self._record(shape).skip_until = float("inf")

    def note_look_for_ties(self, shape: Hashable, *, found: bool) -> None:
        """For one that is suspected of nothing else."""
        record = self._record(shape)
        record.looks_without_a_tie = 0 if found else record.looks_without_a_tie + 1
        if record.looks_without_a_tie >= _ENOUGH_LOOKS:
            record.skip_until = time.monotonic() + _REST_SECONDS

    def _record(self, shape: Hashable) -> _Record:
        if len(self._records) > _MOST_SHAPES:
            self._records.clear()
        return self._records.setdefault(shape, _Record())


_memories: WeakKeyDictionary[Catalog, Memory] = WeakKeyDictionary()


def memory_of(catalog: Catalog) -> Memory:
    return _memories.get(catalog) or _memories.setdefault(catalog, Memory())
