"""The optional part that estimates a statement for --max-cost."""

from dbmcp.engine.costs import CostStep, Estimate, Fetch

__all__ = ["CostStep", "Estimate", "Fetch"]
