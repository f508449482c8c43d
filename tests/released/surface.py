"""Asks the real executable what it offers. The files under recorded/ are what these functions gave at 84c2388."""

import json
import re

from mcp import MCPError

from dbmcp.cli.main import dbmcp
from tests.support.client import Session, run

# These differ from run to run, or are sentences for a person or a model. Only their presence is promised.
_FREE = {"serverVersion", "connectionString", "database", "path", "message", "hint", "warning", "plan", "sizeBytes"}
_FREE |= {"rowEstimate", "time", "ms"}

_READS = [
    ("db_info", {}),
    ("list_tables", {}),
    ("list_tables", {"schema": "nowhere", "offset": 1}),
    ("describe_table", {"table": "orders", "profile": True}),
    ("describe_table", {"table": "big_order", "columns": "t*"}),
    ("describe_table", {"table": "nothing"}),
    ("search_schema", {"query": "note body", "limit": 1}),
    ("search_schema", {"query": "zebra"}),
    ("run_query", {"sql": "SELECT id, total FROM orders WHERE id IN (:ids) ORDER BY id", "params": {"ids": [1, 2]}}),
    ("run_query", {"sql": "SELECT n, n FROM digit ORDER BY 1", "max_rows": 2, "offset": 1, "format": "compact"}),
    ("run_query", {"sql": "SELECT n FROM digit", "explain": True}),
    ("run_query", {"sql": "SELECT 1 AS a; SELECT 2 AS b"}),
    ("run_query", {"sql": "SELECT nothing FROM note"}),
    ("run_query", {"sql": "DELETE FROM note"}),
    ("run_query", {"sql": f"SELECT {'(' * 101}1{')' * 101}"}),
    ("run_query", {"query": "SELECT 1"}),
    ("export_query", {"sql": "SELECT n FROM digit", "file": "digits.csv"}),
]
_WRITES = [
    ("run_statement", {"sql": "UPDATE note SET body = :b WHERE id = 1", "params": {"b": "new"}, "dry_run": True}),
    ("run_statement", {"sql": "DELETE FROM customer WHERE id = 2", "dry_run": True}),
    ("run_statement", {"sql": "DELETE FROM note", "expect_rows": 1}),
    ("run_statement", {"sql": "DELETE FROM note WHERE id = 1 RETURNING body"}),
    ("run_statement", {"sql": "DELETE FROM note WHERE id = 2; DELETE FROM note WHERE id = 3"}),
    ("run_statement", {"sql": "CREATE TABLE more (n INTEGER)"}),
]
_DOCUMENT_READS = [
    ("db_info", {}),
    ("list_collections", {}),
    ("describe_collection", {"collection": "notes", "sampleSize": 5}),
    ("find", {"collection": "notes", "filter": {"n": {"$gt": 0}}, "projection": {"_id": 0}, "sort": {"n": -1}}),
    ("find", {"collection": "notes", "limit": 1, "offset": 1, "sort": {"_id": 1}}),
    ("aggregate", {"collection": "notes", "pipeline": [{"$group": {"_id": None, "sum": {"$sum": "$n"}}}]}),
    ("aggregate", {"collection": "notes", "pipeline": [{"$out": "copy"}]}),
    ("count", {"collection": "notes", "filter": {"n": 1}}),
]


def command_line():
    def options(command):
        return {
            spelling: {
                "variable": option.envvar,
                "takesValue": not option.is_flag,
                "repeats": option.multiple,
                "choices": dict.fromkeys(getattr(option.type, "choices", ()), True),
            }
            for option in command.params
            for spelling in option.opts
            if spelling.startswith("-")
        }

    return {
        "options": options(dbmcp),
        "commands": {name: dict.fromkeys(options(command), True) for name, command in dbmcp.commands.items()},
        "exits": {
            " ".join(arguments): run(*arguments).returncode
            for arguments in (
                ["--version"],
                ["-help"],
                ["--mode", "none"],
                ["check", "--demo"],
                ["check", "--conn", "absent.db"],
                ["call", "db_info", "--demo"],
                ["call", "db_info"],
            )
        },
    }


