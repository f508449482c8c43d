"""An entry that should hide or mask something and matches nothing is a slip, or has been outrun by a migration.

It fails closed: the table that it names, or nearly names, cannot be used until the entry is mended.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import NamedTuple

from dbmcp.catalog.model import Table
from dbmcp.catalog.visibility import Closure, Visibility, is_exact, names_any, paths_of
from dbmcp.errors import nearest

_NEAR = 0.7  # As alike as `salary` and `salaries`.
_NEAR_WITH_OTHER_START = 0.8  # `users` is no slip for `customers`.


class Entry(NamedTuple):
    """One of `--deny-tables` or `--mask`, without a wildcard."""

    option: str
    text: str

    @property
    def is_mask(self) -> bool:
        return self.option == "--mask"

    def matches(self, table: Table) -> bool:
        """A table whose columns are not known, such as an empty collection, is matched by its name alone."""
        if not self.is_mask:
            return names_any([self.text], [table])
        known = {column.name.lower() for column in table.columns}
        return any(not known or column.lower() in known for column in self.columns_named(table))

    def columns_named(self, table: Table) -> list[str]:
        """What a mask calls the table's column, if it names the table."""
        if table.type == "collection":
            return [unnumbered(path) for path in paths_of(self.text, table)]
        name, _, column = self.text.rpartition(".")
        return [_bare(column)] if names_any([name], [table]) else []

    def readings(self, table: Table) -> list[tuple[str, str]]:
        """The table's name and the column's that it may be meant for, without any schema."""
        parts = _bare(self.text).split(".")
        if not self.is_mask:
            return [(parts[-1], "")]
        if table.type == "collection":
            return [(parts[cut - 1], ".".join(parts[cut:])) for cut in range(1, min(len(parts), 3))]
        return [(parts[-2], parts[-1])]


def exact_entries(policy: Visibility) -> list[Entry]:
    denials = [Entry("--deny-tables", text) for text in policy.deny]
    masks = [Entry("--mask", text) for text in policy.mask]
    return [entry for entry in (*denials, *masks) if is_exact(entry.text)]


def unnumbered(path: str) -> str:
    """A document's path without the positions in its arrays."""
    first, *rest = path.split(".")
    return ".".join([first, *(part for part in rest if not part.isdigit())])


def meant_by(entry: Entry, tables: Sequence[Table]) -> list[Table]:
    """The tables that an entry which matches nothing names, or else those that it most nearly names.

    A field that no document has yet is ordinary, so a collection must have one of a similar name.
    """
    named = [table for table in tables if entry.is_mask and entry.columns_named(table)]
    if named:
        return [table for table in named if table.type != "collection" or _nearest_columns(entry, table)]
    misread = [table for table in tables if _is_named_in_other_form(entry, table)]
    return misread or _most_nearly_named(entry, tables)


def _most_nearly_named(entry: Entry, tables: Sequence[Table]) -> list[Table]:
    likeness = {table: max(_likenesses(entry, table), default=0.0) for table in tables}
    near = [table for table in tables if likeness[table] >= _NEAR]
    best = max(likeness.values(), default=0.0)
    return [table for table in near if likeness[table] == best or _has_column(entry, table)]


def closing(policy: Visibility, entry: Entry, tables: Sequence[Table]) -> Visibility:
    """The policy with these tables closed. The column that a mask was meant for is masked wherever else it is."""
    closed, masks = dict(policy.closed), list(policy.mask)
    kind = "collection" if tables and tables[0].type == "collection" else "table"
    for table in tables:
        if policy.denies([table]):
            continue
        columns = _nearest_columns(entry, table)
        guesses = [f"{table.name}.{column}" for column in columns] if entry.is_mask else [table.name]
        masks += guesses[:1] if entry.is_mask else []
        question = f"Did it mean {' or '.join(guesses)}? " if guesses else ""
        closed[table.key] = Closure(
            f"The {kind} {table.name} is closed, as {entry.option} {entry.text} matches nothing.",
            f"{question}Whoever runs this server must correct or remove the entry.",
        )
    return replace(policy, closed=closed, mask=masks)


def _is_named_in_other_form(entry: Entry, table: Table) -> bool:
    """By a list without commas, or by a mask that was given to the wrong option."""
    pieces = re.split(r"[;\s]+", entry.text)
    if len(pieces) > 1 and any(Entry(entry.option, piece).matches(table) for piece in pieces):
        return True
    return not entry.is_mask and Entry("--mask", entry.text).matches(table)


def _likenesses(entry: Entry, table: Table) -> Iterator[float]:
    own = table.name.lower()
    for name, _ in entry.readings(table):
        matcher = SequenceMatcher(None, own, name)
        if f"_{name}_" in f"_{own}_":  # A migration has put a word before or after it.
            yield max(matcher.ratio(), _NEAR)
        elif matcher.real_quick_ratio() >= _NEAR and matcher.quick_ratio() >= _NEAR:
            if sorted(own) == sorted(name):
                yield max(matcher.ratio(), _NEAR)
            elif own[0] == name[0] or name.endswith(own) or matcher.ratio() >= _NEAR_WITH_OTHER_START:
                yield matcher.ratio()


def _has_column(entry: Entry, table: Table) -> bool:
    known = {column.name.lower() for column in table.columns}
    return any(column in known for _, column in entry.readings(table))


def _nearest_columns(entry: Entry, table: Table) -> list[str]:
    wanted = entry.columns_named(table) or [column for _, column in entry.readings(table)]
    known = [column.name for column in table.columns]
    if not known:
        return wanted[:1]
    return [name for column in wanted for name in nearest(column, known, count=1)]


def _bare(name: str) -> str:
    return name.replace('"', "").replace("`", "").lower()
