"""What the database resources hold. Each is made of the tools' own functions, and so keeps to the same policy."""

from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.model import Table
from dbmcp.errors import Refused, SqlError, Timeout, TooLarge
from dbmcp.features.explore.describe_table import describe
from dbmcp.gate.own_read import own_read
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.samples import first_rows_sql
from dbmcp.gate.selection import within_selection
from dbmcp.results.page import fitting, read_page
from dbmcp.results.values import size

SAMPLE_ROWS = 5
_COUNTED_ROWS = 100_000  # Past this the engine's estimate stands for the count.
_TOO_LARGE = "The schema is too large to show whole. search_schema finds the tables for a question, with their joins."


def overview(request: Request) -> Answer:
    catalog = request.catalog()
    answer: Answer = {"database": catalog.info.database}
    if request.source.holds_documents:
        names = [table.name for table in catalog.tables]
        return answer | {
            "collections": (shown := fitting(names, request.answer_bytes - 200)),
            "truncated": len(shown) < len(names),
        }
    tables = fitting((_summary(catalog, table) for table in catalog.tables), request.answer_bytes)
    if len(tables) == len(catalog.tables):
        whole = answer | {"tables": tables, "relationships": _relationships(catalog)}
        if size(whole) <= request.answer_bytes:
            return whole
    answer |= {
        "tableCount": len(catalog.tables),
        "truncated": True,
        "hint": within_selection(_TOO_LARGE, request.options),
    }
    return answer | {"tables": fitting(map(catalog.sql_name, catalog.tables), request.answer_bytes - size(answer) - 20)}


def _summary(catalog: Catalog, table: Table) -> Answer:
    columns = [catalog.column_summary(table, column.name, column.type) for column in table.columns]
    summary = {"schema": table.schema, "name": table.name, "type": table.type, "columns": columns}
    return summary | ({"comment": table.comment} if table.comment else {})


def _relationships(catalog: Catalog) -> list[str]:
    return [
        catalog.join_condition(table, key.columns, target, key.references)
        for table in catalog.tables
        for key in table.foreign_keys
        if (target := catalog.get(key.target))
    ]


def table(request: Request, name: str) -> Answer:
    found, answer = describe(request, name, None, False, request.answer_bytes * 2 // 3)
    try:
        answer |= _sample(request, found, answer)
        if answer.get("rowEstimate", 0) > _COUNTED_ROWS:
            return answer | {"rowCount": answer["rowEstimate"], "rowCountEstimated": True}
        with own_read(request, f"SELECT count(*) FROM {request.catalog().quoted(found)}", 2) as result:
            return answer | {"rowCount": int(next(result.rows)[0])}
    except (Refused, SqlError, Timeout, TooLarge) as error:
        return answer | {"warning": f"Its rows could not be sampled or counted: {error.message[:200]}"}


def _sample(request: Request, found: Table, answer: Answer) -> Answer:
    described = {column["name"] for column in answer["columns"]}
    columns = [column for column in found.columns if column.name in described and column.in_star]
    # A page spends bytes on its list of columns, which is left out here.
    max_bytes = request.answer_bytes - size(answer) + size([{"name": column.name, "type": ""} for column in columns])
    max_rows = min(SAMPLE_ROWS, request.options.max_rows)
    sql = first_rows_sql(request, request.catalog(), found, columns, SAMPLE_ROWS)
    with own_read(request, sql, SAMPLE_ROWS + 1) as result:
        page = read_page(result, max_rows=max_rows, max_bytes=max_bytes, compact=False)
    return {"sampleRows": page["rows"]} | ({"sampleCut": page["cut"]} if "cut" in page else {})
