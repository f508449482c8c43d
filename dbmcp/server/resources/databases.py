"""The resources of databases: schemas, tables and queries under `db://`, and collections under a driver's scheme."""

import asyncio
import logging
import re
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from urllib.parse import parse_qsl, quote, unquote

import orjson

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.engine.driver import DocumentDriver
from dbmcp.engine.resources import Content, Resource
from dbmcp.errors import ConnectionLost, DbmcpError, InvalidArgument
from dbmcp.features.documents import describe_collection
from dbmcp.features.query import run_query
from dbmcp.gate.audit import AuditEntry
from dbmcp.gate.client import Client
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.server.dispatcher import Dispatcher, run
from dbmcp.server.reply import with_rows_last
from dbmcp.server.resources import contents
from dbmcp.server.resources.handler import Handler, Page, Template, position, unknown
from dbmcp.server.resources.schema_changes import SeenChange
from dbmcp.settings.model import Caller
from dbmcp.sources.catalog_cache import CatalogCache
from dbmcp.sources.change_feed import Change
from dbmcp.sources.registry import driver_classes
from dbmcp.sources.source import Source

_JSON = "application/json"
_CONNECT_WAIT_SECONDS = 1.5  # How long a list waits for a source that has not answered yet.
_POLL_SECONDS = 0.05

log = logging.getLogger(__name__)


