"""A dry run's `changes` are the rows that the write really changed, or they are left out with a reason."""

import random
import threading
from contextlib import closing

import pytest

from tests.features.write.test_write_reach import POSTGRESQL, READWRITE, TABLE, database_with, trigger_function
from tests.support.client import eventually
from tests.support.engine import PLANTED

NATIVE = ("postgresql", "mariadb", "mysql", "sqlite", "duckdb")
THROUGH_ODBC = ("odbc_postgresql", "odbc_mariadb", "odbc_sqlite")
NUMBERS = f"INSERT INTO t VALUES {', '.join(f'({n}, {n})' for n in range(3, 201))}"


def dry_run(server, sql, **params):
    return server.ok("run_statement", sql=sql, params=params, dry_run=True)


def pairs(answer):
    assert "changes" in answer, answer
    return [
        (list(each["before"].values()), each["after"] and list(each["after"].values())) for each in answer["changes"]
    ]


@pytest.mark.engines(*NATIVE, *THROUGH_ODBC, "generic")
def test_a_random_selection_shows_its_real_rows_or_says_why_not(engine, session):
    server = session("--conn", database_with(engine, *TABLE, NUMBERS).conn, *READWRITE, env=engine.env)
    is_mysql = engine.name.endswith(("mariadb", "mysql"))
    chosen = "ORDER BY rand() LIMIT 2" if is_mysql else "WHERE id IN (SELECT id FROM t ORDER BY random() LIMIT 2)"
    delete = dry_run(server, f"DELETE FROM t {chosen}{'' if engine.name == 'mysql' else ' RETURNING id'}")
    update = dry_run(server, f"UPDATE t SET v = 0 {chosen}")
    assert delete["rowsAffected"] == update["rowsAffected"] == 2
    if engine.name not in ("mysql", "generic") or "changes" in delete:
        assert [after for _, after in pairs(delete)] == [None, None]
        returned = sorted([row["id"]] * 2 for row in delete.get("rows", ()))
        assert engine.name == "mysql" or sorted(before for before, _ in pairs(delete)) == returned
    if engine.name.endswith(("postgresql", "sqlite")) or "changes" in update:
        assert [(before[0] == before[1], after[1]) for before, after in pairs(update)] == [(True, 0)] * 2
    assert all(("changes" in answer) != ("changesUnknown" in answer) for answer in (delete, update))


@pytest.mark.engines(*NATIVE, *THROUGH_ODBC, "pgbouncer", "generic", "firebird")
def test_a_float_key_finds_its_row(engine, session):
    kind = "REAL" if engine.name.endswith(("postgresql", "pgbouncer", "generic")) else "FLOAT"
    database = database_with(
        engine, f"CREATE TABLE fl (k {kind} NOT NULL PRIMARY KEY, v INTEGER)", "INSERT INTO fl VALUES (0.1, 1)"
    )
    server = session("--conn", database.conn, *READWRITE, env=engine.env)
    ((key,),) = server.rows("SELECT k FROM fl")
    assert pairs(dry_run(server, "UPDATE fl SET v = 2")) == [([key, 1], [key, 2])]
    assert pairs(dry_run(server, "DELETE FROM fl")) == [([key, 1], None)]


@pytest.mark.engines(*NATIVE, "firebird")
def test_a_table_without_a_key_and_a_column_that_is_new(engine, session):
    database = database_with(engine, "CREATE TABLE bag (n INTEGER)", *["INSERT INTO bag VALUES (1)"] * 12)
    server = session("--conn", database.conn, *READWRITE)
    assert pairs(dry_run(server, "DELETE FROM bag WHERE n = 1")) == [([1], None)] * 10
    database.run("ALTER TABLE bag ADD extra INTEGER")
    assert pairs(dry_run(server, "DELETE FROM bag")) == [([1, None], None)] * 10
    update = dry_run(server, "UPDATE bag SET n = 2")
    assert pairs(update)[0] == ([1, None], [2, None]) if engine.name == "sqlite" else "key" in update["changesUnknown"]


@POSTGRESQL
def test_heirs_and_partitions_show_their_own_rows(engine, session):
    database = database_with(
        engine,
        *TABLE,
        "CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (1, 100), (5, 5), (5, 6)",
        "CREATE TABLE p (k int, id int, v text, PRIMARY KEY (k, id)) PARTITION BY LIST (k)",
        "CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2)",
        "INSERT INTO p VALUES (1, 1, 'a'), (2, 1, 'b')",
    )
    server = session("--conn", database.conn, *READWRITE)
    both = [([1, 1], [1, 2]), ([1, 100], [1, 101])]
    assert pairs(dry_run(server, "UPDATE t SET v = v + 1 WHERE id = 1")) == both
    assert pairs(dry_run(server, "UPDATE ONLY t SET v = v + 1 WHERE id = 1")) == both[:1]
    assert pairs(dry_run(server, "DELETE FROM t AS x WHERE x.v = :v", v=100)) == [([1, 100], None)]
    twins = dry_run(server, "UPDATE t SET v = 0 WHERE id = 5 RETURNING v")
    assert (twins["rowsAffected"], twins["rows"], "changes" in twins) == (2, [{"v": 0}] * 2, False)
    answer = dry_run(
        server, "WITH s AS (SELECT :s::text AS s) UPDATE p SET v = v || (TABLE s) RETURNING v, k + 1", s="!"
    )
    assert pairs(answer) == [([1, 1, "a"], [1, 1, "a!"]), ([2, 1, "b"], [2, 1, "b!"])]
    assert answer["rows"] == [{"v": "a!", "?column?": 2}, {"v": "b!", "?column?": 3}]


