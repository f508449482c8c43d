"""The checks on MariaDB and MySQL."""

import json
import re
from contextlib import ExitStack, closing

import pytest

from dbmcp.engine.health import CHECKS
from tests.engines.mysql import PASSWORD, MariaDB
from tests.features.health.ward import Trouble, Ward, holding, waiting
from tests.support.client import eventually, run
from tests.support.company import Company, Office
from tests.support.engine import PLANTED, digits

MARIADB = ("--performance-schema=ON", "--performance-schema-instrument=wait/lock/metadata/sql/mdl=ON")
BINARY_LOG = ("--log-bin=log", "--server-id=2")
SMALL_CACHE = "--innodb-buffer-pool-size=6M"
NUMBER = "d0.n + 10 * d1.n + 100 * d2.n + 1000 * d3.n + 10000 * d4.n"


def filled(name, rows, width=1, options=""):
    return [
        f"CREATE TABLE {name} (n int PRIMARY KEY, m int, pad text) {options}",
        f"INSERT INTO {name} SELECT {NUMBER} AS k, 1, repeat('x', {width}) FROM {digits(5)}"
        f" HAVING k < {rows} ORDER BY k",
    ]


TROUBLES = [
    Trouble("duplicate_indexes", "`Twin``s?` on `order`", "warning", [
        "CREATE TABLE `order` (id int PRIMARY KEY, `key` int, b int, INDEX `Twin``s?` (id))",
    ]),
    Trouble("duplicate_indexes", "short", "info", [
        "ALTER TABLE `order` ADD INDEX short (b), ADD INDEX wide (b, `key`)",
    ]),
    Trouble("missing_primary_keys", "`Log 100%`", "warning", ["CREATE TABLE `Log 100%` AS SELECT 1 AS n"]),
    Trouble("missing_primary_keys", "coded", "info", ["CREATE TABLE coded (`key` int NOT NULL UNIQUE)"]),
    Trouble("sequences", "big.`The id`", "critical", [
        "CREATE TABLE big (`The id` int AUTO_INCREMENT PRIMARY KEY COMMENT 'it''s \\\\')",
        "SELECT auto_increment FROM information_schema.tables WHERE table_schema = database()",  # MySQL caches it.
        "INSERT INTO big VALUES (2100000000)",
    ]),
    Trouble("sequences", "tiny.id", "warning", [
        "CREATE TABLE tiny (id tinyint unsigned AUTO_INCREMENT PRIMARY KEY, up tinyint unsigned,"
        " FOREIGN KEY (up) REFERENCES tiny (id))",
        "INSERT INTO tiny VALUES (200, NULL)",
    ], cure=["DROP TABLE tiny"]),
    Trouble("invalid_indexes", "off", "warning", [
        "CREATE TABLE old (id int PRIMARY KEY, n int, INDEX off (n)) ENGINE = MyISAM", "ALTER TABLE old DISABLE KEYS",
    ]),
    Trouble("invalid_constraints", "astray", "critical", [
        "SET foreign_key_checks = 0",
        "CREATE TABLE orphan (id int PRIMARY KEY, CONSTRAINT astray FOREIGN KEY (id) REFERENCES absent (id))",
    ]),
    Trouble("stale_statistics", "grown", "warning", filled("grown", 20_000, options="STATS_AUTO_RECALC = 0")),
    Trouble("unused_indexes", "idle", "info", ["CREATE INDEX idle ON grown (m)"]),
    Trouble("bloat", "holes", "info", [
        *filled("holes", 2000, 1000, "ENGINE = MyISAM"), "DELETE FROM holes WHERE n % 5",
    ]),
]  # fmt: skip
OWN_TROUBLES = {
    "mariadb": [
        Trouble("invalid_indexes", "wide", "warning", ["ALTER TABLE `order` ALTER INDEX wide IGNORED"]),
        Trouble("sequences", "ticket", "critical", ["CREATE SEQUENCE ticket START 95 MAXVALUE 100 NOCACHE"]),
        Trouble("invalid_constraints", "foreign_key_checks", "warning", ["SET GLOBAL foreign_key_checks = OFF"]),
        Trouble("unindexed_foreign_keys", "child (note_id)", "info", [
            "CREATE TABLE child (id int PRIMARY KEY, note_id int, INDEX gone (note_id),"
            " FOREIGN KEY (note_id) REFERENCES note (id))",
            "SET foreign_key_checks = 0", "ALTER TABLE child DROP INDEX gone",
        ]),
    ],
    "mysql": [
        Trouble("invalid_indexes", "wide", "warning", ["ALTER TABLE `order` ALTER INDEX wide INVISIBLE"]),
        Trouble("invalid_constraints", "lax", "warning", [
            "ALTER TABLE note ADD CONSTRAINT lax CHECK (id > 0) NOT ENFORCED",
        ]),
        Trouble("duplicate_indexes", "sum2", "warning", [f"CREATE INDEX sum{n} ON `order` ((b + 1))" for n in (1, 2)]),
    ],
}  # fmt: skip


