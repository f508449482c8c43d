"""Brings a session that has been reset back to how it was after the login. A reset does not run init_connect again."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from dbmcp.plugin import Query, SqlConnection

from ..dbapi import query_with
from .optional import fetch_if_able

_TEXT = r"""'[^'\\]*'|"[^"\\]*\""""
_NAMES = rf"NAMES\s+(?:\w+|{_TEXT})(?:\s+COLLATE\s+(?:\w+|{_TEXT}))?"
_SETTING = rf"(?:SESSION\s+|@@(?:SESSION\.)?)?(?P<setting>\w+)\s*:?=\s*(?:[\w.]+|{_TEXT})"
_VARIABLE = rf"(?P<variable>@\w+)\s*:?=\s*(?:-?\d{{1,18}}|{_TEXT})"
# One assignment of a constant, with the SET or the comma that leads to it.
_ASSIGNMENT = re.compile(rf"(?:(?:\A|;)\s*SET\s+|,\s*)(?:{_NAMES}|{_SETTING}|{_VARIABLE})\s*", re.IGNORECASE)
_ALWAYS_RESTORED = ("@@session.time_zone", "@@session.sql_mode")
_OURS = ("autocommit", "sql_select_limit")


def restored_settings(connection: SqlConnection) -> Query | None:
    """Assignments. None if init_connect does more than set constants, so that only a new login gives the same."""
    found, _ = connection.together(
        partial(fetch_if_able, connection, "SELECT @@init_connect"),
        partial(_values, connection, _ALWAYS_RESTORED),  # Mostly there are no others.
    )
    script = found[0][0] if found else ""
    if isinstance(script, bytes) or (names := _assigned(script or "")) is None:
        return None
    names = list(dict.fromkeys([*_ALWAYS_RESTORED, *names]))
    # The values are read and not taken from the script, which the server skips for an administrator.
    if not (rows := _values(connection, names)):
        return None
    return query_with(", ".join(f"{name} = ?" for name in names), *rows[0])


def _values(connection: SqlConnection, names: Sequence[str]) -> list[Sequence[Any]] | None:
    return fetch_if_able(connection, f"SELECT {', '.join(names)}")


def _assigned(script: str) -> list[str] | None:
    script, position, names = script.strip("; \t\r\n"), 0, []
    while position < len(script):
        if not (assignment := _ASSIGNMENT.match(script, position)):
            return None
        position = assignment.end()
        if assignment["variable"]:
            names.append(assignment["variable"])
        elif assignment["setting"] and assignment["setting"].lower() not in _OURS:
            names.append(f"@@session.{assignment['setting'].lower()}")
    return names
