"""Compares a question with each table as a whole, and each of its words with the catalog's words."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from dbmcp.catalog.model import Table
from dbmcp.features.search.encoder import Encoder, Vectors
from dbmcp.knowledge.index.question import FUNCTION_WORDS
from dbmcp.knowledge.index.search_index import SearchIndex, Synonyms
from dbmcp.knowledge.index.series import base_name
from dbmcp.knowledge.index.words import stem

_LIKENESS = 0.15  # What a standard deviation above the average cosine is worth. The best match by words has 1.
_LEAST_DEVIATION = 0.08  # Where all tables are about equally far, none is to stand out.
_SCHEMA = 1 / 3  # This share of a table's likeness is that of the best table in its schema.
# A few tables make a poor average, so this one is counted in, several times.
_ANY_TABLE, _ANY_TABLE_COUNT = "table: id, name, date", 5
_SYNONYMS, _LEAST_COSINE = 5, 0.45
_SYNONYM_SLOPE, _BEST_SYNONYM = 1.45, 0.9
_KNOWN = 0.5  # The synonyms of a word count less if the catalog has the word itself.
_MOST_WORDS, _MOST_COLUMNS, _LONGEST_COMMENT = 10_000, 60, 200


class TableMeanings:
    """It must not refer to its index, whose end is also its own."""

    def __init__(self, encoder: Encoder, schemas: Sequence[str], words: Sequence[str], vectors: Vectors) -> None:
        """`vectors` are those of the `table_texts`, and then those of the words."""
        self._encoder = encoder
        self._schemas = np.unique(schemas, return_inverse=True)[1]
        self._tables, self._words = vectors[: len(schemas)], vectors[len(schemas) :]
        self._any_table = encoder.encode(_ANY_TABLE)
        self._rows = {word: row for row, word in enumerate(words)}
        self._stems = list(map(stem, words))
        self._known = set(self._stems)
        self._cached_synonyms = lru_cache(maxsize=4096)(self._synonyms)

    def likeness(self, question: str) -> list[float]:
        vector = self._encoder.encode(question)
        cosines = _cosines(self._tables, vector)
        average = (cosines.sum() + _ANY_TABLE_COUNT * (self._any_table @ vector)) / (len(cosines) + _ANY_TABLE_COUNT)
        best = np.full(self._schemas.max() + 1, -1.0)
        np.maximum.at(best, self._schemas, cosines)
        mixed = (1 - _SCHEMA) * cosines + _SCHEMA * best[self._schemas]
        scale = _LIKENESS / max(float(cosines.std()), _LEAST_DEVIATION)
        likeness: list[float] = (scale * np.maximum(mixed - average, 0)).tolist()
        return likeness

    def synonyms(self, word: str) -> Synonyms:
        return self._cached_synonyms(word) if self._stems and _has_meaning(word) else ()

    def _synonyms(self, word: str) -> Synonyms:
        vector = self._words[self._rows[word]] if word in self._rows else self._encoder.encode(word)
        cosines = _cosines(self._words, vector)
        least = max(_LEAST_COSINE, (1 + 3 * float(cosines.mean())) / 4)  # Some models find all words alike.
        near = np.flatnonzero(cosines > least)
        rows = [row for row in near[np.argsort(-cosines[near])] if self._stems[row] != stem(word)][:_SYNONYMS]
        weight = _KNOWN if stem(word) in self._known else 1.0
        shares = (min(_BEST_SYNONYM, _SYNONYM_SLOPE * (float(cosines[row]) - least) / (1 - least)) for row in rows)
        return tuple((self._stems[row], weight * share) for row, share in zip(rows, shares, strict=True))


def table_texts(index: SearchIndex) -> list[str]:
    def spoken(name: str) -> str:
        return " ".join(index.vocabulary.parts(name))

    def text(table: Table) -> str:
        comment = f" ({table.comment[:_LONGEST_COMMENT]})" if table.comment else ""
        columns = ", ".join(spoken(column.name) for column in table.columns[:_MOST_COLUMNS])
        return f"{spoken(table.schema)} {spoken(base_name(table.name))}{comment}: {columns}"

    return list(map(text, index.tables))


def catalog_words(index: SearchIndex) -> list[str]:
    """The commonest words in the names."""
    names = ((table.schema, table.name, *(column.name for column in table.columns)) for table in index.tables)
    counts = Counter(chain.from_iterable(map(index.vocabulary.parts, chain.from_iterable(names))))
    return [word for word, _ in counts.most_common() if _has_meaning(word)][:_MOST_WORDS]


def _cosines(rows: Vectors, vector: Vectors) -> Vectors:
    """`@` would wake a thread on every core, which on a busy machine takes longer than the work."""
    cosines: Vectors = np.einsum("ij,j->i", rows, vector)
    return cosines


def _has_meaning(word: str) -> bool:
    return len(word) > 2 and word.isalpha() and word not in FUNCTION_WORDS
