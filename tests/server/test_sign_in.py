"""`kind: oidc`, through the real executable and a real provider."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import count

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from dbmcp.server.provider_keys import BURST, PAUSE_SECONDS
from tests.support.bare import MODERN, answer_in, message, modern_meta, tool_call
from tests.support.client import ERAS, eventually, run
from tests.support.company import TENANTS, Company
from tests.support.http import Site
from tests.support.identity import AUDIENCE, IdentityProvider, SigningKey, signing_in_as
from tests.support.programs import free_port

ACCOUNTS = {"u-1": {"preferred_username": "ada", "groups": ["staff", "analysts"]}}
CONFIG = """kind: oidc
issuer: {issuer}
audience: {audience}
scopes: [db]
grants:
  - when: {{groups: writers}}
    mode: readwrite
  - when: {{groups: analysts}}
    sources: [default]
    mode: readonly
---
kind: token
name: ada
token: a-static-token
"""
ANALYST = {"groups": ["analysts"]}


@pytest.fixture(scope="module")
def provider(tmp_path_factory, installed):
    with installed():
        started = IdentityProvider(tmp_path_factory.mktemp("identity"), ACCOUNTS)
    with closing(started):
        yield started


@pytest.fixture
def own_provider(tmp_path, installed):
    with installed():
        started = IdentityProvider(tmp_path)
    with closing(started):
        yield started


def configured(folder, issuer, audience=AUDIENCE, text=CONFIG):
    (folder / "c.yaml").write_text(text.format(issuer=issuer, audience=audience))
    return "--config", folder / "c.yaml"


@pytest.fixture
def site(tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(closing(Site(tmp_path, *arguments, **options)))


@pytest.fixture(scope="module")
def stateless(provider, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with closing(Site(folder, "--demo", "--stateless", *configured(folder, provider.issuer))) as served:
        yield served


def knock(served, token):
    """The status, and the reason if it is turned away."""
    status, body = served.post("ping", Authorization=f"Bearer {token}")
    return status, json.loads(body).get("error_description", "")


@pytest.mark.parametrize("era", ERAS)
def test_a_client_goes_from_the_401_to_a_query(provider, site, session, tmp_path, era):
    port = free_port()
    config = configured(tmp_path, provider.issuer, f"http://127.0.0.1:{port}/mcp")
    served = site("--demo", "--mode", "readwrite", "--audit-log", tmp_path / "audit", *config, port=port)
    before = len(provider.requests())
    client = session(transport=served.transport(auth=signing_in_as("u-1")), era=era)
    assert client.rows("SELECT 6 * 7") == [[42]]
    assert client.ok("db_info")["accessMode"] == "readonly"
    assert client.read("db://schema")
    assert {"POST /reg", "GET /auth", "POST /token"} <= {each.split("?")[0] for each in provider.requests()[before:]}
    lines = [json.loads(line) for line in (tmp_path / "audit").read_text().splitlines()]
    assert [(line["caller"], line["subject"]) for line in lines] == [("ada", "u-1")] * 3


def test_the_401_points_to_the_metadata(provider, stateless):
    pointer = 'resource_metadata="https://db.example.com/.well-known/oauth-protected-resource/mcp", scope="db"'
    bare, wrong = stateless.get("/mcp"), stateless.get("/mcp", Authorization="Bearer wrong")
    assert (bare.status_code, bare.headers["WWW-Authenticate"]) == (401, f"Bearer {pointer}")
    assert wrong.headers["WWW-Authenticate"].startswith('Bearer error="invalid_token"')
    assert wrong.headers["WWW-Authenticate"].endswith(pointer)
    for path in ("", "/mcp"):
        assert stateless.get(f"/.well-known/oauth-protected-resource{path}").json() == {
            "resource": AUDIENCE,
            "authorization_servers": [provider.issuer],
            "bearer_methods_supported": ["header"],
            "scopes_supported": ["db"],
        }
    assert stateless.post("ping", Authorization="bearer a-static-token", Host="db.example.com")[0] == 200


@pytest.mark.parametrize(
    ("claims", "status", "reason"),
    [
        ({}, 200, ""),
        ({"aud": ["other", AUDIENCE]}, 200, ""),
        ({"aud": "https://db.example.com"}, 401, "audience"),
        ({"aud": None}, 401, "aud"),
        ({"iss": "http://127.0.0.1"}, 401, "issuer"),
        ({"iss": None}, 401, "issuer"),
        ({"exp": None}, 401, "exp"),
        ({"exp": 1}, 401, "expired"),
        ({"exp": "never"}, 401, "type"),
        ({"exp": [1]}, 401, "type"),
        ({"exp": float("inf")}, 401, "type"),
        ({"nbf": 2**40}, 401, "not valid yet"),
        ({"sub": None}, 401, "sub"),
        ({"sub": 7}, 401, "type"),
        ({"sub": ""}, 403, "sub is empty"),
        ({"scope": "calendar.read"}, 403, "lacks the scope db"),
        ({"scope": "openid dbx"}, 403, "lacks the scope db"),
        ({"scope": None}, 403, "lacks the scope db"),
        ({"scope": None, "scp": ["openid", "db"]}, 200, ""),
        ({"scope": "openid db", "typ": "Bearer", "nonce": "n"}, 200, ""),
        ({"typ": "ID"}, 401, "ID token"),
        ({"typ": "Refresh"}, 401, "ID token"),
        ({"token_use": "id"}, 401, "ID token"),
        ({"scope": None, "nonce": "n"}, 401, "ID token"),
        ({"headers": {"typ": "logout+jwt"}}, 401, "ID token"),
        ({"groups": ["guests"]}, 403, "No grant"),
        ({"groups": None}, 403, "no claim groups"),
    ],
    ids=str,
)
def test_claims_are_checked(provider, stateless, claims, status, reason):
    got, why = knock(stateless, provider.token(**ANALYST | claims))
    assert (got, reason in why) == (status, True), why


def test_only_the_providers_signature_counts(provider, stateless):
    key, honest = provider.keys[0], provider.token(**ANALYST)
    claims = jwt.decode(honest, options={"verify_signature": False})
    head, _, signature = honest.split(".")
    tokens = [
        jwt.encode(claims, None, "none", {"kid": key.id}),
        jwt.encode(claims, key.jwk()["n"], "HS256", {"kid": key.id}),
        provider.token(SigningKey(), {"kid": key.id}, **ANALYST),
        provider.token(SigningKey("ES256"), {"kid": key.id}, **ANALYST),
        f"{head}.{provider.token(groups=['writers']).split('.')[1]}.{signature}",
        f"{jwt.utils.base64url_encode(json.dumps({'alg': ['RS256']}).encode()).decode()}.e30.{signature}",
        honest[:-20],
        "a.b.c",
        "\xe9",
    ]
    assert [knock(stateless, token)[0] for token in tokens] == [401] * len(tokens)
    assert knock(stateless, provider.token(headers={}, **ANALYST))[0] == 200  # It names no key.


def test_a_remembered_token_still_expires(provider, stateless):
    assert knock(stateless, provider.token(nbf=int(time.time()) + 20, **ANALYST))[0] == 200
    token = eventually(
        lambda: knock(stateless, brief := provider.token(exp=int(time.time()) + 2, **ANALYST))[0] == 200 and brief
    )
    eventually(lambda: knock(stateless, token) == (401, "The token has expired."))


@pytest.mark.filterwarnings("ignore::jwt.InsecureKeyLengthWarning")
def test_keys_rotate_and_outlast_the_provider(own_provider, site, tmp_path):
    provider = own_provider
    served = site("--demo", "--stateless", *configured(tmp_path, provider.issuer))
    old, new, weak = provider.token(**ANALYST), SigningKey("ES256"), SigningKey()
    weak.private = rsa.generate_private_key(65537, 1024)
    assert knock(served, old)[0] == 200

    provider.restart_with(new, SigningKey(), weak)
    assert knock(served, provider.token(new, **ANALYST))[0] == 200
    assert knock(served, old)[0] == 401
    assert knock(served, provider.token(weak, **ANALYST))[0] == 401

    provider.close()
    newest = SigningKey()
    waiting = provider.token(newest, **ANALYST)
    eventually(lambda: knock(served, waiting)[0] == 503)
    assert f"{provider.issuer} cannot be reached" in knock(served, waiting)[1]
    assert knock(served, provider.token(new, sub="someone new", **ANALYST))[0] == 200

    provider.restart_with(newest)
    eventually(lambda: knock(served, waiting)[0] == 200)
    assert old not in (tmp_path / "daemon.log").read_text()


def test_unknown_keys_cause_few_fetches(provider, stateless):
    stranger = SigningKey("ES256")
    tokens = [provider.token(stranger, {"kid": str(number)}, **ANALYST) for number in range(100)]
    before, began = provider.requests().count("GET /jwks"), time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda token: knock(stateless, token)[0], tokens)) == {401}
    assert provider.requests().count("GET /jwks") - before <= BURST + (time.monotonic() - began) / PAUSE_SECONDS


def test_a_silent_provider_holds_up_nobody_else(site, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        issuer = f"http://127.0.0.1:{silent.getsockname()[1]}"
        served = site("--demo", "--stateless", *configured(tmp_path, issuer))
        token = jwt.encode({"iss": issuer}, SigningKey("ES256").private, "ES256")
        assert knock(served, token) == (
            503,
            f"The token cannot be verified. The identity provider at {issuer} gave no answer in 3 seconds.",
        )
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(knock, served, token)
            silent.accept()[0].close()  # That of the first fetch.
            with silent.accept()[0]:
                assert knock(served, "a-static-token")[0] == 200
                assert not waiting.done()
            assert waiting.result()[0] == 503


def test_one_name_is_not_one_identity(provider, site, tmp_path):
    served = site("--demo", "--mode", "readwrite", "--confirm", *configured(tmp_path, provider.issuer))
    ada = {"sub": "u-1", "preferred_username": "ada", "groups": ["writers"]}
    others = [provider.token(**ada | {"sub": sub}) for sub in ("u-2", "ada", "token:ada")] + ["a-static-token"]
    modern = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "run_statement"}

    def write(token, state=None):
        yes = {"requestState": state, "inputResponses": {"confirm": {"action": "accept"}}} if state else {}
        call = tool_call(1, "run_statement", sql=f"DELETE FROM {table} WHERE 1 = 0")
        call["params"] |= {"_meta": modern_meta(elicitation={"form": {}}), **yes}
        with served.bare(token) as client:
            return client.post(call, **modern)[1]

    with served.bare(provider.token(**ada)) as client:

        def post(body, token):
            return client.post(body, Authorization=f"Bearer {token}")

        client.open_session()
        assert [post(message(1, "ping"), token)[0] for token in others] == [404] * 4
        refreshed = provider.token(**ada | {"preferred_username": "lovelace", **ANALYST})
        assert answer_in(post(tool_call(1, "db_info"), refreshed)[1][0])["accessMode"] == "readonly"
        table = answer_in(post(tool_call(1, "list_tables"), refreshed)[1][0])["tables"][0]["name"]

    state = write(provider.token(**ada))["result"]["requestState"]
    assert [answer_in(write(token, state))["error"] for token in others] == ["refused"] * 4
    assert answer_in(write(provider.token(**ada), state))["rowsAffected"] == 0


@pytest.mark.engines("postgresql")
def test_claims_choose_the_role_and_the_tenant(engine, provider, site, tmp_path):
    company = Company(engine)
    grant = {"role": "{team}", "settings": {"app.tenant": "{tenant}"}}
    config = {"kind": "oidc", "issuer": provider.issuer, "audience": AUDIENCE, "grants": [grant]}
    (tmp_path / "c.yaml").write_text(json.dumps(config))
    served = site("--conn", company.conn, "--config", tmp_path / "c.yaml", "--mode", "readwrite", "--confirm")

    def call(tool, sql, state=None, **claims):
        yes = {"requestState": state, "inputResponses": {"confirm": {"action": "accept"}}} if state else {}
        body = tool_call(1, tool, sql=sql)
        body["params"] |= {"_meta": modern_meta(elicitation={"form": {}}), **yes}
        with served.bare(provider.token(**{"team": company.roles["red"], "tenant": "acme"} | claims)) as client:
            return client.post(body, **{"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": tool})

    def tickets(**claims):
        return answer_in(call("run_query", "SELECT id FROM ticket", **claims)[1]).get("rows")

    assert [tickets(tenant=tenant) for tenant in TENANTS] == [[{"id": 0}], [{"id": 1}], [{"id": 2}]]
    assert tickets(tenant="acme', true); RESET ROLE; --") == []
    assert tickets(team="no_such_role") is None
    for name, value in (("tenant", None), ("tenant", ["acme"]), ("team", ""), ("team", "none")):
        status, body = call("run_query", "SELECT 1", **{name: value})
        assert (status, name in body["error_description"]) == (403, True)

    write = "UPDATE ticket SET body = 'seen'"
    state = call("run_statement", write)[1]["result"]["requestState"]
    assert answer_in(call("run_statement", write, state, tenant="globex")[1])["error"] == "refused"


def test_two_replicas_serve_the_same_tokens(provider, stateless, site, session, tmp_path):
    replicas = [stateless, site("--demo", "--stateless", *configured(tmp_path, provider.issuer))]
    turns = count()

    async def balance(request):
        request.url = request.url.copy_with(port=replicas[next(turns) % len(replicas)].port)

    for era in ERAS:
        client = session(transport=stateless.transport(provider.token(**ANALYST), [balance]), era=era)
        assert [client.rows("SELECT :n", n=number) for number in range(4)] == [[[number]] for number in range(4)]


def test_an_audience_need_not_be_the_url(provider, site, tmp_path):
    text = CONFIG.replace("scopes: [db]", "url: https://example.com/data/mcp\nscopes: [api://dbmcp/db, offline_access]")
    served = site("--demo", "--stateless", *configured(tmp_path, provider.issuer, "a-client-id", text))
    assert knock(served, provider.token(aud="a-client-id", **ANALYST))[0] == 200
    assert knock(served, provider.token(aud="https://example.com/data/mcp", **ANALYST))[0] == 401
    path = "/.well-known/oauth-protected-resource/data/mcp"
    challenge = f'Bearer resource_metadata="https://example.com{path}", scope="api://dbmcp/db offline_access"'
    assert served.get("/mcp").headers["WWW-Authenticate"] == challenge
    assert served.get(path).json()["resource"] == "https://example.com/data/mcp"


@pytest.mark.parametrize(
    ("issuer", "status", "finding"),
    [
        ("{issuer}", 0, "Signing keys: 1"),
        ("{issuer}/", 1, "calls itself"),
        ("{issuer}/realm", 1, "has no /.well-known/openid-configuration"),
        ("http://127.0.0.1:{closed}", 1, "cannot be reached"),
    ],
)
def test_check_tests_the_provider(provider, tmp_path, issuer, status, finding):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        issuer = issuer.format(issuer=provider.issuer, closed=closed.getsockname()[1])
        done = run("check", "--demo", *configured(tmp_path, issuer))
    assert (done.returncode, finding in done.stdout, "Engine: SQLite" in done.stdout) == (status, True, True)


def test_a_stream_of_notifications_ends_with_its_token(provider, site, tmp_path):
    served = site("--demo", *configured(tmp_path, provider.issuer))
    lasting = provider.token(**ANALYST)
    with served.bare(lasting) as client:
        in_session = client.open_session()
    listen = message(1, "subscriptions/listen", notifications={"resourcesListChanged": True}, _meta=modern_meta())
    modern = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "subscriptions/listen"}

    def outlives_token(method, headers, body):
        """None if the token had expired before the stream was open."""
        expires = int(time.time()) + 2
        headers |= {"Authorization": f"Bearer {provider.token(exp=expires, **ANALYST)}"}
        headers |= {"Accept": "application/json, text/event-stream"}
        with httpx2.stream(method, served.url, headers=headers, json=body, timeout=60, trust_env=False) as response:
            if response.status_code == 401:
                return None
            assert response.status_code == 200
            for _ in response.iter_lines():
                assert time.time() < expires + 60, "it never ended"
        return {"ended": time.time() >= expires - 1}

    for request in (("GET", in_session, None), ("POST", modern, listen)):
        assert eventually(partial(outlives_token, *request))["ended"]
