import json
import os
import subprocess
import sys
import tomllib

import pytest

from dbmcp.cli.clients import CLIENTS
from tests.support.client import DBMCP, ROOT, environment, run
from tests.support.programs import free_port


def info(*arguments, **options):
    done = run("call", "db_info", *arguments, **options)
    assert done.returncode == 0, done
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--mod", "full"], "--mod"),
        (["--mode", "admin"], "--mode"),
        (["--max-rows", "0"], "--max-rows"),
        (["--conn-env", "NOT_SET_ANYWHERE"], "NOT_SET_ANYWHERE"),
        (["--conn-env", "postgresql://app:hunter22@db"], "--conn-env"),
        (["postgresql://app:hunter22@db"], "--conn"),
        (["--conn", "host=db", "password=hunter22"], "--conn"),
        (["--conn", "nosuch://app:hunter22@db"], "nosuch"),
        (["--conn", "a.db", "--demo"], "--demo"),
        (["--demo", "--mode", "full", "--deny-tables", "orders"], "full"),
        (["--demo", "--mask", "email"], "table.column"),
        (["--demo", "--files", "no/such/folder"], "--files"),
        (["--demo", "--audit-log", "no/such/folder/log"], "--audit-log"),
        (["--demo", "--http", "0.0.0.0:8000"], "token"),
        (["--demo", "--http", "8000", "--stateless", "--confirm"], "--confirm"),
        (["--config", "no-such.yaml"], "no-such.yaml"),
    ],
)
def test_a_wrong_start_exits_2_with_one_line(arguments, named):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert named in line
    assert "hunter22" not in line


def test_single_dash_spellings(tmp_path):
    answer = info(
        f"-conn=DriverID=SQLite;Database={tmp_path / 'new.db'}",
        "-mode=Full",
        "-maxrows=7",
        "-timeout=9000",
        "-allow-multi",
    )
    assert (answer["accessMode"], answer["maxRows"], answer["timeoutMs"], answer["allowMulti"]) == (
        "full",
        7,
        9000,
        True,
    )
    assert "--conn-env" in run("-help").stdout


def test_a_flag_beats_a_variable_which_beats_the_config(tmp_path):
    (tmp_path / "c.yaml").write_text("kind: server\nconn: other.db\nmaxRows: 1\ntimeout: 1000\nmode: readwrite")
    variables = {"DBMCP_MAX_ROWS": "2", "DBMCP_TIMEOUT": "20000", "DBMCP_DEMO": "true"}
    answer = info("--config", tmp_path / "c.yaml", "--max-rows", "3", env=variables)
    assert (answer["maxRows"], answer["timeoutMs"], answer["accessMode"], answer["database"]) == (
        3,
        20000,
        "readwrite",
        "demo.db",
    )


def test_a_mistyped_path_creates_no_file(tmp_path):
    done = run("call", "list_tables", "--conn", tmp_path / "typo.db", "--mode", "readwrite")
    assert (done.returncode, json.loads(done.stdout)["error"]) == (1, "unavailable")
    assert not list(tmp_path.iterdir())


def test_call_writes_utf8_whatever_the_locale():
    done = run(
        "call", "run_query", "sql=SELECT :a AS a", 'params={"a": "日本"}', "--demo", env={"PYTHONIOENCODING": "ascii"}
    )
    assert json.loads(done.stdout)["rows"] == [{"a": "日本"}]


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_call_shows_a_terminal_a_table():
    reader, terminal = os.openpty()
    subprocess.run(
        [*DBMCP, "call", "run_query", "sql=SELECT '007' AS agent, 1.5 AS n", "--demo"], stdout=terminal, check=True
    )
    lines = [line.split() for line in os.read(reader, 9999).decode().splitlines()]
    assert (lines[0], lines[2]) == (["agent", "n"], ["007", "1.5"])


def test_a_start_imports_no_more_than_it_needs():
    def imported(*arguments):
        return {
            line.split("|")[-1].strip()
            for line in run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
        }

    heavy = {"psycopg", "pymysql", "pyodbc", "oracledb", "pymongo", "duckdb", "sqlalchemy", "sqlglot"}
    assert imported("--help") & (heavy | {"mcp", "click"}) == {"click"}
    assert imported("--conn", "postgresql://127.0.0.1/none") & (heavy | {"mcp"}) == {"mcp"}


