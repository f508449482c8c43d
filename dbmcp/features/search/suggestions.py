"""What to try when nothing matches. A few of the catalog's own words cost far less than a list of its tables."""

from collections.abc import Iterable
from difflib import get_close_matches

from dbmcp.knowledge.index.question import FUNCTION_WORDS, Term
from dbmcp.knowledge.index.search_index import SearchIndex

_COMMONEST = 30
_CHECKED_WORDS = 8
_CLOSE = 0.8


def other_words(index: SearchIndex, question: Iterable[Term]) -> str:
    common = [word for word, _ in index.name_words.most_common(_COMMONEST) if word not in FUNCTION_WORDS]
    if not common:
        return ""
    hint = f"Search again with one of the commonest words in the names: {', '.join(common)}."
    asked = [term.word for term in question if term.word][:_CHECKED_WORDS]
    close = dict.fromkeys(each for word in asked for each in get_close_matches(word, index.name_words, 1, _CLOSE))
    return f"Did you mean {' or '.join(close)}? {hint}" if close else hint
