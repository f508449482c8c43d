"""What one caller may be shown of one source, under its policy and the caller's role."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from dbmcp.access.masked_constants import without_constants
from dbmcp.catalog.catalog import Catalog
from dbmcp.catalog.granted import GrantedCatalog
from dbmcp.catalog.model import Details, ServerInfo, Table, TableKey
from dbmcp.catalog.visibility import Visibility
from dbmcp.engine.changes.contract import LiveRelation
from dbmcp.engine.driver import Driver, SqlDriver
from dbmcp.engine.objects import StoredObject
from dbmcp.engine.roles import has_own_rights
from dbmcp.results.masking import Masker
from dbmcp.settings.mask_forms import Form, agreed
from dbmcp.settings.model import Caller
from dbmcp.sql.names import spelling
from dbmcp.sql.rules import Rules

StandIn = Callable[[Any], Any]


class PlanLimits(NamedTuple):
    """What the plan of one statement may not show."""

    hides_names: bool  # Of hidden tables.
    hides_values: bool  # A planner may take them from a row, or from a column's statistics.
    hides_rows: bool  # The engine may go through rows that the caller cannot see, so its figures would count those.


class CallerView:
    """`Request.view` gives it. It asks the database nothing, so it can be used inside a transaction."""

    def __init__(
        self,
        policy: Visibility,
        caller: Caller,
        driver: Driver,
        masker: Masker,
        catalog: Catalog | None,
        rules: Rules | None = None,
    ) -> None:
        """Without a catalog it knows no table, so it shows all of them or, if it `is_limited`, none.

        `rules` are those of the session, if one is at hand, which may spell names otherwise than the driver's.
        """
        self._policy = policy
        self._driver = driver
        self._masker = masker
        self._catalog = catalog
        self._rules = rules
        self.has_policy = policy.active
        self.has_masks = bool(policy.mask)
        self.has_role = caller.role is not None
        self.is_limited = self.has_policy or self.has_role  # Some tables or columns may be kept from the caller.
        self.shares_tables = has_own_rights(caller)  # They may hold other callers' rows, which a size counts too.

    @cached_property
    def catalog(self) -> Catalog:
        return self._catalog or Catalog(ServerInfo("", ""), [], self._policy, str, str)

    @property
    def lacks_names(self) -> bool:
        """Whether the engine keeps from the caller's role even the names of what it may not read."""
        rules = self._driver.role_rules
        return self.has_role and rules is not None and rules.conceals_tables

    # Tables and other objects.

    def shows(self, tables: Iterable[TableKey]) -> bool:
        """Whether the caller surely may know of them all. One that is newer than the catalog may be hidden."""
        return not self.is_limited or all(map(self.catalog.get, tables))

    def hides(self, table: Table) -> bool:
        """Whether it surely is hidden. One that the catalog lacks is judged by the policy's entries."""
        if known := self._known(table.key):
            return self.catalog.is_hidden(known)
        return self._policy.hides([table, *(Table(*key) for key in table.parents)])

    def hides_namesake(self, name: str) -> bool:
        """Whether a table of that name is hidden in any schema."""
        return any(map(self.catalog.is_hidden, self.catalog.namesakes(name)))

    def shows_name(self, key: TableKey) -> bool:
        """For what may be no table of the catalog, such as a sequence or a dropped table."""
        if self.hides(Table(*key)):
            return False
        return self._known(key) is not None or not self.mentions_hidden(key[1])

    def _known(self, key: TableKey) -> Table | None:
        return next((table for table in self.catalog.namesakes(key[1]) if table.key == key), None)

    def shows_columns(self, key: TableKey, columns: Collection[str]) -> bool:
        """A role may read only some of a table's columns."""
        table = self.catalog.get(key) if self.has_role else None
        return table is None or {column.name for column in table.columns}.issuperset(columns)

    def shows_object(self, stored: StoredObject) -> bool:
        if self.has_role and not stored.is_granted:
            return False
        if stored.table and self.catalog.hides(stored.table):
            return False
        return not self.mentions_hidden(f"{stored.schema}.{stored.name} {stored.arguments or ''}")

    def name(self, relation: LiveRelation) -> str | None:
        """The shortest name that reaches it in SQL; None unless it is shown."""
        table = relation.table
        if not self.shows([table.key]):
            return None
        parts = [table.name] if relation.is_on_path else filter(None, table.key)
        return ".".join(map(self._spell, parts))

    @cached_property
    def _spell(self) -> Callable[[str], str]:
        return spelling(self._rules) if self._rules else self.catalog.spell

    def code(self, label: str) -> str:
        """What to call a trigger or a routine that a write runs. It may belong to a hidden table."""
        return "a trigger or a routine" if self.is_limited else label

    # Texts that the engine or a person wrote.

    def mentions_hidden(self, text: str, beyond: str = "") -> bool:
        """Whether it names a hidden table, apart from those that the caller wrote in `beyond`."""
        return self.catalog.mentions_hidden(text, beyond)

    def withholds(self, text: str, about: Sequence[Table] = ()) -> bool:
        """Whether a text about these tables names a hidden table, or a column that the role may not read."""
        return self.catalog.withholds_from(text, about)

    def withholds_definition(self, text: str, own: Table | None = None) -> bool:
        """A table's `own` names may hold a hidden one, as `api_key_id` does, and its description shows them anyway."""
        tables = [own] if own else []
        if not self.withholds(text, tables):
            return False
        for name in (name for table in tables for name in (table.name, *(column.name for column in table.columns))):
            if self.mentions_hidden(name) and not self.hides_namesake(name):
                text = re.sub(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", " ", text)
        return self.withholds(text, tables)

    def without_constants(self, text: str, own: Table | None) -> str:
        """Stored SQL without what may be a masked column's values. `own` is the table that it belongs to."""
        if not self.has_masks or not isinstance(self._driver, SqlDriver):
            return text
        return without_constants(text, self._driver.rules.lexicon, self.catalog, own)

    def granted_details(self, table: Table, details: Details) -> Details:
        """Without what names a column that the role may not read."""
        catalog = self.catalog
        return catalog.shown_details(table, details) if isinstance(catalog, GrantedCatalog) else details

    def details_without_constants(self, table: Table, details: Details) -> Details:
        def shown(text: str) -> str:
            return self.without_constants(text, table)

        return replace(
            details,
            definition=details.definition and shown(details.definition),
            indexes=[index._replace(where=index.where and shown(index.where)) for index in details.indexes],
            triggers=[trigger._replace(body=shown(trigger.body)) for trigger in details.triggers],
            checks=list(map(shown, details.checks)),
            unvalidated_checks=list(map(shown, details.unvalidated_checks)),
            unenforced_checks=list(map(shown, details.unenforced_checks)),
            exclusions=list(map(shown, details.exclusions)),
        )

    # Values.

    def masks(self, table: Table) -> dict[str, Form]:
        """Its masked columns, with what each shows."""
        forms = self.catalog.forms(table)
        return {name: forms.get(name, Form.PLAIN) for name in self.catalog.masked(table)}

    def has_mask_named(self, key: TableKey, column: str) -> bool:
        """Whether an entry of the policy names it, be it in another database."""
        return bool(self._policy.masked([Table(*key)], [column]))

    def stand_ins(self, relation: LiveRelation, columns: Sequence[str]) -> dict[str, StandIn]:
        """For each masked column of rows that a write has touched, what gives the stand-in for a value.

        A row may be stored in any member, and a column may be newer than the catalog.
        """
        if not self.is_limited:
            return {}
        tables = list(filter(None, map(self.catalog.get, [relation.table.key, *relation.members])))
        types = {column.name: column.type for table in tables for column in table.columns}
        forms = {name: Form.PLAIN for name in columns if name not in types and self.catalog.could_be_masked(name)}
        for table in tables:
            for name, form in self.masks(table).items():
                forms[name] = agreed([form, forms.get(name, form)])
        return {name: self._masker.for_column(form, types.get(name, "")) for name, form in forms.items()}

    def plan_limits(self, tables: Sequence[Table], filtered: Collection[TableKey], *, reads_call: bool) -> PlanLimits:
        """For a statement on these tables. `filtered` has row-level security, and a call in FROM may be inlined."""
        has_view = any(table.type == "view" for table in tables)
        keeps_rows = bool(filtered or self.shares_tables or self._policy.allow or self._policy.deny)
        is_filtered = any(table.key in filtered for table in tables)
        return PlanLimits(
            hides_names=self.has_policy or has_view,  # A role may not read the partitions of a table that it may.
            hides_values=self.has_policy and (has_view or any(map(self.catalog.masked, tables))),
            hides_rows=is_filtered or (keeps_rows and (has_view or reads_call)),
        )
