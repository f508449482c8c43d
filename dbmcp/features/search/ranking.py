"""Ranks tables for a question.

A question is seldom about one table. So a table earns for the terms that it has, and less for those of its neighbours
and its schema; and the tables are picked one by one, so that together they cover the question and can be joined.
Scores are shares of the best score by words.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import add, mul, sub
from types import MappingProxyType
from typing import NamedTuple, Protocol

from dbmcp.catalog.model import Table, TableKey
from dbmcp.knowledge.index.question import Term, question_terms
from dbmcp.knowledge.index.search_index import Scores, SearchIndex, Synonyms
from dbmcp.knowledge.index.series import member_for
from dbmcp.knowledge.usage.tables import TableUsage

_NEIGHBOUR = 0.35  # Of what a neighbour earns for a term, beyond the table itself.
_REFERRED_TO = 0.05  # What a picked table refers to holds the names behind its keys.
_DETAIL, _DETAILED = 0.12, 3  # For a table such as `order_line`, if `order` is among so many first picks.
_USED = 0.2  # What the most used candidate's score grows by. Use alone never makes a table a candidate.
_TOGETHER = 0.5  # For a table that is in every statement on the first pick. For the nth pick it is an nth of this.
_REPEAT = 0.2  # How much of its worth a term loses with each table that is picked for it.
_COPY = 0.4  # What a copy loses, unless the question has the word that sets it apart.
_WEAKEST = 0.1  # Of the best score; what is weaker only costs tokens.
_NEAR = 0.25  # The likeness in meaning at which a table needs no word of the question.
_SMALL_SCHEMA = 20  # Up to this size, the tables of one schema among several are taken to belong together.
_CANDIDATES, _FOLLOWED, _MOST_FOLLOWERS = 80, 5, 30
_ALSO = 50


class Meaning(Protocol):
    """What a model says of a question, for one index."""

    def synonyms(self, word: str) -> Synonyms:
        """The nearest of the catalog's terms."""

    def likeness(self, question: str) -> Sequence[float]:
        """For each place, about 0 if the table has nothing to do with the question, and at most about 1."""


class Found(NamedTuple):
    """Best first. One table stands for each series."""

    tables: list[Table]
    also: list[Table]
    question: Mapping[Term, Synonyms]


def search(
    index: SearchIndex,
    query: str,
    limit: int,
    meaning: Meaning | None = None,
    boosts: Mapping[TableKey, float] = MappingProxyType({}),
    usage: TableUsage | None = None,
) -> Found:
    """A boost of 1 is worth as much as the best match by words. Tables that the index lacks are passed over."""
    question = _question(query, meaning)
    by_term = [scores for term, synonyms in question.items() if (scores := index.scores(term, synonyms))]
    boosted = {index.places[key]: key for key in sorted(boosts, key=boosts.__getitem__) if key in index.places}
    priors = _priors(index, query, meaning)
    for place, key in boosted.items():
        priors[place] += boosts[key]
    ranking = _Ranking(index, by_term, priors, {*boosted}, {term.text for term in question}, _Habits(index, usage))
    best = ranking.pick(limit)
    shown = index.graph.connected(best, limit)
    also = [place for place in best + ranking.rest() if place not in shown][:_ALSO]
    shown_tables = _tables_at(index, shown, boosted, query)
    return Found(shown_tables, _tables_at(index, also, boosted, query), question)


def _tables_at(index: SearchIndex, places: Sequence[int], boosted: Mapping[int, TableKey], query: str) -> list[Table]:
    """Of the series at each place, the member that was boosted, or else the one that the query asks for."""
    tables = []
    for place in places:
        series = index.series[place]
        if place in boosted:
            tables.append(next(table for table in series if table.key == boosted[place]))
        else:
            tables.append(member_for(series, query))
    return tables


def _priors(index: SearchIndex, query: str, meaning: Meaning | None) -> list[float]:
    if meaning:
        return list(meaning.likeness(query))
    return [0.0] * len(index.tables)


def _question(query: str, meaning: Meaning | None) -> dict[Term, Synonyms]:
    return {term: meaning.synonyms(term.word) if meaning else () for term in question_terms(query)}


class _Habits:
    """How the tables are used, by their places. What is said of a table counts for its whole series."""

    def __init__(self, index: SearchIndex, usage: TableUsage | None) -> None:
        self._index = index
        self._usage = usage

    def statements(self, place: int) -> int:
        return sum(map(self._usage.statements, self._index.series[place])) if self._usage else 0

    def companions(self, place: int) -> dict[int, float]:
        """The likeliest others, each with the chance that a statement on this table needs it."""
        if not self._usage:
            return {}
        counts: Counter[int] = Counter()
        for table in self._index.series[place]:
            for key, count in self._usage.companions(table).items():
                counts[self._index.places[key]] += count
        # One more than were seen, so that a single statement is no certainty.
        statements = self.statements(place) + 1
        return {other: min(count / statements, 1) for other, count in counts.most_common(_MOST_FOLLOWERS)}


