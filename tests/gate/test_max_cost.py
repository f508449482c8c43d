"""--max-cost, on tables of 40,000 rows, under a limit that is below the cost of reading one of them."""

import json
import re
from functools import partial

import pytest

from tests.support.client import Session, run
from tests.support.relay import Relay

pytestmark = pytest.mark.engines("postgresql", "pgbouncer", "mariadb", "mysql")

DIGITS = "(SELECT 0 AS n UNION ALL " + " UNION ALL ".join(f"SELECT {n}" for n in range(1, 200)) + ")"
CROSS = "SELECT count(*) FROM big a, twin b WHERE a.v < b.v"
CORRELATED = "SELECT id, (SELECT count(*) FROM twin b WHERE b.v = a.v) FROM big a"
SORTED = "SELECT * FROM big ORDER BY v, id"


@pytest.fixture(scope="module")
def _databases():
    made = {}
    yield made
    for database in made.values():
        database.server.close()


@pytest.fixture
def data(engine, _databases, tmp_path_factory):
    if engine.name not in _databases:
        database = engine.empty_database()
        database.is_postgresql = database.conn.startswith("postgres")
        database.run(
            "CREATE TABLE big (id int PRIMARY KEY, v int, note varchar(20))",
            f"INSERT INTO big SELECT a.n * 200 + b.n, b.n, 'x' FROM {DIGITS} a, {DIGITS} b",
            "CREATE TABLE twin AS SELECT * FROM big WHERE id < 30000",
            "CREATE TABLE small (id int PRIMARY KEY, v int)",
            "INSERT INTO small SELECT id, v FROM big WHERE id < 200",
            "CREATE VIEW pairs AS SELECT count(*) AS n FROM big, twin WHERE big.v < twin.v",
            "CREATE VIEW listing AS SELECT * FROM big",
            f"ANALYZE {'' if database.is_postgresql else 'TABLE'} big, twin, small",
        )
        checked = run("check", "--conn", database.conn, env=engine.env).stdout
        database.scan_cost = int(re.search(r"largest table, big, is estimated at (\d+)\.", checked)[1])
        database.limit = "--max-cost", database.scan_cost // 2
        options = "--mode", "full", "--allow-multi", "--export-dir", tmp_path_factory.mktemp("exports")
        database.server = Session("--conn", database.conn, *database.limit, *options, env=engine.env)
        _databases[engine.name] = database
    return _databases[engine.name]


def planners_own(data, sql):
    if data.is_postgresql:
        return data.run(f"EXPLAIN (FORMAT JSON) {sql}")[0][0][0]["Plan"]["Total Cost"]
    return float(data.run(f"EXPLAIN {sql}", "SHOW STATUS LIKE 'Last_query_cost'")[0][1])


def test_the_estimate_is_in_the_engines_own_unit(data):
    assert data.scan_cost == pytest.approx(planners_own(data, "SELECT * FROM big"), rel=0.1)
    for sql in ("SELECT count(*) FROM big, twin", "SELECT sum(b.v) FROM twin a JOIN big b ON b.id = a.v"):
        answer = data.server.fails("too_large", "run_query", sql=sql)
        assert answer["estimatedCost"] == pytest.approx(planners_own(data, sql), rel=0.1), sql
        assert str(answer["estimatedCost"]) in answer["message"]


def test_a_refusal_names_the_step_that_costs_most(data):
    def step(sql):
        return data.server.fails("too_large", "run_query", sql=sql)["costliestStep"]

    assert re.fullmatch(r"Nested Loop on big, twin|Join without an index on (a, b|b, a)", step(CROSS))
    assert "subquery" in step(CORRELATED)
    assert re.fullmatch(r"(Seq Scan|Table scan) on big", step("SELECT * FROM big WHERE note = 'y'"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM big",
        "SELECT * FROM listing",
        "SELECT * FROM big ORDER BY id",
        "SELECT * FROM big WHERE id > 100",
        "SELECT * FROM big LIMIT 30000",
        "SELECT * FROM big LIMIT 10 OFFSET :n",
        "SELECT * FROM big WHERE id = :n",
        "SELECT big.id FROM big, small",
        "SELECT a.id, b.v FROM big a JOIN small b ON b.id = a.v",
        "SELECT id FROM big UNION ALL SELECT id FROM twin",
        "SELECT id, (SELECT max(v) FROM small b WHERE b.id = a.v) FROM big a LIMIT 10",
        "SELECT count(*) FROM (SELECT * FROM big LIMIT 100) t",
        "SELECT max(id) FROM big",
        "SELECT 1",
    ],
)
def test_a_read_that_ends_early_runs(data, sql):
    assert data.server.ok("run_query", sql=sql, params={"n": 7} if ":n" in sql else {})["rowCount"]


