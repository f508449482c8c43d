"""advise_indexes on real engines. What it advises is built, and the engine's own plan must then use it."""

import json
import re

import pytest

from tests.engines.pgbouncer import PgBouncer
from tests.engines.postgresql import PASSWORD
from tests.support.bare import BareClient
from tests.support.client import DBMCP, Session, environment, eventually
from tests.support.engine import PLANTED, digits

NUMBERS = f"(SELECT 1 + d0.n + 10 * d1.n + 100 * d2.n + 1000 * d3.n AS n FROM {digits(4)}) numbers"
STORE = [
    "CREATE TABLE digit (n INTEGER NOT NULL PRIMARY KEY)",
    *(f"INSERT INTO digit VALUES ({n})" for n in range(10)),
    "CREATE TABLE person (id INTEGER NOT NULL PRIMARY KEY, email VARCHAR(80), city INTEGER, pin INTEGER,"
    " about VARCHAR(200))",
    "CREATE TABLE sale (id INTEGER NOT NULL PRIMARY KEY, person_id INTEGER, shop INTEGER, state VARCHAR(40),"
    " sold INTEGER, amount INTEGER, closed INTEGER, about VARCHAR(200))",
    "CREATE TABLE vault (id INTEGER NOT NULL PRIMARY KEY, code INTEGER)",
    f"INSERT INTO person SELECT n, CAST(n * 7 AS CHAR(20)), mod(n, 500), n, '{'x' * 100}' FROM {NUMBERS}",
    f"INSERT INTO sale SELECT n, 1 + mod(n * 37, 5000), mod(n, 20), CASE WHEN mod(n, 23) = 0 THEN '{PLANTED}' ELSE"
    f" 'done' END, mod(n * 7919, 10000), mod(n * 13, 997), NULLIF(mod(n, 29), 0), '{'x' * 100}' FROM {NUMBERS}",
    f"INSERT INTO vault SELECT n, n FROM {NUMBERS}",
    "CREATE INDEX person_by_city ON person (city)",
    "CREATE VIEW purchase AS SELECT id, person_id AS buyer, about FROM sale WHERE amount > 0",
    f"CREATE VIEW open_sale AS SELECT id, sold, about FROM sale WHERE state = '{PLANTED}'",
    "CREATE VIEW safe AS SELECT id, code FROM vault",
]
BY_PERSON = "SELECT * FROM sale WHERE person_id = 7"
VERIFYING = ("postgresql", "sqlite")


def new_store(engine, *, hypopg=True):
    database = engine.empty_database()
    database.run(*STORE)
    if engine.driver_id == "PG":
        database.run("CREATE EXTENSION pg_stat_statements", "VACUUM ANALYZE")
        if hypopg:
            database.run("CREATE EXTENSION hypopg")
    elif engine.driver_id == "MySQL":
        database.run("ANALYZE TABLE person, sale, vault")
    elif engine.name == "sqlite":
        database.run("ANALYZE")
    return database


@pytest.fixture(scope="module")
def _stores():
    stores = {}
    yield stores
    for _, server in stores.values():
        server.close()


@pytest.fixture
def store(engine, _stores, installed):
    if engine.driver_id == "PG":
        with installed(True):
            engine.require_extension("hypopg")
    if engine.name not in _stores:
        database = new_store(engine)
        _stores[engine.name] = database, Session("--conn", database.conn, env=engine.env)
    return _stores[engine.name][0]


@pytest.fixture
def server(store, _stores):
    return _stores[store.engine.name][1]


def advised(answer):
    """Each index from its table's name on, with the queries that it helps."""
    return {index["create"].lower().split(" on ", 1)[1]: index["helps"] for index in answer["indexes"]}


def advice(server, *queries):
    answer = server.ok("advise_indexes", queries=queries)
    assert "skipped" not in answer
    return advised(answer)


@pytest.mark.engines("postgresql", "sqlite", "mariadb", "mysql", "duckdb", "firebird")
def test_the_advice_can_be_built_and_then_none_is_left(engine, session, installed):
    store = new_store(engine, hypopg=False)
    queries = [BY_PERSON, "SELECT * FROM person WHERE city = 3", "SELECT * FROM person WHERE id = 3"]
    with Session("--conn", store.conn, env=engine.env) as server:
        answer = server.ok("advise_indexes", queries=queries)
    assert advised(answer) == {"sale (person_id)": [1]}
    assert answer["verified"] is (engine.name == "sqlite")
    assert ("note" in answer) is not answer["verified"]
    assert answer["costAfter"] < answer["costBefore"] / 10
    assert 50_000 < answer["indexes"][0]["sizeBytes"] < 500_000
    store.run(answer["indexes"][0]["create"])
    again = session("--conn", store.conn, env=engine.env).ok("advise_indexes", queries=queries)
    assert (again["indexes"], again["costAfter"]) == ([], again["costBefore"])


