"""DuckDB, through its own Python package."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbmcp.plugin import InvalidArgument, Mode, SqlConnection, Target, switch
from dbmcp.plugin.health import Checkup
from dbmcp.plugin.indexes import IndexRules

from ..files import FileDriver, header
from . import sharing
from .rules import RULES, RULES_WITH_DATA_DIRS

if TYPE_CHECKING:
    from dbmcp.plugin.loading import Loader

_SETTINGS = frozenset({"threads", "memory_limit", "max_temp_directory_size"})

_MOTHERDUCK = ("md:", "motherduck:")


class DuckDB(FileDriver):
    """The driver for `duckdb:///` URLs, and for paths whose ending or first bytes are DuckDB's."""

    id = "DuckDB"
    schemes = ("duckdb",)
    rules = RULES
    safe_options = _SETTINGS | {"access_mode", "read_only"}
    other_options = frozenset({"temp_directory"})
    install = "pip install --upgrade duckdb"

    def __init__(self, target: Target, *, trusted: bool) -> None:
        super().__init__(target, trusted=trusted)
        if target.database.lower().startswith(_MOTHERDUCK):
            raise InvalidArgument(
                "An md: database is at MotherDuck, which dbmcp does not connect to.",
                "Copy the data into a DuckDB file. For a file whose name begins so, write ./ before it.",
            )
        self._settings = target.known_options(self.safe_options | self.other_options)
        access = self._settings.pop("access_mode", "automatic").lower()
        if access not in ("automatic", "read_only", "read_write"):
            raise InvalidArgument("The connection option access_mode takes automatic, read_only or read_write.")
        self._never_write = switch("read_only", self._settings.pop("read_only", "no")) or access == "read_only"
        self._data_dirs: tuple[str, ...] = ()
        self._keeps_to_database = False

    @classmethod
    def read_spelling(cls, text: str) -> Target | None:
        return super().read_spelling(f"duckdb:{text}" if text.startswith(_MOTHERDUCK) else text)

    @classmethod
    def claims(cls, target: Target) -> bool:
        if target.form != "path":
            return super().claims(target)
        path = target.database
        # Reading the header of a file that this process has open would release its lock.
        return path.lower().endswith((".duckdb", ".ddb")) or sharing.is_open(path) or header(path)[8:12] == b"DUCK"

    def open_data_dirs(self, folders: Sequence[Path], *, only_through_views: bool) -> None:
        self._data_dirs = tuple(map(str, folders))
        self.rules = RULES if only_through_views else RULES_WITH_DATA_DIRS

    def keep_to_database(self) -> None:
        self._keeps_to_database = True

    def loader(self, connection: Any) -> "Loader":
        from .loading import DuckDBLoader

        return DuckDBLoader(connection)

    def checkup(self, connection: SqlConnection) -> Checkup:
        from .health import DuckDBCheckup

        return DuckDBCheckup(connection)

    def index_rules(self, version: str) -> IndexRules:
        return IndexRules(most_keys=1, ordered=False, unindexable_types=r".*(\[|struct|map|union|json).*")

    def connect(self, mode: Mode, timeout_ms: int) -> SqlConnection:
        from .connection import DuckDBConnection
        from .opening import Reach

        mode = Mode.READONLY if self._never_write else mode
        self.require_file(mode)
        reach = Reach(self._data_dirs, holds_in_full_mode=self._keeps_to_database)
        connection = DuckDBConnection(self.file, mode, self._settings, reach, timeout_ms)
        connection.rules = self.rules
        return connection
