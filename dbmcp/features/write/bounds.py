"""The conditions under which a write is rolled back and not committed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dbmcp.errors import RolledBack
from dbmcp.gate.client import Question


@dataclass(frozen=True)
class Bounds:
    dry_run: bool = False
    expected: int | None = None  # The call's expect_rows.
    most: int | None = None  # The source's --max-affected.
    all_or_none: str = ""  # The tool that promises it, whatever the bounds.

    @property
    def counts(self) -> bool:
        return self.expected is not None or self.most is not None

    @property
    def name(self) -> str:
        """The first bound that needs a rollback; empty if none does."""
        return "dry_run" if self.dry_run else self.counter_name or self.all_or_none

    @property
    def counter_name(self) -> str:
        """The first bound that needs a count; empty if none does."""
        if self.expected is not None:
            return "expect_rows"
        return "--max-affected" if self.counts else ""

    @property
    def way_around(self) -> str:
        """The hint for a write that cannot run under these bounds."""
        if self.most is not None:
            return "It needs a server that was started without --max-affected."
        return "To run it for good, send it without dry_run and expect_rows."

    def check(self, count: int, *, routed: int = 0, others: int = 0) -> None:
        """`routed` is the part of `count` that triggers wrote in place of the statement's own rows.

        `others` are the rows that went or changed beside them, which only --max-affected counts.
        """
        affected = f"{rows(count)} ({routed} through triggers or rules)" if routed else rows(count)
        if self.expected is not None and count != self.expected:
            raise RolledBack(
                f"The write affected {affected} and {self.expected} were expected, so it was undone.",
                "Nothing changed. Use dry_run to see which rows it reaches.",
            )
        if self.most is None or count + others <= self.most:
            return
        if others:
            affected = f"{rows(count + others)} ({others} through foreign keys, triggers or REPLACE)"
        raise RolledBack(
            f"The write affected {affected}, over the limit of {self.most} that --max-affected sets, so it was undone.",
            "Nothing changed. Narrow the statement.",
        )


def check_approval(approved: Question, count: int, others: int | None) -> None:
    """A write must have as many rows of its own as its dry run had, and no more beside them."""
    hint = "The data has changed since the dry run. Send the statement again."
    if approved.rows not in (None, count):
        raise RolledBack(
            f"The write affected {rows(count)}, and {approved.rows} were approved, so it was undone.", hint
        )
    if approved.other_rows is None:
        return
    if others is None:
        raise RolledBack("The rows that the write reaches can no longer be counted, so it was undone.", hint)
    if others > approved.other_rows:
        raise RolledBack(
            f"The write affected {rows(others)} through foreign keys, triggers or REPLACE, "
            f"and {approved.other_rows} were approved, so it was undone.",
            hint,
        )


def counted_rows(answer: Mapping[str, Any]) -> int:
    """The rows of an answer that a bound or an approval holds for."""
    return int(answer.get("rowsAffected", 0) + answer.get("rowsRouted", 0))


def rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"
