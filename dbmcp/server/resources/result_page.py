"""The MCP App of show_result: one page that holds its own style and script, and no data."""

from collections.abc import Hashable
from importlib.resources import files

from dbmcp.engine.resources import Content, Resource
from dbmcp.features.charts.show_result import PAGE_URI
from dbmcp.gate.audit import AuditEntry
from dbmcp.server.resources.handler import Handler, Page
from dbmcp.settings.model import Caller

EXTENSION = "io.modelcontextprotocol/ui"
MIME_TYPE = "text/html;profile=mcp-app"
RESOURCE = Resource(uri=PAGE_URI, name="result", description="The page of show_result.", mime_type=MIME_TYPE)

_SCRIPTS = ("host.js", "rows.js", "view.js")


class ResultPage(Handler):
    holds_files = False

    def claims(self, uri: str) -> bool:
        return uri == PAGE_URI

    async def page(self, caller: Caller, after: str, count: int) -> Page:
        """The server lists it only for a client that can show it."""
        return []

    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content:
        html = _part("page.html").replace("/* style */", _part("page.css"))
        return Content(html.replace("/* script */", "".join(map(_part, _SCRIPTS))), MIME_TYPE)

    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        return set()


def _part(name: str) -> str:
    return (files("dbmcp.server.resources") / "page" / name).read_text(encoding="utf-8")
