"""An application that uses a database's tables from its own connections, while a test has dbmcp work on them."""

import threading
import time
from contextlib import closing, suppress
from itertools import count

from tests.support.client import eventually


class Application:
    """Repeats each task on a thread of its own, for as long as the `with` block lasts.

    A task is a statement, or a list of statements that make one transaction. `{n}` in it stands for a number that goes
    round from 1 to `keys`. It is for PostgreSQL, MySQL and MariaDB, whose test connections commit by themselves.

        with Application(database, "UPDATE t SET hits = hits + 1 WHERE id = {n}", keys=100) as application:
            ...
        assert application.errors == []
    """

    def __init__(self, database, *tasks, keys=1, pause=0.005):
        self.errors = []  # Each as its statement and the engine's words.
        self.longest_wait = 0.0  # The seconds that the slowest statement took.
        self.commits = [0] * len(tasks)  # How often each task has succeeded.
        self._database = database
        self._keys = keys
        self._pause = pause
        self._turns = [0] * len(tasks)
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._work, args=each, daemon=True) for each in enumerate(tasks)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        self.await_turn()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        for thread in self._threads:
            thread.join(60)
            assert not thread.is_alive(), "the application is still waiting"

    def await_turn(self):
        """Returns once each task has run from start to end. It fails if something keeps one waiting."""
        before = list(self._turns)
        eventually(lambda: all(now > then + 1 for now, then in zip(self._turns, before, strict=True)))

    def _work(self, place, task):
        statements = [task] if isinstance(task, str) else ["BEGIN", *task, "COMMIT"]
        with closing(self._database.engine.connect(self._database.name)) as connection:
            for turn in count():
                key = str(turn % self._keys + 1)
                if all(self._run(connection, statement.replace("{n}", key)) for statement in statements):
                    self.commits[place] += 1
                self._turns[place] += 1
                if self._stopping.wait(self._pause):
                    return

    def _run(self, connection, statement):
        started = time.monotonic()
        try:
            with closing(connection.cursor()) as cursor:
                cursor.execute(statement)
                if cursor.description:
                    cursor.fetchall()
            return True
        except Exception as error:
            self.errors.append(f"{statement}: {error}")
            with suppress(Exception):
                connection.rollback()
            return False
        finally:
            with self._lock:
                self.longest_wait = max(self.longest_wait, time.monotonic() - started)


ACCOUNTS = 200
# Each changes one row, so that no single statement of another session can bring it into a deadlock.
COUNTS_VISITS = "UPDATE account SET visits = visits + 1 WHERE id = {n}"
READS = "SELECT visits FROM account WHERE id = {n}"
LOCKS_AND_COUNTS = ["SELECT visits FROM account WHERE id = {n} FOR UPDATE", COUNTS_VISITS]


def accounts(engine):
    """A database for those tasks. Only the second half of its accounts has entries."""
    database = engine.empty_database()
    numbers = range(1, ACCOUNTS + 1)
    database.run(
        "CREATE TABLE account (id INTEGER PRIMARY KEY, visits INTEGER NOT NULL, label VARCHAR(40))",
        "CREATE TABLE entry (id INTEGER PRIMARY KEY, account_id INTEGER NOT NULL,"
        " FOREIGN KEY (account_id) REFERENCES account (id) ON DELETE CASCADE)",
        "CREATE VIEW labelled AS SELECT id, label FROM account",
        f"INSERT INTO account VALUES {', '.join(f'({n}, 0, NULL)' for n in numbers)}",
        f"INSERT INTO entry VALUES {', '.join(f'({n}, {n})' for n in numbers[ACCOUNTS // 2 :])}",
    )
    return database
