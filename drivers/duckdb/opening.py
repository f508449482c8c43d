"""Opens a DuckDB database that, below full mode, can reach only the files that it is given."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
from duckdb import DuckDBPyConnection

from dbmcp.plugin import Mode, Unavailable

from . import dialect

_RETRY_SECONDS = 0.05
# The settings that full mode may still change when it is kept from other files.
_NAME_NO_FILE = (
    "TimeZone Calendar threads memory_limit max_temp_directory_size preserve_insertion_order default_collation "
    "default_order default_null_order integer_division checkpoint_threshold"
)


class Reach(NamedTuple):
    """What may be read beyond the database's own file."""

    folders: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    holds_in_full_mode: bool = False


def open_database(
    file: Path | None, mode: Mode, settings: Mapping[str, str], reach: Reach, seconds: float
) -> DuckDBPyConnection:
    """It waits so many `seconds` for another program to let go of the file."""
    if duckdb.__version__.startswith(("0.", "1.")):
        raise ImportError(f"duckdb {duckdb.__version__} is installed, and version 2 is needed")
    # Replacements would let `FROM name` read a Python variable of this process.
    config: dict[str, Any] = {**settings, "python_enable_replacements": False}
    has_exceptions = bool(reach.folders or reach.files) or "temp_directory" in settings
    is_shut_in = mode is not Mode.FULL or reach.holds_in_full_mode
    if is_shut_in:
        config |= dict.fromkeys(dialect.OUTSIDE_ACCESS, False)
        config[dialect.EXTERNAL_ACCESS] = has_exceptions  # DuckDB takes them only while it is on.
    database = _connect_when_free(file, mode, config, seconds)
    database.execute(dialect.FIXED_TIME_ZONE)
    if is_shut_in:
        if mode is Mode.FULL:
            database.execute("SET allowed_configs = ?", [_NAME_NO_FILE.split()])
        if has_exceptions:
            database.execute("SET allowed_directories = ?", [list(reach.folders)])
            database.execute("SET allowed_paths = ?", [list(reach.files)])
            database.execute(f"SET {dialect.EXTERNAL_ACCESS} = false")
        database.execute(dialect.LOCK_SETTINGS)
    return database


def _connect_when_free(file: Path | None, mode: Mode, config: dict[str, Any], seconds: float) -> DuckDBPyConnection:
    read_only = mode is Mode.READONLY and file is not None
    deadline = time.monotonic() + seconds
    while True:
        try:
            return duckdb.connect(file or ":memory:", read_only=read_only, config=config)
        except duckdb.IOException as error:
            if not dialect.is_file_locked(str(error)):
                raise
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"Another program holds the database file: {error}", "Close it there, then call again."
                ) from None
            time.sleep(_RETRY_SECONDS)
