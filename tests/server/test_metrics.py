import subprocess
import sys
from contextlib import closing

from prometheus_client.parser import text_string_to_metric_families

from tests.support.client import environment
from tests.support.http import Site

TEAM = """kind: source
name: payroll
conn: absent.db
---
kind: query
name: salaries
source: payroll
sql: SELECT 1
---
kind: token
name: analyst
token: analyst-token
sources: [default]
---
kind: token
name: admin
token: admin-token
"""


def samples(response, name):
    return {
        (each.labels["tool"], each.labels["source"], each.labels["outcome"]): each.value
        for family in text_string_to_metric_families(response.text)
        for each in family.samples
        if each.name == name
    }


def test_calls_are_counted_and_shown_to_those_who_see_their_source(tmp_path):
    (tmp_path / "c.yaml").write_text(TEAM)
    analyst, admin = ({"Authorization": f"Bearer {name}-token"} for name in ("analyst", "admin"))
    with closing(Site(tmp_path, "--demo", "--stateless", "--config", tmp_path / "c.yaml")) as served:
        for sql in ("SELECT 1", "SELECT 2", "DROP TABLE t", "SELECT * FROM absent"):
            served.post("tools/call", {"name": "run_query", "arguments": {"sql": sql}}, **analyst)
        for name in ("invented", "salaries"):
            served.post("tools/call", {"name": name}, **analyst)
            served.post("tools/call", {"name": "list_tables", "arguments": {"source": name}}, **analyst)
        served.post("resources/read", {"uri": "db://schema"}, **analyst)
        served.post("tools/call", {"name": "salaries"}, **admin)

        statuses = [served.get("/metrics", **headers).status_code for headers in ({}, {"Authorization": "Bearer x"})]
        limited, whole = served.get("/metrics", **analyst), served.get("/metrics", **admin, Host="10.0.0.7:8000")
    assert statuses == [401, 401]
    visible = {
        ("run_query", "default", "ok"): 2,
        ("run_query", "default", "refused"): 1,
        ("run_query", "default", "sql_error"): 1,
        ("resources/read", "default", "ok"): 1,
        ("list_tables", "", "invalid_argument"): 2,
        ("other", "", "invalid_argument"): 2,
    }
    assert samples(limited, "dbmcp_calls_total") == samples(limited, "dbmcp_call_duration_seconds_count") == visible
    assert samples(limited, "dbmcp_call_duration_seconds_sum")["run_query", "default", "ok"] > 0
    assert [word for word in ("payroll", "salaries", "invented") if word in limited.text] == []
    assert samples(whole, "dbmcp_calls_total") == visible | {("salaries", "payroll", "unavailable"): 1}


def test_a_server_without_tokens_shows_them_to_its_own_host(tmp_path):
    with closing(Site(tmp_path, "--demo")) as served:
        assert served.get("/metrics").status_code == 200
        assert served.get("/metrics", Host="other.example.com").status_code == 421
        assert served.get("/.well-known/oauth-protected-resource").status_code == 404


def test_stdio_imports_none_of_it():
    command = [sys.executable, "-X", "importtime", "-m", "dbmcp", "--demo"]
    imports = subprocess.run(command, input="", capture_output=True, text=True, env=environment(), check=True).stderr
    assert "dbmcp.server.stdio" in imports
    assert [name for name in ("prometheus_client", "dbmcp.server.access", "server.sign_in") if name in imports] == []
