"""dbmcp as users install it, outside the checkout. These tests need a package index."""

import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from pymongo import MongoClient

from dbmcp.server.tools import BUILT_IN
from tests.engines.mongodb import MongoDB
from tests.support.client import ROOT, environment

pytestmark = pytest.mark.engines("postgresql")

CONSTRAINTS = ROOT / "constraints.txt"


def must(*command, cwd=None):
    done = subprocess.run([*map(str, command)], cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree's files in a repository of their own, so that a build leaves nothing in the checkout."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("dbmcp", "drivers"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "All"],
    ):
        must("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    """Built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    must(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def test_the_packages_are_whole(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    sources = {path.relative_to(ROOT).as_posix() for path in (ROOT / "dbmcp").rglob("*.py")}
    sources |= {f"dbmcp/{path.relative_to(ROOT).as_posix()}" for path in (ROOT / "drivers").rglob("*.py")}
    sources |= {path.relative_to(ROOT).as_posix() for path in (ROOT / "dbmcp/server/resources/page").glob("*.*")}
    assert {name for name in names if ".dist-info/" not in name} == sources | {"dbmcp/py.typed"}
    assert any(name.endswith("licenses/LICENSE") for name in names)
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as sdist:
        assert {"LICENSE", "py.typed"} <= {Path(name).name for name in sdist.getnames()}


def uvx(package):
    program = Path(sys.executable).with_name("uvx")
    return [*map(str, (program, "-q", "--python", sys.executable, "-c", CONSTRAINTS, "--from", package, "dbmcp"))]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_with_every_extra_runs_every_tool(origin, wheel, repository, start_engine, session, tmp_path):
    command = uvx(f"dbmcp[all] @ {wheel.as_uri() if origin == 'wheel' else f'git+{repository.as_uri()}'}")
    must(*command, "--version", cwd=tmp_path)
    folders = ["--export-dir", tmp_path / "out", "--undo-dir", tmp_path / "undo", "--notes", tmp_path / "notes.yaml"]
    sql = session("--demo", "--mode", "readwrite", *folders, command=command)
    documents = session(command=command)
    report = "SELECT status, count(*) AS orders FROM orders GROUP BY 1"
    write = sql.ok("run_statement", sql="UPDATE orders SET status = 'open' WHERE id = 1")
    products = sql.ok("run_query", sql="SELECT name || ' XL' AS name, category, price_cents FROM products")
    (tmp_path / "two.yaml").write_text(f"kind: source\nname: empty\nconn: {tmp_path / 'empty.db'}\n")
    (tmp_path / "empty.db").touch()
    two = session("--demo", "--config", tmp_path / "two.yaml", command=command)
    calls = [
        (sql, "db_info", {}),
        (sql, "list_tables", {}),
        (sql, "describe_table", {"table": "orders"}),
        (sql, "search_schema", {"query": "orders"}),
        (sql, "run_query", {"sql": report}),
        (sql, "query_results", {"sql": f"FROM {sql.ok('run_query', sql=report)['result']}"}),
        (sql, "show_result", {"sql": report}),
        (sql, "db_health", {}),
        (sql, "advise_indexes", {"queries": [report]}),
        (sql, "undo", {"id": write["undoId"]}),
        (sql, "load_rows", {"table": "products", "result": products["result"]}),
        (two, "compare_schemas", {"source": "default", "other": "empty"}),
        (sql, "export_query", {"sql": report, "file": "orders.xlsx"}),
        (sql, "save_note", {"name": "open", "text": "Not yet shipped."}),
        (documents, "connect", {"connection_string": people(start_engine(MongoDB))}),
        (documents, "list_collections", {}),
        *((documents, tool, {"collection": "people"}) for tool in ("describe_collection", "find", "count")),
        (documents, "aggregate", {"collection": "people", "pipeline": [{"$count": "people"}]}),
    ]
    assert {tool for _, tool, _ in calls} | {"run_statement"} == {tool.name for tool in BUILT_IN}
    for server, tool, arguments in calls:
        result = server.ask("call_tool", tool, arguments)
        assert not result.is_error, (tool, result.content)
    assert "<script" in sql.content("ui://dbmcp/result").text


def people(mongodb):
    conn = mongodb.create("shop")
    with MongoClient(conn) as client:
        client.shop.people.insert_one({"name": "Ada"})
    return conn


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uvx"])
def test_a_plain_install_serves_the_demo_and_postgresql(installer, wheel, repository, shop, session, tmp_path):
    if installer == "pip":
        must(sys.executable, "-m", "venv", tmp_path / "env")
        must(tmp_path / "env/bin/pip", "install", "-q", "--no-compile", "-c", CONSTRAINTS, wheel)
        command = [tmp_path / "env/bin/dbmcp"]
    else:
        command = uvx(f"git+{repository.as_uri()}")
    assert must(*command, "--version", cwd=tmp_path).startswith("dbmcp ")
    assert session("--demo", command=command).rows("SELECT count(*) FROM orders") == [[200]]
    assert session("--conn", shop.conn, command=command).ok("describe_table", table="orders")["primaryKey"] == ["id"]
    missing = subprocess.run(
        [*command, "call", "db_info", "--conn", "new.duckdb", "--mode", "full"], cwd=tmp_path, capture_output=True
    )
    assert "pip install" in json.loads(missing.stdout)["hint"]
