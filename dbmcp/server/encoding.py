"""The one encoder of a tool's reply, which the fast lane and the SDK's handler share."""

import base64
from typing import Any

from dbmcp import __version__
from dbmcp.server.reply import Reply

SERVER_NAME = "dbmcp"

_META = {"io.modelcontextprotocol/serverInfo": {"name": SERVER_NAME, "version": __version__}}


def call_result(reply: Reply, *, modern: bool) -> dict[str, Any]:
    """The `result` of tools/call, with its keys in the order in which the SDK writes them."""
    content = [{"text": reply.text, "type": "text"}]
    for image in reply.images:
        content.append({"data": base64.b64encode(image.data).decode(), "mimeType": image.mime_type, "type": "image"})
    result = {"content": content, "isError": reply.is_error}
    return {"_meta": _META, **result, "resultType": "complete"} if modern else result
