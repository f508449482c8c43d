"""Each check finds a trouble that is planted on a real server, and each fix mends it."""

import json
import re
import sys
from contextlib import ExitStack, closing

import psycopg
import pytest

from dbmcp.engine.health import CHECKS
from tests.drivers.test_postgresql_sessions import Standby
from tests.engines.postgresql import PASSWORD, PostgreSQL
from tests.engines.postgresql_versions import VERSIONS
from tests.features.health.ward import Trouble, Ward, holding, statements, waiting
from tests.support.client import eventually, run
from tests.support.company import Company, Office
from tests.support.engine import PLANTED

SETTINGS = ("autovacuum=off", "shared_buffers=1MB", "max_prepared_transactions=2")
OLDEST, OTHERS = "postgresql_9_5", ("postgresql_12", "postgresql_18")
S = '"Odd ""Schema"'
FLUSH = "SELECT pg_stat_force_next_flush()"
ROWS = "SELECT n, n AS m, repeat('x', 100) AS pad FROM generate_series(1, {}) n"


def table(name, rows):
    return [f"CREATE TABLE {S}.{name} AS {ROWS.format(rows)}", f"ALTER TABLE {S}.{name} ADD PRIMARY KEY (n)"]


ANYWHERE = [
    Trouble("duplicate_indexes", f'"Twin?" on {S}."user', "warning", [
        f'CREATE TABLE {S}."user" (id int PRIMARY KEY, "order" text, b int)',
        f'CREATE INDEX "Twin?" ON {S}."user" (id DESC)',
    ]),
    Trouble("duplicate_indexes", "lower2", "warning", [
        f'CREATE INDEX {name} ON {S}."user" (lower("order")) WHERE b > 1' for name in ("lower1", "    lower2")
    ]),
    Trouble("duplicate_indexes", "short", "info", [
        f'CREATE INDEX short ON {S}."user" (b)', f'CREATE INDEX long ON {S}."user" (b, id)',
    ]),
    Trouble("duplicate_indexes", "again", "warning", [f'ALTER TABLE {S}."user" ADD CONSTRAINT again UNIQUE (id)']),
    Trouble("unindexed_foreign_keys", f'{S}."Child" (window)', "warning", [
        *table("parent", 1),
        f'CREATE TABLE {S}."Child" (id serial PRIMARY KEY, "window" int REFERENCES {S}.parent)',
        f'INSERT INTO {S}."Child" ("window") SELECT 1 FROM generate_series(1, 10000)', f'ANALYZE {S}."Child"',
    ]),
    Trouble("missing_primary_keys", f'{S}."Log 100%"', "warning", [f'CREATE TABLE {S}."Log 100%" AS SELECT 1 AS n']),
    Trouble("missing_primary_keys", f"{S}.coded", "info", [f"CREATE TABLE {S}.coded (code text NOT NULL UNIQUE)"]),
    Trouble("sequences", f'{S}."Big_Id_seq"', "critical", [
        f'CREATE TABLE {S}."Big" ("Id" serial PRIMARY KEY)', f"""SELECT setval('{S}."Big_Id_seq"', 2100000000)""",
    ]),
    Trouble("sequences", f"{S}.wide", "warning", [
        f"CREATE SEQUENCE {S}.wide START 1700000000",
        f"CREATE TABLE narrow (id int PRIMARY KEY DEFAULT nextval('{S}.wide'))",
    ]),
    Trouble("sequences", "public.fine_id_seq", "critical", [
        "CREATE TABLE fine (id bigserial PRIMARY KEY, up smallint UNIQUE REFERENCES fine)",
        "SELECT setval('fine_id_seq', 32000)",
    ]),
    Trouble("sequences", "public.falls", "critical", ["CREATE SEQUENCE falls INCREMENT -1 MINVALUE -100 START -95"]),
    Trouble("invalid_constraints", '"Sign"', "warning", [
        f'ALTER TABLE {S}."user" ADD CONSTRAINT "Sign" CHECK (b > 0) NOT VALID',
    ]),
    Trouble("invalid_constraints", "small", "warning", [
        "CREATE DOMAIN score int", "ALTER DOMAIN score ADD CONSTRAINT small CHECK (VALUE < 9) NOT VALID",
    ]),
    Trouble("invalid_constraints", "public.tree", "warning", [
        "CREATE TABLE tree (id int PRIMARY KEY REFERENCES tree)", "ALTER TABLE tree DISABLE TRIGGER ALL",
    ]),
]  # fmt: skip
COUNTED = [
    Trouble("stale_statistics", f"{S}.fresh", "warning", table("fresh", 12_000)),
    Trouble("unused_indexes", "idle", "info", [
        *table("unread", 12_000), f"CREATE INDEX idle ON {S}.unread (m, pad)", f"ANALYZE {S}.unread",
    ]),
    Trouble("bloat", f"{S}.dead", "warning", [*table("dead", 12_000), f"DELETE FROM {S}.dead WHERE n > 1000"]),
    Trouble("bloat", f"{S}.holes", "info", [
        *table("holes", 12_000), f"DELETE FROM {S}.holes WHERE n % 5 > 0", FLUSH, f"VACUUM ANALYZE {S}.holes",
    ]),
    Trouble("bloat", "sparse", "info", [
        *table("thinned", 12_000), f"CREATE UNIQUE INDEX sparse ON {S}.thinned (m, pad)",
        f"DELETE FROM {S}.thinned WHERE n % 9 > 0", FLUSH, f"VACUUM ANALYZE {S}.thinned",
    ]),
]  # fmt: skip
PARTITIONED = [
    "CREATE TABLE event (day int, product_id int REFERENCES product) PARTITION BY RANGE (day)",
    "CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM (1) TO (9)",
]
HEALTHY = [
    *(f"CREATE INDEX ON {each}" for each in ("orders (customer_id)", "line (product_id)")),
    "CREATE INDEX ON api_key (product_id) WHERE product_id IS NOT NULL",
    *(f"CREATE INDEX ON customer {each}" for each in ("(name)", "(name text_pattern_ops)", "(lower(name))")),
    *(f"CREATE INDEX ON customer {each}" for each in ("(upper(name))", "(name) WHERE id > 1", "USING hash (name)")),
    "CREATE SEQUENCE turns MAXVALUE 10 START 10 CYCLE",
    f"CREATE SCHEMA {S}",
    *table("packed", 12_000),
    "VACUUM ANALYZE",
]


