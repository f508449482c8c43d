"""A running server follows its config file."""

import json
import os
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from mcp import types

from dbmcp.cli import config_versions
from dbmcp.cli.config_versions import ConfigVersions
from tests.support.bare import MODERN, message, modern_meta, tool_call
from tests.support.client import ERAS, Session, eventually
from tests.support.http import Site
from tests.support.identity import AUDIENCE, IdentityProvider
from tests.support.relay import Relay

SOURCE = "kind: source\nname: shop\nconn: shop.db\n"
MASK = "mask: [people.email]\n"
SAVED = "---\nkind: query\nname: names\nsql: SELECT name FROM people\n"
EMAILS = "SELECT email FROM people ORDER BY id"
RENAME = "UPDATE people SET name = name WHERE id = 1"


def token(name, rights=""):
    return f"---\nkind: token\nname: {name}\ntoken: secret-of-{name}\n{rights}"


def fill(folder):
    with closing(sqlite3.connect(folder / "shop.db")) as database, database:
        database.execute("CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT, email TEXT)")
        database.execute("CREATE TABLE salaries (id INTEGER PRIMARY KEY, amount INTEGER)")
        database.executemany("INSERT INTO people VALUES (?, ?, ?)", [(n, f"P{n}", f"{n}@x.no") for n in range(1, 31)])
        database.execute("INSERT INTO salaries VALUES (1, 500)")


def swap(file, text):
    """As most editors save."""
    file.with_suffix(".new").write_text(text)
    os.replace(file.with_suffix(".new"), file)


@pytest.fixture(scope="module")
def _running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reloading")
    fill(folder)
    (folder / "c.yaml").write_text(SOURCE)
    with Session("--config", folder / "c.yaml") as server:
        server.file = folder / "c.yaml"
        yield server


@pytest.fixture
def server(_running):
    swap(_running.file, SOURCE)
    _running.ok("db_info")
    return _running


@pytest.fixture
def file(tmp_path):
    fill(tmp_path)
    return tmp_path / "c.yaml"


def logged_by(server, action):
    before = len(server.log)
    action()
    server.tools()
    return server.log[before:]


@pytest.mark.parametrize("save", [swap, lambda file, text: file.write_text(text)], ids=["replaced", "in place"])
def test_each_kind_of_change_holds_from_the_next_call(server, save):
    assert server.rows(EMAILS)[0] == ["1@x.no"]
    save(server.file, SOURCE + MASK)
    assert server.rows(EMAILS)[0] == ["***"]
    save(server.file, SOURCE + "maxRows: 2\n" + MASK + "denyTables: [salaries]\n")
    assert len(server.rows(EMAILS)) == 2
    assert "error" in server.call("run_query", sql="SELECT * FROM salaries")
    assert "salaries" not in json.dumps(list(server.resources()))
    save(server.file, SOURCE + "mode: readwrite\n" + SAVED)
    assert server.ok("names")["rowCount"] == 30
    server.ok("run_statement", sql=RENAME)
    save(server.file, SOURCE)
    server.fails("refused", "run_statement", sql=RENAME)
    server.fails("invalid_argument", "names")
    save(server.file, SOURCE + "---\n" + SOURCE.replace("name: shop", "name: copy"))
    assert server.ok("run_query", source="copy", sql=EMAILS)["rowCount"] == 30


def test_it_follows_the_links_that_kubernetes_swaps(file, session):
    folder = file.parent

    def publish(version, text):
        (folder / version).mkdir()
        (folder / version / "c.yaml").write_text(text)
        (folder / "..data_tmp").symlink_to(version)
        os.replace(folder / "..data_tmp", folder / "..data")

    publish("..1", SOURCE)
    file.symlink_to("..data/c.yaml")
    server = session("--config", file)
    publish("..2", SOURCE + MASK)
    assert server.rows(EMAILS)[0] == ["***"]
    publish("..3", SOURCE)
    assert server.rows(EMAILS)[0] == ["1@x.no"]


def test_two_writes_in_one_tick_of_the_file_systems_clock_are_told_apart(file, monkeypatch):
    file.write_text("maxRows: 9\n")
    frozen = os.stat(file)
    versions = ConfigVersions(file, file.read_bytes())
    assert not versions.has_changed()
    file.write_text("maxRows: 1\n")
    with monkeypatch.context() as patch:
        patch.setattr(config_versions.os, "stat", lambda _: frozen)
        assert versions.has_changed()


GUARDED = (
    "kind: source\nname: shop\nconn: shop.db\nmaxRows: 25\ndenyTables:\n  - secrets\n  - salaries\n"
    "---\nkind: query\nname: first\nsql: |\n  SELECT name FROM people\n  WHERE id = 1\n"
    "---\nkind: server\nmask: people.email\n"
)


