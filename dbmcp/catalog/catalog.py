"""A snapshot of a database's tables, with the hidden ones taken out before anything else can see them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from dbmcp.catalog.model import ForeignKey, ServerInfo, Table, TableKey
from dbmcp.catalog.similar import SimilarNames
from dbmcp.catalog.visibility import Visibility
from dbmcp.errors import InvalidArgument, NotAvailable
from dbmcp.settings.mask_forms import Form

_NAME_PART = re.compile(r'\s*(?:"((?:[^"]|"")+)"|`((?:[^`]|``)+)`|\[([^\]]+)\]|([^.]+?))\s*(?:\.|\Z)')


def _list_partitions(tables: Sequence[Table], parents: Container[TableKey | None]) -> None:
    """A partition of one of these now stands for itself."""
    for table in tables:
        if table.parent in parents:
            table.listed = True


def _drop_keys_to(tables: Sequence[Table], hidden: Container[TableKey]) -> None:
    for table in tables:
        table.foreign_keys = [key for key in table.foreign_keys if key.target not in hidden]


def _spelled_exactly(tables: Sequence[Table], schema: str | None, name: str) -> list[Table]:
    return [table for table in tables if table.name == name and schema in (None, table.schema)]


class DerivedForms(Protocol):
    """What only the database's stored SQL tells of the masks' forms."""

    def of(self, key: TableKey) -> Mapping[str, Form]: ...

    def feeds_pseudonym(self, key: TableKey, columns: Collection[str]) -> bool: ...


class Catalog:
    def __init__(
        self,
        info: ServerInfo,
        tables: list[Table],
        visibility: Visibility,
        spell: Callable[[str], str],
        quote: Callable[[str], str],
    ) -> None:
        """`spell` quotes a name where SQL needs it, and `quote` always does."""
        self.quote = quote
        self.info = info
        self.spell = spell
        self._visibility = visibility
        self._every = {table.key: table for table in tables}
        self._hidden = self._hidden_among(tables)
        if visibility.followers:
            _list_partitions(tables, visibility.followers)
        self._masked: dict[TableKey, frozenset[str]] = {}
        self.derived_masks: Callable[[TableKey], frozenset[str]] | None = None  # Set under a policy.
        self.derived_forms: DerivedForms | None = None  # Set if a mask has a form.
        self.as_stored: dict[TableKey, Table] = {}  # Those whose comments were added to, as the database has them.
        self._by_name: dict[str, list[Table]] = defaultdict(list)
        for table in tables:
            self._by_name[table.name.lower()].append(table)
        self._every_key = [(table, table.foreign_keys) for table in tables]
        if self._hidden:
            _drop_keys_to(tables, self._hidden)
        self._path = {schema: place for place, schema in reversed(list(enumerate(info.search_path)))}
        self.tables = sorted(
            (table for table in tables if table.key not in self._hidden and table.listed), key=self._place
        )

    def _hidden_among(self, tables: Sequence[Table]) -> set[TableKey]:
        """Those that the policy hides, and those that join one of them."""
        visibility = self._visibility
        hidden: set[TableKey] = set()
        if visibility.active:
            hidden = {table.key for table in tables if visibility.hides(self._family(table))}
        joining = [table for table in tables if table.joined and not visibility.is_published_collection(table)]
        return hidden | {table.key for table in joining if not hidden.isdisjoint(table.joined)}

    def _place(self, table: Table) -> tuple[int, TableKey]:
        """The schemas on the search path come first."""
        return self._path.get(table.schema, len(self._path)), table.key

    def _family(self, table: Table) -> list[Table]:
        return family_of(table, self._every)

    @property
    def policy(self) -> Visibility:
        """With what its entries come to in this snapshot."""
        return self._visibility

    def unmatched_policy(self) -> list[str]:
        return self._visibility.unmatched(list(self._every.values()))

    def masked(self, table: Table) -> frozenset[str]:
        """The columns that a mask names, and those that are derived from one."""
        if table.type == "collection":
            return frozenset(table.masked_fields)
        if table.key not in self._masked:
            named = self._visibility.masked(self._family(table))
            derived = self.derived_masks(table.key) if self.derived_masks else frozenset()
            self._masked[table.key] = named | derived.intersection(column.name for column in table.columns)
        return self._masked[table.key]

    def forms(self, table: Table) -> Mapping[str, Form]:
        """Those of its masked columns that show more than asterisks."""
        return self.derived_forms.of(table.key) if self.derived_forms else {}

    def feeds_pseudonym(self, table: Table, columns: Collection[str]) -> bool:
        """Whether a value that is written to one of the columns can end up in a column with a pseudonym."""
        return bool(self.derived_forms and self.derived_forms.feeds_pseudonym(table.key, columns))

    def could_be_masked(self, column: str) -> bool:
        """For a column that this snapshot lacks."""
        return self._visibility.masks_somewhere(column)

    @cached_property
    def schemas(self) -> Counter[str]:
        """How many tables each schema shows."""
        return Counter(table.schema for table in self.tables)

    @cached_property
    def schema_comments(self) -> dict[str, str]:
        """Under a policy, only those of the schemas that show a table."""
        comments = self.info.schema_comments.items()
        return {name: text for name, text in comments if name in self.schemas or not self._visibility.active}

    @cached_property
    def all_transactional(self) -> bool:
        return all(table.transactional for table in self._every.values())

    def is_hidden(self, table: Table) -> bool:
        return table.key in self._hidden

    def hides(self, key: TableKey) -> bool:
        """Under a policy, a table that is newer than this snapshot counts as hidden."""
        return self._visibility.active and self.get(key) is None

    def namesakes(self, name: str) -> Sequence[Table]:
        """The tables of that name in any schema and letter case, hidden ones included."""
        return self._by_name.get(name.lower(), ())

    def get(self, key: TableKey) -> Table | None:
        return None if key in self._hidden else self._every.get(key)

    @cached_property
    def _hidden_names(self) -> re.Pattern[str]:
        shown = {table.name.lower() for table in self.tables}
        names = {name.lower() for _, name in self._hidden} - shown
        names |= {f"{schema}.{name}".lower() for schema, name in self._hidden}
        return re.compile(rf"(?<![^\W_])(?:{'|'.join(map(re.escape, names))})(?![^\W_])", re.IGNORECASE)

    def mentions_hidden(self, text: str, beyond: str = "") -> bool:
        """For text that the engine wrote: a view's SQL, a plan, an error. `beyond` is what the caller wrote."""

        def names(within: str) -> set[str]:
            return set(self._hidden_names.findall(re.sub(r'["`\[\]]', "", within.lower())))

        return bool(self._hidden and (found := names(text)) and found - names(beyond))

    def withholds_from(self, text: str, tables: Sequence[Table]) -> bool:
        """Whether what someone wrote about these tables names anything that the caller may not know of."""
        return self.mentions_hidden(text)

    def find(self, reference: str) -> Table:
        """The table that a person or a model means, however they quoted, qualified or cased its name."""
        parts = name_parts(reference)
        for schema, name in ((parts[-2] if len(parts) > 1 else None, parts[-1]), (None, reference.strip())):
            if table := self.lookup(schema, name):
                return table
        raise self.missing(parts)

    def lookup(self, schema: str | None, name: str, *, hidden_too: bool = False) -> Table | None:
        found = [table for table in self.namesakes(name) if hidden_too or not self.is_hidden(table)]
        found = self._in_schema(found, schema)
        found = _spelled_exactly(found, schema, name) or found
        if len(found) > 1:
            names = ", ".join(self.qualified(table) for table in found[:20])
            raise InvalidArgument(f"Several tables are called {name}.", f"Name one of: {names}.")
        return found[0] if found else None

    def _in_schema(self, tables: list[Table], schema: str | None) -> list[Table]:
        """Without a schema, those in the first one on the search path that has any, or else all."""
        if schema is not None:
            return [table for table in tables if table.schema.lower() == schema.lower()]
        for searched in self.info.search_path:
            if there := [table for table in tables if table.schema == searched]:
                return there
        return tables

    def missing(self, parts: Sequence[str]) -> NotAvailable:
        """The same for a hidden table as for one that does not exist. Only a closed one says why."""
        for table in self.namesakes(parts[-1]):
            if closure := self._visibility.closure(table.key):
                return NotAvailable(*closure)
        kind = "collection" if self.tables and self.tables[0].type == "collection" else "table"
        hint = self.table_hint(parts[-1]) or f"list_{kind}s shows what there is."
        return NotAvailable(f"The {kind} {'.'.join(parts)[:200]} does not exist or is not available.", hint)

    @cached_property
    def _similar_names(self) -> SimilarNames:
        return SimilarNames({table.name.lower() for table in self.tables})

    def table_hint(self, name: str) -> str:
        found = [table for each in self._similar_names.nearest(name.lower()) for table in self.namesakes(each)]
        similar = sorted(
            (table for table in found if table.listed and not self.is_hidden(table)),
            key=lambda table: (table.name.lower() != name.lower(), self._place(table)),
        )
        return f"Did you mean {' or '.join(self.sql_name(table) for table in similar[:4])}?" if similar else ""

    def qualified(self, table: Table) -> str:
        return f"{self.spell(table.schema)}.{self.spell(table.name)}" if table.schema else self.spell(table.name)

    def quoted(self, table: Table) -> str:
        return ".".join(self.quote(part) for part in table.key if part)

    def sql_name(self, table: Table) -> str:
        """The shortest name that reaches the table in SQL."""
        schemas = {other.schema for other in self.namesakes(table.name)}
        first = next((schema for schema in self.info.search_path if schema in schemas), None)
        return self.spell(table.name) if first == table.schema else self.qualified(table)

    def column_summary(self, table: Table, name: str, kind: str) -> str:
        """A column in one short string, such as `id integer PK`."""
        summary = f"{self.spell(name)} {kind}".rstrip()
        return f"{summary} PK" if name in table.primary_key else summary

    def join_condition(self, table: Table, columns: Sequence[str], target: Table, references: Sequence[str]) -> str:
        own, other, spell = self.sql_name(table), self.sql_name(target), self.spell
        known = (key for key in table.known_joins if (key.columns, key.target) == (columns, target.key))
        key = next((key for key in known if key.references == references), None)
        operators = ["="] * len(columns)
        if key and key.period_operator:
            operators[-1] = key.period_operator
        parts = [
            f"{own}.{spell(column)} {operator} {other}.{spell(reference)}"
            for column, operator, reference in zip(columns, operators, references, strict=False)
        ]
        if key and key.condition:
            parts.append(key.condition)
        return " AND ".join(parts)

    @cached_property
    def _incoming(self) -> dict[TableKey, list[tuple[Table, ForeignKey]]]:
        incoming = defaultdict(list)
        for table in self.tables:
            for key in table.foreign_keys:
                incoming[key.target].append((table, key))
        return incoming

    def referenced_by(self, table: Table) -> Sequence[tuple[Table, ForeignKey]]:
        return self._incoming.get(table.key, ())

    def has_hidden_heir(self, table: Table) -> bool:
        return any(table.key in self._every[key].parents for key in self._hidden)

    def refers_to_hidden(self, table: Table) -> bool:
        """Whether one of its foreign keys was left out, or leads to a table that the catalog lacks."""
        return any(not self.get(key.target) for own, keys in self._every_key if own is table for key in keys)

    def every_referrer(self, target: TableKey) -> Sequence[tuple[Table, ForeignKey]]:
        """With the keys of hidden tables, and those to them."""
        return [(table, key) for table, keys in self._every_key for key in keys if key.target == target]


def family_of(table: Table, every: Mapping[TableKey, Table]) -> list[Table]:
    """The table, and then each one whose policy it follows."""
    family = [table]
    for member in family:
        family += [every[key] for key in member.parents if key in every and every[key] not in family]
    return family


def name_parts(reference: str) -> list[str]:
    parts = [
        (found[1] or "").replace('""', '"') or (found[2] or "").replace("``", "`") or found[3] or found[4]
        for found in _NAME_PART.finditer(reference.strip()[:1000])
    ]
    return parts or [reference]
