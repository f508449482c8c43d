"""The optional part that tells what a write reaches, and counts the rows that it changed."""

from dbmcp.engine.writes import (
    SOME_TABLE,
    Capture,
    Change,
    Code,
    NotCaptured,
    Relation,
    RowWrite,
    SessionTotals,
    Tally,
    Written,
)

__all__ = [
    "SOME_TABLE",
    "Capture",
    "Change",
    "Code",
    "NotCaptured",
    "Relation",
    "RowWrite",
    "SessionTotals",
    "Tally",
    "Written",
]
