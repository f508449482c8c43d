"""Where the values of some columns get to, through views, foreign keys, triggers and routines."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from dbmcp.access.lineage.copies import Copier, Copy
from dbmcp.access.lineage.derived import DerivedMasks
from dbmcp.access.lineage.hidden import tables_read, tables_secret
from dbmcp.access.lineage.routines import Routines
from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.text import Text
from dbmcp.access.lineage.uses import Names
from dbmcp.catalog.model import Table, TableKey
from dbmcp.catalog.visibility import Visibility

_WRITE_ROWS = frozenset({"insert", "update", "merge", "replace", "create", "call"})


class StoredCode:
    """All in one snapshot that can move a value."""

    def __init__(self, schema: Schema, routines: Routines) -> None:
        self.schema = schema
        self.routines = routines
        self.triggers: dict[TableKey, list[tuple[Text, Sequence[str]]]] = defaultdict(list)
        for key, body, row_names in schema.definitions.triggers:
            if key in schema.tables:
                self.triggers[key].append((Text(body, schema.rules, schemas=[key[0]]), row_names))
        self.jobs = [Text(job.body, schema.rules, schemas=job.schemas) for job in schema.definitions.jobs]


class Spread:
    """It follows the columns that a policy masks or denies, and any that are added to its `masks` as copies."""

    def __init__(self, code: StoredCode, policy: Visibility) -> None:
        self._code = code
        self._schema = schema = code.schema
        self._routines = code.routines
        self._policy = policy
        self._denied = {key for key, table in schema.tables.items() if policy.denies(schema.family(table))}
        self.masks = DerivedMasks(schema, code.routines, policy)
        self.filled_by: dict[TableKey, set[TableKey]] = defaultdict(set)  # Whose keys and triggers mask its columns.
        self.copied_through: dict[TableKey, set[str]] = defaultdict(set)
        if policy.mask or self._denied:
            self.follow_copies()

    def is_denied(self, key: TableKey) -> bool:
        return key in self._denied

    def follow_copies(self) -> None:
        """What a foreign key refers to holds the same values. What code stores may be only computed from them."""
        while copies := set(self._along_keys(both_ways=True)):
            self.masks.add_copies(copies)
        while copies := {*self._along_keys(both_ways=False), *self._stored_by_code()}:
            self.masks.add_copies(copies)

    def _along_keys(self, *, both_ways: bool) -> Iterator[Copy]:
        masked = self.masks.masked
        for table in self._schema.tables.values():
            for key in table.foreign_keys:
                for own, other in zip(key.columns, key.references, strict=False):
                    is_own_masked = self._schema.stored_name(table.key, own) in masked(table.key)
                    is_other_masked = self._is_referenced_masked(key.target, other)
                    if is_other_masked and not is_own_masked:
                        yield from self._copy(table.key, own, key.target)
                    elif is_own_masked and not is_other_masked and both_ways:
                        yield from self._copy(key.target, other, table.key)

    def _is_referenced_masked(self, target: TableKey, column: str) -> bool:
        if target not in self._schema.tables:  # The login is not shown it.
            return bool(self._policy.masked([Table(*target)], [column]))
        masked = self.masks.masked(target)
        return bool(masked) and self._schema.stored_name(target, column) in masked

    def _copy(self, key: TableKey, column: str, origin: TableKey) -> Iterator[Copy]:
        if name := self._schema.stored_name(key, column):
            self.filled_by[key].add(origin)
            self.copied_through[key].add("through a foreign key")
            yield key, name

    def _stored_by_code(self) -> Iterator[Copy]:
        for names in self._bodies_near_secrets():
            copies = Copier(names, self._routines, self._suspects_in_code).copies()
            for key, column in self.with_those_behind_views(copies):
                self.filled_by[key].update(table.key for table in names.rows.get("new", ()))
                if key not in self._denied and column not in self.masks.masked(key):
                    self.copied_through[key].add("through a trigger or a routine")
                    yield key, column

    def with_those_behind_views(self, copies: Iterable[Copy]) -> list[Copy]:
        """What is written to a view is stored in its tables. A renamed column may be any that it seems to lack."""
        schema, found = self._schema, list(copies)
        for key, column in found:  # The list grows meanwhile.
            if key not in schema.views or self._code.triggers.get(key):  # A view's trigger says where the value goes.
                continue
            view = schema.tables[key]
            shown = {each.name for each in view.columns}
            for table in tables_read(schema, view):
                stored = {each.name for each in table.columns}
                targets = {column} if column in stored else stored - shown
                found += {(table.key, name) for name in targets}.difference(found)
        return found

    def _bodies_near_secrets(self) -> Iterator[Names]:
        """The other triggers and routines are never cut into tokens."""
        for key, triggers in self._code.triggers.items():
            table = self._schema.tables[key]
            for text, row_names in triggers:
                if self._secrets(table) or self._is_near_secrets(text):
                    rows = dict.fromkeys(["new", "old", *text.row_aliases, *map(str.lower, row_names)], (table,))
                    yield Names(self._schema, text, self._secrets, dict(rows))
        routines = [body.text for bodies in self._routines.bodies.values() for body in bodies]
        for text in (*routines, *self._code.jobs):
            if not text.words.isdisjoint(_WRITE_ROWS) and self._is_near_secrets(text):
                yield Names(self._schema, text, self._secrets)

    def _is_near_secrets(self, text: Text) -> bool:
        texts = [text, *(body.text for body in self._routines.reached(text.words))]
        return any(self._secrets(table) for each in texts for table in self._schema.spelled(each))

    def _secrets(self, table: Table) -> Collection[str]:
        """The columns whose copies are masked."""
        if table.key in self._denied:
            return [column.name for column in table.columns]
        return self.masks.masked(table.key)

    def _suspects_in_code(self, text: Text) -> set[str]:
        """A stored value is not masked just because it comes of a routine that cannot be read, as many keys do."""
        denied = tables_secret(self._schema, lambda table: table.key in self._denied)
        secrets = self.masks.secret, denied
        return {name for each in secrets for name in self._routines.suspects(text, each, only_if_spelled=True)}
