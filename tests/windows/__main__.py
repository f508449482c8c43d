"""Runs the README's commands in cmd under Wine, on the dbmcp.exe of a new wheel. With arguments, only those tests."""

import os
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from scripts.environment import stamp_for
from tests.engines import ENGINES
from tests.support import lending
from tests.windows.wine import ROOT, Wine, copy_project

_WORKERS = 2  # As in scripts/test.
_SERVERS = ("postgresql", "pgbouncer")
# Without the source, which would hide the wheel's.
_COPIED = ("benchmarks", "examples", "scripts", "tests", "constraints.txt", "pyproject.toml")


def main(arguments):
    with ExitStack() as stack:
        wine = Wine(Path(os.environ.get("WINE_FOLDER") or _temporary_folder(stack)).absolute())
        stack.callback(wine.stop)
        wine.start()
        wine.install_python()
        wine.install_dbmcp()
        copy_project(wine.project, *_COPIED)
        for stamp, content in map(stamp_for, ("", "dev")):  # So the scripts install nothing over the wheel.
            (wine.project / stamp).write_text(content)
        variables = lending.variables([{name: _start(name, stack) for name in _SERVERS} for _ in range(_WORKERS)])
        variables["PYTEST_ADDOPTS"] = "--require-all --timeout=180"
        if arguments:
            return wine.run("python", "scripts/test", *arguments, **variables)
        return max(wine.run("cmd", "/c", command, **variables) for command in _readme_commands())


def _readme_commands():
    demo, test = re.findall(r"(?m)^python scripts/.*", (ROOT / "README.md").read_text(encoding="utf-8"))
    return demo, test


def _temporary_folder(stack):
    folder = Path(tempfile.mkdtemp(prefix="dbmcp-"))
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _start(name, stack):
    folder = _temporary_folder(stack)
    folder.chmod(0o755)
    server = ENGINES[name](folder)
    stack.callback(server.stop)
    return server


sys.exit(main(sys.argv[1:]))
