"""list_collections: the collections of a document store."""

from dbmcp.engine.driver import DocumentDriver
from dbmcp.features.documents.answers import PAGE_KEYS_BYTES
from dbmcp.gate.arguments import Argument
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.tool import Tool
from dbmcp.results.page import fitting
from dbmcp.sources.catalog_cache import Fresh


def list_collections(request: Request) -> Answer:
    names = [table.name for table in request.catalog(fresh=Fresh.ALL).tables]
    offset = request.arguments["offset"] or 0
    shown = fitting(names[offset:], request.answer_bytes - PAGE_KEYS_BYTES)
    if offset + len(shown) < len(names):
        return {"collections": shown, "truncated": True, "nextOffset": offset + len(shown)}
    return {"collections": shown}


TOOL = Tool(
    "list_collections",
    "List the collections.",
    [Argument("offset", "integer", minimum=0, listed=False)],
    list_collections,
    serves=DocumentDriver,
)
