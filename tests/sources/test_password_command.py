"""--password-command, with real commands and passwords that really change."""

import shlex
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dbmcp.connstring.target import Target
from dbmcp.errors import DbmcpError
from dbmcp.sources.call import Call
from dbmcp.sources.tunnels.password_command import PasswordCommand
from dbmcp.system import secrets
from tests.engines import mongodb, pgbouncer, postgresql
from tests.sources.test_tunnels import SLOW_FILTER, children, is_alive
from tests.support.bare import BareClient
from tests.support.client import DBMCP, eventually, run
from tests.support.engine import ENDLESS
from tests.support.programs import free_port

pytestmark = pytest.mark.platforms("linux")

FIRST, SECOND, THIRD = (f"Tok{n}/é?a=b&c d%20{n}" for n in range(3))


class Vault:
    """A command that prints a file, and counts how often it ran."""

    def __init__(self, folder):
        self._file, self._runs = folder / "the secret", folder / "runs"
        self._runs.touch()
        self.command = shlex.join(["sh", "-c", 'echo >> "$1"; cat "$0"', str(self._file), str(self._runs)])

    def keep(self, password):
        self._file.write_text(f"{password}\n", encoding="utf-8")

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.fixture
def vault(tmp_path):
    return Vault(tmp_path)


@pytest.fixture
def rotating(shop, vault):
    """The connection string of a login without its password, and a function that changes that password."""
    is_postgresql = shop.engine.name == "postgresql"
    user, keyword = ("rotating", "PASSWORD") if is_postgresql else ("rotating@'127.0.0.1'", "IDENTIFIED BY")
    shop.run(f"CREATE USER {user}", f"GRANT SELECT ON digit TO {user}")

    def rotate(password, tell=True):
        shop.run(f"ALTER USER {user} {keyword} '{password}'")
        if tell:
            vault.keep(password)

    rotate(FIRST)
    yield f"{shop.conn.partition(':')[0]}://rotating@{shop.conn.partition('@')[2]}", rotate
    shop.run(f"REVOKE SELECT ON digit FROM {user}", f"DROP USER {user}")


def end_sessions(shop):
    if shop.engine.name == "postgresql":
        shop.run("SELECT pg_terminate_backend(pid, 20000) FROM pg_stat_activity WHERE usename = 'rotating'")
        return
    for (number,) in shop.run("SELECT id FROM information_schema.processlist WHERE user = 'rotating'"):
        shop.run(f"KILL {number}")


@pytest.mark.engines("postgresql", "mariadb")
def test_the_command_runs_again_when_its_answer_is_rejected(shop, rotating, vault, session, tmp_path):
    conn, rotate = rotating
    audit = tmp_path / "audit"
    server = session("--conn", conn, "--password-command", vault.command, "--audit-log", audit, "--log-level", "debug")
    assert vault.runs == 0
    for change, runs in ((lambda: None, 1), (lambda: None, 1), (lambda: rotate(SECOND), 2)):
        change()
        end_sessions(shop)
        assert (server.rows("SELECT 1"), vault.runs) == ([[1]], runs)
    rotate(THIRD, tell=False)
    end_sessions(shop)
    refused = server.fails("unavailable", "run_query", sql="SELECT 1")
    assert vault.runs == 3
    vault.keep(THIRD)
    assert (server.rows(f"SELECT 1 -- {FIRST} {THIRD}"), vault.runs) == ([[1]], 4)
    assert "Tok" not in f"{refused} {server.ok('db_info')} {server.log} {audit.read_text()}"


@pytest.mark.engines("mariadb")
def test_a_cancel_logs_in_with_the_password_that_holds_now(shop, rotating, vault):
    conn, rotate = rotating
    with BareClient([*DBMCP, "--conn", conn, "--password-command", vault.command, "--timeout", 600_000]) as server:
        call = server.start("run_query", sql=ENDLESS)
        eventually(lambda: shop.running("endless"))
        rotate(SECOND)
        server.notify("notifications/cancelled", {"requestId": call})
        eventually(lambda: not shop.running("endless"))
        assert vault.runs == 2