SHAPES = {
    "SELECT * FROM sale WHERE sold BETWEEN 100 AND 900 AND shop = 3": "sale (shop, sold)",
    "SELECT * FROM sale WHERE shop = 3 ORDER BY sold DESC LIMIT 5": "sale (shop, sold)",
    "SELECT * FROM sale ORDER BY shop, sold DESC LIMIT 5": "sale (shop, sold desc)",
    "SELECT s.* FROM person p JOIN sale s ON s.person_id = p.id WHERE p.city = 3": "sale (person_id)",
    "SELECT (SELECT count(about) FROM sale WHERE person_id = p.id) FROM person p WHERE city = 3": "sale (person_id)",
    "SELECT (SELECT max(sold) FROM sale WHERE shop = p.city) FROM person p WHERE city = 3": "sale (shop, sold)",
    "SELECT * FROM sale WHERE person_id IN (SELECT id FROM person WHERE city = 3)": "sale (person_id)",
    "WITH m (who, what) AS (SELECT person_id, about FROM sale) SELECT what FROM m WHERE who = 7": "sale (person_id)",
    "SELECT * FROM purchase WHERE buyer = 7": "sale (person_id)",
    "UPDATE sale SET amount = 0 WHERE person_id = 7": "sale (person_id)",
    "DELETE FROM sale WHERE person_id = :id": "sale (person_id)",
    "\ufeff select * from sale\r\n where PERSON_ID=? ; ": "sale (person_id)",
    "SELECT * FROM sale WHERE person_id IN ($1, $2) LIMIT $3": "sale (person_id)",
    "SELECT * FROM sale WHERE person_id = @__id_0 LIMIT @__p_1": "sale (person_id)",
    "SELECT * FROM sale WHERE person_id IN %s": "sale (person_id)",
    "SELECT * FROM sale WHERE person_id IN (__[POSTCOMPILE_id_1]) LIMIT $most": "sale (person_id)",
}


@pytest.mark.engines("postgresql", "sqlite", "mariadb")
def test_each_shape_of_query_gets_its_index(server, store):
    rows = store.run("SELECT count(*), sum(amount) FROM sale")
    found = {sql: list(advice(server, sql)) for sql in SHAPES}
    assert found == {sql: [index] for sql, index in SHAPES.items()}
    assert store.run("SELECT count(*), sum(amount) FROM sale") == rows


@pytest.mark.engines("postgresql", "sqlite", "mariadb")
def test_indexes_are_shared_and_found_in_teams(server):
    both = "SELECT * FROM sale WHERE person_id = 7 ORDER BY sold LIMIT 3"
    assert list(advice(server, BY_PERSON, both).values()) == [[1, 2]]
    either = "SELECT * FROM sale WHERE person_id = 7 OR sold = 9"
    assert advice(server, either) == {"sale (person_id)": [1], "sale (sold)": [1]}


@pytest.mark.engines(*VERIFYING)
def test_expression_partial_and_covering_indexes(server):
    assert advice(server, "SELECT id FROM person p WHERE LOWER(p.email) = '14'") == {"person ((lower(email)))": [1]}
    first = "SELECT * FROM person WHERE lower(email) = $1 ORDER BY id LIMIT 1"
    assert [each[:22] for each in advice(server, first)] == ["person ((lower(email))"]
    joined = "SELECT * FROM sale s JOIN person p ON p.id = s.person_id WHERE lower(p.email) = $1"
    assert "person ((lower(email)))" in advice(server, joined)
    assert advice(server, "SELECT * FROM open_sale ORDER BY sold LIMIT 5") == {
        f"sale (sold) where state = '{PLANTED}'": [1]
    }
    assert advice(server, "SELECT * FROM sale WHERE closed IS NULL ORDER BY sold LIMIT 5") == {
        "sale (sold) where closed is null": [1]
    }
    (covering,) = advice(server, "SELECT sum(amount) FROM sale WHERE sold BETWEEN 100 AND 1100")
    assert covering in ("sale (sold, amount)", "sale (sold) include (amount)")