@pytest.fixture(scope="module")
def shops(start_engine, engine_named):
    engines = {"main": start_engine(PostgreSQL, *SETTINGS), "pooled": engine_named("pgbouncer")}
    engines |= {name: start_engine(VERSIONS[name]) for name in (OLDEST, *OTHERS)}
    found = {name: engine.shop() for name, engine in engines.items()}
    for name, shop in found.items():
        shop.run(*HEALTHY, *([] if name == OLDEST else ["CREATE EXTENSION pg_stat_statements"]))
    found["main"].run(f"CREATE ROLE few LOGIN PASSWORD '{PASSWORD}'", "GRANT SELECT ON note TO few")
    return found


@pytest.fixture(scope="module")
def standby(shops, start_engine):
    shops["main"].run("ALTER SYSTEM SET max_prepared_transactions = 2")  # The copy needs as many.
    return start_engine(Standby, shops["main"].engine)


@pytest.fixture(scope="module")
def ward(shops, standby, tmp_path_factory):
    main = shops["main"]
    sources = {name: shop.conn for name, shop in shops.items()} | {
        "few": main.conn.replace("//postgres:", "//few:"),
        "policy": {"conn": main.conn, "denyTables": ["api_key", "secret*"], "mask": ["customer.email"]},
        "standby": standby.url(main.name),
    }
    with Ward(tmp_path_factory.mktemp("ward"), sources) as server:
        yield server


