"""Which masked columns show more than asterisks, and which writes could choose a value that gets a pseudonym."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

from dbmcp.access.lineage.copies import Copy
from dbmcp.access.lineage.derived import DerivedMasks
from dbmcp.access.lineage.routines import Secret
from dbmcp.access.lineage.spread import Spread, StoredCode
from dbmcp.access.lineage.text import Text
from dbmcp.catalog.model import Table, TableKey
from dbmcp.catalog.visibility import Visibility
from dbmcp.settings.mask_forms import Form, agreed

_MOST_WRITES_REMEMBERED = 1000


class MaskForms:
    """A column has a form if it holds the very values that a mask with that form names, and none of another mask's."""

    def __init__(self, code: StoredCode, policy: Visibility, masks: DerivedMasks) -> None:
        self._code = code
        self._schema = code.schema
        self._policy = policy
        self._masks = masks
        self._forms: dict[TableKey, dict[str, Form]] = {}
        self._rivals: dict[Form, DerivedMasks] = {}
        self._fed: dict[tuple[TableKey, frozenset[str]], bool] = {}

    def of(self, key: TableKey) -> Mapping[str, Form]:
        """The table's masked columns that have another form than asterisks."""
        with self._masks.lock:
            if key not in self._forms:
                self._forms[key] = {}  # Stands if views read each other.
                forms = {name: self._form(self._schema.tables[key], name) for name in self._masks.masked(key)}
                self._forms[key] = {name: form for name, form in forms.items() if form is not Form.PLAIN}
            return self._forms[key]

    def _form(self, table: Table, column: str) -> Form:
        form = self._form_in_view(table, column) if table.key in self._schema.views else self._form_given(table, column)
        if form is None or form is Form.PLAIN:
            return Form.PLAIN
        return Form.PLAIN if column in self._masked_otherwise(form).masked(table.key) else form

    def _form_given(self, table: Table, column: str) -> Form | None:
        """By a mask that names it, or that names a column to which foreign keys tie it."""
        family = self._schema.family(table)
        tied = (self._tied_by_keys.get((member.key, column)) for member in family)
        return self._policy.named_form(family, column) or next(filter(None, tied), None)

    def _form_in_view(self, view: Table, column: str) -> Form | None:
        named, found = self._form_given(view, column), self._masks.view_columns(view.key)
        if named is Form.PSEUDONYM:  # So an owner can give one to `lower(email)`.
            return named
        if not found:
            return None if self._masks.why_unclear(view.key) else named
        if column not in found.derived:
            return named
        origins = found.same_as(column) or ()  # The last characters of what is computed could be any of the value's.
        return agreed(self.of(key).get(name, Form.PLAIN) for key, name in origins)

    def _masked_otherwise(self, form: Form) -> DerivedMasks:
        """What the policy keeps secret apart from its masks of that form."""
        if form not in self._rivals:
            others = [entry for entry in self._policy.mask if self._policy.forms.get(entry) is not form]
            self._rivals[form] = Spread(self._code, replace(self._policy, mask=others)).masks
        return self._rivals[form]

    @cached_property
    def _named(self) -> dict[Copy, Form]:
        """The columns that a mask with a form names."""
        named: dict[Copy, Form] = {}
        for key, table in self._schema.tables.items():
            family = self._schema.family(table)
            for column in sorted(self._policy.masked(family)):
                if (form := self._policy.named_form(family, column)) and form is not Form.PLAIN:
                    named[key, column] = form
        return named

    @cached_property
    def _tied_by_keys(self) -> dict[Copy, Form]:
        """The named columns, and those that hold the same values by foreign keys."""
        neighbours: dict[Copy, list[Copy]] = defaultdict(list)
        for table in self._schema.tables.values():
            for key in table.foreign_keys:
                for own, other in zip(key.columns, key.references, strict=False):
                    first = table.key, self._schema.stored_name(table.key, own) or own
                    second = key.target, self._schema.stored_name(key.target, other) or other
                    neighbours[first].append(second)
                    neighbours[second].append(first)
        forms = dict(self._named)
        reached = list(forms)
        for column in reached:  # The list grows meanwhile.
            for neighbour in neighbours[column]:
                if neighbour not in forms:
                    forms[neighbour] = forms[column]
                    reached.append(neighbour)
        return forms

    @cached_property
    def _given_pseudonyms(self) -> list[Copy]:
        """Any other column with a pseudonym only shows the values of these."""
        return [
            (key, name)
            for key, name in self._tied_by_keys
            if key in self._schema.tables and self.of(key).get(name) is Form.PSEUDONYM
        ]

    def feeds_pseudonym(self, key: TableKey, columns: Collection[str]) -> bool:
        """Whether a value that is written to one of the columns can end up in a column with a pseudonym."""
        asked = key, frozenset(columns)
        with self._masks.lock:
            if asked not in self._fed:
                if len(self._fed) >= _MOST_WRITES_REMEMBERED:
                    self._fed.clear()
                self._fed[asked] = self._reaches_pseudonym((key, name) for name in columns)
            return self._fed[asked]

    def _reaches_pseudonym(self, written: Iterable[Copy]) -> bool:
        spread = Spread(self._code, Visibility())
        stored = self._behind_views(written, spread)
        if any(self.of(key).get(name) is Form.PSEUDONYM for key, name in stored):
            return True
        spread.masks.add_copies(stored)
        spread.follow_copies()
        return any(name in spread.masks.masked(key) for key, name in self._given_pseudonyms)

    def _behind_views(self, written: Iterable[Copy], spread: Spread) -> list[Copy]:
        """With the columns in which what is written to a view is stored."""
        columns = list(written)
        for key, name in columns:  # The list grows meanwhile.
            view = self._masks.view_columns(key)
            behind = view.unchanged.get(name) if view else None
            if behind is None:
                behind = frozenset(spread.with_those_behind_views([(key, name)]))
            columns += [each for each in behind if each not in columns and each[0] in self._schema.tables]
        return columns

    def may_be_fed_by_routine(self, name: str, caller: Text) -> bool:
        """A routine's arguments are the caller's to choose, and it may store them in any table that it names."""
        return self._code.routines.may_read(name, Secret(self._may_feed, self._may_feed), caller, only_if_spelled=True)

    def _may_feed(self, body: Text) -> bool:
        if body.words.isdisjoint(("insert", "update", "merge")) and not {"replace", "into"} <= body.words:
            return False
        tables = self._schema.spelled(body)
        return any(self.feeds_pseudonym(table.key, [column.name for column in table.columns]) for table in tables)
