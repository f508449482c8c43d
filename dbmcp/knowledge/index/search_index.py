"""What a catalog's tables are searched by: the terms in their names and comments, and their joins."""

import math
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, repeat
from operator import add, attrgetter
from typing import NamedTuple

from dbmcp.catalog.model import Table
from dbmcp.knowledge.index.cutting import is_english
from dbmcp.knowledge.index.graph import JoinGraph
from dbmcp.knowledge.index.question import Term
from dbmcp.knowledge.index.series import base_name, copies, in_series
from dbmcp.knowledge.index.words import Vocabulary, stem, terms

# How much a term counts, by where it stands. The words of a table's name share `_NAME`, on top of `_COLUMN`.
_NAME, _COLUMN, _COMMENT, _SCHEMA_NAME = 1.5, 1.0, 0.8, 0.4
_WIDE = 100  # A table with more columns has some word of any question, so its columns count less.
_PART = 0.4  # For a term that is only the beginning or end of a word, or an abbreviation.
_SHORTEST_PART, _SHORTEST_ABBREVIATION, _MOST_PARTS = 4, 3, 50
# A table also earns this share of the best score in its schema, and less in a large one, which has more words.
_SCHEMA, _SCHEMA_SIZE_POWER = 0.4, -0.2
_KEPT_SCORES = 320_000  # For all terms together, at 16 bytes each.
_NAME_OF, _COMMENT_OF = attrgetter("name"), attrgetter("comment")

Synonyms = tuple[tuple[str, float], ...]
"""Terms of the catalog that mean much the same as a term of the question, each with a share of its worth."""


class Scores(NamedTuple):
    """What one term earns the table at each place."""

    own: Sequence[float]
    with_schema: Sequence[float]


