"""Calls of tools, which take one road on stdio and HTTP, in both eras of the protocol."""

import asyncio
import json
import re
from contextlib import closing

import pytest

from dbmcp.server import sessions
from dbmcp.settings.model import LOCAL_CALLER
from tests.support.bare import MODERN, BareClient, answer_in, message, modern_meta, tool_call
from tests.support.client import DBMCP, environment, eventually
from tests.support.http import Site, events

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
MANY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000) SELECT i FROM n"
CALLS = [
    ("run_query", {"sql": "SELECT :n AS n, 'é\"\\\n\u2028😀' AS text, x'00' AS data", "params": {"n": 1.5}}),
    ("run_query", {"sql": "SELECT :n AS n", "params": {"n": 2**70}}),
    ("run_query", {"sql": "DROP TABLE orders"}),
    ("run_query", {"query": "SELECT 1"}),
    ("describe_table", {"table": "orders"}),
    ("run_statement", {"sql": "UPDATE orders SET id = id WHERE id = 1"}),
    ("no_such_tool", {}),
]


def request(number, tool, arguments, version, **meta):
    meta |= modern_meta() if version else {}
    return message(number, "tools/call", name=tool, arguments=arguments, _meta=meta)


def headers_for(tool, version):
    return {"MCP-Protocol-Version": version, "Mcp-Method": "tools/call", "Mcp-Name": tool} if version else {}


def nameless(response):
    return re.sub(r"r_[0-9a-z]{6}", "r_random", json.dumps(response))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    options = ["--mode", "readwrite", "--timeout", 600_000, "--audit-log", folder / "audit", "--export-dir", folder]
    with closing(Site(folder, "--demo", *options)) as site:
        site.cancelled = lambda: (folder / "audit").read_text().count('"cancelled"')
        yield site


@pytest.mark.parametrize("version", [None, MODERN])
def test_an_answer_is_the_same_however_its_call_came(version, site, tmp_path):
    command = [*DBMCP, "--demo", "--mode", "readwrite", "--export-dir", tmp_path]
    with BareClient(command, environment(), handshake=not version) as client, site.bare() as http:

        def answer(call, before=b""):
            client.write(before + json.dumps(call).encode())
            return client.next_message()

        if not version:
            http.open_session()
        for number, (tool, arguments) in zip(["a", 2**70, *range(5)], CALLS, strict=True):
            call = request(number, tool, arguments, version)
            alone, with_another_line = answer(call), answer(call, b"\n")
            posted = http.post(call, **headers_for(tool, version))[1]
            assert alone["id"] == number
            assert nameless(alone) == nameless(with_another_line) == nameless(posted if version else posted[0])
        assert "not valid Unicode" in answer(request("\ud800", "db_info", {}, version))["error"]["message"]
        for tool, arguments in ((7, {}), ("db_info", [])):
            assert answer(request(1, tool, arguments, version))["error"]["code"] == -32602


def test_a_call_needs_a_handshake_and_is_answered_after_it():
    opening = message(
        1, "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "", "version": ""}
    )
    with BareClient([*DBMCP, "--demo"], environment(), handshake=False) as client:
        client.write(json.dumps(tool_call(0, "db_info")).encode())
        assert client.next_message()["error"]["code"] == -32602
        client.write("\n".join(map(json.dumps, [opening, tool_call(2, "no_such_tool")])).encode())
        assert [(each["id"], "result" in each) for each in (client.next_message(), client.next_message())] == [
            (1, True),
            (2, True),
        ]


def test_headers_that_disagree_with_the_call_are_refused(site):
    call = request(1, "db_info", {}, MODERN)
    with site.bare() as http:
        assert http.post(call, **headers_for("run_query", MODERN))[0] == 400
        assert http.post(call, **headers_for("db_info", MODERN), Accept="text/html")[0] == 406
        assert http.post(call, **headers_for("db_info", MODERN))[0] == 200
        assert http.post(call, **headers_for("db_info", MODERN), Origin="https://other.example.com")[0] == 403
        assert http.post(tool_call(1, "db_info"))[0] == 400
        assert http.post(tool_call(1, "db_info"), **{"Mcp-Session-Id": "unknown"})[0] == 404


@pytest.mark.parametrize("how", ["notification", "delete"])
def test_a_call_in_a_session_is_cancelled(site, how):
    before = site.cancelled()
    with site.bare() as http, site.bare() as other:
        session = http.open_session()
        stream = events(http.start(tool_call(7, "run_query", sql=ENDLESS)))
        if how == "delete":
            assert other.start(None, "DELETE", **session).status == 200
        else:
            cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}}
            assert other.post(cancel, **session)[0] == 202
        assert [each["error"]["code"] for each in stream] == [-32800]
    assert site.cancelled() == before + 1


def test_a_modern_client_cancels_by_leaving(site):
    before = site.cancelled()
    with site.bare() as http:
        http.send(request(1, "run_query", {"sql": ENDLESS}, MODERN), **headers_for("run_query", MODERN))
        with site.bare() as other:  # Meanwhile the first call has arrived.
            assert other.post(request(1, "db_info", {}, MODERN), **headers_for("db_info", MODERN))[0] == 200
    eventually(lambda: site.cancelled() == before + 1)


@pytest.mark.parametrize("version", [None, MODERN])
def test_progress_comes_before_the_answer(site, version):
    call = request(1, "export_query", {"sql": MANY, "file": f"{version}.csv"}, version, progressToken="mine")
    with site.bare() as http:
        if not version:
            http.open_session()
        *reports, answer = http.post(call, **headers_for("export_query", version))[1]
    assert {each["params"]["progressToken"] for each in reports} == {"mine"}
    assert answer_in(answer)["rowCount"] == 30_000


def test_a_session_ends_when_it_is_idle_and_not_while_it_has_a_call(monkeypatch):
    monkeypatch.setattr(sessions, "IDLE_SECONDS", 0)
    monkeypatch.setattr(sessions, "_SWEEP_SECONDS", 0)
    deleted = []

    class Unheard:
        def __getattr__(self, _):
            return lambda *_: None

    async def scenario():
        may_answer = asyncio.Event()

        async def sdk(scope, _, send):
            named = dict(scope["headers"]).get(b"mcp-session-id")
            if scope["method"] == "DELETE":
                deleted.append(named)
            elif named:
                await may_answer.wait()
            else:
                await send({"type": "http.response.start", "status": 200, "headers": [(b"mcp-session-id", b"s")]})

        def post(*headers):
            scope = {"type": "http", "method": "POST", "headers": [(b"host", b"localhost"), *headers]}
            return following(scope, None, lambda _: asyncio.sleep(0))

        following = sessions.Sessions(sdk, lambda _: LOCAL_CALLER, Unheard())
        await post()
        call = asyncio.create_task(post((b"mcp-session-id", b"s")))
        sweeping = asyncio.create_task(following.end_idle_ones())
        await asyncio.sleep(0.05)
        assert not deleted
        may_answer.set()
        await call
        while not deleted:
            await asyncio.sleep(0.01)
        sweeping.cancel()

    asyncio.run(scenario())
    assert deleted == [b"s"]
