"""On stdio, the first call goes through the SDK, and a later read takes the fast lane."""

import json
import re

import pytest

from tests.support.bare import MODERN, BareClient, modern_meta
from tests.support.client import DBMCP, environment

CALLS = [
    ("run_query", {"sql": "SELECT :n AS n, 'é\"\\\n\u2028😀' AS text, x'00' AS data", "params": {"n": 1.5}}),
    ("run_query", {"sql": "SELECT :n AS n", "params": {"n": 2**70}}),
    ("run_query", {"sql": "SELECT * FROM orders", "max_rows": 3}),
    ("run_query", {"sql": "DROP TABLE orders"}),
    ("run_query", {"sql": "SELECT * FROM ordrs"}),
    ("run_query", {"query": "SELECT 1"}),
    ("db_info", {}),
    ("describe_table", {"table": "orders"}),
    ("search_schema", {"query": "orders of each customer"}),
]


def request_line(number, tool, arguments, version):
    params = {"name": tool, "arguments": arguments}
    if version:
        params["_meta"] = modern_meta()
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}).encode()


@pytest.mark.parametrize("version", [None, MODERN])
def test_both_lanes_give_the_same_bytes(version, tmp_path):
    command = [*DBMCP, "--demo", "--mode", "readwrite", "--log-level", "debug"]
    with (tmp_path / "log").open("w") as log, BareClient(command, environment(), log, handshake=not version) as client:

        def answer(line):
            client.write(line)
            return re.sub(rb"r_[0-9a-z]{6}", b"r_random", client.process.stdout.readline())

        answer(request_line("first", "db_info", {}, version))
        for number, (tool, arguments) in enumerate(CALLS):
            # A line that does not come alone goes to the SDK.
            through_sdk = answer(b"\n" + request_line(f"sdk-{number}", tool, arguments, version))
            fast = answer(request_line(f"fast-{number}", tool, arguments, version))
            assert fast.replace(b'"fast-', b'"sdk-', 1) == through_sdk
        assert json.loads(answer(request_line(2**70, "db_info", {}, version)))["id"] == 2**70
        assert b"not valid Unicode" in answer(request_line("\ud800", "db_info", {}, version))
        assert b"rowsAffected" in answer(request_line("write", "run_statement", {"sql": "DELETE FROM orders"}, version))
    taken = re.findall(r"The fast lane took the request ([\w\-]+)", (tmp_path / "log").read_text())
    assert taken == [f"fast-{number}" for number in range(len(CALLS))]
