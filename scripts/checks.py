"""The static checks, run by scripts/lint inside the environment."""

import subprocess
import sys
import sysconfig
from pathlib import Path

PLATFORMS = ("linux", "darwin", "win32")
TYPES = [f"mypy --strict --platform {name} --cache-dir .mypy_cache/{name} dbmcp drivers" for name in PLATFORMS]
CHECKS = ("ruff check", "ruff format --check", *TYPES, "lint-imports")

programs = Path(sysconfig.get_path("scripts"))
failed = [check for check in CHECKS if subprocess.call([programs / check.split()[0], *check.split()[1:]])]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
