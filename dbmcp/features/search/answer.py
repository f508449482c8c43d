"""What a search found, in few tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table, TableKey
from dbmcp.catalog.type_names import short_type
from dbmcp.features.search.ranking import Found
from dbmcp.features.search.suggestions import other_words
from dbmcp.features.search.wide_tables import SHOWN_COLUMNS, ColumnChoice
from dbmcp.knowledge.index.joins import Basis, Join
from dbmcp.knowledge.index.search_index import SearchIndex
from dbmcp.knowledge.usage.tables import SeenJoin, TableUsage
from dbmcp.results.values import size

_USED_JOINS_FOR_A_TABLE = 2
_CHEAP_TO_LIST = 30
_LONGEST_COMMENT = 200


@dataclass(frozen=True)
class Finding:
    """The outcome of one search. Its tables may be those of an older, equal catalog, so compare them by key."""

    catalog: Catalog
    index: SearchIndex
    usage: TableUsage
    found: Found
    rank_again: Callable[[Mapping[TableKey, float]], Found]  # With more weight for some tables.
    warnings: Sequence[str] = ()
    holds_documents: bool = False
    notes: Callable[[int], dict[str, Any]] | None = None  # Gives the fields on notes, within so many bytes.

    def answer(self, max_bytes: int) -> dict[str, Any]:
        """Notes take up to half of the bytes, unless that leaves no room for the best table."""
        for notes_bytes in (max_bytes // 2, 0):
            if notes := self.notes and self.notes(notes_bytes):
                answer = notes | self._tables(max_bytes - size(notes))
                if size(answer) <= max_bytes:
                    return answer
        return self._tables(max_bytes)

    def _tables(self, max_bytes: int) -> dict[str, Any]:
        """What does not fit is left out from the end: first the names in `also`, then the weakest tables."""
        warning = {"warning": " ".join(self.warnings)} if self.warnings else {}
        tables, also = self.found.tables, self.found.also
        if not tables:
            return self._nothing(max_bytes - size(warning)) | warning
        answer = self._answer(tables, also) | warning
        while size(answer) > max_bytes and (also or len(tables) > 1):
            tables, also = (tables, also[: len(also) // 2]) if also else (tables[: len(tables) * 3 // 4], also)
            answer = self._answer(tables, also) | warning | {"truncated": True}
        return answer

    def _nothing(self, max_bytes: int) -> dict[str, Any]:
        kind = "collection" if self.holds_documents else "table"
        listing = f", or call list_{kind}s" if len(self.catalog.tables) <= _CHEAP_TO_LIST else ""
        answer = {"tables": [], "joins": [], "message": f"No {kind} matches. Try other words{listing}."}
        hint = other_words(self.index, self.found.question)
        return answer | {"hint": hint} if hint and size(answer | {"hint": hint}) <= max_bytes else answer

    def _answer(self, tables: Sequence[Table], also: Sequence[Table]) -> dict[str, Any]:
        used = self.usage.joins_among(tables)[: _USED_JOINS_FOR_A_TABLE * len(tables)]
        known = list(self.index.graph.joins_among(tables))
        declared = [join for join in known if join.basis is Basis.DECLARED]
        # What was seen between two tables is better than any guess.
        seen = {frozenset((join.table.key, join.target.key)) for join in used}
        inferred = [
            join for join in known if join.basis is not Basis.DECLARED and {join.table.key, join.target.key} not in seen
        ]
        extras = {
            "usedJoins": self._conditions(used),
            "inferredJoins": self._conditions(inferred),
            "also": list(map(self.name, also)),
            "alsoSeries": {self.name(table): count for table in also if (count := len(self._series(table))) > 1},
        }
        answer = {"tables": self._entries(tables, [*known, *used]), "joins": self._conditions(declared)}
        return answer | {key: value for key, value in extras.items() if value}

    def _conditions(self, joins: Sequence[Join | SeenJoin]) -> list[str]:
        return [self.catalog.join_condition(join.table, join.columns, join.target, join.references) for join in joins]

    def _entries(self, tables: Sequence[Table], joins: Sequence[Join | SeenJoin]) -> list[dict[str, Any]]:
        keys = {table.key: set(table.primary_key) for table in tables}
        for join in joins:
            keys[join.table.key].update(join.columns)
            keys[join.target.key].update(join.references)
        choice = ColumnChoice(self.index, self.index.column_worths(self.found.question), tables)
        entries = []
        for table in tables:
            columns = table.columns
            if len(columns) > SHOWN_COLUMNS:
                columns = choice.columns(table, keys[table.key], self.usage.columns(table))
            entries.append(self._entry(table, columns))
        return entries

    def _entry(self, table: Table, columns: Sequence[Column]) -> dict[str, Any]:
        name, series = self.name(table), self._series(table)
        sql_name = name if self.holds_documents else self.catalog.qualified(table)
        extras = {
            "sqlName": sql_name if sql_name != name else None,
            "type": table.type if table.type != "table" else None,
            "comment": (table.comment or "")[:_LONGEST_COMMENT],
            "moreColumns": len(table.columns) - len(columns),
            "series": len(series) > 1 and {"count": len(series), "first": series[0].name, "last": series[-1].name},
        }
        shown = [self.catalog.column_summary(table, column.name, _type(column.type)) for column in columns]
        return {"name": name, "columns": shown} | {key: value for key, value in extras.items() if value}

    def name(self, table: Table) -> str:
        """As the other tools take it."""
        return table.name if self.holds_documents else ".".join(filter(None, table.key))

    def _series(self, table: Table) -> Sequence[Table]:
        return self.index.series[self.index.places[table.key]]


@lru_cache(maxsize=1024)
def _type(whole: str) -> str:
    kind = Column("", whole).type_parts()[0]
    return short_type(kind)[:40]
