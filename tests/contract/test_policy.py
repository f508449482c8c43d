import json

import pytest

from tests.support.client import folded
from tests.support.engine import PLANTED

POLICY = ("--mode", "readwrite", "--deny-tables", "api_*", "--mask", "Customer.Email")


def test_a_hidden_table_is_in_no_list_key_or_hint(serve):
    server = serve(*POLICY)
    answers = [
        server.ok("list_tables"),
        server.ok("describe_table", table="product"),
        server.ok("search_schema", query="api key secret product"),
        server.fails("not_available", "describe_table", table="api_kex")["hint"],
        server.call("run_statement", sql="DELETE FROM product WHERE id = 1", dry_run=True),
        server.read("db://schema/overview"),
        list(server.resources()),
    ]
    assert "api_key" not in json.dumps(answers).lower()


def test_a_hidden_table_answers_as_one_that_does_not_exist(serve):
    for tool, argument, text in (
        ("describe_table", "table", "{}"),
        ("run_query", "sql", "SELECT * FROM {}"),
        ("run_query", "sql", "SELECT id FROM note WHERE id IN (SELECT id FROM {} k)"),
        ("run_query", "sql", "WITH k AS (SELECT id FROM {}) SELECT * FROM k"),
        ("run_statement", "sql", "DELETE FROM {}"),
        ("run_statement", "sql", "INSERT INTO note SELECT id + 50, 'x' FROM {}"),
    ):
        hidden, absent = (
            serve(*POLICY).fails("not_available", tool, **{argument: text.format(name)})
            for name in ("API_key", "API_kez")
        )
        assert json.dumps(hidden).replace("API_key", "API_kez") == json.dumps(absent)


def test_a_with_item_may_shadow_a_hidden_table(serve):
    assert serve(*POLICY).rows("WITH api_key AS (SELECT id FROM note WHERE id = 2) SELECT * FROM api_key") == [[2]]


def test_a_masked_column_may_be_selected_bare(serve):
    server = serve(*POLICY)
    assert server.rows("SELECT * FROM customer WHERE id = 1") == [[1, "Ada", "***", "NO"]]
    for sql in (
        "SELECT id, email AS e FROM customer WHERE id = 1",
        "SELECT t.id, t.e FROM (SELECT id, email AS e FROM customer) t WHERE t.id = 1 ORDER BY 1",
        "WITH c AS (SELECT * FROM customer) SELECT id, email FROM c WHERE id = 1",
        "SELECT o.id, (SELECT email FROM customer c WHERE c.id = o.customer_id) AS e FROM orders o WHERE o.id = 1",
        "SELECT id, title FROM product WHERE id = 0 UNION ALL SELECT id, email FROM customer WHERE id = 1",
    ):
        assert server.rows(sql) == [[1, "***"]], sql


def test_other_columns_may_be_sorted_by_their_aliases(serve):
    for sql in (
        "WITH c AS (SELECT * FROM customer) SELECT country, count(*) AS n FROM c GROUP BY country ORDER BY n DESC",
        "SELECT c.email AS e, o.total AS amount FROM customer c JOIN orders o ON o.customer_id = c.id ORDER BY amount",
        "SELECT customer.name AS customer FROM customer ORDER BY customer",
    ):
        assert PLANTED not in str(serve(*POLICY).ok("run_query", sql=sql))


def test_a_with_item_does_not_stand_in_for_the_table_to_be_written(serve):
    for sql in (
        "WITH api_key AS (SELECT id FROM note) DELETE FROM api_key",
        "WITH customer AS (SELECT id FROM note) UPDATE customer SET name = email",
    ):
        serve(*POLICY).fails("refused", "run_statement", sql=sql)


def test_any_other_use_of_a_masked_column_is_refused(serve, shop):
    before = shop.snapshot()
    for sql in (
        "SELECT upper(email) FROM customer",
        "SELECT id FROM customer WHERE email LIKE 'p%'",
        "SELECT id FROM customer ORDER BY email",
        "SELECT id, email FROM customer ORDER BY 2",
        "SELECT email AS e FROM customer ORDER BY e",
        "SELECT count(*) FROM customer GROUP BY email",
        "SELECT DISTINCT email FROM customer",
        "SELECT n.id FROM note n JOIN customer c ON c.email = n.body",
        "SELECT email FROM customer UNION SELECT body FROM note",
        "SELECT id FROM note WHERE body IN (SELECT email FROM customer)",
        "SELECT lower(e) FROM (SELECT email AS e FROM customer) t",
        "INSERT INTO note SELECT id + 50, email FROM customer",
        "UPDATE customer SET name = email",
        "DELETE FROM customer WHERE email > 'a'",
    ):
        serve(*POLICY).fails("refused", "run_statement", sql=sql)
    assert shop.snapshot() == before