def assert_guarded(server):
    assert server.rows(EMAILS) == [["***"]] * 25
    assert "error" in server.call("run_query", sql="SELECT * FROM salaries")
    assert server.ok("first")["rowCount"] == 1


def test_a_file_that_is_cut_short_anywhere_keeps_the_old_settings(server):
    swap(server.file, GUARDED)
    assert_guarded(server)
    line_ends = [place + 1 for place, character in enumerate(GUARDED[:-1]) if character == "\n"]
    for size in (0, *line_ends, *random.Random(1).sample(range(len(GUARDED) - 1), 15)):
        log = logged_by(server, lambda size=size: server.file.write_text(GUARDED[:size]))
        assert "the old settings stay" in log, GUARDED[:size]
        assert_guarded(server)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: source\nname: [", "not valid YAML"),
        (SOURCE + "masks: [people.email]\n", "line 4: the key masks is not known"),
        (SOURCE + "mode: full\n" + MASK, "cannot hold in full mode"),
        (SOURCE + "---\nkind: query\nname: wipe\nsql: DELETE FROM people\n", "the query wipe"),
        (SOURCE + "---\nkind: resource\nname: a\npath: missing.md\n", "missing.md"),
        ("kind: server\nmaxRows: 5\n", "names no database"),
        (SOURCE + "maxRows: 2", "in the middle of a line"),
        (None, "cannot be read"),
    ],
)
def test_a_broken_file_is_logged_once_and_changes_nothing(server, text, cause):
    swap(server.file, GUARDED)
    assert_guarded(server)
    before = len(server.log)
    swap(server.file, text) if text else server.file.unlink()
    assert_guarded(server)
    assert server.log[before:].count(cause) == 1
    swap(server.file, SOURCE)
    assert len(server.rows(EMAILS)) == 30


def test_a_last_line_that_was_deleted_on_purpose_is_confirmed_by_three_dots(server):
    swap(server.file, SOURCE + MASK)
    server.ok("db_info")
    assert "would loosen mask of the source shop" in logged_by(server, lambda: server.file.write_text(SOURCE))
    server.file.write_text(SOURCE + "...\n")
    assert server.rows(EMAILS)[0] == ["1@x.no"]


def test_options_that_need_a_restart_are_named_and_the_others_hold(server):
    text = SOURCE + "---\nkind: server\nhttp: 8000\nstateless: true\nmaxRows: 3\n"
    log = logged_by(server, lambda: swap(server.file, text))
    assert ("change of http needs a restart" in log, "change of stateless needs a restart" in log) == (True, True)
    assert len(server.rows(EMAILS)) == 3


def test_kept_results_are_held_to_the_new_policy(server, tmp_path):
    def keep(sql, tool="run_query", **arguments):
        return server.ok(tool, sql=sql, **arguments)["result"]

    def over(name):
        return server.call("query_results", sql=f"SELECT * FROM {name}")

    whole, begun = keep(EMAILS), keep("SELECT id, email FROM people ORDER BY id", max_rows=5)
    denied, harmless = keep("SELECT * FROM salaries"), keep("SELECT name FROM people", max_rows=5)
    derived = keep(f"SELECT upper(email) AS e FROM {whole}", "query_results")
    derived_harmless = keep(f"SELECT lower(name) AS n FROM {harmless}", "query_results")
    swap(server.file, SOURCE + MASK + "denyTables: [salaries]\nmaxRows: 7\n")
    for name in (derived, whole, begun, denied):
        assert "error" in over(name), name
    later = server.call("run_query", sql="SELECT id, email FROM people ORDER BY id", max_rows=5, offset=5)
    assert "@" not in json.dumps(later)
    assert (over(harmless)["rowCount"], over(derived_harmless)["rowCount"]) == (7, 7)
    fill(tmp_path)
    swap(server.file, SOURCE.replace("shop.db", str(tmp_path / "shop.db")))
    assert "is gone" in over(harmless)["message"]


def test_pseudonyms_outlast_a_reload_and_go_with_their_form(server):
    swap(server.file, SOURCE + 'mask: ["people.email:pseudonym"]\n')
    first = server.ok("run_query", sql=EMAILS)
    swap(server.file, SOURCE + 'mask: ["people.email:pseudonym"]\ndenyTables: [salaries]\n')
    assert server.ok("run_query", sql=EMAILS)["rows"] == first["rows"]
    assert server.ok("query_results", sql=f"SELECT email FROM {first['result']}")["rows"][0]["email"].startswith("p_")
    swap(server.file, SOURCE + MASK)
    assert "is gone" in server.call("query_results", sql=f"SELECT email FROM {first['result']}")["message"]


