"""describe_table in the compact format, and for some columns only."""

import json

import pytest

pytestmark = pytest.mark.engines("sqlite", "postgresql")

TABLES = [
    "CREATE TABLE client (id INTEGER PRIMARY KEY)",
    """CREATE TABLE bill (
        id INTEGER NOT NULL PRIMARY KEY, client_id INTEGER REFERENCES client (id) ON DELETE CASCADE,
        total NUMERIC(10,2) NOT NULL DEFAULT 0 CHECK (total >= 0), total_due INTEGER,
        "Kind of" VARCHAR(20) CHECK ("Kind of" <> 'total'), pin INTEGER DEFAULT 4711
    )""",
    "CREATE TABLE line (bill_id INTEGER REFERENCES bill (id))",
    "CREATE UNIQUE INDEX by_total ON bill (client_id, total)",
    "CREATE INDEX by_due ON bill (total_due)",
    "CREATE INDEX large ON bill (client_id) WHERE total > 100",
    "INSERT INTO bill (id, total) VALUES (1, 5), (2, 7)",
]


@pytest.fixture
def serve(engine, session):
    database = engine.empty_database()
    database.run(*TABLES)
    return lambda *arguments: session("--conn", database.conn, *arguments)


def test_compact_gives_a_string_for_each_column_key_and_index(serve):
    server = serve("--mask", "bill.pin")
    found = server.ok("describe_table", table="bill", format="compact")
    assert found["columns"][1:] == [
        "client_id integer",
        "total numeric(10,2) not null default 0",
        "total_due integer",
        '"Kind of" varchar(20)',
        "pin integer masked",
    ]
    assert found["foreignKeys"] == ["client_id -> client(id) on delete cascade"]
    assert found["referencedBy"] == ["line(bill_id)"]
    assert "by_total(client_id,total) unique" in found["indexes"]
    profiled = server.ok("describe_table", table="bill", format="compact", profile=True)
    assert profiled["columns"] == found["columns"]
    assert profiled["profiles"]["total"]["distinct"] == 2
    assert "pin" not in profiled["profiles"]


def test_the_option_sets_the_format_and_a_long_answer_names_the_rest(serve):
    server = serve("--format", "compact", "--max-bytes", 900)
    assert server.ok("describe_table", table="bill", columns="total_due")["columns"] == ["total_due integer"]
    assert server.ok("describe_table", table="line", format="json")["columns"][0]["name"] == "bill_id"
    cut = server.ok("describe_table", table="bill", profile=True)
    assert len(json.dumps(cut, separators=(",", ":"))) <= 900
    assert len(cut["columns"]) + cut["moreColumnCount"] == 6


def test_columns_narrows_the_indexes_keys_and_checks(serve):
    server = serve()
    total = server.ok("describe_table", table="bill", columns="total")
    assert sorted(index["name"] for index in total["indexes"]) == ["by_total", "large"]
    assert (total["foreignKeys"], total["referencedBy"], total["primaryKey"]) == ([], [], ["id"])
    assert [">=" in check for check in total["checks"]] == [True]
    keys = server.ok("describe_table", table="bill", columns="*id")
    assert (len(keys["foreignKeys"]), len(keys["referencedBy"]), "checks" in keys) == (1, 1, False)
