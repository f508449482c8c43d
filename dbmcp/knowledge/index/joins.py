"""How tables join: by their declared keys, or, for a column that is in none, by names and types."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from dbmcp.catalog.model import Column, Table
from dbmcp.knowledge.index.series import base_name
from dbmcp.knowledge.index.words import Vocabulary, stem, words

_KEY_WORDS = ("id", "key", "code", "no", "num", "number", "uuid", "fk", "sk")
_KEY_SUFFIX = re.compile(rf"(.+?)_?({'|'.join(_KEY_WORDS)})", re.IGNORECASE)
_KINDS = (("number", "int|serial|numeric|decimal|number"), ("text", "char|text|string|clob"))
_MOST_OWNERS = 4


class Basis(Enum):
    """How a join is known."""

    DECLARED = auto()
    NAMED = auto()  # The column is named after its target.
    SHARED = auto()  # Both tables have a key-like column of this name.


class Join(NamedTuple):
    """Without `references` the tables are only related, as no column of the target is known to fit."""

    table: Table
    columns: Sequence[str]
    target: Table
    references: Sequence[str]
    basis: Basis


def inferred_joins(tables: Sequence[Table], vocabulary: Vocabulary) -> Iterator[Join]:
    """Within each schema. A column with several likely targets has the likeliest first."""
    schemas = defaultdict(list)
    for table in tables:
        schemas[table.schema].append(table)
    for members in schemas.values():
        yield from _Schema(members, vocabulary).joins()


class _Schema:
    def __init__(self, tables: Sequence[Table], vocabulary: Vocabulary) -> None:
        self._parts = vocabulary.parts
        self._by_name: dict[str, list[Table]] = defaultdict(list)
        self._by_rest_of_name: dict[str, list[Table]] = defaultdict(list)
        self._by_key: dict[str, list[Table]] = defaultdict(list)
        self._holders: dict[str, list[Table]] = defaultdict(list)
        for table in tables:
            name = words(base_name(table.name))
            self._by_name[_subject(name)].append(table)
            self._by_rest_of_name[_subject(name[1:])].append(table)
            if len(table.primary_key) == 1:
                self._by_key[table.primary_key[0].lower()].append(table)
            for column in table.columns:
                self._holders[column.name].append(table)

    def joins(self) -> Iterator[Join]:
        for name, holders in self._holders.items():
            if not (found := _KEY_SUFFIX.fullmatch(name)):
                yield from self._mentions(name, holders)
            elif target := self._named_by(name, found[1]):
                yield from _joins(name, holders, [target], Basis.NAMED)
            elif len(holders) > 1:
                yield from _joins(name, holders, self._owners(name, holders), Basis.SHARED)

    def _mentions(self, name: str, holders: Sequence[Table]) -> list[Join]:
        """A column such as `home_team` may hold a key of `team`, or anything else about one."""
        parts = self._parts(name)
        for start in range(len(parts)):
            if len(named := self._by_name.get(_subject(parts[start:]), [])) == 1:
                return [Join(table, [name], named[0], (), Basis.NAMED) for table in holders if table is not named[0]]
        return []

    def _named_by(self, name: str, subject: str) -> Table | None:
        """The one table that a column such as `customer_id` or `billing_address_id` points to."""
        parts = self._parts(subject)
        endings = (_subject(parts[start:]) for start in range(len(parts)))
        # `dim_customer` and `tbl_customers` are customers too, unless a table has just that name.
        named = (self._by_name.get(ending) or self._by_rest_of_name.get(ending) for ending in endings)
        tables = next(filter(None, named), None) or self._by_key.get(name.lower(), [])
        return tables[0] if len(tables) == 1 else None

    def _owners(self, name: str, holders: Sequence[Table]) -> list[Table]:
        """Of the tables that share a key, those whose names are most like it, or the only one that begins with it."""
        *subject, last = self._parts(name)
        if last not in _KEY_WORDS:
            return []
        stems = set(map(stem, subject))

        def claim(table: Table) -> tuple[float, bool]:
            own = set(map(stem, self._parts(base_name(table.name))))
            return len(own & stems) / (len(own | stems) or 1), table.columns[0].name == name

        claims = list(map(claim, holders))
        likeness, is_first = best = max(claims)
        owners = [table for table, own in zip(holders, claims, strict=True) if own == best]
        if likeness:
            return owners if len(owners) <= _MOST_OWNERS else []
        return owners if is_first and len(owners) == 1 else []


def _subject(parts: Sequence[str]) -> str:
    return stem("".join(parts))


def _joins(name: str, holders: Sequence[Table], targets: Sequence[Table], basis: Basis) -> Iterator[Join]:
    if not targets:
        return
    keys = {target: _keys(name, target, basis) for target in targets}
    for table in holders:
        if table in keys or _is_joined_by(table, name):
            continue
        column = next(column for column in table.columns if column.name == name)
        # Tables that belong together often begin with the same word.
        for target in sorted(targets, key=lambda target: words(target.name)[:1] != words(table.name)[:1]):
            fitting = [key.name for key in keys[target] if _is_comparable(key.type, column.type)]
            yield Join(table, [name], target, fitting[:1], basis)


def _is_joined_by(table: Table, column: str) -> bool:
    return any(column in key.columns for key in table.known_joins)


def _keys(name: str, target: Table, basis: Basis) -> list[Column]:
    """The columns of the target that a column of this name may refer to, likeliest first."""
    if basis is Basis.SHARED:
        names = [name]
    elif len(target.primary_key) == 1:
        names = [target.primary_key[0]]
    else:
        suffix = _KEY_SUFFIX.sub(r"\2", name)
        names = [name, suffix, f"_{suffix}", f"{target.name}_{suffix}"]
    return [key for each in map(str.lower, names) for key in target.columns if key.name.lower() == each]


def _is_comparable(type_name: str, other: str) -> bool:
    return not type_name or not other or _kind(type_name) == _kind(other)


@lru_cache(maxsize=1024)
def _kind(type_name: str) -> str:
    return next((kind for kind, pattern in _KINDS if re.search(pattern, type_name)), type_name)
