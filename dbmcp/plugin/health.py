"""The optional part that gives health checks."""

from dbmcp.engine.health import CannotLook, Checkup, Finding, Findings, Severity, Unseen, amount
from dbmcp.sql.names import spelling

__all__ = [
    "CannotLook",
    "Checkup",
    "Finding",
    "Findings",
    "Severity",
    "Unseen",
    "amount",
    "spelling",
]
