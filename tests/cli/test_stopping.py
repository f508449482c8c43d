"""However a call is stopped, its statement ends, the audit log tells what came of it, and no other call suffers."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest

from tests.sources.test_faults import Proxy
from tests.support.bare import BareClient, answer_in, tool_call
from tests.support.client import DBMCP, environment, eventually
from tests.support.http import Site, events

pytestmark = [
    pytest.mark.engines("postgresql"),
    pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals"),
    pytest.mark.usefixtures("own_process"),
]

READ = "SELECT pg_sleep(600) AS asleep"
WRITE = "UPDATE note SET body = 'changed' WHERE id = 1 AND pg_sleep(600) IS NOT NULL /* asleep */"
# Its commit waits, and goes through when it is cancelled.
STUBBORN = "INSERT INTO stubborn VALUES (1)"
CALLS = [
    ("run_query", {"sql": READ}),
    ("run_statement", {"sql": WRITE}),
    ("run_statement", {"sql": STUBBORN}),
    ("export_query", {"sql": f"{READ}, 1 AS n", "file": "rows.csv"}),
]
OUTCOMES = {
    READ: ["cancelled"],
    WRITE: ["started", "cancelled"],
    STUBBORN: ["started", "ok"],
    f"{READ}, 1 AS n": ["cancelled"],
}


class Scene:
    """A database whose statements wait, and the files of a server on it."""

    def __init__(self, engine, folder):
        self.shop = engine.shop()
        self.shop.run(
            "CREATE TABLE stubborn (n integer)",
            "CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS"
            " 'BEGIN PERFORM pg_sleep(600); RETURN NULL; EXCEPTION WHEN query_canceled THEN RETURN NULL; END'",
            "CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON stubborn INITIALLY DEFERRED"
            " FOR EACH ROW EXECUTE FUNCTION linger()",
        )
        self._audit, self.exports = folder / "audit.jsonl", folder / "exports"
        self.options = ["--conn", self.shop.conn, "--mode", "readwrite", "--timeout", "600000"]
        self.options += ["--audit-log", self._audit, "--export-dir", self.exports]

    def sleeping(self):
        where = "datname = current_database() AND wait_event = 'PgSleep'"
        return self.shop.run(f"SELECT count(*) FROM pg_stat_activity WHERE {where}")[0][0]

    def lines(self):
        return [json.loads(line) for line in self._audit.read_text().splitlines()]

    def outcomes(self):
        found = {}
        for line in self.lines():
            found.setdefault(line["sql"], []).append(line["outcome"])
        return found

    def check_all_ended(self):
        assert {sql: found for sql, found in self.outcomes().items() if sql in OUTCOMES} == OUTCOMES
        assert self.shop.run("SELECT count(*) FROM stubborn") == [(1,)]
        assert self.shop.run("SELECT count(*) FROM note WHERE body = 'changed'") == [(0,)]
        assert (self.sleeping(), list(self.exports.iterdir())) == (0, [])


@pytest.fixture
def scene(engine, tmp_path):
    return Scene(engine, tmp_path)


@pytest.fixture
def stdio():
    with ExitStack() as stack:
        yield lambda *options, **more: stack.enter_context(BareClient([*DBMCP, *options], environment(), **more))


def check_answers(answers):
    assert [answer.get("error") for answer in answers] == ["unavailable", "unavailable", None, "unavailable"]
    assert "shutting down" in answers[0]["message"]


@pytest.mark.parametrize(("end", "status"), [("SIGTERM", 0), ("SIGHUP", 0), ("SIGINT", 130), ("stdin", 0)])
def test_the_end_of_a_stdio_server(scene, stdio, end, status):
    client = stdio(*scene.options)
    client.call("db_info")  # The read then takes the fast lane.
    numbers = []
    for tool, arguments in CALLS:
        numbers.append(client.start(tool, **arguments))
        eventually(lambda: scene.sleeping() == len(numbers))
    eventually(lambda: list(scene.exports.iterdir()))
    if end == "stdin":
        client.process.stdin.close()
    else:
        client.process.send_signal(getattr(signal, end))
        check_answers([client.answer(number) for number in numbers])
    assert client.process.wait(30) == status
    scene.check_all_ended()


def test_a_cancel_that_comes_too_late_is_not_logged_as_one(scene, stdio):
    client = stdio(*scene.options)
    numbers = [client.start(tool, **arguments) for tool, arguments in CALLS]
    eventually(lambda: scene.sleeping() == len(CALLS))
    for number in numbers:
        client.notify("notifications/cancelled", {"requestId": number})
    eventually(lambda: len(scene.lines()) == 6 and not scene.sleeping())
    scene.check_all_ended()


@pytest.mark.parametrize(("end", "options"), [("SIGHUP", ()), ("SIGTERM", ("--stateless",))])
def test_the_end_of_an_http_server(scene, tmp_path, end, options):
    def answer(tool, arguments):
        with site.bare() as client:
            if not options:
                client.open_session()
            _, body = client.post(tool_call(1, tool, **arguments))
            return answer_in(body if options else body[0])

    with ThreadPoolExecutor(len(CALLS)) as threads, closing(Site(tmp_path, *scene.options, *options)) as site:
        answers = [threads.submit(answer, *call) for call in CALLS]
        eventually(lambda: scene.sleeping() == len(CALLS))
        site.daemon.process.send_signal(getattr(signal, end))
        assert site.daemon.process.wait(30) == 0
    check_answers([each.result() for each in answers])
    scene.check_all_ended()


def test_a_call_that_waits_for_a_person_is_logged_at_the_end(scene, tmp_path):
    with closing(Site(tmp_path, *scene.options, "--confirm")) as site, site.bare() as client:
        client.open_session(elicitation={"form": {}})
        asked = next(events(client.start(tool_call(1, "run_statement", sql="DELETE FROM note"))))
        assert asked["method"] == "elicitation/create"
        site.daemon.process.terminate()
        assert site.daemon.process.wait(30) == 0
    keyboard, terminal = os.openpty()
    command = [*DBMCP, "call", "run_statement", "sql=DELETE FROM line", *scene.options, "--confirm"]
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE, env=environment()) as process:
        assert process.stderr.readline().startswith(b"Run this")
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert list(scene.outcomes().values()) == [["started", "cancelled"]] * 2


@pytest.mark.engines("sqlite")
@pytest.mark.skipif(sys.platform != "linux", reason="needs a signal to one thread")
def test_a_signal_that_another_thread_gets_wakes_the_loop(shop):
    keyboard, terminal = os.openpty()
    options = ["--conn", shop.conn, "--mode", "readwrite", "--confirm"]
    command = [*DBMCP, "call", "run_statement", "sql=DELETE FROM note", *options]
    with subprocess.Popen(command, stdin=terminal, stderr=subprocess.PIPE, env=environment()) as process:
        try:
            assert process.stderr.readline().startswith(b"Run this")
            threads = Path(f"/proc/{process.pid}/task")
            eventually(lambda: ") S " in (threads / str(process.pid) / "stat").read_text())
            other = max(int(each.name) for each in threads.iterdir() if int(each.name) != process.pid)
            os.kill(other, signal.SIGINT)  # Linux offers it first to the thread whose id it is sent to.
            assert process.wait(30) == 130
        finally:
            process.kill()
    for descriptor in (keyboard, terminal):
        os.close(descriptor)


def test_the_end_of_the_call_command(scene):
    processes = [
        subprocess.Popen(
            [*DBMCP, "call", tool, *(f"{key}={value}" for key, value in arguments.items()), *scene.options],
            stdout=subprocess.PIPE,
            env=environment(),
        )
        for tool, arguments in CALLS
    ]
    try:
        eventually(lambda: scene.sleeping() == len(CALLS), 60)
    finally:
        for process, end in zip(processes, ("SIGINT", "SIGTERM", "SIGTERM", "SIGHUP"), strict=True):
            process.send_signal(getattr(signal, end))
    check_answers([json.loads(process.communicate(timeout=30)[0]) for process in processes])
    assert [process.returncode for process in processes] == [130, 143, 0, 129]
    scene.check_all_ended()


@pytest.mark.parametrize("cause", ["cancelled", "timeout"])
def test_a_commit_that_gets_no_answer_is_logged_as_unknown(scene, stdio, cause):
    with closing(Proxy(scene.shop.engine.port)) as proxy:
        conn = scene.shop.engine.url(scene.shop.name, proxy.port)
        client = stdio(*scene.options, "--conn", conn, "--timeout", "4000" if cause == "timeout" else "600000")
        number = client.start("run_statement", sql=STUBBORN)
        eventually(scene.sleeping)
        proxy.silent = True
        if cause == "cancelled":
            client.process.terminate()
        assert "outcome of the write is unknown" in client.answer(number)["message"]
    assert [(line["outcome"], line.get("cause")) for line in scene.lines()] == [("started", None), ("unknown", cause)]


def test_hundreds_of_slow_calls_hold_up_no_other_source(scene, stdio, tmp_path):
    sources = [f"kind: source\nname: {name}\nconn: {scene.shop.conn}" for name in ("busy", "calm")]
    (tmp_path / "c.yaml").write_text("\n---\n".join(sources))
    client = stdio("--config", tmp_path / "c.yaml", *scene.options[2:])
    numbers = [client.start("run_query", source="busy", sql=READ) for _ in range(300)]
    eventually(lambda: scene.sleeping() == 10)
    assert client.call("run_query", source="calm", sql="SELECT 1 AS one")["rows"] == [{"one": 1}]
    for number in numbers:
        client.notify("notifications/cancelled", {"requestId": number})
    server, threads = psutil.Process(client.process.pid), []

    def are_stopped():
        threads.append(server.num_threads())
        return len(scene.lines()) == 301 and not scene.sleeping()

    eventually(are_stopped)
    assert max(threads) < 100
    assert client.call("run_query", source="busy", sql="SELECT 1 AS one")["rows"] == [{"one": 1}]


def test_a_client_that_stops_reading_keeps_no_lock_and_loses_no_answer(scene, stdio):
    client = stdio(*scene.options, "--timeout", "3000", stderr=subprocess.PIPE)
    client.call("db_info")
    # Each of these is answered at a length that soon fills a pipe.
    long_ids = [f"{number:030000}" for number in range(60)]
    for logged, number in enumerate(long_ids, 2):
        client.write(json.dumps(tool_call(number, "run_query", sql="SELECT 1")).encode())
        eventually(lambda: len(scene.lines()) == logged)  # noqa: B023
    malformed = {"jsonrpc": "2.0", "method": "notifications/progress", "params": {}}
    client.write("\n".join([json.dumps(malformed)] * 12_000).encode())  # Each is a line of the log.
    write = client.start("run_statement", sql=WRITE)
    eventually(lambda: scene.outcomes().get(WRITE) == ["started", "timeout"])
    assert scene.shop.run("SELECT id FROM note WHERE id = 1 FOR UPDATE NOWAIT") == [(1,)]
    assert client.answer(write)["error"] == "timeout"
    assert all(map(client.has_answered, long_ids))
    client.process.stdin.close()
    with client.process.stderr as log:
        assert "lines of this log were dropped" in json.loads(log.readlines()[-1])["message"]


def test_a_server_whose_output_is_full_can_be_ended(scene, stdio):
    client = stdio(*scene.options)
    for _ in range(10):
        client.start("run_query", sql="SELECT repeat('x', 30000)")
    client.start("run_statement", sql=WRITE)
    eventually(lambda: len(scene.lines()) == 11 and scene.sleeping())
    client.process.stdin.close()
    assert client.process.wait(30) == 0
    assert (scene.outcomes()[WRITE], scene.sleeping()) == (["started", "cancelled"], 0)
