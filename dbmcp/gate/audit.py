"""The audit log: a JSON line for each tool call and each resource read."""

import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from dbmcp.errors import Unavailable
from dbmcp.gate.redaction.recorded_sql import recorded
from dbmcp.gate.tool import Tool
from dbmcp.settings.model import Caller, Settings
from dbmcp.sources.source import Source
from dbmcp.sql.statements import MAX_SQL_BYTES
from dbmcp.system.files import await_turn_to_append, private
from dbmcp.system.logs import timestamp

_SQL_FIELDS = ("sql", "queries")

Observer = Callable[[str, str | None, str, float], None]  # Takes a call's tool, source, outcome and seconds.

_unfinished: set["AuditEntry"] = set()
_observers: list[Observer] = []

log = logging.getLogger(__name__)


class AuditEntry:
    """One call. It gives a line when the call ends, and a write gives another before it starts."""

    def __init__(self, settings: Settings, tool: str, caller: Caller, sql: object = None) -> None:
        self._settings = settings
        self._file = settings.options.audit_log
        self._caller = caller
        self._source: Source | None = None
        self._began = time.perf_counter()
        self._id = ""
        self.rows: int | None = None  # For a read whose answer `finish` is not given.
        self.in_doubt = False  # The call failed, and yet its write may have been committed.
        self.fields: dict[str, Any] = {"tool": tool[:200], "source": None, "caller": caller.name, "sql": None}
        if isinstance(sql, str):
            self.fields["sql"] = sql
        if caller.subject:  # A name alone does not tell apart those who signed in.
            self.fields["subject"] = caller.subject
        if self._file or _observers:
            _unfinished.add(self)

    def note_source(self, source: Source) -> None:
        self._source = source
        self.name_source(source)

    def name_source(self, source: Source) -> None:
        """Alone, it is for a source that does not have the masks of the rows that it serves."""
        self.fields["source"] = source.name
        if source.read_from:
            self.fields["sources"] = [each.name for each in source.read_from]

    def note_arguments(self, tool: Tool, given: Mapping[str, Any]) -> None:
        """Notes the table, collection or saved SQL. A saved query's arguments are values, which are never logged."""
        if tool.sql:
            self.fields["sql"] = tool.sql
        elif self._file:
            self.fields |= {key: given[key] for key in ("table", "collection") if isinstance(given.get(key), str)}
            if tool.changes == "data" and isinstance(given.get("result"), str):
                self.fields["results"] = [given["result"][:100]]
            if tool.name == "undo" and isinstance(given.get("id"), str):
                self.fields["undoes"] = given["id"][:100]
            self.fields |= {"queries": given["queries"]} if isinstance(given.get("queries"), list | str) else {}

    def start_write(self) -> None:
        """Puts the `started` line on disk, or raises so that the write does not run."""
        try:
            if not self._id:  # A write that a person has approved comes here a second time.
                self._write("started", None, durable=True)
        except OSError as error:
            raise Unavailable(
                f"The audit log cannot be written ({error.strerror}), so the write did not run.",
                "Free space on its disk, or correct its permissions.",
            ) from None

    def finish(self, outcome: str, answer: Mapping[str, Any] | None = None) -> None:
        """Only the first outcome is logged, as a thread that was given up may yet come back with another."""
        if not (self._file or _observers):
            return
        try:
            _unfinished.remove(self)
        except KeyError:
            return
        if self.in_doubt:
            self.fields["cause"], outcome = outcome, "unknown"
        if answer and "undoId" in answer:
            self.fields["undoId"] = answer["undoId"]
        for observer in _observers:
            observer(self.fields["tool"], self.fields["source"], outcome, time.perf_counter() - self._began)
        try:
            self._write(outcome, _rows(answer) if answer else self.rows, durable=False)
        except OSError as error:
            log.error("The audit log cannot be written: %s", error.strerror)

    def _write(self, outcome: str, rows: int | None, *, durable: bool) -> None:
        if not self._file:
            return
        self._id = self._id or uuid.uuid4().hex
        fields = {key: self._safe(value, is_sql=key in _SQL_FIELDS) for key, value in self.fields.items()}
        elapsed = round((time.perf_counter() - self._began) * 1000, 1)
        line = {"time": timestamp(), **fields, "outcome": outcome, "rows": rows, "ms": elapsed, "id": self._id}
        append(self._file, orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE), durable=durable)

    def _safe(self, value: object, *, is_sql: bool) -> object:
        if isinstance(value, list):
            return [self._safe(each, is_sql=is_sql) for each in value if isinstance(each, str)]
        if not isinstance(value, str):
            return value
        if is_sql:
            return recorded(value, self._source, self._caller, has_masks=self._has_masks())
        return value[:MAX_SQL_BYTES].encode(errors="replace").decode()

    def _has_masks(self) -> bool:
        """SQL that reached no source may have been meant for any."""
        if self._source:
            return bool(self._source.visibility.mask)
        settings = self._settings
        return bool(settings.options.mask) or any(source.options.mask for source in settings.sources)


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Tells the observer how each call ends, whether or not there is an audit log."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def cancel_unfinished() -> None:
    """Logs the calls that are still open when the process ends, such as one that waits for a person's approval."""
    for entry in _unfinished.copy():
        entry.finish("cancelled")


def append(path: Path, line: bytes, *, durable: bool = False) -> None:
    """Opens the file each time, so that it can be rotated, and leaves no half line when the disk is full."""
    with open(path, "ab", buffering=0, opener=private) as file:
        await_turn_to_append(file)
        written = file.write(line) if line else 0
        if written < len(line):
            with suppress(OSError):
                file.truncate(file.tell() - written)
            raise OSError(0, "No space left on device")
        if durable and path.is_file():
            os.fsync(file.fileno())


def _rows(answer: Mapping[str, Any]) -> int | None:
    if "documents" in answer:
        return len(answer["documents"])
    if "restored" in answer:
        return int(answer["restored"])
    if "results" in answer and "rowsAffected" not in answer:
        return sum(_rows(result) or 0 for result in answer["results"])
    return answer.get("rowsAffected", answer.get("rowCount"))  # type: ignore[no-any-return]
