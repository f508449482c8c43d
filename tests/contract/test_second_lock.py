"""With the guard out of the way, the driver alone must keep a read from writing."""

import subprocess
import sys

import pytest

from tests.support.client import environment

# In a process of its own, for the engine's environment and because a driver may lock its file.
_BYPASS = """
import sys
from dbmcp.sources.registry import target_for
from dbmcp.sources.registry import driver_for
from dbmcp.settings.modes import Mode
from dbmcp.plugin import Query

driver = driver_for(target_for(sys.argv[1]), trusted=True)
for mode in Mode:
    connection = driver.connect(mode, 10_000)
    with connection.read(Query.of("SELECT count(*) FROM note"), 10, 10_000) as result:
        assert next(result.rows)[0] == 5
    for sql in sys.argv[2:]:
        try:
            with connection.read(Query.of(sql), 10, 10_000) as result:
                list(result.rows)
        except Exception:
            continue
        with connection.reading(10_000):
            assert "engine" not in connection.read_only_enforced_by, f"{sql} ran in {mode}"
    connection.close()
"""


def bypass(database, *statements):
    command = [sys.executable, "-c", _BYPASS, database.conn, *statements]
    done = subprocess.run(command, env=environment(**database.engine.env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_driver_stops_a_row_change(shop):
    before = shop.snapshot()
    bypass(shop, "DELETE FROM note", "INSERT INTO note VALUES (9, 'x')", "UPDATE note SET body = 'x'")
    assert shop.snapshot() == before


@pytest.mark.needs("ddl_lock")
def test_the_driver_stops_ddl(engine):
    shop = engine.shop()
    bypass(shop, "DROP TABLE note")
    assert shop.run("SELECT count(*) FROM note") == [(5,)]
