"""Builds an MCP bundle: a zip file with a manifest, dbmcp's wheel, and a project from which uv installs the rest.

Several dependencies are compiled, so one bundle could not hold them for every system and version of Python.
"""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = "charts,clickhouse,duckdb,files,firebird,mongodb"
REGISTRY_SCHEMA = "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json"
SERVER = "from dbmcp.cli.main import main\n\nmain()\n"
FORM = {
    "connection_string": {
        "type": "string",
        "title": "Connection string",
        "description": "A URL such as postgresql://user:password@host/database, or the full path of a file.",
        "required": True,
        "sensitive": True,
    },
    "mode": {
        "type": "string",
        "title": "Mode",
        "description": "readonly, readwrite (may change rows) or full (may run any statement).",
        "default": "readonly",
    },
}


def manifest(version: str) -> dict[str, object]:
    command = {
        "command": "uv",
        "args": ["run", "--directory", "${__dirname}", "server.py", "--conn-env", "DATABASE_URL"],
        # Other users of a machine can read a process's arguments, and not its variables.
        "env": {
            "DATABASE_URL": "${user_config.connection_string}",
            "DBMCP_MODE": "${user_config.mode}",
            "DBMCP_FORMAT": "compact",
        },
    }
    return {
        "manifest_version": "0.4",
        "name": PROJECT["name"],
        "version": version,
        "description": PROJECT["description"],
        "author": PROJECT["authors"][0],
        "license": PROJECT["license"],
        "keywords": PROJECT["keywords"],
        "server": {"type": "uv", "entry_point": "server.py", "mcp_config": command},
        "tools_generated": True,
        "prompts_generated": True,
        "user_config": FORM,
    }


def registry_entry(bundle: Path, version: str, url: str) -> dict[str, object]:
    """The server.json of the MCP registry. The bundle's own form asks for the connection string."""
    package = {
        "registryType": "mcpb",
        "identifier": url,
        "fileSha256": hashlib.sha256(bundle.read_bytes()).hexdigest(),
        "transport": {"type": "stdio"},
    }
    return {
        "$schema": REGISTRY_SCHEMA,
        "name": f"{namespace(url)}/{PROJECT['name']}",
        "description": PROJECT["description"],
        "version": version,
        "packages": [package],
    }


def namespace(url: str) -> str:
    """The registry names a server after the GitHub account or the domain that its publisher owns."""
    parts = urlsplit(url)
    if parts.hostname == "github.com":
        account = parts.path.strip("/").partition("/")[0]
        return f"io.github.{account}"
    labels = (parts.hostname or "localhost").split(".")
    return ".".join(reversed(labels))


def uv_project(wheel: str, version: str, extras: list[str]) -> str:
    """The name dbmcp on PyPI is someone else's, so its source is pinned to the wheel."""
    lines = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pins = [line for line in lines if line.strip() and not line.startswith("#")]
    return f"""\
[project]
name = "dbmcp-bundle"
version = "{version}"
requires-python = "{PROJECT["requires-python"]}"
dependencies = ["dbmcp[{",".join(extras)}]"]

[tool.uv]
sources = {{ dbmcp = {{ path = "{wheel}" }} }}
constraint-dependencies = {json.dumps(pins, indent=4)}
"""


def build_wheel(folder: Path) -> Path:
    """From a copy, as setuptools leaves files behind and would pack the stale ones the next time."""
    source = folder / "source"
    for name in ("dbmcp", "drivers"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if subprocess.call([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--wheel-dir", folder, source]):
        sys.exit("The wheel could not be built.")
    return next(folder.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/bundle", description="Builds a bundle for one-click installs.")
    parser.add_argument("file", nargs="?", type=Path, default=Path("dist/dbmcp.mcpb"), help="default: %(default)s")
    parser.add_argument("--extras", default=EXTRAS, help="default: %(default)s")
    parser.add_argument("--url", help="where the bundle will be published, for server.json; default: the file itself")
    options = parser.parse_args()
    if options.url and not options.url.startswith("https://"):
        parser.error("--url must begin with https://")
    extras = options.extras.lower().replace(",", " ").split()
    for name in set(extras) - set(PROJECT["optional-dependencies"]):
        parser.error(f"there is no extra {name}")
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        wheel = build_wheel(Path(folder))
        version = wheel.name.split("-")[1]
        with zipfile.ZipFile(options.file, "w", zipfile.ZIP_DEFLATED) as bundle:
            bundle.writestr("manifest.json", json.dumps(manifest(version), indent=2))
            bundle.writestr("pyproject.toml", uv_project(wheel.name, version, extras))
            bundle.writestr("server.py", SERVER)
            bundle.write(wheel, wheel.name)
            bundle.write(ROOT / "LICENSE", "LICENSE")
    entry = registry_entry(options.file, version, options.url or options.file.resolve().as_uri())
    options.file.with_name("server.json").write_text(json.dumps(entry, indent=2) + "\n", encoding="utf-8")
    print(options.file.resolve())


if __name__ == "__main__":
    main()
