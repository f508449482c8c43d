"""list_tables: a page of the tables and views, or of another kind of object."""

from collections.abc import Collection, Iterable, Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.engine.objects import KINDS, StoredObject
from dbmcp.errors import did_you_mean
from dbmcp.gate.arguments import OFFSET, Argument
from dbmcp.gate.object_reading import object_reader, table_name, visible_objects
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.selection import within_selection
from dbmcp.gate.tool import Tool
from dbmcp.results.page import fitting
from dbmcp.sources.catalog_cache import Fresh

_PAGE_KEYS_BYTES = 130
_SCHEMAS_HINT = "db_info lists the schemas."


def list_tables(request: Request) -> Answer:
    wanted, kind = (request.arguments["schema"] or "").strip().strip('"`[]'), request.arguments["type"]
    return _objects(request, wanted, kind) if kind in KINDS else _tables(request, wanted, kind)


def _tables(request: Request, wanted: str, kind: str | None) -> Answer:
    catalog = request.catalog()
    tables = catalog.tables
    if wanted:
        if not _schemas_called(catalog.schemas, wanted):
            catalog = request.catalog(fresh=Fresh.NAMES)
        if not (schemas := _schemas_called(catalog.schemas, wanted)):
            hint = did_you_mean(wanted, catalog.schemas, within_selection(_SCHEMAS_HINT, request.options))
            return {"tables": [], "truncated": False, "hint": f"No table is in a schema of that name. {hint}".strip()}
        tables = [table for table in catalog.tables if table.schema in schemas]
    return _table_page(request, tables, kind)


def _table_page(request: Request, tables: Sequence[Table], kind: str | None) -> Answer:
    if kind:
        tables = [table for table in tables if table.type.endswith(kind)]
    offset = request.arguments["offset"] or 0
    entries = ({"schema": table.schema, "name": table.name, "type": table.type} for table in tables[offset:])
    answer = _page(request, entries, offset, len(tables), _files_left_out(request))
    hint = within_selection("search_schema finds tables in far fewer tokens.", request.options)
    if answer["truncated"] and hint:
        answer["hint"] = hint
    return answer


def _files_left_out(request: Request) -> Answer:
    counts = request.source.files.files_left_out() if request.source.files else {}
    return {"filesLeftOut": counts} if counts else {}


def _objects(request: Request, wanted: str, kind: str) -> Answer:
    catalog = request.catalog(fresh=Fresh.NAMES if request.hides_tables else Fresh.NOTHING)
    with object_reader(request) as reader:
        found = visible_objects(reader, request.view_of(catalog), [kind])
    if wanted:
        every = {each.schema for each in found}
        if not (schemas := _schemas_called(every, wanted)):
            hint = f"No {kind} is in a schema of that name. {did_you_mean(wanted, every)}"
            return {"tables": [], "truncated": False, "hint": hint.strip()}
        found = [each for each in found if each.schema in schemas]
    entries = _object_entries(catalog, found, kind)
    offset = request.arguments["offset"] or 0
    answer = _page(request, entries[offset:], offset, len(entries))
    if unlisted := sum(not each.listed for each in found):
        answer["fromExtensions"] = unlisted
    return answer


def _object_entries(catalog: Catalog, objects: Iterable[StoredObject], kind: str) -> list[Answer]:
    """A routine is listed once, with the number of its overloads."""
    entries: dict[object, Answer] = {}
    for each in objects:
        if not each.listed:
            continue
        key = (each.schema, each.name, each.table)
        if entry := entries.get(key):
            entry["overloads"] = entry.get("overloads", 1) + 1
        else:
            entries[key] = {"schema": each.schema, "name": each.name, "type": kind} | table_name(catalog, each)
    return list(entries.values())


def _page(request: Request, entries: Iterable[Answer], offset: int, count: int, extra: Answer | None = None) -> Answer:
    room = request.answer_bytes - _PAGE_KEYS_BYTES - (len(str(extra)) if extra else 0)
    shown = fitting(entries, room, at_least_one=True)
    answer: Answer = {"tables": shown, "truncated": offset + len(shown) < count, **(extra or {})}
    return answer | {"nextOffset": offset + len(shown)} if answer["truncated"] else answer


def _schemas_called(schemas: Collection[str], wanted: str) -> set[str]:
    """The schema of exactly that name, or else those of that name in any letter case."""
    return {wanted} if wanted in schemas else {name for name in schemas if name.lower() == wanted.lower()}


TOOL = Tool(
    "list_tables",
    "List tables and views. On a large database, prefer search_schema.",
    [Argument("schema", "string"), Argument("type", "string", choices=("table", "view", *KINDS)), OFFSET],
    list_tables,
)
