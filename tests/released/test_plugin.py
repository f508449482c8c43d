"""The package under plugin/, installed by pip and found by its entry points."""

import ast
import re
from contextlib import closing
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

import pytest
from mcp import types

from dbmcp import plugin
from tests.engines.ledger import PACKAGE, install
from tests.features.health.test_other_engines import TROUBLES
from tests.features.health.ward import Ward
from tests.features.write.undo import test_undo as test_undo_tool
from tests.released import surface
from tests.released.comparing import breaks_of
from tests.support.client import ROOT, Session, eventually
from tests.support.company import Office

# The released page stays beside the tests, as packages were written after it.
PAGES = [ROOT / "docs/extending.md", Path(__file__).with_name("manual") / "extending.md"]
# Not those that need a finer recorder than one that compares whole tables.
UNDO_TESTS = [
    "test_a_write_is_listed_undone_once_and_made_again",
    "test_rows_that_changed_since_stop_the_whole_undo",
    "test_a_value_that_a_trigger_changes_again_stops_the_undo",
    "test_only_a_time_of_modification_may_come_back_changed",
    "test_a_delete_is_refused_if_a_trigger_would_give_its_row_another_key",
    "test_a_trigger_that_only_names_its_own_row_is_an_obstacle",
    "test_rows_that_refer_to_each_other_and_a_shifted_unique_column",
    "test_a_dry_run_counts_columns_and_cascades",
]
DOCUMENT_CALLS = [
    ("db_info", {}),
    ("list_collections", {}),
    ("find", {"collection": "cards", "limit": 2}),
    ("aggregate", {"collection": "cards", "pipeline": [{"$match": {"n": 2}}]}),
    ("count", {"collection": "cards", "filter": {"$burn": 1}}),
]


@pytest.fixture(scope="module")
def ledger(engine_named):
    return engine_named("ledger")


def test_health(ledger, tmp_path):
    shop = ledger.shop()
    with Ward(tmp_path, {"ledger": shop.conn}, env=ledger.env) as ward:
        answer = ward.health("ledger")
        assert (answer["findings"], answer["passed"]) == ([], ["duplicate_indexes", "missing_primary_keys"])
        troubles = [each for each in TROUBLES["sqlite"] if each.object in ('"Twin 2"', "log")]
        assert len(troubles) == 2
        for trouble in troubles:
            ward.treat("ledger", shop, trouble)


def test_objects_and_lineage(ledger, session):
    shop = ledger.shop()
    shop.run(
        "CREATE VIEW contact AS SELECT id, upper(email) AS address FROM customer",
        "CREATE TRIGGER noting AFTER UPDATE ON customer BEGIN UPDATE note SET body = new.email; END",
        "CREATE TRIGGER counting AFTER INSERT ON product BEGIN DELETE FROM digit; END",
    )
    server = session("--conn", shop.conn, "--mask", "customer.email", env=ledger.env)
    assert "counting" in server.text("list_tables", type="trigger")
    assert "DELETE FROM digit" in server.text("describe_table", table="counting")
    assert "CREATE INDEX orders_by_status" in server.text("describe_table", table="orders", ddl=True)
    assert server.rows("SELECT * FROM contact WHERE id = 1") == [[1, "***"]]
    assert server.rows("SELECT * FROM note WHERE id = 1") == [[1, "***"]]


def test_roles(ledger, tmp_path):
    shop = ledger.shop()
    shop.run("CREATE TABLE ledger_grants (role, name)", "INSERT INTO ledger_grants VALUES ('clerk', 'note')")
    tokens = {"clerk": {"role": "clerk"}, "ghost": {"role": "ghost"}, "owner": {}}
    with closing(Office(tmp_path, shop.conn, tokens, "--max-connections", 1, env=ledger.env)) as office:
        assert office.rows("clerk", "SELECT count(*) FROM note") == [[5]]
        assert office.call("clerk", "run_query", sql="SELECT * FROM customer")["error"] == "sql_error"
        assert [table["name"] for table in office.call("clerk", "list_tables")["tables"]] == ["note"]
        assert office.call("ghost", "run_query", sql="SELECT 1")["error"] == "refused"
        assert office.rows("owner", "SELECT count(*) FROM customer") == [[3]]


@pytest.fixture(scope="module")
def undoing_server(ledger, tmp_path_factory):
    database, folder = ledger.empty_database(), tmp_path_factory.mktemp("undo")
    options = ("--mode", "full", "--undo-dir", folder, "--allow-multi")
    with Session("--conn", database.conn, *options, env=ledger.env) as server:
        yield database, server


@pytest.mark.parametrize("name", UNDO_TESTS)
def test_undo(undoing_server, name):
    bench = test_undo_tool.Bench(*undoing_server)
    bench.kind = "SQLite"  # The SQL that the test writes.
    getattr(test_undo_tool, name)(bench)


def test_the_document_driver_and_the_resource_provider(ledger, session):
    server = session("--conn", "cards://box", env=ledger.env)
    server.ask("subscribe_resource", "mcp-runbook:restore")
    uris = ["mongodb://schema/cards", "mcp-runbook:restore", "mcp-runbook:other"]
    today = {"calls": surface.calls(server, DOCUMENT_CALLS), "resources": surface.resources(server, uris)}
    assert breaks_of("plugin-documents", today) == []
    eventually(lambda: any(isinstance(each, types.ResourceUpdatedNotification) for each in server.notifications))


def imports_of(source):
    """The module and the name of all that it takes from dbmcp."""
    nodes = list(ast.walk(ast.parse(source)))
    taken = [(alias.name, "") for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in (node for node in nodes if isinstance(node, ast.ImportFrom) and not node.level):
        taken += [(node.module, alias.name) for alias in node.names]
    return {(module, name) for module, name in taken if module.partition(".")[0] == "dbmcp"}


def test_the_package_and_the_manual_use_public_names_alone():
    parts = ["dbmcp.plugin", *(f"dbmcp.plugin.{each.name}" for each in iter_modules(plugin.__path__))]
    public = {(part, name) for part in parts for name in import_module(part).__all__}
    sources = [path.read_text() for path in PACKAGE.rglob("*.py")]
    sources += re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    used = set().union(*map(imports_of, sources))
    assert {module for module, _ in used} >= set(parts) - {
        f"dbmcp.plugin.{name}" for name in ("costs", "indexes", "loading")
    }
    assert used - public == set()


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize("file", [PAGES[0], pytest.param(PAGES[1], marks=pytest.mark.slow)], ids=["today", "released"])
def test_the_examples_of_the_manual_work(shop, session, tmp_path, file):
    page = file.read_text()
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
