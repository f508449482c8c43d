"""SQLite, through the standard library."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import Mode, SqlConnection, Target, switch
from dbmcp.plugin.health import Checkup
from dbmcp.plugin.indexes import IndexRules

from ..files import FileDriver
from .rules import RULES

if TYPE_CHECKING:
    from dbmcp.plugin.loading import Loader


class SQLite(FileDriver):
    """The driver for `sqlite:///` URLs, and for any path that no other engine claims."""

    id = "SQLite"
    schemes = ("sqlite", "sqlite3", "spatialite", "pdo-sqlite", "pdo_sqlite")
    fallback = True  # A path is SQLite's unless another engine knows the file.
    rules = RULES
    # All but the first four are the tuning keys of FireDAC and .NET, which the mode and the time-out replace.
    safe_options = frozenset(
        {"foreignkeys", "mode", "readonly", "immutable", "uri", "lockingmode", "openmode", "sharedcache", "cache"}
        | {"synchronous", "busytimeout", "stringformat", "datetimeformat", "journalmode", "cachesize", "version"}
        | {"defaulttimeout", "failifmissing"}
    )
    other_options = frozenset()

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        options = target.known_options(self.safe_options)
        self._foreign_keys = switch("ForeignKeys", options.get("foreignkeys", "on"))
        self._immutable = switch("immutable", options.get("immutable", "no"))
        self._keeps_to_database = False
        self._never_write = (
            self._immutable
            or switch("Read Only", options.get("readonly", "no"))
            or any(options.get(key, "").lower() in ("ro", "readonly") for key in ("mode", "openmode"))
        )

    @classmethod
    def claims(cls, target: Target) -> bool:
        return super().claims(target) or target.form == "path"

    @classmethod
    def normalise(cls, target: Target) -> Target:
        """.NET writes `Foreign Keys`, and Go `_foreign_keys`."""
        joined = {key: re.sub("[ _]", "", key) for key in target.options}
        known = {key: name for key, name in joined.items() if name.lower() in cls.safe_options}
        return replace(target, options={known.get(key, key): value for key, value in target.options.items()})

    def keep_to_database(self) -> None:
        self._keeps_to_database = True

    def loader(self, connection: Any) -> "Loader":
        from .loading import SQLiteLoader

        return SQLiteLoader(connection)

    def checkup(self, connection: SqlConnection) -> Checkup:
        from .health import SQLiteCheckup

        return SQLiteCheckup(connection)

    def index_rules(self, version: str) -> IndexRules:
        from .indexing import INDEX_RULES

        return INDEX_RULES

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .connection import SQLiteConnection

        mode = Mode.READONLY if self._never_write else mode
        self.require_file(mode)
        connection = SQLiteConnection(self.file, mode, self._foreign_keys, timeout_ms, immutable=self._immutable)
        connection.keeps_to_database = self._keeps_to_database
        return connection