@pytest.mark.parametrize(
    "sql",
    [
        SORTED,
        f"{SORTED} LIMIT 1",
        "SELECT round(sum(v)) FROM big",
        "(SELECT sum(v) FROM big)",
        "SELECT v, count(*) FROM big GROUP BY v",
        "SELECT DISTINCT note FROM big",
        "SELECT id, sum(v) OVER () FROM big ORDER BY 2",
        "SELECT * FROM big LIMIT 1 OFFSET 39000",
        "SELECT * FROM big WHERE note = 'y'",
        "SELECT id FROM small UNION SELECT v FROM big",
        "SELECT * FROM (SELECT a.v, count(*) FROM big a, twin b GROUP BY a.v) t LIMIT 1",
        "SELECT * FROM pairs",
        f"WITH t AS ({CROSS}) SELECT * FROM t",
        f"SELECT * FROM big WHERE id = ({CROSS})",
        f"{CORRELATED} LIMIT 100",
    ],
)
def test_a_read_that_must_go_through_everything_does_not_run(data, sql):
    data.server.fails("too_large", "run_query", sql=sql)


def test_a_plan_is_shown_and_is_not_measured(data):
    server = data.server
    assert server.ok("run_query", sql=CROSS, explain=True)["plan"]
    assert server.ok("run_query", sql=f"EXPLAIN {CROSS}")["rows"]
    server.fails("too_large", "run_query", sql=CROSS, analyze=True)
    measuring = "ANALYZE" if data.engine.name == "mariadb" else "EXPLAIN ANALYZE"
    server.fails("too_large", "run_statement", sql=f"{measuring} {CROSS}")


def test_pages_go_on_until_they_cost_too_much(data):
    sql, seen, offset = "SELECT id FROM big", [], 0
    while "error" not in (page := data.server.call("run_query", sql=sql, offset=offset, format="compact")):
        seen += [row[0] for row in page["rows"]]
        offset = page["nextOffset"]
    assert page["error"] == "too_large"
    assert 10_000 < len(seen) == len(set(seen)) < 40_000


def test_what_takes_the_whole_result_is_judged_by_all_of_it(data):
    server, sql = data.server, "SELECT v FROM big"
    begun = server.ok("run_query", sql=sql)["result"]
    for given in ({"sql": sql}, {"result": begun}):
        server.fails("too_large", "export_query", file="all.csv", **given)
        server.fails("too_large", "show_result", **given)
    server.fails("too_large", "query_results", sql=f"SELECT count(*) FROM {begun}")
    assert server.ok("export_query", sql=f"{sql} LIMIT 2000", file="some.csv")["rowCount"] == 2000
    whole = server.ok("run_query", sql="SELECT * FROM small")["result"]
    assert server.ok("query_results", sql=f"SELECT * FROM {whole}")["rowCount"] == 200


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE big SET note = 'changed' WHERE v = 3",
        "DELETE FROM twin WHERE v = 3",
        "UPDATE small SET v = (SELECT count(*) FROM twin WHERE twin.v = small.v)",
        "INSERT INTO twin SELECT big.* FROM big, small",
        "DELETE FROM small WHERE id = 1; DELETE FROM big",
    ],
)
def test_a_costly_write_changes_nothing(data, sql, dry_run):
    state = "SELECT (SELECT sum(v) FROM small), (SELECT count(*) FROM twin), min(note), count(*) FROM big"
    before = data.run(state)
    answer = data.server.fails("too_large", "run_statement", sql=sql, dry_run=dry_run)
    assert answer["estimatedCost"] > data.limit[1]
    assert data.run(state) == before


