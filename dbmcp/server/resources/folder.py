"""--files: `file:///` and `directory:///`."""

import asyncio
import os
import re
import time
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

import orjson

from dbmcp.engine.file_abilities import DATA_SUFFIXES, folders_serving
from dbmcp.engine.resources import Content, Resource
from dbmcp.errors import DbmcpError, NotAvailable, Refused
from dbmcp.gate.audit import AuditEntry
from dbmcp.results.values import text_or_bytes
from dbmcp.server.resources.handler import Handler, Page, Template, position
from dbmcp.server.resources.opening import as_text, modified, opened, resolved, type_of
from dbmcp.server.resources.watching import topics_of
from dbmcp.settings.model import Caller

WHOLE_FILE_BYTES = 1024 * 1024
HEAD_LINES, TAIL_LINES = 100, 50
DIRECTORY_ENTRIES = 500
_EXPORTED = (*DATA_SUFFIXES, ".png", ".svg")
_END_BYTES = 64 * 1024  # How much of each end of a large file is read for its lines.
_SETTLED_NS = 50_000_000  # A folder that changed more lately may change again within its time stamp.
_TEXT_TYPE = re.compile(
    r"(text|message)/.*|application/(json|xml|yaml|toml|sql|javascript|x-(c?sh|tcl|(la)?tex))|.*\+(xml|json)"
)
_UNSENDABLE = re.compile("[\x00-\x1f\ud800-\udfff]")
# A database's journals, and a rotated log.
_COMPANION = re.compile(r"(-wal|-shm|-journal|\.wal|\.tmp|\.\d+(\.gz)?)$", re.IGNORECASE)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\[rn])+(?:[A-Za-z0-9+/]{40}|Proc-Type)")


def is_hidden(name: str) -> bool:
    # Windows ignores a name's last dots and spaces.
    return name.startswith(".") or name.lower().rstrip(". ") == "node_modules" or bool(_UNSENDABLE.search(name))


