import compileall
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.engines import ENGINES
from tests.support import lending
from tests.support.client import ROOT, Session

pytest_plugins = ["tests.support.quick", "tests.support.strictness"]

settings.register_profile(
    "full", derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.register_profile("quick", settings.get_profile("full"), max_examples=50)
settings.register_profile("long", settings.get_profile("full"), derandomize=False, max_examples=20_000)


def pytest_configure(config):
    usual = "quick" if config.getoption("--quick") else "full"
    settings.load_profile(config.getoption("--hypothesis-profile") or usual)
    for package in ("dbmcp", "drivers"):  # Under PYTHONDONTWRITEBYTECODE, each start would compile them again.
        compileall.compile_dir(ROOT / package, quiet=1)
    # Under nohup, or in the background, the servers that tests start would inherit these signals as ignored.
    for each in signal.Signals:
        if each.name in ("SIGHUP", "SIGINT") and signal.getsignal(each) == signal.SIG_IGN:
            signal.signal(each, lambda *_: None)
    config.addinivalue_line("markers", "engines(*names): run on these engines, and not on all")
    config.addinivalue_line("markers", "needs(ability): a strict xfail on an engine whose `cannot` names it")


def _engines_in(folder):
    return [name for name, kind in ENGINES.items() if not kind.only_in or folder in kind.only_in]


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("engines")
        needed = [mark.args[0] for mark in metafunc.definition.iter_markers("needs")]
        needed.append(metafunc.function.__name__)
        cases = []
        for name in only.args if only else _engines_in(metafunc.definition.path.parent.name):
            gaps = [gap for ability, gap in ENGINES[name].cannot.items() if ability in needed]
            marks = [pytest.mark.xfail(reason=gap.reason, raises=gap.raises) for gap in gaps]
            if ENGINES[name].only_in and not only:
                marks.append(pytest.mark.slow)
            cases.append(pytest.param(name, marks=marks))
        metafunc.parametrize("engine", cases, indirect=True)


@pytest.fixture(scope="session")
def start_engine(installed):
    """Starts a server of a test's own, such as one to kill."""
    with ExitStack() as stack:

        def start(kind, *arguments):
            # Not under pytest's own folder, which the server's user may not enter.
            folder = Path(tempfile.mkdtemp(prefix="dbmcp-"))
            os.chmod(folder, 0o755)
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            with installed(kind.installable):
                engine = kind(folder, *arguments)
            stack.callback(engine.stop)
            return engine

        yield start


@pytest.fixture(scope="session")
def engine_named(start_engine):
    started = {}

    def get(name):
        if name not in started:
            started[name] = lending.borrowed(name) or start_engine(ENGINES[name])
        return started[name]

    return get


@pytest.fixture
def engine(request, engine_named):
    started = engine_named(request.param)
    yield started
    started.check_others()


@pytest.fixture(scope="session")
def _shops():
    return {}


@pytest.fixture
def shop(engine, _shops):
    """The shop, with its first rows. A test that changes its tables takes `engine.shop()` instead."""
    if engine.name in _shops:
        _shops[engine.name].refill()
    else:
        _shops[engine.name] = engine.shop()
    return _shops[engine.name]


@pytest.fixture(scope="module")
def _kept_sessions():
    sessions = {}
    yield sessions
    for session in sessions.values():
        session.close()


@pytest.fixture
def serve(shop, _kept_sessions):
    """A server on the shop. A module's tests share it, as a start takes over a second."""

    def get(*arguments):
        key = shop.conn, *arguments
        if key not in _kept_sessions:
            _kept_sessions[key] = Session("--conn", shop.conn, *arguments, env=shop.engine.env)
        return _kept_sessions[key]

    return get


@pytest.fixture
def session():
    """Starts servers that end with the test."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Session(*arguments, **options))
