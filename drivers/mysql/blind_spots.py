"""What a login with few rights cannot see on MySQL and MariaDB: triggers, and tables that refer to its own."""

from collections.abc import Sequence

from dbmcp.plugin import Table
from dbmcp.plugin.changes import Job, Layout, LiveRelation, NotCaptured, Pair, Rewrite, Sender, picker

from .writes import MySQLChanges


def watching_code(changes: MySQLChanges, job: Job) -> Sender:
    """Sends the write, and refuses it if the engine then ran any other."""

    def send(rewrite: Rewrite | None = None) -> int:
        start = changes.session_totals().writes
        affected = job.send(rewrite)
        if changes.session_totals().writes != start + 1:
            raise NotCaptured(
                "It runs code that writes: a view's function, or a trigger that cannot be read without the TRIGGER"
                " privilege."
            )
        return affected

    return send


def check_referrers(changes: MySQLChanges, layout: Layout) -> None:
    """The engine lists the foreign keys of those tables alone on which the login has a right."""
    if changes.may_hide_referrers(LiveRelation(Table(*layout.table), is_on_path=False), None):
        raise NotCaptured(
            "It or its undo may cascade to a table that cannot be seen without SELECT on the whole database."
        )


def may_cascade(layout: Layout, pairs: Sequence[Pair]) -> bool:
    """Whether a row was deleted, or would be by the undo, or one of its unique keys changed."""
    unique_of = picker([place for key in layout.unique for place in key])
    return any(not before or not after or unique_of(before) != unique_of(after) for before, after in pairs)
