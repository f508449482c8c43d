"""Reads a question as terms, each with the weight that it has in the search."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from dbmcp.knowledge.index.words import phrase, stem, words

# English function words. They hold a question together, and say nothing of its subject.
FUNCTION_WORDS = frozenset(
    "a about above after all also an and any are as at be been before below between both but by can could did "
    "do does each either every few for from had has have he her his how i if in into is it its least less "
    "many me more most much my neither no nor not of on one only or other our s she should so some than that "
    "the their them then there these they this those to under up us was we were what when where whether which "
    "who whom whose why will with without would you your".split()
)

# What to do with the rows, and not which rows. A table can still be called `order` or `list`, so these count a little.
_INSTRUCTION = re.compile(
    r"(?i)\b(?:(?:^|(?<=[.?!,] )|please )"
    r"(?:show|list|find|give|return|get|count|tell|display|compute|calculate|provide|retrieve|fetch|identify)"
    r"|(?:order|sort|group)(?:ed)?(?: \w+){0,2}? by|(?:asc|desc)ending(?: \w+)? order|order of"
    r"|(?:number|count|amount) of|(?:information|info|details?|data) (?:about|on|of|for)"
    r"|(?:associated|along|together) with|includ(?:e|es|ing)|corresponding"
    r"|average|total|sum|max(?:imum)?|min(?:imum)?|distinct|different|unique|highest|lowest|largest|smallest)\b"
)
_HEXADECIMAL_ID = re.compile(r"(?i)\b[0-9a-f][0-9a-f-]{23,}\b")  # Its pieces would pass for words.
_ASIDE, _PAIR = 0.2, 0.6


class Term(NamedTuple):
    """A stem, or two in a row."""

    text: str
    weight: float
    word: str = ""  # As it was written. Two words in a row have none, and match only exactly.


@lru_cache(maxsize=16)
def question_terms(question: str) -> Sequence[Term]:
    """Its words, and each two neighbours both as a phrase and run together, as names often have them."""
    question = " ".join(_HEXADECIMAL_ID.sub(" ", question).split()) or question
    found = words(question)
    telling = [word for word in found if word not in FUNCTION_WORDS] or list(found)
    subject = _subject(question)
    terms = _pairs(found, telling)
    terms += [Term(stem(word), _ASIDE, word) for word in telling]
    terms += [Term(stem(word), 1.0, word) for word in telling if word in subject]
    return tuple({term.text: term for term in terms}.values())


def _subject(question: str) -> set[str]:
    """Its words, but for numbers and for those that only instruct."""
    return {word for word in words(_INSTRUCTION.sub(" ", question)) if not word.isdigit()}


def _pairs(found: Sequence[str], telling: Sequence[str]) -> list[Term]:
    run_together = [Term(stem(first + second), _PAIR) for first, second in pairwise(found) if first in telling]
    phrases = [Term(phrase(first, second), _PAIR) for first, second in pairwise(telling)]
    return run_together + phrases
