"""The server cuts some results short, or puts NULL or a limit in a value's place, and says so only in a warning."""

import re
from collections.abc import Sequence
from typing import Any

from dbmcp.plugin import SqlConnection, SqlError

from .catalog import text
from .optional import fetch_if_able

_LONGEST_CONCAT = 16 * 2**20
_DEEPEST_RECURSION = 1_000_000
_DEFAULT_RECURSION = 1000  # Any other limit is an administrator's choice, and stays.

_QUERY = re.compile(r"(?i)[\W\d]*(select|with|table|values)\b")
_ROW_CHANGE = re.compile(r"(?i)[\W\d]*(insert|replace|update|delete)\b")
_LIMITS_ROWS_EXAMINED = re.compile(r"(?i)\brows\s+examined\s+\d")
_INCOMPLETE = 1931
_TRUNCATED = 1292
_CLAMPED_TIME = re.compile(r"Truncated incorrect (time|seconds) value: '-?\d{3,}(:\d\d:\d\d)?(\.\d*)?'")
_TOO_LONG = "Select a part of the value, or have max_allowed_packet raised."
_OUT_OF_RANGE = "Use a wider type, or leave out the rows that do not fit."
_CUTS = {
    1260: "Aggregate fewer rows in a group, or select the rows themselves.",
    _INCOMPLETE: "Check that the recursion ends, or let it go less deep.",
    1301: _TOO_LONG,
    1256: _TOO_LONG,
    1139: "Simplify the pattern.",
    4040: "Select the document as text.",  # MariaDB's limit on the depth of JSON.
    1441: _OUT_OF_RANGE,
    1916: _OUT_OF_RANGE,
}
_CUT_TO_FIT = (1264, 1265, 1366, 1406)  # What a lax sql_mode stores in place of a value that does not fit its column.
_CUTS_IN_QUERIES = _CUTS | {1264: _OUT_OF_RANGE, 1406: "Cast the column to a wider type in the first SELECT."}


def raise_limits(connection: SqlConnection, *, is_mariadb: bool) -> Sequence[str]:
    """Keeps ordinary queries from being cut. Gives the assignments that do so."""
    concat = "group_concat_max_len"
    recursion = "max_recursive_iterations" if is_mariadb else "cte_max_recursion_depth"
    assignments = {
        concat: f"greatest(@@{concat}, {_LONGEST_CONCAT})",
        recursion: f"if(@@{recursion} = {_DEFAULT_RECURSION}, {_DEEPEST_RECURSION}, @@{recursion})",
    }
    for names in ([concat, recursion], [concat]):  # MySQL 5.7 has no recursion.
        raising = [f"{name} = CAST({assignments[name]} AS UNSIGNED)" for name in names]
        if fetch_if_able(connection, f"SET {', '.join(raising)}") is not None:
            return raising
    return ()


def refuse_cut_result(sql: str, warnings: Sequence[Sequence[Any]]) -> None:
    """`warnings` are the rows of SHOW WARNINGS. Other statements are spared, as they may have committed."""
    is_query = _QUERY.match(sql)
    if not is_query and not _ROW_CHANGE.match(sql):
        return
    for level, number, message in warnings:
        hint = _hint_in_query(int(number), message) if is_query else _CUTS.get(int(number))
        was_asked_for = int(number) == _INCOMPLETE and _LIMITS_ROWS_EXAMINED.search(sql)
        if hint and level != "Note" and not was_asked_for:
            cause = "The server cut a value or the result short, so it would be wrong"
            raise SqlError(f"{cause}: {text(message)}", hint, without_values=f"{cause}. {hint}")


def _hint_in_query(number: int, message: Any) -> str | None:
    if number == _TRUNCATED and _CLAMPED_TIME.search(text(message)):
        return "A TIME ends at 838 hours. Count in seconds, as TIMESTAMPDIFF does."
    return _CUTS_IN_QUERIES.get(number)


def refuse_cut_to_fit(warnings: Sequence[Sequence[Any]]) -> None:
    """For a caller's write without IGNORE, which then fails as it would in a strict sql_mode."""
    for level, number, message in warnings:
        if level == "Warning" and int(number) in _CUT_TO_FIT:
            cause = "A value does not fit its column, and the server would store another"
            hint = "Correct the value, or write IGNORE after the verb to accept that."
            raise SqlError(f"{cause}: {text(message)}", hint, without_values=f"{cause}.")
