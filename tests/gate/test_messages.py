"""Invalid JSON-RPC messages, and batches, on each transport."""

import json
from contextlib import closing

import pytest

from tests.support.bare import BareClient, answer_in, message, tool_call
from tests.support.client import DBMCP, environment
from tests.support.http import Site, events

WITH_BATCHES = "2025-03-26"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
NOTIFICATION = {"jsonrpc": "2.0", "method": "notifications/initialized"}

# The text, and the id and the code of its answer.
INVALID = [
    ('{"jsonrpc":"2.0","id":1}', 1, -32600),
    ('{"jsonrpc":"2.0","id":"é","params":{}}', "é", -32600),
    ('{"jsonrpc":"2.0","id":null}', None, -32600),
    ('{"jsonrpc":"2.0"}', None, -32600),
    ("{}", None, -32600),
    ('{"jsonrpc":"2.0","method":1,"params":"bar"}', None, -32600),
    ('{"jsonrpc":"2.0","id":2,"method":null}', 2, -32600),
    ('{"jsonrpc":"2.0","id":3,"method":"ping","params":7}', 3, -32600),
    ('{"jsonrpc":"2.0","id":4,"method":"ping","params":[]}', 4, -32600),
    ('{"jsonrpc":"1.0","id":5,"method":"ping"}', 5, -32600),
    ('{"id":6,"method":"ping"}', 6, -32600),
    ('{"jsonrpc":"2.0","id":null,"method":"ping"}', None, -32600),
    ('{"jsonrpc":"2.0","id":true,"method":"ping"}', None, -32600),
    ('{"jsonrpc":"2.0","id":[7],"method":"ping"}', None, -32600),
    ('{"jsonrpc":"2.0","id":8,"method":"\\ud800"}', 8, -32700),
    ("9", None, -32600),
    ("null", None, -32600),
    ("[]", None, -32600),
    (json.dumps([NOTIFICATION] * 1001), None, -32600),
    ('[{"jsonrpc":"2.0","method"', None, -32700),
]
BATCH = [
    tool_call(1, "run_query", sql="SELECT 1 AS one"),
    NOTIFICATION,
    message("two", "ping"),
    message(3, "no/such"),
    {"jsonrpc": "2.0", "id": 4},
    7,
    message(5, "initialize"),
    message("1", "ping"),
]


def check_batch(answers):
    by_id = {each["id"]: each for each in answers}
    assert len(answers) == len(by_id)
    assert answer_in(by_id.pop(1))["rows"] == [{"one": 1}]
    assert by_id.pop("two")["result"] == {}
    codes = {number: each["error"]["code"] for number, each in by_id.items()}
    assert codes == {3: -32601, 4: -32600, None: -32600, 5: -32600, "1": -32600}


def test_on_stdio():
    with BareClient([*DBMCP, "--demo"], environment(), version=WITH_BATCHES) as client:

        def answer(*lines):
            for line in lines:
                client.write((line if isinstance(line, str) else json.dumps(line)).encode())
            return client.next_message()

        for text, number, code in INVALID:
            error = answer(text)
            assert (error["id"], error["error"]["code"]) == (number, code), text
        check_batch(answer(BATCH))
        assert [each["error"]["code"] for each in answer([1, 2])] == [-32600, -32600]
        unanswered = [
            [NOTIFICATION],
            NOTIFICATION | {"id": None},
            NOTIFICATION | {"params": []},
            {"jsonrpc": "2.0", "id": 1, "result": {}},
            {"jsonrpc": "2.0", "id": None, "error": "odd"},
        ]
        assert answer(*unanswered, message("next", "ping"))["id"] == "next"

        slow = [tool_call("slow", "run_query", sql=ENDLESS), message("quick", "ping")]
        assert answer(slow, message("alone", "ping"))["id"] == "alone"
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": "slow"}}
        assert [each["id"] for each in answer(cancel)] == ["quick"]


def test_a_later_version_has_no_batches():
    with BareClient([*DBMCP, "--demo"], environment()) as client:
        client.write(json.dumps(BATCH).encode())
        assert WITH_BATCHES in client.receive(None)["error"]["message"]


@pytest.mark.parametrize("options", [(), ("--stateless",)], ids=["sessions", "stateless"])
def test_over_http(tmp_path, options):
    with closing(Site(tmp_path, "--demo", *options)) as site, site.bare() as client:
        if not options:
            assert client.post(BATCH)[0] == 400
            assert client.post(BATCH, **{"Mcp-Session-Id": "unknown"})[0] == 404
            client.open_session()
            assert client.post(BATCH)[0] == 400
            client.open_session(WITH_BATCHES)
        assert client.post(message(1, "ping"))[0] == 200
        assert client.post(message(1, "ping"), Accept="text/html")[0] == 406
        for text, number, code in INVALID:
            status, error = client.post(text)
            assert (status, error["id"], error["error"]["code"]) == (400, number, code), text
        for headers in ({}, {"MCP-Protocol-Version": WITH_BATCHES}):
            status, answers = client.post(BATCH, **headers)
            assert status == 200
            check_batch(answers)
        assert client.post([NOTIFICATION]) == (202, b"")
        assert client.post(BATCH, **{"MCP-Protocol-Version": "2025-06-18"})[0] == 400
        assert client.post([1], Origin="https://other.example.com")[0] == 403


def test_a_call_in_a_batch_can_ask_for_approval(tmp_path):
    with (
        closing(Site(tmp_path, "--demo", "--mode", "readwrite", "--confirm")) as site,
        site.bare() as client,
        site.bare() as person,
    ):
        session = client.open_session(WITH_BATCHES, elicitation={"form": {}})
        stream = events(client.start([tool_call(1, "run_statement", sql="UPDATE orders SET id = id WHERE id = 1")]))
        yes = {"jsonrpc": "2.0", "id": next(stream)["id"], "result": {"action": "accept"}}
        assert person.post([yes], **session)[0] == 202
        assert [answer_in(each)["rowsAffected"] for each in stream] == [1]
