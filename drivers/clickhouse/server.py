"""A ClickHouse server, over HTTP. Each request carries its own read-only setting and time limit."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import clickhouse_connect
from clickhouse_connect.driver.exceptions import ClickHouseError, DatabaseError
from urllib3.exceptions import HTTPError

from dbmcp.plugin import Mode, Unavailable

from .client import READ_ONLY, SETTINGS, WITH_HEADER, Client, split_lines

_CHUNK_BYTES = 65_536
_SILENCE_SECONDS = 3600  # The call's own deadline comes first.
_FAILURE = re.compile(rb"Code: (\d+)\. DB::\w*Exception: [^\r]*")
_FAILURE_SIGNS = (b"__exception__", b"Exception: ")


class ServerClient(Client):
    def __init__(self, arguments: dict[str, Any], mode: Mode) -> None:
        try:
            self._raw: Any = clickhouse_connect.get_client(
                **arguments,
                client_name="dbmcp",
                compress=False,
                query_retries=0,
                send_receive_timeout=_SILENCE_SECONDS,
                autogenerate_session_id=False,
            )
        except ClickHouseError as error:
            raise Unavailable(f"Cannot connect: {' '.join(str(error).split())}") from None
        self.zone = self._raw.server_tz
        # Only in full mode can a statement leave something for the next.
        self._session = {"session_id": str(uuid.uuid4()), "session_timeout": "3600"} if mode is Mode.FULL else {}
        self._running = ""
        self._breaks_off = self._raw.min_version("24.11")
        known = self._raw.server_settings
        self._changeable = {name for name, setting in known.items() if not setting.readonly}
        is_locked_login = "readonly" in known and known["readonly"].value != "0"
        if is_locked_login:
            self._changeable.discard("readonly")
        self.can_lock = is_locked_login or "readonly" in self._changeable

    def _settings(self, read_only: bool, seconds: float) -> dict[str, str]:
        wanted = SETTINGS | {"max_execution_time": f"{seconds:.3f}"}
        if read_only:
            wanted |= {"readonly": READ_ONLY, "cancel_http_readonly_queries_on_client_close": "1"}
        limit = self._raw.server_settings.get("max_execution_time")
        if limit and 0 < float(limit.value) < seconds:  # The login's own limit is not raised.
            del wanted["max_execution_time"]
        self._running = str(uuid.uuid4())
        allowed = {name: value for name, value in wanted.items() if name in self._changeable}
        return allowed | self._session | {"query_id": self._running}

    @contextmanager
    def lines(self, sql: str, *, read_only: bool, seconds: float, is_small: bool = False) -> Iterator[Iterator[bytes]]:
        response = self._raw.raw_stream(sql, settings=self._settings(read_only, seconds), fmt=WITH_HEADER)
        try:
            yield split_lines(_without_failure(response.stream(_CHUNK_BYTES), breaks_off=self._breaks_off))
        finally:
            is_cut_short = not response.isclosed()
            response.close()
            response.release_conn()
            if is_cut_short:
                with suppress(ClickHouseError):
                    self._kill("SYNC" if self._session else "ASYNC")  # A session takes one statement at a time.

    def command(self, sql: str, *, read_only: bool, seconds: float) -> int:
        summary = self._raw.command(sql, settings=self._settings(read_only, seconds))
        return int(getattr(summary, "written_rows", 0))

    def cancel(self) -> None:
        self._kill("ASYNC")

    def _kill(self, waiting: str) -> None:
        self._raw.raw_query(f"KILL QUERY WHERE query_id = '{self._running}' AND user = currentUser() {waiting}")

    def close(self) -> None:
        self._raw.close()


def _without_failure(chunks: Iterator[bytes], *, breaks_off: bool) -> Iterator[bytes]:
    """A query that fails after its first rows has its error written among them, and then the response breaks off.

    So what looks like an error is held back, until more rows or a clean end show that it is only a value.
    An older server never `breaks_off`, so there it is an error if it comes near the end.
    """
    held = b""
    try:
        for chunk in chunks:
            held += chunk
            tail = held[-_CHUNK_BYTES:]
            if not any(sign in tail for sign in _FAILURE_SIGNS):
                whole_lines = max(held.rfind(b"\n"), 0) + 1
                if not held[:whole_lines].endswith(b"\r\n"):  # How the report begins. A value's own \r is escaped.
                    yield held[:whole_lines]
                    held = held[whole_lines:]
            elif len(held) > _CHUNK_BYTES:
                yield held[:-_CHUNK_BYTES]
                held = tail
    except HTTPError:
        _raise_reported(held)
        raise
    if not breaks_off:
        _raise_reported(held)
    yield held


def _raise_reported(text: bytes) -> None:
    if failures := list(_FAILURE.finditer(text)):
        report = failures[-1]
        raise DatabaseError(report[0].decode(errors="replace"), code=int(report[1])) from None
