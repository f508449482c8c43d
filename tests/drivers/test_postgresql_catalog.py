"""The catalog of each PostgreSQL that the tests have, natively and through ODBC."""

from contextlib import closing
from functools import cache

import psycopg
import pytest

from dbmcp.settings.modes import Mode
from dbmcp.sources.registry import driver_for, target_for
from tests.engines import ENGINES
from tests.engines.postgresql_versions import VERSIONS
from tests.support.client import Session, run

OLDEST = "postgresql_9_5"
NEWEST = ["postgresql_18", "odbc_postgresql_18"]
PARTITIONING = ["postgresql_12", "postgresql", "pgbouncer", *NEWEST]


def on(*names):
    return pytest.mark.parametrize("postgres", names, indirect=True)


on_all = on(OLDEST, *PARTITIONING)


@pytest.fixture(scope="module")
def _started(start_engine, engine_named):
    return cache(lambda name: engine_named(name) if name in ENGINES else start_engine(VERSIONS[name]))


@pytest.fixture
def postgres(request, _started):
    return _started(request.param)


@pytest.fixture(scope="module")
def _shared(_kept_sessions):
    @cache
    def get(postgres):
        database = postgres.shop()
        _kept_sessions[database.conn] = server = Session("--conn", database.conn, "--mode", "readwrite")
        return database, server

    return get


@pytest.fixture
def database(postgres, _shared):
    """The shop. The tests share it, and each adds tables of its own."""
    return _shared(postgres)[0]


@pytest.fixture
def server(postgres, _shared):
    return _shared(postgres)[1]


def described(server, table, **arguments):
    return server.ok("describe_table", table=table, **arguments)


def profiles(answer):
    return {column["name"]: column["profile"] for column in answer["columns"]}


@on_all
def test_the_shop(server, database):
    assert {"customer", "big_order"} <= {table["name"] for table in server.ok("list_tables")["tables"]}
    orders = described(server, "orders")
    assert orders.pop("sizeBytes") > 0
    orders.pop("rowEstimate", None)
    plain = {"size": None, "nullable": False, "readOnly": False}
    assert orders == {
        "schema": "public",
        "table": "orders",
        "type": "table",
        "columns": [
            plain | {"name": "id", "type": "integer"},
            plain | {"name": "customer_id", "type": "integer"},
            plain | {"name": "total", "type": "numeric", "size": 10, "scale": 2, "nullable": True},
            plain
            | {"name": "status", "type": "character varying", "size": 20, "nullable": True}
            | {"default": "'open'::character varying"},
        ],
        "primaryKey": ["id"],
        "foreignKeys": [{"columns": ["customer_id"], "table": "customer", "references": ["id"], "onDelete": "CASCADE"}],
        "referencedBy": [{"table": "line", "columns": ["order_id"]}],
        "indexes": [{"name": "orders_by_status", "columns": ["status"], "unique": False}],
        "checks": ["total >= 0::numeric"],
    }
    assert "FROM orders" in described(server, "big_order")["definition"]
    assert "orders.customer_id = customer.id" in server.ok("search_schema", query="orders of a customer")["joins"]
    assert "is a superuser" in run("check", "--conn", database.conn).stdout


@on_all
def test_what_is_not_in_force_is_marked(server, database):
    database.run(
        "CREATE TABLE ticket (n int, product_id int, note_id int REFERENCES note, during int4range)",
        "INSERT INTO ticket VALUES (-1, 99), (-1, 99)",
        "ALTER TABLE ticket ADD CHECK (n > 0) NOT VALID, ADD CHECK (n < 9), ADD EXCLUDE USING gist (during WITH &&),"
        " ADD FOREIGN KEY (product_id) REFERENCES product NOT VALID",
        "CREATE FUNCTION wipe() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM digit; RETURN NULL; END'",
        *(f"CREATE TRIGGER {name} AFTER DELETE ON ticket EXECUTE PROCEDURE wipe()" for name in "abcd"),
        "ALTER TABLE ticket DISABLE TRIGGER b, ENABLE REPLICA TRIGGER c, ENABLE ALWAYS TRIGGER d",
    )
    with pytest.raises(psycopg.errors.UniqueViolation):
        database.run("CREATE UNIQUE INDEX CONCURRENTLY failed ON ticket (n)")
    ticket = described(server, "ticket")
    assert ticket["indexes"][0] == {"name": "failed", "columns": ["n"], "unique": True, "valid": False}
    assert ticket["checks"] == [{"definition": "n > 0", "valid": False}, "n < 9"]
    assert {key["table"]: key.get("valid") for key in ticket["foreignKeys"]} == {"note": None, "product": False}
    assert [trigger.get("enabled") for trigger in ticket["triggers"]] == [None, False, False, None]
    assert ticket["exclusions"] == ["EXCLUDE USING gist (during WITH &&)"]


