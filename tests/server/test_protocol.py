"""What clients see of the tools, and the deferred start."""

import json

import pytest
from mcp import types

from tests.support.bare import BareClient, modern_meta
from tests.support.client import DBMCP, ERAS, Session, environment, eventually

READING = [
    "db_info",
    "list_tables",
    "describe_table",
    "search_schema",
    "run_query",
    "query_results",
    "show_result",
    "db_health",
    "advise_indexes",
]
DOCUMENTS = ["list_collections", "describe_collection", "find", "aggregate", "count"]


@pytest.fixture(scope="module", params=ERAS)
def demo(request):
    with Session("--demo", era=request.param) as server:
        yield server


def test_readonly_has_the_tools_that_read(demo):
    assert list(demo.tools()) == READING


def test_schemas_suit_every_client(session, tmp_path):
    tools = session("--export-dir", tmp_path).tools()
    assert list(tools) == [*READING, "run_statement", "load_rows", "export_query", *DOCUMENTS, "connect"]
    for name, tool in tools.items():
        assert tool.input_schema.keys() <= {"type", "properties", "required"}
        for schema in tool.input_schema["properties"].values():
            assert schema["type"] in ("string", "integer", "boolean")
            assert schema.keys() <= {"type", "description", "enum", "default"}
        assert tool.annotations.read_only_hint == (
            name not in ("run_statement", "load_rows", "export_query", "show_result", "connect")
        )
        assert tool.annotations.destructive_hint == (name in ("run_statement", "load_rows", "connect"))


def test_arguments_as_strings_and_nulls_are_understood(demo):
    answer = demo.ok(
        "run_query",
        sql="SELECT id FROM orders WHERE id > :id",
        params='{"id": 1}',
        max_rows="2",
        offset=None,
        format="Compact",
        explain="false",
    )
    assert answer["rows"] == [[2], [3]]


@pytest.mark.parametrize(
    ("tool", "arguments", "named"),
    [
        ("run_query", {"query": "SELECT 1"}, "sql"),
        ("run_query", {}, "sql"),
        ("run_query", {"sql": ["SELECT 1"]}, "sql"),
        ("run_query", {"sql": "SELECT 1", "maxRows": 1}, "max_rows"),
        ("run_query", {"sql": "SELECT 1", "max_rows": "many"}, "integer"),
        ("run_query", {"sql": "SELECT 1", "offset": -1}, "at least 0"),
        ("run_query", {"sql": "SELECT 1", "params": "[1]"}, "object"),
        ("run_query", {"sql": "SELECT :a", "params": '{"a": "\\ud800"}'}, "Unicode"),
        ("run_query", {"sql": "SELECT 1", "format": "csv"}, "compact"),
        ("run_qeury", {}, "run_query"),
        ("connect", {"connection_string": "other.db"}, "no tool connect"),
        ("find", {"collection": "orders"}, "run_query"),
    ],
)
def test_a_wrong_argument_is_named(demo, tool, arguments, named):
    error = demo.fails("invalid_argument", tool, **arguments)
    assert named in error["message"] + error["hint"]


def test_one_vast_row_is_cut(demo):
    text = demo.text("run_query", sql="SELECT 7 AS id, printf('%.*c', 90000, 'é') AS long, zeroblob(5000) AS data")
    answer = json.loads(text)
    assert len(text.encode()) <= 40_000
    assert (answer["cut"], answer["rows"][0]["id"]) == (["long"], 7)
    assert (answer["rows"][0]["data"]["bytes"], answer["rows"][0]["data"]["truncated"]) == (5000, True)


def test_a_malformed_line_leaves_the_server_serving():
    with BareClient([*DBMCP, "--demo"], environment()) as client:
        for line in (b"{not json", b"\xff\xfe", b"[]", b"", b'{"jsonrpc": "2.0", "id": 99}', b"[" * 100_000):
            client.write(line)
        assert client.receive(None)["error"]["code"] == -32700
        assert client.call("run_query", sql="SELECT '" + "x" * 2_000_000 + "'")["error"] == "too_large"
        assert client.call("run_query", sql="SELECT 1 AS a")["rows"] == [{"a": 1}]


def test_a_listening_stream_past_the_quota_ends_the_oldest():
    with BareClient([*DBMCP, "--demo"], environment(), handshake=False) as client:
        wanted = {"notifications": {"toolsListChanged": True}, "_meta": modern_meta()}
        oldest = client.send("subscriptions/listen", wanted)
        assert client.next_message()["method"] == "notifications/subscriptions/acknowledged"
        next_oldest, *_ = [client.send("subscriptions/listen", wanted) for _ in range(1000)]
        assert "result" in client.receive(oldest)
        assert "result" in client.request("tools/list", {"_meta": modern_meta()})
        assert not client.has_answered(next_oldest)


@pytest.mark.engines("postgresql")
@pytest.mark.parametrize("era", ERAS)
def test_connect_and_then_write(shop, session, era):
    server = session(era=era)
    assert (
        server.fails("not_connected", "list_tables")["message"]
        == "No database connection yet. Call the connect tool first."
    )
    before = server.tools()
    if era != "legacy":
        server.enter(server.client.listen(tools_list_changed=True, resources_list_changed=True))
    assert server.ok("connect", connection_string=shop.conn, mode="readwrite") == {
        "connected": True,
        "driverId": "PG",
        "accessMode": "readwrite",
    }
    eventually(lambda: any(isinstance(each, types.ResourceListChangedNotification) for each in server.notifications))
    was_told = any(isinstance(each, types.ToolListChangedNotification) for each in server.notifications)
    if era == "legacy":
        assert (was_told, list(server.tools())) == (True, [*READING, "run_statement", "load_rows", "connect"])
    else:
        assert (was_told, server.tools()) == (False, before)
    server.fails("unavailable", "connect", connection_string=shop.conn.replace("Secret", "Wrong"))
    server.ok("run_statement", sql="DELETE FROM note WHERE id = 1")
    assert shop.run("SELECT count(*) FROM note") == [(4,)]


@pytest.mark.engines("postgresql")
def test_connect_keeps_to_what_the_start_allows(shop, session):
    password = shop.conn.split(":")[2].split("@")[0]
    server = session("--mode", "readonly", "--deny-tables", "note", "--max-rows", "2", env={"PGPASSWORD": password})
    assert "run_statement" not in server.tools()
    fields = {"driver_id": "pg", "server": f"127.0.0.1:{shop.engine.port}", "database": shop.name, "user": "postgres"}
    server.fails("refused", "connect", **fields, password=password, mode="readwrite")
    server.fails("refused", "connect", **fields, password=password, options="sslkey=key.pem")
    server.fails("refused", "connect", connection_string=f"{shop.conn}?options=-c%20role=other")
    server.fails("unavailable", "connect", **fields)
    server.ok("connect", **fields, password=password, options="sslmode=disable")
    server.fails("not_available", "run_query", sql="SELECT * FROM note")
    assert server.ok("run_query", sql="SELECT * FROM digit")["rowCount"] == 2
    assert password not in server.log


def test_connect_in_full_is_refused_under_a_policy(session, tmp_path):
    session("--mask", "a.b").fails("refused", "connect", connection_string=str(tmp_path / "a.db"), mode="full")
    assert not list(tmp_path.iterdir())
