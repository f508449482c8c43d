"""Writes the messages of a tool's call."""

import base64
import json
from typing import Any

import orjson

from dbmcp import __version__
from dbmcp.server.reply import Reply

SERVER_NAME = "dbmcp"

_META = {"io.modelcontextprotocol/serverInfo": {"name": SERVER_NAME, "version": __version__}}


def call_result(reply: Reply, *, modern: bool, takes_links: bool = False) -> dict[str, Any]:
    """The `result` of tools/call."""
    content: list[dict[str, Any]] = [{"text": reply.text, "type": "text"}]
    for image in reply.images:
        content.append({"data": base64.b64encode(image.data).decode(), "mimeType": image.mime_type, "type": "image"})
    if takes_links and reply.link:
        uri, name, mime_type, size = reply.link
        content.append({"uri": uri, "name": name, "mimeType": mime_type, "size": size, "type": "resource_link"})
    result = {"content": content, "isError": reply.is_error}
    return {"_meta": _META, **result, "resultType": "complete"} if modern else result


def input_required(requests: dict[str, Any], state: str) -> dict[str, Any]:
    """The `result` of a call that the client must send again, with its answers to these requests."""
    return {"_meta": _META, "resultType": "input_required", "inputRequests": requests, "requestState": state}


def response(request_id: int | str, result: dict[str, Any]) -> bytes:
    # orjson takes no integer beyond 64 bits.
    written_id = orjson.dumps(request_id) if isinstance(request_id, str) else b"%d" % request_id
    return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (written_id, orjson.dumps(result))


def request(request_id: str, method: str, params: dict[str, Any]) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}).encode()


def notification(method: str, params: dict[str, Any]) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode()