@on(OLDEST, *NEWEST)
def test_a_foreign_key_whose_triggers_are_off_is_marked(server, database):
    database.run(
        "CREATE TABLE team (id int PRIMARY KEY)",
        "CREATE TABLE player (team_id int REFERENCES team)",
        "CREATE TABLE coach (team_id int REFERENCES team)",
        "CREATE TABLE side (id int PRIMARY KEY, rival int REFERENCES side)",
        "ALTER TABLE player DISABLE TRIGGER ALL",
        "ALTER TABLE side DISABLE TRIGGER ALL",
    )
    keys = [described(server, table)["foreignKeys"][0] for table in ("coach", "player", "side")]
    assert [(key.get("valid"), key.get("enforced")) for key in keys] == [(None, None), (False, None), (False, False)]


@on(*NEWEST)
def test_the_constraints_and_columns_of_version_18(server, database):
    database.run(
        "CREATE TABLE rate (room int4range, during daterange, PRIMARY KEY (room, during WITHOUT OVERLAPS))",
        """CREATE TABLE booking (room int4range, stay daterange, nights int NOT NULL CHECK (nights > 0) NOT ENFORCED,
            "Guest" text, hours int GENERATED ALWAYS AS (nights * 24), days int GENERATED ALWAYS AS (nights + 1) STORED,
            note_id int REFERENCES note NOT ENFORCED, FOREIGN KEY (room, PERIOD stay) REFERENCES rate)""",
        'ALTER TABLE booking ADD CONSTRAINT named NOT NULL "Guest" NOT VALID',
    )
    booking = described(server, "booking")
    columns = {column["name"]: column for column in booking["columns"]}
    assert booking["checks"] == [
        {"definition": "nights > 0", "valid": False, "enforced": False},
        {"definition": '"Guest" IS NOT NULL', "valid": False},
    ]
    assert (columns["nights"]["nullable"], columns["Guest"]["nullable"]) == (False, True)
    assert [(columns[name]["generated"], columns[name]["readOnly"]) for name in ("hours", "days")] == [
        ("virtual", True),
        ("stored", True),
    ]
    assert [(key.get("enforced"), key.get("period")) for key in booking["foreignKeys"]] == [(False, None), (None, True)]
    assert described(server, "rate")["exclusions"] == ["PRIMARY KEY (room, during WITHOUT OVERLAPS)"]
    joins = server.ok("search_schema", query="booking rate")["joins"]
    assert "booking.room = rate.room AND booking.stay && rate.during" in joins


@on_all
def test_rows_are_estimated_only_once_they_were_counted(server, database):
    database.run("CREATE TABLE fresh WITH (autovacuum_enabled = off) AS SELECT generate_series(1, 500) n")
    assert "rowEstimate" not in described(server, "fresh")
    database.run("ANALYZE fresh")
    assert described(server, "fresh")["rowEstimate"] == 500


@on(*PARTITIONING)
def test_a_partitioned_table(server, database):
    database.run(
        "CREATE TABLE visit (n int NOT NULL) PARTITION BY RANGE (n)",
        "CREATE TABLE visit_few PARTITION OF visit FOR VALUES FROM (0) TO (10)",
        "CREATE TABLE visit_rest PARTITION OF visit DEFAULT WITH (autovacuum_enabled = off)",
        "INSERT INTO visit SELECT generate_series(1, 5000)",
        "ALTER TABLE ONLY visit ADD PRIMARY KEY (n)",
        "ANALYZE visit_few",
    )
    visit = described(server, "visit")
    assert (visit["partitionKey"], "rowEstimate" in visit) == ("RANGE (n)", False)
    assert visit["indexes"] == [{"name": "visit_pkey", "columns": ["n"], "unique": True, "valid": False}]
    assert "visit_few" not in server.text("list_tables")
    database.run("ANALYZE visit")
    assert described(server, "visit")["rowEstimate"] == 5000


