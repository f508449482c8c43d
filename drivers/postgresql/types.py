"""The types of one database, by their numbers: their names, and which of them are arrays."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap

from . import values
from .catalog import WITH_DOMAINS

_TYPES = f"""
    {WITH_DOMAINS}
    SELECT t.oid, format_type(t.oid, NULL), t.typcategory = 'A',
        CASE WHEN e.typdelim = ',' THEN coalesce(domains.base, e.oid) END
    FROM pg_catalog.pg_type t
    LEFT JOIN pg_catalog.pg_type e ON e.oid = t.typelem AND t.typlen < 0 AND t.typstorage <> 'p'
    LEFT JOIN domains ON domains.oid = e.oid
"""
# For an engine that speaks the protocol and lacks part of the catalog, such as Redshift.
_NAMES_ALONE = "SELECT t.oid, t.typname, false, NULL FROM pg_catalog.pg_type t"

_Fetch = Callable[[str], list[Sequence[Any]]]


class Types:
    """What one connection knows of the types: psycopg's built-in ones, and those that it has learned."""

    def __init__(self, adapters: AdaptersMap) -> None:
        self._adapters = adapters
        self._query: str | None = None  # None if the login may not read the types.
        self.arrays = {info.array_oid for info in psycopg.adapters.types}
        self._names = {info.oid: info.regtype for info in psycopg.adapters.types}
        self._names |= {info.array_oid: f"{info.regtype}[]" for info in psycopg.adapters.types}

    def learn_ahead(self, fetch: _Fetch) -> None:
        """Call it outside a transaction. Every table has a row type, and those are too many to read ahead."""
        if self._query:
            return
        for query, condition in ((_TYPES, "coalesce(e.typtype, t.typtype) <> 'c'"), (_NAMES_ALONE, "typtype <> 'c'")):
            with suppress(psycopg.ProgrammingError, psycopg.NotSupportedError):
                self._take(fetch(f"{query} WHERE {condition}"))
                self._query = query
                return

    def learn(self, oids: Iterable[int], fetch: _Fetch) -> None:
        if unknown := self.unknown(oids):
            self._take(fetch(f"{self._query} WHERE t.oid IN ({', '.join(map(str, unknown))})"))

    def unknown(self, oids: Iterable[int]) -> set[int]:
        """Those that are not known, and could be."""
        return {oid for oid in oids if oid not in self._names} if self._query else set()

    def name(self, oid: int) -> str:
        return self._names.get(oid, "unknown")

    def _take(self, rows: Iterable[Sequence[Any]]) -> None:
        for oid, name, is_array, element in rows:
            if oid in self._names:
                continue
            self._names[oid] = name.lower()
            if is_array:
                self.arrays.add(oid)
            if is_array and element:
                values.learn_array(self._adapters, oid, element)
