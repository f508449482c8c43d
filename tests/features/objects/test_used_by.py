"""describe_table's used_by."""

import json

import pytest

from tests.support.client import folded


def users(answer):
    return {(each["type"], each["name"]): each["columns"] for each in folded(answer)["usedby"]}


@pytest.mark.engines("postgresql", "mariadb", "mysql", "sqlite", "duckdb", "firebird", "odbc_postgresql", "generic")
def test_it_names_the_views_indexes_and_constraints_of_a_table_or_a_column(serve):
    server = serve()
    every = users(server.ok("describe_table", table="orders", used_by=True))
    assert every["view", "big_order"] == ["id", "total"]
    assert every["index", "orders_by_status"] == ["status"]
    keys = sorted(columns for (kind, _), columns in every.items() if kind == "foreign key")
    assert keys == [["customer_id"], ["id"]]
    narrowed = users(server.ok("describe_table", table="orders", columns="total", used_by=True))
    assert sorted((kind, columns) for (kind, _), columns in narrowed.items()) == [
        ("check", ["total"]),
        ("view", ["total"]),
    ]
    assert "usedBy" not in server.ok("describe_table", table="orders")


@pytest.mark.engines("postgresql")
def test_it_reads_routines_triggers_and_policies_and_keeps_hidden_tables_out(engine, session):
    database = engine.shop()
    database.run(
        "CREATE FUNCTION titles() RETURNS SETOF text LANGUAGE sql AS 'SELECT p.title::text FROM product p'",
        "CREATE FUNCTION tidy() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.title := 1; RETURN NEW; END'",
        "CREATE TRIGGER tidy BEFORE INSERT ON product FOR EACH ROW EXECUTE FUNCTION tidy()",
        "CREATE POLICY lamps ON product USING (title = 'Lamp')",
        "CREATE POLICY known ON note USING (id IN (SELECT id FROM product))",
        "CREATE VIEW keyed AS SELECT title FROM product JOIN api_key ON product_id = product.id",
    )
    answer = session("--conn", database.conn).ok("describe_table", table="product", columns="title", used_by=True)
    using_title = {("function", "titles"), ("function", "tidy"), ("trigger", "tidy"), ("policy", "lamps")}
    assert users(answer).keys() == using_title | {("view", "keyed")}
    guarded = session("--conn", database.conn, "--deny-tables", "api_key")
    answer = guarded.ok("describe_table", table="product", used_by=True)
    assert users(answer)["policy", "note.known"] == ["id"]
    assert not [word for word in ("api_key", "keyed") if word in json.dumps(answer)]


@pytest.mark.engines("mariadb")
def test_an_empty_list_is_given_only_if_it_is_certain(engine, session):
    database = engine.shop()
    login = f"{database.name}@'127.0.0.1'"
    database.run(f"CREATE USER {login} IDENTIFIED BY 'pw'", f"GRANT SELECT ON {database.name}.* TO {login}")
    narrow = session("--conn", f"mysql://{database.name}:pw@127.0.0.1:{engine.port}/{database.name}")
    answer = narrow.ok("describe_table", table="note", columns="body", used_by=True)
    assert "usedBy" not in answer
    assert "may not read" in answer["usedByUnknown"]
    assert (
        session("--conn", database.conn).ok("describe_table", table="note", columns="body", used_by=True)["usedBy"]
        == []
    )
