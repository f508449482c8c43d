"""A concurrent build that fails leaves an invalid index: writes maintain it, and no query uses it."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from dbmcp.plugin import DbmcpError, SqlConnection, SqlError, Statement, Timeout, Unfinished

from ..dbapi import query_with

_NAMED_INDEX = re.compile(r"create (unique )?index (concurrently )?(if not exists )?(?=(?!on )\S+ on (only )?)")
# A partitioned index is invalid by design until each partition has its own.
_INVALID = """
    SELECT i.indexrelid::regclass::text, lower(c.relname), lower(t.relname)
    FROM pg_catalog.pg_index i JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid
    JOIN pg_catalog.pg_class t ON t.oid = i.indrelid WHERE NOT i.indisvalid AND c.relkind = 'i'
"""
_WITH_NAME = f"{_INVALID} AND c.relname = CAST(? AS name) AND t.oid = to_regclass(?)"
_REBUILT = re.compile(r".*_cc(new|old)\d*")


def refuse_invalid_namesake(connection: SqlConnection, statement: Statement) -> None:
    """The server would say only that the index exists, or with IF NOT EXISTS report success."""
    tokens = statement.tokens
    found = _NAMED_INDEX.match(statement.head)
    if not found:
        return
    name_at = found[0].count(" ")
    first = last = name_at + (3 if found[4] else 2)
    while last + 2 < len(tokens) and tokens[last + 1].key == ".":
        last += 2
    table_tokens = tokens[first : last + 1 : 2]
    if last >= len(tokens) or not all(token.name for token in table_tokens):
        return
    name, *table = (token.key or token.name for token in (tokens[name_at], *table_tokens))
    _refuse_if_invalid(connection, name, table)


def _refuse_if_invalid(connection: SqlConnection, name: str, table: list[str]) -> None:
    for index, _, _ in connection.fetch(query_with(_WITH_NAME, name, ".".join(map(connection.rules.quote, table)))):
        raise SqlError(
            f"An invalid index {index} is there already, so nothing was built. No query uses it.",
            f"Unless another session is still building it, drop it with {_dropping([index])}, and send this again.",
        )


@contextmanager
def telling_of_leftovers(connection: SqlConnection, statement: Statement) -> Iterator[None]:
    """Surrounds a statement that builds or drops an index concurrently."""
    before = {row[0] for row in connection.fetch(_INVALID)}
    try:
        yield
    except Exception as raised:
        error = connection.translate(raised)
        if not isinstance(error, Timeout | SqlError) or not (left := _left_by(connection, statement) - before):
            raise
        raise _with_leftovers(error, left) from None


def _left_by(connection: SqlConnection, statement: Statement) -> set[str]:
    try:
        invalid = connection.fetch(_INVALID)
    except Exception:  # The statement's own error says more.
        return set()
    words = statement.words
    is_reindex = statement.verdict.verb == "reindex"
    return {
        index for index, name, table in invalid if {name, table} & words or (is_reindex and _REBUILT.fullmatch(name))
    }


def _with_leftovers(error: DbmcpError, indexes: Collection[str]) -> DbmcpError:
    kind = Unfinished if isinstance(error, Timeout) else SqlError
    named = ", ".join(sorted(indexes))
    hint = f"Drop it with {_dropping(indexes)}, before you try again."
    if kind is Unfinished:
        hint += " Both wait for older transactions, and may need a longer --timeout."
    return kind(
        f"{error.message} An invalid index stays behind, which slows writes and serves no query: {named}.", hint
    )


def _dropping(indexes: Collection[str]) -> str:
    return " and ".join(f"DROP INDEX CONCURRENTLY {index}" for index in sorted(indexes))