@on_all
def test_a_schemas_comment_is_shown_and_searched(server, database):
    assert "schemaComments" not in server.ok("db_info")
    database.run("CREATE SCHEMA s7", "CREATE TABLE s7.t1 (n int)", "COMMENT ON SCHEMA s7 IS 'Payroll'")
    assert [table["name"] for table in server.ok("search_schema", query="payroll")["tables"]] == ["s7.t1"]
    assert server.ok("db_info")["schemaComments"] == {"s7": "Payroll"}


@on("postgresql")
def test_a_table_with_a_low_oid_has_its_columns(server, database):
    """All of CockroachDB's are below 16384, where PostgreSQL has only its own."""
    database.run(
        "ALTER TABLE information_schema.sql_parts SET SCHEMA public",
        "ALTER TABLE sql_parts ADD PRIMARY KEY (feature_id)",
        "COMMENT ON TABLE sql_parts IS 'Low'",
    )
    assert database.run("SELECT 'sql_parts'::regclass::oid < 16384") == [(True,)]
    table = described(server, "sql_parts")
    assert (table["columns"][0]["name"], table["primaryKey"], table["comment"]) == ("feature_id", ["feature_id"], "Low")


@on(OLDEST)
def test_a_catalog_that_lacks_what_redshifts_lacks(postgres, session):
    """An imitation: PostgreSQL with these names taken out of its catalog. It shows only that they are not used."""
    database = postgres.shop()
    columns = "'convalidated', 'indisvalid', 'tgisinternal', 'enumsortorder'"
    functions = "'unnest', 'pg_my_temp_schema', 'pg_total_relation_size', 'pg_relation_size', 'bernoulli'"
    database.run(
        f"UPDATE pg_attribute SET attname = 'no_' || attname WHERE attname IN ({columns})",
        f"UPDATE pg_proc SET proname = 'no_' || proname WHERE proname IN ({functions})",
        "UPDATE pg_class SET relname = 'no_' || relname WHERE relname IN ('pg_enum', 'pg_roles')",
    )
    orders = described(session("--conn", database.conn), "orders", profile=True)
    assert [column["type"] for column in orders["columns"]] == ["integer", "integer", "numeric", "character varying"]
    assert (orders["primaryKey"], orders["foreignKeys"][0]["table"], orders["sampledRows"]) == (["id"], "customer", 3)
    assert (orders["indexes"], "sizeBytes" in orders) == ([], False)


@on(OLDEST, "postgresql", "pgbouncer", "odbc_postgresql_18")
def test_a_byte_that_is_not_utf8_shows_as_a_replacement_character(postgres, session):
    postgres.create_unchecked("unchecked")
    script = """
        CREATE SCHEMA "sé"; COMMENT ON SCHEMA "sé" IS 'Ventes é';
        ALTER DATABASE unchecked SET search_path = public, "sé";
        CREATE TYPE "humeuré" AS ENUM ('gai', 'fâché');
        CREATE TABLE menu (id int PRIMARY KEY, "entrée" text DEFAULT 'pâté' CHECK ("entrée" <> 'é'), mood "humeuré");
        COMMENT ON TABLE menu IS 'Café dishes'; CREATE INDEX "ié" ON menu ("entrée") WHERE "entrée" > 'é';
        CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; /* é */ END';
        CREATE TRIGGER "té" AFTER DELETE ON menu EXECUTE PROCEDURE f();
        CREATE VIEW carte AS SELECT 'é'::text AS e; CREATE TABLE "sé"."café" (n int DEFAULT 7);
    """
    with postgres.connect("unchecked") as connection:
        connection.execute(script.encode("latin-1") + 'CREATE TABLE "blå" (n int DEFAULT 8)'.encode())
    conn = postgres.create("template_of_conn").replace("template_of_conn", "unchecked")
    server = session("--conn", conn)
    assert [table["name"] for table in server.ok("list_tables")["tables"]] == ["blå", "carte", "menu", "caf\ufffd"]
    assert server.ok("db_info")["schemaComments"] == {"s\ufffd": "Ventes \ufffd"}
    assert server.ok("search_schema", query="dishes")["tables"][0]["comment"] == "Caf\ufffd dishes"
    menu = described(server, "menu")
    _, dish, mood = menu["columns"]
    assert (dish["name"], dish["default"]) == ("entr\ufffde", "'p\ufffdt\ufffd'::text")
    assert (mood["type"], mood["values"]) == ('"humeur\ufffd"', ["gai", "f\ufffdch\ufffd"])
    assert (menu["indexes"][0]["name"], menu["triggers"][0]["name"]) == ("i\ufffd", "t\ufffd")
    assert menu["checks"] == ["\"entr\ufffde\" <> '\ufffd'::text"]
    assert "'\ufffd'" in described(server, "carte")["definition"]
    assert [described(server, name)["columns"][0]["default"] for name in ("caf\ufffd", "blå")] == ["7", "8"]
    assert '"s\ufffd"' in run("check", "--conn", conn).stdout
    if postgres.driver_id == "PG":
        assert described(session("--conn", f"{conn}?client_encoding=LATIN1"), "café")["columns"][0]["default"] == "7"


