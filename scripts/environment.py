"""Gives the scripts a virtual environment, .venv, with nothing but Python to start from."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str, extras: str = "") -> NoReturn:
    """Runs the environment's Python in the project's folder, after installing dbmcp with `extras` if need be."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("dbmcp needs Python 3.11 or later.")
    name, wanted = stamp_for(extras)
    stamp = ROOT / name
    if not stamp.exists() or stamp.read_text() != wanted:
        print("Installing into .venv ...", file=sys.stderr)
        project = f".[{extras}]" if extras else "."
        if not PYTHON.exists():
            _must(sys.executable, "-m", "venv", ".venv")
        _must(
            str(PYTHON),
            "-m",
            "pip",
            "install",
            "-q",
            "--disable-pip-version-check",
            "-c",
            "constraints.txt",
            "-e",
            project,
        )
        stamp.write_text(wanted)
    sys.exit(subprocess.call([PYTHON, *arguments], cwd=ROOT))


def stamp_for(extras: str) -> tuple[Path, str]:
    """The file that marks an install as done, and what it holds while that is up to date."""
    wanted = hashlib.sha256(b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")))
    return Path(".venv", f"installed-{extras or 'core'}"), wanted.hexdigest()


def _must(*command: str) -> None:
    if status := subprocess.call(command, cwd=ROOT):
        sys.exit(status)
