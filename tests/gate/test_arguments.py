"""What clients and proxies add to a call, which the model cannot avoid."""

import pytest

pytestmark = pytest.mark.engines("sqlite")


def test_a_clients_own_argument_and_a_zero_for_no_limit_are_passed_over(shop, session):
    server = session("--conn", shop.conn, "--mode", "readwrite")
    assert server.ok("list_tables", toolCallId="call_1") == server.ok("list_tables")
    server.fails("invalid_argument", "list_tables", sessionId="1")

    for zero in (0, "0", 0.0):
        assert server.ok("run_query", sql="SELECT * FROM note", max_rows=zero, toolCallId="call_2")["rowCount"] == 5
    assert server.ok("search_schema", query="note", limit=0) == server.ok("search_schema", query="note")
    for wrong in (-1, False):
        server.fails("invalid_argument", "run_query", sql="SELECT 1", max_rows=wrong)

    server.fails("rolled_back", "run_statement", sql="DELETE FROM note", expect_rows=0)
