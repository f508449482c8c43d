"""What SQLite does to a written row without saying so: it may make its id, and round its numbers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal, InvalidOperation

from dbmcp.plugin import InvalidArgument, Query, Rows, SqlConnection, Statement

from ..dbapi import query_with

_SAFE_DIGITS = 15
_LONGEST_NUMBER = 400
_INSERTING = frozenset({"insert", "replace"})
_LITERALS = ("number", "string")
_LAST_ID = "SELECT last_insert_rowid()"
# A primary key that is not the rowid has an index.
_ROWID_COLUMN = """
    SELECT name FROM pragma_table_info(?) WHERE pk
    AND NOT EXISTS (SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk')
"""
# Those whose affinity is INTEGER or NUMERIC. Whoever declares a REAL expects a float.
_EXACT_COLUMNS = """
    SELECT name FROM pragma_table_info(?)
    WHERE type LIKE '%int%' OR type LIKE '%dec%' OR type LIKE '%num%' OR type LIKE '%money%'
"""


def loses_digits(number: Decimal) -> bool:
    """Whether the nearest float differs from it within the digits that it was written with."""
    digits = len("".join(map(str, number.as_tuple().digits)).rstrip("0")) or 1
    return number.is_finite() and Decimal(f"{float(number):.{digits}g}") != number


def digits_would_be_lost(number: Decimal, subject: str) -> InvalidArgument:
    return InvalidArgument(
        f"{subject} would lose digits: SQLite holds it as a float, of about 15, so {number} becomes {float(number)!r}.",
        "Round it, or keep it as a string in a text column.",
    )


@contextmanager
def watched(
    connection: SqlConnection, statement: Statement, query: Query, running: AbstractContextManager[Rows]
) -> Iterator[Rows]:
    numbers = _long_numbers(statement, query)
    writes = statement.writes if numbers or not _INSERTING.isdisjoint(statement.keys) else []
    if not writes:
        with running as result:
            yield result
        return
    table = writes[0].table
    makes_id = "INSERT" in writes[0].events and _leaves_id_to_engine(connection, statement, query, table[-1])
    last_id = connection.fetch(_LAST_ID)[0][0] if makes_id else None
    stored = _stored_roundings(connection, table, numbers)
    with running as result:
        yield result
    for rounded in _stored_roundings(connection, table, numbers) - stored:
        raise digits_would_be_lost(min(numbers, key=lambda number: abs(abs(float(number)) - rounded)), "A number")
    if makes_id and result.affected:
        made = connection.fetch(_LAST_ID)[0][0]
        is_upsert = any(token.key == "conflict" for token in statement.tokens)  # It may only have updated.
        result.insert_id = None if is_upsert and made == last_id else int(made)


def _leaves_id_to_engine(connection: SqlConnection, statement: Statement, query: Query, table: str) -> bool:
    found = connection.fetch(query_with(_ROWID_COLUMN, table, table))
    if not found:
        return False
    keys = [token.key for token in statement.tokens]
    if "null" in keys or None in query.values:
        return True
    verb_at = statement.verdict.writes_at[0]
    rows_at = next((at for at in range(verb_at, len(keys)) if keys[at] in ("values", "select", "default")), len(keys))
    if "(" not in keys[verb_at:rows_at]:
        return keys[rows_at : rows_at + 1] == ["default"]
    listed = statement.tokens[keys.index("(", verb_at) : rows_at]
    return {found[0][0].lower(), "rowid"}.isdisjoint(token.name.lower() for token in listed)


def _long_numbers(statement: Statement, query: Query) -> set[Decimal]:
    """Those among its literals and its text parameters that a column of numbers would round."""
    sql = statement.sql
    literals = [sql[token.start : token.end].strip("'") for token in statement.tokens if token.kind in _LITERALS]
    numbers = set()
    for text in (*literals, *query.values):
        if isinstance(text, str) and _SAFE_DIGITS < len(text) <= _LONGEST_NUMBER:
            try:
                number = Decimal(text)
            except InvalidOperation:
                continue
            is_integer = text.lstrip("+-").isdecimal() and abs(number) < 2**63
            if not is_integer and loses_digits(number):
                numbers.add(number)
    return numbers


def _stored_roundings(connection: SqlConnection, table: Sequence[str], numbers: set[Decimal]) -> Counter[float]:
    """How often each number's float stands, with either sign, in the columns that are declared to be exact."""
    found: Counter[float] = Counter()
    if not numbers:
        return found
    quote = connection.rules.quote
    rounded = ", ".join(f"{sign}CAST('{number}' AS REAL)" for number in numbers for sign in "+-")
    for (name,) in connection.fetch(query_with(_EXACT_COLUMNS, table[-1])):
        holding = f"SELECT {quote(name)} FROM {'.'.join(map(quote, table))} WHERE {quote(name)} IN ({rounded})"
        found.update(abs(float(value)) for (value,) in connection.fetch(holding))
    return found
