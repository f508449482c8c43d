"""The columns into which triggers and routines copy a masked value."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import compress

from dbmcp.access.lineage.assignments import Assignment, Target, statements
from dbmcp.access.lineage.routines import Body, Routines
from dbmcp.access.lineage.text import Text
from dbmcp.access.lineage.uses import Names, Uses
from dbmcp.catalog.model import Table, TableKey

Copy = tuple[TableKey, str]

_MOST_NESTED_CALLS = 8


class Copier:
    """Follows masked values through one body's variables, in whatever order its statements run.

    As in a view, a condition that only decides what is written copies nothing.
    """

    def __init__(
        self,
        names: Names,
        routines: Routines,
        suspects: Callable[[Text], Collection[str]],
        callers: Sequence[Text] = (),
    ) -> None:
        self._names = replace(names, suspects=suspects(names.text))
        self._routines = routines
        self._suspects = suspects
        self._callers = callers
        self._trigger_row = names.rows.get("new", ())
        self._copies: set[Copy] = set()

    def copies(self) -> set[Copy]:
        names = self._names
        every = [Uses(tokens, names) for tokens in statements(names.text.tokens)]
        known = None
        while known != self._known():
            known = self._known()
            for uses in every:
                for assignment in uses.assignments.found:
                    self._follow(uses, assignment)
                self._follow_results_of_call(uses)
                if uses.created and uses.reads_masked():
                    self._hold_in_table(uses.created)
        for uses in every:
            self._follow_calls(uses)
        if names.text.runs_a_string and (self._strings_read_masked() or any(uses.reads_masked() for uses in every)):
            self._follow_strings()
        return self._copies

    def _known(self) -> int:
        """Grows with each variable that turns out to hold a masked value."""
        return len(self._names.variables) + sum(map(len, self._names.rows.values()))

    def _follow(self, uses: Uses, assignment: Assignment) -> None:
        written = self._written(uses, assignment.verb_at)
        targets = assignment.targets or _columns_of_first(written)
        shows = [each for value in assignment.values for each in self._shows(uses, value)]
        if not any(shows):
            return
        if assignment.verb_at is not None and not written:
            place = uses.assignments.table_place(assignment.verb_at)
            self._names.variables.update(token.name.lower() for token in uses.tokens[place : place + 1])
        if len(targets) == 1 and not written and self._is_row_of_columns(uses, assignment):
            self._hold_row(targets[0], uses.tables)
        elif self._is_paired(uses, assignment, len(shows), len(targets)):
            self._put_each(uses, list(compress(targets, shows)), written)
        else:
            self._put_each(uses, targets, written)

    def _shows(self, uses: Uses, value: range) -> list[bool]:
        """For each column of a value, whether it is made of a masked one."""
        if len(tables := uses.starred(value)) == 1:
            masked = self._names.masked(tables[0])
            return [column.name in masked for column in tables[0].columns if column.in_star]
        return [uses.shows_masked(value)]

    def _is_paired(self, uses: Uses, assignment: Assignment, values: int, targets: int) -> bool:
        """Whether each value is known to go to the target in its place."""
        stars = [value for value in assignment.values if uses.tokens[value.stop - 1].key == "*"]
        return values == targets and all(len(uses.starred(value)) == 1 for value in stars)

    def _is_row_of_columns(self, uses: Uses, assignment: Assignment) -> bool:
        """Whether the target takes a row in which each masked column keeps its name."""
        values = assignment.values
        is_row = len(values) > 1 or uses.tokens[values[0].stop - 1].key == "*"
        is_variable = not assignment.targets[0].qualifier if assignment.targets else False
        return is_row and is_variable and all(map(uses.is_plain_column, filter(uses.shows_masked, values)))

    def _hold_in_table(self, name: str) -> None:
        """A table that the catalog lacks is a temporary one, and counts as a variable."""
        if tables := self._names.schema.possible("", name, self._names.text):
            self._fill(tables, None)
        else:
            self._names.variables.add(name)

    def _hold_row(self, variable: Target, tables: Sequence[Table]) -> None:
        held = self._names.rows.get(variable.name, ())
        self._names.rows[variable.name] = list(dict.fromkeys([*held, *tables]))

    def _written(self, uses: Uses, verb_at: int | None) -> Sequence[Table]:
        """An UPDATE can write each table that it names before SET, and may name one by a later alias."""
        if verb_at is None:
            return ()
        place = uses.assignments.table_place(verb_at)
        if place >= len(uses.tokens):
            return ()
        written = list(uses.tables_at.get(place) or uses.row(uses.tokens[place].name.lower()))
        if uses.tokens[verb_at].key == "update":
            end = next((at for at in range(place, len(uses.tokens)) if uses.tokens[at].key == "set"), place)
            written += [table for at, tables in uses.tables_at.items() if place < at < end for table in tables]
        return written

    def _put_each(self, uses: Uses, targets: Sequence[Target], written: Sequence[Table]) -> None:
        for qualifier, name in targets:
            is_column = bool(written) and not qualifier  # A log's column may be called `new` too.
            if self._trigger_row and (qualifier or name) == "new" and not is_column:
                self._fill(self._trigger_row, name if qualifier else None)
            elif not self._fill_written(uses, Target(qualifier, name), written):
                self._names.variables.add(qualifier or name)

    def _fill_written(self, uses: Uses, target: Target, written: Sequence[Table]) -> bool:
        """`a.b` may be a column of the table `a`, or a field of the column `a`."""
        if not written:
            return False
        return self._fill(uses.row(target.qualifier) or written, target.name) or self._fill(written, target.qualifier)

    def _fill(self, tables: Sequence[Table], name: str | None) -> bool:
        """Notes a copy in the column of that name, or with None in every column. Tells whether there is one."""
        found = {
            (table.key, column.name)
            for table in tables
            for column in table.columns
            if name in (None, column.name.lower())
        }
        self._copies |= found
        return bool(found)

    def _calls(self, uses: Uses) -> Iterator[tuple[Body, list[range]]]:
        """Each routine that the statement calls, with the arguments."""
        tokens = uses.tokens
        for place, token in enumerate(tokens[:-1]):
            has_brackets = tokens[place + 1].key == "("
            if has_brackets or tokens[place - 1].key in ("procedure", "exec", "execute"):
                for body in self._routines.bodies.get(token.name.lower(), ()):
                    yield body, uses.assignments.items(place + 1 + has_brackets, ("returning_values",))

    def _follow_results_of_call(self, uses: Uses) -> None:
        """A procedure hands its results back in the variables that it is given."""
        keys = [token.key for token in uses.tokens]
        starts = [place for place, key in enumerate(keys) if key in ("call", "procedure", "exec")]
        if not starts or not uses.reads_masked(range(starts[0], len(keys))):
            return
        for place in range(starts[0] + 2, len(keys)):
            token = uses.tokens[place]
            is_alone = "." not in keys[place - 1 : place + 2]
            if token.name and is_alone and not uses.row(token.name.lower()):
                self._names.variables.add(token.name.lower())

    def _follow_calls(self, uses: Uses) -> None:
        """A routine may store the masked value that it is given."""
        callers = [*self._callers, self._names.text]
        for body, arguments in self._calls(uses):
            given = [place for place, argument in enumerate(arguments) if uses.shows_masked(argument)]
            if not given or body.text in callers or len(callers) > _MOST_NESTED_CALLS:
                continue
            names = self._names_in_call(uses, body, arguments, given)
            self._copies |= Copier(names, self._routines, self._suspects, callers).copies()

    def _names_in_call(self, uses: Uses, body: Body, arguments: Sequence[range], given: Sequence[int]) -> Names:
        """What is masked inside a routine. `given` has the places of the arguments that show a masked value."""
        names = Names(self._names.schema, body.text, self._names.masked)
        parameters = [name.lower() for name in body.routine.parameters]
        is_by_name = any(uses.tokens[at].key in ("=", ":=") for each in arguments for at in each[1:2])
        if is_by_name:  # Any parameter may be the one.
            given = range(max(len(parameters), len(arguments)))
        for place in given:
            spellings = [f"${place + 1}", *parameters[place : place + 1]]
            row = () if is_by_name else _row_given(uses, arguments[place])
            if row:
                names.rows.update(dict.fromkeys(spellings[1:], row))
                spellings = spellings[:1]
            names.variables.update(spellings)
        return names

    def _strings_read_masked(self) -> bool:
        text = self._names.text
        has_star = any("*" in string.replace("(*)", "") for string in text.strings)
        for table in self._names.schema.named(text.tables_read_in_strings):
            if any(has_star or text.spells(column) for column in self._names.masked(table)):
                return True
        return False

    def _follow_strings(self) -> None:
        """SQL in a string may fill any column of a table that it writes."""
        for name in self._names.text.tables_written_in_strings:
            self._fill(self._names.schema.named([name]), None)
        if self._names.text.words.isdisjoint(("insert", "update", "merge")):
            return
        for source in self._trigger_row:
            plain = {column.name for column in source.columns}.difference(self._names.masked(source))
            for table in self._names.schema.tables.values():
                if table.key != source.key and _may_be_put_together(table, source, self._names.text):
                    self._copies.update((table.key, each.name) for each in table.columns if each.name not in plain)


def _may_be_put_together(table: Table, source: Table, trigger: Text) -> bool:
    """Whether a trigger's strings name the table, alone or with the name of the trigger's own, as `_history` does."""
    name, own = table.name.lower(), source.name.lower()
    if name in trigger.strings or f"{table.schema.lower()}.{name}" in trigger.strings:
        return True
    if name == own:
        added = table.schema.lower()
    elif name.startswith(f"{own}_"):
        added = name.removeprefix(own).lstrip("_")
    elif name.endswith(f"_{own}"):
        added = name.removesuffix(own).rstrip("_")
    else:
        return False
    piece = re.compile(rf"(?<![a-z]){re.escape(added)}(?![a-z])")
    return any(map(piece.search, trigger.strings))


def _columns_of_first(tables: Sequence[Table]) -> list[Target]:
    return [Target("", column.name.lower()) for table in tables[:1] for column in table.columns]


def _row_given(uses: Uses, argument: range) -> Sequence[Table]:
    return uses.row(uses.tokens[argument.start].name.lower()) if len(argument) == 1 else ()
