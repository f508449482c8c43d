"""The optional part "loading": what an engine's columns hold, and how many rows are best put into them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from dbmcp.catalog.model import Table
from dbmcp.results.rows import Batch, Rows
from dbmcp.sql.parameters import Query

if TYPE_CHECKING:
    from dbmcp.engine.driver import SqlConnection

# A driver is given an int, a float, a bool, bytes or a list for the kinds that have one, and exact text for the others.
# With "any" a number or binary value keeps its class, and an exact number comes as a Decimal.
Kind = Literal[
    "integer",
    "decimal",
    "float",
    "boolean",
    "text",
    "binary",
    "date",
    "time",
    "timestamp",
    "json",
    "array",
    "other",
    "any",
]
OnConflict = Literal["fail", "skip", "update"]


class Unfit(Exception):
    """A column would not give a value back as it is. The text completes "The value ..."."""


class Capacity(NamedTuple):
    """The values that a column holds unchanged. None stands for no limit."""

    kind: Kind
    type: str  # As the engine names it.
    range: tuple[int, int] | None = None  # Of an integer.
    precision: int | None = None  # The digits of a decimal, or the 32 bits of a short float.
    scale: int | None = None  # The digits after the point, also of seconds.
    length: int | None = None  # In characters.
    max_bytes: int | None = None
    is_padded: bool = False  # To its length.
    is_zoned: bool = False
    holds_nul: bool = True  # The character.
    specials: str = ""  # A pattern for the texts that it takes beside ordinary values, such as `infinity`.
    item: "Capacity | None" = None  # Of an array.
    takes_only: str = ""  # Its parts cannot be checked, so it takes only a result's column of this type.
    adjust: Callable[[Any], Any] | None = None  # The last step for each value but NULL. It may raise Unfit.
    takes_null: bool = True  # False where the engine may put another value in its place.
    is_generated: bool = False  # It is computed from the other columns.


def signed(bits: int) -> tuple[int, int]:
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def among(labels: Collection[str], value: str) -> str:
    """To `adjust` the values of an enum."""
    if value not in labels:
        raise Unfit("is not among the column's values")
    return value


def not_loadable(value: Any) -> Any:
    """To `adjust` the values of a type whose limits are not known."""
    raise Unfit("cannot be checked for this type, so insert it with run_statement")


class Load(NamedTuple):
    """Where rows go."""

    name: str  # The table's, in quotes.
    columns: Mapping[str, Capacity]  # In the order of the rows' values.
    on_conflict: OnConflict = "fail"
    key: Sequence[str] = ()  # By which `update` finds a row.
    lacking: Sequence[str] = ()  # The columns without which no row can be inserted, so that `update` only updates.


class Creation(NamedTuple):
    """The statements that make a new table, around those that put the rows into `name`."""

    name: str
    before: Sequence[str]
    after: Sequence[str] = ()
    cleanup: str = ""  # After a failure, it removes what a rollback does not.


class Fault(NamedTuple):
    """Where an error arose, as far as the engine says."""

    row: int | None = None  # Among those of one statement, from 0.
    column: str | None = None


class Loader(ABC):
    """The defaults are an INSERT of many rows, with ON CONFLICT.

    The core asks what the columns hold, and then sets `load`, and the `connection` on which the rows are sent.
    """

    values_per_statement = 5000
    creates_in_transaction = True  # A rollback takes its `creation` back.
    load: Load

    def __init__(self, connection: "SqlConnection") -> None:
        self.connection = connection

    @abstractmethod
    def capacity(self, type_name: str) -> Capacity: ...

    @abstractmethod
    def types_for(self, kind: Kind, source_type: str, scale: int) -> Sequence[str]:
        """For a new column, whose numbers have this `scale`. The first that holds all its values is taken."""

    def capacities(self, table: Table) -> dict[str, Capacity]:
        """By column. Asked inside a read."""
        return {
            column.name: self.capacity(column.type)._replace(is_generated=column.read_only) for column in table.columns
        }

    def creation(self, name: str, types: Mapping[str, str]) -> Creation:
        return Creation(name, [f"CREATE TABLE {name} ({self.definitions(types)})"])

    def definitions(self, types: Mapping[str, str]) -> str:
        return ", ".join(f"{self.connection.rules.quote(name)} {kind}".rstrip() for name, kind in types.items())

    def listed(self, columns: Sequence[str] | Mapping[str, object]) -> str:
        return ", ".join(map(self.connection.rules.quote, columns))

    @property
    def rows_per_statement(self) -> int:
        return max(self.values_per_statement // len(self.load.columns), 1)

    def insert(self, rows: int) -> str:
        """The statement for so many rows, with the placeholders that `params` fills."""
        return f"INSERT INTO {self.load.name} ({self.listed(self.load.columns)}) {self.values(rows)}{self.conflict()}"

    def update(self) -> str:
        """The statement that changes the one row of `params` by its key, and inserts none."""
        load, quote = self.load, self.connection.rules.quote
        terms = {name: f"{quote(name)} = {self.single_value(place)}" for place, name in enumerate(load.columns)}
        assignments = ", ".join(term for name, term in terms.items() if name not in load.key)
        return f"UPDATE {load.name} SET {assignments} WHERE {' AND '.join(terms[name] for name in load.key)}"

    def single_value(self, place: int) -> str:
        return f":v{place}"

    def values(self, rows: int) -> str:
        width = len(self.load.columns)
        lists = (", ".join(f":v{row * width + place}" for place in range(width)) for row in range(rows))
        return f"VALUES ({'), ('.join(lists)})"

    def conflict(self) -> str:
        load = self.load
        if load.on_conflict == "fail":
            return ""
        if load.on_conflict == "skip":
            return " ON CONFLICT DO NOTHING"
        assignments = ", ".join(f"{name} = excluded.{name}" for name in self.updated())
        return f" ON CONFLICT ({self.listed(load.key)}) DO UPDATE SET {assignments}"

    def updated(self) -> list[str]:
        """The columns that a conflict sets, in quotes."""
        return [self.connection.rules.quote(name) for name in self.load.columns if name not in self.load.key]

    def params(self, batch: Batch) -> dict[str, Any]:
        values = chain.from_iterable(zip(*batch, strict=True))
        return {f"v{number}": value for number, value in enumerate(values)}

    def execute(self, query: Query) -> AbstractContextManager[Rows]:
        """Runs an `insert`, to which a recorder may have added."""
        return self.connection.execute(query)

    def check_written(self, batch: Batch) -> None:  # noqa: B027
        """After its statement. Raises if the engine did something else with a row than was asked."""

    def written(self, affected: int, rows: int) -> int:
        """How many of a statement's rows were inserted or updated, by the engine's count."""
        return affected

    @property
    def can_stream(self) -> bool:
        return False

    def stream(self, batches: Iterator[Batch]) -> AbstractContextManager[Rows]:
        """Takes all rows in the engine's quickest way, in place of the statements. No recorder can follow it."""
        raise NotImplementedError

    def fault(self, error: Exception) -> Fault:
        return Fault()

    def warning(self) -> str:
        """What the caller should know once the rows are in."""
        return ""
