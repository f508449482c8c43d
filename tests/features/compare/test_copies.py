"""A database does not differ from its copy, however that was made."""

import pytest

from tests.features.objects.schemas import OLD_POSTGRESQL, POSTGRESQL, SCHEMAS
from tests.support.schemas import restored

SOURCES = {"source": "old", "other": "new"}
# PostgreSQL words each of these otherwise once it has read its own dump, or in another version.
REWORDED = [
    "CREATE TABLE ticket_row (id serial PRIMARY KEY, state varchar(9) CHECK (state IN ('a', 'b')), n int,"
    " day date DEFAULT CURRENT_DATE, at timestamptz DEFAULT CURRENT_TIMESTAMP, who text DEFAULT CURRENT_USER,"
    " CHECK (n BETWEEN 1 AND 5 AND id > 0), UNIQUE (id, n), FOREIGN KEY (id, n) REFERENCES ticket_row (id, n))",
    "CREATE INDEX ON ticket_row (n) WHERE state NOT IN ('a', 'c')",
    "CREATE VIEW one_table AS SELECT id, trim(state) AS s FROM ticket_row t WHERE n IN (SELECT id FROM parent)",
    "CREATE VIEW branches AS SELECT 'a'::text AS x, 1 AS y UNION SELECT 'b', 2 UNION SELECT NULL, n FROM ticket_row",
    "CREATE DOMAIN grade AS varchar(2) CHECK (VALUE IN ('a', 'b'))",
    "GRANT ALL ON ticket_row TO PUBLIC",
    "REVOKE ALL ON FUNCTION peek() FROM PUBLIC",
    "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC",
]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def filled(engine, statements):
    database = engine.empty_database()
    database.run(*statements)
    return database


@pytest.mark.parametrize("name", ["postgresql", "mariadb", "sqlite", "duckdb", slow("firebird"), slow("mysql")])
def test_a_restored_dump_is_the_same(any_engine, comparing, name):
    engine = any_engine(name)
    database = filled(engine, SCHEMAS[name].statements + (REWORDED if name == "postgresql" else []))
    copy = restored(database, engine)
    if name == "mysql":  # MariaDB's dump program cannot list MySQL's routines.
        copy.run(*(each for each in SCHEMAS[name].statements if each.split()[1] in ("FUNCTION", "PROCEDURE")))
    if name == "duckdb":  # Its export leaves these out.
        copy.run(*(each for each in SCHEMAS[name].statements if each.startswith(("COMMENT", "CREATE TRIGGER"))))
    server = comparing(database, copy)
    answer = server.ok("compare_schemas", **SOURCES)
    assert (answer["differences"], answer.get("warning")) == ([], None)
    copy.run("ALTER TABLE vault ADD more INTEGER")
    assert [each["name"].lower() for each in server.ok("compare_schemas", **SOURCES)["differences"]] == ["vault.more"]


@pytest.mark.slow
@pytest.mark.parametrize(("old", "schema"), [("postgresql_9_5", OLD_POSTGRESQL), ("postgresql_12", POSTGRESQL)])
def test_so_is_one_on_a_newer_server(any_engine, comparing, old, schema):
    newest = any_engine("postgresql_18")
    statements = [each.replace("citext", "text") for each in schema.statements if "EXTENSION" not in each] + REWORDED
    database = filled(any_engine(old), statements)
    for copy in (restored(database, newest), filled(newest, statements)):
        assert comparing(database, copy).ok("compare_schemas", **SOURCES)["differences"] == []


@pytest.mark.engines("postgresql", "odbc_postgresql", "generic", "mariadb", "mysql", "sqlite", "duckdb", "firebird")
def test_the_order_of_columns_and_the_names_that_an_engine_makes_up_mean_nothing(engine, comparing):
    items = ["a INTEGER NOT NULL", "b VARCHAR(9) UNIQUE", "c INTEGER"]
    rules = [
        "CHECK (a > c)",
        "CHECK (a + c < 9)",
        "FOREIGN KEY (a) REFERENCES p (id)",
        "FOREIGN KEY (c) REFERENCES p (id)",
    ]
    parent = "CREATE TABLE p (id INTEGER NOT NULL PRIMARY KEY)"
    old = filled(engine, [parent, f"CREATE TABLE t ({', '.join(items + rules)})"])
    new = filled(engine, [parent, f"create table t (\n{' , '.join(items[::-1] + rules[::-1])})"])
    assert comparing(old, new).ok("compare_schemas", **SOURCES)["differences"] == []