@pytest.fixture
def shop(shops):
    return shops["main"]


everywhere = pytest.mark.parametrize("source", ["main", "pooled", OLDEST, *OTHERS])


@everywhere
def test_a_healthy_database_raises_no_alarm(ward, shops, source):
    answer = ward.health(source)
    assert [each["check"] for each in answer["skipped"]] == ["slow_queries"] * (source == OLDEST)
    assert answer["findings"] == []
    shops[source].engine.check_others()


@everywhere
def test_troubles_of_the_schema(ward, shops, source):
    for trouble in ANYWHERE:
        ward.treat(source, shops[source], trouble)
    shops[source].engine.check_others()


@pytest.mark.parametrize("source", ["main", "postgresql_18"])
@pytest.mark.parametrize("trouble", COUNTED, ids=str)
def test_troubles_that_counters_show(ward, shops, source, trouble):
    ward.treat(source, shops[source], trouble)


@everywhere
def test_an_index_whose_build_failed(ward, shops, source):
    shop = shops[source]
    with pytest.raises(psycopg.errors.UniqueViolation):
        shop.run('CREATE UNIQUE INDEX CONCURRENTLY "One each" ON customer (country)')
    ward.treat(source, shop, Trouble("invalid_indexes", '"One each"', "warning", ["UPDATE customer SET country = id"]))


@pytest.mark.parametrize("source", ["main", *OTHERS])
def test_partitions_are_judged_with_their_parent(ward, shops, source):
    shop = shops[source]
    ward.treat(source, shop, Trouble("unindexed_foreign_keys", "public.event (", "info", PARTITIONED))
    ward.treat(
        source, shop, Trouble("duplicate_indexes", "twin", "warning", ["CREATE INDEX twin ON event (product_id)"])
    )
    cure = ["ALTER TABLE event_1 ADD PRIMARY KEY (day)"]
    ward.treat(source, shop, Trouble("missing_primary_keys", "public.event", "warning", ["SELECT 1"], cure))


def test_a_key_that_is_not_enforced(ward, shops):
    plant = ["ALTER TABLE note ADD CONSTRAINT lax FOREIGN KEY (id) REFERENCES digit NOT ENFORCED"]
    ward.treat("postgresql_18", shops["postgresql_18"], Trouble("invalid_constraints", "lax", "warning", plant))


@everywhere
def test_the_head_of_a_queue_is_named_and_its_lock_holds_up_no_check(ward, shops, source):
    shop = shops[source]
    shop.run("CREATE TABLE busy AS " + ROWS.format(12_000), "ALTER TABLE busy ADD id serial", "ANALYZE busy")
    held = ["BEGIN", "TRUNCATE busy RESTART IDENTITY", "LOCK customer", f"SELECT '{PLANTED}' /* {PLANTED} */, 4711"]
    with waiting(shop, held, f"UPDATE busy SET pad = '{PLANTED}'") as update:
        head = ward.finding(source, "blocking", "session")
        assert re.fullmatch(
            r"Is idle, and blocks 1 session, for \d+ s so far. "
            r"Table: public.busy \| Last SQL: SELECT \? , \? \| Waiting: UPDATE busy SET pad = \?",
            head["message"],
        )
        skipped = ward.skipped(source)
        assert set(skipped) <= {"sequences", "slow_queries"}
        assert "locked a sequence" in skipped["sequences"]
        shop.run(head["fix"])
        update.result()
    shop.run("DROP TABLE busy")


