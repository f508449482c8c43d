"""Any other engine, through the SQLAlchemy dialect that is installed for it."""

from functools import cached_property
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from dbmcp.plugin import Mode, SqlConnection, SqlDriver, Target

from ..odbc.rules import UNKNOWN_RULES
from .packages import PACKAGES, not_installed

if TYPE_CHECKING:
    from sqlalchemy import Engine


class Generic(SqlDriver):
    """The driver for a URL whose scheme no other driver claims. Its id is the dialect's name."""

    id = "SQLAlchemy"
    fallback = True
    takes_connect_args = True
    rules = UNKNOWN_RULES

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        self.id = target.scheme.partition("+")[0]
        self.install = f"pip install <the client library that the {self.id} dialect needs>"

    @classmethod
    def claims(cls, target: Target) -> bool:
        """SQLAlchemy's own dialects have drivers here, and all others register an entry point."""
        return target.form == "url" and (_is_installed(target.scheme) or _dialect_name(target) in PACKAGES)

    @classmethod
    def normalise(cls, target: Target) -> Target:
        if not _is_installed("sqlite+libsql" if target.scheme == "libsql" else target.scheme):
            raise not_installed(target.scheme, _dialect_name(target))
        return target

    @cached_property
    def _engine(self) -> "Engine":
        from .engines import engine_for

        return engine_for(self.target, trusted=self.trusted)

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        return _connection_to(self._engine)


def _connection_to(engine: "Engine") -> SqlConnection:
    from .connection import GenericConnection
    from .sqlite import SQLiteKinConnection

    if type(engine.dialect).__module__ == "pyhive.sqlalchemy_hive":
        from .hive import HiveConnection

        return HiveConnection(engine)
    if engine.dialect.name == "sqlite":
        return SQLiteKinConnection(engine)
    return GenericConnection(engine)


def _is_installed(scheme: str) -> bool:
    return bool(entry_points(group="sqlalchemy.dialects", name=scheme.replace("+", ".")))


def _dialect_name(target: Target) -> str:
    """Without its package, a local libSQL file is left to SQLite."""
    if target.scheme == "sqlite+libsql" and target.host:
        return "libsql"
    return target.scheme.partition("+")[0]