@pytest.mark.engines("postgresql", "mariadb")
def test_a_row_that_changes_while_the_write_waits_is_never_shown_as_it_was(engine, session):
    database = database_with(engine, *TABLE)
    server = session("--conn", database.conn, *READWRITE)
    answers = []
    call = threading.Thread(target=lambda: answers.append(dry_run(server, "UPDATE t SET v = v + 1 WHERE id + 0 = 1")))
    with closing(engine.connect(database.name)) as other:
        for statement in ("BEGIN", "UPDATE t SET v = 50 WHERE id = 1"):
            other.cursor().execute(statement)
        call.start()
        eventually(lambda: database.running("id + 0"))
        other.cursor().execute("COMMIT")
    call.join()
    if engine.name == "mariadb":
        assert pairs(answers[0]) == [([1, 50], [1, 51])]
    else:
        assert "another transaction" in answers[0]["changesUnknown"]


@pytest.mark.engines("postgresql")
def test_capturing_does_not_change_what_a_limited_login_s_write_does(engine, session):
    database = database_with(engine, *TABLE, "CREATE TABLE blind AS TABLE t")
    user = f"few_{database.name}"
    database.run(
        f"CREATE USER {user} PASSWORD 'pg-Secret-91'; GRANT DELETE ON blind TO {user}; GRANT ALL ON t TO {user}",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY sees ON t FOR SELECT USING (id = 1); CREATE POLICY deletes ON t FOR DELETE USING (true)",
    )
    server = session("--conn", database.conn.replace("//postgres", f"//{user}"), *READWRITE)
    for table in ("t", "blind"):
        answer = dry_run(server, f"DELETE FROM {table}")
        assert (answer["rowsAffected"], "changesUnknown" in answer) == (2, True)
    assert pairs(dry_run(server, "DELETE FROM t WHERE id > 0")) == [([1, 1], None)]


@pytest.mark.engines("postgresql", "mariadb", "sqlite", "duckdb")
def test_a_mask_holds_for_captured_rows_and_for_a_column_that_is_new(engine, session):
    database = database_with(engine, f"CREATE TABLE t (id VARCHAR(20) PRIMARY KEY DEFAULT '{PLANTED}', v INTEGER)")
    database.run("INSERT INTO t (v) VALUES (1)")
    server = session("--conn", database.conn, *READWRITE, "--mask", "t.id,t.pin")
    server.ok("list_tables")
    database.run(f"ALTER TABLE t ADD pin VARCHAR(20) DEFAULT '{PLANTED}'")
    assert pairs(dry_run(server, "UPDATE t SET v = 2")) == [(["***", 1, "***"], ["***", 2, "***"])]
    answer = dry_run(server, "DELETE FROM t WHERE sqrt(v) = 1 RETURNING *")
    assert pairs(answer) == [(["***", 1, "***"], None)]
    assert answer["rows"] == [{"id": "***", "v": 1, "pin": "***"}]


@pytest.mark.engines("sqlite")
def test_sqlite_s_log_is_left_nowhere(engine, session):
    database = database_with(
        engine,
        *TABLE,
        "CREATE TABLE pair (a TEXT, b BLOB, v, PRIMARY KEY (a, b)) WITHOUT ROWID",
        "INSERT INTO pair VALUES ('a', x'00', '1')",
        "CREATE VIRTUAL TABLE words USING fts5(body)",
        "INSERT INTO words VALUES ('one')",
    )
    before = (engine.folder / f"{database.name}.db").read_bytes()
    server = session("--conn", database.conn, "--mode", "full", "--allow-multi")
    answer = dry_run(server, "UPDATE pair SET v = 1.5; DELETE FROM words; SELECT name FROM temp.sqlite_master")
    assert [[before[2], after[2]] for before, after in pairs(answer["results"][0])] == [["1", 1.5]]
    assert (pairs(answer["results"][1]), answer["results"][2]["rows"]) == ([(["one"], None)], [])
    server.fails("sql_error", "run_statement", sql="UPDATE pair SET v = nothing", dry_run=True)
    assert server.rows("SELECT name FROM temp.sqlite_master") == []
    assert (engine.folder / f"{database.name}.db").read_bytes() == before