class _Ranking:
    """The standing of the candidates, which changes with each pick. Its lists run in the order of `_candidates`."""

    def __init__(
        self,
        index: SearchIndex,
        by_term: Sequence[Scores],
        priors: list[float],
        boosted: set[int],
        asked: set[str],
        habits: _Habits,
    ) -> None:
        self._habits = habits
        self._companions: set[int] = set()
        self._index = index
        self._by_term = by_term
        totals = [0.0] * len(priors)
        for scores in by_term:
            totals = list(map(add, totals, scores.with_schema))
        unit = max(totals, default=0) or 1.0
        totals = list(map(add, map(mul, totals, repeat(1 / unit)), priors))
        self._candidates = self._choose(totals, priors, boosted)
        self._earned = [[score / unit for score in self._with_neighbours(scores.own)] for scores in by_term]
        self._worth = [1.0] * len(by_term)
        self._standing = [totals[place] for place in self._candidates]
        for scores, earned in zip(by_term, self._earned, strict=True):
            own = (scores.own[place] / unit for place in self._candidates)
            self._standing = list(map(add, self._standing, map(sub, earned, own)))
        self._demote(boosted, asked)
        self._favour_used()
        self._positions = {place: position for position, place in enumerate(self._candidates)}
        self._referred_to: set[int] = set()

    def _demote(self, boosted: set[int], asked: set[str]) -> None:
        """Drops the candidates that are far too weak, and lowers the copies that were not asked for."""
        index = self._index
        weakest = max(self._standing, default=0) * _WEAKEST
        for position, place in enumerate(self._candidates):
            if self._standing[position] < weakest and place not in boosted and place not in self._companions:
                self._standing[position] = -math.inf
            elif place in index.copies and index.copies[place] not in asked:
                self._standing[position] -= _COPY

    def _favour_used(self) -> None:
        uses = [math.log1p(self._habits.statements(place)) for place in self._candidates]
        most = max(uses, default=0)
        best = max(self._standing, default=0)
        if len(self._by_term) == 1 and self._standing.count(best) == 1:
            uses[self._standing.index(best)] = most  # A lone word names this table, which must stay at the top.
        for position, use in enumerate(uses):
            if use and self._standing[position] > 0:
                self._standing[position] *= 1 + _USED * use / most

    def _choose(self, totals: list[float], priors: list[float], boosted: set[int]) -> list[int]:
        """The best tables that have a tie to the question, and the neighbours and companions of the very best."""
        best = sorted(range(len(totals)), key=totals.__getitem__, reverse=True)[:_CANDIDATES]
        chosen = [place for place in best if priors[place] >= _NEAR or self._matches(place)]
        for place in chosen[:_FOLLOWED]:
            chosen += self._index.graph.targets[place]
            neighbours = sorted(self._index.graph.neighbours[place], key=totals.__getitem__, reverse=True)
            chosen += neighbours[:_MOST_FOLLOWERS]
            self._companions.update(self._habits.companions(place))
        sizes, tables = self._index.schema_sizes, self._index.tables
        if len(sizes) > 1:
            schemas = {tables[place].schema for place in chosen if sizes[tables[place].schema] <= _SMALL_SCHEMA}
            chosen += [place for place in best if tables[place].schema in schemas]
        return list(dict.fromkeys([*chosen, *sorted(self._companions), *sorted(boosted)]))

    def _matches(self, place: int) -> bool:
        return any(scores.own[place] for scores in self._by_term)

    def _with_neighbours(self, own: Sequence[float]) -> list[float]:
        earned = []
        for place in self._candidates:
            nearby = itself = own[place]
            for neighbour, strength in self._index.graph.neighbours[place].items():
                if own[neighbour] * strength > nearby:
                    nearby = own[neighbour] * strength
            earned.append(itself + _NEIGHBOUR * (nearby - itself))
        return earned

    def pick(self, count: int) -> list[int]:
        """Takes the best table again and again."""
        picked: list[int] = []
        while len(picked) < count and (best := max(self._standing, default=-math.inf)) > -math.inf:
            position = self._standing.index(best)
            self._standing[position] = -math.inf
            picked.append(self._candidates[position])
            self._spend_terms(position)
            self._favour_targets(picked[-1])
            self._favour_companions(picked[-1], _TOGETHER / len(picked))
            if len(picked) <= _DETAILED:
                self._favour_details(picked[-1])
        return picked

    def _spend_terms(self, position: int) -> None:
        """So that ten namesakes do not crowd out the table that answers the rest of the question."""
        for term, (scores, earned) in enumerate(zip(self._by_term, self._earned, strict=True)):
            if scores.own[self._candidates[position]]:
                lost = self._worth[term] * _REPEAT * earned[position] / max(earned)
                self._standing = list(map(sub, self._standing, map(mul, earned, repeat(lost))))
                self._worth[term] -= lost

    def _favour_targets(self, place: int) -> None:
        for target, strength in self._index.graph.targets[place].items():
            if target in self._positions and target not in self._referred_to:
                self._referred_to.add(target)
                self._standing[self._positions[target]] += _REFERRED_TO * strength

    def _favour_companions(self, place: int, most: float) -> None:
        for companion, chance in self._habits.companions(place).items():
            if companion in self._positions:
                self._standing[self._positions[companion]] += most * chance

    def _favour_details(self, place: int) -> None:
        for detail in self._index.details(place):
            if detail in self._positions:
                self._standing[self._positions[detail]] += _DETAIL

    def rest(self) -> list[int]:
        """The tables that are not picked, best first."""
        order = sorted(range(len(self._standing)), key=self._standing.__getitem__, reverse=True)
        return [self._candidates[position] for position in order if self._standing[position] > -math.inf]