@pytest.mark.engines("postgresql")
def test_the_costs_and_the_size_are_those_of_the_built_index(server, store):
    answer = server.ok("advise_indexes", queries=[BY_PERSON])
    (index,) = answer["indexes"]
    cost = f"EXPLAIN (FORMAT JSON) {BY_PERSON}"
    with store.engine.connect(store.name) as connection, connection.transaction(force_rollback=True):
        assert answer["costBefore"] == connection.execute(cost).fetchone()[0][0]["Plan"]["Total Cost"]
        connection.execute(index["create"])
        assert answer["costAfter"] == pytest.approx(
            connection.execute(cost).fetchone()[0][0]["Plan"]["Total Cost"], 0.1
        )
        size = connection.execute("SELECT pg_relation_size('ix_sale_person_id')").fetchone()[0]
    assert index["sizeBytes"] == pytest.approx(size, 0.25)
    assert answer["verified"]


@pytest.mark.engines("postgresql", "sqlite", "mariadb")
def test_a_query_that_cannot_be_read_is_reported_and_stops_no_other(server):
    bad = [
        "SELEC 1",
        "SELECT nothing FROM sale",
        "DROP TABLE sale",
        "SELECT 'open",
        "SELECT 1; SELECT 2",
        "SELECT a ->>",
    ]
    answer = server.ok("advise_indexes", queries=[*bad, BY_PERSON, "SELECT " + "(" * 3000 + "1" + ")" * 3000])
    assert advised(answer) == {"sale (person_id)": [7]}
    assert [each["position"] for each in answer["skipped"]] == [1, 2, 3, 4, 5, 6, 8]
    assert "nothing" in answer["skipped"][1]["reason"]
    server.fails("refused", "advise_indexes", queries=["DROP TABLE sale"])
    server.fails("too_large", "advise_indexes", queries=[BY_PERSON] * 201)


@pytest.mark.engines("postgresql", "sqlite", "mariadb")
def test_no_hidden_table_or_masked_constant_reaches_the_answer(store, session):
    server = session("--conn", store.conn, "--deny-tables", "vault", "--mask", "sale.state", "--mask", "person.pin")
    queries = [
        "SELECT * FROM safe WHERE code = 3",
        "SELECT id FROM open_sale ORDER BY sold LIMIT 5",
        "SELECT id FROM person WHERE pin = 4321",
        BY_PERSON,
    ]
    answer = server.ok("advise_indexes", queries=queries)
    assert not re.search(f"vault|{PLANTED}|4321", json.dumps(answer))
    assert 3 in [each["position"] for each in answer["skipped"] if each["error"] == "refused"]
    assert advised(answer)["sale (person_id)"] == [4]
    server.fails("not_available", "advise_indexes", queries=["SELECT * FROM vault WHERE code = 3"])


@pytest.mark.engines("postgresql", "mysql")
def test_recorded_queries_are_read_and_shown_without_their_constants(engine, store, session):
    store = new_store(engine)
    store.run(
        *[f"SELECT * FROM sale /* {PLANTED} */ WHERE state = '{PLANTED}' AND person_id = 4321 LIMIT 4"] * 20,
        *["UPDATE person SET about = 'seen' WHERE email = '4321'"] * 20,
        *["SELECT * FROM vault WHERE code = 4321"] * 20,
    )
    answer = session("--conn", store.conn, "--deny-tables", "vault").ok("advise_indexes")
    assert sorted(re.split("[,)]", each)[0] for each in advised(answer)) == ["person (email", "sale (person_id"]
    assert sorted([each["position"]] for each in answer["queries"]) == sorted(advised(answer).values())
    assert {each["calls"] for each in answer["queries"]} == {20}
    assert not re.search(f"vault|{PLANTED}|4321|seen", json.dumps(answer))


@pytest.mark.engines("postgresql")
def test_a_record_that_another_database_spoiled_is_explained(engine, session):
    store = new_store(engine)
    server = session("--conn", store.conn)
    engine.create_unchecked("neighbour")
    with engine.connect("neighbour") as connection:
        connection.execute(b"SET pg_stat_statements.track = top; SET client_encoding = SQL_ASCII")
        connection.execute(b'SELECT 1 AS "caf\xe9"')
    try:
        advice, health = server.call("advise_indexes"), server.text("db_health")
    finally:
        store.run("SELECT pg_stat_statements_reset()")
    assert (advice["error"], "another encoding" in advice["message"]) == ("not_available", True)
    assert "another encoding" in health
    assert "another encoding" not in server.text("db_health")


