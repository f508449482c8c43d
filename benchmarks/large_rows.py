"""The memory that rows of 2 MB cost, on every engine that the tests can start."""

import os
import random
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.harness import answered, report, scaled
from tests.engines import ENGINES
from tests.engines.mongodb import MongoDB
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment
from tests.support.engine import Database, Engine
from tests.support.programs import Missing

_ROWS = 600
_ROW_BYTES = 2_000_000
_TARGET_MB = 60
_TEXT_TYPES = {"FB": "BLOB SUB_TYPE TEXT", "MySQL": "LONGTEXT"}
_SQL_CALLS = {
    "read": ("run_query", {"sql": "SELECT * FROM wide"}),
    "sorted read": ("run_query", {"sql": "SELECT * FROM wide ORDER BY id DESC"}),
    "profile": ("describe_table", {"table": "wide", "profile": True}),
    "export": ("export_query", {"sql": "SELECT * FROM wide", "file": "wide.jsonl"}),
    "CSV export": ("export_query", {"sql": "SELECT * FROM wide", "file": "wide.csv"}),
}
_DOCUMENT_CALLS = {
    "read": ("find", {"collection": "wide"}),
    "aggregate": ("aggregate", {"collection": "wide", "pipeline": [{"$skip": 1}]}),
    "profile": ("describe_collection", {"collection": "wide"}),
}


def large_rows(_: Engine) -> None:
    """Extra peak memory for rows of 2 MB. BENCH_ENGINES narrows the run. Linux only."""
    kinds = {name: kind for name, kind in ENGINES.items() if not kind.only_in} | {"mongodb": MongoDB}
    for name in os.environ.get("BENCH_ENGINES", "").split() or kinds:
        try:
            with (
                tempfile.TemporaryDirectory(prefix="dbmcp-", ignore_cleanup_errors=True) as folder,
                ExitStack() as stack,
            ):
                os.chmod(folder, 0o755)
                engine = kinds[name](Path(folder))
                stack.callback(engine.stop)
                _measure(name, engine.empty_database())
        except Missing as missing:
            report(name, f"not run: {missing}")


def _measure(name: str, database: Database) -> None:
    has_documents = isinstance(database.engine, MongoDB)
    (_fill_collection if has_documents else _fill_table)(database)
    command = [*DBMCP, "--conn", database.conn, "--timeout", "600000"]
    for what, (tool, arguments) in (_DOCUMENT_CALLS if has_documents else _SQL_CALLS).items():
        with (
            tempfile.TemporaryDirectory() as folder,
            BareClient([*command, "--export-dir", folder], environment(**database.engine.env)) as client,
        ):
            answered(client, "db_info")
            before = _peak_megabytes(client.process.pid)
            error = client.call(tool, **arguments).get("error")
            extra = _peak_megabytes(client.process.pid) - before
        # No answer can hold a document of 2 MB, but it is fetched all the same.
        met = extra < _TARGET_MB and error in (None, "too_large")
        figure = f"{extra:.0f} MB more" + (f" ({error})" if error else "")
        report(f"{name}: {what} of {scaled(_ROWS)} rows of 2 MB", figure, f"under {_TARGET_MB} MB", met)


def _bodies() -> Iterator[tuple[int, str]]:
    """Each is different, so that no engine stores them as one."""
    text = random.Random(1).randbytes(_ROW_BYTES // 2).hex()
    return ((number, text[number:] + text[:number]) for number in range(scaled(_ROWS)))


def _fill_collection(database: Database) -> None:
    for number, body in _bodies():
        database.engine.connect(database.name).wide.insert_one({"_id": number, "body": body})


def _fill_table(database: Database) -> None:
    engine = database.engine
    is_mysql = re.search("mysql|mariadb", engine.name)
    kind = _TEXT_TYPES.get("MySQL" if is_mysql else engine.driver_id, "TEXT")
    database.run(f"CREATE TABLE wide (id INTEGER NOT NULL PRIMARY KEY, body {kind})")
    with closing(engine.connect(database.name)) as connection:
        library = type(connection).__module__
        marker = "%s" if library.startswith(("psycopg", "pymysql")) else "?"
        with closing(connection.cursor()) as cursor:
            if "duckdb" in library:  # It would write the whole table anew every few rows.
                cursor.execute("SET checkpoint_threshold = '100GB'")
            for row in _bodies():
                cursor.execute(f"INSERT INTO wide VALUES ({marker}, {marker})", row)
                connection.commit()


def _peak_megabytes(pid: int) -> float:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024
