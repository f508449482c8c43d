"""The admin's walk-through, with its own files and commands, on a real database, bastion and identity provider."""

import json
import re
import shlex
import shutil
import signal
import socket
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from dbmcp.cli.sample import sample_database
from tests.engines.pgbouncer import PgBouncer
from tests.server.test_other_clients import node  # noqa: F401
from tests.support.bastions import Sshd
from tests.support.client import ROOT
from tests.support.identity import IdentityProvider
from tests.support.pages import commands_in, is_as_shown, shell_variables
from tests.support.programs import Daemon, free_port, program

pytestmark = pytest.mark.platforms("linux")

PAGE = (ROOT / "docs/walkthroughs/admin.md").read_text(encoding="utf-8")
FILES = re.findall(r"(?is)save this as `([^`]+)`:\n\n```\w+\n(.*?)```", PAGE)
ACCOUNTS = {name: json.loads(claims) for name, claims in re.findall(r"\| `(\w+_TOKEN)` \| `(\{.*\})` \|", PAGE)}
PREPARING, _, SERVING = PAGE.partition("\n## 2.")


class Admin:
    """A reader at a shell, who has what the page asks for."""

    def __init__(self, folder, database, bastion, provider):
        self.database, self.bastion = database, bastion
        self.folder = shutil.copytree(ROOT / "examples/company", folder / "examples/company")
        for name, text in FILES:
            (self.folder / name).write_text(text)
        (folder / "ssh_config").write_text(bastion.entry("gate"))
        database.create("shop")
        self.variables = shell_variables(
            ADMIN_URL=database.url("shop"),
            BASTION="gate",
            DBMCP_SSH_CONFIG=str(folder / "ssh_config"),
            DB_ADDRESS=f"127.0.0.1:{database.port}",
            ISSUER=provider.issuer,
            PORT=str(free_port()),
            no_proxy="127.0.0.1",
            **{name: provider.token(sub=name.lower(), **claims) for name, claims in ACCOUNTS.items()},
        )

    def follow(self, text):
        with ExitStack() as servers:
            for command, shown in commands_in(text):
                if command.endswith("&"):
                    servers.callback(self.serve(command[:-1]).kill)
                elif command != "cd examples/company":
                    variables = dict(self.variables)
                    if "ADMIN_URL" in command:  # It goes past the bastion.
                        del variables["DBMCP_SSH_CONFIG"]
                    done = subprocess.run(
                        command, shell=True, cwd=self.folder, env=variables, capture_output=True, encoding="utf-8"
                    )
                    assert done.returncode == 0, (command, done.stdout, done.stderr)
                    assert is_as_shown(done.stdout, shown), (command, done.stdout)

    def serve(self, command, **more):
        variables = self.variables | more
        address = "127.0.0.1", int(variables["PORT"])
        return Daemon(
            shlex.split(command),
            self.folder,
            lambda: socket.create_connection(address).close(),
            cwd=self.folder,
            env=variables,
        )


@pytest.fixture(scope="module")
def admin(start_engine, installed, tmp_path_factory):
    """The database server is this module's own, as the page's roles belong to a whole server."""
    folder, database, bastion = tmp_path_factory.mktemp("admin"), start_engine(PgBouncer), start_engine(Sshd)
    with installed():
        program("psql"), program("curl")
        provider = IdentityProvider(folder)
    with closing(provider):
        reader = Admin(folder, database, bastion, provider)
        reader.follow(PREPARING)
        yield reader


def rows_of(admin, table):
    with admin.database.connect("shop") as connection:
        return connection.execute(f"SELECT * FROM {table} ORDER BY 1, 2").fetchall()


def test_the_shop_has_the_rows_of_the_demo(admin):
    with sample_database() as path, closing(sqlite3.connect(path)) as demo:
        for (table,) in demo.execute("SELECT name FROM sqlite_master WHERE type <> 'index'").fetchall():
            expected = demo.execute(f"SELECT * FROM {table} ORDER BY 1, 2").fetchall()
            assert json.dumps(rows_of(admin, table), default=str) == json.dumps(expected), table


def test_commands_print_what_the_page_shows(admin):
    admin.follow(SERVING)
    assert (admin.folder / "password.txt").read_text().strip() not in (admin.folder / "daemon.log").read_text()


def test_inspector_with_tunnel_pooler_role_mask_and_undo_at_once(admin, node, request):  # noqa: F811
    password = (admin.folder / "password.txt").read_text().strip()
    with (admin.database.folder / "pgbouncer/users.txt").open("a") as users:
        users.write(f'"dbmcp" "{password}"\n')
    admin.database.pooler.process.send_signal(signal.SIGHUP)
    port, pooler = str(free_port()), f"127.0.0.1:{admin.database.pooler_port}"
    server = admin.serve("dbmcp --config dbmcp.yaml --undo-dir undo", PORT=port, DB_ADDRESS=pooler)
    request.addfinalizer(server.kill)

    def call(account, tool, **arguments):
        done = node(
            "mcp-inspector",
            *("--cli", f"http://127.0.0.1:{port}/mcp", "--method", "tools/call", "--tool-name", tool),
            *("--header", f"Authorization: Bearer {admin.variables[f'{account}_TOKEN']}"),
            *(each for key, value in arguments.items() for each in ("--tool-arg", f"{key}={value}")),
        )
        assert "@example.com" not in done.stdout
        return json.loads(json.loads(done.stdout)["content"][0]["text"])

    before = rows_of(admin, "customers")
    info = call("SUPPORT", "db_info")
    assert (info["pooled"], info["caller"], info["role"]) == (True, "test-support", "support")
    written = call("SUPPORT", "run_statement", sql="UPDATE customers SET name = upper(name) RETURNING email, country")
    assert {tuple(row) for row in written["rows"]} == {("***", "NO")}
    changed = set(rows_of(admin, "customers")) - set(before)
    assert [row[3] for row in changed] == ["NO"] * written["rowsAffected"]
    admin.bastion.drop_sessions()
    assert call("SUPPORT", "undo", id=written["undoId"])["restored"] == len(changed)
    assert rows_of(admin, "customers") == before
