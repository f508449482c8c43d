"""Every failure that a caller sees has a code, a message and a hint."""

import difflib
from collections.abc import Iterable
from typing import ClassVar, Literal, NamedTuple


class DbmcpError(Exception):
    """A failure that the caller is told of. The message says what failed, and the hint what to try."""

    code: ClassVar[str]
    default_hint: ClassVar[str] = ""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint or self.default_hint
        self.fields: dict[str, object] = {}  # Further fields of the error's answer.

    def __str__(self) -> str:
        return f"{self.message} {self.hint}".strip()


class Refused(DbmcpError):
    """The mode, the policy, a read-only lock or a person forbids it."""

    code = "refused"


class OtherColumns(Refused):
    """A result's columns are not the ones that the catalog foretold, so its masks cannot be placed."""


class NotConnected(DbmcpError):
    """The server has no database yet."""

    code = "not_connected"


class NotAvailable(DbmcpError):
    """A table or a resource does not exist, or is hidden. The two are never told apart."""

    code = "not_available"


class InvalidArgument(DbmcpError):
    """An argument, an option or a connection string is wrong."""

    code = "invalid_argument"


class Place(NamedTuple):
    """A spot in a statement, as the text on either side of it up to the nearest placeholder."""

    before: str
    after: str


class SqlError(DbmcpError):
    """The engine rejected a statement.

    `missing` says which kind of name the engine could not find, and the name as the engine gave it.
    `without_values` is a wording that is known to quote no row, for sources that mask columns.
    """

    code = "sql_error"
    default_hint = "Correct the statement; describe_table shows a table's columns and rules."
    place: Place | None = None  # Where the engine found the fault.

    def __init__(
        self,
        message: str,
        hint: str = "",
        *,
        missing: tuple[Literal["table", "column"], str] | None = None,
        without_values: str = "",
    ) -> None:
        super().__init__(message, hint)
        self.missing = missing
        self.without_values = without_values


class Timeout(DbmcpError):
    """A statement or a wait was stopped."""

    code = "timeout"
    default_hint = "Narrow the statement, or try again if it waited for a lock. --timeout sets the limit."


class Unavailable(DbmcpError):
    """The database, its client library or a disk cannot be reached."""

    code = "unavailable"
    default_hint = "Check that the database is up and that the connection string is right, then call again."


class ConnectionLost(Unavailable):
    """An open connection broke. Work that had sent no write is tried once more."""


class TooLarge(DbmcpError):
    """An input or an answer is past a limit."""

    code = "too_large"


class RolledBack(DbmcpError):
    """A write ran, and was undone because a bound on it did not hold."""

    code = "rolled_back"


def nearest(name: str, known: Iterable[str], count: int = 3) -> list[str]:
    """The known names that a mistyped one most likely stands for, best first."""
    by_key = {candidate.casefold(): candidate for candidate in known}
    wanted = name.casefold()[:200]
    close = difflib.get_close_matches(wanted, by_key, count)
    partial = [key for key in by_key if min(len(key), len(wanted)) > 2 and (wanted in key or key in wanted)]
    return [by_key[key] for key in dict.fromkeys(close + partial)][:count]


def did_you_mean(name: str, known: Iterable[str], otherwise: str = "") -> str:
    names = nearest(name, known)
    return f"Did you mean {' or '.join(names)}?" if names else otherwise