@pytest.fixture(scope="module")
def shops(start_engine, engine_named):
    engines = {"mariadb": start_engine(MariaDB, *MARIADB, *BINARY_LOG, SMALL_CACHE), "mysql": engine_named("mysql")}
    found = {name: engine.shop() for name, engine in (engines | {"plain": engine_named("mariadb")}).items()}
    for shop in found.values():
        login = f"{shop.name}_few@'127.0.0.1'"
        shop.run(f"CREATE USER {login} IDENTIFIED BY '{PASSWORD}'", f"GRANT SELECT (body) ON note TO {login}")
    return found


@pytest.fixture(scope="module")
def ward(shops, tmp_path_factory):
    sources = {name: shop.conn for name, shop in shops.items()}
    for name, shop in shops.items():
        sources[f"{name}_few"] = shop.conn.replace("//app:", f"//{shop.name}_few:")
        sources[f"{name}_policy"] = {"conn": shop.conn, "denyTables": ["api_key"]}
        sources[f"{name}_full"] = {"conn": shop.conn, "mode": "full"}
    with Ward(tmp_path_factory.mktemp("ward"), sources) as server:
        yield server


both = pytest.mark.parametrize("source", ["mariadb", "mysql"])


@both
def test_a_healthy_database_raises_no_alarm(ward, source):
    answer = ward.health(source)
    assert [each for each in answer["findings"] if each["severity"] != "info" or source == "mariadb"] == []
    assert answer["skipped"] == [{"check": "wraparound", "reason": "Does not apply to this engine."}]


def test_mariadb_as_it_is_installed_names_the_setting_that_it_needs(ward):
    skipped = ward.skipped("plain")
    assert set(skipped) == {"slow_queries", "unused_indexes", "wraparound"}
    assert all("performance_schema = ON" in skipped[check] for check in ("slow_queries", "unused_indexes"))


def test_mariadb_counts_index_use_with_userstat_too(ward, shops):
    shop = shops["plain"]
    shop.run("SET GLOBAL userstat = ON", *filled("counted", 20_000), "CREATE INDEX used ON counted (m)")
    try:
        shop.run("CREATE INDEX idle ON counted (pad(5))", "ANALYZE TABLE counted", "SELECT min(m) FROM counted")
        assert list(ward.found("plain", "unused_indexes")) == ["idle on counted"]
    finally:
        shop.run("SET GLOBAL userstat = OFF")


@both
def test_troubles_and_their_fixes(ward, shops, source):
    for trouble in TROUBLES + OWN_TROUBLES[source]:
        ward.treat(source, shops[source], trouble)
    assert "COMMENT 'it''s \\\\'" in shops[source].run("SHOW CREATE TABLE big")[0][1]


