"""The line of `dbmcp check` that gives a scale for --max-cost."""

from collections.abc import Iterable
from contextlib import suppress

from dbmcp.catalog.model import Table
from dbmcp.errors import NotAvailable, Refused, SqlError, Unavailable
from dbmcp.gate.client import Client
from dbmcp.gate.costs import estimate_of, total
from dbmcp.gate.gate import open_gate
from dbmcp.gate.request import Request
from dbmcp.settings.model import Caller
from dbmcp.sources.call import Call
from dbmcp.sources.source import Source

_MOST_COUNTED = 5
_MOST_UNCOUNTED = 30


def about_cost(source: Source, call: Call, callers: Iterable[Caller]) -> list[str]:
    """Of the largest table that one of the callers can read."""
    if not source.driver.estimates_cost:
        return []
    costs: dict[str, float] = {}
    for caller in callers:
        with suppress(Unavailable):  # The login can enter only with a role.
            costs |= _costs(Request(source, caller, {}, call, Client()))
    if not costs:
        return []
    largest = max(costs, key=costs.__getitem__)
    line = f"Cost: reading all of the largest table, {largest}, is estimated at {round(costs[largest])}."
    max_cost = source.options.max_cost
    return [line if max_cost is None else f"{line} --max-cost allows {max_cost}."]


def _costs(request: Request) -> dict[str, float]:
    catalog, costs = request.catalog(), {}
    for table in _candidates(request):
        sql = f"SELECT * FROM {catalog.quoted(table)}"
        with suppress(NotAvailable, Refused, SqlError), open_gate(request, sql, None, reads_only=True) as gate:
            (admitted,) = gate.statements
            estimate = estimate_of(gate.connection, admitted.statement, admitted.query, admitted.span, gate.read_plan)
            if estimate:
                costs[table.name] = total(estimate(None))
    return costs


def _candidates(request: Request) -> list[Table]:
    """Those with the most rows, and those that the engine has not counted yet."""
    tables = [table for table in request.catalog().tables if not table.is_view]
    with request.lease() as lease, lease.connection.reading(request.call.remaining_ms()):
        rows = lease.connection.row_estimates()
    counted = sorted((table for table in tables if table.key in rows), key=lambda table: -rows[table.key])
    uncounted = [table for table in tables if table.key not in rows]
    return counted[:_MOST_COUNTED] + uncounted[:_MOST_UNCOUNTED]
