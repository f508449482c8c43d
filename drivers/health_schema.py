"""The checks of indexes and keys, which are the same on every engine once it has listed them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from dbmcp.plugin import SqlConnection, Table, TableKey
from dbmcp.plugin.health import Checkup, Finding, Findings, Severity, Unseen, spelling

from .health_rules import DAY, LARGE_ROWS, duration, grade


@dataclass(eq=False, slots=True)
class IndexFacts:
    """An index, a primary key's included."""

    table: TableKey
    name: str
    columns: Sequence[str | None]  # None for an expression.
    parts: Sequence[Hashable]  # For each column, all that decides its order: expression, direction, collation.
    drop: str  # Empty if it cannot be dropped by itself.
    unique: Hashable = False  # Where there are several kinds of uniqueness, which one.
    primary: bool = False
    kind: Hashable = None  # Its method and options. Only indexes of one kind can stand in for each other.
    where: str | None = None
    included: Collection[str] = ()
    serves_prefixes: bool = True  # Its first columns can be searched without the others.
    serves_keys: bool = True  # It finds every row that has given values in its columns.
    valid: bool = True
    size_bytes: int = 0
    expression_columns: Sequence[str] = ()  # Those that its expressions read, where the engine tells.

    @property
    def all_columns(self) -> list[str]:
        return [*filter(None, self.columns), *self.included, *self.expression_columns]

    def finding(self, severity: Severity, name: str, message: str, fix: str) -> Finding:
        return Finding(severity, name, message, fix, [self.table], self.all_columns, self.size_bytes)

    def replaces(self, other: "IndexFacts") -> bool:
        same = list(self.parts) == list(other.parts)
        begins = self.serves_prefixes and list(self.parts[: len(other.parts)]) == list(other.parts)
        return (
            (self.kind, self.where) == (other.kind, other.where)
            and (same and self.unique == other.unique if other.unique else same or begins)
            and {*self.columns, *self.included}.issuperset(other.included)
        )

    def finds(self, columns: Collection[str]) -> bool:
        """Whether it leads straight to the rows that have given values in these columns."""
        if not (self.valid and self.serves_keys):
            return False
        leading = self.columns[: len(columns)] if self.serves_prefixes else self.columns
        return set(leading) == set(columns) or bool(self.unique and set(self.columns) <= set(columns))


def redundant(indexes: Sequence[IndexFacts]) -> Iterator[tuple[IndexFacts, IndexFacts]]:
    """Of one table's indexes, each that can go with one that stays. So all can be dropped together."""
    kept: list[IndexFacts] = []
    ranked = sorted(
        (index for index in indexes if index.valid),
        key=lambda i: (-len(i.parts), not i.primary, not i.unique, -len(i.included), bool(i.drop), i.name),
    )
    for index in ranked:
        other = next((each for each in kept if each.replaces(index)), None)
        if other and index.drop and not index.primary:
            yield index, other
        else:
            kept.append(index)


def duplicate(index: IndexFacts, name: str, other: IndexFacts, other_name: str) -> Finding:
    """A shorter index is a little quicker than one that begins with it, so it may be wanted."""
    if len(index.parts) == len(other.parts):
        finding = index.finding("warning", name, f"Duplicates {other_name}.", index.drop)
    else:
        finding = index.finding("info", name, f"Is the beginning of {other_name}, which can do its work.", index.drop)
    return finding._replace(columns=other.all_columns)


def unused(index: IndexFacts, name: str, counted_seconds: float | None) -> Finding:
    """Counts of less than a week may have missed a weekly job."""
    period = "since counting began" if counted_seconds is None else f"in {duration(counted_seconds)} of counting"
    message = f"No query has used it {period}. Replicas count apart."
    return index.finding(grade(counted_seconds or 0, 7 * DAY), name, message, index.drop)