@both
@pytest.mark.parametrize(
    ("held", "wanted"),
    [
        (["BEGIN", "UPDATE note SET body = 'held'"], f'UPDATE note SET body = "{PLANTED}" WHERE id < 0x4711'),
        (["LOCK TABLES note WRITE"], f'UPDATE note SET body = "{PLANTED}" WHERE id < 0x4711'),
        (["BEGIN", "SELECT * FROM note"], f"ALTER TABLE note COMMENT '{PLANTED}'"),
    ],
    ids=["row", "table", "metadata"],
)
def test_the_holder_of_a_lock_is_named_and_holds_up_no_check(ward, shops, source, held, wanted):
    with waiting(shops[source], held, wanted) as waiter:
        head = eventually(lambda: [each for each in ward.found(source, "blocking").values() if each["fix"]])[0]
        assert head["message"].endswith(re.sub(f".{PLANTED}.|0x4711", "?", wanted))
        assert set(ward.skipped(source)) == {"wraparound"}
        shops[source].run(head["fix"])
        waiter.result()


def test_a_holder_that_the_server_does_not_name(ward, shops):
    with waiting(shops["plain"], ["LOCK TABLES note WRITE"], "SELECT * FROM note"):
        assert "holder is not known" in ward.finding("plain", "blocking", "session")["message"]
        assert "performance_schema" in ward.skipped("plain", "blocking")["blocking"]


def test_long_transactions(ward, shops):
    with ExitStack() as stack:
        held = {name: stack.enter_context(holding(shops[name], "BEGIN", "DELETE FROM line")) for name in OWN_TROUBLES}
        for source, connection in held.items():
            name = f"session {connection.thread_id()} "
            finding = ward.finding(source, "long_transactions", name)
            assert re.fullmatch(r"Is idle in a transaction that began \d+ s ago.", finding["message"])
            shops[source].run(finding["fix"])
            eventually(lambda: finding["object"] not in ward.found(source, "long_transactions"))  # noqa: B023


@both
def test_slow_queries_and_a_policy(ward, shops, source):
    shop = shops[source]
    shop.run(f"SELECT sleep(0.15), '{PLANTED}'", "SELECT sleep(0.15) FROM api_key", "CREATE INDEX t ON api_key (id)")
    text = json.dumps(ward.health(source, "slow_queries", "duplicate_indexes"))
    assert all(each in text for each in ("SELECT `sleep` (?) , ?", "FROM `api_key`", "t on api_key"))
    text = json.dumps([ward.health(f"{source}_policy", check) for check in CHECKS])
    assert "`sleep`" in text
    assert not re.search(f"api_key|{PLANTED}", text)


@both
def test_a_login_with_few_rights_passes_nothing_that_it_could_not_see(ward, shops, source):
    answer = ward.health(f"{source}_few")
    assert {"connections"} <= set(answer["passed"]) <= {"connections", "cache"}
    assert [each for each in answer["findings"] if each["check"] != "cache"] == []
    skipped = ward.skipped(f"{source}_few")
    assert skipped["blocking"] == "Needs the PROCESS privilege."
    assert skipped["missing_primary_keys"] == f"Needs SELECT on {shops[source].name}.* to see every table."


@both
def test_the_rights_that_the_manual_names_are_enough(shops, source):
    shop = shops[source]
    login, replicas = f"{shop.name}_watch@'127.0.0.1'", "SLAVE MONITOR" if source == "mariadb" else "REPLICATION CLIENT"
    shop.run(
        f"CREATE USER {login} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT PROCESS, {replicas} ON *.* TO {login}",
        *(f"GRANT SELECT ON {each} TO {login}" for each in ("*", "performance_schema.*", "mysql.innodb_table_stats")),
    )
    printed = run("health", "--conn", shop.conn.replace("//app:", f"//{shop.name}_watch:")).stdout
    assert re.findall("Skipped: .*", printed) == ["Skipped: wraparound. Does not apply to this engine."]


