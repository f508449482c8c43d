"""The objects that are no tables, and the SQL that defines things, as far as the caller may see them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.granted import GrantedCatalog
from dbmcp.catalog.model import Details, Table
from dbmcp.engine.objects import Ddl, ObjectReader, StoredObject, Unreadable
from dbmcp.errors import NotAvailable
from dbmcp.gate.redaction.masked_constants import without_constants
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


def visible_objects(reader: ObjectReader, catalog: Catalog, kinds: Sequence[str]) -> list[StoredObject]:
    """Those on the search path come first."""
    path = list(catalog.info.search_path)
    shown = [
        each._replace(comment=None) if each.comment and catalog.mentions_hidden(each.comment) else each
        for each in reader.objects(kinds)
        if _is_visible(each, catalog)
    ]

    def place(each: StoredObject) -> tuple[object, ...]:
        on_path = path.index(each.schema) if each.schema in path else len(path)
        return on_path, each.schema, each.name, each.table or (), each.arguments or ""

    return sorted(shown, key=place)


def _is_visible(stored: StoredObject, catalog: Catalog) -> bool:
    if not stored.is_granted and isinstance(catalog, GrantedCatalog):
        return False
    if stored.table and catalog.hides(stored.table):
        return False
    return not catalog.mentions_hidden(f"{stored.schema}.{stored.name} {stored.arguments or ''}")


def table_name(catalog: Catalog, stored: StoredObject) -> Answer:
    """The field that names the table to which an object belongs."""
    if not stored.table:
        return {}
    table = catalog.get(stored.table)
    return {"table": catalog.sql_name(table) if table else stored.table[1]}


def names_hidden(catalog: Catalog, text: str, own: Table | None = None) -> bool:
    """A table's `own` names may hold a hidden one, as `api_key_id` does, and its description shows them anyway."""
    tables = [own] if own else []
    if not catalog.withholds_from(text, tables):
        return False
    for name in (name for table in tables for name in (table.name, *(column.name for column in table.columns))):
        if catalog.mentions_hidden(name) and not any(map(catalog.is_hidden, catalog.namesakes(name))):
            text = re.sub(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", " ", text)
    return catalog.withholds_from(text, tables)


def table_ddl(request: Request, catalog: Catalog, table: Table, details: Details, max_bytes: int) -> Answer:
    """`ddl`, with `ddlLeftOut` if it is not whole, or else `ddlUnavailable`."""
    try:
        with object_reader(request) as reader:
            ddl = reader.ddl(catalog.as_stored.get(table.key, table))
    except NotAvailable as error:
        return {"ddlUnavailable": error.message}
    except Unreadable as reason:
        return {"ddlUnavailable": str(reason)}
    if any(names_hidden(catalog, statement, table) for statement in ddl.table):
        return {"ddlUnavailable": NAMES_HIDDEN}
    if not catalog.masked(table).isdisjoint(details.defaults.keys() - details.generated.keys()):
        return {"ddlUnavailable": "The definition holds the default of a masked column."}

    def has_constant(text: str) -> bool:
        return without_constants(text, request, catalog, table) != text

    def is_shown(statement: str) -> bool:
        return not names_hidden(catalog, statement, table) and not has_constant(statement)

    if any(map(has_constant, [*details.checks, *details.exclusions, details.definition or ""])):
        return {"ddlUnavailable": "The definition holds a constant that may be a value of a masked column."}
    others = [*ddl.additions, *(ddl.access if request.caller.role is None else ())]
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