class Databases(Handler):
    holds_files = False

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._changes = dispatcher.changes
        self._loading: dict[CatalogCache, tuple[asyncio.Task[Catalog | None], threading.Event]] = {}
        self._missed: set[Source] = set()  # Those that a list went without, and that no list waits for again.

    def claims(self, uri: str) -> bool:
        return uri.lower().startswith(("db://", _collection_prefix()))

    def templates(self, caller: Caller) -> list[Template]:
        sources = self._dispatcher.sources.visible(caller)
        choice = "{?source}" if len(sources) > 1 else ""
        kinds = {source.holds_documents for source in sources} or (
            {False, True} if self._dispatcher.settings.is_deferred else set()
        )
        about_table = "A table's columns, keys, row count and five rows."
        tables = [
            Template(f"db://table/{{schema}}/{{table}}{choice}", "table", about_table, _JSON),
            Template(f"db://table/{{table}}{choice}", "table by name", about_table, _JSON),
            Template(
                f"db://query/{{query}}{choice}", "query", "The rows of a saved query, or of URL-encoded SQL.", _JSON
            ),
        ]
        collections = [
            Template(
                f"{_collection_prefix()}{{collection}}{choice}",
                "collection",
                "A collection's fields and indexes.",
                _JSON,
            )
        ]
        return (tables if False in kinds else []) + (collections if True in kinds else [])

    async def page(self, caller: Caller, after: str, count: int) -> Page:
        sources = list(self._dispatcher.sources.visible(caller))
        first, _, offset = after.partition(".")
        start, skip = position(first), position(offset)
        catalogs = await asyncio.gather(*(self._catalog(source, caller) for source in sources[start:]))
        page: Page = []
        for place, catalog in enumerate(catalogs, start):
            source = sources[place]
            choice = f"?source={quote(source.name)}" if len(sources) > 1 else ""
            fixed = self._fixed(source, caller, choice)
            tables = catalog.tables if catalog else []
            for index in range(skip, min(len(fixed) + len(tables), skip + count - len(page))):
                resource = fixed[index] if index < len(fixed) else _listed(source, tables[index - len(fixed)], choice)
                page.append((f"{place}.{index + 1}", resource))
            skip = 0
        return page

    def _fixed(self, source: Source, caller: Caller, choice: str) -> list[Resource]:
        name = f"{source.name} schema" if choice else "schema"
        about = source.description or "The tables, their columns and their relationships."
        return [Resource(f"db://schema/overview{choice}", name, description=about, mime_type=_JSON)] + [
            Resource(f"db://query/{tool.name}{choice}", tool.name, description=tool.description, mime_type=_JSON)
            for tool in self._saved(caller).values()
            if tool.source == source.name and not any(argument.required for argument in tool.arguments)
        ]

    def _saved(self, caller: Caller) -> dict[str, Tool]:
        return {
            name: tool
            for name, tool in self._dispatcher.tools.offered(caller).items()
            if tool.sql and tool.changes == "nothing"
        }

    async def _catalog(self, source: Source, caller: Caller) -> Catalog | None:
        """None if the source is down. It is then read in the background, and the list is announced when it is back."""
        catalogs = source.catalogs_for(caller)
        if catalog := catalogs.cached():
            return catalog
        if catalogs not in self._loading:
            connected = threading.Event()
            self._loading[catalogs] = asyncio.create_task(self._load(source, caller, catalogs, connected)), connected
        task, connected = self._loading[catalogs]
        await asyncio.wait([task], timeout=_POLL_SECONDS if source in self._missed else _CONNECT_WAIT_SECONDS)
        if not task.done() and not connected.is_set():
            self._missed.add(source)
            return None
        return await asyncio.shield(task)

    async def _load(
        self, source: Source, caller: Caller, catalogs: CatalogCache, connected: threading.Event
    ) -> Catalog | None:
        call = source.new_call()

        def read_catalog() -> Catalog:
            with source.lease(call, source.mode_for(caller), caller) as lease:
                connected.set()
                return catalogs.get(call, lease.connection)

        def work() -> Catalog:
            try:
                return read_catalog()
            except ConnectionLost:
                return read_catalog()

        try:
            catalog = await call.run(work)
        except Exception as error:
            log.warning(
                "The tables of %s are not listed: %s",
                source.name,
                error if isinstance(error, DbmcpError) else type(error),
            )
            return None
        finally:
            del self._loading[catalogs]
        if source in self._missed:
            self._missed.discard(source)
            self._changes.publish(Change(frozenset(), True, source.name))
        return catalog

    async def read(self, uri: str, caller: Caller, audit: AuditEntry) -> Content:
        kind, names, options = _parts(uri)
        saved = None
        if kind == "query":
            saved = self._saved(caller).get(names[0]) if names else None
            _note_query(audit, names, saved)
        named = options.pop("source", None)
        source = self._dispatcher.sources.find(caller, named or (saved.source if saved else None))
        audit.note_source(source)
        if saved and saved.source == source.name:
            audit.fields["sql"] = saved.sql
            tool, given = saved, dict[str, str]()
        else:
            tool, given = _tool_for(uri, kind, names, source)
        prepared = self._dispatcher.prepare_on(source, tool, options | given, caller, Client(), audit)
        outcome = await prepared.request.call.run(lambda: run(prepared))
        answer = with_rows_last(outcome.answer)
        audit.rows = answer.get("rowCount") if kind == "query" else None
        return Content(orjson.dumps(answer).decode(), _JSON)

    async def complete(
        self, argument: str, value: str, given: Mapping[str, str], template: str, caller: Caller
    ) -> list[str]:
        visible = self._dispatcher.sources.visible(caller)
        if argument == "source":
            names = [source.name for source in visible]
        elif argument == "query":
            names = list(self._saved(caller))
        else:
            tables = await self._tables(_sources_meant(visible, given, template), caller)
            names = _table_names(tables, argument, given.get("schema", ""))
        return _completions(value, names)

    async def _tables(self, sources: Sequence[Source], caller: Caller) -> list[Table]:
        catalogs = await asyncio.gather(*(self._catalog(source, caller) for source in sources))
        return [table for catalog in catalogs if catalog for table in catalog.tables]

    async def as_seen(self, change: Change, uris: Sequence[str], caller: Caller) -> tuple[list[str], bool]:
        """Of a change to a source: which of these URIs it concerns for the caller, and whether it concerns the list."""
        source = self._dispatcher.sources.find(caller, change.source)
        if caller.role is None and not source.visibility.active:
            return list(uris), change.list_changed
        catalogs = source.catalogs_for(caller)
        before = catalogs.before_change
        if not before and not uris:
            return [], change.list_changed
        after = await self._catalog(source, caller)
        if after and not catalogs.cached():  # That reading had begun before the change.
            after = await self._catalog(source, caller)
        seen = SeenChange(before, after, change.words)
        if seen.is_empty:
            return [], False
        return [uri for uri in uris if _is_concerned(uri, seen)], change.list_changed

    def topics(self, uri: str, caller: Caller) -> set[Hashable]:
        kind, names, options = _parts(uri)
        saved = self._saved(caller).get("/".join(names)) if kind == "query" else None
        return {self._dispatcher.sources.find(caller, options.get("source") or (saved and saved.source)).name}


