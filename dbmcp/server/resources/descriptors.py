"""--resources: files that modules describe in `.meta.json` descriptors, under URIs that show no path."""

import asyncio
import json
import logging
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dbmcp.engine.resources import Content, Resource
from dbmcp.errors import DbmcpError, InvalidArgument, Refused, TooLarge
from dbmcp.gate.audit import AuditEntry
from dbmcp.server.resources.handler import Handler, Page, numbered, unknown
from dbmcp.server.resources.opening import as_text, opened, resolved
from dbmcp.server.resources.watching import topics_of
from dbmcp.settings.model import Caller

SCHEME = "mcp-system"
SUFFIX = ".meta.json"
MAX_DESCRIPTOR_BYTES = 1024 * 1024
MAX_CONTENT_BYTES = 16 * 1024 * 1024

log = logging.getLogger(__name__)


class _Icon(BaseModel):
    model_config = ConfigDict(extra="allow")
    src: str
    mimeType: str | None = None
    sizes: list[str] | None = None
    theme: Literal["light", "dark"] | None = None


class _Annotations(BaseModel):
    audience: list[Literal["user", "assistant"]] | None = None
    priority: float | None = Field(None, ge=0, le=1)
    lastModified: str | None = None


class _Descriptor(BaseModel):
    model_config = ConfigDict(extra="allow", str_strip_whitespace=True)
    uri: str
    name: str = Field(min_length=1)
    title: str | None = None
    description: str | None = None
    mimeType: str | None = None
    icons: list[_Icon] | None = None
    annotations: _Annotations | None = None
    size: int | None = None
    meta: dict[str, Any] = Field({}, alias="_meta")


class _Described(NamedTuple):
    resource: Resource
    descriptor: Path
    module: Path
    file: Path


class Descriptors(Handler):
    def __init__(self, root: Path, private: Callable[[], Sequence[Path]]) -> None:
        self.root = root.resolve()
        self._private = private
        # By the descriptor's path and time stamp, so that a broken one is logged once.
        self._read: dict[tuple[Path, int, int], _Described | None] = {}

    def claims(self, uri: str) -> bool:
        return uri.lower().startswith(f"{SCHEME}:")

    def _scan(self) -> dict[str, _Described]:
        read = {}
        for path in sorted(self.root.glob("*/mcp/resources/*")):
            if path.name.lower().endswith(SUFFIX) and not path.name.startswith(".") and path.is_file():
                status = path.stat()
                key = path, status.st_mtime_ns, status.st_size
                read[key] = self._read[key] if key in self._read else self._described(path)
        self._read = read
        return {unquote(each.resource.uri): each for each in read.values() if each}

    def _described(self, path: Path) -> _Described | None:
        try:
            return self._parse(path)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc'])) or 'it'}: {first['msg']}"
        except (DbmcpError, ValueError, RecursionError) as error:
            problem = str(error)
        log.warning("The descriptor %s is skipped: %s", path.relative_to(self.root), problem)
        return None

    def _parse(self, path: Path) -> _Described:
        module = path.parents[2]
        with opened(lambda: resolved(path, module.resolve(), path.name), path.name) as (file, status):
            if status.st_size > MAX_DESCRIPTOR_BYTES:
                raise TooLarge("It is over 1 MB.")
            fields = _Descriptor.model_validate(json.loads(file.read()))
        fields.model_dump_json()  # Raises on text that no client could be sent.
        relative = self._path_in(module, fields.uri)
        resource = Resource(
            f"{SCHEME}:{quote(module.name)}:{quote(path.name[: -len(SUFFIX)])}",
            fields.name,
            fields.title,
            fields.description,
            fields.mimeType or "application/octet-stream",
            fields.size,
            fields.annotations.model_dump(exclude_none=True) if fields.annotations else None,
            [icon.model_dump(exclude_none=True) for icon in fields.icons] if fields.icons else None,
            fields.meta | (fields.model_extra or {}),
        )
        return _Described(resource, path, module.resolve(), module / relative.lstrip("/"))

    @staticmethod
    def _path_in(module: Path, uri: str) -> str:
        scheme, _, rest = uri.partition("://")
        owner, _, relative = unquote(rest).partition("/")
        if scheme.lower() != "module" or owner.lower() != module.name.lower() or not relative:
            raise InvalidArgument(f"Its uri must be module://{module.name}/ and a path in that module.")
        if any(part.startswith(".") and part != "." for part in relative.replace("\\", "/").split("/")):
            raise Refused("Its uri names a hidden file, or leads out of the module.")
        return relative

    async def page(self, caller: Caller, after: str, count: int) -> Page:
        return numbered([each.resource for each in (await asyncio.to_thread(self._scan)).values()], after, count)

    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content:
        return await asyncio.to_thread(self._content, uri)

    def _content(self, uri: str) -> Content:
        if not (described := self._scan().get(unquote(uri))):
            raise unknown(uri)

        def locate() -> Path:
            real = resolved(described.file, described.module, uri)
            if any(own.exists() and real.samefile(own) for own in self._private()):
                raise unknown(uri)
            return real

        with opened(locate, uri) as (file, status):
            if status.st_size > MAX_CONTENT_BYTES:
                raise TooLarge(f"The resource {uri} is over 16 MB.", "Split its file.")
            data = file.read()
        kind = described.resource.mime_type or ""
        return Content(as_text(data) if kind.lower().startswith("text/") else data, kind)

    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        module, _, name = unquote(uri).partition(":")[2].partition(":")
        topics: set[Hashable] = {self.root / module / "mcp" / "resources" / f"{name}{SUFFIX}"}
        if described := self._scan().get(unquote(uri)):
            topics |= topics_of(described.file, described.file.resolve())
        return topics
