"""The objects that are no tables, and the SQL that defines things, as far as the caller may see them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dbmcp.access.view import CallerView
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Details, Table
from dbmcp.engine.objects import Ddl, ObjectReader, StoredObject, Unreadable
from dbmcp.errors import NotAvailable
from dbmcp.gate.request import Answer, Request, sql_connection
from dbmcp.results.page import fitting
from dbmcp.results.values import size

NAMES_HIDDEN = "The definition names a table or a column that is not available."


@contextmanager
def object_reader(request: Request) -> Iterator[ObjectReader]:
    with request.lease() as lease:
        connection = sql_connection(lease)
        with connection.reading_catalog(request.call.remaining_ms()):
            yield connection.object_reader()


def visible_objects(reader: ObjectReader, view: CallerView, kinds: Sequence[str]) -> list[StoredObject]:
    """Those on the search path come first."""
    path = list(view.catalog.info.search_path)
    shown = [
        each._replace(comment=None) if each.comment and view.mentions_hidden(each.comment) else each
        for each in reader.objects(kinds)
        if view.shows_object(each)
    ]

    def place(each: StoredObject) -> tuple[object, ...]:
        on_path = path.index(each.schema) if each.schema in path else len(path)
        return on_path, each.schema, each.name, each.table or (), each.arguments or ""

    return sorted(shown, key=place)


def table_name(catalog: Catalog, stored: StoredObject) -> Answer:
    """The field that names the table to which an object belongs."""
    if not stored.table:
        return {}
    table = catalog.get(stored.table)
    return {"table": catalog.sql_name(table) if table else stored.table[1]}


def table_ddl(request: Request, view: CallerView, table: Table, details: Details, max_bytes: int) -> Answer:
    """`ddl`, with `ddlLeftOut` if it is not whole, or else `ddlUnavailable`."""
    try:
        with object_reader(request) as reader:
            ddl = reader.ddl(view.catalog.as_stored.get(table.key, table))
    except NotAvailable as error:
        return {"ddlUnavailable": error.message}
    except Unreadable as reason:
        return {"ddlUnavailable": str(reason)}
    if any(view.withholds_definition(statement, table) for statement in ddl.table):
        return {"ddlUnavailable": NAMES_HIDDEN}
    if not view.masks(table).keys().isdisjoint(details.defaults.keys() - details.generated.keys()):
        return {"ddlUnavailable": "The definition holds the default of a masked column."}

    def has_constant(text: str) -> bool:
        return view.without_constants(text, table) != text

    def is_shown(statement: str) -> bool:
        return not view.withholds_definition(statement, table) and not has_constant(statement)

    if any(map(has_constant, [*details.checks, *details.exclusions, details.definition or ""])):
        return {"ddlUnavailable": "The definition holds a constant that may be a value of a masked column."}
    others = [*ddl.additions, *(() if view.has_role else ddl.access)]
    shown = [*ddl.table, *filter(is_shown, others)]
    return _ddl_answer(ddl, shown, max_bytes)


def _ddl_answer(ddl: Ddl, shown: list[str], max_bytes: int) -> Answer:
    """As many of the `shown` statements as fit, with a count of those left out."""
    statements = fitting(map(terminated, shown), max_bytes)
    if len(statements) < len(ddl.table):
        return {"ddlUnavailable": f"It takes {size(shown)} bytes, which --max-bytes leaves no room for."}
    left_out = {
        "withheld": len(ddl.table) + len(ddl.additions) + len(ddl.access) - len(shown),
        "tooLong": len(shown) - len(statements),
    }
    counts = {reason: count for reason, count in left_out.items() if count}
    return {"ddl": "\n".join(statements)} | ({"ddlLeftOut": counts} if counts else {})


def terminated(statement: str) -> str:
    """With a semicolon, which a comment on its last line must not swallow."""
    statement = statement.strip().removesuffix(";")
    return f"{statement}\n;" if "--" in statement.rpartition("\n")[2] else f"{statement};"