def assert_spread(answer, lowest, highest):
    """The first and the last fiftieth of the rows both show."""
    found, margin = profiles(answer)["id"], (highest - lowest) / 50
    assert (answer.get("sample"), answer["sampledRows"]) == ("spread over the table", 10_000)
    assert lowest <= found["min"] < lowest + margin
    assert highest - margin < found["max"] <= highest
    assert found["common"] == []


@on(OLDEST, "pgbouncer", *NEWEST)
def test_a_profile_is_spread_over_a_large_table_or_view(server, database):
    database.run(
        "CREATE TABLE reading AS SELECT id, id / 200001 AS era FROM generate_series(1, 600000) id",
        "CREATE VIEW late_reading AS SELECT * FROM reading WHERE id > 300000",
    )
    answer = described(server, "reading", profile=True)
    assert_spread(answer, 1, 600_000)
    assert sorted(profiles(answer)["era"]["common"]) == [0, 1, 2]
    assert_spread(described(server, "late_reading", profile=True), 300_001, 600_000)
    database.run("ANALYZE reading", "DELETE FROM reading WHERE id % 1000 > 0")
    answer = described(server, "reading", profile=True)
    assert (answer["sampledRows"], "sample" in answer) == (600, False)


@on("postgresql_12")
def test_a_profile_is_spread_over_partitions_and_over_what_a_login_may_see(database, session):
    database.run(
        'CREATE TABLE "Sale" (id int, email text) PARTITION BY RANGE (id)',
        'CREATE TABLE sale_early PARTITION OF "Sale" FOR VALUES FROM (0) TO (100000)',
        'CREATE TABLE sale_late PARTITION OF "Sale" DEFAULT',
        """INSERT INTO "Sale" SELECT id, repeat('x', 100) FROM generate_series(1, 200000) id""",
        "CREATE ROLE tenant LOGIN",
        'GRANT SELECT (id) ON "Sale" TO tenant',
        'CREATE POLICY own ON "Sale" USING (id BETWEEN 90000 AND 110000)',
        'ALTER TABLE "Sale" ENABLE ROW LEVEL SECURITY',
    )
    masking = session("--conn", database.conn, "--mask", "*.email")
    answer = described(masking, "Sale", profile=True)
    assert "profile" not in answer["columns"].pop()
    assert_spread(answer, 1, 200_000)
    tenant = session("--conn", database.conn.replace("//postgres:", "//tenant:"))
    assert_spread(described(tenant, "Sale", profile=True, columns="id"), 90_000, 110_000)
    assert "permission denied" in described(tenant, "Sale", profile=True)["warning"]


