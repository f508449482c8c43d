"""What ClickHouse's errors mean."""

import re

from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError, StreamFailureError
from urllib3.exceptions import HTTPError

from dbmcp.plugin import ConnectionLost, DbmcpError, SqlError, Timeout, Unavailable

from ..dbapi import server_is_read_only, stopped_by_lock

_REPORT = re.compile(r"(?s).*?Code: (\d+)\. (?:DB::\w*Exception: (?:Code: \d+\. )?)+(.*)")
_TRAILER = re.compile(r"(?s) \(version \d.*| \(for url .*|,? Stack trace.*")
_NAME = re.compile(r"\(([A-Z_]{4,})\)")
_TIMEOUT_EXCEEDED, _TOO_SLOW, _READONLY, _TABLE_IS_READ_ONLY, _CANCELLED = 159, 160, 164, 242, 394
_UNKNOWN_IDENTIFIER, _UNKNOWN_TABLE = 47, 60
_NOT_NOW = (202, 373, 516)  # Too many queries, a session that is busy, and a login that is no longer taken.


def meaning(error: Exception) -> DbmcpError | None:
    if not isinstance(error, ClickHouseError | StreamFailureError | HTTPError):
        return None
    report = _REPORT.fullmatch(str(error))
    if not report:
        is_lost = isinstance(error, OperationalError | HTTPError)
        return ConnectionLost(str(error)) if is_lost else Unavailable(str(error))
    code, message = int(report[1]), _TRAILER.sub("", report[2]).strip()
    if code in (_TIMEOUT_EXCEEDED, _TOO_SLOW, _CANCELLED):
        return Timeout("The statement was stopped.")
    if code == _READONLY:
        return stopped_by_lock(message)
    if code == _TABLE_IS_READ_ONLY:
        return server_is_read_only(message)
    if code in _NOT_NOW:
        return Unavailable(message)
    return _rejection(code, message)


def _rejection(code: int, message: str) -> SqlError:
    names = _NAME.findall(message)
    error = SqlError(message, without_values=f"ClickHouse's error {code}, {names[-1]}." if names else "")
    named = re.search(r"[`']([^`']+)[`']|Table (\S+) does", message)
    if named and code in (_UNKNOWN_TABLE, _UNKNOWN_IDENTIFIER):
        error.missing = "table" if code == _UNKNOWN_TABLE else "column", named[1] or named[2]
    if "Lightweight updates are not supported" in message:
        error.hint = "Set up the table as the message says, or use ALTER TABLE ... UPDATE, which needs full mode."
    return error
