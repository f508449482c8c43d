import pytest

from tests.support.schemas import sources_file


@pytest.fixture
def comparing(session, tmp_path):
    """A server with two databases as the sources `old` and `new`."""

    def start(old, new, *arguments):
        databases = [each[0] if isinstance(each, tuple) else each for each in (old, new)]
        env = {name: value for database in databases for name, value in database.engine.env.items()}
        return session("--config", sources_file(tmp_path, old=old, new=new), *arguments, env=env)

    return start