NAME_CHANGES = [
    "CREATE TABLE extra (n int)",
    "ALTER TABLE extra RENAME TO more",
    "CREATE TABLE heir (n int)",
    "ALTER TABLE heir INHERIT more",
    "ALTER TABLE heir NO INHERIT more",
    "DROP TABLE heir; CREATE VIEW heir AS SELECT 1 AS n",
    "CREATE SCHEMA own",
    "ALTER TABLE more SET SCHEMA own",
    "GRANT USAGE ON SCHEMA own TO {role}_group",
    "ALTER SCHEMA own RENAME TO {role}",
    "GRANT {role}_group TO {role}",  # This alone puts the schema on the search path.
    "REVOKE {role}_group FROM {role}",
    "GRANT SELECT ON note TO {role}",
    "DROP VIEW heir",
]
OTHER_CHANGES = [
    "ALTER TABLE note RENAME body TO words",
    "ALTER TABLE note ALTER words TYPE varchar(300)",
    "ALTER TABLE note ALTER words SET NOT NULL",
    "GRANT UPDATE (words) ON note TO {role}",
    "CREATE TYPE mood AS ENUM ('glad'); ALTER TABLE note ADD mood mood",
    "ALTER TYPE mood ADD VALUE 'sad'",
    "ALTER TYPE mood RENAME TO temper",
    "ALTER TABLE note DROP mood",
    "COMMENT ON TABLE note IS 'a'",
    "COMMENT ON TABLE note IS 'b'",
    "COMMENT ON COLUMN note.id IS 'a'; COMMENT ON TABLE note IS NULL",
    "COMMENT ON SCHEMA public IS 'a'",
    "ALTER TABLE note ADD CONSTRAINT k FOREIGN KEY (id) REFERENCES digit NOT VALID",
    "ALTER TABLE note VALIDATE CONSTRAINT k",
    "ALTER TABLE note DISABLE TRIGGER ALL",
    "ALTER TABLE digit DISABLE TRIGGER ALL",
    "ALTER TABLE note DROP CONSTRAINT note_pkey",
]


@on(*NEWEST)
def test_the_catalogs_version_follows_every_change_and_nothing_else(postgres):
    database = postgres.shop()
    role = database.name
    database.run(f"CREATE ROLE {role} LOGIN", f"CREATE ROLE {role}_group")
    conn = database.conn.replace("//postgres:", f"//{role}:").replace("UID=postgres", f"UID={role}")
    driver = driver_for(target_for(conn), trusted=True)
    with closing(driver.connect(Mode.READONLY, 10_000)) as connection, postgres.connect(database.name) as other:

        def changed_by(statement):
            before = versions()
            other.execute(statement.format(role=role))
            return [old != new for old, new in zip(before, versions(), strict=True)]

        def versions():
            with connection.reading(30_000):
                return [connection.catalog_version(names_only=names_only) for names_only in (True, False)]

        for statement in NAME_CHANGES:
            assert changed_by(statement) == [True, True], statement
        for statement in OTHER_CHANGES:
            assert changed_by(statement)[1], statement
        for statement in ("DELETE FROM line", "VACUUM ANALYZE line", "CREATE TEMP TABLE t (n int PRIMARY KEY)"):
            assert changed_by(statement) == [False, False], statement


@on("postgresql_18")
def test_a_misspelt_name_reads_the_catalog_again_only_if_it_changed(postgres, session):
    database = postgres.shop()
    database.run(f"ALTER DATABASE {database.name} SET log_statement = 'all'")
    server = session("--conn", database.conn)

    def readings():
        return (postgres.folder / "daemon.log").read_text(errors="replace").count("SELECT inhrelid, inhparent")

    server.ok("list_tables")
    before = readings()
    assert "customer" in server.fails("not_available", "describe_table", table="custmer")["hint"]
    assert "customer" in server.fails("sql_error", "run_query", sql="SELECT * FROM custmer")["hint"]
    assert "country" in server.fails("sql_error", "run_query", sql="SELECT contry FROM customer")["hint"]
    assert server.ok("search_schema", query="zebra")["tables"] == []
    assert readings() == before
    database.run("CREATE TABLE custmer (n int)")
    assert (described(server, "custmer")["table"], readings()) == ("custmer", before + 1)


@on("postgresql_18")
def test_a_hint_finds_the_name_among_many(postgres, session):
    database = postgres.empty_database()
    names = [f"{word}_{n}" for word in ("customer_order", "custom_rate", "invoice") for n in range(200)]
    database.run(";".join(f"CREATE TABLE {name} ()" for name in [*names, '"Customer"']))
    server = session("--conn", database.conn)
    for typed, meant in (("custmer", '"Customer"'), ("INVOCE_177", "invoice_177"), ("customerorder_9", "order_9 ")):
        assert meant in server.fails("not_available", "describe_table", table=typed)["hint"].replace("?", " ")
