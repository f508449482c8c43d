import asyncio
import json
from contextlib import ExitStack, closing
from itertools import count

import pytest
from mcp import Client, MCPError, types

from dbmcp.server.notifying import MAX_PER_CALLER
from dbmcp.server.quotas import Quota
from tests.server.test_protocol import READING
from tests.support.bare import MODERN, answer_in, message, modern_meta
from tests.support.client import ERAS
from tests.support.http import Site

pytestmark = pytest.mark.engines("postgresql")

TEAM = """kind: source
name: shop
conn: ${SHOP}
mode: readwrite
---
kind: source
name: payroll
conn: ${SHOP}
---
kind: query
name: forget
source: shop
sql: DELETE FROM note WHERE id = 1
---
kind: query
name: salaries
source: payroll
sql: SELECT 1
---
kind: token
name: analyst
token: analyst-token
sources: [shop]
mode: readonly
---
kind: token
name: admin
token: admin-token
files: true
"""


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(closing(Site(tmp_path, *arguments, **options)))


@pytest.mark.parametrize("era", ERAS)
def test_a_token_sees_only_its_sources_at_its_mode(shop, site, session, tmp_path, era):
    (tmp_path / "c.yaml").write_text(TEAM)
    (tmp_path / "guide.md").write_text("Read me.")
    options = (
        "--config",
        tmp_path / "c.yaml",
        "--audit-log",
        tmp_path / "audit",
        "--files",
        tmp_path,
        "--export-dir",
        tmp_path,
    )
    served = site(*options, env={"SHOP": shop.conn})
    analyst, admin = (session(transport=served.transport(f"{name}-token"), era=era) for name in ("analyst", "admin"))

    assert list(analyst.tools()) == READING
    assert analyst.ok("db_info")["accessMode"] == "readonly"
    analyst.fails("refused", "run_statement", sql="DELETE FROM note")
    analyst.fails("refused", "forget")
    analyst.fails("invalid_argument", "export_query", sql="SELECT 1", file="a.csv")
    for hidden, absent in (
        (
            analyst.text("run_query", sql="SELECT 1", source="payroll"),
            analyst.text("run_query", sql="SELECT 1", source="payrolx"),
        ),
        (analyst.text("salaries"), analyst.text("salariex")),
    ):
        assert hidden == absent.replace("payrolx", "payroll").replace("salariex", "salaries")
    assert "source" not in str(
        [*analyst.resources(), *analyst.ask("list_resource_templates").resource_templates]
    ).replace("Resource", "")
    for name in ("pay.csv", "pay.XLSX", "pay.parquet"):
        assert not admin.ask(
            "call_tool", "export_query", {"source": "payroll", "sql": "SELECT 1", "file": name}
        ).is_error
        assert f"file:///{name}" not in admin.resources()
    admin.ask("call_tool", "show_result", {"source": "payroll", "sql": "SELECT 'a' AS x, 1 AS y", "file": "pay.svg"})
    assert "file:///pay.svg" not in admin.resources()
    for uri in ("file:///guide.md", "db://schema?source=payroll"):
        with pytest.raises(MCPError):
            analyst.content(uri)
        assert admin.content(uri).text
    assert shop.run("SELECT count(*) FROM note") == [(5,)]

    assert admin.ok("forget")["rowsAffected"] == 1
    log = (tmp_path / "audit").read_text()
    assert [json.loads(line)["caller"] for line in log.splitlines() if '"forget"' in line] == [
        "analyst",
        "admin",
        "admin",
    ]
    assert "-token" not in log + (tmp_path / "daemon.log").read_text()


def test_the_door(site):
    served = site(
        "--demo", "--stateless", "--token-env", "TOKEN", "--allowed-hosts", "db.example.com", env={"TOKEN": "right"}
    )
    right = {"Authorization": "Bearer right"}
    assert served.post("tools/list")[0] == 401
    assert served.post("tools/list", Authorization="Bearer righ")[0] == 401
    assert served.post("tools/list", **right, Host="evil.example.com")[0] == 421
    assert served.post("tools/list", **right, Origin="https://evil.example.com")[0] == 403
    assert served.post("tools/list", **right, **{"Content-Length": "5000000"})[0] == 413
    status, body = served.post("tools/list", **right, Host="db.example.com", Origin="https://db.example.com")
    assert (status, len(json.loads(body)["result"]["tools"])) == (200, len(READING))


@pytest.mark.parametrize("era", ERAS)
def test_any_replica_answers_any_request(shop, site, session, era):
    replicas = [site("--conn", shop.conn, "--stateless", "--mode", "readwrite") for _ in range(2)]
    turns = count()

    async def balance(request):
        request.url = request.url.copy_with(port=replicas[next(turns) % len(replicas)].port)

    client = session(transport=replicas[0].transport(before_request=[balance]), era=era)
    for left in (4, 3, 2, 1):
        client.ok("run_statement", sql="DELETE FROM note WHERE id > :id", params={"id": left})
        assert client.rows("SELECT count(*) FROM note") == [[left]]
        if left == 3:
            replicas.pop(0).close()


