"""What is true of Firebird, whichever client library reaches it.

The read-only lock is not here: a client asks for it in the parameters of a transaction, and not in SQL.
"""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from dbmcp.plugin import (
    ConnectionLost,
    DbmcpError,
    Details,
    LockTimeout,
    Rules,
    SqlConnection,
    SqlError,
    Table,
    Timeout,
)
from dbmcp.plugin.objects import ObjectReader

from ..dbapi import conflict, stopped_by_lock
from . import catalog
from .rules import DOUBLE_BYTE_RULES, RULES

if TYPE_CHECKING:
    from dbmcp.plugin.lineage import DefinitionsReader

__all__ = ["DOUBLE_BYTE_RULES", "RULES", "FirebirdDialect", "error_meaning", "lock_wait_seconds", "session_rules"]

_DOUBLE_BYTE_CHARSETS = ("SJIS_0208", "CP943C", "BIG_5", "GBK", "GB18030", "KSC_5601")
_MAX_LOCK_WAIT_SECONDS = 32767

# The engine's own error codes, which its manuals call GDSCODEs.
_READ_ONLY = frozenset({335544361, 335544765})  # A read-only transaction, and a read-only database.
_STOPPED = 335544794
_LOCK_WAIT = 335544510
_UPDATE_CONFLICT = 335544451  # Also ends a wait for a row.
_LOST = frozenset({335544721, 335544726, 335544727, 335544741, 335544856, 335544528})  # The network, or a shutdown.
_MISSING = re.compile(r"(Table|Column) unknown\n-(.+)")
_PREAMBLE = re.compile(r"Dynamic SQL Error\n-|SQL error code = -\d+\n-")
# Classes of SQLSTATE whose message quotes a row only in the part that _VALUES matches.
_WITHOUT_VALUES = ("07", "21", "23", "28", "40", "42", "22001", "22003", "22012")
_VALUES = re.compile(r'(; Problematic key value|, value ").*', re.DOTALL)


class FirebirdDialect(SqlConnection):
    """The part of a connection that is plain SQL. A subclass adds the client library."""

    read_only_enforced_by = ("guard", "engine")

    def engine_version(self) -> str:
        """The server's version, such as `3.0.11`."""
        return str(self.fetch("SELECT rdb$get_context('SYSTEM', 'ENGINE_VERSION') FROM rdb$database")[0][0])

    def definitions_reader(self) -> "DefinitionsReader":
        from .lineage import FirebirdDefinitions

        return FirebirdDefinitions(self)

    def tables(self) -> list[Table]:
        return catalog.tables(self)

    def details(self, table: Table) -> Details:
        return catalog.details(self, table)

    def object_reader(self) -> ObjectReader:
        from .objects import FirebirdObjects

        return FirebirdObjects(self)


def session_rules(connection: SqlConnection, charset: str | None) -> Rules:
    """The guard's rules for a connection. If its character set is not known, they are the stricter ones."""
    rules = DOUBLE_BYTE_RULES if charset is None or charset in _DOUBLE_BYTE_CHARSETS else RULES
    # Whether a carriage return ends a comment is asked, as the guard must not take it on trust for every version.
    if connection.fetch("SELECT 1 --\r + 1\n FROM rdb$database")[0][0] == 1:
        return replace(rules, lexicon=replace(rules.lexicon, line_ends="\n"))
    return rules


def lock_wait_seconds(timeout_ms: int, lock_wait_ms: int = 0) -> int:
    """Without a limit of its own, a wait for a lock outlasts the call, so that the cancel comes first."""
    # The engine counts in whole seconds and may give up one early, with an error that reads like a deadlock.
    seconds = math.ceil(lock_wait_ms / 1000) + 1 if lock_wait_ms else timeout_ms // 1000 + 2
    return min(seconds, _MAX_LOCK_WAIT_SECONDS)


def error_meaning(codes: Collection[int], state: str, text: str, *, limits_lock_waits: bool = False) -> DbmcpError:
    """What an error means, from the engine's codes for it, its SQLSTATE and its text."""
    message = _PREAMBLE.sub("", text).replace("\n-", "; ")
    if _LOST.intersection(codes):
        return ConnectionLost(message)
    if _READ_ONLY.intersection(codes):
        return stopped_by_lock(message)
    if _LOCK_WAIT in codes or (limits_lock_waits and _UPDATE_CONFLICT in codes):
        return LockTimeout(f"The statement was stopped: {message}.")
    if _STOPPED in codes:
        return Timeout(f"The statement was stopped: {message}.")
    return _sql_error(codes, state, text, message)


def _sql_error(codes: Collection[int], state: str, text: str, message: str) -> SqlError:
    error = conflict(message) if _UPDATE_CONFLICT in codes else SqlError(message)
    if state.startswith(_WITHOUT_VALUES):
        error.without_values = _VALUES.sub("", message)
    if state.startswith("42S") and (missing := _MISSING.search(text)):
        error.missing = ("table" if missing[1] == "Table" else "column", missing[2])
    return error
