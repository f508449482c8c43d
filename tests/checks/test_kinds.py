"""Each kind of check, on every engine, with and without declared keys."""

import pytest

from tests.checks.store import PARAMS, SOUND, TRAPS, make_store
from tests.support.client import Session

ENGINES = ("postgresql", "mariadb", "mysql", "sqlite", "duckdb", "firebird")
CUTTING = ("postgresql", "sqlite", "firebird")
TRIES = 20


def checks_of(server, sql, tool="run_query", **arguments):
    return server.ok(tool, sql=sql, **arguments).get("checks", [])


def confirmed(server, sql, tool="run_query", **arguments):
    """On a busy machine a look may run out of time."""
    for _ in range(TRIES):
        checks = checks_of(server, sql, tool, **arguments)
        if checks and all("confirmed" not in check for check in checks):
            break
    return checks


@pytest.fixture(scope="module")
def _stores():
    servers = {}
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture(params=["keys", "no keys"])
def server(engine, request, _stores):
    key = engine.name, request.param
    if key not in _stores:
        store = make_store(engine, keys=request.param == "keys")
        _stores[key] = Session("--conn", store.conn, "--log-level", "debug", env=engine.env)
    return _stores[key]


def asked(engine, sql):
    if engine.name == "firebird":
        sql = sql.replace(" LIMIT 1)", " FETCH FIRST ROW ONLY)").replace(" LIMIT ", " ROWS ")
    return {"sql": sql, "params": {name: value for name, value in PARAMS.items() if f":{name}" in sql}}


@pytest.mark.engines(*ENGINES)
def test_each_mistake_is_caught_and_its_advice_ends_the_check(engine, server):
    wrong = []
    for kind, traps in TRAPS.items():
        for sql, words, mended in traps:
            if kind == "integer_division" and engine.name not in CUTTING:
                assert checks_of(server, **asked(engine, sql)) == []
                continue
            checks = confirmed(server, **asked(engine, sql))
            if [check["kind"] for check in checks] != [kind] or words.lower() not in checks[0]["message"].lower():
                wrong.append((sql, checks))
            if mended and (checks := checks_of(server, **asked(engine, mended))):
                wrong.append((mended, checks))
    assert not wrong, "\n".join(map(str, wrong))
    assert " failed." not in server.log


@pytest.mark.engines(*ENGINES)
def test_a_sound_query_gets_none(engine, server):
    flagged = {sql: checks for sql in SOUND if (checks := checks_of(server, **asked(engine, sql)))}
    assert not flagged, "\n".join(map(str, flagged.items()))
    assert " failed." not in server.log
