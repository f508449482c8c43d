"""Rewrites a statement's text for planning. Whatever comes of it passes the guard again."""

from collections.abc import Iterator, Sequence

from dbmcp.sql.rules import Token
from dbmcp.sql.statements import Statement

_LOCKS = (("for", "update"), ("for", "share"), ("for", "no"), ("for", "key"), ("lock", "in"))
_MODIFIERS = frozenset({"low_priority", "quick", "ignore"})
_SELECTION = ("where", "order", "limit")


def _keys(tokens: Sequence[Token]) -> list[str]:
    return [token.key for token in tokens]


def _own_level(tokens: Sequence[Token]) -> list[tuple[int, str]]:
    """The keys outside all brackets, each with its place. The FROM of IS DISTINCT FROM begins no clause."""
    found, depth = [], 0
    for place, token in enumerate(tokens):
        depth -= token.key == ")"
        if depth == 0 and (token.key, tokens[place - 1].key) != ("from", "distinct"):
            found.append((place, token.key))
        depth += token.key == "("
    return found


def reading_part(statement: Statement) -> str | None:
    """A query that finds the rows which the statement finds, and takes no lock. None if it looks for no rows.

    A write itself could not be planned by a login that may only read, nor in some engines' read-only transactions.
    """
    tokens = _without_locks(statement.tokens[statement.verdict.explained_at :])
    level = _own_level(tokens)

    def find(*keys: str, after: int, otherwise: int = len(tokens)) -> int:
        return next((place for place, key in level if place > after and key in keys), otherwise)

    def text(start: int, end: int) -> str:
        return _text(statement.sql, tokens[start:end])

    at = find("select", *statement.rules.write_verbs, after=-1)
    verb = tokens[at].key if at < len(tokens) else "select"
    end = find("returning", after=at)
    if verb in ("insert", "replace"):
        query = find("select", after=at)
        end = min(end, find("conflict", "duplicate", after=query, otherwise=end + 1) - 1)
        return f"{text(0, at)} {text(query, end)}" if query < end else None
    if verb not in ("update", "delete"):
        return text(0, len(tokens))
    selection = min(find(*_SELECTION, after=at), end)
    if verb == "delete":
        first = find("from", after=at, otherwise=at) + 1
        second = next((p for p, key in level if first < p < selection and _lists_tables(tokens, p, key)), selection)
        target, subqueries = text(first, second), []
    else:
        first = at + 3 if tokens[at + 1].key == "or" else at + 1
        first += sum(key in _MODIFIERS for key in _keys(tokens[first : first + 2]))
        assignments = find("set", after=at)
        second = min(find("from", after=assignments), selection)
        target, subqueries = text(first, assignments), list(_subqueries(statement.sql, tokens[assignments:second]))
    tables = ", ".join(filter(None, [target, text(second + 1, selection)]))
    return f"{text(0, at)} SELECT {', '.join(['*', *subqueries])} FROM {tables} {text(selection, end)}"


def _lists_tables(tokens: Sequence[Token], place: int, key: str) -> bool:
    """Whether this is the USING of DELETE, and not that of a join."""
    return key == "using" and "join" not in _keys(tokens[:place])


def _subqueries(sql: str, tokens: Sequence[Token]) -> Iterator[str]:
    """Those of SET that give one value."""
    brackets = [place for place, key in _own_level(tokens) if key in ("(", ")")]
    for start, end in zip(brackets[::2], brackets[1::2], strict=False):
        if tokens[start + 1].key == "select" and _keys(tokens[start - 2 : start]) != [")", "="]:
            yield _text(sql, tokens[start - (tokens[start - 1].key == "exists") : end + 1])


def _without_locks(tokens: Sequence[Token]) -> list[Token]:
    kept, is_lock = [], False
    for place, token in enumerate(tokens):
        is_lock = (is_lock and token.key not in (")", "limit")) or tuple(_keys(tokens[place : place + 2])) in _LOCKS
        if not is_lock:
            kept.append(token)
    return kept


def without_limit(statement: Statement) -> str | None:
    """The query without its last clauses, if they bound its rows."""
    tokens = statement.tokens
    bounds = [place for place, key in _own_level(tokens) if key in ("limit", "fetch", "offset")]
    return _text(statement.sql, tokens[: bounds[0]]) if bounds else None


def _text(sql: str, tokens: Sequence[Token]) -> str:
    pieces = []
    for place, token in enumerate(tokens):
        gap = " " if place and token.start != tokens[place - 1].end else ""
        pieces.append(gap + sql[token.start : token.end])
    return "".join(pieces)
