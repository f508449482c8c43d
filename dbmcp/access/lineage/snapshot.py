"""All that a policy comes to in one snapshot of a database."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from dbmcp.access.lineage.forms import MaskForms
from dbmcp.access.lineage.hidden import Followers, tables_read, tables_secret
from dbmcp.access.lineage.routines import Routines
from dbmcp.access.lineage.schema import Schema
from dbmcp.access.lineage.spread import Spread, StoredCode
from dbmcp.access.lineage.text import Text
from dbmcp.catalog.model import ServerInfo, Table, TableKey
from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.definitions import Definitions
from dbmcp.errors import Refused
from dbmcp.sql.rules import Rules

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
        self._code = StoredCode(schema, self.routines)
        self._spread = Spread(self._code, policy)
        self.masks = self._spread.masks
        self.forms = MaskForms(self._code, policy, self.masks)
        self._hidden = tables_secret(schema, lambda table: policy.hides(schema.family(table)))

    def why_copied(self, key: TableKey) -> str:
        """How masked values come into a table's stored columns; empty if they do not."""
        return " and ".join(sorted(self._spread.copied_through.get(key, ())))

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
            if self.policy.has_pseudonyms and self.forms.may_be_fed_by_routine(name, statement):
                raise Refused(
                    f"The routine {name} may write to a column that has a pseudonym, so it cannot be called here.",
                    "Write to the other columns directly.",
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
        return any(not text.tokens for text, _ in self._code.triggers.get(key, ()))

    @cached_property
    def triggers_may_quote_denied(self) -> bool:
        """Whether a trigger both reads a denied table and writes messages of its own."""
        for text, _ in chain.from_iterable(self._code.triggers.values()):
            texts = [text, *(body.text for body in self.routines.reached(text.words))]
            if all(each.words.isdisjoint(_WRITE_MESSAGES) for each in texts):
                continue
            read = self._schema.named(name for each in texts for _, name in each.tables_after_from)
            if any(self._spread.is_denied(table.key) or table.key in self.policy.followers for table in read):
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
        related = [*table.parents, *self._spread.filled_by.get(table.key, ())]
        known = [schema.tables[key] for key in related if key in schema.tables]
        return known + [heir for heir in schema.heirs.get(table.key, ()) if heir.listed]

    def called_by_triggers(self, names: Iterable[str]) -> set[str]:
        """The routines that the triggers of the tables with these lower-case names call."""
        texts = [text for table in self._schema.named(names) for text, _ in self._code.triggers.get(table.key, ())]
        return {name for text in texts for name in self.routines.called_by(text)}