def test_long_transactions(ward, shop):
    shop.run("BEGIN; PREPARE TRANSACTION 'it''s'")
    with holding(shop, "BEGIN", f"SELECT * FROM api_key WHERE secret = $x${PLANTED}$x$"):
        idle, prepared = (ward.finding("main", "long_transactions", name) for name in ("session", "transaction"))
        assert idle["message"].endswith("Last SQL: SELECT * FROM api_key WHERE secret = ?")
        assert ward.finding("policy", "long_transactions", "session")["message"].endswith("Last SQL: (not shown)")
        assert "pg_read_all_stats" in ward.skipped("few", "long_transactions")["long_transactions"]
        shop.run(idle["fix"], prepared["fix"])
        eventually(lambda: not ward.found("main", "long_transactions"))


@pytest.mark.parametrize("source", ["main", *OTHERS])
def test_slow_queries(ward, shops, source):
    shops[source].run(f"SELECT pg_sleep(0.15), '{PLANTED}' FROM note ORDER BY 2 LIMIT 1")
    (message,) = (each["message"] for each in ward.found(source, "slow_queries").values() if "sleep" in each["message"])
    assert message.endswith("SQL: SELECT pg_sleep($1), $2 FROM note ORDER BY ? LIMIT $3")


def test_connections(ward, shop):
    shop.run(f"CREATE ROLE app LOGIN CONNECTION LIMIT 3 PASSWORD '{PASSWORD}'")
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(psycopg.connect(shop.conn.replace("//postgres:", "//app:")))
        for source in ("main", "few"):
            assert ward.finding(source, "connections", "role app")["severity"] == "critical"


def test_a_login_with_few_rights_passes_nothing_that_it_could_not_see(ward, shop):
    shop.run("CREATE SEQUENCE closed")
    with holding(shop):
        skipped = ward.skipped("few")
    assert {check: reason.split(" to ")[0] for check, reason in skipped.items()} == {
        "slow_queries": "Needs the role pg_read_all_stats",
        "long_transactions": "Needs the role pg_read_all_stats",
        "replication": "Needs the role pg_read_all_stats",
        "sequences": "Needs SELECT on the sequences.",
        "bloat": "Needs SELECT on each large table, free of row security,",
    }
    shop.run("GRANT pg_read_all_stats, pg_read_all_data TO few")
    with holding(shop):
        assert ward.skipped("few") == {}


def test_a_policy_hides_tables_everywhere(ward, shop):
    shop.run(
        "CREATE TABLE secrets (id serial, n int UNIQUE); CREATE INDEX twin_of_n ON secrets (n)",
        "CREATE TABLE pointer (id int PRIMARY KEY, n int); SELECT setval('secrets_id_seq', 2100000000)",
        "ALTER TABLE pointer ADD FOREIGN KEY (n) REFERENCES secrets (n) NOT VALID",
        "CREATE TABLE secret_gone AS SELECT 1; SELECT pg_sleep(0.15) FROM secret_gone; DROP TABLE secret_gone",
        "SELECT pg_sleep(0.15) FROM note, api_key LIMIT 1",
    )
    checks = ["sequences", "duplicate_indexes", "missing_primary_keys", "unindexed_foreign_keys", "invalid_constraints"]
    with waiting(shop, ["BEGIN", "LOCK api_key"], "DELETE FROM api_key WHERE false"):
        assert all("secret" in json.dumps(ward.health("main", check)) for check in checks[:4])
        assert ward.finding("policy", "blocking", "session")
        assert not re.search("secret|api_key|pointer", json.dumps([ward.health("policy", each) for each in CHECKS]))
    shop.run("DROP TABLE pointer, secrets")


def test_a_role_is_told_only_of_what_it_may_read(shop, tmp_path):
    company = Company(shop.engine)
    company.database.run("CREATE INDEX by_pay2 ON staff (salary)", "CREATE INDEX by_id ON staff (id)")
    tokens = {name: company.token(name) for name in ("red", "blue")}
    with closing(Office(tmp_path, company.conn, tokens)) as office:
        red, blue = (json.dumps(office.call(name, "db_health")["findings"]) for name in tokens)
    assert [name for name in ("by_id", "digit", "by_pay", "blueprint", "plan_id") if name in red] == ["by_id", "digit"]
    assert all(name in blue for name in ("by_pay2", "blueprint", "plan_id"))
    assert "Size" not in red + blue


