"""--ssh in the form that Windows needs, with a login for each connection, through real OpenSSH servers."""

import sys

import pytest

from tests.sources.test_tunnels import COUNT, bastion, children, inner, is_alive, masters, via  # noqa: F401
from tests.support.bare import BareClient
from tests.support.bastions import Sshd
from tests.support.client import ROOT, environment, eventually
from tests.support.engine import ENDLESS, digits
from tests.support.programs import free_port

# ruff: noqa: F811
pytestmark = [pytest.mark.platforms("linux"), pytest.mark.engines("postgresql")]


def unshared(*arguments):
    command = [sys.executable, "-m", "tests.support.unshared", "--format", "compact", *arguments]
    return BareClient(command, environment(), cwd=ROOT)


@pytest.mark.engines("postgresql", "mariadb")
def test_reads_writes_and_cancels_go_through_a_tunnel_that_breaks(shop, bastion, via):
    before = bastion.logins()
    with unshared("--conn", shop.conn, *via(), "--mode", "readwrite", "--timeout", 60_000) as server:
        for break_it in (lambda: None, lambda: masters(server)[0].kill(), bastion.drop_sessions):
            break_it()
            assert server.call("run_query", sql=COUNT)["rows"] == [[3]]
        assert bastion.logins() >= before + 4
        assert not [each for each in masters(server) if "-M" in each.cmdline()]
        sent = server.call("run_query", sql="SELECT length(:text)", params={"text": "\r\n\x1a" * 200_000})
        assert sent["rows"] == [[600_000]]
        assert server.call("run_query", sql=f"SELECT d0.n FROM {digits(6)}")["truncated"]
        assert server.call("run_statement", sql="DELETE FROM note WHERE id < 3")["rowsAffected"] == 2
        endless = server.start("run_query", sql=ENDLESS)
        eventually(lambda: shop.running("endless"))
        server.notify("notifications/cancelled", {"requestId": endless})
        eventually(lambda: not shop.running("endless"))
        assert server.call("run_query", sql="SELECT count(*) FROM note")["rows"] == [[3]]


@pytest.mark.parametrize("is_killed", [False, True])
def test_two_bastions_end_with_dbmcp(shop, bastion, inner, tmp_path, is_killed):
    habits = ["ControlMaster auto", f"ControlPath {tmp_path}/%p", "ControlPersist yes", "ForkAfterAuthentication yes"]
    config = tmp_path / "config"
    config.write_text(bastion.entry("outer", *habits) + inner.entry("inner", "ProxyJump outer", *habits))
    with unshared("--conn", shop.conn, "--ssh", "inner", "--ssh-config", config) as server:
        assert server.call("run_query", sql=COUNT)["rows"] == [[3]]
        started = children(server)
        if is_killed:
            server.process.kill()
    eventually(lambda: not any(map(is_alive, started)) and not bastion.sessions() and not inner.sessions())
    assert list(tmp_path.iterdir()) == [config]


def test_each_failure_names_its_cause(shop, start_engine, tmp_path):
    (tmp_path / "banner").write_text("Permission denied to strangers.\n")
    own = start_engine(Sshd, f"Banner {tmp_path / 'banner'}")
    (tmp_path / "ssh").write_text(own.entry("gate") + own.entry("down", f"Port {free_port()}"))
    sources = {
        "down": (shop.conn, "down"),
        "closed": (shop.engine.url(shop.name, free_port()), "gate"),
        "misnamed": (shop.engine.url("absent"), "gate"),
    }
    documents = [f"kind: source\nname: {name}\nconn: {conn}\nssh: {ssh}\n" for name, (conn, ssh) in sources.items()]
    (tmp_path / "dbmcp.yaml").write_text("---\n".join(["kind: server\nsshConfig: ssh\n", *documents]))
    with unshared("--config", tmp_path / "dbmcp.yaml") as server:

        def complaint(source):
            return server.call("run_query", source=source, sql=COUNT)["message"]

        assert "through down could not be opened: ssh: connect to host" in complaint("down")
        assert "The bastion gate could not reach the database" in complaint("closed")
        assert 'database "absent" does not exist' in complaint("misnamed")
        own.key.with_suffix(".pub").write_text("")  # The first login stands, and no further one is let in.
        assert "Permission denied (publickey" in complaint("misnamed")
