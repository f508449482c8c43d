"""The optional part that gives index advice its facts."""

from dbmcp.engine.indexing import IndexRules, NoPlanner, Plan, Planner, Proposal, Recorded, Spread, Statistics

__all__ = [
    "IndexRules",
    "NoPlanner",
    "Plan",
    "Planner",
    "Proposal",
    "Recorded",
    "Spread",
    "Statistics",
]
