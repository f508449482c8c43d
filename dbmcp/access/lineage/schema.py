"""One snapshot of a database's tables and stored SQL, by name."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlglot import exp

from dbmcp.access.lineage.text import Text, first_word
from dbmcp.catalog.catalog import family_of
from dbmcp.catalog.model import ServerInfo, Table, TableKey
from dbmcp.engine.definitions import Definitions
from dbmcp.sql.resolver.nodes import compared
from dbmcp.sql.resolver.tables import by_schema, stored, without_database
from dbmcp.sql.rules import Rules


class Schema:
    def __init__(self, info: ServerInfo, tables: Sequence[Table], definitions: Definitions, rules: Rules) -> None:
        self.definitions = definitions
        self.rules = rules
        self._info = info
        self.home = next(iter(info.search_path), "")  # Where a bare name is looked for first.
        # Copies, as a role's catalog drops the columns that the role may not read, and a view may still show those.
        self.tables = {table.key: replace(table) for table in (*definitions.outside, *tables)}
        self.heirs: dict[TableKey, list[Table]] = defaultdict(list)
        self.views: dict[TableKey, Text] = {}
        self._by_name: dict[str, list[Table]] = defaultdict(list)
        self._by_first_word: dict[str, list[Table]] = defaultdict(list)
        self._schemas = {table.schema.lower() for table in self.tables.values()}
        for key, table in self.tables.items():
            self._by_name[table.name.lower()].append(table)
            self._by_first_word[first_word(table.name)].append(table)
            for parent in table.parents:
                self.heirs[parent].append(table)
            if table.is_view or key in definitions.views:
                self.views[key] = Text(definitions.views.get(key), rules, schemas=self._first_schemas(table.schema))

    def _first_schemas(self, own_schema: str) -> list[str]:
        return [own_schema] if self.definitions.own_schema_first else []

    def family(self, table: Table) -> list[Table]:
        return family_of(table, self.tables)

    def stored_name(self, key: TableKey, column: str) -> str | None:
        """Some engines keep a key's columns in the letter case in which they were typed."""
        names = [each.name for each in self.tables[key].columns] if key in self.tables else []
        return column if column in names else next((name for name in names if name.lower() == column.lower()), None)

    def named(self, names: Iterable[str]) -> list[Table]:
        """The tables that have these lower-case names, in any schema."""
        return [table for name in names for table in self._by_name.get(name, ())]

    def spelled(self, text: Text) -> list[Table]:
        """The tables whose names stand anywhere in the text, be it inside a string. It is not cut into tokens."""
        words = (text.words | {""}) & self._by_first_word.keys()
        tables = [table for word in words for table in self._by_first_word[word]]
        return [table for table in tables if table.name.lower() in text.words or text.spells(table.name)]

    def column_names(self, table_names: Iterable[str]) -> set[str]:
        """Those of the tables that have these names, all in lower case."""
        return {column.name.lower() for table in self.named(table_names) for column in table.columns}

    def possible(self, qualifier: str, name: str, text: Text) -> list[Table]:
        """Each table that a lower-case name in the text may stand for."""
        namesakes = self.named([name])
        if qualifier in self._schemas and qualifier:
            return [table for table in namesakes if table.schema.lower() == qualifier]
        if qualifier:
            return namesakes
        searched = self._schemas_searched(namesakes, text)
        return [table for table in namesakes if table.schema in searched] or namesakes

    def _schemas_searched(self, namesakes: Sequence[Table], text: Text) -> set[str]:
        """The text's own, and the first on the search path that has one of these tables."""
        schemas = {table.schema for table in namesakes}
        on_path = [schema for schema in self._info.search_path if schema in schemas]
        return {*text.schemas, *on_path[:1]}

    def find(self, own_schema: str, parts: Sequence[exp.Expr]) -> Table | None:
        """The table that a name in a view of that schema stands for."""
        rules = self.rules
        *qualifiers, name = [compared(part, rules) for part in parts]
        namesakes = by_schema(self.named([name.lower()]), name, rules)
        if ".".join(qualifiers) not in namesakes:
            qualifiers = without_database(qualifiers, self._info, rules)
        path = [*self._first_schemas(own_schema), *self._info.search_path]
        schemas = [".".join(qualifiers)] if qualifiers else [stored(schema, rules) for schema in path]
        return next((namesakes[schema] for schema in schemas if schema in namesakes), None)
