"""Password commands and tunnels on Windows. tests/sources has them on POSIX, with real OpenSSH servers."""

import os
import socket
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from dbmcp.system.children import find_program, split_command
from tests.engines.postgresql import PASSWORD
from tests.support.bare import BareClient
from tests.support.client import DBMCP, environment, eventually

pytestmark = [pytest.mark.platforms("win32"), pytest.mark.engines("postgresql")]

# As az and gcloud, it is a batch file that starts Python. It gives the password once there is one.
VAULT = """
import os, pathlib, sys, time
folder = pathlib.Path(__file__).parent
if (folder / "password").exists():
    sys.exit(print((folder / "password").read_text()))
(folder / f"{os.getpid()}.pid").touch()
time.sleep(600)
"""


def batch_file(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'@"{sys.executable}" -I "{script}" %*\n')


def test_a_command_is_found_as_cmd_would_but_never_in_the_working_folder(tmp_path, monkeypatch):
    for name in ("az.cmd", "bin/az", "bin/az.cmd"):
        batch_file(tmp_path / name, "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert find_program("az") == find_program(str(tmp_path / "bin/az")) == str(tmp_path / "bin/az.cmd")
    assert split_command(r""""C:\a b\az" C:\new '\\host\x'""") == [r"C:\a b\az", r"C:\new", r"\\host\x"]


def test_a_batch_files_child_ends_with_the_call_and_with_dbmcp(shop, tmp_path):
    folder = tmp_path / "my tools"
    batch_file(folder / "vault.cmd", folder / "vault.py")
    (folder / "vault.py").write_text(VAULT)
    conn = shop.conn.replace(f":{PASSWORD}", "")
    command = [*DBMCP, "--conn", conn, "--password-command", f'"{folder / "vault"}"', "--timeout", 60_000]

    def stuck(server):
        call = server.start("db_info")
        (mark,) = eventually(lambda: list(folder.glob("*.pid")), 60)
        eventually(lambda: psutil.pid_exists(int(mark.stem)))
        return call, mark

    with BareClient(command, environment()) as server:
        call, mark = stuck(server)
        server.notify("notifications/cancelled", {"requestId": call})
        eventually(lambda: not psutil.pid_exists(int(mark.stem)))
        mark.unlink()
        _, mark = stuck(server)
        server.process.kill()
        eventually(lambda: not psutil.pid_exists(int(mark.stem)))
    (folder / "password").write_text(PASSWORD)
    with BareClient(command, environment()) as server:
        assert server.call("db_info")["driverId"] == "PG"


def entrances(processes, far_port):
    """The listening ports that they have dialled, but for the database's. Wine does not say whose such a port is."""
    listening = {each.laddr for each in psutil.net_connections() if each.status == "LISTEN"}
    dialled = {each.raddr for process in processes for each in process.net_connections()}
    return [address for address in dialled & listening if address.port != far_port]


def test_a_tunnel_serves_dbmcp_alone_and_ends_with_it(shop, tmp_path):
    batch_file(tmp_path / "ssh.cmd", Path(__file__).parents[1] / "support/ssh_stand_in.py")
    variables = environment(PATH=f"{tmp_path};{os.environ['PATH']}")
    command = [*DBMCP, "--conn", shop.conn, "--ssh", "gate", "--format", "compact", "--timeout", 60_000]
    with BareClient(command, variables) as server:
        text = "\r\n\x1a" * 200_000
        answer = server.call("run_query", sql="SELECT length(:text)", params={"text": text})
        assert answer.get("rows") == [[len(text)]], answer
        started = psutil.Process(server.process.pid).children(recursive=True)
        (entrance,) = eventually(lambda: entrances(started, urlsplit(shop.conn).port))
        with socket.create_connection(entrance, 20) as stranger:
            assert stranger.recv(1) == b""
        server.start("run_query", sql="SELECT pg_sleep(60) AS napping")
        eventually(lambda: shop.running("napping"))
        server.process.kill()
        eventually(lambda: not any(each.is_running() for each in started))
