"""The columns that a table or a query gives, and which of them show a masked value."""

from collections.abc import Sequence
from typing import NamedTuple

from dbmcp.access.policy.refusals import misuse


class Output(NamedTuple):
    """One column of a table or a query. Without a name it stands for any number of columns that are not known."""

    name: str | None  # As the engine compares it. Empty if the engine names it.
    masked: str = ""  # The masked column that it shows, as `table.column`.
    starred: bool = False  # A star stands for it, so its place is only as true as the catalog.

    @property
    def lower_name(self) -> str:
        """The name for comparing in any letter case; empty if there is none."""
        return (self.name or "").lower()


UNKNOWN = Output(None)


def first_masked(columns: Sequence[Output]) -> str:
    """The first masked column that these show, as `table.column`; empty if they show none."""
    return next((column.masked for column in columns if column.masked), "")


def forbid(columns: Sequence[Output], where: str) -> None:
    """Refuses the statement if one of the columns is masked."""
    if masked := first_masked(columns):
        raise misuse(masked, where)


def starred(columns: Sequence[Output]) -> list[Output]:
    """The columns as a star gives them."""
    return [column._replace(starred=column != UNKNOWN) for column in columns]
