import json
from contextlib import suppress
from urllib.parse import quote

import pytest
from mcp import MCPError

from dbmcp.gate.redaction.recorded_sql import without_passwords

pytestmark = pytest.mark.engines("sqlite")


def test_every_call_and_read_is_logged(shop, session, tmp_path):
    log = tmp_path / "audit.jsonl"
    server = session("--conn", shop.conn, "--mode", "readwrite", "--audit-log", log)
    server.ok("run_query", sql="SELECT * FROM note WHERE body <> :body", params={"body": "private value"})
    server.fails("refused", "run_query", sql="DROP TABLE note")
    server.ok("run_statement", sql="DELETE FROM note WHERE id < 3")
    server.read("db://query/SELECT%201")
    with pytest.raises(MCPError):
        server.read("db://table/nothing")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(line["tool"], line["sql"], line["outcome"], line["rows"]) for line in lines] == [
        ("run_query", "SELECT * FROM note WHERE body <> :body", "ok", 5),
        ("run_query", "DROP TABLE note", "refused", None),
        ("run_statement", "DELETE FROM note WHERE id < 3", "started", None),
        ("run_statement", "DELETE FROM note WHERE id < 3", "ok", 2),
        ("resources/read", "SELECT 1", "ok", 1),
        ("resources/read", None, "not_available", None),
    ]
    assert all(
        line["time"] and line["ms"] >= 0 and (line["source"], line["caller"]) == ("default", "local") for line in lines
    )
    assert lines[2]["id"] == lines[3]["id"] != lines[1]["id"]
    assert "private value" not in log.read_text()


@pytest.mark.platforms("linux")
def test_on_a_full_disk_a_write_does_not_run(shop, session):
    server = session("--conn", shop.conn, "--mode", "readwrite", "--audit-log", "/dev/full")
    assert "audit log" in server.fails("unavailable", "run_statement", sql="DELETE FROM note")["message"]
    assert server.rows("SELECT count(*) FROM note") == [[5]]


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER ROLE app PASSWORD 'hunter22' VALID UNTIL 'infinity'",
        "ALTER ROLE app PASSWORD $x$hun'ter22$x$",
        "ALTER ROLE app PASSWORD E'hun\\'ter22'",
        "ALTER ROLE app /* it's */ PASSWORD 'hunter22",
        'SET PASSWORD = "hunter22"',
        "CREATE USER app IDENTIFIED BY hunter22",
        "CREATE USER app IDENTIFIED WITH caching_sha2_password BY 'hunter22'",
        "SELECT dblink_connect('postgresql://app:hunter22@db')",
        "INSERT INTO users (name, password) VALUES ('ada', 'hunter22')",
    ],
)
def test_a_password_literal_is_not_logged(sql):
    assert "ter22" not in without_passwords(sql)
    assert without_passwords(sql).split()[0] == sql.split()[0]


def test_other_literals_are_kept():
    assert without_passwords("DELETE FROM note WHERE body = 'old'") == "DELETE FROM note WHERE body = 'old'"


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_the_values_of_a_masked_column_are_left_out(engine, session, tmp_path):
    shop, log = engine.shop(), tmp_path / "audit.jsonl"
    shop.run("CREATE VIEW contact AS SELECT id, email AS address FROM customer")
    flags = ["--mask", "customer.email", "--audit-log", log, "--undo-dir", tmp_path / "undo"]
    server = session("--conn", shop.conn, "--mode", "readwrite", *flags)
    server.ok("run_statement", sql="UPDATE customer SET email = 'ada@4445' WHERE id = 1")
    server.ok("run_statement", sql="UPDATE customer SET email = :new WHERE id = 2", params={"new": "bo@4445"})
    for sql in (
        "INSERT INTO customer VALUES (9, 'Cy', 'cy@4445')",
        "SELECT id FROM customer WHERE email = 4445",
        "SELECT id FROM contact WHERE address LIKE '%4445'",
        'UPDATE customer SET email = "di@4445" WHERE id = 0',
        "UPDATE customer SET email = 'unclosed@4445",
        "UPDATE customer SET email = 'a\\'@4445' WHERE id = 0",
        "SELECT id FROM customer -- that is ed@4445",
        "SELECT 1 FROM note JOIN custmer ON emial = 'fay@4445'",
        "SELECT owner_of('gus@4445') FROM note",
        "CALL set_email(1, 'hal@4445')",
        "ALTER TABLE customer ALTER email SET DEFAULT 'ida@4445'",
    ):
        server.call("run_statement", sql=sql)
        server.call("run_query", sql=sql, source="none")
        server.call("advise_indexes", queries=[sql])
        with suppress(MCPError):
            server.read(f"db://query/{quote(sql)}")
    server.ok("run_statement", sql="DELETE FROM note WHERE id IN (4, 5)")

    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert [line for line in lines if "4445" in json.dumps([line["sql"], line.get("queries"), line.get("uri")])] == []
    assert lines[1]["sql"] == "UPDATE customer SET email = ? WHERE id = ?"
    assert lines[-1]["sql"] == "DELETE FROM note WHERE id IN (4, 5)"
    assert "@4445" not in json.dumps(server.ok("undo"))
