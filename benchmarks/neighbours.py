"""How long an application waits for the tables on which dbmcp works."""

import tempfile
from contextlib import ExitStack, closing

from benchmarks.harness import answered, chosen, dbmcp, report
from tests.support.application import COUNTS_VISITS, READS, Application, accounts

_ROUNDS = 20
_UPDATE = "UPDATE account SET label = concat('turn ', id)"
_TARGET_MS = 1500  # The default of --lock-timeout, and half as much again.


def waits(_) -> None:
    """The longest wait of an application that reads and updates single rows."""
    for engine in chosen("postgresql", "mariadb", "mysql"):
        with ExitStack() as stack:
            database = accounts(engine)
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            plain = stack.enter_context(dbmcp(database.conn, "--mode", "full"))
            recording = stack.enter_context(dbmcp(database.conn, "--mode", "readwrite", "--undo-dir", folder))
            _measure(engine.name, database, plain, recording)


def _measure(name, database, plain, recording) -> None:
    def write_and_undo() -> None:
        recording.call("undo", id=answered(recording, "run_statement", sql=_UPDATE)["undoId"])

    def alter_behind_a_reader() -> None:
        with closing(database.engine.connect(database.name)) as reader, closing(reader.cursor()) as cursor:
            cursor.execute("BEGIN")
            cursor.execute("SELECT * FROM account")
            if plain.call("run_statement", sql="ALTER TABLE account ADD c int").get("error") != "timeout":
                raise RuntimeError("The ALTER did not wait.")

    works = {
        "the bare UPDATE of every row": (lambda: database.run(_UPDATE), _ROUNDS),
        "its dry run": (lambda: answered(plain, "run_statement", sql=_UPDATE, dry_run=True), _ROUNDS),
        "its recorded write and undo": (write_and_undo, _ROUNDS),
        "an ALTER behind an open transaction": (alter_behind_a_reader, 3),
    }
    for what, (work, rounds) in works.items():
        work()  # The first call imports and connects.
        with Application(database, COUNTS_VISITS, READS, keys=100) as application:
            for _ in range(rounds):
                work()
        wait_ms, errors = application.longest_wait * 1000, len(application.errors)
        met = wait_ms < _TARGET_MS and not errors
        report(f"{name}: beside {what}", f"{wait_ms:.0f} ms, {errors} errors", f"{_TARGET_MS} ms, no error", met)
