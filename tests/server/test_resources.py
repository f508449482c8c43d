import base64
import json
import os
import shutil
import subprocess
import sys
from urllib.parse import quote

import pytest
from mcp import MCPError, types

from tests.support.client import ERAS, eventually

pytestmark = pytest.mark.engines("sqlite")

PROVIDER = """
from dbmcp.plugin import Content, NotAvailable, Resource, ResourceProvider

class Runbooks(ResourceProvider):
    schemes = ("mcp-runbook",)

    def resources(self):
        return [Resource("mcp-runbook:restore", "Restoring"), Resource("file:///etc/passwd", "Out of its schemes")]

    def read(self, uri):
        if uri != "mcp-runbook:restore":
            raise NotAvailable("No such runbook.")
        return Content("Stop the server first.", "text/plain")

class Trespasser(Runbooks):
    schemes = ("ftp",)
"""


def tree(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def refused(server, uri, folder):
    with pytest.raises(MCPError) as raised:
        server.content(uri)
    assert raised.value.error.data["error"] in ("refused", "not_available")
    assert str(folder) not in str(raised.value.error).replace(uri, "")


def completions(server, template, name, value):
    reference = types.ResourceTemplateReference(uri=template)
    return server.ask("complete", reference, {"name": name, "value": value}).completion.values


def test_the_database_resources(serve, tmp_path):
    server = serve()
    assert "orders.customer_id = customer.id" in server.read("db://schema")["relationships"]
    assert server.read("db://table/main/note") == server.read("db://table/NOTE")
    assert server.read(f"db://query/{quote('SELECT n / 1 + 1 AS m FROM digit ORDER BY n')}?offset=9")["rows"] == [
        {"m": 10}
    ]
    assert server.read("db://query/SELECT+1%2B2+AS+n")["rows"] == [{"n": 3}]
    assert completions(server, "db://table/{table}", "table", "Or") == ["orders"]
    assert len(server.ask("list_resource_templates").resource_templates) == 3
    for uri in ("db://query/DELETE%20FROM%20note", "db://table/nothing", "db://other", "ftp://host/a", "file:///a"):
        refused(server, uri, tmp_path)


def test_a_large_schema_and_folder_come_in_pages(engine, session, tmp_path):
    database = engine.empty_database()
    database.run(*(f"CREATE TABLE t{n} (id INTEGER)" for n in range(120)))
    names = [f"{folder}f{n}.md" for folder in ("", "a/", "a/b/", "z z/") for n in range(30)]
    server = session(
        "--conn", database.conn, "--files", tree(tmp_path, dict.fromkeys(names, "")), "--max-bytes", "2000"
    )
    assert [len(page) for page in server.pages()] == [50, 50, 50, 50, 42]
    assert {each.name for uri, each in server.resources().items() if uri.startswith("file:")} == set(names)
    assert len(completions(server, "db://table/{table}", "table", "")) == 100
    assert "search_schema" in server.read("db://schema/overview")["hint"]
    with pytest.raises(MCPError, match="cursor"):
        server.ask("list_resources", cursor="nonsense")
    first = server.ok("list_tables")
    assert server.ok("list_tables", offset=first["nextOffset"])["tables"][0] not in first["tables"]


def test_files(session, tmp_path):
    lines = "".join(f"line {n}\n" for n in range(200_000))
    files = {
        "a b/é.md": "\ufeffÉté",
        "logo.png": b"\x89PNG",
        "Makefile": "all:",
        "a\u202fb.sql": "é".encode("utf-16"),
        "big.log": lines,
    }
    server = session("--files", tree(tmp_path, files))
    assert (server.content("file:///a%20b/%C3%A9.md").text, server.content("file:///Makefile").text) == ("Été", "all:")
    assert base64.b64decode(server.content("file:///logo.png").blob) == b"\x89PNG"
    assert server.content("file:///a%E2%80%AFb.sql").text == "é"
    shown = server.content("file:///big.log").text.splitlines()
    assert str(len(lines)) in shown[0]
    assert shown[1:101] + shown[102:] == lines.splitlines()[:100] + lines.splitlines()[-50:]
    assert server.read("directory:///a%20b")["entries"] == [{"name": "é.md", "type": "file", "size": 8}]
    assert completions(server, "file:///{path}", "path", "a ") == ["a b/"]


def test_what_is_never_served(session, tmp_path):
    tree(tmp_path, {"outside.md": "secret"})
    files = {
        ".env": "",
        "a/.git/config": "",
        "node_modules/a.js": "",
        "c.yaml": "kind: server",
        "app.db": "",
        "app.db-wal": "",
        "a/ok.md": "",
    }
    folder = tree(tmp_path / "project", files)
    (folder / "out.md").symlink_to(tmp_path / "outside.md")
    (folder / "up").symlink_to(tmp_path)
    (folder / "env.md").symlink_to(folder / ".env")
    (folder / "copy.md").hardlink_to(folder / "c.yaml")
    os.mkfifo(folder / "pipe.md")
    server = session(
        "--files",
        folder,
        "--config",
        folder / "c.yaml",
        "--conn",
        folder / "app.db",
        "--audit-log",
        folder / "audit.txt",
    )
    climbing = [
        "../outside.md",
        "%2e%2e/outside.md",
        "..%2Foutside.md",
        "%252e%252e/outside.md",
        "..\\outside.md",
        "a/../../outside.md",
        "a%00",
    ]
    for path in (
        *climbing,
        *list(files)[:-1],
        "out.md",
        "up/outside.md",
        "env.md",
        "copy.md",
        "pipe.md",
        "audit.txt",
        "a",
    ):
        refused(server, f"file:///{path}", tmp_path)
    for path in ("..", "up", "node_modules"):
        refused(server, f"directory:///{path}", tmp_path)
    assert [uri for uri in server.resources() if uri.startswith("file:")] == ["file:///a/ok.md"]
    assert [entry["name"] for entry in server.read("directory:///")["entries"]] == ["a"]


def test_a_configured_file_is_checked_at_each_read(session, tmp_path):
    config = """kind: resource
name: guide
type: file
path: ./guide.md
annotations: {priority: 0.9, audience: [assistant]}
---
kind: resource
name: short
type: file
path: guide.md
uri: docs://short
maxSize: 3
---
kind: resource
name: motto
type: text
text: Measure twice.
"""
    folder = tree(tmp_path / "project", {"c.yaml": config, "guide.md": "a€b", "other.md": "other"})
    guide = folder / "guide.md"
    server = session("--config", folder / "c.yaml")
    listed = server.resources()["file:///guide"]
    assert (listed.size, listed.mime_type, listed.annotations.priority) == (5, "text/markdown", 0.9)
    assert listed.annotations.last_modified
    assert (
        server.content("docs://short").text == "a\n\n...[TRUNCATED BY SERVER: Payload exceeded 3 byte safety limit]..."
    )
    assert server.content("text://motto").text == "Measure twice."
    for replace in (lambda: guide.symlink_to(folder / "other.md"), lambda: os.mkfifo(guide)):
        guide.unlink()
        replace()
        refused(server, "file:///guide", tmp_path)
        assert server.resources()["file:///guide"].size is None
    (folder / "other.md").replace(guide)
    assert server.content("file:///guide").text == "other"


def descriptor(path, **fields):
    return json.dumps({"uri": f"module://billing/{path}", "name": "Règles", **fields}, indent=1, ensure_ascii=False)


def test_descriptors(session, tmp_path):
    descriptors = {
        "rules": descriptor("doc/rules.md", mimeType="text/markdown", owner="finance")
        .replace("\n", "\r\n")
        .encode("utf-8-sig"),
        "raw": descriptor("doc/rules.md"),
        "link": descriptor("link.md"),
        "broken": "{",
        "nameless": '{"uri": "module://billing/doc/rules.md"}',
        "climbing": descriptor("../../outside.md"),
    }
    files = {f"billing/mcp/resources/{name}.meta.json": text for name, text in descriptors.items()}
    folder = tree(tmp_path / "mes modules", files | {"billing/doc/rules.md": "Pay."})
    (folder / "billing/link.md").symlink_to(tree(tmp_path, {"outside.md": ""}) / "outside.md")
    server = session("--resources", folder)
    listed = server.resources()
    assert list(listed) == [f"mcp-system:billing:{name}" for name in ("link", "raw", "rules")]
    assert (listed["mcp-system:billing:rules"].name, listed["mcp-system:billing:rules"].meta) == (
        "Règles",
        {"owner": "finance"},
    )
    assert "rules.md" not in str(listed)
    assert server.content("mcp-system:billing:rules").text == "Pay."
    assert server.content("mcp-system:billing:raw").mime_type == "application/octet-stream"
    refused(server, "mcp-system:billing:link", tmp_path)
    assert [server.log.count(f"{name}.meta.json") for name in ("broken", "nameless", "climbing")] == [1, 1, 1]
    tree(folder, {"billing/mcp/resources/new.meta.json": descriptors["raw"]})
    eventually(lambda: heard(server, types.ResourceListChangedNotification))
    assert "mcp-system:billing:new" in server.resources()


def test_a_provider_from_another_package(session, tmp_path):
    project = '[project]\nname = "runbooks"\nversion = "1"\n'
    project += '[project.entry-points."dbmcp.resources"]\na = "runbooks:Runbooks"\nb = "runbooks:Trespasser"'
    tree(tmp_path / "source", {"pyproject.toml": project, "runbooks.py": PROVIDER})
    install = ["install", "-q", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site", tmp_path / "source"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    server = session(env={"PYTHONPATH": str(tmp_path / "site")})
    assert list(server.resources()) == ["mcp-runbook:restore"]
    assert server.content("mcp-runbook:restore").text == "Stop the server first."
    refused(server, "mcp-runbook:other", tmp_path)
    assert "scheme ftp" in server.log


def heard(server, kind):
    return [getattr(each.params, "uri", None) for each in server.notifications if isinstance(each, kind)]


@pytest.mark.parametrize("era", ERAS)
def test_subscribers_hear_of_files_and_of_our_own_ddl(engine, session, tmp_path, era):
    config = "kind: resource\nname: guide\npath: guide.md"
    tree(tmp_path, {"c.yaml": config, "guide.md": "", "docs/a.md": "", "docs/quiet.md": ""})
    options = (
        "--conn",
        engine.empty_database().conn,
        "--mode",
        "full",
        "--config",
        tmp_path / "c.yaml",
        "--files",
        tmp_path / "docs",
    )
    server = session(*options, era=era)
    uris = ["db://schema/overview", "file:///guide", "file:///a.md", "file:///quiet.md"]
    if era == "legacy":
        for uri in uris:
            server.ask("subscribe_resource", uri)
    else:
        server.enter(server.client.listen(resource_subscriptions=uris, resources_list_changed=True))
    server.ok("run_statement", sql="CREATE TABLE fresh (n INTEGER)")
    eventually(lambda: heard(server, types.ResourceListChangedNotification))
    tree(tmp_path, {"docs/a.md": "new", "saving.tmp": "new"})
    (tmp_path / "saving.tmp").replace(tmp_path / "guide.md")
    eventually(lambda: set(heard(server, types.ResourceUpdatedNotification)) == set(uris[:3]))


def test_subscribers_hear_of_folders_that_are_replaced(session, tmp_path):
    config = "kind: resource\nname: guide\npath: own/guide.md"
    tree(tmp_path, {"c.yaml": config, "own/guide.md": "", "docs/sub/a.md": "", "new/a.md": "new"})
    server = session("--config", tmp_path / "c.yaml", "--files", tmp_path / "docs")
    for uri in ("file:///guide", "file:///sub/a.md"):
        server.ask("subscribe_resource", uri)
    (tmp_path / "docs/sub").rename(tmp_path / "old")
    (tmp_path / "new").rename(tmp_path / "docs/sub")
    shutil.rmtree(tmp_path / "own")
    eventually(lambda: len(set(heard(server, types.ResourceUpdatedNotification))) == 2)
    for text in ("back", "edited"):
        server.notifications.clear()
        tree(tmp_path, {"own/guide.md": text})
        eventually(lambda: "file:///guide" in heard(server, types.ResourceUpdatedNotification))


def test_a_folder_serves_no_key_and_nothing_that_the_policy_hides(session, tmp_path):
    key = "-----BEGIN PRIVATE KEY-----\n" + "A" * 64
    hidden = {"notes.yaml": "kind: note\nname: pay\ntext: See salaries.", "data/yr=2020/salaries.csv": "pay\n1\n"}
    keys = {"client.pem": key, "account.json": json.dumps({"private_key": key})}
    tree(tmp_path, hidden | keys | {"guide.md": "A key begins with -----BEGIN PRIVATE KEY-----."})
    options = ["--conn", "duckdb:///:memory:", "--data-dirs", tmp_path / "data", "--notes", tmp_path / "notes.yaml"]
    server = session(*options, "--files", tmp_path, "--deny-tables", "salaries*")
    for name in hidden | keys:
        refused(server, f"file:///{name}", tmp_path)
    assert server.content("file:///guide.md").text.startswith("A key")
