"""--max-affected counts every row that goes or changes, and no write gets to a hidden table."""

import json
import random

import pytest

from dbmcp.drivers.oracle.rules import RULES as ORACLE
from dbmcp.sql.bodies import body_actions
from dbmcp.sql.discards import uncounted_loss
from dbmcp.sql.lexer import tokenize
from dbmcp.sql.rules import Rules
from dbmcp.sql.statements import read_statements
from dbmcp.sql.writes import writes_of
from tests.features.write.test_write_capture import dry_run, pairs
from tests.features.write.test_write_reach import READWRITE, database_with, trigger_function
from tests.support.client import folded

WITH_TRIGGERS = (
    "postgresql",
    "mariadb",
    "mysql",
    "sqlite",
    "firebird",
    "odbc_postgresql",
    "odbc_mariadb",
    "odbc_sqlite",
)
LIMITED = (*READWRITE, "--allow-multi", "--max-affected", "10")
KEY = "id INTEGER NOT NULL PRIMARY KEY"
DIGITS = ["CREATE TABLE digit (n INTEGER)", *(f"INSERT INTO digit VALUES ({n})" for n in range(10))]
HUNDRED = "(SELECT a.n * 10 + b.n AS n FROM digit a CROSS JOIN digit b) hundred"


def child(name, parent, action):
    return f"CREATE TABLE {name} ({KEY}, up INTEGER, FOREIGN KEY (up) REFERENCES {parent} (id) {action})"


