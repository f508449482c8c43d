"""What --undo-dir adds to a write."""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks.harness import answered, chosen, dbmcp, medians, milliseconds, report
from tests.support.application import Application

_COLUMNS = "id INT PRIMARY KEY, name VARCHAR(40), email VARCHAR(60), total DECIMAL(10,2), day DATE, n INT"
_ROWS = 100_000
_MEMORY_DISK = Path("/dev/shm")  # A flush costs nothing there.


def costs(_) -> None:
    """A write with and without --undo-dir."""
    for engine in chosen("postgresql", "sqlite", "mariadb"):
        with ExitStack() as stack:
            folder = stack.enter_context(
                tempfile.TemporaryDirectory(dir=_MEMORY_DISK if _MEMORY_DISK.is_dir() else None)
            )
            database = _filled(engine)
            options = ("--mode", "readwrite", "--timeout", 300_000)
            clients = {
                "plain": stack.enter_context(dbmcp(database.conn, *options)),
                "undo": stack.enter_context(dbmcp(database.conn, *options, "--undo-dir", folder)),
            }
            _measure(engine.name, clients)
            _chain(engine.name, engine, (*options, "--undo-dir", folder))
            _refusal(engine.name, engine, options, folder)
            if engine.name == "postgresql":
                _beside_application(database, clients)


def _filled(engine):
    database = engine.empty_database()
    number = " + ".join(f"d{place}.n * {10**place}" for place in range(5))
    digits = ", ".join(f"digit d{place}" for place in range(5))
    database.run(
        "CREATE TABLE digit (n INT)",
        f"INSERT INTO digit VALUES {', '.join(f'({n})' for n in range(10))}",
        f"CREATE TABLE person ({_COLUMNS})",
        f"INSERT INTO person SELECT {number}, 'Some Body', 'somebody@example.com', 12.5, '2024-01-01', 0 FROM {digits}",
    )
    return database


def _measure(name, clients) -> None:
    def compare(what, sql, rounds, most):
        def write(client, number):
            return answered(client, "run_statement", sql=sql, params={"id": number})

        times = medians({key: partial(write, client) for key, client in clients.items()}, rounds, rounds // 10)
        ratio = times["undo"] / times["plain"]
        figure = f"{times['undo']:.1f} ms against {times['plain']:.1f}: {ratio:.1f} times"
        report(f"{name}: {what}", figure, f"{most} times", ratio <= most)

    compare("an UPDATE of one row", "UPDATE person SET n = n + 1 WHERE id = :id", 100, 2)
    compare("an INSERT of one row", "INSERT INTO person (id, n) VALUES (-1 - :id, 0)", 100, 2)
    compare("a DELETE of one row", "DELETE FROM person WHERE id = -1 - :id", 100, 2)
    compare(f"an UPDATE of {_ROWS:,} rows", "UPDATE person SET n = n + 1 + :id", 3, 5)
    more = _peak_megabytes(clients["undo"]) - _peak_megabytes(clients["plain"])
    report(f"{name}: memory for that", f"{more:.0f} MB more", "100 MB", more < 100)
    record = answered(clients["undo"], "run_statement", sql="UPDATE person SET n = n + 1")["undoId"]
    report(f"{name}: its undo", f"{milliseconds(lambda: answered(clients['undo'], 'undo', id=record)):.0f} ms")


def _chain(name, engine, options) -> None:
    """Only PostgreSQL lets a cascade go that deep."""
    if name != "postgresql":
        return
    times = []
    for length in (2000, 8000):
        database = engine.empty_database()
        database.run(
            "CREATE TABLE link (id INT PRIMARY KEY, up INT REFERENCES link ON DELETE CASCADE)",
            "CREATE INDEX ON link (up)",
            f"INSERT INTO link SELECT n, nullif(n - 1, 0) FROM generate_series(1, {length}) n",
        )
        with dbmcp(database.conn, *options) as client:
            answered(client, "run_statement", sql="DELETE FROM link WHERE id = 0")
            times.append(milliseconds(partial(answered, client, "run_statement", sql="DELETE FROM link WHERE id = 1")))
    figure = f"{times[0]:.0f} ms and {times[1]:.0f}"
    report(f"{name}: deleting chains of 2,000 and 8,000 rows", figure, "6 times", times[1] < 6 * times[0])


def _refusal(name, engine, options, folder) -> None:
    """Rows of 200 kB, which are too large for a record, directly and through a cascade."""
    database = engine.empty_database()
    text = {"postgresql": "repeat(md5(id::text), 6250)", "sqlite": "printf('%d%.*c', id, 200000, 'x')"}
    database.run(
        "CREATE TABLE folder (id INT PRIMARY KEY)",
        f"CREATE TABLE doc (id INT PRIMARY KEY, folder INT, n INT, body {'TEXT' if name in text else 'LONGTEXT'},"
        " FOREIGN KEY (folder) REFERENCES folder (id) ON DELETE CASCADE)",
        "INSERT INTO folder VALUES (1)",
        f"INSERT INTO doc (id, folder, n) VALUES {', '.join(f'({n}, 1, 0)' for n in range(1400))}",
        f"UPDATE doc SET body = {text.get(name, 'repeat(sha2(id, 256), 3125)')}",
    )
    for sql in ("UPDATE doc SET n = n + 1", "DELETE FROM folder"):
        with dbmcp(database.conn, *options, "--undo-dir", folder) as client:
            answered(client, "run_statement", sql="UPDATE doc SET n = 0 WHERE id = 1")
            start = _peak_megabytes(client)
            assert "256 MB" in client.call("run_statement", sql=sql)["message"]
            more = _peak_megabytes(client) - start
        report(f"{name}: memory to refuse {sql}", f"{more:.0f} MB more", "60 MB", more < 60)


def _beside_application(database, clients) -> None:
    sql = "UPDATE person SET n = n + 1 WHERE id < 30000"
    for key, client in clients.items():
        task = "UPDATE person SET total = total + 1 WHERE id = {n} * 7919 % 30000"
        with Application(database, task, keys=30_000, pause=0.02) as application:
            time = milliseconds(partial(answered, client, "run_statement", sql=sql))
        figure = f"{time:.0f} ms, with a longest wait of {application.longest_wait * 1000:.0f}"
        report(f"postgresql: 30,000 rows beside 50 updates a second, {key}", figure)


def _peak_megabytes(client) -> float:
    status = Path(f"/proc/{client.process.pid}/status")
    if not status.exists():
        return psutil.Process(client.process.pid).memory_info().rss / 1e6
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1000
