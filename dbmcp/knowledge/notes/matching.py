"""Which notes or saved queries a question is about."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import lru_cache
from typing import NamedTuple

from dbmcp.knowledge.index.question import FUNCTION_WORDS, Term, question_terms
from dbmcp.knowledge.index.words import stem, words
from dbmcp.settings.model import Note

_NAME = 2  # How much more a word counts in a name than in a text.
_ENOUGH = 0.5  # The share of a question that one ordinary word must be, to match by itself.
_TEXT_STRENGTH = 0.8  # A text that has the whole question, beside a name that the question has whole.


def matching(notes: Sequence[Note], query: str, is_jargon: Callable[[Term], bool]) -> list[tuple[Note, float, float]]:
    """Best first, each with its score, and with its strength from 0 to 1: how surely the question is about it.

    A note matches by a word of its name, by two words of its text, or by one that is jargon or half of the question.
    Jargon is a word that the schema lacks, so that only a note can lead from it to a table.
    """
    asked, subject = _asked_and_subject(query)
    own_terms = [(_terms(note.name), _terms(" ".join((note.name, note.text, *note.tables)))) for note in notes]
    rarity = _rarity(asked, [name | text for name, text in own_terms])
    jargon = set(filter(is_jargon, subject)) if rarity else set()
    question = _Question(asked, subject, jargon, rarity)
    found = []
    for note, (name, text) in zip(notes, own_terms, strict=True):
        if match := question.match(name, text):
            found.append((note, *match))
    return sorted(found, key=lambda each: -each[1])


class _Question(NamedTuple):
    asked: Sequence[Term]
    subject: Sequence[Term]
    jargon: set[Term]
    rarity: Mapping[str, float]

    def match(self, name: frozenset[str], text: frozenset[str]) -> tuple[float, float] | None:
        """The score and the strength of a note that has these terms, if it matches."""
        in_name = _among(self.asked, name)
        in_text = _among(self.subject, text)
        name_share = _share(in_name, name)
        question_share = _share(in_text, self.subject)
        jargon_share = _share(self.jargon.intersection(in_text), self.jargon)
        is_named = name_share == 1 or any(term in self.subject for term in in_name)
        if not (is_named or len(in_text) > 1 or question_share >= _ENOUGH or jargon_share):
            return None
        strength = max(name_share, _TEXT_STRENGTH * (question_share + jargon_share) / 2)
        points = [_NAME * name_share * self.rarity[term.text] for term in in_name]
        points += [self.rarity[term.text] for term in in_text]
        return sum(points), strength


def _asked_and_subject(query: str) -> tuple[list[Term], list[Term]]:
    asked = [term for term in question_terms(query) if term.word]
    subject = [term for term in asked if term.weight == 1]
    return asked, subject or asked


def _rarity(asked: Sequence[Term], texts: Sequence[frozenset[str]]) -> dict[str, float]:
    """Of each term that some note has. The fewer have it, the more it tells."""
    counts = Counter(term.text for text in texts for term in asked if term.text in text)
    return {term: math.log(1 + len(texts) / count) for term, count in counts.items()}


def _among(terms: Sequence[Term], texts: frozenset[str]) -> list[Term]:
    return [term for term in terms if term.text in texts]


def _share(part: Sized, whole: Sized) -> float:
    return len(part) / (len(whole) or 1)


@lru_cache(maxsize=50_000)
def _terms(text: str) -> frozenset[str]:
    found = words(text)
    return frozenset(map(stem, [word for word in found if word not in FUNCTION_WORDS] or found))
