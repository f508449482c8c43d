"""All that a policy comes to in one snapshot of a database."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from dbmcp.access.lineage.copies import Copier, Copy
from dbmcp.access.lineage.derived import DerivedMasks
from dbmcp.access.lineage.hidden import Followers, tables_read, tables_secret
from dbmcp.access.lineage.routines import Routines
from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.text import Text
from dbmcp.access.lineage.uses import Names
from dbmcp.catalog.model import ServerInfo, Table, TableKey
from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.definitions import Definitions
from dbmcp.errors import Refused
from dbmcp.sql.rules import Rules

_WRITE_ROWS = frozenset({"insert", "update", "merge", "replace", "create", "call"})
_WRITE_MESSAGES = frozenset("raise signal resignal raiserror throw print raise_application_error exception".split())


class Lineage:
    def __init__(
        self, info: ServerInfo, tables: Sequence[Table], definitions: Definitions, policy: Visibility, rules: Rules
    ) -> None:
        self._schema = schema = Schema(info, tables, definitions, rules)
        self.routines = Routines(schema, policy.vouched)
        if policy.has_denials:
            policy = replace(policy, followers=Followers(schema, self.routines, policy).find())
        self.policy = policy = replace(policy, routines=self.routines.bodies.keys())
        self.masks = DerivedMasks(schema, self.routines, policy)
        self._hidden = tables_secret(schema, lambda table: policy.hides(schema.family(table)))
        self._denied = {key for key, table in schema.tables.items() if policy.denies(schema.family(table))}
        self._triggers: dict[TableKey, list[tuple[Text, Sequence[str]]]] = defaultdict(list)
        for key, body, row_names in definitions.triggers:
            if key in schema.tables:
                self._triggers[key].append((Text(body, rules, schemas=[key[0]]), row_names))
        self._jobs = [Text(job.body, rules, schemas=job.schemas) for job in definitions.jobs]
        self._filled_by: dict[TableKey, set[TableKey]] = defaultdict(set)  # Whose keys and triggers mask its columns.
        self._copied_through: dict[TableKey, set[str]] = defaultdict(set)
        if policy.mask or self._denied:
            self._follow_copies()

    def _follow_copies(self) -> None:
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
                    is_own_masked = self._stored_name(table.key, own) in masked(table.key)
                    is_other_masked = self._is_referenced_masked(key.target, other)
                    if is_other_masked and not is_own_masked:
                        yield from self._copy(table.key, own, key.target)
                    elif is_own_masked and not is_other_masked and both_ways:
                        yield from self._copy(key.target, other, table.key)

    def _is_referenced_masked(self, target: TableKey, column: str) -> bool:
        if target not in self._schema.tables:  # The login is not shown it.
            return bool(self.policy.masked([Table(*target)], [column]))
        masked = self.masks.masked(target)
        return bool(masked) and self._stored_name(target, column) in masked

    def _stored_name(self, key: TableKey, column: str) -> str | None:
        """Some engines keep a key's columns in the letter case in which they were typed."""
        names = [each.name for each in self._schema.tables[key].columns] if key in self._schema.tables else []
        return column if column in names else next((name for name in names if name.lower() == column.lower()), None)

    def _copy(self, key: TableKey, column: str, origin: TableKey) -> Iterator[Copy]:
        if name := self._stored_name(key, column):
            self._filled_by[key].add(origin)
            self._copied_through[key].add("through a foreign key")
            yield key, name

    def _stored_by_code(self) -> Iterator[Copy]:
        for names in self._bodies_near_secrets():
            copies = Copier(names, self.routines, self._suspects_in_code).copies()
            for key, column in self._with_those_behind_views(copies):
                self._filled_by[key].update(table.key for table in names.rows.get("new", ()))
                if key not in self._denied and column not in self.masks.masked(key):
                    self._copied_through[key].add("through a trigger or a routine")
                    yield key, column

    def _with_those_behind_views(self, copies: Iterable[Copy]) -> list[Copy]:
        """What is written to a view is stored in its tables. A renamed column may be any that it seems to lack."""
        schema, found = self._schema, list(copies)
        for key, column in found:  # The list grows meanwhile.
            if key not in schema.views or self._triggers.get(key):  # A view's trigger says where the value goes.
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
        for key, triggers in self._triggers.items():
            table = self._schema.tables[key]
            for text, row_names in triggers:
                if self._secrets(table) or self._is_near_secrets(text):
                    rows = dict.fromkeys(["new", "old", *text.row_aliases, *map(str.lower, row_names)], (table,))
                    yield Names(self._schema, text, self._secrets, dict(rows))
        routines = [body.text for bodies in self.routines.bodies.values() for body in bodies]
        for text in (*routines, *self._jobs):
            if not text.words.isdisjoint(_WRITE_ROWS) and self._is_near_secrets(text):
                yield Names(self._schema, text, self._secrets)

    def _is_near_secrets(self, text: Text) -> bool:
        texts = [text, *(body.text for body in self.routines.reached(text.words))]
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
        return {name for each in secrets for name in self.routines.suspects(text, each, only_if_spelled=True)}

    def why_copied(self, key: TableKey) -> str:
        """How masked values come into a table's stored columns; empty if they do not."""
        return " and ".join(sorted(self._copied_through.get(key, ())))

    def hidden_behind(self, key: TableKey) -> set[TableKey]:
        """The hidden tables that a view reads, also through other views."""
        schema, keys = self._schema, [key]
        for each in keys:  # The list grows meanwhile.
            if each in schema.views:
                keys += {table.key for table in tables_read(schema, schema.tables[each])}.difference(keys)
        read = [schema.tables[each] for each in keys[1:] if each in schema.tables]
        return {table.key for table in read if self.policy.hides(schema.family(table))}

    def check_calls(self, statement: Text) -> None:
        """Refuses a caller's statement that calls a routine which may read what the policy keeps from them."""
        for name in sorted(self.routines.called_by(statement)):
            if secret := self.why_refused(name, statement):
                raise Refused(
                    f"The routine {name} may read {secret}, so it cannot be called here.",
                    "Query the tables instead. list_tables and search_schema show what is available.",
                )

    def why_refused(self, routine: str, caller: Text | None = None) -> str | None:
        """What the routine of that lower-case name may read, if that keeps it from being called.

        A published one may read hidden tables, and is trusted where it cannot be looked into.
        """
        policy, may_read = self.policy, self.routines.may_read
        schemas = [next(iter(body.routine.schemas), "") for body in self.routines.bodies.get(routine, ())]
        is_published = all(policy.publishes(Table(schema, routine)) for schema in schemas)
        with self.masks.lock:
            if self._has_masks and may_read(routine, self.masks.secret, caller, only_if_spelled=is_published):
                return "a masked column"
        if (policy.allow or policy.has_denials) and not is_published and may_read(routine, self._hidden, caller):
            return "a table that is not available"
        return None

    def has_unread_trigger(self, key: TableKey) -> bool:
        return any(not text.tokens for text, _ in self._triggers.get(key, ()))

    @cached_property
    def triggers_may_quote_denied(self) -> bool:
        """Whether a trigger both reads a denied table and writes messages of its own."""
        for text, _ in chain.from_iterable(self._triggers.values()):
            texts = [text, *(body.text for body in self.routines.reached(text.words))]
            if all(each.words.isdisjoint(_WRITE_MESSAGES) for each in texts):
                continue
            read = self._schema.named(name for each in texts for _, name in each.tables_after_from)
            if any(table.key in self._denied or table.key in self.policy.followers for table in read):
                return True
        return False

    @cached_property
    def _has_masks(self) -> bool:
        return bool(self.policy.mask or self.masks.copied)

    @cached_property
    def masked_by_name(self) -> list[Table]:
        """The tables that a mask names. A new key or trigger on one of them can mask a column of any other."""
        tables = self._schema.tables.values()
        return [table for table in tables if table.listed and self.policy.masked([table])]

    def reach(self, names: Iterable[str], called: Iterable[str] = ()) -> tuple[set[Table], set[str]]:
        """The tables that these lower-case names and routines may lead to, and the routines on the way."""
        schema = self._schema
        tables: set[Table] = set()
        bodies = self.routines.reached(called)
        routines = {body.routine.name for body in bodies}
        pending = schema.named(set(names).union(*(body.text.names for body in bodies)))
        while pending:
            if (table := pending.pop()) in tables:
                continue
            tables.add(table)
            pending += self._sharing_rows(table)
            if text := schema.views.get(table.key):
                bodies = self.routines.reached(self.routines.called_by(text))
                routines.update(body.routine.name for body in bodies)
                pending += schema.named(text.names.union(*(body.text.names for body in bodies)))
        return tables, routines

    def _sharing_rows(self, table: Table) -> list[Table]:
        """Its parents, the tables that fill it, and its listed heirs."""
        schema = self._schema
        related = [*table.parents, *self._filled_by.get(table.key, ())]
        known = [schema.tables[key] for key in related if key in schema.tables]
        return known + [heir for heir in schema.heirs.get(table.key, ()) if heir.listed]

    def called_by_triggers(self, names: Iterable[str]) -> set[str]:
        """The routines that the triggers of the tables with these lower-case names call."""
        texts = [text for table in self._schema.named(names) for text, _ in self._triggers.get(table.key, ())]
        return {name for text in texts for name in self.routines.called_by(text)}
