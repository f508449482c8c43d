"""scripts/bundle. These tests need a package index."""

import hashlib
import json
import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from dbmcp import __version__
from tests.support.client import ROOT
from tests.support.programs import TOOLS, program

URL = "https://github.com/example/dbmcp/releases/download/v1/a.mcpb"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a bundle")
    arguments = [folder / "a.mcpb", "--extras", "", "--url", URL]
    subprocess.run([sys.executable, ROOT / "scripts/bundling.py", *arguments], check=True)
    with zipfile.ZipFile(folder / "a.mcpb") as bundle:
        bundle.extractall(folder / "un packed")
    return folder / "un packed"


def test_the_manifest_is_valid(unpacked, installed):
    with installed():
        mcpb = [program("node", TOOLS / "nodejs/bin"), program("mcpb", TOOLS / "mcpb/node_modules/.bin")]
    done = subprocess.run([*mcpb, "validate", unpacked / "manifest.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_server_json_names_this_bundle(unpacked):
    entry = json.loads(unpacked.with_name("server.json").read_text())
    assert (entry["name"], entry["version"]) == ("io.github.example/dbmcp", __version__)
    assert len(entry["description"]) <= 100  # The registry's limit.
    digest = hashlib.sha256(unpacked.with_name("a.mcpb").read_bytes()).hexdigest()
    package = {"registryType": "mcpb", "identifier": URL, "fileSha256": digest, "transport": {"type": "stdio"}}
    assert entry["packages"] == [package]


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
