"""Reads whole rows on PostgreSQL. Each value is the engine's own text for it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import orjson

from dbmcp.plugin import Query
from dbmcp.plugin.changes import MAX_ROWS, Field, Layout, Link, LiveRelation, NotCaptured, Pair, Row, RowFinder, Values

from .writes import LAYOUT, PostgreSQLChanges

# Whether a view, or a column's default, calls a function that could write.
_CALLS_VOLATILE_CODE = """
    SELECT 1 FROM pg_catalog.pg_depend JOIN pg_catalog.pg_proc p ON p.oid = refobjid
    JOIN pg_catalog.pg_language l ON l.oid = p.prolang
    WHERE refclassid = 'pg_catalog.pg_proc'::regclass AND classid = 'pg_catalog.{caller}'::regclass
        AND p.provolatile = 'v' AND l.lanname NOT IN ('c', 'internal') LIMIT 1
"""
# It looks up each row's children as the cascade does. A join could scan the table once for each level.
_DESCENDANTS = """
    WITH RECURSIVE dbmcp_found ({names}) AS (SELECT {given} FROM {values}
        UNION SELECT c.* FROM dbmcp_found p, LATERAL (SELECT {referred} FROM {table} t WHERE {same} OFFSET 0) c
    )
    SELECT c.* FROM dbmcp_found p, LATERAL (SELECT {texts} FROM {table} t WHERE {same} OFFSET 0 {lock}) c LIMIT {limit}