@cache
def _collection_prefix() -> str:
    """The URIs of all document stores begin alike, in the way of the first driver that declares one."""
    declared = (kind.collection_uri_prefix for kind in driver_classes() if issubclass(kind, DocumentDriver))
    return next(filter(None, declared), "db://collection/")


def _note_query(audit: AuditEntry, names: Sequence[str], saved: Tool | None) -> None:
    if not saved:
        audit.fields["sql"] = "/".join(names)
    audit.fields["uri"] = f"db://query/{saved.name if saved else ''}"  # The rest holds SQL or parameters.


def _sources_meant(sources: Sequence[Source], given: Mapping[str, str], template: str) -> list[Source]:
    named = [source for source in sources if given.get("source", source.name) == source.name]
    return [source for source in named if source.holds_documents == template.startswith(_collection_prefix())]


def _table_names(tables: Sequence[Table], argument: str, schema: str) -> list[str]:
    """The names of their schemas, if the argument asks for one, or else of the tables in the given schema."""
    if argument == "schema":
        return [table.schema for table in tables]
    wanted = schema.lower()
    return [table.name for table in tables if wanted in ("", table.schema.lower())]


def _completions(value: str, names: Sequence[str]) -> list[str]:
    """The names that begin with the value, or failing that, those that hold it."""
    typed = value.lower()
    distinct = dict.fromkeys(names)
    beginning = [name for name in distinct if name.lower().startswith(typed)]
    return beginning or [name for name in distinct if typed in name.lower()]


def _tool_for(uri: str, kind: str, names: list[str], source: Source) -> tuple[Tool, dict[str, str]]:
    """The tool that gives a URI's content, and the arguments that its path stands for."""
    if kind == "schema" and names in ([], ["overview"]):
        return _reading(contents.overview), {}
    if source.holds_documents:
        if kind == "collection" and names:
            return describe_collection.TOOL, {"collection": "/".join(names)}
    elif kind == "table" and len(names) in (1, 2):
        return _reading(lambda request: contents.table(request, _table_name(names))), {}
    elif kind == "query" and names:
        return run_query.TOOL, {"sql": _sql(names)}
    raise unknown(uri)


def _table_name(parts: Sequence[str]) -> str:
    if len(parts) == 1:
        return parts[0]
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def _is_concerned(uri: str, seen: SeenChange) -> bool:
    kind, names, _ = _parts(uri)
    return kind != "table" or seen.concerns(_table_name(names))


def _reading(run: Callable[[Request], Answer]) -> Tool:
    return Tool("This resource", "", [], run)


def _parts(uri: str) -> tuple[str, list[str], dict[str, str]]:
    path, _, query = uri.partition("://")[2].partition("?")
    kind, *names = path.rstrip("/").split("/")
    if kind.lower() == "query" and not re.search(r"(?i)\s|%(20|0a|09)", path):
        names = [name.replace("+", " ") for name in names]  # With no other space in it, the SQL is form-encoded.
    return (
        "collection" if uri.lower().startswith(_collection_prefix()) else kind.lower(),
        list(map(unquote, names)),
        dict(parse_qsl(query, keep_blank_values=True)),
    )


def _sql(names: list[str]) -> str:
    sql = "/".join(names)
    if re.fullmatch(r"[\w.\-]+", sql):
        raise InvalidArgument(f"There is no saved read called {sql[:100]}.", "resources/list shows the saved queries.")
    return sql


def _listed(source: Source, table: Table, choice: str) -> Resource:
    if source.holds_documents:
        return Resource(f"{_collection_prefix()}{quote(table.name, safe='')}{choice}", table.name, mime_type=_JSON)
    path = "/".join(quote(part, safe="") for part in table.key if part)
    name = ".".join(filter(None, table.key))
    return Resource(f"db://table/{path}{choice}", name, description=table.comment, mime_type=_JSON)
