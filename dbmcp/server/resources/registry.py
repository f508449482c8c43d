"""All of a server's resources, as each caller sees them."""

import asyncio
import base64
import logging
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from dbmcp.engine.resources import Content, Resource
from dbmcp.engine.roles import has_own_rights
from dbmcp.errors import DbmcpError
from dbmcp.gate.audit import AuditEntry
from dbmcp.server.dispatcher import Dispatcher, failure
from dbmcp.server.resources import watching
from dbmcp.server.resources.configured import Configured
from dbmcp.server.resources.databases import Databases
from dbmcp.server.resources.exports import Exports
from dbmcp.server.resources.folder import Folder
from dbmcp.server.resources.handler import Handler, Template, bad_cursor, position, unknown
from dbmcp.server.resources.packages import Packages
from dbmcp.server.resources.result_page import ResultPage
from dbmcp.settings.model import Caller
from dbmcp.sources.change_feed import Change

PAGE = 50

log = logging.getLogger(__name__)


class ResourceRegistry:
    def __init__(self, dispatcher: Dispatcher, earlier: "ResourceRegistry | None" = None) -> None:
        """The `earlier` one is that of the settings before a reload."""
        settings, changes = dispatcher.settings, dispatcher.changes
        self._settings = settings
        self._options = options = settings.options
        self._sources = dispatcher.sources
        self._changes = changes
        self._watching: asyncio.Future[None] | None = None
        self._is_replaced = threading.Event()
        self._configured: Configured = Configured(
            settings.file_resources, self._private, earlier._configured if earlier else None
        )
        self._folder = self._folder_at(options.files) if options.files else None
        self._packages: Packages = earlier._packages if earlier else Packages(changes)
        descriptors = None
        if options.resources:
            from dbmcp.server.resources.descriptors import Descriptors

            descriptors = Descriptors(options.resources, self._private)
        self._databases = Databases(dispatcher)
        handlers = (self._configured, self._databases, descriptors, self._packages, self._folder, ResultPage())
        self._handlers: list[Handler] = [handler for handler in handlers if handler]
        if settings.http and options.export_dir:
            self._handlers.append(Exports(options.export_dir))

    def _private(self) -> list[Path]:
        files = [self._options.config, self._options.audit_log, *(each.driver.file for each in self._sources.all())]
        return [file for file in files if file]

    def _folder_at(self, root: Path) -> Folder:
        """A folder is not picked file by file, so it may hold what the tools show only in part."""
        settings = self._settings
        has_limited = self._has_limited_callers()
        knowledge: list[Path] = []
        data_dirs: list[Path] = []
        for options in (settings.options, *(source.options for source in settings.sources)):
            if has_limited or options.allow_tables or options.deny_tables or options.mask:
                knowledge += filter(None, (options.notes, options.dbt))
                data_dirs += options.data_dirs
        # An export can hold rows of a source that another token may not see.
        exports = settings.options.export_dir if has_limited else None
        return Folder(root, lambda: [*self._private(), *knowledge], exports, data_dirs)

    def _has_limited_callers(self) -> bool:
        if not (http := self._settings.http):
            return False
        return any(each.sources is not None or has_own_rights(each) for each in http.callers)

    def _open_to(self, caller: Caller) -> list[Handler]:
        return [handler for handler in self._handlers if caller.files or not handler.holds_files]

    def _handler(self, uri: str, caller: Caller) -> Handler:
        for handler in self._open_to(caller):
            if handler.claims(uri):
                return handler
        raise unknown(uri)

    async def page(self, caller: Caller, cursor: str | None) -> tuple[list[Resource], str | None]:
        first, after = self._read_cursor(cursor)
        found: list[tuple[str, Resource]] = []
        for place, handler in list(enumerate(self._open_to(caller)))[position(first) :]:
            if len(found) <= PAGE:
                listed = await handler.page(caller, after, PAGE + 1 - len(found))
                found += [(f"{place}:{at}", each) for at, each in listed]
            after = ""
        more = None
        if len(found) > PAGE:
            more = base64.urlsafe_b64encode(found[PAGE - 1][0].encode()).decode()
        shown = []
        for at, resource in found[:PAGE]:
            # A configured resource takes its URI from a file of the folder.
            if at.startswith("0:") or not (caller.files and self._configured.claims(resource.uri)):
                shown.append(resource)
        return shown, more

    @staticmethod
    def _read_cursor(cursor: str | None) -> tuple[str, str]:
        """The place of the handler to begin with, and the position within it."""
        if not cursor:
            return "", ""
        try:
            first, colon, after = base64.urlsafe_b64decode(cursor).decode().partition(":")
        except ValueError:
            raise bad_cursor() from None
        if not colon:
            raise bad_cursor()
        return first, after

    def templates(self, caller: Caller) -> list[Template]:
        return [template for handler in self._open_to(caller) for template in handler.templates(caller)]

    async def read(self, uri: str, caller: Caller) -> Content:
        audit = AuditEntry(self._settings, "resources/read", caller)
        audit.fields["uri"] = uri.partition("?")[0]
        try:
            content = await self._handler(uri, caller).read(uri, caller, audit)
        except BaseException as raised:
            raise failure(audit, raised) from None
        audit.finish("ok")
        return content

    async def complete(
        self, template: str, argument: str, value: str, given: Mapping[str, str], caller: Caller
    ) -> list[str]:
        with suppress(DbmcpError):
            return await self._handler(template, caller).complete(argument, value, given, template, caller)
        return []

    async def as_seen(self, change: Change, uris: Iterable[str], caller: Caller) -> tuple[list[str], bool]:
        """Which of these URIs a change concerns for the caller, and whether it concerns the list."""
        about = [uri for uri in uris if self.is_about(change, uri, caller)]
        if change.source in change.topics and not change.tools_changed:
            return await self._databases.as_seen(change, about, caller)
        return about, change.list_changed

    def is_about(self, change: Change, uri: str, caller: Caller) -> bool:
        with suppress(DbmcpError):
            return not change.topics.isdisjoint(self._handler(uri, caller).topics(uri, caller))
        return False

    async def start_watching(self) -> None:
        """Not at the start, which a large folder would slow, but when a client first shows interest."""
        if not self._watching:
            self._watching = asyncio.ensure_future(asyncio.to_thread(self._watch))
        await asyncio.shield(self._watching)

    async def watch_in_place_of(self, earlier: "ResourceRegistry") -> None:
        if earlier._watching:
            await self.start_watching()
        earlier._is_replaced.set()

    def _watch(self) -> None:
        self._packages.providers()
        watch = partial(watching.watch, until=self._is_replaced)
        if folder := self._folder:
            watch(
                [folder.root],
                self._changes,
                recursive=True,
                matters=folder.is_served,
                is_listed=lambda _, moved: moved,
            )
        if modules := self._options.resources:
            watch(
                [modules.resolve()],
                self._changes,
                recursive=True,
                matters=lambda _: True,
                # A module that is moved in brings its descriptors with no event of their own.
                is_listed=lambda path, moved: path.name.lower().endswith(".meta.json") or (moved and not path.suffix),
            )
        if paths := self._configured.paths:
            parents = {path.parent for path in paths}
            watch(parents, self._changes, recursive=False, matters=paths.__contains__, is_listed=lambda *_: False)