class SchemaCheckup(Checkup, ABC):
    """A subclass lists the indexes, and gives its engine's statements."""

    connection: SqlConnection
    keyless_severity: ClassVar[Severity] = "warning"
    new_key_column: ClassVar[str] = ""  # What follows ALTER TABLE to add a column `id` as the key.
    longest_name: ClassVar[int] = 60

    def __init__(self, connection: SqlConnection) -> None:
        super().__init__(connection)
        self.lexicon = connection.rules.lexicon
        self.spell = spelling(connection.rules)

    @abstractmethod
    def read_indexes(self) -> Sequence[IndexFacts]: ...

    def read_tables(self) -> Sequence[Table]:
        return [table for table in self.connection.tables() if table.type == "table" and table.listed]

    def rows(self, table: TableKey) -> float | None:
        """The engine's estimate, if it has one."""
        return None

    def blind_spots(self) -> Iterator[Unseen]:
        """What the login's rights keep out of the catalog."""
        yield from ()

    @cached_property
    def tables(self) -> Mapping[TableKey, Table]:
        return {table.key: table for table in self.read_tables()}

    @cached_property
    def indexes(self) -> Mapping[TableKey, Sequence[IndexFacts]]:
        found = defaultdict(list)
        for index in self.read_indexes():
            found[index.table].append(index)
        return dict(found)

    def all_indexes(self) -> Iterator[IndexFacts]:
        return (index for own in self.indexes.values() for index in own)

    def quoted(self, *parts: str) -> str:
        """A name for a fix. Always in quotes, as every engine reserves other words."""
        return ".".join(self.connection.rules.quote(part) for part in parts if part)

    def named(self, *parts: str) -> str:
        """A name for a reader."""
        return ".".join(self.spell(part) for part in parts if part)

    def index_name(self, index: IndexFacts) -> str:
        return f"{self.spell(index.name)} on {self.named(*index.table)}"

    def is_spare(self, index: IndexFacts) -> bool:
        """Whether only queries need it. One that keeps a rule, or that a foreign key relies on, is never unused."""
        table = self.tables.get(index.table)
        serves_key = table and any(index.finds(key.columns) for key in table.foreign_keys)
        is_reported = any(index is each for each, _ in redundant(self.indexes[index.table]))
        return bool(index.valid and index.drop and not (index.unique or serves_key or is_reported))

    def duplicate_indexes(self) -> Findings:
        yield from self.blind_spots()
        for own in self.indexes.values():
            for index, other in redundant(own):
                yield duplicate(index, self.index_name(index), other, self.spell(other.name))

    def is_indexed(self, table: TableKey, columns: Sequence[str]) -> bool:
        return any(index.finds(columns) for index in self.indexes.get(table, ()))

    def unindexed_foreign_keys(self) -> Findings:
        yield from self.blind_spots()
        for table in self.tables.values():
            for key in {tuple(key.columns): key for key in table.foreign_keys if key.enforced}.values():
                if not self.is_indexed(table.key, key.columns):
                    rows = self.rows(table.key)
                    yield Finding(
                        "warning" if rows is None else grade(rows, LARGE_ROWS),
                        f"{self.named(*table.key)} ({', '.join(map(self.spell, key.columns))})",
                        f"Has no index, so each delete from {self.spell(key.target[1])} scans this table.",
                        self.create_index(table, key.columns),
                        [table.key, key.target],
                        key.columns,
                        weight=rows or 0,
                    )

    def create_index(self, table: Table, columns: Sequence[str]) -> str:
        name = self.quoted(self.new_index_name(table, columns))
        return f"CREATE INDEX {name} ON {self.quoted(*table.key)} ({', '.join(map(self.quoted, columns))});"

    @cached_property
    def _taken_names(self) -> set[str]:
        return {name.lower() for name in (*(key[1] for key in self.tables), *(i.name for i in self.all_indexes()))}

    def new_index_name(self, table: Table, columns: Sequence[str]) -> str:
        stem = "_".join([table.name, *columns]).encode()[: self.longest_name - 7].decode(errors="ignore")
        name, number = f"{stem}_idx", 1
        while name.lower() in self._taken_names:
            number += 1
            name = f"{stem}_idx{number}"
        self._taken_names.add(name.lower())
        return name

    def has_primary_key(self, table: Table) -> bool:
        return bool(table.primary_key)

    def missing_primary_keys(self) -> Findings:
        yield from self.blind_spots()
        for table in self.tables.values():
            if not self.has_primary_key(table):
                yield self._keyless(table)

    def _keyless(self, table: Table) -> Finding:
        required = {column.name for column in table.columns if not column.nullable}
        own = self.indexes.get(table.key, ())
        unique = next((i for i in own if i.unique and i.valid and not i.where and required.issuperset(i.columns)), None)
        severity = self.keyless_severity
        if unique:
            columns = list(filter(None, unique.columns))
            severity, message = "info", f"Has no primary key, though {self.spell(unique.name)} could be one."
        elif columns := [column.name for column in table.columns if column.name.lower() == "id"][:1]:
            message = f"Has no primary key. {self.spell(columns[0])} can be one if its values are unique."
        else:
            message = "Has no primary key."
        fix = self.add_primary_key(table, columns)
        weight = self.rows(table.key) or 0
        return Finding(severity, self.named(*table.key), message, fix, [table.key], columns, weight=weight)

    def add_primary_key(self, table: Table, columns: Sequence[str]) -> str:
        """With no columns, it adds one."""
        if columns:
            return f"ALTER TABLE {self.quoted(*table.key)} ADD PRIMARY KEY ({', '.join(map(self.quoted, columns))});"
        return self.new_key_column and f"ALTER TABLE {self.quoted(*table.key)} {self.new_key_column};"
