"""One run of a write on PostgreSQL, in a WITH that gives each of its rows as it was and as it is."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from dbmcp.plugin import Query, Rows
from dbmcp.plugin.changes import MAX_ROWS, Job, Layout, NotCaptured, Pair, Rewrite, TooManyRows, batches, size_of

from .rows import PostgreSQLRows

_OLD = "dbmcp_old"


def sets_key(job: Job, target: Layout) -> bool:
    return "UPDATE" in job.scope.named[target] and not target.among(job.scope.assigned).isdisjoint(target.key)


def row_lock(job: Job, target: Layout) -> str:
    """The one that the write takes itself. The weaker one lets others go on inserting rows that refer to these."""
    may_set_unique = not target.indexed.isdisjoint(target.among(job.scope.assigned))
    return "FOR UPDATE" if job.parts.verb == "delete" or may_set_unique else "FOR NO KEY UPDATE"


def _returned_keys(handle: str, keys: Sequence[str], *, is_rekeying: bool) -> Iterator[str]:
    """The key that each written row had before the write."""
    for number, key in enumerate(keys):
        source = f"{_OLD}.{_OLD}{number}" if is_rekeying else f"{handle}.{key}"
        yield f"{source} AS dbmcp_key{number}"


class Returned:
    """Each row of the result has the old values, the new ones, and then the write's own."""

    def __init__(self, store: PostgreSQLRows, job: Job, layout: Layout, take: Callable[[list[Pair]], None]) -> None:
        self._store, self._job, self._layout, self._take = store, job, layout, take
        events, width = job.scope.named[layout], len(layout.fields)
        self._is_joined = "UPDATE" in events and job.parts.verb != "delete"
        self._own_at = 2 * width if self._is_joined else width
        self._is_delete = job.parts.verb == "delete"
        self._is_rekeying = job.parts.verb == "update" and sets_key(job, layout)

    def run(self) -> None:
        is_locking = self._store.takes_locks and self._job.parts.verb == "update"
        query = self._locking_query() if is_locking else self._query()
        query = replace(query, has_plain_columns=not self._job.parts.returning)
        self._job.send(Rewrite(query, self._take_rows))

    def _with(self) -> list[Query]:
        with_list = self._job.parts.with_list
        return [self._job.query(with_list), Query.of(",")] if with_list else [Query.of("WITH")]

    def _returning(self, returned: Sequence[str]) -> list[Query]:
        own = self._job.parts.returning
        pieces = [Query.of(f"RETURNING {', '.join(returned)}")]
        return [*pieces, Query.of(","), self._job.query(own)] if own else pieces

    def _locking_query(self) -> Query:
        """An UPDATE of the rows that a query with its condition has locked, and so has read as they are now."""
        store, job, layout, parts = self._store, self._job, self._layout, self._job.parts
        handle = job.query(parts.target.handle).parts[0]
        alias = job.query(parts.target.handle[-1:]).parts[0]
        keys = [f"{handle}.{store.column(layout, place)}" for place in layout.key]
        texts = store.texts(layout, handle)
        old = [f"{value} AS {_OLD}{n}" for n, value in enumerate([*texts, *keys])]
        same = " AND ".join(f"{key} = {_OLD}.{_OLD}{n}" for n, key in enumerate(keys, len(texts)))
        locking = [Query.of(f"{_OLD} AS (SELECT {', '.join(old)} FROM"), job.query(parts.sources)]
        writing = [Query.of("dbmcp_written AS ("), job.query(parts.before_selection)]
        if parts.has_from:
            locking += [Query.of(","), job.query(parts.from_list)]
        if parts.selection:
            locking.append(job.query(parts.selection))
        locking.append(Query.of(f"{row_lock(job, layout)} OF {alias}),"))
        writing.append(Query.of(f"{',' if parts.has_from else 'FROM'} {_OLD} WHERE {same}"))
        if parts.has_from and parts.selection:  # It also joins the other tables.
            writing += [Query.of("AND ("), job.query(parts.selection[1:]), Query.of(")")]
        writing += self._returning([*(f"{_OLD}.{_OLD}{n}" for n in range(len(texts))), *texts])
        return reduce(Query.then, [*self._with(), *locking, *writing, Query.of(") SELECT * FROM dbmcp_written")])

    def _query(self) -> Query:
        job, layout = self._job, self._layout
        handle = job.query(job.parts.target.handle).parts[0]
        keys = [self._store.column(layout, place) for place in layout.key]
        returned = [f"{value} AS dbmcp_new{place}" for place, value in enumerate(self._new_values(handle))]
        if self._is_joined:
            returned += _returned_keys(handle, keys, is_rekeying=self._is_rekeying)
        pieces = [
            *self._with(),
            Query.of("dbmcp_written AS ("),
            *(self._with_old_keys(handle, keys) if self._is_rekeying else [job.query(job.parts.body)]),
            *self._returning(returned),
            Query.of(f") {self._outer_query()}"),
        ]
        return reduce(Query.then, pieces)

    def _new_values(self, handle: str) -> list[str]:
        return self._store.texts(self._layout, handle)

    def _outer_query(self) -> str:
        new = [f"w.dbmcp_new{place}" for place in range(len(self._layout.fields))]
        old = self._store.texts(self._layout, "o") if self._is_joined else []
        values = [*old, "w.*"] if self._job.parts.returning else [*old, *new]
        return f"SELECT {', '.join(values)} FROM dbmcp_written w {self._old_rows()}"

    def _old_rows(self, condition: str = "true") -> str:
        """Joins each written row `w` to the row `o` that it replaced."""
        store, layout = self._store, self._layout
        if not self._is_joined:
            return ""
        same = [f"o.{store.column(layout, place)} = w.dbmcp_key{n}" for n, place in enumerate(layout.key)]
        return f"LEFT JOIN {store.name(layout)} o ON {condition} AND {' AND '.join(same)}"

    def _with_old_keys(self, handle: str, keys: Sequence[str]) -> list[Query]:
        """RETURNING has only the new key, so the table is joined to itself."""
        job, parts = self._job, self._job.parts
        listed = ", ".join(f"{key} AS {_OLD}{n}" for n, key in enumerate(keys))
        same = " AND ".join(f"{handle}.{key} = {_OLD}.{_OLD}{n}" for n, key in enumerate(keys))
        source = f"(SELECT {listed} FROM {self._store.name(self._layout)}) {_OLD}"
        condition = [Query.of("AND ("), job.query(parts.selection[1:]), Query.of(")")] if parts.selection else []
        joined = Query.of(f"{',' if parts.has_from else 'FROM'} {source} WHERE {same}")
        return [job.query(parts.before_selection), joined, *condition]

    def _take_rows(self, result: Rows) -> None:
        columns = list(enumerate(result.columns))[self._own_at :]
        own = [place for place, column in columns if not column.name.startswith("dbmcp_")]
        result.columns, result.rows = [result.columns[place] for place in own], self._own_rows(result, result.rows, own)

    def _own_rows(self, result: Rows, rows: Iterator[Sequence[Any]], own: Sequence[int]) -> Iterator[Sequence[Any]]:
        count = 0
        for batch in batches(self._store.checked(rows), size_of):
            count += len(batch)
            if count > MAX_ROWS:
                raise TooManyRows
            self._take(self._pairs(batch))
            yield from ([row[place] for place in own] for row in batch) if own else ()
        result.affected = count

    def _pairs(self, rows: Sequence[Sequence[Any]]) -> list[Pair]:
        width, key = len(self._layout.fields), self._layout.key[0]
        if self._is_delete:
            return [(row[:width], None) for row in rows]
        if not self._is_joined:
            return [(None, row[:width]) for row in rows]
        if self._job.parts.verb == "update" and any(row[key] is None for row in rows):
            raise NotCaptured("A trigger changed a row's key, by which it is found again.")
        return [(None if row[key] is None else row[:width], row[width : 2 * width]) for row in rows]
