"""`export:///`: an export, for the caller who made it."""

import asyncio
import hmac
from collections.abc import Hashable
from pathlib import Path
from urllib.parse import unquote

from dbmcp.engine.resources import Content
from dbmcp.errors import NotAvailable
from dbmcp.gate.audit import AuditEntry
from dbmcp.gate.export_folder import folder_of
from dbmcp.server.export_links import MIME_TYPES, PREFIX, stamp_of, uri_for
from dbmcp.server.resources.handler import Handler, Page
from dbmcp.server.resources.opening import opened
from dbmcp.settings.model import Caller

_TEXTS = (".csv", ".jsonl")


class Exports(Handler):
    def __init__(self, export_dir: Path) -> None:
        self._export_dir = export_dir

    def claims(self, uri: str) -> bool:
        return uri.startswith(PREFIX)

    async def page(self, caller: Caller, after: str, count: int) -> Page:
        """Only the answer of export_query has the link."""
        return []

    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content:
        rest, _, quoted_name = uri.rpartition("/")
        stamp, name = rest.rpartition("/")[2], unquote(quoted_name)
        if not hmac.compare_digest(ascii(uri), ascii(uri_for(caller, name, stamp))):
            raise _no_such_export()
        data = await asyncio.to_thread(self._data, caller, name, stamp)
        suffix = Path(name).suffix.lower()
        return Content(data.decode() if suffix in _TEXTS else data, MIME_TYPES[suffix])

    def _data(self, caller: Caller, name: str, stamp: str) -> bytes:
        path = folder_of(caller, self._export_dir) / name
        with opened(lambda: path, name) as (file, status):
            if stamp_of(status) != stamp:
                raise _no_such_export()
            return file.read()

    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        return set()


def _no_such_export() -> NotAvailable:
    return NotAvailable(
        "There is no such export.",
        "A link is for the caller who made it, and ends with its file or at a restart. Export it again.",
    )