class SearchIndex:
    """Tables go by their places in `tables`, so that whole rows of scores can be added at once. A series has one."""

    def __init__(self, tables: Sequence[Table], schema_comments: Mapping[str, str]) -> None:
        self.series = in_series(tables)
        self.tables = [series[-1] for series in self.series]
        self.places = {table.key: place for place, series in enumerate(self.series) for table in series}
        self.schema_comments = schema_comments
        self._schemas = [table.schema for table in self.tables]
        self.schema_sizes = Counter(self._schemas)
        column_names = chain.from_iterable(map(_NAME_OF, table.columns) for table in self.tables)
        self.vocabulary = Vocabulary({*map(_NAME_OF, self.tables), *column_names})
        self._postings: dict[str, dict[int, float]] = defaultdict(dict)
        for place, table in enumerate(self.tables):
            self._add(place, table)
        self._beginnings = sorted(term for term in self._postings if " " not in term)
        self._endings = sorted(term[::-1] for term in self._beginnings)
        self.graph = JoinGraph(self.tables, self.places, self.vocabulary)
        self.copies = copies(self.tables, self.vocabulary)
        self.scores = lru_cache(maxsize=min(64, _KEPT_SCORES // (len(self.tables) or 1)))(self._scores)

    def _add(self, place: int, table: Table) -> None:
        """A term counts once, where it counts most: the later weights replace the earlier."""
        names, postings = self.vocabulary.terms, self._postings
        dilution = math.sqrt(_WIDE / max(len(table.columns), _WIDE))
        name_length = len(self.vocabulary.parts(base_name(table.name))) or 1
        for found, weight in (
            (names(table.schema) + terms(self.schema_comments.get(table.schema, "")), _SCHEMA_NAME),
            (chain.from_iterable(map(terms, filter(None, map(_COMMENT_OF, table.columns)))), _COMMENT * dilution),
            (terms(table.comment or ""), _COMMENT),
            (set().union(*map(names, map(_NAME_OF, table.columns))), _COLUMN * dilution),
            (names(table.name), _COLUMN + _NAME / name_length),
        ):
            for term in found:
                postings[term][place] = weight

    def _scores(self, term: Term, synonyms: Synonyms) -> Scores | None:
        """None if no table has the term."""
        if not (worths := self._worths(term, synonyms)):
            return None
        earned: dict[int, float] = {}
        for other, worth in worths.items():
            for place, weight in self._postings[other].items():
                if weight * worth > earned.get(place, 0):
                    earned[place] = weight * worth
        best = {self._schemas[place]: earned[place] for place in sorted(earned, key=earned.__getitem__)}
        shares = {name: _SCHEMA * best[name] * self.schema_sizes[name] ** _SCHEMA_SIZE_POWER for name in best}
        own = array("d", map(earned.get, range(len(self.tables)), repeat(0.0)))
        return Scores(own, array("d", map(add, own, map(shares.get, self._schemas, repeat(0.0)))))

    def _worths(self, term: Term, synonyms: Synonyms) -> dict[str, float]:
        """The catalog's terms that answer one of the question, each with a worth that grows with its rarity."""
        shares = dict.fromkeys(self._partial_matches(term), _PART)
        if term.text in self._postings:
            shares[term.text] = 1.0
        rarity = self._rarity(len(set().union(*map(self._postings.__getitem__, shares))))
        worths = {other: term.weight * share * rarity for other, share in shares.items()}
        for other, share in synonyms:
            if other != term.text and other in self._postings:
                worth = term.weight * share * self._rarity(len(self._postings[other]))
                worths[other] = max(worth, worths.get(other, 0))
        return worths

    def _rarity(self, count: int) -> float:
        return math.log(1 + (len(self.tables) - count + 0.5) / (count + 0.5))

    def _partial_matches(self, term: Term) -> list[str]:
        """Words that begin or end with the term, and abbreviations of it such as `cust`."""
        if not term.word or len(term.text) < _SHORTEST_PART:
            return []
        endings = [each[::-1] for each in _beginning_with(self._endings, term.text[::-1])]
        beginnings = (term.word[:length] for length in range(_SHORTEST_ABBREVIATION, len(term.word) - 1))
        abbreviations = [each for each in beginnings if each in self._postings and not is_english(each)]
        return _beginning_with(self._beginnings, term.text) + endings + abbreviations

    def details(self, place: int) -> list[int]:
        """The neighbours whose names begin with this table's."""
        name = self._name_stems(place)
        return [other for other in self.graph.neighbours[place] if self._name_stems(other)[: len(name)] == name]

    def _name_stems(self, place: int) -> list[str]:
        return list(map(stem, self.vocabulary.parts(base_name(self.tables[place].name))))

    def column_worths(self, question: Mapping[Term, Synonyms]) -> dict[str, float]:
        """For `matching_columns`."""
        worths = (each for term, synonyms in question.items() for each in self._worths(term, synonyms).items())
        return dict(sorted(worths, key=lambda each: each[1]))

    def matching_columns(self, table: Table, worths: Mapping[str, float]) -> list[str]:
        """Best first."""
        scores = {}
        for column in table.columns:
            own = self.column_terms(column.name, column.comment or "")
            if not worths.keys().isdisjoint(own):
                scores[column.name] = math.fsum(map(worths.get, own, repeat(0.0))) / math.sqrt(len(own))
        return sorted(scores, key=scores.__getitem__, reverse=True)

    def column_terms(self, name: str, comment: str) -> set[str]:
        return {*self.vocabulary.terms(name), *terms(comment)}

    @cached_property
    def name_words(self) -> Counter[str]:
        """How many tables have each word in their names."""
        parts = (dict.fromkeys(self.vocabulary.parts(table.name)) for table in self.tables)
        return Counter(word for word in chain.from_iterable(parts) if len(word) > 2 and word.isalpha())


def _beginning_with(ordered: list[str], prefix: str) -> list[str]:
    start = bisect_left(ordered, prefix)
    return ordered[start : min(bisect_left(ordered, prefix + "\U0010ffff", start), start + _MOST_PARTS)]
