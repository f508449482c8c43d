import json
import socket

import pytest

from tests.engines.mongodb import MongoDB
from tests.support.client import run
from tests.support.programs import free_port

SOURCE = "kind: source\nname: shop\nconn: postgresql://app:hunter22@127.0.0.1/shop\n"
OIDC = "kind: oidc\nissuer: https://login.example.com\naudience: https://db.example.com/mcp\ngrants:\n"
QUERY = f"{SOURCE}---\nkind: query\nname: q\n"


def write(folder, text, name="dbmcp.yaml"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize(
    ("text", "line", "fix"),
    [
        (f"{SOURCE}denyTable: [a]", 4, "denyTables"),
        (f"{SOURCE}mode: admin", 4, "readonly"),
        (f"{SOURCE}maxRows: hunter22", 4, "integer"),
        (f"{SOURCE}mode: full\nmask: [a.b]", 3, "full"),
        (f"{SOURCE}name: again", 4, "twice"),
        (f"{SOURCE}---\n{SOURCE}", 6, "taken"),
        ("kind: source\nname: a\nconn: [postgresql://app:hunter22@db", 3, "YAML"),
        ("kind: source\nname: a\nconn: ${NOT_SET_ANYWHERE}", 3, "NOT_SET_ANYWHERE"),
        ("kind: source\nname: a", 1, "conn"),
        ("# nothing yet", 1, "empty"),
        ("kind: token\nname: t\ntoken: ${TOKEN:?set it}", 3, "${NAME}"),
        ("kind: token\nname: t\ntoken: $TOKEN", 3, "${NAME}"),
        ("kind: token\nname: t\ntoken: hunter22\nsources:\n# - shop", 4, "[]"),
        ("kind: token\nname: t\ntoken: hunter22\nrole:", 4, "empty"),
        ("kind: token\nname: t\ntoken: hunter22\nrole: ${NOT_SET_ANYWHERE:-}", 4, "role"),
        ("kind: token\nname: t\ntoken: hunter22\nsettings: {app tenant: a}", 4, "app.tenant"),
        ("kind: token\nname: t\ntoken: hunter22\nsettings:\n  app.tenant:", 5, "settings"),
        (OIDC, 4, "grants"),
        (f"{OIDC}- wen: {{groups: a}}", 5, "when"),
        (f"{OIDC}- mode: readonly\n  when:", 6, "empty"),
        (f"{OIDC}- when:\n    groups:", 6, "groups"),
        (f"{OIDC}- when: {{groups: [a, b]}}", 5, "groups"),
        (f"{OIDC}- mode: readonly\n  sources:", 6, "[]"),
        (f"{OIDC}- mode: readonly\n  sources: [shop]", 6, "no source"),
        (f"{OIDC}- role: {{preferred_username}}", 5, "quotes"),
        (f"{OIDC}- role: '{{user'", 5, "braces"),
        (f'{OIDC}- settings: {{app.user: \'{{"id": "{{sub}}"}}\'}}', 5, "braces"),
        (f"{OIDC}- mode: readonly\n- when: {{groups: a}}", 6, "earlier"),
        (f"{OIDC}- mode: readonly\n---\n{OIDC}- mode: readonly", 7, "second"),
        (f"{OIDC}- mode: readonly".replace("https://login", "http://login"), 2, "https://"),
        (f"{OIDC}- mode: readonly".replace("//login", "//a:hunter22@login"), 2, "no login"),
        (f"{OIDC}- mode: readonly".replace("https://db", "api://db"), 3, "url"),
        (f"{SOURCE}allowTables:", 4, "[]"),
        ("kind: sorce", 1, "source"),
        ("- kind: source", 1, "kind"),
        ("kind: server\nauditlogs: a", 2, "auditLog"),
        ("kind: server\ntimeout: soon", 2, "integer"),
        (f"{QUERY}sql: DELETE FROM note", 7, "readwrite"),
        (f"{QUERY}sql: SELECT :a", 7, "parameters"),
        (f"{QUERY}sql: SELECT 1\nsource: shp", 8, "shop"),
        (f"{QUERY}sql: SELECT :a\nparameters:\n- name: a\n  typ: string", 10, "type"),
        (f"{QUERY}sql: SELECT :a\nparameters: [{{name: a, type: integer, default: x}}]", 7, "integer"),
        (f"{QUERY}sql: SELECT 1".replace("name: q", "name: run_query"), 7, "taken"),
        ("kind: resource\nname: r\npath: missing.md", 3, "does not exist"),
        ("kind: resource\nname: r\npath: ../outside.md", 3, "out of"),
        ("kind: resource\nname: r\npath: program.sh", 3, ".sql"),
        ("kind: resource\nname: r\npath: dbmcp.yaml", 3, "server's own"),
        ("kind: resource\nname: r\npath: a.md\nmaxSize: 2000000000", 4, "maxSize"),
        (f"{SOURCE}---\nkind: token\nname: t\ntoken: hunter22\nsources: [shp]", 8, "shop"),
    ],
)
def test_an_error_names_the_file_the_line_and_the_fix(tmp_path, text, line, fix):
    folder = tmp_path / "project"
    folder.mkdir()
    write(tmp_path, "", "outside.md")
    write(folder, "", "program.sh")
    done = run("--config", write(folder, text))
    assert done.returncode == 2
    (message,) = done.stderr.splitlines()
    assert f"dbmcp.yaml, line {line}:" in message
    assert fix in message
    assert "hunter22" not in message


def test_no_config_is_picked_up_by_itself(tmp_path):
    write(tmp_path, SOURCE)
    assert json.loads(run("call", "db_info", cwd=tmp_path).stdout)["error"] == "not_connected"


def test_each_source_keeps_its_own_mode(engine_named, start_engine, session, tmp_path):
    sales, local, mongodb = engine_named("postgresql").shop(), engine_named("sqlite").shop(), start_engine(MongoDB)
    events = mongodb.empty_database()
    mongodb.connect(events.name).clicks.insert_one({"page": "home"})
    with socket.create_server(("127.0.0.1", 0)) as silent:
        sources = {
            "sales": "${SALES}\nmode: readonly",
            "local": f"{local.conn}\nmode: readwrite",
            "events": f"{events.conn}\nmode: readwrite",
            "refusing": f"postgresql://127.0.0.1:{free_port()}/none",
            "silent": f"postgresql://127.0.0.1:{silent.getsockname()[1]}/none",
        }
        config = "\n---\n".join(f"kind: source\nname: {name}\nconn: {conn}" for name, conn in sources.items())
        server = session("--config", write(tmp_path, config), env={"SALES": sales.conn})
        listed = [(each["name"], each["driverId"], each["accessMode"]) for each in server.ok("db_info")["sources"]]
        assert listed[:3] == [
            ("sales", "PG", "readonly"),
            ("local", "SQLite", "readwrite"),
            ("events", "MongoDB", "readonly"),
        ]
        assert server.tools()["run_statement"].input_schema["properties"]["source"]["enum"] == ["local"]
        server.fails("invalid_argument", "run_query", sql="SELECT 1")
        server.fails("invalid_argument", "run_query", source="events", sql="SELECT 1")
        server.fails("unavailable", "run_query", source="refusing", sql="SELECT 1")
        server.fails("refused", "run_statement", source="sales", sql="DELETE FROM note")
        assert server.ok("run_statement", source="local", sql="DELETE FROM note")["rowsAffected"] == 5
        assert server.ok("count", source="events", collection="clicks") == {"count": 1}
        assert server.read("db://table/note?source=sales")["rowCount"] == 5
        assert server.resources().keys() >= {
            "db://table/main/note?source=local",
            "mongodb://schema/clicks?source=events",
        }


@pytest.mark.engines("sqlite")
def test_the_stricter_setting_holds_and_lists_add_up(shop, session, tmp_path):
    config = f"kind: source\nname: s\nconn: {shop.conn}\nmode: full\nmaxRows: 2\ntimeout: 9000\n"
    config += "denyTables: [note]\nallowTables: [note, digit, line, orders]"
    options = (
        "--mode",
        "readwrite",
        "--max-rows",
        "9",
        "--timeout",
        "8000",
        "--deny-tables",
        "digit",
        "--allow-tables",
        "note,digit,line,product",
    )
    server = session("--config", write(tmp_path, config), *options)
    info = server.ok("db_info")
    assert (info["accessMode"], info["maxRows"], info["timeoutMs"]) == ("readwrite", 2, 8000)
    assert [table["name"] for table in server.ok("list_tables")["tables"]] == ["line"]


@pytest.mark.engines("sqlite")
def test_saved_queries_in_a_file_saved_on_windows(shop, session, tmp_path):
    folder = tmp_path / "mes données"
    folder.mkdir()
    (folder / "shop.db").symlink_to(shop.conn)
    config = """kind: source
name: s
conn: sqlite:///shop.db
Mode: ReadWrite
---
kind: query
name: people
description: Les clients d'un pays
sql: SELECT name FROM customer WHERE country = :country AND id NOT IN (:but) ORDER BY id
parameters:
  - {name: country, type: string, default: NO}
  - {name: but, type: array, items: integer, default: []}
---
kind: query
name: forget
sql: DELETE FROM note WHERE id = :id
parameters: [{name: id, type: integer}]
---
"""
    (folder / "c.yaml").write_bytes(config.replace("\n", "\r\n").encode("utf-8-sig"))
    server = session("--config", folder / "c.yaml", "--format", "compact")
    tools = server.tools()
    assert tools["people"].input_schema["properties"]["but"] == {
        "type": "array",
        "items": {"type": "integer"},
        "default": [],
    }
    assert (tools["people"].annotations.read_only_hint, tools["forget"].annotations.read_only_hint) == (True, False)
    assert server.ok("people")["rows"] == server.read("db://query/people")["rows"] == [["Ada"], ["Chloé"]]
    assert server.ok("people", but="[1]")["rows"] == [["Chloé"]]
    assert server.read("db://query/people?country=SE")["rows"] == [["Björn"]]
    server.fails("invalid_argument", "forget", id="1 OR 1=1")
    with pytest.raises(Exception, match="no saved read"):
        server.read("db://query/forget?id=1")
    assert server.ok("forget", id=1)["rowsAffected"] == 1
