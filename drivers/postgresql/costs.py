"""A plan's cost for its first rows, as PostgreSQL itself reckons that of a LIMIT."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dbmcp.plugin import Query
from dbmcp.plugin.costs import CostStep, Estimate, Fetch

from .error_places import FOR_ITS_COST
from .values import parameter_text

_Node = Mapping[str, Any]

_ROUNDING = 0.01
_TAKES_AN_ARRAY = re.compile(r"(?i)\b(any|all|some)\s*\(\s*\Z")


def estimate(query: Query, fetch: Fetch) -> Estimate:
    ((answer,),) = fetch(_with_arrays_as_text(query).prefixed(FOR_ITS_COST))
    # A rule can make several statements of one, and some of them have no plan.
    roots = [each["Plan"] for each in json.loads(answer) if isinstance(each, dict)]

    def steps(rows: int | None) -> Sequence[CostStep]:
        return [step for root in roots for step in _steps(root, _share_of(root, rows))]

    return steps


def _with_arrays_as_text(query: Query) -> Query:
    """This spares the round trips that ask whether a list stands for an array or for JSON."""
    values = list(query.values)
    for before, slot in zip(query.parts, query.slots, strict=False):
        if isinstance(values[slot], list) and _TAKES_AN_ARRAY.search(before):
            values[slot] = parameter_text(values[slot])
    return replace(query, values=values)


def _share_of(root: _Node, rows: int | None) -> float:
    return 1 if rows is None or rows >= root["Plan Rows"] else rows / root["Plan Rows"]


def _cost(node: _Node, share: float) -> float:
    return float(node["Startup Cost"] + _running_cost(node) * share)


def _running_cost(node: _Node) -> float:
    return float(node["Total Cost"] - node["Startup Cost"])


def _steps(node: _Node, share: float) -> Iterator[CostStep]:
    """`share` is the part of its rows that is taken. A node's figures include those of its children."""
    children = [(child, _share_taken(node, child, share)) for child in node.get("Plans", ())]
    yield CostStep(_name(node), _tables(node), _cost(node, share) - sum(_cost(*each) for each in children))
    for child, taken in children:
        yield from _steps(child, taken)


def _share_taken(node: _Node, child: _Node, share: float) -> float:
    if child["Total Cost"] <= node["Startup Cost"] + _ROUNDING:  # It ends before the node's first row.
        return 1
    if node["Node Type"] == "Limit" and _running_cost(child):
        return (_cost(node, share) - float(child["Startup Cost"])) / _running_cost(child)
    return share


def _name(node: _Node) -> str:
    """A node bears the cost of running its subqueries again."""
    has_subquery = any(child["Parent Relationship"] == "SubPlan" for child in node.get("Plans", ()))
    return f"{node['Node Type']} with a subquery" if has_subquery else str(node["Node Type"])


def _tables(node: _Node) -> list[str]:
    if "Relation Name" in node:
        return [node["Relation Name"]]
    return [table for child in node.get("Plans", ()) for table in _tables(child)]
