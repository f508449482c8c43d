"""Which notes or saved queries a question is about."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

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
    asked = [term for term in question_terms(query) if term.word]
    subject = [term for term in asked if term.weight == 1] or asked
    own_terms = [(_terms(note.name), _terms(" ".join((note.name, note.text, *note.tables)))) for note in notes]
    counts = Counter(term.text for _, text in own_terms for term in asked if term.text in text)
    jargon = set(filter(is_jargon, subject)) if counts else set()
    found = []
    for note, (name, text) in zip(notes, own_terms, strict=True):
        in_name = [term for term in asked if term.text in name]
        in_text = [term for term in subject if term.text in text]
        name_share, question_share = len(in_name) / (len(name) or 1), len(in_text) / (len(subject) or 1)
        jargon_share = len(jargon.intersection(in_text)) / (len(jargon) or 1)
        is_named = name_share == 1 or any(term in subject for term in in_name)
        if is_named or len(in_text) > 1 or question_share >= _ENOUGH or jargon_share:
            strength = max(name_share, _TEXT_STRENGTH * (question_share + jargon_share) / 2)
            score = sum(
                weight * math.log(1 + len(notes) / counts[term.text])
                for terms, weight in ((in_name, _NAME * name_share), (in_text, 1))
                for term in terms
            )
            found.append((note, score, strength))
    return sorted(found, key=lambda each: -each[1])


@lru_cache(maxsize=50_000)
def _terms(text: str) -> frozenset[str]:
    found = words(text)
    return frozenset(map(stem, [word for word in found if word not in FUNCTION_WORDS] or found))