@pytest.mark.parametrize("era", ERAS)
def test_an_idle_client_hears_of_a_changed_list_of_tools_and_of_no_other(file, session, era):
    def heard():
        return sum(isinstance(each, types.ToolListChangedNotification) for each in server.notifications)

    file.write_text(SOURCE)
    server = session("--config", file, era=era)
    if era != "legacy":
        server.enter(server.client.listen(tools_list_changed=True))
    assert "reloaded" in logged_by(server, lambda: swap(file, SOURCE + "maxRows: 5\n"))
    swap(file, SOURCE + SAVED)
    eventually(heard)
    assert ("names" in server.tools(), heard()) == (True, 1)


def test_a_database_that_a_model_opened_gets_the_new_policy(file, session):
    file.write_text("kind: server\nmaxRows: 50\n")
    server = session("--config", file)
    server.ok("connect", connection_string=str(file.parent / "shop.db"), mode="readwrite")
    swap(file, "kind: server\nmaxRows: 2\n")
    assert len(server.rows(EMAILS)) == 2
    swap(file, "kind: server\nmode: readonly\n" + MASK)
    assert server.rows(EMAILS)[0] == ["***"]
    server.fails("refused", "run_statement", sql=RENAME)


def test_a_write_that_waited_for_approval_does_not_run_under_the_old_settings(file, session):
    async def approve_late(*_):
        swap(file, SOURCE)
        eventually(lambda: "reloaded" in server.log)
        return types.ElicitResult(action="accept", content={"confirm": True})

    file.write_text(SOURCE + "mode: readwrite\nconfirm: true\n")
    server = session("--config", file, elicitation_callback=approve_late)
    server.fails("refused", "run_statement", sql="DELETE FROM salaries WHERE id = 1")
    assert server.rows("SELECT count(*) FROM salaries") == [[1]]


@pytest.mark.engines("postgresql")
def test_an_unchanged_source_keeps_its_connections_and_a_running_call_finishes(shop, file, session):
    with Relay.before(shop.conn) as relay, ThreadPoolExecutor() as threads:
        kept = f"kind: source\nname: kept\nconn: {relay.url}\n"
        file.write_text(f"{kept}---\nkind: source\nname: gone\nconn: {shop.conn}\n")
        server = session("--config", file, env=shop.engine.env)
        server.ok("search_schema", source="kept", query="customer")
        usual = relay.count(lambda: server.ok("search_schema", source="kept", query="customer"))
        connections = relay.connections
        sql = "SELECT pg_backend_pid() AS pid, pg_sleep(1) AS slept"
        slow = threads.submit(server.ok, "run_query", source="gone", sql=sql)
        eventually(lambda: shop.running("pg_sleep"))
        swap(file, f"{kept}maxRows: 1\n---\n{SOURCE}")
        server.fails("invalid_argument", "run_query", source="gone", sql="SELECT 1")
        pid = slow.result()["rows"][0]["pid"]
        eventually(lambda: not shop.run(f"SELECT 1 FROM pg_stat_activity WHERE pid = {pid}"))
        assert relay.count(lambda: server.ok("search_schema", source="kept", query="customer")) == usual
        assert server.ok("run_query", source="kept", sql="SELECT * FROM customer")["rowCount"] == 1
        assert relay.connections == connections


def ask(client, tool, **arguments):
    """The status, and the tool's answer."""
    status, body = client.post(tool_call(1, tool, **arguments))
    body = body[-1] if isinstance(body, list) else body
    return status, json.loads(body["result"]["content"][0]["text"]) if status == 200 else None


def test_a_revoked_token_fails_from_the_next_request_even_if_it_was_the_last(file):
    file.write_text(SOURCE + token("ada") + token("bob"))
    with closing(Site(file.parent, "--config", file)) as site, ExitStack() as stack:
        names = ("ada", "bob", "bob", "bob", "eve")
        ada, bob, ear, slow, eve = (stack.enter_context(site.bare(f"secret-of-{name}")) for name in names)
        ada.open_session()
        slow.headers |= bob.open_session()
        listen = message(1, "subscriptions/listen", notifications={"toolsListChanged": True}, _meta=modern_meta())
        headers = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "subscriptions/listen", "Accept": "*/*"}
        stream = ear.start(listen, **headers)
        body = json.dumps(tool_call(1, "run_query", sql=EMAILS)).encode()
        slow.send("", **{"Content-Length": str(len(body))})
        assert ask(bob, "db_info")[0] == 200

        file.write_text(SOURCE + token("ada"))
        assert (ask(bob, "db_info")[0], ask(ada, "db_info")[0]) == (401, 200)
        assert slow.finish(body).status == 401
        assert b"list_changed" not in stream.read()

        file.write_text(SOURCE)
        assert (ask(ada, "db_info")[0], site.post("ping")[0]) == (401, 401)
        file.write_text(SOURCE + token("eve"))
        eve.open_session()
        assert ask(eve, "db_info")[0] == 200


