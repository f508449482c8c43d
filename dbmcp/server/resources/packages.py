"""The providers that other packages register under the entry point `dbmcp.resources`."""

import asyncio
import logging
import re
import threading
from collections.abc import Hashable
from importlib.metadata import entry_points

from dbmcp.engine.resources import Content, Resource, ResourceProvider
from dbmcp.errors import NotAvailable
from dbmcp.gate.audit import AuditEntry
from dbmcp.server.resources.handler import Handler, Page, numbered, unknown
from dbmcp.settings.model import Caller
from dbmcp.sources.change_feed import Change, ChangeFeed

_SCHEME = re.compile(r"https?|mcp-(?!system$)[a-z0-9+.\-]+")

log = logging.getLogger(__name__)


class Packages(Handler):
    def __init__(self, changes: ChangeFeed) -> None:
        self._changes = changes
        self._loaded: list[ResourceProvider] | None = None
        self._loading = threading.Lock()

    def providers(self) -> list[ResourceProvider]:
        with self._loading:
            if self._loaded is None:
                self._loaded = []
                for entry in entry_points(group="dbmcp.resources"):
                    try:
                        self._loaded.append(self._made(entry.load()))
                    except Exception as error:
                        log.warning("The resource provider %s is skipped: %s", entry.name, error)
            return self._loaded

    def _made(self, kind: type[ResourceProvider]) -> ResourceProvider:
        for scheme in kind.schemes:
            if not _SCHEME.fullmatch(scheme):
                raise ValueError(f"its scheme {scheme} is not http or https, or a free one that begins with mcp-")
        provider = kind()
        provider.watch(
            lambda uri: self._changes.publish(Change(frozenset({uri} if uri else ()), list_changed=uri is None))
        )
        return provider

    def claims(self, uri: str) -> bool:
        return bool(_SCHEME.fullmatch(_scheme(uri)))

    async def page(self, caller: Caller, after: str, count: int) -> Page:
        return numbered(await asyncio.to_thread(self._resources), after, count)

    def _resources(self) -> list[Resource]:
        found = []
        for provider in self.providers():
            try:
                for resource in provider.resources():
                    if _scheme(resource.uri) in provider.schemes:
                        found.append(resource)
                    else:
                        log.warning(
                            "%s lists a resource outside its schemes, which is skipped.", type(provider).__name__
                        )
            except Exception:
                log.exception("The resource provider %s cannot list.", type(provider).__name__)
        return found

    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content:
        return await asyncio.to_thread(self._content, uri)

    def _content(self, uri: str) -> Content:
        for provider in self.providers():
            if _scheme(uri) in provider.schemes:
                try:
                    return provider.read(uri)
                except NotAvailable:
                    continue
        raise unknown(uri)

    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        return {uri}


def _scheme(uri: str) -> str:
    return uri.partition(":")[0].lower()