@pytest.mark.engines("mariadb", "sqlite")
def test_without_a_record_it_asks_for_queries(server):
    assert "Pass queries" in server.call("advise_indexes")["hint"]


@pytest.mark.engines("postgresql")
def test_texts_as_pg_stat_statements_prints_them(server):
    texts = [
        "SELECT * FROM sale WHERE person_id = ANY($1) AND ($2 IS NULL OR shop = $3)",
        "SELECT sum(CASE WHEN state = $1 THEN $2 ELSE $3 END) FROM sale WHERE person_id = $4 + $5",
        "SELECT left(about, $1), count(*) FROM sale WHERE person_id = $2 GROUP BY left(about, $3) OFFSET $4",
        "SELECT extract($1 FROM now() - interval $2), date $3 FROM sale WHERE person_id = $4 AND now() > now() - $5",
        "UPDATE sale SET shop = $1 WHERE id = (SELECT id FROM sale WHERE person_id = $2 FOR UPDATE SKIP LOCKED)",
        "DELETE FROM sale s USING person p WHERE p.id = s.person_id AND p.city = $1 RETURNING s.id",
        "SELECT position($1 in $2), timestamp with time zone $3 FROM sale WHERE person_id = $4",
    ]
    assert advice(server, *texts) == {"sale (person_id)": [1, 2, 3, 4, 5, 6, 7]}


@pytest.mark.engines("postgresql")
def test_it_says_what_it_could_not_try(server, store):
    store.run(
        "CREATE TABLE visit (id int, email text) PARTITION BY RANGE (id)",
        "CREATE TABLE visit_1 PARTITION OF visit DEFAULT",
        "INSERT INTO visit SELECT id, email FROM person",
        "ANALYZE visit",
    )
    queries = ["SELECT * FROM visit WHERE lower(email) = $1", "SELECT * FROM person WHERE email LIKE $1"]
    note = server.ok("advise_indexes", queries=queries)["note"]
    assert "For query 2: only a LIKE" in note
    assert "partitioned table: visit." in note
    assert advice(server, queries[0].replace("visit", "visit_1")) == {"visit_1 ((lower(email)))": [1]}


@pytest.mark.engines("postgresql")
def test_an_index_must_save_more_than_the_writes_pay_for_it(engine, store, session):
    store = new_store(engine)
    insert = "INSERT INTO vault SELECT n, n FROM generate_series({0}01, {0}99) n"
    store.run("SELECT * FROM vault WHERE code = 7", BY_PERSON, *map(insert.format, range(200, 220)))
    assert list(advised(session("--conn", store.conn).ok("advise_indexes"))) == ["sale (person_id)"]


@pytest.mark.engines("postgresql")
def test_a_login_that_may_only_read_gets_advice_on_writes_and_nothing_runs(store, session):
    store.run(
        f"CREATE ROLE adviser LOGIN PASSWORD '{PASSWORD}'",
        "GRANT SELECT ON sale TO adviser",
        "CREATE FUNCTION alarm() RETURNS int LANGUAGE plpgsql AS $$BEGIN RAISE 'it ran'; END$$",
    )
    server = session("--conn", store.conn.replace("//postgres:", "//adviser:"))
    queries = ["DELETE FROM sale WHERE person_id = 7", f"{BY_PERSON} AND alarm() = 1", "SELECT * FROM person"]
    answer = server.ok("advise_indexes", queries=queries)
    assert advised(answer) == {"sale (person_id)": [1, 2]}
    assert "permission denied" in answer["skipped"][0]["reason"]


