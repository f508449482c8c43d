"""scripts/bundle. These tests need a package index."""

import json
import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from tests.support.client import ROOT
from tests.support.programs import TOOLS, program


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a bundle")
    subprocess.run([sys.executable, ROOT / "scripts/bundling.py", folder / "a.mcpb", "--extras", ""], check=True)
    with zipfile.ZipFile(folder / "a.mcpb") as bundle:
        bundle.extractall(folder / "un packed")
    return folder / "un packed"


def test_the_manifest_is_valid(unpacked, installed):
    with installed():
        mcpb = [program("node", TOOLS / "nodejs/bin"), program("mcpb", TOOLS / "mcpb/node_modules/.bin")]
    done = subprocess.run([*mcpb, "validate", unpacked / "manifest.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.engines("postgresql")
def test_it_starts_by_its_own_command(unpacked, shop, session):
    manifest = json.loads((unpacked / "manifest.json").read_text())
    form, config = manifest["user_config"], manifest["server"]["mcp_config"]
    assert (form["connection_string"]["sensitive"], form["mode"]["default"]) == (True, "readonly")
    answers = {"__dirname": unpacked, "user_config.connection_string": shop.conn, "user_config.mode": "ReadWrite "}

    def filled(text):
        for name, value in answers.items():
            text = text.replace(f"${{{name}}}", str(value))
        return text

    command = [config["command"], *map(filled, config["args"])]
    assert shop.conn not in command
    host = {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"], "UV_PYTHON": sys.executable}
    server = session(command=command, env=host | {name: filled(value) for name, value in config["env"].items()})
    assert server.ok("run_query", sql="SELECT count(*) FROM note")["rows"] == [[5]]
    assert server.ok("db_info")["accessMode"] == "readwrite"
    assert list(unpacked.glob(".venv/**/dbmcp/settings/options.py"))
