import pytest

from tests.support.engine import PLANTED

INSERT = "INSERT INTO note (id, body) VALUES (:id, :body)"
UPDATE = "UPDATE note SET body = :body WHERE id = :id"

pytestmark = pytest.mark.engines("postgresql", "mariadb", "sqlite", "duckdb", "firebird")


def objects(*ids):
    return [{"id": each, "body": f"new {each}"} for each in ids]


def test_it_runs_once_for_each_and_commits_them_together(shop, serve):
    server, before = serve("--mode", "readwrite"), shop.snapshot()
    assert server.fails("sql_error", "run_statement", sql=INSERT, params=objects(6, 7, 1))["row"] == 3
    assert server.fails("invalid_argument", "run_statement", sql=INSERT, params=[*objects(6), {"id": 7}])["row"] == 2
    server.fails("rolled_back", "run_statement", sql=UPDATE, params=objects(1, 2, 99), expect_rows=3)
    for params in ([], [1, 2], "[1]"):
        server.fails("invalid_argument", "run_statement", sql=INSERT, params=params)
    assert shop.snapshot() == before
    assert server.ok("run_statement", sql=INSERT, params=objects(6, 7), expect_rows=2)["rowsAffected"] == 2
    assert shop.run("SELECT body FROM note WHERE id > 5 ORDER BY id") == [("new 6",), ("new 7",)]


def test_a_dry_run_adds_the_runs_up(shop, serve):
    server = serve("--mode", "readwrite")
    answer = server.ok("run_statement", sql=UPDATE, params=objects(1, 2, 3), dry_run=True)
    assert [list(change["after"].values()) for change in answer["changes"]] == [[n, f"new {n}"] for n in (1, 2, 3)]
    assert [entry["changed"] for entry in answer["summary"]] == [3]
    if shop.engine.name != "duckdb":  # It has no cascades.
        answer = server.ok("run_statement", sql="DELETE FROM orders WHERE id = :id", params=objects(1, 2), dry_run=True)
        assert [entry["rows"] for entry in answer["alsoAffects"]] == [2]


@pytest.mark.engines("postgresql", "mariadb", "sqlite")
def test_returned_rows_bounds_and_undo(shop, serve, tmp_path):
    options = ("--undo-dir", tmp_path, "--max-affected", "3", "--mask", "customer.email")
    server, before = serve("--mode", "readwrite", *options), shop.snapshot()
    server.fails("rolled_back", "run_statement", sql=INSERT, params=objects(6, 7, 8, 9))
    sql = "INSERT INTO customer (id, name, email) VALUES (:id, 'Eve', :body) RETURNING id, email"
    answer = server.ok("run_statement", sql=sql, params=[{"id": n, "body": f"{PLANTED}{n}"} for n in (6, 7)])
    assert (answer["rows"], answer["rowCount"]) == ([{"id": 6, "email": "***"}, {"id": 7, "email": "***"}], 2)
    server.ok("undo", id=answer["undoId"])
    server.ok("undo", id=server.ok("run_statement", sql=UPDATE, params=objects(1, 2, 1))["undoId"])
    assert shop.snapshot() == before


@pytest.mark.engines("postgresql")
def test_more_runs_than_the_server_has_locks(shop, serve):
    params = [{"id": n, "body": None if n % 2 else "x"} for n in range(10, 15_010)]
    assert serve("--mode", "readwrite").ok("run_statement", sql=INSERT, params=params)["rowsAffected"] == 15_000