def after(engine, event, table, body):
    """A trigger that runs `body` for each row."""
    name = f"{table}_{event.lower()}"
    if engine.name.endswith("postgresql"):
        trigger = f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW EXECUTE FUNCTION {name}()"
        return [trigger_function(name, f"{body}; RETURN NULL"), trigger]
    if engine.name == "firebird":
        return [f"CREATE TRIGGER {name} FOR {table} AFTER {event} AS BEGIN {body}; END"]
    return [f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW BEGIN {body}; END"]


def count(database, source):
    return database.run(f"SELECT count(*) FROM {source}")[0][0]


def over(server, sql, **arguments):
    """The number of rows for which the write was rolled back."""
    message = server.fails("rolled_back", "run_statement", sql=sql, **arguments)["message"]
    assert "over the limit" in message
    return int(message.split()[3])


def reached(answer):
    return [tuple(each.values()) for each in folded(answer)["alsoaffects"]]


@pytest.mark.engines(*WITH_TRIGGERS, "generic")
def test_the_limit_counts_the_rows_of_foreign_keys(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        f"CREATE TABLE customer ({KEY}, v INTEGER)",
        child("orders", "customer", "ON DELETE CASCADE ON UPDATE CASCADE"),
        child("line", "orders", "ON DELETE CASCADE"),
        child("visit", "customer", "ON DELETE SET NULL"),
        "INSERT INTO customer SELECT n, 0 FROM digit",
        f"INSERT INTO orders SELECT n, 1 FROM {HUNDRED}",
        "INSERT INTO orders SELECT 100 + n, n FROM digit WHERE n > 2",
        f"INSERT INTO visit SELECT n, 2 FROM {HUNDRED}",
        "INSERT INTO line SELECT n, 103 FROM digit WHERE n < 9",
        "INSERT INTO line SELECT 10 + n, 104 FROM digit WHERE n < 8",
    )
    server = session("--conn", database.conn, *LIMITED, env=engine.env)
    assert over(server, "DELETE FROM customer WHERE id = 1") == 101
    assert over(server, "DELETE FROM customer WHERE id = 1", dry_run=True) == 101
    assert over(server, "DELETE FROM customer WHERE id = :id", params={"id": 2}) == 101
    assert over(server, "UPDATE customer SET id = 77 WHERE id = 1") == 101
    assert over(server, "DELETE FROM customer WHERE id = 3") == 11
    assert over(server, "DELETE FROM customer WHERE power(id, 2) = 9") == 11
    assert over(server, "DELETE FROM customer WHERE id = 4; UPDATE customer SET v = 1 WHERE id = 0") == 11
    assert [count(database, each) for each in ("orders WHERE up = 1", "visit WHERE up = 2", "line")] == [100, 100, 17]

    server.ok("run_statement", sql="UPDATE customer SET id = 1, v = 5 WHERE id = 1")
    server.ok("run_statement", sql="UPDATE customer SET v = 6")
    assert server.ok("run_statement", sql="DELETE FROM customer WHERE id = 4", expect_rows=1)["rowsAffected"] == 1
    assert count(database, "line") == 9


@pytest.mark.engines(*WITH_TRIGGERS)
def test_a_row_counts_once_however_many_keys_lead_to_it(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        child("node", "node", "ON DELETE CASCADE"),
        f"CREATE TABLE edge ({KEY}, a INTEGER, b INTEGER, FOREIGN KEY (a) REFERENCES node (id) ON DELETE CASCADE,"
        " FOREIGN KEY (b) REFERENCES node (id) ON DELETE CASCADE)",
        *(f"INSERT INTO node VALUES ({n}, {n - 1 if n else 'NULL'})" for n in range(7)),
        "INSERT INTO edge SELECT n, n, n + 1 FROM digit WHERE n < 6",
    )
    server = session("--conn", database.conn, *LIMITED, env=engine.env)
    assert over(server, "DELETE FROM node WHERE id = 0") == 13
    assert over(server, "DELETE FROM node WHERE id < 4") == 13
    assert reached(dry_run(server, "DELETE FROM node WHERE id = 2")) in (
        [("node", "on delete cascade", 4), ("edge", "on delete cascade", 5)],
        [("edge", "on delete cascade", 5), ("node", "on delete cascade", 4)],
    )


@pytest.mark.engines(*WITH_TRIGGERS)
def test_the_limit_counts_the_rows_of_triggers_and_their_cascades(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        *(f"CREATE TABLE {name} ({KEY}, v INTEGER)" for name in ("t", "stock", "basket", "trail")),
        child("item", "basket", "ON DELETE CASCADE"),
        "INSERT INTO t SELECT n, 0 FROM digit",
        "INSERT INTO basket SELECT n, 0 FROM digit",
        f"INSERT INTO stock SELECT n, 0 FROM {HUNDRED}",
        f"INSERT INTO item SELECT n, 1 FROM {HUNDRED}",
        *after(engine, "UPDATE", "t", "UPDATE stock SET v = v + 1 WHERE id < new.v"),
        *after(engine, "DELETE", "t", "DELETE FROM basket WHERE id = old.id"),
        *after(engine, "INSERT", "t", "INSERT INTO trail VALUES (new.id, 0)"),
    )
    server = session("--conn", database.conn, *LIMITED, env=engine.env)
    assert over(server, "UPDATE t SET v = 10 WHERE id = 1") == 11
    assert over(server, "DELETE FROM t WHERE id = 1") == 102
    assert (count(database, "stock WHERE v > 0"), count(database, "item")) == (0, 100)
    server.ok("run_statement", sql="UPDATE t SET v = 9 WHERE id = 1", expect_rows=1)
    server.ok("run_statement", sql="DELETE FROM t WHERE id = 2")
    server.ok("run_statement", sql="INSERT INTO t SELECT 10 + n, 0 FROM digit")
    assert count(database, "trail") == 10


@pytest.mark.engines("mariadb", "mysql", "sqlite", "generic")
def test_the_count_is_the_difference_that_the_commit_makes(engine, session):
    chance = random.Random(7)
    tables = [f"t{number}" for number in range(5)]
    definitions, fillings = [], []
    for number, table in enumerate(tables):
        keys = [
            f"FOREIGN KEY ({column}) REFERENCES {chance.choice(tables[: number + 1])} (id)"
            f" ON DELETE {chance.choice(['CASCADE', 'CASCADE', 'SET NULL'])}"
            for column in "ab"
        ]
        definitions.append(f"CREATE TABLE {table} ({KEY}, a INTEGER, b INTEGER, {', '.join(keys)})")
        parents = [["NULL", *map(str, range(n))] for n in range(12)]
        rows = [f"({n}, {chance.choice(each)}, {chance.choice(each)})" for n, each in enumerate(parents)]
        fillings.append(f"INSERT INTO {table} VALUES {', '.join(rows)}")
    database = database_with(engine, *definitions)
    counting = session("--conn", database.conn, *READWRITE, "--max-affected", "0", env=engine.env)
    enforcing = ["PRAGMA foreign_keys = ON"] if engine.name == "sqlite" else []

    def stored():
        return {(table, *row) for table in tables for row in database.run(f"SELECT * FROM {table}")}

    for _ in range(12):
        database.run(*(f"DELETE FROM {table}" for table in reversed(tables)), *fillings)
        sql = f"DELETE FROM {chance.choice(tables[:3])} WHERE id IN {tuple(chance.sample(range(12), 2))}"
        before, counted = stored(), over(counting, sql)
        database.run(*enforcing, sql)
        assert counted == len(before - stored()), sql


@pytest.mark.engines("mariadb", "mysql")
def test_the_limit_counts_cascades_from_rows_that_no_query_foretells(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        f"CREATE TABLE t ({KEY}, v INTEGER)",
        child("kid", "t", "ON DELETE CASCADE ON UPDATE CASCADE"),
        "CREATE VIEW shown AS SELECT * FROM t",
        "CREATE TABLE day (id BINARY(2), at DATETIME(3), PRIMARY KEY (id, at))",
        "CREATE TABLE hour (id BINARY(2), at DATETIME(3),"
        " FOREIGN KEY (id, at) REFERENCES day (id, at) ON DELETE CASCADE)",
        "INSERT INTO t SELECT n, 0 FROM digit",
        f"INSERT INTO kid SELECT n, 1 FROM {HUNDRED}",
        "INSERT INTO day VALUES (x'ff00', '2020-01-01 10:00:00.125')",
        f"INSERT INTO hour SELECT day.* FROM day, {HUNDRED}",
    )
    server = session("--conn", database.conn, *LIMITED)
    for sql in (
        "DELETE t FROM t JOIN digit ON n = id WHERE n = 1",
        "DELETE FROM shown WHERE id = 1",
        "DELETE FROM t WHERE id > 0 ORDER BY id LIMIT 1",
        "DELETE FROM t WHERE id = 1 LIMIT 1",
        "UPDATE shown SET id = 50 WHERE id = 1",
        "REPLACE INTO t VALUES (1, 1)",
        "INSERT INTO t VALUES (1, 1) ON DUPLICATE KEY UPDATE id = 50",
        "DELETE FROM day",
    ):
        assert over(server, sql) in (101, 102), sql
    server.ok("run_statement", sql="INSERT INTO t VALUES (1, 1) ON DUPLICATE KEY UPDATE id = VALUES(id), v = 2")
    server.ok("run_statement", sql="DELETE t FROM t JOIN digit ON n = id WHERE n = 2")
    assert count(database, "kid WHERE up = 1") == 100


@pytest.mark.engines("mariadb", "mysql")
def test_what_a_login_cannot_see_does_not_pass_the_limit_or_the_policy(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        *(f"CREATE TABLE {name} ({KEY}, v INTEGER)" for name in ("t", "stock")),
        "INSERT INTO t SELECT n, 0 FROM digit",
        f"INSERT INTO stock SELECT n, 0 FROM {HUNDRED}",
        *after(engine, "UPDATE", "t", "UPDATE stock SET v = v + 1 WHERE id < new.v"),
        *after(engine, "INSERT", "t", "INSERT INTO stock VALUES (100 + new.id, 0)"),
    )
    user = f"few_{database.name}"
    database.run(
        f"CREATE USER {user}@'127.0.0.1' IDENTIFIED BY 'my-Secret-91'",
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {user}@'127.0.0.1'",
    )
    conn = database.conn.replace("app", user, 1)
    server = session("--conn", conn, *LIMITED)
    assert over(server, "UPDATE t SET v = 50 WHERE id = 1") == 51
    assert "may cascade" in server.fails("refused", "run_statement", sql="DELETE FROM t WHERE id = 1")["message"]
    server.ok("run_statement", sql="INSERT INTO t VALUES (20, 0)")
    hiding = session("--conn", conn, *READWRITE, "--allow-tables", "t")
    hiding.fails("refused", "run_statement", sql="UPDATE t SET v = 5 WHERE id = 1")
    hiding.ok("run_statement", sql="INSERT INTO t VALUES (21, 0)")
    assert count(database, "stock WHERE v > 0") == 0


@pytest.mark.engines("postgresql")
def test_the_limit_and_the_policy_see_code_that_no_text_foretells(engine, session):
    database = database_with(
        engine,
        "CREATE TABLE secret AS SELECT generate_series(1, 100) AS n",
        "CREATE FUNCTION purge() RETURNS int LANGUAGE sql AS 'DELETE FROM secret; SELECT 1'",
        "CREATE TABLE late (id int); CREATE TABLE dynamic (id int); CREATE TABLE cut (id int)",
        "CREATE TABLE filled (id int, v int DEFAULT purge())",
        trigger_function("purges", "EXECUTE 'DELETE FROM secret'; RETURN NULL"),
        "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON late INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION purges()",
        "CREATE TRIGGER dynamic AFTER INSERT ON dynamic FOR EACH ROW EXECUTE FUNCTION purges()",
        *after(engine, "INSERT", "cut", "TRUNCATE secret"),
        "CREATE FUNCTION run(text) RETURNS int LANGUAGE plpgsql AS 'BEGIN EXECUTE $1; RETURN 1; END'",
    )
    limited = session("--conn", database.conn, *LIMITED)
    hiding = session("--conn", database.conn, *READWRITE, "--deny-tables", "secret")
    for table in ("late", "dynamic", "filled"):
        assert over(limited, f"INSERT INTO {table} (id) VALUES (1)") == 101
        hiding.fails("refused", "run_statement", sql=f"INSERT INTO {table} (id) VALUES (1)")
    assert "TRUNCATE" in limited.fails("refused", "run_statement", sql="INSERT INTO cut VALUES (1)")["message"]
    for ddl in ("TRUNCATE secret", "DROP TABLE secret"):
        call = {"sql": "INSERT INTO filled VALUES (1, run(:ddl))", "params": {"ddl": ddl}}
        assert "drops a table" in limited.fails("rolled_back", "run_statement", **call)["message"]
        hiding.fails("refused", "run_statement", **call)
    limited.ok("run_statement", sql="INSERT INTO filled VALUES (1, run('CREATE TEMP TABLE x (); DROP TABLE x'))")
    assert count(database, "secret") == 100


@pytest.mark.engines(*WITH_TRIGGERS)
def test_a_write_that_reaches_a_hidden_table_is_refused(engine, session):
    database = database_with(
        engine,
        *(f"CREATE TABLE {name} ({KEY}, v INTEGER)" for name in ("customer", "t")),
        child("account", "customer", "ON DELETE CASCADE"),
        child("secret", "account", "ON DELETE SET NULL ON UPDATE CASCADE"),
        *(f"INSERT INTO {name} VALUES (1, 1)" for name in ("customer", "t", "account", "secret")),
        *after(engine, "DELETE", "t", "DELETE FROM secret"),
    )
    server = session("--conn", database.conn, *READWRITE, "--deny-tables", "secret", env=engine.env)
    for sql in ("DELETE FROM customer", "UPDATE account SET id = 2", "DELETE FROM t", "DELETE FROM t WHERE id = 9"):
        for arguments in ({}, {"dry_run": True}):
            error = server.fails("refused", "run_statement", sql=sql, **arguments)
            assert "a table that is not available" in error["message"]
            assert "secret" not in json.dumps(error).lower()
    assert count(database, "secret WHERE up = 1") == 1
    server.ok("run_statement", sql="UPDATE account SET up = NULL")
    server.ok("run_statement", sql="UPDATE t SET v = 2")
    if engine.name.endswith(("mariadb", "mysql")):
        joined = "FROM customer c JOIN t ON t.id = c.id + 1"
        server.fails("refused", "run_statement", sql=f"DELETE c {joined}")
        database.run("DROP TRIGGER t_delete")
        server.ok("run_statement", sql=f"DELETE t {joined}")
    if engine.name != "firebird":
        conflict = "DUPLICATE KEY UPDATE" if "m" in engine.name else "CONFLICT (id) DO UPDATE SET"
        server.ok("run_statement", sql=f"INSERT INTO account VALUES (1, 1) ON {conflict} up = 1")


@pytest.mark.engines(*WITH_TRIGGERS)
def test_a_trigger_may_add_rows_to_a_hidden_table_and_nothing_tells_of_them(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        f"CREATE TABLE t ({KEY})",
        "CREATE TABLE secret (n INTEGER)",
        *after(engine, "INSERT", "t", "INSERT INTO secret SELECT n FROM digit"),
    )
    server = session("--conn", database.conn, *LIMITED, "--deny-tables", "secret", env=engine.env)
    assert dry_run(server, "INSERT INTO t VALUES (1)")["alsoAffects"] == []
    assert over(server, f"INSERT INTO t SELECT n FROM {HUNDRED} WHERE n < 11") == 11
    answer = server.ok("run_statement", sql="INSERT INTO t SELECT n FROM digit")
    assert (answer["rowsAffected"], "rowsRouted" in answer, count(database, "secret")) == (10, False, 100)


@pytest.mark.engines("postgresql", "mariadb", "sqlite")
def test_the_limit_holds_for_a_write_that_is_recorded(engine, session, tmp_path):
    database = engine.shop()
    before = database.snapshot()
    server = session("--conn", database.conn, *READWRITE, "--max-affected", "4", "--undo-dir", str(tmp_path))
    assert over(server, "DELETE FROM customer WHERE id = 1") == 5
    server.ok("undo", id=server.ok("run_statement", sql="DELETE FROM customer WHERE id = 2")["undoId"])
    assert database.snapshot() == before


@pytest.mark.engines("sqlite")
def test_a_recorded_replace_counts_an_overwritten_row_once(engine, session, tmp_path):
    database = database_with(
        engine,
        "CREATE TABLE setting (name TEXT NOT NULL PRIMARY KEY COLLATE NOCASE, v INTEGER UNIQUE)",
        "INSERT INTO setting VALUES ('a', 1), ('b', 2)",
    )
    server = session("--conn", database.conn, *READWRITE, "--max-affected", "1", "--undo-dir", tmp_path / "undo")
    assert "undoId" in server.ok("run_statement", sql="REPLACE INTO setting VALUES ('A', 3)")
    assert over(server, "REPLACE INTO setting VALUES ('a', 2)") == 2


@pytest.mark.engines("mariadb", "mysql")
def test_the_rows_that_a_write_only_groups_are_not_counted(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        f"CREATE TABLE t ({KEY}, v INTEGER)",
        "CREATE TABLE audit (n INTEGER)",
        *after(engine, "INSERT", "t", "INSERT INTO audit VALUES (1)"),
        *after(engine, "UPDATE", "t", "INSERT INTO audit VALUES (1)"),
        *after(engine, "DELETE", "t", f"INSERT INTO audit SELECT n FROM {HUNDRED}"),
    )
    server = session("--conn", database.conn, *LIMITED)
    few = f"SELECT n FROM {HUNDRED} GROUP BY n HAVING sum(n) < 8"
    server.ok("run_statement", sql=f"INSERT INTO t (id) {few}", expect_rows=8)
    server.ok("run_statement", sql=f"UPDATE t SET v = 1 WHERE id IN ({few})", expect_rows=8)
    assert over(server, f"DELETE FROM t WHERE id = 1 AND id IN ({few})") > 100


def test_an_alias_in_an_update_may_stand_for_its_table():
    for source in ("dbo.orders o JOIN c ON o.id = c.id", "c JOIN dbo.orders AS O ON 1 = 1 WHERE o.id = 1"):
        (statement,) = read_statements(f"UPDATE o SET v = 1 FROM {source}", Rules())
        assert [write.table for write in writes_of(statement)] == [["o"], ["dbo", "orders"]]


def test_a_procedure_is_found_where_its_name_alone_calls_it():
    body = """DECLARE n NUMBER(5); BEGIN n := CASE WHEN 1 = 1 THEN abs(n) ELSE n END; stock.take(:old.id, (1));
        IF (n > 1) THEN raise_application_error(-20000, 'no'); ELSE tidy; END IF; NULL; END;"""
    assert body_actions(tokenize(body, ORACLE.lexicon), ORACLE).procedures == ["take", "tidy"]


@pytest.mark.engines("mysql", "mariadb")
def test_each_row_that_a_trigger_lists_is_counted(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        f"CREATE TABLE t ({KEY}, v INTEGER)",
        "CREATE TABLE audit (n INTEGER)",
        "INSERT INTO t SELECT n, 0 FROM digit",
        *after(engine, "UPDATE", "t", "INSERT INTO audit VALUES (1), (2), (3), (4)"),
    )
    server = session("--conn", database.conn, *LIMITED)
    few = "UPDATE t SET v = v + 1 WHERE id IN (SELECT n FROM " + HUNDRED + " GROUP BY n HAVING sum(n) < {})"
    assert over(server, few.format(3)) == 15
    server.ok("run_statement", sql=few.format(2), expect_rows=2)
    assert count(database, "audit") == 8


@pytest.mark.engines("postgresql", "mariadb", "mysql", "firebird", "odbc_postgresql")
@pytest.mark.parametrize("on_update", ["", "ON UPDATE CASCADE"])
def test_an_update_through_a_view_sets_off_only_its_own_cascades(engine, session, on_update):
    database = database_with(
        engine,
        f"CREATE TABLE customer ({KEY}, v INTEGER)",
        child("secret", "customer", f"ON DELETE CASCADE {on_update}"),
        "INSERT INTO customer VALUES (1, 0)",
        "INSERT INTO secret VALUES (1, 1)",
        "CREATE VIEW plain AS SELECT id, v FROM customer WHERE v < 9",
        "CREATE VIEW crossed AS SELECT id AS v, v AS id FROM customer",
        "CREATE VIEW listed (v, id) AS SELECT id, v FROM customer",
    )
    server = session("--conn", database.conn, *READWRITE, "--deny-tables", "secret", env=engine.env)
    server.ok("run_statement", sql="UPDATE plain SET v = 2 WHERE id = 1", expect_rows=1)
    refused = ["DELETE FROM plain WHERE id = 1"]
    if on_update:
        refused += ["UPDATE plain SET id = 5", "UPDATE crossed SET v = 5", "UPDATE listed SET v = 5"]
    for sql in refused:
        assert "not available" in server.fails("refused", "run_statement", sql=sql)["message"]
    assert database.run("SELECT c.id, c.v FROM customer c JOIN secret s ON s.up = c.id") == [(1, 2)]


@pytest.mark.engines("postgresql", "duckdb", "firebird")
def test_a_type_that_holds_every_value_may_be_set_under_the_limit(engine, session):
    database = database_with(
        engine, "CREATE TABLE t (n INTEGER, m INTEGER, price NUMERIC(8, 2))", "INSERT INTO t VALUES (1, 2, 2.25)"
    )
    server = session("--conn", database.conn, "--mode", "full", "--allow-multi", "--max-affected", "10")
    for change in (
        "price TYPE bigint",
        "price TYPE numeric(12, 1)",
        "n TYPE real",
        "n TYPE bigint USING 0",
        "n TYPE bigint, ALTER price TYPE integer",
        "n TYPE bigint, DROP m",
        "n TYPE numeric(14, 2); ALTER TABLE t ALTER n TYPE bigint",
    ):
        refusal = server.fails("refused", "run_statement", sql=f"ALTER TABLE t ALTER {change}")
        assert "--max-affected" in refusal["message"]
    using = "" if engine.name == "firebird" else "USING m::bigint"
    for change in ("COLUMN n TYPE bigint", f"m TYPE bigint {using}", "price TYPE numeric(12, 3)"):
        server.ok("run_statement", sql=f"ALTER TABLE t ALTER {change}")
    assert server.rows("SELECT n, m, price FROM t") == [[1, 2, "2.250"]]


@pytest.mark.engines("postgresql", "sqlite", "duckdb", "firebird")
def test_ddl_that_discards_values_is_refused_under_the_limit(engine, session):
    database = database_with(engine, f"CREATE TABLE t ({KEY}, v INTEGER)", "INSERT INTO t VALUES (1, 1)")
    server = session("--conn", database.conn, "--mode", "full", "--max-affected", "10")
    for sql in ("DROP TABLE t", "ALTER TABLE t DROP v", "CREATE OR REPLACE TABLE t (n INTEGER)"):
        assert "--max-affected" in server.fails("refused", "run_statement", sql=sql)["message"]
    assert server.rows("SELECT v FROM t") == [[1]]
    for sql in ("ALTER TABLE t ADD extra INTEGER", "CREATE INDEX by_v ON t (v)", "DROP INDEX by_v"):
        server.ok("run_statement", sql=sql)


@pytest.mark.parametrize(
    ("sql", "is_loss"),
    [
        ("truncate t", True),
        ("DROP TABLE IF EXISTS a, b", True),
        ("DROP SCHEMA s CASCADE", True),
        ("DROP TYPE mood CASCADE", True),
        ("DROP OWNED BY someone", True),
        ("RECREATE TABLE t (n INTEGER)", True),
        ("ALTER TABLE t ADD c int, DROP COLUMN IF EXISTS d", True),
        ('ALTER TABLE t DROP CONSTRAINT c, DROP "default"', True),
        ("ALTER TABLE t DROP PARTITION p", True),
        ("ALTER TABLE t TRUNCATE PARTITION p", True),
        ("ALTER TABLE t ALTER c TYPE integer", True),
        ("ALTER TABLE t ALTER COLUMN c SET DATA TYPE text USING NULL", True),
        ("ALTER TYPE address DROP ATTRIBUTE street", True),
        ("DROP SCHEMA s", False),
        ("DROP VIEW v CASCADE", False),
        ("CREATE OR REPLACE VIEW v AS SELECT 1", False),
        ("ALTER TABLE t ALTER c DROP NOT NULL, ALTER c DROP DEFAULT, DROP CONSTRAINT k CASCADE", False),
        ("ALTER TABLE t ALTER COLUMN c TYPE varchar(200)", False),
        ("ALTER TABLE t ALTER c TYPE character varying(200), ALTER d SET NOT NULL", False),
        ("ALTER TABLE t ALTER c TYPE integer, ALTER d TYPE text", True),
        ("ALTER TABLE t ALTER c TYPE text, ALTER d TYPE integer", True),
        ("ALTER TABLE t ADD COLUMN type integer DEFAULT 'drop x'", False),
        ("ALTER TABLE t DETACH PARTITION p", False),
    ],
)
def test_the_statements_that_lose_values_uncounted(sql, is_loss):
    (statement,) = read_statements(sql, Rules())
    assert bool(uncounted_loss(statement)) == is_loss


@pytest.mark.engines("sqlite", "odbc_sqlite")
def test_sqlite_counts_and_shows_the_rows_that_replace_removes(engine, session):
    database = database_with(
        engine,
        *DIGITS,
        f"CREATE TABLE t ({KEY}, word TEXT UNIQUE COLLATE NOCASE, stamp INTEGER)",
        f"CREATE TABLE quiet ({KEY}, v INTEGER UNIQUE ON CONFLICT REPLACE)",
        "CREATE VIRTUAL TABLE words USING fts5(word, content=t, content_rowid=id)",
        f"INSERT INTO t SELECT n, 'w' || n, 0 FROM {HUNDRED}",
        f"INSERT INTO quiet SELECT n, n FROM {HUNDRED}",
        "CREATE TRIGGER stamped AFTER UPDATE OF word ON t BEGIN UPDATE t SET stamp = 1 WHERE id = new.id;"
        " INSERT INTO words (rowid, word) VALUES (new.id, new.word); END",
    )
    server = session("--conn", database.conn, *LIMITED, env=engine.env)
    answer = dry_run(server, "UPDATE OR REPLACE t SET word = 'W2' WHERE id = 1")
    assert pairs(answer) == [([1, "w1", 0], [1, "W2", 1]), ([2, "w2", 0], None)]
    assert (answer["rowsAffected"], reached(answer)[-1]) == (1, ("t", "replace", 1))
    assert pairs(dry_run(server, "UPDATE quiet SET v = 2 WHERE id = 1")) == [([1, 1], [1, 2]), ([2, 2], None)]
    assert over(server, "UPDATE OR REPLACE t SET word = 'w' || (id + 50) WHERE id < 6") == 12
    assert over(server, "UPDATE quiet SET v = v + 50 WHERE id < 6") == 12
    assert over(server, "REPLACE INTO t SELECT 100 + n, 'w' || n, 0 FROM digit") == 20
    server.ok("run_statement", sql="REPLACE INTO t SELECT n, 'x' || n, 0 FROM digit")
    server.ok("run_statement", sql="UPDATE t SET word = 'y' || id WHERE id < 10")
    assert (count(database, "t"), count(database, "t WHERE stamp = 1"), count(database, "quiet")) == (100, 10, 100)


@pytest.mark.engines("sqlite", "odbc_sqlite", "postgresql", "mariadb", "mysql", "firebird")
def test_a_row_is_shown_as_it_was_before_its_own_table_s_key_changed_it(engine, session):
    database = database_with(
        engine,
        child("staff", "staff", "ON DELETE SET NULL"),
        *(f"INSERT INTO staff VALUES ({values})" for values in ("1, NULL", "2, 1", "3, 2")),
    )
    server = session("--conn", database.conn, *READWRITE, env=engine.env)
    answer = dry_run(server, "DELETE FROM staff WHERE id < 3")
    assert pairs(answer) == [([1, None], None), ([2, 1], None)]
    answer = dry_run(server, "DELETE FROM staff WHERE id = 2")
    assert (pairs(answer), reached(answer)) == ([([2, 1], None)], [("staff", "on delete set null", 1)])
