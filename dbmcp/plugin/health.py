"""The optional part that gives health checks."""

from dbmcp.engine.health import CannotLook, Checkup, Finding, Findings, Severity, Unseen, amount, spelling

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
