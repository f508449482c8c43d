"""describe_table's `usedBy`: what uses a table, or some of its columns."""

from collections.abc import Sequence

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Column, Table
from dbmcp.gate.request import Answer, Request, sql_connection
from dbmcp.results.page import fitting
from dbmcp.schema.reading import read_schema
from dbmcp.schema.screening import Screen
from dbmcp.schema.uses import CODE, Uses
from dbmcp.schema.wording import Names
from dbmcp.sources.catalog_cache import Fresh


def used_by(
    request: Request, catalog: Catalog, table: Table, chosen: Sequence[Column] | None, max_bytes: int
) -> Answer:
    """With `chosen` columns, only their users. An empty list is given only if it is certain."""
    with request.lease() as lease, lease.connection.reading(request.call.remaining_ms()):
        schema = read_schema(sql_connection(lease), request.source.driver.title, [table.name.lower()])
    if request.hides_tables:
        screen = Screen(request.view(fresh=Fresh.NAMES), schema.home)
        schema = schema.having([each for each in schema.objects if screen.shows(each, schema.home)])
    uses, names = Uses(schema.objects), Names(schema)
    columns = [column.name for column in chosen or table.columns]
    found = sorted(uses.of_table(table.key, columns), key=lambda use: (use.user.type not in CODE, *use.user[:3]))
    entries = []
    for user, used, has_star in found:
        if chosen and not used and not has_star:
            continue
        is_own = user.table_key == table.key
        name = catalog.spell(user.name) if is_own and user.name else names.of(user)
        entries.append({"type": user.type, "name": name, "columns": columns if has_star else used})
    answer: Answer = {"usedBy": fitting(entries, max_bytes, at_least_one=True)}
    if left_out := len(entries) - len(answer["usedBy"]):
        answer["usedByLeftOut"] = left_out
    if doubt := uses.doubt(schema.blind_spot):
        return (answer if entries else {}) | {"usedByUnknown": doubt}
    return answer