def test_no_call_that_begins_after_a_change_sees_older_rules(file):
    """Each version is tighter than the last: a lower cap on rows, one more masked column or one token less."""
    rng, steps, callers = random.Random(27), 18, 8
    with closing(sqlite3.connect(file.parent / "shop.db")) as database, database:
        columns = ", ".join(f"email AS c{number}" for number in range(steps))
        database.execute(f"CREATE TABLE wide AS SELECT {columns} FROM people")
    versions = [(30, 1, callers)]
    for _ in range(steps - 1):
        rows, masks, tokens = versions[-1]
        versions.append(rng.choice([(rows - 1, masks, tokens), (rows, masks + 1, tokens), (rows, masks, tokens - 1)]))
    assert 0 < versions[-1][2] < callers
    saved = 0
    is_done = threading.Event()
    seen = [set() for _ in range(callers)]

    def text(rows, masks, tokens):
        masked = ", ".join(f"wide.c{number}" for number in range(masks))
        return f"{SOURCE}maxRows: {rows}\nmask: [{masked}]\n" + "".join(token(f"t{number}") for number in range(tokens))

    def keep_calling(number):
        with site.bare(f"secret-of-t{number}") as client:
            while not is_done.is_set():
                begun = saved
                status, answer = ask(client, "run_query", sql="SELECT * FROM wide", format="compact")
                possible = versions[begun : saved + 2]
                if status == 200:
                    shown = len(answer["rows"]), answer["rows"][0].count("***")
                    assert any(shown == each[:2] and number < each[2] for each in possible), (shown, possible)
                else:
                    assert (status, number >= possible[-1][2]) == (401, True)
                seen[number].add(begun)

    def has_each_called():
        return all(saved in each for each in seen) or any(each.done() for each in calling)

    file.write_text(text(*versions[0]))
    with closing(Site(file.parent, "--config", file, "--stateless")) as site, ThreadPoolExecutor(callers) as threads:
        calling = [threads.submit(keep_calling, number) for number in range(callers)]
        try:
            for step, version in enumerate(versions[1:], 1):
                rng.choice([swap, lambda file, text: file.write_text(text)])(file, text(*version))
                saved = step
                eventually(has_each_called)
        finally:
            is_done.set()
        for each in calling:
            each.result()
    assert all(each >= set(range(1, steps)) for each in seen)


def test_grants_and_the_provider_change_while_people_are_signed_in(file, installed):
    with installed():
        provider = IdentityProvider(file.parent)
    oidc = f"---\nkind: oidc\nissuer: {provider.issuer}\naudience: {AUDIENCE}\ngrants:\n  - when: {{groups: %s}}\n"
    file.write_text(SOURCE + token("ada"))
    with closing(provider), closing(Site(file.parent, "--config", file, "--stateless")) as site:
        statuses = []
        with site.bare(provider.token(sub="u-1", groups=["staff"])) as person:
            for text in (oidc % "staff", oidc % "owners", oidc % "staff", ""):
                swap(file, SOURCE + text)
                statuses += [ask(person, "db_info")[0], site.get("/.well-known/oauth-protected-resource").status_code]
    assert statuses == [200, 200, 403, 200, 200, 200, 401, 404]


def test_a_pseudonym_outlives_a_reload(server):
    swap(server.file, SOURCE + "mask: [people.email:pseudonym]\n")
    before = server.ok("run_query", sql=EMAILS)
    swap(server.file, SOURCE + "mask: [people.email:pseudonym, people.name]\n")
    assert server.ok("run_query", sql=EMAILS)["rows"] == before["rows"]
    swap(server.file, SOURCE + MASK)
    assert "error" in server.call("query_results", sql=f"SELECT * FROM {before['result']}")


def test_a_table_that_an_entry_nearly_names_closes_once_no_other_source_has_that_name(server):
    with closing(sqlite3.connect(server.file.parent / "other.db")) as database:
        database.execute("CREATE TABLE salary (id INTEGER)")
    denying = "kind: server\ndenyTables: [salary]\n---\n" + SOURCE
    swap(server.file, denying + "---\nkind: source\nname: other\nconn: other.db\n")
    server.ok("run_query", source="shop", sql="SELECT * FROM salaries")
    swap(server.file, denying)
    assert "error" in server.call("run_query", sql="SELECT * FROM salaries")
