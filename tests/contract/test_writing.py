import pytest

from tests.support.client import folded

WRITES = ("INSERT INTO note VALUES (9, 'x')", "uPdAtE note SET body = 'x'", "-- SELECT\nDELETE FROM note")
DDL = ("DROP TABLE note", "CREATE TABLE more (n INTEGER)", "ALTER TABLE note ADD extra INTEGER", "TRUNCATE TABLE note")
READWRITE = ("--mode", "readwrite")
BOUNDED = (*READWRITE, "--allow-multi", "--max-affected", "3")
FULL = ("--mode", "full")


def test_readonly_refuses_every_write(serve, shop):
    before = shop.snapshot()
    assert "run_statement" not in serve().tools()
    for sql in (*WRITES, *DDL, "SELECT 1 FROM note; DELETE FROM note", "COMMIT"):
        serve().fails("refused", "run_query", sql=sql)
        serve().fails("refused", "run_statement", sql=sql)
    assert shop.snapshot() == before


def test_readwrite_refuses_ddl_and_keeps_run_query_to_reads(serve, shop):
    before = shop.snapshot()
    for sql in DDL:
        assert "full" in serve(*READWRITE).fails("refused", "run_statement", sql=sql)["hint"]
    for sql in WRITES:
        assert "run_statement" in serve(*READWRITE).fails("refused", "run_query", sql=sql)["hint"]
    serve(*READWRITE).fails("refused", "run_statement", sql="DELETE FROM note WHERE id = 1; DELETE FROM note")
    assert shop.snapshot() == before


def test_a_write_is_committed(serve, shop):
    answer = serve(*READWRITE).ok(
        "run_statement", sql="INSERT INTO note VALUES (:id, :body);", params={"id": 9, "body": "100% 'é' :x"}
    )
    assert answer == {"success": True, "category": "dml", "rowsAffected": 1}
    assert shop.run("SELECT body FROM note WHERE id = 9") == [("100% 'é' :x",)]
    assert serve(*READWRITE).ok("run_statement", sql="UPDATE note SET body = body WHERE id < 3")["rowsAffected"] == 2


def test_a_failed_write_changes_nothing(serve, shop):
    before = shop.snapshot()
    serve(*READWRITE).fails("sql_error", "run_statement", sql="UPDATE orders SET total = 25 - total")
    assert shop.snapshot() == before


def test_a_batch_commits_together_or_not_at_all(serve, shop):
    before = shop.snapshot()
    error = serve(*BOUNDED).fails(
        "sql_error", "run_statement", sql="DELETE FROM note WHERE id = 1; INSERT INTO note VALUES (2, 'x')"
    )
    assert (error["statement"], error["committed"], "rolled back" in error["hint"]) == (2, 0, True)
    assert (
        serve(*BOUNDED).fails("sql_error", "run_query", sql="SELECT n FROM digit; SELECT m FROM digit")["statement"]
        == 2
    )
    serve(*BOUNDED).fails("refused", "run_statement", sql="DELETE FROM note WHERE id = 1; DROP TABLE note")
    assert shop.snapshot() == before
    answer = serve(*BOUNDED).ok(
        "run_statement", sql="DELETE FROM note WHERE id = 1; UPDATE note SET body = 'x' WHERE id > 3"
    )
    assert [result["rowsAffected"] for result in answer["results"]] == [1, 2]
    reads = serve(*BOUNDED).ok(
        "run_query", sql="SELECT count(*) FROM note; SELECT count(*) FROM digit", format="compact"
    )
    assert [result["rows"] for result in reads["results"]] == [[[4]], [[10]]]


def test_a_count_over_the_limit_is_undone(serve, shop):
    before = shop.snapshot()
    serve(*BOUNDED).fails("rolled_back", "run_statement", sql="DELETE FROM note")
    serve(*BOUNDED).fails(
        "rolled_back", "run_statement", sql="DELETE FROM note WHERE id < 3; DELETE FROM note WHERE id > 3"
    )
    assert shop.snapshot() == before


def test_expect_rows(serve, shop):
    before = shop.snapshot()
    serve(*READWRITE).fails("rolled_back", "run_statement", sql="DELETE FROM note WHERE id > 3", expect_rows=1)
    serve(*READWRITE).fails("rolled_back", "run_statement", sql="DELETE FROM note WHERE id > 3", expect_rows=0)
    assert shop.snapshot() == before
    serve(*READWRITE).ok("run_statement", sql="DELETE FROM note WHERE id > 3", expect_rows="2")
    assert shop.run("SELECT count(*) FROM note") == [(3,)]


@pytest.mark.engines("sqlite")
def test_a_safeguard_that_is_not_understood_never_means_off(serve, shop):
    for safeguard in ("dry_run", "expect_rows"):
        for value in ("", " ", "null", "maybe", [], {}):
            serve(*READWRITE).fails("invalid_argument", "run_statement", sql="DELETE FROM note", **{safeguard: value})
    assert shop.run("SELECT count(*) FROM note") == [(5,)]


def test_a_dry_run_shows_rows_before_and_after(serve, shop):
    before = shop.snapshot()
    sql = "UPDATE note SET body = :body WHERE body = :old"
    update = folded(
        serve(*READWRITE).ok("run_statement", sql=sql, params={"body": "new", "old": "note 2"}, dry_run=True)
    )
    assert (update["dryrun"], update["rowsaffected"], update["alsoaffects"]) == (True, 1, [])
    assert update["changes"] == [{"before": {"id": 2, "body": "note 2"}, "after": {"id": 2, "body": "new"}}]
    delete = folded(serve(*READWRITE).ok("run_statement", sql="DELETE FROM note WHERE id = 5", dry_run=True))
    assert delete["changes"] == [{"before": {"id": 5, "body": "note 5"}, "after": None}]
    assert "changes" not in serve(*READWRITE).ok("run_statement", sql="UPDATE note SET id = id + 10", dry_run=True)
    assert shop.snapshot() == before


@pytest.mark.needs("cascades")
def test_a_dry_run_names_the_cascades(serve):
    answer = folded(serve(*READWRITE).ok("run_statement", sql="DELETE FROM customer WHERE id = 1", dry_run=True))
    assert answer["rowsaffected"] == 1
    reached = [(each["table"], each["via"], each.get("rows", 2)) for each in answer["alsoaffects"]]  # Not all count.
    assert reached == [(table, "on delete cascade", 2) for table in ("orders", "line")]


def test_full_runs_ddl_and_sees_it_at_once(engine, session):
    server = session("--conn", engine.shop().conn, *FULL, env=engine.env)
    server.ok("list_tables")
    assert server.ok("run_statement", sql="CREATE TABLE fresh (n INTEGER)")["category"] == "ddl"
    assert "fresh" in [table["name"].lower() for table in server.ok("list_tables")["tables"]]
    server.ok("run_statement", sql="INSERT INTO fresh VALUES (1)")
    server.fails("refused", "run_query", sql="DELETE FROM fresh")
    assert server.rows("SELECT n FROM fresh") == [[1]]
    # Whether the engine undoes it or it is only foreseen, the table stays.
    answer = server.ok("run_statement", sql="DROP TABLE fresh", dry_run=True)
    assert answer["tried"] == ("undoable_ddl" not in engine.cannot)
    assert server.rows("SELECT n FROM fresh") == [[1]]
