"""A pytest plugin that saves time: servers start as forks, and --quick, a bare `scripts/test`, repeats less."""

import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict

import pytest

from tests.engines import ENGINES
from tests.engines.postgresql_versions import VERSIONS
from tests.support import client, forking

# A fork would hide a missing import, so in a full run these start the executable anew each time.
_STARTED_ANEW = ("tests/contract/", "tests/cli/", "tests/released/")
_MAIN_ENGINES = ("sqlite", "postgresql", "mariadb")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out slow tests, and repeats on an engine's variants")
    parser.addoption("--once", action="store_true", help="run each test on only one of its engines")
    parser.addoption("--engines", type=lambda names: names.split(","), help="leave out the tests on any other engine")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out by --quick")


def pytest_collection_modifyitems(config, items):
    if wanted := config.getoption("--engines"):
        items[:] = [item for item in items if _engine_of(item) in (*wanted, None)]
    if config.getoption("--quick"):
        items[:] = [item for item in items if not item.get_closest_marker("slow") and not _is_repeat(item)]
    if config.getoption("--once"):
        items[:] = _on_one_engine(items)


def _is_repeat(item):
    """Whether it runs on a variant, such as PgBouncer, of an engine on which it runs too."""
    name = item.callspec.params.get("engine") if hasattr(item, "callspec") else None
    if name not in ENGINES:
        return False
    only = item.get_closest_marker("engines")
    return any(ENGINES[other] in ENGINES[name].__mro__[1:] for other in (only.args if only else ENGINES))


def _engine_of(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = [value for value in values if isinstance(value, str) and (value in ENGINES or value in VERSIONS)]
    return names[0] if names else None


def _on_one_engine(items):
    """A file's tests choose alike, to share a server. Files choose differently, so that each engine is run."""
    offered = defaultdict(list)
    for item in items:
        offered[item.path, item.originalname].append(_engine_of(item))

    def is_chosen(item):
        names = offered[item.path, item.originalname]
        turn = zlib.crc32(item.path.name.encode()) % len(_MAIN_ENGINES)
        preferred = [*_MAIN_ENGINES[turn:], *_MAIN_ENGINES[:turn], *filter(None, names)]
        chosen = next((name for name in preferred if name in names), None)
        return _engine_of(item) in (chosen, None)

    return [item for item in items if is_chosen(item)]


def pytest_terminal_summary(terminalreporter, config):
    if config.getoption("--quick"):
        terminalreporter.write_line("This run left out slow tests and repeats. `scripts/test tests` runs them too.")


@pytest.fixture
def own_process(monkeypatch):
    """For a test that signals a server, which a fork's stand-in does not pass on."""
    monkeypatch.setattr(client, "SERVER", client.DBMCP)


@pytest.fixture(scope="session")
def _fork_command():
    with tempfile.TemporaryDirectory() as folder:
        # -P keeps this folder's http.py from hiding the standard library's.
        command = [sys.executable, "-P", forking.__file__, "serve", f"{folder}/socket"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
            assert parent.stdout.readline() == b"ready\n"
            yield [sys.executable, "-IS", forking.__file__, "start", f"{folder}/socket"]


@pytest.fixture(scope="module", autouse=True)
def _forked_starts(request):
    starts_anew = request.node.nodeid.startswith(_STARTED_ANEW) and not request.config.getoption("--quick")
    with pytest.MonkeyPatch.context() as patch:
        if sys.platform == "linux" and not starts_anew:
            patch.setattr(client, "SERVER", request.getfixturevalue("_fork_command"))
        yield
