"""Each kind of check, on every engine, with and without declared keys."""

import pytest

from tests.checks.store import PARAMS, SOUND, TRAPS, make_store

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


def asked(engine, sql):
    if engine.name == "firebird":
        sql = sql.replace(" LIMIT 1)", " FETCH FIRST ROW ONLY)").replace(" LIMIT ", " ROWS ")
    if engine.name == "mariadb":
        sql = sql.replace("DOUBLE PRECISION", "DOUBLE")
    return {"sql": sql, "params": {name: value for name, value in PARAMS.items() if f":{name}" in sql}}


def wrong_answers(engine, server):
    for kind, traps in TRAPS.items():
        is_safe = kind == "integer_division" and engine.name not in CUTTING
        for sql, words, mended in traps:
            checks = (checks_of if is_safe else confirmed)(server, **asked(engine, sql))
            found = [(check["kind"], words.lower() in check["message"].lower()) for check in checks]
            if found != ([] if is_safe else [(kind, True)]):
                yield sql, checks
            if mended and (checks := checks_of(server, **asked(engine, mended))):
                yield mended, checks
    for sql in SOUND:
        if checks := checks_of(server, **asked(engine, sql)):
            yield sql, checks


def assert_right(engine, session, *, keys):
    """Each mistake is caught, its advice ends the check, and a sound query gets none."""
    server = session("--conn", make_store(engine, keys=keys).conn, "--log-level", "debug", env=engine.env)
    wrong = "\n".join(map(str, wrong_answers(engine, server)))
    assert not wrong, wrong
    assert [line for line in server.log.splitlines() if " failed." in line] == []


@pytest.mark.engines("postgresql", "mariadb", "mysql", "sqlite")
def test_with_declared_keys(engine, session):
    assert_right(engine, session, keys=True)


@pytest.mark.engines("postgresql", "sqlite")
def test_without_keys(engine, session):
    assert_right(engine, session, keys=False)


@pytest.mark.slow
@pytest.mark.engines("duckdb", "firebird")
def test_where_each_call_opens_the_file(engine, session):
    assert_right(engine, session, keys=False)


def test_every_engine_has_them(serve):
    sql = "SELECT count(c.id) AS n FROM customer c JOIN orders o ON o.customer_id = c.id"
    (check,) = confirmed(serve(), sql)
    assert "turns 2 rows of customer into 3" in check["message"].lower()


@pytest.mark.engines("postgresql", "duckdb", "mariadb", "firebird")
def test_each_engine_goes_by_its_own_types(engine, session):
    database = engine.empty_database()
    single = "REAL" if engine.name == "postgresql" else "FLOAT"
    database.run(
        f"CREATE TABLE reading (amount INTEGER, rate {single}, taken_at TIMESTAMP)",
        "INSERT INTO reading VALUES (1, 0.15, '2024-07-31 10:00:00')",
        "INSERT INTO reading VALUES (2, 0.25, current_timestamp)",
    )
    server = session("--conn", database.conn, env=engine.env)
    for sql, kind, right in (
        ("SELECT count(*) FROM reading WHERE rate = 0.15", "float_equality", 1),
        ("SELECT avg(amount) FROM reading", "integer_division", 1.5),
        ("SELECT count(*) FROM reading WHERE taken_at <= DATE '2024-07-31'", "date_range", 1),
        ("SELECT count(*) FROM reading WHERE taken_at <= current_date", "date_range", 2),
    ):
        is_right = float(server.rows(sql)[0][0]) == right
        checks = (checks_of if is_right else confirmed)(server, sql)
        assert [check["kind"] for check in checks] == ([] if is_right else [kind]), sql
