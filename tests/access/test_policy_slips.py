"""An entry of the policy that matches nothing closes the table that it was meant for."""

import json

import pytest

from tests.support.client import run
from tests.support.engine import PLANTED


def firm(engine):
    database = engine.empty_database()
    database.run(
        "CREATE TABLE customers (id INT, email VARCHAR(90) UNIQUE)",
        "CREATE TABLE logins (who VARCHAR(90), FOREIGN KEY (who) REFERENCES customers (email))",
        "CREATE TABLE salaries (amount VARCHAR(90))",
        "CREATE TABLE orders (id INT)",
        "CREATE VIEW mailing AS SELECT email FROM customers",
        f"INSERT INTO customers VALUES (1, '{PLANTED}')",
        f"INSERT INTO logins VALUES ('{PLANTED}')",
        f"INSERT INTO salaries VALUES ('{PLANTED}')",
    )
    return database


def why_closed(server, table, **arguments):
    answer = server.fails("not_available", "run_query", sql=f"SELECT * FROM {table}", **arguments)
    assert "is closed" in answer["message"]
    return answer["hint"]


@pytest.mark.engines("sqlite", "postgresql", "mariadb", "duckdb")
def test_a_slip_closes_its_table_and_the_error_gives_the_nearest_name(engine, session):
    database = firm(engine)
    policy = ("--conn", database.conn, "--mask", "customers.e_mail", "--deny-tables", "salarys,unheard_of,order_*")
    server = session(*policy)
    assert "customers.email?" in why_closed(server, "customers")
    assert "customers.email?" in why_closed(server, "mailing")
    assert "salaries?" in why_closed(server, "salaries")
    assert server.rows("SELECT who FROM logins") == [["***"]]
    assert server.rows("SELECT * FROM orders") == []
    assert "is closed" in server.fails("not_available", "describe_table", table="customers", profile=True)["message"]
    assert PLANTED not in server.text("search_schema", query="customers salaries", value="planted")


@pytest.mark.engines("sqlite")
def test_check_says_what_a_slip_in_a_tables_name_has_closed(engine):
    report = run("check", "--conn", firm(engine).conn, "--mask", "custmer.email").stdout
    assert "The table customers is closed, as --mask custmer.email matches nothing." in report


@pytest.mark.engines("sqlite", "postgresql", "mariadb")
def test_a_migration_that_renames_what_an_entry_names_closes_it_at_once(engine, session):
    database = firm(engine)
    database.run("DROP VIEW mailing")
    server = session("--conn", database.conn, "--mask", "customers.email", "--deny-tables", "salaries")
    assert server.rows("SELECT * FROM customers") == [[1, "***"]]
    database.run("ALTER TABLE customers RENAME COLUMN email TO email_address", "ALTER TABLE salaries RENAME TO pay")
    assert "customers.email_address?" in why_closed(server, "customers")
    assert "pay?" in why_closed(server, "pay")
    database.run("ALTER TABLE customers RENAME COLUMN email_address TO email")
    assert server.rows("SELECT * FROM customers") == [[1, "***"]]


@pytest.mark.engines("sqlite")
def test_an_entry_that_another_source_matches_is_no_slip(engine, session, tmp_path):
    first, second, third = firm(engine), engine.empty_database(), firm(engine)
    second.run("CREATE TABLE customers (id INT)", "CREATE TABLE salary (id INT)")
    sources = {"first": first, "second": second, "third": third}
    config = tmp_path / "dbmcp.yaml"
    documents = [{"kind": "source", "name": name, "conn": each.conn} for name, each in sources.items()]
    config.write_text("\n---\n".join(map(json.dumps, documents)))
    server = session("--config", config, "--mask", "customers.email", "--deny-tables", "salaries")
    server.ok("run_query", source="second", sql="SELECT * FROM customers, salary")
    server.ok("run_query", source="third", sql="SELECT * FROM customers")
    third.run("ALTER TABLE customers RENAME COLUMN email TO mail")
    assert "customers.mail?" in why_closed(server, "customers", source="third")


def test_a_slip_closes_a_data_file(session, tmp_path):
    for name in ("people", "wages", "towns"):
        (tmp_path / f"{name}.csv").write_text(f"id,email\n1,{PLANTED}\n")
    server = session("--conn", tmp_path, "--mask", "people.e_mail", "--deny-tables", "wage")
    assert "people.email?" in why_closed(server, "people")
    assert "wages?" in why_closed(server, "wages")
    assert server.rows("SELECT id FROM towns") == [[1]]


@pytest.mark.engines("sqlite")
@pytest.mark.parametrize(
    "entry", [("--deny-tables", "customers.email"), ("--mask", "customers.email;salaries.amount")], ids=" ".join
)
def test_an_entry_in_the_wrong_form_closes_the_table_that_it_names(engine, session, entry):
    server = session("--conn", firm(engine).conn, *entry)
    why_closed(server, "customers")
    server.ok("run_query", sql="SELECT * FROM orders")


@pytest.mark.engines("sqlite")
def test_a_name_that_only_shares_letters_with_a_table_closes_nothing(engine, session):
    server = session("--conn", firm(engine).conn, "--deny-tables", "users")
    server.ok("run_query", sql="SELECT * FROM customers")
