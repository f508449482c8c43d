import pytest

from tests.engines import ENGINES
from tests.engines.postgresql_versions import VERSIONS


@pytest.fixture(scope="session")
def any_engine(engine_named, start_engine):
    """Also the other versions of PostgreSQL."""
    started = {}

    def get(name):
        if name not in ENGINES and name not in started:
            started[name] = start_engine(VERSIONS[name])
        return started.get(name) or engine_named(name)

    return get
