"""--ssh, through real OpenSSH servers to real databases."""

import json
import shlex
import shutil
import signal
import socket
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from dbmcp.errors import InvalidArgument
from dbmcp.sources.tunnels.bastion import Bastion
from tests.drivers.test_mssql_scripted import library  # noqa: F401
from tests.engines import mongodb, mysql, postgresql
from tests.support.bare import BareClient
from tests.support.bastions import NAME, Sshd, certificate, new_key
from tests.support.client import DBMCP, environment, eventually, run
from tests.support.engine import ENDLESS
from tests.support.programs import free_port, is_root
from tests.support.tds.server import ScriptedServer

pytestmark = pytest.mark.platforms("linux")

COUNT = "SELECT count(*) FROM customer"
SLOW_FILTER = {"$expr": {"$lt": [{"$size": {"$range": [0, {"$add": [2_000_000, "$n"]}]}}, 0]}}


@pytest.fixture(scope="module")
def bastion(start_engine):
    return start_engine(Sshd)


@pytest.fixture(scope="module")
def inner(start_engine):
    return start_engine(Sshd)


@pytest.fixture
def via(bastion, tmp_path):
    """The flags for the alias `gate`, with `settings` in its entry."""

    def flags(*settings, more=""):
        (tmp_path / "ssh config").write_text(bastion.entry("gate", *settings) + more)
        return ["--ssh", "gate", "--ssh-config", tmp_path / "ssh config"]

    return flags


