"""Which tables lie next to which, by their joins. Tables go by their places in the index."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from dbmcp.catalog.model import Table, TableKey
from dbmcp.knowledge.index.joins import Basis, Join, inferred_joins
from dbmcp.knowledge.index.words import Vocabulary

_SHARED_KEY = 0.5  # The strength of a join that rests on a shared name alone. Others have 1.
_LINKED = 4  # So many of the best matches are connected.


class JoinGraph:
    """`places` also holds every table of a series, at the place of the one that stands for it."""

    def __init__(self, tables: Sequence[Table], places: Mapping[TableKey, int], vocabulary: Vocabulary) -> None:
        self._places = places
        self._inferred: dict[int, list[Join]] = defaultdict(list)
        self.targets: list[dict[int, float]] = [{} for _ in tables]  # What each refers to, with the join's strength.
        self.neighbours: list[dict[int, float]] = [{} for _ in tables]  # The same in both directions.
        for join in inferred_joins(tables, vocabulary):
            place = places[join.table.key]
            self._connect(place, places[join.target.key], _SHARED_KEY if join.basis is Basis.SHARED else 1.0)
            if join.references:
                self._inferred[place].append(join)
        for place, table in enumerate(tables):
            for key in table.known_joins:
                self._connect(place, places.get(key.target, place), 1.0)

    def _connect(self, place: int, target: int, strength: float) -> None:
        if place != target:
            strength = max(strength, self.neighbours[place].get(target, 0))
            self.targets[place][target] = self.neighbours[place][target] = self.neighbours[target][place] = strength

    def joins_among(self, tables: Sequence[Table]) -> Iterator[Join]:
        """At most one inferred join for each column."""
        by_key = {table.key: table for table in tables}
        by_place = {self._places[table.key]: table for table in tables}
        for place, table in by_place.items():
            for key in table.known_joins:
                if key.target in by_key:
                    yield Join(table, key.columns, by_key[key.target], key.references, Basis.DECLARED)
            joined = set()
            for join in sorted(self._inferred.get(place, ()), key=_position):
                if (target := by_place.get(self._places[join.target.key])) and join.columns[0] not in joined:
                    joined.add(join.columns[0])
                    yield join._replace(table=table, target=target)

    def connected(self, ranked: list[int], limit: int) -> list[int]:
        """The first of the ranked, with room made for the tables that link the best, even if no word names them."""
        kept = ranked[: min(_LINKED, limit - 1)]
        for first, second in combinations(list(kept), 2):
            kept += [place for place in self._path(first, second, kept + ranked) if place not in kept]
        kept = (kept + [place for place in ranked if place not in kept])[:limit]
        return [place for place in ranked if place in kept] + [place for place in kept if place not in ranked]

    def _path(self, start: int, end: int, preferred: list[int]) -> list[int]:
        """The one or two tables between two others, preferring those that are shown anyway."""
        near, far = self.neighbours[start].keys(), self.neighbours[end].keys()
        if end in near:
            return []
        paths = [[place] for place in near & far] or [
            [place, other] for place in near for other in self.neighbours[place].keys() & far
        ]
        ranks = {place: rank for rank, place in reversed(list(enumerate(preferred)))}
        return min(paths, key=lambda path: (sum(ranks.get(place, len(preferred)) for place in path), path), default=[])


def _position(join: Join) -> int:
    return [column.name for column in join.table.columns].index(join.columns[0])
