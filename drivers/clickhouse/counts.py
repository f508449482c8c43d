"""How many rows a write changes. The engine counts none for UPDATE and DELETE, and too many for some inserts."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from dbmcp.plugin import Token

from .parameters import quoted


def outermost(tokens: Sequence[Token]) -> Iterator[Token]:
    """Those outside all brackets, with each opening bracket there."""
    depth = 0
    for token in tokens:
        if not depth:
            yield token
        depth += (token.key in ("(", "[")) - (token.key in (")", "]"))


def rows_in_values(tokens: Sequence[Token]) -> int | None:
    """None unless it is INSERT ... VALUES."""
    keys = [token.key for token in outermost(tokens)]
    if "values" not in keys or {"select", "from"}.intersection(keys):
        return None
    return keys[keys.index("values") :].count("(")


def inserts_only_there(tokens: Sequence[Token]) -> str:
    """A query that gives 1 if an insert's rows are written just once: to no view's table, and to no shard."""
    *database, table = [token.name for token in _target(tokens) if token.name] or [""]
    return f"""SELECT count() FROM system.tables
        WHERE database = {quoted(database[0]) if database else "currentDatabase()"} AND name = {quoted(table)}
        AND empty(dependencies_table) AND match(engine, 'MergeTree$|Log$|^Memory$')"""


def matching_rows(sql: str, tokens: Sequence[Token]) -> str | None:
    """A query that counts the rows of an UPDATE or a DELETE."""
    outer = list(outermost(tokens))
    where = next((token for token in outer if token.key == "where"), None)
    target = _target(tokens)
    if not where or not target:
        return None
    if any(token.key == "partition" for token in takewhile(lambda token: token is not where, outer)):
        return None
    return f"SELECT count() FROM {sql[target[0].start : target[-1].end]} {sql[where.start :]}"


def _target(tokens: Sequence[Token]) -> Sequence[Token]:
    at = 1 if tokens[0].key == "update" else 2
    if [token.key for token in tokens[at : at + 1]] == ["table"]:
        at += 1
    is_qualified = [token.key for token in tokens[at + 1 : at + 2]] == ["."]
    return tokens[at : at + (3 if is_qualified else 1)]
