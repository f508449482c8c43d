"""describe_collection: a collection's fields, from a sample, and its indexes."""

from dbmcp.engine.driver import DocumentDriver
from dbmcp.features.documents.answers import COLLECTION, PAGE_KEYS_BYTES
from dbmcp.gate.arguments import Argument
from dbmcp.gate.documents import open_collection
from dbmcp.gate.request import Answer, Request
from dbmcp.gate.table_knowledge import known_of
from dbmcp.gate.tool import Tool
from dbmcp.results.page import fitting
from dbmcp.results.values import size

MAX_SAMPLE = 1000


def describe_collection(request: Request) -> Answer:
    sample_size = min(request.arguments["sampleSize"], MAX_SAMPLE)
    with open_collection(request, request.arguments["collection"], []) as (connection, name):
        answer = connection.describe(name, sample_size=sample_size, timeout_ms=request.call.remaining_ms())
    if request.source.notebook and (table := (catalog := request.catalog()).lookup(None, name)):
        answer |= known_of(request, catalog, table, request.answer_bytes // 4)
    fields = fitting(answer["fields"], request.answer_bytes - size(answer | {"fields": []}) - PAGE_KEYS_BYTES)
    if len(fields) < len(answer["fields"]):
        return answer | {"fields": fields, "truncated": True}
    return answer


TOOL = Tool(
    "describe_collection",
    "Show a collection's fields, from a sample of its documents, and its indexes.",
    [COLLECTION, Argument("sampleSize", "integer", default=50, minimum=1)],
    describe_collection,
    serves=DocumentDriver,
)
