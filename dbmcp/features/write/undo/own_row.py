"""Reads whether the UPDATEs in a trigger's body keep to the row that fired it."""

from collections.abc import Iterator

from dbmcp.sql.write_parts import Span, split_list

_VERSIONS = ("new", "old")
_NO_CONJUNCTION = ("or", "between", "case")  # Beside these, an AND does not make its two sides hold.


def pinned_columns(body: Span) -> Iterator[set[str]]:
    """For each UPDATE, the columns that must equal those of the trigger's row, in lower case."""
    for statement in split_list(body, (";",)):
        head = split_list(statement, ("set",))[0] if statement else ()
        starts = [place for place, token in enumerate(head) if token.key == "update"]
        if starts and len(head) < len(statement):
            handles = {token.name.lower() for token in head[starts[-1] + 1 :]}
            yield _pinned_by_where(statement[len(head) :], handles)


def _pinned_by_where(clauses: Span, handles: set[str]) -> set[str]:
    """`clauses` is an UPDATE from its SET on."""
    _, *conditions = split_list(clauses, ("where", "returning"))
    if not conditions:
        return set()
    return {column for term in _terms(conditions[0]) if (column := _pinned_by(term, handles))}


def _terms(condition: Span) -> Iterator[Span]:
    """The parts that must all be true."""
    if len(split_list(condition, _NO_CONJUNCTION)) != 1:
        return
    for term in split_list(condition, ("and",)):
        is_bracketed = [token.key for token in term[:1]] == ["("] and len(split_list(term, (")",))[0]) == len(term) - 1
        yield from _terms(term[1:-1]) if is_bracketed else [term]


def _words(span: Span) -> list[str]:
    return [token.name.lower() or token.key for token in span]


def _pinned_by(term: Span, handles: set[str]) -> str:
    """The column of `id = NEW.id`. `handles` has the names by which the updated table goes."""
    sides = [_words(side) for side in split_list(term, ("=", "==", "is")) if side]
    if len(sides) != 2:
        return ""
    for own, other in (sides, sides[::-1]):
        column = own[-1]
        is_own = own == [column] or (own[1:] == [".", column] and own[0] in handles)
        if is_own and other[1:] == [".", column] and other[0] in _VERSIONS:
            return column
    return ""
