"""The masked columns of each table: those that a mask names, and those that are derived from one."""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import NamedTuple

from sqlglot import exp

from dbmcp.access.lineage.assignments import statements
from dbmcp.access.lineage.hidden import tables_secret
from dbmcp.access.lineage.origins import MADE, UNSEEN, Origins, Unclear
from dbmcp.access.lineage.query import QueryWalk
from dbmcp.access.lineage.routines import Routines, Secret
from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.text import Text
from dbmcp.access.lineage.uses import Names, Uses
from dbmcp.access.lineage.values import ROW_NUMBER, calls_suspect
from dbmcp.catalog.model import Table, TableKey
from dbmcp.catalog.visibility import Visibility
from dbmcp.sql.names import RESERVED
from dbmcp.sql.resolver.nodes import is_alias_used
from dbmcp.sql.resolver.outputs import Output, is_counted


class ViewColumns(NamedTuple):
    """What the columns of a view are made of."""

    derived: Collection[str]  # Those that come of a masked one.
    unchanged: Mapping[str, Origins]  # Those that only hand on stored columns, with all that decides their values.
    equal: Sequence[Origins]  # What its conditions hold equal.

    def same_as(self, column: str) -> Origins | None:
        """The stored columns whose very values the column shows; None if it is computed."""
        if column not in self.unchanged:
            return None
        origins = self.unchanged[column]
        while found := [each for each in self.equal if each & origins and not each <= origins]:
            origins = origins.union(*found)
        return origins


def _check_calls_were_met(text: Text, suspects: Iterable[str], walk: QueryWalk) -> None:
    """Raises Unclear if the walk has missed a call of one of these routines."""
    met = walk.values.suspect_calls
    if missed := [name for name in suspects if len(met[name]) != text.times_called(name)]:
        raise Unclear(calls_suspect(min(missed)))


def _check_aliases(root: exp.Expr, masked: set[str]) -> None:
    """Raises Unclear if a select list uses its own alias of a masked value, which the walk may take for a column."""
    items, names = list(root.find_all(exp.Alias)), set(masked)
    while found := [item for item in items if any(each.name.lower() in names for each in item.find_all(exp.Column))]:
        for item in found:
            if item.parent_select and is_alias_used(item, item.parent_select.expressions):
                raise Unclear(f"its use of {item.alias} is not understood")
            names.add(item.alias.lower())
        items = [item for item in items if item not in found]