@pytest.mark.parametrize(("host", "is_sent"), [("127.0.0.1", True), ("127.0.0.2", False)])
def test_mysql_gets_no_token_in_clear_text_over_a_network(vault, host, is_sent):
    """A scripted server without TLS asks as RDS does. The second address stands for another machine's."""

    def packet(number, payload):
        return len(payload).to_bytes(3, "little") + bytes([number]) + payload

    def ask(listener):
        with listener.accept()[0] as client:
            abilities = b"\xff\xf7\x2d\x02\x00\x08\x00\x15" + bytes(10)
            client.sendall(packet(0, b"\x0a8.0.36\0" + bytes(13) + abilities + bytes(13) + b"mysql_native_password\0"))
            client.recv(4096)
            client.sendall(packet(2, b"\xfemysql_clear_password\0"))
            return client.recv(4096)

    vault.keep(FIRST)
    with socket.create_server((host, 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(60)
        heard = threads.submit(ask, listener)
        conn = f"mysql://app@{host}:{listener.getsockname()[1]}/shop"
        done = run("call", "db_info", "--conn", conn, "--password-command", vault.command)
        assert (FIRST.encode() in heard.result(), "in clear text" in done.stdout) == (is_sent, not is_sent)


def test_mongodb_cancels_and_reads_after_its_password_changed(start_engine, vault):
    engine = start_engine(mongodb.MongoDB)
    database = engine.empty_database()
    own = engine.connect(database.name)
    own.things.insert_many([{"n": n} for n in range(5000)])
    own.command("createUser", "rotating", pwd=FIRST, roles=["read"])
    vault.keep(FIRST)
    conn = f"mongodb://rotating@127.0.0.1:{engine.port}/{database.name}"
    with BareClient([*DBMCP, "--conn", conn, "--password-command", vault.command, "--timeout", 600_000]) as server:
        slow = server.start("count", collection="things", filter=SLOW_FILTER)
        eventually(lambda: database.running("$range"))
        own.command("updateUser", "rotating", pwd=SECOND)
        vault.keep(SECOND)
        assert server.call("count", collection="things")["count"] == 5000
        server.notify("notifications/cancelled", {"requestId": slow})
        eventually(lambda: not database.running("$range"))
        assert vault.runs == 2


def test_the_pooler_probe_logs_in_with_the_password_that_holds_now(start_engine, vault, session):
    engine = start_engine(pgbouncer.PgBouncer)
    conn = engine.empty_database().conn.replace(f":{postgresql.PASSWORD}", "")
    vault.keep(postgresql.PASSWORD)
    server = session("--conn", conn, "--password-command", vault.command, "--mode", "full")
    assert server.rows("SELECT 1") == [[1]]
    (engine.folder / "pgbouncer/users.txt").write_text('"postgres" "rotated-41"\n')
    vault.keep("rotated-41")
    with engine.connect("postgres") as connection:
        connection.execute("ALTER USER postgres PASSWORD 'rotated-41'")
    engine.pooler.process.send_signal(1)
    eventually(lambda: "SIGHUP" in (engine.folder / "pgbouncer/daemon.log").read_text())
    server.fails("refused", "run_statement", sql="CREATE TEMPORARY TABLE mine (n int)")
    assert vault.runs == 2


def test_a_database_that_is_down_does_not_run_the_command_again(vault, session):
    vault.keep(FIRST)
    server = session("--conn", f"postgresql://app@127.0.0.1:{free_port()}/shop", "--password-command", vault.command)
    for _ in range(3):
        server.fails("unavailable", "run_query", sql="SELECT 1")
    assert vault.runs == 1


def password_of(command, timeout_ms=30_000):
    command = PasswordCommand(command, None) if isinstance(command, str) else command
    return command.resolve(Target("url"), Call(timeout_ms)).password


@pytest.mark.parametrize("clock", ["monotonic", "time"])
def test_an_answer_lasts_a_minute(vault, monkeypatch, clock):
    command, real = PasswordCommand(vault.command, None), getattr(time, clock)
    vault.keep(FIRST)
    assert password_of(command) == FIRST
    vault.keep(SECOND)
    for later, expected in ((30, FIRST), (61, SECOND)):
        monkeypatch.setattr(time, clock, lambda later=later: real() + later)
        assert password_of(command) == expected


@pytest.mark.parametrize(
    ("command", "password"),
    [
        (r"printf ' a secret \r\n'", " a secret "),
        (r"printf '\357\273\277marked-secret'", "marked-secret"),
        ("echo $HOME; `id` | * > x", "$HOME; `id` | * > x"),
        ("echo \\\n  continued-secret", "continued-secret"),
        ("sh -c 'echo daemons-secret; sleep 3 &'", "daemons-secret"),
    ],
)
def test_the_password_is_the_output_less_its_line_end(command, password):
    assert password_of(command) == password


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sh -c 'echo hush; echo hush >&2; exit 3'", r"\(sh\) failed with exit status 3"),
        ("true hush", "printed nothing"),
        ("cat", "printed nothing"),
        ("yes hush", "printed more than 65536 bytes"),
        (r"printf 'hush\nuser: ada\n'", "more than one line"),
        (r"printf 'hush\377'", "not UTF-8"),
        ("no-such-program hush", "not found on PATH"),
        ("echo 'hush", "quote that is not closed"),
        ("TOKEN=hush vault", "without a shell"),
        (" ", "names no program"),
    ],
)
def test_a_failure_names_its_cause_and_shows_no_output(command, cause, capfd):
    with pytest.raises(DbmcpError, match=cause) as raised:
        password_of(command)
    assert "hush" not in f"{raised.value} {capfd.readouterr()}"


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_command_that_hangs_ends_with_its_call_or_with_dbmcp(is_killed):
    conn = f"postgresql://app@127.0.0.1:{free_port()}/shop"
    hanging = """sh -c 'trap "" TERM; sleep 600; true'"""
    with BareClient([*DBMCP, "--conn", conn, "--password-command", hanging, "--timeout", 3000]) as server:
        call = server.start("run_query", sql="SELECT 1")
        eventually(lambda: any(each.name() == "sleep" for each in children(server)))
        started = children(server)
        if is_killed:
            server.process.kill()
        else:
            answer = server.answer(call)
            assert (answer["error"], "waited for the password command (sh)" in answer["message"]) == ("timeout", True)
        eventually(lambda: not any(map(is_alive, started)))


def test_a_secret_is_hidden_until_its_last_holder_forgets_it():
    secrets.remember("rotated/away")
    secrets.remember("rotated/away")
    for shown in ("*** ***", "rotated/away rotated%2Faway"):
        secrets.forget("rotated/away")
        assert secrets.scrub("rotated/away rotated%2Faway") == shown
