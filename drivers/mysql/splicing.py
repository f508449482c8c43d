"""Makes queries of the pieces of a write's own text, from which undo learns the rows that the write will reach."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pymysql

from dbmcp.plugin import SqlError, Token
from dbmcp.plugin.changes import MAX_ROWS, Job, Layout, TableReference

from ..dbapi import query_with
from .row_texts import text_of
from .rows import MySQLRows

_CHANGES_SOMETHING = frozenset({":=", "nextval", "next", "setval"})
_BY_CHANCE = frozenset({"rand", "uuid", "uuid_short", "sys_guid", "uuid_v4", "uuid_v7", "random_bytes", "sysdate"})
_COMPARES_EXACTLY = re.compile(r"\w*(int|char|text)\b|decimal|enum")
_CONSTANTS = (["string"], ["number"], ["placeholder"])

_Spans = Sequence[Sequence[Sequence[Token]]]  # For each row, the expression for each column.


class Unproved(Exception):
    """The rows that were read may not be all, but a comparison of whole tables would have them."""


def is_by_chance(span: Sequence[Token]) -> bool:
    return any(token.key in _BY_CHANCE for token in span)


def may_vary(span: Sequence[Token]) -> bool:
    """Whether a query with this text may find other rows than the write does."""
    return is_by_chance(span) or any(token.key in ("limit", "@") for token in span)


def new_keys(job: Job, layout: Layout, target: TableReference) -> dict[str, Sequence[Token]]:
    """What an UPDATE assigns to the columns of the key."""
    return job.parts.assignments_to(target, {layout.fields[place].name.lower() for place in layout.key})


class Splicer:
    def __init__(self, store: MySQLRows, job: Job) -> None:
        self._store, self._connection, self._job = store, store.connection, job

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Around spliced queries, which the engine may not take."""
        try:
            yield
        except pymysql.MySQLError as error:
            if not isinstance(self._connection.translate(error), SqlError) or self._store.should_retry(error):
                raise
            raise Unproved from None

    def text(self, span: Sequence[Token]) -> str:
        keys = [token.key for token in span]
        sets_id = any(key == "last_insert_id" and keys[n + 2 : n + 3] != [")"] for n, key in enumerate(keys))
        if sets_id or not _CHANGES_SOMETHING.isdisjoint(keys):
            raise Unproved
        return self._connection.with_literals(self._job.query(span)) if span else ""

    def selection(self, select_list: str, target: TableReference) -> str:
        """A query of the rows that an UPDATE or a DELETE selects, which locks no more than the write will."""
        parts = self._job.parts
        distinct = "DISTINCT " if parts.is_joined else ""
        limit = "" if parts.has_words("limit") else f"LIMIT {MAX_ROWS + 1}"
        if not self._store.is_mariadb:
            lock = f"FOR UPDATE OF {self.text(target.handle)}"
        else:
            lock = "" if parts.is_joined else "FOR UPDATE"  # It cannot spare the tables that are only read.
        source = f"FROM {self.text(parts.sources)} {self.text(parts.selection)}"
        return f"{self.text(parts.with_list)} SELECT {distinct}{select_list} {source} {limit} {lock}"

    def old_and_new_keys(self, layout: Layout, target: TableReference) -> list[str]:
        """The texts of a row's key, and then those of its new key if that is set."""
        handle = f"{self.text(target.handle)}."
        assigned = new_keys(self._job, layout, target)
        texts = self._store.key_texts(layout, handle)
        if not assigned:
            return texts
        for place, name in zip(layout.key, self._store.columns(layout, layout.key, handle), strict=True):
            column = layout.fields[place]
            value = assigned.get(column.name.lower())
            texts.append(text_of(column, f"({self.text(value)})" if value else name))
        return texts

    def conditions(self, layout: Layout) -> list[str]:
        """They find the rows that share a unique key with one that an INSERT offers, or that get a new number."""
        job = self._job
        conditions = self._past_counters(layout)
        given = self._given(layout)
        if conditions and job.scope.named[layout] == {"INSERT"} and not any(layout.fields[n].is_counter for n in given):
            return conditions
        conditions += [condition for _, condition in self.by_unique_keys(layout)]
        if not conditions or may_vary(job.parts.body):
            conditions += self._alike(layout, given, job.parts.proposed().rows)
        if not conditions:
            raise Unproved
        return conditions

    def _past_counters(self, layout: Layout) -> list[str]:
        """Conditions for a number higher than any that the table has."""
        store = self._store
        counters = (place for place, field in enumerate(layout.fields) if field.is_counter)
        conditions = []
        for name in store.columns(layout, counters):
            highest = self._connection.fetch(f"SELECT max({name}) FROM {store.name(layout)}")[0][0]
            conditions.append("1" if highest is None else f"{name} > {int(highest)}")
        return conditions

    def by_unique_keys(self, layout: Layout) -> Iterator[tuple[Sequence[int], str]]:
        """Each unique key that an INSERT gives, with conditions for the rows that have an offered value of it."""
        _, rows, query = self._job.parts.proposed()
        given = self._given(layout)
        for key in layout.unique:
            if not set(key) <= set(given):
                continue
            places = [given.index(place) for place in key]
            offered = self._queried(query, len(given), places) if query else self._listed(rows, places)
            for condition in self._store.among(layout, key, offered):
                yield key, condition

    def _given(self, layout: Layout) -> list[int]:
        columns = self._job.parts.proposed().columns
        return list(range(len(layout.fields))) if columns is None else layout.places(columns)

    def _alike(self, layout: Layout, given: Sequence[int], rows: _Spans) -> Iterator[str]:
        """A row whose key is made up, as by uuid(), is found by the constants in its other columns."""
        places = [
            n
            for n, place in enumerate(given)
            if _COMPARES_EXACTLY.match(layout.fields[place].type) and _is_constant_in_all(rows, n)
        ]
        offered = ([self.text(row[n]) for n in places] for row in rows)
        return self._store.among(layout, [given[n] for n in places], offered) if places else iter(())

    def _listed(self, rows: _Spans, places: Sequence[int]) -> list[list[str]]:
        spans = ([row[place] for place in places] for row in rows if len(row) > max(places))
        listed = (each for each in spans if all(map(_is_foretold, each)))
        return [[f"({self.text(span)})" for span in each] for each in listed]

    def _queried(self, query: Sequence[Token], width: int, places: Sequence[int]) -> list[list[str]]:
        """The query may read the table itself, and so give other rows after the write."""
        names, wanted = (", ".join(f"c{place}" for place in each) for each in (range(width), places))
        offered = f"WITH dbmcp_offered ({names}) AS ({self.text(query)})"
        rows = self._connection.fetch(f"{offered} SELECT DISTINCT {wanted} FROM dbmcp_offered LIMIT {MAX_ROWS + 1}")
        return [[self._connection.with_literals(query_with("?", value)) for value in row] for row in rows]


def _is_constant_in_all(rows: _Spans, position: int) -> bool:
    return all(len(row) > position and [token.kind for token in row[position]] in _CONSTANTS for row in rows)


def _is_foretold(value: Sequence[Token]) -> bool:
    return bool(value) and value[0].key != "default" and not is_by_chance(value)
