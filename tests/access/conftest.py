import pytest


@pytest.fixture(scope="module")
def _started():
    """For each engine, the database and the server that a module's tests share."""
    started = {}
    yield started
    for _, server in started.values():
        server.close()