def test_a_masked_value_is_in_no_profile_sample_preview_or_error(serve):
    server = serve(*POLICY)
    described = folded(server.ok("describe_table", table="customer", profile=True))
    assert ["profile" in column for column in described["columns"]] == [True, True, False, True]
    preview = folded(server.ok("run_statement", sql="UPDATE customer SET country = 'DK' WHERE id = 3", dry_run=True))
    assert preview["changes"][0]["after"]["email"] == "***"
    error = server.fails("sql_error", "run_statement", sql="UPDATE customer SET name = NULL WHERE id = 3")
    assert PLANTED not in json.dumps([described, preview, error, server.read("db://table/customer")])


def test_the_system_catalog_is_closed(serve):
    for table in ("information_schema.tables", "sqlite_master", "pg_class", "rdb$relations", "all_tables"):
        assert serve(*POLICY).call("run_query", sql=f"SELECT * FROM {table}")["error"] in ("refused", "not_available")


def test_only_allowed_tables_are_shown(serve):
    server = serve("--allow-tables", "orders, LINE")
    assert sorted(table["name"].lower() for table in server.ok("list_tables")["tables"]) == ["line", "orders"]
    assert server.ok("describe_table", table="orders")["foreignKeys"] == []
    server.fails("not_available", "run_query", sql="SELECT * FROM orders o JOIN customer c ON c.id = o.customer_id")


RARE_SYNTAX = {
    "postgresql": "SELECT @ -1 AS a, {} FROM {}",
    "mariadb": "SELECT 1 AS a, {} FROM {} LIMIT ROWS EXAMINED 1000",
}


@pytest.mark.engines("postgresql", "mariadb")
def test_a_read_that_sqlglot_cannot_parse_runs_if_it_comes_near_nothing_secret(serve, engine):
    server, form = serve(*POLICY), RARE_SYNTAX[engine.name]
    assert server.rows(form.format("max(n.id)", "note n")) == [[1, 5]]
    assert server.rows("WITH w AS (SELECT id FROM note) " + form.format("max(id)", "w")) == [[1, 5]]
    others = ("customer", "api_key", "absent", "note, (api_key)", "information_schema.tables", "note, other.note")
    for tables in others:
        assert "rare syntax" in server.fails("refused", "run_query", sql=form.format("count(*)", tables))["message"]


@pytest.mark.engines("sqlite", "mariadb")
def test_a_table_with_nothing_to_hide_can_be_described_in_sql(serve, engine):
    server = serve("--deny-tables", "product", "--mask", "customer.email")
    form = "PRAGMA foreign_key_list({})" if engine.name == "sqlite" else "SHOW CREATE TABLE {}"
    assert "customer" in str(server.rows(form.format("orders")))
    server.fails("not_available", "run_query", sql=form.format("product"))
    for table in ("customer", "line", "big_order"):
        server.fails("refused", "run_query", sql=form.format(table))


@pytest.mark.engines("sqlite")
def test_a_long_list_is_checked_beside_a_masked_column(serve):
    server, values = serve(*POLICY), ", ".join(map(str, range(3, 3000)))
    assert server.rows(f"SELECT id, email FROM customer WHERE id IN ({values})") == [[3, "***"]]
    for condition in (f"id IN ({values}, email)", f"id IN ({values}, length(email), 1)", f"email IN ({values})"):
        server.fails("refused", "run_query", sql=f"SELECT id FROM customer WHERE {condition}")


@pytest.mark.engines("sqlite")
def test_the_deadline_holds_while_a_long_statement_is_judged(serve):
    """It would be refused at its end, so a time-out shows that the call did not wait for the verdict."""
    sums = ", ".join(f"id + {number}" for number in range(70_000))
    server = serve(*POLICY, "--timeout", "200")
    server.fails("timeout", "run_query", sql=f"SELECT id FROM customer WHERE id IN ({sums}) AND email = 'a'")
