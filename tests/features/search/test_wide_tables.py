"""Which columns of a wide table a search shows."""

import pytest

from tests.support import invoicing

pytestmark = pytest.mark.engines("sqlite")


@pytest.fixture
def database(engine):
    database = engine.empty_database()
    database.run(*invoicing.SCHEMA)
    return database


def shown(server, query):
    tables = server.ok("search_schema", query=query)["tables"]
    return {table["name"].removeprefix("main."): {column.split()[0] for column in table["columns"]} for table in tables}


def test_what_a_query_needs_comes_before_what_shares_a_word(database, session):
    server = session("--conn", database.conn)
    found = shown(server, "which customers have unpaid invoices")
    assert found["customers"] >= {"id", "name", "deleted_at", "created_at"}
    assert found["invoices"] >= {"customer_id", "number", "payment_status", "total_amount_cents", "issuing_date"}
    assert not found["customers"] & {"invoice_grace_period", "skip_invoice_custom_sections", "logo_url"}
    assert "invoice_grace_period" in shown(server, "customers whose invoices have a grace period")["customers"]


def test_the_most_used_columns_are_shown(database, session, tmp_path):
    (tmp_path / "history.sql").write_text("SELECT slug, phone FROM customers JOIN invoices ON file = url")
    found = shown(session("--conn", database.conn, "--history", tmp_path / "history.sql"), "customers")
    assert found["customers"] >= {"slug", "phone", "url"}
    assert "file" in found["invoices"]
