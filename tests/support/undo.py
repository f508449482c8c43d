"""What the tests of undo share."""

import re
import subprocess
from contextlib import closing, contextmanager

from tests.support.programs import program

ENGINES = ("pgbouncer", "sqlite", "mariadb", "mysql")
_COUNTERS = re.compile(r"sqlite_sequence|^--")  # An undo turns no counter back.


def undoing(session, database, folder, *arguments, mode="readwrite", **options):
    return session("--conn", database.conn, "--mode", mode, "--undo-dir", folder / "undo", *arguments, **options)


@contextmanager
def small_packets(engine):
    """MySQL's new sessions take one megabyte at most, so that a value past half of that is quick to make."""
    if engine.driver_id != "MySQL":
        yield
        return
    with closing(engine.connect("mysql")) as connection, connection.cursor() as cursor:
        cursor.execute("SET GLOBAL max_allowed_packet = 1048576")
        try:
            yield
        finally:
            cursor.execute("SET GLOBAL max_allowed_packet = DEFAULT")


def dump(database):
    """The lines of the engine's own dump, sorted, since the order of rows is no part of a table."""
    engine = database.engine
    if engine.driver_id == "SQLite":
        with closing(engine.connect(database.name)) as connection:
            connection.text_factory = lambda data: data.decode("latin-1")
            lines = list(connection.iterdump())
    elif engine.driver_id == "PG":
        lines = _copies(database)
    else:
        login = [f"--socket={engine.folder / 's'}", "-uroot"]
        options = ["--compact", "--no-create-info", "--skip-triggers", "--skip-extended-insert", "--hex-blob"]
        lines = _output(program("mariadb-dump"), "--no-defaults", *login, *options, database.name)
    return sorted(line for line in lines if line and not _COUNTERS.search(line))


def _copies(database):
    """The rows of each table, by the COPY that pg_dump uses. That program is not at hand under Wine."""
    tables = "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND oid >= 16384"
    lines = []
    with database.engine.connect(database.name) as connection:
        for (table,) in connection.execute(tables).fetchall():
            with connection.cursor().copy(f"COPY {table} TO STDOUT") as rows:
                lines += [f"{table}: {bytes(row).decode('latin-1')}" for row in rows]
    return lines


def _output(*command):
    done = subprocess.run(command, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode("latin-1").split("\n")