@pytest.mark.engines("postgresql", "mariadb", "mysql")
def test_check_gives_grants_that_make_a_tight_login(shop):
    report = run("check", "--conn", shop.conn, "--deny-tables", "no_such_table")
    assert report.returncode == 0
    assert "can do more than readonly needs" in report.stdout
    assert "no_such_table matches nothing" in report.stdout
    assert "Secret-91" not in report.stdout + report.stderr
    shop.run(*(line for line in report.stdout.splitlines() if line.endswith(";")))
    scheme, address = shop.conn.split("://")[0], shop.conn.split("@")[1]
    tight = run("check", "--conn", f"{scheme}://dbmcp_readonly:choose-a-password@{address}")
    assert "no more than readonly needs" in tight.stdout
    wrong = run("check", "--conn", f"{scheme}://dbmcp_readonly:hunter22@{address}")
    assert wrong.returncode == 1
    assert "hunter22" not in wrong.stdout + wrong.stderr


@pytest.mark.engines("postgresql", "mariadb")
def test_database_overrides_the_string(shop):
    assert info("--conn", shop.engine.url("another"), "--database", shop.name)["database"] == shop.name


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_database_that_is_down_does_not_stop_the_start(session, scheme):
    server = session("--conn", f"{scheme}://app:hunter22@127.0.0.1:{free_port()}/sales", "--log-level", "debug")
    answer = server.fails("unavailable", "run_query", sql="SELECT 1")
    server.fails("refused", "run_query", sql="DROP TABLE note")
    assert list(server.resources()) == ["db://schema/overview"]
    assert "hunter22" not in json.dumps(answer) + server.log
    assert all(json.loads(line)["level"] for line in server.log.splitlines())


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_entry_starts_a_working_server(client, shop, session, tmp_path):
    done = run("client-config", client, "--conn", shop.conn, "--audit-log", "audit.jsonl", cwd=tmp_path)
    assert "Secret-91" not in done.stdout + done.stderr
    if client == "codex":
        entry = tomllib.loads(done.stdout)["mcp_servers"]["dbmcp"]
        assert entry["env_vars"] == ["DATABASE_URL"]
    else:
        entry = json.loads(done.stdout)["servers" if client == "vscode" else "mcpServers"]["dbmcp"]
        assert entry["env"] == {
            "DATABASE_URL": "${env:DATABASE_URL}" if client in ("cursor", "vscode") else "${DATABASE_URL}"
        }
    assert os.path.isabs(entry["command"])
    server = session(*entry["args"], command=[entry["command"]], env={"DATABASE_URL": shop.conn})
    assert server.ok("run_query", sql="SELECT count(*) FROM note")["rows"] == [[5]]
    assert (tmp_path / "audit.jsonl").read_text()


def test_a_client_entry_names_a_file_by_its_whole_path(tmp_path):
    for conn in ("app.db", "sqlite:///app.db"):
        arguments = json.loads(run("client-config", "cursor", "--conn", conn, cwd=tmp_path).stdout)["mcpServers"][
            "dbmcp"
        ]["args"]
        assert arguments[arguments.index("--conn") + 1].endswith(str(tmp_path / "app.db"))


def test_the_tour():
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / "tour.py"], env=environment(), capture_output=True, text=True, check=True
    )
    for shown in ('"name":"order_items"', '"rowCount":5', '"error":"refused"', "mcpServers"):
        assert shown in done.stdout


def test_a_client_entry_passes_on_the_variables_of_its_config(tmp_path):
    (tmp_path / "c.yaml").write_text("kind: server\nconnEnv: A\nfiles: ${B}\nmode: ${C:-full}\nformat: ${D:-json}")
    done = run("client-config", "codex", "--config", tmp_path / "c.yaml", env={"C": "readonly"})
    assert sorted(tomllib.loads(done.stdout)["mcp_servers"]["dbmcp"]["env_vars"]) == ["A", "B", "C"]