class DerivedMasks:
    """For one snapshot of a catalog. A view is parsed when it is first asked about."""

    def __init__(self, schema: Schema, routines: Routines, visibility: Visibility) -> None:
        self._schema = schema
        self._routines = routines
        self._visibility = visibility
        self._tables, self._definitions, self._rules = schema.tables, schema.definitions, schema.rules
        self.secret = Secret(self._uses_masked, self._is_spelled_in)
        self.copied: dict[TableKey, set[str]] = defaultdict(set)  # Stored columns that hold masked values too.
        self._tree = cache(Text.tree)
        self._masked: dict[TableKey, frozenset[str]] = {}
        self._unclear: dict[TableKey, str] = {}
        self._doubts: dict[TableKey, str] = {}
        self._of_views: dict[TableKey, ViewColumns] = {}
        self._open: set[TableKey] = set()  # Being worked out.
        self.lock = threading.RLock()

    def masked(self, key: TableKey) -> frozenset[str]:
        """The table's masked columns, hidden or not."""
        with self.lock:
            if key not in self._masked and key in self._tables:
                if key in self._open:  # Views that read each other, which no engine runs.
                    return frozenset(column.name for column in self._tables[key].columns)
                self._open.add(key)
                try:
                    self._masked[key] = self._worked_out(self._tables[key])
                finally:
                    self._open.remove(key)
            return self._masked.get(key, frozenset())

    def add_copies(self, copies: Iterable[tuple[TableKey, str]]) -> None:
        """Masks these columns too. All that was worked out without them is forgotten."""
        for key, column in copies:
            self.copied[key].add(column)
        self._masked, self._unclear, self._doubts, self._of_views = {}, {}, {}, {}

    def why_unclear(self, key: TableKey) -> str | None:
        """Why every column of a view is masked; None if it was worked out."""
        self.masked(key)
        return self._unclear.get(key)

    def doubt(self, key: TableKey) -> str | None:
        """What a view reads or calls that cannot be looked into. The columns that come of it are masked."""
        self.masked(key)
        return self._doubts.get(key)

    def view_columns(self, key: TableKey) -> ViewColumns | None:
        """None for a table, and for a view that was not worked out."""
        self.masked(key)
        return self._of_views.get(key)

    def _named_by_mask(self, table: Table, columns: Iterable[str]) -> frozenset[str]:
        return self._visibility.masked(self._schema.family(table), list(columns))

    def _worked_out(self, table: Table) -> frozenset[str]:
        columns = [column.name for column in table.columns]
        masked = set(self._named_by_mask(table, columns))
        for member in self._schema.family(table):
            masked |= self.copied.get(member.key, set()).intersection(columns)
        for heir in self._schema.heirs.get(table.key, ()):  # Reading a parent gives its heirs' rows too.
            masked |= self.masked(heir.key).intersection(columns)
        for parent in table.parents:  # A table can store the rows of a materialized view.
            if parent in self._schema.views and self._tables[parent].type == "materialized view":
                masked |= self.masked(parent).intersection(columns)
        text = self._schema.views.get(table.key)
        if text and self._may_show_secrets(table, text):
            try:
                masked |= self._of_view(table, text)
            except (Unclear, RecursionError) as error:
                self._unclear[table.key] = str(error) if isinstance(error, Unclear) else "it is nested too deeply"
                return frozenset(columns)
        return frozenset(self._with_generated(table, masked))

    def _may_show_secrets(self, view: Table, text: Text) -> bool:
        """What cannot be looked into may also be a denied table, unless the view is published."""
        policy = self._visibility
        if policy.mask or (policy.has_denials and not policy.publishes(view)):
            return True
        return bool(self.copied) and self._may_read_masked(text, view.key)

    def _with_generated(self, table: Table, masked: set[str]) -> set[str]:
        """One generated column may be made of another."""
        generated = self._definitions.generated.get(table.key, {})
        pending = {name: Text(sql, self._rules) for name, sql in generated.items() if name not in masked}
        known = {column.name.lower() for column in table.columns}

        while found := [
            name
            for name, text in pending.items()
            if name not in masked and self._is_derived(text, table, known, masked)
        ]:
            masked.update(found)
        return masked

    def _is_derived(self, text: Text, table: Table, known: set[str], masked: set[str]) -> bool:
        """Whether a generated column's expression may show a secret. `known` has the table's columns."""
        if not text.tokens:
            return bool(masked)
        # The catalog may lack a column that the login cannot read.
        unlisted = self._named_by_mask(table, text.names - known - text.calls.keys())
        if unlisted or not text.names.isdisjoint(name.lower() for name in masked):
            return True
        if self._selects_from_secret(text, table):
            return True
        if self._visibility.has_denials:
            secret = tables_secret(self._schema, self._is_denied)
            if self._routines.suspects(text, secret):
                return True
        return bool(self._visibility.mask and self._suspects(text))

    def _selects_from_secret(self, text: Text, own: Table) -> bool:
        """Whether a subquery may read another table that is hidden or has a masked column."""
        others = text.names - {own.name.lower()} if "select" in text.names else ()
        return any(self.masked(each.key) or self._is_denied(each) for each in self._schema.named(others))

    def _is_denied(self, table: Table) -> bool:
        return self._visibility.denies(self._schema.family(table))

    def _of_view(self, view: Table, text: Text) -> set[str]:
        if not text.tokens:
            is_locked = view.key in self._definitions.locked
            raise Unclear("another session has locked it" if is_locked else "this login cannot read its definition")
        suspects = self._suspects(text)
        walk = QueryWalk(self._schema, view.schema, suspects, is_bare_call=self._is_bare_call)
        try:
            outputs = self._walked(text, walk)
            _check_calls_were_met(text, suspects, walk)
            if walk.values.doubts:
                self._doubts[view.key] = min(walk.values.doubts)
            return self._derived_columns(view, outputs, walk)
        except Unclear:
            if doubts := walk.values.doubts.union(map(calls_suspect, suspects)):
                raise Unclear(min(doubts)) from None
            if self._may_read_masked(text, view.key):
                raise
            return set()

    def _derived_columns(self, view: Table, outputs: Sequence[Output], walk: QueryWalk) -> set[str]:
        """The view's columns that show a masked value, or one held equal to it. Raises Unclear."""
        revealing = self._spread(walk.values.equal)
        origins = [walk.made_of[output] for output in outputs]
        derived = [self._is_masked(each) or not revealing.isdisjoint(each) for each in origins]
        columns = [column.name for column in view.columns if column.in_star]
        if not is_counted(outputs) or len(outputs) != len(columns):
            if any(derived):
                raise Unclear("its columns cannot be paired with those of its query")
            return set()
        masked = set(compress(columns, derived))
        shown = zip(columns, outputs, origins, strict=True)
        unchanged = {name: made_of for name, output, made_of in shown if output.is_unchanged}
        self._of_views[view.key] = ViewColumns(masked, unchanged, walk.values.equal)
        return masked

    def _walked(self, text: Text, walk: QueryWalk) -> Sequence[Output]:
        root, leftovers = self._tree(text)
        outputs = walk.columns(root)
        # sqlglot may have misread a name, or have been spared the phrase that holds it.
        masked = {name.lower() for key in walk.tables for name in self.masked(key)}
        if unbound := masked & walk.values.unbound:
            raise Unclear(f"its use of {min(unbound)} is not understood")
        if self._rules.aliases_first:
            _check_aliases(root, masked)
        for token, after in leftovers:
            if token.name.lower() in masked and token.key not in RESERVED and after != "(":
                raise Unclear(f"its use of {token.name} is not understood")
        return outputs

    def _is_masked(self, origins: Origins) -> bool:
        return any(
            key == UNSEEN or self._is_masked_column(self._tables[key], name) for key, name in origins if key != MADE
        )

    def _is_masked_column(self, table: Table, name: str) -> bool:
        masked = self.masked(table.key)
        if name == ROW_NUMBER:
            return not masked.isdisjoint(table.primary_key)
        is_listed = any(column.name == name for column in table.columns)
        return name in masked if is_listed else bool(self._named_by_mask(table, [name]))

    def _spread(self, equal: Sequence[Origins]) -> set[tuple[TableKey, str]]:
        """The columns that a view's conditions hold equal to a masked one."""
        hot: set[tuple[TableKey, str]] = set()
        while found := [each for each in equal if not each <= hot and (each & hot or self._is_masked(each))]:
            hot.update(*found)
        return hot

    def _may_read_masked(self, text: Text, own: TableKey | None = None) -> bool:
        named = [table for table in self._schema.named(text.names) if table.key != own]
        return any(map(self._settled_masks, named)) or self._visibility.masks_among(text.names)

    def _settled_masks(self, table: Table) -> frozenset[str]:
        """A routine may read the very table whose generated column calls it."""
        if table.key in self._open:
            named = self._named_by_mask(table, [column.name for column in table.columns])
            return named.union(self.copied.get(table.key, ()))
        return self.masked(table.key)

    def _is_spelled_in(self, text: Text) -> bool:
        return any(map(self._settled_masks, self._schema.spelled(text)))

    def _suspects(self, text: Text) -> set[str]:
        """The lower-case names of what stored SQL calls, and may give a masked value."""
        return self._routines.suspects(text, self.secret) | self._routines.unknown(text)

    def _is_bare_call(self, name: str) -> bool:
        return self._definitions.bare_calls and not self._routines.is_built_in(name)

    def _uses_masked(self, body: Text) -> bool:
        """A routine's arguments are the caller's to choose, so a filter in it counts as much as its result."""
        if not self._may_read_masked(body):
            return False
        try:
            root, _ = self._tree(body)
        except Unclear:
            return self._names_masked(body)
        if root.args.get("into") or self._has_doubtful_names(body):
            return self._names_masked(body)
        walk = QueryWalk(self._schema, "", in_routine=True)
        try:
            outputs = self._walked(body, walk)
        except (Unclear, RecursionError):
            return True
        return any(map(self._is_masked, [walk.made_of.merged(outputs), *walk.values.tested, *walk.values.equal]))

    def _has_doubtful_names(self, body: Text) -> bool:
        """Whether it names a table that is being worked out, or one that its own search path may find elsewhere."""
        named = self._schema.named(body.names)
        is_elsewhere = any(table.schema in body.schemas and table.schema != self._schema.home for table in named)
        return is_elsewhere or any(table.key in self._open for table in named)

    def _names_masked(self, body: Text) -> bool:
        """For a body that is more than one query, and so is judged by its tokens."""
        names = Names(self._schema, body, self._settled_masks)
        if any(Uses(tokens, names).reads_masked() for tokens in statements(body.tokens)):
            return True
        # The catalog may lack a table or a column that the login cannot read.
        return self._visibility.masks_among(body.names, body.names - self._schema.column_names(body.names))