@both
def test_the_session_is_left_as_it_was(ward, source):
    ward.ok("run_statement", source=f"{source}_full", sql="SET lock_wait_timeout = 77")
    ward.health(f"{source}_full")
    answer = ward.ok("run_query", source=f"{source}_full", sql="SELECT @@lock_wait_timeout AS n")
    assert answer["rows"] == [{"n": 77}]


@both
def test_a_role_is_told_only_of_what_it_may_read(shops, source, tmp_path):
    company = Company(shops[source].engine)
    company.database.run("CREATE INDEX by_pay2 ON staff (salary)")
    with closing(Office(tmp_path, company.conn, {name: company.token(name) for name in ("red", "blue")})) as office:
        red, blue = (json.dumps(office.call(name, "db_health")["findings"]) for name in ("red", "blue"))
    assert [name for name in ("digit", "by_pay", "staff", "blue") if name in red] == ["digit"]
    assert "by_pay2" in blue


@both
def test_a_replica_that_is_stopped(ward, shops, source):
    """Its source is the server itself, which the fix then finds out."""
    shop, port = shops[source], shops[source].engine.port
    change, reset = f"CHANGE MASTER 'it' TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}", "SLAVE 'it'"
    if source == "mysql":
        change = f"CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'nobody'"
        reset = "REPLICA"
    shop.run(change)
    try:
        finding = ward.finding(source, "replication", "replication from 127.0.0.1")
        assert (finding["severity"], finding["message"]) == ("critical", "Is stopped.")
        shop.run(finding["fix"])
        eventually(lambda: "error" in ward.finding(source, "replication", "replication")["message"])
    finally:
        shop.run(f"STOP {reset}", f"RESET {reset} ALL")


def test_a_replica_that_lags(ward, shops):
    """The source dates a write two hours back, and a lock on the replica keeps it from being applied."""
    source, replica = shops["mariadb"], shops["plain"]
    replica.run("CREATE DATABASE copied", "CREATE TABLE copied.t (n int PRIMARY KEY)")
    source.run("CREATE DATABASE copied", "CREATE TABLE copied.t (n int PRIMARY KEY)")
    log, position, *_ = source.run("SHOW MASTER STATUS")[0]
    replica.run(
        f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {source.engine.port}, MASTER_USER = 'app',"
        f" MASTER_PASSWORD = '{PASSWORD}', MASTER_LOG_FILE = '{log}', MASTER_LOG_POS = {position}",
        "START SLAVE",
    )
    try:
        with holding(replica, "LOCK TABLES copied.t WRITE"):
            # A logged statement would count the two hours as its own running time.
            backdated = "SET binlog_format = ROW, timestamp = unix_timestamp() - 7200"
            source.run(backdated, "INSERT INTO copied.t VALUES (1)")
            eventually(lambda: "behind" in ward.finding("plain", "replication", "replication")["message"])
            assert ward.finding("plain", "replication", "replication")["severity"] == "critical"
        eventually(lambda: not ward.found("plain", "replication"))
    finally:
        replica.run("STOP SLAVE", "RESET SLAVE ALL", "DROP DATABASE copied")
        source.run("DROP DATABASE copied")


def test_connections(ward, shops):
    shop = shops["mariadb"]
    with ExitStack() as stack:
        cursor = [stack.enter_context(holding(shop)) for _ in range(10)][-1].cursor()
        cursor.execute("SET GLOBAL max_connections = 10")
        stack.callback(cursor.execute, "SET GLOBAL max_connections = 151")
        assert ward.finding("mariadb", "connections", "max_connections")["severity"] == "critical"


def test_innodb_bloat_and_the_cache(ward, shops):
    shop = shops["mariadb"]
    shop.run(*filled("wide", 2000, 7000), *["SELECT sum(m) FROM wide"] * 20)
    assert ward.finding("mariadb", "cache", "innodb_buffer_pool_size")
    ward.treat("mariadb", shop, Trouble("bloat", "wide", "warning", ["DELETE FROM wide"]))
