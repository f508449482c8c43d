"""What a planner expects a statement to cost."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dbmcp.sql.parameters import Query


class CostStep(NamedTuple):
    """One step of a plan. The costs of a plan's steps add up to that of the statement."""

    name: str  # Such as "Seq Scan". It holds no name and no value from the database.
    tables: Sequence[str]  # The names or aliases of those that it works on.
    cost: float


Fetch = Callable[[Query], Sequence[Sequence[Any]]]  # Gives all the rows of a query, in one round trip.
Estimate = Callable[[int | None], Sequence[CostStep]]  # The steps for taking so many of the rows, or all.
