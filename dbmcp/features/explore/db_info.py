"""db_info: a source's engine, mode, limits and schemas, or the list of sources."""

from collections.abc import Sequence

from dbmcp.engine.driver import Driver
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.results.page import fitting
from dbmcp.results.values import size
from dbmcp.settings.model import LOCAL_CALLER, Caller
from dbmcp.sources.source import Source

_SCHEMAS_KEY_BYTES = 43


def db_info(request: Request) -> Answer:
    source, options = request.source, request.options
    with request.lease() as lease:
        with lease.connection.reading(request.call.remaining_ms()):
            info = lease.connection.info()
            locks = lease.connection.read_only_enforced_by
            is_pooled = lease.connection.is_pooled
        catalog = request.catalog(lease.connection)
    schemas = catalog.schemas
    answer: Answer = {
        "driverId": source.driver.id,
        "serverVersion": info.version,
        "database": info.database,
        "accessMode": str(request.mode),
        "maxRows": options.max_rows,
        "timeoutMs": source.timeout_ms,
        "allowMulti": options.allow_multi,
        "connectionString": source.driver.redacted(),
        "readOnlyEnforcedBy": list(locks),
    }
    if request.caller is not LOCAL_CALLER:
        answer["caller"] = request.caller.name
    if request.caller.role is not None:
        answer["role"] = request.caller.role
    if is_pooled:
        answer["pooled"] = True
    if options.max_affected is not None:
        answer["maxAffected"] = options.max_affected
    answer["schemas"] = dict(fitting(schemas.items(), request.answer_bytes - size(answer) - _SCHEMAS_KEY_BYTES))
    if len(answer["schemas"]) < len(schemas):
        answer["truncated"] = True
    elif comments := catalog.schema_comments:
        shown = dict(fitting(comments.items(), request.answer_bytes - size(answer) - _SCHEMAS_KEY_BYTES))
        answer |= {"schemaComments": shown} | ({"truncated": True} if len(shown) < len(comments) else {})
    return answer


def list_sources(sources: Sequence[Source], caller: Caller) -> Answer:
    return {
        "sources": [
            {
                "name": source.name,
                "description": source.description,
                "driverId": source.driver.id,
                "accessMode": str(source.mode_for(caller)),
            }
            for source in sources
        ]
    }


TOOL = Tool(
    "db_info",
    "Show the database's engine, version, access mode, limits and schemas.",
    [],
    db_info,
    serves=Driver,
    across_sources=list_sources,
)