"""
NOT_DECODED = "A value is not valid in the connection's encoding."
_FEW_PARENTS = 20
_MAX_COLUMNS = 800  # A recorded row has each twice, and a query gives at most 1664.


class Overtaken(Exception):
    """Another transaction has changed a row between two statements that read it."""


class PostgreSQLRows(RowFinder):
    """Plain SQL, which also runs through ODBC."""

    def __init__(self, changes: PostgreSQLChanges, *, most_rows: int = MAX_ROWS) -> None:
        """A dry run counts the changed columns of at most `most_rows`."""
        self.changes, self.connection = changes, changes.connection
        self.most_rows = most_rows
        self._row_lock = ""  # What ends the queries of `find` and `children`.
        self.lockable: set[Layout] = set()
        self.unreadable: set[Layout] = set()
        self.with_own_defaults: set[Layout] = set()  # A column's default calls a function that is not built in.

    def run(self, sql: str) -> None:
        self.connection.fetch(sql)

    @property
    def takes_locks(self) -> bool:
        """Whether rows are locked as they are read. If not, a snapshot shows what a write replaces."""
        return False

    @property
    def gives_all_descendants(self) -> bool:  # type: ignore[override]
        """A row can get a new child until it is locked."""
        return not self.takes_locks

    def need_snapshot(self) -> None:
        """For a write whose rows cannot be locked beforehand."""

    @contextmanager
    def recording(self, row_lock: str) -> Iterator[None]:
        self._row_lock = row_lock if self.takes_locks else ""
        try:
            yield
        finally:
            self._row_lock = ""

    def may_run_writers(self, caller: Literal["pg_rewrite", "pg_attrdef"]) -> bool:
        return bool(self.connection.fetch(_CALLS_VOLATILE_CODE.format(caller=caller)))

    def name(self, layout: Layout) -> str:
        return ".".join(map(self.connection.rules.quote, layout.table))

    def column(self, layout: Layout, place: int) -> str:
        return self.connection.rules.quote(layout.fields[place].name)

    def layout(self, relation: LiveRelation) -> Layout:
        layout = Layout(relation.table.key, (), ())
        rows = self.changes.about(LAYOUT, layout.table)
        keys, cascades, is_partitioned = rows[0][10:] if rows else (None, False, False)
        layout.fields = [Field(*row[:5]) for row in rows]
        _add_keys(layout, keys, {row[5]: place for place, row in enumerate(rows)})
        layout.may_be_referred_to = cascades or bool(relation.members or relation.table.parent)
        self._note_rights(layout, rows)
        if any(row[9] for row in rows):
            self.with_own_defaults.add(layout)
        self._note_obstacle(layout, has_heirs=bool(relation.members) and not is_partitioned)
        return layout

    def _note_rights(self, layout: Layout, rows: Sequence[Sequence[Any]]) -> None:
        if not all(row[6] for row in rows):
            self.unreadable.add(layout)
        layout.is_filtered = any(row[7] or not row[6] for row in rows)
        if not layout.is_filtered and any(row[8] for row in rows):
            self.lockable.add(layout)

    def _note_obstacle(self, layout: Layout, *, has_heirs: bool) -> None:
        if layout in self.unreadable:
            layout.obstacle = "may not be read whole"
        elif len(layout.fields) > _MAX_COLUMNS:
            layout.obstacle = f"has more than {_MAX_COLUMNS} columns"
        elif layout.table[0].startswith("pg_temp_"):
            layout.obstacle = "is temporary"
        elif has_heirs:
            layout.obstacle = "has heirs, among which its key is not unique"
        if has_heirs and layout.key:
            layout.key = [*layout.key, len(layout.fields)]
            layout.fields = [*layout.fields, Field("tableoid", "oid", is_system=True)]

    def texts(self, layout: Layout, table: str) -> list[str]:
        return [text_of(each, f"{table}.{self.column(layout, place)}") for place, each in enumerate(layout.fields)]

    def checked(self, rows: Iterable[Row]) -> Iterable[Row]:
        return rows

    def _rows(self, layout: Layout, query: Query) -> list[Row]:
        with self.connection.execute(query) as result:
            return self.held(layout, self.checked(result.rows))

    def _given(self, before: str, values: Sequence[Any], after: str) -> Query:
        """The values come as the rows `k` of one JSON parameter."""
        try:
            text = orjson.dumps(values).decode()
        except orjson.JSONEncodeError:
            raise NotCaptured(NOT_DECODED) from None
        return Query(
            [f"{before} jsonb_array_elements(", f"::text::jsonb) WITH ORDINALITY k(v, n) {after}"], [0], [text]
        )

    def _matching(self, layout: Layout, places: Sequence[int], like: Sequence[Field] = ()) -> str:
        typed = like or [layout.fields[place] for place in places]
        return " AND ".join(f"t.{self.column(layout, place)} = {cast(n, typed[n])}" for n, place in enumerate(places))

    def _select(self, layout: Layout) -> str:
        return f"SELECT {', '.join(self.texts(layout, 't'))} FROM {self.name(layout)} t"

    def all_rows(self, layout: Layout, limit: int) -> list[Row]:
        return self._rows(layout, Query.of(f"{self._select(layout)} LIMIT {limit}"))

    def find(self, layout: Layout, keys: Sequence[Values]) -> list[Row]:
        ending = f"WHERE {self._matching(layout, layout.key)} {self._row_lock}"
        return self._rows(layout, self._given(f"{self._select(layout)},", keys, ending))

    def shown_rows(self, layout: Layout, rows: Sequence[Row]) -> list[Pair]:
        """RETURNING comes before the AFTER triggers, which may change a row again."""
        width = len(layout.shown_fields)
        values = [cast(place, each) for place, each in enumerate(layout.shown_fields)]
        join = ""
        if layout.key:
            values += [*(f"t.{self.column(layout, place)}" for place in range(width)), "t.tableoid::text"]
            same = [f"t.{self.column(layout, place)} = {cast(place, layout.fields[place])}" for place in layout.key]
            join = f"LEFT JOIN {self.name(layout)} t ON {' AND '.join(same)}"
        found = self.connection.fetch(self._given(f"SELECT {', '.join(values)} FROM", rows, f"{join} ORDER BY k.n"))
        if len(found) != len(rows):
            raise NotCaptured("A trigger moved its rows or put them back, or their key is not unique.")
        return [(row[:width], row[width:-1] if layout.key and row[-1] else None) for row in found]

    def children(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        """The planner takes any list for a hundred values, and so would scan the table for each link of a chain."""
        select = self._select(link.child)
        condition = self._matching(link.child, link.columns, [link.parent.fields[n] for n in link.references])
        if len(references) <= _FEW_PARENTS:
            lookup = f", LATERAL ({select} WHERE {condition} OFFSET 0 {self._row_lock}) c LIMIT {limit}"
            return self._rows(link.child, self._given("SELECT c.* FROM", references, lookup))
        ending = f"WHERE {condition} LIMIT {limit} {self._row_lock}"
        return self._rows(link.child, self._given(f"{select},", references, ending))

    def descendants(self, link: Link, references: Sequence[Values], limit: int) -> list[Row]:
        """Referred values go from level to level as text, which every type can be compared as."""
        layout, texts = link.child, self.texts(link.child, "t")
        kinds = [layout.fields[place].type for place in link.references]
        same = [f"t.{self.column(layout, c)} = CAST(p.r{n} AS {kinds[n]})" for n, c in enumerate(link.columns)]
        sql = _DESCENDANTS.format(
            values="\0",
            names=", ".join(f"r{n}" for n in range(len(kinds))),
            given=", ".join(f'(k.v ->> {n}) COLLATE "C"' for n in range(len(kinds))),
            referred=", ".join(f'{texts[place]} COLLATE "C"' for place in link.references),
            table=self.name(layout),
            same=" AND ".join(same),
            texts=", ".join(texts),
            lock=self._row_lock,
            limit=limit,
        )
        before, _, after = sql.partition("\0")
        return self._rows(layout, self._given(before, references, after))


def text_of(column: Field, value: str) -> str:
    """A cast would drop the trailing spaces of a bpchar, which matter where no length fills them in again."""
    return f"textin(bpcharout({value}))" if column.type == "bpchar" else f"{value}::text"


def cast(place: int, column: Field) -> str:
    return f"CAST(k.v ->> {place} AS {column.type})"


def _add_keys(layout: Layout, keys: str | None, places: dict[int, int]) -> None:
    """`keys` gives each unique index as its width and its columns' numbers, which `places` turns into places."""
    unique = []
    for index in keys.split(",") if keys else ():
        width, *numbers = map(int, index.split())
        unique.append([places[number] for number in numbers[:width]])
    layout.unique = unique
    layout.key = next((key for key in unique if not any(layout.fields[place].nullable for place in key)), ())
    layout.indexed = frozenset(place for key in unique for place in key)
