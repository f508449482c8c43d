"""The config file's `kind: resource` documents."""

import asyncio
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from urllib.parse import quote, unquote

from dbmcp.engine.resources import Content, Resource
from dbmcp.errors import DbmcpError, InvalidArgument, Refused
from dbmcp.gate.audit import AuditEntry
from dbmcp.server.resources.handler import Handler, Page, numbered
from dbmcp.server.resources.opening import as_text, modified, opened, resolved, type_of
from dbmcp.server.resources.watching import topics_of
from dbmcp.settings.model import Caller, FileResource

SUFFIXES = (".txt", ".md", ".csv", ".json", ".yaml", ".yml", ".xml", ".sql")


class _File:
    def __init__(self, settings: FileResource, private: Callable[[], Sequence[Path]]) -> None:
        self.settings = settings
        self.uri = settings.uri or f"file:///{quote(settings.name)}"
        written = Path(os.path.expanduser(settings.path))
        self.path = settings.folder / written
        self.mime_type = settings.mime_type or type_of(self.path) or "text/plain"
        self._folder = None if written.is_absolute() else settings.folder.resolve()
        self._private = private
        self._was_link = self.path.is_symlink()
        self._first: Path | None = None
        if settings.text is None:
            with opened(lambda: self.locate(settings.path), settings.path):
                self._first = self.locate()

    def carried(self, private: Callable[[], Sequence[Path]]) -> "_File":
        """A reload does not look at it anew, which would pass a link that has taken its place."""
        file = copy(self)
        file._private = private
        return file

    def locate(self, shown: str = "") -> Path:
        """Only whoever starts the server is shown the path."""
        name = shown or self.settings.name
        real = resolved(self.path, self._folder, name)
        if self.path.suffix.lower() not in SUFFIXES or real.suffix.lower() not in SUFFIXES:
            raise Refused(f"The file {name} is not of a type that is served.", f"These are: {' '.join(SUFFIXES)}.")
        if self._is_replaced_by_link(real):
            raise Refused(f"The file {name} has been replaced by a link.", "Put the file back, or restart the server.")
        if any(own.exists() and real.samefile(own) for own in self._private()):
            raise Refused(f"The file {name} is one of the server's own.", "Its config and audit log are never served.")
        return real

    def _is_replaced_by_link(self, real: Path) -> bool:
        if self.path.is_symlink() and not self._was_link:
            return True
        return not self._folder and self._first not in (None, real)

    def described(self) -> Resource:
        settings, annotations = self.settings, dict(self.settings.annotations)
        size = None if settings.text is None else len(settings.text.encode())
        if settings.text is None:
            with suppress(DbmcpError), opened(self.locate, settings.name) as (_, status):
                size, annotations["lastModified"] = status.st_size, modified(status)
        return Resource(
            self.uri, settings.name, settings.title, settings.description, self.mime_type, size, annotations or None
        )

    def read(self) -> Content:
        if self.settings.text is not None:
            return Content(self.settings.text, self.mime_type)
        limit = self.settings.max_size
        with opened(self.locate, self.settings.name) as (file, status):
            data = file.read(min(limit, status.st_size))
        is_cut = status.st_size > limit
        text = as_text(data, is_whole=not is_cut)
        notice = f"\n\n...[TRUNCATED BY SERVER: Payload exceeded {limit} byte safety limit]..."
        return Content(text + notice if is_cut else text, self.mime_type)


class Configured(Handler):
    def __init__(
        self, resources: Sequence[FileResource], private: Callable[[], Sequence[Path]], earlier: "Configured | None"
    ) -> None:
        known = {file.settings.name: file for file in earlier._files.values()} if earlier else {}
        self._files: dict[str, _File] = {}
        for settings in resources:
            same = known.get(settings.name)
            try:
                file = same.carried(private) if same and same.settings == settings else _File(settings, private)
            except DbmcpError as error:
                raise InvalidArgument(f"{settings.origin}: {error.message}", error.hint) from None
            if self._files.setdefault(unquote(file.uri), file) is not file:
                raise InvalidArgument(
                    f"{settings.origin}: another resource has the URI {file.uri}.", "Give it its own."
                )

    @property
    def paths(self) -> set[Path]:
        return {path for file in self._files.values() if file.settings.text is None for path in _paths(file)}

    def claims(self, uri: str) -> bool:
        return unquote(uri) in self._files

    async def page(self, caller: Caller, after: str, count: int) -> Page:
        return numbered(
            await asyncio.to_thread(lambda: [file.described() for file in self._files.values()]), after, count
        )

    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content:
        return await asyncio.to_thread(self._files[unquote(uri)].read)

    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        return topics_of(*_paths(self._files[unquote(uri)]))


def _paths(file: _File) -> tuple[Path, Path]:
    return file.path.parent.resolve() / file.path.name, file.path.resolve()