def children(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def masters(server):
    return [each for each in children(server) if is_alive(each) and each.name() == "ssh" and "-N" in each.cmdline()]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def bare(*arguments, **variables):
    return BareClient([*DBMCP, "--format", "compact", *arguments], env=environment(**variables))


def failure(*arguments, env=None):
    done = run("call", "run_query", "sql=SELECT 1", *arguments, env=env)
    answer = json.loads(done.stdout)
    assert postgresql.PASSWORD not in done.stdout + done.stderr
    return answer["error"], f"{answer['message']} {answer['hint']}"


@pytest.mark.engines("postgresql", "mysql", "firebird", "odbc_postgresql")
def test_a_tunnel_opens_on_first_use_and_again_after_it_broke(shop, bastion, via):
    before = bastion.logins()
    with bare("--conn", shop.conn, *via(), **shop.engine.env) as server:
        assert server.request("tools/list", {})["result"]["tools"]
        assert not children(server)
        calls = [server.start("run_query", sql=COUNT) for _ in range(4)]
        answers = [server.answer(each) for each in calls]
        assert [answer.get("rows") for answer in answers] == [[[3]]] * 4, answers
        assert bastion.logins() == before + 1
        for break_it in (lambda: masters(server)[0].kill(), bastion.drop_sessions):
            break_it()
            assert server.call("run_query", sql=COUNT)["rows"] == [[3]]
        assert bastion.logins() == before + 3


@pytest.mark.engines("postgresql", "mysql")
def test_a_statement_is_stopped_through_the_tunnel(shop, via, session):
    server = session("--conn", shop.conn, *via(), "--timeout", 60_000)
    call = server.portal.start_task_soon(server.client.call_tool, "run_query", {"sql": ENDLESS})
    eventually(lambda: shop.running("endless"))
    call.cancel()
    eventually(lambda: not shop.running("endless"))
    assert server.rows(COUNT) == [[3]]


@pytest.mark.engines("postgresql", "mysql")
def test_a_tunnel_that_dies_in_a_statement_repeats_a_read_and_no_write(shop, via):
    sleep = "pg_sleep(2)" if shop.engine.name == "postgresql" else "sleep(2)"
    with bare("--conn", shop.conn, *via(), "--mode", "full") as server:
        read = server.start("run_query", sql=f"SELECT 7 AS napping FROM (SELECT {sleep} AS s) AS t")
        eventually(lambda: shop.running("napping"))
        masters(server)[0].kill()
        assert server.answer(read)["rows"] == [[7]]
        write = server.start(
            "run_statement", sql=f"INSERT INTO note SELECT 9, 'dozing' FROM (SELECT {sleep} AS s) AS t"
        )
        eventually(lambda: shop.running("dozing"))
        masters(server)[0].kill()
        answer = server.answer(write)
        assert (answer["error"], "outcome is unknown" in answer["message"]) == ("unavailable", True)
        assert server.call("run_query", sql="SELECT count(*) FROM note")["rows"] == [[5]]


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("end", [None, "SIGTERM", "SIGKILL"])
def test_two_bastions_end_with_dbmcp_and_leave_nothing(shop, bastion, inner, tmp_path, end):
    habits = ["ControlMaster auto", f"ControlPath {tmp_path}/%p", "ControlPersist yes", "ForkAfterAuthentication yes"]
    habits += ["RemoteCommand tmux", f"LocalForward {bastion.port} 127.0.0.1:{inner.port}"]  # That port is taken.
    config = tmp_path / "config"
    config.write_text(bastion.entry("outer", *habits) + inner.entry("inner", "ProxyJump outer", *habits))
    before = bastion.logins(), inner.logins()
    with bare("--conn", shop.conn, "--ssh", "inner", "--ssh-config", config) as server:
        assert server.call("run_query", sql=COUNT)["rows"] == [[3]]
        assert (bastion.logins(), inner.logins()) == (before[0] + 1, before[1] + 1)
        started, arguments = children(server), masters(server)[0].cmdline()
        folder = Path(arguments[arguments.index("-S") + 1]).parent
        assert folder.stat().st_mode & 0o077 == 0
        if end:
            server.process.send_signal(signal.Signals[end])
    eventually(lambda: not any(map(is_alive, started)) and not bastion.sessions() and not inner.sessions())
    assert not folder.exists()
    assert list(tmp_path.iterdir()) == [config]


@pytest.mark.engines("mysql")
def test_no_other_process_gets_through_the_tunnel(shop, via):
    def greeting(address):
        with socket.create_connection(address, 20) as connection:
            return connection.recv(100)

    with bare("--conn", shop.conn, *via()) as server:
        assert server.call("run_query", sql=COUNT)["rows"] == [[3]]
        processes = [psutil.Process(server.process.pid), *children(server)]
        (entrance,) = [
            each.laddr for process in processes for each in process.net_connections() if each.status == "LISTEN"
        ]
        assert greeting(("127.0.0.1", shop.engine.port))
        assert (entrance.ip, greeting(tuple(entrance))) == ("127.0.0.1", b"")
        assert server.call("run_query", sql=COUNT)["rows"] == [[3]]


class SecurePostgreSQL(postgresql.PostgreSQL):
    def __init__(self, folder):
        self.certificate, key = certificate(folder)
        if is_root():
            shutil.chown(key, "postgres")
        super().__init__(folder, "ssl=on", f"ssl_cert_file={self.certificate}", f"ssl_key_file={key}")


class SecureMariaDB(mysql.MariaDB):
    def __init__(self, folder):
        self.certificate, key = certificate(folder)
        super().__init__(folder, f"--ssl-cert={self.certificate}", f"--ssl-key={key}")


class SecureMongoDB(mongodb.MongoDB):
    """A replica set, whose members a client would otherwise dial by their own addresses."""

    def __init__(self, folder):
        self.certificate, key = certificate(folder)
        (folder / "both.pem").write_text(self.certificate.read_text() + key.read_text())
        settings = ["--tlsMode", "allowTLS", "--tlsCertificateKeyFile", folder / "both.pem"]
        super().__init__(
            folder, "set", *settings, "--tlsCAFile", self.certificate, "--tlsAllowConnectionsWithoutCertificates"
        )


@pytest.fixture(scope="module")
def mongo(start_engine):
    return start_engine(SecureMongoDB)


@pytest.mark.parametrize(
    ("kind", "checking"),
    [
        (SecurePostgreSQL, "?sslmode=verify-full&sslrootcert="),
        (SecureMariaDB, "?ssl-mode=verify_identity&ssl-ca="),
        (SecureMongoDB, "&tls=true&tlsCAFile="),
    ],
)
def test_tls_checks_the_databases_own_name(kind, checking, request, start_engine, via):
    engine = request.getfixturevalue("mongo") if kind is SecureMongoDB else start_engine(kind)
    by_address = f"{engine.empty_database().conn}{checking}{engine.certificate}"
    named = run("call", "db_info", "--conn", by_address.replace("127.0.0.1", NAME), *via())
    assert json.loads(named.stdout).get("driverId") == engine.driver_id, named.stdout
    misnamed = json.loads(run("call", "db_info", "--conn", by_address, *via()).stdout)
    assert misnamed["error"] == "unavailable"
    assert "match" in misnamed["message"]


@pytest.mark.parametrize("library", ["microsoft"], indirect=True)
def test_sql_servers_driver_checks_the_databases_own_name(library, via, tmp_path):  # noqa: F811
    """Microsoft's driver, against a scripted server."""
    files = certificate(tmp_path)
    with closing(ScriptedServer(files)) as tds:
        for host, logins in (("127.0.0.1", 0), (NAME, 1)):
            conn = f"Server={host},{tds.port};Database=shop;User Id=app;Password=secret"
            run("call", "db_info", "--conn", conn, *via(), env=library | {"SSL_CERT_FILE": str(files[0])})
            assert len(tds.logins) == logins


def test_oracles_client_dials_the_tunnel(bastion, via):
    """A listener that is not Oracle's hears the request for the service."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        with bare("--conn", f"oracle://app:x@{NAME}:{listener.getsockname()[1]}/shop", *via()) as server:
            server.start("db_info")
            client, peer = listener.accept()
            with client:
                assert client.recv(4096)
                assert peer in [tuple(each.laddr) for sshd in bastion.sessions() for each in sshd.net_connections()]


def test_mongodb_goes_through_the_tunnel_alone(mongo, bastion, via):
    database = mongo.empty_database()
    mongo.connect(database.name).things.insert_many([{"n": n} for n in range(5000)])
    with bare("--conn", f"{database.conn}&replicaSet=set", *via(), "--timeout", 60_000) as server:
        for break_it in (lambda: None, lambda: masters(server)[0].kill(), bastion.drop_sessions):
            break_it()
            assert server.call("count", collection="things")["count"] == 5000
        slow = server.start("count", collection="things", filter=SLOW_FILTER)
        eventually(lambda: database.running("$range"))
        assert mongo.port not in [
            each.raddr.port for each in psutil.Process(server.process.pid).net_connections() if each.raddr
        ]
        server.notify("notifications/cancelled", {"requestId": slow})
        eventually(lambda: not database.running("$range"))


@pytest.mark.engines("postgresql")
def test_a_password_file_is_read_for_the_databases_own_port(shop, via, tmp_path, session):
    (tmp_path / "pgpass").touch(0o600)
    (tmp_path / "pgpass").write_text(f"127.0.0.1:{shop.engine.port}:*:postgres:{postgresql.PASSWORD}\n")
    conn = shop.conn.replace(f":{postgresql.PASSWORD}", "") + f"?passfile={tmp_path / 'pgpass'}"
    assert session("--conn", conn, *via()).rows(COUNT) == [[3]]


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("unknown", ["gate", "inner"])
def test_an_unknown_host_key_is_never_accepted(shop, bastion, inner, tmp_path, unknown):
    lax = {unknown: ["StrictHostKeyChecking no", f"UserKnownHostsFile {tmp_path / 'known'}", "LogLevel QUIET"]}
    config = tmp_path / "config"
    config.write_text(
        bastion.entry("gate", *lax.get("gate", [])) + inner.entry("inner", "ProxyJump gate", *lax.get("inner", []))
    )
    code, text = failure("--conn", shop.conn, "--ssh", "inner", "--ssh-config", config)
    assert code == "unavailable"
    assert f"host key is known for [127.0.0.1]:{(bastion if unknown == 'gate' else inner).port}" in text
    assert f"`ssh -F {shlex.quote(str(config))} inner` once by hand" in text
    assert not (tmp_path / "known").exists()


@pytest.mark.engines("postgresql")
def test_each_failure_names_its_cause(shop, bastion, inner, via, start_engine, tmp_path):
    (tmp_path / "changed").write_text(f"[127.0.0.1]:{bastion.port} {(inner.folder / 'host.pub').read_text()}")
    asker = tmp_path / "askpass"
    asker.write_text(f"#!/bin/sh\ntouch {tmp_path / 'asked'}\n")
    asker.chmod(0o700)
    asking = {"SSH_ASKPASS": str(asker), "SSH_ASKPASS_REQUIRE": "force"}
    closed = start_engine(Sshd, "AllowTcpForwarding no")
    stranger = bastion.entry("other").replace(str(bastion.key), str(new_key(tmp_path / "stranger")))
    with closing(socket.create_server(("127.0.0.1", 0))) as silent:
        entries = {
            "Permission denied": stranger,
            "has changed": bastion.entry("other", f"UserKnownHostsFile {tmp_path / 'changed'}"),
            "Connection refused": bastion.entry("other", f"Port {free_port()}"),
            "timed out": bastion.entry("other", f"Port {silent.getsockname()[1]}", "ConnectTimeout 1"),
            "AllowTcpForwarding": closed.entry("other"),
            f"{tmp_path / 'config'}: line 1: Bad configuration option": "ProxyJmup gate\n",
        }
        for cause, entry in entries.items():
            (tmp_path / "config").write_text(entry)
            code, text = failure("--conn", shop.conn, "--ssh", "other", "--ssh-config", tmp_path / "config", env=asking)
            assert (code, cause in text) == ("unavailable", True), text
        code, text = failure("--conn", shop.conn, *via(f"Port {silent.getsockname()[1]}"), "--timeout", 500)
        assert (code, "waited for the SSH login to gate" in text) == ("timeout", True), text
    assert not (tmp_path / "asked").exists()
    _, text = failure("--conn", shop.conn, "--ssh", f"ada@127.0.0.1:{bastion.port}")
    assert f"`ssh -p {bastion.port} ada@127.0.0.1` once by hand" in text
    assert "ssh program, which was not found" in failure("--conn", shop.conn, *via(), env={"PATH": str(tmp_path)})[1]
    port = free_port()
    _, text = failure("--conn", shop.engine.url(shop.name, port), *via())
    assert (
        f"The bastion gate could not reach the database at 127.0.0.1:{port}: connect failed: Connection refused" in text
    )


@pytest.fixture
def three_sources(shop, bastion, tmp_path):
    """One that works, one whose bastion is down, and one whose password command fails."""
    (tmp_path / "ssh_config").write_text(bastion.entry("gate") + bastion.entry("down", f"Port {free_port()}"))
    (tmp_path / "secret").write_text(postgresql.PASSWORD)
    conn = shop.conn.replace(f":{postgresql.PASSWORD}", "")
    (tmp_path / "dbmcp.yaml").write_text(
        "kind: server\nssh: gate\nsshConfig: ssh_config\npasswordCommand: cat secret\n"
        f"---\nkind: source\nname: good\nconn: {conn}\n"
        f"---\nkind: source\nname: cut\nconn: {conn}\nssh: down\nsshConfig: ./ssh_config\n"
        f"---\nkind: source\nname: locked\nconn: {conn}\npasswordCommand: cat absent\n"
    )
    return tmp_path / "dbmcp.yaml"


@pytest.mark.engines("postgresql")
def test_a_broken_tunnel_leaves_the_other_sources_alone(three_sources, session):
    with three_sources.open("a") as config:
        config.write("---\nkind: source\nname: file\nconn: local.db\n")
    three_sources.with_name("local.db").touch()
    server = session("--config", three_sources)
    for _ in range(2):
        assert "SSH tunnel through down" in server.fails("unavailable", "run_query", source="cut", sql=COUNT)["message"]
        assert server.ok("run_query", source="good", sql=COUNT)["rows"] == [{"count": 3}]
        assert server.ok("run_query", source="file", sql="SELECT 1 AS n")["rows"] == [{"n": 1}]


@pytest.mark.engines("postgresql")
def test_check_says_which_hop_failed(shop, three_sources):
    done = run("check", "--config", three_sources)
    good, cut, locked = ([line.strip() for line in each.splitlines()[1:]] for each in done.stdout.split("\n\n"))
    tunnel = f"SSH: logged in to gate, for 127.0.0.1:{shop.engine.port}"
    assert done.returncode == 1
    assert good[:2] == [tunnel, "Password: given by the password command (cat)"]
    assert good[2].startswith("Engine: PG")
    assert cut[0].startswith("The SSH tunnel through down could not be opened: ssh: connect to host 127.0.0.1")
    assert locked[:2] == [tunnel, "The password command (cat) failed with exit status 1."]


@pytest.mark.parametrize(
    ("conn", "cause"),
    [
        ("shop.db", "this is a file"),
        ("shop.duckdb", "this is a file"),
        ("postgresql://a:1,b:2/shop", "names several"),
        ("host=/run/postgresql dbname=shop", "a socket"),
        ("service=shop", "service file"),
        ("mongodb+srv://cluster.invalid/shop", "whole cluster"),
        ("mongodb://a,b/shop", "whole cluster"),
        ("mysql://app@localhost/shop?unix_socket=/run/mysqld.sock", "a socket"),
        (r"Server=db\SALES;Database=shop;User Id=app;Password=x", "instance without its port"),
        ("oracle://app:x@SHOP", "TNS alias"),
        ("oracle://app:x@db/shop?protocol=tcps", "ssl_server_cert_dn"),
        ("DSN=shop", "does not name"),
        ("Driver={PostgreSQL Unicode};Server=db;Port=5432;sslmode=verify-full", "cannot check"),
    ],
)
def test_what_is_not_one_host_and_port_is_refused_at_the_start(conn, cause):
    done = run("--conn", conn, "--ssh", "gate.invalid")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("flag", ["--ssh", "--password-command"])
def test_the_connect_tool_gets_no_tunnel_and_no_password(flag):
    done = run(flag, "gate.invalid")
    assert (done.returncode, "never serves the connect tool" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (" gate\n", ["gate"]),
        ("ada@gate.example.com:2222", ["-p", "2222", "ada@gate.example.com"]),
        ("ssh://ada@corp.example@[::1]:22", ["-p", "22", "ada@corp.example@::1"]),
        ("fd00::1", ["fd00::1"]),
    ],
)
def test_a_bastion_is_read_as_people_write_it(text, arguments):
    assert Bastion.read(text, None).arguments == arguments


@pytest.mark.parametrize("text", ["", "-v", "-i key gate", "gate:0", "gate:65536", "db:cafe", "a,b", "ada:secret@gate"])
def test_anything_else_is_no_bastion(text):
    with pytest.raises(InvalidArgument, match="takes"):
        Bastion.read(text, None)