@pytest.fixture(scope="module")
def pooled(start_engine, installed):
    """One backend, on which another client has left a hypothetical index. `stall` holds up planning."""
    engine = start_engine(PgBouncer)
    with installed(True):
        engine.require_extension("hypopg")
    store = new_store(engine)
    store.run(
        "CREATE FUNCTION stall() RETURNS int IMMUTABLE LANGUAGE sql AS"
        " 'SELECT 1 FROM pg_sleep(600 * sign((SELECT count(*) - 1 FROM hypopg())))'"
    )
    with engine.client(store.name) as neighbour:
        neighbour.execute("SELECT hypopg_create_index('CREATE INDEX ON vault (code)')")
        left = "SELECT pg_backend_pid(), ARRAY(SELECT indexname FROM hypopg()), count(*) FROM pg_prepared_statements"
        state = neighbour.execute(left).fetchone()
        yield store, lambda: neighbour.execute(left).fetchone() == state


STALLING = "SELECT * FROM person WHERE pin = stall()"


def test_nothing_is_left_behind_a_pooler(pooled, session):
    store, is_as_before = pooled
    answer = session("--conn", store.conn).ok("advise_indexes", queries=["SELECT * FROM sale WHERE person_id = $1"])
    assert (advised(answer), answer["verified"]) == ({"sale (person_id)": [1]}, True)
    assert "other hypothetical indexes" in answer["note"]
    assert is_as_before()


def test_when_time_runs_out_it_answers_with_the_best_so_far(pooled, session):
    store, is_as_before = pooled
    server = session("--conn", store.conn, "--timeout", 8000)
    answer = server.ok("advise_indexes", queries=[BY_PERSON, *(f"{STALLING} AND id > {n}" for n in range(30))])
    assert answer["truncated"]
    assert answer["costAfter"] <= answer["costBefore"]
    assert is_as_before()


def test_nothing_is_left_after_a_cancel(pooled):
    store, is_as_before = pooled
    with BareClient([*DBMCP, "--conn", store.conn, "--timeout", 600_000], environment()) as client:
        call = client.start("advise_indexes", queries=[STALLING])
        sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        eventually(lambda: store.run(sleeping) == [(1,)], 60)
        client.notify("notifications/cancelled", {"requestId": call})
        assert is_as_before()


@pytest.mark.engines("sqlite")
def test_sqlite_with_odd_names_json_and_its_applications_collation(engine, session):
    database = engine.empty_database()
    with engine.connect(database.name) as connection:
        connection.create_collation("theirs", lambda left, right: 0)
        connection.execute('CREATE TABLE "Order Line" ("Group" TEXT, doc TEXT, name TEXT COLLATE theirs UNIQUE)')
    connection.close()
    queries = [f'SELECT * FROM "Order Line" o WHERE {each} = 1' for each in ('"Group"', "o.doc->>'kind'")]
    answer = session("--conn", database.conn).ok("advise_indexes", queries=queries)
    assert advised(answer) == {'"order line" ("group")': [1], "\"order line\" ((doc->>'kind'))": [2]}
    assert "assumed" in answer["note"]


def test_it_is_offered_only_where_there_are_indexes_to_advise(session):
    assert "advise_indexes" not in session("--conn", "mongodb://127.0.0.1:1/none").tools()


@pytest.mark.engines("postgresql")
def test_the_statements_that_keep_writes_going_run_as_they_are(engine, session):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE plain AS SELECT n AS id, n AS who FROM generate_series(1, 20000) n",
        "CREATE TABLE log (id int, who int) PARTITION BY RANGE (id)",
        "CREATE TABLE log_old PARTITION OF log FOR VALUES FROM (0) TO (10000)",
        "CREATE TABLE log_new PARTITION OF log DEFAULT PARTITION BY HASH (id)",
        'CREATE TABLE "Log 0" PARTITION OF log_new FOR VALUES WITH (MODULUS 1, REMAINDER 0)',
        "INSERT INTO log TABLE plain",
        "ANALYZE",
    )
    server = session("--conn", database.conn, "--mode", "full")
    queries = [f"SELECT * FROM {table} WHERE who = $1" for table in ("log", "plain")]
    online = [each["online"] for each in server.ok("advise_indexes", queries=queries)["indexes"]]
    assert sorted([" CONCURRENTLY " in sql for sql in each] for each in online) == [[True], [True, True, False]]
    for sql in (sql for each in online for sql in each):
        server.ok("run_statement", sql=sql)
    built = "SELECT indrelid::regclass::text, indisvalid FROM pg_index WHERE indrelid >= 'plain'::regclass"
    assert sorted(database.run(built)) == [(name, True) for name in ('"Log 0"', "log", "log_new", "log_old", "plain")]
    assert server.ok("advise_indexes", queries=queries)["indexes"] == []
