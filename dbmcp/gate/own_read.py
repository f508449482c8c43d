"""A read that dbmcp wrote itself takes the same road as the caller's."""

from collections.abc import Iterator
from contextlib import contextmanager

from dbmcp.gate.gate import open_gate
from dbmcp.gate.request import Request
from dbmcp.results.rows import Rows


@contextmanager
def own_read(request: Request, sql: str, limit: int) -> Iterator[Rows]:
    with open_gate(request, sql, None, reads_only=True) as gate, gate.read(gate.statements[0], limit) as result:
        yield result
