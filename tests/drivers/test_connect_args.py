"""A source gives a SQLAlchemy dialect the arguments that no URL can hold."""

import json

import pytest

from tests.engines.generic import install_dialect
from tests.support.client import run

# Its library takes arguments of every type, and shows them in SQL or in an error.
_DIALECT = """
import json
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

class Dialect(SQLiteDialect_pysqlite):
    def connect(self, *arguments, login, **options):
        if login.get("token") != "secret-91":
            raise self.loaded_dbapi.OperationalError(f"Cannot log in with {login}")
        connection = super().connect(*arguments, **options)
        connection.create_function("given", 0, lambda: json.dumps(login))
        return connection
"""
# As BigQuery's does. Without a key, that one looks for other credentials, on the network too.
_MAKES_A_CLIENT = """
from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

class Dialect(SQLiteDialect_pysqlite):
    def create_connect_args(self, url):
        with open(f"{url.database}.keys", "a") as keys:
            print(url.query.get("key_file"), file=keys)
        return [url.database], {"client": object()}

    def connect(self, path, client):
        return super().connect(path, check_same_thread=False)
"""
_LOGIN = {"token": "secret-91", "iam": True, "port": 5, "account": "007", "scopes": ["a", 1.5]}
_CONFIG = """
kind: source
name: warehouse
conn: warehouse:///{folder}/a.db
connectArgs:
  timeout: 3
  login: {{token: "${{TOKEN}}", iam: true, port: 5, account: "007", scopes: [a, 1.5]}}
"""


@pytest.fixture
def env(tmp_path):
    (tmp_path / "warehouse.py").write_text(_DIALECT)
    return install_dialect(tmp_path, "warehouse", "warehouse:Dialect") | {"TOKEN": "secret-91"}


@pytest.mark.parametrize("way", ["flag", "config"])
def test_they_reach_the_library_with_their_types(way, env, session, tmp_path):
    (tmp_path / "dbmcp.yaml").write_text(_CONFIG.format(folder=tmp_path))
    flags = ("--conn", f"warehouse:///{tmp_path}/a.db", "--connect-args", json.dumps({"login": _LOGIN}))
    server = session(*(flags if way == "flag" else ("--config", tmp_path / "dbmcp.yaml")), env=env)
    assert server.rows("SELECT given()") == [[json.dumps(_LOGIN)]]
    assert "secret-91" not in server.text("db_info")


def test_a_dialect_that_makes_a_client_is_never_asked_without_its_key(session, tmp_path):
    (tmp_path / "cloud.py").write_text(_MAKES_A_CLIENT)
    env = install_dialect(tmp_path, "cloud", "cloud:Dialect")
    server = session("--conn", f"cloud:///{tmp_path}/a.db?key_file=k.json", env=env)
    assert server.rows("SELECT 1") == [[1]]
    assert set((tmp_path / "a.db.keys").read_text().split()) == {"k.json"}


def test_a_secret_among_them_is_in_no_error(env, tmp_path):
    env["DBMCP_CONNECT_ARGS"] = '{"login": {"token": "wrong-91"}}'
    done = run("check", "--conn", f"warehouse:///{tmp_path}/a.db", env=env)
    assert "Cannot log in with {'token': '***'}" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--conn", "a.db", "--connect-args", '{"token": "secret-91"}'], "has a driver of its own"),
        (["--conn", "a.db", "--connect-args", "token=secret-91"], "not a JSON object"),
        (["--connect-args", '{"token": "secret-91"}'], "never serves the connect tool"),
    ],
)
def test_they_are_never_ignored(arguments, cause):
    done = run(*arguments)
    assert (done.returncode, cause in done.stderr, "secret-91" in done.stderr) == (2, True, False)


def test_a_client_s_entry_takes_them_from_the_environment():
    done = run("client-config", "claude-code", "--conn-env", "URL", "--connect-args", '{"a": "secret-91"}')
    assert ("DBMCP_CONNECT_ARGS" in done.stdout, "secret-91" in done.stdout) == (True, False)
