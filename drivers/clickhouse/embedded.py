"""chDB, the engine inside this process. One process at a time can open a folder, so an idle one is let go."""

import math
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import Any

import clickhouse_connect
from clickhouse_connect.driver.exceptions import ProgrammingError

from dbmcp.plugin import Mode, Refused, Unavailable, tokenize

from .client import READ_ONLY, SETTINGS, WITH_HEADER, Client, split_lines
from .parameters import quoted
from .rules import RULES
from .values import unescape

_CHUNK_BYTES = 65_536
_RETRY_SECONDS = 0.05
_IDLE_SECONDS = 0.2  # Opening it again takes half as long.
_IN = re.compile(r"Function (global)?(not)?(null)?in(ignoreset)? ", re.IGNORECASE)
_NAME = re.compile(r"(Table)?Identifier (.*?)( \(alias .*\))?", re.DOTALL)
_INSERTED = "SELECT sum(value) FROM system.events WHERE event = 'InsertedRows'"

_opening = threading.RLock()  # The engine starts with its first handle, and stops with its last.
_writing = threading.Lock()  # It counts inserted rows for the whole process.


class EmbeddedClient(Client):
    """`readonly` can never be lifted from a handle, so reads have one of their own."""

    def __init__(self, folder: str, database: str, mode: Mode, timeout_ms: int) -> None:
        self._folder, self._database, self._mode = folder, database, mode
        self._handles: dict[bool, Any] = {}  # By whether it is read-only.
        self._letting_go: threading.Timer | None = None
        self._mark = uuid.uuid4().hex  # By which `cancel` finds its statements.
        self.zone = self._handle(True, timeout_ms / 1000).server_tz

    def _open(self, settings: dict[str, str], seconds: float) -> Any:
        give_up_at = time.monotonic() + seconds / 2  # The rest of the time is for saying so.
        while True:
            try:
                with _opening:
                    return clickhouse_connect.get_client(
                        interface="chdb", path=self._folder, database=self._database or None, settings=settings
                    )
            except ProgrammingError as error:
                if time.monotonic() > give_up_at:
                    hint = "One process at a time can open a folder, and a process only one folder. Close the other."
                    raise Unavailable(str(error), hint) from None
            time.sleep(_RETRY_SECONDS)

    def _handle(self, read_only: bool, seconds: float) -> Any:
        with _opening:
            self._letting_go = None
        if read_only not in self._handles:
            lock = {"readonly": READ_ONLY} if read_only else {}
            self._handles[read_only] = self._open(SETTINGS | {"log_comment": self._mark} | lock, seconds)
        handle = self._handles[read_only]
        limit = str(math.ceil(seconds))  # `cancel` is exact. This ends a statement if that should fail.
        if handle.get_client_setting("max_execution_time") != limit:
            handle.set_client_setting("max_execution_time", limit)
        return handle

    def check(self, sql: str) -> None:
        tokens = tokenize(sql, RULES.lexicon)
        if [token.key for token in tokens[:2]] == ["create", "temporary"]:
            raise Refused("On chDB, a read would not find a temporary table.", "Create a table with ENGINE = Memory.")
        texts = (token.name or sql[token.start : token.end].strip("'") for token in tokens if token.kind != "symbol")
        if self._mode is Mode.FULL or not any(map(_may_be_file, texts)):
            return
        handle = self._handle(True, 10)
        tree = handle.raw_query(f"EXPLAIN AST {sql}")
        nodes = [unescape(line).decode(errors="replace") for line in tree.splitlines()]
        for name in filter(_may_be_file, _table_names(nodes)):
            tables = f"SELECT count() FROM system.tables WHERE {quoted(name)} IN (name, concat(database, '.', name))"
            if not handle.command(tables):
                raise Refused(f"{name} is no table, and chDB would take it for a file, which needs full mode.")

    @contextmanager
    def lines(self, sql: str, *, read_only: bool, seconds: float, is_small: bool = False) -> Iterator[Iterator[bytes]]:
        handle = self._handle(read_only, seconds)
        keys = [token.key for token in tokenize(sql, RULES.lexicon)]
        # Only a query's plain rows can be streamed, with no header and no totals.
        is_query = keys[0] in ("select", "with", "from", "(") and "outfile" not in keys
        if is_small or not is_query or "totals" in keys:
            yield split_lines([handle.raw_query(sql, fmt=WITH_HEADER)])
            return
        described = handle.raw_query(f"DESCRIBE ({sql}\n)", fmt="TabSeparated")
        columns = [line.split(b"\t") for line in described.splitlines()]
        header = [b"\t".join(column[part] for column in columns) for part in (0, 1)]
        with closing(handle.raw_stream(sql, fmt="TabSeparated")) as stream:
            yield chain(header, split_lines(iter(lambda: stream.read(_CHUNK_BYTES), b"")))

    def command(self, sql: str, *, read_only: bool, seconds: float) -> int:
        handle = self._handle(read_only, seconds)
        with _writing:
            before = handle.command(_INSERTED)
            handle.raw_query(sql)
            inserted = int(handle.command(_INSERTED) - before)
        if not read_only and tokenize(sql, RULES.lexicon)[0].key in ("set", "use"):
            self._handle(True, seconds).raw_query(sql)
        return inserted

    def cancel(self) -> None:
        if self._handles:
            killer = self._open({}, 1)
            try:
                killer.raw_query(f"KILL QUERY WHERE Settings['log_comment'] = '{self._mark}' ASYNC")
            finally:
                with _opening:
                    killer.close()

    def rest(self) -> None:
        if self._folder != ":memory:":
            self._letting_go = threading.Timer(_IDLE_SECONDS, self._let_go)
            self._letting_go.start()

    def _let_go(self) -> None:
        with _opening:
            if self._letting_go is threading.current_thread():  # No call has come since.
                self.close()

    def close(self) -> None:
        with _opening:
            while self._handles:
                with suppress(Exception):
                    self._handles.popitem()[1].close()


def _table_names(nodes: list[str]) -> Iterator[str]:
    """From the lines of EXPLAIN AST, each of which is indented by its depth."""
    ancestors: list[str] = []
    for line in nodes:
        node = line.lstrip(" ")
        del ancestors[len(line) - len(node) :]
        parent, grandparent = [*reversed(ancestors), "", ""][:2]
        found = _NAME.fullmatch(node)
        if found and (found[1] or "Query" in parent.partition(" ")[0] or _IN.match(grandparent)):
            yield found[2]
        ancestors.append(node)


def _may_be_file(name: str) -> bool:
    """The default database serves any file or URL as a table of that name, and expands wildcards."""
    return bool(re.search(r"[/\\*?{$']", name)) or os.path.isfile(name) or os.path.isfile(name.removeprefix("default."))
