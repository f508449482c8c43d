"""MCP Inspector and the protocol's conformance suite, both on Node."""

import json
import subprocess
from contextlib import closing

import pytest

from tests.support.client import DBMCP, ROOT, environment
from tests.support.http import Site
from tests.support.programs import TOOLS, program


@pytest.fixture
def node(installed, tmp_path):
    def run(name, *arguments):
        with installed():
            command = [program("node", TOOLS / "nodejs/bin"), program(name, TOOLS / "clients/node_modules/.bin")]
        variables = environment(HOME=str(tmp_path), NO_PROXY="127.0.0.1")
        return subprocess.run(
            [*command, *map(str, arguments)], cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=300
        )

    return run


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_inspector(node, shop, era):
    def inspect(*arguments):
        server = [*DBMCP, "--conn", shop.conn]
        return node("mcp-inspector", "--cli", *server, "--", "--protocol-era", era, "--method", *arguments)

    listed = inspect("tools/list", "--strict")
    assert (listed.returncode, len(json.loads(listed.stdout)["tools"])) == (0, 9), listed.stderr
    query = ("tools/call", "--tool-name", "run_query", "--tool-arg")
    answer = inspect(*query, "sql=SELECT name FROM customer WHERE id = :id", 'params={"id":1}')
    assert json.loads(json.loads(answer.stdout)["content"][0]["text"])["rows"] == [{"name": "Ada"}]
    assert "refused" in inspect(*query, "sql=DROP TABLE note").stdout


def test_conformance(node, tmp_path):
    folder = ROOT / "tests/conformance"
    with closing(Site(tmp_path, "--demo", "--config", folder / "resources.yaml")) as site:
        done = node("conformance", "server", "--url", site.url, "--expected-failures", folder / "not-applicable.yaml")
    assert done.returncode == 0, done.stdout[-3000:]