class Folder(Handler):
    def __init__(
        self, root: Path, private: Callable[[], Sequence[Path]], exports: Path | None, data_dirs: Sequence[Path]
    ) -> None:
        """`private` gives the server's own files. Neither they are served, nor `exports`, nor data in `data_dirs`."""
        self._data_dirs = [folder.resolve() for folder in data_dirs]
        self._exports = exports and exports.resolve()
        self.root = root.resolve()
        self._private = private
        self._listings: dict[Path, tuple[int, list[str]]] = {}

    def claims(self, uri: str) -> bool:
        return uri.lower().startswith(("file:", "directory:"))

    def templates(self, caller: Caller) -> list[Template]:
        return [
            Template("file:///{path}", "file", "A file of the project. Of one over 1 MB, the first and last lines."),
            Template("directory:///{path}", "directory", "The files and folders in a folder.", "application/json"),
        ]

    def is_served(self, path: Path) -> bool:
        if not path.is_relative_to(self.root) or any(map(is_hidden, path.relative_to(self.root).parts)):
            return False
        if path.parent == self._exports and path.suffix.lower() in _EXPORTED:
            return False
        if folders_serving(path) and any(map(path.is_relative_to, self._data_dirs)):
            return False
        return not self._is_private(path)

    def _is_private(self, path: Path) -> bool:
        """Whether it is a private file, a companion of one, or served as part of a private folder."""
        owner = path
        if path.name:
            owner = path.with_name(_COMPANION.sub("", path.name) or path.name)
        places = {path, owner, *folders_serving(path)}
        return any(own == each or _same_file(own, each) for own in self._private() for each in places)

    def _locate(self, relative: str) -> Path:
        parts = [part for part in relative.split("/") if part]
        shown = "/".join(parts)[:200]
        if any(is_hidden(part) or "\\" in part or (os.name == "nt" and ":" in part) for part in parts):
            raise Refused("That path is hidden, or leads out of the folder.", "directory:/// shows what is served.")
        real = resolved(self.root.joinpath(*parts), self.root, shown)
        if not self.is_served(real):
            raise NotAvailable(f"The file {shown} does not exist or is not available.", "Check its path.")
        return real

    def _names(self, folder: Path) -> list[str]:
        """Sorted, and kept for as long as the folder is unchanged, so that a page costs the same in any folder."""
        try:
            changed = folder.stat().st_mtime_ns
            if (kept := self._listings.get(folder)) and kept[0] == changed:
                return kept[1]
            settled = time.time_ns() - changed > _SETTLED_NS
            names = sorted(os.listdir(folder))
        except OSError:
            return []
        if settled:
            self._listings[folder] = changed, names
        return names

    def _children(self, folder: Path, start: str = "") -> Iterator[tuple[Path, Path]]:
        """The served entries from `start` on, each with its real path."""
        names = self._names(folder)
        for place in range(bisect_left(names, start), len(names)):
            path = folder / names[place]
            real = Path(os.path.realpath(path)) if path.is_symlink() else path
            if not is_hidden(path.name) and self.is_served(real):
                yield path, real

    def _walk(self, folder: Path, after: Sequence[str]) -> Iterator[tuple[Path, Path]]:
        for path, real in self._children(folder, after[0] if after else ""):
            passed = bool(after) and path.name == after[0]
            if path == real and path.is_dir():
                yield from self._walk(path, after[1:] if passed else ())
            elif not passed and real.is_file():
                yield path, real

    async def page(self, caller: Caller, after: str, count: int) -> Page:
        return await asyncio.to_thread(lambda: list(islice(self._entries(after), count)))

    def _entries(self, after: str) -> Iterator[tuple[str, Resource]]:
        if not after:
            yield (
                "/",
                Resource(
                    "directory:///", "directory", description="The project's folder.", mime_type="application/json"
                ),
            )
        for path, real in self._walk(self.root, [part for part in after.split("/") if part]):
            relative = path.relative_to(self.root).as_posix()
            with suppress(OSError):
                status = real.stat()
                annotations = {"lastModified": modified(status)}
                yield (
                    relative,
                    Resource(
                        f"file:///{quote(relative)}",
                        relative,
                        mime_type=type_of(path),
                        size=status.st_size,
                        annotations=annotations,
                    ),
                )

    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content:
        relative, query = _path_of(uri)
        if uri.lower().startswith("file:"):
            return await asyncio.to_thread(self._file, relative)
        return await asyncio.to_thread(self._directory, relative, position(query.removeprefix("offset=")))

    def _file(self, relative: str) -> Content:
        kind = type_of(Path(relative))
        with opened(lambda: self._locate(relative), relative[:200]) as (file, status):
            is_whole = status.st_size <= WHOLE_FILE_BYTES
            data = file.read(WHOLE_FILE_BYTES if is_whole else _END_BYTES)
            if _PRIVATE_KEY.search(data):
                raise Refused(f"The file {relative[:200]} holds a private key, and is not served.")
            is_text = self._is_text(kind, data, is_whole)
            if not is_whole:
                ends = _ends(file, data, status.st_size) if is_text else "It is not text, so it is not shown."
                return Content(f"[The file has {status.st_size} bytes, which is over 1 MB.]\n{ends}", "text/plain")
        if is_text:
            return Content(as_text(data), kind or "text/plain")
        return Content(data, kind or "application/octet-stream")

    @staticmethod
    def _is_text(kind: str | None, data: bytes, is_whole: bool) -> bool:
        if kind:
            return bool(_TEXT_TYPE.fullmatch(kind))
        if b"\0" in data:
            return False
        return not is_whole or isinstance(text_or_bytes(data), str)

    def _directory(self, relative: str, offset: int) -> Content:
        folder = self._locate(relative)
        if not folder.is_dir():
            raise NotAvailable(f"{relative[:200]} is not a folder.", "Read it with file:///.")
        children = (each for each in self._children(folder) if each[1].is_dir() or each[1].is_file())
        shown = list(islice(children, offset, offset + DIRECTORY_ENTRIES + 1))
        entries = []
        for path, real in shown[:DIRECTORY_ENTRIES]:
            with suppress(OSError):
                size = {} if real.is_dir() else {"size": real.stat().st_size}
                entries.append({"name": path.name, "type": "file" if size else "directory", **size})
        answer: dict[str, Any] = {"path": relative, "entries": entries, "truncated": len(shown) > DIRECTORY_ENTRIES}
        if answer["truncated"]:
            answer["nextOffset"] = offset + DIRECTORY_ENTRIES
        return Content(orjson.dumps(answer).decode(), "application/json")

    async def complete(
        self, argument: str, value: str, given: Mapping[str, str], template: str, caller: Caller
    ) -> list[str]:
        parent, slash, start = value.rpartition("/")

        def paths() -> Iterator[str]:
            for path, real in self._children(self._locate(parent), start):
                if not path.name.startswith(start):
                    break
                if real.is_dir() or template.startswith("file:"):
                    yield parent + slash + path.name + ("/" if real.is_dir() else "")

        return await asyncio.to_thread(lambda: list(islice(paths(), 101)))

    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        relative = _path_of(uri)[0]
        topics = topics_of(self.root / relative)
        with suppress(DbmcpError):
            topics |= topics_of(self._locate(relative))
        return topics


def _path_of(uri: str) -> tuple[str, str]:
    path, _, query = uri.partition(":")[2].partition("?")
    return unquote(path).strip("/"), query


def _same_file(first: Path, second: Path) -> bool:
    """Catches a hard link, and another letter case where the file system ignores it."""
    try:
        return first.samefile(second)
    except OSError:
        return False


def _ends(file: BinaryIO, beginning: bytes, size: int) -> str:
    file.seek(size - _END_BYTES)
    head = beginning.splitlines(keepends=True)[:HEAD_LINES]
    tail = file.read(_END_BYTES).splitlines(keepends=True)[-TAIL_LINES:]
    gap = f"\n[... only the first {len(head)} and the last {len(tail)} lines are shown ...]\n"
    return (
        b"".join(head).decode("utf-8-sig", "replace").removesuffix("\n") + gap + b"".join(tail).decode(errors="replace")
    )
