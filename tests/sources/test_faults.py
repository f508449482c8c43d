"""Each fault gives a clear error or the right answer, no write is repeated or half applied, and the next call works."""

import json
import socket
import threading
from contextlib import ExitStack, closing, suppress

import pytest

from tests.engines import ENGINES
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment, eventually
from tests.support.engine import ENDLESS

SERVERS = ("postgresql", "mariadb", "mysql")
SLOW_WRITE = f"UPDATE note SET body = 'changed'; UPDATE line SET quantity = ({ENDLESS})"

pytestmark = pytest.mark.engines("sqlite", *SERVERS)


@pytest.fixture
def bare():
    with ExitStack() as stack:
        yield lambda conn, *options: stack.enter_context(
            BareClient([*DBMCP, "--conn", conn, "--mode", "readwrite", "--allow-multi", *options], environment())
        )


def notes(client):
    return client.call("run_query", sql="SELECT count(*) FROM note WHERE body <> 'changed'", format="compact")["rows"][
        0
    ][0]


@pytest.mark.parametrize("name", ["postgresql", "mariadb"])
def test_a_restart_between_calls_and_a_kill_during_one(name, start_engine, bare):
    engine = start_engine(ENGINES[name])
    shop = engine.shop()
    client, kept = bare(shop.conn), bare(shop.conn, "--mode", "full")
    assert notes(client) == 5
    assert kept.call("run_statement", sql="CREATE TEMPORARY TABLE scratch (n INTEGER)")["success"]
    assert kept.call("run_query", sql="SELECT * FROM scratch")["rows"] == []
    engine.stop()
    engine.daemon.start()
    assert client.call("run_statement", sql="INSERT INTO note VALUES (6, 'once')")["rowsAffected"] == 1
    assert "temporary tables are gone" in kept.call("run_query", sql="SELECT 1")["notice"]

    writing = client.start("run_statement", sql=SLOW_WRITE)
    eventually(lambda: shop.running("AS endless"))
    engine.stop()
    error = client.answer(writing)
    assert (error["error"], "outcome is unknown" in error["message"]) == ("unavailable", True)
    assert client.call("run_query", sql="SELECT 1")["error"] == "unavailable"
    engine.daemon.start()
    assert notes(client) == 6


class Proxy:
    """Forwards on loopback, until it is told to go silent."""

    def __init__(self, port):
        self.silent = False
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                ends = [self._sockets[0].accept()[0], socket.create_connection(("127.0.0.1", port))]
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._forward, args=pair, daemon=True).start()

    def _forward(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if not self.silent:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        for each in self._sockets:
            each.close()


@pytest.mark.engines(*SERVERS)
def test_a_connection_that_goes_silent(shop, bare):
    with closing(Proxy(shop.engine.port)) as proxy:
        client = bare(shop.engine.url(shop.name, proxy.port), "--timeout", "2000")
        eventually(lambda: "rows" in client.call("run_query", sql="SELECT 1"))
        proxy.silent = True
        assert client.call("run_query", sql="SELECT 1")["error"] == "timeout"
        assert client.call("run_statement", sql="DELETE FROM note")["error"] in ("timeout", "unavailable")
        proxy.silent = False
        assert notes(client) == 5


def test_a_lock_held_by_someone_else(shop, bare):
    client = bare(shop.conn, "--timeout", "1500")
    with closing(shop.engine.connect(shop.name)) as other:
        for sql in ("BEGIN", "UPDATE line SET quantity = 0"):
            other.cursor().execute(sql)
        assert (
            client.call("run_statement", sql="UPDATE note SET body = 'changed'; DELETE FROM line")["error"] == "timeout"
        )
        other.rollback()
    assert notes(client) == 5
    assert client.call("run_statement", sql="DELETE FROM line")["rowsAffected"] == 3


def started(shop):
    """Whether SLOW_WRITE is running. SQLite shows it by its journal."""
    return shop.running("AS endless") or (shop.engine.folder / f"{shop.name}.db-journal").exists()


def test_a_cancelled_request_stops_its_statement(shop, bare):
    client = bare(shop.conn)
    request = client.start("run_statement", sql=SLOW_WRITE)
    eventually(lambda: started(shop))
    client.notify("notifications/cancelled", {"requestId": request})
    eventually(lambda: not started(shop))
    assert notes(client) == 5


@pytest.mark.parametrize("end", ["stdin", "signal"])
def test_the_end_of_the_process_is_the_end_of_its_statement(shop, bare, end, tmp_path):
    client = bare(shop.conn, "--timeout", "600000", "--audit-log", tmp_path / "audit")
    client.start("run_statement", sql=SLOW_WRITE)
    eventually(lambda: started(shop))
    client.process.stdin.close() if end == "stdin" else client.process.terminate()
    assert client.process.wait(20) == 0
    eventually(lambda: not started(shop))
    assert shop.run("SELECT count(*) FROM note WHERE body = 'changed'") == [(0,)]
    assert [json.loads(line)["outcome"] for line in (tmp_path / "audit").read_text().splitlines()] == [
        "started",
        "cancelled",
    ]


def test_a_slow_call_does_not_hold_up_quick_ones(shop, bare):
    client = bare(shop.conn, "--timeout", "600000")
    slow = client.start("run_query", sql=ENDLESS)
    assert [notes(client) for _ in range(20)] == [5] * 20
    assert not client.has_answered(slow)


@pytest.mark.parametrize("name", ["sqlite", "postgresql", "mariadb"])
def test_a_cell_of_100_mb(name, start_engine, bare):
    shop = start_engine(ENGINES[name], *["--max-allowed-packet=256M"] * (name == "mariadb")).shop()
    client = bare(shop.conn)
    cell = "printf('%.*c', 100000000, 'x')" if name == "sqlite" else "repeat('x', 100000000)"
    answer = client.call("run_query", sql=f"SELECT 1 AS id, {cell} AS cell")
    assert (answer["cut"], set(answer["rows"][0]["cell"])) == (["cell"], {"x"})
    assert notes(client) == 5


@pytest.mark.engines("sqlite", "postgresql")
def test_text_that_is_not_utf8(engine, bare):
    if engine.name == "sqlite":
        client = bare(engine.empty_database().conn)
        assert client.call("run_query", sql="SELECT CAST(x'61ff' AS TEXT) AS v")["rows"] == [
            {"v": {"base64": "Yf8=", "bytes": 2}}
        ]
    else:
        engine.create_unchecked("bytes")
        client = bare(engine.url("bytes"))
        answer = client.call("run_query", sql="SELECT convert_from('\\x61ff', 'SQL_ASCII') AS v")
        assert answer["rows"] == [{"v": {"base64": "Yf8=", "bytes": 2}}]
    assert client.call("run_query", sql="SELECT 'é' AS v")["rows"] == [{"v": "é"}]


@pytest.mark.engines(*SERVERS)
@pytest.mark.parametrize("end", ["cancel", "stdin"])
def test_a_read_that_came_alone_can_be_stopped(shop, bare, end):
    client = bare(shop.conn, "--timeout", "600000")
    assert notes(client) == 5
    slow = client.start("run_query", sql=ENDLESS)
    assert notes(client) == 5
    eventually(lambda: shop.running("AS endless"))
    if end == "cancel":
        client.notify("notifications/cancelled", {"requestId": slow})
        eventually(lambda: not shop.running("AS endless"))
        assert (notes(client), client.has_answered(slow)) == (5, False)
    else:
        client.process.stdin.close()
        assert client.process.wait(20) == 0
        eventually(lambda: not shop.running("AS endless"))
