"""The ODBC calls that pyodbc lacks, made on its own statement handle."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import pyodbc

from dbmcp.plugin import text_or_bytes

# Constants of ODBC's sql.h and sqlext.h.
_TYPE_CODE, _TYPE_NAME, _BASE_TABLE = 2, 14, 23
_VARIANT_TYPE_CODE = 1216  # Of Microsoft's msodbcsql.h.
_MAX_ROWS, _CURSOR_TYPE, _STATIC = 1, 6, 3
_STATEMENT = 3
_WITH_INFO, _NO_DATA, _NULL = 1, 100, -1
_AS_WIDE_TEXT, _AS_TEXT, _AS_BYTES, _AS_DOUBLE = -8, 1, -2, 8
_CHUNK = 1 << 15
_WIDE = "utf-16-le" if pyodbc.SQLWCHAR_SIZE == 2 else "utf-32-le"


@cache
def _function(name: str) -> Callable[..., int]:
    if sys.platform == "win32":
        manager = ctypes.WinDLL("odbc32")
    else:
        manager = ctypes.CDLL(pyodbc.__file__)  # Finds the very driver manager that pyodbc is linked to.
    function = manager[name]
    function.restype = ctypes.c_short
    return function


def _text(raw: bytes) -> str:
    return raw.decode(_WIDE, "replace").partition("\0")[0]


def _attribute(cursor: pyodbc.Cursor, place: int, field: int) -> tuple[str, int]:
    text, length, number = ctypes.create_string_buffer(512), ctypes.c_short(), ctypes.c_ssize_t()
    _function("SQLColAttributeW")(
        cursor.hstmt, place + 1, field, text, len(text), ctypes.byref(length), ctypes.byref(number)
    )
    return _text(text.raw), number.value


def type_name(cursor: pyodbc.Cursor, place: int) -> str:
    """The engine's name for a result column's type; empty if the driver gives none."""
    return _attribute(cursor, place, _TYPE_NAME)[0]


def type_code(cursor: pyodbc.Cursor, place: int) -> int:
    """ODBC's number for a result column's type."""
    return ctypes.c_short(_attribute(cursor, place, _TYPE_CODE)[1]).value


def base_table(cursor: pyodbc.Cursor, place: int) -> str:
    """The table that a result's column comes from; empty for an expression."""
    return _attribute(cursor, place, _BASE_TABLE)[0]


def limit_rows(cursor: pyodbc.Cursor, limit: int) -> None:
    """Bounds a result, as some drivers read all of it before they hand over a row. A driver may ignore this."""
    _function("SQLSetStmtAttrW")(cursor.hstmt, _MAX_ROWS, ctypes.c_void_p(min(limit, 2**31 - 1)), 0)


def hold_whole_result(cursor: pyodbc.Cursor) -> None:
    """Asks for a static cursor, for which a driver reads every row before it describes the columns."""
    _function("SQLSetStmtAttrW")(cursor.hstmt, _CURSOR_TYPE, ctypes.c_void_p(_STATIC), 0)


def _records(handle: Any) -> Iterator[tuple[str, str, int]]:
    """The SQLSTATE, text and engine's number of each diagnostic record that the last call left."""
    state, text = ctypes.create_string_buffer(24), ctypes.create_string_buffer(_CHUNK)
    number, length = ctypes.c_int(), ctypes.c_short()
    into = (state, ctypes.byref(number), text, _CHUNK // 4, ctypes.byref(length))
    for place in range(1, 2**15):
        if _function("SQLGetDiagRecW")(_STATEMENT, handle, place, *into) not in (0, _WITH_INFO):
            return
        yield _text(state.raw), _text(text.raw), number.value


def messages(cursor: pyodbc.Cursor) -> list[tuple[str, str]]:
    """The SQLSTATE and text of each message that the last call left."""
    return [record[:2] for record in _records(cursor.hstmt)]


def keeps_wide_text(cursor: pyodbc.Cursor) -> bool:
    """Whether UTF-16 text reaches the driver unharmed.

    For a driver without wide calls, unixODBC may keep each character's low byte, and so turn U+0127 into a quote.
    A cursor's name is text that makes the round trip to the driver without reaching the server.
    """
    name = "c\u0141\U00020041"
    given, echo, length = name.encode(_WIDE), ctypes.create_string_buffer(512), ctypes.c_short()
    _function("SQLSetCursorNameW")(cursor.hstmt, given + bytes(4), len(given) // pyodbc.SQLWCHAR_SIZE)
    _function("SQLGetCursorNameW")(cursor.hstmt, echo, 100, ctypes.byref(length))
    return sys.platform == "win32" or _text(echo.raw) == name


class Fetcher:
    """Reads each value in the form that is asked for. pyodbc's own choice loses digits, fractions and zero dates."""

    def __init__(self, cursor: pyodbc.Cursor, *, wide: bool) -> None:
        self._wide = wide
        self._cursor = cursor
        self._handle = cursor.hstmt
        self._get_data = _function("SQLGetData")
        self._buffer = ctypes.create_string_buffer(_CHUNK)
        self._view = memoryview(self._buffer)
        self._length = ctypes.c_ssize_t()
        self._into = (self._buffer, ctypes.c_ssize_t(_CHUNK), ctypes.byref(self._length))

    def next_row(self) -> bool:
        """Moves to the next row; False if there is none. Messages go where pyodbc puts those of its own calls."""
        status = _function("SQLFetch")(self._handle)
        if status < 0:
            raise self._error()
        if status:
            self._cursor.messages.extend(messages(self._cursor))
        return status != _NO_DATA

    def text(self, place: int) -> str | bytes | None:
        """A value as the driver's text, or as bytes if that is not valid UTF-8."""
        if self._wide:
            raw = self._read(place, _AS_WIDE_TEXT, _CHUNK - pyodbc.SQLWCHAR_SIZE)
            return None if raw is None else raw.decode(_WIDE)
        raw = self._read(place, _AS_TEXT, _CHUNK - 1)
        return None if raw is None else text_or_bytes(raw)

    def binary(self, place: int) -> bytes | None:
        """A value as bytes."""
        return self._read(place, _AS_BYTES, _CHUNK)

    def double(self, place: int) -> float | None:
        """A value as a 64-bit float, with no text in between."""
        if self._get_data(self._handle, place + 1, _AS_DOUBLE, *self._into) < 0:
            raise self._error()
        return None if self._length.value == _NULL else ctypes.c_double.from_buffer(self._buffer).value

    def variant_type(self, place: int) -> int | None:
        """ODBC's number for the type of a sql_variant's value, or None for NULL. Only Microsoft's drivers tell."""
        buffer, _, length = self._into
        if self._get_data(self._handle, place + 1, _AS_BYTES, buffer, ctypes.c_ssize_t(0), length) < 0:
            raise self._error()
        if self._length.value == _NULL:
            return None
        return ctypes.c_short(_attribute(self._cursor, place, _VARIANT_TYPE_CODE)[1]).value

    def _read(self, place: int, form: int, capacity: int) -> bytes | None:
        parts = []
        while (status := self._get_data(self._handle, place + 1, form, *self._into)) != _NO_DATA:
            length = self._length.value  # Of all that is left, or below -1 if the driver cannot tell.
            if status < 0:
                raise self._error()
            if length == _NULL:
                return None
            is_last = 0 <= length <= capacity
            parts.append(self._view[: length if is_last else capacity].tobytes())
            if is_last:
                break
        return b"".join(parts)

    def _error(self) -> Any:
        state, message, number = next(_records(self._handle), ("", "", 0))
        return pyodbc.Error(state or "HY000", f"{message} ({number}) (SQLFetch)")
