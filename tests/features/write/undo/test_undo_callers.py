"""Undo under a role, and for a login with few rights."""

from contextlib import closing

import pytest

from tests.engines.mysql import PASSWORD
from tests.features.write.test_write_reach import database_with
from tests.support.company import Company, Office


@pytest.mark.engines("pgbouncer", "mariadb")
def test_a_caller_undoes_their_own_writes_with_their_own_rights(engine, tmp_path):
    company = Company(engine)
    database, tokens = company.database, {"red": company.token("red"), "blue": company.token("blue", "globex")}
    start = database.run("SELECT * FROM ticket ORDER BY 1")
    with closing(Office(tmp_path, company.conn, tokens, "--undo-dir", tmp_path / "undo")) as office:
        record = office.call("red", "run_statement", sql="UPDATE ticket SET body = 'new'")["undoId"]
        assert office.call("blue", "undo") == {"writes": []}
        assert office.call("blue", "undo", id=record)["error"] == "not_available"
        assert office.call("red", "undo", id=record)["restored"] == (1 if company.has_settings else 2)
        # It would cascade to blueprint, which this role may not read.
        assert office.call("red", "run_statement", sql="DELETE FROM ticket WHERE id = 0")["error"] == "refused"
    assert database.run("SELECT * FROM ticket ORDER BY 1") == start


@pytest.mark.engines("postgresql")
def test_no_cascade_reaches_rows_that_row_security_hides(engine, tmp_path):
    company = Company(engine)
    database, red = company.database, company.roles["red"]
    database.run(
        "ALTER TABLE blueprint ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY high ON blueprint USING (id > 10)",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ticket, blueprint TO {red}",
    )
    with closing(Office(tmp_path, company.conn, {"red": company.token("red")}, "--undo-dir", tmp_path / "u")) as office:
        assert office.call("red", "run_statement", sql="DELETE FROM ticket WHERE id = 0")["error"] == "refused"
        inserted = office.call("red", "run_statement", sql="INSERT INTO ticket VALUES (5, 'acme', '')")["undoId"]
        database.run("INSERT INTO blueprint VALUES (50, 5)")
        deleted = office.call("red", "run_statement", sql="DELETE FROM ticket WHERE id = 5")["undoId"]
        assert office.call("red", "undo", id=deleted)["restored"] == 2
        database.run("UPDATE blueprint SET id = 5 WHERE id = 50")
        assert "cannot see" in office.call("red", "undo", id=inserted)["message"]
    assert database.run("SELECT id FROM blueprint ORDER BY 1") == [(1,), (5,)]


@pytest.mark.engines("mariadb", "mysql")
def test_a_trigger_that_the_login_cannot_see_is_noticed(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE t (id INT PRIMARY KEY, v INT)",
        "CREATE TABLE watched (id INT PRIMARY KEY, v INT)",
        "CREATE TABLE log (n INT)",
        "INSERT INTO watched VALUES (1, 1)",
        "CREATE TRIGGER audit AFTER UPDATE ON watched FOR EACH ROW INSERT INTO log VALUES (NEW.v)",
        "CREATE TRIGGER tidy BEFORE UPDATE ON t FOR EACH ROW SET NEW.v = abs(NEW.v)",
    )
    login = f"{database.name}@'127.0.0.1'"
    database.run(f"CREATE USER {login} IDENTIFIED BY '{PASSWORD}'")
    database.run(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {database.name}.* TO {login}")
    conn = database.conn.replace("app:", f"{database.name}:")
    server = session("--conn", conn, "--mode", "readwrite", "--undo-dir", tmp_path)
    writes = (
        "INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)",
        "INSERT INTO t VALUES (1, 1), (4, 4) ON DUPLICATE KEY UPDATE v = 9",
        "INSERT INTO t SELECT max(id) + 10, v FROM t GROUP BY v",
        "REPLACE INTO t VALUES (2, 7)",
        "UPDATE t JOIN watched w USING (id) SET t.v = w.v + 20",
        "UPDATE t SET id = id + 100 WHERE id < 4",
        "DELETE FROM t WHERE id IN (SELECT id + 100 FROM watched)",
    )
    for record in reversed([server.ok("run_statement", sql=sql)["undoId"] for sql in writes]):
        server.ok("undo", id=record)
    assert "TRIGGER" in server.fails("refused", "run_statement", sql="UPDATE watched SET v = 2")["message"]
    database.run("CREATE TRIGGER born AFTER INSERT ON watched FOR EACH ROW INSERT INTO log VALUES (NEW.v)")
    deleted = server.call("run_statement", sql="DELETE FROM watched")
    if "undoId" in deleted:  # The engine does not even list the trigger.
        assert "TRIGGER" in server.fails("refused", "undo", id=deleted["undoId"])["message"]
        database.run("DROP TRIGGER born")
        server.ok("undo", id=deleted["undoId"])
    assert database.run("SELECT (SELECT count(*) FROM t), (SELECT count(*) FROM log), v FROM watched") == [(0, 0, 1)]


@pytest.mark.engines("mariadb", "mysql")
def test_a_cascade_to_a_table_that_the_login_may_only_read_is_recorded(engine, session, tmp_path):
    database = engine.shop()
    login = f"{database.name}@'127.0.0.1'"
    database.run(f"CREATE USER {login} IDENTIFIED BY '{PASSWORD}'", f"GRANT SELECT ON {database.name}.* TO {login}")
    database.run(f"GRANT DELETE ON customer TO {login}")
    conn = database.conn.replace("app:", f"{database.name}:")
    server = session("--conn", conn, "--mode", "readwrite", "--undo-dir", tmp_path)
    server.ok("run_statement", sql="DELETE FROM customer WHERE id = 1")
    assert server.ok("undo")["writes"][0]["rows"] == 5


@pytest.mark.engines("mariadb")
def test_an_insert_is_refused_if_its_undo_could_cascade_to_a_table_that_the_login_cannot_see(engine, session, tmp_path):
    database = engine.shop()
    login = f"{database.name}@'127.0.0.1'"
    database.run(f"CREATE USER {login} IDENTIFIED BY '{PASSWORD}'", f"GRANT ALL ON customer TO {login}")
    conn = database.conn.replace("app:", f"{database.name}:")
    server = session("--conn", conn, "--mode", "readwrite", "--undo-dir", tmp_path)
    answer = server.fails("refused", "run_statement", sql="INSERT INTO customer (id, name) VALUES (9, 'New')")
    assert "whole database" in answer["message"]
    server.ok("undo", id=server.ok("run_statement", sql="UPDATE customer SET name = ''")["undoId"])