def test_fifty_clients_share_a_bounded_pool(engine, site):
    shop = engine.shop()
    served = site("--conn", shop.conn, "--max-connections", "4")
    backends = set()

    async def work(number):
        async with Client(served.transport(), mode=ERAS[number % 2]) as client:
            for turn in range(5):
                arguments = {
                    "sql": "SELECT :mine AS mine, pg_backend_pid() AS pid, pg_sleep(0.02)",
                    "params": {"mine": f"{number}.{turn}"},
                }
                (row,) = json.loads((await client.call_tool("run_query", arguments)).content[0].text)["rows"]
                assert row["mine"] == f"{number}.{turn}"
                backends.add(row["pid"])

    async def everyone():
        await asyncio.gather(*map(work, range(50)))

    asyncio.run(everyone())
    assert 1 < len(backends) <= 4


@pytest.mark.engines("postgresql", "mariadb", "sqlite")
def test_no_call_sees_the_state_of_another(shop, site, session):
    client = session(transport=site("--conn", shop.conn, "--mode", "full", "--max-connections", "1").transport())
    client.ok("run_statement", sql="CREATE TEMPORARY TABLE scratch (n INTEGER)")
    client.fails("sql_error", "run_query", sql="SELECT * FROM scratch")


@pytest.mark.parametrize("era", ERAS)
def test_confirm_works_over_http(shop, site, session, era):
    async def accept(*_):
        return types.ElicitResult(action="accept", content={"confirm": True})

    served = site("--conn", shop.conn, "--mode", "readwrite", "--confirm")
    client = session(transport=served.transport(), era=era, elicitation_callback=accept)
    assert client.ok("run_statement", sql="DELETE FROM note")["rowsAffected"] == 5


@pytest.mark.usefixtures("own_process")
def test_one_caller_cannot_use_up_the_sessions(shop, site, tmp_path):
    (tmp_path / "c.yaml").write_text(TEAM)
    served = site("--config", tmp_path / "c.yaml", env={"SHOP": shop.conn})
    with served.bare("analyst-token") as other, served.bare("admin-token") as flood, served.bare("admin-token") as ear:
        other.open_session()
        listening = ear.open_session()
        assert ear.start(None, "GET").status == 200
        used, oldest, next_oldest = (flood.open_session() for _ in range(3))
        ended = flood.open_session()
        assert flood.start(None, "DELETE").read() == b""

        def status(session):
            return flood.post(message(1, "ping"), **session)[0]

        assert status(used) == 200
        for _ in range(MAX_PER_CALLER - 3):
            latest = flood.open_session()
        sessions = (oldest, ended, next_oldest, used, listening, latest)
        assert [status(session) for session in sessions] == [404, 404, 200, 200, 200, 200]
        assert other.post(message(1, "ping"))[0] == 200
        assert other.post(message(1, "ping"), **latest)[0] == 404

        uris = [message(1, "resources/subscribe", uri=f"db://table/t{number}") for number in range(1001)]
        answers = [other.post(each)[1][0] for each in uris]
        assert ["error" in each for each in answers] == [False] * 1000 + [True]
        served.daemon.process.terminate()
        assert served.daemon.process.wait(30) == 0


def test_past_the_total_whoever_has_the_most_gives_way():
    quota = Quota(each=3, total=4)
    assert [quota.add(key[0], key, key) for key in ("a1", "b1", "b2", "b3")] == [None] * 4
    assert [quota.add(key[0], key, key) for key in ("c1", "a2", "a3")] == ["b1", "b2", "a1"]
    assert sorted(quota.values()) == ["a2", "a3", "b3", "c1"]


def test_one_caller_cannot_evict_or_spend_the_approval_of_another(shop, site, tmp_path):
    (tmp_path / "c.yaml").write_text(TEAM.replace("mode: readonly", "mode: readwrite"))
    served = site("--config", tmp_path / "c.yaml", "--confirm", env={"SHOP": shop.conn})
    headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "forget"}

    def forget(client, state=None):
        yes = {"requestState": state, "inputResponses": {"confirm": {"action": "accept"}}} if state else {}
        call = message(1, "tools/call", name="forget", _meta=modern_meta(elicitation={"form": {}}), **yes)
        return client.post(call, **headers)[1]

    with served.bare("analyst-token") as other, served.bare("admin-token") as flood:
        waiting = forget(other)["result"]["requestState"]
        states = [forget(flood)["result"]["requestState"] for _ in range(101)]
        assert [answer_in(forget(flood, state))["error"] for state in (states[0], waiting)] == ["refused"] * 2
        assert answer_in(forget(other, waiting))["rowsAffected"] == 1
        assert answer_in(forget(flood, states[1]))["error"] == "rolled_back"  # It holds, but the row has gone.


def test_behind_a_proxy_with_tls_a_redirect_keeps_to_it(site):
    redirect = site("--demo").get("/mcp/", **{"X-Forwarded-Proto": "https"})
    assert redirect.headers["location"].startswith("https://")