def test_a_standby(ward, shop, standby):
    skipped = ward.skipped("standby")
    assert skipped.pop("slow_queries") == "Needs pg_stat_statements in shared_preload_libraries."
    assert skipped == dict.fromkeys(("unused_indexes", "bloat", "stale_statistics"), skipped["bloat"])
    assert "primary" in skipped["bloat"]
    assert ward.found("standby", "replication") == {}
    with standby.connect(shop.name) as connection:
        connection.execute("SELECT pg_wal_replay_pause()")
        connection.execute(ward.finding("standby", "replication", "this standby")["fix"])
    assert ward.found("standby", "replication") == {}


def test_a_standby_that_lags_is_seen_from_both_ends(shop, standby, tmp_path):
    """The limit is lowered from a minute to a second, so that the test need not wait."""
    start = (
        "from dbmcp.drivers import health_rules; health_rules.LAG_SECONDS = 1; from dbmcp.cli.main import main; main()"
    )
    command = [sys.executable, "-c", start]
    sources = {"primary": shop.conn, "standby": standby.url(shop.name)}

    def lags(source):
        shop.run("UPDATE note SET body = body")
        findings = ward.health(source, "replication")["findings"]
        return any(re.fullmatch(r"Is \d+ \w+ behind.", each["message"]) for each in findings)

    with Ward(tmp_path, sources, command=command) as ward, standby.connect(shop.name) as connection:
        connection.execute("SELECT pg_wal_replay_pause()")
        try:
            eventually(lambda: all(map(lags, sources)))
        finally:
            connection.execute("SELECT pg_wal_replay_resume()")
        eventually(lambda: not any(ward.found(source, "replication") for source in sources))


@pytest.mark.parametrize("source", ["main", "postgresql_18"])
def test_replication(ward, shops, source):
    slot = ["SELECT pg_create_physical_replication_slot('forgotten', true)"]
    ward.treat(source, shops[source], Trouble("replication", "slot forgotten", "warning", slot))
    plant, cure = (
        [f"ALTER SYSTEM SET synchronous_standby_names = '{name}'", "SELECT pg_reload_conf()"] for name in ("gone", "")
    )
    ward.treat(source, shops[source], Trouble("replication", "synchronous_standby_names", "critical", plant, cure))


def test_the_command_exits_1_on_a_critical_finding(ward, shop):
    """The age is written into the catalog, as it would take hours to use up so many ids."""
    shop.run(
        "UPDATE pg_database SET datfrozenxid = (txid_current() + 4294967296 - 1600000000)::text::xid"
        " WHERE datname = current_database()"
    )
    done = run("health", "--conn", shop.conn, "wraparound", "cache")
    assert done.returncode == 1
    assert f"CRITICAL wraparound\n  database {shop.name}: Has used 74% of its transaction ids." in done.stdout
    assert PASSWORD not in done.stdout
    shop.run(*statements(ward.finding("main", "wraparound", "database")["fix"]))
    assert ward.found("main", "wraparound") == {}


def test_cache(ward, shop):
    shop.run("SELECT pg_stat_reset()", *[f"SELECT sum(m) FROM {S}.packed"] * 150)
    assert "page reads hit the cache" in ward.finding("main", "cache", "shared_buffers")["message"]


def test_a_check_that_fails_stops_no_other(ward, shop):
    shop.run("REVOKE SELECT ON pg_replication_slots FROM PUBLIC", "REVOKE pg_read_all_data FROM few")
    answer = ward.ok("db_health", source="few")
    failed = {"check": "replication", "reason": "It failed: permission denied for view pg_replication_slots"}
    assert failed in answer["skipped"]
    assert "invalid_constraints" in answer["passed"]
