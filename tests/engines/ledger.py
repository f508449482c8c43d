"""The driver in another party's package, tests/released/plugin, which pip installs. Its files are SQLite's."""

import shutil
import subprocess
import sys

from tests.engines.sqlite import SQLite
from tests.support.client import ROOT

PACKAGE = ROOT / "tests/released/plugin"


def install(source, site):
    """Gives the variables under which dbmcp finds the package."""
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-build-isolation", "--no-deps"]
    subprocess.run([*pip, "--target", site, source], check=True, capture_output=True)
    return {"PYTHONPATH": str(site)}


class Ledger(SQLite):
    name = "ledger"
    driver_id = "Ledger"
    only_in = ("contract",)

    def __init__(self, folder):
        super().__init__(folder)
        shutil.copytree(PACKAGE, folder / "source")  # A build leaves files beside its source.
        self.env = install(folder / "source", folder / "site")

    def create(self, name):
        return f"ledger:///{super().create(name)}"


ENGINES = [Ledger]
