"""The link by which a caller over HTTP reads an export, whose path means nothing on their machine.

Callers can share the export folder. So a link is signed for one caller's rights, and for one writing of the file.
"""

import hmac
import os
import secrets
from pathlib import Path
from urllib.parse import quote

from dbmcp.gate.request import Answer
from dbmcp.results.store import MEGABYTE
from dbmcp.server.reply import Link
from dbmcp.settings.model import Caller

PREFIX = "export:///"
MAX_BYTES = 25 * MEGABYTE  # A resource is one message, which both ends hold in memory several times over.
MIME_TYPES = {
    ".csv": "text/csv",
    ".jsonl": "application/jsonl",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".parquet": "application/vnd.apache.parquet",
}

_KEY = secrets.token_bytes(32)


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns:x}-{status.st_size:x}"


def uri_for(caller: Caller, name: str, stamp: str) -> str:
    sources = None if caller.sources is None else sorted(caller.sources)
    signed = (caller.identity, sources, caller.role, caller.settings, name, stamp)
    signature = hmac.digest(_KEY, ascii(signed).encode(), "sha256")[:16].hex()
    return f"{PREFIX}{signature}/{stamp}/{quote(name, errors='replace')}"


def add_link(answer: Answer, path: Path, caller: Caller) -> Link | None:
    """Gives the answer the file's `uri`, or the reason why it has none."""
    try:
        status = path.stat()
    except OSError as error:
        answer["linkUnavailable"] = f"The file cannot be read: {error.strerror}."
        return None
    if status.st_size > MAX_BYTES:
        answer["linkUnavailable"] = f"It is over {MAX_BYTES // MEGABYTE} MB. Export fewer rows at a time, or .parquet."
        return None
    uri = answer["uri"] = uri_for(caller, path.name, stamp_of(status))
    return Link(uri, path.name, MIME_TYPES[path.suffix.lower()], status.st_size)