def tools(folder):
    (folder / "two.yaml").write_text("kind: source\nname: a\nconn: a.db\n---\nkind: source\nname: b\nconn: b.db")
    starts = {
        **{mode: ["--demo", "--mode", mode] for mode in ("readonly", "readwrite", "full")},
        "deferred": ["--export-dir", folder],
        "deferred readonly": ["--mode", "readonly"],
        "documents": ["--conn", "mongodb://127.0.0.1:1/shop"],
        "two sources": ["--config", folder / "two.yaml"],
    }
    offered = {}
    for title, arguments in starts.items():
        with Session(*arguments) as server:
            offered[title] = schemas(server)
    return offered


def schemas(server):
    return {
        name: {
            "required": " ".join(sorted(tool.input_schema.get("required", ()))),
            "arguments": {key: _argument(each) for key, each in tool.input_schema["properties"].items()},
            "readOnly": tool.annotations.read_only_hint,
            "destructive": tool.annotations.destructive_hint,
        }
        for name, tool in server.tools().items()
    }


def _argument(schema):
    kept = {key: value for key, value in schema.items() if key != "description"}
    return kept | ({"enum": dict.fromkeys(schema["enum"], True)} if "enum" in schema else {})


def sql_answers(shop, folder):
    log = folder / "audit.jsonl"
    options = ["--mode", "full", "--allow-multi", "--export-dir", folder, "--audit-log", log]
    with Session("--conn", shop.conn, *options) as server:
        uris = ["db://schema", "db://schema/overview", "db://table/note", "db://query/SELECT%201%20AS%20a", "db://x"]
        answers = {"resources": resources(server, uris), "calls": calls(server, _READS + _WRITES)}
    return answers | {"audit": audit_lines(log)}


def document_answers(engine):
    engine.connect("shop").notes.insert_many([{"_id": n, "n": n} for n in range(3)])
    with Session("--conn", engine.create("shop")) as server:
        return {"resources": resources(server, ["mongodb://schema/notes"]), "calls": calls(server, _DOCUMENT_READS)}


def deferred_answers(shop):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
    with Session("--timeout", 3000, "--mask", "customer.email") as server:
        return calls(
            server,
            [
                ("list_tables", {}),
                ("connect", {"driver_id": "SQLite", "database": "absent.db"}),
                ("connect", {"connection_string": shop.conn, "mode": "readwrite"}),
                ("run_query", {"sql": "SELECT email, x'00ff' AS data FROM customer WHERE id = 1"}),
                ("run_query", {"sql": endless}),
            ],
        )


def calls(server, asked):
    return {f"{number} {tool}": _pinned(server.call(tool, **given)) for number, (tool, given) in enumerate(asked)}


def resources(server, uris):
    listed = {uri: each.model_dump(by_alias=True, exclude_none=True) for uri, each in server.resources().items()}
    for resource in listed.values():
        resource.get("annotations", {}).pop("lastModified", None)
        if resource["uri"].startswith(("db:", "directory:")):
            resource.pop("description", None)
    return {
        "listed": listed,
        "templates": {each.uri_template: True for each in server.ask("list_resource_templates").resource_templates},
        "contents": {uri: _content(server, uri) for uri in uris},
    }


def _content(server, uri):
    try:
        content = server.content(uri)
    except MCPError as error:
        return {"code": error.code, "data": _pinned(error.data)}
    is_json = content.mime_type == "application/json"
    return {"type": content.mime_type, "text": _pinned(json.loads(content.text)) if is_json else content.text}


def audit_lines(log):
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    return [_pinned(line) | {"id": bool(re.fullmatch("[0-9a-f]{32}", line["id"]))} for line in lines]


def _pinned(answer):
    if isinstance(answer, list):
        return [_pinned(item) for item in answer]
    if isinstance(answer, dict):
        is_free = _FREE.__contains__ if "presence" not in answer else lambda _: False  # A field's `path` is data.
        return {key: "..." if is_free(key) else _pinned(value) for key, value in answer.items()}
    return answer
