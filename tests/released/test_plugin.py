"""The package under plugin/, installed by pip and found by its entry points."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import types

from dbmcp import plugin
from tests.released import surface
from tests.released.comparing import breaks_of
from tests.support.client import ROOT, eventually, run
from tests.support.engine import ENDLESS

PACKAGE = Path(__file__).with_name("plugin")
SQL_CALLS = [
    ("db_info", {}),
    ("list_tables", {}),
    ("describe_table", {"table": "orders", "profile": True}),
    ("search_schema", {"query": "note body", "limit": 1}),
    ("run_query", {"sql": "SELECT *, '{\"a\": 1.10}' AS j FROM customer WHERE id = :id", "params": {"id": 1}}),
    ("run_query", {"sql": "SELECT randomblob(1)"}),
    ("run_query", {"sql": "SELECT * FROM nots"}),
    ("run_query", {"sql": "SELECT 1", "explain": True}),
    ("run_query", {"sql": ENDLESS}),
    ("run_statement", {"sql": "UPDATE note SET body = 'new' WHERE id = 1", "dry_run": True}),
    ("run_statement", {"sql": "DELETE FROM customer WHERE id = 2", "dry_run": True}),
    ("run_statement", {"sql": "DELETE FROM note", "expect_rows": 1}),
    ("run_statement", {"sql": "DELETE FROM note WHERE id = 1"}),
    ("run_query", {"sql": "SELECT count(*) AS n FROM note"}),
]
DOCUMENT_CALLS = [
    ("db_info", {}),
    ("list_collections", {}),
    ("find", {"collection": "cards", "limit": 2}),
    ("aggregate", {"collection": "cards", "pipeline": [{"$match": {"n": 2}}]}),
    ("count", {"collection": "cards", "filter": {"$burn": 1}}),
]


def install(source, site):
    """Gives the variables under which dbmcp finds the package."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", site, source], check=True, capture_output=True)
    return {"PYTHONPATH": str(site)}


@pytest.fixture(scope="module")
def installed_plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(PACKAGE, folder / "source")  # A build leaves files beside its source.
    return install(folder / "source", folder / "site")


@pytest.mark.engines("sqlite")
def test_the_sql_driver(installed_plugin, shop, session):
    conn = f"ledger:///{shop.conn}?json=yes"
    options = ["--mode", "readwrite", "--mask", "customer.email", "--timeout", 3000]
    assert (
        breaks_of("plugin-sql", surface.calls(session("--conn", conn, *options, env=installed_plugin), SQL_CALLS)) == []
    )
    assert "Ledger 1.0" in run("check", "--conn", conn, env=installed_plugin).stdout


def test_the_document_driver_and_the_resource_provider(installed_plugin, session):
    server = session("--conn", "cards://box", env=installed_plugin)
    server.ask("subscribe_resource", "mcp-runbook:restore")
    uris = ["mongodb://schema/cards", "mcp-runbook:restore", "mcp-runbook:other"]
    today = {"calls": surface.calls(server, DOCUMENT_CALLS), "resources": surface.resources(server, uris)}
    assert breaks_of("plugin-documents", today) == []
    eventually(lambda: any(isinstance(each, types.ResourceUpdatedNotification) for each in server.notifications))


def imports_of(source):
    """What it takes from dbmcp, or from a module beside it."""
    nodes = list(ast.walk(ast.parse(source)))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
        names += [f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names]
    return {name for name in names if name.split(".")[0] in ("dbmcp", "")}


def test_the_package_and_the_manual_use_public_names_alone():
    public = {f"dbmcp.plugin.{name}" for name in plugin.__all__}
    sources = [path.read_text() for path in PACKAGE.rglob("*.py")]
    sources += re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    used = set().union(*map(imports_of, sources))
    assert used
    assert used - public == set()


@pytest.mark.engines("sqlite")
def test_the_examples_of_the_manual_work(shop, session, tmp_path):
    page = (ROOT / "docs/extending.md").read_text()
    driver, provider = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    entry_points = "".join(re.findall(r"```toml\n(.*?)```", page, re.DOTALL))
    (tmp_path / "dbmcp_acme.py").write_text(driver)
    (tmp_path / "runbooks.py").write_text(provider)
    modules = '[tool.setuptools]\npy-modules = ["dbmcp_acme", "runbooks"]'
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname = "acme"\nversion = "1"\n{entry_points}{modules}')
    server = session("--conn", f"acme:///{shop.conn}", env=install(tmp_path, tmp_path / "site"))
    assert server.rows("SELECT body FROM note WHERE id = :id", id=2) == [["note 2"]]
    assert len(server.ok("describe_table", table="note")["columns"]) == 2
    assert server.content("mcp-runbook:restore").text == "Stop the server first."