def test_each_object_of_a_list_is_judged(data):
    sql = "UPDATE big SET note = 'changed' WHERE id > :id AND 0 < (SELECT max(id) FROM small WHERE small.v <> big.v)"
    arguments = {"sql": sql, "params": [{"id": 39_990}, {"id": 0}]}
    assert data.server.fails("too_large", "run_statement", **arguments)["row"] == 2
    assert data.run("SELECT min(note) FROM big") == [("x",)]


@pytest.mark.engines("mariadb", "mysql")
def test_a_subquery_of_an_assignment_is_judged(data):
    data.server.fails("too_large", "run_statement", sql="SET @n = (SELECT count(*) FROM big, small)")
    data.server.ok("run_statement", sql="SET @n = (SELECT v FROM big WHERE id = 1), @m = 2")


def test_cheap_writes_and_ddl_run(data):
    server = data.server
    assert server.ok("run_statement", sql="UPDATE big SET v = 5 WHERE id = :id", params={"id": 5})["success"]
    server.ok("run_statement", sql="CREATE TABLE made AS SELECT * FROM small; DELETE FROM made WHERE id > 3")
    server.ok("run_statement", sql="INSERT INTO made VALUES (9, 9); DROP TABLE made")
    server.fails("too_large", "run_statement", sql="CREATE TABLE made AS SELECT big.id FROM big, twin")


def test_a_mistake_gets_the_error_that_it_gets_without_the_limit(data, session):
    plain = session("--conn", data.conn, "--mode", "full", env=data.engine.env)
    mistakes = {"SELECT id,\n  nots FROM big": "run_query", "SELECT * FROM big WHERE WHERE": "run_query"}
    for sql, tool in (mistakes | {"UPDATE bog SET v = 1": "run_statement"}).items():
        assert data.server.fails("sql_error", tool, sql=sql) == plain.call(tool, sql=sql)


def test_a_refusal_tells_nothing_of_a_hidden_table(data, session):
    server = session("--conn", data.conn, *data.limit, "--allow-tables", "pairs,small,big", env=data.engine.env)
    for sql in ("SELECT * FROM pairs", "SELECT n AS twin FROM pairs"):
        answer = server.fails("too_large", "run_query", sql=sql)
        assert not re.search(r"twin|\d{6}", json.dumps(answer))
    assert "big" in server.fails("too_large", "run_query", sql=SORTED)["costliestStep"]


def test_it_adds_one_round_trip(data, session, tmp_path):
    calls = [
        ("run_query", {"sql": "SELECT * FROM small WHERE id = :id", "params": {"id": 1}}),
        ("run_query", {"sql": "SELECT * FROM small"}),
        ("export_query", {"sql": "SELECT * FROM small", "file": "small.csv"}),
        ("show_result", {"sql": "SELECT * FROM small"}),
        ("run_statement", {"sql": "UPDATE small SET v = v WHERE id = :id", "params": {"id": 1}}),
        ("run_statement", {"sql": "UPDATE small SET v = v WHERE id = 1", "dry_run": True}),
    ]
    if data.is_postgresql:
        calls.append(("run_query", {"sql": "SELECT * FROM small WHERE id = ANY(:ids)", "params": {"ids": [1, 2]}}))

    def round_trips(*limit):
        options = "--mode", "readwrite", "--export-dir", tmp_path, *limit
        server = session("--conn", relay.url, *options, env=data.engine.env)

        def send(tool, arguments):
            (tmp_path / "small.csv").unlink(missing_ok=True)
            assert not server.ask("call_tool", tool, arguments).is_error

        for call in calls * 2:
            send(*call)
        return [relay.count(partial(send, *call)) for call in calls]

    with Relay.before(data.conn) as relay:
        added = [limited - free for free, limited in zip(round_trips(), round_trips(*data.limit), strict=True)]
    # Behind a pooler, any read ends its transaction in a round trip of its own.
    for_a_read = 2 if data.engine.name == "pgbouncer" else 1
    assert added == [1 if tool == "run_statement" else for_a_read for tool, _ in calls]


@pytest.mark.engines("sqlite", "duckdb")
def test_it_stops_the_start_where_there_is_no_estimate(shop):
    done = run("--conn", shop.conn, "--max-cost", 1000)
    assert (done.returncode, "--max-cost cannot hold" in done.stderr) == (2, True)
