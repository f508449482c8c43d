"""The columns that a relation or a query gives, and the stored columns that they show."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sqlglot import exp

from dbmcp.catalog.model import Column, Table
from dbmcp.settings.mask_forms import Form, agreed

if TYPE_CHECKING:
    from dbmcp.sql.resolver.scopes import Relation, Scope


class Output:
    """One column of a relation or a query. Each use of a table has its own, so two are equal only if they are one."""

    relation: "Relation | None" = None  # The item of FROM that has it.
    table: Table | None = None  # With `column`, the table's or view's column that it is.
    column: Column | None = None
    node: exp.Expr | None = None  # With `scope`, the expression of a select list that gives it, without its alias.
    scope: "Scope | None" = None
    form = Form.PLAIN  # What its mask shows, if it is masked.
    starred = False  # A star stands for it, so its place is only as true as the catalog.

    def __init__(self, name: str | None, shows: Sequence["Output"] = ()) -> None:
        # As the engine compares it, or empty if the engine names it. None for any number of columns that are unknown.
        self.name = name
        self.lower_name = name.lower() if name else ""
        # The columns that it may hand on unchanged: one for each arm of a UNION, or for each reading of a name.
        self.shows = shows
        self.masked = first_masked(shows) if shows else ""  # The masked column that it shows, as `table.column`.
        if self.masked and name is not None:
            self.form = agreed(each.form for each in shows if not isinstance(each.node, exp.Null))

    def __repr__(self) -> str:
        return f"<{self.relation.name}.{self.name}>" if self.relation else f"<{self.name}>"

    @property
    def has_pseudonym(self) -> bool:
        """Whether all that it may show has one."""
        return self.form is Form.PSEUDONYM

    @property
    def is_unchanged(self) -> bool:
        """Whether it can show nothing but stored columns."""
        return all(end.table for end in self._ends())

    @property
    def origins(self) -> list["Output"]:
        """Every stored column that it may show unchanged. A view's column is one unless the view was looked into."""
        return [end for end in self._ends() if end.table]

    @property
    def origin(self) -> "Output | None":
        """The stored column that it shows, if it can show nothing else."""
        ends = self._ends()
        return ends[0] if len(ends) == 1 and ends[0].table else None

    def _ends(self) -> list["Output"]:
        """The stored, computed and unknown columns at which `shows` ends. In a recursive WITH it runs in a circle."""
        reached, seen = [self], {self}
        for output in reached:  # The list grows meanwhile.
            new = [each for each in dict.fromkeys(output.shows) if each not in seen]
            seen.update(new)
            reached += new
        return [output for output in reached if not output.shows]

    def handed_on(self, *others: "Output") -> "Output":
        """A column of the same name that shows this one, or one of the others."""
        output = Output(self.name, (self, *others))
        output.starred = self.starred
        return output


def first_masked(columns: Iterable[Output]) -> str:
    """The first masked column that these show, as `table.column`; empty if they show none."""
    for column in columns:
        if column.masked:
            return column.masked
    return ""


def is_counted(columns: Iterable[Output]) -> bool:
    """Whether each of the columns has a known place."""
    return None not in [column.name for column in columns]


def renamed(columns: Sequence[Output], names: Sequence[str]) -> list[Output]:
    """The columns under an alias that gives the first of them new names: `t (a, b)`."""
    if not names:
        return list(columns)
    if not is_counted(columns):
        return [Output(name, columns) for name in (*names, None)]
    first = [Output(name, [old]) for name, old in zip(names, columns, strict=False)]
    return [*first, *columns[len(first) :]]