STAMPS = {
    "postgresql": [
        trigger_function("stamps", "UPDATE item SET stamp = stamp + 1 WHERE id = new.id; RETURN NULL"),
        "CREATE TRIGGER stamped AFTER UPDATE OF n ON item FOR EACH ROW EXECUTE FUNCTION stamps()",
    ],
    "sqlite": [
        "CREATE TRIGGER stamped AFTER UPDATE OF n ON item"
        " BEGIN UPDATE item SET stamp = stamp + 1 WHERE id = new.id; END"
    ],
    "mariadb": ["CREATE TRIGGER stamped BEFORE UPDATE ON item FOR EACH ROW SET new.stamp = old.stamp + 1"],
    "duckdb": [],
}
STAMPS["mysql"] = STAMPS["mariadb"]


def random_write(chance):
    number = chance.randrange(-1, 25)
    condition = chance.choice(
        [
            "id = :a",
            "id IN (:ids)",
            f"n > {number}",
            "n IS NULL",
            "id % 3 = 1 AND n < :a",
            "word LIKE 'b%' OR id = :a",
            "upper(word) = 'A?;'",
            "sqrt(id) < 3",
            "n IN (SELECT m FROM (SELECT max(n) AS m FROM item) AS highest)",
        ]
    )
    where = chance.choice([f" WHERE {condition}"] * 6 + [f" /* ; */ where ({condition}) -- end\n", ""])
    assignment = chance.choice(["n = n + 1", "n = :a", "n = n", "word = :word", "n = NULL, word = upper(word)"])
    sql = chance.choice([f"UPDATE item SET {assignment}", f"update item AS i set {assignment}", "DELETE FROM item"])
    return sql + where, {"a": number, "ids": chance.sample(range(25), chance.randrange(4)), "word": "it's :é"}


@pytest.mark.engines(*NATIVE, *THROUGH_ODBC)
def test_a_dry_run_foretells_the_commit_on_a_copy(engine, session):
    chance = random.Random(12)
    setup = [
        "CREATE TABLE item (k REAL NOT NULL, id INTEGER NOT NULL, n INTEGER, word VARCHAR(20), stamp INTEGER,"
        " PRIMARY KEY (k, id))",
        *STAMPS[engine.name.removeprefix("odbc_")],
    ]
    original, copy = database_with(engine, *setup), database_with(engine, *setup)
    trying, committing = (session("--conn", each.conn, *READWRITE) for each in (original, copy))

    def rows(server):
        return {row["id"]: row for row in server.ok("run_query", sql="SELECT * FROM item")["rows"]}

    values = [
        f"({n % 3}.1, {n}, {chance.choice(['NULL', *range(20)])}, '{chance.choice(['a?;', 'b', 'Bé'])}', 0)"
        for n in range(24)
    ]
    filling = f"INSERT INTO item VALUES {', '.join(values)}"
    original.run(filling)
    before, shown = rows(trying), 0
    for _ in range(30):
        copy.run("DELETE FROM item", filling)
        sql, params = random_write(chance)
        trial = dry_run(trying, sql, **params)
        count = committing.ok("run_statement", sql=sql, params=params)["rowsAffected"]
        after = rows(committing)
        assert trial["rowsAffected"] == count, sql
        if "changes" not in trial:  # Only a row that stays as it was, and that an unknown function chose, is in doubt.
            assert ("sqrt" in sql, bool(trial["changesUnknown"]), engine.name) == (True, True, "duckdb"), sql
            continue
        keys = [change["before"]["id"] for change in trial["changes"]]
        assert trial["changes"] == [{"before": before[key], "after": after.get(key)} for key in keys], sql
        assert len(set(keys)) == len(keys) == min(count, 10), sql
        assert count > 10 or {key for key in before if before[key] != after.get(key)} <= set(keys), sql
        shown += len(keys)
    assert (rows(trying), shown > 100) == (before, True)


@pytest.mark.engines(*NATIVE)
def test_a_compact_dry_run_has_only_the_key_and_the_changed_columns(engine, session):
    server = session("--conn", engine.shop().conn, *READWRITE, "--mask", "customer.email", env=engine.env)

    def changes(sql):
        return server.ok("run_statement", sql=sql, dry_run=True, format="compact")["changes"]

    assert changes("UPDATE customer SET country = 'SE', name = name WHERE id < 3") == [
        {"before": {"id": 1, "country": "NO"}, "after": {"id": 1, "country": "SE"}},
        {"before": {"id": 2}, "after": {"id": 2}},
    ]
    assert changes("DELETE FROM note WHERE id = 2") == [{"before": {"id": 2}, "after": None}]
    # Were a masked column listed only when it changes, its absence would confirm a guess.
    for guess in (f"{PLANTED}-3@example.com", "wrong"):
        if engine.name != "duckdb":  # It sets no unique column of a row that others may refer to.
            (change,) = changes(f"UPDATE customer SET email = '{guess}' WHERE id = 3")
            assert change["after"] == {"id": 3, "email": "***"}
