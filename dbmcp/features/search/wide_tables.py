"""Which columns of a wide table a search shows: those that a query would need, before those that share a word."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from dbmcp.catalog.model import Column, Table
from dbmcp.knowledge.index.search_index import SearchIndex
from dbmcp.knowledge.index.words import stem

SHOWN_COLUMNS = 12  # A table with more is wide.
_MOST_USED, _MOST_REFERENCES = 6, 4


class _Kind(NamedTuple):
    """Columns that most queries of a table need, though a question seldom names them."""

    most: int
    types: str
    names: Sequence[str]  # Patterns for a name's words, without those of its table. The likeliest comes first.


_TEXT, _NUMBER = r"char|text|string|\A\Z", r"int|num|dec|money|real|double|float|long|\A\Z"
_NO_STAMP = r"(?!.*(updat|modif|load|sync|delet))"
_DELETION = (r"(is )?(soft )?(deleted|discarded|removed|del(ete)? flag)( (at|on|date|time|flag))?", r"(is )?archived.*")
_LABEL = (r"(full |display )?(name|title|label)|", r"number|no|code|(first|last|sur) ?name", r".* (name|title)")
_STATUS = (r"status|(is )?(active|enabled)", r".* status( code| id)?", r"(.* )?state|stage")
_AMOUNT = (
    r"(grand )?(total|amount|price|balance|quantity|qty)( amount)?( cents)?",
    r"total .*|.* total|(amount|balance) .*",
    r"(.* )?(amount|amt|price|cost|balance|quantity|qty|revenue|salary|cents)( [a-z]{1,5})?",
)
_KINDS = (
    _Kind(1, "", (r"id|key|uuid",)),  # A warehouse seldom declares it.
    _Kind(1, "", _DELETION),
    _Kind(2, _TEXT, _LABEL),
    _Kind(2, "", _STATUS),
    _Kind(3, _NUMBER, _AMOUNT),
    _Kind(1, _TEXT, (r"(.* )?currency( code)?",)),
    _Kind(3, "", (r"date|created( at| on)?", rf"{_NO_STAMP}(.* )?date", rf"{_NO_STAMP}.* at")),
    _Kind(1, "date|timestamp", (rf"{_NO_STAMP}.*",)),
)


class ColumnChoice:
    """For one question, and the tables that were found for it."""

    def __init__(self, index: SearchIndex, worths: Mapping[str, float], tables: Sequence[Table]) -> None:
        """`worths` has the catalog's terms that answer the question."""
        self._index = index
        self._worths = worths
        # A word that is a table's name asks for that table, and not for each column that has it.
        names = [index.vocabulary.parts(table.name) for table in tables]
        self._table_words = {stem(name[0]) for name in names if len(name) == 1}

    def columns(self, table: Table, keys: Collection[str], used: Mapping[str, int]) -> list[Column]:
        """In the table's order. `used` says how often each is named."""
        matching = self._matching(table)
        most_used = sorted(filter(used.get, used), key=used.__getitem__, reverse=True)
        wanted = {*keys, *self._named(table, matching)[:SHOWN_COLUMNS], *most_used[:_MOST_USED]}
        references = [name for key in table.known_joins for name in key.columns if name not in keys]
        wanted.update(references[:_MOST_REFERENCES], self._essential(table, matching, used))
        sharing_a_word = [name for name, terms in matching.items() if terms]
        _fill(wanted, sharing_a_word + most_used, len(keys) + SHOWN_COLUMNS)
        _fill(wanted, [column.name for column in table.columns], SHOWN_COLUMNS // 2)
        return [column for column in table.columns if column.name in wanted]

    def _matching(self, table: Table) -> dict[str, set[str]]:
        """Best first, each with the question's terms that it has, but for those that name a table."""
        comments = {column.name: column.comment or "" for column in table.columns}
        asked = self._worths.keys() - self._table_words
        names = self._index.matching_columns(table, self._worths)
        return {name: asked & self._index.column_terms(name, comments[name]) for name in names}

    def _own_words(self, table: Table, name: str) -> list[str]:
        """A column's words, without those of its table's name."""
        parts = self._index.vocabulary.parts
        of_table = set(map(stem, parts(table.name)))
        return [word for word in parts(name) if stem(word) not in of_table]

    def _named(self, table: Table, matching: Mapping[str, set[str]]) -> list[str]:
        """Those of which the question has most words, and the best for each of its other words."""
        answered = set(self._index.vocabulary.terms(table.name))
        named = []
        for name, terms in matching.items():
            own = self._own_words(table, name)
            asked = sum(stem(word) in self._worths for word in own)
            if terms - answered or 2 * asked > len(own):
                named.append(name)
                answered |= terms
        return named

    def _essential(self, table: Table, matching: Collection[str], used: Mapping[str, int]) -> list[str]:
        """The first of each kind: one with the plainest name, then the most used, then the likelier by name."""
        worded = [(column, " ".join(self._own_words(table, column.name))) for column in table.columns]
        essential = []
        for kind in _KINDS:
            ranked = []
            for place, (column, words) in enumerate(worded):
                name, rank = column.name, _rank(kind, column.type, words)
                if rank is not None:
                    ranked.append((rank > 0, -used.get(name, 0), rank, name not in matching, place, name))
            essential += [name for *_, name in sorted(ranked)[: kind.most]]
        return essential


def _fill(wanted: set[str], names: Sequence[str], count: int) -> None:
    for name in names:
        if len(wanted) < count:
            wanted.add(name)


@lru_cache(maxsize=20_000)
def _rank(kind: _Kind, type_name: str, words: str) -> int | None:
    """None if the column is not of this kind."""
    if not re.search(kind.types, type_name):
        return None
    return next((rank for rank, pattern in enumerate(kind.names) if re.fullmatch(pattern, words)), None)
